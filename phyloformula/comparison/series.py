"""Cross-validation under `ar()`, where a row that is left out must not serve as the past of the later ones.

A row's residual enters its own innovation and those of the next `p` rows of its series. Its density given other rows
follows from the product of those innovations' densities.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.design.design import Design
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError
from phyloformula.families.base import Given
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Array, Floats, Indices
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.terms.autoregression import Series
from phyloformula.terms.latent import standard_normals

NODES = 48  # around each innovation, for Student's t


def is_series(likelihood: Likelihood) -> bool:
    return any(response.autoregression is not None for response in likelihood.responses)


def can_leave_out(likelihood: Likelihood) -> bool:
    """Tell whether a series has plain normal or Student innovations."""
    return len(likelihood.responses) == 1 and not likelihood.responses[0].additions


def require_plain_series(likelihoods: list[Likelihood]) -> None:
    for likelihood in filter(is_series, likelihoods):
        if not can_leave_out(likelihood):
            raise PhyloformulaError(
                "Rows cannot be held out of an ar() series that has correlated residuals, or an addition such as "
                "weights(), cens() or mi(). Use loo(), which then scores each row given the earlier ones."
            )


def _series(response: Response, state: State) -> Series:
    series = state.observed[response.name].series
    assert series is not None
    return series


def _followers(series: Series) -> Indices:
    """Return, with shape (lags + 1, rows), each row and those that come 1, 2, ... steps after it; -1 for none."""
    rows = np.arange(len(series.rank))
    later = np.full((len(series.earlier) + 1, len(rows)), -1)
    later[0] = rows
    for lag, earlier in enumerate(series.earlier, start=1):
        later[lag, earlier[earlier >= 0]] = rows[earlier >= 0]
    return later


def _one_step(response: Response, y: Array, state: State) -> Given:
    """Return each row's distribution given the earlier values in `y`."""
    assert response.autoregression is not None
    given = response.given(replace(state.observed[response.name], series=None), state.linear, state.values)
    shift = response.autoregression.shift(_series(response, state), y - given[MAIN], state.values)
    return given.with_value(MAIN, given[MAIN] + shift)


class Innovations(NamedTuple):
    """Arrays of shape (draws, rows)."""

    errors: Floats
    sigma: Floats
    nu: Floats | None
    loadings: Floats  # (lags + 1, draws, 1): how a residual moves its own innovation and the following ones

    @classmethod
    def of(cls, response: Response, y: Floats, state: State) -> "Innovations":
        assert response.autoregression is not None
        given, coefficients = _one_step(response, y, state), state.values[response.autoregression.parameters[0].key]
        errors, nu = y - given[MAIN], given.get("nu")
        loadings = np.vstack([np.ones(len(coefficients)), -coefficients.T])[..., None]
        ones = np.ones(errors.shape)
        return cls(errors, given["sigma"] * ones, None if nu is None else nu * ones, loadings)


def _log_normal(gap: Floats, variance: Floats) -> Floats:
    return -(gap**2 / variance + np.log(2 * np.pi * variance)) / 2


def _given_all_others(innovations: Innovations, followers: Indices) -> Floats:
    errors, sigma, nu, loadings = innovations
    # With axes (innovation, draws, rows): each one standardised, and its slope in the row's value.
    scaled = np.stack([(errors / sigma)[:, later] * (later >= 0) for later in followers])
    slopes = loadings * np.stack([(later >= 0) / sigma[:, later] for later in followers])
    if nu is None:
        precision = (slopes**2).sum(axis=0)
        return _log_normal((slopes * scaled).sum(axis=0) / precision, 1 / precision)
    # The integral over the row's value, by quantiles of a mixture with a Cauchy distribution around each factor.
    freedom, is_flat = np.stack([nu[:, later] for later in followers]), np.abs(slopes) < 1e-3 * np.abs(slopes[0])
    widths = 1 / np.abs(np.where(is_flat, slopes[0], slopes))
    centres = np.where(is_flat, -scaled[0] / slopes[0], -scaled / np.where(is_flat, 1, slopes))

    def log_product(shift: Floats | float) -> Floats:
        return -((freedom + 1) / 2 * np.log1p((scaled + slopes * shift) ** 2 / freedom)).sum(axis=0)

    log_integral = np.array(-np.inf)
    for centre, width in zip(centres, widths, strict=True):
        for quantile in np.tan(np.pi * (np.arange(0.5, NODES) / NODES - 0.5)):
            shift = centre + width * quantile
            mixture = (widths / (widths**2 + (shift - centres) ** 2)).sum(axis=0) * NODES / np.pi
            log_integral = np.logaddexp(log_integral, log_product(shift) - np.log(mixture))
    return log_product(0.0) - log_integral


@dataclass(frozen=True)
class HeldOutSeries(Likelihood):
    """A series in which held-out values are unknown. Those that a fitted row follows become parameters."""

    is_held_out: np.ndarray
    is_gap: np.ndarray  # held out, with a fitted row later in its series
    gaps: Parameter
    noise: Parameter  # what the sampler moves in their place

    @classmethod
    def of(cls, likelihood: Likelihood, training: np.ndarray, design: Design) -> "HeldOutSeries":
        (response,) = likelihood.responses
        observed = design.rows.observed[response.name]
        assert observed.series is not None and observed.y is not None
        is_held_out, previous = ~training[observed.positions], observed.series.earlier[0]
        is_followed, guess = np.zeros(len(previous), bool), observed.y.copy()
        order, seen = np.argsort(observed.series.rank).tolist(), observed.y[~is_held_out]
        for row in reversed(order):
            if previous[row] >= 0 and (is_followed[row] or not is_held_out[row]):
                is_followed[previous[row]] = True
        for row in order:
            if is_held_out[row]:
                guess[row] = guess[previous[row]] if previous[row] >= 0 else seen.mean()
        is_gap, key = is_held_out & is_followed, Naming(response.name).name("Yheld")
        names = tuple(f"{key}[{row + 1}]" for row in np.flatnonzero(is_gap))
        spread = np.std((guess - guess[previous])[previous >= 0]) or seen.std() or 1.0
        # The gaps are flat, so the noise's own density is taken back.
        noise = standard_normals(f"z{key}", (len(names),), lambda values: ops.square(values[f"z{key}"]) / 2)
        gaps = Parameter(
            key, noise.shape, "derived", names=names, derive=lambda values: guess[is_gap] + spread * values[noise.key]
        )
        return cls(likelihood.responses, is_held_out, is_gap, gaps, noise)

    @property
    def parameters(self) -> list[Parameter]:
        return [self.noise, self.gaps] if self.is_gap.any() else []

    @property
    def is_modelled(self) -> np.ndarray:
        """The rows whose innovations the refit has. Those after a series' last fitted row integrate to 1."""
        return self.is_gap | ~self.is_held_out

    def outcome(self, state: State) -> Array:
        seen = np.where(self.is_held_out, 0.0, np.asarray(state.observed[self.responses[0].name].y))
        if not self.is_gap.any():
            return seen
        return seen + self.is_gap * 1.0 * ops.take(state.values[self.gaps.key], (self.is_gap.cumsum() - 1).clip(0))

    def pointwise(self, y: Array, state: State) -> Array:
        (response,) = self.responses
        return ops.where(self.is_modelled, response.family.log_density(y, _one_step(response, y, state)), 0.0)

    def normal_form(self, state: State) -> None:
        return None

    def log_lik(self, state: State) -> Floats:
        """Return each held-out row's log density, given the fitted rows alone; 0 elsewhere."""
        (response,) = self.responses
        series, y = _series(response, state), state.observed[response.name].y
        innovations = Innovations.of(response, np.asarray(y), state)
        precisions = innovations.sigma**-2.0
        if (nu := innovations.nu) is not None:
            # Student's t is a normal distribution whose precision is drawn from a gamma distribution.
            squares = Innovations.of(response, self.outcome(state), state).errors ** 2 * precisions * self.is_modelled
            rng = np.random.default_rng(np.frombuffer(innovations.loadings[1, 0].tobytes(), np.uint32))
            precisions = precisions * rng.chisquare(nu + self.is_modelled) / (nu + squares)
        followers = _followers(series)
        rows = _in_series_order(series, followers)
        rows = rows[self.is_held_out[rows]]
        found = np.zeros(precisions.shape)
        found[:, rows] = _log_normal(*_banded_moments(*_banded_form(innovations, precisions, followers[:, rows]))).T
        return found


def _in_series_order(series: Series, followers: Indices) -> Indices:
    rows, following = [], followers[1].tolist()
    for row in np.flatnonzero(series.rank == 0).tolist():
        while row >= 0:
            rows.append(row)
            row = following[row]
    return np.array(rows)


def _banded_form(innovations: Innovations, precisions: Floats, followers: Indices) -> tuple[Floats, Floats]:
    """Return the precision among some rows' values, as `band[i, k] = Q[i, i + k]`, and the gradient at those values.

    Draws are on the last axis. `followers` is for these rows, which are in the order of their series.
    """
    loadings, (width, count) = innovations.loadings[..., 0], followers.shape
    band, gradient = np.zeros((count, width, len(precisions))), np.zeros((count, len(precisions)))
    for lag, later in enumerate(followers):
        weight = precisions.T[later] * (later >= 0)[:, None] * loadings[lag]
        gradient += weight * innovations.errors.T[later]
        for offset in range(min(lag + 1, count)):
            for other in range(lag + 1):
                shares = later[: count - offset] == followers[other, offset:]
                band[: count - offset, offset] += weight[: count - offset] * shares[:, None] * loadings[other]
    return band, gradient


def _banded_moments(band: Floats, gradient: Floats) -> tuple[Floats, Floats]:
    """Return `Q^-1 gradient` and the diagonal of `Q^-1`, by an LDL' factor and Takahashi's recursion."""
    count, width = band.shape[:2]
    band, solution = np.pad(band, ((0, width), (0, 0), (0, 0))), np.pad(gradient, ((0, width), (0, 0)))
    for i in range(count):
        ratios = band[i, 1:] / band[i, 0]
        for k in range(1, width):
            band[i + k, : width - k] -= ratios[k - 1] * band[i, k:]
        solution[i + 1 : i + width] -= ratios * solution[i]
        band[i, 1:] = ratios
    variances, window = np.empty(gradient.shape), np.zeros((width, width, band.shape[2]))
    for i in reversed(range(count)):
        solution[i] = solution[i] / band[i, 0] - (band[i, 1:] * solution[i + 1 : i + width]).sum(axis=0)
        window[1:, 1:] = window[:-1, :-1].copy()
        window[0, 1:] = window[1:, 0] = -(band[i, 1:, None] * window[1:, 1:]).sum(axis=0)
        window[0, 0] = variances[i] = 1 / band[i, 0] - (band[i, 1:] * window[0, 1:]).sum(axis=0)
    return solution[:count], variances


class LeftOutSeries(Likelihood):
    """A series in which each row's density is given all the other rows, the later ones too."""

    def log_lik(self, state: State) -> Floats:
        (response,) = self.responses
        innovations = Innovations.of(response, np.asarray(state.observed[response.name].y), state)
        return _given_all_others(innovations, _followers(_series(response, state)))


def left_out(likelihood: Likelihood, design: Design, training: np.ndarray | None) -> Likelihood:
    """Return the likelihood whose `log_lik` scores a row that is left out, or after a refit to `training` held out."""
    if not is_series(likelihood) or not can_leave_out(likelihood):
        return likelihood
    return LeftOutSeries(likelihood.responses) if training is None else HeldOutSeries.of(likelihood, training, design)


def with_series_held_out(design: Design, training: np.ndarray, responses: list[str]) -> Design:
    """Return the design in which the series among these responses count only in the `training` rows."""
    likelihoods = tuple(
        HeldOutSeries.of(likelihood, training, design)
        if is_series(likelihood) and likelihood.responses[0].name in responses
        else likelihood
        for likelihood in design.likelihoods
    )
    gaps = [
        parameter
        for likelihood in likelihoods
        if isinstance(likelihood, HeldOutSeries)
        for parameter in likelihood.parameters
    ]
    priors = replace(design.priors, by_key=design.priors.by_key | {gap.key: () for gap in gaps})
    return replace(design, likelihoods=likelihoods, parameters=(*design.parameters, *gaps), priors=priors)
