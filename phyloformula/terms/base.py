"""What a kind of term must declare. To add one, subclass `Term` and decorate it with `register`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from phyloformula.columns.frame import Frame
from phyloformula.covariance.source import Source
from phyloformula.families.base import Family
from phyloformula.formula import algebra
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.rlang.nodes import Node
from phyloformula.terms.latent import Latent, Randomness


@dataclass(frozen=True)
class Context:
    """What a term may learn from.

    Attributes
    ----------
    frame
        The training rows of this predictor's response.
    scale_prior
        brms's default prior for standard deviations, which is scaled to the response.
    guess, spread
        The rough level of this predictor, and how much it varies.
    latents
        What each `me()` and `mi()` of the model stands for.
    bases
        The arrays that are saved with a fit, by keys that the terms choose. A term uses those that it finds here,
        and adds any that another machine might not compute alike.
    response, working
        The response as one column of numbers, and on this predictor's scale, if it has those forms. They only
        guide the sampler.
    population
        The predictor's population-level term, which is learned first.
    """

    naming: Naming
    frame: Frame
    scale_prior: str
    guess: float
    spread: float
    family: Family
    sources: Mapping[str, Source]
    latents: Mapping[Node, Latent] = field(default_factory=dict)
    bases: dict[str, Floats] = field(default_factory=dict)
    working: Floats | None = None
    population: "Term | None" = None
    response: Floats | None = None


def computed_in_r(column: str) -> str:
    """Return the key in `bases` that marks a column as an expression's values, which the R package computed."""
    return f"computed in R {column}"


class Term:
    """All the terms of one kind in one predictor, after learning from the training data."""

    # A term of the formula is of this kind when one of its variables calls one of these.
    functions: ClassVar[tuple[str, ...]] = ()
    # Whether such a call may also stand inside arithmetic, as in I(me(x, se)^2).
    may_be_nested: ClassVar[bool] = False
    # Whether its variables are predictors, along which the response can be shown.
    has_effects: ClassVar[bool] = True
    # Whether it relates the residuals of different rows.
    relates_rows: ClassVar[bool] = False
    # Whether its share of the predictor is known from the data alone.
    is_known: ClassVar[bool] = False

    parameters: Sequence[Parameter] = ()

    @staticmethod
    def variables(terms: Sequence[algebra.Term]) -> list[Node]:
        """Return the expressions whose missing values drop a row."""
        raise NotImplementedError

    @staticmethod
    def imputed_variables(terms: Sequence[algebra.Term]) -> list[Node]:
        """Return the predictors that may be missing, and so are not among `variables`."""
        return []

    @staticmethod
    def auxiliary_variables(terms: Sequence[algebra.Term]) -> list[Node]:
        """Return the variables that only say how a predictor was measured, such as its standard error."""
        return []

    @staticmethod
    def stepped_variables(terms: Sequence[algebra.Term]) -> list[Node]:
        """Return the variables that take only whole steps, and have no value between them."""
        return []

    @classmethod
    def learn(cls, terms: Sequence[algebra.Term], context: Context) -> "Term":
        raise NotImplementedError

    def encode(self, frame: Frame) -> Any:
        """Return what `contribute` needs of these rows, which may be the training rows or new ones."""
        return None

    @property
    def is_drawn_at_new_rows(self) -> bool:
        """Whether `draw_for_new_rows` may return anything."""
        return False

    def draw_for_new_rows(self, encoded: Any, randomness: Randomness) -> dict[str, Floats]:
        """Return any random values that `contribute` needs for new rows, by their keys."""
        return {}

    def variance_ratio(self, values: Values) -> Floats | float:
        """Return how many times it multiplies a residual's variance when other rows are unknown: (draws, 1)."""
        return 1.0

    def contribute(self, encoded: Any, values: Values) -> Array:
        """Return this term's share of the predictor, of shape (*draws, rows). Use `phyloformula.ops`."""
        return 0.0

    def plain_slopes(self) -> list[tuple[algebra.Term, Node, str]]:
        """List (term, variable, parameter's name) for each term that is just a coefficient times one variable."""
        return []

    def extras(self, encoded: Any, values: Values) -> dict[str, Array]:
        """Return arrays that do not add to the predictor, by the names that the family's `Given` holds them under."""
        return {}


KINDS: dict[str, type[Term]] = {}


def register[T: type[Term]](kind: T) -> T:
    KINDS.update(dict.fromkeys(kind.functions, kind))
    return kind
