"""Base R's functions that read their arguments in a way of their own."""

import re
from dataclasses import replace

from phyloformula.rlang.nodes import Argument, Call, Name, Node, Text, split, unwrap
from phyloformula.rlang.parser import parse
from phyloformula.translation.expressions import Mask, Translator, call_of, named_only, refusal, rule, word
from phyloformula.translation.python import (
    SEALED,
    Value,
    code_to_store,
    frame,
    invoke,
    literal,
    mapping,
    quote,
    sequence,
)
from phyloformula.translation.r.registry import COUNTERPARTS
from phyloformula.translation.rules.dplyr import choices, step, table
from phyloformula.translation.rules.functions import as_lambda
from phyloformula.translation.syntax import assignment_sides, plain


@rule("I identity invisible suppressWarnings suppressMessages suppressPackageStartupMessages unname")
def _unchanged(translate: Translator, node: Call) -> Value:
    value = translate.statement(node.bind(["x"], required=1)[0]["x"])
    return call_of("names<-", value, Value("None", "null")) if node.name == "unname" else value


@rule("c")
def _combine(translate: Translator, node: Call) -> Value:
    values, names = [translate(operand) for operand in node.operands], [name or "" for name, _ in node.arguments]
    if not values:
        return Value("None", "null")
    if any(value.shape == "prior" for value in values):
        return Value(sequence(values), "prior")
    if any(value.shape in SEALED for value in values):
        if any(names) or any(value.shape not in ("formula", "family") for value in values):
            raise refusal("c() of fits or their results is not translated.")
        return Value(sequence(values), "list", values[0].shape)
    if any(names) and not all(names):  # the others keep any names of their own
        pairs = zip(names, values, strict=True)
        values, names = [call_of("setNames", value, literal(name)) if name else value for name, value in pairs], []
    contents = {value.content for value in values}
    is_simple = len(contents) == 1 and "unknown" not in contents and all(value.shape == "scalar" for value in values)
    if len(values) == 1 and is_simple and not any(names):
        return values[0]
    content = contents.pop() if len(contents) == 1 else "unknown"
    is_data = all(value.shape in ("scalar", "vector", "null") for value in values)
    constant = [value.constant for value in values] if is_simple else None
    result = Value(
        sequence(values) if is_simple else invoke("r.c", *values),
        "vector" if is_data else "unknown",
        content,
        constant=constant,
    )
    return call_of("setNames", result, Value(sequence(map(quote, names)), "vector")) if any(names) else result


@rule("list")
def _list(translate: Translator, node: Call) -> Value:
    values = [translate(operand) for operand in node.operands]
    if any(value.groups for value in values):
        raise refusal("A list of grouped data is not translated. Call ungroup() first.")
    is_from_trees = values and all(value.content == "vcv" for value in values)
    content = next((value.shape for value in values if value.shape in SEALED), "vcv" if is_from_trees else "unknown")
    if not any(name for name, _ in node.arguments):
        return Value(sequence(map(code_to_store, values)), "list", content)
    return Value(
        mapping(dict(zip(named_only(node, node.arguments), map(code_to_store, values), strict=True))), "list", content
    )


@rule("data.frame cbind tibble data_frame bind_cols")
def _new_frame(translate: Translator, node: Call) -> Value:
    if node.name == "data.frame" and (counts := counts_as_frame(translate, node)):
        return counts
    is_tibble = node.name not in ("data.frame", "cbind")
    options = {"check_names": literal(False)} if node.name != "data.frame" else {}
    parts: list[Value | dict[str, Value]] = []
    for name, argument in node.arguments:
        value = _new_column(translate, argument, parts if is_tibble else [])
        if name in ("check.names", "stringsAsFactors"):
            options["check_names" if name == "check.names" else "strings_as_factors"] = value
        elif name in ("row.names", "check.rows", "deparse.level") or (name or "").startswith("."):
            raise refusal(f"The argument '{name}' of {node.name}() is not translated.")
        elif (
            name is None
            and value.shape not in ("vector", "scalar")
            and not (value.shape == "unknown" and isinstance(argument, Name) and node.name != "cbind")
        ):
            parts.append(value)
        else:
            key = name or (argument.name if isinstance(argument, Name) else argument.text)
            if parts and isinstance(last := parts[-1], dict) and key not in last:
                last[key] = value
            else:
                parts.append({key: value})
    tables = [part for part in parts if isinstance(part, Value)]
    is_matrix = node.name == "cbind" and not any(table.shape == "frame" or table.content == "table" for table in tables)
    if is_matrix:
        return _bound_columns(translate, node)
    code = invoke("r.data_frame", *(mapping(part) if isinstance(part, dict) else part for part in parts), **options)
    groups = tables[0].groups if tables and node.name in ("cbind", "bind_cols") else ()
    return replace(frame(code, groups), content="tibble" if is_tibble else "unknown")


def counts_as_frame(translate: Translator, node: Call) -> Value | None:
    """Translate `data.frame(table(x))`, in which a variable names its column."""
    if len(node.arguments) != 1 or node.arguments[0].name or not isinstance(inner := plain(node.operands[0]), Call):
        return None
    if inner.name != "table":
        return None
    name = inner.operands[0].name if inner.operands and isinstance(inner.operands[0], Name) else "Var1"
    return frame(invoke("r.frequencies", translate.data(inner), quote(name)))


def _bound_columns(translate: Translator, node: Call) -> Value:
    """Translate a `cbind` that may give a data frame or a matrix, which shows only when it runs."""
    names = [name or (value.name if isinstance(value, Name) else "") for name, value in node.arguments]
    return Value(
        invoke(
            "r.cbind",
            *(
                f"({quote(name)}, {translate.data(operand)})"
                for name, operand in zip(names, node.operands, strict=True)
            ),
        )
    )


def _new_column(translate: Translator, node: Node, earlier: list[Value | dict[str, Value]]) -> Value:
    """Translate one column of a new table. In `tibble()`, it sees the `earlier` ones."""
    columns = {name: value for part in earlier if isinstance(part, dict) for name, value in part.items()}
    with translate.scope(translate.mask, columns):
        return translate.data(node)


@rule("rbind")
def _rbind(translate: Translator, node: Call) -> Value:
    values = [translate(operand) for operand in node.operands]
    if any(value.shape == "prior" for value in values):
        return Value(sequence(values), "prior")
    if any(value.shape not in ("frame", "unknown", "null") for value in values):
        raise refusal("rbind() is only translated for data frames.")
    return translate.counterpart(COUNTERPARTS["rbind"], node)


@rule("subset")
def _subset(translate: Translator, node: Call) -> Value:
    arguments, _ = node.bind(["x", "subset", "select"], required=1)
    data = table(translate, arguments["x"])
    if "subset" in arguments and data.code.isidentifier():
        with translate.scope(Mask(data)):
            condition = translate.data(arguments["subset"])
        if condition.is_logical and condition.rows is not None and condition.rows is data.rows:
            data = replace(frame(f"{data}[{condition.selects or condition}]", data.groups), content=data.content)
            del arguments["subset"]
    if "subset" in arguments:
        condition, _ = translate.on_rows(arguments["subset"])
        data = step(data, "subset", translate.of_rows(condition.selects or condition))
    return step(data, "select", *choices(translate, [arguments["select"]])) if "select" in arguments else data


@rule("with")
def _with(translate: Translator, node: Call) -> Value:
    arguments, _ = node.bind(["data", "expr"], required=2)
    with translate.scope(Mask(translate.data(arguments["data"]))):
        return translate(arguments["expr"])


@rule("transform")
def _transform(translate: Translator, node: Call) -> Value:
    data = replace(table(translate, node.operands[0] if node.operands else Name("")), groups=(), content="unknown")
    columns = {name: translate.on_rows(value)[0] for name, value in named_only(node, node.arguments[1:]).items()}
    return step(data, "transform", **{name: translate.of_rows(value) for name, value in columns.items()})


def _split_off(node: Call, *names: str) -> tuple[Call, list[Argument]]:
    """Separate the arguments that are passed on to a function, such as `na.rm`."""
    own = [argument for argument in node.arguments if argument.name is None or argument.name in names]
    return replace(node, arguments=tuple(own)), [argument for argument in node.arguments if argument not in own]


@rule("aggregate")
def _aggregate(translate: Translator, node: Call) -> Value:
    node, extra = _split_off(node, "x", "formula", "by", "data", "FUN")
    if any(name != "na.rm" for name, _ in extra):
        raise refusal("Only na.rm can be passed on by aggregate() here.")
    renamed = [Argument({"formula": "x", "data": "by"}.get(name or "", name), value) for name, value in node.arguments]
    arguments, _ = replace(node, arguments=tuple(renamed)).bind(["x", "by", "FUN"], required=3)
    function, first, by = as_lambda(translate, arguments["FUN"], extra), unwrap(arguments["x"]), arguments["by"]
    if not (isinstance(first, Call) and first.name == "~" and first.is_binary):
        if not (isinstance(by, Call) and by.name == "list"):
            raise refusal("aggregate() needs by = list(...) here.")
        keys = {name or f"Group.{j + 1}": translate.data(value) for j, (name, value) in enumerate(by.arguments)}
        return frame(invoke("r.aggregate", translate.data(first), mapping(keys), function))
    left, right = first.operands
    values = left.operands if isinstance(left, Call) and left.name == "cbind" else [left]
    if any(not isinstance(column, Name) or column.name == "." for column in (*values, *split(right, "+"))):
        raise refusal("Only column names are translated in the formula of aggregate().")
    with translate.scope(Mask(translate.data(by))):
        columns = [mapping({column.text: translate(column) for column in side}) for side in (values, split(right, "+"))]
    return frame(invoke("r.aggregate", *columns, function, omit=True))


@rule("ave")
def _ave(translate: Translator, node: Call) -> Value:
    arguments, groups = node.bind(["x", "...", "FUN"], required=1)
    values, function = translate.data(arguments["x"]), as_lambda(translate, arguments.get("FUN", Name("mean")))
    return Value(
        invoke("r.by_group", values, sequence(map(translate.data, groups)), function), "vector", rows=values.rows
    )


@rule("tapply")
def _tapply(translate: Translator, node: Call) -> Value:
    node, extra = _split_off(node, "X", "INDEX", "FUN")
    arguments, _ = node.bind(["X", "INDEX", "FUN"], required=3)
    values, groups = translate.data(arguments["X"]), translate.data(arguments["INDEX"])
    if groups.shape != "vector":
        raise refusal("tapply() is only translated for one factor.")
    return Value(invoke("r.tapply", values, groups, as_lambda(translate, arguments["FUN"], extra)), "vector")


@rule("length")
def _length(translate: Translator, node: Call) -> Value:
    value = translate(node.bind(["x"], required=1)[0]["x"])
    if value.shape in (*SEALED, "tree"):
        raise refusal(f"The length of a {value.shape} is not translated.")
    return call_of("length", call_of("as.vector", value) if value.shape == "matrix" else value)


@rule("as.numeric as.double")
def _as_numeric(translate: Translator, node: Call) -> Value:
    value = translate.data(node.bind(["x"], required=1)[0]["x"])
    return call_of("as.numeric", call_of("as.vector", value) if value.shape in ("matrix", "frame") else value)


@rule("within")
def _within(translate: Translator, node: Call) -> Value:
    arguments, _ = node.bind(["data", "expr"], required=2)
    data, block = table(translate, arguments["data"]), arguments["expr"]
    steps = [
        assignment_sides(statement)
        for statement in (block.operands if isinstance(block, Call) and block.name == "{" else [block])
    ]
    if not all(assigned and isinstance(assigned[0], Name) for assigned in steps):
        raise refusal("within() is only translated for assignments to whole columns.")
    pairs = [
        f"({quote(word(name))}, {translate.of_rows(translate.on_rows(value)[0])})"
        for name, value in filter(None, steps)
    ]
    return step(data, "within", *pairs)


@rule("glue str_glue")
def _glue(translate: Translator, node: Call) -> Value:
    template = node.bind(["x"], required=1)[0]["x"]
    if not isinstance(template, Text) or re.search(r"\{\{|\}\}|\n", template.value):
        raise refusal(f"{node.name}() is only translated for one line of text with names in braces.")
    pieces = re.split(r"\{([^{}]*)\}", template.value)
    values = [translate.data(parse(piece)) if j % 2 else literal(piece) for j, piece in enumerate(pieces) if piece]
    return call_of("paste0", *values)
