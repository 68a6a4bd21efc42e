"""Effects along paths, and the ranking of graphs."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from tests.reports.fits import changed, with_draws
from tests.support import conformance_objects


def equations(*formulas, families=None):
    """Return a fit with random draws."""
    objects, spec = conformance_objects(), pf.set_rescor(False)
    for formula, family in zip(formulas, families or [None] * len(formulas), strict=True):
        spec = spec + pf.bf(formula, family=family)
    data = objects.pop("d")
    table = pf.Model(spec, data, data2=objects).priors
    table.loc[(table["prior"] == "") & table["class"].isin(["b", "meanme", "sdme"]), "prior"] = "normal(0, 1)"
    fit = with_draws(pf.Model(spec, data, prior=table, data2=objects))
    unnamed = {parameter.key for parameter in fit.design.parameters if not parameter.names}
    return changed(fit, stored={key: value for key, value in fit.sampled.stored.items() if key not in unnamed})


def test_total_effects_are_the_inverse_of_one_minus_the_coefficients():
    fit = equations("y ~ x + z + y2 + (1|gr(phylo, cov = A))", "y2 ~ x + z", "z ~ x + w")
    found, names = fit.paths(summary=False), ["x", "w", "z", "y2", "y"]
    b = np.array([[fit.columns.get(f"b_{to}_{cause}", np.zeros(6)) for to in names] for cause in names]).T
    total = np.linalg.inv(np.eye(5) - b) - np.eye(5)
    assert len(found.columns) == 3 * 9
    for cause, to, kind in found.columns:
        place = (slice(None), names.index(to), names.index(cause))
        expected = {"direct": b[place], "total": total[place], "indirect": total[place] - b[place]}[kind]
        np.testing.assert_allclose(found[cause, to, kind], expected, atol=1e-12)
    sd = fit.model.data[names].std()
    standardised = fit.paths(standardize=True, summary=False)["w", "y", "total"]
    np.testing.assert_allclose(standardised, found["w", "y", "total"] * sd["w"] / sd["y"])


@pytest.mark.parametrize(
    ("formulas", "families", "names", "unit"),
    [
        (["y ~ x", "y2 ~ scale(y)"], None, ["b_y_x", "b_y2_scaley"], 1 / conformance_objects()["d"]["y"].std()),
        (["ypos ~ x", "y2 ~ log(ypos)"], ["lognormal", None], ["b_ypos_x", "b_y2_logypos"], 1),
        (["ym | mi() ~ x", "y2 ~ mi(ym)"], None, ["b_ym_x", "bsp_y2_miym"], 1),
        (["y ~ me(x, xse)", "y2 ~ y"], None, ["bsp_y_mexxse", "b_y2_y"], 1),
    ],
)
def test_a_mediator_is_recognised_in_other_units(formulas, families, names, unit):
    fit = equations(*formulas, families=families)
    expected = fit.columns[names[0]] * fit.columns[names[1]] * unit
    np.testing.assert_allclose(fit.paths(summary=False)["x", "y2", "indirect"], expected)


def test_each_contrast_of_a_factor_is_a_cause_and_the_last_response_may_have_a_link():
    fit = equations("y ~ f", "ybin ~ y + f", families=[None, "bernoulli"])
    found, b = fit.paths(standardize=True, summary=False), fit.columns
    np.testing.assert_allclose(found["fwater", "ybin", "total"], b["b_ybin_fwater"] + b["b_y_fwater"] * b["b_ybin_y"])


@pytest.mark.parametrize(
    ("formulas", "families"),
    [
        (["ybin ~ x", "y2 ~ ybin + x"], ["bernoulli", None]),
        (["y ~ x", "y2 ~ y * z"], None),
        (["y ~ x", "y2 ~ y + I(y^2)"], None),
        (["y ~ x", "y2 ~ s(y, k = 4)"], None),
        (["ypos ~ x", "y2 ~ log(ypos)"], None),
    ],
)
def test_an_effect_that_is_not_one_number_is_left_out(formulas, families):
    fit = equations(*formulas, families=families)
    with pytest.warns(pf.PhyloformulaWarning, match="x -> y2"):
        found = fit.paths()
    assert not {("x", "y2", "indirect"), ("x", "y2", "total")} & set(found.index)
    assert found.notna().all().all()
    fit.plot_paths().draw_without_rendering()


def test_cycles_are_refused_and_correlated_residuals_pointed_out():
    with pytest.raises(pf.PhyloformulaError, match=r"cycle: \w+ -> \w+ -> \w+ -> "):
        equations("y ~ z", "y2 ~ y", "z ~ I(y2^2)").paths()
    data = conformance_objects()["d"]
    with pytest.raises(pf.PhyloformulaError, match="graph 'loop' have a cycle"):
        pf.compare_paths({"fine": ["y ~ x"], "loop": ["y ~ x", "x ~ y"]}, data)
    priors = [pf.prior("normal(0, 1)", resp=name) for name in ("y", "y2")]
    with pytest.warns(pf.PhyloformulaWarning, match="set_rescor"):
        with_draws(pf.Model(pf.bf("y ~ x") + pf.bf("y2 ~ y"), data, prior=priors)).paths()


@cache
def ranking():
    rng = np.random.default_rng(0)
    x, m, y = np.cumsum(rng.normal(size=(3, 80)), axis=0)
    data = pd.DataFrame({"x": x, "m": m, "y": y}).assign(x=lambda d: d["x"].mask(d.index == 3))
    graphs = {
        "apart": ["y ~ x"],
        "chain": ["m ~ x", "y ~ m"],
        "both": ["y ~ x", "m ~ x", "y ~ m"],
        "same": ["y ~ x + m"],
    }
    return pf.compare_paths(graphs, data, prior=pf.prior("normal(0, 2)"), seed=1, cores=1)


def test_graphs_share_equations_and_rows_and_their_scores_add_up():
    table = ranking()
    assert list(table.index) == ["chain", "both", "same", "apart"]
    assert list(table["n_paths"]) == [2, 3, 2, 1]
    fits = {id(fit): fit for graph in table.fits.values() for fit in graph.values()}
    assert len(fits) == 5
    assert {fit.model.nobs for fit in fits.values()} == {79}
    assert table.loc["apart", "elpd"] == pytest.approx(sum(fit.loo().elpd for fit in table.fits["apart"].values()))
    assert table["weight"].sum() == pytest.approx(1)


def test_separate_equations_give_independent_draws_and_a_diagram():
    draws = ranking().paths(summary=False)
    assert abs(draws["x", "m", "direct"].corr(draws["m", "y", "direct"])) < 0.06
    np.testing.assert_allclose(draws["x", "y", "total"], draws["x", "m", "direct"] * draws["m", "y", "direct"])
    (ax,) = ranking().plot_paths("both").axes
    dashed = [patch.get_linestyle() != "-" for patch in ax.patches if patch.get_gid() == "path"]
    assert sorted(dashed) == [False, False, True]
    assert {"x", "m", "y"} < {text.get_text() for text in ax.texts}


@pytest.mark.long
def test_graphs_on_a_tree_sample_are_ranked_by_evidence():
    objects = conformance_objects()
    trees, term = {"A": [objects["A"], objects["A"] * 2]}, "(1|gr(phylo, cov = A))"
    options = {"family": {"ybin": "bernoulli"}, "data2": trees, "terms": term, "common": "y ~ x", "seed": 1}
    graphs = [["ybin ~ y"], ["ybin ~ x"]]
    with pytest.raises(pf.PhyloformulaError, match=r"prior=\[pf.prior"):
        pf.compare_paths(graphs, objects["d"], criterion="marginal_likelihood", **options)
    prior = pf.prior("normal(0, 1)")
    table = pf.compare_paths(graphs, objects["d"], prior=prior, criterion="marginal_likelihood", **options)
    factor = pf.bayes_factor(*(table.fits[name]["ybin"] for name in reversed(table.index)))
    assert table[["log_bf", "error"]].iloc[1].tolist() == pytest.approx([factor.log_bf, factor.error])
    assert len(table.paths(summary=False)) == 8000


@pytest.mark.parametrize(
    ("graphs", "options", "message"),
    [
        ([["y ~ x"]], {}, "at least two"),
        ([["y ~ x"], 3], {}, "list of formulas"),
        ([["ypos ~ x"], ["log(ypos) ~ z"]], {}, "one way"),
        ([["y ~ x"], ["y ~ z"]], {"family": {"yy": "student"}}, "no response"),
        ([["y ~ x"], ["y ~ z"]], {"prior": pf.prior("normal(0, 1)", coef="w")}, "match no equation"),
        ([["y | se(sei) ~ x", "y | weights(wt) ~ z"], ["y ~ z"]], {}, "more than their predictors"),
    ],
)
def test_bad_graphs_are_refused_before_any_fit(graphs, options, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        pf.compare_paths(graphs, conformance_objects()["d"], **options)
