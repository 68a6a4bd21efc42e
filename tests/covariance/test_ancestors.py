import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from tests.covariance.plain import FORMS, PARAMETERS, evolved
from tests.support import AWKWARD_TREES

DATA = pd.DataFrame({"sp": list("abcdef"), "y": [1.2, 2.9, -0.4, 0.3, 3.1, 2.2], "x": [0.5, 1.1, -1, 0.2, 0.9, -0.3]})
TREE = pf.read_tree(AWKWARD_TREES["not ultrametric"])
DRAWS = 4000
# phytools::fastAnc(tree, y, vars = TRUE)
FAST_ANC_STATES = [1.06192471, 1.22355536, 0.99727245, 0.37184947, 2.20591919]
FAST_ANC_VARIANCES = [0.22769894, 0.05285010, 0.25155941, 0.13034820, 0.00570987]


def assert_moments(states, mean, variance):
    assert (np.abs(states["Estimate"] - mean) <= 4.5 * np.sqrt(np.abs(variance) / DRAWS) + 1e-7).all()
    np.testing.assert_allclose(states["Est.Error"] ** 2, variance, rtol=0.1, atol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ fcor(A, gr=sp)", "y | se(1e-5) ~ (1|gr(sp, cov=A))"])
def test_states_are_fast_ancs(formula):
    inverse = np.linalg.inv(np.asarray(pf.vcv(TREE)))
    residual = DATA.y - inverse.sum(axis=0) @ DATA.y / inverse.sum()
    sd = np.sqrt(residual @ inverse @ residual / 5)
    prior = [pf.prior("", "Intercept"), pf.prior(f"constant({sd})", "sigma" if "fcor" in formula else "sd")]
    states = pf.brm(formula, DATA, prior=prior, data2={"A": pf.vcv(TREE)}, seed=1, iter=5000).ancestral_states()
    assert_moments(states, FAST_ANC_STATES, FAST_ANC_VARIANCES)
    assert states.index.tolist() == [0, 1, 4, 5, 8]
    assert states.loc[4, ["depth", "tips", "first_tip", "last_tip"]].tolist() == [0.2, 4, "c", "f"]


def dense_conditional(tree, model, unit, nodes, known, noise=0.0):
    """Return the nodes' means and variances given the tips in DATA, under a unit rate."""
    paths = np.eye(len(tree.parent))
    for node in range(1, len(paths)):
        paths[node] += paths[tree.parent[node]]
    C = unit * paths[:, 1:] * tree.length[1:] @ paths[:, 1:].T
    V, tips = evolved(model, C), [tree.labels.index(each) for each in DATA.sp]
    if model == "pagel":
        V[nodes, nodes] *= PARAMETERS[model][1]
    weights = np.linalg.pinv(V[np.ix_(tips, tips)] + noise * np.eye(6)) @ V[np.ix_(tips, nodes)]
    return known @ weights, np.diag(V[np.ix_(nodes, nodes)] - V[np.ix_(nodes, tips)] @ weights)


def fit_at(model, **columns):
    return model.from_draws(pd.DataFrame(columns, index=range(DRAWS)))


@pytest.mark.parametrize("model", ["", *PARAMETERS])
@pytest.mark.parametrize("form", ["raw", "bare"])
@pytest.mark.parametrize("name", ["not ultrametric", "extra tips", "stem and singletons", "zero inner branches"])
@pytest.mark.filterwarnings("ignore:The data")
def test_states_equal_dense_algebra(name, form, model):
    tree, cov = pf.read_tree(AWKWARD_TREES[name]), f"{model}(A)" if model else "A"
    unit, data2 = 1 if form == "raw" else 1 / tree.depth[tree.tips].mean(), {"A": FORMS[form](tree)}
    shared = {"b_Intercept": 1.0, "b_x": 0.5, "sigma": 0.8}
    shared |= {key + end: value for key, value in PARAMETERS.values() for end in ("", "_sp")}
    residual, centre = (DATA.y - 1 - 0.5 * DATA.x).to_numpy(), 1 + 0.5 * DATA.x.mean()
    effects = {f"r_sp[{sp},Intercept]": value for sp, value in zip(DATA.sp, residual, strict=True)}
    for formula, noise in (
        (f"y ~ x + (1|gr(sp, cov={cov}))", 0),
        (f"y | se(0.4, TRUE) ~ x + fcor({cov}, gr=sp)", 0.25),
    ):
        fit = fit_at(pf.Model(formula, DATA, data2=data2), **shared, **effects, sd_sp__Intercept=0.8)
        states = fit.ancestral_states()
        mean, variance = dense_conditional(tree, model, unit, states.index, residual, noise)
        assert_moments(states, centre + mean, 0.64 * variance)


def test_a_slope_has_a_history_and_a_link_can_be_undone():
    model = pf.Model("y > 1 ~ x + (x|gr(sp, cov=A))", DATA, "bernoulli", data2={"A": pf.vcv(TREE)})
    effects = {
        f"r_sp[{row.sp},{coef}]": value
        for row in DATA.itertuples()
        for coef, value in (("Intercept", row.y), ("x", row.x))
    }
    fit = fit_at(
        model, b_Intercept=1.0, b_x=0.5, sd_sp__Intercept=2.0, sd_sp__x=0.3, cor_sp__Intercept__x=0.5, **effects
    )
    slopes = fit.ancestral_states(coef="x")
    mean, variance = dense_conditional(TREE, "", 1, slopes.index, DATA.x.to_numpy())
    assert_moments(slopes, 0.5 + mean, 0.09 * variance)
    logits = fit.ancestral_states(summary=False)
    np.testing.assert_allclose(fit.ancestral_states(summary=False, transform=True), 1 / (1 + np.exp(-logits)))


def test_pooled_trees_are_joined_by_clade():
    trees = [TREE, pf.read_tree("(((f:0.01,e:1):4,(d:0.3,c:2):1):0.2,(b:3,a:0.1):0.5);")]
    settings = {"seed": 1, "prior": pf.prior("constant(0.5)", "sigma")}
    pooled = pf.brm("y ~ fcor(A, gr=sp)", DATA, data2={"A": trees}, **settings).ancestral_states()
    single = pf.brm("y ~ fcor(A, gr=sp)", DATA, data2={"A": TREE}, **settings).ancestral_states()
    np.testing.assert_allclose(pooled[["Estimate", "Est.Error"]], single[["Estimate", "Est.Error"]], atol=0.03)


@pytest.mark.parametrize(
    ("formula", "A", "options", "message"),
    [
        ("y ~ x", TREE, {}, "need a term"),
        ("y ~ fcor(A, gr=sp)", FORMS["corr matrix"](TREE), {}, "Refit with the tree"),
        ("y ~ fcor(A, gr=sp)", TREE, {"group": "sp"}, "fcor"),
        ("y ~ fcor(A, gr=sp)", TREE, {"coef": "x"}, "No coefficient 'x'"),
    ],
)
def test_refusals(formula, A, options, message):
    fit = fit_at(pf.Model(formula, DATA, data2={"A": A}), b_Intercept=0.0, b_x=0.0, sigma=1.0)
    with pytest.raises(pf.PhyloformulaError, match=message):
        fit.ancestral_states(**options)
