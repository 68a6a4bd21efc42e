"""Learns a response from the training data: its family, its predictors and its other parameters."""

from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter

import numpy as np

from phyloformula.columns.frame import Frame
from phyloformula.columns.matrix import ModelMatrix
from phyloformula.covariance.source import Source
from phyloformula.design.missing import AbsorbedError, Missing
from phyloformula.design.nonlinear import Nonlinear, uses
from phyloformula.design.plan import PredictorPlan, ResponsePlan
from phyloformula.design.response import Predictor, Response, encode_response, subset_rows
from phyloformula.design.sampling_errors import learn_errors
from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.families.additions import Addition, StandardError
from phyloformula.families.base import Dpar, Family
from phyloformula.families.scale import Scale
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Floats
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.rlang.nodes import Node
from phyloformula.rlang.values import is_missing
from phyloformula.terms.arithmetic import NumericCovariates
from phyloformula.terms.base import Context
from phyloformula.terms.imputation import Imputation
from phyloformula.terms.latent import Latent
from phyloformula.terms.offset import Offset
from phyloformula.terms.population import Population, learn_population


def learn_response(
    plan: ResponsePlan,
    frame: Frame,
    sources: Mapping[str, Source],
    latents: Mapping[Node, Latent],
    imputation: Imputation | None,
    bases: dict[str, Floats],
) -> Response:
    frame = frame.take(subset_rows(plan, frame))
    family = learn_family(plan, frame)
    y = encode_response(plan, family, frame)
    scale = Scale.of(family, y)
    additions = _wrapped(plan, family, frame, sources, imputation is not None and imputation.is_absorbed)
    nlpars = _nlpars(plan, family)
    fixed = _fixed_values(plan, family, additions)
    context = Context(Naming(plan.name), frame, scale.prior, 0.0, 1.0, family, sources, latents, bases)
    predictors, own = {}, {}
    formulas = {name: formula for name, formula in plan.nonlinear.items() if name in nlpars}
    for dpar in family.dpars:
        source = dpar.name if dpar.name in plan.spec.formulas or not dpar.is_main else MAIN
        if dpar.name in fixed or dpar.name in plan.spec.equated:
            continue
        if source in plan.predictors:
            predictors[dpar.name] = _learn_dpar(plan.predictors[source], dpar, context, scale, y)
        elif source in plan.nonlinear:
            formulas[dpar.name] = plan.nonlinear[source]
        else:
            own[dpar.name] = scale.single_number(dpar, plan.name)
    for name in [name for name in nlpars if name in plan.predictors]:
        predictors[name] = _learn_predictor(
            plan.predictors[name], replace(context, naming=Naming(plan.name, "", name)), ""
        )
    populations = {name: _no_population(plan.name, name) for name in formulas if name not in nlpars}
    populations |= {name: predictor.population for name, predictor in predictors.items() if name not in nlpars}
    own |= _equated(plan, own) | family.own_parameters(plan.name, populations)
    covariates = NumericCovariates.learn(
        tuple(node for formula in formulas.values() for node in formula.covariates), frame
    )
    return Response(plan, family, additions, predictors, own, fixed, Nonlinear(formulas, covariates), imputation)


def learn_family(plan: ResponsePlan, frame: Frame) -> Family:
    if not len(frame):
        raise plan.spec.left.error("subset() leaves no rows. Correct its condition.")
    variable, response = plan.spec.variable, frame[plan.spec.variable]
    if plan.missing is not None:
        if is_missing(response).all():
            raise variable.error(
                f"{variable} is missing in every row, so there is nothing to impute it from. Leave that response out."
            )
        response = response[~is_missing(response)]
    try:
        family = plan.family.learn(response)
    except PhyloformulaError as error:
        raise variable.error(f"The response {variable} does not suit the family. {error}") from None
    return family.with_formulas(plan.spec.formulas, plan.spec.fixed)


def _wrapped(
    plan: ResponsePlan, family: Family, frame: Frame, sources: Mapping[str, Source], absorbs_errors: bool
) -> tuple[Addition, ...]:
    additions: list[Addition] = []
    for addition in plan.additions:
        inner = additions[-1] if additions else family
        if absorbs_errors and isinstance(addition, Missing):
            additions.append(AbsorbedError(inner, addition.arguments))
        elif isinstance(addition, StandardError):
            additions.append(learn_errors(addition, inner, frame, sources, plan.spec.left))
        else:
            additions.append(addition.around(inner, frame))
    return tuple(additions)


def _nlpars(plan: ResponsePlan, family: Family) -> list[str]:
    """Return the parameters that non-linear formulas use, having checked that all others are the family's."""
    dpars = [dpar.name for dpar in family.dpars]
    used = {name for formula in plan.nonlinear.values() for name in uses(formula)}
    if clashes := used.intersection(dpars):
        name = min(clashes)
        raise PhyloformulaError(
            f"'{name}' is a parameter of the family {family.name}, so a non-linear formula cannot use it. Rename it."
        )
    if unknown := {*plan.spec.formulas, *plan.spec.fixed, *plan.spec.equated} - {MAIN, *dpars, *used}:
        name = min(unknown)
        hint = "No non-linear formula uses it." if plan.nonlinear else "For a non-linear parameter, add nl = TRUE."
        raise PhyloformulaError(f"The family {family.name} has no parameter '{name}'. {suggestion(name, dpars)} {hint}")
    return [name for name in plan.spec.formulas if name in used]


def _fixed_values(plan: ResponsePlan, family: Family, additions: tuple[Addition, ...]) -> dict[str, float]:
    dpars = {dpar.name: dpar for dpar in family.dpars}
    for name, value in plan.spec.fixed.items():
        if not dpars[name].lb < value < dpars[name].ub:
            raise PhyloformulaError(f"{name} = {value:g} must lie between {dpars[name].lb:g} and {dpars[name].ub:g}.")
    defaults = {
        name: dpar.fixed for name, dpar in dpars.items() if dpar.fixed is not None and name not in plan.spec.formulas
    }
    for addition in additions:
        if modelled := set(addition.fixed) & {*plan.spec.formulas, *plan.spec.fixed}:
            name = min(modelled)
            raise plan.spec.left.error(
                f"{addition.name}() holds {name} fixed. Add `{name} = TRUE` to it to model {name}."
            )
        defaults |= addition.fixed
    return defaults | plan.spec.fixed


def _equated(plan: ResponsePlan, own: dict[str, Parameter]) -> dict[str, Parameter]:
    """Return the parameters that repeat another, as `sigma2 = "sigma1"` asks of a mixture."""
    found = {}
    for name, other in plan.spec.equated.items():
        if other not in own or name.rstrip("0123456789") != other.rstrip("0123456789"):
            raise PhyloformulaError(
                f"{name} can only be equated with a parameter of its kind that is estimated without a formula, as in "
                f"sigma2 = \"sigma1\", and '{other}' is none."
            )
        key, source = Naming(plan.name).name(name), own[other]
        found[name] = Parameter(
            key,
            (1,),
            "derived",
            (),
            (key,),
            source.section,
            derive=itemgetter(source.key),
        )
    return found


def _no_population(resp: str, dpar: str) -> Population:
    """Return an empty population-level term, since under a non-linear formula thresholds are not centred."""
    return Population(Naming(resp, "" if dpar == MAIN else dpar), ModelMatrix(True, ()), True, np.zeros(0))


def _learn_dpar(plan: PredictorPlan, dpar: Dpar, context: Context, scale: Scale, y: Floats) -> Predictor:
    offset = Offset(Offset.variables(plan.special.get(Offset, []))).encode(context.frame)
    prior, guess, spread = scale.intercept(dpar, context.family.link(dpar.name), float(np.mean(offset)))
    with np.errstate(all="ignore"):
        linked = context.family.on_link_scale(y) if dpar.name == MAIN and y.ndim == 1 else None
    working = None if linked is None else np.where(np.isfinite(linked), linked - offset, guess)
    naming = replace(context.naming, dpar="" if dpar.name == MAIN else dpar.name)
    context = replace(
        context, naming=naming, guess=guess, spread=spread, working=working, response=y if y.ndim == 1 else None
    )
    return _learn_predictor(plan, context, prior if dpar.has_intercept else None)


def _learn_predictor(plan: PredictorPlan, context: Context, intercept_prior: str | None) -> Predictor:
    population = learn_population(plan.population, context, plan.is_centered, intercept_prior)
    context = replace(context, population=population)
    special = tuple(kind.learn(terms, context) for kind, terms in plan.special.items())
    return Predictor(plan, context, population, special)
