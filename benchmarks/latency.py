"""Time to an answer in a new process, with a cold and a warm cache, and the gain from a second core."""

import json
import os
import subprocess
import sys
import tempfile

from benchmarks.cases import CASES, PHYLO, Case, tips
from benchmarks.ours import build
from benchmarks.peers import run_peer

SMALL = Case("small", tips(100), f"y ~ x + {PHYLO}", {})
SCRIPT = """
import json, sys, time
from benchmarks.simulate import comparative
table, newick = comparative(int(sys.argv[1]))
import phyloformula as pf
covariance = pf.vcv(pf.read_tree(newick), corr=True)
import pymc
start = time.perf_counter()
pf.brm("y ~ x + (1|gr(phylo, cov=A))", table, data2={"A": covariance}).summary()
print(json.dumps(time.perf_counter() - start))
"""
IMPORT = "import time; start = time.perf_counter(); import pymc; print(time.perf_counter() - start)"


def in_new_process(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return json.loads(subprocess.run(command, env=os.environ | environment, check=True, capture_output=True).stdout)


def measure(reuse_peers):
    with tempfile.TemporaryDirectory() as cache:
        flags = {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
        yield {"what": "100 tips, brm to summary, empty cache", "seconds": in_new_process(SCRIPT, 100, **flags)}
        yield {"what": "130 tips in a new process, warm cache", "seconds": in_new_process(SCRIPT, 130, **flags)}
        yield {"what": "import pymc", "seconds": in_new_process(IMPORT, **flags)}
    whole = run_peer("brms", SMALL, [1], chains=4, reuse=reuse_peers)[0]["whole"]
    yield {"what": "brms on the 100 tips, compiling included", "seconds": whole}
    model = build(CASES["phoible"])
    for cores in (1, 2):
        fit = model.fit(seed=1, cores=cores, iter=10_000, progress=False)
        yield {"what": f"PHOIBLE, iter=10000, cores={cores}", "seconds": fit.timings["sample"]}
