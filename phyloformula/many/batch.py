"""Fits many models, so that neither a failure nor an interruption loses the others."""

import hashlib
import json
import os
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from phyloformula.bound_model import as_written, parts_of, sampler_settings
from phyloformula.errors import PhyloformulaError, warn
from phyloformula.executors import as_executor, run_fits
from phyloformula.fit import Fit, assemble, from_saved, save_or_warn
from phyloformula.fit_arguments import SETTINGS, refuse_unknown
from phyloformula.inference.draws import Draws
from phyloformula.inference.progress import progress_bar
from phyloformula.inference.settings import Settings
from phyloformula.many.fits import Fits, key_names, listed_keys
from phyloformula.model import Model
from phyloformula.pooling.sampling import Job, cores_for_a_job, plan_jobs, with_seed
from phyloformula.pooling.transfer import Packed
from phyloformula.storage.archive import as_path
from phyloformula.storage.files import reusable
from phyloformula.summaries.convergence import convergence_problems

SUFFIX = ".pfit"


@dataclass
class _Task:
    """One model on its way to a fit, or to an error."""

    model: Model
    settings: Settings
    path: Path | None
    jobs: list[Job] = field(default_factory=list)
    draws: dict[int, Draws] = field(default_factory=dict)
    fit: Fit | None = None
    error: Exception | None = None

    @contextmanager
    def keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    def plan(self, cores: int) -> None:
        self.model = as_written(self.model)
        if self.path and (saved := reusable(parts_of(self.model), self.settings, self.path)):
            self.fit = from_saved(self.model, saved)
        else:
            self.settings = with_seed(self.settings)
            self.jobs = plan_jobs(parts_of(self.model), self.settings, cores)

    def receive(self, number: int, result: Packed) -> None:
        self.draws[number] = result.unpack(parts_of(self.model)[number].design)
        if len(self.draws) == len(self.jobs):
            self.fit = assemble(self.model, [self.draws.pop(part) for part in range(len(self.jobs))], self.settings)
            if self.path:
                save_or_warn(self.fit, self.path)


def fit_many(
    models: Mapping[Any, Model] | Sequence[Model],
    executor: Any = None,
    folder: str | os.PathLike[str] | None = None,
    *,
    names: str | Sequence[str] = "model",
    cores: int | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Fits:
    """Fit several models. Each gets the draws that its own `fit` gives with the same seed.

    Parameters
    ----------
    models
        A dict of `Model`s, whose keys may be any text, numbers or tuples of them; or a list, keyed by position.
    executor
        Any `concurrent.futures.Executor`, or a Dask client. Without one, the models share this machine's cores.
    folder
        Each fit is saved here as it finishes. A later call reuses those whose model and settings are unchanged.
    names
        The column that holds the key in tables; or, if the keys are tuples, a column for each of their parts.
    cores
        How many cores to use: by default all. On an executor it is for each fit, and by default one.
    progress
        Whether to show a progress bar; by default in a terminal or a notebook.
    settings
        Sampler settings for every model, as in `Model.fit`.

    Returns
    -------
    Fits
        The fits by key, with one `table` of estimates and diagnostics, and the `errors` of those that failed.
    """
    refuse_unknown("fit_many", settings, [*SETTINGS, "executor", "folder", "names", "cores", "progress"])
    keyed, executor = _keyed(models), as_executor(executor)
    names = key_names(names, keyed)
    chosen = {key: sampler_settings(model, **settings) for key, model in keyed.items()}
    cores = cores_for_a_job(cores, executor)
    paths = {} if folder is None else _paths(as_path(folder), list(keyed))
    tasks = {key: _Task(model, chosen[key], paths.get(key)) for key, model in keyed.items()}
    for task in tasks.values():
        with task.keeping_errors():
            task.plan(cores)
    _run(list(tasks.values()), executor, progress)
    fits = Fits({key: task.fit or task.error for key, task in tasks.items()}, names)
    _warn_of_problems(fits)
    return fits


def _keyed(models: Any) -> dict[Hashable, Model]:
    if not isinstance(models, Mapping | list | tuple):
        raise PhyloformulaError(f"`models` must be a dict or a list of pf.Model, not {type(models).__name__}.")
    keyed = dict(models if isinstance(models, Mapping) else enumerate(models))
    if others := [key for key, model in keyed.items() if not isinstance(model, Model)]:
        raise PhyloformulaError(f"The values for {listed_keys(others)} are not models. Build each with pf.Model(...).")
    return keyed


def _paths(folder: Path, keys: Sequence[Hashable]) -> dict[Hashable, Path]:
    """Name a file for each key. A digest keeps apart keys that look alike or that no file system allows."""
    paths = {}
    for key in keys:
        text = json.dumps(
            key,
            ensure_ascii=False,
            default=lambda value: value.item() if isinstance(value, np.generic) else repr(value),
        )
        shown = "-".join(re.findall(r"[A-Za-z0-9_]+", text))[:60] or "fit"
        paths[key] = folder / f"{shown}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:12]}{SUFFIX}"
    if len(set(paths.values())) < len(paths):
        raise PhyloformulaError("Some keys print alike, so they would share a file. Use text, numbers or tuples.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PhyloformulaError(f"The folder {folder} cannot be made: {error.strerror}. Choose another.") from error
    return paths


def _run(tasks: Sequence[_Task], executor: Executor | None, progress: bool | None) -> None:
    owners = [(task, number) for task in tasks for number in range(len(task.jobs))]
    if not owners:
        return
    jobs = [task.jobs[number] for task, number in owners]
    with progress_bar("Fitting models", len(owners), progress) as show:
        for done, (position, future) in enumerate(run_fits(Job.run, jobs, executor, jobs[0].cores), start=1):
            task, number = owners[position]
            with task.keeping_errors():
                task.receive(number, future.result())
            show(done)


def _warn_of_problems(fits: Fits) -> None:
    messages = []
    if fits.errors:
        first = next(iter(fits.errors.values()))
        messages.append(f"The fits {listed_keys(fits.errors)} failed, and .errors says why. The first: {first!r}.")
    if doubtful := [key for key, fit in fits.items() if convergence_problems(fit)]:
        messages.append(f"The fits {listed_keys(doubtful)} may not have converged; see .table.problems.")
    if messages:
        warn(" ".join(messages))
