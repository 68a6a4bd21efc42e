"""A migration for fits whose formulas were read otherwise than R reads them, when they were saved.

Their draws belong to the model that was fitted. So each such call is given arguments that mean what it meant then, and
keeps its text, from which the names of parameters come.
"""

import re

from phyloformula.rlang.nodes import Argument, Call, Name, Node, Text, walk
from phyloformula.rlang.parser import parse

RENAMED = {"as.factor": "factor", "droplevels": "factor", "as.ordered": "ordered"}
# Function -> the parameters that its unnamed arguments filled.
POSITIONS = {"poly": ("x", "degree", "raw"), "C": ("x", "contr", "base", "levels")}
COMPARISONS = ("==", "!=", "<", ">", "<=", ">=")


def as_fitted(formula: str) -> Node:
    root = parse(formula)
    calls = [node for node in walk(root) if isinstance(node, Call) and node.text]  # which is cached from now on
    for call in reversed(calls):
        meant = _meant(call)
        vars(call).update(function=meant.function, arguments=meant.arguments)
    return root


def _call(name: str, *operands: Node) -> Call:
    return Call(Name(name), tuple(Argument(None, each) for each in operands))


def _meant(call: Call) -> Call:
    name, operands = call.name, call.operands
    if name in RENAMED:
        return Call(Name(RENAMED[name]), call.arguments)
    if name in ("mean", "var", "mad"):
        return Call(call.function, (Argument(None, call.bind(["x", "na.rm"])[0]["x"]), Argument("na.rm", Name("TRUE"))))
    if name in POSITIONS:
        bound = call.bind(POSITIONS[name])[0]
        return Call(call.function, tuple(Argument(key, bound[key]) for key in POSITIONS[name] if key in bound))
    if name == "addNA":
        return _call(name, _call("factor", *operands))
    texts = [each.value for each in walk(call) if isinstance(each, Text)] if name in (*COMPARISONS, "%in%") else []
    # Dates were compared as text, and two spellings of an accent as different.
    if any(re.match(r"\d{4}|\d+[-/]", text) or not text.isascii() for text in texts):
        return _compared_exactly(name, *(_call("as.character", each) for each in operands))
    return call


def _compared_exactly(name: str, left: Node, right: Node) -> Call:
    if name not in ("==", "!=", "%in%"):
        return _call(name, left, right)
    if name == "%in%":
        return _call("!", _call("is.na", _call("factor", left, right)))
    same = _call("&", _call("<=", left, right), _call(">=", left, right))
    return same if name == "==" else _call("!", same)
