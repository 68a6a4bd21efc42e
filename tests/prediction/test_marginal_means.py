"""Marginal means, contrasts and slopes, against emmeans on the same draws and against algebra."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import phyloformula as pf
from phyloformula.columns.matrix import brms_name
from phyloformula.fit import assemble
from phyloformula.rlang.values import label
from tests.reports.fits import PHYLO, PROPER, with_draws
from tests.support import conformance_cases, conformance_model, conformance_objects

pytestmark = pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
EMMEANS = json.loads((Path(__file__).parent / "emmeans.json").read_text())
DATA = conformance_objects()["d"]
CASES = conformance_cases()
IMPORTABLE = [name for name, case in CASES.items() if not any(f" {f}(" in case["call"] for f in ("s", "t2", "gp"))]
CALLS = {
    "overall": ("marginal_means", None, {}),
    "means": ("marginal_means", "~ ycat | island", {}),
    "two_values": ("marginal_means", "ybin", {}),
    "at": ("marginal_means", "w * ycat", {"at": {"w": [1, 2], "x": [-1, 0, 3], "time": [1, 2]}}),
    "response": ("marginal_means", "ycat", {"by": "island", "transform": True}),
    "pairs": ("contrasts", "ycat", {"by": "island"}),
    "crossed": ("contrasts", ["ycat", "ybin"], {}),
    "reversed": ("contrasts", "ycat", {"by": "island", "method": "revpairwise"}),
    "control": ("contrasts", "ycat", {"by": "island", "method": "trt.vs.ctrl"}),
    "consecutive": ("contrasts", "ycat", {"by": "island", "method": "consec"}),
    "response_pairs": ("contrasts", "ycat", {"by": "island", "transform": True}),
}


@cache
def count_fit():
    formula = "cnt ~ ycat * island + log(w) * ycat + x * ybin + I(x^2) + factor(time) + offset(log(n))"
    names = ["b_" + brms_name(name) for name in EMMEANS["columns"]]
    return conformance_model(formula, "poisson").from_draws(pd.DataFrame(EMMEANS["draws"], columns=names))


@pytest.mark.parametrize("name", CALLS)
def test_equal_to_emmeans(name):
    (method, terms, options), answer = CALLS[name], EMMEANS["answers"][name]
    draws = getattr(count_fit(), method)(terms, summary=False, **options)
    labels = draws.columns.to_frame(index=False).map(label).rename(columns={0: "1"})[list(answer["labels"])]
    theirs = pd.DataFrame(answer["draws"], columns=list(zip(*answer["labels"].values(), strict=True)))
    assert draws.shape == theirs.shape
    np.testing.assert_allclose(draws, theirs[list(labels.itertuples(index=False, name=None))], atol=1e-10)


def test_tables_have_signs_and_ratios():
    gaps, table = count_fit().contrasts("ycat", summary=False), count_fit().contrasts("ycat")
    np.testing.assert_allclose(table[["Estimate", "P(>0)"]], np.c_[gaps.mean(), (gaps > 0).mean()])
    ratios = count_fit().contrasts("ycat", ratio=True)
    np.testing.assert_allclose(ratios.loc["frugivore / granivore", "Estimate"], np.exp(gaps).iloc[:, 0].mean())
    np.testing.assert_allclose(ratios["P(<1)"], table["P(<0)"])


def test_slopes_are_derivatives():
    fit, b = count_fit(), count_fit().draws()
    slopes = fit.slopes("x", by=["ybin", "x"], at={"x": [-1, 2]}, summary=False)
    for ybin, x in slopes:
        np.testing.assert_allclose(slopes[ybin, x], b["b_x"] + 2 * x * b["b_IxE2"] + ybin * b["b_x:ybin"], atol=1e-8)
    at_mean = b["b_x"] + 2 * DATA.x.mean() * b["b_IxE2"] + b["b_x:ybin"] / 2
    np.testing.assert_allclose(fit.slopes("x", summary=False)["x"], at_mean)
    on_log = b["b_logw"] + b["b_ycatgranivore:logw"]
    np.testing.assert_allclose(fit.slopes("log(w)", "ycat", {"w": [0.001, 9]}, summary=False)["granivore"], on_log)
    np.testing.assert_allclose(fit.slopes("w", "ycat", summary=False)["granivore"], on_log / DATA.w.mean())
    mean = fit.marginal_means(transform=True, summary=False)["overall"]
    np.testing.assert_allclose(fit.slopes("x", transform=True, summary=False)["x"], mean * at_mean, rtol=1e-6)


def test_epred_averages_the_expected_response():
    fit = with_draws(conformance_model(f"ypos ~ ycat + island + {PHYLO}", "lognormal", PROPER))
    cells, sigma = fit.marginal_means("ycat:island", summary=False), fit.draws()[["sigma"]].to_numpy()
    expected = np.exp(cells + sigma**2 / 2).T.groupby("ycat").mean().T
    np.testing.assert_allclose(fit.marginal_means("ycat", epred=True, summary=False), expected)


def test_categories_get_probabilities():
    fit = with_draws(conformance_model("yord ~ island + x + ybin", "cumulative", PROPER))
    latent, cuts = fit.marginal_means("island", summary=False), fit.draws().filter(like="b_Intercept[").to_numpy()
    shares = fit.marginal_means("island", transform=True, summary=False)
    np.testing.assert_allclose(
        shares[True], np.diff(special.expit(cuts - latent.iloc[:, [1]].to_numpy()), prepend=0, append=1)
    )
    for table in (fit.contrasts("island", transform=True), fit.slopes("x", epred=True)):
        assert table.Estimate.sum() == pytest.approx(0, abs=1e-9)


def test_parameters_and_responses():
    formula = pf.bf("y ~ island + x", "sigma ~ island") + pf.bf("y2 ~ island") + pf.set_rescor(True)
    priors = [
        pf.prior("normal(0, 1)", "b", **own) for own in ({"resp": "y"}, {"resp": "y2"}, {"resp": "y", "dpar": "sigma"})
    ]
    fit = with_draws(conformance_model(formula, prior=priors))
    b = fit.draws()
    np.testing.assert_allclose(fit.contrasts("island", summary=False), -b[["b_y_islandTRUE", "b_y2_islandTRUE"]])
    assert list(fit.slopes("x").index) == [("y", "x")]
    sigma = fit.marginal_means("island", resp="y", dpar="sigma", transform=True, summary=False)
    np.testing.assert_allclose(sigma.iloc[:, 0], np.exp(b["b_sigma_y_Intercept"]))


def test_a_pooled_fit_has_one_grid():
    model = pf.Model("y ~ x + island", [DATA, DATA.assign(x=DATA.x + 2)], prior=PROPER)
    fit = assemble(model, [with_draws(part).sampled for part in model.parts], None)
    b = fit.draws()
    expected = b["b_Intercept"] + (DATA.x.mean() + 1) * b["b_x"] + b["b_islandTRUE"] / 2
    np.testing.assert_allclose(fit.marginal_means(summary=False)["overall"], expected)


def test_the_slope_of_a_gaussian_process_is_smooth():
    fit = with_draws(conformance_model("y ~ gp(x)", prior=pf.prior("constant(0.3)", "lscale")))
    ends = fit.marginal_means("x", at={"x": [0.25, 0.35]}, summary=False)
    slope = fit.slopes("x", at={"x": 0.3}, summary=False)["x"]
    np.testing.assert_allclose(slope, (ends[0.35] - ends[0.25]) / 0.1, atol=0.02 * fit.draws()["sdgp_gpx"].max())


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * bool(i % 6)) for i, name in enumerate(IMPORTABLE)]
)
def test_every_model_has_a_mean_that_is_not_random(name):
    model = pf.from_r(CASES[name]["call"], **conformance_objects())
    fit = model.from_draws(pd.DataFrame([CASES[name]["one_draw"]["values"]] * 2))
    for options in ({}, {"transform": True}, {"epred": True}):
        draws = fit.marginal_means(summary=False, **options)
        assert np.isfinite(draws).all(axis=None)
        np.testing.assert_allclose(draws.iloc[0], draws.iloc[1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.marginal_means("log(w)"), "no predictor 'log"),
        (lambda fit: fit.marginal_means("ycat", by="ycat"), "named twice"),
        (lambda fit: fit.marginal_means("ycat", at={"ycat": "fish"}), "no 'fish'"),
        (lambda fit: fit.marginal_means(type="response"), "no argument 'type'"),
        (lambda fit: fit.contrasts("x"), "slopes"),
        (lambda fit: fit.contrasts(None), "from 2 to"),
        (lambda fit: fit.contrasts("ycat", ratio=True, transform=True), "log or logit"),
        (lambda fit: fit.slopes("ycat"), "no slope"),
        (lambda fit: fit.slopes("time"), "no slope"),
        (lambda fit: fit.slopes("x * w"), "one column"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        call(count_fit())


def test_a_predictor_with_one_true_value_for_each_species():
    data = DATA.assign(first=~DATA.species.duplicated(keep="last"), size=DATA.x.groupby(DATA.species).transform("mean"))
    formula = pf.bf("y ~ island + mi(size, idx = species)") + pf.bf("size | mi() + index(species) + subset(first) ~ 1")
    fit = with_draws(pf.Model(formula + pf.set_rescor(False), data, prior=pf.prior("normal(0, 1)", "b", resp="y")))
    slopes = fit.slopes("size", "island", resp="y", summary=False)
    np.testing.assert_allclose(slopes, np.tile(fit.draws().filter(like="bsp_"), 2))


def test_an_imputed_predictor_is_held_at_its_observed_mean():
    formula = pf.bf("y ~ mi(xm)") + pf.bf("xm | mi() ~ 1") + pf.set_rescor(False)
    fit = conformance_model(formula, prior=pf.prior("normal(0, 1)", "b", resp="y")).fit(sample_prior="only", iter=6)
    b = fit.draws()
    expected = b["b_y_Intercept"] + DATA.xm.mean() * b["bsp_y_mixm"]
    np.testing.assert_allclose(fit.marginal_means(resp="y", summary=False)["overall"], expected)
    assert len(fit.conditional_effects(resp="y").axes) == 1
