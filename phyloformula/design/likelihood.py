"""A likelihood covers a set of responses, since correlated residuals couple them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.design.missing import ERRORS
from phyloformula.design.normal_form import NormalForm
from phyloformula.design.response import Observed, Response
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.terms.autoregression import Autoregression
from phyloformula.terms.groups import Loading
from phyloformula.terms.latent import Randomness

if TYPE_CHECKING:
    from phyloformula.design.residual_term import Fcor

# The true value behind a measurement is integrated over this grid, in standard errors.
ERROR_GRID = np.linspace(-6, 6, 121)


class State(NamedTuple):
    """What a likelihood is evaluated at."""

    observed: Mapping[str, Observed]  # by response
    linear: Mapping[Naming, Array]
    values: Values


@dataclass(frozen=True)
class Likelihood:
    """One response whose rows are independent given its predictors. Subclasses couple responses or rows.

    A missing response counts at its drawn value if the state has one, and is otherwise integrated out.
    """

    # Whether moving every row's predictor at once may say much less than moving one.
    is_blind_to_shifts: ClassVar[bool] = False
    is_augmented: ClassVar[bool] = False  # whether its parameters are latent values that only sampling sees

    responses: tuple[Response, ...]

    @property
    def parameters(self) -> list[Parameter]:
        return []

    @property
    def predictors(self) -> list[Naming]:
        return [predictor.naming for response in self.responses for predictor in response.predictors.values()]

    @property
    def residual_term(self) -> "Fcor | None":
        """The term that relates the residuals of different rows by a covariance, if there is one."""
        return None

    def plain(self) -> "Likelihood":
        """Return the form that `to_pymc()` uses."""
        return self

    def refuse_artefacts(self, observed: Mapping[str, Observed], loadings: Mapping[str, list[Loading]]) -> None:
        """Refuse training data in which an artefact of this likelihood would decide the fit."""

    def outcome(self, state: State) -> Array:
        """Return the response, with its latent true values where it has any."""
        return self.responses[0].outcome(state.observed[self.responses[0].name], state.values)

    def is_missing(self, state: State) -> np.ndarray:
        """Mark the values that are integrated out, with shape (rows, responses)."""
        columns = []
        for response in self.responses:
            observed, imputation = state.observed[response.name], response.imputation
            is_integrated = imputation is not None and imputation.is_integrated and imputation.key not in state.values
            if is_integrated and observed.y is not None:
                columns.append(np.isnan(observed.y))
            else:
                columns.append(np.zeros(len(observed.frame), bool))
        return np.column_stack(columns)

    def pointwise(self, y: Array, state: State) -> Array:
        """Return each row's log-likelihood at the outcome `y`, with shape (*draws, rows)."""
        (response,) = self.responses
        density = response.distribution.log_density(
            y, response.given(state.observed[response.name], state.linear, state.values)
        )
        is_gap = self.is_missing(state)[:, 0]
        return ops.where(is_gap, 0.0, density) if is_gap.any() else density

    def log_density(self, y: Array, state: State) -> Array:
        """Return terms whose sum along the last axis is the log-likelihood."""
        return self.pointwise(y, state)

    def each_row_moved(self, state: State, moved: State) -> Floats:
        """Return each row's log-likelihood if it alone had the predictors of `moved`. This guides the sampler."""
        return self.pointwise(self.outcome(state), moved)

    def log_lik(self, state: State) -> Floats:
        """Return the pointwise log-likelihood of what was measured, for draws. It is NaN where that is missing."""
        response = self.responses[0]
        observed, imputation = state.observed[response.name], response.imputation
        if imputation is None:
            return self.pointwise(self.outcome(state), state)
        assert observed.y is not None
        y, errors = observed.y, observed.data[ERRORS]
        if imputation.is_absorbed or not errors.any():
            return np.where(np.isnan(y), np.nan, self.pointwise(np.nan_to_num(y, nan=imputation.placeholder), state))
        bounds, total = imputation.bounds(observed.frame), np.array(-np.inf)
        with np.errstate(all="ignore"):
            for step, weight in zip(ERROR_GRID, special.log_softmax(-(ERROR_GRID**2) / 2), strict=True):
                true = y + step * errors
                is_possible = ((true > bounds.lower) & (true < bounds.upper)) | (errors == 0)
                total = np.logaddexp(total, np.where(is_possible, weight + self.pointwise(true, state), -np.inf))
        return np.where(np.isnan(y), np.nan, total)

    def true_values(self, frame: Frame, state: State, randomness: Randomness) -> Floats:
        """Draw the true values of an `mi()` response in new rows, given any measurements and the predictors."""
        imputation, (rng, draws) = self.responses[0].imputation, randomness
        assert imputation is not None
        (y, errors), bounds = imputation.measurements(frame), imputation.bounds(frame)
        true, best = np.where(np.isnan(y), self.simulate(state, draws, rng), y), np.array(-np.inf)
        # The Gumbel-max trick picks one of the candidates, spread over the measurement's error, by its weight.
        shift = (ERROR_GRID[1] - ERROR_GRID[0]) * rng.uniform(-0.5, 0.5, true.shape)
        if not errors.any():
            return true
        for step in ERROR_GRID:
            candidate = y + (step + shift) * errors
            with np.errstate(all="ignore"):
                score = self.pointwise(candidate, state) - (step + shift) ** 2 / 2 + rng.gumbel(size=true.shape)
            wins = (score > best) & (candidate > bounds.lower) & (candidate < bounds.upper)
            true, best = np.where(wins, candidate, true), np.where(wins, score, best)
        return true

    def simulate(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Return random outcomes, with shape (*draws, rows) and then any axis that the outcome has."""
        (response,) = self.responses
        observed = state.observed[response.name]
        return response.distribution.simulate(
            response.given(observed, state.linear, state.values), (*draws, len(observed.frame)), rng
        )

    def simulate_given_others(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Return random outcomes as `simulate` does, but each row from the distribution that `pointwise` scores."""
        return self.simulate(state, draws, rng)

    def fill_gaps(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Return random outcomes as `simulate` does, but given the responses that each row has."""
        return self.simulate(state, draws, rng)

    def normal_form(self, state: State) -> NormalForm | None:
        """Return the form that lets effects be integrated out, if there is one."""
        (response,) = self.responses
        observed = state.observed[response.name]
        if response.autoregression is not None:
            return None
        form = response.distribution.normal_form(
            self.outcome(state), response.given(observed, state.linear, state.values)
        )
        if form is None or (affine := response.affine_mean(observed, state.linear)) is None:
            return None
        (target, precision), (constant, slopes) = form, affine
        # Any target for the predictors that gives the right mean will do. This is the shortest.
        length = sum(slope * slope for slope in slopes.values())
        unit = (target - constant) / ops.where(length > 0, length, 1.0)
        whole = NormalForm(
            {naming: slope * unit for naming, slope in slopes.items()},
            {(one, other): precision * (slopes[one] * slopes[other]) for one in slopes for other in slopes},
        )
        is_gap = self.is_missing(state)[:, 0]
        return whole.weighted(1.0 - is_gap) if is_gap.any() else whole


@dataclass(frozen=True)
class Serial(Likelihood):
    """A response under `ar()`. Each row's density is given the rows before it."""

    def simulate(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        (response,) = self.responses
        observed = state.observed[response.name]
        mean = response.given(observed, state.linear, state.values)["mu"]
        return mean + response.carry_forward(observed, super().simulate(state, draws, rng) - mean, state.values)


def _serial(response: Response, term: Autoregression) -> Likelihood:
    if any(addition.name == "se" for addition in response.additions):
        raise term.node.error("ar() cannot be combined with se(). Write the known errors as mi(se) instead.")
    return Serial((response,))


# A kind of term or addition that couples the rows of its response, such as fcor() -> what makes that likelihood.
COUPLINGS: dict[type, Callable[[Response, Any], Likelihood]] = {Autoregression: _serial}


def row_couplings(response: Response) -> list[Any]:
    """Return the terms and additions that keep this response's rows from being independent given a draw."""
    terms = [term for predictor in response.predictors.values() for term in predictor.special]
    return [part for part in (*terms, *response.additions) if type(part) in COUPLINGS]


def likelihood_of(response: Response) -> Likelihood:
    found = row_couplings(response)
    if len(found) > 1:
        raise response.plan.spec.left.error("This response has several residual correlation structures. Keep one.")
    return COUPLINGS[type(found[0])](response, found[0]) if found else Likelihood((response,))
