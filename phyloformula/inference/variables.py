"""Declares the table of parameters as random variables of the PyMC model in context."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms

from phyloformula.design.design import Design
from phyloformula.ops import Array, Floats
from phyloformula.priors.distributions import CONSTANT, FORMS, Distribution
from phyloformula.priors.parameter import Parameter, factor_from_partials, partial_correlation_shapes
from phyloformula.priors.simulate import starting_value


@dataclass
class Variables:
    """The parameters as tensors, and for each free variable a guess and how far off it may be.

    With `is_normalised`, a bounded prior is a truncated distribution that PyMC can also draw from. Without, it
    is only restricted to its bounds, which gives the same posterior from a smaller graph.
    """

    is_normalised: bool
    values: dict[str, Array] = field(default_factory=dict)
    guesses: dict[Any, Floats] = field(default_factory=dict)
    spreads: dict[Any, Floats] = field(default_factory=dict)  # on the unconstrained scale
    latent: list[Any] = field(default_factory=list)  # variables whose joint mode with the rest misleads

    def declare_all(self, design: Design) -> None:
        for parameter in design.parameters:
            self.values[parameter.key] = self._declare(parameter, design.priors.by_key[parameter.key])
        for parameter in design.parameters:
            if parameter.density is not None:
                pm.Potential(safe_name(f"{parameter.key}_density"), parameter.density(self.values))

    def standard_normal(self, name: str, shape: tuple[int, ...], dims: Any = None) -> Array:
        variable = self._note(pm.Normal(safe_name(name), shape=shape, dims=dims), np.zeros(shape), 1.0)
        self.latent.append(variable)
        return variable

    def _note(self, variable: Any, guess: Array, spread: Array) -> Any:
        self.guesses[variable] = np.array(guess, dtype=float)
        self.spreads[variable] = np.asarray(spread, dtype=float)
        return variable

    def _declare(self, parameter: Parameter, priors: tuple[Distribution, ...]) -> Array:
        name, shape = safe_name(parameter.key), parameter.shape
        if parameter.derive is not None:
            return pt.as_tensor(parameter.derive(self.values))
        if parameter.kind == "normal":
            return self.standard_normal(name, shape)
        if parameter.kind == "flat":
            return self._note(pm.Flat(name, shape=shape), np.broadcast_to(parameter.guess, shape), parameter.spread)
        if parameter.kind == "simplex":
            return self._note(
                pm.Dirichlet(name, np.broadcast_to(priors[0].arguments, shape)), starting_value(parameter, priors), 1.0
            )
        if parameter.kind == "correlation":
            shapes = partial_correlation_shapes(shape[0], priors[0].arguments[0])
            return factor_from_partials(
                shape[0], self._note(pm.Beta(f"{name}_partials", shapes, shapes), np.full(len(shapes), 0.5), 1.0)
            )
        guess = starting_value(parameter, priors).ravel()
        if parameter.kind == "ordered":
            return self._ordered(name, priors, guess)
        return self._real(parameter, priors, guess).reshape(shape)

    def _real(self, parameter: Parameter, priors: tuple[Distribution, ...], guess: Floats) -> Array:
        """Elements with the same kind of prior and the same bounds make one variable."""
        alike: dict[tuple[str, float, float], list[int]] = defaultdict(list)
        for position, prior in enumerate(priors):
            alike[prior.name, prior.lb, prior.ub].append(position)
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
            pieces.append(pt.specify_shape(pt.atleast_1d(variable), len(positions)))
        return pieces[0] if len(pieces) == 1 else pt.concatenate(pieces)[np.argsort(np.hstack([*alike.values()]))]

    def _bounded(self, name: str, priors: list[Distribution], shape: tuple[int, ...], guess: Floats) -> Any:
        first = priors[0]
        arguments = np.array([prior.arguments for prior in priors]).T.reshape(len(first.arguments), *shape)
        kind, keywords = FORMS[first.name].pymc(*arguments)
        lower, upper = (None if np.isinf(bound) else bound for bound in (first.lb, first.ub))
        transform = (
            None
            if lower is None and upper is None
            else transforms.log
            if (lower, upper) == (0, None)
            else transforms.Interval(lower, upper)
        )
        settings = {"shape": shape, "default_transform": transform}
        if self.is_normalised:
            settings["initval"] = guess.reshape(shape)
            if first.name == "flat" and first.is_proper:
                return pm.Uniform(name, lower, upper, **settings)
            if kind != "Flat" and any((prior.lb, prior.ub) != prior.support for prior in priors):
                return pm.Truncated(name, getattr(pm, kind).dist(**keywords), lower, upper, **settings)
        variable = getattr(pm, kind)(name, **keywords, **settings)
        if first.name == "jeffreys":
            pm.Potential(f"{name}_jeffreys", -pt.log(variable))
        return variable

    def _ordered(self, name: str, priors: tuple[Distribution, ...], guess: Floats) -> Array:
        settings = {"initval": guess} if self.is_normalised else {}
        variable = pm.Flat(name, shape=guess.shape, default_transform=transforms.ordered, **settings)
        densities = []
        for position, prior in enumerate(priors):
            kind, keywords = FORMS[prior.name].pymc(*prior.arguments)
            densities.append(pm.logp(getattr(pm, kind).dist(**keywords), variable[position]))
        pm.Potential(f"{name}_prior", pt.stack(densities))
        return self._note(variable, guess, 1.0)


def safe_name(name: str) -> str:
    """PyMC refuses some characters in the names of variables."""
    return name.replace("/", "D").replace("::", ".").strip(":")
