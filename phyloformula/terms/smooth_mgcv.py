"""Smooths in mgcv's basis, which the R package computes for the training rows and puts among a design's `bases`.

The key `mgcv_sigma 2 0` holds the unpenalised columns of the second curve of `sigma`, and `mgcv_sigma 2 1` its first
penalised block. New data from R bring them as columns, such as `mgcv_sigma 2 1 0`. For other new data the basis is
written in terms of our own spline, wherever the two span the same functions.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from phyloformula.columns.frame import Frame
from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats
from phyloformula.rlang.nodes import Call
from phyloformula.terms.base import Context

# With as many columns as distinct points, any two splines agree on the data. This many more points tell them apart.
SPARE_POINTS = 2


def _key(context: Context, curve: int, block: int | str) -> str:
    return f"{context.naming.name('mgcv')} {curve} {block}"


def has_mgcv_bases(context: Context) -> bool:
    return _key(context, 1, 0) in context.bases


@dataclass(frozen=True, eq=False)
class MgcvBasis:
    """One curve's columns, already multiplied by its `by`."""

    term: Call
    frame: Frame  # the training rows
    blocks: dict[str, Floats]
    spline: Callable[[Frame], Floats] | None
    weights: Floats | None  # spline(frame) @ weights gives the blocks, side by side

    @classmethod
    def learn(cls, term: Call, curve: int, context: Context, spline: Callable[[Frame], Floats] | None) -> "MgcvBasis":
        keys = itertools.takewhile(context.bases.__contains__, (_key(context, curve, i) for i in itertools.count()))
        blocks = {key: context.bases[key] for key in keys}
        if not blocks or any(len(block) != len(context.frame) for block in blocks.values()):
            raise term.error(f"mgcv's basis for {term} has other rows or curves than the model.")
        name = _key(context, curve, "weights")
        if spline and name not in context.bases:
            weights = _change_of_basis(spline(context.frame), np.hstack(list(blocks.values())))
            context.bases.update({} if weights is None else {name: weights})
        return cls(term, context.frame, blocks, spline, context.bases.get(name))

    def __call__(self, frame: Frame) -> list[Floats]:
        if frame.scope is self.frame.scope and np.isin(frame.rows, self.frame.rows).all():
            return [block[np.searchsorted(self.frame.rows, frame.rows)] for block in self.blocks.values()]
        data = frame.scope.data
        columns = [[f"{key} {i}" for i in range(block.shape[1])] for key, block in self.blocks.items()]
        if all(name in data.columns for names in columns for name in names):
            return [data[names].to_numpy(dtype=float)[frame.rows] for names in columns]
        if self.spline is None or self.weights is None:
            raise PhyloformulaError(
                f"{self.term} was fitted in a basis that only mgcv can compute for new data. Predict in R, or fit "
                "the model again here with update()."
            )
        return np.hsplit(self.spline(frame) @ self.weights, np.cumsum([len(names) for names in columns])[:-1])


def _change_of_basis(ours: Floats, theirs: Floats) -> Floats | None:
    """Return the weights with `ours @ weights == theirs`, if they exist and the training rows determine them."""
    sizes = np.linalg.norm(ours, axis=0)
    if not sizes.all() or len(np.unique(ours[ours.any(axis=1)], axis=0)) < ours.shape[1] + SPARE_POINTS:
        return None
    weights, _, rank, _ = np.linalg.lstsq(ours / sizes, theirs, rcond=1e-10)
    errors = np.linalg.norm(ours / sizes @ weights - theirs, axis=0)
    is_exact = rank == ours.shape[1] and (errors <= 1e-6 * np.linalg.norm(theirs, axis=0)).all()
    return weights / sizes[:, None] if is_exact else None
