"""The terms whose levels are related by a tree, a matrix or distance: group terms and `fcor()`, in one list."""

from dataclasses import dataclass

import numpy as np

from phyloformula.columns.matrix import INTERCEPT
from phyloformula.covariance.base import Covariance
from phyloformula.covariance.matched import MatchedCovariance
from phyloformula.design.design import Design
from phyloformula.design.response import Response
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Indices
from phyloformula.priors.distributions import CONSTANT
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.terms.groups import Block

RESIDUALS = "fcor"


@dataclass(frozen=True, eq=False)
class RelatedTerm:
    """One such term in one predictor.

    Attributes
    ----------
    name
        What `group=` calls it: the group's name in the draws, or `RESIDUALS`.
    grouping
        The column that has its levels, as the formula spells it.
    codes
        The level of each of the response's rows; under `mm()`, that of the first membership.
    block
        Its effects. None if it relates residuals.
    """

    name: str
    grouping: str
    covariance: Covariance
    naming: Naming
    codes: Indices
    block: Block | None = None

    @property
    def follows_one_tree(self) -> bool:
        """Whether its levels are tips of a tree, and not, as in `site:species`, tips within each community."""
        covariance = self.covariance
        return (
            isinstance(covariance, MatchedCovariance)
            and covariance.source.vcv is not None
            and covariance.members.variable is None
        )

    @property
    def matched(self) -> MatchedCovariance:
        """The covariance, for a term whose levels are known to be labels of a tree or matrix."""
        assert isinstance(self.covariance, MatchedCovariance)
        return self.covariance


def related_terms(design: Design) -> list[RelatedTerm]:
    """List the group terms first. Known sampling error relates no levels, and is left out."""
    found = []
    for block in design.blocks:
        if not block.covariance.is_related or is_sampling_error(design, block):
            continue
        codes = {loading.naming: loading.codes for loading in reversed(design.rows.loadings[block.key])}
        found += [
            RelatedTerm(block.name, block.spec.name, block.covariance, naming, codes[naming], block)
            for naming in dict(block.columns)
        ]
    for response in design.responses:
        term = design.likelihood_for(response).residual_term
        if term is not None and not has_known_residuals(design, response):
            found.append(RelatedTerm(RESIDUALS, term.name, term.covariance, Naming(response.name), term.codes))
    return found


def is_sampling_error(design: Design, block: Block) -> bool:
    """Tell whether a group term spells out known sampling errors, as `se()` would.

    It then has a constant standard deviation and a level for each row of a normal or Student response, and takes its
    variances from a matrix, as in `(1|gr(effect, cov = V))`, or from a column, as in `(0 + se|effect)`.
    """
    if not _is_constant(design, block.sd) or not block.is_tree_shaped:
        return False
    for loading in design.rows.loadings[block.key]:
        response = next(response for response in design.responses if response.name == loading.naming.resp)
        is_on_mean = MAIN in response.predictors and response.predictors[MAIN].naming == loading.naming
        if not (is_on_mean and response.family.has_residuals and has_level_for_each_row(loading.codes)):
            return False
    if block.covariance.parameters:
        return False
    return all(coef != INTERCEPT for _, coef in block.columns) or _holds_variances(block.covariance)


def has_known_residuals(design: Design, response: Response) -> bool:
    """Tell whether `fcor()` spells out known sampling errors: a matrix of variances, and a fixed sigma."""
    term = design.likelihood_for(response).residual_term
    is_fixed = "sigma" in response.fixed or ("sigma" in response.own and _is_constant(design, response.own["sigma"]))
    return term is not None and is_fixed and has_level_for_each_row(term.codes) and _holds_variances(term.covariance)


def _is_constant(design: Design, parameter: Parameter) -> bool:
    priors = design.priors.by_key[parameter.key]
    return bool(priors) and all(prior.name == CONSTANT for prior in priors)


def has_level_for_each_row(codes: Indices) -> bool:
    return len(np.unique(codes)) == len(codes)


def _holds_variances(covariance: Covariance) -> bool:
    """A tree, or a matrix of correlations among levels, says how they are related whatever its scale is fixed at."""
    if not isinstance(covariance, MatchedCovariance) or covariance.parameters or covariance.source.matrix is None:
        return False
    return covariance.is_diagonal or not np.allclose(covariance.variances({}), 1)
