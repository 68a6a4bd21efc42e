"""The terms of a model whose levels are labels of a tree or matrix."""

from typing import NamedTuple

from phyloformula.covariance.matched import Matched
from phyloformula.design.design import Design
from phyloformula.design.residual_covariance import CorrelatedRows
from phyloformula.ops import Indices
from phyloformula.prediction.ancestors import RESIDUALS
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block


class Related(NamedTuple):
    """One such term in one predictor. It has no block if it relates residuals."""

    group: str
    naming: Naming
    covariance: Matched
    codes: Indices  # the level of each of the response's rows
    block: Block | None = None

    @property
    def has_tree(self) -> bool:
        return self.covariance.source.vcv is not None and self.covariance.members.variable is None


def related_terms(design: Design) -> list[Related]:
    found = []
    for block in design.blocks:
        if isinstance(block.covariance, Matched):
            codes = {each.naming: each.codes for each in reversed(design.rows.loadings[block.key])}
            found += [
                Related(block.name, naming, block.covariance, codes[naming], block) for naming in dict(block.columns)
            ]
    for each in design.likelihoods:
        if isinstance(each, CorrelatedRows) and isinstance(each.term.covariance, Matched):
            found.append(Related(RESIDUALS, Naming(each.responses[0].name), each.term.covariance, each.term.codes))
    return found
