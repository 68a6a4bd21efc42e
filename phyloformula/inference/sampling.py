"""Samples a design from start to finish."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import psutil

from phyloformula.design.design import Design
from phyloformula.errors import PhyloformulaError
from phyloformula.executors import ONE_BLAS_THREAD
from phyloformula.gaussian import passes
from phyloformula.inference.chain import Chain, Tuning, callbacks
from phyloformula.inference.draws import Attempt, Draws
from phyloformula.inference.effects import deferred_effects, sample_prior
from phyloformula.inference.models import accelerated_model, plain_model
from phyloformula.inference.pilot.run import refit_sites, run_pilot
from phyloformula.inference.pilot.whitening import Whitening, whitening_from_draws
from phyloformula.inference.progress import progress_bar
from phyloformula.inference.retries import Plan
from phyloformula.inference.settings import Settings
from phyloformula.inference.target import Target
from phyloformula.latent.field import Field
from phyloformula.latent.planning import plan_fields, starting_state
from phyloformula.latent.site_fitting import SiteFitter, starting_precisions
from phyloformula.latent.substitution import with_stand_ins
from phyloformula.native.program import building_graphs
from phyloformula.ops import Floats
from phyloformula.priors.simulate import draw_proper_priors

APPROACH = Tuning(warmup=150, draws=60, nuts={"maxdepth": 8})
EXPLORATION = Tuning(warmup=150, draws=200)


class _Clock:
    def __init__(self) -> None:
        self.seconds = dict.fromkeys(["compile", "sample", "finish"], 0.0)

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start


@dataclass(frozen=True)
class _Run:
    """What every run of chains shares."""

    target: Target
    seeds: np.random.SeedSequence
    cores: int
    progress: bool | None

    def chains(
        self, label: str, whitening: Whitening, tuning: Tuning, store: Floats, kept: str
    ) -> dict[str, np.ndarray]:
        """Fill `store`, of shape (chains, draws, numbers), and return the statistics after warm-up."""
        chains = [Chain(self.target, whitening, tuning, rows, kept) for rows in store]
        stop = threading.Event()
        total = len(chains) * (tuning.warmup + tuning.draws)
        with ThreadPoolExecutor(self.cores) as pool, progress_bar(label, total, self.progress) as show:
            try:
                seeds = self.seeds.spawn(len(chains))
                futures = [pool.submit(chain.run, i, seeds[i], stop) for i, chain in enumerate(chains)]
                pending = set(futures)
                while pending:
                    done, pending = wait(pending, timeout=0.1, return_when=FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    show(sum(chain.iterations_done for chain in chains))
            finally:
                stop.set()
        return {name: np.array([future.result()[name] for future in futures]) for name in futures[0].result()}


def sample(design: Design, settings: Settings, cores: int, progress: bool | None) -> Draws:
    if settings.seed is None:
        settings = replace(settings, seed=int(np.random.default_rng().integers(2**31)))
    clock = _Clock()
    # BLAS's own threads would fight the chains for cores, and make the draws depend on how many there are.
    with ONE_BLAS_THREAD:
        if settings.sample_prior == "only":
            with clock("sample"):
                draws = sample_prior(design, settings)
        else:
            draws = _sample_posterior(design, settings, cores, progress, clock)
    return replace(draws, settings=settings, timings=clock.seconds)


def prepare(design: Design, method: str) -> tuple[Target, list[Field], SiteFitter | None]:
    """Choose the model to sample, and turn it into machine code."""
    design = design if method == "cholesky" else with_stand_ins(design)
    fields = [] if method == "cholesky" else plan_fields(design)
    if any(each.basis is not None for each in fields):
        weights = starting_precisions(design, fields)
        fields = [each.rotated(weights[each.key]) for each in fields]
    with building_graphs():
        built = plain_model(design) if method == "cholesky" else accelerated_model(design, fields)
        if not built.model.free_RVs:
            raise PhyloformulaError("Every parameter is fixed, so there is nothing to sample. Give one a prior.")
        named = [parameter.key for parameter in design.parameters if parameter.names]
        target = Target(built, fields, named + [block.key for block in design.blocks if block.key in built.values])
    callbacks()
    if not built.sites:
        return target, fields, None
    passes.load_kernels({each.shape[1] for each in fields})
    return target, fields, SiteFitter(design, fields)


def _sample_posterior(design: Design, settings: Settings, cores: int, progress: bool | None, clock: _Clock) -> Draws:
    count = settings.chains * settings.kept
    with clock("compile"):
        target, fields, fitter = prepare(design, settings.method)
    run = _Run(target, np.random.SeedSequence(settings.seed), cores, progress)
    rng = np.random.default_rng(run.seeds.spawn(1)[0])
    with clock("sample"):
        store = _allocate(settings, target.program.spans["values"].size)
        whitening = _explore(run, fitter, run_pilot(target, fitter, rng, restarts=_may_have_several_modes(design)))
        statistics, attempts = _attempt_until_converged(run, whitening, settings, store)
    with clock("finish"):
        stored = target.unpack(store.reshape(count, -1))
        how = dict.fromkeys((block.key for block in design.blocks), "plain")
        for block in (block for each in fields for block in each.blocks):
            how[block.key] = "transported" if block.key in stored else "integrated"
        prior = (
            draw_proper_priors(design.parameters, design.priors, count, rng) if settings.sample_prior == "yes" else {}
        )
        deferred = deferred_effects(design, stored, settings)
    return Draws(settings.chains, count, stored, deferred, statistics, attempts=attempts, prior=prior, how=how)


def _allocate(settings: Settings, numbers: int) -> Floats:
    needed, memory = 8 * settings.chains * settings.kept * numbers, psutil.virtual_memory().total
    if needed > memory:
        raise PhyloformulaError(
            f"{settings.chains * settings.kept:,} draws of {numbers:,} numbers need {needed / 1e9:,.0f} GB, and this "
            f"machine has {memory / 1e9:.0f} GB. Keep fewer draws, with a lower `iter` or a higher `thin`."
        )
    return np.empty((settings.chains, settings.kept, numbers))


def _may_have_several_modes(design: Design) -> bool:
    """Linear models with normal errors, or whose family has one parameter, are not worth the search."""
    state = starting_state(design)
    return any(
        any(formula.is_nonlinear for response in each.responses for formula in response.plan.spec.formulas.values())
        or (each.normal_form(state) is None and any(len(response.family.dpars) > 1 for response in each.responses))
        for each in design.likelihoods
    )


def _explore(run: _Run, fitter: SiteFitter | None, whitening: Whitening) -> Whitening:
    """Where the pilot cannot climb to the posterior, short chains find it: one for the sites, one for the shape."""

    def learn(start: Whitening, tuning: Tuning) -> Whitening:
        positions = np.empty((1, tuning.draws, len(run.target.guess)))
        run.chains("Exploring", start, tuning, positions, "position")
        return whitening_from_draws(run.target, positions[0])

    if not run.target.has_latents:
        return whitening
    # Far from the posterior, a start as wide as the guess is uncertain could overflow.
    whitening = learn(replace(whitening, scale=whitening.scale / 4), APPROACH)
    return learn(whitening if fitter is None else refit_sites(run.target, fitter, whitening), EXPLORATION)


def _attempt_until_converged(
    run: _Run, whitening: Whitening, settings: Settings, store: Floats
) -> tuple[dict[str, np.ndarray], tuple[Attempt, ...]]:
    """Attempts are never pooled: each overwrites `store`."""
    plan = Plan(settings)
    attempts: list[Attempt] = []
    while True:
        tuning, start = plan.tuning, time.perf_counter()
        statistics = run.chains("Sampling again" if attempts else "Sampling", whitening, tuning, store, "values")
        divergences, seconds = int(statistics["diverging"].sum()), time.perf_counter() - start
        attempts.append(Attempt(tuning.nuts["target_accept"], tuning.warmup, divergences, seconds, plan.stretch))
        following = plan.following(statistics, store[:, :, : run.target.named])
        if following is None:
            return _thinned(statistics, tuning.thin), tuple(attempts)
        plan = following


def _thinned(statistics: dict[str, np.ndarray], thin: int) -> dict[str, np.ndarray]:
    """A kept draw counts as divergent if any transition before the next one was."""
    kept = {name: array[:, ::thin] for name, array in statistics.items()}
    starts = np.arange(0, statistics["diverging"].shape[1], thin)
    return kept | {"diverging": np.logical_or.reduceat(statistics["diverging"], starts, axis=1)}
