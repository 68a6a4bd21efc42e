"""Response distributions, their links, and the additions that wrap them. Importing a module registers its families."""

from phyloformula.families import additions, binomial, counts, normal  # noqa: F401
