"""The kinds of term that add up to a predictor. Importing a module registers its kinds."""

from phyloformula.terms import category_specific, offset  # noqa: F401
