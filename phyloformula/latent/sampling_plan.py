"""Plans the fields to sample. A covariance that no solver takes gets a surrogate, which can be transported."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from phyloformula.covariance.base import Covariance
from phyloformula.design.design import Design
from phyloformula.latent.error_effects import with_error_effects
from phyloformula.latent.field import Field
from phyloformula.latent.location_scale import with_exact_means
from phyloformula.latent.planning import MOST_EFFECTS, joint_fields, plan_fields, starting_state
from phyloformula.latent.site_fitting import starting_precisions
from phyloformula.latent.surrogate_covariance import Surrogate
from phyloformula.latent.tree_field import TreeField
from phyloformula.ops import Floats
from phyloformula.priors.simulate import starting_values

# The basis is dense, so past this it costs more than it saves.
MOST_LEVELS = 2_000


def plan_sampling(design: Design) -> tuple[Design, list[Field]]:
    """Return the design to sample, whose surrogates are no covariances to compute results from, and its fields."""
    design = with_error_effects(design)
    joint = joint_fields(design, design.blocks)
    design = _with_surrogates(design, joint)
    guess = starting_state(design)
    fields = [with_exact_means(field, guess) for field in plan_fields(design, joint)]
    if not any(isinstance(field, TreeField) and field.can_rotate for field in fields):
        return design, fields
    weights = starting_precisions(design, fields)
    return design, [field.rotated(weights[field.key]) if isinstance(field, TreeField) else field for field in fields]


def _with_surrogates(design: Design, joint: list[Field]) -> Design:
    taken = [block for field in joint for block in field.blocks]
    rows = {
        block.key: np.bincount(design.rows.loadings[block.key][0].codes, minlength=len(block.levels)).astype(float)
        for block in design.blocks
        if block not in taken
        and _takes_surrogate(block.covariance)
        and block.is_tree_shaped
        and len(block.levels) <= MOST_LEVELS
        and len(block.columns) <= MOST_EFFECTS
        and not block.goes_by_factors
    }
    return _replaced(design, _precisions(_replaced(design, rows, is_fixed=True), joint)) if rows else design


def _takes_surrogate(covariance: Covariance) -> bool:
    bounds = [element.lb for parameter in covariance.parameters for element in parameter.elements]
    return bounds == [0] and covariance.process(covariance.guesses) is None


def _replaced(design: Design, weights: Mapping[str, Floats], is_fixed: bool = False) -> Design:
    start = starting_values(design.parameters, design.priors)
    blocks = []
    for block in design.blocks:
        if block.key in weights:
            typical = start[block.covariance.parameters[0].key].item()
            block = replace(block, covariance=Surrogate.of(block.covariance, typical, weights[block.key], is_fixed))
        blocks.append(block)
    return replace(design, blocks=tuple(blocks))


def _precisions(design: Design, joint: list[Field]) -> dict[str, Floats]:
    """Return what the rows of each level of each surrogate are worth, at the starting values."""
    fields = plan_fields(design, joint)
    weights = starting_precisions(design, fields)
    surrogates = [
        field for field in fields if isinstance(field, TreeField) and isinstance(field.blocks[0].covariance, Surrogate)
    ]
    return {field.key: field.precision_by_level(weights[field.key]) for field in surrogates}
