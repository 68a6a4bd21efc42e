"""R's term algebra: `a * b - a` and the like, expanded to a list of terms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from phyloformula import limits
from phyloformula.rlang.nodes import Call, Name, Node, Number, Text, chain, is_call, unwrap

type Term = tuple[Node, ...]  # the variables that are multiplied
type _Terms = list[frozenset[int]]
OPERATORS = ("+", "-", "*", ":", "/", "^", "%in%")


@dataclass(frozen=True)
class Terms:
    """Terms in R's order: by degree, then as written. A term's variables are in order of first mention."""

    has_intercept: bool
    terms: tuple[Term, ...]


def term_label(term: Term) -> str:
    return ":".join(variable.text for variable in term)


def expand(node: Node, dot: Sequence[str] = ()) -> Terms:
    """Expand the right side of a formula, in which `.` stands for the columns `dot`."""
    expansion = _Expansion(dot)
    terms = sorted(expansion.terms(node, adds=True), key=len)
    variables = list(expansion.variables)
    return Terms(expansion.has_intercept, tuple(tuple(variables[i] for i in sorted(term)) for term in terms))


def _distinct(terms: Iterable[frozenset[int]]) -> _Terms:
    found: dict[frozenset[int], None] = {}
    for term in terms:
        found[term] = None
        limits.refuse_above(limits.TERMS, len(found), "Terms in the expanded formula", "Use fewer interactions.")
    return list(found)


def _interact(left: _Terms, right: _Terms) -> _Terms:
    return _distinct(a | b for a in left for b in right)


class _Expansion:
    def __init__(self, dot: Sequence[str]) -> None:
        self.dot = dot
        self.variables: dict[Node, int] = {}
        self.has_intercept = True

    def variable(self, node: Node) -> frozenset[int]:
        return frozenset([self.variables.setdefault(node, len(self.variables))])

    def terms(self, node: Node, adds: bool) -> _Terms:
        """Expand a node. `adds` is false under a minus sign, where 0 and 1 change places."""
        first, links = chain(unwrap(node), *OPERATORS)
        terms = self.operand(first, adds)
        for link in links:
            if link.name == "^":
                terms = self.power(terms, link.operands[1])
                continue
            right = self.terms(link.operands[1], adds != (link.name == "-"))
            if link.name not in "+-" and not (terms and right):
                raise link.error(f"Both sides of '{link.name}' must be variables. Use I() for arithmetic.")
            terms = self.combine(link.name, terms, right)
        return terms

    def operand(self, node: Node, adds: bool) -> _Terms:
        if isinstance(node, Number) and node.value in (0, 1):
            self.has_intercept = (node.value == 1) == adds
            return []
        if isinstance(node, Number | Text):
            raise node.error(f"{node} is not a term. Use I() for arithmetic, and backticks around unusual names.")
        if isinstance(node, Name) and node.name == ".":
            if not self.dot:
                raise node.error("'.' stands for no columns here. Name the variables.")
            return _distinct(self.variable(Name(column, place=node.place)) for column in self.dot)
        if isinstance(node, Call) and node.name in ("+", "-") and len(node.operands) == 1:
            terms = self.terms(node.operands[0], adds == (node.name == "+"))
            return terms if node.name == "+" else []
        if is_call(node, "~"):
            raise node.error("A formula has one '~'. Pass further formulas to bf().")
        return self.terms(node, adds) if unwrap(node) is not node else [self.variable(node)]

    def power(self, terms: _Terms, exponent: Node) -> _Terms:
        exponent = unwrap(exponent)
        if not isinstance(exponent, Number) or exponent.value < 1 or exponent.value % 1:
            raise exponent.error("The power of terms must be a whole number from 1. Use I() for arithmetic.")
        result = terms
        for _ in range(int(min(exponent.value, len(terms))) - 1):
            result = _interact(terms, result)
        return result

    def combine(self, operator: str, left: _Terms, right: _Terms) -> _Terms:
        if operator == "+":
            return (
                _distinct(left + right)
                if len(right) != 1 or len(left) >= limits.TERMS
                else left + right * (right[0] not in left)
            )
        if operator == "-":
            removed = set(right)
            return [term for term in left if term not in removed]
        if operator == "%in%":
            return _interact(left, [frozenset().union(*right)])
        if operator == "/":
            return _distinct(left + _interact([frozenset().union(*left)], right))
        return _distinct((left + right if operator == "*" else []) + _interact(left, right))
