"""Residual checks, WAIC and reports, crossed with every conformance model that brms has a draw for."""

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from tests.prediction.test_every_model import CASES, IMPORTABLE
from tests.support import conformance_objects

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")]


@pytest.mark.parametrize("name", IMPORTABLE)
def test_on_brmss_draw(name):
    model = pf.from_r(CASES[name]["call"], **conformance_objects())
    fit = model.from_draws(pd.DataFrame([CASES[name]["one_draw"]["values"]] * 100))
    assert fit.check_residuals()["p"].between(0, 1).all()
    residuals = fit.check_residuals(summary=False)
    assert residuals.mean().between(0.3, 0.7).all()
    # That model leaves out sigma, and so most of the data's variance.
    assert residuals.std().between(*((0.4, 0.5) if name == "m031" else (0.15, 0.4))).all()
    np.testing.assert_allclose(fit.waic().elpd, fit.loo().elpd, rtol=1e-6)
    assert "other software" in fit.report("latex")
