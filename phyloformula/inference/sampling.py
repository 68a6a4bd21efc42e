"""Samples a design from start to finish."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from phyloformula.design.design import Design
from phyloformula.design.gaps import integrating_gaps
from phyloformula.errors import PhyloformulaError
from phyloformula.executors import ONE_BLAS_THREAD
from phyloformula.inference.attempts import sample_target
from phyloformula.inference.chain import callbacks
from phyloformula.inference.draws import Draws
from phyloformula.inference.effects import deferred_effects, sample_prior
from phyloformula.inference.gaps import sampled_design, with_gaps_drawn
from phyloformula.inference.models import accelerated_model, plain_model
from phyloformula.inference.modes import ModeFinder
from phyloformula.inference.runs import Runner
from phyloformula.inference.settings import Settings
from phyloformula.inference.target import Target
from phyloformula.latent.field import Field
from phyloformula.latent.sampling_plan import plan_sampling
from phyloformula.latent.site_fitting import SiteFitter
from phyloformula.native.program import building_graphs
from phyloformula.priors.simulate import draw_proper_priors


class _Clock:
    def __init__(self) -> None:
        self.seconds = dict.fromkeys(["compile", "sample", "finish"], 0.0)

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start


def sample(design: Design, settings: Settings, cores: int, progress: bool | None) -> Draws:
    if settings.seed is None:
        settings = replace(settings, seed=int(np.random.default_rng().integers(2**31)))
    clock, design = _Clock(), sampled_design(design, settings)
    # BLAS's own threads would fight the chains for cores, and make the draws depend on how many there are.
    with ONE_BLAS_THREAD:
        if settings.sample_prior == "only":
            with clock("sample"):
                draws = sample_prior(design, settings)
        else:
            draws = _sample_posterior(design, settings, cores, progress, clock)
        with clock("finish"):
            draws = with_gaps_drawn(design, draws, settings)
    return replace(draws, settings=settings, timings=clock.seconds)


def prepare(design: Design, method: str) -> tuple[Target, list[Field], SiteFitter | None]:
    """Choose the model to sample, and turn it into machine code."""
    design = integrating_gaps(design, in_predictors=method != "cholesky")
    blocks = design.blocks
    design, fields = (design, []) if method == "cholesky" else plan_sampling(design)
    with building_graphs():
        built = plain_model(design) if method == "cholesky" else accelerated_model(design, fields)
        if not built.model.free_RVs:
            raise PhyloformulaError("Every parameter is fixed, so there is nothing to sample. Give one a prior.")
        in_fields = {block.key for field in fields for block in field.blocks}
        named = [parameter.key for parameter in design.parameters if parameter.names]
        named += [block.key for block in blocks if block.key not in in_fields]
        others = [block.key for block in blocks if block.key in in_fields and block.key in built.values]
        if built.sites:  # they are fitted from the kept values
            others += [parameter.key for parameter in design.parameters if parameter.kind == "noise"]
        target = Target(built, fields, named, others)
    callbacks()
    if not built.sites:
        return target, fields, None
    for field in fields:
        field.load_kernels()
    return target, fields, SiteFitter(design, fields)


def _sample_posterior(design: Design, settings: Settings, cores: int, progress: bool | None, clock: _Clock) -> Draws:
    count = settings.chains * settings.kept
    with clock("compile"):
        target, fields, fitter = prepare(design, settings.method)
    runner = Runner(np.random.SeedSequence(settings.seed), cores, progress)
    rng = runner.rng()
    with clock("sample"):
        store, statistics, _, attempts = sample_target(design, ModeFinder(target, fitter, runner), settings)
    with clock("finish"):
        own = {parameter.key for parameter in design.parameters} | {block.key for block in design.blocks}
        stored = {key: value for key, value in target.unpack(store.reshape(count, -1)).items() if key in own}
        how = dict.fromkeys((block.key for block in design.blocks), "plain")
        for block in (block for field in fields for block in field.blocks if block.key in how):
            how[block.key] = "transported" if block.key in stored else "integrated"
        prior = (
            draw_proper_priors(design.parameters, design.priors, count, rng) if settings.sample_prior == "yes" else {}
        )
        deferred = deferred_effects(design, stored, settings)
    return Draws(settings.chains, count, stored, deferred, statistics, attempts=attempts, prior=prior, how=how)
