"""Runs independent jobs, here or on any `concurrent.futures.Executor`."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from threadpoolctl import ThreadpoolController

from phyloformula.errors import PhyloformulaError

# The Executor interface does not tell how many workers there are, so this is enough to keep a cluster busy.
IN_FLIGHT = max(128, 2 * (os.cpu_count() or 1))
_THIS_THREAD = threading.local()


def as_executor(executor: Any) -> Executor | None:
    """Check the argument `executor`, and convert a Dask client to an Executor."""
    if executor is None or isinstance(executor, Executor):
        return executor
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    raise PhyloformulaError(
        f"`executor` must be a concurrent.futures.Executor or a Dask client, not {executor!r}. "
        "Pass one that is running, such as ProcessPoolExecutor(4)."
    )


def run_all[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job], executor: Any = None, in_flight: int = IN_FLIGHT
) -> list[Result]:
    """Return `function(job)` for each job, in the order of the jobs. The first failure is raised.

    For other processes, the function, the jobs and the results must pickle. Each job carries its own seed, so that
    results do not depend on where or when it runs.
    """
    results = {number: future.result() for number, future in run_each(function, jobs, executor, in_flight)}
    return [results[number] for number in range(len(results))]


def run_each[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job], executor: Any = None, in_flight: int = IN_FLIGHT
) -> Iterator[tuple[int, Future[Result]]]:
    """Yield each job's number and its future as it finishes, with at most `in_flight` jobs taken and unfinished."""
    executor = as_executor(executor)
    numbered = enumerate(jobs)
    pending: dict[Future[Result], int] = {}
    try:
        while True:
            for number, job in islice(numbered, (1 if executor is None else in_flight) - len(pending)):
                # Dask would search a job that is passed as an argument for tasks of its own.
                pending[_start(partial(function, job), executor)] = number
            if not pending:
                return
            for future in sorted(wait(pending, return_when=FIRST_COMPLETED).done, key=pending.__getitem__):
                yield pending.pop(future), future
    finally:
        for future in pending:
            future.cancel()


def run_fits[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], executor: Executor | None, cores: int
) -> Iterator[tuple[int, Future[Result]]]:
    """As `run_each`, but without an executor the jobs run in threads, and all their chains share `cores`.

    Chains run outside the interpreter's lock, so one fit samples while another is being prepared.
    """
    threads = min(cores, len(jobs))
    if executor is not None or threads < 2:
        yield from run_each(function, jobs, executor)
        return
    batch = {"free_cores": threading.Semaphore(cores), "abandoned": (abandoned := threading.Event())}
    with ThreadPoolExecutor(threads, initializer=lambda: vars(_THIS_THREAD).update(batch)) as pool:
        try:
            yield from run_each(function, jobs, pool, 2 * threads)
        finally:
            abandoned.set()


def on_a_free_core[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Wrap a function so that it waits for one of the cores that the fits of `run_fits` share."""
    free_cores = getattr(_THIS_THREAD, "free_cores", nullcontext())

    def run(*arguments: Any) -> Result:
        with free_cores:
            return function(*arguments)

    return run


def stop_if_abandoned() -> None:
    """Raise in a worker thread of `run_fits` once its batch is cancelled. Ctrl-C reaches only the main thread."""
    if hasattr(_THIS_THREAD, "abandoned") and _THIS_THREAD.abandoned.is_set():
        raise InterruptedError


def _start[Result](call: Callable[[], Result], executor: Executor | None) -> Future[Result]:
    """Submit a call, or run it here without an executor. An error in submitting is stored in the future too."""
    future: Future[Result] = Future()
    try:
        if executor is not None:
            return executor.submit(call)
        future.set_result(call())
    except Exception as error:
        future.set_exception(error)
    return future


@lru_cache(maxsize=1)
def _thread_pools(modules_imported: int) -> ThreadpoolController:
    """Find the BLAS and OpenMP libraries. That takes 3 ms, so it is repeated only after a new import."""
    return ThreadpoolController()


class _OneBlasThread:
    """Keeps linear algebra to one thread while any fit runs.

    The limit belongs to the whole process, so only the last of several overlapping fits may lift it.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limits = _thread_pools(len(sys.modules)).limit(limits=1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limits.restore_original_limits()


ONE_BLAS_THREAD = _OneBlasThread()
