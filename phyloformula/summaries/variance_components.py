"""How much each group term, and the residuals, make one response vary on its link scale."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from phyloformula.design.residual_term import Fcor
from phyloformula.design.response import Response
from phyloformula.families.categorical import Categorical
from phyloformula.formula.spec import MAIN
from phyloformula.latent.related import has_known_residuals, is_sampling_error
from phyloformula.ops import Floats, Indices, Values
from phyloformula.posterior.covariances import (
    has_tree,
    related_variances,
    unrelated_variances,
)
from phyloformula.posterior.posterior import Posterior, training_states
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block, Loading

RESIDUAL = "residual"
CHUNK_NUMBERS = 2**16

type Moments = Callable[[Values], Floats]  # the mean over rows of z z' times the level's variance


class Undefined(Exception):
    """There is no accepted definition. The message is a clause that says why."""


def _by_draw(part: Posterior, size: int, compute: Callable[[Values], Floats]) -> Floats:
    """Compute a number from each draw of the parameters, in chunks that allow for `size` numbers a draw."""
    stored, count = part.sampled.stored, part.sampled.count
    keys = [parameter.key for parameter in part.design.parameters if parameter.key in stored]
    chunks = np.array_split(np.arange(count), min(count, 1 + count * size // CHUNK_NUMBERS))
    return np.concatenate(
        [np.broadcast_to(compute({key: stored[key][draws] for key in keys}), len(draws)) for draws in chunks]
    )


def _level_products(loading: Loading, shares: Floats) -> tuple[Indices, Floats]:
    """Return the levels that the rows have, and what each adds to the sum of `z z'` times each row's share."""
    levels, codes = np.unique(loading.codes, return_inverse=True)
    products = np.zeros((len(levels), loading.matrix.shape[1], loading.matrix.shape[1]))
    np.add.at(products, codes, loading.matrix[:, :, None] * loading.matrix[:, None, :] * shares[:, None, None])
    return levels, products


def _one_membership(block: Block, loading: Loading, shares: Floats, variances_of: Any) -> Moments:
    levels, products = _level_products(loading, shares)
    variances = variances_of(block.covariance, levels)
    if block.covariance.parameters:
        return lambda values: np.tensordot(variances(values), products, 1)
    fixed = np.tensordot(variances({}), products, 1)
    return lambda values: fixed


def _several_memberships(block: Block, loadings: list[Loading], shares: Floats) -> Moments:
    """Return the moments under `mm()`, where a row's memberships covary as their levels do."""
    if block.covariance.parameters or not block.has_one_factor:
        raise Undefined(f"mm() is counted only under one fixed covariance, which {block.name} lacks")
    matrix = block.covariance.dense({}) if block.covariance.is_related else None
    stem, total = 0 if matrix is None else max(0.0, matrix.min()), np.zeros(())
    for one, other in itertools.product(loadings, repeat=2):
        shared = one.codes == other.codes if matrix is None else matrix[one.codes, other.codes] - stem
        total = total + one.matrix.T * (shared * shares) @ other.matrix
    return lambda values: total


def _block_variance(part: Posterior, block: Block, naming: Naming, variances_of: Any) -> Floats:
    """Return the mean over rows of `z' Sigma z` times the level's variance; for slopes, see Johnson (2014)."""
    members = len(block.spec.members)
    own = [loading for loading in part.design.rows.loadings[block.key] if loading.naming == naming]
    columns = [column for loading in own[::members] for column in loading.columns]
    loadings = [
        own[i]._replace(matrix=np.hstack([loading.matrix for loading in own[i::members]])) for i in range(members)
    ]
    weights = part.design.rows.observed[naming.resp].weights
    loadings = [
        loading._replace(codes=loading.codes[weights > 0], matrix=loading.matrix[weights > 0]) for loading in loadings
    ]
    shares = weights[weights > 0] / weights.sum()
    strata = block.strata.codes if block.strata else np.zeros(len(block.levels), int)
    moments = {
        stratum: _one_membership(block, loadings[0], shares * (strata[loadings[0].codes] == stratum), variances_of)
        if members == 1
        else _several_memberships(block, loadings, shares)
        for stratum in np.unique(strata).tolist()
    }

    def compute(values: Values) -> Floats:
        factors = {stratum: block.factor(values, stratum)[..., columns, :] for stratum in moments}
        total = np.sum([factor @ factor.mT * moments[key](values) for key, factor in factors.items()], axis=(0, -2, -1))
        if block.tails is None:
            return total
        df = values[block.tails.parameters[0].key][..., 0]
        return np.divide(total * df, df - 2, out=np.full(len(df), np.inf), where=df > 2)

    size = len(block.columns) ** 2 + (len(block.levels) if block.covariance.parameters else 0)
    return _by_draw(part, size, compute)


def _residual_variance(part: Posterior, response: Response, scale: Callable[[Values], Floats] | None = None) -> Floats:
    """Return the mean over rows of the family's variance, times each row's `scale` if there is one."""
    design = part.design
    observed, first = design.rows.observed[response.name], part.sampled.at(np.arange(1), with_effects=False)

    def mean_over_rows(linear: Mapping[Naming, Floats], values: Values) -> Floats:
        given = response.given(observed, linear, values)
        variance = response.distribution.latent_variance(given)
        if variance is None:
            raise Undefined(
                f"the family {response.family.name} has no accepted residual variance on the link scale in this "
                f"model (link {response.family.link()}). fit.var_corr() has the standard deviations"
            )
        return given.mean_over_rows(np.atleast_2d(variance if scale is None else variance * scale(values)))[:, 0]

    # Most families' variance does not depend on the main predictor. If no other has a formula, no effects are needed.
    if {*response.predictors, *response.nonlinear.formulas} == {MAIN}:
        namings = design.state(design.rows, first).linear
        low, high = (dict.fromkeys(namings, np.full(1, at)) for at in (1.0, 2.0))
        if np.array_equal(mean_over_rows(low, first), mean_over_rows(high, first)):
            size = len(observed.frame) if observed.data or scale else 1
            return _by_draw(part, size, lambda values: mean_over_rows(low, values))
    states = training_states(part)
    return np.concatenate(
        [np.broadcast_to(mean_over_rows(state.linear, state.values), count) for count, state in states]
    )


def _residual_variances(part: Posterior, response: Response, term: Fcor) -> dict[str, Floats]:
    """Split the residuals of `fcor()` into what follows its covariance and what is independent."""
    levels, codes = np.unique(term.codes, return_inverse=True)

    def total(variances: Callable[[Values], Floats]) -> Floats:
        return _residual_variance(part, response, lambda values: variances(values)[..., codes])

    is_taken = term.name in (RESIDUAL, *(block.name for block in part.design.blocks))
    name = "fcor" if not term.grouped_by else f"{term.name}_fcor" if is_taken else term.name
    found = {name: total(related_variances(term.covariance, levels)), RESIDUAL: np.zeros(part.sampled.count)}
    if term.covariance.has_own_variation:
        found[RESIDUAL] = total(unrelated_variances(term.covariance, levels))
    return found


def shared_predictors(response: Response) -> list[str]:
    """Name the predictors that each have shares of their own: the mean, or each category against the reference."""
    has_categories = isinstance(response.family, Categorical)
    return [dpar.name for dpar in response.family.dpars if dpar.is_main] if has_categories else [MAIN]


def _main_blocks(part: Posterior, response: Response, dpar: str) -> list[Block]:
    loaded = {
        block: {naming for naming, _ in block.columns if naming.resp == response.name} for block in part.design.blocks
    }
    if any(naming.nlpar for namings in loaded.values() for naming in namings):
        raise Undefined("group effects on non-linear parameters do not add up to a variance of the response")
    if dpar in response.nonlinear.formulas:
        raise Undefined("its mean is non-linear, so it has no link scale on which variances add up")
    if dpar not in response.predictors:
        raise Undefined(f"the family {response.family.name} has no single predictor whose variance could be shared")
    blocks = [block for block, namings in loaded.items() if response.predictors[dpar].naming in namings]
    blocks = [block for block in blocks if not is_sampling_error(part.design, block)]
    return sorted(blocks, key=lambda block: (not has_tree(block.covariance), not block.covariance.is_related))


def variance_components(part: Posterior, response: Response, needs_tree: bool, dpar: str = MAIN) -> dict[str, Floats]:
    """Return the draws of each component, trees first and residuals last. `part` is one of a fit's `parts`.

    Known sampling error is no component, however it is written.
    """
    blocks, are_residuals_known = _main_blocks(part, response, dpar), has_known_residuals(part.design, response)
    term = None if are_residuals_known else part.design.likelihood_for(response).residual_term
    if needs_tree and term is None and not any(block.covariance.is_related for block in blocks):
        raise Undefined(
            "its mean has no term with a tree, such as (1|gr(species, cov = A)). "
            "fit.variance_shares() gives the shares of ordinary groups"
        )
    found = _residual_variances(part, response, term) if term else {RESIDUAL: _residual_variance(part, response)}
    residual = found.pop(RESIDUAL)
    if are_residuals_known:
        residual = np.zeros_like(residual)
    for special in response.predictors[dpar].special:
        residual = residual * np.ravel(special.variance_ratio(part.sampled.stored))
    for block in blocks:
        name = f"{block.name}_group" if block.name == RESIDUAL else block.name
        kinds: dict[str, Any] = {name: related_variances}
        if block.covariance.has_own_variation:
            kinds[f"{name}_unrelated"] = unrelated_variances
        for label, kind in kinds.items():
            found[label] = found.get(label, 0.0) + _block_variance(part, block, response.predictors[dpar].naming, kind)
    return found | {RESIDUAL: residual}
