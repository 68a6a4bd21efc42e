"""How much each group term, and the residuals, make one response vary on its link scale."""

from collections.abc import Callable, Mapping

import numpy as np

from phyloformula.covariance.base import Covariance, Process
from phyloformula.covariance.brownian import Brownian
from phyloformula.covariance.independent import Independent
from phyloformula.covariance.matched import Matched
from phyloformula.covariance.pagel import Pagel
from phyloformula.design.residual_term import Fcor
from phyloformula.design.response import Response
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Floats, Indices, Values
from phyloformula.priors.parameter import Naming
from phyloformula.results.posterior import Posterior
from phyloformula.results.states import training_states
from phyloformula.terms.groups import Block

RESIDUAL = "residual"
CHUNK_NUMBERS = 2**16


class Undefined(Exception):
    """There is no accepted definition. The message is a clause that says why."""


def is_related(covariance: Covariance) -> bool:
    return not isinstance(covariance, Independent)


def _is_tree(covariance: Covariance) -> bool:
    return isinstance(covariance, Matched) and covariance.source.vcv is not None


def _stem(process: Process, levels: Indices) -> list[int]:
    """Return the nodes that are ancestors of all these levels."""
    parent = process.parent.tolist()
    below = np.bincount(process.levels[levels], minlength=len(parent)).tolist()
    for node in range(len(parent) - 1, 0, -1):
        below[parent[node]] += below[node]
    return [node for node, count in enumerate(below) if count == len(levels)]


def related_variances(covariance: Covariance, levels: Indices) -> Callable[[Values], Floats]:
    """Return a function that gives these levels' variances, (*draws, levels), without the stem that all share.

    Of Pagel's covariance it counts only the part that follows the tree.
    """
    if isinstance(covariance, Pagel):
        brownian = Brownian(covariance.levels, covariance.source, covariance.members, covariance.group)
        whole = related_variances(brownian, levels)({})
        return lambda values: values[covariance.share.key] * whole
    process = covariance.process(covariance.guesses) if _is_tree(covariance) else None
    if process is None:
        # What all entries of a fixed matrix share is its stem, even if no tree gives it, as for a mean over trees.
        is_fixed = is_related(covariance) and not covariance.parameters
        shared = max(0.0, covariance.dense({})[np.ix_(levels, levels)].min()) if is_fixed else 0.0
        return lambda values: covariance.variances(values)[..., levels] - shared
    if (stem := _stem(process, levels)) == [0]:
        return lambda values: covariance.variances(values)[..., levels]
    from phyloformula.trees import passes

    is_own, nothing = np.ones(len(process.parent)), np.zeros((len(process.parent), 1, 1))
    is_own[stem] = 0

    def variances(values: Values) -> Floats:
        steps = covariance.process(values)
        assert steps is not None
        scale = (steps.scale * is_own)[..., None, None]
        field = passes.Field(steps.parent, scale, steps.carry, nothing, nothing[..., 0])
        return passes.moments(field)[1][..., steps.levels[levels], 0, 0]

    return variances


def unrelated_variances(covariance: Pagel, levels: Indices) -> Callable[[Values], Floats]:
    """The part of Pagel's covariance that is independent between levels."""
    return lambda values: (1 - values[covariance.share.key]) * covariance.variances(values)[..., levels]


def _by_draw(part: Posterior, size: int, compute: Callable[[Values], Floats]) -> Floats:
    """Compute a number from each draw of the parameters, in chunks that allow for `size` numbers a draw."""
    stored, count = part.sampled.stored, part.sampled.count
    keys = [each.key for each in part.design.parameters if each.key in stored]
    chunks = np.array_split(np.arange(count), min(count, 1 + count * size // CHUNK_NUMBERS))
    return np.concatenate(
        [np.broadcast_to(compute({key: stored[key][draws] for key in keys}), len(draws)) for draws in chunks]
    )


def _block_variances(part: Posterior, block: Block, naming: Naming) -> dict[str, Floats]:
    """The mean over rows of `z' Sigma z` times the level's variance; for slopes, see Johnson (2014)."""
    own = [each for each in part.design.rows.loadings[block.key] if each.naming == naming]
    columns, matrix = [column for each in own for column in each.columns], np.hstack([each.matrix for each in own])
    levels, codes = np.unique(own[0].codes, return_inverse=True)
    products = np.zeros((len(levels), len(columns), len(columns)))
    np.add.at(products, codes, matrix[:, :, None] * matrix[:, None, :] / len(matrix))

    def total(variances: Callable[[Values], Floats]) -> Floats:
        fixed = None if block.covariance.parameters else np.tensordot(variances({}), products, 1)

        def compute(values: Values) -> Floats:
            factor = block.factor(values)[..., columns, :]
            moments = np.tensordot(variances(values), products, 1) if fixed is None else fixed
            return (factor @ factor.mT * moments).sum(axis=(-2, -1))

        return _by_draw(part, len(columns) * len(block.columns) + len(levels) * (fixed is None), compute)

    name = block.name + "_group" * (block.name == RESIDUAL)
    found = {name: total(related_variances(block.covariance, levels))}
    if isinstance(block.covariance, Pagel):
        found[f"{name}_unrelated"] = total(unrelated_variances(block.covariance, levels))
    return found


def _residual_variance(part: Posterior, response: Response, scale: Callable[[Values], Floats] | None = None) -> Floats:
    """Return the mean over rows of the family's variance, times each row's `scale` if there is one."""
    design = part.design
    observed, first = design.rows.observed[response.name], part.sampled.at(np.arange(1), with_effects=False)

    def mean_over_rows(linear: Mapping[Naming, Floats], values: Values) -> Floats:
        variance = response.distribution.latent_variance(response.given(observed, linear, values))
        if variance is None:
            raise Undefined(
                f"the family {response.family.name} has no accepted residual variance on the link scale in this "
                f"model (link {response.family.link()}). fit.var_corr() has the standard deviations"
            )
        return np.atleast_2d(variance if scale is None else variance * scale(values)).mean(axis=-1)

    # Most families' variance reads no predictor, which shows when NaN in them all leaves a number. Then no effects
    # need to be made.
    unknown = dict.fromkeys(design.state(design.rows, first).linear, np.full(1, np.nan))
    with np.errstate(all="ignore"):
        if not np.isnan(mean_over_rows(unknown, first)).any():
            size = len(observed.frame) if observed.data or scale else 1
            return _by_draw(part, size, lambda values: mean_over_rows(unknown, values))
    states = training_states(part)
    return np.concatenate([np.broadcast_to(mean_over_rows(each.linear, each.values), count) for count, each in states])


def residual_term(response: Response) -> Fcor | None:
    terms = [term for predictor in response.predictors.values() for term in predictor.special]
    return next((term for term in terms if isinstance(term, Fcor)), None)


def _residual_variances(part: Posterior, response: Response, term: Fcor) -> dict[str, Floats]:
    """Split the residuals of `fcor()` into what follows its covariance and what is independent."""
    levels, codes = np.unique(term.codes, return_inverse=True)

    def total(variances: Callable[[Values], Floats]) -> Floats:
        return _residual_variance(part, response, lambda values: variances(values)[..., codes])

    is_taken = term.name in (RESIDUAL, *(block.name for block in part.design.blocks))
    name = "fcor" if not term.grouped_by else f"{term.name}_fcor" if is_taken else term.name
    found = {name: total(related_variances(term.covariance, levels)), RESIDUAL: np.zeros(part.sampled.count)}
    if isinstance(term.covariance, Pagel):
        found[RESIDUAL] = total(unrelated_variances(term.covariance, levels))
    return found


def _main_blocks(part: Posterior, response: Response) -> list[Block]:
    if MAIN not in response.predictors:
        raise Undefined(f"the family {response.family.name} has no single predictor whose variance could be shared")
    loaded = {block: {each for each, _ in block.columns if each.resp == response.name} for block in part.design.blocks}
    if any(each.nlpar for namings in loaded.values() for each in namings):
        raise Undefined("group effects on non-linear parameters do not add up to a variance of the response")
    blocks = [block for block, namings in loaded.items() if response.predictors[MAIN].naming in namings]
    return sorted(blocks, key=lambda each: (not _is_tree(each.covariance), not is_related(each.covariance)))


def variance_components(part: Posterior, response: Response, needs_tree: bool) -> dict[str, Floats]:
    """Return the draws of each component, trees first and residuals last. `part` is one of a fit's `parts`."""
    blocks, term = _main_blocks(part, response), residual_term(response)
    if needs_tree and term is None and not any(is_related(block.covariance) for block in blocks):
        raise Undefined(
            "its mean has no term with a tree, such as (1|gr(species, cov = A)). "
            "fit.variance_shares() gives the shares of ordinary groups"
        )
    found = _residual_variances(part, response, term) if term else {RESIDUAL: _residual_variance(part, response)}
    residual = found.pop(RESIDUAL)
    for block in blocks:
        for name, variance in _block_variances(part, block, response.predictors[MAIN].naming).items():
            found[name] = found.get(name, 0.0) + variance
    return found | {RESIDUAL: residual}
