"""`ar(time, gr, p)`: each row's mean moves with the residuals of the rows before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.families.additions import one_column
from phyloformula.formula import algebra
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Element, Parameter
from phyloformula.rlang.evaluate import option
from phyloformula.rlang.nodes import Call, Node
from phyloformula.rlang.values import as_factor, is_factor, is_text
from phyloformula.terms.base import Context, Term, register
from phyloformula.terms.latent import indexed
from phyloformula.terms.levels import level_labels

SECTION = "Correlation Structures"


class Series(NamedTuple):
    """Where each row stands in its group's series."""

    earlier: Indices  # (lags, rows): the row so many steps back, or -1
    rank: Indices


def _arguments(terms: Sequence[algebra.Term]) -> dict[str, Node]:
    term = terms[-1][0]
    if len(terms) > 1 or len(terms[0]) > 1 or not isinstance(term, Call):
        raise term.error("A formula takes one ar() term, which cannot be part of an interaction.")
    return {name: node for name, node in term.bind(["time", "gr", "p", "cov"])[0].items() if node.text != "NA"}


def _grouping(arguments: dict[str, Node]) -> algebra.Term:
    terms = algebra.expand(arguments["gr"]).terms if "gr" in arguments else ((),)
    if len(terms) != 1:
        raise arguments["gr"].error("'gr' must be a variable, or an interaction such as g:h.")
    return terms[0]


@register
@dataclass(frozen=True)
class Autoregression(Term):
    """An `ar()` term. It adds nothing to the linear predictor, since it acts after the link: see `Response.given`."""

    functions = ("ar",)
    has_effects, relates_rows = False, True

    node: Node
    time: Node | None
    grouping: algebra.Term
    parameters: Sequence[Parameter] = ()

    @staticmethod
    def variables(terms: Sequence[algebra.Term]) -> list[Node]:
        arguments = _arguments(terms)
        return [*filter(None, [arguments.get("time")]), *_grouping(arguments)]

    @classmethod
    def learn(cls, terms: Sequence[algebra.Term], context: Context) -> Term:
        arguments, node, naming = _arguments(terms), terms[0][0], context.naming
        if naming.dpar or naming.nlpar:
            raise node.error("ar() describes the response's residuals. Move it to the response's own formula.")
        if not context.family.has_residuals:
            raise node.error(
                f"ar() is not supported for the family {context.family.name}, only for gaussian and student. "
                "Use a smooth or a gp() of time instead."
            )
        if option(arguments, "cov", False):
            raise arguments["cov"].error("ar(cov = TRUE) is not supported. Remove cov to regress on earlier residuals.")
        order, bare = option(arguments, "p", 1), cls(node, arguments.get("time"), _grouping(arguments))
        longest = bare.series(context.frame, 0).rank.max()
        if not 1 <= order <= longest:
            raise node.error(f"ar() needs p from 1 to below the length of the longest series, which is {longest + 1}.")
        elements, key = (Element(naming.slot("ar")),) * order, naming.name("ar")
        parameter = Parameter(key, (order,), "real", elements, indexed(key, order), SECTION, spread=0.3)
        return cls(node, bare.time, bare.grouping, (parameter,))

    def series(self, frame: Frame, lags: int) -> Series:
        groups = pd.factorize(level_labels(self.grouping, frame))[0] if self.grouping else np.zeros(len(frame), int)
        times = np.arange(len(frame)) if self.time is None else _times(self.time, frame)
        order = np.lexsort((times, groups))
        position = np.argsort(order)
        is_repeated = np.append(False, (np.diff(groups[order]) == 0) & (np.diff(times[order]) == 0))[position]
        if is_repeated.any():
            raise self.node.error(
                f"Each time may occur once in a series, but one recurs in {frame.describe(is_repeated)}. "
                "Name the series with `gr`."
            )
        rank = position - np.searchsorted(groups[order], groups)
        back = np.arange(1, lags + 1)[:, None]
        return Series(np.where(rank >= back, order[(position - back).clip(0)], -1), rank)

    def encode(self, frame: Frame) -> Series:
        return self.series(frame, self.parameters[0].shape[0])

    def shift(self, series: Series, residuals: Array, values: Values, rows: Indices | slice = slice(None)) -> Array:
        """Return how far the earlier residuals move the mean of these rows."""
        coefficients = values[self.parameters[0].key]
        return sum(
            coefficients[..., lag, None] * (earlier >= 0) * ops.take(residuals, earlier.clip(0))
            for lag, earlier in enumerate(series.earlier[:, rows])
        )

    def variance_ratio(self, values: Values) -> Floats:
        """Return the stationary variance over that of the innovations, by the Durbin-Levinson recursion; infinite if
        none.
        """
        coefficients = values[self.parameters[0].key]
        ratio = np.ones((len(coefficients), 1))
        while coefficients.size:
            last, rest = coefficients[:, -1:], coefficients[:, :-1]
            with np.errstate(all="ignore"):
                ratio = np.where(np.abs(last) < 1, ratio / (1 - last**2), np.inf)
                coefficients = (rest + last * rest[:, ::-1]) / (1 - last**2)
        return ratio

    def forecast(self, series: Series, residuals: Floats, is_unknown: np.ndarray, values: Values) -> Floats:
        """Return the shift when some rows have no response. There, `residuals` holds their innovations."""
        draws = values[self.parameters[0].key].shape[:-1]
        residuals = residuals + np.zeros((*draws, 1))
        unknown = np.flatnonzero(is_unknown)
        for positions in pd.Series(unknown).groupby(series.rank[unknown]).indices.values():
            residuals[..., unknown[positions]] += self.shift(series, residuals, values, unknown[positions])
        return self.shift(series, residuals, values)


def _times(node: Node, frame: Frame) -> Floats:
    value = frame[node]
    if is_text(value):
        raise node.error(f"{node} is text, which has no order in time. Convert it to numbers, dates or a factor.")
    return as_factor(value).codes if is_factor(value) else one_column(node, frame)
