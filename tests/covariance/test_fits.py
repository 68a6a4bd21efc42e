"""The structures together with the rest of the package."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula.trees.tree import Tree
from tests.covariance.plain import evolved
from tests.exactness import pymc_logp

BIRDS, TREE = pf.datasets.load("shorebird"), pf.datasets.load_tree("shorebird")
BIRDS = BIRDS.assign(y=np.log(BIRDS["Egg.Mass"]), x=np.log(BIRDS["M.Mass"]), z=np.log(BIRDS["F.Mass"]))


def test_pgls_predicts_new_species_and_survives_saving(tmp_path):
    fit = pf.brm("y ~ x + fcor(pagel(A), gr=Species)", BIRDS[:60], data2={"A": pf.vcv(TREE)}, seed=1)
    fit.save(tmp_path / "fit.nc")
    draw = fit.draws().iloc[0]
    V = evolved("pagel", pf.vcv(TREE).to_pandas().loc[BIRDS.Species, BIRDS.Species], draw["lambda"])
    mu = draw["b_Intercept"] + draw["b_x"] * BIRDS.x.to_numpy()
    expected = mu[60:] + V[60:, :60] @ np.linalg.solve(V[:60, :60], BIRDS.y[:60] - mu[:60])
    for each in (fit, pf.load(tmp_path / "fit.nc")):
        np.testing.assert_allclose(each.posterior_epred(newdata=BIRDS[60:])[0, 0], expected)
    np.testing.assert_allclose(fit.log_lik(newdata=BIRDS[:5], ndraws=3), fit.log_lik(ndraws=3)[..., :5])
    unrelated = fit.posterior_predict(newdata=pd.DataFrame({"x": [4.0, 4.0]}), re_formula="NA", seed=1)
    assert abs(np.corrcoef(unrelated.to_numpy().reshape(-1, 2).T)[0, 1]) < 0.5


def test_to_pymc_has_the_dense_likelihood():
    prior = [pf.prior("", "Intercept"), pf.prior("constant(0.1)", "sigma"), pf.prior("constant(0.03)", "alpha")]
    model = pf.Model("y ~ fcor(ou(A), gr=Species)", BIRDS, prior=prior, data2={"A": pf.vcv(TREE)}).to_pymc()
    V = 0.01 * evolved("ou", pf.vcv(TREE).to_pandas().loc[BIRDS.Species, BIRDS.Species], 0.03)
    point = {each.name: np.full(each.type.shape, 2.5) for each in model.value_vars}
    assert pymc_logp(model, point) == pytest.approx(stats.multivariate_normal(cov=V).logpdf(BIRDS.y - 2.5))


@pytest.mark.filterwarnings("ignore:The data")
@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("mvbind(y, z) ~ (1|gr(Species, cov=ou(A)))", ["alpha_Species__y_Intercept", "alpha_Species__z_Intercept"]),
        ("mvbind(y, z) ~ (1|p|gr(Species, cov=ou(A)))", ["alpha_Species"]),
        ("mvbind(y, z) ~ fcor(ou(A), gr=Species)", ["alpha_y", "alpha_z"]),
    ],
)
def test_each_term_has_its_own_parameter(formula, names):
    parameters = pf.Model(formula, BIRDS, data2={"A": TREE}).design.parameters
    assert [each.key for each in parameters if "alpha" in each.key] == names


def test_rescor_is_not_combined_with_fcor():
    with pytest.raises(pf.PhyloformulaError, match="rescor"):
        pf.Model("bf(mvbind(y, z) ~ fcor(A, gr=Species)) + set_rescor(TRUE)", BIRDS, data2={"A": TREE})


@pytest.mark.parametrize(
    ("term", "tips"), [("(1|gr(sp, cov=A))", 16_000), ("(1|gr(sp, cov=ou(A)))", 3_500), ("fcor(A, gr=sp)", 16_000)]
)
@pytest.mark.filterwarnings("ignore:The data")
def test_the_dense_form_of_a_large_tree_is_refused(term, tips):
    labels = [f"t{i}" for i in range(tips)]
    tree = Tree.from_parents([-1] + [0] * tips, np.ones(tips + 1), ["", *labels])
    model = pf.Model(f"y ~ {term}", pd.DataFrame({"sp": labels, "y": np.arange(tips)}), data2={"A": tree})
    for ask in (model.to_pymc, lambda: model.fit(method="cholesky")):
        with pytest.raises(pf.PhyloformulaError, match='method="auto"'):
            ask()


def test_a_new_place_takes_after_its_neighbours():
    rng = np.random.default_rng(1)
    sites = pd.DataFrame({"site": range(80), "lon": rng.uniform(0, 30, 80), "lat": rng.uniform(-10, 10, 80)})
    sites["y"] = np.sin(sites.lon / 4) + np.cos(sites.lat / 3) + rng.normal(0, 0.2, 80)
    fit = pf.brm("y ~ (1|gr(site, cov=matern(lon, lat)))", sites[:70], seed=1)
    predicted = fit.posterior_epred(newdata=sites[70:], seed=1).mean(["chain", "draw"])
    assert np.std(predicted - sites.y[70:].to_numpy()) < 0.5 * np.std(sites.y[70:])
