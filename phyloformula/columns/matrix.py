"""R's model matrix: contrasts for factors, products for interactions, and brms's column names."""

import itertools
import math
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.columns.contrasts import contrasts_of, variable_label
from phyloformula.columns.frame import Frame
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.formula.algebra import Term, Terms, term_label
from phyloformula.ops import Floats, Indices
from phyloformula.rlang.nodes import Name, Node
from phyloformula.rlang.values import Matrix, as_factor, is_factor, is_labelled, is_logical, is_text, with_levels

INTERCEPT = "Intercept"
RENAMED = str.maketrans(
    {"+": "P", "-": "M", "*": "MU", "/": "D", "^": "E", "=": "EQ"} | dict.fromkeys(" ()[],\"'?$`")  # type: ignore[operator]
)
NUMBER_LIKE = re.compile(r"\s*[-+−<>~]?\s*[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?\s*%?\s*")
PLACEHOLDERS = {"", "na", "n/a", "nan", "null", "none", "-", "–", "?", ".", "#n/a", "nd", "missing", "unknown"}


def brms_name(text: str) -> str:
    return text.translate(RENAMED)


def level_codes(frame: Frame, node: Node, levels: tuple[str, ...]) -> Indices:
    """Return each row's position in `levels`, refusing a level that the training data lacked."""
    codes = with_levels(frame[node], levels).codes.astype(np.int64)
    if (codes < 0).any():
        unseen = listing(as_factor(frame[node][codes < 0]).categories)
        raise node.error(f"{node} has levels that the model was not fitted to: {unseen}. Use {listing(levels)}.")
    return codes


@dataclass(frozen=True)
class Coding:
    """How one variable of a term becomes columns."""

    node: Node
    suffixes: tuple[str, ...]
    levels: tuple[str, ...] = ()  # empty for numbers
    contrasts: Floats | None = None  # (levels, columns); None if each column marks the level it is named for

    def encode(self, frame: Frame) -> Floats:
        if not self.levels:
            return frame.numbers(self.node).reshape(len(frame), len(self.suffixes))
        codes = level_codes(frame, self.node, self.levels)
        if self.contrasts is not None:
            return self.contrasts[codes]
        return (codes[:, None] == pd.Index(self.levels).get_indexer(self.suffixes)).astype(float)


@dataclass(frozen=True)
class ModelMatrix:
    """The columns learned from the training data, to be computed on any data."""

    has_intercept: bool
    terms: tuple[tuple[Coding, ...], ...]
    intercept_position: int = 0

    @property
    def _blocks(self) -> list[tuple[Coding, ...]]:
        """The terms in the order of their columns. The intercept is the product of no variables."""
        return [
            *self.terms[: self.intercept_position],
            *([()] if self.has_intercept else []),
            *self.terms[self.intercept_position :],
        ]

    @property
    def names(self) -> list[str]:
        names = []
        for term in self._blocks:
            parts = [[variable_label(coding.node) + suffix for suffix in coding.suffixes] for coding in term]
            names += [brms_name(":".join(factors[::-1])) or INTERCEPT for factors in itertools.product(*parts[::-1])]
        return names

    def encode(self, frame: Frame) -> Floats:
        """Return the matrix, of shape (rows, columns)."""
        blocks = [np.ones((len(frame), 0))]
        for term in self._blocks:
            product = np.ones((len(frame), 1))
            for coding in term:
                product = np.einsum("ri,rj->rij", coding.encode(frame), product)
                product = product.reshape(len(frame), product.shape[1] * product.shape[2])
            if len(term) > 1:
                frame.require_finite(term[0].node, product, term_label(tuple(coding.node for coding in term)))
            blocks.append(product)
        return np.hstack(blocks)


def learn_matrix(terms: Terms, frame: Frame) -> ModelMatrix:
    """Choose each variable's coding by R's rule.

    A factor in a term has contrasts when the term without it is contained in an earlier term, and one column a
    level otherwise. Without an intercept, the first factor also has one column a level.
    """
    levels = {node: _levels(node, frame) for node in variables_of(terms.terms)}
    spans_constant = terms.has_intercept
    earlier: dict[Node, set[int]] = {node: set() for node in levels}  # the terms so far that hold each variable
    learned, width = [], 0
    for position, term in enumerate(terms.terms):
        codings = []
        for node in term:
            rest = [earlier[other] for other in term if other != node]
            has_margin = not levels[node] or not rest or bool(set.intersection(*rest))
            codings.append(_coding(node, frame, levels[node], has_margin and spans_constant))
            spans_constant = spans_constant or bool(levels[node])
        for node in term:
            earlier[node].add(position)
        learned.append(tuple(codings))
        limits.refuse_large_matrix(len(frame), width := width + math.prod(len(coding.suffixes) for coding in codings))
    return _with_distinct_names(ModelMatrix(terms.has_intercept, tuple(learned), terms.intercept_position))


def _with_distinct_names(matrix: ModelMatrix) -> ModelMatrix:
    repeated = [name for name, count in Counter(matrix.names).items() if count > 1]
    if repeated:
        raise PhyloformulaError(f"Several columns would be named {listing(repeated)}. Rename a variable or a level.")
    return matrix


def _levels(node: Node, frame: Frame) -> tuple[str, ...]:
    if isinstance(node, Name) and frame.scope.column_name(node.name) is None:
        raise frame.scope.unknown_column(node)
    value = frame[node]
    if is_logical(value):
        return ("FALSE", "TRUE")
    if not is_labelled(value):
        return ()
    levels = tuple(as_factor(value).categories)
    if is_text(value) and isinstance(node, Name):
        _refuse_numbers_as_text(node, levels)
    cure = "Model a factor with so many levels as a group term, (1|g)."
    limits.refuse_above(limits.COLUMNS, len(levels), f"Levels of {node}", cure)
    if len(levels) < 2:
        raise node.error(f"{node} has the one level {listing(levels)} in the rows used. Remove it from the formula.")
    return levels


def _refuse_numbers_as_text(node: Node, levels: tuple[str, ...]) -> None:
    informative = [level for level in levels if level.strip().casefold() not in PLACEHOLDERS]
    numbers = [level for level in informative if NUMBER_LIKE.fullmatch(level)]
    if numbers and len(numbers) >= 0.8 * len(informative):
        unreadable = pd.Index(levels)[pd.isna(pd.to_numeric(levels, errors="coerce"))]
        raise node.error(
            f"{node} is text, but its values look like numbers ({listing([*unreadable, *numbers][:4])}). Convert it "
            f'with pd.to_numeric, or read the file with decimal=",". If they are categories, write factor({node}).'
        )


def _coding(node: Node, frame: Frame, levels: tuple[str, ...], has_contrasts: bool) -> Coding:
    value = frame[node]
    if not levels:
        return Coding(node, value.names if isinstance(value, Matrix) and len(value.names) > 1 else ("",))
    if not has_contrasts:
        return Coding(node, levels, levels)
    suffixes, matrix = contrasts_of(node, levels, is_factor(value) and value.ordered)
    return Coding(node, suffixes, levels, matrix)


def variables_of(terms: tuple[Term, ...]) -> list[Node]:
    return list(dict.fromkeys(itertools.chain(*terms)))
