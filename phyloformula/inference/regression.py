"""Ordinary linear regression needs its rows only once: after a QR decomposition, a gradient costs nothing."""

import numpy as np

from phyloformula import ops
from phyloformula.design.design import Design
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.latent.planning import starting_state
from phyloformula.ops import Array
from phyloformula.priors.parameter import Naming


def condensed_log_likelihood(design: Design, likelihood: Likelihood, state: State) -> Array | None:
    """Return the log-likelihood, if it is normal with one variance and population-level terms only."""
    form = likelihood.normal_form(state)
    if form is None or len(form.target) != 1:
        return None
    (naming, target), (precision,) = *form.target.items(), form.precision.values()
    predictor = design.predictors[naming]
    has_groups = any(naming == column for block in design.blocks for column, _ in block.columns)
    if has_groups or predictor.special or ops.is_symbolic(target) or not predictor.population.names:
        return None
    if len(target) < 2 or (precision.type.shape if ops.is_symbolic(precision) else precision.shape) != (1,):
        return None
    columns = design.rows.terms[naming][0]
    means, level = columns.mean(axis=0), target.mean()
    triangle = np.linalg.qr(np.column_stack([columns - means, target - level]), mode="r")
    # The predictor is affine in the columns, so its mean is its value at their means.
    mean_error = predictor.population.contribute(means[None], state.values) - level
    errors = ops.apply_matrix(triangle[:, :-1], state.values[naming.name("b")]) - triangle[:, -1]
    squares = ops.square(errors).sum() + len(target) * ops.square(mean_error)
    return (len(target) * ops.log(precision) - precision * squares) / 2 + _constant(design, likelihood, naming)


def _constant(design: Design, likelihood: Likelihood, naming: Naming) -> float:
    """Return the terms that no parameter enters, such as a lognormal's Jacobian, from rows that are fitted exactly."""
    state = starting_state(design)
    form = likelihood.normal_form(state)
    assert form is not None
    peaks = likelihood.pointwise(likelihood.outcome(state), state._replace(linear={**state.linear, **form.target}))
    return float(np.sum(peaks - np.log(form.precision[naming, naming]) / 2))
