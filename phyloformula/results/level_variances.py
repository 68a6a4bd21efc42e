"""The variance that a covariance gives each level, apart from what all the levels share."""

from collections.abc import Callable

import numpy as np

from phyloformula.covariance.base import Covariance, Process
from phyloformula.covariance.brownian import Brownian
from phyloformula.covariance.independent import Independent
from phyloformula.covariance.matched import Matched
from phyloformula.covariance.pagel import Pagel
from phyloformula.ops import Floats, Indices, Values


def is_related(covariance: Covariance) -> bool:
    return not isinstance(covariance, Independent)


def is_tree(covariance: Covariance) -> bool:
    return isinstance(covariance, Matched) and covariance.source.vcv is not None


def _stem(process: Process, levels: Indices) -> list[int]:
    """Return the nodes that are ancestors of all these levels."""
    parent = process.parent.tolist()
    below = np.bincount(process.levels[levels], minlength=len(parent)).tolist()
    for node in range(len(parent) - 1, 0, -1):
        below[parent[node]] += below[node]
    return [node for node, count in enumerate(below) if count == len(levels)]


def related_variances(covariance: Covariance, levels: Indices) -> Callable[[Values], Floats]:
    """Return a function that gives these levels' variances, (*draws, levels), without the stem that all share.

    Of Pagel's covariance it counts only the part that follows the tree.
    """
    if isinstance(covariance, Pagel):
        brownian = Brownian(covariance.levels, covariance.source, covariance.members, covariance.group)
        whole = related_variances(brownian, levels)({})
        return lambda values: values[covariance.share.key] * whole
    process = covariance.process(covariance.guesses) if is_tree(covariance) else None
    if process is None:
        # What all entries of a fixed matrix share is its stem, even if no tree gives it, as for a mean over trees.
        is_fixed = is_related(covariance) and not covariance.parameters
        shared = max(0.0, covariance.dense({})[np.ix_(levels, levels)].min()) if is_fixed else 0.0
        return lambda values: covariance.variances(values)[..., levels] - shared
    if (stem := _stem(process, levels)) == [0]:
        return lambda values: covariance.variances(values)[..., levels]
    from phyloformula.trees import passes

    is_own, nothing = np.ones(len(process.parent)), np.zeros((len(process.parent), 1, 1))
    is_own[stem] = 0

    def variances(values: Values) -> Floats:
        steps = covariance.process(values)
        assert steps is not None
        scale = (steps.scale * is_own)[..., None, None]
        field = passes.Field(steps.parent, scale, steps.carry, nothing, nothing[..., 0])
        return passes.moments(field)[1][..., steps.levels[levels], 0, 0]

    return variances


def unrelated_variances(covariance: Pagel, levels: Indices) -> Callable[[Values], Floats]:
    """The part of Pagel's covariance that is independent between levels."""
    return lambda values: (1 - values[covariance.share.key]) * covariance.variances(values)[..., levels]
