# /// script
# dependencies = ["bambi", "nutpie"]
# ///
"""Usage: uv run bambi_peer.py job.json. Bambi has its own environment, since it pins PyMC."""

import json
import sys
import time
from pathlib import Path

import arviz as az
import bambi
import nutpie
import pandas as pd

job = json.loads(Path(sys.argv[1]).read_text())
model = bambi.Model(job["formula"], pd.read_csv(job["data"]), family=job["family"])
model.build()
free = [variable.name for variable in model.backend.model.free_RVs]
compiled = nutpie.compile_pymc_model(model.backend.model, var_names=free)
runs = []
for seed in job["seeds"]:
    start = time.perf_counter()
    trace = nutpie.sample(compiled, chains=job["chains"], cores=1, seed=seed, progress_bar=False)
    seconds = time.perf_counter() - start
    names = [name for name in free if "|" not in name or name.endswith("_sigma")]
    table = az.summary(trace, var_names=names, round_to="none").rename(columns={"r_hat": "rhat"})
    table = table[["mean", "sd", "ess_bulk", "rhat"]].reset_index(names="variable")
    runs.append({"seconds": seconds, "table": table.to_dict("records")})
Path(job["out"]).write_text(json.dumps(runs))
