"""The covariance `sigma_i * sigma_j * A[level_i, level_j] + diag(se^2)` among rows, by the cheapest exact route."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from phyloformula import ops
from phyloformula.covariance.base import Covariance
from phyloformula.gaussian import passes
from phyloformula.gaussian.dense import semidefinite_cholesky
from phyloformula.gaussian.observed_tree import Observation, observe
from phyloformula.gaussian.process import TreeProcess
from phyloformula.ops import Array, Floats, Indices, Values


class Scales(NamedTuple):
    """`sigma` and `se` broadcast to (*draws, rows)."""

    values: Values
    sigma: Array
    se: Floats | None


class Moments(NamedTuple):
    """Each row's conditional mean and variance, given the known rows other than itself."""

    mean: Floats
    variance: Floats
    distance: Floats  # (*draws, 1): the squared Mahalanobis length of the known rows


@dataclass(frozen=True, eq=False)
class DenseRows:
    """The covariance among rows by dense algebra, which suits any covariance. Its subclasses are faster."""

    covariance: Covariance
    codes: Indices

    def measure(self, scales: Scales, residual: Array) -> tuple[Array, Array]:
        """Return the squared Mahalanobis length of all rows and the log determinant, each of shape (*draws, 1)."""
        if not ops.is_symbolic(residual, scales.sigma, *scales.values.values()):
            return self._measure_draws(scales, residual)
        xp, sigma = ops.namespace(residual, scales.sigma, *scales.values.values()), self._each_row(scales.sigma)
        matrix = self._correlation(scales.values)
        factor = ops.cholesky(matrix if scales.se is None else matrix + xp.diag(ops.square(scales.se / sigma)))
        white = xp.linalg.solve_triangular(factor, residual / sigma, lower=True)
        return _total(ops.square(white)), 2 * _total(ops.log(xp.diagonal(factor) * sigma))

    def moments(self, scales: Scales, known: Floats) -> Moments:
        """Return the rows' conditional moments, given the `known` residuals of the first rows."""
        count, shape = known.shape[-1], self._shape(scales, known)
        sigma = np.broadcast_to(scales.sigma, shape)
        unit = known / sigma[..., :count]
        mean, variance, distance = np.empty(shape), np.empty(shape), np.empty((*shape[:-1], 1))
        for draws, matrix in self._matrices(scales, shape):
            inverse = cho_solve((np.linalg.cholesky(matrix[:count, :count]), True), np.eye(count))
            pull, shared, own = unit[draws] @ inverse, matrix[:count, count:], np.diag(inverse)
            mean[draws] = np.concatenate([unit[draws] - pull / own, pull @ shared], axis=-1)
            left = np.diag(matrix)[count:] - (inverse @ shared * shared).sum(axis=0)
            variance[draws] = np.concatenate([1 / own, left.clip(0)])
            distance[draws] = _total(pull * unit[draws])
        return Moments(sigma * mean, sigma**2 * variance, distance)

    def draw(self, scales: Scales, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Return normal residuals with this covariance."""
        noise = rng.standard_normal((*draws, len(self.codes)))
        for some, matrix in self._matrices(scales, noise.shape):
            noise[some] = noise[some] @ semidefinite_cholesky(matrix).T
        return scales.sigma * noise

    def _each_row(self, array: Array) -> Array:
        return array * np.ones(len(self.codes))

    def _correlation(self, values: Values) -> Array:
        return self.covariance.dense(values)[self.codes][:, self.codes]

    def _own_values(self, scales: Scales) -> Values:
        return {parameter.key: scales.values[parameter.key] for parameter in self.covariance.parameters}

    def _shape(self, scales: Scales, residual: Floats) -> tuple[int, ...]:
        arrays = [residual, scales.sigma, *self._own_values(scales).values()]
        return (*np.broadcast_shapes(*(array.shape[:-1] for array in arrays)), len(self.codes))

    def _matrices(self, scales: Scales, shape: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], Floats]]:
        """Yield the matrix in units of sigma, one at a time, with the index of the draws that it is for."""
        own = self._own_values(scales)
        noise = np.zeros(1) if scales.se is None else (scales.se / scales.sigma) ** 2
        draws = shape[:-1] if any(array.ndim > 1 for array in (noise, *own.values())) else ()
        for draw in np.ndindex(draws):
            values = {key: np.broadcast_to(value, (*draws, 1))[draw] for key, value in own.items()}
            yield draw, self._correlation(values) + np.diag(np.broadcast_to(noise, (*draws, shape[-1]))[draw])

    def _measure_draws(self, scales: Scales, residual: Floats) -> tuple[Floats, Floats]:
        shape = self._shape(scales, residual)
        unit = np.broadcast_to(residual / scales.sigma, shape)
        distance, log_determinant = np.empty((2, *shape[:-1], 1))
        for draws, matrix in self._matrices(scales, shape):
            factor = np.linalg.cholesky(matrix)
            distance[draws] = _total(cho_solve((factor, True), unit[draws].T).T * unit[draws])
            log_determinant[draws] = 2 * np.log(np.diag(factor)).sum()
        return distance, log_determinant + 2 * _total(self._each_row(np.log(scales.sigma)))


class DiagonalisedRows(DenseRows):
    """One row a level and no `se`, under a covariance that is diagonal in a fixed, square basis."""

    @cached_property
    def _basis(self) -> Floats:
        return np.take(_process(self.covariance, self.covariance.guesses).basis, self.codes, axis=0)  # type: ignore[arg-type]

    @cached_property
    def _inverse(self) -> Floats:
        return np.linalg.inv(self._basis)

    @cached_property
    def _log_volume(self) -> float:
        return float(np.linalg.slogdet(self._basis)[1])

    def _scale(self, scales: Scales) -> Array:
        process = _process(self.covariance, scales.values)
        return ops.take(process.scale, process.levels)

    def measure(self, scales: Scales, residual: Array) -> tuple[Array, Array]:
        scale = self._scale(scales)
        white = ops.apply_matrix(self._inverse, residual / scales.sigma) / scale
        return _total(ops.square(white)), 2 * (_total(ops.log(scale) + ops.log(scales.sigma)) + self._log_volume)

    def moments(self, scales: Scales, known: Floats) -> Moments:
        precision, turned = self._scale(scales) ** -2.0, known / scales.sigma @ self._inverse.T
        pull, own = precision * turned @ self._inverse, precision @ self._inverse**2
        return Moments(known - scales.sigma * pull / own, scales.sigma**2 / own, _total(precision * turned**2))

    def draw(self, scales: Scales, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return scales.sigma * (self._scale(scales) * rng.standard_normal((*draws, len(self.codes))) @ self._basis.T)


class TreeRows(DenseRows):
    """Rows under a tree, in linear time. Each is an extra leaf below its tip, which applies sigma and adds `se`."""

    def steps(self, scales: Scales) -> TreeProcess:
        """Return the process whose levels are the rows."""
        process = _process(self.covariance, scales.values)
        return TreeProcess(
            np.concatenate([process.parent, process.levels[self.codes]]),
            ops.concatenate([process.scale, self._each_row(0.0 if scales.se is None else scales.se)]),
            ops.concatenate([process.carry, self._each_row(scales.sigma)]),
            len(process.parent) + np.arange(len(self.codes)),
        )

    def _observe(self, scales: Scales, known: Array, count: int) -> Observation:
        parent, scale, carry = self.steps(scales)[:3]
        before, after = np.zeros(len(parent) - len(self.codes)), np.zeros(len(self.codes) - count)
        y = ops.concatenate([before, known, after] if len(after) else [before, known])
        return observe(parent, scale, carry, y, np.concatenate([before, np.ones(count), after]))

    def measure(self, scales: Scales, residual: Array) -> tuple[Array, Array]:
        seen = self._observe(scales, residual, len(self.codes))
        return seen.distance, seen.log_determinant

    def moments(self, scales: Scales, known: Floats) -> Moments:
        seen, rows = self._observe(scales, known, known.shape[-1]), slice(-len(self.codes), None)
        variance = scales.sigma**2 * seen.variance[..., rows] + (0 if scales.se is None else scales.se**2)
        return Moments(scales.sigma * seen.mean[..., rows], variance, seen.distance)

    def draw(self, scales: Scales, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        parent, scale, carry = self.steps(scales)[:3]
        nothing = np.zeros((len(parent), 1))
        field = passes.TreeGaussian(parent, scale[..., None, None], carry, nothing[..., None], nothing)
        return passes.transport(field, rng.standard_normal((*draws, len(parent), 1)))[0][..., -len(self.codes) :, 0]


def among_rows(covariance: Covariance, codes: Indices, are_all_exact: bool) -> DenseRows:
    """Choose the cheapest exact route. `are_all_exact` promises that every row will be known, with no `se`."""
    process = covariance.process(covariance.guesses)
    if process is None:
        return DenseRows(covariance, codes)
    if process.basis is None:
        return TreeRows(covariance, codes)
    if are_all_exact and process.basis.shape == (len(codes), len(codes)):
        return DiagonalisedRows(covariance, codes)
    return DenseRows(covariance, codes)


def _process(covariance: Covariance, values: Values) -> TreeProcess:
    process = covariance.process(values)
    assert process is not None
    return process


def _total(array: Array) -> Array:
    return array.sum(axis=-1, keepdims=True)
