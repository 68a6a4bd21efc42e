"""`offset(x)`: a term whose coefficient is 1."""

from collections.abc import Sequence
from dataclasses import dataclass

from phyloformula.columns.frame import Frame
from phyloformula.families.additions import one_column
from phyloformula.formula import algebra
from phyloformula.ops import Array, Floats, Values
from phyloformula.rlang.nodes import Node
from phyloformula.terms.base import Context, Term, register


@register
@dataclass(frozen=True)
class Offset(Term):
    functions = ("offset",)
    has_effects, is_known = False, True

    nodes: Sequence[Node]

    @staticmethod
    def variables(terms: Sequence[algebra.Term]) -> list[Node]:
        for term in terms:
            if len(term) > 1:
                raise term[0].error("An offset cannot be part of an interaction. Multiply inside offset().")
        return [term[0] for term in terms]

    @classmethod
    def learn(cls, terms: Sequence[algebra.Term], context: Context) -> Term:
        return cls(cls.variables(terms))

    def encode(self, frame: Frame) -> Floats:
        return sum(one_column(node, frame) for node in self.nodes)  # type: ignore[return-value]

    def contribute(self, encoded: Floats, values: Values) -> Array:
        return encoded
