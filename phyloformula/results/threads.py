"""Spreads array work over the cores. NumPy and the kernels release the interpreter's lock."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from phyloformula.executors import run_all
from phyloformula.inference.draws import MOST_THREADS
from phyloformula.inference.settings import available_cores


def in_threads[Job, Result](function: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
    threads = min(available_cores(), MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        return run_all(function, jobs, pool, 2 * threads)
