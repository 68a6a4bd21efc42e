"""The variances of a covariance's levels, split into the part due to descent and the independent part."""

from collections.abc import Callable
from typing import TypeGuard

import numpy as np

from phyloformula.covariance.base import Covariance
from phyloformula.covariance.matched import MatchedCovariance
from phyloformula.gaussian.process import TreeProcess
from phyloformula.ops import Floats, Indices, Values


def has_tree(covariance: Covariance) -> TypeGuard[MatchedCovariance]:
    return isinstance(covariance, MatchedCovariance) and covariance.source.vcv is not None


def _stem(process: TreeProcess, levels: Indices) -> list[int]:
    """Return the nodes that are ancestors of all these levels."""
    parent = process.parent.tolist()
    below = np.bincount(process.levels[levels], minlength=len(parent)).tolist()
    for node in range(len(parent) - 1, 0, -1):
        below[parent[node]] += below[node]
    return [node for node, count in enumerate(below) if count == len(levels)]


def related_variances(covariance: Covariance, levels: Indices) -> Callable[[Values], Floats]:
    """Return a function that gives these levels' variances due to descent, with shape (*draws, levels).

    It leaves out the stem, the branches that all these levels share, and `unrelated_variances`.
    """
    variances = _below_stem(covariance, levels)
    if not covariance.has_own_variation:
        return variances
    # Its parameter only shrinks all that is due to descent by one factor, so the stem is measured once.
    unrelated, guesses = unrelated_variances(covariance, levels), covariance.guesses

    def descent(values: Values) -> Floats:
        return (covariance.variances(values)[..., levels] - unrelated(values)).sum(axis=-1, keepdims=True)

    shares = (variances(guesses) - unrelated(guesses)).clip(0) / descent(guesses)
    return lambda values: shares * descent(values)


def _below_stem(covariance: Covariance, levels: Indices) -> Callable[[Values], Floats]:
    if covariance.is_sparse:
        return lambda values: covariance.base_variances(values)[..., levels]
    process = covariance.process(covariance.guesses) if has_tree(covariance) else None
    if process is None:
        # What all entries of a given matrix share is its stem, even if no tree gives it, as for a mean over trees.
        has_stem = covariance.is_related and (covariance.has_own_variation or not covariance.parameters)
        shared = max(0.0, covariance.dense(covariance.guesses)[np.ix_(levels, levels)].min()) if has_stem else 0.0
        return lambda values: covariance.variances(values)[..., levels] - shared
    if (stem := _stem(process, levels)) == [0]:
        return lambda values: covariance.variances(values)[..., levels]
    from phyloformula.gaussian import passes

    is_below_stem, no_data = np.ones(len(process.parent)), np.zeros((len(process.parent), 1, 1))
    is_below_stem[stem] = 0

    def variances(values: Values) -> Floats:
        steps = covariance.process(values)
        assert steps is not None
        scale = (steps.scale * is_below_stem)[..., None, None]
        field = passes.TreeGaussian(steps.parent, scale, steps.carry, no_data, no_data[..., 0])
        return passes.moments(field)[1][..., steps.levels[levels], 0, 0]

    return variances


def unrelated_variances(covariance: Covariance, levels: Indices) -> Callable[[Values], Floats]:
    """Return a function that gives the variance which a parameter, such as Pagel's lambda, makes independent."""
    return lambda values: covariance.unrelated_variances(values)[..., levels]
