import json
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from phyloformula.bound_model import parts_of
from phyloformula.pooling.sampling import Job
from phyloformula.posterior.effects import effect_names
from phyloformula.storage import draws
from tests.many.cases import PHYLOGENETIC, QUICK, SHORT_RUNS, all_values, assert_same_draws, random_tree, simulated
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings(SHORT_RUNS)
BASE = {"formula": PHYLOGENETIC, "data": simulated(), "data2": {"A": random_tree(0)}, **QUICK}
MATRIX = pf.vcv(random_tree(0)).to_pandas()
CASES = {
    "integrated": {"sample_prior": True, "thin": 2},
    "transported": {"formula": "n ~ scale(x) + (x|gr(sp, cov=A)) + (1|g)", "family": pf.family("poisson", "softplus")},
    "tree as matrix": {"data2": {"A": MATRIX}, "method": "cholesky"},
    "dense": {"data2": {"A": MATRIX + np.outer(np.arange(12), np.arange(12)) / 100}},
    "trees": {"data2": {"A": [random_tree(1), random_tree(2)]}},
    "imputations": {"data": [simulated(), simulated(1)]},
    "prior only": {"prior": pf.prior("normal(0, 1)", lb=0, ub=np.inf), "sample_prior": "only"},
    "responses": {"formula": pf.bf("y ~ x", "sigma ~ z") + pf.bf("n ~ g", family="poisson") + pf.set_rescor(False)},
}


@pytest.fixture(scope="module")
def fit():
    return pf.brm(**BASE)


@pytest.fixture
def saved(fit, tmp_path):
    fit.save(tmp_path / "fit.pfit")
    return tmp_path / "fit.pfit"


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    content = json.loads(members[member])
    change(content)
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in (members | {member: json.dumps(content)}).items():
            archive.writestr(name, value)


def python(code, *arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, env=environment)


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_fit_is_the_saved_one(case, tmp_path):
    fit = pf.brm(**BASE | CASES[case])
    fit.save(tmp_path / "fit", keep=True)
    loaded = pf.load(tmp_path / "fit")
    assert_same_draws(fit, loaded)
    assert (repr(loaded.model), loaded.timings) == (repr(fit.model), fit.timings)
    assert loaded.sampled.attempts == fit.sampled.attempts
    for one, other in zip(fit.model.parts, loaded.model.parts, strict=True):
        pd.testing.assert_frame_equal(one.data, other.data)
        pd.testing.assert_frame_equal(one.priors, other.priors)


@pytest.mark.parametrize(
    ("formula", "used"),
    [
        ("y ~ . - secret - cr - A - a - sp - n - g", "y x z"),
        ("y ~ x + secret - secret", "y x"),
        ("y ~ s(x, bs='cr', k=4) + (1|a|gr(sp, cov=A))", "y x sp"),
        ("bf(y | weights(n + 1) ~ a * x, a ~ 1, sigma ~ z, nl=TRUE)", "y x z n"),
    ],
)
def test_a_file_holds_only_what_the_model_reads(formula, used, tmp_path):
    data = simulated().assign(secret="51.5N 0.1W", cr="51.5N", A="51.5N", a="51.5N")
    model = pf.Model(formula, data, data2={"A": random_tree(0), "B": pf.read_tree("('51.5N':1,b:1);")})
    given_draws(model).save(tmp_path / "fit")
    assert set(pf.load(tmp_path / "fit").model.data) == set(used.split())
    with zipfile.ZipFile(tmp_path / "fit") as archive:
        assert not any(
            b"51.5N" in archive.read(name) or b'"secret"' in archive.read(name) for name in archive.namelist()
        )


def given_draws(model):
    names = [name for parameter in model.design.parameters for name in parameter.names]
    names += [name for block in model.design.blocks for name in effect_names(block)]
    return model.from_draws(pd.DataFrame(np.random.default_rng(0).uniform(0.2, 0.8, (4, len(names))), columns=names))


def test_other_columns_are_kept_on_request(fit, saved):
    with pytest.raises(pf.PhyloformulaError, match=r"no column 'z'.*keep="):
        pf.load(saved).update(". ~ . + z")
    with pytest.raises(pf.PhyloformulaError, match="'zz' is neither"):
        fit.save(saved, keep=["g", "zz"])
    fit.save(saved, keep="z")
    assert set(pf.load(saved).model.data) == {"y", "x", "sp", "z"}
    assert list(pf.brm(**BASE, file=saved).model.data) == list(fit.model.data)


def test_a_loaded_fit_can_be_updated_saved_and_pickled(fit, saved):
    assert_same_draws(pf.load(saved).update(), fit)
    assert_same_draws(pickle.loads(pickle.dumps(pf.load(saved))), fit)
    pf.load(saved).save(saved)
    assert_same_draws(pf.load(saved), fit)


def test_a_new_process_loads_without_pymc(fit, saved):
    code = """
import sys, numpy as np, phyloformula as pf
fit = pf.load(sys.argv[1])
np.save(sys.argv[2], fit.sampled.at(np.arange(120))["r_sp"])
assert not {"pymc", "pytensor", "nutpie"} & set(sys.modules)
"""
    result = python(code, saved, saved.with_name("out.npy"))
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    np.testing.assert_array_equal(np.load(saved.with_name("out.npy")), all_values(fit)["r_sp"])


def test_effects_left_in_the_file_outlive_it(tmp_path, monkeypatch):
    monkeypatch.setattr(draws, "LOADED_NUMBERS", 0)
    monkeypatch.setattr("phyloformula.inference.draws.CHUNK_NUMBERS", 400)
    fit, other, path = pf.brm(**BASE), pf.brm(**BASE | {"seed": 2}), tmp_path / "fit"
    fit.save(path)
    replaced = pf.load(path)
    other.save(path)
    deleted = pf.load(path)
    path.unlink()
    assert_same_draws(replaced, fit)
    assert_same_draws(deleted, other)
    other.save(path)
    content = path.read_bytes()
    fit.save(path)
    overwritten = pf.load(path)
    path.write_bytes(content)
    with pytest.raises(pf.PhyloformulaError, match="changed while in use"):
        all_values(overwritten)


def test_a_damaged_file_is_refused_or_harmless(fit, saved):
    whole = saved.read_bytes()
    for position in np.random.default_rng(0).integers(len(whole), size=40):
        saved.write_bytes(whole[:position])
        with pytest.raises(pf.PhyloformulaError, match=r"truncated|not a saved fit"):
            pf.load(saved)
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 16]) + whole[position + 1 :])
        try:
            loaded = pf.load(saved)
        except pf.PhyloformulaError:
            continue
        assert_same_draws(loaded, fit)


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ("phyloformula.json", lambda header: header.update(version=2), "Upgrade"),
        ("fit.json", lambda contents: contents["inputs"][0].update(formula="y ~ exp(x)"), "b_expx"),
        ("fit.json", lambda contents: contents["inputs"][0].update(family="gaussian(softplus)"), "log-likelihood"),
        ("fit.json", lambda contents: contents.pop("draws"), "damaged"),
    ],
)
def test_a_file_that_means_something_else_is_refused(saved, member, change, message):
    rewrite(saved, member, change)
    with pytest.raises(pf.PhyloformulaError, match=message):
        pf.load(saved)


def test_saved_default_priors_outlast_a_change_of_defaults(saved):
    def change(contents):
        table = contents["inputs"][0]["prior_table"]
        table["prior"][table["class"].index("sigma")] = "cauchy(0, 7)"

    rewrite(saved, "fit.json", change)
    assert "cauchy(0, 7)" in pf.load(saved).model.priors.prior.tolist()
    pf.load(saved).save(saved)
    assert "cauchy(0, 7)" in pf.load(saved).model.priors.prior.tolist()
    assert "cauchy(0, 7)" not in pf.load(saved).update().model.priors.prior.tolist()


def test_other_files_are_neither_loaded_nor_overwritten(fit, tmp_path):
    (tmp_path / "data.csv").write_text("y,x\n1,2\n")
    np.savez(tmp_path / "arrays.npz", a=np.ones(9))
    for path in list(tmp_path.iterdir()):
        before = path.read_bytes()
        for use in (pf.load, fit.save, lambda path: pf.brm(**BASE, file=path)):
            with pytest.raises(pf.PhyloformulaError, match="not a saved fit"):
                use(path)
        assert path.read_bytes() == before
    for path in (tmp_path, tmp_path / "absent" / "fit", 3):
        for use in (pf.load, fit.save, lambda path: pf.brm(**BASE, file=path)):
            with pytest.raises(pf.PhyloformulaError):
                use(path)


def test_a_killed_save_leaves_the_old_file_whole(saved):
    code = """
import os, sys, phyloformula as pf
from phyloformula.storage.archive import ArchiveWriter
ArchiveWriter.put_contents = lambda *_: os._exit(9)
pf.load(sys.argv[1]).save(sys.argv[1])
"""
    before = saved.read_bytes()
    assert python(code, saved).returncode == 9
    assert saved.read_bytes() == before


def test_a_full_disk_does_not_cost_the_fit(fit, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(pf.PhyloformulaWarning, match="not saved.*No space"):
        assert_same_draws(pf.brm(**BASE, file=tmp_path / "fit"), fit)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "change",
    [
        {"seed": None, "cores": 1},
        {"formula": "y~x+(1 | gr(sp,cov = A))", "family": pf.family("gaussian")},
        {"data": simulated().assign(z=0, extra=object())},
    ],
)
def test_file_is_reused_when_nothing_that_matters_has_changed(fit, saved, change, monkeypatch):
    monkeypatch.delattr(Job, "run")
    assert_same_draws(pf.brm(**BASE | change, file=saved), fit)


@pytest.mark.parametrize(
    "change",
    [
        {"formula": "y ~ z + (1|gr(sp, cov=A))"},
        {"data": simulated().assign(x=lambda d: d.x + 1e-12 * (d.index == 20))},
        {"data": simulated().assign(sp=lambda d: pd.Categorical(d.sp, d.sp.unique()))},
        {"family": "student"},
        {"prior": pf.prior("normal(0, 1)")},
        {"data2": {"A": random_tree(1)}},
        {"data2": {"A": pf.vcv(random_tree(0))}},
        {"data2": {"A": [random_tree(0)] * 2}},
        {"seed": 2},
        {"iter": 100},
        {"control": {"adapt_delta": 0.9}},
    ],
)
def test_file_is_replaced_after_any_change(saved, change):
    fresh = pf.brm(**BASE | change)
    assert_same_draws(pf.brm(**BASE | change, file=saved), fresh)
    assert_same_draws(pf.load(saved), fresh)


def test_a_column_whose_accent_is_stored_apart_counts_as_used(tmp_path):
    for seed in range(2):
        data = simulated().assign(**{"taille\u0301": simulated(seed).z})
        saved = pf.brm("y ~ taill\u00e9", data, file=tmp_path / "fit", **QUICK)
    assert_same_draws(saved, pf.brm("y ~ taill\u00e9", data, **QUICK))


def test_a_smooth_keeps_its_basis_on_a_machine_that_rounds_otherwise(tmp_path, monkeypatch):
    grid = simulated().assign(x=np.arange(36) // 6, z=np.arange(36) % 6)
    arguments = {"formula": "y ~ s(x, z, k = 8)", "data": grid, "file": tmp_path / "fit", **QUICK}
    fit, eigh = pf.brm(**arguments), np.linalg.eigh
    expected = fit.posterior_linpred(grid[["x", "z"]] / 2)

    def rounded_otherwise(matrix):
        values, vectors = eigh(matrix[::-1, ::-1])
        return values, -vectors[::-1]

    monkeypatch.setattr(np.linalg, "eigh", rounded_otherwise)
    monkeypatch.delattr(Job, "run")
    pf.load(tmp_path / "fit").save(tmp_path / "fit")
    for other in (pf.load(tmp_path / "fit"), pf.brm(**arguments), pickle.loads(pickle.dumps(fit))):
        np.testing.assert_allclose(other.posterior_linpred(grid[["x", "z"]] / 2), expected, atol=1e-9)


def test_only_the_changed_rows_of_a_table_of_priors_are_kept(tmp_path):
    table = pf.Model("y ~ x + (1|g)", simulated()).priors
    table.loc[table["class"] == "sigma", "prior"] = "exponential(2)"
    given = [pf.prior("exponential(2)", "sigma", lb=0), pf.prior("exponential(1)", "sd")]
    data = [simulated(), simulated().assign(y=lambda d: 10 * d.y)]
    fit = pf.brm("y ~ x + (1|g)", data, prior=[table, given[1]], file=tmp_path / "fit", **QUICK)
    assert set(parts_of(pf.load(tmp_path / "fit").model)[0].priors) == set(given)
    assert_same_draws(fit, pf.brm("y ~ x + (1|g)", data, prior=given, **QUICK))
