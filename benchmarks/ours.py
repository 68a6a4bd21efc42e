"""Times phyloformula on a case, through the calls that users make."""

import time

import phyloformula as pf
from benchmarks import simulate


def build(case):
    table, tree = case.load()
    objects = {"d": table, "S": simulate.spatial()}
    if tree is not None:
        objects["A"] = pf.vcv(pf.read_tree(tree), corr=True)
    return pf.from_r(case.call, **objects)


def run_ours(case, seeds):
    """Return records like a peer's, from fits at the default settings on one core."""
    model, runs = build(case), []
    for seed in seeds:
        fit = model.fit(seed=seed, cores=1, progress=False)
        table = fit.summary().filter(regex="^(b_|sd_|sigma)", axis=0).dropna().reset_index(names="variable")
        table = table.rename(columns={"Estimate": "mean", "Est.Error": "sd", "Bulk_ESS": "ess_bulk", "Rhat": "rhat"})
        runs.append(
            {"seconds": fit.timings["sample"], "compile": fit.timings["compile"], "table": table.to_dict("records")}
        )
    return runs


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start
