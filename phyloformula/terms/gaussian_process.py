"""`gp()`: Gaussian processes, exact or on a basis of sines."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from phyloformula import limits, ops
from phyloformula.columns.frame import Frame
from phyloformula.columns.matrix import brms_name
from phyloformula.errors import suggestion
from phyloformula.formula import algebra
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Element, Parameter, scalar
from phyloformula.rlang.evaluate import constant, option
from phyloformula.rlang.nodes import Call, Node
from phyloformula.terms.base import Context, Term, register
from phyloformula.terms.curves import Multiplier, curve_variables, learn_multipliers, points, read_curve
from phyloformula.terms.kernels import KERNELS, StationaryKernel, diameter, length_prior
from phyloformula.terms.latent import Randomness, indexed
from phyloformula.terms.preconditioning import Guide

SECTION = "Gaussian Process Hyperparameters"
SIGNATURE = ("by", "k", "cov", "iso", "gr", "cmc", "scale", "c")
JITTER = 1e-9  # on the diagonal of the correlation matrix
MOST_POINTS = 3000  # of an exact process, whose every gradient costs their cube


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """One process, at one level of its `by`."""

    term: Call
    variables: tuple[Node, ...]
    multiplier: Multiplier
    unit: float  # distances are divided by it
    kernel: StationaryKernel
    sd: Parameter
    length: Parameter
    sites: Floats  # the distinct training points

    @property
    def key(self) -> str:
        """The key of its standard normal coefficients."""
        return "z" + self.sd.key.removeprefix("sd")

    def located(self, frame: Frame) -> tuple[Floats, Floats]:
        """Return each row's point and multiplier. A row that the process does not reach is put at a training point."""
        weights = self.multiplier.encode(frame)
        return np.where(weights[:, None] != 0, points(self.variables, frame) / self.unit, self.sites[0]), weights

    def learn(self, context: Context) -> list[Parameter]:
        raise NotImplementedError

    def encode(self, frame: Frame) -> Any:
        raise NotImplementedError

    def draw_for_new_rows(self, encoded: Any, randomness: Randomness) -> dict[str, Floats]:
        return {}

    def contribute(self, encoded: Any, values: Values) -> Array:
        raise NotImplementedError


class Places(NamedTuple):
    codes: Indices  # each row's point, among the training points and then the new ones
    new: Floats
    weights: Floats


@dataclass(frozen=True, eq=False)
class ExactProcess(GaussianProcess):
    """An exact process. Its values at the training points are stored, as each draw costs a Cholesky factor."""

    @property
    def curve(self) -> str:
        return self.sd.key.removeprefix("sd")

    def root(self, at: Floats, values: Values) -> Array:
        """Return the Cholesky factor of the covariance, for one draw."""
        squares, length = (at.T[:, :, None] - at.T[:, None]) ** 2, values[self.length.key]
        squares = squares.sum(axis=0, keepdims=True) if self.length.shape == (1,) else squares
        scaled = sum(square * (1 / ops.square(length[axis])) for axis, square in enumerate(squares))
        return values[self.sd.key] * ops.cholesky(self.kernel.correlation(scaled) + JITTER * np.eye(len(at)))

    def _each_draw(self, function: Callable[[Values], Array], values: Values, **others: Floats) -> Array:
        own = {key: values[key] for key in (self.sd.key, self.length.key, self.key)} | others
        if values[self.key].ndim == 1:
            return function(own)
        return np.array([function({key: array[i] for key, array in own.items()}) for i in range(len(own[self.key]))])

    def learn(self, context: Context) -> list[Parameter]:
        count = len(self.sites)
        limits.refuse_above(MOST_POINTS, count, f"Distinct points in {self.term}", "Add k, as in gp(x, k = 20).")
        codes, _, weights = self.encode(context.frame)
        basis = sparse.csr_array((weights, (np.arange(len(codes)), codes)), shape=(len(codes), count))
        typical = self.root(self.sites, {self.sd.key: np.ones(1), self.length.key: self.length.guess})
        # The covariance times random vectors spans about what its leading eigenvectors do.
        leading = np.linalg.qr(typical @ (typical.T @ np.random.default_rng(0).standard_normal((count, 20)))).Q
        evidence = Guide.of(context, basis @ leading).evidence(basis, {})

        def curve(values: Values) -> Array:
            return self._each_draw(lambda one: self.root(self.sites, one) @ one[self.key], values)

        return [
            *evidence.parameters(self.key, lambda values: self.root(self.sites, values), indexed(self.key, count)),
            Parameter(self.curve, (count,), "derived", names=indexed(self.curve, count), derive=curve),
        ]

    def encode(self, frame: Frame) -> Places:
        at, weights = self.located(frame)
        codes, distinct = _distinct(np.vstack([self.sites, at]))
        new = distinct[len(self.sites) :]
        limits.refuse_above(MOST_POINTS, len(new), f"New points in {self.term}", "Predict fewer rows at a time.")
        return Places(codes[len(self.sites) :], new, weights)

    def draw_for_new_rows(self, encoded: Places, randomness: Randomness) -> dict[str, Floats]:
        return {f"{self.key}.new": randomness.normal(len(encoded.new))}

    def contribute(self, encoded: Places, values: Values) -> Array:
        curve = values[self.curve]
        if len(encoded.new):
            # The last rows of the joint factor draw the new points given the training ones.
            def extend(one: Values) -> Floats:
                root = self.root(np.vstack([self.sites, encoded.new]), one)
                return root[len(self.sites) :] @ np.concatenate([one[self.key], one["noise"]])

            noise = values[f"{self.key}.new"]
            curve = ops.concatenate([curve, self._each_draw(extend, values, noise=noise)])
        return ops.take(curve, encoded.codes) * encoded.weights


@dataclass(frozen=True, eq=False)
class HilbertSpaceProcess(GaussianProcess):
    """The Hilbert-space approximation of Riutort-Mayol et al. (2023), on a basis of sines."""

    size: int  # of the basis along each axis
    centre: Floats
    half_width: Floats

    @cached_property
    def frequencies(self) -> Floats:
        orders = np.array(list(itertools.product(range(1, self.size + 1), repeat=len(self.variables))))[:, ::-1]
        return orders * np.pi / (2 * self.half_width)

    def loadings(self, values: Values) -> Array:
        dimension = len(self.variables)
        length = values[self.length.key] * np.ones(dimension)
        spectrum = self.kernel.log_spectrum(ops.apply_matrix(self.frequencies**2, ops.square(length)), dimension)
        return values[self.sd.key] * ops.exp((spectrum + ops.log(length).sum(axis=-1, keepdims=True)) / 2)

    def learn(self, context: Context) -> list[Parameter]:
        count = self.size ** len(self.variables)
        limits.refuse_above(limits.COLUMNS, count, f"Columns of {self.term}", "Lower k.")
        limits.refuse_above(limits.DESIGN_CELLS, count * len(context.frame), f"Cells for {self.term}", "Lower k.")
        basis = self.encode(context.frame)
        guide = Guide.of(context, basis[:, np.argsort((self.frequencies**2).sum(axis=1))])
        return guide.evidence(basis, {}).parameters(self.key, self.loadings, indexed(self.key, count))

    def encode(self, frame: Frame) -> Floats:
        at, weights = self.located(frame)
        if (outside := (np.abs(at - self.centre) >= self.half_width).any(axis=1)).any():
            raise self.term.error(
                f"The basis of {self.term} does not reach {frame.describe(outside)}. Refit with a larger c."
            )
        basis = weights[:, None] / np.sqrt(self.half_width.prod())
        for x, frequencies in zip((at - self.centre + self.half_width).T, self.frequencies.T, strict=True):
            basis = basis * np.sin(np.outer(x, frequencies))
        return np.asfortranarray(basis)

    def contribute(self, encoded: Floats, values: Values) -> Array:
        return ops.apply_matrix(encoded, self.loadings(values) * values[self.key])


@register
@dataclass(frozen=True)
class GaussianProcesses(Term):
    functions = ("gp",)

    processes: list[GaussianProcess]
    parameters: Sequence[Parameter] = ()

    @staticmethod
    def variables(terms: Sequence[algebra.Term]) -> list[Node]:
        return curve_variables(terms, SIGNATURE)

    @classmethod
    def learn(cls, terms: Sequence[algebra.Term], context: Context) -> Term:
        processes = []
        for term, variables, options in (read_curve(term, SIGNATURE) for term in terms):
            if not option(options, "cmc", True):
                raise options["cmc"].error("cmc = FALSE is not supported. Give `by` the dummy column that you want.")
            multipliers = learn_multipliers(options.get("by"), context.frame)
            processes += [_learn_process(term, variables, options, multiplier, context) for multiplier in multipliers]
        scales = [*(process.sd for process in processes), *(process.length for process in processes)]
        return cls(processes, [*scales, *(parameter for process in processes for parameter in process.learn(context))])

    def encode(self, frame: Frame) -> list[Any]:
        return [process.encode(frame) for process in self.processes]

    @property
    def is_drawn_at_new_rows(self) -> bool:
        return any(isinstance(process, ExactProcess) for process in self.processes)

    def draw_for_new_rows(self, encoded: list[Any], randomness: Randomness) -> dict[str, Floats]:
        pairs = zip(self.processes, encoded, strict=True)
        return {
            key: noise for process, data in pairs for key, noise in process.draw_for_new_rows(data, randomness).items()
        }

    def contribute(self, encoded: list[Any], values: Values) -> Array:
        return sum(process.contribute(data, values) for process, data in zip(self.processes, encoded, strict=True))


def _distinct(at: Floats) -> tuple[Indices, Floats]:
    """Return each point's number, and the distinct points in order of first appearance."""
    codes = pd.DataFrame(at).groupby(list(range(at.shape[1])), sort=False).ngroup().to_numpy()
    return codes, at[np.unique(codes, return_index=True)[1]]


def _learn_process(
    term: Call, variables: tuple[Node, ...], options: dict[str, Node], multiplier: Multiplier, context: Context
) -> GaussianProcess:
    at = points(variables, context.frame)
    at = at[multiplier.encode(context.frame) > 0] if multiplier.levels else at
    if not np.ptp(at, axis=0).all():
        where = f" at the level {multiplier.level}" if multiplier.levels else ""
        raise term.error(f"A variable of {term} has only one value{where}. Remove it, or merge levels.")
    if (kernel := option(options, "cov", "exp_quad")) not in KERNELS:
        raise options["cov"].error(f"The kernel '{kernel}' is not supported. {suggestion(kernel, KERNELS)}")
    unit = diameter(at) if option(options, "scale", True) else 1.0
    sites = _distinct(at / unit)[1]
    label = brms_name("gp" + "".join(node.text for node in variables) + multiplier.label)
    scales = _scales(label, variables, sites, option(options, "iso", True) or len(variables) == 1, context)
    common = term, variables, multiplier, unit, KERNELS[kernel], *scales, sites
    is_grouped = option(options, "gr", True)
    if "k" not in options:
        return ExactProcess(*common)
    if (size := option(options, "k", 1)) < 1:
        raise options["k"].error("'k' must be at least 1.")
    centre = (sites if is_grouped else at / unit).mean(axis=0)
    reach = _boundary_factors(options.get("c"), len(variables)) * max(1.0, np.ptp(sites - centre))
    return HilbertSpaceProcess(*common, size, centre, reach)


def _boundary_factors(node: Node | None, dimension: int) -> Floats:
    factors = np.atleast_1d(1.25 if node is None else constant(node))
    if node is not None and (
        factors.dtype.kind != "f" or len(factors) not in (1, dimension) or not (factors > 0).all()
    ):
        raise node.error("'c' must be a positive number, or one for each variable.")
    return factors * np.ones(dimension)


def _scales(
    label: str, variables: tuple[Node, ...], sites: Floats, is_isotropic: bool, context: Context
) -> tuple[Parameter, Parameter]:
    naming = context.naming
    element = Element(naming.slot("sdgp", label), context.scale_prior, lb=0)
    axes = (
        {label: sites}
        if is_isotropic
        else {brms_name(f"{label}{node}"): sites[:, [i]] for i, node in enumerate(variables)}
    )
    length = Parameter(
        naming.name("lscale", label),
        (len(axes),),
        elements=tuple(
            Element(naming.slot("lscale", coef), length_prior(at), lb=0, has_own_default=True)
            for coef, at in axes.items()
        ),
        names=tuple(naming.name("lscale", coef) for coef in axes),
        section=SECTION,
        guess=np.array([diameter(at) / 6 for at in axes.values()]),
        is_curved=True,
    )
    return scalar(naming.name("sdgp", label), element, SECTION, context.spread / 2), length
