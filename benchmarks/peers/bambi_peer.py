# /// script
# dependencies = ["bambi", "nutpie"]
# ///
"""One chain of Bambi through nutpie, in a folder with job.json. Bambi has its own environment, since it pins PyMC."""

import json
import time
from pathlib import Path

import arviz as az
import bambi
import nutpie
import pandas as pd

job = json.loads(Path("job.json").read_text())
model = bambi.Model(job["formula"], pd.read_csv("data.csv"), family=job["family"])
model.build()
free = [variable.name for variable in model.backend.model.free_RVs]
compiled = nutpie.compile_pymc_model(model.backend.model, var_names=free)
# The first call also loads modules.
nutpie.sample(compiled, chains=1, cores=1, tune=10, draws=10, progress_bar=False)
start = time.process_time()
trace = nutpie.sample(compiled, chains=1, cores=1, seed=job["seed"], progress_bar=False)
seconds = time.process_time() - start
names = [name for name in free if "|" not in name or name.endswith("_sigma")]
table = az.summary(trace, var_names=names, round_to="none").rename(columns={"r_hat": "rhat"})
table = table[["mean", "sd", "ess_bulk", "ess_tail", "rhat"]].reset_index(names="variable")
Path("record.json").write_text(json.dumps({"seconds": seconds, "table": table.to_dict("records")}))
