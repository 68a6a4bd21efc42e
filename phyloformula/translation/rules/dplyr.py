"""dplyr's and tidyr's verbs. Groups are followed here, so that the data stay plain data frames."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from phyloformula.rlang.nodes import Argument, Call, Name, Node, Number, Text, call, is_call, unwrap
from phyloformula.translation.expressions import Translator, call_of, named_only, refusal, rule, word
from phyloformula.translation.python import Value, arguments, frame, invoke, literal, quote, sequence, shared_rows
from phyloformula.translation.r.registry import COUNTERPARTS
from phyloformula.translation.rules.functions import as_lambda

CHOOSERS = {name: name for name in ("starts_with", "ends_with", "contains", "matches")} | {"any_of": "present"}
TESTS = {"is.numeric": "is_numeric", "is.character": "is_character", "is.factor": "is_factor"}


def table(translate: Translator, node: Node) -> Value:
    value = translate.data(node)
    if value.shape not in ("frame", "unknown", "matrix"):
        raise refusal(f"{node.text[:40]} is no data frame.")
    return value


def step(data: Value, verb: str, /, *positional: object, **named: object) -> Value:
    """Return `r.verb(data, ...)`, or the next `.pipe` of a chain."""
    piped = f"{data.piped or data.at()}.pipe({arguments([f'r.{verb}', *positional], named)})"
    is_chain = bool(data.piped) or not data.code.isidentifier()
    # pipe() would take these two keywords for its own.
    if {"func", "self"} & set(named):
        piped, is_chain = "", False
    code = piped if is_chain else invoke(f"r.{verb}", data, *positional, **named)
    return replace(frame(code, data.groups, piped), content=data.content)


def _verb_arguments(translate: Translator, node: Call, *options: str) -> tuple[Value, list[Argument], dict[str, Node]]:
    """Return a verb's data, its expressions, and its options, whose names start with a dot."""
    if not node.arguments or node.arguments[0].name not in (None, ".data", "data", "x"):
        raise refusal(f"{node.name}() needs the data first.")
    rest = [argument for argument in node.arguments[1:] if argument.name or argument.value.text]
    given = {name: value for name, value in rest if name and (name.startswith(".") or name in options)}
    if unknown := [name for name in given if name not in options]:
        raise refusal(f"The argument '{unknown[0]}' of {node.name}() is not translated.")
    return table(translate, node.operands[0]), [argument for argument in rest if argument.name not in given], given


def _by(data: Value, options: dict[str, Node]) -> tuple[str, ...]:
    if ".by" not in options:
        return data.groups
    by = options[".by"]
    return tuple(map(word, by.operands if isinstance(by, Call) and by.name == "c" else [by]))


def _groups_argument(groups: Iterable[str]) -> list[str]:
    return [sequence(map(quote, groups))] if groups else []


def _groups_keyword(groups: Iterable[str]) -> dict[str, str]:
    return {"by": _groups_argument(groups)[0]} if groups else {}


def _unnamed(node: Call, expressions: Sequence[Argument]) -> list[Node]:
    if names := [name for name, _ in expressions if name]:
        raise refusal(f"The argument '{names[0]}' of {node.name}() is not translated.")
    return [value for _, value in expressions]


def _label(name: str | None, node: Node) -> str:
    return name or (node.name if isinstance(node, Name) else node.text)


def choices(translate: Translator, nodes: Iterable[Node]) -> list[str]:
    return [_choice(translate, unwrap(node)) for node in nodes]


def _choice(translate: Translator, node: Node) -> str:
    known = translate.session.variables.get(node.name) if isinstance(node, Name) else None
    if known and known.value.shape in ("scalar", "vector", "unknown") and word(node) not in translate.locals:
        return invoke("r.column_or", quote(word(node)), translate.outside(word(node)))
    if isinstance(node, Name) and node.name in translate.locals:
        return invoke("r.column_or", quote(node.name), translate.locals[node.name])
    if not isinstance(node, Call):
        return literal(node.value if isinstance(node, Number) else word(node)).code
    parts = _unnamed(node, node.arguments)
    if node.name in ("-", "!") and len(parts) == 1:
        inner = invoke("r.without", *choices(translate, parts))
        return inner if node.name == "-" else f"[{inner}]"
    if node.name in ("c", "vars"):
        return sequence(choices(translate, parts))
    if node.name == ":" and not any(is_call(part, "-") for part in parts):
        return invoke("r.through", *choices(translate, parts))
    if node.name == "everything" and not parts:
        return "r.everything()"
    if node.name == "where" and len(parts) == 1 and parts[0].text in TESTS:
        return f"r.where(r.{TESTS[parts[0].text]})"
    if node.name in (*CHOOSERS, "all_of", "one_of") and len(parts) == 1:
        with translate.scope(None):
            value = translate.data(parts[0])
        return invoke(f"r.{CHOOSERS[node.name]}", value) if node.name in CHOOSERS else value.code
    raise refusal(f"{node.text[:40]} is not translated as a choice of columns.")


@rule("filter")
def _filter(translate: Translator, node: Call) -> Value:
    data, expressions, options = _verb_arguments(translate, node, ".by")
    conditions = [translate.on_rows(condition)[0] for condition in _unnamed(node, expressions)]
    return step(
        data,
        "filter",
        *(translate.of_rows(condition.selects or condition) for condition in conditions),
        **_groups_keyword(_by(data, options)),
    )


def _across(translate: Translator, data: Value, verb: str, node: Call, groups: Sequence[str]) -> Value:
    own = [argument for argument in node.arguments if argument.name != "na.rm"]
    bound, _ = replace(node, arguments=tuple(own)).bind([".cols", ".fns"], required=2)
    with translate.scope(None, closed=True):  # a bare name in the function may be another column
        function = as_lambda(translate, bound[".fns"], [argument for argument in node.arguments if argument not in own])
    return step(data, f"{verb}_across", *choices(translate, [bound[".cols"]]), function, **_groups_keyword(groups))


def _mutated(translate: Translator, data: Value, expressions: Sequence[Argument], groups: Sequence[str]) -> Value:
    columns: dict[str, str] = {}
    is_plain = not groups

    def flushed() -> Value:
        if not columns or not is_plain or "self" in columns:
            return step(data, "mutate", *_groups_argument(groups), **columns) if columns else data
        code = f"{data.piped or data.at()}.assign({arguments([], columns)})"
        return replace(frame(code, data.groups, code), content=data.content)

    for name, value in expressions:
        is_across = name is None and isinstance(value, Call) and value.name == "across"
        if is_across or _label(name, value) in columns:
            data, columns, is_plain = flushed(), {}, not groups
        if isinstance(value, Call) and is_across:
            data = _across(translate, data, "mutate", value, groups)
            continue
        result, is_aligned = translate.on_rows(value)
        columns[_label(name, value)] = "None" if result.shape == "null" else translate.of_rows(result)
        is_plain &= is_aligned
    return flushed()


@rule("mutate transmute")
def _mutate(translate: Translator, node: Call) -> Value:
    data, expressions, options = _verb_arguments(translate, node, ".by")
    result = _mutated(translate, data, expressions, _by(data, options))
    if node.name == "mutate":
        return result
    if any(is_call(value, "across") for _, value in expressions):
        raise refusal("across() in transmute() is not translated.")
    return _selected(result, [quote(_label(*argument)) for argument in expressions])


@rule("mutate_at mutate_if mutate_all summarise_at summarise_if summarise_all summarize_at summarize_if summarize_all")
def _scoped(translate: Translator, node: Call) -> Value:
    verb, scope = node.name.split("_")
    head, rest = (
        node.arguments[:1],
        [Argument(None if name != "na.rm" else name, value) for name, value in node.arguments[1:]],
    )
    if any(name not in (None, "na.rm") for name, _ in node.arguments) or not rest:
        raise refusal(f"Named arguments of {node.name}() are not translated.")
    columns: Node
    if scope == "all":
        columns = call("everything")
    elif scope == "if":
        columns = call("where", rest.pop(0).value)
    else:
        columns = rest.pop(0).value
    across = Call(Name("across"), (Argument(None, columns), *rest))
    return (_mutate if verb == "mutate" else _summarise)(translate, Call(Name(verb), (*head, Argument(None, across))))


@rule("group_by")
def _group_by(translate: Translator, node: Call) -> Value:
    data, expressions, _ = _verb_arguments(translate, node)
    if any(name is None and not isinstance(value, Name) for name, value in expressions):
        raise refusal("group_by() is only translated for column names and named expressions.")
    data = _mutated(translate, data, [argument for argument in expressions if argument.name], ())
    return replace(data, groups=tuple(dict.fromkeys(_label(*argument) for argument in expressions)), content="tibble")


@rule("ungroup")
def _ungroup(translate: Translator, node: Call) -> Value:
    return replace(table(translate, node.bind(["x"], required=1)[0]["x"]), groups=())


@rule("summarise summarize")
def _summarise(translate: Translator, node: Call) -> Value:
    data, expressions, options = _verb_arguments(translate, node, ".groups")
    kept = {"drop_last": data.groups[:-1], "drop": (), "keep": data.groups}
    if (choice := word(options.get(".groups", Text("drop_last")))) not in kept:
        raise refusal(f".groups = '{choice}' is not translated.")
    if len(expressions) == 1 and isinstance(first := expressions[0].value, Call) and first.name == "across":
        return replace(_across(translate, data, "summarise", first, data.groups), groups=kept[choice])
    columns: dict[str, str] = {}
    for name, value in named_only(
        node, [Argument(_label(*argument), argument.value) for argument in expressions]
    ).items():
        columns[name] = translate.of_rows(translate.on_rows(value, frozenset(columns))[0])
    return replace(step(data, "summarise", *_groups_argument(data.groups), **columns), groups=kept[choice])


@rule("count tally")
def _count(translate: Translator, node: Call) -> Value:
    data, expressions, options = _verb_arguments(translate, node, "name")
    groups = list(dict.fromkeys([*data.groups, *map(word, _unnamed(node, expressions))]))
    if (name := word(options.get("name", Text("n")))) in groups or (node.name == "tally" and expressions):
        raise refusal(f"This use of {node.name}() is not translated.")
    counted = step(data, "summarise", *_groups_argument(groups), **{name: "len"})
    return replace(counted, groups=data.groups if node.name == "count" else data.groups[:-1])


def _selected(data: Value, chosen: list[str]) -> Value:
    return (
        step(data, "keep_groups", *_groups_argument(data.groups), *chosen)
        if data.groups
        else step(data, "select", *chosen)
    )


def _renamed(translate: Translator, data: Value, names: dict[str, Node]) -> Value:
    if data.groups and not all(isinstance(old, Name | Text) for old in names.values()):
        raise refusal("Renaming grouped data by position is not translated.")
    new = {word(old): name for name, old in names.items()} if data.groups else {}
    renamed = step(data, "rename", **dict(zip(names, choices(translate, names.values()), strict=True)))
    return replace(renamed, groups=tuple(new.get(group, group) for group in data.groups))


@rule("select")
def _select(translate: Translator, node: Call) -> Value:
    data, expressions, _ = _verb_arguments(translate, node)
    data = _selected(data, choices(translate, [value for _, value in expressions]))
    if not (names := {name: value for name, value in expressions if name}):
        return data
    olds = [word(value) for name, value in expressions if name or not isinstance(value, Call | Number)]
    if len(set(olds)) < len(olds):
        raise refusal("Selecting a column twice is not translated.")
    return _renamed(translate, data, names)


@rule("rename")
def _rename(translate: Translator, node: Call) -> Value:
    data, expressions, _ = _verb_arguments(translate, node)
    return _renamed(translate, data, named_only(node, expressions))


@rule("drop_na")
def _drop_na(translate: Translator, node: Call) -> Value:
    data, expressions, _ = _verb_arguments(translate, node)
    return step(data, "drop_na", *choices(translate, _unnamed(node, expressions)))


@rule("arrange")
def _arrange(translate: Translator, node: Call) -> Value:
    data, expressions, _ = _verb_arguments(translate, node)
    return step(data, "arrange", *(translate.of_rows(translate.on_rows(key)[0]) for key in _unnamed(node, expressions)))


@rule("desc")
def _descending(translate: Translator, node: Call) -> Value:
    return Value(invoke("r.desc", translate.data(node.bind(["x"], required=1)[0]["x"])), "vector", "number")


@rule("distinct")
def _distinct(translate: Translator, node: Call) -> Value:
    data, expressions, options = _verb_arguments(translate, node, ".keep_all")
    names = [word(column) for column in _unnamed(node, expressions)]
    names = [*(group for group in data.groups if group not in names), *names] if names else []
    return step(
        data, "distinct", *map(quote, names), **{key[1:]: translate.data(value) for key, value in options.items()}
    )


@rule("slice")
def _slice(translate: Translator, node: Call) -> Value:
    data, expressions, _ = _verb_arguments(translate, node)
    rows, _ = translate.on_rows(
        call("c", *_unnamed(node, expressions)) if len(expressions) != 1 else expressions[0].value
    )
    return step(data, "slice_rows", translate.of_rows(rows), **_groups_keyword(data.groups))


@rule("pull")
def _pull(translate: Translator, node: Call) -> Value:
    bound, _ = node.bind([".data", "var"], required=1)
    column = bound.get("var", call("-", Number(1)))
    if (
        isinstance(column, Call)
        and column.name == "-"
        and isinstance(position := column.operands[0], Number)
        and not column.is_binary
    ):
        return Value(f"{table(translate, bound['.data']).at()}.iloc[:, -{position.value:.0f}]", "vector")
    if is_call(column, "-"):
        raise refusal("pull() from the right is only translated for a number.")
    data, (choice,) = table(translate, bound[".data"]), choices(translate, [bound["var"]])
    if choice.startswith('"'):
        return Value(f"{data.at()}[{choice}]", "vector", rows=data.rows)
    return Value(invoke("r.element", step(data, "select", choice), 1), "vector")


@rule("n row_number")
def _size(translate: Translator, node: Call) -> Value:
    if translate.mask is None or node.arguments:
        raise refusal(f"{node.name}() is only translated without arguments, inside a verb.")
    size = Value(invoke("len", translate.mask.data), "scalar", "number")
    return size if node.name == "n" else call_of("seq_len", size)


@rule("case_when")
def _case_when(translate: Translator, node: Call) -> Value:
    bound, cases = node.bind(["...", ".default"])
    pairs = []
    for case in (case for case in cases if case.text):
        if not (isinstance(case, Call) and case.name == "~" and case.is_binary):
            raise refusal("Each case of case_when() needs a `~`.")
        condition = translate.data(case.operands[0])
        pairs.append((condition.selects or condition, translate.data(case.operands[1])))
    default = {key[1:]: translate.data(value) for key, value in bound.items()}
    shape, rows = shared_rows([*(value for pair in pairs for value in pair), *default.values()])
    code = invoke("r.case_when", *(f"({condition}, {value})" for condition, value in pairs), **default)
    return Value(code, "vector" if shape == "scalar" else shape, rows=rows)


@rule("left_join inner_join right_join full_join semi_join anti_join")
def _join(translate: Translator, node: Call) -> Value:
    bound, extra = node.bind(["x", "y", "by", "...", "suffix", "relationship"], required=2)
    if extra or ("suffix" in bound and node.name in ("semi_join", "anti_join")):
        raise refusal(f"These arguments of {node.name}() are not translated.")
    options = {name: translate.data(bound[name]).code for name in ("suffix",) if name in bound}
    if "by" in bound:
        options = {"by": _join_columns(translate, bound["by"]), **options}
    verb = COUNTERPARTS[node.name].function.__name__
    return step(table(translate, bound["x"]), verb, table(translate, bound["y"]), **options)


def _join_columns(translate: Translator, node: Node) -> str:
    if isinstance(node, Call) and node.name == "join_by":
        pairs = [
            operand.operands if isinstance(operand, Call) and operand.name == "==" else [operand, operand]
            for operand in node.operands
        ]
        return "{" + ", ".join(f"{quote(word(pair[0]))}: {quote(word(pair[-1]))}" for pair in pairs) + "}"
    if isinstance(node, Call) and node.name == "c" and any(name for name, _ in node.arguments):
        return (
            "{"
            + ", ".join(
                f"{quote(name) if name else translate.data(value)}: {translate.data(value)}"
                for name, value in node.arguments
            )
            + "}"
        )
    return translate.data(node).code
