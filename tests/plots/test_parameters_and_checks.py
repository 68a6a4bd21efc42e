"""Traces, intervals, priors and predictive checks, against the draws and SciPy."""

import numpy as np
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula.plots.densities import density
from tests.plots.looking import fit_of, marks, names, points, segments, sleep_fit
from tests.support import conformance_model, conformance_objects

pytestmark = pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
DATA = conformance_objects()["d"]


def test_a_density_is_scipys_and_keeps_the_mass_that_lies_off_the_grid():
    values, grid = np.random.default_rng(0).normal(size=300), np.linspace(-1, 2, 50)
    width = 0.9 * min(values.std(), stats.iqr(values) / 1.34) * 300**-0.2
    expected = stats.gaussian_kde(values, width / values.std(ddof=1))(grid)
    np.testing.assert_allclose(density(values, grid, (-np.inf, np.inf)), expected, atol=2e-3)


def test_traces_are_the_chains():
    fit = sleep_fit()
    left, right = fit.plot("^sd_.*Days", regex=True).axes
    assert left.get_title() == "sd_Subject__Days"
    np.testing.assert_array_equal(
        np.ravel([line.get_ydata() for line in marks(right, "traces")]), fit.draws()["sd_Subject__Days"]
    )
    x, y = marks(left, "density")[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("hdi", [False, True])
def test_estimates_are_the_summarys(hdi):
    (ax,) = sleep_fit().plot_estimates("^sd_", regex=True, hdi=hdi, prob=0.8).axes
    for gid, prob in (("outer", 0.8), ("inner", 0.5)):
        summary = sleep_fit().summary(variable="^sd_", regex=True, hdi=hdi, prob=prob)
        np.testing.assert_allclose(segments(ax, gid)[..., 0], summary.iloc[:, 2:4])
    assert names(ax.get_yticklabels()) == list(summary.index)
    np.testing.assert_allclose(points(ax, "estimate")[:, 0], summary["Estimate"])


def test_priors_are_drawn_exactly_and_flat_ones_refused():
    fit = sleep_fit()
    axes = {ax.get_xlabel(): ax for ax in fit.plot_prior_posterior().axes}
    assert "Intercept" in axes and "b_Days" not in axes
    x, y = marks(axes["sigma"], "prior")[0].get_data()
    np.testing.assert_allclose(y, 2 * stats.t(3, 0, 59.3).pdf(x))
    np.testing.assert_allclose(marks(axes["cor_Subject__Intercept__Days"], "prior")[0].get_ydata(), 0.5, atol=0.04)
    with pytest.raises(pf.PhyloformulaError, match=r"'b_Days'.*flat"):
        fit.plot_prior_posterior("b_Days")


def test_bars_count_each_category():
    fit = fit_of("ycat ~ x", "categorical")
    (ax,) = fit.pp_check(ndraws=100, seed=3).axes
    counts = DATA["ycat"].value_counts().sort_index()
    assert names(ax.get_xticklabels()) == list(counts.index)
    assert [bar.get_height() for bar in marks(ax, "observed")] == list(counts)
    shares = fit.predict(ndraws=100, seed=np.random.default_rng(3))
    np.testing.assert_allclose(points(ax, "expected")[:, 1], shares.sum())


def test_counts_get_a_rootogram():
    (ax,) = fit_of("cnt ~ x", "poisson").pp_check().axes
    heights = [bar.get_height() for bar in marks(ax, "observed")]
    np.testing.assert_array_equal(heights, np.bincount(DATA["cnt"], minlength=len(heights)))
    assert ax.yaxis.get_transform().transform(np.array([9.0])) == 3


def test_each_type_draws_the_data_and_the_predictions():
    fit, y = sleep_fit(), pf.datasets.load("sleepstudy")["Reaction"].to_numpy()
    drawn = fit.posterior_predict(ndraws=20, seed=1).to_numpy()[0]

    def check(type, **options):
        return fit.pp_check(type, 20, seed=1, **options).axes[0]

    assert len(segments(check(None), "simulated")) == 20
    np.testing.assert_allclose(points(check("scatter_avg"), "observed"), np.c_[drawn.mean(axis=0), y])
    grid, shares = marks(check("ecdf_overlay"), "simulated")[7].get_data()
    np.testing.assert_allclose(shares[1:-1], stats.ecdf(drawn[7]).cdf.evaluate(grid[1:-1]))
    assert marks(check("stat", stat="sd"), "observed")[0].get_xdata()[0] == pytest.approx(y.std(ddof=1))
    assert marks(check("hist"), "observed")[0].get_data().values.sum() == len(y)
    ax, order = check("intervals"), np.argsort(np.median(drawn, axis=0))
    np.testing.assert_allclose(points(ax, "observed")[:, 1], y[order])
    np.testing.assert_allclose(segments(ax, "outer")[..., 1], np.quantile(drawn, [0.05, 0.95], axis=0).T[order])


def test_responses_have_panels_and_censored_values_are_imputed():
    formula = pf.bf("y | cens(lost) ~ x") + pf.bf("ybin ~ x", family="bernoulli") + pf.set_rescor(False)
    fit = conformance_model(formula).fit(seed=1, iter=300, chains=1)
    assert [ax.get_xlabel() for ax in fit.pp_check().axes] == [
        f"y ({DATA['lost'].sum()} censored values imputed)",
        "ybin",
    ]
    (ax,) = fit.pp_check("scatter_avg", resp="y").axes
    np.testing.assert_array_equal(np.sign(points(ax, "observed")[:, 1] - DATA["y"]), DATA["lost"])


def test_contrasts_are_densities_over_their_intervals():
    fit = fit_of("y ~ ycat * island")
    (ax,), table = fit.plot_contrasts("ycat", by="island").axes, fit.contrasts("ycat", by="island")
    assert names(ax.get_yticklabels())[0] == "island = FALSE, frugivore - granivore"
    np.testing.assert_allclose(segments(ax, "outer")[..., 0], table[["Q2.5", "Q97.5"]])
    peaks = [min(each.get_paths()[0].vertices, key=lambda point: point[1]) for each in marks(ax, "density")]
    np.testing.assert_allclose(np.array(peaks)[:, 0], table["Estimate"], atol=table["Est.Error"].max())
    with pytest.raises(pf.PhyloformulaError, match="summary=False"):
        pf.plot_draws(table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type": "loo_pit"}, "no type 'loo_pit'"),
        ({"type": "bars"}, "continuous"),
        ({"stat": "sd"}, "`stat` goes"),
        ({"type": "stat", "stat": np.sort}, "one number"),
    ],
)
def test_checks_that_cannot_be_drawn_are_refused(options, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        sleep_fit().pp_check(**options)
