import pytest

import phyloformula as pf
from phyloformula.formula.spec import as_spec

TEXTS = [
    "y | se(s, sigma = TRUE) + weights(w) ~ `odd name` + (1 | p | gr(g, cov = A))",
    "bf(y ~ x, sigma ~ z, nu = 4, family = student, center = FALSE)",
    "bf(y ~ a * exp(-b * x), a + b ~ 1 + (1 | g), nl = TRUE)",
    "bf(y ~ a, flist = list(a ~ 1), nl = TRUE) + nlf(sigma ~ c * x, c ~ 1)",
    "bf(y ~ a) + lf(a ~ x, center = TRUE) + set_nl()",
    "mvbind(y, log(z)) | weights(w) ~ x",
    "bf(mvbind(y, z) ~ x) + lf(sigma ~ w, resp = 'z') + set_rescor(FALSE)",
    "mvbf(bf(y ~ x) + poisson(), z ~ me(x, s), rescor = FALSE) + set_mecor(FALSE)",
    "bf(y ~ 1, sigma2 = 'sigma1', theta1 = 0.1 + 0.2, alpha = -1e-20, family = 'skew_normal')",
    "bf(y ~ x, autocor = ~ ar(t, g))",
    "bf(y ~ x) + acformula(~ ar(t, g))",
    "lf(sigma ~ x)",
]


@pytest.mark.parametrize("text", TEXTS)
def test_text_reads_back_as_the_same_spec(text):
    spec = as_spec(text)
    assert as_spec(str(spec)) == spec


@pytest.mark.parametrize(
    ("built", "text"),
    [
        (lambda: pf.bf("y ~ x", pf.lf("sigma ~ z")), "bf(y ~ x, sigma ~ z)"),
        (lambda: "mvbind(y, z) ~ x" + pf.set_rescor(False), "bf(y ~ x) + bf(z ~ x) + set_rescor(FALSE)"),
        (lambda: pf.bf("mvbind(y, z) ~ x") + pf.lf("sigma ~ w"), "bf(y ~ x, sigma ~ w) + bf(z ~ x, sigma ~ w)"),
        (lambda: pf.bf("y ~ x") + pf.bf("z ~ x") + pf.lf("sigma ~ w", resp="y"), "bf(y ~ x, sigma ~ w) + bf(z ~ x)"),
        (lambda: as_spec("bf(y ~ x) + bf(z ~ x) + student"), "bf(mvbind(y, z) ~ x, family = student)"),
        (lambda: pf.bf("y ~ x") + pf.nlf("sigma ~ a", "a ~ 1"), "bf(y ~ x) + nlf(sigma ~ a) + lf(a ~ 1)"),
        (lambda: pf.bf(pf.bf("y ~ x", "sigma ~ z"), nu=4), "bf(y ~ x, sigma ~ z, nu = 4)"),
    ],
)
def test_ways_of_writing_one_model_agree(built, text):
    assert built() == as_spec(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bf(y ~ x, sigma ~ z, sigma ~ w)", "more than one formula"),
        ("bf(y ~ x, sigma ~ z, sigma = 1)", "more than one formula"),
        ("bf(y ~ x) + lf(sigma ~ z, resp = 'q')", "names no response"),
        ("bf(y ~ x) + poisson() + bf(z ~ x) + gaussian()", "every response"),
        ("bf(y ~ x, cmc = FALSE)", "cmc"),
        ("bf(y ~ x, nonlinear = TRUE)", "no option 'nonlinear'"),
        ("bf(y ~ x, autocor = cor_ar(~ t))", "term of the formula"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        as_spec(text)
