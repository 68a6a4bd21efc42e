"""Plans the fields to sample: those of `planning`, with what only the sampler needs."""

import operator
from dataclasses import replace

from phyloformula.design.design import Design
from phyloformula.design.likelihood import Likelihood
from phyloformula.formula.spec import MAIN
from phyloformula.latent.censored_values import Completed
from phyloformula.latent.error_effects import with_error_effects
from phyloformula.latent.field import Field
from phyloformula.latent.location_scale import with_exact_means
from phyloformula.latent.planning import plan_fields, starting_state
from phyloformula.latent.scale_mixtures import ScaleMixture
from phyloformula.latent.sigma_floor import SigmaFloor
from phyloformula.latent.site_fitting import starting_precisions


def plan_sampling(design: Design) -> tuple[Design, list[Field]]:
    """Return the design to sample, which may have more effects and parameters, and its fields."""
    design = _with_sampled_forms(with_error_effects(design))
    guess = starting_state(design)
    fields = [_keeping_effects(with_exact_means(field, guess)) for field in plan_fields(design)]
    if not any(field.has_dense_basis for field in fields):
        return design, fields
    weights = starting_precisions(design, fields)
    return design, [field.rotated(weights[field.key]) for field in fields]


def _with_sampled_forms(design: Design) -> Design:
    """Put in the forms that sample better, and their latent values. The design's parameters keep their posterior."""
    likelihoods = tuple(_sampled_form(likelihood, design) or likelihood for likelihood in design.likelihoods)
    if all(map(operator.is_, likelihoods, design.likelihoods)):
        return design
    added = [parameter for own in likelihoods if own.is_augmented for parameter in own.parameters]
    priors = replace(design.priors, by_key=design.priors.by_key | {parameter.key: () for parameter in added})
    return replace(design, likelihoods=likelihoods, parameters=(*design.parameters, *added), priors=priors)


def _sampled_form(likelihood: Likelihood, design: Design) -> Likelihood | None:
    response = likelihood.responses[0]
    if type(likelihood) is not Likelihood or response.imputation is not None:
        return None
    blocks = [block for block in design.blocks if block.parts[0].naming.resp == response.name]
    observed = design.rows.observed[response.name]
    if set(response.predictors) != {MAIN}:
        return SigmaFloor.of(response, observed, blocks)
    return Completed.of(response, observed, blocks) or ScaleMixture.of(response, observed, blocks)


def _keeping_effects(field: Field) -> Field:
    """A fit does not keep the added latent values, so it could not draw the effects afterwards."""
    is_augmented = any(likelihood.is_augmented for likelihood in field.exact)
    return replace(field, role="leading") if is_augmented and field.role == "integrated" else field
