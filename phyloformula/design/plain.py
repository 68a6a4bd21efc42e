"""The design as `to_pymc()` writes it, in which each covariance is a dense matrix and its Cholesky factor."""

from dataclasses import replace

from phyloformula import limits
from phyloformula.covariance.base import Covariance
from phyloformula.design.design import Design
from phyloformula.design.gaps import integrating_gaps

# A matrix that is factorised at each gradient is held dozens of times over.
FACTORISED_LEVELS = 3_000


def plain_design(design: Design) -> Design:
    """Return the design with dense covariances, or refuse it before any is made if they would not fit in memory."""
    for block in design.blocks:
        _refuse_too_large(block.covariance, block.name)
    for term in filter(None, (likelihood.residual_term for likelihood in design.likelihoods)):
        _refuse_too_large(term.covariance, "fcor()")
    blocks = tuple(replace(block, covariance=block.covariance.plain()) for block in design.blocks)
    design = integrating_gaps(design, in_predictors=False)
    return replace(design, blocks=blocks, likelihoods=tuple(likelihood.plain() for likelihood in design.likelihoods))


def _refuse_too_large(covariance: Covariance, name: str) -> None:
    if covariance.is_related:
        limits.refuse_above(
            FACTORISED_LEVELS if covariance.parameters else limits.DENSE_LEVELS,
            len(covariance.levels),
            f'Levels of {name} for to_pymc() or method="cholesky"',
            'Fit with method="auto", which needs no dense matrix for a tree.',
        )
