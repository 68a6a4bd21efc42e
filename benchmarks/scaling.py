"""Time and memory against the number of tips. Each size runs in a process of its own."""

import json
import threading
import time

import psutil

from benchmarks.cases import PHYLO, ROOT, Case, tips
from benchmarks.latency import in_new_process
from benchmarks.ours import build

SIZES = {"gaussian": [100, 1_000, 10_000, 100_000], "bernoulli": [100, 1_000, 10_000]}
RESPONSES = {"gaussian": "y", "bernoulli": "ybin"}


def watch_memory():
    """Return a list that fills with this process's sizes. The system's own peak would count the parent process's."""
    sizes, process = [], psutil.Process()

    def watch():
        while True:
            sizes.append(process.memory_info().rss)
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    return sizes


def fit_once(family, size):
    sizes = watch_memory()
    case = Case(family, tips(int(size)), f"{RESPONSES[family]} ~ x + {PHYLO}", {}, f"family = {family}")
    fit = build(case).fit(seed=1, cores=1, progress=False)
    summary, attempt = fit.summary(), fit.sampled.attempts[-1]
    iterations = fit.sampled.chains * (attempt.warmup + attempt.stretch * fit.sampled.settings.draws)
    row = {
        "family": family,
        "tips": int(size),
        "seconds": fit.timings["sample"],
        "µs a gradient": 1e6 * attempt.seconds / (iterations * fit.sampled.statistics["n_steps"].mean()),
        "least ESS": summary["Bulk_ESS"].min(),
        "peak MB": max(sizes) / 2**20,
    }
    print(json.dumps(row))


def measure():
    script = "import sys; from benchmarks.scaling import fit_once; fit_once(*sys.argv[1:])"
    for family, sizes in SIZES.items():
        for size in sizes:
            yield in_new_process(script, family, size)


def plot(table):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(5.5, 3.6), layout="constrained")
    for family, rows in table.groupby("family"):
        axes.loglog(rows["tips"], rows["seconds"], "o-", label=family)
    axes.set(xlabel="Tips (simulated)", ylabel="Seconds for 4,000 draws on one core")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(ROOT / "docs" / "scaling.png", dpi=130)
