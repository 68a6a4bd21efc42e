"""Time and memory against the number of tips. Each size runs in a process of its own."""

from benchmarks.case import Case
from benchmarks.cases import PHYLO, tips
from benchmarks.ours import least_ess, run_ours
from benchmarks.processes import in_new_process, watch_memory

SIZES = {"gaussian": [1_000, 10_000, 100_000], "bernoulli": [1_000, 10_000]}
RESPONSES = {"gaussian": "y", "bernoulli": "ybin"}


def fit_once(family, size):
    sizes = watch_memory()
    record = run_ours(Case(family, family, tips(size), f"{RESPONSES[family]} ~ x + {PHYLO}", f"family = {family}"))
    return {"Seconds": record["seconds"], "ESS": least_ess(record), "Peak GB": max(sizes)}


def measure():
    for family, sizes in SIZES.items():
        for size in sizes:
            yield {"Family": family.capitalize(), "Tips": size, **in_new_process("scaling", "fit_once", family, size)}
