"""A formula that an error suggests builds."""

import re

import numpy as np
import pytest

import phyloformula as pf
from tests.support import conformance_model, conformance_objects

TREE = "(1|gr(phylo, cov = A))"


def refusal(formula, family):
    with pytest.raises(pf.PhyloformulaError) as caught:
        conformance_model(formula, family)
    return str(caught.value)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("k ~ x", "binomial"),
        ("k | weights(wt) ~ x", "beta_binomial"),
        ("cbind(c1, c2, c3) ~ x", "multinomial"),
        ("cbind(c1, c2) | weights(wt) ~ x", "multinomial"),
        ("y ~ x | g", "gaussian"),
    ],
)
def test_a_whole_formula_builds_as_it_is_printed(formula, family):
    suggested = re.search("`(.*~.*)`", refusal(formula, family))[1].replace("...", "x")
    conformance_model(suggested, family)
    assert ("weights" in suggested) == ("weights" in formula)


@pytest.mark.parametrize(
    ("formula", "advice", "followed", "family"),
    [
        ("cbind(y, y2) ~ x", "mvbind()", "mvbind(y, y2) ~ x", "gaussian"),
        ("cbind(k, n - k) | trials(n) ~ x", "Remove trials()", "cbind(k, n - k) ~ x", "binomial"),
        ("p1 ~ x", "cbind(a, b, c) ~", "cbind(p1, p2, p3) ~ x", "dirichlet"),
        ("c1 | trials(n) ~ x", "cbind(a, b, c) ~", "cbind(c1, c2, c3) | trials(c1 + c2 + c3) ~ x", "multinomial"),
        ("y ~ mi(xm)", "bf(xm | mi() ~ 1)", "bf(y ~ mi(xm)) + bf(xm | mi() ~ 1)", "gaussian"),
        ("cnt ~ mi(xm)", "bf(xm | mi() ~ 1, family = gaussian)",
         "bf(cnt ~ mi(xm)) + bf(xm | mi() ~ 1, family = gaussian)", "poisson"),
        ("y | cens(2) ~ x", "cens(2, y2)", "y | cens(2, yupper) ~ x", "gaussian"),
        ("y | se(sei) | weights(wt) ~ x", "se(s) + weights(w)", "y | se(sei) + weights(wt) ~ x", "gaussian"),
        ("y | se(sei) ~ ar(gr = species)", "mi(se)", "y | mi(sei) ~ ar(gr = species)", "gaussian"),
        ("y ~ ma(x, species)", "Use ar()", "y ~ ar(gr = species)", "gaussian"),
        ("cnt ~ ma(x, species)", "gp() of time", "cnt ~ gp(time)", "poisson"),
        ("y ~ cosy(time, g)", "(1|gr)", "y ~ (1|g)", "gaussian"),
        ("y ~ unstr(time, g)", "(0 + factor(time)|gr)", "y ~ (0 + factor(time)|g)", "gaussian"),
        ("y ~ te(x, z)", "t2()", "y ~ t2(x, z)", "gaussian"),
        ("y ~ mmc(x, z)", "(mmc(x1, x2)|mm(g1, g2))", "y ~ (mmc(x, z)|mm(g, g2))", "gaussian"),
        ("y ~ (1|mm(g, g2, weights = wt))", "cbind(w1, w2)", "y ~ (1|mm(g, g2, weights = cbind(wt, w)))", "gaussian"),
        ("y ~ s(x):f", "s(x, by = f)", "y ~ s(x, by = f)", "gaussian"),
        ("y ~ s(x, fx = TRUE)", "ns() or bs()", "y ~ ns(x, 3) + bs(z)", "gaussian"),
        ('y ~ s(x, z, bs = "cr")', 'bs = "tp"', 'y ~ s(x, z, bs = "tp")', "gaussian"),
        ("yord ~ cs(x):z", "cs(x:z)", "yord ~ cs(x:z)", "acat"),
        ("y ~ (1|g) + (x|g)", "(0 + x|g)", "y ~ (1|g) + (0 + x|g)", "gaussian"),
        ("y ~ (1|gr(phylo, A))", "gr(g, cov = A)", f"y ~ {TREE}", "gaussian"),
        ("y ~ Intercept + x", "0 + Intercept", "y ~ 0 + Intercept + x", "gaussian"),
        ("y ~ x + 2", "I()", "y ~ I(x + 2)", "gaussian"),
        ("bf(y ~ a * x, a ~ 1)", "nl = TRUE", "bf(y ~ a * x, a ~ 1, nl = TRUE)", "gaussian"),
        ("bf(y ~ a * x, nl = TRUE)", "a ~ 1", "bf(y ~ a * x, a ~ 1, nl = TRUE)", "gaussian"),
        ("bf(y ~ a * f, a ~ 1, nl = TRUE)", "a ~ f", "bf(y ~ a, a ~ f, nl = TRUE)", "gaussian"),
        ("y ~ relevel(xord, 2)", "ordered = FALSE", "y ~ relevel(factor(xord, ordered = FALSE), 2)", "gaussian"),
        ("y ~ scale(x)[1]", "scale(x)[, 1]", "y ~ scale(x)[, 1]", "gaussian"),
        ("cnt ~ fcor(A, gr = phylo)", "(1|gr(phylo, cov = A))", f"cnt ~ {TREE}", "poisson"),
        ("y ~ (1|gr(site, cov = matern(lat, lon)))", "matern(lon, lat)",
         "y ~ (1|gr(site, cov = matern(lon, lat)))", "gaussian"),
        ("bf(y ~ x) + bf(cnt ~ x, family = poisson) + set_rescor(TRUE)", "(1|p|g)",
         "bf(y ~ (1|p|g)) + bf(cnt ~ (1|p|g), family = poisson) + set_rescor(FALSE)", "gaussian"),
    ],
)  # fmt: skip
def test_advice_can_be_followed(formula, advice, followed, family):
    assert advice in refusal(formula, family)
    conformance_model(followed, family)


@pytest.mark.parametrize(
    ("columns", "plain", "family"),
    [
        ("cbind(k, n - k)", "k | trials(n)", "binomial"),
        ("cbind(n - k, k)", "n - k | trials(n)", "beta_binomial"),
        ("cbind(yes = c1, no = c2) | weights(wt)", "c1 | trials(c1 + c2) + weights(wt)", "zero_inflated_binomial"),
        ("cbind(x > 0, x <= 0)", "(x > 0) | trials(1)", "binomial"),
    ],
)
def test_successes_and_failures_are_successes_of_trials(columns, plain, family):
    designs = [conformance_model(f"{left} ~ z", family).design for left in (columns, plain)]
    one, other = (design.responses[0].observe(design.frame, with_response=True) for design in designs)
    np.testing.assert_array_equal(one.y, other.y)
    np.testing.assert_equal(one.data, other.data)


def test_a_fit_of_successes_and_failures_is_saved_updated_and_predicts(tmp_path):
    data = conformance_objects()["d"]
    fit = pf.brm("cbind(k, n - k) ~ x", data, "binomial", seed=1, cores=1, file=tmp_path / "fit")
    loaded = pf.load(tmp_path / "fit").update(". ~ . + n")
    assert loaded.fixef().equals(pf.brm("k | trials(n) ~ x + n", data, "binomial", seed=1, cores=1).fixef())
    assert fit.fitted(data[["x", "n"]]).equals(fit.fitted())
