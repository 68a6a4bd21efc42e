"""Quantile residuals against exact leave-one-out predictives, and their checks on simulated data."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import phyloformula as pf
from benchmarks.simulate import comparative
from tests.reports.fits import PHYLO

QUICK = {"seed": 1, "cores": 1, "chains": 2, "iter": 1600}
pytestmark = pytest.mark.filterwarnings("ignore:.*(converge|effective draws|diverged)")


@cache
def simulated(tips=120, repeats=1, seed=0):
    data, newick = comparative(tips, repeats, seed)
    return data, pf.read_tree(newick)


@pytest.mark.parametrize(
    ("right", "repeats"), [(PHYLO, 1), (PHYLO, 2), pytest.param("fcor(A, gr = phylo)", 1, marks=pytest.mark.long)]
)
def test_residuals_are_those_of_the_exact_leave_one_out_predictive(right, repeats):
    data, tree = simulated(60, repeats)
    related = pf.vcv(tree).to_pandas().loc[data["phylo"], data["phylo"]].to_numpy()
    priors = "prior(normal(0, 1), b) + prior(normal(0, 1), Intercept) + prior(constant(0.5), sigma)"
    if right == PHYLO:
        priors, covariance = f"{priors} + prior(constant(1), sd)", related + 0.25 * np.eye(len(data))
    else:
        data = data.assign(y=np.linalg.cholesky(covariance := 0.25 * related) @ data["z"])
    fit = pf.brm(f"y ~ x + {right}", data, prior=priors, data2={"A": tree}, seed=1, cores=1)
    x = (data["x"] - data["x"].mean()).to_numpy()
    precision = np.linalg.inv(covariance + 1 + np.outer(x, x))
    expected = special.ndtr(precision @ data["y"] / np.sqrt(np.diag(precision)))
    found = fit.check_residuals(summary=False, ndraws=4000)["y"]
    assert found.index.equals(data.index)
    assert np.sqrt(np.mean((found - expected) ** 2)) < 0.02


def failures(formula, family, **options):
    data, tree = simulated(300)
    data = data.assign(often=np.random.default_rng(0).poisson(6, 300) * (1 - data["lost"]))
    table = pf.brm(formula, data, family, data2={"A": tree}, **QUICK).check_residuals(**options)
    assert (table["ok"] == (table["advice"] == "")).all()
    return set(table.index[~table["ok"]])


def test_a_tree_that_was_left_out_is_caught_as_are_a_curve_and_extra_zeros():
    assert failures("y ~ x", "gaussian", tree=simulated(300)[1]) == {"tree"}
    assert "trend: z" in failures("ywave ~ x", "gaussian", predictors=["z", "region"])
    assert {"zeros", "dispersion"} <= failures("often ~ x", "poisson")


@pytest.mark.long
def test_overdispersion_is_caught_beside_a_tree_and_the_right_families_pass():
    assert failures(f"cntnb ~ x + {PHYLO}", "poisson") == {"dispersion"}
    assert not failures(f"cntnb ~ x + {PHYLO}", "negbinomial")
    assert not failures("often ~ x", "zero_inflated_poisson")


@pytest.mark.long
@pytest.mark.parametrize(
    ("formula", "family", "repeats"),
    [
        (f"y ~ x + {PHYLO}", "gaussian", 1),
        (f"yrep ~ x + {PHYLO} + (1|species)", "gaussian", 2),
        (f"cnt ~ x + {PHYLO}", "poisson", 1),
        (f"ybin ~ x + {PHYLO}", "bernoulli", 1),
        (f"yord ~ x + {PHYLO}", "cumulative", 1),
    ],
)
def test_checks_are_calibrated_under_a_true_model(formula, family, repeats):
    tables, residuals = [], []
    for seed in range(20):
        data, tree = simulated(100, repeats, seed)
        fit = pf.brm(formula, data, family, data2={"A": tree}, **QUICK | {"iter": 1000})
        tables.append(fit.check_residuals(seed=seed))
        residuals.append(fit.check_residuals(seed=seed, summary=False).iloc[:, 0])
    assert sum(not table["ok"].all() for table in tables) <= 3
    assert np.mean(pd.concat(tables)["p"] < 0.05) < 0.1
    assert stats.kstest(np.concatenate(residuals), "uniform").pvalue > 0.01


@pytest.mark.long
def test_the_tree_test_is_calibrated_without_signal():
    from phyloformula.comparison.quantile_residuals import Residuals
    from phyloformula.comparison.residual_tests import along_tree

    rng, tree, blank = np.random.default_rng(0), simulated(60)[1], Residuals(*[None] * 7)
    p = [along_tree(blank._replace(quantiles=rng.random(40)), tree, np.arange(40), rng).p for _ in range(100)]
    assert stats.kstest(p, "uniform").pvalue > 0.01


def test_a_pooled_loaded_fit_of_two_responses_is_checked_and_drawn(tmp_path):
    data, tree = simulated(60)
    data = data.assign(y2=data["y2"].mask(data.index < 2)).set_axis(list(data["phylo"]))
    formula = pf.bf(f"y ~ x + {PHYLO}") + pf.bf("y2 ~ region") + pf.set_rescor(False)
    pf.brm(formula, data, data2={"A": [tree, tree]}, **QUICK).save(tmp_path / "fit")
    fit = pf.load(tmp_path / "fit")
    table = fit.check_residuals()
    assert list(table.loc["y2"].index) == ["uniformity", "dispersion", "trend: region", "spread: region"]
    assert table.loc["y", "ok"].all()
    assert fit.check_residuals(resp="y2", group="phylo").loc["tree", "p"] < 0.01
    assert list(fit.check_residuals(summary=False).index) == list(data.index[2:])
    assert [ax.get_xlabel()[:4] for ax in fit.plot_residuals().axes] == ["Unif", "Tips", "x", "Unif", "regi"]
    for options, message in [
        ({"predictors": "xx"}, "Did you mean 'x'"),
        ({"tree": "(a:1,b:1);"}, "group="),
        ({"tree": tree.prune(list(data["phylo"][:30])), "group": "phylo"}, "not in the tree"),
        ({"ndraws": 3}, "ndraws"),
    ]:
        with pytest.raises(pf.PhyloformulaError, match=message):
            fit.check_residuals(**options)
