"""Integrates out the missing values behind `mi(x)`, where `x` and the responses that it predicts are Gaussian.

A missing `x` is its placeholder plus a shift. That shift moves the row's errors along one direction `J`: by 1 for `x`
itself, and by minus its slope for each response that it predicts. Integrating over it turns the row's precision `W`
into `W - W J J' W / (J' W J)`, which is a normal form again, for the predictors of all those responses together.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.design.correlated import Correlated
from phyloformula.design.design import Design
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.design.normal_form import NormalForm
from phyloformula.design.response import Response
from phyloformula.formula.spec import MAIN
from phyloformula.gaussian.row_matrices import block_diagonal
from phyloformula.ops import Array, Floats
from phyloformula.priors.parameter import Naming
from phyloformula.priors.simulate import starting_values
from phyloformula.terms.imputation import Imputation, imputed_index, imputed_variable
from phyloformula.terms.products import Products


class GapIntegral(NamedTuple):
    """The integral over one variable's shift, for each pattern of rows."""

    is_missing: np.ndarray  # (patterns,)
    direction: Array  # J: (*draws, patterns or 1, responses)
    pull: Array  # W J
    precision: Array  # J' W J where the variable is missing, and else 1


@dataclass(frozen=True)
class MissingPredictors(Likelihood):
    """Several likelihoods of the same rows as one. Only the sampler sees it: results have the drawn values."""

    parts: tuple[Likelihood, ...]
    imputations: tuple[Imputation, ...]
    readers: dict[Naming, tuple[Products, Any]]  # each predictor's terms with mi(), and their encoded rows

    def outcome(self, state: State) -> Array:
        return ops.stack([response.outcome(state.observed[response.name], state.values) for response in self.responses])

    def _directions(self, state: State) -> Iterator[list[Array]]:
        for imputation in self.imputations:
            direction = []
            for response in self.responses:
                slope = 0.0
                if reader := self.readers.get(response.predictors[MAIN].naming):
                    term, encoded = reader
                    slope = term.slope(encoded, state.values, imputation)
                direction.append(np.array([float(response.imputation is imputation)]) - slope)
            yield direction

    def _integrate(self, state: State) -> tuple[NormalForm, list[GapIntegral]]:
        rows, directions = len(self.imputations[0].y), list(self._directions(state))
        forms: list[Any] = [part.normal_form(state) for part in self.parts]
        is_missing = np.isnan([imputation.y for imputation in self.imputations]).T
        matrices = block_diagonal([form.matrices(rows) for form in forms])
        if all(ops.is_single(slope) for direction in directions for slope in direction):
            matrices, examples = matrices.split(is_missing)
            is_missing = is_missing[examples]
        else:
            matrices = matrices.in_row_order()
        table, steps = matrices.table, []
        for direction, missing in zip(map(ops.stack, directions), is_missing.T, strict=True):
            pull = (table * direction[..., None, :]).sum(axis=-1)
            precision = ops.where(missing, (pull * direction).sum(axis=-1), 1.0)
            table = table - (pull * (missing * 1.0 / precision)[..., None])[..., None] * pull[..., None, :]
            steps.append(GapIntegral(missing, direction, pull, precision))
        target = {naming: target for form in forms for naming, target in form.target.items()}
        return NormalForm.from_matrices(target, matrices._replace(table=table)), steps

    def normal_form(self, state: State) -> NormalForm:
        return self._integrate(state)[0]

    def pointwise(self, y: Array, state: State) -> Array:
        form, steps = self._integrate(state)
        at_targets, matrices = state._replace(linear={**state.linear, **form.target}), form.matrices(0)
        peaks = sum(part.pointwise(part.outcome(at_targets), at_targets) for part in self.parts)
        volume = sum(step.is_missing * np.log(2 * np.pi) - ops.log(step.precision) for step in steps)
        return peaks + (matrices.of_rows(volume) - matrices.quadratic(form.errors(state.linear))) / 2

    def fill_gaps(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Draw the shifts in the reverse order of their elimination, and then the responses' other gaps."""
        form, steps = self._integrate(state)
        errors, patterns, filled = form.errors(state.linear), form.matrices(0).patterns, {}
        for imputation, step in zip(self.imputations[::-1], steps[::-1], strict=True):
            precision, pull = step.precision[..., patterns], step.pull[..., patterns, :]
            shift = rng.standard_normal((*draws, len(patterns))) * np.sqrt(precision) - (pull * errors).sum(axis=-1)
            shift *= step.is_missing[patterns] / precision
            errors = errors + shift[..., None] * step.direction
            filled[imputation.key] = imputation.placeholder + shift[..., imputation.rows]
        values = {**state.values, **filled}
        moved = {
            naming: state.linear[naming] + term.contribute(encoded, values) - term.contribute(encoded, state.values)
            for naming, (term, encoded) in self.readers.items()
        }
        state = State(state.observed, {**state.linear, **moved}, values)
        others = [part.fill_gaps(state, draws, rng).reshape(*draws, len(patterns), -1) for part in self.parts]
        return np.where(self.is_missing(state), np.concatenate(others, axis=-1), self.outcome(state))


def join_missing_predictors(design: Design) -> tuple[tuple[Likelihood, ...], list[Imputation]]:
    """Return the likelihoods, with those joined that share missing predictors, and the imputations that this spares."""
    predictors = dict.fromkeys(latent for latent in design.latents.values() if isinstance(latent, Imputation))
    candidates = [imputation for imputation in predictors if len(imputation.rows) and imputation.error is None]
    if not candidates:
        return design.likelihoods, []
    state = design.state(design.rows, starting_values(design.parameters, design.priors))
    gaussian = [one.name for part in design.likelihoods if _can_join(part, state) for one in part.responses]
    chosen: list[Imputation] = []
    for imputation in candidates:
        if _is_gaussian_in(design, [*chosen, imputation], gaussian):
            chosen.append(imputation)
    likelihoods = list(design.likelihoods)
    for imputation in chosen:
        names = {response.name for response in _involved(design, imputation)}
        parts = [part for part in likelihoods if names & {response.name for response in part.responses}]
        likelihoods = [part for part in likelihoods if not any(part is joined for joined in parts)]
        likelihoods.append(_joined(design, parts, imputation))
    return tuple(likelihoods), chosen


def _can_join(likelihood: Likelihood, state: State) -> bool:
    return (
        type(likelihood) in (Likelihood, Correlated)
        and all(MAIN in response.predictors and response.plan.subset is None for response in likelihood.responses)
        and not any("weights" in state.observed[response.name].data for response in likelihood.responses)
        and likelihood.normal_form(state) is not None
    )


def _involved(design: Design, imputation: Imputation) -> list[Response]:
    """Return the response with these missing values, and those that it predicts."""
    return [
        response
        for response in design.responses
        if response.imputation is imputation or imputation.variable in response.plan.imputed_predictors
    ]


def _is_gaussian_in(design: Design, imputations: Sequence[Imputation], gaussian: list[str]) -> bool:
    """Tell whether all errors are jointly affine in these missing values, as they are in all but the last."""
    last = imputations[-1]
    for response in _involved(design, last):
        calls = [call for call in response.plan.calls("mi") if imputed_variable(call) == last.variable]
        if response.name not in gaussian or any(map(imputed_index, calls)):
            return False
        if response.imputation is last and not response.family.is_linear_normal:
            return False
        for name, predictor in response.predictors.items():
            degrees = [term.degree(imputations) for term in predictor.special if isinstance(term, Products)]
            if max(degrees, default=0) > (1 if name == MAIN else 0):
                return False
    return True


def _joined(design: Design, likelihoods: list[Likelihood], imputation: Imputation) -> MissingPredictors:
    earlier = [part for part in likelihoods if isinstance(part, MissingPredictors)]
    parts = [own for part in likelihoods for own in (part.parts if isinstance(part, MissingPredictors) else [part])]
    responses = [response for part in parts for response in part.responses]
    readers = {
        predictor.naming: (term, encoded)
        for predictor in (response.predictors[MAIN] for response in responses)
        for term, encoded in zip(predictor.terms, design.rows.terms[predictor.naming], strict=True)
        if isinstance(term, Products)
    }
    imputations = (*(own for part in earlier for own in part.imputations), imputation)
    return MissingPredictors(tuple(responses), tuple(parts), imputations, readers)
