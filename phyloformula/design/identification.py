"""Finds variances that the data cannot tell apart, because they give the rows the same pattern of covariance."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from phyloformula.columns.matrix import INTERCEPT
from phyloformula.covariance.base import Covariance
from phyloformula.design.design import Design
from phyloformula.design.residual_covariance import CorrelatedRows
from phyloformula.design.response import Response
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Indices
from phyloformula.priors.distributions import CONSTANT
from phyloformula.priors.parameter import Naming, Parameter


class Variance(NamedTuple):
    """A free variance of one effect."""

    effect: tuple[Naming, str]
    codes: Indices  # which rows share a level
    relation: Hashable  # how the levels are related; None if they are not
    description: str


def identification_warnings(design: Design) -> list[str]:
    alike = defaultdict(list)
    for each in (*_group_variances(design), *_residual_variances(design)):
        alike[each.effect, pd.factorize(each.codes)[0].tobytes(), each.relation].append(each)
    messages = [_confounded(variances) for variances in alike.values() if len(variances) > 1]
    return list(dict.fromkeys([*messages, *_without_relatives(design)]))


def _confounded(variances: list[Variance]) -> str:
    first = variances[0]
    if first.relation is not None:
        reason, cure = "they follow the same covariance", "Keep one of the terms."
    elif len(np.unique(first.codes)) < len(first.codes):
        reason, cure = "each gives the same levels variation of their own", "Keep one of them."
    else:
        reason = "each gives every row variation of its own, as there is one row a level"
        cure = "Drop the independent term; use gr(sp, cov = A) without pagel(), or fcor(pagel(A), gr = sp) alone."
    names = " from ".join(each.description for each in variances[:2])
    return f"The data can hardly tell {names}: {reason}. How the variance is split reflects the priors. {cure}"


def _is_free(design: Design, parameter: Parameter, position: int = 0) -> bool:
    priors = design.priors.by_key[parameter.key]
    return position >= len(priors) or priors[position].name != CONSTANT


def _parts(design: Design, covariance: Covariance, name: str, has_free_shape: bool) -> Iterator[tuple[Hashable, str]]:
    """Yield the relation and description of each variance that a covariance with the scale `name` leaves free."""
    if covariance.is_diagonal:
        yield None, name
        return
    free = [each for each in covariance.parameters if _is_free(design, each)]
    if not covariance.parameters:
        yield covariance.relation, name
    elif free and has_free_shape and covariance.has_own_variation:
        yield covariance.relation, f"the share {free[0].key} of {name}"
        yield None, f"the share 1 - {free[0].key} of {name}"


def _group_variances(design: Design) -> Iterator[Variance]:
    for block in (each for each in design.blocks if each.is_tree_shaped):
        codes = {each.naming: each.codes for each in design.rows.loadings[block.key]}
        # A slope that shares lambda with the intercept tells of it.
        only_intercepts = all(coef == INTERCEPT for _, coef in block.columns)
        for position, effect in enumerate(block.columns):
            if _is_free(design, block.sd, position):
                for relation, text in _parts(design, block.covariance, block.sd.names[position], only_intercepts):
                    yield Variance(effect, codes[effect[0]], relation, text)


def _residual_variances(design: Design) -> Iterator[Variance]:
    for likelihood in design.likelihoods:
        for response in (each for each in likelihood.responses if MAIN in each.predictors):
            effect = response.predictors[MAIN].naming, INTERCEPT
            rows = np.arange(len(design.rows.observed[response.name].frame))
            sigma = _additive_sigma(design, response)
            if sigma and isinstance(likelihood, CorrelatedRows):
                for relation, text in _parts(design, likelihood.term.covariance, sigma, True):
                    yield Variance(effect, likelihood.term.codes, relation, text)
            elif sigma:
                yield Variance(effect, rows, None, sigma)
            elif response.family.kind in ("binary", "category") and not response.additions:
                # With one category a row, the link's noise is fixed but the scale of all else is free.
                yield Variance(effect, rows, None, f"the noise that the family {response.family.name} implies")


def _additive_sigma(design: Design, response: Response) -> str | None:
    sigma = response.own.get("sigma")
    is_weighted = any(each.name == "weights" for each in response.additions)
    if sigma is None or is_weighted or response.family.link() != "identity" or not _is_free(design, sigma):
        return None
    return sigma.key


def _without_relatives(design: Design) -> Iterator[str]:
    owners = [block.covariance for block in design.blocks]
    owners += [each.term.covariance for each in design.likelihoods if isinstance(each, CorrelatedRows)]
    for covariance in owners:
        for parameter in covariance.parameters:
            if covariance.is_diagonal and _is_free(design, parameter):
                yield (
                    f"The data say next to nothing of {parameter.key}, because no two levels are related. "
                    "Its posterior reflects its prior. Check the tree, or use an ordinary group term."
                )
