"""Ranks models by cross-validation."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from phyloformula.comparison.densities import scored_rows
from phyloformula.errors import PhyloformulaError, PhyloformulaWarning, listing, warn
from phyloformula.posterior.arguments import require_choice
from phyloformula.posterior.posterior import Posterior

if TYPE_CHECKING:
    from phyloformula.comparison.elpd import Scored


def loo_compare(*models: Any, criterion: str = "loo", model_names: Any = None, **named: Any) -> pd.DataFrame:
    """Rank models by their expected log predictive density, best first.

    Parameters
    ----------
    models, named
        Fits, or results of `loo`, `kfold` or `waic`: one by one, by keyword, or in a dict or a list.
    criterion
        `"loo"`, `"kfold"` or `"waic"`: what to compute for a fit.
    model_names
        Names for the models that have none; by default `model1`, `model2` and so on.

    Returns
    -------
    ArviZ's table, unrounded. `elpd_diff` is the difference from the best model, and `dse` its standard error,
    repeated under brms's name `se_diff`. `weight` has the stacking weights.
    """
    from arviz_stats import compare

    from phyloformula.comparison.elpd import KFold, standard_error

    require_choice("criterion", criterion, ("loo", "kfold", "waic"))
    given = by_name(models, model_names, named)
    results = criteria(given, criterion)
    folds = [pd.factorize(result.folds.to_numpy())[0] for result in results.values() if isinstance(result, KFold)]
    if any(not np.array_equal(assigned, folds[0]) for assigned in folds):
        warn("The models were validated on different folds. Pass one result's `folds` to the others' kfold().")
    # Stacking takes each density's exponential, which is 0 for a far outlier. Only a row's differences matter.
    best = np.nan_to_num(np.max([result.elpd_i.to_numpy() for result in results.values()], axis=0), neginf=0)
    relative = [replace(result, elpd_i=result.elpd_i - best) for result in results.values()]
    # ArviZ cannot take every name, such as the tuples that often key `fit_many`.
    table = compare(dict(enumerate(relative)), round_to="none")
    # ArviZ drops the rows that a model gives no chance, and divides by n.
    pointwise = [result.elpd_i.to_numpy() for result in results.values()]
    with np.errstate(invalid="ignore"):
        gaps = [pointwise[number] - pointwise[table.index[0]] for number in table.index[1:]]
        table["elpd_diff"], table["dse"] = [0.0, *map(np.sum, gaps)], [0.0, *map(standard_error, gaps)]
        table["p_worse"] = special.ndtr(-table["elpd_diff"] / table["dse"])
    table.index = pd.Index(list(results))[table.index]
    table.insert(table.columns.get_loc("dse") + 1, "se_diff", table["dse"])
    return table


def criteria(given: dict[Any, Any], criterion: str) -> dict[Any, Any]:
    """Return comparable results by name, computing `criterion` for those that are fits."""
    from phyloformula.comparison.elpd import KFold, Loo, Waic

    for name, model in given.items():
        if not isinstance(model, Posterior | Loo | KFold | Waic):
            raise PhyloformulaError(
                f"'{name}' must be a fit, or the result of its loo(), kfold() or waic(), not {type(model).__name__}."
            )
    require_same_data({name: scored_by(model) for name, model in given.items()})
    kinds = {criterion if isinstance(model, Posterior) else model.kind for model in given.values()}
    if "waic" in kinds and len(kinds) > 1:
        raise PhyloformulaError("WAIC cannot be compared with cross-validation. Use one criterion for all the models.")
    return {
        name: with_named_warnings(name, getattr(model, criterion)) if isinstance(model, Posterior) else model
        for name, model in given.items()
    }


def with_named_warnings[Result](name: Any, compute: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Return what `compute` does. Any warning says which model it is about."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PhyloformulaWarning)
        result = compute(*arguments, **options)
    for warning in caught:
        warn(f"In the model '{name}': {warning.message}")
    return result


def by_name(models: tuple[Any, ...], names: Any, named: dict[str, Any]) -> dict[Any, Any]:
    if len(models) == 1 and isinstance(models[0], Mapping):
        models, names = tuple(models[0].values()), list(models[0]) if names is None else names
    elif len(models) == 1 and isinstance(models[0], list | tuple):
        models = tuple(models[0])
    if isinstance(names, str) or not (names is None or np.iterable(names)):
        raise PhyloformulaError(f"`model_names` must be a list with a name for each model, not {names!r}.")
    names = [f"model{number + 1}" for number in range(len(models))] if names is None else list(names)
    if len(names) != len(models) or len({*names, *named}) != len(models) + len(named):
        raise PhyloformulaError(f"Each model needs a name of its own, but the names are {listing([*names, *named])}.")
    if len(models) + len(named) < 2:
        raise PhyloformulaError("A comparison needs at least two models.")
    return dict(zip(names, models, strict=True)) | named


def scored_by(model: Any) -> "Scored":
    from phyloformula.comparison.elpd import Scored

    if not isinstance(model, Posterior):
        return model.scored
    responses = [response.name for response in model.design.responses]
    return Scored.of(model.design, responses, scored_rows(model, responses))


def require_same_data(models: dict[Any, "Scored"]) -> None:
    (first_name, first), *others = models.items()
    for name, other in others:
        pair = f"'{first_name}' and '{name}'"
        if not _are_same_rows(first.rows, other.rows):
            apart = first.rows.index.symmetric_difference(other.rows.index, sort=False)
            which = f"; only one has the rows {listing(apart, quote=False)}" if len(apart) else ""
            raise PhyloformulaError(
                f"{pair} were fitted to different rows ({len(first.rows):,} and {len(other.rows):,}{which}). Fit both "
                "to the same rows in the same order, first dropping those where either has a missing value."
            )
        if not _are_same_outcomes(list(first.outcomes.values()), list(other.outcomes.values())):
            raise PhyloformulaError(
                f"{pair} have different response values, in {listing(first.outcomes)} and {listing(other.outcomes)}, "
                "so their densities cannot be compared. Fit the same response in the same row order; in place of "
                "log(y), use the family lognormal."
            )


def _are_same_rows(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    """Rows that were renumbered are the same if the columns that both tables have agree."""
    if len(one) != len(other) or one.index.equals(other.index):
        return len(one) == len(other)
    shared = one.columns.intersection(other.columns)
    return one[shared].reset_index(drop=True).equals(other[shared].reset_index(drop=True))


def _are_same_outcomes(ones: list[np.ndarray], others: list[np.ndarray]) -> bool:
    def have_match(these: list[np.ndarray], those: list[np.ndarray]) -> bool:
        return all(any(y.shape == z.shape and np.allclose(y, z, rtol=1e-9, atol=0) for z in those) for y in these)

    return len(ones) == len(others) and have_match(ones, others) and have_match(others, ones)
