"""Samples a design from start to finish."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from phyloformula.design.design import Design
from phyloformula.errors import PhyloformulaError
from phyloformula.inference.chain import Chain, Tuning, callbacks
from phyloformula.inference.draws import Attempt, Deferred, Draws
from phyloformula.inference.fields import Field, plan_fields
from phyloformula.inference.models import accelerated_model, plain_model
from phyloformula.inference.pilot import Whitening, run_pilot, whitening_from_draws
from phyloformula.inference.progress import progress_bar
from phyloformula.inference.settings import CONTROL, Settings
from phyloformula.inference.sites import SiteFitter
from phyloformula.inference.target import Target
from phyloformula.ops import Floats
from phyloformula.priors.simulate import draw_prior, draw_proper_priors, require_proper, starting_values
from phyloformula.trees import passes

ADAPT_DELTAS = (0.8, 0.95, 0.99)  # for the first attempt and for each retry after divergences
WARMUP = 200  # enough once the pilot has whitened the posterior
EXPLORATION = Tuning(warmup=300, draws=200)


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
        # Chains start wider than the posterior, so that R-hat can tell whether they met.
        dispersion = np.where(np.arange(len(self.target.guess)) < self.target.parameters, 2.0, 1.0)
        stop = threading.Event()
        total = len(chains) * (tuning.warmup + tuning.draws)
        with ThreadPoolExecutor(self.cores) as pool, progress_bar(label, total, self.progress) as show:
            try:
                seeds = self.seeds.spawn(len(chains))
                futures = [
                    pool.submit(chain.run, seed, dispersion, stop) for chain, seed in zip(chains, seeds, strict=True)
                ]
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
    with threadpool_limits(1):
        draws = (_sample_prior if settings.sample_prior == "only" else _sample_posterior)(
            design, settings, cores, progress, clock
        )
    return replace(draws, settings=settings, timings=clock.seconds)


def _stored_keys(design: Design) -> list[str]:
    return [parameter.key for parameter in design.parameters if parameter.names]


def _fields(design: Design) -> list[Field]:
    return plan_fields(design, design.state(design.rows, starting_values(design.parameters, design.priors)))


def _sample_prior(design: Design, settings: Settings, cores: int, progress: bool | None, clock: _Clock) -> Draws:
    require_proper(design.parameters, design.priors)
    rng, count = np.random.default_rng(settings.seed), settings.chains * settings.kept
    with clock("sample"):
        values, fields = draw_prior(design.parameters, design.priors, count, rng), _fields(design)
        stored = {key: values[key] for key in _stored_keys(design)}
        in_fields = {block.key for each in fields for block in each.blocks}
        for block in design.blocks:
            if block.key not in in_fields:
                stored[block.key] = block.effects_from(
                    values, rng.standard_normal((count, len(block.levels), len(block.columns)))
                )
    return Draws(settings.chains, count, stored, _deferred(design, fields, values, settings, sees_data=False))


def prepare(design: Design, method: str) -> tuple[Target, list[Field], SiteFitter | None]:
    """Choose the model to sample, and turn it into machine code."""
    fields = [] if method == "cholesky" else _fields(design)
    if any(each.basis is not None for each in fields):
        fields = _rotated(design, fields)
    built = plain_model(design) if method == "cholesky" else accelerated_model(design, fields)
    if not built.model.free_RVs:
        raise PhyloformulaError(
            "Every parameter is fixed, so there is nothing to sample. Give one a prior that is not constant."
        )
    effects = [block.key for block in design.blocks if block.key in built.values]
    target = Target(built, fields, _stored_keys(design) + effects)
    return target, fields, SiteFitter(design, fields) if built.sites else None


def _rotated(design: Design, fields: list[Field]) -> list[Field]:
    fitter = SiteFitter(design, fields)
    with np.errstate(all="ignore"):
        at = fitter.refine(starting_values(design.parameters, design.priors), steps=10)
    own = {naming: site.precision for naming, site in fitter.rows.items()}
    return [each.rotated(fitter.marginal_precision(at) if each.role == "trailing" else own) for each in fields]


def _sample_posterior(design: Design, settings: Settings, cores: int, progress: bool | None, clock: _Clock) -> Draws:
    with clock("compile"):
        target, fields, fitter = prepare(design, settings.method)
        callbacks()
        if fitter is not None:
            passes.load_kernels({each.shape[1] for each in fields})
    run = _Run(target, np.random.SeedSequence(settings.seed), cores, progress)
    with clock("sample"):
        whitening = _explore(run, run_pilot(target, fitter, np.random.default_rng(run.seeds.spawn(1)[0])))
        store = np.empty((settings.chains, settings.kept, target.program.spans["values"].size))
        statistics, attempts = _attempt_until_smooth(run, whitening, settings, store)
    with clock("finish"):
        stored = target.unpack(store.reshape(settings.chains * settings.kept, -1))
        integrated = [each for each in fields if each.role == "integrated"]
        deferred = _deferred(design, integrated, stored, settings, sees_data=True)
        how = dict.fromkeys((block.key for block in design.blocks), "plain")
        how |= {
            block.key: "integrated" if each in integrated else "transported" for each in fields for block in each.blocks
        }
        kept = {name: array[:, :: settings.thin] for name, array in statistics.items()}
        count = settings.chains * settings.kept
        rng = np.random.default_rng(run.seeds.spawn(1)[0])
        prior = (
            draw_proper_priors(design.parameters, design.priors, count, rng) if settings.sample_prior == "yes" else {}
        )
    return Draws(settings.chains, count, stored, deferred, kept, attempts=attempts, prior=prior, how=how)


def _explore(run: _Run, whitening: Whitening) -> Whitening:
    if not run.target.has_latents:
        return whitening
    positions = np.empty((1, EXPLORATION.draws, len(run.target.guess)))
    run.chains("Exploring", whitening, EXPLORATION, positions, "position")
    return whitening_from_draws(run.target, positions[0])


def _attempt_until_smooth(
    run: _Run, whitening: Whitening, settings: Settings, store: Floats
) -> tuple[dict[str, np.ndarray], tuple[Attempt, ...]]:
    """Retry with smaller steps while there are divergences, unless the user chose the step."""
    nuts = {CONTROL[name]: value for name, value in settings.control.items()}
    attempts: list[Attempt] = []
    for delta in [nuts["target_accept"]] if "target_accept" in nuts else ADAPT_DELTAS:
        warmup = settings.warmup or min(settings.iter // 2, WARMUP * (1 + len(attempts)))
        tuning = Tuning(warmup, settings.draws, settings.thin, {**nuts, "target_accept": delta})
        start = time.perf_counter()
        statistics = run.chains("Sampling again" if attempts else "Sampling", whitening, tuning, store, "values")
        attempts.append(Attempt(delta, warmup, int(statistics["diverging"].sum()), time.perf_counter() - start))
        if not attempts[-1].divergences:
            break
    return statistics, tuple(attempts)


def _deferred(
    design: Design, fields: Sequence[Field], values: dict[str, Floats], settings: Settings, sees_data: bool
) -> Deferred | None:
    """Effects that were integrated out are drawn on demand, from their exact distribution given each draw."""
    if not fields:
        return None

    def make(draws: slice) -> dict[str, Floats]:
        chunk = {key: array[draws] for key, array in values.items()}
        rng = np.random.default_rng([settings.seed or 0, draws.start, 1])
        effects: dict[str, Floats] = {}
        state = design.state(design.rows, chunk) if sees_data else None
        for each in fields:
            given = each.prior(chunk) if state is None else each.conditioned(state, each.no_sites())
            noise = rng.standard_normal((draws.stop - draws.start, *each.shape))
            effects |= each.effects(passes.transport(given, noise)[0])
        return effects

    shapes = {block.key: (len(block.levels), len(block.columns)) for each in fields for block in each.blocks}
    return Deferred(shapes, settings.chains * settings.kept, make)
