"""Regresses the levels' coefficients on a group-level predictor (Gelman & Hill 2007, chapters 12 and 13)."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from phyloformula.columns.frame import Frame
from phyloformula.columns.matrix import INTERCEPT
from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats
from phyloformula.plots.unpooled import loading_of, naming_of
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import response_named
from phyloformula.prediction.covariates import Covariate, Covariates
from phyloformula.summaries.group_effects import Coefficient, coefficient_draws

RESOLUTION = 25


class Regression(NamedTuple):
    column: Covariate
    places: np.ndarray  # of the levels along the x axis
    coefficients: Floats  # (draws, levels)
    grid: np.ndarray
    line: Floats  # (draws, grid)
    is_modelled: bool  # or else the line is least squares through each draw


def _population_share(part: Posterior, coefficient: Coefficient, name: str, grid: pd.Series) -> tuple[Floats, Floats]:
    """Return what the population-level terms give each level's coefficient, and its average at each grid value."""
    assert coefficient.block is not None
    naming, coef = coefficient.block.columns[coefficient.column]
    matrix, frame = part.design.predictors[naming].population.matrix, part.design.rows.observed[naming.resp].frame
    (codes, multiplier), encoded, count = loading_of(part, coefficient), matrix.encode(frame), len(coefficient.levels)
    rows = pd.Series(np.abs(multiplier)).groupby(codes).idxmax().reindex(range(count), fill_value=0).to_numpy()
    divisor = np.where((multiplier[rows] != 0) & (codes[rows] == np.arange(count)), multiplier[rows], np.nan)[:, None]
    weights = encoded[rows] / divisor
    weights[:, [column == coef for column in matrix.names]] = 1
    # A column counts if it is the coefficient's own times something that is constant within levels.
    is_multiple = np.isclose(np.nan_to_num(weights)[codes] * multiplier[:, None], encoded).all(axis=0)
    factors = set(coef.split(":")) - {INTERCEPT}
    used = [
        i
        for i, column in enumerate(matrix.names)
        if is_multiple[i] and factors <= set(column.split(":")) and naming.name("b", column) in part.columns
    ]
    slopes = np.array([part.columns[naming.name("b", matrix.names[i])] for i in used]).reshape(-1, part.sampled.count)
    table = frame.scope.data.iloc[np.tile(frame.rows[rows], len(grid))].reset_index(drop=True)
    table[name] = grid.repeat(count).array
    moved = matrix.encode(Frame.whole(table, dict(frame.scope.memory))).reshape(len(grid), count, -1) / divisor
    return (weights[:, used] @ slopes).T, (np.nanmean(moved[..., used], axis=1) @ slopes).T


def level_regression(fit: Posterior, coefficient: Coefficient, name: str) -> Regression:
    naming = naming_of(coefficient)
    covariates = Covariates(fit, response_named(fit.design, naming.resp))
    column, codes = covariates[name], loading_of(fit.parts[0], coefficient)[0]
    codes = codes[fit.design.rows.observed[naming.resp].weights > 0]
    own = pd.Series(column.positions(column.values)[: len(codes)]).groupby(codes)
    if own.nunique().max() > 1 or column.values.isna().any():
        raise PhyloformulaError(
            f"`against` needs one value for each level of {coefficient.group}, which '{name}' lacks."
        )
    special = covariates.response.plan.predictors[naming.nlpar or naming.dpar or "mu"].special
    if name in covariates.names(node for kind, terms in special.items() for node in kind.variables(terms)):
        raise PhyloformulaError(f"'{name}' is in a special term, which has no line. Use conditional_effects('{name}').")
    grid, places = column.along(RESOLUTION), own.first().reindex(range(len(coefficient.levels))).to_numpy()
    shares, lines = zip(*(_population_share(part, coefficient, name, grid) for part in fit.parts), strict=True)
    draws, line = coefficient_draws(fit, [coefficient])[0] + np.concatenate(shares), np.concatenate(lines)
    is_modelled, along = not np.allclose(line, line[:, :1], atol=0), column.positions(grid)
    if not is_modelled:
        is_known = np.isfinite(draws[0]) & ~pd.isna(places)
        line = (
            draws[:, is_known]
            @ np.linalg.pinv(_basis(column, places[is_known], along)).T
            @ _basis(column, along, along).T
        )
    return Regression(column, places, draws, along, line, is_modelled)


def _basis(column: Covariate, places: np.ndarray, grid: np.ndarray) -> Floats:
    if column.levels is not None:
        return (places[:, None] == grid).astype(float)
    return np.column_stack([np.ones(len(places)), (places - grid[0]) / ((grid[-1] - grid[0]) or 1)])
