"""`fcor()`: a covariance among the residuals of different rows, under a normal or Student's t distribution."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.covariance.rows import DenseRows, Moments, Scales, among_rows
from phyloformula.design.likelihood import COUPLINGS, Likelihood, State
from phyloformula.design.residual_term import Fcor
from phyloformula.design.response import Observed, Response
from phyloformula.design.twins import refuse_decisive_twins
from phyloformula.errors import listing
from phyloformula.ops import Array, Floats
from phyloformula.terms.groups import Loading


class Centre(NamedTuple):
    """The rows' means, scales and degrees of freedom: their distribution without its correlations."""

    mu: Array
    scales: Scales
    nu: Array | None  # None for the normal


def centre_of(likelihood: Likelihood, state: State) -> Centre:
    (response,) = likelihood.responses
    given = response.given(state.observed[response.name], state.linear, state.values)
    return Centre(given["mu"], Scales(state.values, given["sigma"], given.get("se")), given.get("nu"))


def elliptical_log_density(distance: Array, log_determinant: Array, size: Array, nu: Array | None) -> Array:
    """Return the log density of `size` values at this squared Mahalanobis distance."""
    if nu is None:
        return -0.5 * (distance + log_determinant + size * np.log(2 * np.pi))
    constant = ops.gammaln((nu + size) / 2) - ops.gammaln(nu / 2) - size / 2 * ops.log(nu * np.pi)
    return constant - log_determinant / 2 - (nu + size) / 2 * ops.log1p(distance / nu)


def conditional_log_density(residual: Floats, moments: Moments, nu: Floats | None, others: int | Floats) -> Floats:
    """Return each row's density given some `others`, whose squared distance is `moments.distance`.

    Bürkner, Gabry & Vehtari (2021), Computational Statistics 36, give the form for Student's t.
    """
    variance = moments.variance if nu is None else moments.variance * (nu + moments.distance) / (nu + others)
    distance = (residual - moments.mean) ** 2 / variance
    return elliptical_log_density(distance, np.log(variance), 1, None if nu is None else nu + others)


def leave_out(residual: Floats, moments: Moments) -> Moments:
    """Take each known row's own share out of the distance."""
    return moments._replace(distance=(moments.distance - (residual - moments.mean) ** 2 / moments.variance).clip(0))


def tail_factor(nu: Floats | None, draws: tuple[int, ...], rng: np.random.Generator) -> Floats | float:
    """Return the random scale, sqrt(nu / chi-square), that turns jointly normal rows into jointly Student ones."""
    return 1.0 if nu is None else np.sqrt(nu / rng.chisquare(nu, (*draws, 1)))


@dataclass(frozen=True)
class CorrelatedRows(Likelihood):
    """The likelihood of the training rows. `prediction.residual_prediction` has that of new ones."""

    is_blind_to_shifts = True

    term: Fcor
    rows: DenseRows

    @property
    def residual_term(self) -> Fcor:
        return self.term

    def refuse_artefacts(self, observed: Mapping[str, Observed], loadings: Mapping[str, list[Loading]]) -> None:
        (response,) = self.responses
        refuse_decisive_twins(response, observed[response.name], loadings, self.term, self.rows)

    def log_density(self, y: Array, state: State) -> Array:
        mu, scales, nu = centre_of(self, state)
        return elliptical_log_density(*self.rows.measure(scales, y - mu), len(self.term.codes), nu)

    def pointwise(self, y: Array, state: State) -> Array:
        """Return each row's density given all the others, as brms does, so that importance sampling gives LOO."""
        mu, scales, nu = centre_of(self, state)
        moments = leave_out(y - mu, self.rows.moments(scales, y - mu))
        return conditional_log_density(y - mu, moments, nu, len(self.term.codes) - 1)

    def each_row_moved(self, state: State, moved: State) -> Floats:
        y, (mu, scales, nu), new = self.outcome(state), centre_of(self, state), centre_of(self, moved)
        moments, ratio = leave_out(y - mu, self.rows.moments(scales, y - mu)), scales.sigma / new.scales.sigma
        return conditional_log_density((y - new.mu) * ratio, moments, nu, len(y) - 1) + np.log(ratio)

    def simulate(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        mu, scales, nu = centre_of(self, state)
        return mu + self.rows.draw(scales, draws, rng) * tail_factor(nu, draws, rng)

    def simulate_given_others(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        y, (mu, scales, nu) = self.outcome(state), centre_of(self, state)
        moments, shape = leave_out(y - mu, self.rows.moments(scales, y - mu)), (*draws, len(y))
        tails = 1 if nu is None else (nu + moments.distance) / rng.chisquare(nu + len(y) - 1, shape)
        return mu + moments.mean + np.sqrt(moments.variance * tails) * rng.standard_normal(shape)

    def normal_form(self, state: State) -> None:
        return None

    def plain(self) -> "CorrelatedRows":
        """Return the form that `to_pymc()` uses, which factorises the dense matrix."""
        return replace(self, rows=DenseRows(self.term.covariance, self.term.codes))


def _refuse_unsupported(response: Response, term: Fcor) -> None:
    family, error = response.family, term.node.error
    group_term = f"a group term such as (1|gr({term.name if term.grouped_by else 'sp'}, cov = A))"
    if not family.has_residuals:
        raise error(f"fcor() needs the family gaussian or student, not {family.name}. Use {group_term}.")
    if others := [f"{addition.name}()" for addition in response.additions if addition.name != "se"]:
        raise error(f"fcor() cannot be combined with {listing(others, quote=False)}. Use {group_term}.")
    if "nu" in response.predictors:
        raise error("Rows that are jointly Student share one nu. Remove the formula for nu.")
    if response.fixed.get("sigma") == 0:
        raise error(
            "se() holds sigma at 0, which would leave nothing for fcor() to correlate. Write se(..., sigma = TRUE) "
            "for the covariance sigma^2 * A + diag(se^2). If the matrix is the known covariance of the errors, "
            "drop se() and fix sigma = 1 in bf()."
        )


def correlated_rows(response: Response, term: Fcor) -> Likelihood:
    _refuse_unsupported(response, term)
    frame = next(iter(response.predictors.values())).context.frame
    se = response.observe(frame, with_response=True).data.get("se")
    term.refuse_singular(np.ones(len(frame), bool) if se is None else se == 0)
    return CorrelatedRows((response,), term, among_rows(term.covariance, term.codes, are_all_exact=se is None))


COUPLINGS[Fcor] = correlated_rows
