"""Imports the sampler on another core while R loads rstan. Each takes a few seconds, once in a session."""

import importlib
from concurrent.futures import Future, ThreadPoolExecutor


def start() -> Future[None]:
    pool = ThreadPoolExecutor(1)
    importing = pool.submit(_import)
    pool.shutdown(wait=False)
    return importing


def _import() -> None:
    for name in ("phyloformula.r_bridge.calls", "phyloformula.inference.sampling", "scipy.stats"):
        importlib.import_module(name)
