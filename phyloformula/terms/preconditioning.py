"""Samples the standard normal coefficients of a curve given a rough picture of the data.

A curve is `basis @ loadings @ z`. With `z` sampled as it is, the data make a funnel of it and the curve's scale.
Here the sampler moves `u`, and `z = mean + root @ u` has the distribution that it would have if the response were
normal with a guessed precision. This is a change of variables, so a poor guess costs time and nothing else.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from phyloformula import ops
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Parameter, part_of
from phyloformula.terms.base import Context
from phyloformula.terms.latent import standard_normals
from phyloformula.terms.population import Population

MOST_COUPLED = 150  # coefficients; more are rescaled one by one, unless their loadings are a full matrix anyway
VAGUE_PRECISION = 0.2  # of a row whose response is not on the predictor's scale; a binary one has at most 0.25


def _solve(triangle: Array, vector: Array, lower: bool) -> Array:
    solver = ops.namespace(triangle).linalg if ops.is_symbolic(triangle) else linalg
    return solver.solve_triangular(triangle, vector, lower=lower, check_finite=False)


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the rows roughly say about the coefficients of a basis, given the population-level effects."""

    precision: Floats
    information: Callable[[Values], Array]

    def condition(self, loadings: Array, noise: Array, values: Values) -> tuple[Array, Array]:
        """Return `z`, and the log Jacobian. `loadings` is a square matrix, or the vector of its diagonal."""
        size = len(self.precision)
        if loadings.ndim == 1 and size > MOST_COUPLED:
            variance = 1 / (1 + ops.square(loadings) * np.diag(self.precision))
            return ops.sqrt(variance) * noise, ops.log(variance) / 2
        if loadings.ndim == 1:
            precision, information = loadings[:, None] * self.precision * loadings, loadings * self.information(values)
        else:
            precision, information = loadings.T @ self.precision @ loadings, self.information(values) @ loadings
        root = ops.cholesky(np.eye(size) + precision)
        z = _solve(root.T, _solve(root, information, lower=True) + noise, lower=False)
        return z, -ops.log(root[np.arange(size), np.arange(size)])

    def parameters(self, key: str, loadings: Callable[[Values], Array], names: tuple[str, ...]) -> list[Parameter]:
        """Return the sampler's noise, and `z` under this key."""
        size, noise = len(self.precision), f"u{key}"
        # One parameter holds `z` and then the log Jacobian, so that a gradient goes through their algebra once.
        both = Parameter(
            f"{noise}_conditioned",
            (2 * size,),
            "derived",
            is_needed=False,
            derive=lambda values: ops.concatenate(self.condition(loadings(values), values[noise], values)),
            draw=lambda _, count, rng: rng.standard_normal((count, 2 * size)),
        )

        def density(values: Values) -> Array:
            return values[both.key][size:] + (ops.square(values[noise]) - ops.square(values[key])) / 2

        z = Parameter(key, (size,), "derived", names=names, derive=part_of(both.key, 0, size))
        return [standard_normals(noise, (size,), density), both, z]


@dataclass(frozen=True, eq=False)
class Guide:
    """The normal response that stands in for the real one."""

    population: Population
    columns: Floats  # of the population-level effects
    target: Floats
    precision: float

    @classmethod
    def of(cls, context: Context, smooth_part: Floats) -> "Guide":
        """Guess the precision from a regression on `smooth_part`, whose columns can follow the curves."""
        population, working = context.population, context.working
        assert isinstance(population, Population)
        columns = population.encode(context.frame)
        if working is None:
            precision = 0.0 if context.naming.nlpar else VAGUE_PRECISION
            return cls(population, columns, np.full(len(columns), context.guess), precision)
        return cls(population, columns, working, _residual_precision(working, np.hstack([columns, smooth_part])))

    def evidence(self, basis: Array, others: Mapping[str, Floats]) -> Evidence:
        """`basis` may be sparse. `others` has the term's unpenalised columns, by the key of their coefficients."""
        # The rows are summed here, so that no gradient passes over them.
        weighted = self.precision * basis.T
        target, constant = weighted @ self.target, weighted @ np.ones(len(self.target))
        slopes = {self.population.naming.name("b"): self.columns} if self.population.names else {}
        products = {key: weighted @ columns for key, columns in {**slopes, **others}.items()}

        def information(values: Values) -> Array:
            explained = sum(ops.apply_matrix(product, values[key]) for key, product in products.items())
            return target - constant * self.population.intercept(values) - explained

        return Evidence(sparse.coo_array(weighted @ basis).toarray(), information)


def _residual_precision(target: Floats, columns: Floats) -> float:
    columns = np.column_stack([np.ones(len(target)), columns[:, : len(target) // 2]])
    sizes = np.linalg.norm(columns, axis=0)
    columns = columns / np.where(sizes > 0, sizes, 1)
    coefficients, _, rank, _ = np.linalg.lstsq(columns.T @ columns, columns.T @ target)
    variance = np.sum((target - columns @ coefficients) ** 2) / max(len(target) - int(rank), 1)
    return 1 / (max(float(variance), 1e-8 * float(target.var())) or 1.0)
