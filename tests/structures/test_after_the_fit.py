"""What a tree has, each structure has: integrated loo and kfold, new levels, shares of variance, saving."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula.comparison.densities import log_mean_density, plan_integration
from phyloformula.comparison.other_levels import GivenOtherLevels
from phyloformula.inference.sampling import prepare
from phyloformula.latent.error_effects import with_error_effects
from phyloformula.latent.sparse_field import SparseField
from phyloformula.latent.spectral_field import SpectralField
from phyloformula.posterior.posterior import Posterior
from tests.exactness import assert_gradient_is_right
from tests.structures.dense import at_rows, conditional, fit_at, given_others, same
from tests.structures.simulated import everything
from tests.structures.solvers import use_solver

pytestmark = pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
DATA, DATA2 = everything()
EYE, W = np.eye(len(DATA)), DATA2["W"]
H, P = (pf.vcv(DATA2[name]).to_pandas() for name in "HP")
PAIRS = DATA.host + "_" + DATA.flea
CAR = pd.DataFrame(np.linalg.inv(np.diag(W.sum()) - 0.5 * W), W.index, W.index)
CLUSTERED = np.outer(DATA.s, DATA.s) * (0.4 * same(DATA.animal) + 0.6 * EYE)

# The right-hand side, and each term's covariance among the rows at an sd of 1.
STRUCTURES = {
    "pedigree": ("(1|gr(animal, cov=A))", [at_rows(DATA2["D"], DATA.animal)]),
    "maternal": (
        "(1|gr(animal, cov=Q)) + (1|gr(mother, cov=A)) + (1|site)",
        [at_rows(DATA2["D"], DATA.animal), at_rows(DATA2["D"], DATA.mother), same(DATA.site)],
    ),
    "genomic": ("(1|gr(animal, cov=G))", [at_rows(DATA2["G"], DATA.animal)]),
    "two trees": ("(1|gr(host:flea, cov=P %x% H))", [at_rows(H, DATA.host) * at_rows(P, DATA.flea)]),
    "areas": ("car(W, gr=area)", [at_rows(CAR, DATA.area)]),
}
ERRORS = {
    "y | se(s, sigma=TRUE, cluster=animal, rho=0.4) ~ 0 + x + (1|site)": lambda sigma: CLUSTERED + sigma**2 * EYE,
    "y | se(s, cluster=animal, rho=0.4) ~ 0 + x + (1|site)": lambda sigma: CLUSTERED,
    "y | se(cov=V, gr=effect, sigma=TRUE) ~ 0 + x + (1|site)": lambda sigma: CLUSTERED + sigma**2 * EYE,
    "y ~ 0 + x + (1|site) + fcor(V, gr=effect)": lambda sigma: sigma**2 * CLUSTERED,
    "y | se(s, sigma=TRUE) ~ 0 + x + (1|site) + fcor(G, gr=animal)": lambda sigma: (
        sigma**2 * at_rows(DATA2["G"], DATA.animal) + np.diag(DATA.s**2)
    ),
}


def fixed(formula, data=DATA, **keywords):
    model = pf.Model(formula, data, data2=DATA2)
    return (*fit_at(model, b=0.5, **keywords), model)


def covariance_of(name):
    terms, matrices = STRUCTURES[name]
    fit, values, model = fixed(f"y ~ 0 + x + {terms}")
    parts = [values[block.sd.key] ** 2 * matrix for block, matrix in zip(model.design.blocks, matrices, strict=True)]
    return fit, sum(parts), values["sigma"] ** 2 * EYE


def scores(fit, training=None):
    part = Posterior(fit.design, fit.sampled)
    rows = np.arange(len(DATA)) if training is None else np.flatnonzero(~training)
    return log_mean_density(part, plan_integration(part, [""], training), rows)


@pytest.mark.parametrize(
    ("name", "solver"),
    [
        *((name, solver) for name in STRUCTURES for solver in (None, SparseField)),
        *((name, SpectralField) for name in ("genomic", "two trees")),
    ],
)
def test_left_out_rows_and_effects(name, solver, monkeypatch):
    if solver:
        use_solver(monkeypatch, solver)
    (fit, signal, noise), residual = covariance_of(name), (DATA.y - DATA.x / 2).to_numpy()
    np.testing.assert_allclose(scores(fit), given_others(residual, signal + noise), atol=1e-6)
    training = DATA.animal.isin(DATA.animal[:8]).to_numpy()
    mean, variance = conditional(residual, signal + noise, training)
    expected = stats.norm.logpdf(residual[~training], mean, np.sqrt(variance))
    np.testing.assert_allclose(scores(fit, training), expected, atol=1e-6)
    gain = signal @ np.linalg.inv(signal + noise)
    assert_draws_have(
        fit.posterior_epred()[0] - DATA.x.to_numpy() / 2, gain @ residual, np.diag(signal - gain @ signal)
    )


def assert_draws_have(draws, mean, variance):
    white = (np.asarray(draws) - mean) / np.sqrt(variance)
    assert np.abs(white.mean(axis=0)).max() < 4 / np.sqrt(len(white))
    assert np.abs(white.std(axis=0) - 1).max() < 4 / np.sqrt(2 * len(white))


@pytest.mark.parametrize(
    ("name", "column"), [("pedigree", DATA.animal), ("two trees", DATA.host), ("areas", DATA.area)]
)
def test_new_levels_follow_their_relatives(name, column):
    (terms, (matrix,)), is_known = STRUCTURES[name], ~column.isin(column.unique()[:2]).to_numpy()
    fit, values, model = fixed(f"y ~ 0 + x + {terms}", DATA[is_known], count=2000)
    signal = values[model.design.blocks[0].sd.key] ** 2 * matrix
    mean, variance = conditional(
        (DATA.y - DATA.x / 2).to_numpy(), signal + values["sigma"] ** 2 * np.diag(is_known), is_known
    )
    assert_draws_have(fit.posterior_epred(DATA[~is_known].assign(x=0), seed=1)[0], mean, variance)


@pytest.mark.parametrize(
    "term", ["(1|gr(animal, cov=A))", "(1|gr(animal, cov=Q))", 'car(W, area, "bym2")', "car(W, area)"]
)
def test_each_level_given_the_others(term):
    covariance = pf.Model(f"k ~ {term}", DATA, "poisson", data2=DATA2).design.blocks[0].covariance
    values = {key: np.array([[0.3], [0.8]]) for key in covariance.guesses}
    effects = np.random.default_rng(0).normal(size=(2, len(covariance.levels), 1))
    (means,), variances = GivenOtherLevels(covariance).moments(values, effects)
    precision = np.linalg.inv(covariance.dense(values))
    own = np.diagonal(precision, 0, -2, -1)
    np.testing.assert_allclose(variances, 1 / own, rtol=1e-5)
    np.testing.assert_allclose(means, effects[..., 0] - (precision @ effects)[..., 0] / own, atol=1e-5)


@pytest.mark.parametrize("formula", ERRORS)
def test_correlated_errors(formula):
    fit, values, model = fixed(formula)
    errors, residual = ERRORS[formula](values.get("sigma")), (DATA.y - DATA.x / 2).to_numpy()
    signal = values["sd_site"] ** 2 * same(DATA.site)
    assert len(with_error_effects(model.design).blocks) == 2
    np.testing.assert_allclose(scores(fit), given_others(residual, signal + errors), atol=1e-6)
    effects = fit.sampled.at(np.arange(400))["r_site"][:, model.design.blocks[0].codes(model.design.frame), 0]
    gain = signal @ np.linalg.inv(signal + errors)
    assert_draws_have(effects, gain @ residual, np.diag(signal - gain @ signal))
    np.testing.assert_allclose(fit.log_lik()[0, 0], given_others(residual - effects[0], errors), atol=1e-6)

    target = prepare(model.design, "auto")[0]
    at, prior = target.values(target.guess + 0.1), target.prior(target.guess + 0.1)[0]
    whole = at["sd_site"] ** 2 * same(DATA.site) + ERRORS[formula](at.get("sigma"))
    expected = stats.multivariate_normal.logpdf(DATA.y, at["b"] * DATA.x, whole)
    assert target.density(target.guess + 0.1)[0] - prior == pytest.approx(expected, abs=1e-5)
    assert_gradient_is_right(model, step=1e-3)  # a singular matrix leaves round-off of 1e-7 in the density


def test_the_plain_form_of_correlated_errors_and_their_replicates():
    formula = "y | se(s, sigma=TRUE, cluster=animal, rho=0.4) ~ 0 + x"
    fit, _, model = fixed(formula, count=20_000, sigma=0.3)
    np.testing.assert_allclose(np.cov(fit.posterior_predict(seed=1)[0].T), CLUSTERED + 0.09 * EYE, atol=0.04)
    np.testing.assert_allclose(fit.posterior_epred()[0, 0], DATA.x / 2)
    new = fit.posterior_predict(DATA[::2], seed=1)[0]
    np.testing.assert_allclose(np.cov(new.T), (CLUSTERED + 0.09 * EYE)[::2, ::2], atol=0.04)
    target = prepare(model.design, "cholesky")[0]
    at, prior = target.values(target.guess), target.prior(target.guess)[0]
    expected = stats.multivariate_normal.logpdf(DATA.y, at["b"] * DATA.x, CLUSTERED + at["sigma"] ** 2 * EYE)
    assert target.density(target.guess)[0] - prior == pytest.approx(expected)


def test_sampling_errors_are_no_heterogeneity():
    fit = fixed("y | se(s, sigma=TRUE, cluster=animal, rho=0.4) ~ 0 + x + (1|site)", sigma=0.3, sd_site=0.4)[0]
    assert fit.variance_shares().Estimate.to_dict() == pytest.approx({"site": 0.64, "residual": 0.36})


def test_heritability_is_that_of_the_founders():
    fit = fixed("y ~ 0 + x + (1|gr(animal, cov=A))", sigma=0.3, sd_animal=0.4)[0]
    assert DATA2["A"].inbreeding.any()
    assert fit.signal().Estimate["animal"] == pytest.approx(0.64)


def test_all_structures_are_saved(tmp_path):
    formula = (
        "y | se(cov=V, gr=effect, sigma=TRUE) ~ 0 + x + (1|gr(animal, cov=A)) + (1|gr(mother, cov=Q)) "
        '+ car(W, gr=area, type="bym2") + (1|gr(host:flea, cov=H %x% P))'
    )
    fit = fixed(formula, count=20)[0]
    fit.save(tmp_path / "fit")
    loaded = pf.load(tmp_path / "fit")
    assert {"sdcar", "rhocar", "rcar[7]"} <= set(loaded.variables())
    pd.testing.assert_frame_equal(loaded.draws(), fit.draws())
    np.testing.assert_allclose(scores(loaded), scores(fit))
    pd.testing.assert_frame_equal(loaded.signal(), fit.signal())
