"""Marginal likelihoods against quadrature, and against the mean likelihood of draws from the prior."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import phyloformula as pf
from phyloformula.comparison.bridge import bridge
from phyloformula.inference.draws import Draws
from phyloformula.latent.root_field import RootField
from phyloformula.latent.sparse_field import SparseField
from phyloformula.latent.spectral_field import SpectralField
from phyloformula.posterior.posterior import training_states
from phyloformula.priors.distributions import Distribution
from phyloformula.priors.normalising import _log_chance_of_order
from tests.reports.fits import with_draws
from tests.structures.simulated import everything
from tests.structures.solvers import use_solver
from tests.support import conformance_objects

long = pytest.mark.long
PHYLO = "(1|gr(phylo, cov = A))"
B, INTERCEPT = "prior(normal(0, 0.5), b)", "prior(normal(0.5, 0.7), Intercept)"
SD, SIGMA = "prior(normal(0, 0.5), sd)", "prior(gamma(16, 16), sigma, lb = 0.7)"
MIXTURE = ["prior(normal(0, 1), Intercept, dpar = mu1)", *(SIGMA.replace("sigma", f"sigma{k}") for k in (1, 2))]
TWO_RESPONSES = [f"{each[:-1]}, resp = {name})" for each in (SD, SIGMA, INTERCEPT) for name in ("y", "y2")]


def few_rows(count=9):
    objects = conformance_objects()
    return objects.pop("d").head(count), objects


def evidence(formula, family, priors, data=None, **options):
    """The result depends on the model alone, so any draws will do for a fit."""
    rows, matrices = few_rows()
    model = pf.Model(formula, rows if data is None else data, family, " + ".join(priors), matrices)
    return model, pf.Fit(model.design, Draws(1, 1, {}), model).marginal_likelihood(**options)


def mean_likelihood(model, count):
    """Return the log of the likelihood's mean over the prior, and its error."""
    fit = with_draws(model, count)
    logs = np.concatenate(
        [
            sum(each.log_density(each.outcome(state), state).sum(axis=-1) for each in model.design.likelihoods)
            for _, state in training_states(fit)
        ]
    )
    weights = special.softmax(logs)
    return special.logsumexp(logs) - np.log(count), np.sqrt(weights @ weights)


def assert_close(found, expected, error=0.0):
    assert np.hypot(found.error, error) < 0.08
    assert abs(found.logml - expected) < 4 * np.hypot(found.error, error)


def case(*values, is_long=True):
    return pytest.param(*values, marks=[long] * is_long, id=f"{values[0]} {values[1]} {values[2][0]}")


@pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
@pytest.mark.parametrize(
    ("formula", "family", "priors"),
    [
        case("ypos ~ x", "lognormal", ["prior(normal(0, 1), b, lb = 0.3)", INTERCEPT, SIGMA], is_long=False),
        case(f"yord ~ x + {PHYLO}", "cumulative", [B, SD, "prior(normal(0, 1.5), Intercept)"], is_long=False),
        case("y ~ x", "gaussian", ['prior("", b, lb = -1, ub = 2)', "prior(jeffreys(), sigma, lb = 0.2, ub = 3)"]),
        case("yord ~ 1", "cumulative", ["prior(normal(1, 1), Intercept, coef = 1)", "prior(normal(0, 2), Intercept)"]),
        case("yord ~ 1", "cumulative", ["prior(constant(0), Intercept, coef = 2)", "prior(normal(0, 2), Intercept)"]),
        case("yord ~ x", 'cumulative(threshold = "equidistant")', [B, "prior(normal(1, 1), delta)"]),
        case("yord ~ cs(x)", "sratio", [B, INTERCEPT]),
        case("y ~ 1", "mixture(gaussian, gaussian)", MIXTURE),
        case(f"y ~ x + {PHYLO} + (1|species)", "gaussian", [B, INTERCEPT, SD, SIGMA]),
        case(f"y ~ x + {PHYLO} + (1|h)", "gaussian", [B, INTERCEPT, SD, SIGMA]),
        case("y ~ x + (1 + x + z|gr(phylo, cov = A))", "gaussian", ["prior(lkj(2), cor)", B, INTERCEPT, SD, SIGMA]),
        case(f"ypos | weights(wt) ~ x + {PHYLO}", "lognormal", [B, INTERCEPT, SD, SIGMA]),
        case(f"y | se(sei, sigma = TRUE) ~ 1 + {PHYLO}", "student", [INTERCEPT, SD, SIGMA]),
        case("y ~ x + (1|gr(site, cov = S))", "gaussian", [B, INTERCEPT, SD, SIGMA]),
        case("ybin ~ x + (x|gr(site, cov = S)) + (1|h)", "bernoulli", [B, INTERCEPT, SD]),
        case("ybin ~ x + (1|gr(phylo, cov = ou(A)))", "bernoulli", [B, INTERCEPT, SD]),
        case("y ~ x + fcor(pagel(A), gr = phylo)", "gaussian", [B, INTERCEPT, SIGMA]),
        case("y ~ (1|gr(site, cov = matern(lon, lat)))", "gaussian", [INTERCEPT, SD, SIGMA]),
        case('ybin ~ x + (1|gr(g, dist = "student"))', "bernoulli", [B, INTERCEPT, SD]),
        case("y ~ x + (1|mm(g, g2))", "gaussian", [B, INTERCEPT, SD, SIGMA]),
        case("y ~ mo(xord)", "gaussian", [B, INTERCEPT, SIGMA]),
        case("y ~ s(x, k = 4)", "gaussian", [B, INTERCEPT, SIGMA, "prior(normal(0, 1), sds)"]),
        case("y ~ gp(x)", "gaussian", [INTERCEPT, SIGMA, "prior(normal(0, 1), sdgp)"]),
        case("y ~ x + z", "gaussian", ["prior(horseshoe(3, df_global = 3), b)", INTERCEPT, SIGMA]),
        case("y ~ x + z + w", "gaussian", ["prior(R2D2(0.4, 4, 1), b)", INTERCEPT, SIGMA]),
        case("y ~ ar(time, g)", "gaussian", [INTERCEPT, SIGMA, "prior(normal(0, 0.5), ar)"]),
        case(f"mvbind(y, y2) ~ {PHYLO.replace('1|', '1|p|')}", "gaussian", ["prior(lkj(2), rescor)", *TWO_RESPONSES]),
        case(f"ycat ~ {PHYLO}", "categorical", ["prior(normal(0, 1), Intercept, dpar = muinsectivore)"]),
    ],
)
def test_every_constant_counts(formula, family, priors):
    data = few_rows(4 if "mvbind" in formula else 9)[0]
    if "pagel" in formula:
        data = data.drop_duplicates("phylo")
    model, found = evidence(formula, family, priors, data)
    assert_close(found, *mean_likelihood(model, 100_000))


@long
@pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
@pytest.mark.parametrize(
    ("solver", "formula"),
    [
        (SparseField, "y ~ (1|gr(animal, cov = A)) + (1|site)"),
        (SparseField, "k ~ (1|gr(animal, cov = Q)) + (1|gr(host, cov = pagel(H)))"),
        (SparseField, "y ~ (1|gr(area, cov = matern(lon, lat, nu = 1)))"),
        (SparseField, "y | se(s, sigma = TRUE, cluster = site, rho = 0.5) ~ (1|host)"),
        (SparseField, "y | se(cov = V, gr = effect) ~ (1|site)"),
        *((SparseField, f'{y} ~ car(W, area, "{kind}")') for y in "yk" for kind in ("escar", "icar", "esicar", "bym2")),
        (SpectralField, "y ~ (1|gr(animal, cov = G)) + (1|site)"),
        (SpectralField, "y ~ (1|gr(host:flea, cov = H %x% P))"),
        (RootField, "k ~ (1|gr(host:flea, cov = H %x% P)) + (1|gr(host:flea, cov = H))"),
        (RootField, "k ~ (1|gr(animal, cov = A))"),
    ],
)
def test_each_solver_keeps_every_constant(solver, formula, monkeypatch):
    use_solver(monkeypatch, solver)
    data, data2 = everything()
    family, has_sigma = "poisson" if formula[0] == "k" else "gaussian", formula[0] == "y" and "cov = V" not in formula
    priors = [INTERCEPT, SD.replace("sd", "sdcar") if "car" in formula else SD, *[SIGMA] * has_sigma]
    model = pf.Model(formula, data.head(8), family, " + ".join(priors), data2)
    assert_close(with_draws(model).marginal_likelihood(), *mean_likelihood(model, 100_000))


@long
@pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
@pytest.mark.parametrize("rank", [1, 2])
def test_latent_factors_count_all_their_rotations(rank):
    data, names = few_rows(3)[0], ("y", "y2", "x")
    formula = f"bf(mvbind({', '.join(names)}) ~ (1|p|gr(phylo, cov = A, rank = {rank}))) + set_rescor(FALSE)"
    priors = [f"{each[:-1]}, resp = {name})" for each in (SD, SIGMA, INTERCEPT) for name in names]
    model, found = evidence(formula, "gaussian", priors, data)
    assert_close(found, *mean_likelihood(model, 200_000))


@long
def test_missing_responses_add_nothing_and_known_errors_are_integrated_over():
    data = few_rows(20)[0]
    gappy = data.assign(ypos=data["ypos"].mask(data.index % 4 == 0))
    priors = [INTERCEPT, "prior(gamma(4, 2), shape)"]
    with_gaps = evidence("ypos | mi() ~ 1", "Gamma(log)", priors, gappy)[1]
    without = evidence("ypos ~ 1", "Gamma(log)", priors, gappy)[1]
    assert_close(with_gaps, without.logml, without.error)
    priors = [INTERCEPT, SIGMA, "prior(constant(500), nu)"]
    latent = evidence("y | mi(sei) ~ 1", "student", priors, data)[1]
    summed = evidence("y | se(sei, sigma = TRUE) ~ 1", "student", priors, data)[1]
    assert_close(latent, summed.logml, summed.error)


@long
def test_gaps_that_are_integrated_out_leave_the_density_of_what_was_observed():
    data = few_rows()[0].assign(y=lambda d: d["y"].mask(d.index < 2), y2=lambda d: d["y2"].mask(d.index > 6))
    priors = [each for each in TWO_RESPONSES if "sd," not in each]
    apart = [evidence(f"{name} ~ 1", "gaussian", [INTERCEPT, SIGMA], data)[1] for name in ("y", "y2")]
    expected = apart[0].logml + apart[1].logml, np.hypot(apart[0].error, apart[1].error)
    both = "bf(y | mi() ~ 1) + bf(y2 | mi() ~ 1) + set_rescor(TRUE)"
    assert_close(evidence(both, "gaussian", [*priors, "prior(constant(0), rescor)"], data)[1], *expected)
    chained = "bf(y | mi() ~ 1) + bf(y2 | mi() ~ mi(y)) + set_rescor(FALSE)"
    assert_close(evidence(chained, "gaussian", [*priors, "prior(constant(0), b, resp = y2)"], data)[1], *expected)


@long
def test_measurements_in_me_count_as_data():
    own = ["prior(normal(0.5, 0.7), meanme)", SIGMA.replace("sigma", "sdme"), "prior(constant(0), b)"]
    model, joint = evidence("y ~ me(x, xse)", "gaussian", [INTERCEPT, SIGMA, *own])
    response = evidence("y ~ 1", "gaussian", [INTERCEPT, SIGMA])[1]
    measured = evidence("x | se(xse, sigma = TRUE) ~ 1", "gaussian", [INTERCEPT, SIGMA])[1]
    assert_close(joint, response.logml + measured.logml, np.hypot(response.error, measured.error))
    with pytest.raises(pf.PhyloformulaError, match=r"me\(\) terms for 'x'"):
        pf.bayes_factor(with_draws(model), response)


@cache
def birds(scale=1.0):
    """Return a fit to the shorebirds, and its log marginal likelihood by dense algebra and quadrature."""
    data, tree = pf.datasets.load("shorebird"), pf.datasets.load_tree("shorebird")
    priors = "prior(normal(0, 1), b) + prior(normal(3, 2), Intercept) + prior(exponential(3), sd)"
    matrix = scale * pd.DataFrame(np.asarray(pf.vcv(tree, corr=True)), tree.tip_labels, tree.tip_labels)
    formula = "log(Egg.Mass) ~ log(M.Mass) + (1|gr(Species, cov = A))"
    model = pf.Model(formula, data, prior=f"{priors} + prior(normal(0, 0.5), sigma)", data2={"A": matrix})
    x, y = np.log(data[["M.Mass", "Egg.Mass"]].to_numpy().T)
    related, fixed = matrix.loc[data["Species"], data["Species"]].to_numpy(), 4 + np.outer(x - x.mean(), x - x.mean())
    sds, sigmas = np.linspace(0.02, 1.0, 70), np.linspace(0, 0.2, 30)

    def log_joint(sd, sigma):
        root = np.linalg.cholesky(fixed + sd**2 * related + sigma**2 * np.eye(len(y)))
        normal = stats.norm.logpdf(np.linalg.solve(root, y - 3)).sum() - np.log(np.diag(root)).sum()
        return normal + np.log(3) - 3 * sd + stats.halfnorm.logpdf(sigma, 0, 0.5)

    joint = np.exp([[log_joint(sd, sigma) for sigma in sigmas] for sd in sds])
    return model, matrix, np.log(integrate.trapezoid(integrate.trapezoid(joint, sigmas), sds))


@long
def test_a_loaded_tree_sample_gives_the_mean_of_the_quadratures(tmp_path):
    (model, one, first), (_, other, second) = birds(), birds(0.3)
    pooled = pf.Model(model.formula, model.data, prior=model.priors, data2={"A": [one, other]})
    fit = pooled.fit(seed=1, cores=1)
    fit.save(tmp_path / "fit")
    found = pf.load(tmp_path / "fit").marginal_likelihood()
    np.testing.assert_allclose(found.by_part, [first, second], atol=0.1)
    assert_close(found, np.logaddexp(first, second) - np.log(2))
    assert "2 trees" in repr(found)


@long
@pytest.mark.parametrize("is_annealed", [False, True])
def test_the_error_is_honest_over_seeds(is_annealed, monkeypatch):
    monkeypatch.setattr("phyloformula.comparison.bridge.ENOUGH", 0.0 if is_annealed else np.inf)
    model, _, expected = birds()
    found = [with_draws(model).marginal_likelihood(seed=seed) for seed in range(40)]
    scores = np.array([(each.logml - expected) / each.error for each in found])
    assert 0.6 < np.sqrt(np.mean(scores**2)) < 1.4
    assert max(abs(each.logml - expected) for each in found) < 0.1


@long
def test_annealing_spans_a_posterior_that_no_normal_overlaps():
    """With one count for each of many levels and all else fixed, the integral is a product of single ones."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.poisson(np.exp(rng.normal(-1, 2, 600))), "g": np.arange(600)})
    model = pf.Model("y ~ (1|g)", data, "poisson", "prior(constant(-1), Intercept) + prior(constant(2), sd)")
    grid = np.linspace(-14, 12, 20_001)
    joint = stats.poisson.pmf(data["y"].to_numpy()[:, None], np.exp(grid)) * stats.norm.pdf(grid, -1, 2)
    expected = np.log(integrate.trapezoid(joint, grid)).sum()
    found = [with_draws(model).marginal_likelihood(seed=seed) for seed in range(12)]
    scores = np.array([(each.logml - expected) / each.error for each in found])
    assert 0.4 < np.sqrt(np.mean(scores**2)) < 1.6
    assert np.mean([each.error for each in found]) < 0.2


def test_the_bridge_knows_its_error_with_and_without_overlap():
    rng = np.random.default_rng(0)

    def estimate(spread):
        return bridge(3 + rng.normal(-(spread**2) / 2, spread, 1200), 3 + rng.normal(spread**2 / 2, spread, (4, 100)))

    scores = [(value - 3) / error for value, error in (estimate(2) for _ in range(200))]
    assert 0.85 < np.sqrt(np.mean(np.square(scores))) < 1.15
    assert estimate(15).error > 5


def test_the_chance_that_unlike_priors_are_in_order():
    low, high = Distribution("normal", (2.0, 1.0)), Distribution("normal", (-3.0, 0.5))
    assert _log_chance_of_order([low, high]) == pytest.approx(stats.norm.logcdf(-5 / np.hypot(1, 0.5)), abs=1e-3)


def test_a_flat_prior_is_refused_with_a_cure_that_works():
    data = few_rows(30)[0]
    fit = pf.brm(pf.bf("y ~ x", "sigma ~ z"), data, seed=1, cores=1)
    with pytest.raises(pf.PhyloformulaError, match="'b_x', 'b_sigma_z'") as caught:
        fit.marginal_likelihood()
    cured = eval(str(caught.value).rpartition("For a start: ")[2].rstrip("."), {"fit": fit, "pf": pf})
    result = cured.marginal_likelihood()
    assert result == cured.marginal_likelihood()
    assert pf.bayes_factor(result, result).bf == 1
    with pytest.raises(pf.PhyloformulaError, match="different rows"):
        pf.bayes_factor(result, with_draws(pf.Model("y ~ 1", data.head(20))))
    with pytest.raises(pf.PhyloformulaError, match="effort"):
        cured.marginal_likelihood(effort=0)
