"""`y | mi()` and `y | mi(se)`: responses with missing values or known errors, and the latent predictors of a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.families.additions import Addition, one_column, register
from phyloformula.families.base import Given
from phyloformula.ops import Array, Floats
from phyloformula.priors.parameter import Naming
from phyloformula.rlang.nodes import Call, Node
from phyloformula.terms.imputation import Imputation, imputed_variable, read_errors, subset_rows
from phyloformula.terms.latent import Latent
from phyloformula.terms.measurement import learn_measured

if TYPE_CHECKING:
    from phyloformula.design.plan import ResponsePlan

ERRORS = "measurement_error"


@register
class Missing(Addition):
    """Leaves the distribution as it is: that is the true values', which an `Imputation` supplies."""

    name, signature, order = "mi", ("sdy",), 2
    required, columns, is_needed_to_predict = 0, (), False

    @property
    def error(self) -> Node | None:
        node = self.arguments.get("sdy")
        return None if node is None or node.text in ("NA", "NULL") else node

    def read(self, frame: Frame, y: Floats | None) -> dict[str, Floats]:
        assert y is not None
        return {ERRORS: read_errors(self.error, frame, y)}


class AbsorbedError(Missing):
    """A normal true value and its normal error add up to a normal measurement. Predictions are of the true value."""

    def _measured(self, given: Given) -> Given:
        return given.with_value("sigma", ops.sqrt(ops.square(given["sigma"]) + given[ERRORS] ** 2))

    def log_density(self, y: Array, given: Given) -> Array:
        return self.inner.log_density(y, self._measured(given))

    def normal_form(self, y: Array, given: Given) -> tuple[Array, Array] | None:
        return self.inner.normal_form(y, self._measured(given))


def learn_latents(
    plans: Sequence["ResponsePlan"], frame: Frame, is_coupled: Sequence[bool], has_mecor: bool
) -> tuple[dict[str, Imputation], dict[Node, Latent]]:
    """Return the imputations by response, and what each `me()` and `mi()` term stands for.

    `is_coupled` tells for each response whether its residuals are correlated, among themselves or with others'.
    """
    used = {term: imputed_variable(term) for plan in plans for term in plan.calls("mi")}
    imputations = {
        plan.name: _learn_imputation(plan, frame, coupled or plan.spec.variable in used.values())
        for plan, coupled in zip(plans, is_coupled, strict=True)
        if plan.missing is not None
    }
    by_variable = {each.variable: each for each in imputations.values()}
    for plan in plans:
        for term in plan.calls("mi"):
            _require_model(term, used[term], used[term] in by_variable, plan)
    measured = learn_measured([term for plan in plans for term in plan.calls("me")], frame, has_mecor)
    return imputations, {**{term: by_variable[variable] for term, variable in used.items()}, **measured}


def _require_model(term: Call, variable: Node, has_model: bool, plan: "ResponsePlan") -> None:
    if variable == plan.spec.variable:
        raise term.error(f"{variable} is on both sides of the formula. Remove it from the right.")
    if not has_model:
        family = "" if plan.family.name == "gaussian" else ", family = gaussian"
        raise term.error(f"{term} needs a model for {variable}. Add one, such as `bf({variable} | mi() ~ 1{family})`.")


def _learn_imputation(plan: "ResponsePlan", frame: Frame, is_needed: bool) -> Imputation:
    assert plan.missing is not None
    frame, variable, family = frame.take(subset_rows(plan.subset, frame)), plan.spec.variable, plan.family
    if np.isnan(one_column(variable, frame)).all():
        raise variable.error(f"{variable} is missing in every row, so there is nothing to impute it from.")
    truncation = next((each.arguments for each in plan.additions if each.name == "trunc"), {})
    is_normal = family.has_residuals and all(dpar.name != "nu" for dpar in family.dpars)
    is_plain = all(addition.name in ("mi", "se") for addition in plan.additions)
    is_absorbed = plan.missing.error is not None and is_normal and is_plain and not is_needed
    nodes = variable, plan.missing.error, plan.index, plan.subset
    return Imputation(Naming(plan.name), *nodes, frame, family.support, truncation, is_absorbed, is_needed)
