"""A design with its draws: what every result is computed from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phyloformula.design.design import Design
from phyloformula.design.likelihood import State
from phyloformula.errors import PhyloformulaError
from phyloformula.inference.draws import Draws
from phyloformula.ops import Floats
from phyloformula.priors.parameter import Naming


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    design: Design
    sampled: Draws

    @cached_property
    def columns(self) -> dict[str, Floats]:
        """The draws of every number but the group effects, by brms's name, each of shape (draws,)."""
        stored = self.sampled.stored
        found = {
            name: column
            for parameter in self.design.parameters
            if parameter.names and parameter.key in stored
            for name, column in zip(parameter.names, parameter.to_columns(stored[parameter.key]).T, strict=True)
        }
        for response in self.design.responses:
            for name, value in response.family.constants(response.fixed).items():
                found[Naming(response.name).name(name)] = np.full(self.sampled.count, value)
        return found

    @property
    def parts(self) -> Sequence["Posterior"]:
        """The fits whose chains were pooled, in order: one for each tree or imputed data set, and usually just this.

        They share parameters and levels. Whatever reads data or covariances, or judges convergence, goes part by part.
        """
        return (self,)


def require_same_rows(fit: Posterior) -> None:
    """Refuse a result for each row of the data, if the pooled data sets use different rows."""
    first, *others = ([observed.frame.rows for observed in part.design.rows.observed.values()] for part in fit.parts)
    if not all(all(map(np.array_equal, first, other)) for other in others):
        raise PhyloformulaError(
            "The pooled data sets use different rows, so a row has no pooled result. Ask each of fit.parts."
        )


def training_states(fit: Posterior) -> Iterator[tuple[int, State]]:
    """Yield the number of draws in each chunk, and the state at the fitted rows. `fit` must not be pooled."""
    design, draws = fit.design, np.arange(fit.sampled.count)
    for where, values in fit.sampled.chunks(draws, len(design.frame)):
        yield len(draws[where]), design.state(design.rows, values)


def by_chain(fit: Posterior, draws: Floats) -> Floats:
    """Reshape (draws, ...) to (chains, draws in a chain, ...)."""
    return draws.reshape(fit.sampled.chains, len(draws) // fit.sampled.chains, *draws.shape[1:])


def by_part(fit: Posterior, draws: Floats) -> list[Floats]:
    """Split (draws, ...) into the draws of each of `parts`."""
    return np.split(draws, np.cumsum([part.sampled.count for part in fit.parts])[:-1])
