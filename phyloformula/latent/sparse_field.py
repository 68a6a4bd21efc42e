"""A field of any number of crossed or related terms, as one Gaussian with a sparse precision.

The unknowns are each block's nodes at unit scale, as in lme4 (Bates and others 2015): effects are `u @ factor'`.
Their precision is the prior's plus `factor' Z' W Z factor`, which stays positive definite as any sd goes to zero.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.design.design import Design
from phyloformula.design.likelihood import State
from phyloformula.gaussian import sparse
from phyloformula.gaussian.elimination import SymbolicCholesky
from phyloformula.gaussian.markov import Markov, Pattern
from phyloformula.latent.field import Effects, Field, FieldMoments, Pair, RowInformation
from phyloformula.latent.pseudo_observations import Sites
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block


class Member(NamedTuple):
    """A block's unknowns: all its nodes for one column, then for the next."""

    block: Block
    pattern: Pattern
    levels: Indices  # their nodes
    offset: int

    def unknowns(self, nodes: Indices) -> Indices:
        """Return the unknowns of these nodes, with shape (nodes, columns)."""
        return self.offset + nodes[:, None] + self.pattern.size * np.arange(len(self.block.columns))

    def markov(self, values: Values) -> Markov:
        markov = self.block.covariance.markov(values)
        assert markov is not None
        return markov


class Incidence(NamedTuple):
    """How the rows of the frame see one membership of a block. Rows that do not have the level -1."""

    member: Member
    codes: Indices
    columns: list[tuple[Naming, Floats]]  # each column's predictor, and its covariate in each row of the frame


class Crossing(NamedTuple):
    """The distinct pairs of levels that some row has, of two memberships or twice the same."""

    one: Incidence
    other: Incidence
    first: Indices
    second: Indices
    rows: Indices  # of the frame, which have both
    pairs: Indices  # of those rows

    def unknowns(self) -> tuple[Indices, Indices]:
        """Return the two unknowns of each entry, with shape (pairs, columns of one, columns of the other)."""
        left, right = self.one.member, self.other.member
        first, second = left.unknowns(left.levels[self.first]), right.unknowns(right.levels[self.second])
        one, other = np.broadcast_arrays(first[:, :, None], second[:, None, :])
        return one, other

    def multiplicity(self) -> Floats:
        """Return how often each entry counts in the lower triangle."""
        one, other = self.unknowns()
        return 1.0 * (one >= other) if self.one is self.other else 1.0 + (one == other)

    def factors(self, values: Values) -> tuple[Array, Array]:
        return self.one.member.block.factors_at(values, self.first), self.other.member.block.factors_at(
            values, self.second
        )


def _product(left: Array, right: Array) -> Array:
    """Multiply stacks of small matrices with elementwise arithmetic, which graphs lower well."""
    terms = [left[..., :, inner, None] * right[..., None, inner, :] for inner in range(ops.shape(left)[-1])]
    return sum(terms[1:], terms[0])


@dataclass(frozen=True, eq=False)
class SparseField(Field):
    can_trail = False

    members: list[Member]
    crossings: list[Crossing]
    elimination: SymbolicCholesky
    prior_places: Indices  # the entry of the precision that each of the members' adds to, column by column
    row_places: list[Indices]  # the same for each crossing's

    @property
    def blocks(self) -> list[Block]:
        return [member.block for member in self.members]

    @property
    def shape(self) -> tuple[int]:
        return (self.elimination.size,)

    @property
    def nanoseconds(self) -> float:
        products = sum(len(member.pattern.places) for member in self.members if member.block.covariance.parameters)
        return self.elimination.nanoseconds + 2.0 * products + 6.0 * len(self.elimination.first)

    def _prior_entries(self, priors: Sequence[Markov]) -> Array:
        entries = [prior.entries(member.pattern) for member, prior in zip(self.members, priors, strict=True)]
        repeated = [own for member, own in zip(self.members, entries, strict=True) for _ in member.block.columns]
        return ops.sum_by(ops.concatenate(repeated), self.prior_places, len(self.elimination.first))

    def _row_entries(self, crossing: Crossing, rows: RowInformation, values: Values) -> Array:
        def total(one: tuple[Naming, Floats], other: tuple[Naming, Floats]) -> Array:
            size, weights = len(crossing.first), rows.precision.get((one[0], other[0]))
            if weights is None:
                return np.zeros(size)
            positions = self.design.rows.observed[one[0].resp].positions
            pairs = crossing.pairs[np.searchsorted(crossing.rows, positions)]
            covariates = (one[1] * other[1])[positions]
            if ops.is_single(weights):
                return weights * np.bincount(pairs, covariates, size)
            return ops.sum_by(weights * covariates, pairs, size)

        sums = ops.stack(
            [ops.stack([total(one, other) for other in crossing.other.columns]) for one in crossing.one.columns], -2
        )
        left, right = crossing.factors(values)
        entries = _product(_product(left.mT, sums), right) * crossing.multiplicity()
        return entries.reshape((*ops.shape(entries)[:-3], -1))

    def _information(self, member: Member, rows: RowInformation, values: Values) -> Array:
        block = member.block
        totals: list[Array] = [np.zeros(len(block.levels))] * len(block.columns)
        for naming, columns, codes, matrix in self.design.rows.loadings[block.key]:
            for position, column in enumerate(columns if naming in rows.information else ()):
                pull = rows.information[naming] * matrix[:, position]
                totals[column] = totals[column] + ops.sum_by(pull, codes, len(block.levels))
        levels = _product(ops.stack(totals)[..., None, :], block.factors_at(values, np.arange(len(block.levels))))
        nodes = ops.sum_by(levels[..., 0, :].mT, member.levels, member.pattern.size)
        return nodes.reshape((*ops.shape(nodes)[:-2], -1))

    def _conditioned(self, priors: Sequence[Markov], rows: RowInformation, values: Values) -> tuple[Array, Array]:
        """Return the entries of the unknowns' precision, and their information."""
        from_rows = ops.concatenate([self._row_entries(crossing, rows, values) for crossing in self.crossings])
        places = np.concatenate([places.ravel() for places in self.row_places])
        entries = self._prior_entries(priors) + ops.sum_by(from_rows, places, len(self.elimination.first))
        return entries, ops.concatenate([self._information(member, rows, values) for member in self.members])

    def _effects(self, unknowns: Array, values: Values) -> Effects:
        found = {}
        for member in self.members:
            standard = ops.take(unknowns, member.unknowns(member.levels))
            found[member.block.key] = member.block.scaled(values, standard)
        return found

    def transport(self, state: State, sites: Sites, noise: Array) -> tuple[Effects, Array]:
        priors = [member.markov(state.values) for member in self.members]
        entries, information = self._conditioned(priors, self.row_information(state, sites), state.values)
        unknowns, density = sparse.transport(self.elimination, entries, information, noise)
        for member, prior in zip(self.members, priors, strict=True):
            for start in member.unknowns(np.zeros(1, np.int64))[0].tolist():
                density = density + prior.log_density(unknowns[..., start : start + prior.size])
        return self._effects(unknowns, state.values), density

    def from_prior(self, values: Values, noise: Array) -> Effects:
        entries = self._prior_entries([member.markov(values) for member in self.members])
        return self._effects(sparse.transport(self.elimination, entries, np.zeros(self.shape), noise)[0], values)

    def moments(self, state: State, sites: Sites) -> FieldMoments:
        priors = [member.markov(state.values) for member in self.members]
        entries, information = self._conditioned(priors, self.row_information(state, sites), state.values)
        means, inverse = sparse.moments(self.elimination, entries, information)
        covariances: dict[Pair, Floats] = {}
        for crossing, places in zip(self.crossings, self.row_places, strict=True):
            left, right = crossing.factors(state.values)
            among = _product(_product(left, inverse[..., places]), right.mT)
            pairs = np.zeros(len(self.design.frame), np.int64)
            pairs[crossing.rows] = crossing.pairs
            for (i, one), (j, other) in itertools.product(
                enumerate(crossing.one.columns), enumerate(crossing.other.columns)
            ):
                share = np.take(among[..., i, j], pairs, axis=-1) * (one[1] * other[1])
                for pair in [(one[0], other[0])] + [(other[0], one[0])] * (crossing.one is not crossing.other):
                    covariances[pair] = covariances.get(pair, 0.0) + share
        return FieldMoments(self._effects(means, state.values), covariances)


def _incidences(member: Member, design: Design) -> list[Incidence]:
    block, size = member.block, len(design.frame)
    loadings, memberships = design.rows.loadings[block.key], len(block.spec.members)
    found = []
    for membership in range(memberships):
        codes, columns = np.full(size, -1), []
        for loading in loadings[membership::memberships]:
            positions = design.rows.observed[loading.naming.resp].positions
            codes[positions] = loading.codes
            covariates = np.zeros((len(loading.columns), size))
            covariates[:, positions] = loading.matrix.T
            columns += [(loading.naming, covariate) for covariate in covariates]
        found.append(Incidence(member, codes, columns))
    return found


def _crossing(one: Incidence, other: Incidence) -> Crossing:
    rows = np.flatnonzero((one.codes >= 0) & (other.codes >= 0))
    first, second, pairs = sparse.distinct_pairs(one.codes[rows], other.codes[rows], len(other.member.levels))
    return Crossing(one, other, first, second, rows, pairs)


def sparse_field(blocks: Sequence[Block], design: Design, values: Values) -> SparseField:
    """Find the pattern of the blocks' joint precision. Each covariance must have a `markov` form."""
    members, size = [], 0
    for block in blocks:
        markov = block.covariance.markov(values)
        assert markov is not None
        members.append(Member(block, markov.pattern(), markov.levels, size))
        size += markov.size * len(block.columns)
    incidences = [incidence for member in members for incidence in _incidences(member, design)]
    crossings = [_crossing(*pair) for pair in itertools.combinations_with_replacement(incidences, 2)]
    crossings = [crossing for crossing in crossings if len(crossing.rows)]
    ends = [(member.unknowns(member.pattern.first).T, member.unknowns(member.pattern.second).T) for member in members]
    ends += [crossing.unknowns() for crossing in crossings]
    one, other = (np.concatenate([pair[side].ravel() for pair in ends]) for side in (0, 1))
    first, second, places = sparse.distinct_pairs(np.maximum(one, other), np.minimum(one, other), size)
    parts = np.split(places, np.cumsum([pair[0].size for pair in ends])[:-1])
    row_places = [part.reshape(pair[0].shape) for part, pair in zip(parts, ends, strict=True)][len(members) :]
    elimination = SymbolicCholesky(size, first, second)
    return SparseField(
        members, crossings, elimination, np.concatenate(parts[: len(members)]), row_places, design=design
    )
