"""Refuses models whose posterior has a spike of infinite mass where the residuals vanish.

Suppose that rows of total weight `N` can be fitted exactly, by `r` independent coefficients and effects. With those
integrated out, the likelihood grows as `sigma^(r - N)` near zero, which few priors outweigh. That happens with weights
above 1 beside an effect for each row, with a species' value repeated on several rows, and with a response that its
predictors determine.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from phyloformula.design.correlated import Correlated
from phyloformula.design.design import Design
from phyloformula.design.residual_term import shared_anchors
from phyloformula.design.response import Response
from phyloformula.design.separation import null_space
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Floats, Indices
from phyloformula.priors.distributions import CONSTANT, Distribution
from phyloformula.terms.groups import Block

ROUND_OFF = 1e-13  # of the response's size
HEAVY_TAILED = ("flat", "student_t", "cauchy")


class _Rows(NamedTuple):
    """The rows whose density has no bound as sigma goes to 0."""

    places: Indices
    y: Floats  # on the link scale, less any offset
    weights: Floats
    columns: Floats  # of the population-level coefficients that may take any value


def refuse_exact_fits(design: Design) -> None:
    for response in design.responses:
        dpars = [dpar.name for dpar in response.family.dpars]
        # An exgaussian's `beta` would have to vanish too.
        if MAIN in response.predictors and "sigma" in dpars and "beta" not in dpars:
            for places, tolerated in _vanishing_sigmas(design, response):
                if (rows := _exact_rows(design, response, places)) is not None:
                    _refuse_spike(design, response, rows, tolerated)
    for likelihood in design.likelihoods:
        if isinstance(likelihood, Correlated):
            _refuse_dependent_responses(design, likelihood)


def _power_at_zero(prior: Distribution) -> float:
    """Return `p` such that the prior's mass below a small `s` is in proportion to `s^p`."""
    if prior.lb > 0 or prior.name in (CONSTANT, "lognormal", "inv_gamma", "inv_chi_square", "scaled_inv_chi_square"):
        return np.inf
    if prior.name in ("gamma", "weibull", "beta", "chi_square"):
        return prior.arguments[0] / (2 if prior.name == "chi_square" else 1)
    return {"jeffreys": 0.0, "rayleigh": 2.0}.get(prior.name, 1.0)


def _vanishing_sigmas(design: Design, response: Response) -> Iterator[tuple[np.ndarray, float]]:
    """Yield masks of rows whose sigma can go to 0 together, each with the power of 1 / sigma that is too much."""
    everywhere = np.ones(len(design.rows.observed[response.name].frame), bool)
    if "sigma" in response.own:
        for prior in design.priors.by_key[response.own["sigma"].key]:
            yield everywhere, max(_power_at_zero(prior), 1e-6)
    elif "sigma" in response.predictors and response.family.link("sigma") == "log":
        predictor = response.predictors["sigma"]
        priors = [
            prior
            for parameter in predictor.population.parameters
            for prior in design.priors.by_key.get(parameter.key, ())
        ]
        if priors and all(prior.name in HEAVY_TAILED and np.isinf([prior.lb, prior.ub]).all() for prior in priors):
            columns = design.rows.terms[predictor.naming][0]
            cells = np.unique(columns, axis=0, return_inverse=True)[1].ravel()
            if cells.max() < len(priors):  # each cell of factors has a sigma of its own
                yield from ((cells == cell, 1e-6) for cell in range(cells.max() + 1))
            elif predictor.population.is_centered:
                yield everywhere, 1e-6


def _exact_rows(design: Design, response: Response, is_used: np.ndarray) -> _Rows | None:
    observed, predictor = design.rows.observed[response.name], response.predictors[MAIN]
    assert observed.y is not None
    y, weights = response.family.on_link_scale(observed.y), observed.data.get("weights", np.ones(len(is_used)))
    if y is None:
        return None
    is_used = is_used & (weights > 0) & np.isfinite(y) & ((observed.y != 0) | (response.family.support.lb != 0))
    # Rows with an error of their own, or that are only bounded, have a bounded density.
    for name in ("se", "measurement_error", "cens"):
        is_used = is_used & (observed.data.get(name, 0) == 0)
    encoded = design.rows.terms[predictor.naming]
    y = y - sum(term.contribute(data, {}) for term, data in zip(predictor.terms, encoded, strict=True) if term.is_known)
    slopes = design.priors.by_key.get(predictor.naming.name("b"), ())
    columns = encoded[0][:, [k for k, prior in enumerate(slopes) if _has_no_bounds(prior)]]
    if any(map(_has_no_bounds, design.priors.by_key.get(predictor.naming.name("Intercept"), ()))):
        columns = np.column_stack([np.ones(len(y)), columns - columns.mean(axis=0)])
    places = np.flatnonzero(is_used)
    return _Rows(places, y[places], weights[places], columns[places]) if len(places) else None


def _has_no_bounds(prior: Distribution) -> bool:
    return prior.name != CONSTANT and bool(np.isinf([prior.lb, prior.ub]).all())


def _refuse_spike(design: Design, response: Response, rows: _Rows, tolerated: float) -> None:
    predictor = response.predictors[MAIN]
    blocks = [block for block in design.blocks if any(naming == predictor.naming for naming, _ in block.columns)]
    for block in [None, *(block for block in blocks if len(block.spec.members) == 1)]:
        rank = _rank_if_exact(design, response, rows, block)
        if rank is None:
            continue
        # The other terms must vanish with sigma, or fit rows too. Either takes up to one power of it each.
        others = sum(len(other.columns) for other in blocks if other is not block)
        others += sum(len(parameter.elements) for term in predictor.special for parameter in term.parameters)
        others += len(predictor.population.names) + predictor.population.is_centered - rows.columns.shape[1]
        if rows.weights.sum() - min(rank + others, len(rows.y)) >= tolerated * (1 - 1e-9):
            raise _spike_refusal(response, block, rows, is_saturated=rank == len(rows.y))


def _rank_if_exact(design: Design, response: Response, rows: _Rows, block: Block | None) -> int | None:
    """Return how many independent coefficients and effects of one block fit the rows, if they do so exactly."""
    table, codes = np.column_stack([rows.y, rows.columns]), np.zeros(len(rows.y), np.int64)
    effects = np.zeros((len(rows.y), 0))
    if block is not None:
        if any(prior.arguments == (0,) for prior in design.priors.by_key[block.sd.key]):
            return None
        loadings = [
            loading for loading in design.rows.loadings[block.key] if loading.naming == response.predictors[MAIN].naming
        ]
        codes = shared_anchors(block.covariance)[loadings[0].codes[rows.places]]
        effects = np.hstack([loading.matrix[rows.places] for loading in loadings]) * (codes > 0)[:, None]
    # Some rows of the fullest levels nearly always settle it.
    few = np.lexsort((codes, -np.bincount(codes)[codes]))[: 500 + 2 * table.shape[1]]
    if len(few) < len(table) and _exact_rank(table[few], effects[few], codes[few], table) is None:
        return None
    return _exact_rank(table, effects, codes, table)


def _exact_rank(table: Floats, effects: Floats, codes: Indices, whole: Floats) -> int | None:
    """Regress the first column on the others and on the effects. Round-off is judged by the `whole` table."""
    (left, rank), sizes = _within_levels(table, effects, codes), np.abs(whole).max(axis=0).clip(1e-300)
    residual, columns = np.hsplit(left / sizes, [1])
    if columns.size:
        vectors, values, _ = np.linalg.svd(columns, full_matrices=False)
        basis = vectors[:, values > 100 * ROUND_OFF * np.sqrt(len(columns))]
        residual, rank = residual - basis @ (basis.T @ residual), rank + basis.shape[1]
    return rank if np.abs(residual).max() < ROUND_OFF else None


def _within_levels(left: Floats, effects: Floats, codes: Indices) -> tuple[Floats, int]:
    """Regress columns on the effects' within each level. Return the residuals and the number of coefficients."""
    both, rank = np.column_stack([effects, left]), 0
    for own in effects.T:
        effect, both = both[:, 0], both[:, 1:]
        squares = np.bincount(codes, effect**2)
        is_new = squares > 1e-20 * np.bincount(codes, own**2)
        products = np.column_stack([np.bincount(codes, effect * column) for column in both.T])
        both = both - effect[:, None] * (products / np.where(is_new, squares, np.inf)[:, None])[codes]
        rank += int(is_new.sum())
    return both, rank


def _spike_refusal(response: Response, block: Block | None, rows: _Rows, is_saturated: bool) -> PhyloformulaError:
    y, term = response.plan.spec.variable, "the population-level terms" if block is None else f"({block.spec.node})"
    fault = "so the density grows without bound as sigma goes to 0, and the posterior does not exist"
    if is_saturated and (rows.weights > 1).any():
        return PhyloformulaError(
            f"The weights count {len(rows.y):,} rows of {y} as {rows.weights.sum():,.1f} observations, and {term} can "
            f"fit each row exactly, {fault}. A weight of 2 means that the same value was seen twice. For rows that "
            "are means of n measurements, drop weights() and add `sigma ~ offset(-log(n) / 2)` to bf(). Or rescale "
            "the weights above 0 so that they average 1."
        )
    if block is not None:
        return PhyloformulaError(
            f"{y} varies no more within the levels of {block.name} than {term} and the predictors fit exactly, "
            f"{fault}. Usually one value was copied to several rows, or to tips with no branch between them: keep "
            "one row for each."
        )
    cause = "is constant" if np.ptp(rows.y) == 0 else "is an exact function of its predictors"
    where = f" in {len(rows.y):,} rows that share a sigma" if "sigma" in response.predictors else ""
    return PhyloformulaError(
        f"{y} {cause}{where}, {fault}. Check the data, and remove any predictor that was computed from {y}."
    )


def _refuse_dependent_responses(design: Design, likelihood: Correlated) -> None:
    """Refuse responses such as shares that sum to 1, whose posterior has a spike at singular correlations."""
    observed = [design.rows.observed[response.name] for response in likelihood.responses]
    predictors = [response.predictors.get(MAIN) for response in likelihood.responses]
    if any(np.any(rows.data.get("measurement_error", 0)) for rows in observed) or not all(
        predictor is not None and predictor.population.is_centered for predictor in predictors
    ):
        return
    y = np.column_stack([np.asarray(rows.y) for rows in observed])
    used = sum(len(predictor.population.names) for predictor in predictors if predictor is not None)
    if np.isnan(y).any() or len(y) <= 2 * y.shape[1] + used:
        return
    dependent = null_space((y - y.mean(axis=0)) / y.std(axis=0).clip(1e-300))
    if names := [
        response.name for response, row in zip(likelihood.responses, dependent, strict=True) if abs(row).sum() > 1e-6
    ]:
        raise PhyloformulaError(
            f"The responses {listing(names)} are exact linear functions of each other, as shares that sum to 1 are, "
            "so with correlated residuals the posterior does not exist. Leave one of them out."
        )
