"""Files that were saved once must open for ever. If a change breaks this test, teach the loader, and keep the files."""

import json

import pytest

import phyloformula as pf
from phyloformula.storage.archive import VERSION
from tests.storage.make_saved_fits import ANSWERS, SAVED

FILES = sorted(SAVED.glob("*/*.pfit"))


def test_every_format_version_has_files():
    assert {path.parent.name for path in FILES} == {f"version{number + 1}" for number in range(VERSION)}


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_old_file_gives_its_old_answers(path):
    fit = pf.load(path)
    for name, expected in json.loads(path.with_suffix(".json").read_text()).items():
        assert ANSWERS[name](fit) == pytest.approx(expected, rel=1e-6)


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
