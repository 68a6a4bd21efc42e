"""Model matrices for terms with a factor that is not a column of the data, such as `mo(x):f`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from phyloformula.columns.frame import Frame
from phyloformula.columns.matrix import Coding, ModelMatrix, learn_matrix, variables_of
from phyloformula.formula.algebra import Term, Terms
from phyloformula.ops import Floats
from phyloformula.rlang.nodes import Node, Number, call


@dataclass(frozen=True)
class Placeholder(Coding):
    """Keeps a variable's place in names and in the choice of contrasts, with the value 1."""

    def encode(self, frame: Frame) -> Floats:
        return np.ones((len(frame), 1))


def learn_with_placeholders(terms: Terms, frame: Frame, is_special: Callable[[Node], bool]) -> ModelMatrix:
    special = [node for node in variables_of(terms.terms) if is_special(node)]
    ones: dict[Node, Node] = {node: call("^", Number(1.0), Number(float(i))) for i, node in enumerate(special)}
    originals = {one: node for node, one in ones.items()}
    plain = tuple(tuple(ones.get(node, node) for node in term) for term in terms.terms)
    matrix = learn_matrix(Terms(terms.has_intercept, plain), frame)
    return recode(
        matrix, lambda coding: Placeholder(originals[coding.node], ("",)) if coding.node in originals else coding
    )


def recode(matrix: ModelMatrix, change: Callable[[Coding], Coding]) -> ModelMatrix:
    return replace(matrix, terms=tuple(tuple(map(change, term)) for term in matrix.terms))


def by_first_mention(terms: Sequence[Term]) -> tuple[Term, ...]:
    """Order each interaction's variables by their first mention, as brms does by writing terms out and reading them
    again.
    """
    mention = {node: position for position, node in enumerate(variables_of(tuple(terms)))}
    return tuple(tuple(sorted(term, key=mention.__getitem__)) for term in terms)
