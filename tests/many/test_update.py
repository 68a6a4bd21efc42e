import pytest

import phyloformula as pf
from phyloformula.formula.spec import as_spec
from phyloformula.updating import updated_formula
from tests.many.cases import PHYLOGENETIC, QUICK, SHORT_RUNS, assert_same_draws, random_tree, simulated

pytestmark = pytest.mark.filterwarnings(SHORT_RUNS)
PRIORS = [pf.prior("normal(0, 1)", coef="x"), pf.prior("exponential(1)", "sigma"), pf.prior("exponential(2)", "sd")]
TREE = {"A": random_tree(0)}


@pytest.mark.parametrize(
    ("old", "change", "expected"),
    [
        ("y ~ x", ". ~ . + z", "y ~ x + z"),
        ("y ~ x", "~ . + z", "y ~ x + z"),
        ("y ~ x * z", ". ~ . - x:z", "y ~ x + z"),
        ("y ~ x", ". ~ . - x", "y ~ 1"),
        ("y ~ x", ". ~ . - 1", "y ~ 0 + x"),
        ("y ~ 0 + x", ". ~ . + z", "y ~ 0 + x + z"),
        ("y ~ x + z", ". ~ .^2", "y ~ x + z + x:z"),
        ("y ~ x + (1|g)", ". ~ . - (1 | g) + (x||g)", "y ~ x + (x||g)"),
        ("y ~ x + offset(z)", "log(.) ~ . + n", "log(y) ~ x + offset(z) + n"),
        ("y | weights(z) ~ x", "log(.) ~ .", "log(y) | weights(z) ~ x"),
        ("y | weights(z) ~ x", ". | se(n) ~ .", "y | weights(z) + se(n) ~ x"),
        ("y | weights(z) ~ x", "n ~ z", "n ~ z"),
        ("y ~ .", "n ~ . - z", "n ~ x"),
        ("bf(y ~ x, sigma ~ x)", ". ~ . + z", "bf(y ~ x + z, sigma ~ x)"),
        ("bf(y ~ x, sigma ~ x)", "bf(. ~ ., sigma ~ . + z)", "bf(y ~ x, sigma ~ x + z)"),
        ("bf(y ~ x, sigma = 1)", "bf(. ~ ., sigma ~ . + z)", "bf(y ~ x, sigma ~ z)"),
        (
            "bf(y ~ x, center = FALSE) + set_mecor(FALSE)",
            ". ~ . + z",
            "bf(y ~ x + z, center = FALSE) + set_mecor(FALSE)",
        ),
        ('bf(y ~ x, sigma2 = "sigma1")', ". ~ . + z", 'bf(y ~ x + z, sigma2 = "sigma1")'),
        ('bf(y ~ x, sigma2 = "sigma1")', "bf(. ~ ., sigma2 ~ z)", "bf(y ~ x, sigma2 ~ z)"),
        ("bf(y ~ a - x, a ~ 1, nl = TRUE)", ". ~ . * z", "bf(y ~ (a - x) * z, a ~ 1, nl = TRUE)"),
        ("bf(y ~ x) + bf(n ~ z, family = poisson)", "bf(n ~ .) + bf(y ~ 1)", "bf(n ~ z, family = poisson) + bf(y ~ 1)"),
        ("bf(y ~ x) + bf(n ~ 1) + set_rescor(FALSE)", ". ~ . + z", "bf(y ~ x + z) + bf(n ~ z) + set_rescor(FALSE)"),
    ],
)
def test_a_dot_stands_for_what_was_there(old, change, expected):
    assert str(updated_formula(as_spec(old), change, ["y", "x", "z"])) == str(as_spec(expected))


@pytest.fixture(scope="module")
def fit():
    return pf.brm(PHYLOGENETIC, simulated(), prior=PRIORS, data2=TREE, control={"max_treedepth": 9}, **QUICK)


@pytest.mark.parametrize(
    ("change", "fresh"),
    [
        ({}, {}),
        ({"formula": ". ~ . - x + z"}, {"formula": "y ~ z + (1|gr(sp, cov=A))", "prior": PRIORS[1:]}),
        ({"newdata": simulated(1)}, {"data": simulated(1)}),
        ({"data2": {"A": random_tree(1)}}, {"data2": {"A": random_tree(1)}}),
        ({"prior": pf.prior("normal(0, 3)", "sd")}, {"prior": [*PRIORS[:2], pf.prior("normal(0, 3)", "sd")]}),
        (
            {"formula": "n ~ .", "family": "poisson"},
            {"formula": "n ~ x + (1|gr(sp, cov=A))", "family": "poisson", "prior": PRIORS[::2]},
        ),
        (
            {"iter": 60, "control": {"adapt_delta": 0.9}},
            {"iter": 60, "control": {"adapt_delta": 0.9, "max_treedepth": 9}},
        ),
    ],
)
def test_an_update_equals_a_fresh_fit(fit, change, fresh):
    same = {
        "formula": PHYLOGENETIC,
        "data": simulated(),
        "prior": PRIORS,
        "data2": TREE,
        "control": {"max_treedepth": 9},
    }
    assert_same_draws(fit.update(**change), pf.brm(**same | QUICK | fresh))


def test_a_new_family_replaces_the_one_in_the_formula():
    fit = pf.brm(pf.bf("n ~ x", family="gaussian"), simulated(), **QUICK)
    assert "sigma" not in fit.update(family="poisson").columns


def test_a_pooled_fit_stays_pooled_while_it_uses_the_trees(fit):
    pooled = fit.update(data2={"A": (random_tree(seed) for seed in range(2))})
    assert len(pooled.update(". ~ . + z").parts) == 2
    assert len(pooled.update(". ~ x").parts) == 1


def test_mistakes_are_named(fit):
    with pytest.raises(pf.PhyloformulaError, match="newdata"):
        fit.update(data=simulated())
    with pytest.raises(pf.PhyloformulaError, match="matches no parameter"):
        fit.update(prior=pf.prior("normal(0, 1)", coef="z"))
