"""Imports the sampler on another core while R loads rstan. Each takes a few seconds, once in a session."""

import importlib
from concurrent.futures import Future, ThreadPoolExecutor


def start() -> Future[None]:
    pool = ThreadPoolExecutor(1)
    importing = pool.submit(_import)
    pool.shutdown(wait=False)
    return importing


def _import() -> None:
    importlib.import_module("phyloformula.r_bridge.calls")
    importlib.import_module("phyloformula.inference.sampling")
