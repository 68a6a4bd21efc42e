"""Plans the fields to sample: those of `planning`, with what only the sampler needs."""

from dataclasses import replace

from phyloformula.design.design import Design
from phyloformula.latent.censored_values import Completed, with_censored_values
from phyloformula.latent.error_effects import with_error_effects
from phyloformula.latent.field import Field
from phyloformula.latent.location_scale import with_exact_means
from phyloformula.latent.planning import plan_fields, starting_state
from phyloformula.latent.site_fitting import starting_precisions
from phyloformula.latent.tree_field import TreeField


def plan_sampling(design: Design) -> tuple[Design, list[Field]]:
    """Return the design to sample, which may have more effects and parameters, and its fields."""
    design = with_censored_values(with_error_effects(design))
    guess = starting_state(design)
    fields = [_keeping_effects(with_exact_means(field, guess)) for field in plan_fields(design)]
    if not any(isinstance(field, TreeField) and field.basis is not None for field in fields):
        return design, fields
    weights = starting_precisions(design, fields)
    return design, [field.rotated(weights[field.key]) if isinstance(field, TreeField) else field for field in fields]


def _keeping_effects(field: Field) -> Field:
    """A fit does not keep censored values, so it could not draw their effects afterwards."""
    is_completed = any(isinstance(likelihood, Completed) for likelihood in field.exact)
    return replace(field, role="leading") if is_completed and field.role == "integrated" else field
