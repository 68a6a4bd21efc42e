"""Estimated marginal means (Searle, Speed & Milliken 1980), their contrasts, and slopes, with emmeans's defaults."""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np
import pandas as pd

from phyloformula.columns.frame import Frame
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Floats
from phyloformula.posterior.arguments import as_names, refuse_unknown, require_choice, require_flags
from phyloformula.posterior.estimates import PROBS, Estimator, labelled_index
from phyloformula.posterior.memory import allocate
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import (
    Resp,
    generator,
    response_label,
    response_named,
    select_draws,
    select_responses,
)
from phyloformula.prediction import quantities
from phyloformula.prediction.averaging import averaged_given
from phyloformula.prediction.context import Chunk, PredictionRequest, chunks
from phyloformula.prediction.covariates import Covariates
from phyloformula.prediction.grid import OnGrid, complete_grid, crossed
from phyloformula.rlang.nodes import Name, Node
from phyloformula.rlang.parser import parse
from phyloformula.rlang.values import label

OVERALL = "overall"
# Steps of the central difference, in standard deviations. Rounding in a Gaussian process needs the larger one.
STEP, ROUGH_STEP = 1e-4, 1e-2
FEWER = "Hold some predictors at one value with at=, or ask for fewer draws with ndraws=."
# Which pairs of so many means are compared, as (first, second) for `first - second`.
COMPARISONS: dict[str, Callable[[int], list[tuple[int, int]]]] = {
    "pairwise": lambda count: list(combinations(range(count), 2)),
    "revpairwise": lambda count: [(later, earlier) for later in range(count) for earlier in range(later)],
    "trt.vs.ctrl": lambda count: [(other, 0) for other in range(1, count)],
    "consec": lambda count: [(later, earlier) for earlier, later in pairwise(range(count))],
}
MOST_COMPARED = 300

type Terms = str | Sequence[str] | None


class MeansOptions(TypedDict, total=False):
    """The options of `marginal_means`, which describes them."""

    transform: bool
    epred: bool
    resp: Resp
    dpar: str | None
    nlpar: str | None
    ndraws: int | None
    summary: bool
    robust: bool
    probs: Any
    hdi: bool


@dataclass(frozen=True)
class ReferenceGrid:
    """The values of each predictor. The `kept` ones come first, and the others are averaged over."""

    covariates: Covariates
    kept: list[str]
    values: dict[str, pd.Series]

    @classmethod
    def of(cls, covariates: Covariates, kept: list[str], at: Mapping[str, Any]) -> "ReferenceGrid":
        """Factors take all their levels, as do numbers with two values; other numbers take their mean."""
        values = {}
        for name in dict.fromkeys([*kept, *covariates.predictors, *(name for name in at if name in covariates.held)]):
            column = covariates[name]
            if name in at:
                values[name] = column.read(at[name]).drop_duplicates()
            elif column.levels is not None or column.values.nunique() <= 2:
                values[name] = column.few(must_be_inside=False)
            else:
                values[name] = pd.Series([covariates.held[name]])
        return cls(covariates, kept, values)

    @property
    def cells(self) -> pd.DataFrame:
        """A row for each mean."""
        return crossed({name: self.values[name] for name in self.kept})

    @property
    def rows(self) -> pd.DataFrame:
        """New data, in which the rows of each mean follow each other."""
        return complete_grid(self.covariates, crossed(self.values))


class Estimates(NamedTuple):
    labels: pd.DataFrame  # a row for each column of the draws
    draws: Floats

    def table(self, options: MeansOptions, reference: float | None = None) -> pd.DataFrame:
        """Summarise the draws. With a `reference`, add the probability of each side of it."""
        labels = self.labels if self.labels.shape[1] else pd.DataFrame({"": [OVERALL]})
        index: pd.Index = labelled_index({str(name): labels[name].to_numpy() for name in labels})
        index = index if index.nlevels > 1 else index.get_level_values(0).rename(index.names[0] or None)
        estimator = Estimator(options.get("probs", PROBS), options.get("robust", False), options.get("hdi", False))
        table = estimator.table(self.draws, index, options.get("summary", True))
        if reference is not None and options.get("summary", True):
            table[f"P(<{reference:g})"] = (self.draws < reference).mean(axis=0)
            table[f"P(>{reference:g})"] = (self.draws > reference).mean(axis=0)
        return table


def _split(argument: str, given: Terms, known: Sequence[str]) -> list[str]:
    """Read names, which may be joined as in `a:b` or `a * b`."""
    texts = [] if given is None else as_names(argument, given)
    pieces = [piece for text in texts for piece in ([text] if text in known else re.split(r"[:*+]", text))]
    return [name for piece in pieces if (name := piece if piece in known else piece.strip("~` ")) not in ("", "1")]


def reference_grids(
    fit: Posterior, terms: Terms, by: Terms, at: Any, resp: Resp, also: Sequence[str] = ()
) -> tuple[list[str], list[ReferenceGrid]]:
    """Return the names in `terms`, and a grid for each wanted response that has them, those of `by`, and `also`."""
    everything = [Covariates(fit, response_named(fit.design, name)) for name in select_responses(fit.design, resp)]
    known = list(dict.fromkeys(name for covariates in everything for name in covariates.predictors))
    if isinstance(terms, str) and terms not in known and "|" in terms and by is None:
        terms, by = terms.split("|", 1)
    names, outer = _split("terms", terms, known), _split("by", by, known)
    if not isinstance(at, Mapping | None):
        raise PhyloformulaError('`at` must be a dict of values, such as {"mass": [10, 100]}.')
    held = [name for covariates in everything for name in covariates.held]
    for name in [*names, *outer, *also, *(name for name in at or () if name not in held)]:
        if name in everything[0].groupings and name not in known:
            raise PhyloformulaError(f"'{name}' is a group, whose effects are at 0 here. coef() has each of its levels.")
        if name not in known:
            raise PhyloformulaError(
                f"The model has no predictor '{name}'. Name a raw column. {suggestion(str(name), known)}"
            )
    if len({*outer, *names}) < len(kept := [*outer, *names]):
        raise PhyloformulaError(f"A predictor is named twice among {listing(kept)}. Name each once.")
    grids = [
        ReferenceGrid.of(covariates, kept, at or {})
        for covariates in everything
        if {*kept, *also} <= set(covariates.predictors)
    ]
    if not grids:
        raise PhyloformulaError(f"No response has all of {listing([*kept, *also])} as predictors. Name fewer.")
    return names, grids


def _averaged(chunk: Chunk, name: str, count: int, options: MeansOptions) -> quantities.Piece:
    """Return the means of `count` equal runs of the rows: (draws, count), and then any categories."""
    response, rows = response_named(chunk.context.design, name), len(chunk.context.rows.frame)
    dpar, nlpar = options.get("dpar"), options.get("nlpar")

    def average(array: Floats) -> Floats:
        return array.reshape(*array.shape[:-1], count, -1).mean(axis=-1)

    if options.get("transform") and not options.get("epred") and nlpar is None:
        return quantities.parameter_of(response, averaged_given(response, chunk.state, average), dpar, transform=True)
    quantity = quantities.expected(dpar, nlpar) if options.get("epred") else quantities.predictor(dpar, nlpar, False)
    (piece,) = quantity(chunk, [name])
    array = piece.array if piece.categories else np.asarray(piece.array)[..., None]
    array = np.broadcast_to(array, (chunk.size, rows, array.shape[-1]))
    means = average(array.swapaxes(1, 2)).swapaxes(1, 2)
    return piece._replace(array=means if piece.categories else means[..., 0])


def _draw_means(
    fit: Posterior, response: Response, rows: pd.DataFrame, count: int, options: MeansOptions
) -> tuple[Floats, Sequence[str]]:
    """Return draws of shape (draws, count, categories or 1), and the categories."""
    selection, means = select_draws(fit, options.get("ndraws")), None
    for chunk in chunks(OnGrid.of(fit), PredictionRequest([response.name], False, rows, "NA"), selection, generator(0)):
        _, array, categories = _averaged(chunk, response.name, count, options)
        if means is None:
            means = allocate((len(selection.draws), count, len(categories) or 1), "means", FEWER)
        means[chunk.where] = array if categories else np.asarray(array)[..., None]
    assert means is not None
    return means, categories


def _unused_name(name: str, taken: Container[str]) -> str:
    return f"{name}_" if name in taken else name


def _joined(fit: Posterior, found: list[tuple[Response, pd.DataFrame, Floats, Sequence[str]]], resp: Resp) -> Estimates:
    """Join each response's labels and its draws, of shape (draws, labels, categories or 1)."""
    tables, has_categories = [], any(categories for *_, categories in found)
    for response, labels, _, categories in found:
        table = labels.iloc[np.arange(len(labels)).repeat(len(categories) or 1)].reset_index(drop=True)
        if has_categories:
            table[_unused_name("category", table.columns)] = (list(categories) or [""]) * len(labels)
        if len(select_responses(fit.design, resp)) > 1:
            table.insert(0, _unused_name("response", table.columns), response_label(response))
        tables.append(table)
    draws = np.hstack([array.reshape(len(array), -1) for _, _, array, _ in found])
    return Estimates(pd.concat(tables, ignore_index=True), draws)


def _check_options(options: MeansOptions, *own: str) -> None:
    refuse_unknown(options, [*own, *MeansOptions.__annotations__])
    require_flags(transform=options.get("transform", False), epred=options.get("epred", False))


def marginal_means(
    fit: Posterior, terms: Terms = None, by: Terms = None, at: Any = None, **options: Unpack[MeansOptions]
) -> pd.DataFrame:
    """Return the mean at each level of some predictors, with the others held or averaged alike for all.

    As in emmeans, other numbers are at their means, other factors are averaged with equal weights, group effects are
    0, and the means are on the scale of the link. A number with only two values counts as a factor.

    Parameters
    ----------
    terms
        A column, or several as a list or as `"a:b"`. Without any, there is one overall mean.
    by
        Further columns, which come first in the index.
    at
        A dict of values for any predictors, such as `{"mass": [10, 100]}`. Those not in `terms` or `by` are averaged.
    transform
        Undo the link after averaging, like emmeans's `type = "response"`. Categories get their probabilities.
    epred
        Average the expected response, which also allows for extra zeros, truncation and a lognormal's variance.
    resp, dpar, nlpar, ndraws
        As in `posterior_epred`.
    summary, robust, probs, hdi
        As in `fixef`. emmeans prints what `robust=True, hdi=True` gives.

    Returns
    -------
    DataFrame
        Indexed by the levels; also by `response` and `category` where there are several.
    """
    _check_options(options, "terms", "by", "at")
    found = []
    for grid in reference_grids(fit, terms, by, at, options.get("resp"))[1]:
        response, cells = grid.covariates.response, grid.cells
        found.append((response, cells, *_draw_means(fit, response, grid.rows, len(cells), options)))
    return _joined(fit, found, options.get("resp")).table(options)


def _level_names(grid: ReferenceGrid, names: list[str]) -> list[str]:
    """Spell each combination as emmeans does. The first variable changes fastest."""
    cells = crossed({name: grid.values[name] for name in reversed(names)})
    prefixes = {name: name if _is_number(cells[name]) else "" for name in names}
    words = [[prefixes[name] + label(value) for value in cells[name]] for name in names]
    texts = [" ".join(combination) for combination in zip(*words, strict=True)]
    return [f"({text})" if re.search(r"[-+*/]", text) else text for text in texts]


def _is_number(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)


def _require_ratio_scale(response: Response, options: MeansOptions) -> None:
    has_link = not (options.get("nlpar") or options.get("epred") or options.get("transform"))
    link = response.family.link(options.get("dpar") or MAIN) if has_link else None
    if link not in ("log", "logit") and not (link == "identity" and response.family.has_log_scale):
        raise PhyloformulaError(
            "ratio=True undoes a log or logit link, so it needs one, and neither `transform` nor `epred`. For another "
            "ratio, divide the draws of marginal_means(summary=False)."
        )


def contrasts(
    fit: Posterior,
    terms: Terms,
    by: Terms = None,
    at: Any = None,
    *,
    method: str = "pairwise",
    ratio: bool = False,
    **options: Unpack[MeansOptions],
) -> pd.DataFrame:
    """Return the differences between the `marginal_means` of `terms`, within each level of `by`.

    Parameters
    ----------
    terms, by, at, options
        As in `marginal_means`. With `transform` or `epred`, they are differences on the scale of the response.
    method
        `"pairwise"` (first minus later), `"revpairwise"`, `"trt.vs.ctrl"` (each minus the first) or `"consec"`.
    ratio
        Under a log link, give ratios of means; under a logit link, odds ratios.

    Returns
    -------
    DataFrame
        Indexed by `by` and `contrast`. `P(<0)` and `P(>0)` are the posterior probability of each sign.
    """
    _check_options(options, "terms", "by", "at", "method", "ratio")
    require_choice("method", method, COMPARISONS)
    require_flags(ratio=ratio)
    (names, grids), found = reference_grids(fit, terms, by, at, options.get("resp")), []
    for grid in grids:
        response, levels = grid.covariates.response, _level_names(grid, names)
        if not 2 <= len(levels) <= MOST_COMPARED:
            raise PhyloformulaError(
                f"Contrasts need from 2 to {MOST_COMPARED} levels, but `terms` has {len(levels):,}. Choose values, as "
                f"in at={{'{(names or ['x'])[0]}': [1, 2]}}, or for a number use slopes()."
            )
        outer = grid.kept[: -len(names)]
        order = [*outer, *reversed(names)]
        grid = replace(grid, kept=order, values={name: grid.values[name] for name in order} | grid.values)
        means, categories = _draw_means(fit, response, grid.rows, len(grid.cells), options)
        means = means.reshape(len(means), -1, len(levels), means.shape[2])
        pairs = COMPARISONS[method](len(levels))
        gaps = allocate((*means.shape[:2], len(pairs), means.shape[3]), "contrasts", FEWER)
        for number, (first, second) in enumerate(pairs):
            gaps[:, :, number] = means[:, :, first] - means[:, :, second]
        if ratio:
            _require_ratio_scale(response, options)
            np.exp(gaps, out=gaps)
        spelled = pd.Series([f"{levels[first]} {'/' if ratio else '-'} {levels[second]}" for first, second in pairs])
        labels = crossed({name: grid.values[name] for name in outer} | {_unused_name("contrast", outer): spelled})
        found.append((response, labels, gaps, categories))
    return _joined(fit, found, options.get("resp")).table(options, reference=float(ratio))


def _slope_variable(fit: Posterior, variable: Any) -> tuple[Node, str]:
    """Return the expression that the slope is on, and the one column that it reads."""
    if not isinstance(variable, str):
        raise PhyloformulaError(
            f"`variable` must be one column, or an expression such as 'log(mass)', not {variable!r}."
        )
    scope = fit.design.frame.scope
    node = Name(variable) if variable in scope.data.columns else parse(variable)
    names = [node.name] if isinstance(node, Name) else Covariates(fit, fit.design.responses[0]).names([node])
    if len(names) != 1:
        raise PhyloformulaError(f"A slope is along one column, but '{variable}' reads {listing(names) or 'none'}.")
    return node, names[0]


def _steps(grid: ReferenceGrid, name: str, values: Floats) -> Floats:
    """Return the steps of the central difference. A positive variable, perhaps under a log, never steps near 0."""
    column, response = grid.covariates[name], grid.covariates.response
    if column.levels is not None or not _is_number(column.values):
        raise PhyloformulaError(f"'{name}' does not enter the model as a number, so it has no slope. Use contrasts().")
    spread = column.values.std() or 1.0
    is_rough = any(
        term.is_drawn_at_new_rows for predictor in response.predictors.values() for term in predictor.special
    )
    scale = np.where((values > 0) & (column.values.min() > 0), np.minimum(values, spread), spread)
    return scale * (ROUGH_STEP if is_rough else STEP)


def slopes(
    fit: Posterior, variable: str, by: Terms = None, at: Any = None, **options: Unpack[MeansOptions]
) -> pd.DataFrame:
    """Return the derivative of the `marginal_means` along a numeric predictor, like emmeans's `emtrends`.

    Parameters
    ----------
    variable
        A column, or an expression of one: `"log(mass)"` gives the change for each unit of that.
    by, at, options
        As in `marginal_means`. The variable is at its mean, unless `at` gives values; put it in `by` to see each.

    Returns
    -------
    DataFrame
        Indexed by `by`, or else by the variable. `P(<0)` and `P(>0)` are the posterior probability of each sign.
    """
    _check_options(options, "variable", "by", "at")
    (node, name), found = _slope_variable(fit, variable), []
    for grid in reference_grids(fit, None, by, at, options.get("resp"), [name])[1]:
        response, cells = grid.covariates.response, grid.cells
        # Each value of the variable has its own step, so it is averaged over last.
        order = list(dict.fromkeys([*grid.kept, name]))
        fine = replace(grid, kept=order, values={column: grid.values[column] for column in order} | grid.values)
        rows, count = crossed(fine.values), len(fine.cells)
        steps = _steps(grid, name, rows[name].to_numpy() if _is_number(rows[name]) else np.zeros(1))
        both = pd.concat([rows.assign(**{name: rows[name] + side * steps}) for side in (-1, 1)], ignore_index=True)
        both = complete_grid(grid.covariates, both)
        along = Frame.whole(both, dict(fit.design.frame.scope.memory)).numbers(node).reshape(2, count, -1)[..., :1]
        if not (np.abs(run := along[1] - along[0]) > 0).all():
            raise PhyloformulaError(f"'{variable}' does not change smoothly with '{name}' here. Use contrasts().")
        means, categories = _draw_means(fit, response, both, 2 * count, options)
        rises = ((means[:, count:] - means[:, :count]) / run).reshape(len(means), len(cells), -1, means.shape[2])
        labels = cells if grid.kept else pd.DataFrame({"variable": [variable]})
        found.append((response, labels, rises.mean(axis=2), categories))
    return _joined(fit, found, options.get("resp")).table(options, reference=0)
