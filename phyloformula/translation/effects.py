"""A conservative analysis of side effects: what a statement that is not translated might have changed in R."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from phyloformula.rlang.nodes import Call, Name, Node, Text, is_call
from phyloformula.translation.syntax import assignment_sides

# Parts of the session that are tracked like variables. No R name can hold a NUL.
FOLDER, OPTIONS, FILE = "\0the working folder", "\0R's options", "\0the file "
MODEL_FUNCTIONS = ("brm", "brm_multiple")
CHANGE_ANYTHING = """source sys.source load eval evalq list2env sourceCpp knit render read_chunk run_chunk
    lazyLoad tar_load loadd delayedAssign makeActiveBinding environment<- quit q"""
# data.table changes a table where it is, and so do R's editors.
CHANGE_FIRST_ARGUMENT = re.compile(r"set(|DT|DF|names|keyv?|orderv?|colorder|attr|nafill|levels)|fix|%<>%|:=")
WRITES = re.compile(r"f?write.*|save.*|export.*|download\.file|file\.(copy|rename|append)|cat|sink|dput")
MODEL_OPTIONS = ("contrasts", "stringsAsFactors", "na.action")


@dataclass
class Effects:
    changed: set[str] = field(default_factory=set)
    changes_anything: bool = False
    adds_names: bool = False  # without changing the variables that there are
    fits_model: bool = False
    updated: set[str] = field(default_factory=set)  # the variables given to update()


def nodes_in(node: Node, enter_functions: bool = True) -> Iterator[Node]:
    """Yield a node and all the nodes within it, including the names of the functions that it calls."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, Call) and (enter_functions or node.name != "function"):
            pending += [*reversed(node.operands), node.function]


def assigned_variable(target: Node) -> str | None:
    """Return the variable that an assignment to `names(d$x)[1]` or the like changes."""
    while isinstance(target, Call) and target.operands:
        target = target.operands[0]
    return target.name if isinstance(target, Name) else target.value if isinstance(target, Text) else None


def files_in(node: Node) -> set[str]:
    """Return what could identify a file in an argument: the last part of each path, and the expression itself."""
    paths = [re.split(r"[/\\]", part.value)[-1] for part in nodes_in(node) if isinstance(part, Text)]
    return {FILE + path for path in paths if "." in path} | (
        {FILE + node.text} if not isinstance(node, Text) else set()
    )


def effects_of(statement: Node, functions: Mapping[str, Node]) -> Effects:
    """Return what a statement might change. It may run any of the script's own `functions` that it mentions."""
    effects, entered = Effects(), set()
    assigned = assignment_sides(statement)
    if assigned and is_call(assigned[1], "function"):
        return Effects({assigned_variable(assigned[0]) or ""})
    for node in nodes_in(statement, enter_functions=False):
        if (assigned := assignment_sides(node)) or is_call(node, "for"):
            effects.changed.add(assigned_variable(assigned[0] if assigned else node) or "")
    pending = [statement]
    while pending:
        for node in nodes_in(pending.pop()):
            name = node.name if isinstance(node, Name) else node.value if isinstance(node, Text) else ""
            effects.fits_model |= name in MODEL_FUNCTIONS
            if name in functions and name not in entered:
                entered.add(name)
                pending.append(functions[name])
            if isinstance(node, Call):
                _add_call(node, effects)
    return effects


def _changes_models(node: Call) -> bool:
    """Tell whether a call changes how later models are built: their contrasts, their rows or the order of levels."""
    if node.name == "Sys.setlocale":
        return Text("C") in node.operands or Text("POSIX") in node.operands
    if node.name == "options":
        return any(key in (None, *MODEL_OPTIONS) for key, _ in node.arguments)
    return bool(re.fullmatch(r"set_\w+_contrasts", node.name))  # afex's


def _add_call(node: Call, effects: Effects) -> None:
    name, first = node.name, node.operands[0] if node.operands else Name("")
    passed = {operand.name for operand in node.operands if isinstance(operand, Name)} if "apply" in name else set()
    effects.changes_anything |= bool({name, *passed} & set(CHANGE_ANYTHING.split()))
    effects.changes_anything |= name in ("$", "[[") and first.text in (".GlobalEnv", "globalenv()")
    effects.adds_names |= name == "attach"
    if name in ("<<-", "->>") and (assigned := assignment_sides(node)):
        effects.changed.add(assigned_variable(assigned[0]) or "")
    elif name == "assign":
        effects.changes_anything |= not isinstance(first, Text)
        effects.changed.add(assigned_variable(first) or "")
    elif name in ("data", "rm", "remove", "%<-%"):
        effects.changed |= {assigned_variable(part) or "" for part in nodes_in(first if name == "%<-%" else node)}
    elif CHANGE_FIRST_ARGUMENT.fullmatch(name) or (
        name == "[" and any(is_call(operand, ":=") for operand in node.operands)
    ):
        effects.changed.add(assigned_variable(first) or "")
    elif name == "setwd" or (node.function.text.endswith("opts_knit$set") and "root.dir" in dict(node.arguments)):
        effects.changed.add(FOLDER)
    elif _changes_models(node):
        effects.changed.add(OPTIONS)
    elif name == "update":
        effects.updated.add(assigned_variable(first) or "")
    elif WRITES.fullmatch(name):
        effects.changed |= {file for operand in node.operands for file in files_in(operand)}
