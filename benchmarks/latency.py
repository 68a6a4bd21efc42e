"""CPU time to a first answer in a new process, with an empty and a warm cache, compiling and imports included."""

import tempfile
import time

from benchmarks.case import Case, Peer
from benchmarks.cases import PHYLO, tips
from benchmarks.peers import run_peer
from benchmarks.processes import in_new_process

FORMULA = f"y ~ x + {PHYLO}"


def first_answer(size):
    table, structures = tips(size)()
    start = time.process_time()
    import phyloformula as pf

    covariance = pf.vcv(pf.read_tree(structures["A"]), corr=True)
    pf.brm(FORMULA, table, data2={"A": covariance}, cores=1).summary()
    return time.process_time() - start


def measure():
    with tempfile.TemporaryDirectory() as cache:
        for title, size in {"The first fit on a machine, 100 tips": 100, "A later session, 130 tips": 130}.items():
            seconds = in_new_process("latency", "first_answer", size, PYTENSOR_FLAGS=f"base_compiledir={cache}")
            yield {"From import to summary": title, "Seconds": seconds}
    brms = run_peer(
        Peer("brms", None, {"iter": 2000, "chains": 4, "cold": True}), Case("small", "", tips(100), FORMULA), 1
    )
    yield {"From import to summary": "brms on the 100 tips", "Seconds": brms["compiling"] + brms["seconds"]}
