"""Many effects of low rank on one tree, in time linear in their number.

The few factors are transported first, with each effect's own part taken as further noise in its rows. Given the
factors, the own parts are independent of each other, and each takes a scalar pass.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.design.likelihood import State
from phyloformula.gaussian import passes
from phyloformula.gaussian.products import product
from phyloformula.latent.field import Effects, FieldMoments
from phyloformula.latent.pseudo_observations import Sites
from phyloformula.latent.tree_field import TreeField
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Naming

# Relatives share most of an effect's own variance, so only about this much of it is noise to the factors.
NOISE_SHARE = 0.5


class FactorPrior(NamedTuple):
    loadings: Array  # (effects, factors), for the factors of all layers
    factor_steps: Array  # (nodes, factors)
    own_steps: Array  # (nodes, effects)
    carry: Array
    own_variance: Array  # (effects,), at a typical level


@dataclass(frozen=True, eq=False)
class FactorField(TreeField):
    """Each layer is one block with `factors`. Its noise has a column for each factor, and then for each effect."""

    @classmethod
    def of(cls, field: TreeField) -> "FactorField":
        return cls(**{own.name: getattr(field, own.name) for own in fields(field)})

    @cached_property
    def _ranks(self) -> list[int]:
        return [block.factors.rank for block in self.blocks if block.factors]

    @cached_property
    def _seen(self) -> Indices:
        """The nodes that may have rows."""
        return self.layers[-1].nodes

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.parent), sum(self._ranks) + len(self.slots)

    @property
    def can_integrate(self) -> bool:
        return False

    def no_sites(self) -> Sites:
        """A node's precision is only a diagonal here."""
        zeros = np.zeros((len(self.parent), len(self.slots)))
        return Sites(zeros, zeros, {})

    def _diagonals(self, weights: Mapping[Naming, Array]) -> Array:
        """Sum the rows' precisions into each effect's own at each node: (nodes, effects)."""
        totals: list[Array] = [np.zeros(len(self.parent))] * len(self.slots)
        for naming, (places, slots, matrix) in self.attachments.items():
            for column, slot in enumerate(slots):
                totals[slot] = self._to_nodes(weights[naming] * matrix[:, column] ** 2, places, 2)
        return ops.stack(totals)

    def fixed_sites(self, weights: Mapping[Naming, Floats], slopes: Mapping[Naming, Floats], values: Values) -> Sites:
        return Sites(self._diagonals(weights), self._fixed_information(weights, slopes, values), {})

    def _at_nodes(self, state: State, sites: Sites) -> tuple[Array, Array]:
        rows = self.row_information(state, sites)
        if not rows.precision:
            return sites.precision, sites.information
        weights = {naming: rows.precision[naming, naming] for naming in self.attachments}
        return self._diagonals(weights), self.gather_information(rows.information)

    def _prior(self, values: Values) -> FactorPrior:
        process, loadings, owns, variance = self.process(values), [], [], 0.0
        for block in self.blocks:
            assert block.factors is not None
            place, sd = np.eye(len(self.slots))[:, self._slots_of(block)], values[block.sd.key]
            loadings.append(place @ (sd[:, None] * values[block.factors.loadings.key]))
            owns.append(ops.apply_matrix(place, sd * ops.sqrt(block.factors.own_shares(values))))
            variance = variance + ops.square(owns[-1]) * block.covariance.typical_variance
        below = [np.ones(len(layer.nodes)) for layer in self.layers[1:]]
        steps = ops.concatenate([process.scale, *below])[:, None]
        layer_of = np.repeat(range(len(self.layers)), [len(process.parent), *map(len, below)])
        is_own_factor = layer_of[:, None] == np.repeat(range(len(self.layers)), self._ranks)
        own_steps = steps * ops.take(ops.stack(owns, 0), layer_of, 0)
        carry = ops.concatenate([process.carry, *below])
        return FactorPrior(ops.concatenate(loadings), steps * (1.0 * is_own_factor), own_steps, carry, variance)

    def _factors(self, prior: FactorPrior, precision: Array, information: Array) -> passes.TreeGaussian:
        rank, loadings, size = sum(self._ranks), prior.loadings, len(self.parent)
        precision, information = ops.take(precision, self._seen, 0), ops.take(information, self._seen, 0)
        shape = len(self._seen), len(self.slots)
        kept = 1 / (1 + NOISE_SHARE * prior.own_variance * precision)
        products = (loadings[:, :, None] * loadings[:, None, :]).reshape((len(self.slots), rank * rank))
        matrices = ops.sum_by(product(kept * precision, products, (*shape, rank * rank)).T, self._seen, size).T.reshape(
            (size, rank, rank)
        )
        vectors = ops.sum_by(product(kept * information, loadings, (*shape, rank)).T, self._seen, size).T
        return passes.TreeGaussian(
            self.parent, prior.factor_steps[:, :, None] * np.eye(rank), prior.carry, matrices, vectors
        )

    def _own(self, prior: FactorPrior, precision: Array, information: Array, shared: Array) -> passes.Columns:
        left = information - precision * shared
        return passes.Columns(self.parent, prior.own_steps, prior.carry, precision, left, len(self.slots))

    def _draw(self, prior: FactorPrior, precision: Array, information: Array, noise: Array) -> tuple[Effects, Array]:
        rank = sum(self._ranks)
        factors, density = passes.transport(self._factors(prior, precision, information), noise[:, :rank])
        shared = product(factors, prior.loadings.T, (len(self.parent), rank, len(self.slots)))
        own, own_density = self._own(prior, precision, information, shared).transport(noise[:, rank:])
        return self.effects(shared + own), density + own_density

    def transport(self, state: State, sites: Sites, noise: Array) -> tuple[Effects, Array]:
        return self._draw(self._prior(state.values), *self._at_nodes(state, sites), noise)

    def from_prior(self, values: Values, noise: Array) -> Effects:
        return self._draw(self._prior(values), *self.no_sites()[:2], noise)[0]

    def moments(self, state: State, sites: Sites) -> FieldMoments:
        """They are rough, and give only each predictor's own variance."""
        prior, (precision, information) = self._prior(state.values), self._at_nodes(state, sites)
        factors, covariances = passes.moments(self._factors(prior, precision, information))
        shared = factors @ prior.loadings.T
        own, variances = self._own(prior, precision, information, shared).moments()
        through_factors = ((prior.loadings @ covariances) * prior.loadings).sum(axis=-1)
        variances = variances + through_factors * (1 - precision * variances) ** 2
        if self.basis is not None:
            variances = self.basis**2 @ variances[1:]
        found = {}
        for naming, (places, slots, matrix) in self.attachments.items():
            found[naming, naming] = np.zeros(len(self.design.frame))
            rows = self.design.rows.observed[naming.resp].positions
            found[naming, naming][rows] = (matrix**2 * variances[np.ix_(places, slots)]).sum(axis=1)
        return FieldMoments(self.effects(shared + own), found)
