"""Files that were saved once must open for ever. If a change breaks this test, teach the loader, and keep the files."""

import json
import pickle
import shutil
import warnings
import zipfile

import pytest

import phyloformula as pf
from phyloformula.storage.archive import VERSION
from phyloformula.storage.draws import parameter_names
from tests.storage.make_saved_fits import ANSWERS, CASES, DATA, SAVED, SHARED

FILES = sorted(SAVED.glob("*/*.pfit"))


def test_every_format_version_has_files():
    assert {path.parent.name for path in FILES} >= {f"version{number + 1}" for number in range(VERSION)}


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_old_file_gives_its_old_answers(path):
    fit = pf.load(path)
    for name, expected in json.loads(path.with_suffix(".json").read_text()).items():
        assert ANSWERS[name](fit) == pytest.approx(expected, rel=1e-6, nan_ok=True)


def test_a_file_of_the_last_release_keeps_its_columns_and_priors_and_is_reused(tmp_path, monkeypatch):
    fit = pf.load(SAVED / "release0.2.0" / "missing.pfit")
    assert list(fit.model.data) == list(DATA)
    assert fit.model.priors.query("`class` == 'Intercept'").prior.tolist() == ["student_t(3, 0, 2.5)"] * 2
    monkeypatch.delattr("phyloformula.model.plan_jobs")
    for name in ("pooled", "smooths"):
        path = shutil.copy(SAVED / "release0.2.0" / f"{name}.pfit", tmp_path)
        with warnings.catch_warnings(action="ignore"):
            assert pf.brm(**SHARED | CASES[name], file=path).draws().equals(pf.load(path).draws())


@pytest.mark.parametrize("name", ["misread_calls", "misread_terms"])
def test_a_fit_of_a_misread_formula_opens_as_it_was_fitted(name):
    """Commit ccc609e saved these fits to simulated data. They have a term for each reading that was wrong."""
    with pytest.warns(pf.PhyloformulaWarning, match="otherwise than brms does"):
        fit = pf.load(SAVED / f"{name}.pfit")
    expected = json.loads((SAVED / f"{name}.json").read_text())
    assert fit.summary()["Estimate"].to_dict() == pytest.approx(expected["estimates"])
    assert fit.fitted(fit.model.data.head(5), resp=expected.get("resp"))["Estimate"].tolist() == pytest.approx(
        expected["new_rows"]
    )


@pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
@pytest.mark.parametrize("name", ["misread_calls", "misread_terms"])
def test_a_misread_fit_is_saved_as_it_was_fitted(name, tmp_path):
    fit = pf.load(SAVED / f"{name}.pfit")
    fit.save(tmp_path / "fit")
    with pytest.warns(pf.PhyloformulaWarning, match="otherwise than brms does"):
        again = pf.load(tmp_path / "fit")
    for other in (again, pickle.loads(pickle.dumps(fit))):
        assert other.log_lik().equals(fit.log_lik())


@pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
def test_a_misreading_is_never_sampled_again(tmp_path, monkeypatch):
    def stop(parts, *_):
        raise LookupError(parameter_names(parts[0].design))

    path = shutil.copy(SAVED / "misread_terms.pfit", tmp_path)
    fit = pf.load(path)
    meant = pf.Model(str(fit.model.formula), fit.model.data, fit.model.family)
    monkeypatch.setattr("phyloformula.model.plan_jobs", stop)
    for refit in (
        fit.update,
        fit.model.fit,
        lambda: pf.brm(fit.model.formula, fit.model.data, fit.model.family),
        lambda: fit.update(file=path),
    ):
        with pytest.raises(LookupError) as stopped:
            refit()
        assert stopped.value.args[0] == parameter_names(meant.design) != parameter_names(fit.design)


def test_only_the_release_that_misread_is_migrated(tmp_path):
    with zipfile.ZipFile(SAVED / "misread_terms.pfit") as old, zipfile.ZipFile(tmp_path / "fit", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"written_by": "0.1.0"', b'"written_by": "0.2.0"'))
    with pytest.raises(pf.PhyloformulaError, match="cannot be loaded"):
        pf.load(tmp_path / "fit")
