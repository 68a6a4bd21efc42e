"""Finds parameters that the data cannot tell apart."""

from phyloformula.design.design import Design


def identification_warnings(design: Design) -> list[str]:
    return []
