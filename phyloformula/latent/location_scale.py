"""Effects on Gaussian means that are correlated with effects on their sigmas.

Given the effects on sigma, those on the means are Gaussian, with a width that follows each row's sigma. No fixed
pseudo-observation has that width, so one transport of both leaves a funnel at every tip. Here there are two:

1. All effects are transported together under pseudo-observations `q`, so that the means' rows tell of the correlated
   effects on sigma. Only the latter are kept. The former become auxiliary variables, and are given the density that
   they have under `q`, given the kept ones; it integrates to 1.
2. The effects on the means are transported again, from their exact distribution given those on sigma.

The second noise is exactly standard normal, so the means are in effect integrated out.
"""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from phyloformula import ops
from phyloformula.design.design import add_effects
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.gaussian import passes
from phyloformula.latent.field import Effects, Field, FieldMoments, RowInformation
from phyloformula.latent.pseudo_observations import Sites
from phyloformula.latent.tree_field import TreeField, slots_of
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block

TINY = 1e-300  # a variance that is fixed at 0 explains nothing


@dataclass(frozen=True, eq=False, kw_only=True)
class ConditionalBlock(Block):
    """What is left of some columns of the block `whole`, once they are regressed on its other columns."""

    whole: Block

    @classmethod
    def of(cls, whole: Block, namings: Collection[Naming]) -> "ConditionalBlock":
        parts = tuple(part for part in whole.parts if part.naming in namings)
        return cls(whole.key, whole.name, whole.spec, whole.covariance, parts, whole.sd, whole.cors, whole=whole)

    @cached_property
    def selection(self) -> Floats:
        """A row for each of its columns, with a 1 at that column of `whole`."""
        return np.eye(len(self.whole.columns))[[self.whole.columns.index(column) for column in self.columns]]

    def _regressed(self, values: Values) -> tuple[Array, Array]:
        """Return the maps to these residuals from the whole's standard noise, and from its effects, by Gram-Schmidt."""
        rows, sweep = self.whole.factor(values), np.eye(len(self.whole.columns))
        for given in np.flatnonzero(~self.selection.any(axis=0)):
            slopes = (rows @ rows[given] / (ops.square(rows[given]).sum() + TINY))[:, None]
            rows, sweep = rows - slopes * rows[given], sweep - slopes * sweep[given]
        return self.selection @ rows, self.selection @ sweep

    def factor(self, values: Values, stratum: int | None = None) -> Array:
        rows, columns = self._regressed(values)[0], []
        for own in range(len(self.columns)):
            unit = rows[own] / ops.sqrt(ops.square(rows[own]).sum() + TINY)
            columns.append(rows @ unit)
            rows = rows - columns[-1][:, None] * unit
        return ops.stack(columns)

    def residuals(self, values: Values, effects: Array) -> Array:
        return effects @ self._regressed(values)[1].T


@dataclass(frozen=True, eq=False, kw_only=True)
class JointField(TreeField):
    """Its pseudo-observations of the means are the `normal` likelihoods, with each row's sigma held fixed."""

    normal: tuple[Likelihood, ...]

    def row_information(self, state: State, sites: Sites) -> RowInformation:
        precision, information = super().row_information(state, sites)
        for form in filter(None, (likelihood.normal_form(state) for likelihood in self.normal)):
            # Rescaling keeps the residuals' correlations. The floor is for a response that a row lacks.
            scales = {
                naming: ops.sqrt((precision[naming, naming] + 1e-100) / (form.precision[naming, naming] + 1e-100))
                for naming in form.target
                if naming in self.attachments
            }
            for one in scales:
                precision |= {
                    (one, other): form.precision[one, other] * scales[one] * scales[other] for other in scales
                }
            for one in scales:
                errors = {other: form.target[other] - state.linear[other] for other in scales}
                information[one] = sum(precision[one, other] * error for other, error in errors.items())
        return RowInformation(precision, information)


@dataclass(frozen=True, eq=False, kw_only=True)
class LocationScaleField(Field):
    joint: JointField
    means: TreeField  # of conditional blocks

    @property
    def blocks(self) -> list[Block]:
        return self.joint.blocks

    @property
    def shape(self) -> tuple[int, int]:
        return self.joint.shape[0], self.joint.shape[1] + self.means.shape[1]

    @property
    def is_curved(self) -> bool:
        return True

    @property
    def integrated_part(self) -> Field:
        return self.means

    def no_sites(self) -> Sites:
        return self.joint.no_sites()

    @property
    def _conditional_blocks(self) -> list[ConditionalBlock]:
        return [block for block in self.means.blocks if isinstance(block, ConditionalBlock)]

    def _widened(self, residuals: Effects) -> Effects:
        return {block.key: residuals[block.key] @ block.selection for block in self._conditional_blocks}

    def _split(self, values: Values, effects: Effects) -> tuple[Effects, Effects]:
        """Return the effects with those on the means at their regression on the others, and what that leaves."""
        residuals = {block.key: block.residuals(values, effects[block.key]) for block in self._conditional_blocks}
        return effects | {key: effects[key] - left for key, left in self._widened(residuals).items()}, residuals

    def _joined(self, explained: Effects, residuals: Effects) -> Effects:
        return explained | {key: explained[key] + left for key, left in self._widened(residuals).items()}

    def transport(self, state: State, sites: Sites, noise: Array) -> tuple[Effects, Array]:
        size = self.joint.shape[1]
        effects, density = self.joint.transport(state, sites, noise[:, :size])
        explained, auxiliary = self._split(state.values, effects)
        state = add_effects(state, self.design.rows, explained)
        residuals, exact_density = self.means.transport(state, self.means.no_sites(), noise[:, size:])
        return self._joined(explained, residuals), density + self._log_ratio(state, sites, auxiliary) + exact_density

    def _log_ratio(self, state: State, sites: Sites, auxiliary: Effects) -> Array:
        """Return the log of the auxiliary effects' density under the pseudo-observations, over their prior's."""
        means, rows = self.means, self.joint.row_information(state, sites)
        rows = RowInformation(
            {pair: each for pair, each in rows.precision.items() if set(pair) <= set(means.sizes)},
            {naming: rows.information[naming] for naming in means.sizes},
        )
        precision, information = means.gather_precision(rows.precision), means.gather_information(rows.information)
        nodes, density = passes.integrate(
            means.prior(state.values)._replace(precision=precision, information=information)
        )
        return self._log_sites(state, rows, auxiliary) - self._log_sites(state, rows, means.effects(nodes)) - density

    def _log_sites(self, state: State, rows: RowInformation, residuals: Effects) -> Array:
        blank = state._replace(linear=dict.fromkeys(state.linear, 0.0))
        shares = add_effects(blank, self.design.rows, self._widened(residuals)).linear
        linear = sum((information * shares[naming]).sum() for naming, information in rows.information.items())
        return (
            linear
            - sum((shares[one] * each * shares[other]).sum() for (one, other), each in rows.precision.items()) / 2
        )

    def moments(self, state: State, sites: Sites) -> FieldMoments:
        effects, covariances = self.joint.moments(state, sites)
        explained = self._split(state.values, effects)[0]
        exact = self.means.moments(add_effects(state, self.design.rows, explained), self.means.no_sites())
        return FieldMoments(self._joined(explained, exact.effects), covariances)


def with_exact_means(field: Field, guess: State) -> Field:
    """Return a field that treats Gaussian means exactly, if this one approximates them for the sake of their sigmas."""
    is_exact_on_a_tree = field.role == "leading" and field.can_integrate and not field.has_dense_basis
    if not (is_exact_on_a_tree and isinstance(field, TreeField)):
        return field
    normal = [
        (likelihood, set(form.target) & set(field.approximated))
        for likelihood in field.design.likelihoods
        if (form := likelihood.normal_form(guess)) is not None and not set(form.target).isdisjoint(field.approximated)
    ]
    namings = {naming for _, own in normal for naming in own}
    layers = []
    for layer in field.layers:
        blocks = [ConditionalBlock.of(block, namings) for block in layer.blocks]
        layers.append(layer._replace(blocks=tuple(block for block in blocks if block.parts)))
    if not all(layer.blocks for layer in layers):
        return field
    slots = slots_of([block for layer in layers for block in layer.blocks])
    attachments = {
        naming: attachment._replace(slots=[slots.index(field.slots[slot]) for slot in attachment.slots])
        for naming, attachment in field.attachments.items()
        if naming in namings
    }
    exact = tuple(likelihood for likelihood, _ in normal)
    means = replace(field, layers=tuple(layers), slots=slots, attachments=attachments, exact=exact)
    joint = JointField(**{each.name: getattr(field, each.name) for each in fields(field)}, normal=exact)
    return LocationScaleField(design=field.design, role="leading", exact=field.exact, joint=joint, means=means)
