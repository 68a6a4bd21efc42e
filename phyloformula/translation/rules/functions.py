"""Functions as values: the script's own, and those given to `lapply`, `aggregate` or `across`."""

from collections.abc import Sequence
from dataclasses import replace

from phyloformula.rlang.nodes import Argument, Call, Name, Node, is_call, unwrap
from phyloformula.translation.expressions import Translator, refusal, rule
from phyloformula.translation.python import COMPARISON, LAMBDA, SEALED, Value, code_to_store, invoke
from phyloformula.translation.session import either


def parameters_of(function: Call) -> dict[str, Node | None]:
    """Return a function's parameters, with their defaults."""
    found = {name or value.text: value if name else None for name, value in function.arguments[:-1]}
    if "..." in found or len(found) < len(function.arguments) - 1:
        raise refusal("A function with `...` or a repeated parameter is not translated.")
    return found


def result_of(node: Node) -> Node:
    """Remove the braces and the `return` around a function's last expression."""
    while isinstance(node, Call) and node.name in ("{", "(", "return") and len(node.operands) == 1:
        node = node.operands[0]
    return node


def as_lambda(translate: Translator, node: Node, extra: Sequence[Argument] = (), shape: str = "vector") -> str:
    """Translate a function of one argument: its name, `function(x) ...`, or purrr's `~ .x`."""
    node = unwrap(node)
    if isinstance(node, Call) and node.name == "function" and len(parameters_of(node)) == 1 and not extra:
        names, body = list(parameters_of(node)), result_of(node.operands[-1])
    elif isinstance(node, Call) and node.name == "~" and len(node.operands) == 1 and not extra:
        names, body = [".x", "."], node.operands[0]
    elif isinstance(node, Name) or is_call(node, "::"):
        names, body = [".x"], Call(node, (Argument(None, Name(".x")), *extra))
    else:
        raise refusal(f"{node.text[:40]} is not translated as a function of one argument.")
    parameter = translate.session.names.parameter_name(names[0])
    with translate.scope(translate.mask, dict.fromkeys(names, Value(parameter, shape))):
        result = translate(body)
    if result.groups:
        raise refusal("A function that returns grouped data is not translated. Call ungroup() in it.")
    result = replace(result, code=code_to_store(result))
    function = result.code.removesuffix(f"({parameter})")
    return (
        function
        if all(map(str.isidentifier, function.split("."))) and function != result.code
        else f"lambda {parameter}: {result}"
    )


@rule("\0own")
def _own_function(translate: Translator, node: Call) -> Value:
    definition = translate.session.functions.get(node.name)
    if node.name in translate.locals or not (isinstance(definition, Call) and definition.name == "function"):
        raise refusal(f"The function {node.name}() is not translated.")
    function = translate.session.look_up(node.name)
    if function.shape != "function":
        raise refusal(f"The function {node.name}() is not translated.")
    _check_variables(translate, node.name)
    order = list(parameters_of(definition))
    bound, _ = node.bind(order)
    values = {name: translate(bound[name]) for name in order if name in bound}
    if any(value.groups for value in values.values()):
        raise refusal(f"{node.name}() is given grouped data, which is not translated. Call ungroup() first.")
    leading = next((position for position, name in enumerate(order) if name not in bound), len(order))
    named = {translate.session.names[name]: value for name, value in list(values.items())[leading:]}
    shape = function.content if function.content in SEALED else "unknown"
    return Value(invoke(function.code, *list(values.values())[:leading], **named), shape)


def _check_variables(translate: Translator, name: str) -> None:
    """Look up the script's variables that a function uses, as they are at this call."""
    pending, seen = [name], set()
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        if name.startswith("\0"):
            translate.session.depend_on(name)
            continue
        value = translate.session.look_up(name)
        if value.groups:
            raise refusal(f"The function uses '{name}', which is grouped. Call ungroup() on it first.")
        pending += sorted(value.constant or ()) if value.shape == "function" else []


def condition(translate: Translator, node: Node) -> Value:
    value = translate.data(node)
    if (value.shape, value.content) == ("scalar", "certain"):
        return value
    return Value(invoke("r.is_true", value))


@rule("if")
def _conditional(translate: Translator, node: Call) -> Value:
    if len(node.operands) not in (2, 3):
        raise refusal("This if is not translated.")
    test, yes, no = [*node.operands, Name("NULL")][:3]
    values = [
        translate(
            branch.operands[0]
            if isinstance(branch, Call) and branch.name == "{" and len(branch.operands) == 1
            else branch
        )
        for branch in (yes, no)
    ]
    first, second = (replace(value, code=code_to_store(value)).at(COMPARISON) for value in values)
    return replace(
        either(*values), code=f"{first} if {condition(translate, test).at(COMPARISON)} else {second}", power=LAMBDA
    )


@rule("function")
def _anonymous(translate: Translator, node: Call) -> Value:
    raise refusal("A function is only translated when it is given a name of its own.")


@rule("lapply map sapply")
def _lapply(translate: Translator, node: Call) -> Value:
    if (
        len(node.arguments) < 2
        or node.arguments[0].name not in (None, "X")
        or node.arguments[1].name not in (None, "FUN")
    ):
        raise refusal(f"{node.name}() needs a list and then a function.")
    function = as_lambda(translate, node.operands[1], node.arguments[2:], "unknown")
    if any(name in ("simplify", "USE.NAMES") for name, _ in node.arguments):
        raise refusal("The options of sapply() are not translated.")
    if node.name == "sapply":
        return Value(invoke("r.sapply", translate.data(node.operands[0]), function))
    return Value(invoke("r.each_element", translate.data(node.operands[0]), function), "list")
