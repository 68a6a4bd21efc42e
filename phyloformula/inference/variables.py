"""Declares the table of parameters as random variables of the PyMC model in context."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms

from phyloformula import ops
from phyloformula.design.design import Design
from phyloformula.inference.centring import Centring
from phyloformula.inference.intercepts import InterceptMap, LinkedIntercepts
from phyloformula.ops import Array, Floats
from phyloformula.priors.distributions import CONSTANT, FORMS, Distribution
from phyloformula.priors.parameter import Parameter, factor_from_partials, partial_correlation_shapes
from phyloformula.priors.shrinkage import SCALE_CLASSES
from phyloformula.priors.simulate import draw_number, draw_ordered, starting_value


@dataclass
class Variables:
    """The parameters as tensors, and for each free variable a guess and how far off it may be.

    With `is_plain`, a bounded prior is a truncated distribution that PyMC can also draw from. Without, it is only
    restricted to its bounds, which gives the same posterior from a smaller graph, and the pilot may change variables.
    """

    is_plain: bool
    values: dict[str, Array] = field(default_factory=dict)
    guesses: dict[Any, Floats] = field(default_factory=dict)
    spreads: dict[Any, Floats] = field(default_factory=dict)  # on the unconstrained scale
    latent: list[Any] = field(default_factory=list)  # variables whose joint mode with the rest misleads
    noise: list[Any] = field(default_factory=list)  # variables that are too many to whiten together
    variances: list[Any] = field(default_factory=list)  # standard deviations, which may stand in for each other
    linked: list[tuple[LinkedIntercepts, list[Any]]] = field(default_factory=list)  # each with its free variables
    intercept_maps: list[InterceptMap] = field(default_factory=list)  # data that the pilot sets
    centrings: dict[Any, Centring] = field(default_factory=dict)  # by free variable

    def declare_all(self, design: Design, linked: Sequence[LinkedIntercepts] = ()) -> None:
        variables = {}
        for parameter in design.parameters:
            self.values[parameter.key] = self._declare(parameter, design.priors.by_key[parameter.key])
            variables[parameter.key] = next(reversed(self.guesses), None)
        for intercepts in linked:
            self._link(intercepts, design)
            self.linked.append((intercepts, [variables[key] for key in intercepts.keys]))
        for parameter in design.parameters if linked else ():
            if parameter.derive is not None:
                self.values[parameter.key] = pt.as_tensor(parameter.derive(self.values))
        for parameter in design.parameters:
            if parameter.density is not None:
                pm.Potential(safe_name(f"{parameter.key}_density"), parameter.density(self.values))

    def _link(self, intercepts: LinkedIntercepts, design: Design) -> None:
        """The variables keep their priors, which the search for modes reads. A potential puts the true ones in."""
        name, keys = safe_name(f"{intercepts.block.key}_intercepts"), intercepts.keys
        blank = InterceptMap.identity(len(keys))
        data = InterceptMap(*(pm.Data(f"{name}{i}", array, shape=array.shape) for i, array in enumerate(blank)))
        x = pt.concatenate([self.values[key] for key in keys])
        mapped, log_jacobian = data.apply(x, intercepts.factor(self.values))
        changes = [
            (_log_density(prior, mapped[places]) - _log_density(prior, x[places])).sum()
            for prior, places in _alike([design.priors.by_key[key][0] for key in keys]).items()
        ]
        pm.Potential(name, log_jacobian + sum(changes))
        self.values |= {key: mapped[i : i + 1] for i, key in enumerate(keys)}
        self.intercept_maps.append(data)

    def standard_normal(self, name: str, shape: tuple[int, ...], dims: Any = None) -> Array:
        variable = self._note(pm.Normal(safe_name(name), shape=shape, dims=dims), np.zeros(shape), 1.0)
        self.latent.append(variable)
        return variable

    def _partly_centred(self, name: str, shape: tuple[int, ...], scales: str) -> Array:
        u = self.standard_normal(name, shape)
        self.centrings[u] = Centring(scales, pm.Data(f"{name}_precisions", np.zeros(shape), shape=shape))
        z, density = self.centrings[u].apply(u, self.values)
        pm.Potential(f"{name}_centring", density)
        return z

    def _note(self, variable: Any, guess: Array, spread: Array) -> Any:
        self.guesses[variable] = np.array(guess, dtype=float)
        self.spreads[variable] = np.asarray(spread, dtype=float)
        return variable

    def _declare(self, parameter: Parameter, priors: tuple[Distribution, ...]) -> Array:
        name, shape = safe_name(parameter.key), parameter.shape
        if parameter.derive is not None:
            return pt.as_tensor(parameter.derive(self.values))
        if parameter.scaled_by and not self.is_plain:
            return self._partly_centred(name, shape, parameter.scaled_by)
        if parameter.kind == "normal":
            return self.standard_normal(name, shape)
        if parameter.kind == "noise":
            self.noise.append(pm.Flat(name, shape=shape))
            return self.noise[-1]
        if parameter.kind == "flat":
            return self._note(pm.Flat(name, shape=shape), np.broadcast_to(parameter.guess, shape), parameter.spread)
        if parameter.kind == "simplex":
            return self._note(
                pm.Dirichlet(name, np.broadcast_to(priors[0].arguments, shape)), starting_value(parameter, priors), 1.0
            )
        if parameter.kind == "correlation":
            shapes = partial_correlation_shapes(shape[0], priors[0].arguments[0])
            partials = pm.Beta(f"{name}_partials", shapes, shapes, default_transform=PROBIT)
            return factor_from_partials(shape[0], self._note(partials, np.full(len(shapes), 0.5), 1.0))
        guess = starting_value(parameter, priors).ravel()
        if parameter.kind == "ordered":
            return self._ordered(name, priors, guess, np.ravel(parameter.spread)[0])
        return self._real(parameter, priors, guess).reshape(shape)

    def _real(self, parameter: Parameter, priors: tuple[Distribution, ...], guess: Floats) -> Array:
        """Elements with the same kind of prior and the same bounds make one variable."""
        alike = _alike([(prior.name, prior.lb, prior.ub) for prior in priors])
        spread = np.broadcast_to(parameter.spread, parameter.shape).ravel()
        pieces = []
        for number, ((kind, lb, ub), positions) in enumerate(alike.items(), start=1):
            if kind == CONSTANT:
                pieces.append(pt.as_tensor(guess[positions]))
                continue
            name = safe_name(parameter.key) + f"_part{number}" * (len(alike) > 1)
            shape = () if parameter.names == (parameter.key,) else (len(positions),)
            variable = self._bounded(name, [priors[position] for position in positions], shape, guess[positions])
            own_spread = spread[positions] if np.isinf([lb, ub]).all() else 1.0
            self._note(variable, guess[positions].reshape(shape), own_spread)
            if parameter.elements[0].slot.class_.rstrip("0123456789") in (*SCALE_CLASSES, "sigma"):
                self.variances.append(variable)
            pieces.append(pt.specify_shape(pt.atleast_1d(variable), len(positions)))
        return pieces[0] if len(pieces) == 1 else pt.concatenate(pieces)[np.argsort(np.hstack([*alike.values()]))]

    def _bounded(self, name: str, priors: list[Distribution], shape: tuple[int, ...], guess: Floats) -> Any:
        first = priors[0]
        lower, upper = (None if np.isinf(bound) else bound for bound in (first.lb, first.ub))
        settings = {"shape": shape, "default_transform": _transform(lower, upper)}
        kind, keywords = _pymc_form(priors, shape)
        is_cut = any((prior.lb, prior.ub) != prior.support for prior in priors)
        if self.is_plain and (is_cut or first.name == "jeffreys"):
            return _truncated(name, priors, guess.reshape(shape), settings)
        variable = kind(name, **keywords, **settings)
        if first.name == "jeffreys":
            pm.Potential(f"{name}_jeffreys", -pt.log(variable))
        return variable

    def _ordered(self, name: str, priors: tuple[Distribution, ...], guess: Floats, spread: float) -> Array:
        free = [position for position, prior in enumerate(priors) if prior.name != CONSTANT]
        if not free:
            return pt.as_tensor(guess)
        own = [priors[position] for position in free]
        lower, upper = np.array([(prior.lb, prior.ub) for prior in own]).T
        is_bounded = np.isfinite([lower, upper]).any()
        transform = Increasing(lower, upper) if is_bounded else transforms.ordered
        if self.is_plain or is_bounded or len({prior.name for prior in own}) > 1:
            variable = _in_order(name, own, guess[free], transform)
        else:  # PyMC's own distribution lets models share a template, which Python functions would not
            kind, keywords = _pymc_form(own, (len(own),))
            variable = kind(name, **keywords, shape=len(own), default_transform=transform)
        # The first coordinate is the lowest value itself, and the others are logarithms of the gaps.
        self._note(variable, guess[free], [1.0 if is_bounded else spread, *np.ones(len(free) - 1)])
        return variable if len(free) == len(priors) else pt.as_tensor(guess)[np.array(free)].set(variable)


def _alike[T](items: Sequence[T]) -> dict[T, list[int]]:
    positions: dict[T, list[int]] = defaultdict(list)
    for position, item in enumerate(items):
        positions[item].append(position)
    return positions


@lru_cache  # models with the same bounds then have equal graphs
def _transform(lower: float | None, upper: float | None) -> Any:
    if lower is None and upper is None:
        return None
    return transforms.log if (lower, upper) == (0, None) else transforms.Interval(lower, upper)


def _pymc_form(priors: Sequence[Distribution], shape: tuple[int, ...]) -> tuple[Any, dict[str, Any]]:
    """Return the PyMC class of priors that are all of one kind, and its arguments."""
    arguments = np.array([prior.arguments for prior in priors]).T.reshape(len(priors[0].arguments), *shape)
    kind, keywords = FORMS[priors[0].name].pymc(*arguments)
    return getattr(pm, kind), keywords


def _log_density(prior: Distribution, value: Array) -> Array:
    """Return the log density before any bounds cut it."""
    kind, keywords = _pymc_form([prior], ())
    return -pt.log(value) if prior.name == "jeffreys" else pm.logp(kind.dist(**keywords), value)


def _in_order(name: str, priors: list[Distribution], guess: Floats, transform: Any) -> Any:
    """Declare an increasing vector with any priors, which PyMC can also draw from."""

    def density(value: Array, *_: Array) -> Array:
        return sum(_log_density(prior, value[..., places]).sum(axis=-1) for prior, places in _alike(priors).items())

    def draw(*_: Floats, rng: np.random.Generator, size: Any) -> Floats:
        return draw_ordered(priors, math.prod(size or ()), rng).reshape(*(size or ()), len(priors))

    settings = {"default_transform": transform, "support_point": lambda *_: pt.as_tensor(guess)}
    return pm.CustomDist(name, guess, logp=density, random=draw, signature="(k)->(k)", **settings)


def _truncated(name: str, priors: list[Distribution], guess: Floats, settings: dict[str, Any]) -> Any:
    """PyMC's own truncation needs a CDF that some of its distributions lack, and cannot draw from far tails."""
    first, shape = priors[0], settings["shape"]
    kind, keywords = _pymc_form(priors, shape)
    if first.name == "flat" and first.is_proper:
        return pm.Uniform(name, first.lb, first.ub, **settings)
    is_half = (first.lb, first.ub) == (0, np.inf) and not np.any(keywords.get("mu", 0))
    if is_half and kind in (pm.Normal, pm.StudentT):
        keywords.pop("mu", None)
        return (pm.HalfNormal if kind is pm.Normal else pm.HalfStudentT)(name, **keywords, **settings)
    constants = np.reshape([prior.log_mass() if prior.is_proper else 0.0 for prior in priors], shape)

    def density(value: Array, *_: Array) -> Array:
        uncut = -pt.log(value) if first.name == "jeffreys" else pm.logp(kind.dist(**keywords), value)
        return pt.where((value >= first.lb) & (value <= first.ub), uncut - constants, -np.inf)

    def draw(*_: Floats, rng: np.random.Generator, size: Any) -> Floats:
        count = math.prod(size or ()) // len(priors)
        return np.column_stack([draw_number(prior, count, rng) for prior in priors]).reshape(size or ())

    return pm.CustomDist(name, logp=density, random=draw, support_point=lambda *_: pt.as_tensor(guess), **settings)


class Probit(transforms.Transform):
    """Maps the line onto (0, 1), so that a density which stays finite at either end has normal tails.

    The logit would give it exponential ones, in which chains stick. `WIDTH` makes the two alike near the middle.
    """

    name = "probit"
    ndim_supp = 0
    WIDTH = 1.6

    def forward(self, value: Array, *inputs: Array) -> Array:
        return -self.WIDTH * math.sqrt(2) * pt.erfcinv(2 * value)

    def backward(self, value: Array, *inputs: Array) -> Array:
        return ops.ndtr(value / self.WIDTH)

    def log_jac_det(self, value: Array, *inputs: Array) -> Array:
        return -pt.square(value / self.WIDTH) / 2 - math.log(self.WIDTH * math.sqrt(2 * math.pi))


PROBIT = Probit()


class Increasing(transforms.Transform):
    """Maps a vector onto increasing numbers, each between bounds of its own. The bounds must not decrease."""

    name = "increasing"
    ndim_supp = 1

    def __init__(self, lower: Floats, upper: Floats) -> None:
        self.lower, self.upper = lower, upper

    def _step(self, position: int, previous: Array) -> Any:
        """Return the transform of one element, given the one before."""
        lower, upper = (None if np.isinf(bound) else bound for bound in (self.lower[position], self.upper[position]))
        if position:
            lower = previous if lower is None else pt.maximum(previous, lower)
        return transforms.Interval(bounds_fn=lambda *_: (lower, upper))

    def _walk(self, value: Array) -> tuple[list[Array], list[Array]]:
        numbers: list[Array] = []
        log_slopes = []
        for position in range(len(self.lower)):
            step = self._step(position, numbers[-1] if numbers else None)
            numbers.append(step.backward(value[..., position]))
            log_slopes.append(step.log_jac_det(value[..., position]))
        return numbers, log_slopes

    def forward(self, value: Array, *inputs: Array) -> Array:
        steps = [self._step(k, value[..., k - 1]).forward(value[..., k]) for k in range(len(self.lower))]
        return pt.stack(steps, axis=-1)

    def backward(self, value: Array, *inputs: Array) -> Array:
        return pt.stack(self._walk(value)[0], axis=-1)

    def log_jac_det(self, value: Array, *inputs: Array) -> Array:
        return sum(self._walk(value)[1])


def safe_name(name: str) -> str:
    """PyMC refuses some characters in the names of variables."""
    return name.replace("/", "D").replace("::", ".").strip(":")
