"""Statements that hold others: `if`, `for` and the script's own functions.

Each is translated whole or not at all, but for inner statements that change nothing, such as a ggplot call.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar, Protocol

from phyloformula.errors import PhyloformulaError
from phyloformula.rlang.nodes import Call, Name, Node, is_call
from phyloformula.translation.effects import assigned_variable, nodes_in
from phyloformula.translation.expressions import CONSTANTS, Translator, refusal, word
from phyloformula.translation.layout import INDENT
from phyloformula.translation.output import StatementOutcome
from phyloformula.translation.python import SEALED, Value, comment, invoke
from phyloformula.translation.rules.functions import condition, parameters_of
from phyloformula.translation.session import Session, Variables, signature

# Each loop is translated a few times over, so the work grows with the power of the depth.
DEPTH = 4


class StatementWriter(Protocol):
    """What blocks need of `statements.Statements`, which translates the statements inside them."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    session: Session
    translate: Translator
    inner: dict[int, StatementOutcome]
    exits: list[Variables] | None
    results: list[Value] | None

    def body(self, node: Node, ending: str) -> list[str]: ...


def _indented(lines: list[str]) -> list[str]:
    is_empty = all(line.startswith("#") for line in lines)
    return [INDENT + line for line in ([*lines, "pass"] if is_empty else lines)]


def _nested(writer: StatementWriter, write: Callable[[], list[str]]) -> list[str]:
    if writer.session.depth >= DEPTH:
        raise refusal(f"Blocks that are nested more than {DEPTH} deep are not translated.")
    writer.session.depth += 1
    try:
        return write()
    finally:
        writer.session.depth -= 1


def translate_if(writer: StatementWriter, node: Call, ending: str) -> list[str]:
    """Translate `if`. If a branch saves a fit, translate it again: its test may ask whether that file exists."""
    session = writer.session
    start, saved = session.snapshot(), set(session.saved_fits)
    lines = _nested(writer, lambda: _branches(writer, node, ending))
    if saved == session.saved_fits:
        return lines
    session.restore(start)
    return _nested(writer, lambda: _branches(writer, node, ending))


def _branches(writer: StatementWriter, node: Node | None, ending: str) -> list[str]:
    session, start = writer.session, writer.session.snapshot()
    lines: list[str] = []
    ends: list[Variables] = []
    is_settled = False  # an earlier test is known to hold
    while node is not None:
        session.restore(start)
        if isinstance(node, Call) and node.name == "if":
            test = condition(writer.translate, node.operands[0])
            head, body, node = (
                f"{'elif' if lines else 'if'} {test}:",
                node.operands[1],
                next(iter(node.operands[2:]), None),
            )
        else:
            test, head, body, node = Value("", constant=True), "else:", node, None
        if is_settled or test.constant is False:
            lines += [head, *_indented(_unreached(writer, body, ending))]
        else:
            lines += [head, *_indented(writer.body(body, ending))]
            ends.append(session.snapshot())
        is_settled |= test.constant is True
    session.merge(ends if is_settled else [*ends, start])
    return lines


def _unreached(writer: StatementWriter, body: Node, ending: str) -> list[str]:
    """Translate a branch that never runs, as under `if (FALSE)`. If that fails, keep it as a comment."""
    session, needs = writer.session, set(writer.session.needs)
    fetched, inner = len(session.fetches), dict(writer.inner)
    try:
        lines = writer.body(body, ending)
        if session.needs == needs and len(session.fetches) == fetched:
            return lines
    except PhyloformulaError:
        pass
    session.forget_fetches(fetched)
    session.needs = needs
    writer.inner.clear()
    writer.inner.update(inner)
    source = body.place.source[body.place.start : body.place.end]
    stop = 'raise pf.PhyloformulaError("This branch, which the R script never takes, was not translated.")'
    return [*(comment(f"#   {line}") for line in source.split("\n")), stop]


def translate_for(writer: StatementWriter, node: Call) -> list[str]:
    """Translate `for`, repeating until what is known of the variables at its top reaches a fixed point."""
    session, (variable, source, body) = writer.session, node.operands
    items = writer.translate.data(source)
    is_vector = items.shape in ("vector", "scalar")
    item = (
        Value("", "scalar", items.content)
        if is_vector
        else Value("", items.content if items.content in SEALED else "unknown")
    )
    outer, state = writer.exits, session.snapshot()
    try:
        while True:
            writer.exits = []
            session.bind(word(variable), item)
            lines = _nested(writer, lambda: writer.body(body, "quiet"))
            session.merge([state, session.snapshot(), *writer.exits])
            state, before = session.snapshot(), state
            if signature(state) == signature(before):
                break
    finally:
        writer.exits = outer
    code = items.code if isinstance(items.constant, list) else invoke("r.each", items)
    return [f"for {session.names[word(variable)]} in {code}:", *_indented(lines)]


def translate_function(writer: StatementWriter, name: str, function: Call) -> list[str]:
    """Translate a function. The script's variables that it uses are checked wherever it is called."""
    session, parameters = writer.session, parameters_of(function)
    if session.depth or any(is_call(node, "<<-", "->>", "missing") for node in nodes_in(function)):
        raise refusal("A function is only translated at the top of a script, and if it sets nothing outside itself.")
    if not all(
        value is None
        or not any(isinstance(node, Name) and node.name not in (*CONSTANTS, "c", "-") for node in nodes_in(value))
        for value in parameters.values()
    ):
        raise refusal("The defaults of a function are only translated when they are spelled out.")
    has_default = [value is not None for value in parameters.values()]
    if any(earlier and not later for earlier, later in pairwise(has_default)):
        raise refusal("A function whose arguments with defaults come before others is not translated.")
    inner = replace(writer, session=session.inside_function(parameters), exits=None, results=[])
    defaults = [
        session.names[key] + (f"={inner.translate.data(value)}" if value else "") for key, value in parameters.items()
    ]
    lines = inner.body(function.operands[-1], "return")
    used = frozenset(need.name for need in inner.session.needs)
    assigned = {
        assigned_variable(node.operands[0])
        for node in nodes_in(function)
        if isinstance(node, Call) and node.name in ("<-", "=", "for")
    }
    if both := sorted(used & assigned):
        raise refusal(f"The function changes its own copy of the script's '{both[0]}', which is not translated.")
    shapes = {result.shape for result in inner.results or []}
    session.bind(name, Value("", "function", shapes.pop() if len(shapes) == 1 else "unknown", constant=used))
    session.functions[name] = function
    return [f"def {session.names[name]}({', '.join(defaults)}):", *_indented(lines)]
