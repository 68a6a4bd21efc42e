"""Naming families, adding one's own, their latent variances, and the input that they refuse."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula import ops
from phyloformula.families import COUNT, mu
from phyloformula.families.base import Given
from phyloformula.families.choose import as_family
from tests.exactness import assert_gradient_is_right
from tests.support import conformance_model, conformance_objects


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Gamma", pf.family("gamma")),
        ("Gamma()", pf.family("gamma", "inverse")),
        ("stats::Gamma(link = log)", pf.family("gamma", "log")),
        ("inverse.gaussian(1/mu^2)", pf.family("inverse_gaussian", "1/mu^2")),
        ('c("binomial", "probit")', pf.family("binomial", "probit")),
        ('brmsfamily("zi_poisson", link_zi = "identity")', pf.family("zero_inflated_poisson", link_zi="identity")),
        ('acat(threshold = "equidistant")', pf.family("acat", threshold="equidistant")),
        (r'categorical(refcat = "a \"é\"")', pf.family("categorical", refcat='a "é"')),
        ("mixture(poisson(sqrt), nmix = 2, order = FALSE)", pf.mixture("poisson(sqrt)", nmix=2, order="none")),
        ('mixture(flist = list(gaussian, "Gamma"), nmix = 2:1)', pf.mixture("gaussian", "gaussian", "Gamma")),
    ],
)
def test_r_text_names_a_family_and_a_family_prints_as_r_text(text, expected):
    assert as_family(text) == expected
    assert as_family(str(expected)) == expected


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ x", "gausian", "Did you mean 'gaussian'"),
        ("cnt ~ x", "poisson(logit)", "not a link"),
        ("y ~ x", "gaussian(refcat = 1)", "no argument 'refcat'"),
        ("yprop0 ~ x", "Beta", "above 0 and below 1"),
        ("I(angle * 57) ~ x", "von_mises", "radians"),
        ("ycat ~ x", "cumulative", "ordered=True"),
        ("cnt0 ~ x", "cumulative", "whole numbers from 1"),
        ("I(n * 1e9) ~ x", "cumulative", "limit"),
        ("yord ~ 0 + x", "cumulative", "cannot be removed"),
        ("yord ~ x", 'cumulative(threshold = "even")', "equidistant"),
        ("y ~ cs(x)", "gaussian", "ordinal family"),
        ("yord ~ cs(x):z", "acat", r"cs\(x:z\)"),
        ("ycat ~ x", 'categorical(refcat = "insectivor")', "Did you mean 'insectivore'"),
        ("p1 ~ x", "dirichlet", "cbind"),
        ("cbind(p1, p2) ~ x", "dirichlet", "sum to 1"),
        ("cbind(c1, c2) | trials(n) ~ x", "multinomial", "add up to the trials"),
        ("y ~ x", "mixture(gaussian)", "at least two"),
        ("cnt ~ x", "mixture(gaussian, poisson)", "different kinds"),
        ("y ~ 0 + x", "mixture(gaussian, gaussian)", 'order = "none"'),
        ("bf(y ~ x, theta1 ~ x, theta2 ~ x)", "mixture(gaussian, gaussian)", "all but one"),
        ("y | trunc(lb = 0) ~ x", "gaussian", "outside the bounds"),
        ("y | trunc(lb = 9, ub = 1) ~ x", "gaussian", "lb below ub"),
        ("y | cens(f) ~ x", "gaussian", "'water'"),
        ("y | cens(2 * lost) ~ x", "gaussian", "upper ends"),
        ("y | cens(2 * lost, y - 1) ~ x", "gaussian", "upper end above it"),
        ("k | trials(k) + cens(lost) ~ x", "binomial", "No possible value"),
        ("cnt | rate(lost) ~ x", "poisson", "above 0"),
    ],
)
def test_refusals_name_the_culprit(formula, family, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        conformance_model(formula, family)


@pytest.mark.parametrize("codes", [["none", "right"], ["n", "r"], [False, True], [0, 1], pd.Categorical(["0", "1"])])
def test_every_coding_of_censoring(codes):
    model = pf.Model("y | cens(c) ~ 1", pd.DataFrame({"y": [0.5, 0.5], "c": codes}))
    found = model.from_draws({"b_Intercept": 0.0, "sigma": 1.0}).log_lik()[0, 0]
    np.testing.assert_allclose(found, [stats.norm.logpdf(0.5), stats.norm.logsf(0.5)])


def test_predicted_shares_of_a_mixture():
    model, d = (
        conformance_model("bf(ymix ~ 1, theta2 ~ 0 + x)", "mixture(gaussian, gaussian)"),
        conformance_objects()["d"],
    )
    fit = model.from_draws({"b_mu1_Intercept": -1, "b_mu2_Intercept": 5, "b_theta2_x": 0.5, "sigma1": 1, "sigma2": 2})
    share = stats.logistic.cdf(0.5 * d.x)
    expected = (1 - share) * stats.norm.pdf(d.ymix, -1, 1) + share * stats.norm.pdf(d.ymix, 5, 2)
    np.testing.assert_allclose(fit.log_lik()[0, 0], np.log(expected))


@pytest.mark.parametrize(
    ("name", "values"), [("bernoulli(identity)", {"mu": 1.2}), ("Beta(identity)", {"mu": 1.2, "phi": 3.0})]
)
def test_a_probability_out_of_range_is_never_accepted(name, values):
    given = Given({key: np.full(2, value) for key, value in values.items()})
    assert not np.isfinite(as_family(name).log_density(np.full(2, 1.0 if len(values) == 1 else 0.5), given)).any()


@pytest.mark.parametrize(
    ("name", "values", "link"),
    [
        ("student", {"sigma": 2, "nu": 9}, np.positive),
        ("skew_normal", {"sigma": 2, "alpha": 3}, np.positive),
        ("exgaussian", {"sigma": 2, "beta": 3}, np.positive),
        ("asym_laplace", {"sigma": 2, "quantile": 0.2}, np.positive),
        ("lognormal", {"sigma": 2}, np.log),
        ("gamma", {"shape": 2}, np.log),
        ("weibull", {"shape": 2}, np.log),
        ("exponential", {}, np.log),
        ("poisson", {}, np.log),
        ("negbinomial", {"shape": 200}, np.log),
        ("poisson(sqrt)", {}, np.sqrt),
    ],
)
def test_latent_variance_is_the_variance_on_the_link_scale(name, values, link):
    family, given = (
        as_family(name),
        Given({key: np.full(1, float(value)) for key, value in (values | {"mu": 150}).items()}),
    )
    drawn = family.simulate(given, (200_000,), np.random.default_rng(0))
    assert family.latent_variance(given)[0] == pytest.approx(link(drawn).var(), rel=0.03)
    assert family.latent_variance_source


class Rounded(pf.Family):
    """An exponential waiting time, rounded down."""

    name, dpars, support, kind = "rounded", (mu("log"),), COUNT, "count"

    def log_density(self, y, given):
        return ops.log1mexp(-1 / given["mu"]) - y / given["mu"]

    def log_tail(self, y, given, upper):
        return -(y + 1) / given["mu"] if upper else ops.log1mexp(-(y + 1) / given["mu"])


def test_a_family_of_ones_own_takes_additions():
    model = conformance_model("cnt1 | trunc(lb = 1) ~ 1", "rounded")
    fit, reference = model.from_draws({"b_Intercept": np.log(3)}), stats.geom(-np.expm1(-1 / 3))
    np.testing.assert_allclose(fit.log_lik()[0, 0], reference.logpmf(model.data["cnt1"]))
    np.testing.assert_allclose(fit.posterior_epred(), reference.mean())
    assert_gradient_is_right(model)
    with pytest.raises(pf.PhyloformulaError, match="must define simulate"):
        fit.posterior_predict()


def test_a_built_in_family_cannot_be_replaced():
    with pytest.raises(pf.PhyloformulaError, match="another name"):
        type("Other", (pf.Family,), {"name": "gaussian"})
