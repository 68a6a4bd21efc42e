"""Whether a fit can be trusted, in plain words."""

from phyloformula.results.posterior import Posterior


def convergence_problems(fit: Posterior) -> list[str]:
    return []
