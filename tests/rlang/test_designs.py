import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import phyloformula as pf
from phyloformula.formula.groups import read_group_term
from phyloformula.rlang.parser import parse
from tests.rlang.data import COLUMN_SUMS, DATA, FORMULAS, WHOLE_MATRICES, matrix, replay


@pytest.mark.parametrize("case", WHOLE_MATRICES, ids=lambda case: case["formula"])
def test_matrices_equal_brmss(case):
    X = matrix(case["formula"])
    assert list(X) == case["columns"]
    assert_allclose(X, case["X"], rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("case", COLUMN_SUMS, ids=lambda case: case["formula"])
def test_column_sums_equal_brmss(case):
    X = matrix(case["formula"])
    assert (list(X), len(X)) == (case["columns"], case["rows"])
    assert_allclose(np.sqrt(np.arange(1, len(X) + 1)) @ X.to_numpy(), case["sums"], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_few_rows_as_new_data_give_their_training_columns(formula):
    model = pf.Model(formula, DATA)
    X = model.design_matrix()
    for rows in (X.index[[5]], X.index[[9, 2, 4]]):
        new = DATA.loc[rows].astype({"o": str, "un": str}).assign(f=pd.Categorical(DATA.loc[rows, "f"].astype(str)))
        assert_allclose(replay(model, new), X.loc[rows], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("term", "new", "expected"),
    [
        ("as.numeric(f)", {"f": ["high"]}, 3),
        ("scale(x)", {"x": [DATA["x"].mean() + DATA["x"].std()]}, 1),
        ("I(x - ave(x, a))", {"x": [0], "a": ["a1"]}, -DATA["x"][DATA["a"] == "a1"].mean()),
        ("I(x - ave(x, a))", {"x": [7], "a": ["unseen"]}, 0),
    ],
)
def test_new_values_use_what_was_learned(term, new, expected):
    assert replay(pf.Model(f"y ~ {term}", DATA), new)[0, 1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("term", "new", "message"),
    [
        ("a", {"a": ["a9"]}, "'a9'"),
        ("factor(k)", {"k": [99]}, "'99'"),
        ("as.numeric(f)", {"f": ["top"]}, "'top'"),
        ("as.numeric(factor(a))", {"a": ["a9"]}, "'a9'"),
        ("I(x * T)", {"x": [1]}, "no column 'T'"),
        ("x", {"x": ["one"]}, "text"),
    ],
)
def test_bad_new_data_are_named(term, new, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        replay(pf.Model(f"y ~ {term}", DATA.assign(T=DATA["z"])), new)


@pytest.mark.parametrize(
    ("term", "contrasts"),
    [
        *[
            (f"C(f, {name})", [[1, 0], [0, 1], [-1, -1]])
            for name in ("contr.sum", "sum", "Sum", "Sum()", '"contr.sum"')
        ],
        ("C(f, contr.helmert)", [[-1, -1], [1, -1], [0, 2]]),
        ("C(f, contr.SAS)", [[1, 0], [0, 1], [0, 0]]),
        ("C(f, contr.poly)", np.array([[-1, 1], [0, -2], [1, 1]]) / np.sqrt([2, 6])),
        ("C(f, contr.treatment, base = 2)", [[1, 0], [0, 0], [0, 1]]),
        ("C(f, Treatment('mid'))", [[1, 0], [0, 0], [0, 1]]),
        ("C(ordered(f), treatment)", [[0, 0], [1, 0], [0, 1]]),
    ],
)
def test_contrasts_are_rs(term, contrasts):
    assert_allclose(matrix(f"y ~ {term}").iloc[:, 1:], np.array(contrasts)[DATA["f"].cat.codes], atol=1e-14)


@pytest.mark.parametrize(
    ("spelling", "plain"),
    [
        ("C(k)", "factor(k)"),
        ("center(x)", "I(x - mean(x))"),
        ("(x + z)**2", "x * z"),
        ("{x + z}", "I(x + z)"),
        ("np.log(x)", "log(x)"),
        ("I(x / sd(xna, TRUE))", "I(x / sd(xna, na.rm = TRUE))"),
        ("scale(x)[, 1]", "scale(x)"),
        ("poly(x, 2, raw = T)", "x + I(x^2)"),
        ("x +\n  # a comment\n z", "x + z"),
    ],
)
def test_other_spellings_give_the_same_columns(spelling, plain):
    assert_allclose(matrix(f"y ~ {spelling}"), matrix(f"y ~ {plain}"))


def test_missing_rows_are_counted_by_column():
    dropped = pf.Model("y ~ exp(xna) + ana + sqrt(z)", DATA).design.dropped
    assert dropped == {
        "xna": DATA["xna"].isna().sum(),
        "ana": DATA["ana"].isna().sum(),
        "sqrt(z)": (DATA["z"] < 0).sum(),
    }


def test_a_formula_that_handles_missing_values_keeps_their_rows():
    assert_array_equal(matrix("y ~ ifelse(is.na(xna), 0, xna)").iloc[:, 1], DATA["xna"].fillna(0))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("bodymass", r"no column 'bodymass'. Did you mean 'body.mass'\?.*\n.*column 5:\n.*\n +\^{8}$"),
        ("F", "no column 'F'"),
        ("lgo(x)", "lgo"),
        *[(f"I(x - {call})", "no unnamed argument") for call in ("mean(x, 0.1)", "var(x, z)", "mad(x, 0)")],
        ("poly(x, z)", "single value"),
        ("x z", "found 'z'"),
        ("x + z)", r"found '\)'"),
        ("x * 2", "not a term"),
        ("DATA$x", "name alone"),
        ("log(a)", "text"),
        ("I(1 / (k - 2))", "infinite in rows"),
        ("I(x * 1e100):I(z * 1e100)", "too large"),
        ("I(xna - mean(xna))", "na.rm"),
        ("I(o > 'hihg')", "Did you mean 'high'"),
        ("relevel(f, 0)", "position"),
        ("relevel(o, 'mid')", "ordered"),
        ("C(f, contr.summ)", "contr.sum"),
        ("cut(x, c(1, 1, 2))", "distinct"),
        ("scale(x, centre = 1)", "'center'"),
        ("factor(x > 99)", "one level"),
        ("os.system('ls')", "not supported"),
    ],
)
def test_bad_formulas_are_named(term, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        matrix(f"y ~ {term}")


def test_a_long_formula_can_be_sent_to_a_worker():
    data = pd.DataFrame(np.eye(3, 1200)).add_prefix("x")
    model = pf.Model("x0 ~ " + " + ".join(data.columns[1:]), data)
    assert pickle.loads(pickle.dumps(model)).design_matrix().equals(model.design_matrix())


def test_an_id_inside_gr_is_for_that_grouping_alone():
    assert [each.id for each in read_group_term(parse("1 | gr(a, id = 'p') + b"))] == ["p", None]


def test_the_responses_of_mvbind_share_all_that_is_added():
    spec = pf.bf("mvbind(y, w) ~ x") + "acformula(~ar(k))" + pf.lf("sigma ~ z")
    assert [list(each.formulas) for each in spec.responses] == [["mu", "sigma"]] * 2
