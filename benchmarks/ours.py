"""Times phyloformula on a case, through the calls that users make. It also runs on version 0.2.0."""

import math
import time
from functools import cache
from unittest.mock import patch

from numba.core import event

import phyloformula as pf
from benchmarks.case import PEDIGREE, TREES
from benchmarks.cases import CASES
from benchmarks.processes import watch_memory

SEED = 1
COLUMNS = {"Estimate": "mean", "Est.Error": "sd", "Bulk_ESS": "ess_bulk", "Tail_ESS": "ess_tail", "Rhat": "rhat"}


class KernelClock(event.Listener):
    """Adds up the CPU time under numba's compiler lock, which is held to compile a kernel or load it from the cache."""

    def __init__(self):
        self.depth, self.seconds = 0, 0.0

    def on_start(self, _):
        self.depth += 1
        if self.depth == 1:
            self.seconds -= time.process_time()

    def on_end(self, _):
        self.depth -= 1
        if self.depth == 0:
            self.seconds += time.process_time()


def timed(function):
    """Return the function's result and its CPU seconds, less those of compiling kernels."""
    with event.install_listener("numba:compiler_lock", kernels := KernelClock()):
        start = time.process_time()
        result = function()
        return result, time.process_time() - start - kernels.seconds


@cache
def load_modules():
    """A process's first fit imports PyMC and much else, which is no part of any case."""
    case = CASES["student"]
    build(case, *case.load()).fit(seed=SEED, chains=1, iter=100, cores=1, progress=False)


def build(case, table, structures):
    def read(name):
        if name in TREES:
            return pf.vcv(pf.read_tree(structures[name]), corr=True)
        return pf.pedigree(structures[name]) if name == PEDIGREE else structures[name]

    return pf.from_r(case.call, d=table, **{name: read(name) for name in case.structures})


def timed_fit(case, **settings):
    """The time runs from the table, and the tree's text or the pedigree's table, to the finished fit."""
    load_modules()
    inputs = case.load()
    return timed(lambda: build(case, *inputs).fit(seed=SEED, cores=1, progress=False, **settings))


def summary_rows(fit):
    table = fit.summary().dropna(subset="Rhat").rename(columns=COLUMNS)[list(COLUMNS.values())]
    return table.reset_index(names="variable").to_dict("records")


def least_ess(record):
    """A parameter that never moved has no ESS, which counts as 0."""
    return min(min(row["ess_bulk"] or 0, row["ess_tail"] or 0) for row in record["table"])


def run_ours(case, **settings):
    """Return a record like a peer's."""
    fit, seconds = timed_fit(case, **settings)
    attempts = [attempt._asdict() for attempt in fit.sampled.attempts]
    divergences = int(fit.sampled.statistics["diverging"].sum())
    return {"seconds": seconds, "table": summary_rows(fit), "attempts": attempts, "divergences": divergences}


def run_with_memory(name):
    sizes = watch_memory()
    return run_ours(CASES[name]) | {"peak GB": max(sizes)}


def run_short_chains(name, settings):
    """Count the chains alone, since the pilot would weigh too much in a short run. A given step prevents retries."""
    with patch("time.perf_counter", time.process_time):
        record = run_ours(CASES[name], control={"adapt_delta": 0.8}, **settings)
    return record | {"seconds": record["attempts"][-1]["seconds"]}


def seconds_to_reach(ess, case, default):
    """Return the time of a fit whose four chains are just long enough for this ESS, judging first by `default`."""
    draws, record = 1000, default
    for _ in range(4):
        draws = max(200, math.ceil(1.15 * draws * ess / least_ess(record)))
        record = run_ours(case, iter=2 * draws)
        if least_ess(record) >= ess:
            return record["seconds"]
    return None
