"""Checks of a model's residuals, as DHARMa (Hartig) makes them, but from the leave-one-out predictive distribution."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phyloformula.bound_model import FittedModel, parts_of
from phyloformula.columns.frame import Frame, text_column
from phyloformula.columns.matrix import variables_of
from phyloformula.comparison import residual_tests as tests
from phyloformula.comparison.quantile_residuals import Residuals, quantile_residuals
from phyloformula.covariance.source import as_source
from phyloformula.design.likelihood import COUPLINGS
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError, warn
from phyloformula.inference.settings import whole_number
from phyloformula.latent.related import related_terms
from phyloformula.ops import Indices
from phyloformula.posterior.arguments import chosen, require_flags
from phyloformula.posterior.selection import Resp, generator, select_responses
from phyloformula.rlang.nodes import names_in
from phyloformula.summaries.summary import labelled_index
from phyloformula.trees.labels import match_labels, require_labels
from phyloformula.trees.read import read_trees
from phyloformula.trees.tree import Tree

LEVEL = 0.05  # the chance that a true model fails any of its checks
FEWEST_ROWS = 8
FEWEST_EFFECTIVE_DRAWS, MOST_UNRELIABLE = 10, 0.1


class Checked(NamedTuple):
    """One response's residuals, what they were compared with, and the tests, all by the names in the table."""

    residuals: Residuals
    predictors: dict[str, pd.Series]
    tips: dict[str, Indices]  # each row's position among a tree's tips
    tests: dict[str, tests.Test]


def check_residuals(
    fit: FittedModel,
    *,
    predictors: str | Sequence[str] | None = None,
    tree: Any = None,
    group: str | None = None,
    resp: Resp = None,
    summary: bool = True,
    ndraws: int = 1000,
    seed: Any = 0,
) -> pd.DataFrame:
    """Test whether the data look like what the model predicts for each row from the other rows.

    A row's residual is the quantile of its value in that prediction, so under a true model of any family the
    residuals are uniform between 0 and 1. `plot_residuals` draws them.

    Parameters
    ----------
    predictors
        The columns along which to look for a pattern; by default those that the model uses.
    tree, group
        A tree along which to look, by default the model's, and the column that has its labels.
    resp
        One response or a list; by default all.
    summary
        False returns the residuals, indexed like the data, with a column for each response.
    ndraws, seed
        The most draws to simulate from, and the seed of the simulation.

    Returns
    -------
    DataFrame
        A row for each check: `uniformity`, `dispersion`, `zeros`, `tree`, and the `trend` and `spread` along each
        predictor; with several responses, for each. The columns are its `value`, the `expected` one, `p`, whether it
        is `ok`, and `advice`. `ok` allows for the number of checks: a true model fails any at most 1 time in 20.
    """
    require_flags(summary=summary)
    checked = run_checks(fit, predictors, tree, group, resp, ndraws, seed)
    if summary:
        table = checks_table(checked)
        return table if len(checked) > 1 else table.droplevel("response").rename_axis(None)
    frame = fit.design.frame
    columns = {label: pd.Series(result.residuals.quantiles, result.residuals.rows) for label, result in checked.items()}
    return pd.DataFrame(columns, np.arange(len(frame))).set_axis(frame.scope.data.index[frame.rows])


def checks_table(checked: dict[str, Checked]) -> pd.DataFrame:
    keys = [(label, name) for label, result in checked.items() for name in result.tests]
    index = labelled_index(dict(zip(["response", "check"], zip(*keys, strict=True), strict=True)))
    table = pd.DataFrame([checked[label].tests[name] for label, name in keys], index)
    # Holm's (1979) correction.
    order = np.argsort(table["p"].to_numpy())
    fails = np.logical_and.accumulate(table["p"].to_numpy()[order] < LEVEL / np.arange(len(order), 0, -1))
    table.insert(3, "ok", ~fails[np.argsort(order)])
    return table.assign(advice=table["advice"].mask(table["ok"], ""))


def run_checks(
    fit: FittedModel, predictors: Any, tree: Any, group: str | None, resp: Resp, ndraws: int, seed: Any
) -> dict[str, Checked]:
    frame, names, rng = fit.design.frame, select_responses(fit.design, resp), generator(seed)
    data, ndraws = frame.scope.data.iloc[frame.rows], whole_number("ndraws", ndraws, 100)
    wanted = None if predictors is None else _existing(predictors, data)
    trees = {name: _trees(fit, name, tree, group) for name in names}
    checked = {}
    for label, residuals in quantile_residuals(fit, names, ndraws, rng).items():
        _require_enough(label, residuals)
        found = {"uniformity": tests.uniformity(residuals), "dispersion": tests.dispersion(residuals)}
        family, tips = residuals.response.family, {}
        is_censored = any(addition.name == "cens" for addition in residuals.response.additions)
        can_be_zero = family.support.is_whole or residuals.chance_of_zero.any()
        if can_be_zero and family.kind not in ("binary", "category") and not is_censored:
            found["zeros"] = tests.zeros(residuals)
        for name, (own_tree, positions) in trees[residuals.response.name].items():
            if test := tests.along_tree(residuals, own_tree, positions[residuals.rows], rng):
                found[name], tips[name] = test, positions[residuals.rows]
        names_used = _predictors_of(residuals.response, data) if wanted is None else wanted
        columns = {name: data[name].iloc[residuals.rows] for name in names_used}
        for name, values in columns.items():
            found |= tests.along_predictor(residuals, name, values)
        checked[label] = Checked(residuals, {k: v for k, v in columns.items() if f"trend: {k}" in found}, tips, found)
    return checked


def _existing(predictors: Any, data: pd.DataFrame) -> list[str]:
    try:
        return chosen("predictors", predictors, list(data.columns))
    except PhyloformulaError as error:
        raise PhyloformulaError(str(error).replace("the model lacks", "the fit's data lack")) from None


def _require_enough(label: str, residuals: Residuals) -> None:
    if len(residuals.rows) < FEWEST_ROWS:
        raise PhyloformulaError(
            f"Checking residuals needs at least {FEWEST_ROWS} rows without a missing response, and {label} has "
            f"{len(residuals.rows)}. Use pp_check()."
        )
    if (share := np.mean(residuals.effective_draws < FEWEST_EFFECTIVE_DRAWS)) > MOST_UNRELIABLE:
        warn(
            f"{share:.0%} of the rows of {label} are so influential that they cannot be left out reliably. Either the "
            "model misses them badly, or it is flexible enough to follow each one; loo() and kfold() tell which."
        )


def _predictors_of(response: Response, data: pd.DataFrame) -> list[str]:
    nodes = [node for formula in response.plan.nonlinear.values() for node in formula.variables]
    for plan in response.plan.predictors.values():
        special = [term for kind, terms in plan.special.items() if kind not in COUPLINGS for term in terms]
        nodes += variables_of((*plan.population.terms, *special))
    return [name for name in names_in(*nodes) if name in data.columns]


def _trees(fit: FittedModel, resp: str, given: Any, group: str | None) -> dict[str, tuple[Tree, Indices]]:
    """Return each tree to check along, with the tip of each row of the frame. Of a sample, the first serves."""
    design = fit.design
    if given is not None:
        return {"tree": _placed(_as_tree(given), design.frame, group)}
    found = {}
    for term in related_terms(design):
        if term.naming.resp == resp and term.follows_one_tree and group in (None, term.grouping):
            tips = np.zeros(len(design.frame), np.int64)
            tips[design.rows.observed[resp].positions] = term.matched.positions[term.codes]
            found[f"tree: {term.grouping}"] = term.matched.vcv.tree, tips
    if not found and group is not None:
        spare = [source.vcv.tree for source in parts_of(fit.model)[0].sources.values() if source.vcv]
        if not spare:
            raise PhyloformulaError("`group` names the column of a tree's labels, but there is no tree. Pass tree=.")
        return {"tree": _placed(spare[0], design.frame, group)}
    return {"tree": next(iter(found.values()))} if len(found) == 1 else found


def _as_tree(given: Any) -> Tree:
    if not hasattr(given, "shape"):
        return next(iter(read_trees(given)))
    if (vcv := as_source("tree", given).vcv) is None:
        raise PhyloformulaError("No tree gives the matrix in `tree`. Pass the tree itself.")
    return vcv.tree


def _placed(tree: Tree, frame: Frame, group: str | None) -> tuple[Tree, Indices]:
    data, tips = frame.scope.data, tree.tip_labels

    def labels(column: str) -> tuple[Indices, list[str]]:
        codes, distinct = pd.factorize(text_column(data, column)[frame.rows], use_na_sentinel=False)
        return codes, [str(value) for value in distinct]

    if group is None:
        texts = [column for column in data.columns if data[column].dtype.kind == "O"]
        shares = {column: np.mean(match_labels(labels(column)[1], tips).positions >= 0) for column in texts}
        if not any(shares.values()):
            raise PhyloformulaError(
                "No column of text in the fit's data has the tree's labels. Name it with group=. A saved fit has "
                "only the columns that its model uses, unless it was saved with keep=."
            )
        group = max(shares, key=shares.__getitem__)
    codes, distinct = labels(group)
    return tree, require_labels(
        distinct, tips, group, "the tree", "Correct them, or fit without those rows."
    ).positions[codes]
