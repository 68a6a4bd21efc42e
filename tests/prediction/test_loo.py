"""Leave-one-out densities against dense algebra and plain quadrature, and their smoothing against ArviZ."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import phyloformula as pf
from phyloformula.comparison.densities import log_densities, plan_integration
from phyloformula.comparison.psis import smooth
from tests.prediction.helpers import repeated_draw
from tests.reports.fits import with_draws
from tests.support import AWKWARD_TREES, conformance_objects

OBJECTS = conformance_objects()
DATA = OBJECTS.pop("d").sample(70, random_state=0).assign(row=np.arange(70))
pytestmark = pytest.mark.filterwarnings("ignore:The data can hardly tell")
PHYLO = "gr(phylo, cov = A)"


def at_one_draw(formula, family="gaussian", data=DATA, data2=OBJECTS, **given):
    """Return a fit whose draws are all alike, with parameters of about 0.5 but for those given."""
    model = pf.Model(formula, data, family, data2=data2)
    rng = np.random.default_rng(1)
    values = {name: rng.uniform(0.3, 0.6) for each in model.design.parameters for name in each.names}
    return repeated_draw(model, values | given, 2)


def densities(fit, training=None, responses=None):
    responses = responses or [each.name for each in fit.design.responses]
    integration = plan_integration(fit, responses, training)
    return log_densities(fit, integration, np.arange(fit.model.nobs))[0], integration


def dense_covariance(fit, residual):
    """Return the covariance of all responses, one after another, with every group effect integrated out."""
    design, values = fit.design, {key: array[0] for key, array in fit.sampled.stored.items()}
    names, size = [each.name for each in design.responses], len(design.frame)
    total = np.array(residual, dtype=float)
    for block in design.blocks:
        loadings = np.zeros((len(names), size, len(block.levels), len(block.columns)))
        for each in design.rows.loadings[block.key]:
            own = loadings[names.index(each.naming.resp)]
            own[np.arange(size)[:, None], each.codes[:, None], list(each.columns)] = each.matrix
        loadings = loadings.reshape(len(total), -1)
        factor = block.factor(values)
        total += loadings @ np.kron(block.covariance.dense(values), factor @ factor.T) @ loadings.T
    return total


def dense_densities(residuals, covariance, size, training=None):
    rows, found = np.arange(len(residuals)) % size, []
    for row in range(size):
        own, rest = rows == row, (rows != row) & (True if training is None else training[rows])
        weights = np.linalg.solve(covariance[np.ix_(rest, rest)], covariance[np.ix_(rest, own)]).T
        spread = covariance[np.ix_(own, own)] - weights @ covariance[np.ix_(rest, own)]
        found.append(stats.multivariate_normal(weights @ residuals[rest], spread).logpdf(residuals[own]))
    return np.array(found)


def population(fit, **options):
    return fit.posterior_linpred(re_formula="NA", **options).to_numpy()[0, 0]


@pytest.mark.parametrize("is_refit", [False, True])
@pytest.mark.parametrize(
    "terms",
    [
        f"(1|{PHYLO})",
        f"(1|{PHYLO}) + (1|species) + (1|row)",
        f"(x|{PHYLO}) + (1|species)",
        f"(0 + x|{PHYLO})",
        "(1|gr(phylo, cov = ou(A)))",
        "(1|gr(phylo, cov = pagel(A)))",
        "(1|gr(site, cov = S))",
        "(1|g/h)",
    ],
)
def test_gaussian_effects_are_integrated_exactly(terms, is_refit):
    fit, values = at_one_draw(f"y | se(sei, sigma = {'FALSE' if 'S)' in terms else 'TRUE'}) ~ x + {terms}")
    covariance = dense_covariance(fit, np.diag(DATA["sei"] ** 2 + values.get("sigma", 0) ** 2))
    training = np.arange(70) % 3 > 0 if is_refit else None
    found, integration = densities(fit, training)
    expected = dense_densities(DATA["y"].to_numpy() - population(fit), covariance, 70, training)
    scored = ~training if is_refit else slice(None)
    np.testing.assert_allclose(found[scored], expected[scored], rtol=1e-7)
    assert len(integration.integrated) == len(fit.design.blocks)


@pytest.mark.parametrize("name", AWKWARD_TREES)
@pytest.mark.parametrize("sigma", [0.5, 1e-9])
def test_awkward_trees_and_tiny_residuals(name, sigma):
    if sigma < 0.1 and name in ("zero sisters", "tiny and huge"):
        sigma = 1e-2  # or the dense algebra would lose its digits
    data = pd.DataFrame({"phylo": list("abcdef"), "y": [1.0, 1, 2, 0.5, 4, 3]})
    data2 = {"A": pf.vcv(pf.read_tree(AWKWARD_TREES[name]), corr=True)}
    fit, _ = at_one_draw(f"y ~ 1 + (1|{PHYLO})", "lognormal", data, data2, sigma=sigma)
    y = np.log(data["y"].to_numpy())
    expected = dense_densities(y - population(fit), dense_covariance(fit, sigma**2 * np.eye(6)), 6) - y
    np.testing.assert_allclose(densities(fit)[0], expected, rtol=1e-6)


@pytest.mark.parametrize("rescor", [False, True])
def test_several_responses(rescor):
    fit, values = at_one_draw(f"bf(mvbind(y, y2) ~ x + (1|p|{PHYLO})) + set_rescor({str(rescor).upper()})")
    sigma, correlation = np.array([values["sigma_y"], values["sigma_y2"]]), values.get("rescor__y__y2", 0)
    residual = np.kron(np.outer(sigma, sigma) * [[1, correlation], [correlation, 1]], np.eye(70))
    residuals, covariance = (DATA[["y", "y2"]].to_numpy() - population(fit)).T.ravel(), dense_covariance(fit, residual)
    np.testing.assert_allclose(densities(fit)[0], dense_densities(residuals, covariance, 70), rtol=1e-8)
    if not rescor:
        np.testing.assert_allclose(
            densities(fit, responses=["y2"])[0], dense_densities(residuals, covariance, 140)[70:]
        )


def plain_quadrature(fit, data, log_density, training=None):
    """Integrate each species' effects, given the other species', on a fine grid of their sums."""
    design, values = fit.design, {key: array[0] for key, array in fit.sampled.stored.items()}
    lead = max(design.blocks, key=lambda block: len(block.columns))
    k, codes = len(lead.columns), lead.codes(design.frame)
    means, covariances = np.zeros((len(lead.levels), k)), np.zeros((len(lead.levels), k, k))
    for block in design.blocks:
        precision, size = np.linalg.inv(block.covariance.dense(values)), len(block.columns)
        means[:, :size] += values[block.key] - precision @ values[block.key] / np.diag(precision)[:, None]
        covariances[:, :size, :size] += (
            block.factor(values) @ block.factor(values).T / np.diag(precision)[:, None, None]
        )
    grid = np.stack(np.meshgrid(*[np.linspace(-8, 8, 801 if k == 1 else 101)] * k), axis=-1).reshape(-1, k)
    loadings, fixed, found = design.rows.loadings[lead.key][0].matrix, population(fit), []
    for row, code in enumerate(codes):
        effects = means[code] + grid @ np.linalg.cholesky(covariances[code]).T
        rows = np.flatnonzero(codes == code)
        logs = log_density(data.iloc[rows], fixed[rows] + effects @ loadings[rows].T)
        rest = logs[:, rows != row if training is None else training[rows]].sum(axis=1) - (grid**2).sum(axis=1) / 2
        found.append(special.logsumexp(rest + logs[:, rows == row][:, 0]) - special.logsumexp(rest))
    return np.array(found)


def bernoulli(rows, linear):
    return stats.bernoulli.logpmf(rows["ybin"], special.expit(linear))


def poisson(rows, linear):
    return stats.poisson.logpmf(rows["cnt"], np.exp(linear))


@pytest.mark.parametrize("is_refit", [False, True])
@pytest.mark.parametrize("data", [DATA, DATA.drop_duplicates("phylo")], ids=["several rows", "one row"])
@pytest.mark.parametrize(
    ("formula", "log_density"),
    [
        (f"ybin ~ x + (1|{PHYLO})", bernoulli),
        (f"cnt ~ x + (1|{PHYLO}) + (1|species)", poisson),
        (f"ybin ~ x + (x|{PHYLO}) + (1|species)", bernoulli),
        ("ybin ~ x + (1|gr(site, cov = S))", bernoulli),
    ],
)
def test_quadrature_converges_to_the_integral(formula, log_density, data, is_refit, monkeypatch):
    monkeypatch.setattr("phyloformula.comparison.quadrature.RULES", [(987, 2)])
    monkeypatch.setattr("phyloformula.comparison.quadrature.HELD_OUT_RULE", (987, 0))
    fit, values = at_one_draw(formula, log_density.__name__, data, sd_phylo__Intercept=1.5)
    # The rule's nodes go through the drawn effects, so those must be a draw from the posterior of these data.
    data = data.assign(**{formula.split()[0]: fit.posterior_predict(seed=1)[0, 0].to_numpy()})
    fit = pf.Model(formula, data, log_density.__name__, data2=OBJECTS).from_draws(pd.DataFrame([values] * 2))
    training = np.arange(len(data)) % 3 > 0 if is_refit else None
    scored = ~training if is_refit else slice(None)
    expected = plain_quadrature(fit, data, log_density, training)
    np.testing.assert_allclose(densities(fit, training)[0][scored], expected[scored], atol=2e-3)


def test_smoothing_is_arvizs():
    from arviz_stats.base import array_stats

    rng = np.random.default_rng(0)
    for draws in (100, 4000):
        logs = -(rng.normal(size=(draws, 12)) ** 2) * np.geomspace(1e-3, 30, 12)
        elpd, pareto_k, p = array_stats.loo(logs.T[:, None])
        found = smooth(np.array_split(logs, 7), len(logs))
        np.testing.assert_allclose(found.elpd, elpd, rtol=1e-8)
        np.testing.assert_allclose(found.pareto_k, pareto_k, rtol=1e-6)
        np.testing.assert_allclose(found.lppd - found.elpd, p, rtol=1e-6)


def test_constant_and_impossible_rows():
    logs = np.full((100, 2), -1.5)
    logs[3, 1] = -np.inf
    found = smooth(np.array_split(logs, 7), len(logs))
    np.testing.assert_allclose(found.elpd, [-1.5, -np.inf])
    assert list(found.pareto_k) == [0, np.inf]


@pytest.mark.parametrize(("response", "family"), [("y", "hurdle_poisson"), ("y | trunc(lb = 1)", "poisson")])
def test_nodes_at_which_the_mean_underflows_count_for_nothing(response, family, monkeypatch):
    monkeypatch.setattr("phyloformula.comparison.quadrature.RULES", [(987, 0)])  # some lie very far out
    data = pd.DataFrame({"y": [1, 1, 1, 1, 1, 1], "g": list("abcdef")})
    fit = with_draws(pf.Model(f"{response} ~ (1|g)", data, family), 200, sd_g=20.0, b_Intercept=0.0)
    densities = log_densities(fit, plan_integration(fit, [""]), np.arange(6))
    assert not np.isnan(densities).any()
    assert densities.max() < np.inf
