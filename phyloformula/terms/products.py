"""`mo()`, `me()` and `mi()`: predictors that depend on parameters, alone or in products with others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phyloformula import limits, ops
from phyloformula.columns.frame import Frame
from phyloformula.columns.matrix import ModelMatrix, brms_name, level_codes, variables_of
from phyloformula.families.additions import one_column
from phyloformula.formula import algebra
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Element, Naming, Parameter
from phyloformula.rlang.nodes import Call, Name, Node, is_call, walk
from phyloformula.rlang.values import as_factor, is_factor, is_labelled
from phyloformula.terms import population
from phyloformula.terms.arithmetic import Arithmetic, NumericCovariates
from phyloformula.terms.base import Context, Term, register
from phyloformula.terms.imputation import imputed_index, imputed_variable
from phyloformula.terms.latent import Latent, indexed
from phyloformula.terms.measurement import read_measurement
from phyloformula.terms.placeholder_columns import Placeholder, by_first_mention, learn_with_placeholders

SECTION = "Monotonic Simplex Parameters"
SPECIAL = ("mo", "me", "mi")


def _is_special(node: Node) -> bool:
    return is_call(node, *SPECIAL)


def _has_special(node: Node) -> bool:
    return any(map(_is_special, walk(node)))


def _calls_of(terms: Sequence[algebra.Term], *names: str) -> list[Call]:
    nodes = [node for variable in variables_of(tuple(terms)) for node in walk(variable)]
    return [node for node in nodes if isinstance(node, Call) and node.name in names]


@dataclass(frozen=True)
class Ladder:
    """The ordered values of a monotonic predictor: a factor's levels, or the whole numbers from `lowest`."""

    variable: Node
    steps: int
    levels: tuple[str, ...] = ()
    lowest: float = 0.0

    @classmethod
    def learn(cls, term: Call, frame: Frame) -> "Ladder":
        variable = term.bind(["x", "id"], 1)[0]["x"]
        value = frame[variable]
        if is_factor(value) and value.ordered:
            levels = tuple(as_factor(value).categories)
            ladder = cls(variable, len(levels) - 1, levels)
        elif is_labelled(value) or (one_column(variable, frame) % 1).any():
            raise variable.error(f"mo() needs whole numbers or an ordered factor. Convert {variable} to one of them.")
        else:
            numbers = one_column(variable, frame)
            ladder = cls(variable, int(np.ptp(numbers)), lowest=numbers.min())
        if ladder.steps < 1:
            raise variable.error(f"{variable} has one value in the rows used. Remove it from the formula.")
        limits.refuse_above(limits.COLUMNS, ladder.steps, f"Steps in {term}", "Number the categories 1, 2, 3, ...")
        return ladder

    def positions(self, term: Call, frame: Frame) -> Indices:
        if self.levels:
            return level_codes(frame, self.variable, self.levels)
        steps = one_column(self.variable, frame) - self.lowest
        if (wrong := ~((steps >= 0) & (steps <= self.steps) & (steps % 1 == 0))).any():
            raise self.variable.error(
                f"{term} was fitted to whole numbers from {self.lowest:g} to {self.lowest + self.steps:g}. "
                f"Correct {frame.describe(wrong)}."
            )
        return steps.astype(np.int64)


class Monotonic(NamedTuple):
    """A simplex that shares a monotonic effect among the predictor's steps (Bürkner & Charpentier 2020)."""

    simplex: Parameter

    def vector(self, values: Values) -> Array:
        (steps,) = self.simplex.shape
        return steps * ops.concatenate([np.zeros(1), ops.cumsum(values[self.simplex.key], axis=-1)])


class ProductColumn(NamedTuple):
    """What multiplies one coefficient, besides its column of the matrix."""

    factors: list[Arithmetic]
    vectors: dict[Node, Monotonic | Latent]  # by the call that stands for it


class EncodedProducts(NamedTuple):
    matrix: Floats
    positions: dict[Node, Indices]
    covariates: dict[Node, Floats]


@register
@dataclass(frozen=True)
class Products(Term):
    functions = SPECIAL
    may_be_nested = True

    naming: Naming
    matrix: ModelMatrix
    columns: list[ProductColumn]
    readers: dict[Call, Ladder | Latent]
    covariates: NumericCovariates
    parameters: Sequence[Parameter] = ()

    @staticmethod
    def variables(terms: Sequence[algebra.Term]) -> list[Node]:
        found: list[Node] = []
        for node in variables_of(tuple(terms)):
            if not _has_special(node):
                found.append(node)
                continue
            arithmetic = Arithmetic.read(node, _is_special)
            found += arithmetic.variables
            for term in _calls(arithmetic):
                found += _variables_of_call(term)
        return found

    @staticmethod
    def imputed_variables(terms: Sequence[algebra.Term]) -> list[Node]:
        return [imputed_variable(call) for call in _calls_of(terms, "mi")]

    @staticmethod
    def auxiliary_variables(terms: Sequence[algebra.Term]) -> list[Node]:
        measured = [read_measurement(call) for call in _calls_of(terms, "me")]
        indices = [imputed_index(call) for call in _calls_of(terms, "mi")]
        return [
            *(node for arguments in measured for name, node in arguments.items() if name != "x"),
            *filter(None, indices),
        ]

    @staticmethod
    def stepped_variables(terms: Sequence[algebra.Term]) -> list[Node]:
        return [call.bind(["x", "id"], 1)[0]["x"] for call in _calls_of(terms, "mo")]

    @classmethod
    def learn(cls, terms: Sequence[algebra.Term], context: Context) -> Term:
        naming, frame = context.naming, context.frame
        with_intercept = learn_with_placeholders(algebra.Terms(True, by_first_mention(terms)), frame, _has_special)
        matrix = ModelMatrix(False, with_intercept.terms)
        factors = [
            [Arithmetic.read(coding.node, _is_special) for coding in term if isinstance(coding, Placeholder)]
            for term in matrix.terms
            for _ in range(math.prod(len(coding.suffixes) for coding in term))
        ]
        everything = [factor for column in factors for factor in column]
        readers = {term: _reader(term, context) for factor in everything for term in _calls(factor)}
        simplexes: dict[str, Parameter] = {}
        columns = [
            ProductColumn(column, _vectors(naming, coef, column, readers, simplexes))
            for coef, column in zip(matrix.names, factors, strict=True)
        ]
        slopes = Parameter(
            naming.name("bsp"),
            (len(columns),),
            elements=tuple(Element(naming.slot("b", coef)) for coef in matrix.names),
            names=tuple(naming.name("bsp", coef) for coef in matrix.names),
            section=population.SECTION,
            spread=context.spread / _sizes(matrix.encode(frame), factors, readers),
        )
        covariates = NumericCovariates.learn(tuple(node for factor in everything for node in factor.covariates), frame)
        return cls(naming, matrix, columns, readers, covariates, (slopes, *simplexes.values()))

    def encode(self, frame: Frame) -> EncodedProducts:
        positions: dict[Node, Indices] = {term: reader.positions(term, frame) for term, reader in self.readers.items()}
        return EncodedProducts(np.asfortranarray(self.matrix.encode(frame)), positions, self.covariates.encode(frame))

    def _product(
        self, column: ProductColumn, encoded: EncodedProducts, values: Values, fixed: Mapping[Latent, float]
    ) -> Array:
        """Return a column's product of factors, with some latent variables `fixed` at one number."""
        leaves = {
            term: np.float64(fixed[source])
            if isinstance(source, Latent) and source in fixed
            else ops.take(source.vector(values), encoded.positions[term])
            for term, source in column.vectors.items()
        }
        return math.prod(factor.evaluate(leaves | encoded.covariates) for factor in column.factors)

    def contribute(self, encoded: EncodedProducts, values: Values) -> Array:
        total, slopes = 0.0, values[self.naming.name("bsp")]
        for position, column in enumerate(self.columns):
            product = self._product(column, encoded, values, {})
            total = total + slopes[..., position, None] * encoded.matrix[:, position] * product
        return total

    def plain_slopes(self) -> list[tuple[algebra.Term, Node, str]]:
        found: list[tuple[algebra.Term, Node, str]] = []
        for codings in self.matrix.terms:
            call = codings[0].node
            if len(codings) == 1 and isinstance(call, Call) and isinstance(latent := self.readers.get(call), Latent):
                (coef,) = ModelMatrix(False, (codings,)).names
                found.append(((call,), latent.variable, self.naming.name("bsp", coef)))
        return found

    def degree(self, latents: Sequence[Latent]) -> int:
        """Return 0 if the terms are free of these variables, 1 if they are jointly affine in them, and else more."""
        degrees: dict[Node, int] = {term: 1 for term, reader in self.readers.items() if reader in latents}
        return max(sum(factor.degree(degrees) for factor in column.factors) for column in self.columns)

    def slope(self, encoded: EncodedProducts, values: Values, latent: Latent) -> Array:
        """Return the derivative in a variable that the terms are affine in. It has one value if all rows share it."""
        total, slopes = 0.0, values[self.naming.name("bsp")]
        for position, column in enumerate(self.columns):
            if latent in column.vectors.values():
                low, high = (self._product(column, encoded, values, {latent: value}) for value in (0, 1))
                known = encoded.matrix[:, position]
                total = total + slopes[..., position, None] * (known if np.ptp(known) else known[:1]) * (high - low)
        return total


def _calls(arithmetic: Arithmetic) -> list[Call]:
    return [term for term in arithmetic.unknowns if isinstance(term, Call)]


def _variables_of_call(term: Call) -> list[Node]:
    if any(map(_has_special, term.operands)):
        raise term.error("mo(), me() and mi() cannot be put inside each other. Multiply them with ':'.")
    if term.name == "me":
        return list(read_measurement(term).values())
    if term.name == "mo":
        return [term.bind(["x", "id"], 1)[0]["x"]]
    return list(filter(None, [imputed_index(term)]))


def _reader(term: Call, context: Context) -> Ladder | Latent:
    return Ladder.learn(term, context.frame) if term.name == "mo" else context.latents[term]


def _vectors(
    naming: Naming,
    coef: str,
    factors: list[Arithmetic],
    readers: dict[Call, Ladder | Latent],
    simplexes: dict[str, Parameter],
) -> dict[Node, Monotonic | Latent]:
    """Return what each call stands for. Each `mo()` of each column has its own simplex, unless an `id` ties it to one
    in `simplexes`.
    """
    vectors: dict[Node, Monotonic | Latent] = {}
    count = 0
    for term in dict.fromkeys(term for factor in factors for term in _calls(factor)):
        reader = readers[term]
        if isinstance(reader, Latent):
            vectors[term] = reader
            continue
        count += 1
        shared = term.bind(["x", "id"], 1)[0].get("id", Name("NA"))
        label = f"{coef}{count}" if shared == Name("NA") else brms_name(shared.text)
        simplex = simplexes.setdefault(label, _simplex(naming, label, reader.steps))
        if simplex.shape != (reader.steps,):
            raise term.error(f"The variables with id = {shared} differ in their number of values. Use separate ids.")
        vectors[term] = Monotonic(simplex)
    return vectors


def _simplex(naming: Naming, coef: str, steps: int) -> Parameter:
    key = naming.name("simo", coef)
    if steps == 1:
        return Parameter(key, (1,), "derived", names=indexed(key, 1), derive=lambda _: np.ones(1))
    element = Element(naming.slot("simo", coef), "dirichlet(1)", has_own_default=True)
    return Parameter(key, (steps,), "simplex", (element,), indexed(key, steps), SECTION)


def _sizes(matrix: Floats, factors: list[list[Arithmetic]], readers: dict[Call, Ladder | Latent]) -> Floats:
    """Return the rough size of what multiplies each coefficient."""

    def size(reader: Ladder | Latent) -> float:
        if isinstance(reader, Ladder):
            return reader.steps
        return float(np.nanstd(one_column(reader.variable, reader.frame)))

    special = [math.prod(size(readers[term]) for factor in column for term in _calls(factor)) for column in factors]
    sizes = np.sqrt(np.mean(matrix**2, axis=0)) * special
    return np.where(sizes > 0, sizes, 1)
