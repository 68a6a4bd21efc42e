"""Crosses every family with every check: density, mean, simulation, tails, links, additions and gradient."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import phyloformula as pf
from phyloformula.families.base import FAMILIES, Given
from phyloformula.families.choose import as_family
from phyloformula.families.links import LINKS
from phyloformula.inference.sampling import prepare
from tests.exactness import differences, random_position
from tests.families.references import INVERSE_LINKS, NUMERIC, ORDINAL, UNORDERED, Mix

BOUNDABLE = [name for name in NUMERIC if "trunc" in as_family(name).additions]
ROWS = 40


def given_at(values, links=None):
    return Given({name: np.atleast_1d(value) for name, value in values.items()}, links or {})


def sample(name, size, seed=0):
    return as_family(name).simulate(given_at(NUMERIC[name][0]), (size,), np.random.default_rng(seed))


def assert_follows(y, cdf):
    """The Dvoretzky-Kiefer-Wolfowitz bound holds for discrete distributions too; its level here is 1e-5."""
    points = np.quantile(y, np.linspace(0, 1, 41), method="lower")
    assert np.abs((y[:, None] <= points).mean(axis=0) - cdf(points)).max() < 2.5 / np.sqrt(len(y))


def assert_compiled_density_is_right(model):
    """The sampler's density must move as the log-likelihood of results does, and have the right gradient."""
    target, _, _ = prepare(model.design, "auto")
    positions = [target.guess + 0.3 * (random_position(target, seed) - target.guess) for seed in (1, 2)]
    density, gradient = target.density(positions[0])
    assert np.isfinite(density)
    expected = gradient.copy()
    found = differences(lambda x: target.density(x)[0], positions[0], step=1e-6)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    if set(model.priors["prior"]) == {""}:
        (likelihood,), design = model.design.likelihoods, model.design
        for position in positions:
            state = design.state(design.rows, target.values(position))
            total = likelihood.pointwise(likelihood.outcome(state), state).sum()
            assert target.density(position)[0] == pytest.approx(total, rel=1e-9)


def test_every_family_is_listed():
    builtin = {name for name, family in FAMILIES.items() if family.__module__.startswith("phyloformula")}
    assert builtin <= {*NUMERIC, *ORDINAL, *UNORDERED}


@pytest.mark.parametrize("name", NUMERIC)
def test_density_mean_and_simulation(name):
    values, make = NUMERIC[name]
    family, reference, y = as_family(name), make(**values), sample(name, 20_000)
    assert not family.support.excludes(y).any()
    assert_follows(y, reference.cdf)
    np.testing.assert_allclose(family.log_density(y[:300], given_at(values)), np.log(reference.density(y[:300])))
    np.testing.assert_allclose(family.mean(given_at(values)), reference.mean())


@pytest.mark.parametrize("name", [name for name in NUMERIC if "mixture" not in name])
def test_every_link_of_every_parameter(name):
    (values, make), y = NUMERIC[name], sample(name, 50)
    for dpar in as_family(name).dpars:
        for link in dpar.links:
            family = as_family(name).with_links({dpar.name: link})
            assert as_family(str(family)) == family
            linear = LINKS[link].forward(values[dpar.name])
            natural = INVERSE_LINKS[link](linear)
            assert natural == pytest.approx(values[dpar.name], abs=1e-3)
            found = family.log_density(y, given_at(values | {dpar.name: linear}, {dpar.name: link}))
            np.testing.assert_allclose(found, np.log(make(**values | {dpar.name: natural}).density(y)))


@pytest.mark.parametrize("name", BOUNDABLE)
def test_probability_of_any_range(name):
    values, make = NUMERIC[name]
    points = np.array([-np.inf, -7, -np.pi, -1, 0, 0.2, 0.7, 1, 2, 2.5, np.pi, 6, 12, 13, np.inf])
    lower, upper = (each.ravel() for each in np.meshgrid(points, points))
    cdf = dict(zip(points, make(**values).cdf(points), strict=True))
    found = np.exp(as_family(name).log_between(lower, upper, given_at(values)))
    np.testing.assert_allclose(found, [max(cdf[b] - cdf[a], 0) for a, b in zip(lower, upper, strict=True)], atol=1e-11)


FAR = [
    ("gaussian", {}, -60, 70),
    ("student", {"nu": 300.0}, -1e4, 1e6),
    ("student", {"nu": 1e9}, -50, 45),
    ("skew_normal", {}, -30, 90),
    ("skew_normal", {"alpha": -40.0}, -90, 5),
    ("exgaussian", {}, -40, 2000),
    ("exgaussian", {"beta": 1e-4}, -40, 40),
    ("asym_laplace", {}, -900, 2000),
    ("lognormal", {}, 1e-15, 1e15),
    ("gamma", {"shape": 90.0}, 1e-6, 60),
    ("weibull", {"shape": 9.0}, 1e-50, 6),
    ("inverse.gaussian", {}, 1e-3, 2000),
    ("von_mises", {"kappa": 900.0, "mu": 0.1}, -2, 2.5),
    ("beta", {"phi": 900.0}, 1e-3, 0.99),
    ("binomial", {"trials": 5000.0}, 20, 4000),
    ("beta_binomial", {"trials": 5000.0, "phi": 9000.0}, 20, 4800),
    ("poisson", {"mu": 1500.0}, 10, 4000),
    ("negbinomial", {"mu": 1500.0, "shape": 2000.0}, 10, 5000),
    ("negbinomial", {"mu": 1500.0, "shape": 1e10}, 10, 4000),
]


@pytest.mark.parametrize(("name", "changes", "low", "high"), FAR)
def test_tails_far_beyond_the_range_of_floats(name, changes, low, high):
    family, given = as_family(name), given_at(NUMERIC[name][0] | changes)
    for y, sign in ((float(low), -1), (float(high), 1)):
        if family.support.is_whole:
            counts = np.arange(y + 1) if sign < 0 else np.arange(y + 1, changes.get("trials", 20_000) + 1)
            expected = special.logsumexp(family.log_density(counts, given))
        else:
            height = lambda at: family.log_density(np.array([at]), given)[0]  # noqa: E731
            width = abs(1e-7 * y / (height(y) - height(y * (1 + 1e-7))))
            reach = min(200, abs((family.support.ub if sign > 0 else family.support.lb) - y) / width)
            area, _ = integrate.quad(lambda t: np.exp(height(y + sign * width * t) - height(y)), 0, reach)  # noqa: B023
            expected = height(y) + np.log(area * width)
        assert expected < -200
        assert family.log_tail(np.array([y]), given, sign > 0)[0] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("size", [1e11, 1e14, 1e17, 1e40, 1e300])
@pytest.mark.parametrize(
    ("name", "dpar", "limit", "y"),
    [
        ("student", "nu", stats.norm(0.6, 1.3), [-9, -1, 0.6, 0.7, 3, 12]),
        ("negbinomial", "shape", stats.poisson(3.4), [0, 1, 3, 4, 30]),
        ("beta_binomial", "phi", stats.binom(12, 0.35), [0, 1, 4, 9, 11]),
    ],
)
def test_tails_reach_their_limit_as_the_dispersion_vanishes(name, dpar, limit, y, size):
    family, given, y = as_family(name), given_at(NUMERIC[name][0] | {dpar: size}), np.array(y, float)
    np.testing.assert_allclose(family.log_tail(y, given, False), limit.logcdf(y), atol=1e-7)
    np.testing.assert_allclose(family.log_tail(y, given, True), limit.logsf(y), atol=1e-7)


@pytest.mark.parametrize("shape", np.geomspace(1e5, 1e10, 11))
def test_tails_are_right_on_the_way_to_that_limit(shape):
    family, given = as_family("negbinomial"), given_at({"mu": 3.4, "shape": shape})
    counts = np.arange(200.0)
    ratios = (shape + counts) / (counts + 1) * (3.4 / (shape + 3.4))  # of each count's probability to the last's
    chances = np.exp(-shape * np.log1p(3.4 / shape)) * np.cumprod([1, *ratios[:-1]])
    expected = np.log([chances[y + 1 :].sum() for y in range(40)])
    np.testing.assert_allclose(family.log_tail(counts[:40], given, True), expected, atol=1e-7)


@pytest.mark.long
@pytest.mark.parametrize(("name", "changes", "low", "high"), FAR)
def test_truncated_means_agree_with_those_that_any_family_inherits(name, changes, low, high):
    family, given = as_family(name), given_at(NUMERIC[name][0] | changes)
    middle = family.mean(given)[0]
    lower = np.array([-np.inf, low, low, middle, high, (middle + high) / 2, -np.inf])
    upper = np.array([low, middle, high, np.inf, np.inf, high, np.inf])
    expected = pf.Family.mean_between(family, lower, upper, given)
    np.testing.assert_allclose(family.mean_between(lower, upper, given), expected, rtol=1e-4)


def with_every_addition(name):
    """Return a model with all the additions that the family takes, each parameter predicted, and its true values."""
    values, family, rng = dict(NUMERIC[name][0]), as_family(name), np.random.default_rng(3)
    y = sample(name, ROWS)
    step = 1.0 if family.support.is_whole else y.std() / 2
    lb = np.where(rng.random(ROWS) < 0.6, y - step * rng.integers(0, 3, ROWS), -np.inf)
    ub = np.where(rng.random(ROWS) < 0.6, y + step * rng.integers(1, 4, ROWS), np.inf)
    kind = rng.choice(["none", "none", "left", "right", "interval"], ROWS)
    kind[(y >= values.get("trials", np.inf)) | (lb == y)] = "none"
    data = pd.DataFrame(
        {"y": y, "y2": np.where(kind == "interval", y + 2 * step, np.nan), "kind": kind, "lb": lb, "ub": ub}
    )
    data = data.assign(w=rng.uniform(0.5, 2, ROWS), s=rng.uniform(0.5, 2, ROWS), n=values.get("trials"))
    written = {
        "cens": "kind, y2",
        "trunc": "lb, ub",
        "weights": "w",
        "trials": "n",
        "rate": "s",
        "se": "s, sigma = TRUE",
    }
    left = " + ".join(f"{each}({written[each]})" for each in written if each in family.additions)
    formulas = [f"{dpar.name} ~ 0 + Intercept" for dpar in family.dpars if not dpar.is_main]
    fixed = {each: values[each] for each in values if each.startswith("theta")}
    model = pf.Model(pf.bf(f"y | {left} ~ 0 + Intercept", *formulas, **fixed), data, name)
    draw = {
        f"b_{dpar.name}_Intercept".replace("b_mu_", "b_"): LINKS[family.link(dpar.name)].forward(values[dpar.name])
        for dpar in family.dpars
    }
    return model, model.from_draws(pd.DataFrame([draw] * 2000))


def reference_of(name, row):
    """Return a row's truncated distribution, which for a mixture has each component truncated."""
    (values, make), additions = NUMERIC[name], as_family(name).additions
    values = values | ({"rate": row.s} if "rate" in additions else {})
    values |= {each: np.hypot(values[each], row.s) for each in values if "sigma" in each and "se" in additions}
    whole, below = make(**values), row.lb - 1e-12
    if "trunc" not in additions:
        return whole, whole.cdf
    mass = lambda each: each.cdf(row.ub) - each.cdf(below)  # noqa: E731
    cut = Mix(*[(weight / mass(part if "mixture" in name else whole), part) for weight, part in whole.parts])
    cut.atoms = whole.atoms
    return cut, lambda y: cut.cdf(np.clip(y, below, row.ub)) - cut.cdf(below)


@pytest.mark.parametrize("name", NUMERIC)
def test_all_additions_at_once(name):
    model, fit = with_every_addition(name)
    family = as_family(name)
    log_lik, mean = (
        fit.log_lik(ndraws=1, seed=0).to_numpy()[0, 0],
        fit.posterior_epred(ndraws=1, seed=0).to_numpy()[0, 0],
    )
    predicted = fit.posterior_predict(seed=0).to_numpy()[0]
    for i, row in enumerate(model.data.itertuples()):
        reference, cdf = reference_of(name, row)
        censored = {"left": cdf(row.y), "right": 1 - cdf(row.y), "interval": cdf(row.y2) - cdf(row.y)}
        probability = censored.get(row.kind if "cens" in family.additions else "", reference.density(row.y))
        assert log_lik[i] == pytest.approx(row.w * np.log(probability), abs=1e-7)
        if i < 8 and "trunc" in family.additions:
            assert_follows(predicted[:, i], cdf)
            assert row.lb <= predicted[:, i].min() and predicted[:, i].max() <= row.ub
            assert mean[i] == pytest.approx(expected_value(family, reference, row), abs=2e-5)
    assert_compiled_density_is_right(model)


def expected_value(family, reference, row):
    lb, ub = max(row.lb, family.support.lb, -300), min(row.ub, family.support.ub, 300)
    if family.support.is_whole:
        return np.arange(lb, ub + 1) @ reference.density(np.arange(lb, ub + 1))
    y = np.sinh(np.linspace(np.arcsinh(lb), np.arcsinh(ub), 40_001))
    middles = (y[1:] + y[:-1]) / 2
    return middles * reference.density(middles) @ np.diff(y)


@pytest.mark.parametrize(
    ("name", "lb", "ub"), [("gaussian", 40, 41), ("gamma", 90, np.inf), ("poisson", 40, 50), ("hurdle_gamma", 0, 1e-3)]
)
def test_draws_from_a_range_that_is_seldom_hit(name, lb, ub):
    values = NUMERIC[name][0] | ({"hu": 2e-6} if "hurdle" in name else {})
    family = as_family(name)
    model = pf.Model(
        pf.bf("y | trunc(lb, ub) ~ 1", **{k: v for k, v in values.items() if k != "mu"}),
        {"y": [lb], "lb": [lb], "ub": [ub]},
        name,
    )
    fit = model.from_draws(pd.DataFrame({"b_Intercept": [LINKS[family.link()].forward(values["mu"])] * 2000}))
    y = fit.posterior_predict(seed=1).to_numpy().ravel()
    assert lb <= y.min() and y.max() <= ub
    assert abs(y.mean() - fit.posterior_epred().mean()) < 4 * y.std() / np.sqrt(len(y))


def linked_model(name, link):
    family, y = pf.family(name, link), sample(name, ROWS)
    data = {"y": y, "x": np.linspace(-1, 1, ROWS), "n": np.full(ROWS, 12)}
    centre = LINKS[link].forward(NUMERIC[name][0]["mu"])
    prior = [pf.prior(f"uniform({centre - 0.05}, {centre + 0.05})", "Intercept"), pf.prior("uniform(-0.02, 0.02)")]
    return pf.Model(f"y{' | trials(n)' * bool(family.required_additions)} ~ x", data, family, prior)


@pytest.mark.parametrize(
    ("name", "link"),
    [
        pytest.param(name, link, marks=[] if name in ("bernoulli", "poisson") else [pytest.mark.long])
        for name in NUMERIC
        if "mixture" not in name
        for link in as_family(name).dpars[0].links
    ],
)
def test_gradient_under_every_link(name, link):
    assert_compiled_density_is_right(linked_model(name, link))


@pytest.mark.parametrize("link", as_family("cumulative").dpars[0].links)
@pytest.mark.parametrize("name", ORDINAL)
def test_ordinal_families(name, link):
    rng, family = np.random.default_rng(0), pf.family(name, link)
    codes = np.arange(family.first_code, 5)
    data = pd.DataFrame({"y": np.resize(codes, 20), **{each: rng.normal(size=20) for each in "xzu"}, "w": 1.5})
    model = pf.Model(pf.bf("y | weights(w) ~ x + cs(z)", "disc ~ 0 + u"), data, family)
    cuts, specific = np.array([-1.0, 0.2, 1.1]), np.array([0.1, -0.1, 0.05])
    draw = {f"b_Intercept[{k + 1}]": cuts[k] for k in range(3)} | {f"bcs_z[{k + 1}]": specific[k] for k in range(3)}
    fit = model.from_draws(pd.DataFrame([draw | {"b_x": 0.7, "b_disc_u": 0.3, "hu": 0.25}] * 2000))
    margins = [np.exp(0.3 * row.u) * (cuts - specific * row.z - 0.7 * row.x) for row in data.itertuples()]
    shares = np.array([ORDINAL[name](INVERSE_LINKS[link], each) for each in margins])
    np.testing.assert_allclose(fit.posterior_epred()[0, 0], shares, atol=1e-12)
    np.testing.assert_allclose(np.exp(fit.log_lik()[0, 0] / 1.5), shares[np.arange(20), data.y - codes[0]], atol=1e-12)
    assert_follows(
        fit.posterior_predict(seed=0).to_numpy()[0, :, 0], lambda y: shares[0].cumsum()[np.int64(y) - codes[0]]
    )
    if link in ("logit", "probit", "cloglog"):
        assert_compiled_density_is_right(model)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("name", ORDINAL)
def test_ordinal_densities_stay_finite_far_from_the_thresholds(name, link):
    family = pf.family(name, link).learn(np.arange(1.0, 5))
    values = {"mu": np.array([[-60.0], [60.0]]), "thresholds": np.array([-1.0, 0, 1]), "disc": 1.0, "hu": 0.25}
    found = family.log_density(np.arange(family.first_code, 5.0), given_at(values, {"mu": link}))
    assert np.isfinite(found).all()
    np.testing.assert_allclose(special.logsumexp(found, axis=-1), 0, atol=1e-12)


@pytest.mark.parametrize("refcat", [None, "b", np.nan])
@pytest.mark.parametrize("name", UNORDERED)
def test_unordered_families(name, refcat):
    rng, family = np.random.default_rng(0), pf.family(name, refcat=refcat)
    assert as_family(str(family)) == family
    y = rng.dirichlet([2, 2, 2], 12) if name == "dirichlet" else rng.multinomial(9, [0.3, 0.3, 0.4], 12)
    data = pd.DataFrame(y, columns=list("abc")).assign(y=list("cab") * 4, n=9, x=rng.normal(size=12))
    left = {"categorical": "y", "multinomial": "cbind(a, b, c) | trials(n)", "dirichlet": "cbind(a, b, c)"}[name]
    model = pf.Model(f"{left} ~ 0 + x", data, family)
    slopes = {each: slope * (each != (refcat or "a")) for each, slope in zip("abc", [0.4, -0.6, 0.9], strict=True)}
    draw = {f"b_mu{each}_x": slope for each, slope in slopes.items() if slope} | {"phi": 7.0}
    fit = model.from_draws(pd.DataFrame([draw] * 2000))
    shares = special.softmax(np.outer(data.x, [*slopes.values()]), axis=1)
    references = [
        stats.dirichlet(7 * each) if name == "dirichlet" else stats.multinomial(9 if name == "multinomial" else 1, each)
        for each in shares
    ]
    predicted = fit.posterior_predict(seed=0).to_numpy()[0]
    if name == "categorical":
        y, predicted = np.eye(3)[[2, 0, 1] * 4], np.eye(3)[np.int64(predicted) - 1]
    densities = [
        (each.logpdf if name == "dirichlet" else each.logpmf)(row) for each, row in zip(references, y, strict=True)
    ]
    np.testing.assert_allclose(fit.log_lik()[0, 0], densities)
    np.testing.assert_allclose(fit.posterior_epred()[0, 0], [each.mean() for each in references])
    np.testing.assert_allclose(predicted[:, 0].mean(axis=0), references[0].mean(), rtol=0.15)
    np.testing.assert_allclose(np.cov(predicted[:, 0].T), references[0].cov(), rtol=0.25)
    assert_compiled_density_is_right(model)
