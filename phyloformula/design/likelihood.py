"""A likelihood covers a set of responses, since correlated residuals couple them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from phyloformula.design.response import Observed, Response
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.terms.base import Term


class NormalForm(NamedTuple):
    """Says that each row's log-likelihood is `-d' precision d / 2`, for `d = target - linear predictor`."""

    target: dict[Naming, Array]
    precision: dict[tuple[Naming, Naming], Array]


class State(NamedTuple):
    """What a likelihood is evaluated at."""

    observed: Mapping[str, Observed]  # by response
    linear: Mapping[Naming, Array]
    values: Values


@dataclass(frozen=True)
class Likelihood:
    """One response whose rows are independent given its predictors. Subclasses couple responses or rows."""

    responses: tuple[Response, ...]

    @property
    def parameters(self) -> list[Parameter]:
        return []

    @property
    def predictors(self) -> list[Naming]:
        return [predictor.naming for response in self.responses for predictor in response.predictors.values()]

    def outcome(self, state: State) -> Array:
        return state.observed[self.responses[0].name].y

    def pointwise(self, y: Array, state: State) -> Array:
        """Return each row's log-likelihood at the outcome `y`, with shape (*draws, rows)."""
        (response,) = self.responses
        return response.distribution.log_density(y, response.given(state.observed[response.name], *state[1:]))

    def log_density(self, y: Array, state: State) -> Array:
        """Return terms whose sum along the last axis is the log-likelihood."""
        return self.pointwise(y, state)

    def simulate(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Return random outcomes, with shape (*draws, rows) and then any axis that the outcome has."""
        (response,) = self.responses
        observed = state.observed[response.name]
        return response.distribution.simulate(response.given(observed, *state[1:]), (*draws, len(observed.frame)), rng)

    def normal_form(self, state: State) -> NormalForm | None:
        """Return the form that lets effects be integrated out, if there is one."""
        (response,) = self.responses
        observed = state.observed[response.name]
        form = response.distribution.normal_form(observed.y, response.given(observed, *state[1:]))
        if form is None:
            return None
        naming = response.predictors[MAIN].naming
        return NormalForm({naming: form[0]}, {(naming, naming): form[1]})


# A kind of term that couples the rows of its response, such as fcor() -> what makes that likelihood.
COUPLINGS: dict[type[Term], Callable[[Response, Any], Likelihood]] = {}


def likelihood_of(response: Response) -> Likelihood:
    terms = [term for each in response.predictors.values() for term in each.special if type(term) in COUPLINGS]
    if len(terms) > 1:
        raise response.plan.spec.left.error("This response has several residual correlation structures. Keep one.")
    return COUPLINGS[type(terms[0])](response, terms[0]) if terms else Likelihood((response,))
