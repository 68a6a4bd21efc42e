"""A linear change of the noise of trailing fields, which frees it from the parameters and from other fields.

Each trailing field is transported as if all else stood still. That is wrong in a few directions: the intercept trades
places with each group's mean, and crossed groups with each other's. A dense matrix would mend that at a cost that is
quadratic in the levels. Here the noise follows the parameters, and is rescaled along those few directions only.
"""

from typing import NamedTuple

import numpy as np

from phyloformula.native.calls import Calls
from phyloformula.native.kernel import kernel
from phyloformula.native.program import Machine, Program
from phyloformula.ops import Floats, Indices


class Coupling(NamedTuple):
    """Moves the coordinates in `support`, which are all that the rows of `response` and `vectors` cover.

    For `d = position - centre`, the move is `d[:len(response)] @ response + gains * (vectors @ d[support]) @ vectors`.
    The vectors are orthonormal.
    """

    centre: Floats
    support: Indices
    response: Floats
    vectors: Floats
    gains: Floats


@kernel("f1 f2 f1 f1 i1 f2 f2 f1")
def _couple(
    inner: Floats, work: Floats, outer: Floats,
    centre: Floats, support: Indices, response: Floats, vectors: Floats, gains: Floats,
) -> None:  # fmt: skip
    away, move = work[0], work[1]
    for i in range(len(outer)):
        inner[i] = outer[i]
    for i in range(len(support)):
        away[i], move[i] = outer[np.uint64(support[i])] - centre[np.uint64(support[i])], 0.0
    for j in range(len(response)):
        step = outer[j] - centre[j]
        for i in range(len(support)):
            move[i] += step * response[j, i]
    for j in range(len(vectors)):
        step = 0.0
        for i in range(len(support)):
            step += vectors[j, i] * away[i]
        step *= gains[j]
        for i in range(len(support)):
            move[i] += step * vectors[j, i]
    for i in range(len(support)):
        inner[np.uint64(support[i])] += move[i]


@kernel("f1 f1")
def _add_to_first(result: Floats, number: Floats) -> None:
    result[0] += number[0]


@kernel("f1 f2 i1 f2 f2 f1")
def _pull_back(
    result: Floats, work: Floats, support: Indices, response: Floats, vectors: Floats, gains: Floats
) -> None:
    """`result` has the log density and then its gradient, and is changed in place."""
    slopes, change, gradient = work[0], work[1], result[1:]
    for i in range(len(support)):
        slopes[i], change[i] = gradient[np.uint64(support[i])], 0.0
    for j in range(len(response)):
        total = 0.0
        for i in range(len(support)):
            total += response[j, i] * slopes[i]
        gradient[j] += total
    for j in range(len(vectors)):
        total = 0.0
        for i in range(len(support)):
            total += vectors[j, i] * slopes[i]
        total *= gains[j]
        for i in range(len(support)):
            change[i] += total * vectors[j, i]
    for i in range(len(support)):
        gradient[np.uint64(support[i])] += change[i]


class CoupledMachine(Machine):
    """Its `position` is the one before the coupling."""

    def __init__(self, program: Program, coupling: Coupling) -> None:
        super().__init__(program)
        inner, work = super().__getitem__("position"), np.zeros((2, len(coupling.support)))
        self._position, self._calls = np.zeros(len(inner)), {name: Calls() for name in self.runner_words}
        for name, calls in self._calls.items():
            calls.add(_couple, inner, work, self._position, *coupling)
            calls.add_list(self.runner_words[name])
            self.runner_words[name] = calls.runner_words
        log_determinant = np.log1p(coupling.gains).sum(keepdims=True)
        for name in ("density", "height"):
            self._calls[name].add(_add_to_first, self[name], log_determinant)
        self._calls["density"].add(_pull_back, self["density"], work, *coupling[1:])

    def __getitem__(self, name: str) -> Floats:
        return self._position if name == "position" else super().__getitem__(name)
