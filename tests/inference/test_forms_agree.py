"""The integrated and transported models against the plain one. All data are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula.latent.planning import plan_fields
from tests.exactness import assert_gradient_is_right, assert_same_density, piloted, random_position
from tests.support import AWKWARD_TREES, as_reference, assert_same_posterior

PHYLO = "gr(sp, cov=A)"
PRIORS = [pf.prior("normal(0, 1)", "b"), pf.prior("normal(0, 1)", "sd")]


def rows(seed=0):
    """Unequal rows for each of six species, in no order."""
    rng = np.random.default_rng(seed)
    sp = rng.permutation(np.repeat(list("abcdef"), [1, 2, 7, 3, 5, 4]))
    n = len(sp)
    d = pd.DataFrame({"sp": sp, "site": rng.choice(list("pqrs"), n), "x": rng.normal(size=n), "obs": range(n)})
    d["w"] = rng.uniform(0.3, 2, n)
    d["y"], d["y2"] = rng.normal(size=(2, n)) + d["x"].to_numpy()
    d["count"], d["yes"] = rng.poisson(3, n), rng.integers(2, size=n)
    return d


def not_a_tree():
    """A shuffled covariance with negative entries."""
    root = np.random.default_rng(1).normal(size=(7, 7))
    labels = list("fcagebd")
    return pd.DataFrame(root @ root.T / 7, index=labels, columns=labels)


def covariance(name, corr=False):
    return pf.vcv(pf.read_tree(AWKWARD_TREES[name]), corr=corr)


def check(model):
    assert_same_density(model)
    assert_gradient_is_right(model)


@pytest.mark.parametrize("tree", AWKWARD_TREES)
@pytest.mark.parametrize(
    ("formula", "family", "corr"),
    [
        (f"y ~ x + (1|{PHYLO})", "gaussian", False),
        (f"y ~ x + (x|{PHYLO}) + (1|sp)", "gaussian", True),
        (f"count ~ x + (1|{PHYLO}) + (1|obs)", "poisson", True),
    ],
)
def test_density_and_gradient_on_awkward_trees(tree, formula, family, corr):
    check(pf.Model(formula, rows(), family, data2={"A": covariance(tree, corr)}))


IN_SIGMA = f"bf(y ~ x + (1|{PHYLO}), sigma ~ x + (1|site))"
STRUCTURES = {
    f"y | weights(w) ~ x + (1|{PHYLO}) + (1|site)": ["integrated"],
    f"y | se(w, sigma = TRUE) ~ x + (x||{PHYLO})": ["integrated"],
    IN_SIGMA: ["leading", "integrated"],
    f"bf(y ~ x + (1|p|{PHYLO}), sigma ~ (1|p|{PHYLO}))": ["leading"],
    f"bf(mvbind(y, y2) ~ x + (1|p|{PHYLO})) + set_rescor(TRUE)": ["integrated"],
    f"bf(mvbind(y, y2) ~ x + (1|{PHYLO})) + set_rescor(FALSE)": ["integrated", "integrated"],
    f"bf(y ~ (1|{PHYLO})) + bf(y2 ~ (1|site)) + set_rescor(TRUE)": ["integrated"],
    f"bf(y ~ (1|p|{PHYLO})) + bf(yes ~ (x|p|{PHYLO}), family = bernoulli) + set_rescor(FALSE)": ["leading"],
    f"bf(yes ~ x + (x|{PHYLO}) + (1|site), family = bernoulli(probit))": ["trailing", "leading"],
    "y ~ x + (1|site/sp) + (0 + x|site)": ["integrated"],
    "y ~ x + w": [],
    "y ~ 0 + x + site": [],
    "bf(w ~ x, family = lognormal)": [],
}


@pytest.mark.parametrize("formula", STRUCTURES)
def test_density_and_gradient_for_each_structure(formula):
    model = pf.Model(formula, rows(), data2={"A": covariance("not ultrametric")})
    assert [field.role for field in plan_fields(model.design)] == STRUCTURES[formula]
    # Laplace's method over the effects on sigma gives another answer once those on the mean are integrated out.
    # test_location_scale.py integrates over them instead.
    (assert_gradient_is_right if "sigma ~ (1|" in formula or formula == IN_SIGMA else check)(model)


@pytest.mark.parametrize("formula", [f"y ~ x + (x|{PHYLO})", f"bf(count ~ (x|{PHYLO}) + (1|obs), family = poisson)"])
def test_density_and_gradient_for_a_matrix_that_is_no_tree(formula):
    check(pf.Model(formula, rows(), data2={"A": not_a_tree()}))


def test_integrated_density_is_the_multivariate_normal():
    d, tree = rows(), covariance("extra tips")
    flat = [pf.prior("", class_) for class_ in ("Intercept", "sd", "sigma")]
    target, _ = piloted(pf.Model(f"y ~ x + (1|{PHYLO})", d, prior=flat, data2={"A": tree}))
    shared = tree.to_pandas().loc[d["sp"], d["sp"]].to_numpy()
    for seed in range(3):
        position = random_position(target, seed)
        at = {key: value.item() for key, value in target.values(position).items()}
        spread = at["sd_sp"] ** 2 * shared + at["sigma"] ** 2 * np.eye(len(d))
        expected = stats.multivariate_normal(at["b_Intercept"] + at["b"] * d["x"], spread).logpdf(d["y"])
        jacobian = np.log(at["sd_sp"] * at["sigma"])
        assert target.density(position)[0] == pytest.approx(expected + jacobian)


@pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
@pytest.mark.parametrize(
    ("formula", "family", "matrix"),
    [
        (f"y ~ x + (x|{PHYLO}) + (1|sp)", "gaussian", "zero sisters"),
        (f"y ~ x + (1|{PHYLO}) + (1|site)", "gaussian", "stem and singletons"),
        (IN_SIGMA, "gaussian", "polytomy"),
        (f"yes ~ x + (1|{PHYLO})", "bernoulli", "not ultrametric"),
        (f"y ~ x + (x|{PHYLO})", "gaussian", None),
        (f"count ~ x + (x|{PHYLO})", "poisson", None),
    ],
)
def test_posteriors_agree_effects_included(formula, family, matrix):
    # Under the default prior, this sd has a tail too heavy for its variance to be estimated.
    priors = PRIORS + [pf.prior("normal(0, 0.5)", "sd", dpar="sigma")] * (formula == IN_SIGMA)
    model = pf.Model(formula, rows(), family, priors, {"A": covariance(matrix) if matrix else not_a_tree()})
    fast, plain = model.fit(seed=1), model.fit(seed=2, method="cholesky", control={"adapt_delta": 0.95})
    assert_same_posterior(fast.summary(), as_reference(plain))
    found, expected = (fit.draws("^r_", regex=True).filter(like="r_") for fit in (fast, plain))
    np.testing.assert_allclose((found.mean() - expected.mean()) / expected.std(), 0, atol=0.2)
    np.testing.assert_allclose(found.std() / expected.std(), 1, atol=0.2)
