import numpy as np
import pytest

import phyloformula as pf
from tests.exactness import assert_gradient_is_right
from tests.terms.helpers import as_fit, data, model, random_values

QUICK = [
    ("bf(y ~ mi(xm) * mo(xord) + PHYLO) + bf(xm | mi() ~ me(z, sei) + PHYLO)", "gaussian"),
    ("bf(ym | mi() ~ ar(time, g) + s(x, k = 4) + PHYLO) + bf(y2 ~ gp(z, k = 4))", "student"),
    ('bf(y ~ a * x + exp(b), a ~ PHYLO, b ~ (1|gr(g, by = region, dist = "student")), nl = TRUE)', "gaussian"),
]
SLOW = [
    ("cnt ~ gp(lon, lat, iso = FALSE, cov = 'matern32') + (1|mm(phylo, species, cov = A))", "poisson"),
    ("bf(yord ~ a * x, a ~ 1 + PHYLO, nl = TRUE)", "cumulative"),
    ("ycat ~ mo(xord) + me(x, xse) + s(z, k = 4)", "categorical"),
    ("bf(ypos | mi(sei) ~ x + PHYLO, shape ~ t2(x, z, k = 3))", "Gamma(log)"),
    ("bf(ymix ~ mo(xord), sigma2 = 'sigma1')", "mixture(gaussian, gaussian)"),
    ("bf(y ~ x + (x|gr(site, cov = S, dist = 'student'))) + nlf(sigma ~ a * z, a ~ 1)", "gaussian"),
]


@pytest.mark.parametrize(("formula", "family"), QUICK + [pytest.param(*each, marks=pytest.mark.long) for each in SLOW])
def test_combined_terms_have_gradients_in_both_forms_and_predictions(formula, family):
    built = model(formula, family)
    assert_gradient_is_right(built)
    assert_gradient_is_right(built, "cholesky")
    fit = as_fit(built, random_values(built.design), 3)
    assert np.isfinite(fit.posterior_predict(seed=1)).all()
    assert np.isfinite(fit.posterior_predict(newdata=data().iloc[8:24], seed=1)).all()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        *((f"y ~ {name}(time, g)", rf"{name}\(\) is not supported") for name in ["ma", "arma", "cosy", "unstr", "sar"]),
        ("y ~ ar(time, g, cov = TRUE)", "cov = TRUE"),
        ("bf(cnt ~ ar(time, g), family = poisson)", "family poisson"),
        ("y ~ ar(time)", "recurs"),
        ("y | se(sei) ~ ar(time, g)", r"with se\(\)"),
        ("bf(y ~ 1, sigma ~ ar(time, g))", "own formula"),
        ("bf(mvbind(cnt, k) ~ 1, family = poisson) + set_rescor(TRUE)", "gaussian"),
        ("bf(y | subset(sub) ~ 1) + bf(y2 ~ 1)", r"subset\(\).*set_rescor"),
        ("bf(y | weights(wt) ~ 1) + bf(y2 ~ 1)", "same weights"),
        ("bf(y ~ 1, nu = 4) + bf(y2 ~ 1) + student", "share one"),
        ("bf(y ~ a * x, a ~ 1)", "nl = TRUE"),
        ("bf(y ~ a * f, a ~ 1, nl = TRUE)", "not one column"),
        ("bf(y ~ a + (1|g), a ~ 1, nl = TRUE)", "cannot be part"),
        ("bf(y ~ wiggle(a), a ~ 1, nl = TRUE)", "wiggle"),
        ("bf(y ~ a, a ~ 1, b ~ 1, nl = TRUE)", "'b'.*uses it"),
        ("bf(y ~ a, nl = TRUE) + nlf(a ~ b) + nlf(b ~ a)", "depend on themselves"),
        ("y ~ mi(xm)", "needs a model"),
        ("bf(y ~ mi(xm)) + bf(xm | mi() + subset(sub) ~ 1) + set_rescor(FALSE)", "index"),
        ("y ~ mo(x)", "whole numbers"),
        ("y ~ (mo(xord)|g)", "inside a group term"),
        ("y ~ me(x, z)", "negative"),
        ("y ~ me(x, xse, gr = g)", "one value"),
        ("y ~ (1|gr(g, by = f))", "exactly one"),
        ("y ~ (1|gr(g, pw = w))", "'pw'"),
        ("y ~ (mmc(x, z)|g)", "each membership"),
        ("y ~ (1|mm(g, g2, weights = w))", "cbind"),
        *[
            (each.format("cbind(x, z)"), "2 columns")
            for each in ("y ~ offset({})", "y ~ me({}, xse)", "y | mi({}) ~ 1")
        ],
        *[
            (each.format("cbind(x, z)"), "2 columns")
            for each in ("y | trunc({}) ~ 1", "y | subset({}) ~ 1", "y ~ ar({})")
        ],
        ("y ~ (mmc(x, cbind(x, z))|mm(g, g2))", "2 columns"),
        ("y ~ s(ybin)", "Lower k"),
        ("y ~ s(x, bs = 'fs')", "'fs'"),
        ("y ~ s(x, sp = 1)", "'sp'"),
        ("y ~ s(x):f", "interaction"),
        ("y ~ gp(x, cov = 'periodic')", "kernel 'periodic'"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(formula, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        model(formula)


def test_each_response_scales_its_weights_by_its_own_rows():
    built = model(
        "bf(y | subset(sub) + weights(wt, scale = TRUE) ~ 1) + bf(y2 | weights(wt, scale = TRUE) ~ 1)"
        " + set_rescor(FALSE)"
    )
    assert [each.data["weights"].mean() for each in built.design.rows.observed.values()] == pytest.approx([1, 1])


def test_default_priors_are_scaled_to_the_values_that_are_not_missing():
    imputed, dropped = (set(model(f"{left} ~ (1|g)").priors.prior) for left in ("I(ym * 100) | mi()", "I(ym * 100)"))
    assert imputed == dropped == {"", "student_t(3, 0, 139.2)", "student_t(3, 190.9, 139.2)"}
