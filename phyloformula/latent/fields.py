"""Arranges group blocks into fields: trees of effects that one run of the passes can handle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.covariance.independent import Independent
from phyloformula.design.design import Design
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.gaussian import passes
from phyloformula.gaussian.process import Process
from phyloformula.latent.pseudo_observations import Sites, from_origin, origins
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Naming
from phyloformula.priors.simulate import starting_values
from phyloformula.terms.groups import Block

# The passes cost the cube of this at each node, so wider blocks stay in the plain form.
MOST_EFFECTS = 12

# integrated: its rows are Gaussian, and it is integrated out.
# leading: the largest field of its predictors; it is transported given everything else.
# trailing: a crossed field, transported with information that the pilot fixed.
type Role = Literal["integrated", "leading", "trailing"]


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
class Field:
    layers: tuple[Layer, ...]
    slots: list[tuple[Naming, str]]  # the k effects at each node
    parent: Indices
    attachments: dict[Naming, Attachment]
    basis: Floats | None
    origins: Mapping[Naming, str]
    role: Role = "trailing"
    exact: tuple[Likelihood, ...] = ()  # those whose normal form takes the place of sites

    @property
    def key(self) -> str:
        return self.layers[0].blocks[0].key

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.parent), len(self.slots)

    @property
    def blocks(self) -> list[Block]:
        return [block for layer in self.layers for block in layer.blocks]

    @property
    def approximated(self) -> list[Naming]:
        """The predictors that need sites."""
        exact = {naming for likelihood in self.exact for naming in likelihood.predictors}
        return [naming for naming in self.attachments if naming not in exact]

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
        process = _process(self.layers[0].blocks[0], values)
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
        rows = {
            naming: site.information - site.precision * from_origin(state, naming, self.origins)
            for naming, site in sites.rows.items()
        }
        if rows:
            precision = self.gather_precision({(naming, naming): site.precision for naming, site in sites.rows.items()})
        for likelihood in self.exact:
            form = likelihood.normal_form(state)
            assert form is not None
            precision = precision + self.gather_precision(form.precision)
            for (one, other), weight in form.precision.items():
                rows[one] = rows.get(one, 0.0) + weight * (form.target[other] - state.linear[other])
        if rows:
            information = information + self.gather_information(rows)
        return self.prior(state.values)._replace(precision=precision, information=information)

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

    def rotated(self, weights: Mapping[Naming, Floats]) -> "Field":
        """Turn a fixed basis so that rows with these precisions inform its nodes independently."""
        if self.basis is None or self.layers[0].blocks[0].covariance.parameters:
            return self
        by_level = self.precision_by_level(weights)
        return replace(self, basis=self.basis @ np.linalg.eigh(self.basis.T * by_level @ self.basis)[1])


def _process(block: Block, values: Values) -> Process:
    process = block.covariance.process(values)
    assert process is not None
    return process


def starting_state(design: Design) -> State:
    """Return the predictors at the parameters' guesses, with no group effects."""
    return design.state(design.rows, starting_values(design.parameters, design.priors))


def plan_fields(design: Design) -> list[Field]:
    """Return the fields in the order they are drawn. Blocks that are in none keep the plain form."""
    guess = starting_state(design)
    layers = _side_by_side(design, guess)
    fields = []
    while layers:
        chain = _longest_chain(layers, design, guess.values)
        layers = [layer for layer in layers if layer not in chain]
        fields.append(_build_field(chain, design, guess.values))
    return _assign_roles(sorted(fields, key=lambda field: -len(field.parent)), design, guess)


def _slots(blocks: Sequence[Block]) -> list[tuple[Naming, str]]:
    return list(dict.fromkeys(column for block in blocks for column in block.columns))


def _side_by_side(design: Design, guess: State) -> list[tuple[Block, ...]]:
    # Predictors of one normal form, such as responses with correlated residuals, can only be integrated together.
    forms, values = [each.normal_form(guess) for each in design.likelihoods], guess.values
    coupling = {naming: next(iter(form.target)) for form in forms if form for naming in form.target}
    layers: list[tuple[Block, ...]] = []
    for block in design.blocks:
        if not block.is_tree_shaped or len(block.columns) > MOST_EFFECTS or block.covariance.process(values) is None:
            continue
        reach = {coupling.get(naming, naming) for naming, _ in block.columns}
        for position, layer in enumerate(layers):
            first = layer[0]
            is_alike = (first.spec.members, first.spec.options.get("cov")) == (
                block.spec.members,
                block.spec.options.get("cov"),
            )
            is_shared = not (first.covariance.parameters or block.covariance.parameters)
            overlaps = any(coupling.get(naming, naming) in reach for naming, _ in _slots(layer))
            if is_alike and is_shared and overlaps and len(_slots([*layer, block])) <= MOST_EFFECTS:
                layers[position] = (*layer, block)
                break
        else:
            layers.append((block,))
    return layers


def _level_above(lower: Block, upper: Block, design: Design) -> Indices | None:
    """Return the level of `upper` that holds each level of `lower`, or None if they are crossed."""
    below, above = lower.codes(design.frame), upper.codes(design.frame)
    found = np.zeros(len(lower.levels), np.int64)
    found[below] = above
    return found if (found[below] == above).all() else None


def _longest_chain(layers: list[tuple[Block, ...]], design: Design, values: Values) -> list[tuple[Block, ...]]:
    """Return the layers with the most nodes in all, among those where each is nested in the one before."""
    sizes = {layer: len(_process(layer[0], values).parent) for layer in layers}
    chains: list[list[tuple[Block, ...]]] = []
    for layer in sorted(layers, key=lambda each: (isinstance(each[0].covariance, Independent), len(each[0].levels))):
        options = [[layer]] + [
            [*chain, layer]
            for chain in chains
            if isinstance(layer[0].covariance, Independent)
            and _process(chain[0][0], values).basis is None
            and {naming for naming, _ in _slots(layer)} & {naming for naming, _ in _slots(sum(chain, ()))}
            and len(_slots(sum(chain, layer))) <= MOST_EFFECTS
            and _level_above(layer[0], chain[-1][0], design) is not None
        ]
        chains.append(max(options, key=lambda chain: sum(map(sizes.__getitem__, chain))))
    return max(chains, key=lambda chain: sum(map(sizes.__getitem__, chain)))


def _build_field(chain: list[tuple[Block, ...]], design: Design, values: Values) -> Field:
    process = _process(chain[0][0], values)
    parent, layers = process.parent, [Layer(chain[0], process.levels, None)]
    for blocks in chain[1:]:
        above = layers[-1].nodes[_level_above(blocks[0], layers[-1].blocks[0], design)]
        layers.append(Layer(blocks, len(parent) + np.arange(len(above)), above))
        parent = np.concatenate([parent, above])
    blocks = sum(chain, ())
    slots = _slots(blocks)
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
    return Field(tuple(layers), slots, parent, attachments, process.basis, origins(design))


def _assign_roles(largest_first: list[Field], design: Design, guess: State) -> list[Field]:
    forms = [(likelihood, likelihood.normal_form(guess)) for likelihood in design.likelihoods]
    # Sites that follow the other terms row by row would mislead where a shift of all rows says little.
    claimed = {naming for each in design.likelihoods if each.is_blind_to_shifts for naming in each.predictors}
    fields = []
    for field in largest_first:
        if claimed.isdisjoint(field.attachments):
            seen = set(field.attachments)
            exact = [
                (likelihood, form)
                for likelihood, form in forms
                if form is not None and set() < seen.intersection(likelihood.predictors) <= set(form.target)
            ]
            claimed |= seen.union(*(form.target for _, form in exact))
            field = replace(field, role="leading", exact=tuple(likelihood for likelihood, _ in exact))
            if not field.approximated and field.basis is None:
                field = replace(field, role="integrated")
        fields.append(field)
    order = ["trailing", "leading", "integrated"]
    return sorted(fields[::-1], key=lambda field: order.index(field.role))
