"""Samples heavy-tailed rows as normal ones, each with a weight of its own (a scale mixture; Andrews & Mallows 1974).

Where group effects can stand in for the residuals, the data cannot tell which rows lie in the tails, and no fixed site
suits a row both in the middle and far out. Given the weights all rows are Gaussian, and the effects are transported
exactly. Only sampling sees this form.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from phyloformula import ops
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.design.normal_form import NormalForm
from phyloformula.design.response import Observed, Response
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Array
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.terms.groups import Block


@dataclass(frozen=True)
class ScaleMixture(Likelihood):
    """Normal rows with the precisions `weights / sigma^2`. Each weight is a function of a normal score."""

    is_augmented = True

    size: int

    @classmethod
    def of(cls, response: Response, observed: Observed, blocks: Sequence[Block]) -> "ScaleMixture | None":
        """Return the form for a response with these group effects, if it is the faster."""
        # Only the passes along a tree follow each row's precision cheaply.
        on_trees = [block for block in blocks if block.is_tree_shaped and block.covariance.is_stepwise]
        effects = sum(block.effect_count for block in on_trees)
        is_suited = response.family.is_scale_mixture and not response.additions and effects >= len(observed.frame)
        return cls((response,), len(observed.frame)) if is_suited else None

    @property
    def parameters(self) -> list[Parameter]:
        return [Parameter(Naming(self.responses[0].name).name("weight_scores"), (self.size,), "noise")]

    @property
    def _mean(self) -> Naming:
        return self.responses[0].predictors[MAIN].naming

    def _log_precisions(self, state: State) -> tuple[Array, Array]:
        """Also return the log density of the scores."""
        (response,), (scores,) = self.responses, self.parameters
        given = response.given(state.observed[response.name], state.linear, state.values)
        log_weights, log_density = response.family.mixing_weights(state.values[scores.key], given)
        return log_weights - 2 * given.log("sigma"), log_density

    def pointwise(self, y: Array, state: State) -> Array:
        log_precisions, log_density = self._log_precisions(state)
        squares = ops.exp(log_precisions) * ops.square(y - state.linear[self._mean])
        # As with a field's noise, the scores' density is times the root of 2 pi. That cancels the normal's constant.
        return log_density + (log_precisions - squares) / 2

    def normal_form(self, state: State) -> NormalForm:
        precisions = ops.exp(self._log_precisions(state)[0])
        return NormalForm({self._mean: self.outcome(state)}, {(self._mean, self._mean): precisions})
