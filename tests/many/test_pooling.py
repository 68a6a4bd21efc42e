import copy
import io
import pickle

import dendropy
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula.pooling import draws as pooling
from tests.many.cases import PHYLOGENETIC, QUICK, SHORT_RUNS, all_values, assert_same_draws, random_tree, simulated

pytestmark = pytest.mark.filterwarnings(SHORT_RUNS)
TREES = [random_tree(seed) for seed in range(3)]


@pytest.fixture(scope="module")
def pooled():
    return pf.brm(PHYLOGENETIC, simulated(), data2={"A": TREES}, **QUICK)


def test_each_part_is_the_ordinary_fit_to_its_tree(pooled):
    seeds = [part.sampled.settings.seed for part in pooled.parts]
    assert len(set(seeds)) == 3
    for tree, part, seed in zip(TREES, pooled.parts, seeds, strict=True):
        assert_same_draws(part, pf.brm(PHYLOGENETIC, simulated(), data2={"A": tree}, **QUICK | {"seed": seed}))


def test_the_pool_has_the_chains_of_its_parts_in_order(pooled):
    assert (pooled.sampled.chains, pooled.sampled.count, pooled.sampled.settings.seed) == (6, 360, 1)
    for key, values in all_values(pooled).items():
        np.testing.assert_array_equal(values, np.concatenate([all_values(part)[key] for part in pooled.parts]))
    scattered = np.array([359, 0, 121, 0, 119])
    np.testing.assert_array_equal(pooled.sampled.at(scattered)["r_sp"], all_values(pooled)["r_sp"][scattered])
    assert pooled.sampled.statistics["diverging"].shape == (6, 60)


def test_the_pool_is_an_equal_mixture_of_the_exact_posteriors():
    data, priors = simulated(), 'prior(constant(1), class="sd") + prior(constant(0.5), class="sigma")'
    fit = pf.brm(
        "y ~ 1 + (1|gr(sp, cov=A))", data, prior=[priors, pf.prior("", "Intercept")], data2={"A": TREES}, seed=1
    )
    components = []
    for tree in TREES:
        matrix = pf.vcv(tree, corr=True).to_pandas().loc[data.sp, data.sp].to_numpy()
        weights = np.linalg.solve(matrix + 0.25 * np.eye(len(data)), np.ones(len(data)))
        components.append(stats.norm(weights @ data.y / weights.sum(), weights.sum() ** -0.5))
    thinned = fit.columns["b_Intercept"][::10]
    assert stats.kstest(thinned, lambda x: np.mean([each.cdf(x) for each in components], axis=0)).pvalue > 0.001


def test_streams_tuples_and_lists_of_dicts_give_the_same_fit(pooled):
    for data2 in ({"A": iter(TREES)}, {"A": tuple(TREES)}, [{"A": tree} for tree in TREES]):
        assert_same_draws(pooled, pf.brm(PHYLOGENETIC, simulated(), data2=data2, **QUICK))


def test_trees_and_matrices_can_be_mixed():
    dense = pf.vcv(TREES[1], corr=True).to_pandas()
    dense += np.outer(np.arange(12), np.arange(12)) / 100
    fit = pf.brm("n ~ x + (1|gr(sp, cov=A))", simulated(), "poisson", data2={"A": [TREES[0], dense]}, **QUICK)
    assert all_values(fit)["r_sp"].shape == (240, 12, 1)


def test_effects_are_the_same_when_too_many_to_cache(pooled, monkeypatch):
    monkeypatch.setattr(pooling, "CACHED_NUMBERS", 10)
    assert_same_draws(pooled, pf.brm(PHYLOGENETIC, simulated(), data2={"A": TREES}, **QUICK))


def test_a_bad_tree_is_named_before_sampling():
    with pytest.raises(pf.PhyloformulaError, match=r"(?s)Item 3 of data2\['A'\].*s11"):
        pf.Model(PHYLOGENETIC, simulated(), data2={"A": iter([*TREES[:2], random_tree(0, tips=11)])})


def test_a_sample_that_is_not_used_is_not_pooled():
    assert len(pf.Model("y ~ x", simulated(), data2={"A": TREES}).parts) == 1


def test_imputations_share_the_default_priors_of_the_first():
    first, second = simulated(), simulated().assign(y=lambda d: 10 * d.y)
    given = [pf.prior("", "sigma", ub=100), pf.prior("normal(0, 1)", "b")]
    model = pf.Model("y ~ x + (1|g)", [first, second], prior=given)
    assert model.parts[1].design.priors.by_key == pf.Model("y ~ x + (1|g)", first, prior=given).design.priors.by_key
    assert model.parts[1].design.priors.by_key != pf.Model("y ~ x + (1|g)", second, prior=given).design.priors.by_key
    pd.testing.assert_frame_equal(model.parts[1].data, second)


@pytest.mark.parametrize(
    ("formula", "data", "data2", "message"),
    [
        ("y ~ g", [simulated(), simulated().replace({"g": {"e": "f"}})], None, "parameters differ.*b_ge"),
        ("y ~ (1|g)", [simulated(), simulated().replace({"g": {"e": "f"}})], None, "levels of g differ"),
        ("y ~ x", [simulated(), simulated().iloc[1:]], None, "complete rows"),
        ("y ~ x", [], None, "data is empty"),
        (PHYLOGENETIC, simulated(), {"A": []}, "is empty"),
        (PHYLOGENETIC, [simulated()] * 2, {"A": TREES}, "data has 2 items"),
        (PHYLOGENETIC, simulated(), {"A": np.eye(12).tolist()}, "no labels"),
    ],
)
def test_what_cannot_be_pooled_is_refused(formula, data, data2, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        pf.Model(formula, data, data2=data2)


def test_a_pooled_model_says_so(pooled):
    assert "3 fits" in repr(pooled.model) and "3 fits" in pooled.model._repr_html_()
    with pytest.raises(pf.PhyloformulaError, match=r"parts\[0\]"):
        pooled.model.to_pymc()
    assert "sigma" in pooled.model.parts[2].to_pymc().named_vars


def test_fits_survive_pickling_and_copying(pooled):
    proper = pf.prior("normal(0, 1)")
    from_prior = pf.brm(PHYLOGENETIC, simulated(), prior=proper, data2={"A": TREES[0]}, sample_prior="only", **QUICK)
    for fit in (pooled, pooled.parts[1], from_prior):
        assert_same_draws(fit, pickle.loads(pickle.dumps(fit)))
        assert_same_draws(fit, copy.deepcopy(fit))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pf.brm("y ~ x", simulated(), chain=2), "'chains'"),
        (lambda: pf.brm("y ~ x", simulated(), priors=[]), "'prior'"),
        (lambda: pf.Model("y ~ x", simulated()).fit(iters=10), "'iter'"),
        (lambda: pf.Model("y ~ x", simulated(), seed=1), r"fit\(\)"),
    ],
)
def test_an_unknown_keyword_gets_the_nearest_name(call, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        call()


def test_a_file_of_trees_is_a_sample_and_another_package_s_tree_is_not(pooled, tmp_path):
    (tmp_path / "trees.nwk").write_text("\n".join(tree.to_newick() for tree in TREES))
    sample = pf.read_trees(tmp_path / "trees.nwk")
    assert_same_draws(pooled, pf.brm(PHYLOGENETIC, simulated(), data2={"A": sample}, **QUICK))
    several = dendropy.TreeList.get(path=tmp_path / "trees.nwk", schema="newick")
    for value, count in [
        (several, 3),
        (several[0], 1),
        (TREES[0].to_ete3(), 1),
        (io.StringIO(TREES[0].to_newick()), 1),
    ]:
        assert len(pf.Model(PHYLOGENETIC, simulated(), data2={"A": value}).parts) == count


def test_parts_hold_no_draws_of_their_own_and_forget_effects_that_are_too_many(monkeypatch):
    monkeypatch.setattr("phyloformula.pooling.draws.CACHED_NUMBERS", 0)
    fit = pf.brm(PHYLOGENETIC, simulated(), data2={"A": [random_tree(seed) for seed in range(3)]}, **QUICK)
    last = fit.parts[-1].sampled
    assert np.shares_memory(last.stored["sigma"], fit.sampled.stored["sigma"])
    assert np.shares_memory(last.statistics["energy"], fit.sampled.statistics["energy"])
    assert fit.ranef().equals(fit.ranef())
    assert sum(len(part.sampled.deferred._made) for part in fit.parts) == 1
