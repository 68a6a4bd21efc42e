"""Runs a case at our default settings, and then each of its peers."""

from dataclasses import replace

from scipy.linalg import eigh

from benchmarks.ours import SEED, run_ours, seconds_to_reach, timed
from benchmarks.peers import run_peer
from benchmarks.processes import in_new_process, in_release

LAPLACE = ("TMB", "glmmTMB")
ENOUGH_DRAWS = 1000


def run_any_peer(peer, case, reuse):
    match peer.name:
        case "version 0.2.0" if not peer.options:
            return in_release("ours", "run_with_memory", case.name)
        case "version 0.2.0":
            return in_release("ours", "run_short_chains", case.name, peer.options)
        case "one term alone":
            return run_ours(replace(case, **peer.options))
        case "eigendecomposition":
            matrix = case.load()[1]["G"].to_numpy()
            return {"seconds": timed(lambda: eigh(matrix, check_finite=False, driver="evd"))[1]}
    return run_peer(peer, case, SEED, reuse)


def measure(case, reuse_peers):
    """Yield the result so far after each program, so that a peer that fails or is stopped loses nothing."""
    ours = in_new_process("ours", "run_with_memory", case.name) if case.measures_memory else run_ours(case)
    if any(peer.name in LAPLACE for peer in case.peers):
        ours["seconds to enough draws"] = seconds_to_reach(ENOUGH_DRAWS, case, ours)
    result = {"ours": ours, "peers": {}}
    yield result
    for peer in case.peers:
        if (record := run_any_peer(peer, case, reuse_peers)) is None:
            print(peer.name, "was stopped before it finished", flush=True)
            continue
        result["peers"][peer.name] = record
        yield result
