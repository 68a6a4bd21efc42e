import multiprocessing
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from phyloformula.bound_model import parts_of
from phyloformula.pooling.sampling import Job
from tests.many.cases import PHYLOGENETIC, QUICK, SHORT_RUNS, assert_same_draws, random_tree, simulated

pytestmark = pytest.mark.filterwarnings(SHORT_RUNS)


def build_models():
    trees = [random_tree(seed) for seed in range(2)]
    return {
        ("y", 1): pf.Model("y ~ x", simulated()),
        "../A: ß/<b>": pf.Model(PHYLOGENETIC, simulated(), data2={"A": trees}),
        "../a: ß/<b>": pf.Model("n ~ x + (1|gr(sp, cov=A))", simulated(), "poisson", data2={"A": trees[0]}),
        7: pf.Model("y ~ x + (x|g) + (1|gr(sp, cov=A))", simulated(), data2={"A": trees[1]}),
    }


@pytest.fixture(scope="module")
def alone():
    return {key: model.fit(**QUICK) for key, model in build_models().items()}


def assert_same_fits(fits, alone):
    assert (list(fits), fits.errors) == (list(alone), {})
    for key, fit in alone.items():
        assert_same_draws(fits[key], fit)


@pytest.fixture
def sampled(monkeypatch):
    """List the jobs that are run, and raise whatever is put under a job's number in `faults`."""
    run, jobs, faults = Job.run, [], {}

    def counted(job):
        jobs.append(job)
        if len(jobs) in faults:
            raise faults[len(jobs)]
        return run(job)

    monkeypatch.setattr(Job, "run", counted)
    return jobs, faults


def test_each_fit_is_what_its_model_gives_alone_and_the_table_has_them_all(alone):
    fits = pf.fit_many(build_models(), cores=2, **QUICK)
    assert_same_fits(fits, alone)
    for key, fit in alone.items():
        rows = fits.table[[each == key for each in fits.table.model]].set_index("parameter")
        pd.testing.assert_frame_equal(rows[fit.summary().columns], fit.summary(), check_names=False)
        assert set(rows.nobs) == {36} and set(rows.error) == {""}


def test_one_failure_loses_no_other_fit(sampled):
    sampled[1][1] = MemoryError("no room")
    models = [pf.Model(formula, simulated()) for formula in ("y ~ x", "y ~ z", "y ~ 1")]
    with pytest.warns(pf.PhyloformulaWarning, match="no room"):
        fits = pf.fit_many(models, cores=1, **QUICK)
    assert (list(fits), list(fits.errors)) == ([1, 2], [0])
    assert fits.table.error.tolist()[:2] == ["MemoryError: no room", ""]
    with pytest.raises(KeyError, match="no room"):
        fits[0]


def test_an_interrupted_run_resumes(alone, sampled, tmp_path):
    jobs, faults = sampled
    faults[4] = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        pf.fit_many(build_models(), folder=tmp_path / "fits", cores=1, **QUICK)
    assert_same_fits(pf.fit_many(build_models(), folder=tmp_path / "fits", **QUICK), alone)
    assert len(jobs) == 4 + 2
    assert [each.parent.name for each in tmp_path.rglob("*.*")] == ["fits"] * 4
    pf.fit_many(build_models() | {7: pf.Model("y ~ z", simulated())}, folder=tmp_path / "fits", **QUICK)
    assert len(jobs) == 4 + 2 + 1


def test_mistakes_in_the_call_are_raised_at_once():
    models = {"a": pf.Model("y ~ x", simulated())}
    for arguments, message in [({"chain": 1}, "chains"), ({"cores": 0}, "cores"), ({"executor": 2}, "executor")]:
        with pytest.raises(pf.PhyloformulaError, match=message):
            pf.fit_many(models, **arguments)
    with pytest.raises(pf.PhyloformulaError, match="'b' are not models"):
        pf.fit_many(models | {"b": "y ~ x"})
    assert pf.fit_many({}).table.empty


def test_threads_give_the_same_fits(alone):
    with ThreadPoolExecutor(5) as pool:
        assert_same_fits(pf.fit_many(build_models(), pool, **QUICK), alone)


def test_processes_give_the_same_fits(alone):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same_fits(pf.fit_many(build_models(), pool, **QUICK), alone)
        key, model = list(build_models().items())[1]
        assert_same_draws(model.fit(executor=pool, **QUICK), alone[key])


@pytest.mark.long
@pytest.mark.ci
def test_dask_gives_the_same_fits_though_a_worker_is_lost(alone):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        lost, done = [], threading.Event()

        def lose_a_busy_worker():
            while not lost and not done.wait(0.05):
                for address in [address for address, keys in client.processing().items() if keys][:1]:
                    next(
                        each for each in cluster.workers.values() if each.worker_address == address
                    ).process.process._process.kill()
                    lost.append(address)

        saboteur = threading.Thread(target=lose_a_busy_worker)
        saboteur.start()
        try:
            fits = pf.fit_many(build_models(), client.get_executor(), **QUICK)
        finally:
            done.set()
            saboteur.join()
        assert lost and lost[0] not in client.nthreads()
    assert_same_fits(fits, alone)


def test_models_share_the_columns_that_they_do_not_use_and_send_none_to_workers():
    data = simulated().assign(secret="51.5N")
    model = pf.Model("y ~ x", data, data2={"B": pf.read_tree("('51.5N':1,b:1);")})
    assert np.shares_memory(model.data["z"].to_numpy(), data["z"].to_numpy())
    data.loc[0, ["x", "z"]] = 99
    pd.testing.assert_frame_equal(model.data, simulated().assign(secret="51.5N"))
    sent = pickle.dumps(Job(parts_of(model)[0], None, 1))
    assert b"51.5N" not in sent and set(pickle.loads(sent).part.data) == {"x", "y"}
