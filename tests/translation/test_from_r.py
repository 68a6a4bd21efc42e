import pandas as pd
import pytest

import phyloformula as pf
from tests.support import CONFORMANCE, conformance_cases, conformance_objects

OBJECTS = conformance_objects()
D, A = OBJECTS["d"], OBJECTS["A"]
TREE = pf.read_tree(CONFORMANCE / "tree.nwk")
PHYLO = "y ~ x + (1|gr(phylo, cov = A))"


def assert_same_model(model, other):
    assert str(model.formula) == str(other.formula)
    assert model.nobs == other.nobs
    pd.testing.assert_frame_equal(model.priors, other.priors)


@pytest.mark.parametrize(
    ("call", "objects"),
    [
        (f"fit <- brms::brm({PHYLO}, d, student, prior(normal(0, 2)), NULL, list(A = A))", {}),
        (
            f"brm({PHYLO}, data = d, fam = 'student', prior = p, data2 = list(A = A),) -> fit",
            {"p": pf.prior("normal(0, 2)")},
        ),
        (
            "brm(f, my.data, fam, c(p), data2 = more)",
            {"f": PHYLO, "my_data": D, "fam": "student", "p": "prior(normal(0, 2))", "more": {"A": A}},
        ),
        (
            "d %>% brm(bf(f), data = ., student(), set_prior(text), data2 = list(A = vcv(tree, corr = T)))",
            {"f": PHYLO, "text": "normal(0, 2)", "tree": TREE},
        ),
        (
            "brm(y ~ x + (1 | phylo), sets[[2]], student, prior(normal(0, 2)), cov_ranef = list(phylo = A))",
            {"sets": [None, D]},
        ),
        (
            f"brm({PHYLO}, d, student, prior(normal(0, 2)), data2 = list(A = A), "
            "backend = 'cmdstanr', init = f(), threads = threading(2))",
            {},
        ),
    ],
)
def test_calls_are_read_as_people_write_them(call, objects):
    expected = pf.Model(PHYLO, D, "student", pf.prior("normal(0, 2)"), {"A": A})
    assert_same_model(pf.from_r(call, d=D, A=A, **objects), expected)


def test_a_variable_after_two_exclamation_marks_keeps_its_value():
    assert pf.from_r("brm(y ~ x, filter(d, x > !!x))", d=D, x=0.5).nobs == (D["x"] > 0.5).sum()


def test_formulas_and_families_in_variables_are_added_up():
    model = pf.from_r(
        "brm(a + fam + bf(b, family = poisson) + set_rescor(FALSE), d)",
        d=D,
        a=pf.bf("y ~ x"),
        b="cnt ~ z",
        fam="student",
    )
    listed = pf.from_r("brm(bf(y ~ x) + bf(cnt ~ z) + set_rescor(FALSE), d, list(student(), poisson()))", d=D)
    pd.testing.assert_frame_equal(model.priors, listed.priors)
    assert "nu" in set(model.priors["class"]) and "sigma" not in set(model.priors.query("resp == 'cnt'")["class"])


def test_cov_ranef_reaches_nested_groups_and_every_parameter():
    model = pf.from_r("brm(bf(y ~ (1|phylo/g), sigma ~ (1|phylo)), d, cov_ranef = list(phylo = A))", d=D, A=A)
    expected = pf.bf("y ~ (1|gr(phylo, cov = A)) + (1|phylo:g)", "sigma ~ (1|gr(phylo, cov = A))")
    assert str(model.formula) == str(expected)


@pytest.mark.parametrize(
    "data", ["subset(d, xm > least)", "d[d$xm > least, ]", "filter(d, xm > least)", "d |> subset(xm > 0)"]
)
def test_rows_can_be_chosen_in_the_call(data):
    assert pf.from_r(f"brm(y ~ x, {data})", d=D, least=0).nobs == (D["xm"] > 0).sum()


def test_sampler_settings_become_the_defaults_of_fit():
    call = (
        "brm(y ~ x, d, iter = 2 * n, warmup = n, chains = 1, seed = 3, control = list(adapt_delta = .9, metric = 'x'))"
    )
    model = pf.from_r(call, d=D, n=400)
    assert model.fit_defaults == {"iter": 800, "warmup": 400, "chains": 1, "seed": 3, "control": {"adapt_delta": 0.9}}


def test_brm_multiple_pools_its_data_sets():
    call = f"brm_multiple({PHYLO}, list(d, d), data2 = list(list(A = A), list(A = B)))"
    assert len(pf.from_r(call, d=D, A=A, B=pf.vcv(TREE)).parts) == 2


@pytest.mark.parametrize(
    ("call", "culprit"),
    [
        ("brm(y ~ x, d, stanvars = s)", "stanvars"),
        ("brm(y ~ x, d, algorithm = 'meanfield')", "algorithm"),
        ("brm(y ~ x, d, drop_unused_levels = FALSE)", "drop_unused_levels"),
        ("brm(y ~ x, d, weights = w)", "weights"),
        ("brm(y ~ x, absent)", "absent="),
        ("brm(y ~ x)", "'data'"),
        ("brm(y ~ x + (1|g), d, cov_ranef = list(phylo = A))", "'phylo'"),
        ("brm(y ~ x, d, iter = -1)", "iter"),
        ("brm(y ~ x, d[1:10, ])", "Only rows"),
        ("lm(y ~ x, d)", "one call of brm"),
        ("brm(y ~ x, d", "column 13"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(call, culprit):
    with pytest.raises(pf.PhyloformulaError, match=culprit):
        pf.from_r(call, d=D, A=A)


@pytest.mark.parametrize("case", conformance_cases().values(), ids=conformance_cases())
def test_a_translated_call_describes_the_same_model_as_from_r(case, monkeypatch):
    def build(formula, data, family="gaussian", prior=None, data2=None, **settings):
        return pf.Model(formula, data, family, prior, data2)

    monkeypatch.setattr(pf, "brm", build)
    exec(pf.translate(f"model <- {case['call']}"), variables := dict(OBJECTS))
    assert variables["model"].nobs == case["nobs"]
    pd.testing.assert_frame_equal(variables["model"].priors, pf.from_r(case["call"], **OBJECTS).priors)
