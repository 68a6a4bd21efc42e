"""A model in words, before it is fitted."""

from phyloformula.design.design import Design


def model_text(design: Design) -> str:
    return str(design.spec)


def model_html(design: Design) -> str:
    return ""
