"""Integrates missing values out of the model that is sampled, and draws them afterwards."""

from dataclasses import replace

import numpy as np

from phyloformula.design.design import Design
from phyloformula.design.missing_predictors import join_missing_predictors
from phyloformula.ops import Floats, Values
from phyloformula.terms.imputation import Imputation


def integrating_gaps(design: Design, in_predictors: bool = True) -> Design:
    """Return the design without the parameters for missing values that its likelihoods can do without.

    Both give all other parameters the same posterior. With `in_predictors`, that includes values behind `mi(x)`.
    """
    likelihoods, joined = join_missing_predictors(design) if in_predictors else (design.likelihoods, [])
    own = [imputation for imputation in _imputations(design) if imputation.is_integrated]
    dropped = {parameter.key for imputation in [*own, *joined] for parameter in imputation.parameters}
    parameters = tuple(parameter for parameter in design.parameters if parameter.key not in dropped)
    if len(parameters) == len(design.parameters):
        return design
    return replace(design, likelihoods=likelihoods, parameters=parameters)


def _imputations(design: Design) -> list[Imputation]:
    return [response.imputation for response in design.responses if response.imputation]


def integrated_gaps(design: Design) -> list[Imputation]:
    """Return the imputations whose values `integrating_gaps` took out of this design."""
    keys = {parameter.key for parameter in design.parameters}
    return [imputation for imputation in _imputations(design) if len(imputation.rows) and imputation.key not in keys]


def draw_gaps(
    design: Design, values: Values, count: int, rng: np.random.Generator, sees_data: bool = True
) -> dict[str, Floats]:
    """Draw the values that were integrated out, by key, given `count` draws of the parameters and all effects."""
    wanted, state = integrated_gaps(design), design.state(design.rows, values)
    found: dict[str, Floats] = {}
    for likelihood in design.likelihoods:
        imputations = {i: one.imputation for i, one in enumerate(likelihood.responses) if one.imputation in wanted}
        if imputations:
            draw = likelihood.fill_gaps if sees_data else likelihood.simulate
            filled = draw(state, (count,), rng)
            columns = filled.reshape(count, -1, len(likelihood.responses))
            found |= {own.key: columns[:, own.rows, i] for i, own in imputations.items() if own}
    return found
