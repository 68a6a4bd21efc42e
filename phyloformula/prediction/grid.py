"""Reference grids: made-up rows at which a model is shown, for marginal means and conditional effects."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.design.design import Design
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.design.response import Response
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Floats
from phyloformula.posterior.posterior import Posterior
from phyloformula.prediction.covariates import Covariates
from phyloformula.prediction.residual_prediction import as_unrelated
from phyloformula.terms.base import Term

MOST_ROWS = 1_000_000
UNUSED_LABEL = 10**12  # a number, since the column may also be a standard error


def crossed(values: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Return a row for each combination of the values. The last column changes fastest."""
    shape = [len(series) for series in values.values()]
    limits.refuse_above(MOST_ROWS, math.prod(shape), "Rows in the grid", "Hold some predictors at one value.")
    places = np.indices(shape).reshape(len(shape), math.prod(shape))
    columns = {name: series.iloc[place].array for (name, series), place in zip(values.items(), places, strict=True)}
    return pd.DataFrame(columns, range(math.prod(shape)))


def complete_grid(covariates: Covariates, settings: pd.DataFrame) -> pd.DataFrame:
    """Add the columns that `settings` lacks: predictors at their typical values, and all else as in a fitted row."""
    grid = covariates.table.iloc[np.zeros(len(settings), int)].reset_index(drop=True)
    for name, value in covariates.held.items():
        grid[name] = value
    # Each row is a unit of its own, since rows that shared one would share its true value.
    units = [*covariates.auxiliary, *(name for name in covariates.addition_columns() if name in covariates.groupings)]
    for latent in covariates.latents:
        labels, selectors = map(covariates.names, latent.unit_variables)
        units += labels
        for name in selectors:
            grid[name] = latent.frame.scope.data[name].iloc[latent.frame.rows[0]]
    for name in set(units) - set(covariates.held):
        grid[name] = UNUSED_LABEL + np.arange(len(grid))
    for name in settings:
        grid[name] = settings[name].array
    # Without its column, a group that is included stands for one new level.
    subset = covariates.names(filter(None, [covariates.response.plan.subset]))
    return grid.drop(columns=set(covariates.groupings) - {*settings, *covariates.held, *subset, *units})


@dataclass(frozen=True)
class _WithoutNeighbours(Likelihood):
    """Rows of a time series whose earlier rows are unknown, and so have its stationary variance."""

    terms: Sequence[Term]

    def simulate(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        (response,) = self.responses
        mean = response.given(state.observed[response.name], state.linear, state.values)[MAIN]
        ratio = math.prod(term.variance_ratio(state.values) for term in self.terms)
        return mean + np.sqrt(ratio) * (super().simulate(state, draws, rng) - mean)


def _with_separate_rows(design: Design, response: Response) -> Likelihood:
    """Return the likelihood of a response whose terms no longer relate rows."""
    plans = {
        name: replace(plan, special={kind: terms for kind, terms in plan.special.items() if not kind.relates_rows})
        for name, plan in response.plan.predictors.items()
    }
    predictors = {
        name: replace(predictor, special=tuple(term for term in predictor.special if not term.relates_rows))
        for name, predictor in response.predictors.items()
    }
    # A made-up row has no place in a matrix of sampling errors either.
    additions = tuple(addition for addition in response.additions if "cov" not in addition.arguments)
    separate = replace(
        response, plan=replace(response.plan, predictors=plans), predictors=predictors, additions=additions
    )
    removed = [term for predictor in response.predictors.values() for term in predictor.special if term.relates_rows]
    plain = _WithoutNeighbours((separate,), removed) if removed else Likelihood((separate,))
    return as_unrelated(design.likelihood_for(response), separate) or plain


def _design_for_grids(design: Design, keys: Collection[str] | None) -> Design:
    likelihoods = tuple(_with_separate_rows(design, response) for response in design.responses)
    exact = {latent: latent.without_error() for latent in design.latents.values()}
    return replace(
        design,
        responses=tuple(likelihood.responses[0] for likelihood in likelihoods),
        likelihoods=likelihoods,
        blocks=tuple(block for block in design.blocks if keys is None or block.key in keys),
        latents={term: exact[latent] for term, latent in design.latents.items()},
    )


@dataclass(frozen=True, eq=False, repr=False)
class OnGrid(Posterior):
    """A fit as it applies to a grid, whose rows have no neighbours in time or on a tree, and no measurement error."""

    pooled: tuple[Posterior, ...]

    @classmethod
    def of(cls, fit: Posterior, keys: Collection[str] | None = None) -> "OnGrid":
        """`keys` are those of the only blocks to keep."""
        parts = tuple(Posterior(_design_for_grids(part.design, keys), part.sampled) for part in fit.parts)
        return cls(parts[0].design, fit.sampled, parts)

    @property
    def parts(self) -> Sequence[Posterior]:
        return self.pooled
