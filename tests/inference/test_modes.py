"""Posteriors with several modes, on simulated data, against quadrature."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import phyloformula as pf
from benchmarks.simulate import brownian, coalesce, newick
from phyloformula.inference.chain import Chain, ChainError
from phyloformula.inference.mixing import frozen_chains
from phyloformula.inference.modes import ModeFinder, Modes
from phyloformula.inference.pilot.run import run_pilot
from phyloformula.inference.pilot.whitening import Mode, Whitening
from phyloformula.inference.sampling import prepare
from phyloformula.inference.warped import Partition, WarpedTarget
from tests.exactness import differences
from tests.sweep.cases import generate

pytestmark = pytest.mark.filterwarnings("error::phyloformula.PhyloformulaWarning")
TREE = "(1|gr(sp, cov=A))"
NARROW = pf.prior("normal(0, 1)", "b")


def species(tips, seed=0):
    rng = np.random.default_rng(seed)
    parent, length = coalesce(tips, rng)
    labels = [f"t{tip}" for tip in range(tips)]
    x, z, noise = rng.normal(size=(3, tips))
    data = pd.DataFrame({"sp": labels, "u": brownian(parent, length, rng), "x": x, "z": z, "noise": noise})
    return data, {"A": pf.vcv(pf.read_tree(newick(parent, length, labels)), corr=True)}


def squared_model(prior="normal(1, 3)"):
    data = pd.DataFrame({"y": 4 + 0.1 * stats.norm.ppf((np.arange(50) + 0.5) / 50)})
    return pf.Model(pf.bf("y ~ a^2", "a ~ 1", nl=True), data, prior=pf.prior(prior, nlpar="a"))


def assert_share(is_inside, expected):
    assert np.mean(is_inside) == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize(
    ("formula", "family", "units"),
    [
        (f"y ~ x + {TREE}", "gaussian", 1),
        ("y ~ x", "gaussian", 1),
        (f"y ~ x + {TREE}", "student", 1),
        ("y ~ x + fcor(pagel(A), gr=sp)", "gaussian", 1e4),
        pytest.param("y ~ x + s(z)", "gaussian", 1, marks=pytest.mark.long),
        pytest.param(f"y ~ x + {TREE}", "skew_normal", 1, marks=pytest.mark.long),
    ],
)
@pytest.mark.filterwarnings("ignore:.*diverged:phyloformula.PhyloformulaWarning")
def test_a_prior_at_odds_with_the_data_does_not_hide_the_main_mode(formula, family, units):
    """By quadrature, under 1e-10 of the mass is in the mode near 5, to which a climb from zero leads."""
    data, data2 = species(120)
    data["y"] = units * (25 * data.x + data.u / 2 + data.noise / 2)
    fit = pf.brm(formula, data, family, pf.prior(f"normal(0, {units})", "b", coef="x"), data2, seed=1)
    assert fit.draws().b_x.min() > 24 * units


def slope_share(x, y, log_prior, cut):
    """Return the posterior probability that the slope is above `cut`, under a 1/sigma prior."""
    slopes = np.sort(np.r_[np.linspace(-40, 40, 80_001), np.linspace(-0.1, 0.1, 20_001)])
    squares = y @ y - 2 * slopes * (x @ y) + slopes**2 * (x @ x)
    weights = special.softmax(log_prior(slopes) - len(y) / 2 * np.log(squares)) * np.gradient(slopes)
    return weights[slopes > cut].sum() / weights.sum()


@pytest.mark.parametrize(
    ("prior", "distribution", "slope", "noise", "cut"),
    [("normal(0, 1)", stats.norm(), 18.78, 0.5, 12), ("student_t(3, 0, 0.002)", stats.t(3, 0, 0.002), 1.07, 1, 0.3)],
)
def test_the_modes_of_the_prior_and_of_the_data_get_their_shares(prior, distribution, slope, noise, cut):
    x = stats.norm.ppf((np.arange(50) + 0.5) / 50)
    residuals = np.random.default_rng(0).permutation(x)
    y = slope * x + noise * (residuals - x * (x @ residuals) / (x @ x))
    expected = slope_share(x, y, distribution.logpdf, cut)
    assert 0.1 < expected < 0.9
    priors = [pf.prior(prior, "b"), pf.prior("jeffreys()", "sigma")]
    fit = pf.brm("y ~ 0 + x", pd.DataFrame({"x": x, "y": y}), prior=priors, seed=1)
    assert_share(fit.draws().b_x > cut, expected)


def test_the_roots_of_a_curve_get_their_shares_on_any_number_of_cores():
    one, two = (squared_model().fit(seed=1, cores=cores) for cores in (1, 2))
    assert_share(one.draws().b_a_Intercept > 0, special.expit(4 / 9))
    pd.testing.assert_frame_equal(one.draws(), two.draws())
    assert "Modes: 2, with 6" in " ".join(repr(one).split())


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 11))])
def test_a_mixture_weighs_its_modes(seed):
    """Three clusters, two components. By importance sampling, the mode with mu1 below -8 has 48% of the mass."""
    clusters = [(40, -10, 1), (30, 0, 1), (42, 10, 1.05)]
    y = np.concatenate([stats.norm.ppf((np.arange(n) + 0.5) / n, centre, width) for n, centre, width in clusters])
    fit = pf.brm("y ~ 1", {"y": y}, "mixture(gaussian, gaussian)", seed=seed)
    assert_share(fit.draws().b_mu1_Intercept < -8, 0.48)


def test_more_modes_than_can_be_weighed_are_a_failure():
    data = pd.DataFrame({"y": 0.5 + 0.05 * stats.norm.ppf((np.arange(20) + 0.5) / 20)})
    model = pf.Model(pf.bf("y ~ sin(20 * a)", "a ~ 1", nl=True), data, prior=pf.prior("normal(0, 1)", nlpar="a"))
    with pytest.warns(pf.PhyloformulaWarning, match="did not converge.*more modes"):
        assert not model.fit(seed=1, iter=400, chains=2).diagnose().loc["Missed modes", "ok"]


def test_chains_that_stay_apart_lead_to_the_mode_that_the_search_missed(monkeypatch):
    def find_one(finder, _):
        whitening = Whitening(np.array([0.0, -2.0]), np.array([1.0, 0.1]))
        return Modes((Mode(finder.target, whitening),))

    monkeypatch.setattr(ModeFinder, "find", find_one)
    fit = squared_model().fit(seed=1, chains=8)
    assert len(fit.sampled.attempts) > 1
    assert_share(fit.draws().b_a_Intercept > 0, special.expit(4 / 9))


def test_overlaid_modes_keep_the_integral_and_have_the_right_gradient():
    """Whatever the maps and the partition: here they are poor ones."""
    target = prepare(pf.Model("y ~ 1", {"y": [0.3, -1.2, 0.8, 2.1, -0.4, 0.9]}).design, "auto")[0]
    fitted = run_pilot(target, None, np.random.default_rng(0))
    shifted = Whitening(fitted.centre + 0.5, fitted.scale, np.array([[0.7, 0.2], [-0.1, 0.3]]))
    modes = [Mode(target, fitted), Mode(target, shifted)]
    overlaid = WarpedTarget(modes, Partition.of(modes, np.array([0.0, -1.0])))
    grid = np.stack(np.meshgrid(*[np.linspace(-16, 16, 81)] * 2), -1).reshape(-1, 2)
    one, both = (special.logsumexp([each.density(u)[0] for u in grid]) for each in (WarpedTarget(modes[:1]), overlaid))
    assert both == pytest.approx(one, abs=2e-3)
    u = np.array([0.4, -0.7])
    expected = differences(lambda at: overlaid.density(at)[0], u)
    np.testing.assert_allclose(overlaid.density(u)[1], expected, rtol=1e-6)


@pytest.mark.parametrize("noise", [0, 1e-15])
def test_chains_that_do_not_move_are_called_a_failure_whatever_their_rhat(noise):
    model = pf.Model("y ~ 1", {"y": [0.3, -1.2, 0.8]})
    values = 1 + noise * np.random.default_rng(0).normal(size=(4000, 2))
    fit = model.from_draws(pd.DataFrame(values, columns=["b_Intercept", "sigma"]))
    assert "did not move" in " ".join(repr(fit).split())


def test_only_the_chain_that_stuck_is_called_frozen():
    chains = np.random.default_rng(0).normal(size=(3, 4, 500))
    chains[2], chains[:2, 1] = 7.0, np.repeat(chains[:2, 1, :5], 100, axis=1)
    assert frozen_chains(chains).tolist() == [False, True, False, False]


def test_frozen_chains_are_run_again_from_elsewhere(monkeypatch):
    run, calls = Chain.run, []

    def freeze_at_first(chain, *arguments):
        statistics = run(chain, *arguments)
        calls.append(chain)
        if len(calls) <= 4:
            chain.store[:] = chain.store[0]
        return statistics

    monkeypatch.setattr(Chain, "run", freeze_at_first)
    fit = pf.brm("Reaction ~ Days", pf.datasets.load("sleepstudy"), seed=1, cores=1)
    assert len(fit.sampled.attempts) == 2
    assert fit.summary().loc["b_Days", "Estimate"] == pytest.approx(10.47, abs=0.1)


@pytest.mark.parametrize("is_curable", [True, False])
def test_a_failed_start_is_tried_afresh_and_then_told_in_plain_words(monkeypatch, is_curable):
    def nowhere(finder, *_):
        return Mode(finder.target, Whitening(np.full(3, 1e4), np.ones(3)))

    monkeypatch.setattr(ModeFinder, "find", lambda finder, _: Modes((nowhere(finder),)))
    model = pf.Model("Reaction ~ Days", pf.datasets.load("sleepstudy"))
    if is_curable:
        assert model.fit(seed=1).summary().loc["b_Days", "Estimate"] == pytest.approx(10.47, abs=0.1)
    else:
        monkeypatch.setattr(ModeFinder, "_at_guess", nowhere)
        with pytest.raises(ChainError, match=r"^No starting values"):
            model.fit(seed=1)


def test_a_scout_that_makes_the_sampler_panic_is_given_up(monkeypatch):
    def fit():
        with warnings.catch_warnings(action="ignore"):  # of the short chain
            return generate(1399).model().fit(chains=1, iter=300, seed=1)

    expected = fit().fixef()
    monkeypatch.setattr("phyloformula.inference.modes.HOPELESS", -np.inf)
    assert ((fit().fixef() - expected)["Estimate"].abs() < expected["Est.Error"] / 2).all()
