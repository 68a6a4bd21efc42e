"""A lattice rule for integrals over all of space, shifted so that one node is a given point.

When that point is a draw from the integrand, the other nodes only average over where else on the lattice it could
have fallen. Importance weights made from the rule are then exact in expectation however few nodes it has: its
error adds variance, which Pareto k sees, and no bias.
"""

import math
from functools import cache

import numpy as np

from phyloformula.comparison.small_matrices import Vector
from phyloformula.ops import Floats

# Nodes are quantiles of Student's t with 2 degrees of freedom and this scale, which suits a standard normal.
SCALE = 1.5


@cache
def offsets(size: int, dimensions: int) -> Floats:
    """Return Korobov's lattice in the unit cube, (size, dimensions), with the generator of least error."""

    def points(generator: int) -> Floats:
        return np.outer(np.arange(size), generator ** np.arange(dimensions)) % size / size

    def error(generator: int) -> float:
        x = points(generator)
        return float(np.prod(1 + 2 * np.pi**2 * (x * x - x + 1 / 6), axis=1).mean())

    return points(min((generator for generator in range(1, size + 1) if math.gcd(generator, size) == 1), key=error))


def through(point: Vector, size: int, shift: float = 0.0) -> tuple[Vector, Floats]:
    """Return the nodes' coordinates and their weights, each with a new first axis of length `size`.

    `shift` moves the nodes off the point, by that share of their spacing.
    """
    nodes, weights = [], np.array((SCALE * 2**-1.5) ** len(point) / size)
    for x, steps in zip(point, offsets(size, len(point)).T, strict=True):
        u = (steps + 0.5 + shift / size)[:, None, None] + x / (2 * np.sqrt(2 * SCALE**2 + x * x))
        u -= np.floor(u)
        inverse = np.maximum(u * (1 - u), 1e-30)
        root = np.sqrt(inverse)
        u -= 0.5
        u /= root
        u *= SCALE * math.sqrt(2)
        inverse *= root
        nodes.append(u)
        weights = weights / inverse
    return nodes, weights
