"""The scripts in scripts/ were run in R by record.R. Their translations must give the same data and posteriors."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from phyloformula.rlang.values import is_factor, is_logical, is_missing, is_text
from phyloformula.translation.names import Names
from phyloformula.translation.r.convert import vector
from phyloformula.translation.script import read_source
from tests.support import ROOT, assert_same_posterior

HERE = Path(__file__).parent
SCRIPTS = sorted((HERE / "scripts").iterdir())


def differences(name, value, expected):
    values = vector(value)
    mode = "character" if is_text(values) or is_factor(values) else "logical" if is_logical(values) else "numeric"
    found = [None if missing else each for each, missing in zip(values, is_missing(values), strict=True)]
    levels = list(values.categories) if is_factor(values) else None
    is_blank = all(each is None for each in found)
    wanted = [pytest.approx(each, rel=1e-9) if type(each) in (int, float) else each for each in expected["values"]]
    if found != wanted or levels != expected["levels"]:
        yield f"{name}: {found} with levels {levels}, not {expected}"
    elif mode != expected["mode"][0] and not is_blank:
        yield f"{name} is {mode}, not {expected['mode'][0]}"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for source in (ROOT / "phyloformula" / "datasets" / "data", HERE / "inputs"):
        shutil.copytree(source, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def run(python):
    variables = {}
    with warnings.catch_warnings(action="ignore"):
        exec(python, variables)
    return variables


def recorded(name):
    return json.loads((HERE / "expected" / f"{name}.json").read_text())


def assert_same_data(variables, expected):
    names = Names([])
    problems = []
    for name, columns in dict(expected["frames"]).items():
        frame = variables[names[name]]
        assert isinstance(frame, pd.DataFrame), name
        if list(frame.columns) != list(columns):
            problems.append(f"{name} has the columns {list(frame.columns)}, not {list(columns)}")
            continue
        problems += [each for key in columns for each in differences(f"{name}${key}", frame[key], columns[key])]
    for name, values in dict(expected["vectors"]).items():
        if not isinstance(variables[names[name]], pd.DataFrame) or values["mode"] == ["numeric"]:
            problems += differences(name, variables[names[name]], values)
    assert not problems, "\n".join(problems)


def test_a_script_that_an_earlier_version_wrote_still_runs(folder):
    assert_same_data(run((HERE / "steps_from_version1.txt").read_text()), recorded("steps"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_translation_gives_what_r_gave(script, folder):
    assert [each.problem for each in read_source(script).left_out if "ggplot" not in each.problem] == []
    variables, expected = run(pf.translate(script)), recorded(script.stem)
    assert_same_data(variables, expected)
    for name, result in dict(expected["fits"]).items():
        fit = variables[Names([])[name]]
        assert fit.model.nobs == result["nobs"][0]
        reference = {row["variable"]: (row["mean"], row["sd"], row["ess_bulk"]) for row in result["posterior"]}
        assert min(ess for _, _, ess in reference.values()) > 100
        assert_same_posterior(fit.summary(), reference)
        assert np.isfinite(fit.fixef().to_numpy()).all()
