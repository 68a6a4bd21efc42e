"""The missing values of the responses that are marked with `mi()`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.columns.frame import as_data_frame
from phyloformula.covariance.matched import MatchedCovariance
from phyloformula.design.design import Design
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats
from phyloformula.posterior.estimates import PROBS, Estimator, labelled_index
from phyloformula.posterior.posterior import Posterior, require_same_rows
from phyloformula.prediction import quantities
from phyloformula.prediction.posterior_draws import draws_of
from phyloformula.rlang.nodes import Name, names_in
from phyloformula.trees.labels import match_labels

type Cells = tuple[Response, pd.Index, Floats]  # some rows' labels, and their draws


def impute(
    fit: Posterior,
    new_species: Any = False,
    *,
    summary: bool = True,
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    hdi: bool = False,
    seed: Any = None,
) -> pd.DataFrame:
    """Return the missing values of each response that is marked with `mi()`, with intervals.

    A value is estimated from the rest of its row, from the predictors and from relatives. Its interval is for the
    value itself, residual variation included.

    Parameters
    ----------
    new_species
        True adds the tree's species that have no row in the data. If the model has predictors, give a table of such
        species with their predictors instead.
    summary, robust, probs, hdi
        As in `fixef`.
    seed
        For the new species. The data's own missing values are the draws `Ymi`.

    Returns
    -------
    DataFrame
        A row for each missing cell, indexed by the data's index (`obs`) and the `variable`. A new species is indexed by
        its name, or by its table's index. A binary response's estimate is its probability. Categories are numbered
        from 1, and each one's probability is in a further column.
    """
    estimator, responses = Estimator(probs, robust, hdi), [own for own in fit.design.responses if own.imputation]
    if not responses:
        raise PhyloformulaError("No response is marked with mi(). Write it as in `y | mi() ~ x`, and fit again.")
    require_same_rows(fit)
    cells = [_own_cells(fit, response) for response in responses]
    if new_species is not False and new_species is not None:
        table = _species_without_rows(fit.design) if new_species is True else as_data_frame(new_species, "new_species")
        cells += _new_cells(fit, responses, table, seed) if len(table) else []
    labels = {
        "obs": pd.Index([label for _, rows, _ in cells for label in rows], tupleize_cols=False),
        "variable": [_variable(response) for response, rows, _ in cells for _ in rows],
    }
    if not summary:
        return estimator.table(np.hstack([draws for _, _, draws in cells]), labelled_index(labels), summary)
    tables = [_summary(estimator, response, draws) for response, _, draws in cells]
    return pd.concat(tables).set_axis(labelled_index(labels))


def _variable(response: Response) -> str:
    variable = response.plan.spec.variable
    return variable.name if isinstance(variable, Name) else variable.text


def _own_cells(fit: Posterior, response: Response) -> Cells:
    imputation = response.imputation
    assert imputation is not None
    is_missing, frame = np.isnan(imputation.y[imputation.rows]), imputation.frame
    rows = frame.scope.data.index[frame.rows[imputation.rows[is_missing]]]
    if not len(rows):
        return response, rows, np.zeros((fit.sampled.count, 0))
    if imputation.key not in fit.sampled.stored:
        raise PhyloformulaError(f"The draws lack the columns {imputation.key}[...]. Import them too, or fit here.")
    draws = fit.sampled.stored[imputation.key]
    return response, rows, draws if is_missing.all() else draws[:, is_missing]


def _species_without_rows(design: Design) -> pd.DataFrame:
    """Return a row for each such tip, with its name in every column that names the fitted species."""
    trees = {
        (block.spec.members, block.covariance.source.name): block
        for block in design.blocks
        if isinstance(block.covariance, MatchedCovariance)
    }
    block = next(iter(trees.values()), None)
    if block is None or len(trees) > 1 or [type(node) for member in block.spec.members for node in member] != [Name]:
        raise PhyloformulaError(
            "new_species=True needs a model with one tree, on one column. Give a table of the new rows instead."
        )
    assert isinstance(block.covariance, MatchedCovariance)
    data, tips = design.frame.scope.data, np.array(block.covariance.source.labels, dtype=object)
    ((column,),) = block.spec.members
    assert isinstance(column, Name)
    species = data[column.name]
    tips = np.delete(tips, match_labels(block.levels, block.covariance.source.labels).positions)
    columns = [name for name in data.columns if data[name].astype(object).equals(species.astype(object))]
    imputed = {_variable(response) for response in design.responses if response.imputation}
    nodes = [node for response in design.responses for node in response.plan.predictor_variables]
    read = {name for name in names_in(*nodes) if name in data.columns}
    if len(tips) and (needed := sorted(read - {*columns, *imputed})):
        raise PhyloformulaError(
            f"A species without a row lacks {listing(needed)}. Give `new_species` a table with those columns and "
            f"{listing(columns)}."
        )
    return pd.DataFrame(dict.fromkeys(columns, tips), index=tips)


def _new_cells(fit: Posterior, responses: list[Response], table: pd.DataFrame, seed: Any) -> list[Cells]:
    names = names_in(*(response.plan.spec.variable for response in fit.design.responses))
    if known := [name for name in names if name in table.columns and table[name].notna().any()]:
        raise PhyloformulaError(
            f"`new_species` has values of {listing(known)}, which only a fit can learn from. Add those rows to the "
            "data and fit again, or drop those columns."
        )
    options: Any = {"seed": seed, "resp": [own.name for own in responses] if len(fit.design.responses) > 1 else None}
    drawn = draws_of(fit, quantities.outcomes, table, None, options)
    columns = drawn.array.reshape(len(drawn.array), len(drawn.index), len(responses))
    return [(response, drawn.index, columns[..., place]) for place, response in enumerate(responses)]


def _summary(estimator: Estimator, response: Response, draws: Floats) -> pd.DataFrame:
    table, family = estimator.table(draws, None), response.family
    if family.kind != "category":
        return table
    codes = enumerate(family.categories, family.first_code)
    shares = {f"P(Y = {label})": (draws == code).mean(axis=0) for code, label in codes}
    # The numbers of unordered categories have no mean.
    return (table if family.threshold_count else table * np.nan).assign(**shares)
