"""Hard posteriors, on simulated data, that must converge with no tuning."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import phyloformula as pf
from benchmarks.simulate import brownian, coalesce, comparative, newick, tree_and_sites
from phyloformula.inference.chain import Chain
from tests.sweep.cases import generate

FORMULA = "y ~ x + (1|gr(sp, cov=A))"


def simulated(respond, tips=150, seed=0, x_scale=1, x_shift=0, depth=1):
    rng = np.random.default_rng(seed)
    parent, length = coalesce(tips, rng)
    labels = [f"t{tip}" for tip in range(tips)]
    x = rng.normal(size=tips)
    y = respond(x, brownian(parent, length, rng), rng)
    data = pd.DataFrame({"sp": labels, "x": x_shift + x * x_scale, "y": y})
    return data, {"A": pf.vcv(pf.read_tree(newick(parent, depth * length, labels)))}


def gaussian(signal, noise, scale=1, shift=0):
    return lambda x, u, rng: shift + scale * (1 + x + signal * u + noise * rng.normal(size=len(x)))


def bernoulli(signal, intercept=0):
    return lambda x, u, rng: rng.binomial(1, expit(intercept + 0.5 * x + signal * (u - u.mean())))


def poisson(signal, intercept):
    return lambda x, u, rng: rng.poisson(np.exp(intercept + 0.5 * x + signal * (u - u.mean())))


HARD = {
    "no signal": ("gaussian", gaussian(0, 1), {}),
    "near-zero sigma": ("gaussian", gaussian(1, 1e-6), {}),
    "tiny response": ("gaussian", gaussian(1, 0.5, 1e-6), {}),
    "huge response": ("gaussian", gaussian(1, 0.5, 1e6), {}),
    "distant response": ("gaussian", gaussian(1, 0.5, shift=1e6), {}),
    "tiny predictor": ("gaussian", gaussian(1, 0.5), {"x_scale": 1e-6}),
    "huge predictor": ("gaussian", gaussian(1, 0.5), {"x_scale": 1e6, "x_shift": 1e9}),
    "deep tree": ("gaussian", gaussian(1, 0.5), {"depth": 1e8}),
    "student, tiny response": ("student", gaussian(1, 0.5, 1e-6), {}),
    "student, huge response": ("student", gaussian(1, 0.5, 1e6), {}),
    "student, near-zero sigma": ("student", gaussian(1, 1e-6), {}),
    "binary, no signal": ("bernoulli", bernoulli(0), {}),
    "binary, strong signal": ("bernoulli", bernoulli(8), {}),
    "binary, rare": ("bernoulli", bernoulli(1, -4), {}),
    "binary, tiny predictor": ("bernoulli", bernoulli(1), {"x_scale": 1e-6}),
    "binary, huge predictor": ("bernoulli", bernoulli(1), {"x_scale": 1e6}),
    "counts, no signal": ("poisson", poisson(0, 1), {}),
    "counts, strong signal": ("poisson", poisson(3, 2), {}),
    "counts, rare": ("poisson", poisson(1, -3.5), {}),
    "counts, huge": ("poisson", poisson(1, 14), {}),
    "overdispersed counts": ("negbinomial", poisson(1, 3), {}),
}


@pytest.mark.filterwarnings("error::phyloformula.PhyloformulaWarning")
@pytest.mark.long
@pytest.mark.ci
@pytest.mark.parametrize("name", HARD)
def test_hard_posteriors(name):
    family, respond, options = HARD[name]
    data, data2 = simulated(respond, **options)
    fit = pf.brm(FORMULA, data, family, data2=data2, seed=1)
    summary = fit.summary()
    assert fit.sampled.kept_attempt.divergences == 0
    assert summary["Rhat"].max() < 1.01
    assert summary["Bulk_ESS"].min() > 400


@pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
def test_divergences_bring_bounded_retries_of_which_the_best_is_kept(monkeypatch):
    run = Chain.run

    def run_and_diverge(chain, *arguments):
        statistics = run(chain, *arguments)
        statistics["diverging"][: 1 if chain.tuning.nuts["target_accept"] == 0.95 else 50] = True
        return statistics

    monkeypatch.setattr(Chain, "run", run_and_diverge)
    data, data2 = simulated(gaussian(1, 0.5), tips=20)
    model = pf.Model(FORMULA, data, data2=data2)
    fit = model.fit(seed=1, iter=200)
    retried = fit.sampled
    assert "only the draws of attempt 2 are kept" in repr(fit)
    assert [attempt.adapt_delta for attempt in retried.attempts] == [0.8, 0.95, 0.99, 0.999]
    assert retried.count == 400
    assert retried.statistics["diverging"].sum() == retried.kept_attempt.divergences == 4
    assert retried.timings["sample"] > sum(attempt.seconds for attempt in retried.attempts)
    chosen = model.fit(seed=1, iter=200, control={"adapt_delta": 0.7}).sampled
    assert [attempt.adapt_delta for attempt in chosen.attempts] == [0.7]


@pytest.mark.filterwarnings("error::phyloformula.PhyloformulaWarning")
def test_more_effects_than_rows_do_not_draw_sigma_to_zero():
    data, tree = comparative(30, 2, seed=5)
    formula = "y ~ x + region + (1|gr(phylo, cov=A)) + (1 + x|site)"
    fit = pf.brm(formula, data[data.phylo != "t3"], data2={"A": pf.read_tree(tree)}, seed=1)
    assert fit.summary().loc["sigma", "Estimate"] == pytest.approx(0.4, abs=0.1)


def test_a_group_beside_correlated_residuals_mixes_at_the_first_attempt():
    data, tree = comparative(600, seed=11)
    fit = pf.brm("ysite ~ x + fcor(pagel(A), gr=phylo) + (1|site)", data, data2={"A": pf.read_tree(tree)}, seed=1)
    assert len(fit.sampled.attempts) == 1
    assert fit.summary()["Bulk_ESS"].min() > 2000


def test_draws_that_cannot_fit_in_memory_are_refused():
    with pytest.raises(pf.PhyloformulaError, match="GB"):
        pf.brm("Reaction ~ Days", pf.datasets.load("sleepstudy"), iter=10**12)


def test_effects_are_sampled_when_every_parameter_is_fixed():
    data, data2 = simulated(bernoulli(1), tips=20)
    fit = pf.brm("y ~ 0 + (1|gr(sp, cov=A))", data, "bernoulli", pf.prior("constant(1)", "sd"), data2, seed=1)
    assert np.corrcoef(fit.ranef()["Estimate"].droplevel(["group", "coef"])[data["sp"]], data["y"])[0, 1] > 0.3


@pytest.mark.filterwarnings("error::phyloformula.PhyloformulaWarning")
@pytest.mark.parametrize(
    "seed", [pytest.param(99, id="a peak that only its sites make"), pytest.param(346, id="censored, sigma near 0")]
)
def test_awkward_random_models_converge_soon(seed):
    assert len(generate(seed).model().fit(seed=seed).sampled.attempts) <= 2


def test_a_tree_crossed_with_many_more_sites_mixes_at_the_first_attempt():
    data, tree = tree_and_sites(60, 1000, 2000)
    fit = pf.brm("cnt ~ x + (1|gr(phylo, cov=A)) + (1|site)", data, "poisson", data2={"A": pf.read_tree(tree)}, seed=1)
    assert len(fit.sampled.attempts) == 1
    assert fit.summary()[["Bulk_ESS", "Tail_ESS"]].min(axis=None) > 1500


@pytest.mark.filterwarnings("error::phyloformula.PhyloformulaWarning")
def test_a_nearly_normal_posterior_takes_one_step_a_draw_and_reports_no_greatest_depth():
    data, data2 = simulated(gaussian(1, 0.5), tips=500)
    fit = pf.brm(FORMULA, data, data2=data2, seed=1)
    assert fit.sampled.statistics["n_steps"].mean() < 1.2
    assert not fit.sampled.statistics["maxdepth_reached"].any()
    assert fit.summary()[["Bulk_ESS", "Tail_ESS"]].min(axis=None) > 1500
