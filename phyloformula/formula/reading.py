"""Reads R's `bf()`, `lf()` and the like into a `Spec`."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

from phyloformula.formula.spec import MAIN, Change, Formula, ResponseSpec, Spec
from phyloformula.rlang.evaluate import constant, option
from phyloformula.rlang.nodes import Call, Name, Node, Text, call, is_call, split, unwrap
from phyloformula.rlang.parser import parse

# Arguments of bf() and lf() that only choose how Stan computes the same model.
STAN_ONLY = ("sparse", "decomp", "loop")


def _sides(node: Node) -> tuple[Node, Node]:
    node = unwrap(parse(node.value) if isinstance(node, Text) else node)
    if isinstance(node, Call) and node.name in ("formula", "as.formula") and len(node.operands) == 1:
        return _sides(node.operands[0])
    if not (isinstance(node, Call) and node.name == "~" and node.is_binary):
        raise node.error("A formula needs a left and a right side, as in `y ~ x`.")
    if is_call(node.operands[0], "~"):
        raise node.error("A formula has one '~'. Pass further formulas to bf().")
    return node.operands[0], node.operands[1]


def _parameter_formulas(nodes: list[Node], **settings: Any) -> tuple[tuple[str, Formula], ...]:
    found = []
    for node in nodes:
        left, right = _sides(node)
        for name in split(left, "+"):
            if not isinstance(name, Name):
                raise name.error(
                    "A parameter's name is needed here, as in `sigma ~ x`. Join responses with bf() + bf()."
                )
            found.append((name.name, Formula(right, **settings)))
    return tuple(found)


def read_spec(node: Node) -> Spec:
    """Read a formula, a call of one of the `READERS`, or a sum of them."""
    node = unwrap(node)
    if isinstance(node, Text):
        return read_spec(parse(node.value))
    if isinstance(node, Call) and node.is_binary and node.name == "+":
        first, *added = split(node, "+")
        return reduce(Spec.__add__, map(_read_added, added), read_spec(first))
    if isinstance(node, Call) and node.name in READERS:
        return READERS[node.name](node)
    return _read_bf(call("bf", node))


def _read_added(node: Node) -> Spec:
    if is_call(node, *READERS, "(", "~"):
        return read_spec(node)
    return Spec(pending=(Change(node.text, family=node),))


def _given(node: Call, parameters: list[str], required: int = 0) -> tuple[dict[str, Node], list[Node]]:
    """Bind a call, leaving out what is NULL. The formulas in `flist` join the unnamed ones."""
    bound, rest = node.bind(parameters, required)
    arguments = {name: value for name, value in bound.items() if value.text != "NULL"}
    if (listed := arguments.pop("flist", None)) is not None:
        if not isinstance(listed, Call) or listed.name not in ("list", "c"):
            raise listed.error("'flist' must be a list of formulas, as in list(a ~ 1, b ~ 1).")
        rest += listed.operands
    if "unused" in arguments:
        raise arguments["unused"].error("The argument 'unused' is not supported. Remove it.")
    if not option(arguments, "cmc", True):
        raise arguments["cmc"].error("cmc = FALSE is not supported. Add the dummy columns you want to the data.")
    return arguments, rest


def _right_side(node: Node) -> Node:
    """Return the terms of a one-sided formula."""
    node = unwrap(parse(node.value) if isinstance(node, Text) else node)
    if not isinstance(node, Call) or node.name not in ("~", "acformula") or len(node.operands) != 1:
        raise node.error("Autocorrelation is written as a term of the formula, as in `y ~ x + ar(time, g)`.")
    return node.operands[0] if node.name == "~" else _right_side(node.operands[0])


def _read_bf(node: Call) -> Spec:
    # Any other name is a parameter's, which is given a formula, a value or another parameter's name.
    options = ("formula", "...", "family", "nl", "center", "cmc", "autocor", "flist", "unused", *STAN_ONLY)
    named = {name: value for name, value in node.arguments if name is not None and name not in options}
    rest = replace(node, arguments=tuple(argument for argument in node.arguments if argument.name not in named))
    arguments, others = _given(rest, list(options), required=1)
    others += [value for value in named.values() if is_call(value, "~")]
    values = {name: value for name, value in named.items() if not is_call(value, "~")}
    nonlinear, center = option(arguments, "nl", None, bool), option(arguments, "center", None, bool)
    change = Change(
        node.text,
        _parameter_formulas([other for other in others if not is_call(other, *READERS)]),
        arguments.get("family"),
        None if nonlinear is None else (MAIN, nonlinear),
    )
    spec = _read_responses(arguments.get("formula", Name("NULL")))
    responses = tuple(change.apply(_with_settings(response, values, center)) for response in spec.responses)
    added = [read_spec(other) for other in others if is_call(other, *READERS)]
    added += [_read_acformula(call("acformula", arguments["autocor"]))] if "autocor" in arguments else []
    return reduce(Spec.__add__, added, replace(spec, responses=responses))


def _read_responses(node: Node) -> Spec:
    """Read the first argument of bf(): a formula, or an earlier bf() to build on."""
    if is_call(split(node, "+")[0], *READERS):
        return read_spec(node)
    left, right = _sides(node)
    return Spec(tuple(ResponseSpec(side, {MAIN: Formula(right)}) for side in _each_response(left)))


def _with_settings(response: ResponseSpec, values: dict[str, Node], center: bool | None) -> ResponseSpec:
    fixed, equated, formulas = dict(response.fixed), dict(response.equated), dict(response.formulas)
    for name, node in values.items():
        value = constant(node)
        if name in formulas:
            raise node.error(f"'{name}' is given more than one formula or value. Keep one.")
        if isinstance(value, float):
            fixed[name] = value
        elif isinstance(value, str):
            equated[name] = value
        else:
            raise node.error(f"bf() has no option '{name}'. To fix a parameter of that name, give it a number.")
    if center is not None:
        formulas[MAIN] = replace(formulas[MAIN], is_centered=center)
    return replace(response, formulas=formulas, fixed=fixed, equated=equated)


def _each_response(left: Node) -> list[Node]:
    variable, *additions = split(left, "|")
    if len(additions) > 1:
        raise additions[1].error("Join the additions to a response with '+', as in `y | se(s) + weights(w)`.")
    variables = variable.operands if isinstance(variable, Call) and variable.name == "mvbind" else [variable]
    return [call("|", variable, *additions) if additions else variable for variable in variables]


def _read_lf(node: Call) -> Spec:
    arguments, nodes = _given(node, ["...", "flist", "resp", "center", "cmc", *STAN_ONLY])
    # As in brms, the formulas after the first of nlf() are linear ones for its parameters.
    nonlinear_count = 1 if node.name == "nlf" else 0
    formulas = _parameter_formulas(nodes[:nonlinear_count], is_nonlinear=True)
    formulas += _parameter_formulas(nodes[nonlinear_count:], is_centered=option(arguments, "center", None, bool))
    return Spec(pending=(Change(node.text, formulas, resp=option(arguments, "resp", None, str)),))


def _read_mvbf(node: Call) -> Spec:
    arguments, formulas = _given(node, ["...", "flist", "rescor"])
    return reduce(Spec.__add__, [*map(read_spec, formulas), Spec(rescor=option(arguments, "rescor", None, bool))])


def _read_set_nl(node: Call) -> Spec:
    arguments, _ = _given(node, ["nl", "dpar", "resp"])
    nonlinear = option(arguments, "dpar", MAIN), option(arguments, "nl", True)
    return Spec(pending=(Change(node.text, nonlinear=nonlinear, resp=option(arguments, "resp", None, str)),))


def _read_acformula(node: Call) -> Spec:
    arguments, _ = node.bind(["autocor", "resp"], 1)
    autocor = _right_side(arguments["autocor"])
    return Spec(pending=(Change(node.text, autocor=autocor, resp=option(arguments, "resp", None, str)),))


READERS: dict[str, Callable[[Call], Spec]] = {
    **dict.fromkeys(["bf", "brmsformula"], _read_bf),
    **dict.fromkeys(["lf", "nlf"], _read_lf),
    **dict.fromkeys(["mvbf", "mvbrmsformula"], _read_mvbf),
    "set_rescor": lambda node: Spec(rescor=option(node.bind(["rescor"])[0], "rescor", True)),
    "set_mecor": lambda node: Spec(mecor=option(node.bind(["mecor"])[0], "mecor", True)),
    "set_nl": _read_set_nl,
    "acformula": _read_acformula,
}
