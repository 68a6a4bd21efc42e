"""Translates one statement, or explains why it cannot be, and keeps the session up to date either way."""

import warnings
from bisect import bisect_left
from dataclasses import dataclass, field, replace

from phyloformula.errors import PhyloformulaError, listing
from phyloformula.rlang.nodes import Argument, Call, Name, Node, Text, is_call, unwrap
from phyloformula.translation import blocks, rules  # noqa: F401 (the rules register themselves)
from phyloformula.translation.effects import FILE, Effects, assigned_variable, effects_of, files_in, nodes_in
from phyloformula.translation.expressions import RULES, Translator, refusal
from phyloformula.translation.layout import INDENT, lay_out
from phyloformula.translation.output import StatementOutcome, statement_lines
from phyloformula.translation.python import Value, code_to_store, comment, invoke
from phyloformula.translation.r.registry import COUNTERPARTS
from phyloformula.translation.rules.indexing import column_assignment, replacement
from phyloformula.translation.session import Need, Session, Variables
from phyloformula.translation.syntax import PIPES, assignment_sides

WRAPPERS = ("invisible", "suppressWarnings", "suppressMessages", "suppressPackageStartupMessages", "system.time")
JUMPS = {"next": "continue", "break": "break"}


@dataclass
class Statements:
    """Translates statements one at a time.

    An `ending` says what becomes of a statement's value: it is shown ("show"), returned ("return") or dropped
    ("quiet").
    """

    session: Session
    show: str  # the function that displays a result
    samples: set[str]  # variables that may hold several trees
    comments: list[tuple[int, str]]  # each after its offset
    origins: list[int]  # the script's line for each line of the code, which also holds the files that it reads
    inner: dict[int, StatementOutcome] = field(
        default_factory=dict
    )  # what was left out of the blocks in hand, by offset
    exits: list[Variables] | None = None  # the variables at each `next` and `break` of the loop in hand
    results: list[Value] | None = None  # what the function in hand returns

    def __post_init__(self) -> None:
        self.translate = Translator(self.session)

    def __call__(self, node: Node, line: int, problem: str = "") -> StatementOutcome:
        session, effects = self.session, self._effects(node)
        outcome = StatementOutcome(line, problem=problem, fits_model=effects.fits_model)
        session.start_statement()
        self.inner.clear()
        start = session.snapshot() if any(is_call(part, "if", "for") for part in nodes_in(node)) else None
        try:
            code = [] if problem else self._lines(node, "show")
            with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
                compile("\n".join(code), "<translation>", "exec")
            outcome.code, outcome.needs = [*session.preamble, *code], frozenset(session.needs)
        except PhyloformulaError as error:
            outcome.problem = str(error).split("\n")[0]
        except (RecursionError, SyntaxError, MemoryError):  # Python's parser raises the last two on deep nesting
            outcome.problem = "It is nested too deeply for Python."
        if not (outcome.problem or outcome.needs):
            return replace(outcome, inner=list(self.inner.values()))
        if start is not None:
            session.restore(start)
        session.forget_fetches(0, keep=effects.changed)
        session.leave_out(effects, line, outcome.needs)
        self._remember_functions(node)
        return replace(outcome, problem=outcome.problem or _lacking(outcome.needs))

    def _effects(self, node: Node) -> Effects:
        effects, known = effects_of(node, self.session.functions), self.session.variables
        effects.fits_model |= any(name in known and known[name].value.shape == "fit" for name in effects.updated)
        if any(FILE in name for name in effects.changed):
            values = [
                known[part.name].value for part in nodes_in(node) if isinstance(part, Name) and part.name in known
            ]
            effects.changed.update(
                *(files_in(Text(value.constant)) for value in values if isinstance(value.constant, str))
            )
        return effects

    def _remember_functions(self, node: Node) -> None:
        """Keep what may be a function, since a later call of it may change variables or hide one of R's."""
        for target, value in filter(None, map(assignment_sides, nodes_in(node, enter_functions=False))):
            name = assigned_variable(target) or ""
            other = value.text.rpartition(":")[2] if isinstance(value, Name) or is_call(value, "::") else ""
            is_alias = other != name and any(other in known for known in (self.session.functions, RULES, COUNTERPARTS))
            is_alias &= other not in self.session.variables or other in self.session.functions
            holds_function = any(is_call(part, "function") for part in nodes_in(value))
            if is_alias or (holds_function and is_call(value, "function", "list", "Vectorize", "cmpfun")):
                self.session.functions[name] = value
                self.session.mark_function(name)

    def body(self, node: Node, ending: str) -> list[str]:
        """Translate the statements of a block, with their comments."""
        is_block = isinstance(node, Call) and node.name == "{"
        statements = node.operands if isinstance(node, Call) and is_block else [node]
        lines, position = [], node.place.start
        for statement in statements:
            lines += self._comments(position, statement.place.start)
            lines += self._inner_statement(statement, ending if statement is statements[-1] else "quiet")
            position = statement.place.end
        return lines + self._comments(position, node.place.end)

    def _comments(self, start: int, end: int) -> list[str]:
        found = self.comments[bisect_left(self.comments, (start, "")) : bisect_left(self.comments, (end, ""))]
        return [comment(text) for _, text in found]

    def _inner_statement(self, node: Node, ending: str) -> list[str]:
        session, effects = self.session, self._effects(node)
        steers = ending == "return" or any(
            part.text in (*JUMPS, "return", "stop") for part in nodes_in(node) if isinstance(part, Name)
        )
        if (
            steers
            or effects.fits_model
            or effects.changes_anything
            or any(FILE not in name for name in effects.changed)
        ):
            return self._lines(node, ending)
        outer, session.needs, fetched = session.needs, set(), len(session.fetches)
        try:
            lines = self._lines(node, ending)
            problem = _lacking(frozenset(session.needs)) if session.needs and self.results is None else ""
        except PhyloformulaError as error:
            lines, problem = [], str(error).split("\n")[0]
        session.needs = outer if problem else outer | session.needs
        if not problem:
            return lines
        outcome = self.inner[node.place.start] = StatementOutcome(self.origins[node.place.line - 1], problem=problem)
        session.forget_fetches(fetched)
        session.leave_out(effects, outcome.line, frozenset())
        return statement_lines(outcome, node.place.source[node.place.start : node.place.end], [], [])

    def _lines(self, node: Node, ending: str) -> list[str]:
        inner = unwrap(node)
        if assigned := assignment_sides(inner) or _compound(inner):
            is_used = ending == "return" or (ending == "show" and inner is not node)
            return self._assignment(*assigned) + (self._lines(assigned[0], ending) if is_used else [])
        if isinstance(inner, Name) and inner.name in JUMPS and self.exits is not None:
            self.exits.append(self.session.snapshot())
            return [JUMPS[inner.name]]
        if isinstance(inner, Call) and (lines := self._construct(inner, ending)) is not None:
            return lines
        value = self.translate.statement(inner)
        if value.shape == "nothing":
            return self._laid_out(value.code) if value.code else []
        if ending == "return" and self.results is not None:
            if value.groups:
                raise refusal("A function that returns grouped data is not translated. Call ungroup() in it.")
            self.results.append(value)
            return self._laid_out(f"return {code_to_store(value)}")
        if value.content == "quiet" and value.code.isidentifier():
            return []
        is_shown = ending == "show" or is_call(inner, "print", "plot")
        return self._laid_out(
            invoke("r.show" if value.shape == "picture" else self.show, value) if is_shown else value.code
        )

    def _construct(self, node: Call, ending: str) -> list[str] | None:
        first = node.operands[0] if len(node.operands) == 1 else None
        if node.name == "{":
            return self.body(node, ending)
        if node.name == "if" and len(node.operands) in (2, 3):
            return blocks.translate_if(self, node, ending)
        if node.name == "for" and len(node.operands) == 3:
            return blocks.translate_for(self, node)
        if node.name == "return" and self.results is not None and len(node.operands) < 2:
            lines = self._lines(first or Name("NULL"), "return")
            return lines if any(line.startswith("return") for line in lines) else [*lines, "return None"]
        if first is not None and node.name in WRAPPERS:
            return self._lines(first, ending if ending == "return" or node.name.startswith("suppress") else "quiet")
        if first is not None and node.name == "print" and (assigned := assignment_sides(unwrap(first))):
            return [*self._assignment(*assigned), *self._lines(assigned[0], "show")]
        return None

    def _laid_out(self, code: str) -> list[str]:
        margin = INDENT * self.session.depth
        return [line.removeprefix(margin) for line in lay_out(code, margin)]

    def _assignment(self, target: Node, source: Node) -> list[str]:
        target = Name(target.value) if isinstance(target, Text) else target
        if inner := assignment_sides(unwrap(source)):
            return [*self._assignment(*inner), *self._assignment(target, inner[0])]
        if isinstance(target, Name) and isinstance(source, Call) and source.name == "function" and source.arguments:
            return blocks.translate_function(self, target.name, source)
        if isinstance(target, Name) and source.text == f"dplyr::{target.text}":
            self.session.packages[:] = [package for package in self.session.packages if package != "plyr"]
            return []
        if (
            is_call(target, "$")
            and target.text.endswith("$node.label")
            and not effects_of(source, self.session.functions).changed
        ):
            tree = self.translate.data(target.operands[0])  # type: ignore[attr-defined]
            if tree.shape in ("tree", "unknown") and tree.content != "table":
                return [comment("The labels of inner nodes play no part in a model, so they are left as they are.")]
        value = self._value(target, source)
        if code := column_assignment(self.translate, target, value):
            return self._laid_out(code)
        while isinstance(target, Call):
            target, value = replacement(self.translate, target, value)
        if not isinstance(target, Name) or not target.name or value.shape == "function":
            raise refusal("This assignment is not translated.")
        self.session.functions.pop(target.name, None)
        name = self.session.bind(target.name, replace(value, content="unknown") if value.content == "quiet" else value)
        return self._laid_out(f"{name} = {code_to_store(value)}") if value.code != name.code else []

    def _value(self, target: Node, source: Node) -> Value:
        value = self.translate(source)
        is_one_tree = isinstance(target, Name) and target.name not in self.samples and is_call(source, "read.tree")
        if is_one_tree and value.code.startswith('r.read_tree("') and "://" not in value.code:
            return Value("pf" + value.code.removeprefix("r"), "tree")
        return value


def _compound(node: Node) -> tuple[Node, Node] | None:
    """Read `x %<>% f() %>% g()` as `x <- x %>% f() %>% g()`."""
    if not (isinstance(node, Call) and node.is_binary and node.name in (*PIPES, "%<>%")):
        return None
    if node.name == "%<>%":
        return node.operands[0], replace(node, function=Name("%>%"))
    inner = _compound(node.operands[0])
    return inner and (inner[0], replace(node, arguments=(Argument(None, inner[1]), node.arguments[1])))


def _lacking(needs: frozenset[Need]) -> str:
    def describe(need: Need) -> str:
        name = need.name[1:] if need.name.startswith("\0") else f"'{need.name}'"
        return f"{name} from line {need.line}" if need.line else f"{name}, which the script never defines"

    return f"It needs {listing(map(describe, sorted(needs, key=lambda need: (need.line, need.name))), quote=False)}."
