import random
import warnings

import pytest

import phyloformula as pf
from phyloformula.design.propriety import require_posterior
from phyloformula.formula.algebra import expand, term_label
from phyloformula.rlang.evaluate import constant
from phyloformula.rlang.nodes import Call
from phyloformula.rlang.parser import parse, parse_script
from phyloformula.rlang.registry import FUNCTIONS
from tests.rlang.data import DATA, FORMULAS

ATOMS = [
    "x",
    "z",
    "w",
    "k",
    "i",
    "a",
    "b",
    "l",
    "o",
    "f",
    "xna",
    "ana",
    "0",
    "1",
    "2",
    "-1",
    "0.5",
    "1e308",
    "1e-320",
    "2L",
    "TRUE",
    "FALSE",
    "NA",
    "NULL",
    "Inf",
    "'a1'",
    "''",
    ".",
    "c(1,2)",
    "1:3",
]
OPERATORS = ["+", "-", "*", "/", ":", "^", "%in%", "%%", ">", "==", "&", "|", "||", "~", "$", "<-", "|>"]
PIECES = [
    *ATOMS,
    *OPERATORS,
    *"()[]{},;=`'\"\\#\n %é²",
    "[[",
    "::",
    "function",
    "if",
    "else",
    "for",
    "in",
    "0x",
    "r'(",
    "\\u",
]


def prefix_form(node):
    if not isinstance(node, Call):
        return node.text
    return f"({' '.join([node.name, *map(prefix_form, node.operands)])})"


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("-x^2", "(- (^ x 2))"),
        ("2**x**-1", "(^ 2 (^ x (- 1)))"),
        ("-a:b", "(: (- a) b)"),
        ("a - b - c", "(- (- a b) c)"),
        ("a * b %in% c:d", "(* a (%in% b (: c d)))"),
        ("!a == b & c | d", "(| (& (! (== a b)) c) d)"),
        ("y | se(s) ~ x + z | g", "(~ (| y (se s)) (| (+ x z) g))"),
        ("a <- b <- ~c", "(<- a (<- b (~ c)))"),
        ("d$x[[1]][2]", "([ ([[ ($ d x) 1) 2)"),
        ("stats::poly(`a b`, .5e1)", "(poly `a b` 5)"),
        ("if (a) b else c + d", "(if a b (+ c d))"),
    ],
)
def test_precedence_is_rs(text, tree):
    assert prefix_form(parse(text)) == tree


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-7 %% 3", 2),
        ("-7 %/% 2", -4),
        ("round(c(0.5, 1.5, 2.5, -2.5))", [0, 2, 2, -2]),
        ("round(c(0.15, 0.25, 0.35), 1)", [0.1, 0.2, 0.3]),
        ("c(NA & FALSE, NA | TRUE, NA & TRUE)", [False, True, None]),
        ("3:1", [3, 2, 1]),
        ("'apple' < 'Banana'", True),
        (r"'é\t'", "é\t"),
        ("0x1F", 31),
    ],
)
def test_constants_are_rs(text, value):
    assert constant(parse(text)) == value


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("a * b - a", "b a:b"),
        ("(a + b + c)^2", "a b c a:b a:c b:c"),
        ("(a + b)/c", "a b a:b:c"),
        (". - p + q:p", "q p:q"),
    ],
)
def test_terms_expand_as_in_r(text, labels):
    assert " ".join(map(term_label, expand(parse(text), ["p", "q"]).terms)) == labels


def damaged(rng):
    text = rng.choice(FORMULAS)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(PIECES) + text[at + rng.randint(0, 2) :]
    return text


def expression(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(ATOMS)
    if rng.random() < 0.25:
        return f"({expression(rng, depth - 1)} {rng.choice(OPERATORS)} {expression(rng, depth - 1)})"
    arguments = [expression(rng, depth - 1) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3]))]
    return f"`{rng.choice(sorted(FUNCTIONS))}`({', '.join(arguments)})"


def outcomes(attempt, texts):
    found = set()
    for text in texts:
        try:
            attempt(text)
            found.add("accepted")
        except pf.PhyloformulaError:
            found.add("refused")
        except Exception as error:
            found.add(f"{text!r} raised {error!r}")
    return found


def test_the_parser_raises_only_our_error():
    rng = random.Random(0)
    texts = [damaged(rng) for _ in range(3000)] + [
        "".join(rng.choices(PIECES, k=rng.randint(1, 8))) for _ in range(3000)
    ]
    assert outcomes(lambda text: [node.text for node in (*parse_script(text), parse(text))], texts) == {
        "accepted",
        "refused",
    }


@pytest.mark.parametrize("count", [400, pytest.param(10_000, marks=pytest.mark.long)])
def test_a_model_raises_only_our_error(count):
    rng = random.Random(count)
    shapes = ["y ~ {}", "y ~ x + I({})", "{} ~ x", "y ~ (1|{})", "y ~ ({}|a)"]
    texts = [damaged(rng) for _ in range(count)]
    texts += [rng.choice(shapes).format(expression(rng, rng.randint(1, 2))) for _ in range(3 * count)]
    with warnings.catch_warnings(action="ignore"):
        assert outcomes(lambda text: require_posterior(pf.Model(text, DATA).design), texts) == {"accepted", "refused"}
