"""A field in the independent innovations of its covariance, such as Mendelian deviations, where a factor is too dear.

Each innovation is transported as if the rows informed it alone. That costs one pass of the square root.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from phyloformula import ops
from phyloformula.design.design import Design
from phyloformula.gaussian.process import TreeProcess, star
from phyloformula.gaussian.roots import Root
from phyloformula.latent.field import Effects
from phyloformula.latent.pseudo_observations import Sites
from phyloformula.latent.tree_field import Layer, TreeField, attach
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block


@dataclass(frozen=True, eq=False)
class RootField(TreeField):
    """A star of innovations. They are informed far from independently, so it never follows the other terms."""

    can_lead = False

    root: Root

    def process(self, values: Values) -> TreeProcess:
        return star(self.root.size)

    def _to_nodes(self, rows: Array, places: Indices, power: int) -> Array:
        levels = np.bincount(places, rows, len(self.blocks[0].levels))
        return np.pad((self.root if power == 1 else self.root.squared()).transposed(levels[:, None])[:, 0], (1, 0))

    def effects(self, nodes: Array) -> Effects:
        return {self.key: self.root.apply(nodes[..., 1:, :])}

    def fixed_sites(self, weights: Mapping[Naming, Floats], slopes: Mapping[Naming, Floats], values: Values) -> Sites:
        precision = self.gather_precision({(naming, naming): weight for naming, weight in weights.items()})
        information = self.gather_information(slopes)
        if slopes:
            nodes = np.pad(
                np.column_stack([self._innovations(column) for column in values[self.key].T]), ((1, 0), (0, 0))
            )
            information = information + ops.apply_matrix(precision, nodes)
        return Sites(precision, information, {})

    def _innovations(self, effects: Floats) -> Floats:
        """Return the smallest innovations that give these effects, as those at a mode are."""
        from scipy.sparse.linalg import LinearOperator, lsmr

        operator = LinearOperator(
            (len(effects), self.root.size),
            matvec=lambda noise: self.root.apply(noise.reshape(-1, 1)),
            rmatvec=lambda levels: self.root.transposed(levels.reshape(-1, 1)),
            dtype=float,
        )
        return lsmr(operator, effects, atol=1e-4, btol=1e-4, maxiter=200)[0]


def root_field(block: Block, design: Design) -> RootField:
    root = block.covariance.root
    assert root is not None
    slots = list(block.columns)
    layers = (Layer((block,), np.arange(1, root.size + 1), None),)
    attachments = attach([block], design, lambda codes: codes)
    return RootField(layers, slots, star(root.size).parent, attachments, None, root, design=design)
