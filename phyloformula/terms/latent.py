"""Predictors whose true values are parameters: what `me()` and `mi()` have in common."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from phyloformula.columns.frame import Frame
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Parameter
from phyloformula.rlang.nodes import Call, Node


class Randomness(NamedTuple):
    """What new rows are drawn with: the generator, and the shape of the leading axes of draws."""

    rng: np.random.Generator
    draws: tuple[int, ...]

    def normal(self, *shape: int) -> Floats:
        return self.rng.standard_normal((*self.draws, *shape))


class Latent:
    """A vector of true values. For new data, `values[new_key]` holds one for each of their rows instead."""

    key: str
    variable: Node
    frame: Frame  # the training rows
    parameters: Sequence[Parameter]

    @property
    def new_key(self) -> str:
        return f"{self.key}.new"

    def is_training(self, frame: Frame) -> bool:
        return frame.scope is self.frame.scope

    def positions(self, term: Call, frame: Frame) -> Indices:
        """Return where in the vector each row finds its value."""
        raise NotImplementedError

    def without_error(self) -> "Latent":
        """Return the form in which new data hold the true values themselves."""
        raise NotImplementedError

    @property
    def unit_variables(self) -> tuple[list[Node], list[Node]]:
        """The variables that label the rows with a true value of their own, and those that select such rows."""
        return [], []

    def fitted(self, values: Values) -> Array:
        """Return the vector for the training data."""
        return values[self.key]

    def vector(self, values: Values) -> Array:
        return values[self.new_key] if self.new_key in values else self.fitted(values)


def spread_over(frame: Frame, true: Floats) -> Floats:
    """Return the values of some rows at their places among all the rows of their data."""
    everywhere = np.full((*true.shape[:-1], len(frame.scope.data)), np.nan)
    everywhere[..., frame.rows] = true
    return everywhere


def standard_normals(key: str, shape: tuple[int, ...], density: Callable[[Values], Array] | None = None) -> Parameter:
    """Return what the sampler moves in place of some latent values. It is neither reported nor stored."""
    return Parameter(key, shape, "normal", is_needed=False, density=density)


def indexed(stem: str, labels: int | Sequence[object]) -> tuple[str, ...]:
    """Return names such as `stem[1]`, for a count or for given labels."""
    return tuple(f"{stem}[{label}]" for label in (range(1, labels + 1) if isinstance(labels, int) else labels))
