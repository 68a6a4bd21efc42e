"""Predictions along one or two predictors, with the others held still: the numbers of `conditional_effects`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd

from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.inference.settings import whole_number
from phyloformula.ops import Floats
from phyloformula.posterior.arguments import as_names, refuse_unknown, require_choice, require_flags
from phyloformula.posterior.estimates import Estimator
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
from phyloformula.prediction.conditions import LABEL, Condition, Grouped, read_conditions, require_few
from phyloformula.prediction.context import PredictionRequest
from phyloformula.prediction.covariates import Covariates
from phyloformula.prediction.grid import OnGrid, complete_grid, crossed

METHODS = ("posterior_epred", "posterior_predict", "posterior_linpred")
OLDER_NAMES = {"fitted": "posterior_epred", "predict": "posterior_predict"}
NUMBERS = ["estimate__", "se__", "lower__", "upper__"]
MOST_SPAGHETTI = 100
# Outcomes are simulated several times for each draw, as far as this many numbers allow, or ribbons would be ragged.
MOST_REPEATS, OUTCOMES = 10, 2_000_000

type Effects = str | Sequence[str] | None


class ConditionalOptions(TypedDict, total=False):
    """The options of `conditional_table`, which describes them."""

    prob: float
    robust: bool
    by: str | None
    conditions: Any
    int_conditions: Mapping[str, Any] | None
    re_formula: Any
    resp: Resp
    dpar: str | None
    nlpar: str | None
    resolution: int
    log: bool
    ndraws: int | None
    seed: Any


@dataclass(frozen=True)
class Curves:
    """One effect on one response. Arrays have the axes (conditions, second values, first values, categories)."""

    covariates: Covariates
    effect: tuple[str, ...]
    values: list[pd.Series]  # of each variable of the effect
    conditions: list[Condition]
    grid: pd.DataFrame
    categories: list[str]
    numbers: Floats  # with a last axis for NUMBERS
    draws: Floats  # a few, along a first axis

    def table(self) -> pd.DataFrame:
        covariates, width = self.covariates, len(self.categories) or 1
        shown = dict.fromkeys([*self.effect, *self.conditions[0].values, *covariates.held])
        table = self.grid[list(shown)].iloc[np.arange(len(self.grid)).repeat(width)].reset_index(drop=True)
        added = {
            "resp__": response_label(covariates.response),
            "effect__": ":".join(self.effect),
            LABEL: np.repeat([condition.label for condition in self.conditions], len(table) // len(self.conditions)),
            **({"cats__": self.categories * len(self.grid)} if self.categories else {}),
        }
        return table.assign(**added, **dict(zip(NUMBERS, self.numbers.reshape(-1, 4).T, strict=True)))


def _quantity(method: Any, options: ConditionalOptions) -> quantities.Quantity:
    dpar, nlpar = options.get("dpar"), options.get("nlpar")
    require_choice("method", method, METHODS)
    if method == "posterior_predict" and (dpar or nlpar):
        raise PhyloformulaError("Only the response can be predicted. Use method='posterior_epred' for a parameter.")
    if dpar or nlpar or method == "posterior_linpred":
        return quantities.predictor(dpar, nlpar, method == "posterior_epred")
    return quantities.outcomes if method == "posterior_predict" else quantities.means


def _read_effect(text: str, known: list[str]) -> tuple[str, ...]:
    names = (text,) if text in known else tuple(name.strip().strip("`") for name in text.split(":"))
    for name in names:
        if name not in known:
            raise PhyloformulaError(
                f"The model has no predictor '{name}'. Name a raw column. {suggestion(name, known)}"
            )
    if len(names) > 2 or len(set(names)) < len(names):
        raise PhyloformulaError(f"The effect '{text}' needs one or two variables. Put others in `conditions`.")
    return names


def _effects(
    wanted: Effects, covariates: Covariates, known: list[str], grouped: Grouped | None
) -> list[tuple[str, ...]]:
    if wanted is not None:
        own = [*covariates.predictors, *covariates.groupings]
        effects = [_read_effect(text, known) for text in as_names("effects", wanted)]
        return [effect for effect in effects if set(effect) <= set(own)]
    within = [effect for effect in covariates.effects if not (grouped and any(map(grouped.determines, effect)))]
    return within or covariates.effects


def _values(effect: tuple[str, ...], covariates: Covariates, options: ConditionalOptions) -> list[pd.Series]:
    chosen, count = options.get("int_conditions") or {}, whole_number("resolution", options["resolution"], 2)
    found = []
    for number, column in enumerate(covariates[name] for name in effect):
        if column.name in chosen:
            values = column.read(chosen[column.name])
        elif number:
            values = column.few(column.name in covariates.transformed)
        else:
            values = column.along(count, options.get("log", False))
        found.append(values.round() if column.name in covariates.addition_columns(["trials"]) else values)
    return [series.drop_duplicates().reset_index(drop=True) for series in found]


def _grid(
    covariates: Covariates, effect: tuple[str, ...], values: list[pd.Series], conditions: list[Condition]
) -> pd.DataFrame:
    """Return rows in which the first variable changes fastest, and the condition slowest."""
    varied = crossed(dict(zip(effect[::-1], values[::-1], strict=True)))
    settings = pd.DataFrame([covariates.held | condition.values for condition in conditions], range(len(conditions)))
    settings = settings.iloc[np.arange(len(conditions)).repeat(len(varied))].reset_index(drop=True)
    varied = pd.concat([varied] * len(conditions), ignore_index=True)
    return complete_grid(covariates, settings.assign(**{name: varied[name] for name in effect}))


def _predict(
    fit: Posterior,
    response: Response,
    grid: pd.DataFrame,
    method: str,
    grouped: Grouped | None,
    options: ConditionalOptions,
) -> tuple[Floats, list[str]]:
    """Return draws of shape (draws, rows, categories or 1), and the categories."""
    quantity, rng = _quantity(method, options), generator(options.get("seed", 0))
    is_outcome = method == "posterior_predict"
    keys = (
        {block.key for block in grouped.blocks} if grouped and grouped.blocks and "re_formula" not in options else None
    )
    re_formula = options.get("re_formula", None if keys else "NA")
    if is_outcome and response.family.kind == "category":
        raise PhyloformulaError(
            f"{response_label(response)} is a category, which has no predictive interval. "
            "method='posterior_epred' gives each category's probability."
        )
    request = PredictionRequest([response.name], False, grid, re_formula, True)
    repeats = 1
    if is_outcome and options.get("ndraws") is None:
        repeats = max(1, min(MOST_REPEATS // len(fit.parts), OUTCOMES // (len(grid) * fit.sampled.count)))
    on_grid, selection = OnGrid.of(fit, keys), select_draws(fit, options.get("ndraws"))
    drawn = [quantities.collect(on_grid, quantity, request, selection, rng) for _ in range(repeats)]
    return np.atleast_3d(np.concatenate([repeat.array for repeat in drawn])), drawn[0].last.get("category", [])


def _require_known(options: ConditionalOptions, known: list[str]) -> None:
    refuse_unknown(options, ConditionalOptions.__annotations__)
    require_flags(log=options.get("log", False))
    if not isinstance(chosen := options.get("int_conditions") or {}, Mapping):
        raise PhyloformulaError('`int_conditions` must be a dict of values, such as {"x": [0, 1]}.')
    for name in chosen:
        if name not in known:
            raise PhyloformulaError(f"The model has no predictor {name!r}. {suggestion(str(name), known)}")


def conditional_curves(fit: Posterior, effects: Effects, method: str, options: ConditionalOptions) -> Iterator[Curves]:
    method = OLDER_NAMES.get(str(method), method)
    names = select_responses(fit.design, options.get("resp"))
    everything = [Covariates(fit, response_named(fit.design, name)) for name in names]
    known = list(
        dict.fromkeys(name for covariates in everything for name in (*covariates.predictors, *covariates.groupings))
    )
    _require_known(options, known)
    settable = list(dict.fromkeys([*known, *(name for covariates in everything for name in covariates.held)]))
    estimator, by = Estimator.central(options.get("prob", 0.95), options.get("robust", True)), options.get("by")
    options, is_empty = {"resolution": 40 if method == "posterior_predict" else 100, **options}, True
    for covariates in everything:
        grouped = None if by is None else Grouped(by, fit.design, covariates)
        conditions = read_conditions(
            options.get("conditions"), covariates, settable + (grouped.names if grouped else [])
        )
        conditions = grouped.split(conditions) if grouped else conditions
        require_few(len(conditions))
        for effect in _effects(effects, covariates, known, grouped):
            values = _values(effect, covariates, options)
            grid = _grid(covariates, effect, values, conditions)
            draws, categories = _predict(fit, covariates.response, grid, method, grouped, options)
            shape = (len(conditions), -1, len(values[0]), draws.shape[2])
            numbers = estimator.numbers(draws.reshape(len(draws), -1)).reshape(*shape, 4)
            few = (
                draws
                if options.get("ndraws")
                else draws[np.linspace(0, len(draws) - 1, min(len(draws), MOST_SPAGHETTI)).astype(int)]
            )
            is_empty = False
            yield Curves(
                covariates, effect, values, conditions, grid, categories, numbers, few.reshape(len(few), *shape)
            )
    if is_empty:
        raise PhyloformulaError(
            "There is no predictor whose effect could be drawn. plot_effects() draws group effects."
        )


def conditional_table(
    fit: Posterior, effects: Effects = None, method: str = "posterior_epred", **options: Unpack[ConditionalOptions]
) -> pd.DataFrame:
    """Predict along each predictor, with the others at their means or reference levels.

    Parameters
    ----------
    effects
        Raw columns, or pairs such as `"x:z"`. By default each predictor, and each pair that shares a term.
    method
        `"posterior_epred"`, `"posterior_predict"` or `"posterior_linpred"`.
    prob, robust
        How much the interval holds, 0.95 by default; and whether the estimate is the median, as by default.
    by
        A group or a column. Each level is a condition, with its own effects and its own group-level predictors.
    conditions
        Values for other predictors: a dict, for every combination of its values, or a data frame, for its rows.
    int_conditions
        Values for the variables of an effect. A numeric second one is by default at its mean and one sd each way.
    re_formula
        As in `posterior_epred`, but by default `"NA"`. An included group whose level is not set is a new level.
    resp, dpar, nlpar, ndraws, seed
        As in `posterior_epred`.
    resolution
        How many values a numeric first variable takes: by default 100, or 40 for `"posterior_predict"`.
    log
        Space those values evenly on a log scale, and draw them on one.

    Returns
    -------
    DataFrame
        The predictors' values; `resp__`, `effect__`, `cond__` and for categories `cats__`; and brms's `estimate__`,
        `se__`, `lower__` and `upper__`.
    """
    return pd.concat(
        [curves.table() for curves in conditional_curves(fit, effects, method, options)], ignore_index=True
    )
