"""Turns an R expression into a Python one. A `PhyloformulaError` means that it cannot be done."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from phyloformula.errors import PhyloformulaError
from phyloformula.rlang.nodes import Argument, Call, Name, Node, Number, Text, is_call, unwrap
from phyloformula.translation.python import SEALED, Value, frame, invoke, literal, quote, shared_rows
from phyloformula.translation.r.registry import COUNTERPARTS, Counterpart
from phyloformula.translation.session import Session
from phyloformula.translation.syntax import ASSIGNMENTS, unpipe

type Rule = Callable[[Translator, Call], Value]
RULES: dict[str, Rule] = {}
CONSTANTS = {
    **dict.fromkeys(["TRUE", "T"], literal(True)),
    **dict.fromkeys(["FALSE", "F"], literal(False)),
    **dict.fromkeys(["NA", "NA_character_"], Value("r.NA", "vector", "logical")),
    **dict.fromkeys(["NA_real_", "NA_integer_", "NaN"], literal(float("nan"))),
    "Inf": literal(float("inf")),
    "pi": Value("np.pi", "scalar", "number"),
    "NULL": Value("None", "null"),
}
# The packages whose functions the rules describe. The same name from another package is another function.
PACKAGES = """base stats utils graphics ape MCMCglmm phytools brms loo posterior bayesplot rstantools nlme lme4 dplyr
    tidyr tidyselect tibble readr stringr forcats magrittr
    purrr Matrix here geiger parallel glue grDevices rstudioapi readxl pacman rstan cmdstanr"""
OTHER_FUNCTIONS = ("stats::filter",)
# plyr's functions of these names ignore groups, and hide dplyr's when it is attached later.
HIDDEN_BY_PLYR = ("summarise", "summarize", "mutate", "rename", "arrange", "count")
# Words of R's grammar, for messages.
CONSTRUCTS = {
    "for": "A loop inside an expression",
    "while": "A while loop",
    "repeat": "A repeat loop",
    "{": "A block inside an expression",
}


def rule[R: Rule](names: str) -> Callable[[R], R]:
    """Register how calls of these R functions are translated."""

    def register(function: R) -> R:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def refusal(message: str) -> PhyloformulaError:
    """Return the error that marks an expression as untranslatable."""
    return PhyloformulaError(message)


@dataclass(frozen=True)
class Mask:
    """A data mask: a frame whose columns hide the script's variables, as inside `subset` or `mutate`."""

    data: Value
    summaries: frozenset[str] = frozenset()  # names that stand for one value, not for the frame's rows
    hidden: frozenset[str] = frozenset()  # parameters of functions that enclose the verb, which columns hide too


class Translator:
    """Called with an R expression, returns the `Value` of its Python translation."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.mask: Mask | None = None
        self.locals: dict[str, Value] = {}
        self.is_closed = False  # where a name could be a column that is out of reach
        self.rows_name = session.names.parameter_name(".df")

    def __call__(self, node: Node) -> Value:
        node = unpipe(unwrap(node))
        if isinstance(node, Number | Text):
            return literal(node.value)
        value = self.variable(node.name) if isinstance(node, Name) else self._call(node)
        if value.shape == "nothing":
            raise refusal(f"The result of {node.text[:40]} cannot be used here.")
        return value

    def statement(self, node: Node) -> Value:
        """Translate an expression whose result is not used."""
        node = unpipe(unwrap(node))
        return self._call(node) if isinstance(node, Call) else self(node)

    def data(self, node: Node) -> Value:
        """Translate an expression that must be ordinary data."""
        value = self(node)
        if value.shape in SEALED:
            raise refusal(f"{node.text[:40]} is a {value.shape}, which has other parts here than in R.")
        return value

    def variable(self, name: str) -> Value:
        if not name or name == "...":
            raise refusal("An argument that is blank or `...` is not supported here.")
        if name in self.locals and self.mask is not None and name in self.mask.hidden:
            return Value(invoke(f"{self.mask.data.at()}.get", quote(name), self.locals[name]))
        if name in self.locals:
            return self.locals[name]
        if self.mask is not None and (name in ("pi", "T", "F") or name not in CONSTANTS):
            return self._column(name, self.mask)
        return self.outside(name)

    def outside(self, name: str) -> Value:
        """Return a variable of the script, whatever columns there are."""
        if name in CONSTANTS and name not in self.session.variables:
            return CONSTANTS[name]
        if self.is_closed:
            raise refusal(f"The function uses '{name}', which is none of its arguments.")
        return self.session.look_up(name)

    def _column(self, name: str, mask: Mask) -> Value:
        rows = None if name in mask.summaries else mask.data.rows
        known = self.session.variables.get(name)
        if (known is None and name not in CONSTANTS) or (known and known.value.shape in SEALED):
            return Value(f"{mask.data.at()}[{quote(name)}]", "vector", rows=rows)
        outer = self.outside(name)
        code = invoke(f"{mask.data.at()}.get", quote(name), outer)
        return Value(code, "vector" if outer.shape in ("scalar", "vector") else "unknown")

    @contextmanager
    def scope(
        self, mask: Mask | None, local: Mapping[str, Value] | None = None, closed: bool = False
    ) -> Iterator[None]:
        before = self.mask, self.locals, self.is_closed
        if mask is not None:
            hidden = mask.hidden if mask is self.mask else frozenset(self.locals)
            mask = replace(mask, hidden=hidden - set(local or {}))
        self.mask, self.locals, self.is_closed = mask, {**self.locals, **(local or {})}, self.is_closed or closed
        try:
            yield
        finally:
            self.mask, self.locals, self.is_closed = before

    def on_rows(self, node: Node, summaries: frozenset[str] = frozenset()) -> tuple[Value, bool]:
        """Translate an expression of the columns of `rows_name`, and tell whether it lines up with its rows."""
        rows = frame(self.rows_name)
        with self.scope(Mask(rows, summaries)):
            value = self.data(node)
        return value, value.shape == "scalar" or (value.shape == "vector" and value.rows is rows.rows)

    def of_rows(self, value: object) -> str:
        """Return a lambda that computes `value` from a table's rows."""
        return f"lambda {self.rows_name}: {value}"

    def _call(self, node: Node) -> Value:
        assert isinstance(node, Call)
        name = node.name
        if is_call(node.function, "$") and node.function.text.endswith("opts_chunk$set"):
            return Value("", "nothing")  # its `eval` was read with the document, and the rest is layout
        if is_call(node.function, "::", ":::"):
            package = node.function.operands[0].text  # type: ignore[attr-defined]
            if package not in PACKAGES.split() or f"{package}::{name}" in OTHER_FUNCTIONS:
                raise refusal(f"{package}::{name}() has no counterpart here.")
        elif name in self.session.functions or (name in self.locals and name not in (*RULES, *COUNTERPARTS)):
            return RULES["\0own"](self, node)
        elif name in HIDDEN_BY_PLYR and self._plyr_is_first():
            raise refusal(f"{name}() is plyr's here, which has no counterpart. Write dplyr::{name}().")
        if name in RULES:
            return RULES[name](self, node)
        if name in COUNTERPARTS:
            return self.counterpart(COUNTERPARTS[name], node)
        if name in ASSIGNMENTS:
            raise refusal("An assignment inside an expression is not translated.")
        if name in CONSTRUCTS:
            raise refusal(f"{CONSTRUCTS[name]} is not translated.")
        raise refusal(f"{name or node.function.text[:40]}() has no counterpart here.")

    def _plyr_is_first(self) -> bool:
        """Tell whether plyr hides dplyr. Attaching a package again does not move it in R's search path."""
        attached = dict.fromkeys(package.replace("tidyverse", "dplyr") for package in self.session.packages)
        return [package for package in attached if package in ("plyr", "dplyr")][-1:] == ["plyr"]

    def counterpart(self, target: Counterpart, node: Call) -> Value:
        positional, named = bind_to(target.function, node)
        options = {key: self._option(target, key, value) for key, value in named.items()}
        return apply(target, [*map(self.data, positional)], options)

    def _option(self, target: Counterpart, key: str, node: Node) -> Value:
        """Translate a named argument. For a switch such as `na.rm`, `T` and `F` are never columns."""
        parameter = inspect.signature(target.function).parameters.get(key)
        is_switch = parameter is not None and (
            parameter.annotation in (bool, bool | None) or isinstance(parameter.default, bool)
        )
        return self.outside(node.text) if is_switch and node.text in ("T", "F") else self.data(node)


def _key(name: str) -> str:
    return re.sub("[._]", "", name).lower()


def bind_to(function: Callable[..., object], node: Call) -> tuple[list[Node], dict[str, Node]]:
    """Match an R call's arguments to a Python function, whose `na_rm` is R's `na.rm`. Any other is refused."""
    parameters = list(inspect.signature(function).parameters.values())
    kinds = {parameter.kind for parameter in parameters}
    takes_more = inspect.Parameter.VAR_POSITIONAL in kinds
    free = {name: value for name, value in node.arguments if name and inspect.Parameter.VAR_KEYWORD in kinds}
    leading = [parameter for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL]
    options = [parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY]
    required = sum(parameter.default is parameter.empty for parameter in leading)

    def parameter(name: str) -> str:
        """Return the Python parameter for an R argument. R accepts the start of a name, except after `...`."""
        names = [declared.name for declared in leading] + options
        matches = [candidate for candidate in names if _key(candidate) == _key(name)] or [
            candidate
            for candidate in names
            if _key(candidate).startswith(_key(name)) and not (takes_more and candidate in options)
        ]
        if len(matches) != 1:
            raise refusal(f"The argument '{name}' of {node.name}() is not translated.")
        return matches[0]

    given = [
        argument for argument in node.arguments if argument.name not in free and (argument.name or argument.value.text)
    ]
    renamed = replace(node, arguments=tuple(Argument(name and parameter(name), value) for name, value in given))
    bound, rest = renamed.bind([*(declared.name for declared in leading), "...", *options], required)
    if rest and not takes_more:
        raise refusal(f"{node.name}() takes at most {len(leading)} unnamed arguments here.")
    positional = [bound.pop(declared.name) for declared in leading[: None if rest else required]]
    return positional + rest, bound | free


def apply(target: Counterpart, positional: list[Value], named: dict[str, Value] | None = None) -> Value:
    """Return the call of a function of `r`, with what follows about its result."""
    code, everything = (
        invoke(f"r.{target.function.__name__}", *positional, **(named or {})),
        [*positional, *(named or {}).values()],
    )
    first = everything[0] if everything else Value("")
    if target.shape == "ungrouped":
        return frame(code)
    if target.shape == "frame" or (target.shape == "alike" and first.shape == "frame"):
        return replace(frame(code, first.groups), content="tibble" if first.content == "tibble" else "unknown")
    if target.shape == "alike":
        shape = "vector" if first.shape == "scalar" else first.shape
        return Value(code, shape, groups=first.groups)
    if target.shape not in ("elementwise", "paired"):
        return Value(code, target.shape, target.content)
    shape, rows = shared_rows(everything if target.shape == "paired" else [first])
    # Even one value of a factor is a Series.
    return Value(code, "vector" if (shape, target.content) == ("scalar", "unknown") else shape, target.content, rows)


def call_of(name: str, *positional: Value, **named: Value) -> Value:
    """Return the call of the counterpart of the R function `name`."""
    return apply(COUNTERPARTS[name], list(positional), named)


def word(node: Node) -> str:
    """Return a name that may be written bare or in quotes."""
    if isinstance(node, Text) or (isinstance(node, Name) and node.name):
        return node.value if isinstance(node, Text) else node.name
    raise refusal(f"A name is needed in place of {node.text[:40]}.")


def named_only(node: Call, arguments: tuple[Argument, ...] | list[Argument]) -> dict[str, Node]:
    named = {name: value for name, value in arguments if name}
    if len(named) < len(arguments):
        raise refusal(f"Each of these arguments of {node.name}() needs a name of its own.")
    return named
