"""How much each group term, and the residuals, make one response vary on its link scale."""

from collections.abc import Callable

import numpy as np

from phyloformula.covariance.base import Covariance, Process
from phyloformula.covariance.independent import Independent
from phyloformula.design.response import Response
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Floats, Indices, Values
from phyloformula.priors.parameter import Naming
from phyloformula.results.posterior import Posterior
from phyloformula.results.states import training_states
from phyloformula.terms.groups import Block

RESIDUAL = "residual"


class Undefined(Exception):
    """There is no accepted definition. The message is a clause that says why."""


def is_related(covariance: Covariance) -> bool:
    return not isinstance(covariance, Independent)


def _is_tree(covariance: Covariance) -> bool:
    return getattr(getattr(covariance, "source", None), "vcv", None) is not None


def _stem(process: Process, levels: Indices) -> list[int]:
    """Return the nodes that are ancestors of all these levels."""
    parent = process.parent.tolist()
    below = np.bincount(process.levels[levels], minlength=len(parent)).tolist()
    for node in range(len(parent) - 1, 0, -1):
        below[parent[node]] += below[node]
    return [node for node, count in enumerate(below) if count == len(levels)]


def own_variances(covariance: Covariance, levels: Indices, example: Values) -> Callable[[Values], Floats]:
    """Return a function that gives these levels' variances without the part that all share: (*draws, levels)."""
    process = covariance.process(example) if _is_tree(covariance) else None
    if process is None or process.basis is not None:
        # What all entries of a fixed matrix share is its stem, even if no tree gives it, as for a mean over trees.
        is_fixed = is_related(covariance) and not covariance.parameters
        shared = max(0.0, covariance.dense({})[np.ix_(levels, levels)].min()) if is_fixed else 0.0
        return lambda values: covariance.variances(values)[..., levels] - shared
    from phyloformula.trees import passes

    is_own, nothing = np.ones(len(process.parent)), np.zeros((len(process.parent), 1, 1))
    is_own[_stem(process, levels)] = 0

    def variances(values: Values) -> Floats:
        steps = covariance.process(values)
        assert steps is not None
        field = passes.Field(
            steps.parent, (steps.scale * is_own)[..., None, None], steps.carry, nothing, nothing[..., 0]
        )
        return passes.moments(field)[1][..., steps.levels[levels], 0, 0]

    return variances


def _by_draw(part: Posterior, size: int, compute: Callable[[Values], Floats]) -> Floats:
    """Compute something from the parameters, in chunks that allow for `size` numbers a draw."""
    draws = np.arange(part.sampled.count)
    lean = {
        each.key: part.sampled.stored[each.key] for each in part.design.parameters if each.key in part.sampled.stored
    }
    pieces = []
    for where in np.array_split(draws, min(len(draws), 1 + len(draws) * size // 2**18)):
        pieces.append(np.broadcast_to(compute({key: array[where] for key, array in lean.items()}), len(where)))
    return np.concatenate(pieces)


def _block_variance(part: Posterior, block: Block, naming: Naming) -> Floats:
    """The mean over rows of `z' Sigma z` times the level's variance; for slopes, see Johnson (2014)."""
    own = [each for each in part.design.rows.loadings[block.key] if each.naming == naming]
    columns, matrix = [column for each in own for column in each.columns], np.hstack([each.matrix for each in own])
    levels, codes = np.unique(own[0].codes, return_inverse=True)
    products = np.zeros((len(levels), len(columns), len(columns)))
    np.add.at(products, codes, matrix[:, :, None] * matrix[:, None, :] / len(matrix))
    example = {key: array[0] for key, array in part.sampled.stored.items()}
    variances = own_variances(block.covariance, levels, example)
    fixed = None if block.covariance.parameters else np.tensordot(variances({}), products, 1)

    def compute(values: Values) -> Floats:
        factor = block.factor(values)[..., columns, :]
        moments = np.tensordot(variances(values), products, 1) if fixed is None else fixed
        return (factor @ factor.mT * moments).sum(axis=(-2, -1))

    return _by_draw(part, len(block.columns) ** 2 + 2 * len(levels) * (fixed is None), compute)


def _residual_variance(part: Posterior, response: Response) -> Floats:
    design = part.design
    observed, first = design.rows.observed[response.name], part.sampled.at(np.arange(1), with_effects=False)

    def mean_over_rows(linear: Values, values: Values) -> Floats:
        variance = response.distribution.latent_variance(response.given(observed, linear, values))
        if variance is None:
            family = response.family
            links = " and ".join(dict.fromkeys(family.link(name) for name in response.predictors))
            raise Undefined(
                f"the family {family.name} (link {links}) has no accepted residual variance on the link scale. "
                "fit.var_corr() has the standard deviations"
            )
        return np.atleast_2d(variance).mean(axis=-1)

    # Most families' variance reads no predictor, which shows when NaN in them all leaves a number. Then no effects
    # need to be made.
    unknown = dict.fromkeys(design.state(design.rows, first).linear, np.full(1, np.nan))
    with np.errstate(all="ignore"):
        if not np.isnan(mean_over_rows(unknown, first)).any():
            size = len(observed.frame) if observed.data else 1
            return _by_draw(part, size, lambda values: mean_over_rows(unknown, values))
    states = training_states(part)
    return np.concatenate([np.broadcast_to(mean_over_rows(*state[1:]), count) for count, state in states])


def variance_components(part: Posterior, response: Response, needs_tree: bool) -> dict[str, Floats]:
    """Return the draws of each component, trees first. `part` is one of a fit's `parts`."""
    if MAIN not in response.predictors:
        raise Undefined(f"the family {response.family.name} has no single predictor whose variance could be shared")
    naming = response.predictors[MAIN].naming
    loaded = {block: {each for each, _ in block.columns if each.resp == response.name} for block in part.design.blocks}
    if any(each.nlpar for namings in loaded.values() for each in namings):
        raise Undefined("group effects on non-linear parameters do not add up to a variance of the response")
    blocks = [block for block, namings in loaded.items() if naming in namings]
    if needs_tree and not any(is_related(block.covariance) for block in blocks):
        raise Undefined(
            "its mean has no term with a tree, such as (1|gr(species, cov = A)). "
            "fit.variance_shares() gives the shares of ordinary groups"
        )
    residual, found = _residual_variance(part, response), dict[str, Floats]()
    for block in sorted(blocks, key=lambda each: (not _is_tree(each.covariance), not is_related(each.covariance))):
        name = block.name + "_group" * (block.name == RESIDUAL)
        found[name] = found.get(name, 0.0) + _block_variance(part, block, naming)
    return found | {RESIDUAL: residual}
