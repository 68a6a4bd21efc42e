"""Operators and mathematics. Python's own are used only where they are known to give R's result."""

from dataclasses import replace

from phyloformula.rlang.nodes import Call, chain
from phyloformula.translation.expressions import Translator, call_of, refusal, rule
from phyloformula.translation.python import (
    AND,
    ATOM,
    COMPARISON,
    OR,
    POWER,
    PRODUCT,
    SEALED,
    SUM,
    UNARY,
    Value,
    invoke,
    literal,
    sequence,
    shared_rows,
)
from phyloformula.translation.syntax import injected

ARITHMETIC = {"+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT}
EXACT_ON_LOGICALS = ("log", "log10", "log2", "sqrt")
NUMPY = {
    **{name: name for name in ["abs", "sqrt", "exp", "expm1", "log", "log10", "log2", "log1p", "sign", "floor"]},
    **{name: name for name in ["trunc", "sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{"ceiling": "ceil", "asin": "arcsin", "acos": "arccos", "atan": "arctan", "asinh": "arcsinh", "atanh": "arctanh"},
}


def _is_aligned(left: Value, right: Value) -> bool:
    shape, rows = shared_rows([left, right])
    return "null" not in (left.shape, right.shape) and (shape == "scalar" or rows is not None)


def _infix(left: Value, symbol: str, right: Value, power: int, content: str) -> Value:
    shape, rows = shared_rows([left, right])
    return Value(f"{left.at(power)} {symbol} {right.at(power + 1)}", shape, content, rows, power)


def _as_number(value: Value) -> Value:
    return call_of("as.numeric", value) if value.is_logical else value


def _fractional(value: Value) -> Value:
    """Write a whole number as a float, since a column of integers would overflow silently in a product or power."""
    return replace(value, code=f"{value}.0") if value.code.lstrip("-").isdigit() else value


def arithmetic(symbol: str, left: Value, right: Value) -> Value:
    # A column of unknown content may be logical, and pandas takes the sum of two as "or" and their product as "and".
    may_be_logical = "number" not in (left.content, right.content) and (
        symbol != "/" or left.is_logical or right.is_logical
    )
    if not _is_aligned(left, right) or may_be_logical or (symbol == "/" and right.constant == 0):
        return call_of(symbol, left, right)
    if symbol == "*" and "vector" in (left.shape, right.shape):
        left, right = _fractional(left), _fractional(right)
    return _infix(left, symbol, right, ARITHMETIC[symbol], "number")


@rule("+ - * /")
def _arithmetic(translate: Translator, node: Call) -> Value:
    if len(node.operands) == 1 and node.name in ("+", "-"):
        value = translate.data(node.operands[0])
        if value.content == "number" and value.constant is not None and value.code[0].isdigit():
            return literal(value.constant if node.name == "+" else -value.constant)
        if node.name == "-" and value.content == "number" and _is_aligned(value, value):
            return Value(f"-{value.at(UNARY)}", value.shape, "number", value.rows, UNARY)
        return arithmetic("*", literal(1 if node.name == "+" else -1), value)
    if not node.is_binary:
        raise refusal(f"{node.name} needs two operands.")
    first, links = chain(node, node.name)
    values = [translate(first), *(translate(link.operands[1]) for link in links)]
    if any(value.shape in SEALED for value in values):
        return _added_parts(node.name, values)
    result = values[0]
    for value in values[1:]:
        result = arithmetic(node.name, result, value)
    return result


def _added_parts(symbol: str, values: list[Value]) -> Value:
    shapes = {value.shape for value in values} - {"unknown"}
    if symbol == "+" and shapes == {"prior"}:
        return Value(sequence(values), "prior")
    if symbol != "+" or not shapes <= {"formula", "family"}:
        raise refusal(f"{symbol} is not translated for a {min(shapes & set(SEALED))}.")

    def part(value: Value) -> str:
        if value.code.startswith("pf.") or value.content == "object":
            return value.at(SUM + 1)
        if value.shape == "family":
            return invoke(
                "pf.family" if value.code.strip('"').isidentifier() and value.code[0] == '"' else "r.as_family", value
            )
        return invoke("pf.bf", value)

    return Value(" + ".join(map(part, values)), "formula", "object", power=SUM)


@rule("^")
def _power(translate: Translator, node: Call) -> Value:
    base, exponent = _operands(translate, node)
    # A negative Python number has complex roots.
    is_safe = exponent.code == "2" or (base.shape == "vector" and exponent.constant == 0.5)
    if is_safe and _is_aligned(base, exponent) and not base.is_logical:
        exponent = _fractional(exponent) if base.shape == "vector" else exponent
        return Value(f"{base.at(ATOM)} ** {exponent.at(POWER)}", base.shape, "number", base.rows, POWER)
    return call_of("^", base, exponent)


def _operands(translate: Translator, node: Call) -> list[Value]:
    if len(node.operands) != 2:
        raise refusal(f"{node.name} needs two operands.")
    return [translate.data(operand) for operand in node.operands]


def _is_word(text: object) -> bool:
    """Tell whether a text can only be equal to text, since R would not write a number or TRUE like this."""
    return isinstance(text, str) and text[:1].isalpha() and text not in ("TRUE", "FALSE", "Inf", "NaN")


@rule("== < > <= >=")
def _comparison(translate: Translator, node: Call) -> Value:
    left, right = _operands(translate, node)
    exact = call_of(node.name, left, right)
    is_plain = _is_word(right.constant) if node.name == "==" else right.content == "number"
    if not (is_plain and left.rows is not None and _is_aligned(left, right)):
        return exact
    shape, rows = shared_rows([left, right])
    code = f"{left.at(COMPARISON + 1)} {node.name} {right.at(COMPARISON + 1)}"
    return replace(exact, selects=Value(code, shape, "logical", rows, COMPARISON))


@rule("&& ||")
def _short_circuit(translate: Translator, node: Call) -> Value:
    left, right = _operands(translate, node)
    return Value(
        invoke("r.and_then" if node.name == "&&" else "r.or_else", left, f"lambda: {right}"), "scalar", "logical"
    )


@rule("& |")
def _logic(translate: Translator, node: Call) -> Value:
    left, right = _operands(translate, node)
    symbol, power = node.name, AND if node.name == "&" else OR
    if not (left.is_logical and right.is_logical and left.rows is not None and left.rows is right.rows):
        return call_of(symbol, left, right)
    content = "certain" if left.content == right.content == "certain" else "logical"
    selects = _infix(left.selects or left, symbol, right.selects or right, power, "logical")
    return replace(_infix(left, symbol, right, power, content), selects=selects)


@rule("!")
def _negation(translate: Translator, node: Call) -> Value:
    if translate.mask is not None and (variable := injected(node)):
        with translate.scope(None):
            return translate.data(variable)
    value = translate.data(node.bind(["x"], required=1)[0]["x"])
    if value.is_logical and value.rows is not None:
        return Value(f"~{value.at(UNARY)}", "vector", value.content, value.rows, UNARY)
    return call_of("!", value)


@rule(" ".join(NUMPY))
def _mathematics(translate: Translator, node: Call) -> Value:
    arguments, _ = node.bind(["x", "base"] if node.name == "log" else ["x"], required=1)
    value = _as_number(translate.data(arguments["x"]))
    # NumPy computes on a logical column in half precision, in which only a few functions are exact.
    if value.shape in ("matrix", "unknown") or (value.content == "unknown" and node.name not in EXACT_ON_LOGICALS):
        value = call_of("as.numeric", value)
    shape, rows = shared_rows([value])
    result = Value(invoke(f"np.{NUMPY[node.name]}", value), shape, "number", rows)
    if "base" not in arguments:
        return result
    base = translate.data(arguments["base"])
    if base.constant in (2, 10):
        return replace(result, code=invoke(f"np.log{base.constant:.0f}", value))
    return arithmetic("/", result, replace(base, code=invoke("np.log", base), power=ATOM, constant=None))
