"""Default priors against brms 2.23's get_prior(), which brms_defaults.R recorded."""

import json
from pathlib import Path

import pytest

import phyloformula as pf
from tests.support import conformance_objects
from tests.test_conformance import comparable

DEFAULTS = json.loads(Path(__file__).with_name("brms_defaults.json").read_text())
OBJECTS = conformance_objects()


@pytest.mark.parametrize("call", DEFAULTS)
def test_default_priors_are_those_of_brms(call):
    table = pf.from_r(call, **OBJECTS).priors
    expected = [dict(zip(table.columns, [*row.split(";"), "default"], strict=True)) for row in DEFAULTS[call]]
    assert comparable(table.to_dict("records")) == comparable(expected)


@pytest.mark.parametrize("family", ["gaussian", "student", "lognormal", "Gamma(log)"])
def test_a_missing_response_leaves_the_defaults_on_the_scale_of_the_others(family):
    data = {"y": [float("nan"), 4200, 51_000, 900, 7300, 120_000, 15], "g": list("aabbccc")}
    dropped, imputed = (pf.Model(f"{y} ~ (1|g)", data, family).priors for y in ("y", "y | mi()"))
    assert imputed.equals(dropped)
    assert "student_t(3, 0, 2.5)" not in set(imputed["prior"])
