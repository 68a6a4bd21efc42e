"""Each row's density given the other rows, with the effects of a Gaussian model integrated out exactly."""

from dataclasses import dataclass, replace

import numpy as np

from phyloformula.comparison import small_matrices as small
from phyloformula.comparison.downdating import Downdating
from phyloformula.comparison.held_out import holding_out, to_frame_rows
from phyloformula.design.design import Design
from phyloformula.design.likelihood import Likelihood, NormalForm, State
from phyloformula.gaussian.observed_tree import leave_one_out
from phyloformula.gaussian.process import TreeProcess
from phyloformula.latent.error_effects import with_error_effects
from phyloformula.latent.field import Field
from phyloformula.latent.planning import plan_fields
from phyloformula.ops import Array, Floats
from phyloformula.terms.groups import Block


@dataclass(frozen=True)
class ExactIntegral:
    """A field that is integrated out exactly. After a refit, it is conditioned only on the `training` rows."""

    field: Field
    fitted: list[Likelihood]  # all that the field enters
    likelihoods: list[Likelihood]  # those whose rows are left out
    size: int  # the rows of the frame
    training: np.ndarray | None

    @property
    def blocks(self) -> list[Block]:
        return self.field.blocks

    def log_density(self, state: State) -> Floats:
        """Return a column for each row of the frame. `state` must lack the field's effects."""
        forms = [_form(likelihood, state) for likelihood in self.likelihoods]
        at_targets = state._replace(linear={**state.linear, **{k: v for form in forms for k, v in form.target.items()}})
        peaks = [
            self._spread(
                likelihood.pointwise(likelihood.outcome(state), at_targets), likelihood.responses[0].name, state
            )
            for likelihood in self.likelihoods
        ]
        if len(forms[0].target) == 1 and (tree := self.field.along_tree(state.values)):
            return small.total(peaks) + self._along_tree(*tree, state, forms[0])
        downdating = Downdating(self.field, state, self.size, is_held_out=self.training is not None)
        return small.total(peaks) + downdating.log_density(forms)

    def _spread(self, array: Array, response: str, state: State) -> Array:
        return to_frame_rows(array, state.observed[response].positions, self.size)

    def _along_tree(self, process: TreeProcess, loading: Floats, state: State, form: NormalForm) -> Floats:
        (naming,) = self.field.sizes
        weight, residual = form.precision[naming, naming], form.target[naming] - state.linear[naming]
        seen = weight if self.training is None else weight * self.training[state.observed[naming.resp].positions]
        mean, variance = leave_one_out(process, loading, np.atleast_1d(seen), residual)
        widening = 1 + weight * loading**2 * variance
        density = np.log(widening) + weight * (residual - loading * mean) ** 2 / widening
        return self._spread(-density / 2, naming.resp, state)


def _form(likelihood: Likelihood, state: State) -> NormalForm:
    form = likelihood.normal_form(state)
    assert form is not None
    return form


def exact_integrals(design: Design, wanted: list[Likelihood], training: np.ndarray | None) -> list[ExactIntegral]:
    """Return an integral for each field that can be integrated out exactly."""
    # Draws from other software lack the scales that Student effects are normal given.
    rewritten = with_error_effects(replace(design, blocks=tuple(block for block in design.blocks if not block.tails)))
    seen = (
        rewritten
        if training is None
        else holding_out(rewritten, training, [response.name for response in design.responses])
    )
    found = []
    for field in plan_fields(seen):
        if field.role != "integrated":
            continue
        own = [number for number, likelihood in enumerate(seen.likelihoods) if id(likelihood) in map(id, field.exact)]
        left_out = [
            rewritten.likelihoods[number] for number in own if id(design.likelihoods[number]) in map(id, wanted)
        ]
        found.append(
            ExactIntegral(field, [design.likelihoods[number] for number in own], left_out, len(design.frame), training)
        )
    return found
