"""A guide for the sampler, where a covariance has no `TreeProcess` of its own.

The surrogate is the covariance's diagonal in a fixed basis: the one in which both the data's precision and the
covariance at a typical parameter are diagonal. The sampler transports effects as if that were their prior, and then
multiplies by the ratio of the true prior to it. The posterior is unchanged, however poor the surrogate.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from phyloformula import ops
from phyloformula.covariance.base import Covariance
from phyloformula.gaussian.process import TreeProcess, star
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Parameter

KNOTS = np.arange(-6, 6.1, 0.5)  # logs of the parameter over its typical value


def _nearness(position: Array) -> Array:
    weights = ops.exp(-2 * ops.square(ops.minimum(ops.maximum(position, KNOTS[0]), KNOTS[-1]) - KNOTS))
    return weights / weights.sum(axis=-1, keepdims=True)


def _log_scales(matrix: Floats, vectors: Floats) -> Floats:
    """Return sds between the marginal and the conditional ones, whose product is the true volume.

    With any other product, the density at the field's mode would favour the parameters where the surrogate is worst.
    """
    factor = np.linalg.cholesky(np.where(matrix > 1e-30, matrix, 0))
    marginal = np.log(np.linalg.norm(factor.T @ vectors, axis=0))
    conditional = -np.log(np.linalg.norm(solve_triangular(factor, vectors, lower=True), axis=0))
    share = (marginal.sum() - np.log(np.diag(factor)).sum()) / max((marginal - conditional).sum(), 1e-6)
    return marginal + share * (conditional - marginal)


@dataclass(frozen=True, eq=False)
class Surrogate(Covariance):
    true: Covariance  # with one positive parameter
    typical: float
    basis: Floats
    weights: Floats  # the levels' precisions that are diagonal in the basis
    log_scales: Floats  # (nodes, knots)

    @classmethod
    def of(cls, true: Covariance, typical: float, weights: Floats, is_fixed: bool = False) -> "Surrogate":
        """`weights` is the data's precision for each level. One that `is_fixed` suits only the typical value."""
        key = true.parameters[0].key
        root = np.sqrt(np.maximum(weights / weights.mean(), 0.05)) if weights.any() else np.ones(len(weights))

        def weighted(value: float) -> Floats:
            return true.dense({key: np.array([value])}) * np.outer(root, root)

        eigenvalues, vectors = np.linalg.eigh(weighted(typical))
        at_knots = [
            np.log(eigenvalues) / 2 if is_fixed else _log_scales(weighted(typical * np.exp(knot)), vectors)
            for knot in KNOTS
        ]
        log_scales = np.linalg.solve(_nearness(KNOTS[:, None]), at_knots).T
        return cls(true.levels, true, typical, vectors / root[:, None], root**2, np.pad(log_scales, ((1, 0), (0, 0))))

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.true.parameters

    def _log_scale(self, values: Values) -> Array:
        return ops.apply_matrix(self.log_scales, _nearness(ops.log(values[self.parameters[0].key] / self.typical)))

    def process(self, values: Values) -> TreeProcess:
        return star(len(self.levels), self.basis)._replace(scale=ops.exp(self._log_scale(values)))

    def log_ratio(self, values: Values, nodes: Array, effects: Array, factor: Array) -> Array:
        """Return the true log prior of the `effects` less the surrogate's of their `nodes`."""
        log_scale = self._log_scale(values)
        white, log_volume = self.true.whiten(values, effects)
        distance = _distance(white, factor) - _distance(nodes * ops.exp(-log_scale)[:, None], factor)
        log_jacobian = np.linalg.slogdet(self.basis)[1]
        return factor.type.shape[-1] * (log_jacobian + log_scale.sum() - log_volume.sum()) - distance / 2


def _distance(rows: Array, factor: Array) -> Array:
    """Return the sum of the rows' squared Mahalanobis lengths, by forward substitution on the Cholesky factor."""
    white: list[Array] = []
    for i in range(factor.type.shape[-1]):
        white.append((rows[:, i] - sum(factor[i, j] * white[j] for j in range(i))) * (1 / factor[i, i]))
    return sum(ops.square(column).sum() for column in white)
