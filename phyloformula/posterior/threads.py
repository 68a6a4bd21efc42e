"""Spreads array work over the cores. NumPy and the kernels release the interpreter's lock."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from phyloformula.executors import run_all
from phyloformula.inference.settings import array_threads


def in_threads[Job, Result](function: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
    threads = array_threads()
    with ThreadPoolExecutor(threads) as pool:
        return run_all(function, jobs, pool, 2 * threads)
