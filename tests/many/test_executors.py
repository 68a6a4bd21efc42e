import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from phyloformula.errors import PhyloformulaError
from phyloformula.executors import on_a_free_core, run_all, run_each, run_fits, stop_if_abandoned


@pytest.fixture(params=["none", "threads"])
def executor(request):
    with ThreadPoolExecutor(3) as pool:
        yield pool if request.param == "threads" else None


def test_results_keep_the_order_of_the_jobs(executor):
    assert run_all(math.factorial, iter([9000, 3, 0, 4]), executor) == [math.factorial(9000), 6, 1, 24]
    assert run_all(math.factorial, [], executor) == []


def test_jobs_are_taken_only_as_others_finish(executor):
    taken = []
    jobs = (taken.append(job) or job for job in range(40))
    for finished, _ in enumerate(run_each(abs, jobs, executor, in_flight=4)):
        assert len(taken) <= finished + 4
    assert len(taken) == 40


def test_a_failure_stays_with_its_job(executor):
    outcomes = dict(run_each(math.sqrt, [4, -1, 9], executor))
    assert isinstance(outcomes[1].exception(), ValueError)
    assert (outcomes[0].result(), outcomes[2].result()) == (2, 3)
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        run_all(math.sqrt, [4, -1, 9], executor)


def test_what_is_no_executor_is_refused():
    with pytest.raises(PhyloformulaError, match="ProcessPoolExecutor"):
        run_all(abs, [1], 4)


def test_the_chains_of_all_fits_share_the_cores():
    running, counts = [], []

    def chain(_):
        running.append(None)
        counts.append(len(running))
        time.sleep(0.01)
        running.pop()

    def fit(_):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(on_a_free_core(chain), range(4)))

    assert [future.result() for _, future in run_fits(fit, range(3), None, cores=2)] == [None] * 3
    assert len(counts) == 12 and max(counts) <= 2


def test_fits_run_side_by_side_and_stop_when_abandoned():
    together, stopped = threading.Barrier(2, timeout=60), []

    def run(job):
        together.wait()
        for _ in range(6000 * job):
            try:
                stop_if_abandoned()
            except InterruptedError:
                return stopped.append(job)
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        for _ in run_fits(run, [0, 1], None, cores=2):
            raise KeyboardInterrupt
    assert stopped == [1]
