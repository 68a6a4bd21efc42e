"""Whole fits on second structures, against exact posteriors and published studies."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula.inference import metropolis
from phyloformula.inference.coupling import Coupling
from phyloformula.inference.sampling import prepare
from phyloformula.latent.joint import Choice
from tests.exactness import differences
from tests.structures.dense import at_rows, same
from tests.structures.simulated import everything, genomic, tree
from tests.support import as_reference, assert_same_posterior, outside_data
from tests.sweep.cases import generate
from tests.sweep.verdicts import calibration, judge

DATA, DATA2 = everything()
ANIMAL = "(1|gr(animal, cov=A))"


def converged(*arguments, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("error", pf.PhyloformulaWarning)
        return pf.brm(*arguments, seed=1, **keywords)


def on_a_grid(y, matrices, names):
    """The posterior of standard deviations with exponential(1) priors, by the midpoint rule."""
    scales = np.stack(np.meshgrid(*[np.arange(0.04, 4, 0.08)] * len(names), indexing="ij"), -1).reshape(-1, len(names))
    scales = scales[scales[:, -1] < 2]
    density = -scales.sum(axis=1)
    for some in np.array_split(np.arange(len(scales)), 40):
        factors = np.linalg.cholesky(np.tensordot(scales[some] ** 2, matrices, 1))
        white = np.linalg.solve(factors, y[:, None])[..., 0]
        density[some] -= (white**2).sum(axis=1) / 2 + np.log(np.diagonal(factors, 0, 1, 2)).sum(axis=1)
    weights = np.exp(density - density.max())
    means = np.average(scales, 0, weights)
    sds = np.sqrt(np.average((scales - means) ** 2, 0, weights))
    return {name: (mean, sd, np.inf) for name, mean, sd in zip(names, means, sds, strict=True)}


@pytest.mark.parametrize("is_dear", [True, pytest.param(False, marks=pytest.mark.long)])
def test_metropolis_and_nuts_give_the_exact_posterior(monkeypatch, is_dear):
    """Both group variances may be zero, so it is far from normal."""
    monkeypatch.setattr(metropolis, "DEAR", 0 if is_dear else np.inf)
    monkeypatch.setattr(metropolis, "VERY_DEAR", 0)
    data, prior = DATA[:20], [pf.prior("exponential(1)", each) for each in ("sd", "sigma")]
    fit = converged(f"y ~ 0 + {ANIMAL} + (1|site)", data, prior=prior, data2=DATA2, iter=6000)
    assert (fit.sampled.attempts[-1].acceptance is not None) == is_dear
    assert ("Metropolis" in str(fit)) == ("Metropolis" in str(fit.report())) == is_dear
    matrices = [at_rows(DATA2["D"], data.animal), same(data.site), np.eye(20)]
    names = ["sd_animal__Intercept", "sd_site__Intercept", "sigma"]
    assert_same_posterior(fit.summary(), on_a_grid(data.y.to_numpy(), matrices, names))


@pytest.mark.long
def test_metropolis_on_random_models_agrees_with_quadrature(monkeypatch):
    monkeypatch.setattr(metropolis, "DEAR", 0)
    monkeypatch.setattr(metropolis, "VERY_DEAR", 0)
    fixed = {"family": "gaussian", "covariance": "brownian", "term": "no_term", "addition": "no_addition"}
    assert not [verdict for seed in range(30) if (verdict := judge(generate(seed, **fixed))).status == "wrong"]


@pytest.mark.long
@pytest.mark.parametrize("term", ["pedigree", "precision", "genomic", "areas", "two_trees", "space"])
def test_true_values_have_uniform_ranks(term):
    verdicts = [judge(generate(seed, term=term, priors="true_priors", size="25x3")) for seed in range(1, 60, 2)]
    assert not [verdict for verdict in verdicts if verdict.status == "wrong"]
    assert min(calibration(verdicts).values()) > 0.001


def test_proposals_have_the_density_that_they_are_weighed_by():
    rng, student = np.random.default_rng(0), metropolis.Proposal(1, np.array([0]))
    trials = student.draw(300, rng)
    proposal = student.fitted(trials, stats.gumbel_r.logpdf(trials[:, 0]), 0.5)
    grid = np.linspace(-60, 60, 24_001)
    cumulative = np.cumsum(np.exp(proposal.log_density(grid[:, None])))
    assert (
        stats.kstest(proposal.draw(20_000, rng)[:, 0], lambda x: np.interp(x, grid, cumulative / cumulative[-1]))[1]
        > 0.01
    )


def test_a_coupling_is_a_change_of_variables(monkeypatch):
    monkeypatch.setattr(Choice, "best", lambda *_: None)
    plain = prepare(pf.Model("y ~ x + (1|host) + (1|site) + (1|animal)", DATA).design, "auto")[0]
    rng, support, coupled = np.random.default_rng(0), plain.parameters + np.array([0, 2, 3, 7]), plain.copy()
    response, vectors, gains = (
        rng.normal(size=(2, 4)),
        np.linalg.qr(rng.normal(size=(4, 2)))[0].T.copy(),
        np.array([2, -0.5]),
    )
    coupled.set_coupling(Coupling(plain.guess, support, response, vectors, gains))
    matrix, x = np.eye(len(plain.guess)), plain.guess + rng.normal(size=len(plain.guess)) / 3
    matrix[np.ix_(support, support)] += vectors.T * gains @ vectors
    matrix[support, :2] = response.T
    inner = plain.guess + matrix @ (x - plain.guess)
    assert coupled.density(x)[0] == pytest.approx(plain.density(inner)[0] + np.linalg.slogdet(matrix)[1])
    np.testing.assert_allclose(coupled.values(x)["r_site"], plain.values(inner)["r_site"])
    np.testing.assert_allclose(differences(lambda at: coupled.density(at)[0], x), coupled.density(x)[1], atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("smooth", ["x", "s(x, k=5)"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("sites", [20, 500, 2000])
def test_a_tree_crossed_with_sites(sites, family, smooth):
    rng = np.random.default_rng(1)
    phylogeny, tips = tree(200, rng), np.arange(5000) % 200
    matrix = pf.vcv(phylogeny).to_pandas()
    data = pd.DataFrame({"sp": matrix.index[tips], "x": rng.normal(size=5000), "site": rng.integers(sites, size=5000)})
    mean = data.x / 2 + (np.linalg.cholesky(matrix) @ rng.normal(size=200))[tips] + rng.normal(0, 0.5, sites)[data.site]
    data["y"] = rng.normal(mean, 0.5) if family == "gaussian" else rng.poisson(np.exp(mean))
    summary = converged(f"y ~ {smooth} + (1|gr(sp, cov=A)) + (1|site)", data, family, data2={"A": phylogeny}).summary()
    for name, truth in {"sd_sp__Intercept": 1, "sd_site__Intercept": 0.5}.items():
        assert abs(summary.Estimate[name] - truth) < 3.5 * summary["Est.Error"][name]


@pytest.mark.long
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (f"k ~ x + {ANIMAL} + (1|site)", "poisson"),
        ("k ~ x + (1|gr(host:flea, cov=H %x% P)) + (1|gr(host, cov=H))", "poisson"),
        ('k ~ x + car(W, area, "bym2")', "negbinomial"),
        ("y ~ x + (1|gr(animal, cov=G))", "student"),
        ("y | se(s, sigma=TRUE, cluster=animal, rho=0.5) ~ x + (1|site)", "gaussian"),
    ],
)
def test_the_plain_model_agrees(formula, family):
    priors = [pf.prior("exponential(2)", "sd")] if "|site" in formula else []
    if family == "negbinomial":  # under its default prior, shape has no mean or sd to compare
        priors.append(pf.prior("gamma(4, 0.5)", "shape"))
    model = pf.Model(formula, DATA, family, priors, DATA2)
    assert_same_posterior(model.fit(seed=1).summary(), as_reference(model.fit(seed=1, method="cholesky")))


def test_a_singular_genomic_matrix_converges():
    rng, animals = np.random.default_rng(1), [f"i{i}" for i in range(150)]
    matrix = genomic(animals, 100, rng)
    values, vectors = np.linalg.eigh(matrix)
    white = np.sqrt(values.clip(0) + 1) * rng.normal(size=150)
    prior = [pf.prior("exponential(1)", each) for each in ("sd", "sigma")]
    data = {"animal": animals, "y": vectors @ white}
    fit = converged("y ~ 0 + (1|gr(animal, cov=G))", data, prior=prior, data2={"G": matrix})
    sd, sigma = np.meshgrid(*[np.arange(0.01, 2.5, 0.02)] * 2)
    density = stats.norm.logpdf(white, 0, np.hypot(sd[..., None] * np.sqrt(values.clip(0)), sigma[..., None])).sum(-1)
    weights = np.exp(density - sd - sigma - density.max())
    exact = {"sd_animal__Intercept": sd, "sigma": sigma}
    moments = {
        name: (np.average(x, None, weights), np.cov(x.ravel(), aweights=weights.ravel()) ** 0.5, np.inf)
        for name, x in exact.items()
    }
    assert_same_posterior(fit.summary(), moments)


def test_the_gryphons():
    """ASReml gives variances of 3.40 and 3.83, and a heritability of 0.47 (Wilson and others 2010)."""
    data, table = (pd.read_csv(outside_data("studies", "gryphons", name)) for name in ("data.csv", "pedigree.csv"))
    fit = converged(f"bwt ~ 1 + {ANIMAL}", data, data2={"A": pf.pedigree(table)})
    np.testing.assert_allclose((fit.draws()[["sd_animal__Intercept", "sigma"]] ** 2).mean(), [3.40, 3.83], atol=0.1)
    assert fit.signal().Estimate["animal"] == pytest.approx(0.47, abs=0.01)
