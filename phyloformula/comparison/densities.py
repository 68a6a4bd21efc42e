"""Each row's log density for each draw, with as many of its group effects integrated out as can be."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from phyloformula.comparison import small_matrices as small
from phyloformula.comparison.gaussian import ExactIntegral, exact_integrals
from phyloformula.comparison.held_out import at_rows, to_frame_rows
from phyloformula.comparison.quadrature import Quadrature, plan_quadrature
from phyloformula.comparison.series import LeftOutSeries, is_series, left_out
from phyloformula.comparison.units import Units, plan_units
from phyloformula.design.design import Design
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.design.missing import ERRORS
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.executors import ONE_BLAS_THREAD
from phyloformula.latent.error_effects import with_error_effects
from phyloformula.ops import Floats, Indices, Values
from phyloformula.posterior.memory import has_separable_rows
from phyloformula.posterior.posterior import Posterior, require_same_rows
from phyloformula.posterior.selection import response_label, select_draws
from phyloformula.posterior.threads import in_threads
from phyloformula.summaries.convergence import is_prior_only
from phyloformula.terms.groups import Block

PROBE_DRAWS = 40
BATCH_NUMBERS = 2**24


class OnRows(NamedTuple):
    """A quadrature over the rows of `design`, which are some of the whole frame's. The others get zeros."""

    quadrature: Quadrature
    design: Design
    rows: Indices
    size: int

    @property
    def blocks(self) -> list[Block]:
        return self.quadrature.blocks

    @property
    def likelihoods(self) -> list[Likelihood]:
        return self.quadrature.likelihoods

    def log_density(self, state: State) -> Floats:
        own = state if len(self.rows) == self.size else self.design.state(self.design.rows, state.values)
        return to_frame_rows(self.quadrature.log_density(own), self.rows, self.size)


class Integration(NamedTuple):
    """How the wanted likelihoods are evaluated."""

    exact: list[ExactIntegral]
    quadratures: list[OnRows]
    conditional: list[Likelihood]

    @property
    def integrals(self) -> list[ExactIntegral | OnRows]:
        return [*self.exact, *self.quadratures]

    @property
    def integrated(self) -> set[str]:
        """The keys of the blocks whose drawn effects are not needed."""
        return {block.key for integral in self.exact for block in integral.blocks}


def left_out_likelihoods(design: Design, responses: list[str]) -> list[Likelihood]:
    found = [
        likelihood
        for likelihood in design.likelihoods
        if any(response.name in responses for response in likelihood.responses)
    ]
    if others := [
        response.name for likelihood in found for response in likelihood.responses if response.name not in responses
    ]:
        raise PhyloformulaError(
            f"{listing(responses)} cannot be left out alone, since the residuals are correlated with those of "
            f"{listing(others)}. Leave out resp=, or fit with set_rescor(FALSE)."
        )
    return found


def scored_rows(fit: Posterior, responses: list[str]) -> Indices:
    """Return the frame's rows that have any of these responses with some weight, and in which none is imputed."""
    if is_prior_only(fit):
        raise PhyloformulaError('This fit ignored the data, so nothing can be left out. Drop sample_prior="only".')
    require_same_rows(fit)
    rows, missing = [], []
    for observed in (fit.design.rows.observed[name] for name in responses):
        assert observed.y is not None
        rows.append(observed.positions[observed.weights > 0])
        missing.append(observed.positions[np.isnan(observed.y).reshape(len(observed.y), -1).any(axis=1)])
    return np.setdiff1d(np.concatenate(rows), np.concatenate(missing))


def plan_integration(
    part: Posterior, responses: list[str], training: np.ndarray | None = None, integrate: bool = True
) -> Integration:
    design, wanted = part.design, left_out_likelihoods(part.design, responses)
    wanted = [left_out(likelihood, design, training) for likelihood in wanted]
    if not integrate or not with_error_effects(design).blocks:
        return Integration([], [], wanted)

    def among(likelihoods: Iterable[Likelihood], chosen: Iterable[Likelihood]) -> list[Likelihood]:
        return [likelihood for likelihood in likelihoods if id(likelihood) in set(map(id, chosen))]

    draws = select_draws(part, min(PROBE_DRAWS, part.sampled.count)).draws
    direct = [likelihood for likelihood in design.likelihoods if not has_latent_errors(likelihood, design)]
    exact = [
        integral
        for integral in exact_integrals(design, wanted, training)
        if len(among(integral.fitted, direct)) == len(integral.fitted)
    ]
    taken = {id(likelihood) for integral in exact for likelihood in integral.fitted}
    quadratures = []
    for units in plan_units(design, [likelihood for likelihood in direct if id(likelihood) not in taken]):
        taken |= set(map(id, units.likelihoods))
        if own := among(wanted, units.likelihoods):
            quadratures.append(_quadrature(design, units, own, training, part.sampled.at(draws)))
    return Integration(
        [integral for integral in exact if integral.likelihoods],
        quadratures,
        [likelihood for likelihood in wanted if id(likelihood) not in taken],
    )


def _quadrature(
    design: Design, units: Units, likelihoods: list[Likelihood], training: np.ndarray | None, probe: Values
) -> OnRows:
    """Plan a quadrature. After a refit it covers only the units with held-out rows, unless latent values or other
    responses need all.
    """
    size, first = len(design.frame), design.responses[0]
    rows, is_plain = np.arange(size), len(design.responses) == 1 and not design.latents and first.imputation is None
    if training is not None and is_plain and units.is_used.all():
        rows = np.flatnonzero(np.isin(units.codes, units.codes[~training]))
        design, units, training = replace(design, frame=design.frame.take(rows)), units.of_rows(rows), training[rows]
    with np.errstate(all="ignore"):
        return OnRows(
            plan_quadrature(units, likelihoods, training, design.state(design.rows, probe)), design, rows, size
        )


def has_latent_errors(likelihood: Likelihood, design: Design) -> bool:
    """Tell whether it is the density of latent true values, and not of the measurements that are to be predicted."""
    return any(
        not response.imputation.is_absorbed and design.rows.observed[response.name].data[ERRORS].any()
        for response in likelihood.responses
        if response.imputation is not None
    )


def log_densities(part: Posterior, integration: Integration, rows: Indices, draws: Indices | None = None) -> Floats:
    """Return an array of shape (draws, rows), for these rows of the frame and by default all draws."""
    design, sampled = part.design, part.sampled
    draws = np.arange(sampled.count) if draws is None else draws
    if not integration.integrals and 2 * len(rows) < len(design.frame) and has_separable_rows(design):
        design, rows = replace(design, frame=design.frame.take(rows)), np.arange(len(rows))
    found = np.empty((len(draws), len(rows)))

    def compute(job: tuple[slice, dict[str, Floats]]) -> None:
        where, values = job
        state = design.state(design.rows, {key: value for key, value in values.items() if key not in integrated})
        with np.errstate(all="ignore"):
            terms = [integral.log_density(state) for integral in integration.integrals]
            for likelihood in integration.conditional:
                positions = state.observed[likelihood.responses[0].name].positions
                terms.append(to_frame_rows(likelihood.log_lik(state), positions, len(design.frame)))
        found[where] = at_rows(small.total(terms), None if is_whole else rows)

    integrated, is_whole = integration.integrated, np.array_equal(rows, np.arange(len(design.frame)))
    with_effects = any(block.key not in sampled.stored and block.key not in integrated for block in design.blocks)
    nodes = [2 * integral.quadrature.rule[0] * len(integral.rows) for integral in integration.quadratures]
    numbers = max([len(design.frame), *nodes])
    with ONE_BLAS_THREAD:
        in_threads(compute, sampled.chunks(draws, numbers, with_effects))
    return found


def density_batches(part: Posterior, integration: Integration, rows: Indices) -> Iterator[Floats]:
    """Yield `log_densities` for one run of draws after another, so that memory is bounded."""
    draws, size = np.arange(part.sampled.count), max(1, BATCH_NUMBERS // len(rows))
    for start in range(0, len(draws), size):
        yield log_densities(part, integration, rows, draws[start : start + size])


def log_mean_density(part: Posterior, integration: Integration, rows: Indices) -> Floats:
    """Return the log of each row's density, averaged over the draws."""
    sums = (special.logsumexp(batch, axis=0) for batch in density_batches(part, integration, rows))
    return reduce(np.logaddexp, sums) - np.log(part.sampled.count)


def describe(integration: Integration, design: Design) -> tuple[str, str]:
    """Return a word for the method, and a sentence or two."""
    exact = [block.name for integral in integration.exact for block in integral.blocks]
    numeric = [block.name for integral in integration.quadratures for block in integral.blocks]
    done = {block.key for integral in integration.integrals for block in integral.blocks}
    wanted = [likelihood for integral in integration.integrals for likelihood in integral.likelihoods]
    wanted += integration.conditional
    names = {response.name for likelihood in wanted for response in likelihood.responses}
    kept = [
        block.name
        for block in design.blocks
        if block.key not in done and any(part.naming.resp in names for part in block.parts)
    ]
    sentences = {
        "The effects of {} were integrated out exactly.": exact,
        "Each row's own effects of {} were integrated out by quadrature, given those of the other levels.": numeric,
        "The densities are conditional on the effects of {}.": kept,
        "Under ar(), each row of {} is given only the earlier rows.": [
            response_label(likelihood.responses[0])
            for likelihood in integration.conditional
            if is_series(likelihood) and not isinstance(likelihood, LeftOutSeries)
        ],
    }
    note = " ".join(text.format(listing(dict.fromkeys(groups))) for text, groups in sentences.items() if groups)
    return "quadrature" if numeric else "exact" if exact else "conditional", note
