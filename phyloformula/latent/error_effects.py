"""Rewrites known correlations among Gaussian rows as one more group term, beside rows that are independent.

The errors of `se(cluster =)`, or the residuals under `fcor()` with a fixed matrix, are split into a part that is each
row's own and a correlated rest. The rest is then integrated out with the group terms, by whichever solver suits.
Only sampling and cross-validation see this form.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.columns.matrix import learn_matrix
from phyloformula.covariance.known_errors import KnownErrors
from phyloformula.covariance.matched import MatchedCovariance
from phyloformula.design.design import Design
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.design.normal_form import NormalForm
from phyloformula.design.response import Response
from phyloformula.design.sampling_errors import CorrelatedErrors
from phyloformula.formula.algebra import Terms
from phyloformula.formula.groups import GroupSpec
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Parameter
from phyloformula.rlang.nodes import Name
from phyloformula.terms.groups import Block, BlockPart, Loading

NAME = "sampling errors"
LARGEST_SPARSE_SET = 200  # rows, beyond which the errors' matrix counts as dense


@dataclass(frozen=True, eq=False)
class ErrorBlock(Block):
    """A level for each row. Its sd is the parameter `sd`, or else `fixed_sd`; it has no parameter of its own."""

    fixed_sd: float | None = None

    @property
    def parameters(self) -> list[Parameter]:
        return []

    def factor(self, values: Values, stratum: int | None = None) -> Array:
        return super().factor(values) if self.fixed_sd is None else np.full((1, 1), self.fixed_sd)

    def codes(self, frame: Frame) -> Indices:
        return np.arange(len(self.levels))

    def encode(self, frames: Mapping[str, Frame]) -> list[Loading]:
        naming, size = self.parts[0].naming, len(self.levels)
        return [Loading(naming, range(1), np.arange(size), np.ones((size, 1)))]


@dataclass(frozen=True)
class OwnErrors(Likelihood):
    """Independent normal rows with the variance `known + sigma^2 * of_sigma`."""

    known: Floats
    of_sigma: Floats

    def _variance(self, state: State) -> Array:
        (response,) = self.responses
        sigma = response.given(state.observed[response.name], state.linear, state.values)["sigma"]
        return self.known + ops.square(sigma) * self.of_sigma

    def pointwise(self, y: Array, state: State) -> Array:
        variance, error = self._variance(state), y - state.linear[self.responses[0].predictors[MAIN].naming]
        return -(ops.square(error) / variance + ops.log(2 * np.pi * variance)) / 2

    def normal_form(self, state: State) -> NormalForm:
        naming = self.responses[0].predictors[MAIN].naming
        return NormalForm({naming: self.outcome(state)}, {(naming, naming): 1 / self._variance(state)})


def with_error_effects(design: Design) -> Design:
    """Return a design with the same posterior. `fcor()` is rewritten only where that is faster."""
    rewritten = [
        _from_errors(likelihood) if isinstance(likelihood, CorrelatedErrors) else _from_residuals(likelihood, design)
        for likelihood in design.likelihoods
    ]
    if not any(rewritten):
        return design
    likelihoods = tuple(new[0] if new else old for new, old in zip(rewritten, design.likelihoods, strict=True))
    return replace(design, likelihoods=likelihoods, blocks=(*design.blocks, *(new[1] for new in rewritten if new)))


def _is_dense(errors: KnownErrors) -> bool:
    return max(map(len, errors.sets)) > LARGEST_SPARSE_SET


def _from_errors(likelihood: CorrelatedErrors) -> tuple[Likelihood, Block]:
    errors, (response,) = likelihood.errors, likelihood.responses
    # A dense matrix is best diagonalised, which needs the rows' variances to change by a common factor.
    share = 0.0 if _is_dense(errors) and not likelihood.addition.fixed else errors.own_share
    rows = OwnErrors(likelihood.responses, share * errors.variances({}) if share else np.zeros(1), np.ones(1))
    return rows, _block(response, errors.without(share), None, 1.0)


def _from_residuals(likelihood: Likelihood, design: Design) -> tuple[Likelihood, Block] | None:
    term, response = likelihood.residual_term, likelihood.responses[0]
    if term is None or not isinstance(term.covariance, MatchedCovariance) or term.covariance.parameters:
        return None
    if not response.family.is_linear_normal or set(response.predictors) != {MAIN} or response.nonlinear.formulas:
        return None
    se = design.rows.observed[response.name].data.get("se")
    has_groups = any(part.naming.resp == response.name for block in design.blocks for part in block.parts)
    is_tree, is_matrix = term.covariance.is_stepwise, term.covariance.source.matrix is not None
    if not (has_groups and is_matrix if is_tree else has_groups or se is not None):
        return None
    errors = KnownErrors.of(term.covariance.dense({})[np.ix_(term.codes, term.codes)])
    if is_tree and _is_dense(errors):
        return None
    share = 0.0 if se is not None and se.all() else errors.own_share
    if not share and (se is None or not se.all()):
        return None
    rows = OwnErrors(likelihood.responses, np.zeros(1) if se is None else se**2, share * errors.variances({}))
    return rows, _block(response, errors.without(share), response.own.get("sigma"), response.fixed.get("sigma"))


def _block(response: Response, errors: KnownErrors, sd: Parameter | None, fixed_sd: float | None) -> ErrorBlock:
    predictor, intercept = response.predictors[MAIN], Terms(True, ())
    key = predictor.naming.name(f"r_{NAME}")
    spec = GroupSpec(Name(key), intercept, ((Name(key),),), False, None)
    part = BlockPart(predictor.naming, learn_matrix(intercept, predictor.context.frame))
    return ErrorBlock(key, NAME, spec, errors, (part,), sd or Parameter(key, (1,)), (), fixed_sd=fixed_sd)
