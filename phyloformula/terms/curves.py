"""What smooths and Gaussian processes share: their variables, and `by`, which multiplies or splits a curve."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phyloformula.columns.frame import Frame
from phyloformula.columns.matrix import level_codes
from phyloformula.families.additions import one_column
from phyloformula.formula import algebra
from phyloformula.ops import Floats
from phyloformula.rlang.nodes import Call, Node
from phyloformula.rlang.values import as_factor, is_labelled, is_logical


@dataclass(frozen=True)
class Multiplier:
    """What one curve is multiplied by in each row: 1, a variable, or whether a factor is at one level."""

    node: Node | None = None
    levels: tuple[str, ...] = ()
    level: str = ""

    @property
    def label(self) -> str:
        return "" if self.node is None else self.node.text + self.level

    def encode(self, frame: Frame) -> Floats:
        if self.node is None:
            return np.ones(len(frame))
        if not self.levels:
            return one_column(self.node, frame)
        return (level_codes(frame, self.node, self.levels) == self.levels.index(self.level)).astype(float)


def learn_multipliers(node: Node | None, frame: Frame) -> list[Multiplier]:
    if node is None or not (is_labelled(frame[node]) or is_logical(frame[node])):
        return [Multiplier(node)]
    levels = tuple(as_factor(frame[node]).categories)
    return [Multiplier(node, levels, level) for level in levels]


def points(nodes: tuple[Node, ...], frame: Frame) -> Floats:
    """Return the rows' coordinates, of shape (rows, variables)."""
    return np.column_stack([one_column(node, frame) for node in nodes])


def read_curve(term: algebra.Term, signature: Sequence[str]) -> tuple[Call, tuple[Node, ...], dict[str, Node]]:
    """Return the call, its variables, and those of its options that are given."""
    node = term[0]
    if len(term) > 1 or not isinstance(node, Call):
        raise node.error(f"{algebra.term_label(term)} cannot be an interaction. Use `by`, as in s(x, by = f).")
    options, variables = node.bind(["...", *signature])
    if not variables or len(set(variables)) < len(variables):
        raise node.error(f"{node.name}() needs one or more different variables, as in {node.name}(x).")
    return node, tuple(variables), {name: value for name, value in options.items() if value.text not in ("NA", "NULL")}


def curve_variables(terms: Sequence[algebra.Term], signature: Sequence[str]) -> list[Node]:
    read = [read_curve(term, signature) for term in terms]
    return [node for _, variables, options in read for node in (*variables, *filter(None, [options.get("by")]))]
