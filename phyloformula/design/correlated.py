"""`rescor`: normal or Student residuals that are correlated across the responses of one row."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from phyloformula import ops
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.design.missing import ERRORS
from phyloformula.design.normal_form import NormalForm
from phyloformula.design.plan import ResponsePlan
from phyloformula.design.residual_covariance import elliptical_log_density
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.families.additions import StandardError
from phyloformula.families.base import Given
from phyloformula.formula.spec import MAIN
from phyloformula.gaussian.row_matrices import RowMatrices, distinct_rows, invert_parts
from phyloformula.ops import Array, Floats
from phyloformula.priors.parameter import Parameter, Slot, correlation

SECTION = "Residual Correlations"
CURE = "Add set_rescor(FALSE)."
MOST_BY_DEFAULT = 30  # responses with residual correlations, beside a term of low rank


def _row_correlations(plan: ResponsePlan) -> list[str]:
    errors = [addition for addition in plan.additions if isinstance(addition, StandardError) and addition.is_correlated]
    return [term.name for term in plan.calls("fcor")] + ["A correlated se"] * len(errors)


def has_rescor(plans: Sequence[ResponsePlan], choice: bool | None) -> bool:
    """As in brms, residuals are correlated by default when all responses are gaussian, or all student."""
    names = dict.fromkeys(plan.family.name for plan in plans)
    is_possible = len(names) == 1 and plans[0].family.has_residuals
    is_default = is_possible and not any(map(_row_correlations, plans))
    if len(plans) < 2 or not (is_default if choice is None else choice):
        return False
    if (
        choice is None
        and len(plans) > MOST_BY_DEFAULT
        and any("rank" in group.options for plan in plans for own in plan.predictors.values() for group in own.groups)
    ):
        raise PhyloformulaError(
            f"By default, {len(plans)} Gaussian responses have {len(plans) * (len(plans) - 1) // 2:,} residual "
            "correlations, which rank does not reduce. Add set_rescor(FALSE), or set_rescor(TRUE) to keep them. "
            "With one row a species, (1|q|gr(species, rank = 3)) gives residual correlations of low rank."
        )
    if not is_possible:
        raise PhyloformulaError(
            f"Correlated residuals need all responses to be gaussian, or all student, not {listing(names)}. {CURE} "
            "Effects can still be correlated across responses, as in (1|p|g)."
        )
    for plan in plans:
        refused = [addition.name for addition in plan.additions if addition.name not in ("se", "weights", "mi")]
        if plan.subset is not None:
            refused.append("subset")
        refused += _row_correlations(plan)
        if refused:
            raise plan.spec.left.error(f"{refused[0]}() cannot be combined with correlated residuals. {CURE}")
        if "nu" in (*plan.spec.formulas, *plan.spec.fixed):
            raise plan.spec.left.error(f"With correlated residuals, the responses share one estimated nu. {CURE}")
    weights = [[addition.arguments for addition in plan.additions if addition.name == "weights"] for plan in plans]
    if any(own != weights[0] for own in weights):
        raise PhyloformulaError(f"With correlated residuals, each response needs the same weights(). {CURE}")
    return True


def unseen_pairs(likelihoods: Sequence[Likelihood]) -> str:
    """Describe the responses with correlated residuals that no row has together; blank if there are none."""
    for likelihood in likelihoods:
        if not isinstance(likelihood, Correlated):
            continue
        gappy = {own.name: own.imputation for own in likelihood.responses if own.imputation}
        pairs = [
            f"{one} and {other}"
            for one, other in itertools.combinations(gappy, 2)
            if (np.isnan(gappy[one].y) | np.isnan(gappy[other].y)).all()
        ]
        if pairs:
            return (
                f"No row has both {listing(pairs, quote=False)}, so the data say nothing of their residual "
                "correlation. It is the prior's, within what the other correlations allow."
            )
    return ""


def correlate(responses: Sequence[Response]) -> "Correlated":
    if "nu" in responses[0].own:
        own = responses[0].own["nu"]
        shared = replace(own, key="nu", names=("nu",), elements=(replace(own.elements[0], slot=Slot("nu")),))
        responses = [replace(response, own=response.own | {"nu": shared}) for response in responses]
    names = [response.name for response in responses]
    return Correlated(tuple(responses), correlation("Lrescor", Slot("rescor"), "rescor", names, SECTION))


@dataclass(frozen=True)
class Correlated(Likelihood):
    """Responses with correlated residuals, on the outcome's last axis. `Likelihood((response,))` is a margin."""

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

    def _inverse_correlations(self, state: State) -> tuple[RowMatrices, Array]:
        """Return the inverse of the correlations among the responses that each row has, and their log determinant."""
        factor, (masks, patterns) = state.values[self.rescor.key], distinct_rows(~self.is_missing(state))
        table, log_determinants = invert_parts(factor @ factor.mT, masks)
        inverse = RowMatrices(table, patterns)
        return inverse, inverse.of_rows(log_determinants)

    def outcome(self, state: State) -> Array:
        return ops.stack([response.outcome(state.observed[response.name], state.values) for response in self.responses])

    def pointwise(self, y: Array, state: State) -> Array:
        givens, is_seen = self._givens(state), ~self.is_missing(state)
        inverse, log_determinant = self._inverse_correlations(state)
        # Complete responses keep their single values, which saves a pass over the rows.
        counts = [1.0 if column.all() else column.astype(float) for column in is_seen.T]
        log_scale = sum(given.log("sigma") * count for given, count in zip(givens, counts, strict=True))
        log_determinant = log_determinant + 2 * log_scale
        distance = inverse.quadratic(_standardised(y, givens))
        return elliptical_log_density(distance, log_determinant, sum(counts), givens[0].get("nu")) * _weights(givens)

    def log_lik(self, state: State) -> Floats:
        observed = [state.observed[response.name] for response in self.responses]
        y = ops.stack([rows.y for rows in observed])
        errors = ops.stack([rows.data.get(ERRORS, np.zeros(len(y))) for rows in observed])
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
                + response.carry_forward(state.observed[response.name], given["sigma"] * noise[..., i], state.values)
                for i, (response, given) in enumerate(zip(self.responses, givens, strict=True))
            ]
        )

    def fill_gaps(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Draw residuals given the observed ones, by Matheron's rule: unconditional draws plus a regression on their
        errors.
        """
        givens, factor = self._givens(state), state.values[self.rescor.key]
        inverse, _ = self._inverse_correlations(state)
        known, is_seen = _standardised(self.outcome(state), givens), ~self.is_missing(state)
        free = rng.standard_normal((*draws, *is_seen.shape)) @ factor.mT
        if (nu := givens[0].get("nu")) is not None:
            squares = rng.chisquare(nu + is_seen.sum(axis=1), free.shape[:-1])
            free *= np.sqrt((nu + inverse.quadratic(known)) / squares)[..., None]
        residuals = free + inverse.times(known - free) @ (factor @ factor.mT)
        return ops.stack([given["mu"] + given["sigma"] * residuals[..., i] for i, given in enumerate(givens)])

    def normal_form(self, state: State) -> NormalForm | None:
        # Where a non-linear mean has slope 0, no target for its parameters carries its residual to the others.
        if any(
            MAIN not in response.predictors or Likelihood((response,)).normal_form(state) is None
            for response in self.responses
        ):
            return None
        givens = self._givens(state)
        targets = {
            response.predictors[MAIN].naming: response.outcome(state.observed[response.name], state.values)
            for response in self.responses
        }
        precision = self._inverse_correlations(state)[0].scaled([1 / given["sigma"] for given in givens])
        form = NormalForm.from_matrices(targets, precision)
        return form.weighted(givens[0]["weights"]) if "weights" in givens[0] else form


def _standardised(y: Array, givens: list[Given]) -> Array:
    return ops.stack([(y[..., i] - given["mu"]) * (1 / given["sigma"]) for i, given in enumerate(givens)])


def _weights(givens: list[Given]) -> Array:
    return givens[0].linear.get("weights", 1.0)
