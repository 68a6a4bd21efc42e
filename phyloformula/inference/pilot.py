"""Finds where the posterior lies and its shape there, so that NUTS meets something like a standard normal.

Nothing here affects what is sampled: the result is a fixed change of variables and a starting point.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from phyloformula.errors import PhyloformulaError
from phyloformula.inference.sites import SiteFitter
from phyloformula.inference.target import Target
from phyloformula.ops import Floats

MOST_COUPLED = 400  # coordinates in a dense change of variables
MOST_ROUNDS = 25
SETTLED = 0.3  # a move of the parameters, in posterior standard deviations


@dataclass(frozen=True)
class Whitening:
    """`position = centre + u * scale`, except that the first coordinates are `centre + matrix @ u`."""

    centre: Floats
    scale: Floats
    matrix: Floats

    @classmethod
    def diagonal(cls, centre: Floats, scale: Floats) -> "Whitening":
        return cls(centre, scale, np.zeros((0, 0)))

    def step(self, u: Floats) -> Floats:
        """Return the move of the first `len(u)` coordinates."""
        size = len(self.matrix)
        return np.concatenate([self.matrix @ u[:size], u[size:] * self.scale[size : len(u)]])

    def pull_back(self, gradient: Floats) -> Floats:
        size = len(self.matrix)
        return np.concatenate([gradient[:size] @ self.matrix, gradient[size:] * self.scale[size : len(gradient)]])


class _Search:
    """Maximises the density over the coupled coordinates, averaged over a fixed pair of opposite noises."""

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        self.target = target
        self.size = target.coupled
        noise = rng.standard_normal(len(target.guess) - self.size)
        self.noises = [noise, -noise] if len(noise) else [noise]
        self.whitening = Whitening.diagonal(target.guess.copy(), target.spread)

    def density(self, u: Floats) -> tuple[float, Floats]:
        head = self.whitening.centre[: self.size] + self.whitening.step(u)
        total, gradient = 0.0, np.zeros(self.size)
        for noise in self.noises:
            value, slope = self.target.density(np.concatenate([head, noise]))
            total, gradient = total + value, gradient + slope[: self.size]
        return total / len(self.noises), self.whitening.pull_back(gradient) / len(self.noises)

    def climb(self) -> float:
        """Move the centre uphill, and return how far the parameters moved."""
        start, _ = self.density(np.zeros(self.size))
        if not np.isfinite(start):
            return np.inf

        def loss(u: Floats) -> tuple[float, Floats]:
            value, gradient = self.density(u)
            is_usable = np.isfinite(value) and np.isfinite(gradient).all()
            return (start - value, -gradient) if is_usable else (1e3 * float(1 + u @ u), 2e3 * u)

        # The bound keeps a step within reach of the sites, and of a mode when the density has no maximum.
        bounds = [(-50.0, 50.0)] * self.size
        options = {"maxiter": 40, "gtol": 0.02, "ftol": 0}
        u = minimize(loss, np.zeros(self.size), jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        centre = self.whitening.centre.copy()
        centre[: self.size] += self.whitening.step(u)
        self.whitening = Whitening(centre, self.whitening.scale, self.whitening.matrix)
        return float(np.abs(u[: self.target.parameters]).max(initial=0))

    def reshape(self, size: int, is_dense: bool) -> None:
        """Rescale the first `size` coordinates by the curvature at the centre."""
        old, step = self.whitening, 0.05
        steps = step * np.eye(size, self.size)
        curvature = np.array([self.density(-each)[1][:size] - self.density(each)[1][:size] for each in steps]) / (
            2 * step
        )
        curvature = np.where(np.isfinite(curvature), curvature, 100 * np.eye(size)).reshape(size, size)
        # Where the density is flat, a direction may widen only so far at once.
        own = np.abs(np.diag(curvature)).clip(0.1) ** -0.5
        if not is_dense:
            self.whitening = Whitening.diagonal(
                old.centre, old.scale * np.pad(own, (0, len(old.scale) - size), constant_values=1)
            )
            return
        eigenvalues, vectors = np.linalg.eigh((curvature + curvature.T) / 2 * np.outer(own, own))
        root = own[:, None] * (vectors * np.abs(eigenvalues).clip(0.01) ** -0.5) @ vectors.T
        matrix = np.column_stack([old.step(np.pad(column, (0, self.size - size)))[:size] for column in root.T])
        self.whitening = Whitening(old.centre, old.scale, _symmetric_root(matrix, self.target.spread[:size]))


def _symmetric_root(matrix: Floats, spread: Floats) -> Floats:
    """Return the symmetric root of the same covariance, so that each new axis stays near one parameter."""
    scale = np.linalg.norm(matrix, axis=1)
    left, singular, _ = np.linalg.svd(matrix / scale[:, None])
    return np.minimum(scale, 10 * spread)[:, None] * (left * singular) @ left.T


def run_pilot(target: Target, fitter: SiteFitter | None, rng: np.random.Generator) -> Whitening:
    """Alternate between the parameters and the sites until neither moves. The sites are left in `target`."""
    search = _Search(target, rng)
    is_dense = not target.has_latents and target.parameters <= MOST_COUPLED
    with np.errstate(all="ignore"):
        for number in range(MOST_ROUNDS):
            if fitter is not None:
                at = fitter.refine(target.values(search.whitening.centre), steps=8)
                target.set_sites(fitter.sites(at, trust_effects=number > 0))
                search.whitening.centre[target.parameters :] = 0
            if number == 0:
                _find_finite_start(search, rng)
            if target.parameters <= MOST_COUPLED and (number < 3 or target.parameters < 30):
                search.reshape(target.parameters, is_dense)
            if search.climb() < SETTLED and number > 0:
                break
        size = target.coupled if target.coupled <= MOST_COUPLED else target.parameters
        if size <= MOST_COUPLED:
            search.reshape(size, is_dense)
    return search.whitening


def _find_finite_start(search: _Search, rng: np.random.Generator) -> None:
    for attempt in range(200):
        u = rng.standard_normal(search.size) * min(attempt / 50, 2)
        value, gradient = search.density(u)
        if np.isfinite(value) and np.isfinite(gradient).all():
            search.whitening.centre[: search.size] += search.whitening.step(u)
            return
    raise PhyloformulaError(
        "No starting values were found at which the data are possible. Usually a link such as identity lets a "
        "mean or a probability leave its range: use the family's default link, or bound the coefficients' priors."
    )


def whitening_from_draws(target: Target, positions: Floats) -> Whitening:
    """Learn the shape from a short chain, where the curvature at one point would mislead.

    The covariance is the geometric mean of the draws' covariance and the inverse of their gradients', which needs
    far fewer draws than either alone: for a normal posterior it is exact once the draws span the space.
    """
    gradients = np.array([target.density(position)[1].copy() for position in positions])
    centre = positions.mean(axis=0)
    scale = np.sqrt(positions.std(axis=0) / gradients.std(axis=0))
    scale = np.where(np.isfinite(scale) & (scale > 0), scale, target.spread)
    size = target.coupled if target.coupled <= MOST_COUPLED else 0
    draws, slopes = (positions - centre)[:, :size] / scale[:size], gradients[:, :size] * scale[:size]
    ridge = (1e-4 + 0.1 * size / len(positions)) * np.eye(size)
    half = _power(slopes.T @ slopes / len(slopes) + ridge, 0.5)
    inverse = np.linalg.inv(half)
    covariance = inverse @ _power(half @ (draws.T @ draws / len(draws) + ridge) @ half, 0.5) @ inverse
    return Whitening(centre, scale, scale[:size, None] * _power(covariance, 0.5))


def _power(matrix: Floats, exponent: float) -> Floats:
    eigenvalues, vectors = np.linalg.eigh(matrix)
    return (vectors * eigenvalues.clip(1e-12) ** exponent) @ vectors.T
