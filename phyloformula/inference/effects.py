"""Group effects that NUTS does not sample: those that were integrated out, and those of the prior alone."""

from collections.abc import Sequence

import numpy as np

from phyloformula.design.design import Design
from phyloformula.inference.draws import Deferred, Draws
from phyloformula.inference.fields import Field, plan_fields
from phyloformula.inference.settings import Settings
from phyloformula.ops import Floats
from phyloformula.priors.simulate import draw_prior, require_proper
from phyloformula.trees import passes


def deferred_effects(design: Design, stored: dict[str, Floats], settings: Settings) -> Deferred | None:
    """Return the effects that `stored` lacks, to be drawn on demand from their exact distribution given each draw.

    The same arguments always give the same effects.
    """
    lacking = [block for block in design.blocks if block.key not in stored]
    fields = [each for each in plan_fields(design) if each.key not in stored] if lacking else []
    return _deferred(design, fields, stored, settings) if fields else None


def _deferred(design: Design, fields: Sequence[Field], stored: dict[str, Floats], settings: Settings) -> Deferred:
    def make(draws: slice) -> dict[str, Floats]:
        values = {key: array[draws] for key, array in stored.items()}
        rng = np.random.Generator(np.random.SFC64([settings.seed or 0, draws.start, 1]))
        state = None if settings.sample_prior == "only" else design.state(design.rows, values)
        effects: dict[str, Floats] = {}
        for each in fields:
            given = each.prior(values) if state is None else each.conditioned(state, each.no_sites())
            noise = rng.standard_normal((draws.stop - draws.start, *each.shape))
            effects |= each.effects(passes.transport(given, noise)[0])
        return effects

    shapes = {block.key: (len(block.levels), len(block.columns)) for each in fields for block in each.blocks}
    return Deferred(shapes, settings.chains * settings.kept, make)


def sample_prior(design: Design, settings: Settings) -> Draws:
    """Return independent draws from the prior."""
    require_proper(design.parameters, design.priors)
    rng, count = np.random.default_rng(settings.seed), settings.chains * settings.kept
    values = draw_prior(design.parameters, design.priors, count, rng)
    stored = {parameter.key: values[parameter.key] for parameter in design.parameters if parameter.names}
    in_fields = {block.key for each in plan_fields(design) for block in each.blocks}
    for block in design.blocks:
        if block.key not in in_fields:
            noise = rng.standard_normal((count, *block.step_shape(values)))
            stored[block.key] = block.effects_from_steps(values, noise)
    return Draws(settings.chains, count, stored, deferred_effects(design, stored, settings), settings=settings)
