"""A spatial field in Vecchia's form, transported place by place, where a sparse factor is too dear.

Each place is drawn from its regression on earlier ones, times a site that stands for all the rows near it. The prior is
thus exact at every range. Places far apart come first, and are held by their sites; later ones follow their neighbours.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from phyloformula import ops
from phyloformula.columns.matrix import INTERCEPT
from phyloformula.design.likelihood import State
from phyloformula.gaussian.neighbours import Regressions
from phyloformula.latent.field import Effects, Field
from phyloformula.latent.pseudo_observations import Sites, from_origin
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block


@dataclass(frozen=True, eq=False)
class NeighbourField(Field):
    """Its sites have a precision for each place and column. Correlated columns are drawn in turn."""

    can_lead = False

    block: Block

    @staticmethod
    def takes(block: Block) -> bool:
        return block.is_tree_shaped and not block.goes_by_factors and block.covariance.vecchia is not None

    @property
    def blocks(self) -> list[Block]:
        return [self.block]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.block.levels), len(self.block.columns)

    @property
    def _regressions(self) -> Regressions:
        assert self.block.covariance.vecchia is not None
        return self.block.covariance.vecchia

    def _range(self, values: Values) -> Array:
        return values[self.block.covariance.parameters[0].key]

    def _offsets(self, values: Values) -> list[Array]:
        """Return for each intercept the mean of its predictor's other terms, which the whole field makes up for."""
        effects = {block.key for block in self.design.blocks}
        state = self.design.state(self.design.rows, {key: values[key] for key in values if key not in effects})
        return [
            from_origin(self.design, state, naming).mean() if coef == INTERCEPT else 0.0
            for naming, coef in self.block.columns
        ]

    def no_sites(self) -> Sites:
        return Sites(np.zeros(self.shape), np.zeros(self.shape), {})

    def transport(self, state: State, sites: Sites, noise: Array) -> tuple[Effects, Array]:
        factor, standard, total = self.block.factor(state.values), list[Array](), 0.0
        for column, offset in enumerate(self._offsets(state.values)):
            own, precision = factor[column, column], sites.precision[:, column]
            explained = offset + sum(factor[column, earlier] * drawn for earlier, drawn in enumerate(standard))
            information = own * (sites.information[:, column] - precision * explained)
            drawn, density = self._regressions.transport(
                self._range(state.values), own * own * precision, information, noise[:, column]
            )
            standard, total = [*standard, drawn], total + density
        return {self.key: self.block.scaled(state.values, ops.stack(standard))}, total

    def from_prior(self, values: Values, noise: Array) -> Effects:
        return {self.key: self.block.effects_from(values, noise)}

    def fixed_sites(self, weights: Mapping[Naming, Floats], slopes: Mapping[Naming, Floats], values: Values) -> Sites:
        sites, factor, range_ = self.no_sites(), self.block.factor(values), self._range(values)
        for naming, columns, codes, matrix in self.design.rows.loadings[self.key]:
            for column, covariate in zip(columns, matrix.T, strict=True):
                own = np.bincount(codes, weights[naming] * covariate**2, self.shape[0])
                variance = factor[column, column] ** 2
                sites.precision[:, column] = self._regressions.gathered(range_, variance * own) / variance
        effects = values[self.key] if slopes else np.zeros(self.shape)
        sites.information[:] = sites.precision * (effects + self._offsets(values))
        if slopes:
            pulls = self._regressions.pulls(range_, np.linalg.lstsq(factor, effects.T)[0].T)
            sites.information[:] += pulls / np.diag(factor)
        return sites
