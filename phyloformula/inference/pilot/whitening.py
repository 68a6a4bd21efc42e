"""The fixed change of variables between NUTS and the model."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from phyloformula.inference.pilot.reparametrisation import Warp
from phyloformula.inference.target import Target
from phyloformula.ops import Floats, Indices

MOST_COUPLED = 400  # coordinates in its dense part, unless they are all parameters
MOST_PARAMETERS = 1_100


@dataclass(frozen=True)
class Whitening:
    """`position = centre + u * scale`, except that the first coordinates are `centre + matrix @ u`.

    Attributes
    ----------
    warp
        Further changes that a chain makes, and the methods here do not.
    """

    centre: Floats
    scale: Floats
    matrix: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    warp: Warp | None = None

    def step(self, u: Floats) -> Floats:
        """Return the move of the first `len(u)` coordinates."""
        size = len(self.matrix)
        return np.concatenate([self.matrix @ u[:size], u[size:] * self.scale[size : len(u)]])

    def whiten(self, position: Floats) -> Floats:
        """Return the `u` whose step leads from the centre to these first coordinates."""
        size, move = len(self.matrix), position - self.centre[: len(position)]
        return np.concatenate([self._inverse @ move[:size], move[size:] / self.scale[size : len(move)]])

    @cached_property
    def _inverse(self) -> Floats:
        return np.linalg.inv(self.matrix)

    @property
    def deviations(self) -> Floats:
        """The standard deviation of each coordinate, were `u` standard normal."""
        return np.concatenate([np.linalg.norm(self.matrix, axis=1), self.scale[len(self.matrix) :]])

    @property
    def log_determinant(self) -> float:
        return float(np.linalg.slogdet(self.matrix)[1] + np.log(self.scale[len(self.matrix) :]).sum())

    def marginal_inverse_root(self, coordinates: Indices) -> Floats:
        """Return a triangular matrix that whitens these coordinates on their own."""
        deviations = self.deviations[coordinates]
        if coordinates.max(initial=-1) >= len(self.matrix):
            return np.diag(1 / deviations)
        return np.linalg.inv(np.linalg.qr(self.matrix[coordinates].T / deviations, mode="r")).T / deviations

    def pull_back(self, gradient: Floats) -> Floats:
        size = len(self.matrix)
        return np.concatenate([gradient[:size] @ self.matrix, gradient[size:] * self.scale[size : len(gradient)]])

    @property
    def arrays(self) -> list[Floats]:
        """The constants of `warp.forward` and `warp.backward`."""
        warp = self.warp or Warp(np.zeros(0, np.int64), np.zeros((0, 0)), np.zeros(0), np.zeros(0))
        return [np.ascontiguousarray(each) for each in (self.centre, self.scale, self.matrix, *warp)]


class Mode(NamedTuple):
    """A part of the posterior: the target with the sites that suit it there, and its place and shape."""

    target: Target
    whitening: Whitening

    @property
    def dense_size(self) -> int:
        """How many of the first coordinates a dense matrix can cover: none, or at least the parameters."""
        coupled, parameters = self.target.coupled, self.target.parameters
        return coupled if coupled <= MOST_COUPLED else parameters * (parameters <= most_parameters(self.target))


def most_parameters(target: Target) -> int:
    """A dense matrix for more than a few hundred is worth its cost only if a mode can tell their shape."""
    return MOST_COUPLED if target.has_latents else MOST_PARAMETERS


class Density(Protocol):
    """A log density with its gradient, as `Target` describes them."""

    spread: Floats
    coupled: int

    def density(self, position: Floats, /) -> tuple[float, Floats]: ...


def whitening_from_draws(target: Density, positions: Floats) -> Whitening:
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
