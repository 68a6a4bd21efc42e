"""A PyMC model as a function of one flat vector, in machine code."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor

from phyloformula.inference.models import Built
from phyloformula.latent.field import Field
from phyloformula.latent.pseudo_observations import Settable
from phyloformula.native.lowering import lower
from phyloformula.native.program import Machine, Program
from phyloformula.native.tape import Tape
from phyloformula.ops import Floats


class Target:
    """The log density, its gradient, and the values to keep of each draw.

    The position is unconstrained. It lists the model's parameters, then the noise of trailing fields, then that
    of leading fields, which is close to standard normal whatever the rest.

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
    """

    def __init__(self, built: Built, fields: Sequence[Field], kept: Sequence[str]) -> None:
        model, variables = built.model, built.variables
        noise = [built.noise[each.key] for each in fields if each.key in built.noise]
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
        bounded = [model.rvs_to_transforms[each] is not None for each in free]
        self.is_bounded = np.repeat(bounded, [start.size for start in starts])
        self.coupled = self.parameters + sum(math.prod(each.shape) for each in fields if each.role == "trailing")
        self.has_latents = bool(variables.latent)
        self.kept = list(kept)
        density = model.logp()
        gradient = pytensor.grad(density, list(inputs), disconnected_inputs="ignore")
        values = model.replace_rvs_by_values([built.values[key] for key in kept])
        sites = built.sites.arrays if built.sites else []
        self.program = Program(
            {"position": inputs, "sites": {each: each.get_value().shape for each in sites}},
            {"density": [density, *gradient], "values": values},
        )
        effects = {block.key for each in fields for block in each.blocks}
        shapes = zip(kept, self.program.shapes["values"], strict=True)
        self.named = sum(math.prod(shape) for key, shape in shapes if key not in effects)
        self._machine = Machine(self.program)

    def set_sites(self, sites: Settable) -> None:
        self._machine["sites"][:] = np.concatenate([array.ravel() for array in sites.arrays])

    def machine(self) -> Machine:
        """Return memory for one more thread, with the current sites."""
        machine = Machine(self.program)
        machine["sites"][:] = self._machine["sites"]
        return machine

    def density(self, position: Floats) -> tuple[float, Floats]:
        """Return the log density and its gradient, which the next call overwrites."""
        self._machine["position"][:] = position
        result = self._machine.run("density")
        return result[0], result[1:]

    def values(self, position: Floats) -> dict[str, Floats]:
        self._machine["position"][:] = position
        return self.unpack(self._machine.run("values").copy())

    def unpack(self, rows: Floats) -> dict[str, Floats]:
        """Split kept numbers, of shape (*draws, numbers), into views by parameter."""
        return dict(zip(self.kept, self.program.split("values", rows), strict=True))


def _unconstrained(model: Any, variable: Any, guess: Floats | None) -> Floats:
    if guess is None:
        return np.zeros(variable.type.shape)
    transform = model.rvs_to_transforms[variable]
    if transform is None:
        return guess
    graph = transform.forward(pytensor.tensor.as_tensor(guess), *variable.owner.inputs)
    return np.asarray(lower(Tape(), {}, [graph])[0], dtype=float)
