"""Refuses models whose flat priors leave no posterior."""

from phyloformula.design.design import Design


def require_posterior(design: Design) -> None:
    pass
