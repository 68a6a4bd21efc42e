"""A field whose effects form one tree: a phylogeny or a star, with any nested groups as further branches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.design.design import Design
from phyloformula.design.likelihood import State
from phyloformula.gaussian import passes
from phyloformula.gaussian.process import Process
from phyloformula.latent.field import Effects, Field, FieldMoments
from phyloformula.latent.pseudo_observations import Sites
from phyloformula.latent.surrogate_covariance import StandIn
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block


class Layer(NamedTuple):
    """Blocks with one grouping and covariance, side by side. Layers after a field's first hang below the last."""

    blocks: tuple[Block, ...]
    nodes: Indices  # of its levels
    above: Indices | None  # the node that each level hangs from


class Attachment(NamedTuple):
    """How a predictor's rows see a field: `matrix[row] @ v[places[row], slots]`."""

    places: Indices  # nodes, or the rows of the field's basis
    slots: list[int]
    matrix: Floats


@dataclass(frozen=True, eq=False)
class TreeField(Field):
    layers: tuple[Layer, ...]
    slots: list[tuple[Naming, str]]  # the k effects at each node
    parent: Indices
    attachments: dict[Naming, Attachment]
    basis: Floats | None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.parent), len(self.slots)

    @property
    def blocks(self) -> list[Block]:
        return [block for layer in self.layers for block in layer.blocks]

    @property
    def can_integrate(self) -> bool:
        return self.basis is None

    def no_sites(self) -> Sites:
        return Sites(np.zeros((*self.shape, self.shape[1])), np.zeros(self.shape), {})

    def _to_nodes(self, rows: Array, places: Indices, power: int) -> Array:
        if self.basis is None:
            return ops.sum_by(rows, places, len(self.parent))
        padded = np.pad(self.basis, ((0, 0), (1, 0))) ** power
        return ops.sum_by(rows, places, len(self.basis)) @ padded

    def gather_information(self, rows: Mapping[Naming, Array]) -> Array:
        """Sum information about predictors into information about the nodes: (..., nodes, k)."""
        totals: list[Array] = [np.zeros(len(self.parent))] * len(self.slots)
        for naming, (places, slots, matrix) in self.attachments.items():
            for column, slot in enumerate(slots if naming in rows else []):
                totals[slot] = self._to_nodes(rows[naming] * matrix[:, column], places, 1)
        return ops.stack(totals)

    def gather_precision(self, rows: Mapping[tuple[Naming, Naming], Array]) -> Array:
        """Sum the rows' precisions likewise: (..., nodes, k, k). In a basis, only each node's own is kept."""
        totals: list[list[Array]] = [[np.zeros(len(self.parent))] * len(self.slots) for _ in self.slots]
        for (one, other), precision in rows.items():
            if one in self.attachments and other in self.attachments:
                left, right = self.attachments[one], self.attachments[other]
                for i, row in enumerate(left.slots):
                    for j, column in enumerate(right.slots):
                        loading = left.matrix[:, i] * right.matrix[:, j]
                        totals[row][column] = self._to_nodes(precision * loading, left.places, 2)
        return ops.stack([ops.stack(row) for row in totals], axis=-2)

    def prior(self, values: Values) -> passes.Field:
        """Return the field before it has seen any data."""
        process = process_of(self.layers[0].blocks[0], values)
        scales, carries = [], [process.carry]
        for layer in self.layers:
            places = [np.eye(len(self.slots))[:, self._slots_of(block)] for block in layer.blocks]
            factor: Array = sum(
                place @ block.factor(values) @ place.T for place, block in zip(places, layer.blocks, strict=True)
            )
            steps = process.scale if layer.above is None else np.ones(len(layer.nodes))
            scales.append(steps[..., None, None] * factor[..., None, :, :])
            carries += [steps] * (layer.above is not None)
        empty = self.no_sites()
        return passes.Field(self.parent, ops.concatenate(scales, -3), ops.concatenate(carries), *empty[:2])

    def conditioned(self, state: State, sites: Sites) -> passes.Field:
        """Return the field given its rows. `state` has every other term, but not this field's effects."""
        precision, information = sites.precision, sites.information
        rows = self.row_information(state, sites)
        if rows.precision:
            precision, information = self.gather_precision(rows.precision), self.gather_information(rows.information)
        return self.prior(state.values)._replace(precision=precision, information=information)

    def transport(self, state: State, sites: Sites, noise: Array) -> tuple[Effects, Array]:
        nodes, density = passes.transport(self.conditioned(state, sites), noise)
        effects, block = self.effects(nodes), self.blocks[0]
        if isinstance(block.covariance, StandIn):
            values = state.values
            density = density + block.covariance.log_ratio(values, nodes, effects[block.key], block.factor(values))
        return effects, density

    def integrate(self, state: State) -> tuple[Effects, Array]:
        nodes, density = passes.integrate(self.conditioned(state, self.no_sites()))
        return self.effects(nodes), density

    def moments(self, state: State, sites: Sites) -> FieldMoments:
        means, variances = passes.moments(self.conditioned(state, sites))
        return FieldMoments(self.effects(means), self.row_variances(variances))

    def from_prior(self, values: Values, noise: Array) -> Effects:
        return self.effects(passes.transport(self.prior(values), noise)[0])

    def _slots_of(self, block: Block) -> list[int]:
        return [self.slots.index(column) for column in block.columns]

    def effects(self, nodes: Array) -> dict[str, Array]:
        """Return each block's effects from the values of the nodes, (..., nodes, k)."""
        found: dict[str, Array] = {}
        for layer in self.layers:
            levels = ops.take(nodes, layer.nodes, -2)
            if layer.above is not None:
                levels = levels - ops.take(nodes, layer.above, -2)
            if self.basis is not None:
                levels = ops.apply_matrix(self.basis, levels.mT).mT
            found |= {block.key: ops.take(levels, np.array(self._slots_of(block))) for block in layer.blocks}
        return found

    def row_variances(self, variances: Floats) -> dict[Naming, Floats]:
        """Return the variance of this field's share of each row's predictor, from the nodes' covariances."""
        if self.basis is not None:
            variances = np.tensordot(self.basis**2, variances[1:], 1)
        return {
            naming: np.einsum("ri,rij,rj->r", matrix, variances[:, slots][:, :, slots][places], matrix)
            for naming, (places, slots, matrix) in self.attachments.items()
        }

    def precision_by_level(self, weights: Mapping[Naming, Floats]) -> Array:
        """Return what rows with these precisions say about each level of a field with a basis."""
        return sum(
            np.bincount(places, weights[naming] * (matrix**2).mean(axis=1), len(self.blocks[0].levels))
            for naming, (places, _, matrix) in self.attachments.items()
        )

    def rotated(self, weights: Mapping[Naming, Floats]) -> "TreeField":
        """Turn a fixed basis so that rows with these precisions inform its nodes independently."""
        if self.basis is None or self.layers[0].blocks[0].covariance.parameters:
            return self
        by_level = self.precision_by_level(weights)
        return replace(self, basis=self.basis @ np.linalg.eigh(self.basis.T * by_level @ self.basis)[1])


def process_of(block: Block, values: Values) -> Process:
    process = block.covariance.process(values)
    assert process is not None
    return process


def slots_of(blocks: Sequence[Block]) -> list[tuple[Naming, str]]:
    return list(dict.fromkeys(column for block in blocks for column in block.columns))


def level_above(lower: Block, upper: Block, design: Design) -> Indices | None:
    """Return the level of `upper` that holds each level of `lower`, or None if they are crossed."""
    below, above = lower.codes(design.frame), upper.codes(design.frame)
    found = np.zeros(len(lower.levels), np.int64)
    found[below] = above
    return found if (found[below] == above).all() else None


def tree_field(chain: list[tuple[Block, ...]], design: Design, values: Values) -> TreeField:
    process = process_of(chain[0][0], values)
    parent, layers = process.parent, [Layer(chain[0], process.levels, None)]
    for blocks in chain[1:]:
        above = layers[-1].nodes[level_above(blocks[0], layers[-1].blocks[0], design)]
        layers.append(Layer(blocks, len(parent) + np.arange(len(above)), above))
        parent = np.concatenate([parent, above])
    blocks = sum(chain, ())
    slots = slots_of(blocks)
    columns = {
        block.columns[column]: loading.matrix[:, position]
        for block in blocks
        for loading in design.rows.loadings[block.key]
        for position, column in enumerate(loading.columns)
    }
    attachments = {}
    for naming in dict.fromkeys(naming for naming, _ in slots):
        own = [position for position, slot in enumerate(slots) if slot[0] == naming]
        codes = chain[-1][0].codes(design.rows.observed[naming.resp].frame)
        places = layers[-1].nodes[codes] if process.basis is None else codes
        attachments[naming] = Attachment(places, own, np.column_stack([columns[slots[slot]] for slot in own]))
    return TreeField(tuple(layers), slots, parent, attachments, process.basis, design=design)
