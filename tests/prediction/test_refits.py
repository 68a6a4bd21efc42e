"""Cross-validation against refits to fewer rows, the folds, and comparisons."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from phyloformula.bound_model import parts_of
from phyloformula.comparison.densities import log_densities, plan_integration
from phyloformula.comparison.folds import assign_folds
from phyloformula.comparison.psis import log_mean_exp
from phyloformula.comparison.quadrature import plan_quadrature
from phyloformula.comparison.refits import Refit
from phyloformula.comparison.units import plan_units
from tests.prediction.helpers import flat
from tests.support import CONFORMANCE, conformance_objects

pytestmark = pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
OBJECTS = conformance_objects()
SEVERAL = OBJECTS.pop("d")
ONE = SEVERAL.drop_duplicates("phylo")
PHYLO = "(1|gr(phylo, cov = A))"
PRIOR = "c(prior(normal(0, 2), b), prior(normal(0, 2), Intercept))"


def fitted(formula, data=ONE, family="gaussian", **settings):
    return pf.brm(formula, data, family, PRIOR, OBJECTS, seed=1, progress=False, **settings)


@pytest.fixture(scope="module")
def gaussian():
    return fitted(f"y ~ x + {PHYLO}")


def brute_force(fit, rows):
    """Refit to the other rows alone, with the same priors, and predict these as new data."""
    data = fit.model.data
    model = pf.Model(fit.model.formula, data.drop(data.index[rows]), fit.model.family, fit.model.priors, OBJECTS)
    densities = model.fit(seed=2, iter=5000, progress=False).log_lik(data.iloc[rows], seed=1)
    return log_mean_exp(flat(densities))


@pytest.mark.parametrize(
    ("formula", "data", "family", "method"),
    [
        (f"y ~ x + {PHYLO}", ONE, "gaussian", "exact"),
        (f"cnt ~ x + {PHYLO}", ONE, "poisson", "quadrature"),
        pytest.param(f"ybin ~ x + {PHYLO} + (1|species)", SEVERAL, "bernoulli", "quadrature", marks=pytest.mark.long),
        pytest.param("y ~ x + fcor(pagel(A), gr = phylo)", ONE, "gaussian", "conditional", marks=pytest.mark.long),
    ],
)
def test_loo_and_kfold_agree_with_refits(formula, data, family, method):
    fit = fitted(formula, data, family)
    result = fit.loo()
    assert result.method == method
    np.testing.assert_allclose(result.elpd_i[7], brute_force(fit, [7])[0], atol=0.08)
    folds = np.arange(len(data)) % 2
    scores = fit.kfold(folds=folds, iter=5000, seed=1).elpd_i[folds == 1]
    assert abs(scores - brute_force(fit, np.flatnonzero(folds))).mean() < 0.06


def test_reloo_replaces_the_worst_rows(gaussian):
    plain = gaussian.loo()
    threshold = float(np.sort(plain.pareto_k)[-2])
    with pytest.warns(pf.PhyloformulaWarning, match="reloo=True"):
        assert gaussian.loo(k_threshold=threshold).warning
    result = gaussian.loo(reloo=True, k_threshold=threshold)
    assert list(result.refitted) == [plain.pareto_k.idxmax().item()]
    assert (result.elpd_i != plain.elpd_i).sum() == 1
    np.testing.assert_allclose(result.elpd_i, plain.elpd_i, atol=0.2)
    assert "'phylo' were integrated out exactly" in str(result)


def test_an_executor_changes_nothing(gaussian):
    with ThreadPoolExecutor(2) as pool:
        there = gaussian.kfold(2, seed=3, iter=200, executor=pool)
    np.testing.assert_array_equal(there.elpd_i, gaussian.kfold(K=2, seed=3, iter=200).elpd_i)
    job = Refit(parts_of(gaussian.model)[0], np.array([0]), [""], gaussian.sampled.settings, 1)
    assert pickle.loads(pickle.dumps(job)).part.design.frame.rows.size == len(ONE)


def test_pooled_trees():
    other = OBJECTS["A"].set_axis(OBJECTS["A"].index[::-1]).set_axis(OBJECTS["A"].index[::-1], axis=1)
    fit = pf.brm(f"y ~ x + {PHYLO}", ONE[:30], data2={"A": [OBJECTS["A"], other]}, seed=1, iter=400, progress=False)
    parts = np.array([part.loo().elpd_i for part in fit.parts])
    np.testing.assert_allclose(fit.loo().elpd_i, log_mean_exp(parts))
    together = flat(fit.posterior_epred(ONE[:3]))
    np.testing.assert_allclose(together, np.concatenate([flat(part.posterior_epred(ONE[:3])) for part in fit.parts]))
    assert np.isfinite(fit.predict(ONE[30:], seed=1)).all().all()
    assert np.isfinite(fit.kfold(2, iter=200).elpd)


def test_a_fold_that_takes_a_whole_level_under_flat_priors():
    fit = pf.brm("y ~ f", SEVERAL, seed=1, iter=200, progress=False)
    with pytest.raises(pf.PhyloformulaError, match=r"Without rows .* collinear"):
        fit.kfold(group="f")


def test_loo_compare(gaussian):
    plain = fitted("y ~ x", ONE.reset_index(drop=True))
    table = pf.loo_compare(tree=gaussian, plain=plain.loo())
    difference = (gaussian.loo().elpd_i.to_numpy() - plain.loo().elpd_i.to_numpy()).sum()
    assert table.loc["tree", "elpd_diff"] - table.loc["plain", "elpd_diff"] == pytest.approx(difference)
    assert list(pf.loo_compare([gaussian, plain]).sort_index().index) == ["model1", "model2"]
    for other, message in [
        (fitted("y ~ x", ONE[1:], iter=200), "different rows"),
        (fitted("y ~ x", ONE[::-1], iter=200), "different rows"),
        (fitted("y2 ~ x", iter=200), "different response"),
        (3, "must be a fit"),
    ]:
        with pytest.raises(pf.PhyloformulaError, match=message):
            pf.loo_compare(gaussian, other)


def test_loo_compare_names_the_model_that_it_warns_of(gaussian):
    unreliable = gaussian.model.from_draws(gaussian.draws()[:30])
    with pytest.warns(pf.PhyloformulaWarning, match=r"In the model '\('short', 2\)': Pareto k"):
        table = pf.loo_compare({("long", 1): gaussian.loo(), ("short", 2): unreliable})
    assert table.loc[("long", 1), "elpd"] == gaussian.loo().elpd


def test_an_outlier_that_all_models_miss_leaves_the_weights(gaussian):
    results, far = [gaussian.loo(), fitted("y ~ x").loo()], -1000 * (np.arange(len(ONE)) == 0)
    moved = [replace(each, elpd_i=each.elpd_i + far) for each in results]
    np.testing.assert_allclose(pf.loo_compare(moved)["weight"], pf.loo_compare(results)["weight"], atol=1e-6)


def folds_of(k=None, folds=None, group=None):
    design = pf.Model(f"y ~ {PHYLO}", SEVERAL, data2={"A": pf.read_tree(CONFORMANCE / "tree.nwk")}).design
    return pd.Series(assign_folds(design, np.arange(120), k, folds, group, np.random.default_rng(0)), SEVERAL.index)


def test_folds():
    assert set(folds_of().value_counts()) == {12}
    assert folds_of(group="phylo").nunique() == 40
    assert (folds_of(5, group="phylo").groupby(SEVERAL["phylo"]).nunique() == 1).all()
    counts = pd.crosstab(SEVERAL["f"], folds_of(4, "stratified", "f"))
    assert (counts.max(axis=1) - counts.min(axis=1) <= 1).all()
    np.testing.assert_array_equal(folds_of(folds=SEVERAL["ybin"][::-1]), SEVERAL["ybin"])


@pytest.mark.parametrize("k", [2, 5, 12])
def test_clades_are_held_out_whole(k):
    """Each fold is one clade or a few, where random folds would leave nearly every species a clade of its own."""
    folds = folds_of(k, "clades").groupby(SEVERAL["phylo"]).agg(["min", "max"])
    assert (folds["min"] == folds["max"]).all()
    assert folds["min"].nunique() == k
    shared, fold = OBJECTS["A"].loc[folds.index, folds.index].to_numpy(), folds["min"].to_numpy()
    closest_outsider = np.where(fold[:, None] != fold, shared, -1).max(axis=1, keepdims=True)
    clades = {tuple(row) for row in shared > closest_outsider + 1e-9}
    assert len(clades) <= 2 * k
    assert np.bincount(fold).max() <= 40 * min(2 / k, 0.75)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 1}, "at least 2"),
        ({"k": 41, "group": "phylo"}, "there are 40"),
        ({"group": "phyl"}, "Did you mean 'phylo'"),
        ({"folds": "grouped"}, "needs group="),
        ({"folds": [1, 2]}, "each of the 120 rows"),
        ({"folds": "clades", "group": "site"}, "one of 'phylo'"),
        ({"group": "ym"}, "missing in the rows"),
    ],
)
def test_folds_that_cannot_be_made(arguments, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        folds_of(**arguments)


@pytest.mark.parametrize(
    ("formula", "data", "family"),
    [
        (f"cnt ~ x + {PHYLO}", ONE, "poisson"),
        (f"ybin ~ scale(x) + {PHYLO} + (x|species) + (1|f)", SEVERAL, "bernoulli"),
    ],
)
def test_integrating_only_the_held_out_units_changes_nothing(formula, data, family):
    fit, rows = fitted(formula, data, family, iter=80, chains=1), np.array([3, 11, 12, 30])
    training, design = ~np.isin(np.arange(len(data)), rows), fit.design
    (units,) = plan_units(design, list(design.likelihoods))
    state = design.state(design.rows, fit.sampled.at(np.arange(fit.sampled.count)))
    with np.errstate(all="ignore"):
        expected = plan_quadrature(units, units.likelihoods, training, state).log_density(state)[:, rows]
    integration = plan_integration(fit, [""], training)
    assert len(integration.quadratures[0].rows) < len(data) / 2
    np.testing.assert_allclose(log_densities(fit, integration, rows), expected, atol=1e-3)
