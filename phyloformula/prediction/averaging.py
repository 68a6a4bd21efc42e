"""A response's parameters, averaged over rows on the scale of their links."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from phyloformula.design.likelihood import State
from phyloformula.design.response import Response
from phyloformula.families.base import Given
from phyloformula.ops import Floats


def averaged_given(response: Response, state: State, average: Callable[[Floats], Floats]) -> Given:
    """Return the family's parameters at some means of the rows, without additions or `ar()`.

    `average` takes an array whose last axis has the rows to one whose last axis has the means.
    """
    observed = replace(state.observed[response.name], data={}, series=None)
    given, ones = response.given(observed, state.linear, state.values), np.ones(len(observed.frame))
    averaged = {name: average(given.linear[name] * ones) for name in given.links}
    for name in response.extras(state.linear):  # which have one more axis, after the rows
        averaged[name] = average(given.linear[name].swapaxes(-1, -2)).swapaxes(-1, -2)
    return Given({**given.linear, **averaged}, given.links)
