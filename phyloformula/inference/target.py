"""A PyMC model as a function of one flat vector, in machine code."""

import copy
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pytensor

from phyloformula.inference.coupling import CoupledMachine, Coupling
from phyloformula.inference.intercepts import InterceptMap
from phyloformula.inference.models import Built
from phyloformula.latent.field import Field
from phyloformula.latent.pseudo_observations import Settable
from phyloformula.native.lowering import lower
from phyloformula.native.program import Inputs, Machine, Outputs, Program
from phyloformula.native.tape import Tape
from phyloformula.native.templates import shared_program
from phyloformula.ops import Floats


class Target:
    """The log density, its gradient, and the values to keep of each draw.

    The position is unconstrained. It lists the model's parameters, then the noise of trailing fields, then that
    of leading fields and of rows, which is close to standard normal whatever the rest.

    Attributes
    ----------
    guess, spread
        A starting position, and how far off each coordinate may be.
    is_bounded
        For each coordinate, whether it is a transform of a bounded parameter.
    parameters, coupled
        How many coordinates are parameters, and how many come before the leading fields' noise.
    named
        How many of the kept numbers come before the fields' effects.
    has_latents
        Whether some parameters are non-centred effects, whose joint mode says little about the posterior.
    non_latent
        The coordinates of all other parameters. Modes are told apart by these.
    variances
        The coordinates of standard deviations, residual or of a term.
    linked
        The intercepts that follow correlated group effects, and their coordinates.
    centrings
        The changes of variables of shrunk coefficients, and their coordinates.
    is_curved
        Whether a field says that the pilot's mode describes the posterior poorly.
    factorising
        About how many nanoseconds of each evaluation go to sparse factorisations.
    """

    def __init__(self, built: Built, fields: Sequence[Field], named: Sequence[str], others: Sequence[str]) -> None:
        """`named` and `others` are the keys of the values to keep."""
        model, variables = built.model, built.variables
        noise = [built.noise[field.key] for field in fields if field.key in built.noise] + variables.noise
        free = [*variables.guesses, *noise]
        starts = [_unconstrained(model, variable, variables.guesses.get(variable)) for variable in free]
        inputs = {model.rvs_to_values[variable]: start.shape for variable, start in zip(free, starts, strict=True)}
        self.guess = np.concatenate([np.zeros(0), *(start.ravel() for start in starts)])
        spreads = [
            np.broadcast_to(variables.spreads.get(each, 1.0), start.size)
            for each, start in zip(free, starts, strict=True)
        ]
        self.spread = np.concatenate([np.zeros(0), *spreads])
        self.parameters = sum(start.size for start in starts[: len(variables.guesses)])
        sizes = [start.size for start in starts]
        self.is_bounded = np.repeat([model.rvs_to_transforms[variable] is not None for variable in free], sizes)
        non_latent = [variable for variable in variables.guesses if variable not in variables.latent]
        self.non_latent = np.flatnonzero(np.repeat([variable in non_latent for variable in free], sizes))
        self.variances = np.flatnonzero(np.repeat([variable in variables.variances for variable in free], sizes))
        self.coupled = self.parameters + sum(math.prod(field.shape) for field in fields if field.role == "trailing")
        self.has_latents = bool(variables.latent or variables.noise)
        self.kept = [*named, *others]
        firsts = dict(zip(free, np.cumsum([0, *sizes]), strict=False))
        self.linked = [(linked, np.array([firsts[variable] for variable in own])) for linked, own in variables.linked]
        self.centrings = [
            (centring, firsts[variable] + np.arange(variable.type.shape[0]))
            for variable, centring in variables.centrings.items()
        ]
        self._sites = built.sites.arrays if built.sites else []
        self._maps = [array for own in variables.intercept_maps for array in own]
        precisions = [centring.precisions for centring in variables.centrings.values()]
        sites = {array: array.get_value().shape for array in [*self._sites, *self._maps, *precisions]}
        ends = itertools.accumulate((math.prod(shape) for shape in sites.values()), initial=0)
        self._places = dict(zip(sites, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))
        kept_values = [built.values[key] for key in self.kept]
        self.program = _program(model, {"position": inputs, "sites": sites}, free, non_latent, kept_values)
        self.named = sum(map(math.prod, self.program.shapes["values"][: len(named)]))
        self.is_curved = any(field.is_curved for field in fields)
        self.factorising = sum(field.nanoseconds for field in fields)
        self._coupling: Coupling | None = None
        self._machine = Machine(self.program)
        self.set_intercept_maps([InterceptMap.identity(len(own)) for _, own in self.linked])

    def data(self, array: Any) -> Floats:
        """Return a flat view of data that the pilot sets. They share the sites' memory, and are copied with them."""
        return self._machine["sites"][self._places[array]]

    def _set_data(self, arrays: Sequence[Any], values: Iterable[Floats]) -> None:
        for array, numbers in zip(arrays, values, strict=True):
            self.data(array)[:] = numbers.ravel()

    def set_intercept_maps(self, maps: Sequence[InterceptMap]) -> None:
        self._set_data(self._maps, itertools.chain(*maps))

    def set_sites(self, sites: Settable) -> None:
        """New sites change what the noise means, so they end any coupling."""
        if self._coupling is not None:
            self.set_coupling(None)
        self._set_data(self._sites, sites.arrays)

    def set_coupling(self, coupling: Coupling | None) -> None:
        self._coupling = coupling
        self._machine = self.machine()

    def machine(self) -> Machine:
        """Return memory for one more thread, with the current sites and coupling."""
        machine = Machine(self.program) if self._coupling is None else CoupledMachine(self.program, self._coupling)
        machine["sites"][:] = self._machine["sites"]
        return machine

    def copy(self) -> "Target":
        """Return the same target with sites of its own, which start as the current ones."""
        other = copy.copy(self)
        other._machine = self.machine()
        return other

    def density(self, position: Floats) -> tuple[float, Floats]:
        """Return the log density and its gradient, which the next call overwrites."""
        self._machine["position"][:] = position
        result = self._machine.run("density")
        return result[0], result[1:]

    def prior(self, position: Floats) -> tuple[float, Floats]:
        """Return the log prior of the `non_latent` coordinates, and its gradient in them."""
        self._machine["position"][:] = position
        result = self._machine.run("prior")
        return result[0], result[1:].copy()

    def values(self, position: Floats) -> dict[str, Floats]:
        self._machine["position"][:] = position
        return self.unpack(self._machine.run("values").copy())

    def unpack(self, rows: Floats) -> dict[str, Floats]:
        """Split kept numbers, of shape (*draws, numbers), into views by parameter."""
        return dict(zip(self.kept, self.program.split("values", rows), strict=True))


def _program(model: Any, inputs: Inputs, free: list[Any], non_latent: list[Any], kept: list[Any]) -> Program:
    def derive() -> Outputs:
        density, prior = _densities(model, free, non_latent)
        return {"density": density, "height": density[:1], "prior": prior, "values": model.replace_rvs_by_values(kept)}

    if model.observed_RVs:  # their densities are Python functions, which no two models share
        return Program(inputs, derive())
    transforms = tuple(model.rvs_to_transforms[variable] for variable in model.free_RVs)
    return shared_program(inputs, [model.free_RVs, model.potentials, free, non_latent, kept], transforms, derive)


def _densities(model: Any, free: list[Any], non_latent: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return the log density followed by its gradient, and likewise the part that is the priors of `non_latent`."""

    def with_gradient(terms: list[Any], variables: list[Any]) -> tuple[Any, dict[Any, Any]]:
        total = sum((term.sum() for term in terms), pytensor.tensor.zeros(()))
        inputs = [model.rvs_to_values[variable] for variable in variables]
        return total, dict(zip(variables, pytensor.grad(total, inputs, disconnected_inputs="ignore"), strict=True))

    owners = model.basic_RVs + model.potentials
    terms = dict(zip(owners, model.logp(owners, sum=False), strict=True))
    prior, prior_slopes = with_gradient([terms.pop(variable) for variable in non_latent], non_latent)
    rest, slopes = with_gradient(list(terms.values()), free)
    slopes |= {each: slopes[each] + slope for each, slope in prior_slopes.items()}
    return [prior + rest, *slopes.values()], [prior, *prior_slopes.values()]


def _unconstrained(model: Any, variable: Any, guess: Floats | None) -> Floats:
    if guess is None:
        return np.zeros(variable.type.shape)
    transform = model.rvs_to_transforms[variable]
    if transform is None:
        return guess
    graph = transform.forward(pytensor.tensor.as_tensor(guess), *variable.owner.inputs)
    return np.asarray(lower(Tape(), {}, [graph])[0], dtype=float)
