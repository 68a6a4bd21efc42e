"""`s()` and `t2()`: penalised splines."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from phyloformula import limits, ops
from phyloformula.columns.frame import Frame
from phyloformula.columns.matrix import brms_name, learn_matrix
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.formula import algebra
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Element, Naming, Parameter
from phyloformula.rlang.evaluate import constant, option
from phyloformula.rlang.nodes import Call, Node
from phyloformula.rlang.values import is_factor
from phyloformula.terms import population, smooth_bases
from phyloformula.terms.base import Context, Term, register
from phyloformula.terms.curves import Multiplier, curve_variables, learn_multipliers, points, read_curve
from phyloformula.terms.latent import indexed
from phyloformula.terms.preconditioning import Evidence, Guide
from phyloformula.terms.smooth_mgcv import MgcvBasis, has_mgcv_bases
from phyloformula.terms.splines import SPLINES, Keep

SECTION = "Smoothing Spline Hyperparameters"
SIGNATURE = ("k", "bs", "m", "by", "fx")
MGCV_OPTIONS = ("xt", "pc", "d", "full", "ord")  # only for a basis that mgcv computed


class Curve(NamedTuple):
    """One smooth at one level of its `by`. Its basis gives the unpenalised columns, then each penalised block."""

    term: Call
    basis: Callable[[Frame], list[Floats]]
    multiplier: Multiplier
    stem: str
    is_centred: bool = True

    @property
    def label(self) -> str:
        return brms_name(self.stem + self.multiplier.label)

    def coefs(self, count: int) -> list[str]:
        stem = brms_name(":".join(filter(None, [self.stem, self.multiplier.label])))
        return [f"{stem}_{number}" for number in range(1, count + 1)]


def _blocks(curves: Sequence[Curve], frame: Frame) -> list[list[Floats]]:
    """Return each curve's blocks of columns. The levels of a `by` share one basis, which is evaluated once."""
    shared = {basis: basis(frame) for basis in dict.fromkeys(curve.basis for curve in curves)}
    weights = [1 if isinstance(curve.basis, MgcvBasis) else curve.multiplier.encode(frame)[:, None] for curve in curves]
    return [
        [np.asfortranarray(block * weight) for block in shared[curve.basis]]
        for curve, weight in zip(curves, weights, strict=True)
    ]


class EncodedSmooths(NamedTuple):
    free: Floats
    curved: dict[str, Floats]  # by the key of their coefficients


@register
@dataclass(frozen=True)
class Smooth(Term):
    functions = ("s", "t2")

    naming: Naming
    curves: list[Curve]
    parameters: Sequence[Parameter] = ()

    @staticmethod
    def variables(terms: Sequence[algebra.Term]) -> list[Node]:
        return curve_variables(terms, (*SIGNATURE, *MGCV_OPTIONS))

    @classmethod
    def learn(cls, terms: Sequence[algebra.Term], context: Context) -> Term:
        naming, curves = context.naming, list[Curve]()
        for term in terms:
            curves += _mgcv_curves(term, len(curves), context) if has_mgcv_bases(context) else _curves(term, context)
        blocks = _blocks(curves, context.frame)
        free = np.hstack([own[0] for own in blocks])
        coefs = [coef for curve, own in zip(curves, blocks, strict=True) for coef in curve.coefs(own[0].shape[1])]
        sizes = np.sqrt(np.mean(free**2, axis=0))
        slopes = Parameter(
            naming.name("bs"),
            (len(coefs),),
            elements=tuple(Element(naming.slot("b", coef)) for coef in coefs),
            names=tuple(naming.name("bs", coef) for coef in coefs),
            section=population.SECTION,
            spread=context.spread / np.where(sizes > 0, sizes, 1),
        )
        parameters = [slopes] if coefs else []
        guide = Guide.of(context, np.hstack([free, *(block for own in blocks for block in own[1:])]))
        for curve, (_, *curved) in zip(curves, blocks, strict=True):
            evidence = guide.evidence(np.hstack(curved), {slopes.key: free} if coefs else {})
            parameters += _penalised(curve, curved, evidence, context)
        return cls(naming, curves, parameters)

    def encode(self, frame: Frame) -> EncodedSmooths:
        blocks = _blocks(self.curves, frame)
        curved = {
            self.naming.name("s", f"{curve.label}_{number}"): block
            for curve, own in zip(self.curves, blocks, strict=True)
            for number, block in enumerate(own[1:], start=1)
        }
        return EncodedSmooths(np.hstack([own[0] for own in blocks]), curved)

    def contribute(self, encoded: EncodedSmooths, values: Values) -> Array:
        parts = [ops.apply_matrix(block, values[key]) for key, block in encoded.curved.items()]
        return sum(
            parts, ops.apply_matrix(encoded.free, values[self.naming.name("bs")]) if encoded.free.shape[1] else 0.0
        )


def _penalised(curve: Curve, blocks: list[Floats], evidence: Evidence, context: Context) -> list[Parameter]:
    naming, sizes = context.naming, [block.shape[1] for block in blocks]
    labels = [f"{curve.label}_{number}" for number in range(1, len(blocks) + 1)]
    reach = np.array([np.sqrt(np.mean(np.sum(block**2, axis=1))) or 1.0 for block in blocks])
    sds = Parameter(
        naming.name("sds", curve.label),
        (len(blocks),),
        elements=(Element(naming.slot("sds", curve.term.text), context.scale_prior, lb=0),) * len(blocks),
        names=tuple(naming.name("sds", label) for label in labels),
        section=SECTION,
        guess=context.spread / 4 / reach,
    )
    standard, owners = naming.name("zs", curve.label), np.repeat(np.arange(len(blocks)), sizes)

    def loadings(values: Values) -> Array:
        return ops.take(values[sds.key], owners)

    def coefficients(places: np.ndarray, values: Values) -> Array:
        return ops.take(values[standard] * loadings(values), places)

    keys = [naming.name("s", label) for label in labels]
    scaled = [
        Parameter(
            key, (size,), "derived", (), indexed(key, size), derive=partial(coefficients, np.flatnonzero(owners == i))
        )
        for i, (key, size) in enumerate(zip(keys, sizes, strict=True))
    ]
    # brms's draws have no such names, so `from_draws` refuses them: their basis is a rotation of this one.
    return [sds, *evidence.parameters(standard, loadings, indexed(standard, len(owners))), *scaled]


def _keeper(term: Call, context: Context) -> Keep:
    numbers = itertools.count(1)
    return lambda array: context.bases.setdefault(f"{context.naming.name(term.text)} {next(numbers)}", array)


def _multipliers(by: Node | None, frame: Frame) -> list[Multiplier]:
    """As in mgcv, an ordered factor has no smooth at its first level."""
    multipliers = learn_multipliers(by, frame)
    is_ordered = by is not None and is_factor(frame[by]) and frame[by].ordered
    return multipliers[1:] if is_ordered else multipliers


def _stem(term: Call, variables: Sequence[Node]) -> str:
    return term.name + "".join(node.text for node in variables)


def _mgcv_curves(written: algebra.Term, earlier: int, context: Context) -> list[Curve]:
    term, variables, options = read_curve(written, (*SIGNATURE, *MGCV_OPTIONS))
    multipliers = _multipliers(options.get("by"), context.frame)
    try:
        splines: Sequence[Any] = [partial(_span, curve) for curve in _curves(written, context)]
    except PhyloformulaError:
        splines = [None] * len(multipliers)
    return [
        Curve(term, MgcvBasis.learn(term, number, context, spline), multiplier, _stem(term, variables))
        for number, (multiplier, spline) in enumerate(zip(multipliers, splines, strict=True), start=earlier + 1)
    ]


def _span(curve: Curve, frame: Frame) -> Floats:
    """Return columns that span a curve's functions, with the constant that centring took out."""
    constant = np.ones((len(frame), int(curve.is_centred)))
    return np.hstack([*curve.basis(frame), constant]) * curve.multiplier.encode(frame)[:, None]


def _curves(written: algebra.Term, context: Context) -> list[Curve]:
    (term, variables, options), frame = read_curve(written, SIGNATURE), context.frame
    if option(options, "fx", False):
        raise options["fx"].error("fx = TRUE is not supported. For a spline without a penalty, use ns() or bs().")
    by = options.get("by")
    first = learn_multipliers(by, frame)[0]
    # As in mgcv, a smooth times a number is not centred.
    is_centred = by is None or bool(first.levels) or not np.ptp(first.encode(frame))
    if term.name == "s" and option(options, "bs", "tp") == "re":
        matrix = learn_matrix(algebra.Terms(False, (variables,)), frame)
        scale, is_centred = np.abs(matrix.encode(frame)).max(), False

        def basis(rows: Frame) -> list[Floats]:
            return [np.zeros((len(rows), 0)), matrix.encode(rows) / scale]
    else:
        on_points = _spline_basis(term, options, points(variables, frame), is_centred, _keeper(term, context))

        def basis(rows: Frame) -> list[Floats]:
            return on_points(points(variables, rows))

    return [
        Curve(term, basis, multiplier, _stem(term, variables), is_centred) for multiplier in _multipliers(by, frame)
    ]


def _for_each_margin(options: dict[str, Node], name: str, count: int, default: Any, kind: type) -> list[Any]:
    given = constant(options[name]) if name in options else None
    items = given if isinstance(given, list) else [given] * count
    items = [default if item in (None, -1) else item for item in items]
    items = [int(item) if isinstance(item, float) and item.is_integer() and item > 0 else item for item in items]
    if len(items) != count or not all(item is None or type(item) is kind for item in items):
        wanted = "a whole number" if kind is int else "text in quotes"
        if count > 1:
            wanted += ", or one for each variable"
        raise options[name].error(f"'{name}' must be {wanted}.")
    return items


def _spline_basis(term: Call, options: dict[str, Node], at: Floats, is_centred: bool, keep: Keep) -> smooth_bases.Basis:
    is_tensor = term.name == "t2"
    count = at.shape[1] if is_tensor else 1
    kinds = _for_each_margin(options, "bs", count, "cr" if is_tensor else "tp", str)
    sizes = _for_each_margin(options, "k", count, 5 if is_tensor else None, int)
    orders = _for_each_margin(options, "m", count, None, int)
    if unknown := [kind for kind in kinds if kind not in SPLINES]:
        raise options["bs"].error(f"The basis {listing(unknown)} is not supported here. Use {listing(SPLINES)}.")
    width = math.prod(size or 10 for size in sizes)
    limits.refuse_above(limits.COLUMNS, width, f"Columns of {term}", "Lower k.")
    limits.refuse_above(limits.DESIGN_CELLS, width * len(at), f"Cells in the basis of {term}", "Lower k.")
    try:
        margins = np.hsplit(at, count)
        splines = [SPLINES[kind](x, k, m, keep) for kind, x, k, m in zip(kinds, margins, sizes, orders, strict=True)]
    except PhyloformulaError as error:
        raise term.error(f"{term}: {error}") from None
    if is_tensor:
        return smooth_bases.tensor(splines, at, is_centred, keep)
    return smooth_bases.single(splines[0], at, is_centred, keep)
