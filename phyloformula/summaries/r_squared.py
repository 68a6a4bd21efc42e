"""The share of variance that a model explains: in all, and at each level."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from phyloformula.columns.matrix import INTERCEPT
from phyloformula.design.design import Design
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError, warn
from phyloformula.ops import Floats, Indices
from phyloformula.posterior.estimates import PROBS, Estimator
from phyloformula.posterior.posterior import Posterior, require_same_rows
from phyloformula.posterior.selection import response_label, response_named
from phyloformula.prediction import quantities
from phyloformula.prediction.context import Chunk, PredictionRequest, chunks
from phyloformula.prediction.new_levels import are_alike
from phyloformula.prediction.posterior_draws import PredictionOptions, read_options
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block


def bayes_r2(
    fit: Posterior,
    newdata: Any = None,
    re_formula: Any = None,
    *,
    summary: bool = True,
    robust: bool = False,
    probs: Any = PROBS,
    hdi: bool = False,
    **options: Unpack[PredictionOptions],
) -> pd.DataFrame:
    """Return brms's Bayesian R²: in each draw, the variance of the means over itself plus that of the residuals.

    The row `R2` is conditional on the group effects that `re_formula` chooses. Without `re_formula`, a model with
    group effects also gets `R2_marginal`, which leaves them all out. Several responses add their names, as in `R2y`.
    Under `weights()`, a row counts as many times as its weight. See `posterior_epred` and `fitted` for the arguments.
    """
    estimator = Estimator(probs, robust, hdi)
    request, selection, rng = read_options(fit, newdata, re_formula, options, with_response=True)
    for response in (response_named(fit.design, name) for name in request.responses):
        if not _has_r2(response):
            raise PhyloformulaError(
                f"R² is not defined for {response_label(response)}, whose categories have no order."
            )
        if response.family.categories:
            warn(f"R² treats the categories of {response_label(response)} as consecutive numbers.")
    requests = {"": request}
    if re_formula is None and _has_group_effects(fit.design):
        requests["_marginal"] = request._replace(re_formula="NA")
    found = {f"R2{name}{suffix}": np.empty(len(selection.draws)) for name in request.responses for suffix in requests}
    for suffix, own_request in requests.items():
        for chunk in chunks(fit, own_request, selection, rng):
            for name, y, mean, weights in _means(chunk, request.responses):
                if len(y) < 2:
                    raise PhyloformulaError("R² compares variances over rows, so each response needs at least two.")
                explained = _variance(mean, weights)
                found[f"R2{name}{suffix}"][chunk.where] = explained / (explained + _variance(y - mean, weights))
    return estimator.table(np.column_stack(list(found.values()))[selection.order], list(found), summary)


def _has_group_effects(design: Design) -> bool:
    """Tell whether there are group effects. Beside `se()`, the levels of `fcor()` count as such."""
    return bool(design.blocks) or any(
        likelihood.residual_term and "se" in design.rows.observed[likelihood.responses[0].name].data
        for likelihood in design.likelihoods
    )


def _variance(values: Floats, weights: Floats | None) -> Floats:
    """Return the variance along the last axis."""
    if weights is None:
        return values.var(axis=-1)
    deviations = values - np.average(values, -1, weights, keepdims=True)
    return np.average(deviations**2, -1, weights)


def _has_r2(response: Response) -> bool:
    return not response.family.categories or (
        response.family.kind == "category" and sum(dpar.is_main for dpar in response.family.dpars) == 1
    )


def _means(chunk: Chunk, names: list[str]) -> Iterator[tuple[str, Floats, Floats, Floats | None]]:
    """Yield each response's name, its observed values that count, their means in each draw, and any weights."""
    for response, mean, categories in quantities.means(chunk, names):
        observed = chunk.state.observed[response.name]
        y, weights = observed.y, observed.data.get("weights")
        assert y is not None
        mean = np.broadcast_to(
            mean @ (np.arange(len(categories)) + response.family.first_code) if categories else mean,
            (chunk.size, len(y)),
        )
        counts = ~np.isnan(y) if weights is None else ~np.isnan(y) & (weights > 0)
        rows = slice(None) if counts.all() else counts
        yield response.name, y[rows], mean[:, rows], None if weights is None else weights[rows]


class VaryingCoefficient(NamedTuple):
    """One effect of a grouping: the coefficient of each group is `predicted + errors`."""

    naming: Naming
    errors: list[tuple[str, int, Indices]]  # block key, column, and each group's level in that block
    above: list[tuple[str, int, Indices]]  # the same for coarser groupings
    predictors: Floats  # (groups, population-level columns), with zeros for those that are not of this level
    special: list[int]  # positions of the predictor's other terms that are constant within groups
    rows: Indices  # one for each group

    def parts(self, chunk: Chunk) -> tuple[Floats, Floats]:
        """Return the groups' coefficients, up to a constant, and their errors."""
        values = chunk.state.values
        errors, above = (
            sum(values[key][:, levels, column] for key, column, levels in places)
            for places in (self.errors, self.above)
        )
        terms, encoded = chunk.context.design.predictors[self.naming].terms, chunk.context.rows.terms[self.naming]
        predicted = terms[0].contribute(self.predictors, values)
        predicted = predicted + sum(terms[i].contribute(encoded[i], values)[..., self.rows] for i in self.special)
        return predicted + above + errors, np.asarray(errors)


def r2_levels(fit: Posterior, *, resp: Any = None, ndraws: int | None = None) -> pd.DataFrame:
    """Return R² and the pooling factor for the data and for each group-level effect (Gelman & Pardoe 2006).

    A group's coefficient is its effect plus what is predicted of it. A predictor that is constant within groups
    counts at their level, and its interaction with `x` at the level of their slopes on `x`.

    Returns
    -------
    A row `data` and rows such as `site__Intercept`. `R2` is `1 - E var(errors) / E var(coefficients)`. `pooling`
    is `1 - var(E errors) / E var(errors)`: 0 where each group is estimated alone, and 1 where all are pooled.
    """
    request, selection, rng = read_options(fit, None, None, {"resp": resp, "ndraws": ndraws}, with_response=True)
    require_same_rows(fit)
    totals: dict[str, list[Any]] = {}
    weights_of: dict[str, Floats | None] = {}
    for label, size, (whole, errors), weights in _coefficients_and_errors(
        chunks(fit, request, selection, rng), request
    ):
        added: list[Any] = [
            _variance(whole, weights).mean() * size,
            _variance(errors, weights).sum(),
            errors.sum(axis=0),
        ]
        weights_of[label] = weights
        totals[label] = [
            old + new / len(selection.draws) for old, new in zip(totals.get(label, [0] * 3), added, strict=True)
        ]
    table = {
        label: [1 - spread / whole, 1 - _variance(mean, weights_of[label]) / spread]
        for label, (whole, spread, mean) in totals.items()
    }
    return pd.DataFrame.from_dict(table, orient="index", columns=["R2", "pooling"])


def _coefficients_and_errors(
    all_chunks: Iterator[Chunk], request: PredictionRequest
) -> Iterator[tuple[str, int, tuple[Floats, Floats], Floats | None]]:
    """Yield, for each chunk and level, its label, the number of draws, what varies and is unexplained, and weights."""
    context = None
    for chunk in all_chunks:
        if chunk.context is not context:
            context, levels = chunk.context, _levels(chunk, request)
            numeric = [name for name in request.responses if not response_named(context.design, name).family.categories]
        for name, y, mean, weights in _means(chunk, numeric):
            yield f"data_{name}" if name else "data", chunk.size, (y[None], y - mean), weights
        for label, level in levels.items():
            yield label, chunk.size, level.parts(chunk), None


def _levels(chunk: Chunk, request: PredictionRequest) -> dict[str, VaryingCoefficient]:
    design, levels = chunk.context.design, {}
    blocks = [block for block in design.blocks if len(block.spec.members) == 1]
    for block in blocks:
        for effect in block.columns:
            if effect[0].resp not in request.responses:
                continue
            peers = [peer for peer in blocks if effect in peer.columns]
            alike = [peer for peer in peers if peer is block or are_alike(block, peer, design.frame)]
            if alike[0] is block:
                label = f"{' + '.join(peer.name for peer in alike)}__{effect[0].name(coef=effect[1])}"
                levels[label] = _level(chunk, effect, alike, [peer for peer in peers if peer not in alike])
    return levels


def _column(design: Design, block: Block, effect: tuple[Naming, str]) -> tuple[int, Indices, Floats]:
    """Return the effect's column in the block, and each row's level and covariate."""
    column = block.columns.index(effect)
    loading = next(loading for loading in design.rows.loadings[block.key] if column in loading.columns)
    return column, loading.codes, loading.matrix[:, column - loading.columns.start]


def _level(chunk: Chunk, effect: tuple[Naming, str], alike: list[Block], others: list[Block]) -> VaryingCoefficient:
    design, (naming, coef) = chunk.context.design, effect
    _, codes, covariate = _column(design, alike[0], effect)
    # A group whose covariate is always zero has no slope to speak of.
    used = np.flatnonzero((covariate != 0) & (design.rows.observed[naming.resp].weights > 0))
    _, first, groups = np.unique(codes[used], return_index=True, return_inverse=True)
    rows = used[first]

    def is_constant(values: Floats) -> np.ndarray:
        """Tell whether values are constant within groups. Their first axis has the `used` rows."""
        return np.isclose(values, values[first][groups], rtol=1e-9, atol=1e-12 * np.abs(values).max(axis=0)).all(axis=0)

    def effects(blocks: list[Block]) -> list[tuple[str, int, Indices]]:
        columns = [(block.key, *_column(design, block, effect)[:2]) for block in blocks]
        return [(key, column, own[rows]) for key, column, own in columns if is_constant(own[used])]

    predictor, encoded = design.predictors[naming], design.rows.terms[naming]
    ratios = encoded[0][used] / covariate[used, None]
    has_covariate = [
        coef == INTERCEPT or {*coef.split(":")} <= {*name.split(":")} for name in predictor.population.names
    ]
    special = [
        i
        for i, term in enumerate(predictor.terms)
        if i and coef == INTERCEPT
        if np.ndim(share := term.contribute(encoded[i], chunk.state.values)) and is_constant(share.T).all()
    ]
    predictors = ratios[first] * (is_constant(ratios) & np.array(has_covariate, bool))
    return VaryingCoefficient(naming, effects(alike), effects(others), predictors, special, rows)
