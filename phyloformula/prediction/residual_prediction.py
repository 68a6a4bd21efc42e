"""Prediction under `fcor()`: a row's residual is drawn given those of the fitted rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from phyloformula import ops
from phyloformula.covariance.rows import DenseRows, Moments, Scales, among_rows
from phyloformula.covariance.source import Source
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.design.residual_covariance import (
    centre_of,
    conditional_log_density,
    leave_out,
    tail_factor,
)
from phyloformula.design.residual_term import Fcor
from phyloformula.design.response import Observed, Response
from phyloformula.families.links import LINKS
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Array, Floats


def at_new_rows(
    likelihood: Likelihood, observed: Mapping[str, Observed], sources: Mapping[str, Source], uses_relatives: bool
) -> Likelihood:
    """Return the likelihood for these rows, which is the given one unless it has `fcor()`."""
    if (term := likelihood.residual_term) is None:
        return likelihood
    if not uses_relatives:
        return UnrelatedRows(likelihood.responses, term)
    grouping = term.with_new_rows(observed[likelihood.responses[0].name].frame, sources)
    covariance = term.covariance.extended(grouping)
    together = among_rows(covariance, np.concatenate([term.codes, grouping.codes]), are_all_exact=False)
    return RelatedRows(likelihood.responses, together)


def as_unrelated(likelihood: Likelihood, response: Response) -> Likelihood | None:
    """Return the likelihood under `fcor()` of rows that have no place on its tree; None without that term."""
    term = likelihood.residual_term
    return None if term is None else UnrelatedRows((response,), term)


def at_fitted_rows(likelihood: Likelihood, observed: Mapping[str, Observed]) -> Likelihood:
    """Return the likelihood for replicates of the fitted rows.

    With `se()`, a replicate measures the same level again, as under a group term. Without, the same level could only
    repeat the data, so the residuals are drawn afresh, as in brms.
    """
    term = likelihood.residual_term
    if term is None or "se" not in observed[likelihood.responses[0].name].data:
        return likelihood
    together = among_rows(term.covariance, np.tile(term.codes, 2), are_all_exact=False)
    return RelatedRows(likelihood.responses, together, are_replicates=True)


@dataclass(frozen=True)
class UnrelatedRows(Likelihood):
    """Independent rows, each with the variance of an average fitted level."""

    term: Fcor

    def _moments(self, state: State) -> tuple[Floats, Moments, Floats | None]:
        mu, (values, sigma, se), nu = centre_of(self, state)
        variance = sigma**2 * self.term.covariance.variances(values).mean(axis=-1, keepdims=True)
        return mu, Moments(np.zeros(1), variance + (0 if se is None else se**2), np.zeros(1)), nu

    def pointwise(self, y: Array, state: State) -> Array:
        mu, moments, nu = self._moments(state)
        return conditional_log_density(y - mu, moments, nu, 0)

    def simulate(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        mu, moments, nu = self._moments(state)
        shape = (*draws, mu.shape[-1])
        return mu + np.sqrt(moments.variance) * (
            rng.standard_normal(shape) if nu is None else rng.standard_t(nu, shape)
        )


@dataclass(frozen=True)
class RelatedRows(Likelihood):
    """Rows whose residuals follow the fitted rows of their own level and of its relatives."""

    together: DenseRows  # the training rows, then the new ones
    are_replicates: bool = False  # whether the new rows are the training rows again

    def _key(self, part: str) -> str:
        return f"fcor {self.responses[0].name} {part}"

    def given_training(self, state: State, training: State) -> State:
        """Add to mu the conditional mean of the residuals given the fitted ones; store what later steps need."""
        old, new = centre_of(self, training), centre_of(self, state)
        known = self.outcome(training) - old.mu
        sigma = ops.concatenate([old.scales.sigma * np.ones_like(known), new.scales.sigma * np.ones(new.mu.shape[-1])])
        kept = {"known": known, "mu": new.mu, "sigma": sigma}
        if old.scales.se is not None and new.scales.se is not None:
            kept["se"] = np.concatenate([old.scales.se, new.scales.se])
        state = state._replace(values={**state.values, **{self._key(part): array for part, array in kept.items()}})
        shift = self.together.moments(self._scales(state), known).mean[..., known.shape[-1] :]
        response = self.responses[0]
        naming = response.predictors[MAIN].naming
        with np.errstate(invalid="ignore", divide="ignore"):
            shifted = LINKS[response.family.link()].forward(new.mu + shift)
        return state._replace(linear={**state.linear, naming: shifted})

    def _scales(self, state: State) -> Scales:
        return Scales(state.values, state.values[self._key("sigma")], state.values.get(self._key("se")))

    def pointwise(self, y: Array, state: State) -> Array:
        """Return each row's log density given the training rows, leaving out one that would fix its value."""
        known, scales = state.values[self._key("known")], self._scales(state)
        count = known.shape[-1]
        mean, variance, distance = self.together.moments(scales, known)
        twins, is_twin = self._twins(scales.se, count)
        apart = leave_out(known, Moments(mean[..., :count], variance[..., :count], distance))
        ratio = scales.sigma[..., count:] / scales.sigma[..., twins]
        moments = Moments(
            np.where(is_twin, ratio * apart.mean[..., twins], mean[..., count:]),
            np.where(is_twin, ratio**2 * apart.variance[..., twins], variance[..., count:]),
            np.where(is_twin, apart.distance[..., twins], distance),
        )
        residual = y - state.values[self._key("mu")]
        return conditional_log_density(residual, moments, centre_of(self, state).nu, count - is_twin)

    def _twins(self, se: Floats | None, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each new row, the training row of its level when neither has an `se`, and whether one is."""
        if self.are_replicates:
            return np.arange(count), np.ones(count, bool)
        codes = self.together.codes
        is_exact = np.ones(len(codes), bool) if se is None else se == 0
        row_of = np.full(len(self.together.covariance.levels), -1)
        row_of[codes[:count][is_exact[:count]]] = np.flatnonzero(is_exact[:count])
        twins = row_of[codes[count:]]
        return twins.clip(0), (twins >= 0) & is_exact[count:]

    def simulate(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        known, scales, nu = state.values[self._key("known")], self._scales(state), centre_of(self, state).nu
        count = known.shape[-1]
        # Matheron's rule: a joint draw, less what its own training rows predict of it, has the conditional covariance.
        joint = self.together.draw(scales, draws, rng)
        surprise = (joint - self.together.moments(scales, joint[..., :count]).mean)[..., count:]
        mean, _, distance = self.together.moments(scales, known)
        if nu is not None:
            surprise = surprise * np.sqrt((nu + distance) / (nu + count)) * tail_factor(nu + count, draws, rng)
        return state.values[self._key("mu")] + mean[..., count:] + surprise
