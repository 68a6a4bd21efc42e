"""Response distributions, their links, and the additions that wrap them. Importing a module registers its families."""

from phyloformula.families import (  # noqa: F401
    additions,
    beta,
    binomial,
    categorical,
    censoring,
    circular,
    counts,
    durations,
    normal,
    ordinal,
    skewed,
    zeros,
)
from phyloformula.families.base import COUNT, POSITIVE, REAL, Dpar, Support, mu, positive, probability

# What a family of the user's own is declared with.
__all__ = ["COUNT", "POSITIVE", "REAL", "Dpar", "Support", "mu", "positive", "probability"]
