"""`gr(rank = r)`: correlations among many effects through r latent factors, plus a variance of each one's own.

Each effect has r standard normals `y`. They give the direction of its loadings, and the factors explain the share
`1 - exp(-|y|^2 / r)` of its variance. Rotating the factors changes no correlation, so the sampler is held to one
rotation: in a basis that starts with the data's principal components, the matrix of all `y` is lower triangular.
Its diagonal then has chi distributions (Bartlett's decomposition), and the prior of the correlations is the same
whatever that basis is (Leung and Drton 2016, Statistics and Probability Letters 111).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from phyloformula import ops
from phyloformula.formula.groups import GroupSpec
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Parameter
from phyloformula.rlang.nodes import Number

# Up to so many effects, their whole covariance costs the sampler less than the factors do.
MOST_WHOLE = 12


@dataclass(frozen=True, eq=False)
class Factors:
    free: Parameter
    loadings: Parameter  # (effects, factors): each effect's correlations with the factors

    @property
    def rank(self) -> int:
        return self.loadings.shape[1]

    @property
    def parameters(self) -> list[Parameter]:
        return [self.free, self.loadings]

    def own_shares(self, values: Values) -> Array:
        """Return the share of each effect's variance that the factors leave."""
        return 1 - ops.square(values[self.loadings.key]).sum(axis=-1)

    def implied(self, cor: Parameter) -> Parameter:
        """Return a parameter for correlations as one that follows from the loadings."""

        def cholesky(values: Values) -> Array:
            loadings, is_diagonal = values[self.loadings.key], np.eye(cor.shape[0], dtype=bool)
            return ops.cholesky(ops.where(is_diagonal, 1 + 1e-12, loadings @ loadings.mT))

        return replace(cor, elements=(), derive=cholesky)


def read_rank(spec: GroupSpec, effects: int) -> int:
    node = spec.options["rank"]
    if not isinstance(node, Number) or node.value < 1 or node.value % 1:
        raise node.error("'rank' is the number of latent factors. Write a whole number from 1, such as rank = 3.")
    if not spec.is_correlated or "by" in spec.options:
        raise node.error("'rank' needs one matrix of correlations. Remove it, or remove ||, cor = FALSE and by.")
    if node.value > effects or effects == 1:
        noun = "effects" if effects > 1 else "effect"
        cure = f"Lower it to at most {effects}" if effects > 1 else "Join several responses' effects with an ID"
        raise node.error(
            f"rank = {node.value:g} asks for factors behind {effects} {noun} of {spec.name}. "
            f"{cure}, as in (1|p|gr({spec.name}, rank = {min(3, max(1, effects - 1))}))."
        )
    return int(node.value)


def learn_factors(stem: str, name: str, labels: Sequence[str], rank: int, scores: Floats) -> Factors:
    """Return the factors' parameters. `scores`, (levels, effects), are rough effects that only guide the sampler."""
    size, key = len(labels), f"zloading_{stem}"
    centred = scores - scores.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=0).clip(1e-300)
    eigenvalues, components = np.linalg.eigh(centred.T @ centred)
    basis = np.linalg.qr(components[:, ::-1][:, :rank], mode="complete")[0]
    # The free numbers are the logarithms of the diagonal, and then what lies below it.
    is_below, places = np.tri(size, rank, -1, dtype=bool), np.zeros((size, rank), np.int64)
    places[is_below], places[range(rank), range(rank)] = rank + np.arange(is_below.sum()), range(rank)
    count, freedoms = rank + int(is_below.sum()), rank - np.arange(rank)
    constant = (freedoms / 2 - 1).sum() * np.log(2) + special.gammaln(freedoms / 2).sum()
    constant += (count - rank) * np.log(2 * np.pi) / 2

    def entries(values: Values) -> Array:
        return ops.concatenate([ops.exp(values[key][..., :rank]), values[key][..., rank:]])

    def density(values: Values) -> Array:
        return (
            (freedoms * values[key][..., :rank]).sum(axis=-1) - ops.square(entries(values)).sum(axis=-1) / 2 - constant
        )

    def draw(values: Values, draws: int, rng: np.random.Generator) -> Floats:
        return np.hstack(
            [np.log(rng.chisquare(freedoms, (draws, rank))) / 2, rng.standard_normal((draws, count - rank))]
        )

    def loadings(values: Values) -> Array:
        y = basis @ ops.where(np.tri(size, rank, dtype=bool), ops.take(entries(values), places), 0.0)
        length = ops.square(y).sum(axis=-1, keepdims=True) + 1e-100
        return y * ops.sqrt(-ops.expm1(-length / rank) / length)

    guess = np.pad(np.log(rank * (eigenvalues[::-1][:rank] - 1).clip(0.5)) / 2, (0, count - rank), constant_values=0.01)
    names = tuple(f"loading_{name}__{label}[{factor + 1}]" for label in labels for factor in range(rank))
    return Factors(
        Parameter(key, (count,), "flat", is_needed=False, guess=guess, spread=0.3, density=density, draw=draw),
        Parameter(f"loading_{stem}", (size, rank), "derived", names=names, is_needed=False, derive=loadings),
    )
