"""PHOIBLE from `Rscript` to `summary()` on one core, with and without `library(phyloformula)`."""

import json
import os
import subprocess
import sys

from benchmarks.case import ROOT
from benchmarks.cases import CASES
from benchmarks.peers import HERE, files_of, rscript
from benchmarks.processes import ONE_THREAD, WORK

FOLDER = WORK / "from-r"


def in_new_session(sampler):
    """Return the CPU seconds of the whole script, and the ESS that it got."""
    paths = {"R_LIBS": str(FOLDER), "RETICULATE_PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
    command = [*rscript(), HERE / "from_r.R", sampler, CASES["phoible"].call]
    before = sum(os.times()[2:4])
    subprocess.run(command, cwd=FOLDER, env=os.environ | ONE_THREAD | paths, check=True, capture_output=True)
    return {"Seconds": sum(os.times()[2:4]) - before, **json.loads((FOLDER / "record.json").read_text())}


def measure():
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, text in files_of(CASES["phoible"]).items():
        (FOLDER / name).write_text(text)
    install = [*rscript(), ROOT / "r" / "install.R"]
    subprocess.run(install, env=os.environ | {"R_LIBS": str(FOLDER)}, check=True, capture_output=True)
    in_new_session("phyloformula")  # fills the cache of kernels
    for sampler, title in {"phyloformula": "With `library(phyloformula)`", "brms": "With brms alone"}.items():
        yield {"PHOIBLE, a whole R script": title, **in_new_session(sampler)}
