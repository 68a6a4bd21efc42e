"""Correlated residuals, non-linear formulas, missing values and autoregression, against SciPy and dense algebra."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from phyloformula.priors.parameter import Naming
from tests.terms.helpers import as_fit, assert_same_density, data, model, random_values

THREE = (
    "bf(y | se(sei, sigma = TRUE) + weights(wt) ~ x) + bf(y2 | weights(wt) ~ 1, sigma ~ z) + bf(ynl | weights(wt) ~ 1)"
)


def moments_of_three(values):
    d = data()
    means = values["b_y_Intercept"] + values["b_y"] * d.x, values["Intercept_y2"], values["Intercept_ynl"]
    sigma2 = np.exp(values["b_sigma_y2_Intercept"] + values["b_sigma_y2"] * d.z)
    sd = np.column_stack(np.broadcast_arrays(np.hypot(values["sigma_y"], d.sei), sigma2, values["sigma_ynl"]))
    correlations = values["Lrescor"] @ values["Lrescor"].T
    return np.column_stack(np.broadcast_arrays(*means)), sd[:, :, None] * correlations * sd[:, None]


@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_correlated_residuals_have_the_multivariate_density_and_its_margins(family):
    built, d = model(THREE, family), data()
    values = random_values(built.design)
    (mean, covariance), y, fit = moments_of_three(values), d[["y", "y2", "ynl"]].to_numpy(), as_fit(built, values)
    nu = values["nu"].item() if family == "student" else np.inf
    joint = [stats.multivariate_t(m, c, df=nu).logpdf(row) for row, m, c in zip(y, mean, covariance, strict=True)]
    np.testing.assert_allclose(fit.log_lik()[0, 0], d.wt * joint)
    margin = stats.t.logpdf(d.y2, nu, mean[:, 1], np.sqrt(covariance[:, 1, 1]))
    np.testing.assert_allclose(fit.log_lik(resp="y2")[0, 0], d.wt * margin)
    errors = as_fit(built, values, 1000).posterior_predict(seed=1).to_numpy()[0] - mean
    white = np.linalg.solve(np.linalg.cholesky(covariance), errors[..., None]).reshape(-1, 3)
    np.testing.assert_allclose(np.cov(white.T), np.eye(3) / (1 - 2 / nu), atol=0.03)


@pytest.mark.parametrize(
    ("formula", "targets"),
    [
        (THREE, {"y", "y2", "ynl"}),
        ("bf(y ~ a + exp(b) * x, a ~ PHYLO, b ~ (1|g), nl = TRUE)", {"a"}),
        ("bf(y ~ (a - b * island * x) / exp(c), a + b ~ PHYLO, c ~ 1, nl = TRUE)", {"a", "b"}),
        ("bf(y ~ a * b, a ~ (1|g), b ~ PHYLO, nl = TRUE)", {"b"}),
        ("bf(y ~ 2 * c, nl = TRUE) + nlf(c ~ a * island) + lf(a ~ PHYLO)", {"a"}),
        ("bf(y ~ a * island, a ~ PHYLO, nl = TRUE) + bf(y2 ~ 1)", None),
        ("bf(y ~ PHYLO) + bf(ym | mi() ~ 1)", {"y", "ym"}),
        ("bf(y ~ exp(a), a ~ PHYLO, nl = TRUE)", None),
        ("bf(y ~ a, a ~ PHYLO, nl = TRUE) + nlf(sigma ~ a / 10)", None),
        ("y ~ ar(time, g) + PHYLO", None),
    ],
)
def test_a_normal_form_is_exact_or_absent(formula, targets):
    design, rng = model(formula).design, np.random.default_rng(1)
    (likelihood,), state = design.likelihoods, design.state(design.rows, random_values(design))
    form = likelihood.normal_form(state)
    assert (form and {naming.prefix for naming in form.target}) == targets
    gaps = []
    for _ in range(3 if form else 0):
        linear = {naming: rng.normal(size=120) for naming in form.target}
        moved = state._replace(linear={**state.linear, **linear})
        away = {naming: form.target[naming] - linear[naming] for naming in linear}
        square = sum(away[one] * weight * away[other] for (one, other), weight in form.precision.items())
        gaps.append(likelihood.pointwise(likelihood.outcome(moved), moved) + square / 2)
        np.testing.assert_allclose(gaps[-1], gaps[0], atol=1e-9)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("inv_logit(a) * square(x) - 1/3", lambda a, d: special.expit(a) * d.x**2 - 1 / 3),
        ("-a^2 + pow(w, a) + Phi(x)", lambda a, d: -(a**2) + d.w**a + stats.norm.cdf(d.x)),
        ("step(x - a) * fmax(a, z) + (f == 'water')", lambda a, d: (d.x >= a) * np.maximum(a, d.z) + (d.f == "water")),
        ("ifelse(x > a, a, region)", lambda a, d: np.where(d.x > a, a, d.region == "south")),
        ("x + z + a * scale(w) + pi()", lambda a, d: d.x + d.z + a * (d.w - d.w.mean()) / d.w.std() + np.pi),
    ],
)
def test_nonlinear_formulas_compute_what_they_say_on_old_and_new_rows(text, expected):
    built, d = model(f"bf(y ~ {text}, a ~ 1, nl = TRUE)"), data()
    values = random_values(built.design)
    fit, mean = as_fit(built, values, 2), np.asarray(expected(values["b_a"].item(), d))
    np.testing.assert_allclose(fit.posterior_epred()[0, 1], mean)
    np.testing.assert_allclose(fit.posterior_epred(newdata=d.iloc[[7, 2]])[0, 1], mean[[7, 2]])


def test_nonlinear_parameters_start_at_their_priors():
    built = model("bf(y ~ x / a, a ~ 1, nl = TRUE)", prior="prior(normal(500, 20), nlpar = a)")
    assert next(each.guess for each in built.design.parameters if each.key == "b_a") == pytest.approx(500)


@pytest.mark.parametrize(
    ("left", "family"),
    [
        ("ypos | mi(sei)", "student"),
        ("ypos | mi(sei)", "lognormal"),
        ("ypos | mi(sei) + trunc(ub = 99)", "gaussian"),
        ("yprop | mi(sei)", "Beta"),
    ],
)
def test_true_values_have_only_the_density_of_their_measurements(left, family):
    d = data().head(12).assign(ypos=lambda d: d.ypos.mask(d.index < 3), yprop=lambda d: d.yprop.mask(d.index < 3))
    built, y = model(f"{left} ~ x", family, d=d), d[left.split()[0]]
    assert_same_density(built, "zYl", ["Yl"], lambda values: np.nansum(stats.norm.logpdf(y, values["Yl"], d.sei)))


@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_the_log_likelihood_of_a_measurement_integrates_over_its_true_value(family):
    built, d = model("ym | mi(sei) ~ 1", family), data()
    values = random_values(built.design)
    found = as_fit(built, values).log_lik().to_numpy()[0, 0]
    true = stats.t(values.get("nu", np.array([np.inf])).item(), values["Intercept"].item(), values["sigma"].item())
    area = integrate.quad(lambda t: true.pdf(t) * stats.norm.pdf(d.ym[2], t, d.sei[2]), -9, 9, points=[d.ym[2]])[0]
    assert found[2] == pytest.approx(np.log(area), abs=1e-6)
    assert (np.isnan(found) == d.ym.isna()).all()


def test_correlated_measurements_add_their_errors_to_the_diagonal():
    built, d = model("bf(y | mi(sei) ~ 1) + bf(y2 ~ 1)"), data()
    values = random_values(built.design)
    root = np.concatenate([values["sigma_y"], values["sigma_y2"]])[:, None] * values["Lrescor"]
    mean = np.concatenate([values["Intercept_y"], values["Intercept_y2"]])
    expected = stats.multivariate_normal.logpdf([d.y[4], d.y2[4]], mean, root @ root.T + np.diag([d.sei[4] ** 2, 0]))
    assert as_fit(built, values).log_lik()[0, 0, 4].item() == pytest.approx(expected)


def test_a_missing_predictor_in_new_data_is_drawn_from_its_model():
    built = model("bf(y ~ 0 + mi(xm)) + bf(xm | mi() ~ 0 + z) + set_rescor(FALSE)")
    values, new = random_values(built.design), {"xm": [2.0, np.nan], "z": [1.0, 3.0]}
    mean = as_fit(built, values, 4000).posterior_epred(newdata=new, seed=1).to_numpy()[0, ..., 0] / values["bsp_y"]
    np.testing.assert_allclose(mean[:, 0], 2)
    assert stats.kstest(mean[:, 1], stats.norm(3 * values["b_xm"].item(), values["sigma_xm"].item()).cdf).pvalue > 0.01


def test_an_index_lends_a_species_value_to_all_its_rows():
    d = data().assign(first=lambda d: ~d.species.duplicated())
    formula = "bf(y ~ 0 + mi(xm, idx = species)) + bf(xm | mi() + index(species) + subset(first) ~ 1)"
    built = model(formula + " + set_rescor(FALSE)", d=d)
    values, true = random_values(built.design), d[d["first"]].set_index("species").xm.copy()
    true[true.isna()] = values["Ymi_xm"]
    linear = built.design.state(built.design.rows, values).linear[Naming("y")]
    np.testing.assert_allclose(linear, values["bsp_y"] * true[d.species])


def test_a_grouping_may_be_missing_outside_a_subset():
    d = data().assign(g=lambda d: d.g.where(d["sub"]))
    built = model("bf(y | subset(sub) ~ (1|g:h)) + bf(y2 ~ 1) + set_rescor(FALSE)", d=d)
    assert built.nobs == len(d)
    assert (built.design.rows.loadings["r_g:h"][0].codes >= 0).all()


def test_autoregression_follows_time_whatever_the_order_of_the_rows():
    d = data().sample(frac=1, random_state=1)
    built = model("y ~ 0 + x + ar(time, g, p = 2)", d=d)
    values = random_values(built.design)
    residuals = (d.y - values["b"] * d.x).loc[d.sort_values("time").index].groupby(d.g)
    mean = values["b"] * d.x + sum(phi * residuals.shift(lag + 1).fillna(0) for lag, phi in enumerate(values["ar"]))
    expected = stats.norm.logpdf(d.y, mean[d.index], values["sigma"])
    np.testing.assert_allclose(as_fit(built, values).log_lik()[0, 0], expected)


@pytest.mark.parametrize("others", ["", " + bf(y2 ~ 1)"])
def test_a_forecast_decays_to_the_mean_and_gathers_variance(others):
    built, tag = model(f"bf(y ~ 0 + ar(time, g)){others}"), "_y" * bool(others)
    values = random_values(built.design) | {f"ar{tag}": np.array([0.7]), f"sigma{tag}": np.ones(1)}
    new = {"time": [3, 1, 2, 4], "g": "a", "y": [np.nan, 2, np.nan, np.nan]}
    drawn = as_fit(built, values, 20_000).posterior_predict(newdata=new, seed=1).to_numpy().reshape(20_000, 4, -1)
    np.testing.assert_allclose(drawn[..., 0].mean(axis=0), [0.98, 0, 1.4, 0.686], atol=0.04)
    np.testing.assert_allclose(drawn[..., 0].var(axis=0), [1.49, 1, 1, 1.7301], rtol=0.04)
