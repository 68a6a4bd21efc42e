"""Samples each part of a model, here or on an executor."""

import time
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from phyloformula.design.propriety import require_posterior
from phyloformula.errors import PhyloformulaError
from phyloformula.executors import run_fits
from phyloformula.inference.draws import Draws
from phyloformula.inference.progress import progress_bar
from phyloformula.inference.settings import Settings, available_cores, whole_number
from phyloformula.pooling.parts import ModelPart
from phyloformula.pooling.transfer import Packed, pack


class Job(NamedTuple):
    part: ModelPart
    settings: Settings
    cores: int
    progress: bool | None = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (self.part.for_worker(), *self[1:])

    def run(self) -> Packed:
        start = time.perf_counter()
        from phyloformula.inference.sampling import sample

        importing = time.perf_counter() - start
        draws = sample(self.part.design, self.settings, self.cores, self.progress)
        timings = {"build": self.part.build_seconds, **draws.timings, "compile": importing + draws.timings["compile"]}
        return pack(replace(draws, timings=timings, versions=_versions()))


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("phyloformula", "PyMC", "nutpie")}


def with_seed(settings: Settings) -> Settings:
    """Choose a seed if there is none, so that the fit can say how to repeat it."""
    return (
        settings if settings.seed is not None else replace(settings, seed=int(np.random.default_rng().integers(2**31)))
    )


def cores_for_a_job(cores: int | None, executor: Executor | None) -> int:
    """Return the cores for one fit. On an executor the default is 1, since its workers already occupy the cores."""
    return whole_number("cores", cores, 1) if cores is not None else 1 if executor else available_cores()


def plan_jobs(parts: Sequence[ModelPart], settings: Settings, cores: int) -> list[Job]:
    """Check that each part can be sampled, and give it a seed of its own, which follows from `settings.seed`."""
    if settings.sample_prior != "only":
        for part in parts:
            require_posterior(part.design)
    # Seeds are cut to 52 bits, which any reader of JSON keeps exactly.
    seeds = np.random.SeedSequence(settings.seed).generate_state(len(parts), np.uint64).tolist()
    part_settings = [settings] if len(parts) == 1 else [replace(settings, seed=seed >> 12) for seed in seeds]
    return [Job(part, own, cores) for part, own in zip(parts, part_settings, strict=True)]


def run_jobs(jobs: Sequence[Job], executor: Executor | None, progress: bool | None) -> list[Draws]:
    if len(jobs) == 1 and executor is None:
        return [jobs[0]._replace(progress=progress).run().unpack(jobs[0].part.design)]
    found: dict[int, Draws] = {}
    with progress_bar("Fitting each tree or data set", len(jobs), progress) as show:
        for number, future in run_fits(Job.run, jobs, executor, jobs[0].cores):
            try:
                found[number] = future.result().unpack(jobs[number].part.design)
            except PhyloformulaError as error:
                raise PhyloformulaError(f"Fit {number + 1} of {len(jobs)}: {error}") from error
            show(len(found))
    return [found[number] for number in range(len(jobs))]
