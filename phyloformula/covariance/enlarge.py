"""Puts a larger tree or matrix, given at prediction, on the scale of the one that was fitted."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from phyloformula.covariance.forest import common_ancestors
from phyloformula.covariance.pedigree import Pedigree
from phyloformula.covariance.source import Source
from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats, Indices
from phyloformula.trees.vcv import Vcv

TOLERANCE = 1e-4  # of the diagonal; files often give branch lengths to six digits


def on_fitted_scale(larger: Source, positions: Indices, fitted: Source, fitted_positions: Indices) -> Source:
    """Return `larger`, scaled so that its labels at `positions` have the covariance they were fitted with."""
    if (
        isinstance(larger.graph, Pedigree)
        and isinstance(fitted.graph, Pedigree)
        and larger.graph.contains(fitted.graph)
    ):
        return larger
    first, second = _pairs_to_compare((larger, positions), (fitted, fitted_positions))
    expected = _entries(fitted, fitted_positions, first, second)
    scale = np.sqrt(fitted.diagonal[fitted_positions])
    allowed = TOLERANCE * scale[first] * scale[second]
    for candidate in _scalings(larger, fitted):
        if (np.abs(_entries(candidate, positions, first, second) - expected) <= allowed).all():
            return candidate
    raise PhyloformulaError(
        f"The new data2['{larger.name}'] gives the fitted labels another covariance than the model was fitted with. "
        "It must have the same branch lengths, units and root; an added outgroup moves the root. "
        "Or refit with the larger one: its labels need not all have data."
    )


def _scalings(larger: Source, fitted: Source) -> Iterator[Source]:
    """Yield the scalings of `larger` to try. A matrix has only its own; a tree may take that of the fitted one."""
    yield larger
    if larger.matrix is not None or larger.vcv is None:
        return
    tree = larger.vcv.tree
    depth = tree.depth[tree.tips]
    if fitted.vcv is not None:
        yield replace(larger, vcv=Vcv(tree, np.full(len(depth), fitted.vcv.loading[0])))
    if depth.all():
        yield replace(larger, vcv=Vcv(tree, 1 / np.sqrt(depth)))


def _pairs_to_compare(*sides: tuple[Source, Indices]) -> tuple[Indices, Indices]:
    """Return enough pairs of labels to tell whether two covariances are equal.

    For two trees, it is enough to compare each tip with itself and with its neighbours in either tree's order.
    """
    everyone = np.arange(len(sides[0][1]))
    if any(source.matrix is not None or source.vcv is None for source, _ in sides):
        return everyone[:, None], everyone[None, :]
    orders = [np.argsort(positions) for _, positions in sides]
    return np.concatenate([everyone, *(order[:-1] for order in orders)]), np.concatenate(
        [everyone, *(order[1:] for order in orders)]
    )


def _entries(source: Source, positions: Indices, first: Indices, second: Indices) -> Floats:
    if first.ndim == 2 or source.vcv is None:
        return source.dense(positions)
    tree, loading = source.vcv.tree, source.vcv.loading[positions]
    nodes = tree.tips[positions]
    return tree.depth[common_ancestors(tree, nodes[first], nodes[second])] * loading[first] * loading[second]
