"""What the R session would hold at each point of a script, and which of it the translation lacks."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from typing import NamedTuple

from phyloformula.errors import LISTED, PhyloformulaError
from phyloformula.rlang.nodes import Node
from phyloformula.translation.effects import FOLDER, OPTIONS, Effects
from phyloformula.translation.names import Names
from phyloformula.translation.python import ATOM, SEALED, Value, invoke, quote


class Need(NamedTuple):
    """A variable that an untranslated line would have set. Line 0 means that no line sets it."""

    name: str
    line: int


@dataclass(frozen=True)
class ScriptVariable:
    """What is known of one of the script's variables, and the untranslated lines that it depends on."""

    value: Value
    lacks: frozenset[Need] = frozenset()
    loads: int = 0  # how many of the script's load() calls came before it was set


class Fetch(NamedTuple):
    """A variable that is taken from a loaded file, or from the user, just before the statement in hand."""

    name: str
    code: str
    earlier: ScriptVariable | None
    variable: ScriptVariable


type Variables = dict[str, ScriptVariable]


def either(a: Value, b: Value) -> Value:
    """Return what is known of a value that may be either of two."""
    if a.groups != b.groups:
        raise PhyloformulaError("Data whose groups depend on a condition or a loop are not translated.")
    shape = a.shape if a.shape == b.shape else "vector" if {a.shape, b.shape} == {"vector", "scalar"} else "unknown"
    return Value(
        a.code,
        shape,
        a.content if (a.shape, a.content) == (b.shape, b.content) else "unknown",
        a.rows if a.rows is b.rows else object() if shape == "frame" else None,
        groups=a.groups,
        constant=a.constant if (a.content, a.constant) == (b.content, b.constant) else None,
    )


def signature(variables: Variables) -> dict[str, object]:
    """Return what is known of the variables in a form that can be compared, leaving out the identity of rows."""
    return {
        name: (replace(variable.value, rows=variable.value.rows is None), variable.lacks)
        for name, variable in variables.items()
    }


@dataclass
class Session:
    names: Names
    inputs: frozenset[str] = frozenset()  # undefined names, which the user is to supply
    columns: set[str] = field(default_factory=set)  # names that the script shows to be columns' whole names
    variables: Variables = field(default_factory=dict)
    functions: dict[str, Node] = field(default_factory=dict)
    workspaces: list[str] = field(default_factory=list)
    saved_fits: set[str] = field(default_factory=set)
    packages: list[str] = field(default_factory=list)
    seed: Value | None = None
    opaque_line: int = 0  # the last untranslated line that could have defined anything
    depth: int = 0  # of blocks
    # These two belong to the statement in hand.
    needs: set[Need] = field(default_factory=set)
    fetches: list[Fetch] = field(default_factory=list)

    @property
    def preamble(self) -> list[str]:
        return [f"{self.names[fetch.name]} = {fetch.code}" for fetch in self.fetches]

    def start_statement(self) -> None:
        self.needs, self.fetches = set(), []

    def bind(self, name: str, value: Value) -> Value:
        held = replace(value, code=self.names[name], power=ATOM, selects=None, piped="")
        self.variables[name] = ScriptVariable(held, loads=len(self.workspaces))
        return held

    def depend_on(self, name: str) -> None:
        if name in self.variables:
            self.needs |= self.variables[name].lacks

    def look_up(self, name: str) -> Value:
        """Return a variable, noting what it lacks. One that load() may have brought is fetched first."""
        known, code = self.variables.get(name), self.names[name]
        if known is None and self.opaque_line:
            self.needs.add(Need(name, self.opaque_line))
        elif known is None and self.workspaces:
            return self._fetch(name, f"{self._loaded(0)}[{quote(name)}]", Value(code))
        elif known is None and name in self.inputs:
            return self._fetch(name, invoke("r.provided", quote(code), "globals()"), Value(code))
        elif known is None:
            self.needs.add(Need(name, 0))
        elif known.loads < len(self.workspaces) and not known.lacks and known.value.shape != "function":
            value = Value(
                code, known.value.shape if known.value.shape in SEALED else "unknown", groups=known.value.groups
            )
            return self._fetch(name, invoke(f"{self._loaded(known.loads)}.get", quote(name), code), value)
        self.depend_on(name)
        return Value(code) if known is None else known.value

    def _loaded(self, start: int) -> str:
        files = self.workspaces[start:]
        return files[0] if len(files) == 1 else f"({' | '.join(files)})"

    def _fetch(self, name: str, code: str, value: Value) -> Value:
        earlier = self.variables.get(name)
        self.bind(name, value)
        self.fetches.append(Fetch(name, code, earlier, self.variables[name]))
        return value

    def forget_fetches(self, count: int, keep: Collection[str] = ()) -> None:
        """Undo all but the first `count` fetches, since the code that wanted them is left out."""
        for fetch in reversed(self.fetches[count:]):
            if fetch.name not in keep:
                self.variables.pop(fetch.name, None)
                if fetch.earlier:
                    self.variables[fetch.name] = fetch.earlier
        del self.fetches[count:]

    def snapshot(self) -> Variables:
        return dict(self.variables)

    def _with_fetches(self, variables: Variables) -> Variables:
        """Add the fetched variables. They are set before the whole statement, so they hold on every path."""
        return variables | {
            fetch.name: fetch.variable for fetch in self.fetches if variables.get(fetch.name) is fetch.earlier
        }

    def restore(self, variables: Variables) -> None:
        self.variables = self._with_fetches(variables)

    def merge(self, paths: Iterable[Variables]) -> None:
        """Continue with what holds whichever of the paths was taken."""
        states = [self._with_fetches(path) for path in paths]
        self.variables = reduce(or_, states, {})
        changed = {
            name for state in states for name, variable in self.variables.items() if state.get(name) is not variable
        }
        for name in changed:
            found = [state[name] for state in states if name in state]
            values = [variable.value for variable in found]
            if len(found) < len(states):  # on some path it is not set
                values.append(replace(values[0], rows=None, constant=None))
            value = reduce(either, values)
            lacks = frozenset().union(*(variable.lacks for variable in found))
            self.variables[name] = ScriptVariable(value, lacks, min(variable.loads for variable in found))

    def inside_function(self, parameters: Iterable[str]) -> "Session":
        """Return a session in which each use of the script's variables shows as a need."""

        def outer(name: str) -> ScriptVariable:
            known = self.variables[name].value if name in self.variables else Value("")
            if known.shape == "function":
                value = known
            elif known.shape in SEALED:
                value = Value(known.code, known.shape)
            else:
                value = Value(known.code, content="borrowed")
            return ScriptVariable(value, frozenset([Need(name, 0)]))

        variables = {name: outer(name) for name in (*self.variables, FOLDER, OPTIONS)}
        variables |= {name: ScriptVariable(Value(self.names[name], content="borrowed")) for name in parameters}
        functions = {name: definition for name, definition in self.functions.items() if name not in parameters}
        return Session(
            self.names,
            frozenset(),
            self.columns,
            variables,
            functions,
            [],
            self.saved_fits,
            self.packages,
            self.seed,
            depth=1,
        )

    def leave_out(self, effects: Effects, line: int, needs: frozenset[Need]) -> None:
        """Record that a statement will not run, so that whatever it could have changed is no longer used.

        `needs` is empty if the statement itself is at fault.
        """
        # Past a few, more causes tell the reader nothing.
        causes = frozenset(sorted(needs, key=lambda need: (need.line, need.name))[:LISTED])
        others = [name for name in self.variables if not name.startswith("\0")] if effects.changes_anything else []
        for name in [*sorted(effects.changed), *others]:
            value = self.variables[name].value if name in self.variables else Value(self.names[name])
            if not needs:
                value = Value(value.code, value.shape if value.shape in ("frame", "fit", "function") else "unknown")
            self.variables[name] = ScriptVariable(value, causes or frozenset([Need(name, line)]))
        if effects.changes_anything or effects.adds_names:
            self.opaque_line = line

    def mark_function(self, name: str) -> None:
        if name in self.variables:
            self.variables[name] = replace(self.variables[name], value=Value(self.names[name], "function"))
