"""Tables and pictures across fits, against each fit's own."""

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from tests.many.cases import QUICK, SHORT_RUNS, simulated
from tests.plots.looking import marks, names, points, segments

pytestmark = pytest.mark.filterwarnings(SHORT_RUNS)
MODELS = {(y, terms): pf.Model(f"{y} ~ {terms}", simulated()) for y in "yn" for terms in ("x", "z", "x + z")}


@pytest.fixture(scope="module")
def fits():
    return pf.fit_many(MODELS, names=["response", "terms"], **QUICK)


def test_named_parts_of_keys_are_columns(fits):
    assert list(fits.table)[:4] == ["response", "terms", "parameter", "Estimate"]
    own = fits.table.query("response == 'n' and terms == 'z'").set_index("parameter")
    pd.testing.assert_series_equal(own["Estimate"], fits["n", "z"].summary()["Estimate"], check_names=False)


def test_every_fit_answers_a_hypothesis(fits):
    questions = ["Intercept > 1", "sigma / 2"]
    table = fits.hypothesis(questions, robust=True)
    assert list(zip(table["response"], table["terms"], strict=True))[::2] == list(MODELS)
    expected = fits["n", "x + z"].hypothesis(questions, robust=True)
    pd.testing.assert_frame_equal(table.iloc[-2:, 2:].reset_index(drop=True), expected)
    with pytest.raises(pf.PhyloformulaError, match=r"The fit \('y', 'z'\): 'x'"):
        fits.hypothesis("x > 0")


def test_a_forest_has_a_row_for_each_fit(fits):
    figure = fits.plot_estimates(
        "b_x", by="response", reference={"y": 1, "n": 2}, beside={("n", "x + z"): (3, 4)}, hdi=True, prob=0.8
    )
    assert names(figure.axes[0].get_yticklabels()) == ["x", "z", "x + z"]
    for ax, response, reference in zip(figure.axes, "yn", [1, 2], strict=True):
        own = pd.DataFrame([fits[response, each].summary(hdi=True, prob=0.8).loc["b_x"] for each in ("x", "x + z")])
        assert ax.get_title() == response and marks(ax, "reference")[0].get_xdata()[0] == reference
        np.testing.assert_allclose(points(ax, "estimate"), np.c_[own["Estimate"], [0, 2]])
        np.testing.assert_allclose(segments(ax, "outer")[..., 0], own[["l-80% HDI", "u-80% HDI"]])
    assert not marks(figure.axes[0], "beside")
    np.testing.assert_allclose(segments(figure.axes[1], "beside"), [[[3, 2.3], [4, 2.3]]])
    assert [len(points(ax, "estimate")) for ax in fits.plot_estimates("^b_[xz]", regex=True).axes] == [4, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variable": ["b_x", "b_w"]}, "no variable 'b_w'"),
        ({"by": "model"}, "named 'response', 'terms'"),
        ({"beside": {}}, "for one parameter"),
        ({"variable": "sigma", "beside": {("y", "x"): 1}}, "pair"),
        ({"by": "response", "reference": {"z": 1}}, "has the key 'z'"),
        ({"reference": "one"}, "a number"),
    ],
)
def test_refusals(fits, options, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        fits.plot_estimates(**options)


@pytest.mark.parametrize("given", [["a", "b", "c"], ["a", "a"], ["a", "parameter"], [], 2])
def test_names_must_suit_the_keys(given):
    with pytest.raises(pf.PhyloformulaError, match="`names`"):
        pf.fit_many(MODELS, names=given)
