"""Response distributions, their links, and the additions that wrap them. Importing a module registers its families."""

from phyloformula.families import (  # noqa: F401
    additions,
    beta,
    binomial,
    categorical,
    censoring,
    circular,
    counts,
    normal,
    ordinal,
    positive,
    skewed,
    zeros,
)
