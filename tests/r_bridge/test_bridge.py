"""The Python side of the R package, without R. The tests in r/tests check it against brms."""

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from phyloformula.r_bridge.building import build
from phyloformula.r_bridge.calls import run
from phyloformula.rlang.values import Matrix

RNG = np.random.default_rng(1)
DATA = pd.DataFrame({"y": RNG.normal(size=30), "x": RNG.normal(size=30), "f": pd.Categorical(list("bca") * 10)})
NO_PRIORS = pd.DataFrame({"prior": [], "class": []})


def built(formula, values, contrasts=(), bases=None, rows=range(30)):
    data_set = {"table": DATA, "values": [DATA.y.to_numpy(), *values], "rows": np.array(rows), "bases": bases}
    return build(formula, [data_set], None, [], contrasts, NO_PRIORS, NO_PRIORS)["model"]


def test_an_expression_stays_unless_r_computes_it_otherwise():
    x = DATA.x.to_numpy()
    model = built("y ~ exp(x) + abs(x) + powers(x)", [np.exp(x), x + 7, Matrix(np.c_[x**2, x**3], ("a", "b"))])
    assert str(model.formula) == "bf(y ~ exp(x) + `abs(x)` + (`powers(x)a` + `powers(x)b`))"
    wanted = pd.DataFrame({"Intercept": 1.0, "expx": np.exp(x), "absx": x + 7, "powersxa": x**2, "powersxb": x**3})
    pd.testing.assert_frame_equal(model.design_matrix(), wanted)


def test_rows_that_r_drops_are_dropped_after_its_scaling():
    scaled = ((DATA.x - DATA.x.mean()) / DATA.x.std()).to_numpy()
    model = built("y ~ scale(x)", [scaled], rows=range(5, 30))
    np.testing.assert_allclose(model.design_matrix()["scalex"], scaled[5:])


def test_attached_contrasts_follow_the_levels_by_name():
    coding = {"expression": "f", "levels": ["c", "a", "b"], "suffixes": ["up"], "matrix": np.array([[-1.0], [0], [2]])}
    model = built("y ~ f + (1 | f)", [DATA.f.array], [coding])
    assert list(model.design_matrix()["fup"][:3]) == [2, -1, 0]
    assert list(pf.Model(str(model.formula), DATA).design_matrix()) == ["Intercept", "fup"]
    with pytest.raises(pf.PhyloformulaError, match="other levels"):
        pf.Model(str(model.formula), DATA[DATA.f != "a"])


@pytest.mark.parametrize("is_our_spline", [True, False])
def test_a_given_basis_reaches_new_data_only_if_our_spline_spans_it(is_our_spline):
    from scipy.interpolate import CubicSpline

    knots = np.quantile(DATA.x, np.linspace(0, 1, 4) ** (1 if is_our_spline else 2))
    spline = CubicSpline(knots, np.eye(4)[:, 1:], bc_type="natural")
    bases = {"mgcv 1 0": spline(DATA.x)[:, :1], "mgcv 1 1": spline(DATA.x)[:, 1:]}
    design = built('y ~ s(x, k = 4, bs = "cr")', [DATA.x.to_numpy()], bases=bases).design
    (smooth,) = next(iter(design.predictors.values())).special
    new = type(design.frame).whole(pd.DataFrame({"x": [0.1, 0.5]}))
    np.testing.assert_array_equal(smooth.encode(design.frame).free, bases["mgcv 1 0"])
    if is_our_spline:
        np.testing.assert_allclose(smooth.encode(new).curved["s_sx_1"], spline([0.1, 0.5])[:, 1:], atol=1e-9)
    else:
        with pytest.raises(pf.PhyloformulaError, match="only mgcv"):
            smooth.encode(new)


def test_errors_come_back_as_data():
    assert "arma()" in run("expressions", {"formula": "y ~ arma(t)", "columns": []}, None)["error"]
    assert "TypeError" in run("expressions", {}, None)["fault"]
