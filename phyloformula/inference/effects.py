"""Group effects that NUTS does not sample: those that were integrated out, and those of the prior alone."""

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from phyloformula.design.design import Design
from phyloformula.inference.draws import Deferred, Draws
from phyloformula.inference.settings import Settings
from phyloformula.latent.error_effects import with_error_effects
from phyloformula.latent.field import Effects, Field
from phyloformula.latent.planning import integrated_fields, prior_fields
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.simulate import draw_prior, require_proper
from phyloformula.terms.groups import Block


def deferred_effects(design: Design, stored: dict[str, Floats], settings: Settings) -> Deferred | None:
    """Return the effects that `stored` lacks, to be drawn on demand from their exact distribution given each draw.

    The same arguments always give the same effects.
    """
    shapes = {block.key: (len(block.levels), len(block.columns)) for block in design.blocks if block.key not in stored}
    if not shapes:
        return None
    sees_data = settings.sample_prior != "only"
    planned = cache(lambda: _plan(design, [block for block in design.blocks if block.key in shapes], sees_data))
    new_machine = cache(lambda: _drawing(planned(), stored, list(shapes), sees_data))
    threads = threading.local()

    def make(draws: slice) -> dict[str, Floats]:
        rng = np.random.Generator(np.random.SFC64([settings.seed or 0, draws.start, 1]))
        count = draws.stop - draws.start
        # A dense basis is applied to many draws at once many times faster than to one after another.
        if any(field.has_dense_basis for field in planned()):
            noises = [rng.standard_normal((count, *field.shape)) for field in planned()]
            drawn = _draw(planned(), {key: array[draws] for key, array in stored.items()}, noises, sees_data)
            return {key: drawn[key] for key in shapes}
        if not hasattr(threads, "machine"):
            threads.machine = new_machine()()
        machine = threads.machine
        effects = np.empty((count, len(machine["effects"])))
        for row, values in enumerate(np.hstack([array[draws].reshape(count, -1) for array in stored.values()])):
            machine["values"][:] = values
            rng.standard_normal(out=machine["noise"])
            effects[row] = machine.run("effects")
        return dict(zip(shapes, machine.program.split("effects", effects), strict=True))

    return Deferred(shapes, settings.chains * settings.kept, make)


def _plan(design: Design, blocks: list[Block], sees_data: bool) -> list[Field]:
    if not sees_data:
        return prior_fields(design, blocks)
    rewritten, namings = with_error_effects(design), {part.naming for block in blocks for part in block.parts}
    errors = [block for block in rewritten.blocks[len(design.blocks) :] if block.parts[0].naming in namings]
    return integrated_fields(rewritten, blocks + errors)


def _draw(fields: list[Field], values: Values, noises: list[Array], sees_data: bool) -> Effects:
    design = fields[0].design
    state = design.state(design.rows, values) if sees_data else None
    effects: Effects = {}
    for field, noise in zip(fields, noises, strict=True):
        effects |= (
            field.from_prior(values, noise) if state is None else field.transport(state, field.no_sites(), noise)[0]
        )
    return effects


def _drawing(fields: list[Field], stored: dict[str, Floats], keys: list[str], sees_data: bool) -> Callable[[], Any]:
    """Return a maker of machines that turn one draw's values, and noise, into the effects that `stored` lacks."""
    import pytensor.tensor as pt

    from phyloformula.native.program import Machine, Program, building_graphs

    with building_graphs():
        values = {key: pt.tensor(shape=array.shape[1:]) for key, array in stored.items()}
        noises = [pt.tensor(shape=field.shape) for field in fields]
        effects = _draw(fields, values, noises, sees_data)
        groups = {"values": values.values(), "noise": noises}
        inputs = {name: {tensor: tensor.type.shape for tensor in group} for name, group in groups.items()}
        outputs = [effects[key] for key in keys]
        return partial(Machine, Program(inputs, {"effects": outputs}))


def sample_prior(design: Design, settings: Settings) -> Draws:
    """Return independent draws from the prior."""
    require_proper(design.parameters, design.priors)
    rng, count = np.random.default_rng(settings.seed), settings.chains * settings.kept
    values = draw_prior(design.parameters, design.priors, count, rng)
    stored = {parameter.key: values[parameter.key] for parameter in design.parameters if parameter.names}
    in_fields = {block.key for field in prior_fields(design, design.blocks) for block in field.blocks}
    for block in design.blocks:
        if block.key not in in_fields:
            noise = rng.standard_normal((count, *block.step_shape(values)))
            stored[block.key] = block.effects_from_steps(values, noise)
    return Draws(settings.chains, count, stored, deferred_effects(design, stored, settings), settings=settings)
