"""Each distribution as the sampler, PyMC and independent draws see it, against Stan's definition."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import phyloformula as pf
from phyloformula.inference.sampling import prepare
from phyloformula.priors.distributions import FORMS
from phyloformula.priors.simulate import draw_number
from tests.exactness import assert_gradient_is_right, differences
from tests.support import conformance_model

# Densities up to a constant, from the Stan Functions Reference.
KERNELS = {
    "std_normal()": lambda x: np.exp(-(x**2) / 2),
    "normal(1, 2)": lambda x: np.exp(-((x - 1) ** 2) / 8),
    "student_t(4, 1, 2)": lambda x: (1 + (x - 1) ** 2 / 16) ** -2.5,
    "cauchy(1, 2)": lambda x: 1 / (1 + (x - 1) ** 2 / 4),
    "double_exponential(1, 2)": lambda x: np.exp(-np.abs(x - 1) / 2),
    "logistic(1, 2)": lambda x: np.cosh((x - 1) / 4) ** -2,
    "gumbel(1, 2)": lambda x: np.exp(-(x - 1) / 2 - np.exp(-(x - 1) / 2)),
    "skew_normal(1, 2, 3)": lambda x: np.exp(-((x - 1) ** 2) / 8) * special.ndtr(3 * (x - 1) / 2),
    "exp_mod_normal(1, 2, 3)": lambda x: np.exp(-3 * x) * special.erfc((13 - x) / 8**0.5),
    "von_mises(1, 2)": lambda x: np.exp(2 * np.cos(x - 1)),
    "exponential(3)": lambda x: np.exp(-3 * x),
    "gamma(2, 3)": lambda x: x * np.exp(-3 * x),
    "inv_gamma(2, 3)": lambda x: x**-3 * np.exp(-3 / x),
    "chi_square(3)": lambda x: x**0.5 * np.exp(-x / 2),
    "inv_chi_square(3)": lambda x: x**-2.5 * np.exp(-0.5 / x),
    "scaled_inv_chi_square(3, 2)": lambda x: x**-2.5 * np.exp(-6 / x),
    "lognormal(1, 2)": lambda x: np.exp(-((np.log(x) - 1) ** 2) / 8) / x,
    "weibull(3, 2)": lambda x: x**2 * np.exp(-((x / 2) ** 3)),
    "rayleigh(2)": lambda x: x * np.exp(-(x**2) / 8),
    "pareto(0.1, 3)": lambda x: x**-4,
    "beta(2, 3)": lambda x: x * (1 - x) ** 2,
    "beta_proportion(0.4, 5)": lambda x: x * (1 - x) ** 2,
    "uniform(-1, 3)": lambda x: 1 + 0 * x,
    "flat()": lambda x: 1 + 0 * x,
    "jeffreys()": lambda x: 1 / x,
}
LB, UB = 0.2, 0.9


def prior_only_model(text, **bounds):
    """The rows have no weight, so the posterior is the prior."""
    data = pd.DataFrame({"y": [0.0, 1.0], "x": [1.0, 2.0], "w": 0.0})
    return pf.Model(pf.bf("y | weights(w) ~ 0 + x", sigma=1), data, prior=pf.prior(text, "b", **bounds))


def log_prior_at(target, position):
    """Return the sampled values and their log density, without the Jacobian."""
    values = lambda at: np.concatenate([each.ravel() for each in target.values(at).values()])  # noqa: E731
    jacobian = differences(values, position)
    return values(position), target.density(position)[0] - np.linalg.slogdet(jacobian.T @ jacobian)[1] / 2


def test_every_distribution_is_listed():
    assert {text.partition("(")[0] for text in KERNELS} == set(FORMS)


@pytest.mark.parametrize("text", KERNELS)
def test_the_sampler_sees_stans_density(text):
    target = prepare(prior_only_model(text).design, "auto")[0]
    points = [log_prior_at(target, np.array([position])) for position in (-0.7, 0.2, 1.1)]
    assert np.ptp([density - np.log(KERNELS[text](x[0])) for x, density in points]) < 1e-7


@pytest.mark.parametrize("text", KERNELS)
def test_bounds_truncate_the_density_and_the_draws(text):
    model, kernel = prior_only_model(text, lb=LB, ub=UB), KERNELS[text]
    mass = integrate.quad(kernel, LB, UB)[0]
    x, density = log_prior_at(prepare(model.design, "cholesky")[0], np.array([0.4]))
    assert density == pytest.approx(np.log(kernel(x[0]) / mass), abs=1e-7)
    drawn = model.fit(sample_prior="only", seed=1).draws()["b_x"]
    assert drawn.min() >= LB and drawn.max() <= UB
    assert abs(drawn.mean() - integrate.quad(lambda x: x * kernel(x), LB, UB)[0] / mass) < 4 * drawn.sem()


def test_a_von_mises_prior_can_be_cut_far_from_its_mean():
    model, kernel = prior_only_model("von_mises(1, 2)", lb=-3, ub=-1), KERNELS["von_mises(1, 2)"]
    mass = integrate.quad(kernel, -3, -1)[0]
    (prior,) = model.design.priors.by_key["b"]
    assert prior.log_density(np.array(-2.5)) == pytest.approx(np.log(kernel(-2.5) / mass))
    drawn = draw_number(prior, 100, np.random.default_rng(0))
    assert abs(drawn.mean() - integrate.quad(lambda x: x * kernel(x), -3, -1)[0] / mass) < 4 * stats.sem(drawn)


def test_draws_from_a_far_tail():
    drawn = prior_only_model("normal(0, 1)", lb=20).fit(sample_prior="only", seed=1).draws()["b_x"]
    assert stats.kstest(drawn, stats.truncnorm(20, np.inf).cdf).pvalue > 1e-3


@pytest.mark.parametrize("eta", [0.7, 3])
def test_lkj_has_its_known_marginals(eta):
    prior = [pf.prior(f"lkj({eta})", "cor"), pf.prior("normal(0, 1)")]
    drawn = conformance_model("y ~ x + (x + z + w|g)", prior=prior).fit(sample_prior="only", seed=1).draws("^cor", True)
    for name in drawn.columns[:6]:
        assert stats.kstest(drawn[name], stats.beta(eta + 1, eta + 1, -1, 2).cdf).pvalue > 1e-4


PRIOR_ONLY = {
    "lkj": ("y | weights(0) ~ 0 + (x + z|h)", "gaussian", "prior(lkj(2), cor) + prior(normal(0, 1), sd)"),
    "thresholds": ("yord | weights(0) ~ 1", "cumulative", "prior(normal(0, 1), Intercept)"),
    "unlike thresholds": (
        "yord | weights(0) ~ 1",
        "cumulative",
        "prior(normal(0, 1), Intercept) + prior(normal(-1, 2), Intercept, coef = 3)",
    ),
    "constant threshold": (
        "yord | weights(0) ~ 1",
        "cumulative",
        "prior(normal(0, 1), Intercept, ub = 1) + prior(constant(0.3), Intercept, coef = 2)",
    ),
    "mixture": ("y | weights(0) ~ 1", "mixture(gaussian, nmix = 3)", "prior(dirichlet(1, 2, 4), theta)"),
    "horseshoe": ("y | weights(0) ~ x + z", "gaussian", "prior(horseshoe(3, df_global = 3))"),
    "R2D2": ("y | weights(0) ~ x + z + w", "gaussian", "prior(R2D2(0.3, 5, 2))"),
}


@pytest.mark.parametrize("name", PRIOR_ONLY)
@pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
def test_sampling_without_data_agrees_with_independent_draws(name):
    model = conformance_model(*PRIOR_ONLY[name])
    assert_gradient_is_right(model)
    exact = model.fit(sample_prior="only", seed=1).draws()
    sampled = model.fit(chains=1, iter=6000, warmup=1000, thin=10, seed=1, cores=1).draws()
    for column in exact.columns[:-3].drop("lprior", errors="ignore"):
        assert stats.ks_2samp(exact[column], sampled[column]).pvalue > 1e-4, column
