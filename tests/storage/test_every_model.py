"""Every conformance model is pooled, saved, loaded, pickled and updated."""

import pickle

import numpy as np
import pytest

import phyloformula as pf
from phyloformula.bound_model import parts_of
from phyloformula.storage.files import reusable
from tests.many.cases import SHORT_RUNS, assert_same_draws
from tests.support import conformance_cases, conformance_objects

pytestmark = pytest.mark.filterwarnings(SHORT_RUNS)
BRIEF = {"chains": 1, "iter": 40, "warmup": 30, "seed": 1, "control": {"adapt_delta": 0.8, "max_treedepth": 4}}


@pytest.mark.long
@pytest.mark.parametrize("case", conformance_cases())
def test_a_pooled_fit_survives_every_journey(case, tmp_path):
    objects = conformance_objects()
    objects["d"] = [objects["d"], objects["d"].assign(x=objects["d"].x + 0.01)]
    model = pf.from_r(conformance_cases()[case]["call"], **objects)
    fit = model.fit(file=tmp_path / "fit", **BRIEF)
    loaded = pf.load(tmp_path / "fit")
    assert len(loaded.parts) == 2
    assert repr(loaded) == repr(fit)
    assert reusable(parts_of(loaded.model), fit.sampled.settings, tmp_path / "fit") is not None
    for other in (loaded, pickle.loads(pickle.dumps(fit))):
        assert_same_draws(fit, other)
        np.testing.assert_allclose(other.log_lik(), fit.log_lik(), rtol=1e-12)
        np.testing.assert_allclose(other.posterior_predict(seed=1), fit.posterior_predict(seed=1), rtol=1e-12)
    assert_same_draws(fit, loaded.update(". ~ ."))
