"""Climbs a posterior, and measures its shape at the top."""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from phyloformula.inference.pilot.ascent import ascend
from phyloformula.inference.pilot.whitening import Whitening, most_parameters
from phyloformula.inference.target import Target
from phyloformula.ops import Floats, Indices

SETTLED = 0.3  # a move of the parameters, in posterior standard deviations
ROUGH = 0.2  # a slope that is flat enough while only the way to a mode is sought


class Search:
    """Maximises the density over the coupled coordinates, averaged over a fixed pair of opposite noises.

    Without the noise, effects that outnumber the rows would fit them exactly, and draw sigma to zero.
    """

    def __init__(self, target: Target, noise: Floats) -> None:
        self.target, self.size = target, target.coupled
        self.noise = noise
        padded = np.pad(noise, (target.parameters, 0))
        self.offsets = [padded, -padded] if len(noise) else [padded]
        self.whitening = Whitening(target.guess.copy(), target.spread)
        self.is_dense = not target.has_latents and target.parameters <= most_parameters(target)
        self.sees_prior = True
        self.evaluations = 0

    def at(self, head: Floats) -> "Search":
        """Return a search of the same target from another place, with this one's shape to begin with."""
        other = copy.copy(self)
        other.whitening = replace(self.whitening, centre=np.concatenate([head, self.whitening.centre[len(head) :]]))
        other.evaluations = 0
        return other

    @property
    def head(self) -> Floats:
        return self.whitening.centre[: self.size]

    def density(self, u: Floats, held: Indices | None = None) -> tuple[float, Floats]:
        """Return the density and its gradient a step `u` from the centre; minus infinity where either fails.

        The step leaves the coordinates in `held` where they are.
        """
        position = np.zeros(len(self.target.guess))
        position[: self.size] = self.head + self._step(u, held)
        total, gradient = 0.0, np.zeros(self.size)
        for offset in self.offsets:
            value, slope = self.target.density(position + offset)
            total, gradient = total + value / len(self.offsets), gradient + slope[: self.size] / len(self.offsets)
        self.evaluations += len(self.offsets)
        if not self.sees_prior:
            value, slope = self.target.prior(position)
            total -= value
            gradient[self.target.non_latent] -= slope
        if held is not None:
            gradient[held] = 0
        return total if np.isfinite(total + gradient.sum()) else -np.inf, self.whitening.pull_back(gradient)

    def _step(self, u: Floats, held: Indices | None) -> Floats:
        move = self.whitening.step(u)
        if held is not None:
            move[held] = 0
        return move

    def climb(self, held: Indices | None = None, is_done: Callable[[Floats], bool] = lambda _: False) -> float:
        """Go roughly to the top in the present shape, or to a head that `is_done`, and return the longest move."""
        u = ascend(
            lambda u: self.density(u, held), self.size, 1e4, ROUGH, lambda u: is_done(self.head + self._step(u, held))
        )
        self.head[:] += self._step(u, held)
        return np.abs(u).max(initial=0)

    @property
    def height(self) -> float:
        return self.density(np.zeros(self.size))[0]

    def scatter(self, rng: np.random.Generator, width: float) -> bool:
        """Move to a random point where the density is finite, if there is one."""
        for attempt in range(200):
            u = rng.uniform(-1, 1, self.size) * max(width * 0.98**attempt, attempt / 60 * (width == 0))
            if np.isfinite(self.density(u)[0]):
                self.head[:] += self.whitening.step(u)
                return True
        return False

    def advance(self, number: int) -> bool:
        """Take the `number`-th turn of rescaling and climbing, and tell whether the parameters have settled."""
        if self.target.parameters <= most_parameters(self.target) and (number < 3 or self.target.parameters < 30):
            self.reshape(self.target.parameters)
        # The bound keeps a step within reach of the sites, and finite when the density has no maximum.
        u = ascend(self.density, self.size, reach=50.0 * 2**number)
        self.head[:] += self.whitening.step(u)
        return number > 0 and np.abs(u[: self.target.parameters]).max(initial=0) < SETTLED

    def reshape(self, size: int) -> None:
        """Rescale the first `size` coordinates by the curvature at the centre."""
        old, step = self.whitening, 0.05
        steps = step * np.eye(size, self.size)
        slopes = [self.density(-move)[1][:size] - self.density(move)[1][:size] for move in steps]
        curvature = np.array(slopes).reshape(size, size) / (2 * step)
        curvature = np.where(np.isfinite(curvature), curvature, 100 * np.eye(size))
        # Where the density is flat, a direction may widen only so far at once.
        own = np.abs(np.diag(curvature)).clip(0.1) ** -0.5
        if not self.is_dense:
            self.whitening = Whitening(
                old.centre, old.scale * np.pad(own, (0, len(old.scale) - size), constant_values=1)
            )
            return
        eigenvalues, vectors = np.linalg.eigh((curvature + curvature.T) / 2 * np.outer(own, own))
        root = own[:, None] * (vectors * np.abs(eigenvalues).clip(0.01) ** -0.5) @ vectors.T
        matrix = np.array([old.step(np.pad(column, (0, self.size - size)))[:size] for column in root.T]).T
        self.whitening = Whitening(old.centre, old.scale, symmetric_root(matrix.reshape(size, size)))


def symmetric_root(matrix: Floats) -> Floats:
    """Return another root of the same covariance, in which each new axis stays near one parameter."""
    scale = np.linalg.norm(matrix, axis=1)
    left, singular, _ = np.linalg.svd(matrix / scale[:, None])
    return scale[:, None] * (left * singular.clip(1e-10)) @ left.T
