"""`rescor`: normal or Student residuals that are correlated across the responses of one row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from phyloformula import ops
from phyloformula.design.likelihood import Likelihood, NormalForm, State
from phyloformula.design.missing import ERRORS
from phyloformula.design.plan import ResponsePlan
from phyloformula.design.residual_covariance import elliptical_log_density
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.families.base import Given
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Array, Floats
from phyloformula.priors.parameter import Parameter, Slot, correlation

SECTION = "Residual Correlations"
CURE = "Add set_rescor(FALSE)."


def has_rescor(plans: Sequence[ResponsePlan], choice: bool | None) -> bool:
    """As in brms, residuals are correlated by default when all responses are gaussian, or all student."""
    names = dict.fromkeys(plan.family.name for plan in plans)
    is_possible = len(names) == 1 and plans[0].family.has_residuals
    is_default = is_possible and not any(plan.calls("fcor") for plan in plans)
    if len(plans) < 2 or not (is_default if choice is None else choice):
        return False
    if not is_possible:
        raise PhyloformulaError(
            f"Correlated residuals need all responses to be gaussian, or all student, not {listing(names)}. {CURE} "
            "Effects can still be correlated across responses, as in (1|p|g)."
        )
    for plan in plans:
        refused = [each.name for each in plan.additions if each.name not in ("se", "weights", "mi")]
        refused += ["subset"] * (plan.subset is not None) + [term.name for term in plan.calls("fcor")]
        if refused:
            raise plan.spec.left.error(f"{refused[0]}() cannot be combined with correlated residuals. {CURE}")
        if "nu" in (*plan.spec.formulas, *plan.spec.fixed):
            raise plan.spec.left.error(f"With correlated residuals, the responses share one estimated nu. {CURE}")
    weights = [[each.arguments for each in plan.additions if each.name == "weights"] for plan in plans]
    if any(each != weights[0] for each in weights):
        raise PhyloformulaError(f"With correlated residuals, each response needs the same weights(). {CURE}")
    return True


def correlate(responses: Sequence[Response]) -> "Correlated":
    if "nu" in responses[0].own:
        own = responses[0].own["nu"]
        shared = replace(own, key="nu", names=("nu",), elements=(replace(own.elements[0], slot=Slot("nu")),))
        responses = [replace(each, own=each.own | {"nu": shared}) for each in responses]
    names = [each.name for each in responses]
    return Correlated(tuple(responses), correlation("Lrescor", Slot("rescor"), "rescor", names, SECTION))


@dataclass(frozen=True)
class Correlated(Likelihood):
    """Its outcome has a last axis for the responses. `Likelihood((response,))` is one response's margin."""

    rescor: Parameter

    @property
    def parameters(self) -> list[Parameter]:
        return [self.rescor]

    def _givens(self, state: State) -> list[Given]:
        """Return each response's parameters, with any known standard error added to its sigma."""
        found = []
        for response in self.responses:
            given = response.given(state.observed[response.name], state.linear, state.values)
            for addition in reversed(response.additions):
                given = addition.adjust(given)
            found.append(given)
        return found

    def _inverse_factor(self, state: State) -> Array:
        """Invert the Cholesky factor by forward substitution."""
        factor, identity = state.values[self.rescor.key], np.eye(len(self.responses))
        rows: list[Array] = []
        for i, unit in enumerate(identity):
            rows.append((unit - sum(factor[..., i, j, None] * rows[j] for j in range(i))) / factor[..., i, i, None])
        return ops.stack(rows, axis=-2)

    def outcome(self, state: State) -> Array:
        return ops.stack([each.outcome(state.observed[each.name], state.values) for each in self.responses])

    def pointwise(self, y: Array, state: State) -> Array:
        givens, inverse, size = self._givens(state), self._inverse_factor(state), len(self.responses)
        scaled = [(y[..., i] - given["mu"]) * (1 / given["sigma"]) for i, given in enumerate(givens)]
        distance = sum(ops.square(sum(inverse[..., i, j, None] * scaled[j] for j in range(i + 1))) for i in range(size))
        log_scale = sum(given.log("sigma") - ops.log(inverse[..., i, i, None]) for i, given in enumerate(givens))
        return elliptical_log_density(distance, 2 * log_scale, size, givens[0].get("nu")) * _weights(givens)

    def log_lik(self, state: State) -> Floats:
        observed = [state.observed[each.name] for each in self.responses]
        y = ops.stack([each.y for each in observed])
        errors = ops.stack([each.data.get(ERRORS, np.zeros(len(y))) for each in observed])
        if not errors.any():
            return self.pointwise(y, state)
        givens, factor = self._givens(state), state.values[self.rescor.key]
        if "nu" in givens[0] or "weights" in givens[0]:
            raise PhyloformulaError(
                "With mi(se), correlated residuals have a joint log-likelihood only if they are gaussian and "
                "unweighted. Pick one response with resp=."
            )
        scaled = ops.stack([given["sigma"] for given in givens])[..., None] * factor[..., None, :, :]
        root = np.linalg.cholesky(scaled @ scaled.mT + errors[..., None] ** 2 * np.eye(len(givens)))
        white = np.linalg.solve(root, (y - ops.stack([given["mu"] for given in givens]))[..., None])[..., 0]
        return -(white**2 / 2 + np.log(np.diagonal(root, 0, -2, -1) * np.sqrt(2 * np.pi))).sum(axis=-1)

    def simulate(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        givens = self._givens(state)
        shape = (*draws, len(state.observed[self.responses[0].name].frame))
        noise = rng.standard_normal((*shape, len(givens))) @ state.values[self.rescor.key].mT
        if (nu := givens[0].get("nu")) is not None:
            noise *= np.sqrt(nu / rng.chisquare(nu, shape))[..., None]
        return ops.stack(
            [
                given["mu"]
                + each.carry_forward(state.observed[each.name], given["sigma"] * noise[..., i], state.values)
                for i, (each, given) in enumerate(zip(self.responses, givens, strict=True))
            ]
        )

    def normal_form(self, state: State) -> NormalForm | None:
        # Where a non-linear mean has slope 0, no target for its parameters carries its residual to the others.
        if any(
            MAIN not in each.predictors or Likelihood((each,)).normal_form(state) is None for each in self.responses
        ):
            return None
        givens, inverse = self._givens(state), self._inverse_factor(state)
        precision, scales = inverse.mT @ inverse, [1 / given["sigma"] for given in givens]
        return self.in_predictors(
            state,
            [each.outcome(state.observed[each.name], state.values) for each in self.responses],
            [
                [precision[..., i, j, None] * left * right * _weights(givens) for j, right in enumerate(scales)]
                for i, left in enumerate(scales)
            ],
        )


def _weights(givens: list[Given]) -> Array:
    return givens[0].linear.get("weights", 1.0)
