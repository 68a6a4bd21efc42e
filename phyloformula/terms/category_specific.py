"""`cs(x)`: effects that differ between the thresholds of an ordinal response."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phyloformula.columns.frame import Frame
from phyloformula.columns.matrix import ModelMatrix, learn_matrix, variables_of
from phyloformula.formula import algebra
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Element, Parameter
from phyloformula.rlang.nodes import Call, Node
from phyloformula.terms.base import Context, Term, register
from phyloformula.terms.population import SECTION


def _inner_terms(terms: Sequence[algebra.Term]) -> tuple[algebra.Term, ...]:
    inner: list[algebra.Term] = []
    for call, *others in terms:
        if others or not isinstance(call, Call):
            raise call.error("cs() cannot be multiplied. Write the interaction inside it, as in cs(x:z).")
        found = algebra.expand(call.bind(["expr"], required=1)[0]["expr"], ()).terms
        if not found:
            raise call.error("cs() needs a predictor; the thresholds already differ between categories.")
        inner += found
    return tuple(sorted(dict.fromkeys(inner), key=len))


@register
@dataclass(frozen=True)
class CategorySpecific(Term):
    functions = ("cs", "cse")

    matrix: ModelMatrix
    parameters: Sequence[Parameter] = ()

    @staticmethod
    def variables(terms: Sequence[algebra.Term]) -> list[Node]:
        return variables_of(_inner_terms(terms))

    @classmethod
    def learn(cls, terms: Sequence[algebra.Term], context: Context) -> Term:
        naming, size = context.naming, context.family.threshold_count
        if not size or naming.dpar or naming.nlpar:
            raise terms[0][0].error("cs() belongs in the main formula of an ordinal family, such as sratio or acat.")
        matrix = learn_matrix(algebra.Terms(True, _inner_terms(terms)), context.frame)
        coefs, scales = matrix.names[1:], matrix.encode(context.frame)[:, 1:].std(axis=0)
        parameter = Parameter(
            naming.name("bcs"),
            (len(coefs), size),
            elements=tuple(Element(naming.slot("b", coef)) for coef in coefs for _ in range(size)),
            names=tuple(f"{naming.name('bcs', coef)}[{k + 1}]" for coef in coefs for k in range(size)),
            section=SECTION,
            spread=1 / np.where(scales > 0, scales, 1)[:, None],
        )
        return cls(matrix, (parameter,))

    def encode(self, frame: Frame) -> Floats:
        return self.matrix.encode(frame)[:, 1:]

    def extras(self, encoded: Floats, values: Values) -> dict[str, Array]:
        return {"cs": encoded @ values[self.parameters[0].key]}
