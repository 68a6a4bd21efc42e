"""Each row's density given the other rows, with the effects of a Gaussian model integrated out exactly."""

from dataclasses import dataclass, replace

import numpy as np

from phyloformula.comparison import small_matrices as small
from phyloformula.comparison.cavity import row_densities
from phyloformula.comparison.held_out import HeldOut, at_rows, to_frame_rows
from phyloformula.design.design import Design
from phyloformula.design.likelihood import Likelihood, NormalForm, State
from phyloformula.gaussian import passes
from phyloformula.latent.planning import plan_fields
from phyloformula.latent.tree_field import TreeField as Field
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block


@dataclass(frozen=True)
class Exact:
    """A field, and those of its likelihoods whose rows are left out. `training` marks the rows that a refit saw."""

    field: Field
    likelihoods: list[Likelihood]
    size: int  # the rows of the frame
    training: np.ndarray | None

    @property
    def blocks(self) -> list[Block]:
        return self.field.blocks

    def log_density(self, state: State) -> Floats:
        """`state` lacks the field's effects. The result has a column for each row of the frame."""
        forms = [_form(each, state) for each in self.likelihoods]
        at_targets = state._replace(linear={**state.linear, **{k: v for form in forms for k, v in form.target.items()}})
        peaks = [
            self._spread(each.pointwise(each.outcome(state), at_targets), each.responses[0].name, state)
            for each in self.likelihoods
        ]
        is_scalar = len(self.field.slots) == len(forms[0].target) == 1 and self.field.basis is None
        return small.total(peaks) + (self._scalar if is_scalar else self._from_moments)(state, forms)

    def _spread(self, array: Array, response: str, state: State) -> Array:
        return to_frame_rows(array, state.observed[response].positions, self.size)

    def _scalar(self, state: State, forms: list[NormalForm]) -> Floats:
        ((naming, (places, _, matrix)),) = self.field.attachments.items()
        weight, residual = forms[0].precision[naming, naming], forms[0].target[naming] - state.linear[naming]
        is_seen = 1 if self.training is None else self.training[state.observed[naming.resp].positions]
        tree = self.field.prior(state.values).scalar()[:3]
        return self._spread(row_densities(tree, places, matrix[:, 0], is_seen, weight, residual), naming.resp, state)

    def _from_moments(self, state: State, forms: list[NormalForm]) -> Floats:
        """With the row's precision `L L'` and its predictors' covariance `S`, removing it leaves `I - L' S L`."""
        namings = [naming for form in forms for naming in form.target]
        means, covariance = self._predictor_moments(state, namings)
        targets = {naming: target for form in forms for naming, target in form.target.items()}
        precisions = {pair: weight for form in forms for pair, weight in form.precision.items()}
        root = small.cholesky(
            [[self._spread(precisions.get((one, other), 0.0), one.resp, state) for other in namings] for one in namings]
        )
        gaps = [self._spread(targets[each] - state.linear[each], each.resp, state) for each in namings]
        errors = small.times_transposed(root, [gap - mean for gap, mean in zip(gaps, means, strict=True)])
        half = [small.times_transposed(root, row) for row in covariance]
        seen = [small.times_transposed(root, list(column)) for column in zip(*half, strict=True)]
        sign = -1 if self.training is None else 1
        left = small.cholesky([[(i == j) + sign * entry for j, entry in enumerate(row)] for i, row in enumerate(seen)])
        return -sign * small.log_determinant(left) - small.total([each**2 for each in small.solve(left, errors)]) / 2

    def _predictor_moments(self, state: State, namings: list[Naming]) -> tuple[small.Vector, small.Matrix]:
        """Return the moments of the field's share of each predictor, given all the rows that were fitted."""
        field = self.field
        if self.training is not None:
            field = replace(field, exact=tuple(HeldOut.of(each, self.training, state.observed) for each in field.exact))
        mean, variance = passes.moments(field.conditioned(state, field.no_sites()))
        if field.basis is not None:
            mean = (mean[..., 1:, 0] @ field.basis.T)[..., None]
            variance = (variance[..., 1:, 0, 0] @ field.basis.T**2)[..., None, None]
        places = np.zeros(self.size, np.int64)
        loadings: dict[Naming, list[tuple[int, Floats]]] = {naming: [] for naming in namings}
        for naming, (own, slots, matrix) in field.attachments.items():
            places[state.observed[naming.resp].positions] = own
            loadings[naming] = list(zip(slots, self._spread(matrix.T, naming.resp, state), strict=True))
        return [small.total([c * at_rows(mean[..., i], places) for i, c in loadings[each]]) for each in namings], [
            [
                small.total(
                    [c * d * at_rows(variance[..., i, j], places) for i, c in loadings[one] for j, d in loadings[other]]
                )
                for other in namings
            ]
            for one in namings
        ]


def _form(likelihood: Likelihood, state: State) -> NormalForm:
    form = likelihood.normal_form(state)
    assert form is not None
    return form


def exact_fields(design: Design, probe: Values, training: np.ndarray | None) -> list[Field]:
    """Return the fields that can be integrated out exactly. `probe` has a few draws."""
    fields = plan_fields(design)
    rotated = [_diagonalised(field, design, probe, training) for field in fields if field.role == "leading"]
    return [field for field in fields if field.role == "integrated"] + list(filter(None, rotated))


def _diagonalised(field: Field, design: Design, probe: Values, training: np.ndarray | None) -> Field | None:
    """A dense matrix is a star tree in one basis, if the rows' precisions only ever change by a common factor."""
    block = field.blocks[0]
    has_rival = any(len(other.levels) >= len(block.levels) for other in design.blocks if other is not block)
    if field.approximated or field.basis is None or len(field.slots) > 1 or block.covariance.parameters or has_rival:
        return None
    ((naming, attachment),) = field.attachments.items()
    state = design.state(design.rows, probe)
    weights = np.atleast_2d(_form(field.exact[0], state).precision[naming, naming] * np.ones(len(attachment.places)))
    shares = weights / weights.sum(axis=1, keepdims=True)
    if not np.allclose(shares, shares[0], rtol=1e-10, atol=0):
        return None
    return field.rotated(
        {naming: shares[0] * (1 if training is None else training[state.observed[naming.resp].positions])}
    )
