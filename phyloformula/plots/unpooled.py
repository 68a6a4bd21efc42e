"""Each level's coefficients from its own rows alone: by maximum likelihood, with all else at its posterior mean."""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from phyloformula.design.likelihood import Likelihood, State
from phyloformula.ops import Floats, Indices
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import response_named
from phyloformula.priors.parameter import Naming
from phyloformula.summaries.group_effects import Coefficient

# Coefficients are measured in their posterior standard deviations, in which these are small.
DIFFERENCE, SETTLED, FLAT = 1e-2, 1e-4, 1e-5
STEPS, HALVINGS = 40, 12

type Objective = Callable[[Floats], Floats]  # (levels, coefficients) -> (levels,)


def naming_of(coefficient: Coefficient) -> Naming:
    assert coefficient.block is not None
    return coefficient.block.columns[coefficient.column][0]


def loading_of(part: Posterior, coefficient: Coefficient) -> tuple[Indices, Floats]:
    """Return each row's level, and what the coefficient is multiplied by there."""
    assert coefficient.block is not None
    loadings = part.design.rows.loadings[coefficient.block.key]
    loading = next(loading for loading in loadings if coefficient.column in loading.columns)
    return loading.codes, loading.matrix[:, loading.columns.index(coefficient.column)]


def _mean_state(part: Posterior, draws: Indices) -> State:
    design = part.design
    linear: dict[Any, Floats] = {}
    values: dict[Any, Floats] = {}
    for where, chunk in part.sampled.chunks(draws, len(design.frame)):
        state, share = design.state(design.rows, chunk), len(draws[where]) / len(draws)
        for totals, arrays in ((linear, state.linear), (values, chunk)):
            for key, array in arrays.items():
                totals[key] = totals.get(key, 0) + share * np.atleast_2d(array).mean(axis=0, keepdims=True)
    return State(design.rows.observed, linear, values)


def _derivatives(objective: Objective, at: Floats) -> tuple[Floats, Floats]:
    """Return the gradient and the negative Hessian, by central differences."""
    steps = DIFFERENCE * np.eye(at.shape[1])
    gradient = np.column_stack([objective(at + step) - objective(at - step) for step in steps]) / (2 * DIFFERENCE)
    curvature = np.empty((*at.shape, at.shape[1]))
    for i, j in combinations_with_replacement(range(at.shape[1]), 2):
        corners = sum(a * b * objective(at + a * steps[i] + b * steps[j]) for a in (1, -1) for b in (1, -1))
        curvature[:, i, j] = curvature[:, j, i] = -corners / (2 * DIFFERENCE) ** 2
    return np.nan_to_num(gradient, posinf=0, neginf=0), np.nan_to_num(curvature, posinf=0, neginf=0)


def _maximise(objective: Objective, shape: tuple[int, int]) -> Floats:
    """Run Newton's method for all levels at once. Without a maximum, one coefficient is infinite and several NaN."""
    at = np.zeros(shape)
    for _ in range(STEPS):
        gradient, curvature = _derivatives(objective, at)
        sizes, directions = np.linalg.eigh(curvature)
        along = np.einsum("lij,li->lj", directions, gradient) / np.abs(sizes).clip(FLAT)
        step, before = np.einsum("lij,lj->li", directions, along), objective(at)
        step /= np.maximum(1, np.abs(step).max(axis=1, keepdims=True) / (2 + np.abs(at).max(axis=1, keepdims=True)))
        for _ in range(HALVINGS):
            if not (is_worse := ~(objective(at + step) >= before - 1e-9)).any():
                break
            step[is_worse] /= 2
        at += np.where(is_worse[:, None], 0, step)
        if not ((np.abs(step).max(axis=1) > SETTLED) & ~is_worse & (np.abs(sizes).min(axis=1) > FLAT)).any():
            break
    beyond = np.where(np.abs(at) > 1, np.copysign(np.inf, at), np.nan) if shape[1] == 1 else np.nan
    return np.where(sizes[:, :1] > 10 * FLAT, at, beyond)


def unpooled_effects(part: Posterior, draws: Indices, coefficients: Sequence[Coefficient], scales: Floats) -> Floats:
    """Return effects of shape (levels, coefficients), for one group's coefficients in one predictor."""
    state, naming, count = _mean_state(part, draws), naming_of(coefficients[0]), len(coefficients[0].levels)
    likelihood = Likelihood((response_named(part.design, naming.resp),))
    loadings = [loading_of(part, coefficient) for coefficient in coefficients]
    codes, matrix = loadings[0][0], np.column_stack([column for _, column in loadings]) * scales

    def log_likelihood(shift: Floats) -> Floats:
        moved = state.linear[naming] + (matrix * shift[codes]).sum(axis=1)
        own = State(state.observed, {**state.linear, naming: moved}, state.values)
        return np.bincount(codes, np.ravel(likelihood.log_density(likelihood.outcome(own), own)), count)

    with np.errstate(all="ignore"):
        shifts = _maximise(log_likelihood, (count, len(coefficients))) * scales
    pooled = [
        state.values[coefficient.block.key][0, :, coefficient.column]
        for coefficient in coefficients
        if coefficient.block
    ]
    return shifts + np.column_stack(pooled)
