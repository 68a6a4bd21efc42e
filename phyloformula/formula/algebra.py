"""R's term algebra: `a * b - a` and the like, expanded to a list of terms."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from phyloformula import limits
from phyloformula.rlang.nodes import Call, Name, Node, Number, Text, chain, is_call, unwrap

type Term = tuple[Node, ...]  # the variables that are multiplied
type _Terms = dict[frozenset[int], None]  # an ordered set of terms, each a set of variables' numbers
OPERATORS = ("+", "-", "*", ":", "/", "^", "%in%")


@dataclass(frozen=True)
class Terms:
    """Terms in R's order: by degree, then as written. A term's variables are in order of first mention."""

    has_intercept: bool
    terms: tuple[Term, ...]
    intercept_position: int = 0  # how many terms stand before it, which only `0 + x + Intercept` changes


def term_label(term: Term) -> str:
    return ":".join(variable.text for variable in term)


def expand(node: Node, dot: Sequence[str] = ()) -> Terms:
    """Expand the right side of a formula, in which `.` stands for the columns `dot`."""
    expansion = _Expansion(dot)
    terms = sorted(expansion.terms(node, adds=True), key=len)
    variables = list(expansion.variables)
    return Terms(expansion.has_intercept, tuple(tuple(variables[i] for i in sorted(term)) for term in terms))


class _Expansion:
    def __init__(self, dot: Sequence[str]) -> None:
        self.dot = dot
        self.variables: dict[Node, int] = {}
        self.has_intercept = True
        self.operations = 0

    def distinct(self, terms: Iterable[frozenset[int]]) -> _Terms:
        found: _Terms = {}
        self.extend(found, terms)
        return found

    def extend(self, found: _Terms, terms: Iterable[frozenset[int]]) -> None:
        for term in terms:
            found[term] = None
            self.operations += 1
            if len(found) > limits.TERMS or self.operations > limits.TERM_OPERATIONS:
                cure = "Use fewer interactions."
                limits.refuse_above(limits.TERMS, len(found), "Terms in the expanded formula", cure)
                limits.refuse_above(limits.TERM_OPERATIONS, self.operations, "Steps to expand the formula", cure)

    def interact(self, left: Iterable[frozenset[int]], right: Collection[frozenset[int]]) -> _Terms:
        return self.distinct(a | b for a in left for b in right)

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
            if link.name not in ("+", "-") and not (terms and right):
                raise link.error(f"Both sides of '{link.name}' must be variables. Use I() for arithmetic.")
            terms = self.combine(link.name, terms, right)
        return terms

    def operand(self, node: Node, adds: bool) -> _Terms:
        if isinstance(node, Number) and node.value in (0, 1):
            self.has_intercept = (node.value == 1) == adds
            return {}
        if node.text == "NULL":
            return {}
        if isinstance(node, Number | Text):
            raise node.error(f"{node} is not a term. Use I() for arithmetic, and backticks around unusual names.")
        if isinstance(node, Name) and node.name == ".":
            if not self.dot:
                raise node.error("'.' stands for no columns here. Name the variables.")
            return self.distinct(self.variable(Name(column, place=node.place)) for column in self.dot)
        if isinstance(node, Call) and node.name in ("+", "-") and len(node.operands) == 1:
            terms = self.terms(node.operands[0], adds == (node.name == "+"))
            return terms if node.name == "+" else {}
        if is_call(node, "~"):
            raise node.error("A formula has one '~'. Pass further formulas to bf().")
        return self.terms(node, adds) if unwrap(node) is not node else {self.variable(node): None}

    def power(self, terms: _Terms, exponent: Node) -> _Terms:
        exponent = unwrap(exponent)
        if not isinstance(exponent, Number) or exponent.value < 1 or exponent.value % 1:
            raise exponent.error("The power of terms must be a whole number from 1. Use I() for arithmetic.")
        result = terms
        for _ in range(int(min(exponent.value, len(terms))) - 1):
            result = self.interact(terms, result)
        return result

    def combine(self, operator: str, left: _Terms, right: _Terms) -> _Terms:
        """Apply an operator. `left` is used up, so that a long sum is not copied at each step."""
        if operator == ":":
            return self.interact(left, right)
        if operator == "%in%":
            return self.interact(left, [frozenset().union(*right)])
        if operator == "-":
            for term in right:
                left.pop(term, None)
        elif operator == "/":
            self.extend(left, self.interact([frozenset().union(*left)], right))
        else:
            self.extend(left, [*right, *(self.interact(left, right) if operator == "*" else ())])
        return left
