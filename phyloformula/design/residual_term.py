"""Reads `fcor()`: which level each row has, and whether their covariance can be inverted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from phyloformula.columns.frame import Frame
from phyloformula.covariance.base import Covariance
from phyloformula.covariance.choose import build_covariance, covariance_name, covariance_variables
from phyloformula.covariance.grouping import Grouping
from phyloformula.covariance.source import Source
from phyloformula.errors import listing
from phyloformula.formula import algebra
from phyloformula.ops import Indices
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.rlang.nodes import Call, Node
from phyloformula.rlang.values import label
from phyloformula.terms.base import Context, Term, register
from phyloformula.terms.levels import level_labels
from phyloformula.trees.labels import match_labels
from phyloformula.trees.tree import nearest_kept

LEAST_EIGENVALUE = 1e-11  # of a matrix of correlations that is not singular


@register
@dataclass(frozen=True)
class Fcor(Term):
    functions = ("fcor",)
    has_effects, relates_rows = False, True

    node: Call
    covariance: Covariance
    codes: Indices  # each training row's level
    name: str  # of the grouping
    grouped_by: algebra.Term  # empty where rows go by the data's index or by position
    is_positional: bool

    @property
    def parameters(self) -> Sequence[Parameter]:  # type: ignore[override]
        return self.covariance.parameters

    @staticmethod
    def variables(terms: Sequence[algebra.Term]) -> list[Node]:
        _, matrix, grouped_by = _read(terms)
        return [*grouped_by, *covariance_variables(matrix)]

    @classmethod
    def learn(cls, terms: Sequence[algebra.Term], context: Context) -> Term:
        node, matrix, grouped_by = _read(terms)
        if context.naming.dpar or context.naming.nlpar:
            raise node.error(f"fcor() relates residuals, so it cannot be a term of {context.naming.prefix}. Move it.")
        frame, source = context.frame, context.sources.get(covariance_name(matrix, context.sources))
        is_positional = not grouped_by and source is not None and source.is_positional
        labels = level_labels(grouped_by, frame) if grouped_by else _row_labels(node, frame, source)
        codes, levels = pd.factorize(labels)
        name = algebra.term_label(grouped_by) if grouped_by else "the data's index"
        owner = Naming(context.naming.resp)
        grouping = Grouping(name, tuple(levels), frame, codes, context.sources, grouped_by, owner=owner)
        return cls(node, build_covariance(matrix, grouping), codes, name, grouped_by, is_positional)

    def with_new_rows(self, frame: Frame, sources: Mapping[str, Source]) -> Grouping:
        """Return the fitted levels and those of new rows; the codes are the new rows'."""
        if self.is_positional:
            raise self.node.error(
                "This fcor() goes by position, so it says nothing of new rows. Refit with a labelled matrix and gr=, "
                'or pass re_formula="NA" to treat the new rows as unrelated.'
            )
        fitted = self.covariance.levels
        codes, labels = pd.factorize(level_labels(self.grouped_by, frame) if self.grouped_by else _index_labels(frame))
        # A fitted level keeps its identity under the spellings that the source would accept.
        places = match_labels(list(labels), fitted).positions.copy()
        is_new = places < 0
        places[is_new] = len(fitted) + np.arange(is_new.sum())
        return Grouping(self.name, (*fitted, *labels[is_new]), frame, places[codes], sources, self.grouped_by)

    @property
    def cure(self) -> str:
        """The model to use where levels have too little variance of their own."""
        term = f"(1|gr({self.name if self.grouped_by else 'sp'}, cov = {_read([(self.node,)])[1]}))"
        return f"Use a group term beside independent residuals: {term}."

    def refuse_singular(self, is_exact: np.ndarray) -> None:
        """Refuse a singular covariance: each row with no `se` needs some variance that no other row shares."""
        codes, levels = self.codes[is_exact], np.array(self.covariance.levels, dtype=object)
        if len(repeated := np.flatnonzero(np.bincount(codes) > 1)):
            raise self.node.error(
                f"fcor() needs one row for each level, but {self.name} repeats {listing(levels[repeated])}, "
                f"which makes the covariance singular. {self.cure}"
            )
        if len(codes) and len(tied := codes[_without_own_variance(self.covariance, codes)]):
            raise self.node.error(
                f"The covariance in fcor() is singular: {listing(levels[tied])} have no variance apart from each "
                f"other's, as happens with branches of length zero. {self.cure}"
            )


def _read(terms: Sequence[algebra.Term]) -> tuple[Call, Node, algebra.Term]:
    node = terms[-1][-1]
    if len(terms) > 1 or len(terms[0]) > 1:
        raise node.error("A response takes one fcor(), as a term of its own. Remove the others.")
    assert isinstance(node, Call)
    arguments = node.bind(["M", "gr"], 1)[0]
    if "gr" not in arguments:
        return node, arguments["M"], ()
    groupings = algebra.expand(arguments["gr"]).terms
    if len(groupings) != 1:
        raise arguments["gr"].error("gr= takes the column that has the labels, as in fcor(A, gr = species).")
    return node, arguments["M"], groupings[0]


def _index_labels(frame: Frame) -> np.ndarray:
    return np.array([label(row) for row in frame.scope.data.index[frame.rows]], dtype=object)


def _row_labels(node: Call, frame: Frame, source: Source | None) -> np.ndarray:
    """Label rows without `gr`: by position if the matrix has no labels, and else by the data's index."""
    if source is None:
        return _index_labels(frame)
    if not source.is_positional:
        labels = _index_labels(frame)
        if (match_labels(list(labels), source.labels).positions < 0).any():
            raise node.error(
                f"data2['{source.name}'] has labels, but the data's index does not match them, and pairing rows by "
                f"position could be silently wrong. Name the column of labels: fcor({node.operands[0]}, gr = species)."
            )
        return labels
    size, given = len(source.labels), len(frame.scope.data)
    if size not in (given, len(frame)):
        raise node.error(
            f"data2['{source.name}'] has no labels, so it needs a row for each of the data's {given:,}, not {size:,}. "
            "Or label it, and name the column of labels with gr=."
        )
    return np.array([f"[{row + 1},]" for row in (frame.rows if size == given else range(size))], dtype=object)


def _anchors(covariance: Covariance) -> Indices | None:
    """Return the nearest node, at or above each level of a tree, that has a branch longer than 0; or the root."""
    process = covariance.process(covariance.guesses)
    if process is None or process.basis is not None:
        return None
    moves = process.scale > 0
    moves[0] = True
    return np.where(moves[process.levels], process.levels, nearest_kept(process.parent, moves)[process.levels])


def shared_anchors(covariance: Covariance) -> Indices:
    """Return a code for each level, shared by tips with no branch between them, and 0 for those with no variance."""
    anchors = _anchors(covariance)
    return 1 + np.arange(len(covariance.levels)) if anchors is None else anchors


def _without_own_variance(covariance: Covariance, codes: Indices) -> np.ndarray:
    """Return a mask of these distinct levels, true for those that the others determine."""
    if (anchors := _anchors(covariance)) is not None:
        anchors = anchors[codes]
        return (anchors == 0) | (np.bincount(anchors)[anchors] > 1)
    matrix = covariance.dense(covariance.guesses)[np.ix_(codes, codes)]
    scale = np.sqrt(np.diag(matrix).clip(np.finfo(float).tiny))
    eigenvalues, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    return (vectors[:, eigenvalues < LEAST_EIGENVALUE] ** 2).sum(axis=1) > 1e-6
