"""Finds variances that the data cannot tell apart, because they give the rows the same pattern of covariance."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from phyloformula.columns.matrix import INTERCEPT
from phyloformula.covariance.base import Covariance
from phyloformula.design.correlated import Correlated, unseen_pairs
from phyloformula.design.design import Design
from phyloformula.design.response import Response
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Indices
from phyloformula.priors.distributions import CONSTANT
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.terms.groups import Block


class Variance(NamedTuple):
    """A free variance of one effect."""

    effect: tuple[Naming, str]
    codes: Indices  # which rows share a level
    relation: Hashable  # how the levels are related; None if they are not
    description: str
    block: Block | None = None  # None for the residuals
    is_share: bool = False  # whether it is the part of a variance that a parameter, such as Pagel's lambda, gives it


def identification_warnings(design: Design) -> list[str]:
    alike = defaultdict(list)
    for variance in (*_group_variances(design), *_residual_variances(design)):
        alike[variance.effect, pd.factorize(variance.codes)[0].tobytes(), variance.relation].append(variance)
    # Terms that span several responses get one warning.
    by_terms = {
        tuple((variance.block, variance.is_share) for variance in variances): variances
        for variances in reversed(alike.values())
        if len(variances) > 1
    }
    messages = [_confounded(design, variances) for variances in reversed(by_terms.values())]
    return list(
        dict.fromkeys([*messages, *_without_relatives(design), *filter(None, [unseen_pairs(design.likelihoods)])])
    )


def _confounded(design: Design, variances: list[Variance]) -> str:
    first = variances[0]
    if first.relation is not None:
        reason = "they follow the same covariance"
    elif len(np.unique(first.codes)) < len(first.codes):
        reason = "each gives the same levels variation of their own"
    else:
        reason = "each gives every row variation of its own, as there is one row a level"
    names = " from ".join(variance.description for variance in variances[:2])
    return f"The data can hardly tell {names}: {reason}. How the variance is split reflects the priors. " + _advice(
        design, variances
    )


def _advice(design: Design, variances: list[Variance]) -> str:
    """Name the term that is least needed, and say how to do without it; or why it has to stay."""
    terms = [(variance, variance.block) for variance in variances if variance.block is not None]
    variance, block = min(
        terms, key=lambda pair: (len(pair[1].columns), pair[0].is_share, "cov" in pair[1].spec.options)
    )
    term, (naming, _) = f"({block.spec.node})", variance.effect
    if variance.is_share:
        return f"Remove pagel() from {term}: the other variance already gives each level a part of its own."
    if block.cors and any(other.resp != naming.resp for other, _ in block.columns):
        return _advice_across_responses(design, block, variances)
    if sum(other == naming for other, _ in block.columns) > 1 and variance.effect[1] == INTERCEPT:
        return f"Keep the slopes of {term}, but remove its intercept with `0 +`."
    if "cov" in block.spec.options and block.covariance.is_diagonal:
        return f"No two levels of {term} are related. Check its tree or matrix, or drop the term."
    return f"Drop {term}, or read only the sum of the two variances."


def _advice_across_responses(design: Design, block: Block, variances: list[Variance]) -> str:
    term, residual = f"({block.spec.node})", next((variance for variance in variances if variance.block is None), None)
    if residual is None or residual.relation is not None:
        return f"Drop the other term, since {term} also carries the correlation between the responses."
    if any(isinstance(likelihood, Correlated) for likelihood in design.likelihoods):
        return f"Drop {term}: rescor already correlates the responses' residuals."
    families = {response.family.name for response in design.responses}
    if len(families) == 1 and design.responses[0].family.has_residuals:
        return f"Replace {term} with set_rescor(TRUE), which correlates the residuals themselves."
    keep = f"Keep {term}, since it carries the correlation between the responses that is not shared by relatives"
    resp = residual.effect[0].resp
    if _additive_sigma(design, next(response for response in design.responses if response.name == resp)):
        return f"{keep}. Let it stand for the residuals, by fixing `sigma` in the bf() of {resp} at a small number."
    fixed = f'pf.prior("constant(1)", "sd", group="{block.name}", resp="{resp}")'
    return f"{keep}. Give its sds narrow priors that you report, or fix each, as with {fixed}."


def _is_free(design: Design, parameter: Parameter, position: int = 0) -> bool:
    priors = design.priors.by_key[parameter.key]
    return position >= len(priors) or priors[position].name != CONSTANT


def _parts(design: Design, covariance: Covariance, name: str, has_free_shape: bool) -> Iterator[tuple[Hashable, str]]:
    """Yield the relation and description of each variance that a covariance with the scale `name` leaves free."""
    if covariance.is_diagonal:
        yield None, name
        return
    free = [parameter for parameter in covariance.parameters if _is_free(design, parameter)]
    if not covariance.parameters:
        yield covariance.relation, name
    elif free and has_free_shape and covariance.has_own_variation:
        yield covariance.relation, f"the share {free[0].key} of {name}"
        yield None, f"the share 1 - {free[0].key} of {name}"


def _group_variances(design: Design) -> Iterator[Variance]:
    for block in design.blocks:
        if not block.is_tree_shaped:
            continue
        codes = {loading.naming: loading.codes for loading in design.rows.loadings[block.key]}
        # A slope that shares lambda with the intercept identifies it.
        only_intercepts = all(coef == INTERCEPT for _, coef in block.columns)
        for position, effect in enumerate(block.columns):
            if _is_free(design, block.sd, position):
                for relation, text in _parts(design, block.covariance, block.sd.names[position], only_intercepts):
                    yield Variance(effect, codes[effect[0]], relation, text, block, text != block.sd.names[position])


def _residual_variances(design: Design) -> Iterator[Variance]:
    for likelihood in design.likelihoods:
        for response in likelihood.responses:
            if MAIN not in response.predictors:
                continue
            effect = response.predictors[MAIN].naming, INTERCEPT
            rows = np.arange(len(design.rows.observed[response.name].frame))
            sigma = _additive_sigma(design, response)
            if sigma and likelihood.residual_term:
                for relation, text in _parts(design, likelihood.residual_term.covariance, sigma, True):
                    yield Variance(effect, likelihood.residual_term.codes, relation, text)
            elif sigma:
                yield Variance(effect, rows, None, sigma)
            elif response.family.kind in ("binary", "category") and not response.additions:
                # With one category a row, the link's noise is fixed but the scale of all else is free.
                yield Variance(effect, rows, None, f"the noise that the family {response.family.name} implies")


def _additive_sigma(design: Design, response: Response) -> str | None:
    sigma = response.own.get("sigma")
    is_weighted = any(addition.name == "weights" for addition in response.additions)
    if sigma is None or is_weighted or response.family.link() != "identity" or not _is_free(design, sigma):
        return None
    return sigma.key


def _without_relatives(design: Design) -> Iterator[str]:
    owners = [block.covariance for block in design.blocks]
    owners += [likelihood.residual_term.covariance for likelihood in design.likelihoods if likelihood.residual_term]
    for covariance in owners:
        for parameter in covariance.parameters:
            if covariance.is_diagonal and _is_free(design, parameter):
                yield (
                    f"The data say next to nothing of {parameter.key}, because no two levels are related. "
                    "Its posterior reflects its prior. Check the tree, or use an ordinary group term."
                )
