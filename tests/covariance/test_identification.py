import warnings

import pandas as pd
import pytest

import phyloformula as pf
from tests.support import AWKWARD_TREES

ONCE = pd.DataFrame({"sp": list("abcdef"), "y": [1, 3, 0, 2, 5, 4], "x": [0.5, 1.1, -1, 0.2, 0.9, -0.3], "s": 0.2})
ONCE = ONCE.assign(copy=ONCE.sp.str.upper(), site=list("ppqqpq"), b=ONCE.y > 2)
TWICE = pd.concat([ONCE, ONCE.assign(y=ONCE.y + 1, site="r")], ignore_index=True)
TREES = {"A": pf.read_tree(AWKWARD_TREES["balanced"]), "Star": pf.read_tree(AWKWARD_TREES["star"])}


def warnings_of(formula, data, family, prior=None):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pf.Model(formula, data, family, prior, TREES)
    return " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize(
    ("formula", "data", "family", "named"),
    [
        ("y ~ (1|gr(sp, cov=pagel(A)))", ONCE, "gaussian", "lambda_sp of sd_sp__Intercept from sigma"),
        ("y | se(s, sigma=TRUE) ~ (1|gr(sp, cov=pagel(A)))", ONCE, "student", "from sigma"),
        ("b ~ (1|gr(sp, cov=pagel(A)))", ONCE, "bernoulli", "bernoulli"),
        ("y ~ (1|gr(sp, cov=pagel(A))) + (1|copy)", TWICE, "poisson", "sd_copy__Intercept"),
        ("y ~ (1|gr(sp, cov=A)) + (1|sp)", ONCE, "gaussian", "sd_sp__Intercept from sigma"),
        ("y ~ (1|sp) + (1|copy)", TWICE, "gaussian", "same levels"),
        ("y ~ (1|gr(sp, cov=Star))", ONCE, "gaussian", "from sigma"),
        ("y ~ (1|gr(sp, cov=A)) + fcor(A, gr=sp)", ONCE, "gaussian", "same covariance"),
        ("y ~ (1|sp) + fcor(pagel(A), gr=sp)", ONCE, "gaussian", "1 - lambda of sigma"),
        ("y ~ fcor(pagel(Star), gr=sp)", ONCE, "gaussian", "no two levels are related"),
    ],
)
def test_confounded_variances_are_named(formula, data, family, named):
    assert named in warnings_of(formula, data, family)


BOTH = "1 + (1|a|gr(sp, cov=A)) + (1|r|sp)"


@pytest.mark.parametrize(
    ("formula", "family", "advice"),
    [
        ("y ~ (1|gr(sp, cov=A)) + (1|sp)", "gaussian", "Drop (1 | sp)"),
        ("y ~ (1|gr(sp, cov=pagel(A)))", "gaussian", "Remove pagel()"),
        ("y ~ (1 + x|sp)", "gaussian", "remove its intercept"),
        ("y ~ (1|gr(sp, cov=Star))", "gaussian", "Check its tree"),
        (f"bf(mvbind(x, y) ~ {BOTH}) + set_rescor(TRUE)", "gaussian", "rescor already"),
        (f"bf(mvbind(x, y) ~ {BOTH}) + set_rescor(FALSE)", "gaussian", "with set_rescor(TRUE)"),
        (f"bf(mvbind(b, I(x > 0)) ~ {BOTH})", "bernoulli", "Keep (1 | r | sp)"),
        (f"bf(x ~ {BOTH}) + bf(y ~ {BOTH}, family = poisson)", "gaussian", "fixing `sigma` in the bf() of x"),
    ],
)
def test_the_advice_fits_the_model(formula, family, advice):
    text = warnings_of(formula, ONCE, family).replace(" ", "")
    assert advice.replace(" ", "") in text
    assert ("Drop" in text) == ("Drop" in advice or "already" in advice)


@pytest.mark.parametrize(
    ("formula", "data", "family", "prior"),
    [
        ("y ~ (1|gr(sp, cov=A))", ONCE, "gaussian", None),
        ("b ~ (1|gr(sp, cov=A)) + (1|site)", ONCE, "bernoulli", None),
        ("y ~ (1|gr(sp, cov=ou(A)))", ONCE, "gaussian", None),
        ("y ~ (1|gr(sp, cov=pagel(A)))", TWICE, "gaussian", None),
        ("y ~ (1|gr(sp, cov=pagel(A)))", ONCE, "poisson", None),
        ("y ~ (1|gr(sp, cov=pagel(A)))", ONCE, "gaussian", "prior(constant(0.5), class = lambda)"),
        ("y ~ (1|gr(sp, cov=pagel(A)))", ONCE, "gaussian", "prior(constant(0.5), class = sigma)"),
        ("y | se(s) ~ (1|gr(sp, cov=A)) + (1|sp)", ONCE, "gaussian", None),
        ("y | trials(9) ~ (1|gr(sp, cov=A)) + (1|sp)", ONCE, "binomial", None),
        ("y ~ (1|gr(sp, cov=A)) + (1|sp) + (1|gr(site:sp, cov=A))", TWICE, "gaussian", None),
        ("y ~ (x||sp)", TWICE, "gaussian", None),
        ("y ~ (0 + x|sp)", ONCE, "gaussian", None),
        ("y ~ (1|sp) + fcor(A, gr=sp)", ONCE, "gaussian", None),
        ("y ~ fcor(pagel(A), gr=sp)", ONCE, "gaussian", None),
    ],
)
def test_ordinary_models_raise_no_alarm(formula, data, family, prior):
    assert not warnings_of(formula, data, family, prior)
