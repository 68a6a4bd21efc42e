"""A field whose effects form one tree: a phylogeny or a star, with any nested groups as further branches."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.design.design import Design
from phyloformula.design.likelihood import State
from phyloformula.gaussian import marginal, passes
from phyloformula.gaussian.process import TreeProcess
from phyloformula.latent.dense_basis import exact_means, in_proportion
from phyloformula.latent.field import Effects, Field, FieldMoments, Pair
from phyloformula.latent.gaussian_nodes import RowClasses, common_precision, node_precisions
from phyloformula.latent.pseudo_observations import Sites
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
    _: KW_ONLY
    rotated_for: Floats | None = None  # the levels' precisions that are diagonal in the basis

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.parent), len(self.slots)

    @property
    def blocks(self) -> list[Block]:
        return [block for layer in self.layers for block in layer.blocks]

    @property
    def can_integrate(self) -> bool:
        return self.basis is None

    @property
    def has_dense_basis(self) -> bool:
        return self.basis is not None

    def load_kernels(self) -> None:
        passes.load_moments(self.shape[1])

    def process(self, values: Values) -> TreeProcess:
        return process_of(self.blocks[0], values)

    def along_tree(self, values: Values) -> tuple[TreeProcess, Floats] | None:
        if self.has_dense_basis or len(self.slots) > 1:
            return None
        ((places, _, matrix),) = self.attachments.values()
        parent, scale, carry, *_ = self.prior(values).scalar()
        return TreeProcess(parent, scale, carry, places), matrix[:, 0]

    def no_sites(self) -> Sites:
        return Sites(np.zeros((*self.shape, self.shape[1])), np.zeros(self.shape), {})

    @cached_property
    def _squared_basis(self) -> Floats:
        assert self.basis is not None
        return self.basis**2

    def _to_nodes(self, rows: Array, places: Indices, power: int) -> Array:
        if self.basis is None:
            return ops.sum_by(rows, places, len(self.parent))
        nodes = ops.sum_by(rows, places, len(self.basis)) @ (self.basis if power == 1 else self._squared_basis)
        return ops.concatenate([np.zeros(1), nodes])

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

    def _factor(self, layer: Layer, values: Values) -> Array:
        places = {block: np.eye(len(self.slots))[:, self._slots_of(block)] for block in layer.blocks}
        return sum(place @ block.factor(values) @ place.T for block, place in places.items())

    def prior(self, values: Values) -> passes.TreeGaussian:
        """Return the field before it has seen any data."""
        process = self.process(values)
        scales, carries = [], [process.carry]
        for layer in self.layers:
            factor = self._factor(layer, values)
            steps = process.scale if layer.above is None else np.ones(len(layer.nodes))
            scales.append(steps[..., None, None] * factor[..., None, :, :])
            carries += [steps] * (layer.above is not None)
        empty = self.no_sites()
        return passes.TreeGaussian(self.parent, ops.concatenate(scales, -3), ops.concatenate(carries), *empty[:2])

    def conditioned(self, state: State, sites: Sites) -> passes.TreeGaussian:
        """Return the field given its rows. `state` has every other term, but not this field's effects."""
        precision, information = sites.precision, sites.information
        if self._has_row_classes(state):
            classes, information = self._row_classes(state)
            precision = node_precisions(classes, len(self.slots)).in_row_order().table
            return self.prior(state.values)._replace(precision=precision, information=information)
        rows = self.row_information(state, sites)
        if rows.precision:
            precision, information = self.gather_precision(rows.precision), self.gather_information(rows.information)
        return self.prior(state.values)._replace(precision=precision, information=information)

    def _has_row_classes(self, state: State) -> bool:
        """Whether several effects see Gaussian rows only, in a graph, which is then built for whole matrices."""
        is_gaussian = self.role == "integrated" and self.basis is None
        return is_gaussian and len(self.slots) > 1 and ops.is_symbolic(*state.values.values())

    def _row_classes(self, state: State) -> tuple[list[RowClasses], Array]:
        """Return the classes of the rows, and the nodes' information."""
        classes, slopes = list[RowClasses](), dict[Naming, Array]()
        for form in filter(None, (likelihood.normal_form(state) for likelihood in self.exact)):
            classes.append(RowClasses.of(form, self.attachments, len(self.parent)))
            slopes |= form.slopes(state.linear, len(classes[-1].matrices.patterns))
        return classes, self.gather_information(slopes)

    def _through_one_factor(self, state: State, noise: Array = None) -> tuple[Array, Array] | None:
        """Return the nodes' means, or with `noise` a draw, by the quicker passes for a single layer if they apply."""
        if len(self.layers) > 1 or not self._has_row_classes(state):
            return None
        (classes, information), k = self._row_classes(state), len(self.slots)
        process, factor = self.process(state.values), self._factor(self.layers[0], state.values)
        if (common := common_precision(classes, k)) is not None:
            return marginal.integrate_proportional(process, factor, *common, information, noise)
        return marginal.integrate(process, factor, node_precisions(classes, k), information) if noise is None else None

    def transport(self, state: State, sites: Sites, noise: Array) -> tuple[Effects, Array]:
        drawn = self._through_one_factor(state, noise)
        nodes, density = drawn or passes.transport(self.conditioned(state, sites), noise)
        return self.effects(nodes), density

    def integrate(self, state: State) -> tuple[Effects, Array]:
        nodes, density = self._through_one_factor(state) or passes.integrate(self.conditioned(state, self.no_sites()))
        return self.effects(nodes), density

    def moments(self, state: State, sites: Sites) -> FieldMoments:
        means, variances = passes.moments(field := self.conditioned(state, sites))
        if not self.can_integrate:
            precisions = self.row_information(state, sites).precision
            means = exact_means(field, partial(self._information_from, precisions), means)
        return FieldMoments(self.effects(means), self._row_covariances(variances))

    def _information_from(self, precisions: Mapping[Pair, Floats], nodes: Floats) -> Floats:
        """Multiply values of a basis's nodes by the whole precision that the rows give them."""
        levels, pulls = self.basis @ nodes[1:], dict[Naming, Floats]()
        for (one, other), precision in precisions.items():
            if other in self.attachments:
                places, slots, matrix = self.attachments[other]
                pulls[one] = pulls.get(one, 0.0) + precision * (levels[places][:, slots] * matrix).sum(axis=1)
        return self.gather_information(pulls)

    def representable(self, weights: Mapping[Naming, Floats]) -> Mapping[Naming, Floats]:
        found = dict(weights)
        for naming, (places, _, matrix) in self.attachments.items():
            if self.rotated_for is not None and naming in weights:
                found[naming] = in_proportion(weights[naming], places, (matrix**2).mean(axis=1), self.rotated_for)
        return found

    def fixed_sites(self, weights: Mapping[Naming, Floats], slopes: Mapping[Naming, Floats], values: Values) -> Sites:
        precision = self.gather_precision({(naming, naming): weight for naming, weight in weights.items()})
        return Sites(precision, self._fixed_information(weights, slopes, values), {})

    def _fixed_information(
        self, weights: Mapping[Naming, Floats], slopes: Mapping[Naming, Floats], values: Values
    ) -> Floats:
        information = dict(slopes)
        for block in self.blocks if slopes else ():
            for loading in self.design.rows.loadings[block.key]:
                own = loading.contribute(values[block.key])
                information[loading.naming] = information[loading.naming] + weights[loading.naming] * own
        return self.gather_information(information)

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

    def _row_covariances(self, nodes: Floats) -> dict[Pair, Floats]:
        """`nodes` has each node's covariance: (..., nodes, k, k)."""
        if self.basis is not None:
            nodes = np.moveaxis(
                ops.apply_matrix(self._squared_basis, np.moveaxis(nodes[..., 1:, :, :], -3, -1)), -1, -3
            )
        places, covariates = (
            np.zeros(len(self.design.frame), np.int64),
            np.zeros((len(self.slots), len(self.design.frame))),
        )
        for naming, attachment in self.attachments.items():
            rows = self.design.rows.observed[naming.resp].positions
            places[rows], covariates[np.ix_(attachment.slots, rows)] = attachment.places, attachment.matrix.T
        found: dict[Pair, Floats] = {}
        for (i, (one, _)), (j, (other, _)) in itertools.product(enumerate(self.slots), repeat=2):
            share = np.take(nodes[..., i, j], places, axis=-1) * (covariates[i] * covariates[j])
            found[one, other] = found.get((one, other), 0.0) + share
        return found

    def precision_by_level(self, weights: Mapping[Naming, Floats]) -> Array:
        """Return what rows with these precisions say about each level of a field with a basis."""
        return sum(
            np.bincount(places, weights[naming] * (matrix**2).mean(axis=1), len(self.blocks[0].levels))
            for naming, (places, _, matrix) in self.attachments.items()
        )

    def rotated(self, weights: Mapping[Naming, Floats]) -> "TreeField":
        if self.basis is None:
            return self
        if self.blocks[0].covariance.parameters:  # they scale each node by itself, so the basis must stay as it is
            return replace(self, rotated_for=1 / self._squared_basis.sum(axis=1).clip(1e-300))
        by_level = self.precision_by_level(weights)
        rotation = np.linalg.eigh(self.basis.T * by_level @ self.basis)[1]
        return replace(self, basis=self.basis @ rotation, rotated_for=by_level)


def process_of(block: Block, values: Values) -> TreeProcess:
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
    attachments = attach(blocks, design, lambda codes: layers[-1].nodes[codes] if process.basis is None else codes)
    return TreeField(tuple(layers), slots_of(blocks), parent, attachments, process.basis, design=design)


def attach(blocks: Sequence[Block], design: Design, place: Callable[[Indices], Indices]) -> dict[Naming, Attachment]:
    """`place` turns levels of the last block into places."""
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
        places = place(blocks[-1].codes(design.rows.observed[naming.resp].frame))
        attachments[naming] = Attachment(places, own, np.column_stack([columns[slots[slot]] for slot in own]))
    return attachments
