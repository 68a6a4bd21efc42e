"""A migration for fits whose formulas release 0.1.0 read otherwise than brms reads them.

Their draws belong to the model that was fitted. So each such call is given arguments that mean what it meant then, and
keeps its text, from which the names of parameters come.
"""

import re
from collections.abc import Sequence
from typing import Any

from phyloformula.families.additions import Weights
from phyloformula.pooling.parts import ModelPart
from phyloformula.rlang.evaluate import Scope, option
from phyloformula.rlang.nodes import Argument, Call, Name, Node, Number, Text, walk
from phyloformula.rlang.parser import parse
from phyloformula.rlang.values import is_logical
from phyloformula.storage.archive import Shelf
from phyloformula.storage.inputs import read_inputs
from phyloformula.storage.tables import read_table

MISREADING_RELEASE = "0.1.0"
RENAMED = {"as.factor": "factor", "droplevels": "factor", "as.ordered": "ordered"}
# Function -> the parameters that its unnamed arguments filled.
POSITIONS = {"poly": ("x", "degree", "raw"), "C": ("x", "contr", "base", "levels")}
COMPARISONS = ("==", "!=", "<", ">", "<=", ">=", "%in%")


def read_as_fitted(shelf: Shelf, records: Sequence[dict[str, Any]]) -> list[ModelPart]:
    return [_part_as_fitted(shelf, record) for record in records]


def _part_as_fitted(shelf: Shelf, record: dict[str, Any]) -> ModelPart:
    root, scope = parse(record["formula"]), Scope(read_table(shelf, record["data"]))
    calls = [node for node in walk(root) if isinstance(node, Call) and node.text]  # which is cached from now on
    for call in reversed(calls):
        _redefine(call, _meant(call, scope))
    # Scaled weights were divided by their mean in the first response that used them.
    units: dict[Node, float] = {}
    for response in read_inputs(shelf, [record | {"formula": root}])[0].design.responses:
        for addition in response.additions:
            if isinstance(addition, Weights) and option(addition.arguments, "scale", False):
                units.setdefault(addition.arguments["x"], addition.unit)
    for call in calls:
        given = call.bind(Weights.signature)[0] if call.name in ("weights", "resp_weights") else {}
        if option(given, "scale", False):
            _redefine(call, _call(call.name, _call("/", given["x"], Number(units[given["x"]]))))
    return read_inputs(shelf, [record | {"formula": root}], is_misread=True)[0]


def _redefine(call: Call, meant: Call) -> None:
    vars(call).update(function=meant.function, arguments=meant.arguments)


def _call(name: str, *operands: Node) -> Call:
    return Call(Name(name), tuple(Argument(None, operand) for operand in operands))


def _meant(call: Call, scope: Scope) -> Call:
    """Return a call that means today what `call` meant in release 0.1.0."""
    name, operands = call.name, call.operands
    if name in RENAMED:
        return Call(Name(RENAMED[name]), call.arguments)
    if name == "addNA":
        return _call(name, _call("factor", *operands))
    if name in ("mean", "var", "mad"):
        return Call(call.function, (Argument(None, call.bind(["x", "na.rm"])[0]["x"]), Argument("na.rm", Name("TRUE"))))
    if name in POSITIONS:
        bound = call.bind(POSITIONS[name])[0]
        return Call(call.function, tuple(Argument(key, bound[key]) for key in POSITIONS[name] if key in bound))
    if name in ("s", "t2", "gp"):
        return Call(call.function, tuple(_numeric_by(argument, scope) for argument in call.arguments))
    texts = [node.value for node in walk(call) if isinstance(node, Text)] if name in COMPARISONS else []
    # Dates were compared as text, and two spellings of an accent as different.
    if any(re.match(r"\d{4}|\d+[-/]", text) or not text.isascii() for text in texts):
        return _compared_exactly(name, *(_call("as.character", operand) for operand in operands))
    return call


def _numeric_by(argument: Argument, scope: Scope) -> Argument:
    """Make a logical `by` numeric: release 0.1.0 multiplied one curve by it, where brms fits a curve for each level."""
    if argument.name != "by" or argument.value.text == "NA" or not is_logical(scope.evaluate(argument.value)):
        return argument
    number = _call("as.numeric", argument.value)
    vars(number)["text"] = f"({argument.value})"  # another expression, with the same name in brms's spelling
    return Argument("by", number)


def _compared_exactly(name: str, left: Node, right: Node) -> Call:
    if name == "%in%":
        return _call("!", _call("is.na", _call("factor", left, right)))
    if name not in ("==", "!="):
        return _call(name, left, right)
    same = _call("&", _call("<=", left, right), _call(">=", left, right))
    return same if name == "==" else _call("!", same)
