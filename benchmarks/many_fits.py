"""The time by the clock of each fit among many, on two cores. It also runs on version 0.2.0."""

import time

import pandas as pd

import phyloformula as pf
from benchmarks import data, simulate
from benchmarks.cases import PHYLO
from benchmarks.ours import SEED, load_modules
from benchmarks.processes import in_new_process, in_release, watch_memory

SETTINGS = {"seed": SEED, "chains": 2, "iter": 1000, "cores": 2, "progress": False}


def trees(count):
    table = simulate.comparative(200)[0]
    sample = [pf.read_tree(simulate.many_traits(200, 1, seed=seed)[1]) for seed in range(count)]
    return lambda: pf.brm(f"y ~ x + {PHYLO}", table, data2={"A": sample}, **SETTINGS).summary()


def responses(count):
    traits, newick = simulate.many_traits(200, count)
    table, data2 = pd.concat([traits, simulate.comparative(200)[0]["x"]], axis=1), {"A": pf.read_tree(newick)}
    formulas = {number: f"y{number + 1} ~ x + {PHYLO}" for number in range(count)}
    return lambda: (
        pf.fit_many({key: pf.Model(text, table, data2=data2) for key, text in formulas.items()}, **SETTINGS).table
    )


def authority(count):
    sample = [pf.vcv(pf.read_tree(text), corr=True) for text in data.read("authority", "trees.nwk").split()[:count]]
    formula = "mvbind(political, religious) ~ 1 + (1|a|gr(language, cov = A)) + (1|b|language)"
    priors = [
        *(pf.prior("normal(0, 2)", "Intercept", resp=response) for response in ("political", "religious")),
        *(pf.prior("exponential(2)", "sd", resp=response) for response in ("political", "religious")),
        pf.prior("lkj(3)", "cor"),
    ]
    return lambda: pf.brm(formula, data.read("authority"), "cumulative", priors, {"A": sample}, **SETTINGS).summary()


# The title, and how many fits we and version 0.2.0 make.
JOBS = {
    trees: ("1,000 trees of 200 tips", 1000, 50),
    responses: ("1,000 responses on one tree", 1000, 50),
    authority: ("Authority: 97 societies, two ordinal traits, 10 trees", 10, 5),
}


def run(job, count):
    load_modules()
    globals()[job](2)()  # compiles the kernels
    sizes, fit_all = watch_memory(), globals()[job](count)
    start = time.perf_counter()
    fit_all()
    return (time.perf_counter() - start) / count, max(sizes)


def measure():
    for job, (title, count, count_before) in JOBS.items():
        seconds, peak = in_new_process("many_fits", "run", job.__name__, count)
        before, _ = in_release("many_fits", "run", job.__name__, count_before)
        yield {
            "Job": title,
            "Seconds a fit": seconds,
            "Peak GB": peak,
            "Version 0.2.0": before,
            "Ratio": before / seconds,
        }
