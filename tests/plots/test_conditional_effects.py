"""Conditional effects, against algebra on the draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import phyloformula as pf
from tests.plots.looking import fit_of, marks, names, points, segments, sleep_fit
from tests.support import conformance_objects

pytestmark = pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
DATA = conformance_objects()["d"]
FORMULA = "y ~ log(w) * island + z + factor(time) + (1|g)"


def assert_summarises(table, draws):
    """`draws` has shape (rows, draws)."""
    expected = np.quantile(draws, [0.5, 0.025, 0.975], axis=1).T
    np.testing.assert_allclose(table[["estimate__", "lower__", "upper__"]], expected, atol=1e-6)


def linear(fit, **columns):
    draws = fit.draws()
    return sum(np.outer(np.asarray(values, float), draws[name]) for name, values in columns.items())


def test_raw_columns_vary_and_the_rest_are_at_means_and_reference_levels():
    fit = fit_of(FORMULA)
    table = fit.conditional_table()
    assert list(table["effect__"].unique()) == ["w", "island", "z", "time", "w:island"]
    assert list(table.query("effect__ == 'time'")["time"]) == sorted(DATA["time"].unique())
    own = table[table["effect__"] == "w:island"]
    assert (own["w"].min(), own["w"].max(), len(own)) == (DATA["w"].min(), DATA["w"].max(), 200)
    terms = {
        "b_logw": np.log(own["w"]),
        "b_islandTRUE": own["island"],
        "b_logw:islandTRUE": np.log(own["w"]) * own["island"],
    }
    assert_summarises(own, linear(fit, b_Intercept=1, b_z=DATA["z"].mean(), **terms))


def test_the_picture_shows_the_table_and_the_matching_data():
    fit, options = fit_of(FORMULA), {"conditions": {"island": [False, True], "z": 2}}
    table, figure = fit.conditional_table("w", **options), fit.conditional_effects("w", **options)
    assert [ax.get_title() for ax in figure.axes] == ["island = FALSE, z = 2", "island = TRUE, z = 2"]
    for ax, island in zip(figure.axes, [False, True], strict=True):
        own = table[table["island"] == island]
        np.testing.assert_allclose(marks(ax, "estimate")[0].get_xydata(), own[["w", "estimate__"]])
        assert marks(ax, "interval")[0].get_paths()[0].vertices[:, 1].max() == own["upper__"].max()
        np.testing.assert_allclose(points(ax, "data"), DATA.loc[DATA["island"] == island, ["w", "y"]])
    (ax,) = fit.conditional_effects("z:w", points=False, spaghetti=True, ndraws=7).axes
    assert len(segments(ax, "draws")) == 21 and not marks(ax, "data")
    assert names(ax.get_legend().get_texts()) == [f"{DATA['w'].mean() + i * DATA['w'].std():.3g}" for i in (-1, 0, 1)]


def test_by_uses_each_levels_effects_and_data():
    fit, data, options = sleep_fit(), pf.datasets.load("sleepstudy"), {"conditions": {"Subject": [335, 308]}}
    assert fit.conditional_table(by="Subject", resolution=2)["cond__"].nunique() == 18
    table = fit.conditional_table(by="Subject", **options).query("cond__ == 'Subject = 335'")
    effects = {"r_Subject[335,Intercept]": 1, "r_Subject[335,Days]": table["Days"]}
    assert_summarises(table, linear(fit, b_Intercept=1, b_Days=table["Days"], **effects))
    ax = fit.conditional_effects(by="Subject", **options).axes[0]
    np.testing.assert_allclose(points(ax, "data"), data.loc[data["Subject"] == 335, ["Days", "Reaction"]])


def test_by_holds_a_group_level_predictor_at_the_levels_value():
    table = fit_of("y ~ x * lat + (1 + x|site)").conditional_table(by="site", resolution=2)
    assert set(table["effect__"]) == {"x"}
    np.testing.assert_allclose(table.groupby("site")["lat"].first(), DATA.groupby("site")["lat"].first())


def test_a_whole_number_column_takes_any_value():
    fit = sleep_fit()
    table = fit.conditional_table("Days", int_conditions={"Days": [0.5, 2.9]})
    assert_summarises(table, linear(fit, b_Intercept=1, b_Days=[0.5, 2.9]))
    assert list(fit.conditional_table(by="Days", conditions={"Days": 3}, resolution=2)["cond__"]) == ["Days = 3"] * 2


def test_held_and_second_values_suit_their_terms():
    data = DATA.assign(mass=np.exp(3 * DATA["z"]), year=2000 + np.arange(len(DATA)) % 9, rank=DATA["time"] ** 2)
    fit = pf.brm("y ~ x * log(mass) + x * year + mo(rank)", data, seed=1, iter=200, chains=1)
    table = fit.conditional_table("x:mass", resolution=2)
    assert data["mass"].mean() < data["mass"].std()
    np.testing.assert_allclose(table["mass"].unique(), data["mass"].quantile([0.16, 0.5, 0.84]))
    assert set(table["rank"]) == {round(data["rank"].median())}  # as brms has it
    years = names(fit.conditional_effects("x:year").axes[0].get_legend().get_texts())
    expected = data["year"].mean() + np.array([-1, 0, 1]) * data["year"].std()
    np.testing.assert_allclose(np.array(years, float), expected, atol=0.05)
    np.testing.assert_allclose(fit.conditional_table("year", log=True)["year"], np.geomspace(2000, 2008, 100))


def test_a_predictive_ribbon_holds_its_share():
    fit = sleep_fit()
    table = fit.conditional_table(method="posterior_predict", prob=0.8)
    mean, sigma = linear(fit, b_Intercept=1, b_Days=table["Days"]), fit.draws()["sigma"].to_numpy()
    np.testing.assert_allclose(stats.norm.cdf(table[["upper__"]], mean, sigma).mean(axis=1), 0.9, atol=0.007)
    new_level = fit.conditional_table(re_formula=None).iloc[-1]
    assert new_level["se__"] > 2 * fit.conditional_table().iloc[-1]["se__"]


def test_trials_are_one_and_the_data_are_shares():
    fit = fit_of("k | trials(n) ~ x", "binomial")
    table = fit.conditional_table()
    assert_summarises(table, special.expit(linear(fit, b_Intercept=1, b_x=table["x"])))
    np.testing.assert_allclose(points(fit.conditional_effects().axes[0], "data")[:, 1], DATA["k"] / DATA["n"])


def test_categories_have_a_panel_each():
    axes = fit_of("ycat ~ x", "categorical").conditional_effects(robust=False).axes
    assert [ax.get_title() for ax in axes] == [f"ycat = {category}" for category in sorted(DATA["ycat"].unique())]
    np.testing.assert_allclose(sum(marks(ax, "estimate")[0].get_ydata() for ax in axes), 1)


@pytest.mark.parametrize(
    ("terms", "slope"),
    [
        ("x + ar(time, gr = species)", "b_x"),
        ("me(x, xse)", "bsp_mexxse"),
        ("me(sdx = xse, x = x)", "bsp_mesdxEQxsexEQx"),
        ("x + fcor(A, gr = phylo)", "b_x"),
    ],
)
def test_residual_structure_and_measurement_error_stay_out_of_the_line(terms, slope):
    objects = conformance_objects()
    data = DATA.drop_duplicates("phylo" if "fcor" in terms else ["species", "time"])
    fit = pf.brm(f"y ~ {terms}", data, data2={"A": objects["A"]}, seed=1, iter=200, chains=1)
    table = fit.conditional_table(re_formula=None)
    assert_summarises(table, linear(fit, b_Intercept=1, **{slope: table["x"]}))


def test_a_parameter_is_drawn_without_data_and_dates_are_numeric():
    data = DATA.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(len(DATA)), "D"))
    fit = pf.brm(pf.bf("y ~ day", "sigma ~ z"), data, seed=1, iter=200, chains=1)
    table = fit.conditional_table("z", dpar="sigma")
    assert_summarises(table, np.exp(linear(fit, b_sigma_Intercept=1, b_sigma_z=table["z"])))
    (ax,) = fit.conditional_effects("z", dpar="sigma").axes
    assert ax.get_ylabel() == "sigma" and not marks(ax, "data")
    assert fit.conditional_table("day")["day"].iloc[-1] == data["day"].max()
    assert len(segments(fit.conditional_effects("day", spaghetti=True).axes[0], "draws")) == 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effects": "log(w)"}, "no predictor 'log"),
        ({"effects": "w:z:island"}, "one or two"),
        ({"method": "mean"}, "'mean' is not known"),
        ({"surface": True}, "no argument 'surface'"),
        ({"conditions": {"zz": 1}}, "Did you mean 'z'"),
        ({"conditions": {"g": "g99"}}, "no 'g99'"),
        ({"conditions": {"z": "high"}}, "is numeric"),
        ({"by": "nothing"}, "`by` must name"),
        ({"points": "FALSE"}, "True or False"),
        ({"prob": 95}, "`prob`"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        fit_of(FORMULA).conditional_effects(**options)


@pytest.mark.parametrize(("low", "high"), [(2000, 2008), (20, 800), (0.3, 3), (0.5, 140), (1, 400), (0.001, 1e7)])
def test_a_log_axis_has_a_few_labels_whatever_its_span(low, high):
    figure = fit_of(FORMULA).conditional_effects("w", log=True, points=False, int_conditions={"w": [low, high]})
    figure.draw_without_rendering()
    (ax,) = figure.axes
    labels = [label for label in ax.get_xticklabels(which="both") if label.get_text()]
    assert 2 <= sum(low <= label.get_position()[0] <= high for label in labels) <= 9


def test_a_log_axis_has_evenly_spaced_values():
    (ax,) = fit_of(FORMULA).conditional_effects("w", log=True).axes
    assert ax.get_xscale() == "log"
    np.testing.assert_allclose(
        marks(ax, "estimate")[0].get_xdata(), np.geomspace(DATA["w"].min(), DATA["w"].max(), 100)
    )
    with pytest.raises(pf.PhyloformulaError, match="above 0, but 'z'"):
        fit_of(FORMULA).conditional_effects("z", log=True)
