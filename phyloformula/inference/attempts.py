"""Runs chains on a target until their diagnostics pass, and keeps the best attempt. Attempts are never pooled."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import psutil

from phyloformula.design.design import Design
from phyloformula.errors import PhyloformulaError
from phyloformula.inference.chain import ChainError
from phyloformula.inference.draws import Attempt
from phyloformula.inference.metropolis import metropolis_chains
from phyloformula.inference.modes import ModeFinder, Modes, Ruggedness
from phyloformula.inference.retries import Outcome, Plan
from phyloformula.inference.settings import Settings
from phyloformula.inference.target import Target
from phyloformula.inference.trajectories import departure_from_normal, trajectory_settings
from phyloformula.inference.warped import Kept
from phyloformula.ops import Floats, Indices


class Sampled(NamedTuple):
    """The kept draws, of shape (chains, draws, numbers), with their statistics and modes; and every attempt."""

    draws: Floats
    statistics: dict[str, np.ndarray]
    modes: Modes
    attempts: tuple[Attempt, ...]


class _Result(NamedTuple):
    draws: Floats
    modes: Modes
    outcome: Outcome
    attempt: Attempt
    ends: list[tuple[int, Floats]]  # the last mode and `u` of each chain that moved
    heads: Floats  # (draws, the position's first coordinates)


def sample_target(design: Design, finder: ModeFinder, settings: Settings, kept: Kept = "values") -> Sampled:
    """Find the modes, and sample them."""
    numbers = finder.target.program.spans["values"].size if kept == "values" else len(finder.target.guess)
    shape = _checked_shape(settings, numbers)
    modes = finder.find(Ruggedness.of(design))
    is_curved = finder.target.is_curved or any(parameter.is_curved for parameter in design.parameters)
    plan: Plan | None = Plan(settings, shortenings=int(is_curved))
    best: _Result | None = None
    attempts: list[Attempt] = []
    while plan is not None:
        if best is not None and 3 * best.draws.nbytes > psutil.virtual_memory().total:
            best = None  # two attempts do not fit in memory
        try:
            result = _attempt(design, finder, modes, plan, np.empty(shape), kept)
        except ChainError:
            if best is not None:
                break
            if plan.is_last or (again := finder.find_again(modes, [])) is modes:
                raise
            plan, modes = plan.repeated(), again
            continue
        attempts.append(result.attempt)
        if best is None or result.outcome.shortfall <= best.outcome.shortfall:
            best = result
        if plan.calls_for_search(result.outcome):
            modes = finder.find_again(modes, result.ends)
        if modes is not result.modes:
            plan, best = plan.repeated(), None  # the attempts so far lack a part of the posterior
        elif (plan := plan.following(result.outcome)) and not result.outcome.is_lost:
            modes = finder.reshaped(modes, result.heads)
        del result
    assert best is not None
    marked = tuple(attempt._replace(is_preferred=attempt is best.attempt) for attempt in attempts[:-1])
    return Sampled(
        best.draws, _thinned(best.outcome.statistics, best.outcome.thin), best.modes, (*marked, attempts[-1])
    )


def _checked_shape(settings: Settings, numbers: int) -> tuple[int, int, int]:
    needed, memory = 8 * settings.chains * settings.kept * numbers, psutil.virtual_memory().total
    if needed > memory:
        raise PhyloformulaError(
            f"{settings.chains * settings.kept:,} draws of {numbers:,} numbers need {needed / 1e9:,.0f} GB, and this "
            f"machine has {memory / 1e9:.0f} GB. Keep fewer draws, with a lower `iter` or a higher `thin`."
        )
    return settings.chains, settings.kept, numbers


def _attempt(design: Design, finder: ModeFinder, modes: Modes, plan: Plan, store: Floats, kept: Kept) -> _Result:
    tuning, start = plan.tuning, time.perf_counter()
    is_free = plan.number == 1 and not plan.settings.control
    metropolis = metropolis_chains(modes, finder.runner, tuning, store, kept) if is_free else []
    if not metropolis and plan.stretch == 1:  # chains that mixed poorly need whole trajectories
        departure = departure_from_normal(modes.warped("u"), finder.runner.rng())
        tuning = replace(tuning, nuts=trajectory_settings(departure, finder.target.parameters) | tuning.nuts)
    chains = metropolis or modes.chains(tuning, store, kept)
    statistics = finder.runner.run("Sampling" if plan.number == 1 else "Sampling again", chains)
    seconds = time.perf_counter() - start
    chosen: Indices = statistics.get("mode", np.zeros((len(chains), 1), np.int64))
    target = finder.target
    checked = _as_reported(design, target, store) if kept == "values" else store[:, :, : target.parameters]
    outcome = Outcome(statistics, checked, tuning.thin, lacks_modes=not modes.are_weighed_by(chosen))
    attempt = Attempt(tuning.nuts["target_accept"], tuning.warmup, outcome.divergences, seconds, plan.stretch)
    attempt = attempt._replace(acceptance=float(statistics["mean_tree_accept"].mean())) if metropolis else attempt
    ends = [(int(chosen[k, -1]), chains[k].last) for k in np.flatnonzero(~outcome.frozen)]
    heads = np.concatenate([chain.heads for chain in chains])
    return _Result(store, modes, outcome, attempt._replace(lacks_modes=outcome.lacks_modes), ends, heads)


def _as_reported(design: Design, target: Target, store: Floats) -> Floats:
    """Return the named numbers, with correlations in place of their Cholesky factors, whose last rows mix slowly."""
    named, start = store[:, :, : target.named], 0
    factors = {parameter.key for parameter in design.parameters if parameter.kind == "correlation"}
    named = named.copy() if factors else named
    for key, value in target.unpack(store).items():
        size = value[0, 0].size
        if key in factors:
            # The diagonal is 1 but for round-off, whose mixing means nothing.
            named[:, :, start : start + size] = np.tril(value @ value.mT, -1).reshape(*store.shape[:2], size)
        start += size
    return named


def _thinned(statistics: dict[str, np.ndarray], thin: int) -> dict[str, np.ndarray]:
    """A kept draw counts as divergent if any transition before the next one was."""
    kept = {name: array[:, ::thin] for name, array in statistics.items()}
    starts = np.arange(0, statistics["diverging"].shape[1], thin)
    return kept | {"diverging": np.logical_or.reduceat(statistics["diverging"], starts, axis=1)}
