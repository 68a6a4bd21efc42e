"""PHOIBLE from `Rscript` to `summary()`, with and without `library(phyloformula)`."""

import json
import os
import subprocess
import sys
import time

from benchmarks.cases import CASES
from benchmarks.peers import HERE, WORK, rscript

FOLDER = WORK / "from-r"
CHECKOUT = HERE.parent.parent


def in_new_session(sampler, cores):
    """Return the clock's and the processor's seconds for the whole script, and the script's own timings."""
    environment = os.environ | {"R_LIBS": str(FOLDER), "RETICULATE_PYTHON": sys.executable, "PYTHONPATH": str(CHECKOUT)}
    command = [*rscript(), HERE / "from_r.R", sampler, CASES["phoible"].call, str(cores)]
    before, start = os.times(), time.perf_counter()
    subprocess.run(command, cwd=FOLDER, env=environment, check=True, capture_output=True)
    seconds, processor = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
    return {"seconds": seconds, "processor seconds": processor, **json.loads((FOLDER / "timings.json").read_text())}


def measure(reuse_peers):
    table, newick = CASES["phoible"].load()
    FOLDER.mkdir(parents=True, exist_ok=True)
    table.to_csv(FOLDER / "data.csv", index=False)
    (FOLDER / "tree.nwk").write_text(newick)
    install = [*rscript(), CHECKOUT / "r" / "install.R"]
    subprocess.run(install, env=os.environ | {"R_LIBS": str(FOLDER)}, check=True, capture_output=True)
    in_new_session("phyloformula", 2)  # fills the cache of kernels
    ours, kept = in_new_session("phyloformula", 2), FOLDER / "brms.json"
    if not (reuse_peers and kept.exists()):
        kept.write_text(json.dumps(in_new_session("brms", 2)))
    theirs = json.loads(kept.read_text())
    ours["ratio"] = theirs["seconds"] / ours["seconds"]
    yield {"what": "library(phyloformula)", **ours}
    yield {"what": "brms with CmdStan, compiling included", **dict.fromkeys(ours, ""), **theirs}
