"""Runs brms, MCMCglmm and Bambi on a case, each in a process of its own on one core."""

import hashlib
import json
import os
import subprocess
from pathlib import Path

from benchmarks import simulate

HERE = Path(__file__).parent
WORK = Path(os.environ.get("PHYLOFORMULA_BENCHMARK_WORK", HERE.parent / "work"))
R_PREFIX = Path(os.environ.get("PHYLOFORMULA_R_PREFIX", WORK / "r"))
R_PACKAGES = ["r-brms", "r-cmdstanr", "cmdstan", "r-mcmcglmm", "r-ape", "r-jsonlite", "r-reticulate", "tbb<2023"]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def rscript():
    """Return the command that runs an R script, installing R from conda-forge on first use."""
    if not R_PREFIX.exists():
        subprocess.run(["micromamba", "create", "-y", "-p", R_PREFIX, "-c", "conda-forge", *R_PACKAGES], check=True)
    return ["micromamba", "run", "-p", R_PREFIX, "Rscript"]


def run_peer(peer, case, seeds, chains=2, reuse=False):
    """Return one record a seed: seconds of warm-up and sampling, and a table of summaries."""
    table, tree = case.load()
    files = {"data": table.to_csv(index=False), "tree": tree, "spatial": simulate.spatial().to_csv()}
    job = {"peer": peer, "call": case.call, "seeds": seeds, "chains": chains, **case.peer_options.get(peer, {})}
    digest = hashlib.sha256(json.dumps([job, files]).encode()).hexdigest()[:12]
    folder = WORK / f"{case.name}-{peer}-{digest}"
    out = folder / "runs.json"
    if not (reuse and out.exists()):
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            if text is not None:
                (folder / name).write_text(text)
                job[name] = str(folder / name)
        (folder / "job.json").write_text(json.dumps({**job, "out": str(out)}))
        command = ["uv", "run", HERE / "bambi_peer.py"] if peer == "bambi" else [*rscript(), HERE / "peer.R"]
        with open(folder / "log", "w") as log:
            subprocess.run(
                [*command, folder / "job.json"], check=True, stdout=log, stderr=log, env=os.environ | ONE_THREAD
            )
    return json.loads(out.read_text())
