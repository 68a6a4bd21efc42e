"""Learns what a model does not observe: the true values behind `mi()` and `me()`."""

from collections.abc import Sequence

import numpy as np

from phyloformula.columns.frame import Frame
from phyloformula.design.learning import learn_family
from phyloformula.design.likelihood import COUPLINGS
from phyloformula.design.plan import ResponsePlan
from phyloformula.design.response import encode_response
from phyloformula.families.base import Family
from phyloformula.priors.parameter import Naming
from phyloformula.rlang.nodes import Call, Node
from phyloformula.terms.base import KINDS
from phyloformula.terms.imputation import Imputation, imputed_variable, subset_rows
from phyloformula.terms.latent import Latent
from phyloformula.terms.measurement import learn_measured


def learn_latents(
    plans: Sequence[ResponsePlan], frame: Frame, has_rescor: bool, has_mecor: bool
) -> tuple[dict[str, Imputation], dict[Node, Latent]]:
    """Return the imputations by response, and what each `me()` and `mi()` term stands for."""
    used = {term: imputed_variable(term) for plan in plans for term in plan.calls("mi")}
    imputations = {
        plan.name: _learn_imputation(plan, frame, has_rescor, plan.spec.variable in used.values())
        for plan in plans
        if plan.missing is not None
    }
    by_variable = {imputation.variable: imputation for imputation in imputations.values()}
    for plan in plans:
        for term in plan.calls("mi"):
            _require_model(term, used[term], used[term] in by_variable, plan)
    measured = learn_measured([term for plan in plans for term in plan.calls("me")], frame, has_mecor)
    return imputations, {**{term: by_variable[variable] for term, variable in used.items()}, **measured}


def _require_model(term: Call, variable: Node, has_model: bool, plan: ResponsePlan) -> None:
    if variable == plan.spec.variable:
        raise term.error(f"{variable} is on both sides of the formula. Remove it from the right.")
    if not has_model:
        family = "" if plan.family.name == "gaussian" else ", family = gaussian"
        raise term.error(f"{term} needs a model for {variable}. Add one, such as `bf({variable} | mi() ~ 1{family})`.")


def _learn_imputation(plan: ResponsePlan, frame: Frame, has_rescor: bool, is_predictor: bool) -> Imputation:
    assert plan.missing is not None
    frame, variable, error = frame.take(subset_rows(plan.subset, frame)), plan.spec.variable, plan.missing.error
    family = learn_family(plan, frame)
    y = encode_response(plan, family, frame)
    if y.ndim > 1:
        raise variable.error(f"{variable} has {y.shape[1]} columns, but one is needed here. Give each on its own.")
    couples_rows = bool(plan.calls(*(name for name, kind in KINDS.items() if kind in COUPLINGS)))
    is_read = is_predictor or couples_rows
    can_simulate = type(family).simulate is not Family.simulate
    if "mi" not in family.additions and (is_read or error is not None or not can_simulate):
        _refuse_discrete(plan, is_predictor)
    truncation = next((addition.arguments for addition in plan.additions if addition.name == "trunc"), {})
    is_normal = family.has_residuals and all(dpar.name != "nu" for dpar in family.dpars)
    is_plain = all(addition.name in ("mi", "se") for addition in plan.additions)
    is_absorbed = error is not None and is_normal and is_plain and not (is_read or has_rescor)
    return Imputation(
        Naming(plan.name),
        variable,
        error,
        plan.index,
        plan.subset,
        frame,
        y,
        placeholder=0.0 if "trials" in family.required_additions else float(np.nanquantile(y, 0.5, method="lower")),
        support=family.support,
        truncation=truncation,
        is_absorbed=is_absorbed,
        is_integrated=can_simulate and not is_read and (error is None or is_absorbed),
        is_read=is_read or has_rescor,
    )


def _refuse_discrete(plan: ResponsePlan, is_predictor: bool) -> None:
    """Refuse a use of mi() in which the values would be parameters, for a family whose values cannot be."""
    assert plan.missing is not None
    variable, name = plan.spec.variable, plan.family.name
    if is_predictor:
        raise variable.error(
            f"mi({variable}) needs a continuous family for {variable}, and {name} is none. Correlate the responses' "
            "effects in its place, as in (1|p|g), or fit a list of imputed data sets."
        )
    if plan.missing.error is not None:
        raise plan.missing.error.error(f"The family {name} cannot have a measurement error. Write mi() without one.")
    raise variable.error(f"The family {name} cannot impute {variable} in this model. Remove mi(), to drop those rows.")
