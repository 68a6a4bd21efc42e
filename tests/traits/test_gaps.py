"""Missing values that are integrated out, and drawn afterwards, against SciPy and dense algebra."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula.design.gaps import draw_gaps, integrated_gaps, integrating_gaps
from phyloformula.design.propriety import require_posterior
from phyloformula.inference.sampling import prepare
from tests import exactness
from tests.terms.helpers import as_fit, data, model, random_values

SHARED = "(1|p|gr(phylo, cov = A))"
CHAIN = "bf(a | mi() ~ mi(b) * z + mi(c) + PHYLO) + bf(b | mi() ~ mi(c) + PHYLO) + bf(c | mi() ~ 1)"


@cache
def gappy(step=1):
    """The columns a, b and c lack a third of their values, and so do some of other kinds."""
    d, rng = data().iloc[::step].reset_index(drop=True), np.random.default_rng(1)
    sources = {
        "a": "y",
        "b": "y2",
        "c": "ynl",
        **{name: name for name in ("ybin", "yord", "ycat", "cnt", "k", "ypos0")},
    }
    return d.assign(**{name: d[source].mask(rng.random(len(d)) < 1 / 3) for name, source in sources.items()})


def without_gaps(design, seed=0):
    """Return the design that is sampled, and a point of its parameters and effects."""
    sampled = integrating_gaps(design)
    return sampled, random_values(sampled, seed)


def log_likelihood(design, values):
    state = design.state(design.rows, values)
    return sum(likelihood.log_density(likelihood.outcome(state), state) for likelihood in design.likelihoods)


def repeated(values, count):
    return {key: np.repeat(value[None], count, axis=0) for key, value in values.items()}


@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_correlated_residuals_keep_the_margin_of_what_a_row_has_and_fill_in_the_rest(family):
    d = gappy(4)
    formula = "bf(a | mi() + weights(wt) ~ 0, sigma ~ 0 + z) + bf(mvbind(b, c) | mi() + weights(wt) ~ 0)"
    design, values = without_gaps(model(formula, family, d=d).design)
    nu = values["nu"].item() if family == "student" else np.inf
    sd = np.column_stack(np.broadcast_arrays(np.exp(values["b_sigma_a"] * d.z), values["sigma_b"], values["sigma_c"]))
    covariances = sd[:, :, None] * (values["Lrescor"] @ values["Lrescor"].T) * sd[:, None]
    y, found = d[["a", "b", "c"]].to_numpy(), log_likelihood(design, values)
    drawn, filled = draw_gaps(design, repeated(values, 4000), 4000, np.random.default_rng(2)), np.tile(y, (4000, 1, 1))
    for column, name in enumerate("abc"):
        filled[:, np.isnan(y[:, column]), column] = drawn[f"Ymi_{name}"]
    for row, (covariance, seen) in enumerate(zip(covariances, ~np.isnan(y), strict=True)):
        own = covariance[np.ix_(seen, seen)]
        margin = stats.multivariate_t(shape=own, df=nu).logpdf(y[row, seen]) if seen.any() else 0
        assert found[row] == pytest.approx(d.wt[row] * margin)
        # The sum of the missing cells has a t distribution, which checks their covariances too.
        shared = covariance[np.ix_(seen, ~seen)].sum(axis=1)
        weights, distance = np.linalg.solve(own, shared), y[row, seen] @ np.linalg.solve(own, y[row, seen])
        variance = (
            (covariance[np.ix_(~seen, ~seen)].sum() - weights @ shared) * (1 + distance / nu) / (1 + seen.sum() / nu)
        )
        if not seen.all():
            expected = stats.t(nu + seen.sum(), weights @ y[row, seen], np.sqrt(variance))
            assert stats.kstest(filled[:, row, ~seen].sum(axis=1), expected.cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("a | mi()", "student"),
        ("a | mi() + trunc(lb = -9)", "gaussian"),
        ("ybin | mi()", "bernoulli"),
        ("yord | mi()", "cumulative"),
        ("ycat | mi()", "categorical"),
        ("cnt | mi() + weights(wt)", "negbinomial"),
        ("k | mi() + trials(n)", "beta_binomial"),
        ("ypos0 | mi()", "hurdle_gamma"),
    ],
)
def test_a_row_without_its_response_counts_for_nothing_in_any_family(response, family):
    d, name = gappy(), response.split()[0]
    built, is_seen = model(f"{response} ~ 1", family, d=d), d[name].notna().to_numpy()
    design, values = without_gaps(built.design)
    complete = model(f"{response} ~ 1", family, d=d[is_seen]).design
    found = log_likelihood(design, values)
    np.testing.assert_allclose(found[is_seen], log_likelihood(complete, values))
    assert built.nobs == len(d)
    assert not found[~is_seen].any()
    drawn = draw_gaps(design, repeated(values, 5), 5, np.random.default_rng(1))["Ymi"]
    assert np.isfinite(log_likelihood(built.design, repeated(values, 5) | {"Ymi": drawn})).all()


@pytest.mark.parametrize("rescor", ["FALSE", "TRUE"])
@pytest.mark.parametrize("formula", [CHAIN, CHAIN.replace("* z", "")])
def test_missing_predictors_are_integrated_and_drawn_as_the_complete_likelihood_says(formula, rescor):
    whole = model(f"{formula} + set_rescor({rescor})", d=gappy(6)).design
    design, values = without_gaps(whole)
    sizes = {imputation.key: len(imputation.rows) for imputation in integrated_gaps(design)}
    assert list(sizes) == ["Ymi_a", "Ymi_b", "Ymi_c"]

    def complete(cells):
        filled = dict(zip(sizes, np.split(cells, np.cumsum(list(sizes.values())), axis=-1), strict=False))
        return log_likelihood(whole, values | filled).sum(axis=-1)

    # It is quadratic, so these differences are exact.
    steps = np.eye(sum(sizes.values()))
    height, slope = complete(0 * steps[0]), (complete(steps) - complete(-steps)) / 2
    curvature = complete(steps)[:, None] + complete(steps) - complete(steps[:, None] + steps) - height
    mean = np.linalg.solve(curvature, slope)
    expected = complete(mean) - np.linalg.slogdet(curvature / (2 * np.pi))[1] / 2
    assert log_likelihood(design, values).sum() == pytest.approx(expected)
    drawn = draw_gaps(design, repeated(values, 4000), 4000, np.random.default_rng(1))
    white = (np.hstack([drawn[key] for key in sizes]) - mean) @ np.linalg.cholesky(curvature)
    np.testing.assert_allclose(white.T @ white / 4000, steps, atol=0.09)


@pytest.mark.parametrize(
    "formula",
    [
        "bf(y ~ I(mi(b)^2)) + bf(b | mi() ~ 1)",
        "bf(y ~ 1, sigma ~ mi(b)) + bf(b | mi() ~ 1)",
        "bf(ybin ~ mi(b), family = bernoulli) + bf(b | mi() ~ 1)",
        "bf(y ~ mi(b)) + bf(b | mi() ~ 1, family = student)",
        "bf(y ~ mi(b)) + bf(b | mi(sei) ~ 1)",
        "bf(y ~ 1) + bf(b | mi() ~ ar(time, g))",
    ],
)
def test_missing_values_that_are_not_gaussian_given_the_rest_are_sampled(formula):
    assert not integrated_gaps(integrating_gaps(model(formula + " + set_rescor(FALSE)", d=gappy()).design))


def test_of_two_missing_predictors_in_a_product_one_is_integrated():
    built = model("bf(y ~ mi(b) * mi(c)) + bf(mvbind(b, c) | mi() ~ 1) + set_rescor(FALSE)", d=gappy())
    assert [imputation.key for imputation in integrated_gaps(integrating_gaps(built.design))] == ["Ymi_b"]


@pytest.mark.parametrize(
    ("formula", "step"),
    [
        (f"mvbind(a, b, c) | mi() ~ x + {SHARED}", 3),
        (f"mvbind(y, y2, ynl) ~ {SHARED}", 2),
        pytest.param(
            "bf(mvbind(a, b) | mi() ~ (x|p|gr(phylo, cov = ou(A)))) + set_rescor(FALSE)", 4, marks=pytest.mark.long
        ),
        pytest.param(
            f"bf(a | mi() ~ {SHARED} + (1|q|species), sigma ~ z) + bf(b | mi() ~ {SHARED} + (1|q|species))",
            4,
            marks=pytest.mark.long,
        ),
        pytest.param(f"{CHAIN} + set_rescor(FALSE)", 4, marks=pytest.mark.long),
    ],
)
def test_only_the_parameters_are_sampled_and_they_have_the_plain_models_density(formula, step):
    built = model(formula, d=gappy(step))
    target, fields, _ = prepare(built.design, "auto")
    assert [field.role for field in fields] == ["integrated"]
    assert not target.has_latents
    exactness.assert_same_density(built)
    exactness.assert_gradient_is_right(built)


@cache
def mixed_fit():
    formula = f"bf(a | mi() ~ {SHARED}) + bf(ybin | mi() ~ {SHARED}, family = bernoulli) + bf(b | mi() ~ PHYLO)"
    return model(formula, d=gappy(3).rename(index="row{}".format)).fit(iter=200, chains=2, seed=1, cores=1)


@pytest.mark.filterwarnings("ignore")
def test_the_drawn_values_stay_with_a_fit_and_its_effects(tmp_path):
    fit = mixed_fit()
    fit.save(tmp_path / "gaps.pf")
    assert set(fit.draws("Ymi_ybin").iloc[:, :-3].stack()) == {0, 1}
    for copy in (pf.load(tmp_path / "gaps.pf"), pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(copy.draws(), fit.draws())


@pytest.mark.filterwarnings("ignore")
def test_impute_has_a_row_for_each_missing_cell_under_the_datas_index():
    fit, d = mixed_fit(), gappy(3).rename(index="row{}".format)
    table, is_missing = fit.impute(), d[["a", "ybin", "b"]].isna().stack()
    assert set(table.index) == set(is_missing.index[is_missing])
    row = np.flatnonzero(d.ybin.isna())[2]
    assert table.loc[(f"row{row}", "ybin"), "Estimate"] == pytest.approx(
        fit.draws(f"Ymi_ybin[{row + 1}]").iloc[:, 0].mean()
    )
    assert fit.impute(summary=False).shape == (200, len(table))


def test_impute_reaches_the_trees_species_without_rows_and_gives_categories_their_probabilities():
    d = gappy().query("phylo not in ['sp01', 'sp02']")
    built = model("bf(a | mi() ~ PHYLO + (1|species)) + bf(ycat | mi() ~ 1, family = categorical)", d=d)
    values = random_values(built.design) | {"Ymi_ycat": np.full(d.ycat.isna().sum(), 2.0)}
    fit = as_fit(built, values, 50)
    table = fit.impute(new_species=True, seed=1)
    assert set(table.index) - set(fit.impute().index) == {(tip, y) for tip in ("sp01", "sp02") for y in ("a", "ycat")}
    new = pd.DataFrame({"phylo": ["sp01", "sp02"], "species": ["sp01", "sp02"]})
    expected = fit.posterior_predict(new, seed=1)[0, :, 1, 0].mean().item()
    assert fit.impute(new.set_index("phylo", drop=False), seed=1).Estimate["sp02", "a"] == pytest.approx(expected)
    own = fit.impute().xs("ycat", level="variable")
    assert own.Estimate.isna().all()
    assert (own.filter(like="P(Y").to_numpy() == [0, 1, 0]).all()
    with pytest.raises(pf.PhyloformulaError, match="only a fit can learn from"):
        fit.impute(new.assign(a=1.0))
    with pytest.raises(pf.PhyloformulaError, match="lacks 'x'"):
        as_fit(built := model("a | mi() ~ x + PHYLO", d=d), random_values(built.design)).impute(True)
    with pytest.raises(pf.PhyloformulaError, match="No response is marked"):
        as_fit(built := model("y ~ 1"), random_values(built.design)).impute()


def test_traits_that_are_never_seen_together_need_a_chosen_prior_for_their_residual_correlation():
    d = gappy().assign(b=lambda d: d.b.where(d.a.isna()))
    with pytest.warns(pf.PhyloformulaWarning, match="No row has both a and b"):
        default = model("mvbind(a, b, c) | mi() ~ 1", d=d)
        chosen = model("mvbind(a, b, c) | mi() ~ 1", prior=pf.prior("lkj(1)", "rescor"), d=d)
    with pytest.raises(pf.PhyloformulaError, match="It is the prior's"):
        default.fit()
    require_posterior(chosen.design)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("mvbind(a, nothing) | mi() ~ 1", "gaussian", "nothing is missing in every row"),
        ("bf(y ~ mi(ybin)) + bf(ybin | mi() ~ 1, family = bernoulli)", "gaussian", "needs a continuous family"),
        ("cnt | mi(sei) ~ 1", "poisson", "cannot have a measurement error"),
        ("cbind(c1, c2, c3) | trials(n) + mi() ~ 1", "multinomial", "cannot be used"),
        ("a | mi() ~ is.na(a)", "gaussian", "collinear"),
    ],
)
def test_gaps_that_cannot_be_filled_are_refused(formula, family, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        model(formula, family, d=gappy().assign(nothing=np.nan)).fit()
