"""Runs another program on a case, in a process of its own on one core.

A sampler's record has its CPU `seconds` and a `table` of means, sds and ESS. A point estimate's has no ESS.
"""

import hashlib
import json
import os
import subprocess
from pathlib import Path

import psutil

from benchmarks.case import PEDIGREE, TREES
from benchmarks.processes import ONE_THREAD, WORK

HERE = Path(__file__).parent
MOST_SECONDS = 900
R_PREFIX = Path(os.environ.get("PHYLOFORMULA_R_PREFIX", WORK / "r"))
R_PACKAGES = [
    *["r-brms", "r-cmdstanr", "cmdstan", "r-mcmcglmm", "r-metafor", "r-glmmtmb", "r-tmb", "r-ape", "r-jsonlite"],
    *["r-reticulate", "r-emmeans"],
    "tbb<2023",  # CmdStan does not build against later ones
]


def rscript():
    """Return the command that runs an R script, installing R from conda-forge on first use."""
    if not R_PREFIX.exists():
        subprocess.run(["micromamba", "create", "-y", "-p", R_PREFIX, "-c", "conda-forge", *R_PACKAGES], check=True)
    return ["micromamba", "run", "-p", R_PREFIX, "Rscript", "--vanilla"]


def command_of(peer):
    if peer.name == "Bambi":
        return ["uv", "run", "--no-project", HERE / "bambi_peer.py"]
    return [*rscript(), HERE / f"{peer.name.lower()}.R"]


def files_of(case):
    table, structures = case.load()
    files = {"data.csv": table.to_csv(index=False, na_rep="NA")}
    for name in case.structures:
        if name in TREES:
            files[f"{name}.nwk"] = structures[name].strip() + "\n"
        elif name == PEDIGREE:
            files[f"{name}.pedigree"] = structures[name].to_csv(index=False, na_rep="NA")
        else:
            files[f"{name}.matrix"] = structures[name].to_csv()
    return files


def finishes(command, **options):
    """Run a command, and tell whether it ended in time. R runs under micromamba, so the whole family is stopped."""
    process = psutil.Popen(command, **options)
    try:
        if process.wait(MOST_SECONDS):
            raise subprocess.CalledProcessError(process.returncode, command)
    except psutil.TimeoutExpired:
        for member in [*process.children(recursive=True), process]:
            member.kill()
        return False
    return True


def run_peer(peer, case, seed, reuse=False):
    """Return the peer's record, or None if it was stopped. With `reuse`, an earlier one for the same job will do."""
    files, job = files_of(case), {"call": case.call, "seed": seed, **peer.options}
    digest = hashlib.sha256(json.dumps([job, files]).encode()).hexdigest()[:12]
    folder = WORK / "peers" / f"{case.name}-{peer.name}-{digest}"
    if not (reuse and (folder / "record.json").exists()):
        folder.mkdir(parents=True, exist_ok=True)
        places = {"scripts": str(HERE), "compiled": str(WORK / "compiled")}
        for name, text in (files | {"job.json": json.dumps(job | places)}).items():
            (folder / name).write_text(text)
        with open(folder / "log", "w") as log:
            if not finishes(command_of(peer), cwd=folder, stdout=log, stderr=log, env=os.environ | ONE_THREAD):
                return None
    return json.loads((folder / "record.json").read_text())
