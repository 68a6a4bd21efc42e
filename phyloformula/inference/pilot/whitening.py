"""The fixed change of variables between NUTS and the model."""

from dataclasses import dataclass, field

import numpy as np

from phyloformula.inference.pilot.reparametrisation import Warp
from phyloformula.inference.target import Target
from phyloformula.ops import Floats

MOST_COUPLED = 400  # coordinates in its dense part


@dataclass(frozen=True)
class Whitening:
    """`position = centre + u * scale`, except that the first coordinates are `centre + matrix @ u`.

    Attributes
    ----------
    other_modes
        Values of the first coordinates, where some chains are to start.
    warp
        Further changes that a chain makes, and the methods here do not.
    """

    centre: Floats
    scale: Floats
    matrix: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    other_modes: tuple[Floats, ...] = ()
    warp: Warp | None = None

    def step(self, u: Floats) -> Floats:
        """Return the move of the first `len(u)` coordinates."""
        size = len(self.matrix)
        return np.concatenate([self.matrix @ u[:size], u[size:] * self.scale[size : len(u)]])

    def whiten(self, position: Floats) -> Floats:
        """Return the `u` whose step leads from the centre to these first coordinates."""
        size, move = len(self.matrix), position - self.centre[: len(position)]
        return np.concatenate([np.linalg.solve(self.matrix, move[:size]), move[size:] / self.scale[size : len(move)]])

    def pull_back(self, gradient: Floats) -> Floats:
        size = len(self.matrix)
        return np.concatenate([gradient[:size] @ self.matrix, gradient[size:] * self.scale[size : len(gradient)]])

    @property
    def arrays(self) -> list[Floats]:
        """The constants of `warp.forward` and `warp.backward`."""
        warp = self.warp or Warp(np.zeros(0, np.int64), np.zeros((0, 0)), np.zeros(0), np.zeros(0))
        return [np.ascontiguousarray(each) for each in (self.centre, self.scale, self.matrix, *warp)]

    def start(self, chain: int, parameters: int, rng: np.random.Generator, width: float) -> Floats:
        """Return a chain's first `u`: wider than the posterior, so that R-hat can tell whether the chains met."""
        u = width * rng.standard_normal(len(self.centre))
        u[:parameters] *= 2
        if mode := chain % (1 + len(self.other_modes)):
            head = self.whiten(self.other_modes[mode - 1])
            u[: len(head)] = head + u[: len(head)] / 20
        return u


def whitening_from_draws(target: Target, positions: Floats) -> Whitening:
    """Learn the shape from a short chain, where the curvature at one point would mislead.

    The covariance is the geometric mean of the draws' covariance and the inverse of their gradients', which needs
    far fewer draws than either alone: for a normal posterior it is exact once the draws span the space.
    """
    gradients = np.array([target.density(position)[1].copy() for position in positions])
    centre = positions.mean(axis=0)
    with np.errstate(all="ignore"):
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
