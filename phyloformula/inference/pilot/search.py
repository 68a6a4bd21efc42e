"""Climbs a posterior, and measures its shape at the top."""

import numpy as np

from phyloformula.inference.pilot.ascent import ascend
from phyloformula.inference.pilot.whitening import MOST_COUPLED, Whitening
from phyloformula.inference.target import Target
from phyloformula.ops import Floats

SETTLED = 0.3  # a move of the parameters, in posterior standard deviations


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
        self.is_dense = not target.has_latents and target.parameters <= MOST_COUPLED

    @property
    def head(self) -> Floats:
        return self.whitening.centre[: self.size]

    def density(self, u: Floats) -> tuple[float, Floats]:
        """Return the density and its gradient a step `u` from the centre; minus infinity where either fails."""
        position = np.zeros(len(self.target.guess))
        position[: self.size] = self.head + self.whitening.step(u)
        total, gradient = 0.0, np.zeros(self.size)
        for offset in self.offsets:
            value, slope = self.target.density(position + offset)
            total, gradient = total + value, gradient + slope[: self.size]
        total = total if np.isfinite(total + gradient.sum()) else -np.inf
        return total / len(self.offsets), self.whitening.pull_back(gradient) / len(self.offsets)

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
        if self.target.parameters <= MOST_COUPLED and (number < 3 or self.target.parameters < 30):
            self.reshape(self.target.parameters)
        # The bound keeps a step within reach of the sites, and finite when the density has no maximum.
        u = ascend(self.density, self.size, reach=50.0 * 2**number)
        self.head[:] += self.whitening.step(u)
        return number > 0 and np.abs(u[: self.target.parameters]).max(initial=0) < SETTLED

    def reshape(self, size: int) -> None:
        """Rescale the first `size` coordinates by the curvature at the centre."""
        old, step = self.whitening, 0.05
        steps = step * np.eye(size, self.size)
        slopes = [self.density(-each)[1][:size] - self.density(each)[1][:size] for each in steps]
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
        self.whitening = Whitening(old.centre, old.scale, _symmetric_root(matrix.reshape(size, size)))


def _symmetric_root(matrix: Floats) -> Floats:
    """Return another root of the same covariance, in which each new axis stays near one parameter."""
    scale = np.linalg.norm(matrix, axis=1)
    left, singular, _ = np.linalg.svd(matrix / scale[:, None])
    return scale[:, None] * (left * singular.clip(1e-10)) @ left.T
