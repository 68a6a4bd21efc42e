"""A meta-analysis's known sampling errors, and the true effects of new studies, which are free of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phyloformula.design.missing import ERRORS
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError
from phyloformula.latent.related import has_known_residuals, is_sampling_error
from phyloformula.ops import Floats
from phyloformula.posterior.arguments import require_flags
from phyloformula.posterior.estimates import PROBS
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import generator, response_label, response_named, select_draws, select_responses
from phyloformula.prediction.context import PredictionRequest, chunks
from phyloformula.prediction.grid import OnGrid, crossed
from phyloformula.prediction.marginal_means import Estimates, Terms, reference_grids
from phyloformula.priors.parameter import Naming

# A summary draws this many new studies in all, so that the interval's ends do not depend on the seed.
SIMULATED = 40_000


class TrueEffects(NamedTuple):
    """Draws with a column for each row of `cells`."""

    cells: pd.DataFrame
    means: Floats  # with no group effects
    new: Floats


def sampling_variances(part: Posterior, response: Response) -> Floats:
    """Return the known variance of each of the response's rows, however the formula gives it; else zeros."""
    design, observed = part.design, part.design.rows.observed[response.name]
    constants = part.sampled.at(np.arange(1), with_effects=False)
    variances = np.zeros(len(observed.frame)) + observed.data.get("se", 0) ** 2 + observed.data.get(ERRORS, 0) ** 2
    for block in design.blocks:
        if not is_sampling_error(design, block):
            continue
        for loading in design.rows.loadings[block.key]:
            if loading.naming.resp != response.name:
                continue
            scaled = loading.matrix @ block.factor(constants)[0, list(loading.columns)]
            variances += (scaled**2).sum(axis=1) * block.covariance.variances({})[loading.codes]
    if has_known_residuals(design, response) and (term := design.likelihood_for(response).residual_term):
        sigma = part.columns[Naming(response.name).name("sigma")][0]
        variances += sigma**2 * term.covariance.variances({})[term.codes]
    return variances


def meta_analysed(fit: Posterior, resp: Any) -> list[str]:
    """Return the names of the chosen responses; by default, of all that have known sampling errors."""
    part, names = fit.parts[0], select_responses(fit.design, resp)
    found = [name for name in names if sampling_variances(part, response_named(part.design, name)).any()]
    if not found or (resp is not None and found != names):
        label = response_label(response_named(fit.design, next(name for name in names if name not in found)))
        raise PhyloformulaError(
            f"{label} has no known sampling errors, so this is no meta-analysis. Give them as in `{label} | se(s, "
            "sigma = TRUE) ~ ...`. For other models, use variance_shares() or predict(allow_new_levels=True)."
        )
    return found


def one_meta_analysed(fit: Posterior, resp: Any) -> Response:
    first, *others = meta_analysed(fit, resp)
    if others:
        raise PhyloformulaError(f"The model has several responses. Choose one, as in resp='{first}'.")
    return response_named(fit.design, first)


def prediction_interval(
    fit: Posterior,
    terms: Terms = None,
    at: Mapping[str, Any] | None = None,
    *,
    resp: str | None = None,
    summary: bool = True,
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    hdi: bool = False,
    seed: Any = 0,
) -> pd.DataFrame:
    """Return where the true effect of a new study is likely to lie, with all heterogeneity and no sampling error.

    Parameters
    ----------
    terms
        Moderators, for each level of which there is a row. The others are held or averaged as in `marginal_means`.
    at
        Values of moderators, as in `marginal_means`; or levels of groups, as in `{"species": ["Parus_major"]}`, for a
        new study of those. A species without data is predicted from its relatives. Any other group is new.
    resp
        The response, if several have known sampling errors.
    summary, robust, probs, hdi
        As in `fixef`.
    seed
        The same seed gives the same random numbers.

    Returns
    -------
    DataFrame
        Indexed by the levels, or by `overall`. `P(<0)` and `P(>0)` are the shares of true effects with each sign.
    """
    require_flags(summary=summary)
    repeats = math.ceil(SIMULATED / fit.sampled.count) if summary else 1
    cells, _, new = true_effects(fit, one_meta_analysed(fit, resp), terms, at, repeats, generator(seed))
    return Estimates(cells, new).table({"summary": summary, "robust": robust, "probs": probs, "hdi": hdi}, reference=0)


def true_effects(
    fit: Posterior, response: Response, terms: Terms, at: Any, repeats: int, rng: np.random.Generator
) -> TrueEffects:
    """Draw new studies' true effects: a cell's marginal mean, plus a new study's deviation at one of its rows."""
    blocks = [block for block in fit.design.blocks if not is_sampling_error(fit.design, block)]
    columns = {block.key: {node.text for member in block.spec.members for node in member} for block in blocks}
    (plain,) = reference_grids(fit, terms, None, None, response_label(response))[1]
    groupings = set().union(*columns.values()) - set(plain.covariates.predictors)
    given = at if isinstance(at, Mapping) else {}
    levels = {name: pd.Series(np.atleast_1d(value)) for name, value in given.items() if name in groupings}
    at = {name: value for name, value in given.items() if name not in levels} if levels else at
    (grid,) = reference_grids(fit, terms, None, at, response_label(response))[1]
    rows, cells = grid.rows.drop(columns=list(levels), errors="ignore"), grid.cells
    if levels:
        rows, cells = (crossed(levels).merge(table, how="cross") for table in (rows, cells))
        # Only the groups that are named must be known, so they are checked by themselves.
        named = OnGrid.of(fit, [key for key, own in columns.items() if own <= set(levels)])
        next(chunks(named, PredictionRequest([response.name], newdata=rows), select_draws(fit, 1), rng))
    on_grid, shape = OnGrid.of(fit, list(columns)), (fit.sampled.count, len(cells), -1)
    means = _draw(fit, on_grid, PredictionRequest([response.name], False, rows, "NA"), rng).reshape(shape)
    centres, new = means.mean(axis=2), []
    for _ in range(repeats):
        deviations = (
            _draw(fit, on_grid, PredictionRequest([response.name], False, rows, None, True), rng).reshape(shape) - means
        )
        new.append(centres + deviations[np.arange(len(means)), :, rng.integers(means.shape[2], size=len(means))])
    return TrueEffects(cells, centres, np.concatenate(new))


def _draw(fit: Posterior, on_grid: Posterior, request: PredictionRequest, rng: np.random.Generator) -> Floats:
    """Return the rows' means or, if the request allows new levels, their true effects: (draws, rows)."""
    (name,), found = request.responses, []
    for part, bare in zip(fit.parts, on_grid.parts, strict=True):
        fitted, response = response_named(part.design, name), response_named(bare.design, name)
        term = part.design.likelihood_for(fitted).residual_term
        has_residual = not has_known_residuals(part.design, fitted) and fitted.fixed.get("sigma") != 0
        for chunk in chunks(bare, request, select_draws(part), rng):
            (observed, linear, values), shape = chunk.state, (chunk.size, len(request.newdata))
            given = response.given(observed[name], linear, values)
            if term is not None:
                typical = term.covariance.variances(values).mean(axis=-1, keepdims=True)
                given = given.with_value("sigma", given["sigma"] * np.sqrt(typical))
            # The family alone, without the addition that adds the sampling error.
            is_random = has_residual and request.allow_new_levels
            drawn = response.family.simulate(given, shape, chunk.rng) if is_random else response.family.mean(given)
            found.append(np.broadcast_to(drawn, shape))
    return np.concatenate(found)
