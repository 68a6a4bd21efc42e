import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula.bound_model import parts_of
from phyloformula.columns.frame import Frame
from phyloformula.design.plain import plain_design
from phyloformula.prediction.residual_prediction import at_new_rows
from tests.covariance.plain import PARAMETERS, evolved, not_a_tree
from tests.exactness import assert_gradient_is_right
from tests.support import AWKWARD_TREES, assert_same_posterior, outside_data

DATA = pd.DataFrame(
    {
        "sp": list("abcdef"),
        "y": [1.2, 2.9, -0.4, 0.3, 3.1, 2.2],
        "x": [0.5, 1.1, -1, 0.2, 0.9, -0.3],
        "s": [0.3, 0.0, 0.5, 0.1, 1.0, 0.2],
    }
).iloc[[3, 0, 5, 1, 4, 2]]
MATRICES = {name: pf.vcv(pf.read_tree(text)) for name, text in AWKWARD_TREES.items() if name != "zero sisters"}
MATRICES |= {"zero tip": pf.vcv(pf.read_tree("((a:0,b:1):1,(((c:0,d:1):1,e:0):1,f:1):1);")), "no tree": not_a_tree()}
UNEVEN = MATRICES["not ultrametric"]

# Intercept, slope, sigma2 and log-likelihood from phylolm 2.6, with its parameter held at the value in PARAMETERS.
PHYLOLM = {
    ("balanced", ""): (1.2740459940, 0.9439392029, 0.5810153253, -7.3977175622),
    ("balanced", "pagel"): (1.1990498411, 1.2458360058, 0.4499709819, -7.7767886690),
    ("balanced", "ou"): (1.2231408018, 1.0606739975, 1.1071301683, -7.0518824838),
    ("balanced", "eb"): (1.2896280441, 0.9118144669, 1.0450815141, -7.5495248282),
    ("not ultrametric", ""): (0.8077770581, 0.7685777852, 0.2488655727, -5.9750994528),
    ("not ultrametric", "pagel"): (0.7739061973, 1.0416571105, 0.2421777841, -6.7058287317),
    ("not ultrametric", "ou"): (1.0964490032, 1.1633944465, 0.9741469689, -6.9091971509),
    ("not ultrametric", "eb"): (0.9032850225, 0.7516833547, 0.4833888498, -5.6973826252),
}


def term(model):
    return f"fcor({model}(A), gr=sp)" if model else "fcor(A, gr=sp)"


def values_at(model, draws=1, **columns):
    table = {"b_Intercept": 1.0, "b_x": 0.5, "sigma": 0.8, "nu": 5.0, **dict(PARAMETERS.values()), **columns}
    return model.from_draws(pd.DataFrame(table, index=range(draws))).sampled.stored


def joint(design, values):
    state, likelihood = design.state(design.rows, values), design.likelihoods[0]
    return likelihood.log_density(likelihood.outcome(state), state).item()


def reference(data, A, model, has_se, family, sigma=0.8):
    """Return the joint log density of some of the rows, as a function of them."""
    A = A if isinstance(A, pd.DataFrame) else A.to_pandas()
    V = pd.DataFrame(evolved(model, A), A.index, A.index).loc[data.sp, data.sp].to_numpy()
    V = V * np.outer(sigma, sigma) + has_se * np.diag(data.s**2)
    residual = (data.y - 1 - 0.5 * data.x).to_numpy()

    def density(rows):
        shape = V[np.ix_(rows, rows)]
        frozen = (
            stats.multivariate_t(shape=shape, df=5) if family == "student" else stats.multivariate_normal(cov=shape)
        )
        return frozen.logpdf(residual[rows])

    return density, V, residual


def build(model, has_se, family, A, data=DATA):
    return pf.Model(f"y{' | se(s, sigma=TRUE)' * has_se} ~ x + {term(model)}", data, family, data2={"A": A})


@pytest.mark.parametrize(("tree", "model"), PHYLOLM)
def test_the_likelihood_is_phylolms(tree, model):
    intercept, slope, variance, expected = PHYLOLM[tree, model]
    built = build(model, False, "gaussian", MATRICES[tree])
    values = values_at(built, b_Intercept=intercept, b_x=slope, sigma=np.sqrt(variance))
    assert joint(built.design, values) == pytest.approx(expected, abs=1e-8)


CASES = [
    (name, model)
    for name in MATRICES
    for model in ["", *PARAMETERS]
    if (name != "no tree" or model in ("", "pagel")) and name != "tiny and huge"
]


@pytest.mark.filterwarnings("ignore:The data")
@pytest.mark.parametrize(("has_se", "family"), [(False, "gaussian"), (True, "gaussian"), (False, "student")])
@pytest.mark.parametrize(("name", "model"), CASES)
def test_joint_and_pointwise_equal_dense_algebra(name, model, has_se, family):
    built = build(model, has_se, family, MATRICES[name])
    density, rows = reference(DATA, MATRICES[name], model, has_se, family)[0], np.arange(6)
    expected = [density(rows) - density(np.delete(rows, row)) for row in rows]
    for design in (built.design, plain_design(built.design)):
        assert joint(design, values_at(built)) == pytest.approx(density(rows))
        state = design.state(design.rows, values_at(built, 2))
        np.testing.assert_allclose(design.likelihoods[0].pointwise(DATA.y.to_numpy(), state), [expected] * 2)


def test_tiny_branches_lose_no_precision():
    data = pd.DataFrame({"sp": ["a", "b"], "x": [0.0, 0.0], "y": [3.0, 3.0 + 2**-20]})
    A = pf.vcv(pf.read_tree(f"((a:{2**-40},b:{2**-40}):1);"))
    built = pf.Model("y ~ 1 + fcor(A, gr=sp)", data, data2={"A": A})
    expected = stats.norm.logpdf([2**-20, 2 + 2**-21], scale=[2**-19.5, np.sqrt(1 + 2**-41)]).sum()
    assert joint(built.design, values_at(built, sigma=1.0)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", ["not ultrametric", "no tree"])
def test_a_modelled_sigma_scales_each_row(name):
    built = pf.Model(pf.bf("y ~ x + fcor(A, gr=sp)", "sigma ~ 0 + x"), DATA, data2={"A": MATRICES[name]})
    density = reference(DATA, MATRICES[name], "", False, "gaussian", np.exp(0.3 * DATA.x))[0]
    assert joint(built.design, values_at(built, b_sigma_x=0.3)) == pytest.approx(density(np.arange(6)))


@pytest.mark.parametrize(
    ("name", "model", "has_se", "family"),
    [
        ("zero tip", "", False, "gaussian"),
        ("zero tip", "ou", True, "student"),
        ("zero tip", "pagel", False, "gaussian"),
        ("no tree", "pagel", False, "gaussian"),
        ("no tree", "pagel", True, "gaussian"),
    ],
)
def test_gradients(name, model, has_se, family):
    assert_gradient_is_right(build(model, has_se, family, MATRICES[name]))


@pytest.mark.parametrize("name", ["not ultrametric", "no tree"])
@pytest.mark.parametrize("has_se", [False, True])
def test_simulated_rows_have_the_covariance(name, has_se):
    built = build("pagel", has_se, "gaussian", MATRICES[name])
    state = built.design.state(built.design.rows, {key: value[0] for key, value in values_at(built).items()})
    rows = built.design.likelihoods[0].simulate(state, (20_000,), np.random.default_rng(0))
    V = reference(DATA, MATRICES[name], "pagel", has_se, "gaussian")[1]
    assert (np.abs(np.cov(rows.T) - V) < 0.04 * np.sqrt(np.outer(np.diag(V), np.diag(V)))).all()


def at_rows(built, new, draws):
    design, values = built.design, values_at(built, draws)
    rows = design.encode(Frame.whole(new))
    likelihood = at_new_rows(design.likelihoods[0], rows.observed, parts_of(built)[0].sources, True)
    return likelihood, likelihood.given_training(design.state(rows, values), design.state(design.rows, values))


@pytest.mark.parametrize(("has_se", "family"), [(False, "gaussian"), (True, "gaussian"), (False, "student")])
@pytest.mark.parametrize(("name", "model"), [("zero tip", ""), ("not ultrametric", "ou"), ("no tree", "")])
def test_new_species_are_conditioned_on_the_fitted_ones(name, model, has_se, family):
    built, draws = build(model, has_se, family, MATRICES[name], DATA[:4]), 3000
    density, V, residual = reference(DATA, MATRICES[name], model, has_se, family)
    likelihood, state = at_rows(built, DATA[4:], draws)
    expected = [density([0, 1, 2, 3, row]) - density([0, 1, 2, 3]) for row in (4, 5)]
    np.testing.assert_allclose(likelihood.pointwise(DATA.y[4:].to_numpy(), state)[0], expected)
    weights = np.linalg.solve(V[:4, :4], V[:4, 4:])
    mean, spread = 1 + 0.5 * DATA.x[4:].to_numpy() + residual[:4] @ weights, V[4:, 4:] - V[4:, :4] @ weights
    if family == "student":
        spread *= (5 + residual[:4] @ np.linalg.solve(V[:4, :4], residual[:4])) / (5 + 4 - 2)
    np.testing.assert_allclose(next(iter(state.linear.values()))[0], mean)
    white = (likelihood.simulate(state, (draws,), np.random.default_rng(0)) - mean) @ np.linalg.inv(
        np.linalg.cholesky(spread).T
    )
    np.testing.assert_allclose(white.T @ white / draws, np.eye(2), atol=0.12)


@pytest.mark.parametrize("family", ["gaussian", "student"])
@pytest.mark.parametrize("name", ["zero tip", "no tree"])
def test_a_fitted_species_in_new_data_keeps_its_residual(name, family):
    built = build("pagel", False, family, MATRICES[name])
    training, y = built.design.state(built.design.rows, values_at(built)), DATA.y.to_numpy()
    likelihood, state = at_rows(built, DATA[::-1], 1)
    expected = built.design.likelihoods[0].pointwise(y, training)
    np.testing.assert_allclose(likelihood.pointwise(y[::-1], state)[:, ::-1], expected)
    np.testing.assert_allclose(next(iter(state.linear.values()))[0], y[::-1])
    np.testing.assert_allclose(likelihood.simulate(state, (1,), np.random.default_rng(0))[0], y[::-1], atol=1e-6)


def test_without_gr_rows_go_by_the_index():
    built = pf.Model("y ~ x + fcor(A)", DATA.set_index("sp"), data2={"A": UNEVEN})
    density = reference(DATA, UNEVEN, "", False, "gaussian")[0]
    assert joint(built.design, values_at(built)) == pytest.approx(density(np.arange(6)))


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ fcor(A)", "gaussian", "gr = species"),
        ("y ~ fcor(A, gr=twice)", "gaussian", r"repeats 'a'.*gr\(twice, cov = A\)"),
        ("y ~ fcor(Z, gr=sp)", "gaussian", r"singular: 'a', 'b' have.*gr\(sp, cov = Z\)"),
        ("y ~ fcor(ou(Z), gr=sp)", "gaussian", "singular: 'a', 'b' have"),
        ("y ~ fcor(S, gr=sp)", "gaussian", "singular: 'a', 'b' have"),
        ("y | se(s + 1) ~ fcor(A, gr=sp)", "gaussian", "sigma = TRUE"),
        ("y | weights(s) ~ fcor(A, gr=sp)", "gaussian", r"weights\(\)"),
        ("exp(y) ~ fcor(A, gr=sp)", "lognormal", "gaussian or student"),
        ("y ~ x:fcor(A, gr=sp)", "gaussian", "term of its own"),
        ("y ~ fcor(A, gr=sp) + fcor(Z, gr=sp)", "gaussian", "one fcor"),
        ("bf(y ~ 1, sigma ~ fcor(A, gr=sp))", "gaussian", "relates residuals"),
        ("bf(y ~ fcor(A, gr=sp), nu ~ x)", "student", "one nu"),
    ],
)
def test_refusals(formula, family, message):
    S = not_a_tree().loc[list("aacdef"), list("aacdef")].set_axis(list("abcdef")).set_axis(list("abcdef"), axis=1)
    data2 = {"A": UNEVEN, "Z": pf.read_tree(AWKWARD_TREES["zero sisters"]), "S": S}
    with pytest.raises(pf.PhyloformulaError, match=message):
        pf.Model(formula, DATA.assign(twice=list("aabcde")), family, data2=data2)


def test_known_errors_let_a_species_repeat():
    data = DATA.assign(sp=list("aabcde"))
    built = build("", True, "gaussian", UNEVEN, data)
    density = reference(data, UNEVEN, "", True, "gaussian")[0]
    assert joint(built.design, values_at(built)) == pytest.approx(density(np.arange(6)))


# Means and standard deviations by quadrature: intercept, slope, sigma, lambda.
SPIRACLES = {
    ("S", "area (mm^2)", 0.67): [(-0.723, 0.094), (0.698, 0.072), (0.112, 0.036), (0.555, 0.240)],
    ("S", "depth (mm)", 0.33): [(-0.542, 0.063), (0.280, 0.050), (0.076, 0.025), (0.490, 0.259)],
    ("1", "area (mm^2)", 0.67): [(-1.182, 0.167), (0.762, 0.123), (0.203, 0.065), (0.487, 0.258)],
    ("6", "depth (mm)", 0.33): [(-0.365, 0.083), (0.403, 0.067), (0.100, 0.034), (0.474, 0.256)],
}


@pytest.mark.parametrize(("spiracle", "response", "isometry"), SPIRACLES)
def test_beetle_spiracles(spiracle, response, isometry):
    table = pd.read_csv(outside_data("spiracles", "20190322_supp_table_2.csv"))
    means = table[table.spiracle == spiracle].groupby("species", as_index=False)[["mass (g)", response]].mean()
    fit = pf.brm(
        f"log10(`{response}`) ~ 0 + Intercept + log10(`mass (g)`) + fcor(pagel(A), gr=species)",
        means,
        prior=[
            pf.prior(f"normal({isometry}, 0.3)"),
            pf.prior("normal(-1, 2)", coef="Intercept"),
            pf.prior("beta(1.4, 1.4)", "lambda"),
            pf.prior("normal(0, 1)", "sigma"),
        ],
        data2={"A": pf.vcv(pf.read_tree(outside_data("spiracles", "tree.nwk")))},
        seed=1,
    )
    summary = fit.summary()
    names = [*summary.filter(like="b_", axis=0).index, "sigma", "lambda"]
    expected = SPIRACLES[spiracle, response, isometry]
    assert_same_posterior(summary, {name: (*each, np.inf) for name, each in zip(names, expected, strict=True)})


def test_a_matrix_without_labels_goes_by_position():
    matrix, data = UNEVEN.to_pandas().loc[DATA.sp, DATA.sp].to_numpy(), DATA.assign(x=DATA.x.mask(DATA.sp == "f"))
    built = pf.Model("y ~ x + fcor(A)", data, data2={"A": matrix})
    density = reference(DATA, UNEVEN, "", False, "gaussian")[0]
    assert joint(built.design, values_at(built)) == pytest.approx(density([0, 1, 3, 4, 5]))
    with pytest.raises(pf.PhyloformulaError, match="a row for each"):
        pf.Model("y ~ x + fcor(A)", DATA, data2={"A": matrix[:4, :4]})
    with pytest.raises(pf.PhyloformulaError, match="no labels"):
        pf.Model("y ~ x + fcor(A, gr=sp)", DATA, data2={"A": matrix})
