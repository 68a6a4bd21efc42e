"""Randomised quantile residuals (Dunn & Smyth 1996), from each row's leave-one-out predictive distribution.

Responses are simulated for each draw, and importance weights take the row back out of the posterior. They cannot do
that for effects that only this row informs, so those are first drawn afresh, given the other levels' effects
(Marshall & Spiegelhalter 2003), and are integrated out of the weights.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phyloformula.comparison.densities import PROBE_DRAWS, has_latent_errors, scored_rows
from phyloformula.comparison.held_out import to_frame_rows
from phyloformula.comparison.quadrature import Quadrature, plan_quadrature
from phyloformula.comparison.units import plan_units
from phyloformula.design.design import Design
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.design.missing import ERRORS
from phyloformula.design.response import Observed, Response
from phyloformula.executors import ONE_BLAS_THREAD
from phyloformula.ops import Array, Floats, Indices
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import response_label, select_draws

FEWEST_DRAWS_PER_PART = 100
RUN = 25  # consecutive draws, as integrated effects are made several at a time


class Residuals(NamedTuple):
    """One response's, or one category's of a composition. The arrays have an entry for each of `rows`."""

    response: Response
    rows: Indices  # of the frame
    y: Floats
    quantiles: Floats
    chance_of_zero: Floats
    effective_draws: Floats
    units: Indices  # rows that share one have dependent residuals


@dataclass(frozen=True)
class LeftOut:
    """Likelihoods whose values in one row are left out together."""

    likelihoods: list[Likelihood]
    quadrature: Quadrature | None = None

    def units(self, size: int) -> Indices:
        return np.arange(size) if self.quadrature is None else self.quadrature.units.codes

    def weigh(self, state: State, size: int, rng: np.random.Generator) -> tuple[Floats, State]:
        """Return the log weights that leave out each of the frame's rows, and the state to simulate it from."""
        densities = sum(
            to_frame_rows(likelihood.log_lik(state), state.observed[likelihood.responses[0].name].positions, size)
            for likelihood in self.likelihoods
        )
        if self.quadrature is None:
            return -np.asarray(densities), state
        units = self.quadrature.units
        is_alone = np.bincount(units.codes, units.is_used) == 1
        densities = np.where(is_alone[units.codes], self.quadrature.log_density(state), densities)
        return -densities, self.quadrature.redrawn(state, is_alone, rng)


class WeightedMeans:
    """The means of several events over draws, for each row, which are added to a chunk of draws at a time."""

    def __init__(self) -> None:
        self.shift, self.total, self.squares, self.sums = np.array(-np.inf), np.zeros(()), np.zeros(()), np.zeros(())

    def add(self, log_weights: Floats, events: list[np.ndarray]) -> None:
        log_weights = np.nan_to_num(log_weights, nan=-1e300, posinf=1e300)
        shift = np.maximum(self.shift, log_weights.max(axis=0))
        weights, decay, self.shift = np.exp(log_weights - shift), np.exp(self.shift - shift), shift
        self.total = self.total * decay + weights.sum(axis=0)
        self.squares = self.squares * decay**2 + np.einsum("dr,dr->r", weights, weights)
        self.sums = self.sums * decay + np.array([weights.sum(axis=0, where=event) for event in events])

    def result(self) -> Floats:
        """Return the means, and last the effective number of draws."""
        return np.vstack([self.sums / self.total, self.total**2 / self.squares])


def quantile_residuals(fit: Posterior, names: list[str], ndraws: int, rng: np.random.Generator) -> dict[str, Residuals]:
    """Return the residuals of these responses, by label. Pooled parts' predictive distributions are averaged."""
    scored_rows(fit, names)
    count = min(fit.parts[0].sampled.count, max(FEWEST_DRAWS_PER_PART, ndraws // len(fit.parts)))
    means: dict[str, Floats] = {}
    with ONE_BLAS_THREAD, np.errstate(all="ignore"):
        for part in fit.parts:
            groups = _left_out_together(part, names)
            for label, chances in _predict(part, groups, count, rng).items():
                means[label] = means.get(label, 0.0) + chances / len(fit.parts)
    found, draws, design = {}, count * len(fit.parts), fit.parts[-1].design
    for group in groups:
        responses = [response for likelihood in group.likelihoods for response in likelihood.responses]
        complete = scored_rows(fit, [response.name for response in responses])
        for response in responses:
            if response.name not in names:
                continue
            observed = design.rows.observed[response.name]
            kept = np.isin(observed.positions, complete) & (observed.weights > 0)
            rows, units = observed.positions[kept], group.units(len(design.frame))
            for label, y in _by_label(response, np.asarray(observed.y), 1):
                below, through, zero, effective = means[label][:, kept]
                # The observed value counts as one more draw, which keeps the quantile inside (0, 1).
                quantiles = (draws * below + rng.random(len(rows)) * (draws * (through - below) + 1)) / (draws + 1)
                found[label] = Residuals(
                    response, rows, y[kept], quantiles, zero, effective * len(fit.parts), units[rows]
                )
    return found


def _left_out_together(part: Posterior, names: list[str]) -> list[LeftOut]:
    def is_wanted(likelihoods: list[Likelihood]) -> bool:
        return any(response.name in names for likelihood in likelihoods for response in likelihood.responses)

    design, groups = part.design, []
    for units in plan_units(
        design, [likelihood for likelihood in design.likelihoods if not has_latent_errors(likelihood, design)]
    ):
        if is_wanted(units.likelihoods):
            probe = part.sampled.at(select_draws(part, min(PROBE_DRAWS, part.sampled.count)).draws)
            quadrature = plan_quadrature(units, units.likelihoods, None, design.state(design.rows, probe))
            groups.append(LeftOut(units.likelihoods, quadrature))
    taken = {id(likelihood) for group in groups for likelihood in group.likelihoods}
    return groups + [
        LeftOut([likelihood])
        for likelihood in design.likelihoods
        if id(likelihood) not in taken and is_wanted([likelihood])
    ]


def _predict(part: Posterior, groups: list[LeftOut], count: int, rng: np.random.Generator) -> dict[str, Floats]:
    """Return the chances that each row is below its value, at most that, and zero; and its effective draws."""
    design, size, means = part.design, len(part.design.frame), dict[str, WeightedMeans]()
    draws = _in_runs(part.sampled.count, count)
    for where, values in part.sampled.chunks(draws, 8 * size):
        fitted = design.state(design.rows, values)
        for group in groups:
            log_weights, state = group.weigh(fitted, size, rng)
            for likelihood in group.likelihoods:
                for response, simulated in _simulate(design, likelihood, state, len(draws[where]), rng):
                    observed = design.rows.observed[response.name]
                    own = np.broadcast_to(log_weights, (len(simulated), size))[:, observed.positions]
                    pairs = zip(_by_label(response, simulated, 2), _by_label(response, observed.y, 1), strict=True)
                    for (label, drawn), (_, y) in pairs:
                        means.setdefault(label, WeightedMeans()).add(own, [*_sides(drawn, y, observed), drawn == 0])
    return {label: weighted.result() for label, weighted in means.items()}


def _in_runs(available: int, wanted: int) -> Indices:
    """Return `wanted` of the available draws, in runs of `RUN` that are evenly spread."""
    places = np.arange(wanted)
    return places + places // RUN * RUN * (available - wanted) // wanted


def _simulate(
    design: Design, likelihood: Likelihood, state: State, count: int, rng: np.random.Generator
) -> Iterator[tuple[Response, Floats]]:
    """Yield each response's rows as they would be measured, each given the others."""
    drawn = likelihood.simulate_given_others(state, (count,), rng)
    for position, response in enumerate(likelihood.responses):
        own = drawn[..., position] if len(likelihood.responses) > 1 else drawn
        errors = design.rows.observed[response.name].data.get(ERRORS)
        yield response, own if errors is None else own + errors * rng.standard_normal(own.shape)


def _by_label(response: Response, array: Array, ndim: int) -> list[tuple[str, Floats]]:
    """Split a composition, which has an axis more than `ndim`, into its categories."""
    label = response_label(response)
    if array.ndim == ndim:
        return [(label, array)]
    return [(f"{label}[{category}]", array[..., i]) for i, category in enumerate(response.family.categories)]


def _sides(drawn: Floats, y: Floats, observed: Observed) -> list[np.ndarray]:
    """Mark the draws that are below each value or censored range, and those that are not above it."""
    if "cens" not in observed.data:
        return [drawn < y, drawn <= y]
    is_censored = observed.data["cens"] != 0
    return [
        np.where(is_censored, drawn <= observed.data["cens_lower"], drawn < y),
        drawn <= observed.data["cens_upper"],
    ]
