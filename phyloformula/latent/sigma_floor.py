"""Keeps a modelled sigma from falling so far below the effects that round-off swamps the gradient.

Where each row has an effect of its own, the likelihood levels off as sigma goes to zero, and the heavy tail of its
prior leads chains far down. The floor adds the same negligible share of the effects' variance as a covariance's jitter.
Only sampling sees it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phyloformula import ops
from phyloformula.columns.matrix import INTERCEPT
from phyloformula.covariance.base import JITTER
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.design.normal_form import NormalForm
from phyloformula.design.response import Observed, Response
from phyloformula.formula.spec import MAIN
from phyloformula.latent.related import has_level_for_each_row
from phyloformula.ops import Array
from phyloformula.terms.groups import Block


@dataclass(frozen=True)
class SigmaFloor(Likelihood):
    block: Block

    @classmethod
    def of(cls, response: Response, observed: Observed, blocks: Sequence[Block]) -> "SigmaFloor | None":
        """Return the form for a response with these group effects, if it needs one."""
        family, predictors = response.family, response.predictors
        is_modelled = family.is_linear_normal and set(predictors) == {MAIN, "sigma"} and family.link("sigma") == "log"
        # The effects of several terms could not be drawn afterwards at such a sigma.
        if not is_modelled or response.additions or len(blocks) != 1:
            return None
        (block,) = blocks
        if block.columns != [(predictors[MAIN].naming, INTERCEPT)] or not block.is_tree_shaped:
            return None
        return cls((response,), block) if has_level_for_each_row(block.codes(observed.frame)) else None

    def _floored(self, state: State) -> State:
        sigma = self.responses[0].predictors["sigma"].naming
        floor = 2 * ops.log(state.values[self.block.sd.key]) + np.log(JITTER * self.block.covariance.typical_variance)
        return state._replace(linear={**state.linear, sigma: ops.logaddexp(2 * state.linear[sigma], floor) / 2})

    def pointwise(self, y: Array, state: State) -> Array:
        return super().pointwise(y, self._floored(state))

    def normal_form(self, state: State) -> NormalForm | None:
        return super().normal_form(self._floored(state))
