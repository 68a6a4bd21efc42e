"""Population-level effects: the intercept and the columns of the model matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.columns.matrix import INTERCEPT, ModelMatrix, learn_matrix
from phyloformula.errors import PhyloformulaError
from phyloformula.formula.algebra import Terms
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Element, Naming, Parameter
from phyloformula.terms.base import Context, Term

SECTION = "Regression Coefficients"


@dataclass(frozen=True)
class Population(Term):
    """As in brms, the prior of class Intercept is for the predictor at the columns' `means`."""

    naming: Naming
    matrix: ModelMatrix
    is_centered: bool
    means: Floats  # of the columns that class `b` covers
    parameters: Sequence[Parameter] = ()

    @property
    def names(self) -> list[str]:
        """The columns that class `b` covers."""
        return self.matrix.names[1:] if self.is_centered else self.matrix.names

    def encode(self, frame: Frame) -> Floats:
        columns = self.matrix.encode(frame)
        return np.asfortranarray(columns[:, 1:] if self.is_centered else columns)

    def shift(self, values: Values) -> Array:
        """Return how far centring moves the intercept, with shape (*draws, 1)."""
        return ops.apply_matrix(self.means[None], values[self.naming.name("b")]) if self.names else 0.0

    def intercept(self, values: Values) -> Array:
        has_own = any(parameter.derive for parameter in self.parameters)
        return values[self.naming.name("b", INTERCEPT)] if has_own else 0.0

    def contribute(self, encoded: Floats, values: Values) -> Array:
        slopes = ops.apply_matrix(encoded, values[self.naming.name("b")]) if self.names else 0.0
        return self.intercept(values) + slopes


def learn_population(terms: Terms, context: Context, is_centered: bool, intercept_prior: str | None) -> Population:
    """Return the population-level term. `intercept_prior` is None if the family has thresholds in the intercept's
    place.
    """
    naming, matrix = context.naming, learn_matrix(terms, context.frame)
    if intercept_prior is None and terms.intercept_position:
        raise PhyloformulaError("Thresholds take the place of this model's intercept. Remove `0 + Intercept`.")
    has_means = is_centered or intercept_prior is not None
    is_centered = terms.has_intercept and (is_centered or intercept_prior is None)
    columns = matrix.encode(context.frame)
    columns = columns[:, 1:] if is_centered else columns
    bare = Population(naming, matrix, is_centered, columns.mean(axis=0) if has_means else np.zeros(columns.shape[1]))
    parameters = []
    if bare.names:
        size = np.sqrt(np.mean((columns - bare.means if is_centered else columns) ** 2, axis=0))
        parameters.append(
            Parameter(
                naming.name("b"),
                (len(bare.names),),
                elements=tuple(Element(naming.slot("b", coef)) for coef in bare.names),
                names=tuple(naming.name("b", coef) for coef in bare.names),
                section=SECTION,
                guess=0.0 if is_centered else _coefficients_for_constant(columns, size) * context.guess,
                spread=context.spread / np.where(size > 0, size, 1),
            )
        )
    if is_centered and intercept_prior is not None:
        centred, plain = naming.name(INTERCEPT), naming.name("b", INTERCEPT)
        element = Element(naming.slot(INTERCEPT), intercept_prior)
        parameters += [
            Parameter(
                centred,
                (1,),
                "real",
                (element,),
                (centred,),
                is_needed=False,
                guess=context.guess,
                spread=context.spread,
            ),
            Parameter(
                plain,
                (1,),
                "derived",
                (),
                (plain,),
                SECTION,
                derive=lambda values: values[centred] - bare.shift(values),
            ),
        ]
    return Population(naming, matrix, is_centered, bare.means, parameters)


def _coefficients_for_constant(columns: Floats, size: Floats) -> Floats:
    divisor = np.where(size > 0, size, 1)
    return np.linalg.lstsq(columns / divisor, np.ones(len(columns)))[0] / divisor
