"""New species are drawn from the conditional distribution that dense algebra gives."""

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from tests.prediction.helpers import assert_normal, flat, pooled, repeated_draw
from tests.support import AWKWARD_TREES

FITTED, NEW = ["a", "c", "e"], ["b", "d", "f"]
DATA = pd.DataFrame({"sp": FITTED * 2, "x": [0.0, 1, 2, 3, 4, 6], "y": [1.0, 3, 2, 5, 4, 4]}).assign(
    name=lambda d: d.sp
)
TREE = AWKWARD_TREES["balanced"]
BASE = {"b_Intercept": 1.0, "sigma": 0.5, "sd_sp__Intercept": 2.0}


def conditional(matrix, known):
    weights = matrix.loc[NEW, FITTED].to_numpy() @ np.linalg.pinv(matrix.loc[FITTED, FITTED].to_numpy(), rcond=1e-13)
    return weights @ known, matrix.loc[NEW, NEW].to_numpy() - weights @ matrix.loc[FITTED, NEW].to_numpy()


def effects(values, coef="Intercept", group="sp"):
    return np.array([values[f"r_{group}[{level},{coef}]"] for level in FITTED])


def intercept_fit(covariance, count=4000):
    return repeated_draw(pf.Model("y ~ 1 + (1|gr(sp, cov=A))", DATA, data2={"A": covariance}), BASE, count)


@pytest.mark.parametrize("corr", [False, True])
@pytest.mark.parametrize("name", AWKWARD_TREES)
def test_trees(name, corr):
    covariance = pf.vcv(pf.read_tree(AWKWARD_TREES[name]), corr=corr)
    fit, values = intercept_fit(covariance)
    draws = flat(fit.posterior_epred(pd.DataFrame({"sp": [*NEW, "a", "b"]}), seed=1))
    mean, spread = conditional(covariance.to_pandas(), effects(values))
    assert_normal(draws[:, :3], 1 + mean, 4 * spread)
    np.testing.assert_allclose(draws[:, 3], 1 + effects(values)[0])
    np.testing.assert_array_equal(draws[:, 4], draws[:, 0])


def test_a_matrix_that_is_no_tree():
    root = np.random.default_rng(0).normal(size=(6, 5))
    matrix = pd.DataFrame(root @ root.T, index=list("abcdef"), columns=list("abcdef"))
    fit, values = intercept_fit(matrix)
    mean, spread = conditional(matrix, effects(values))
    assert_normal(flat(fit.posterior_epred(pd.DataFrame({"sp": NEW}), seed=1)), 1 + mean, 4 * spread)


def test_correlated_slopes_and_a_species_effect():
    covariance = pf.vcv(pf.read_tree(TREE))
    model = pf.Model("y ~ 1 + (x|gr(sp, cov=A)) + (1|name)", DATA, data2={"A": covariance})
    given = BASE | {"sd_sp__x": 0.5, "cor_sp__Intercept__x": -0.7, "sd_name__Intercept": 0.8}
    fit, values = repeated_draw(model, given, 4000)
    x = np.array([1.0, 3, -2])
    draws = flat(fit.posterior_epred(pd.DataFrame({"sp": NEW, "name": NEW, "x": x}), seed=1))
    intercepts, spread = conditional(covariance.to_pandas(), effects(values))
    slopes, _ = conditional(covariance.to_pandas(), effects(values, "x"))
    loadings = np.column_stack([np.ones(3), x])
    among = loadings @ np.array([[4, -0.7], [-0.7, 0.25]]) @ loadings.T
    assert_normal(draws, 1 + intercepts + slopes * x, among * spread + 0.64 * np.eye(3))

    with pytest.raises(pf.PhyloformulaError, match=r"'typo'.*allow_new_levels"):
        fit.posterior_epred(pd.DataFrame({"sp": ["a"], "name": ["typo"], "x": [0]}))
    respelled = flat(fit.posterior_epred(pd.DataFrame({"sp": list("aAbB"), "name": list("aAbB"), "x": 1}), ndraws=5))
    np.testing.assert_array_equal(respelled[:, [0, 2]], respelled[:, [1, 3]])


def test_a_larger_tree_at_prediction_time():
    whole = pf.vcv(pf.read_tree(TREE))
    fit, values = intercept_fit(whole.to_pandas().loc[FITTED, FITTED])
    new = pd.DataFrame({"sp": NEW})
    with pytest.raises(pf.PhyloformulaError, match="larger tree"):
        fit.posterior_epred(new)
    mean, spread = conditional(whole.to_pandas(), effects(values))
    assert_normal(flat(fit.posterior_epred(new, data2={"A": whole}, seed=1)), 1 + mean, 4 * spread)
    other = pf.vcv(pf.read_tree(AWKWARD_TREES["ladder"]))
    for rows in (new, DATA):
        with pytest.raises(pf.PhyloformulaError, match="covariance"):
            fit.posterior_epred(rows, data2={"A": other})
    with pytest.raises(pf.PhyloformulaError, match="no 'B'"):
        fit.posterior_epred(new, data2={"B": whole})


def test_levels_that_no_tree_places():
    fit, values = intercept_fit(pf.vcv(pf.read_tree(TREE)))
    new = pd.DataFrame({"sp": ["x", "y"]})
    assert_normal(flat(fit.posterior_epred(new, allow_new_levels=True, seed=1)), [1, 1], 8 * np.eye(2))
    for how, distinct in {"uncertainty": 3, "old_levels": 1}.items():
        draws = flat(fit.posterior_epred(new, allow_new_levels=True, sample_new_levels=how, seed=1))
        assert len(set(draws[:, 0])) == distinct
        assert set(draws[:, 0]) <= set(1 + effects(values))


def test_one_seed_gives_the_same_species_in_every_method():
    fit, _ = intercept_fit(pf.vcv(pf.read_tree(TREE)))
    new = pd.DataFrame({"sp": NEW})
    noise = flat(fit.posterior_predict(new, seed=3) - fit.posterior_epred(new, seed=3))
    assert_normal(noise, np.zeros(3), 0.25 * np.eye(3))


def test_a_pooled_fit_takes_a_larger_matrix_for_each_part():
    matrices = [pf.vcv(pf.read_tree(AWKWARD_TREES[name])).to_pandas() for name in ("balanced", "ladder")]
    model = pf.Model("y ~ 1 + (1|gr(sp, cov=A))", DATA, data2={"A": [each.loc[FITTED, FITTED] for each in matrices]})
    fit, new = pooled(model, BASE, 4000), pd.DataFrame({"sp": NEW})
    draws = fit.posterior_epred(new, data2={"A": matrices}, seed=1).to_numpy()
    for part, matrix, own in zip(fit.parts, matrices, draws, strict=True):
        mean, spread = conditional(matrix, effects(part.draws().iloc[0]))
        assert_normal(own, 1 + mean, 4 * spread)
    with pytest.raises(pf.PhyloformulaError, match="has 1 items, but the fit has 2"):
        fit.posterior_epred(new, data2={"A": matrices[:1]})


def test_old_levels_are_the_same_in_every_part():
    fit = pooled(pf.Model("y ~ 1 + (1|sp)", [DATA] * 6), BASE, 1)
    draws = fit.posterior_epred(
        pd.DataFrame({"sp": NEW}), allow_new_levels=True, sample_new_levels="old_levels", seed=1
    )
    assert not np.ptp(flat(draws), axis=0).any()
