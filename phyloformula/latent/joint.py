"""Decides when group terms are better solved together, by a sparse factor or in eigenvectors, than one by one.

The choice compares rough times for one effective draw. It depends on the model alone, and never on the clock, so that
a seed always gives the same draws. Every choice has the same posterior.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phyloformula.design.design import Design
from phyloformula.design.likelihood import State
from phyloformula.gaussian.sparse import require_room
from phyloformula.latent.field import Field
from phyloformula.latent.sparse_field import SparseField, sparse_field
from phyloformula.latent.spectral_field import can_diagonalise, spectral_field
from phyloformula.terms.groups import Block

DRAWS = 4_000  # over which work that is done once is spread
FEW_PARAMETERS = 25  # up to which Metropolis steps, which need no gradient, can replace NUTS
MOST_ENTRIES = 30_000_000  # of a precision that is tried, and not required


@dataclass(frozen=True)
class Choice:
    """Blocks that act on the same predictors, or on predictors with correlated residuals."""

    design: Design
    blocks: Sequence[Block]
    probes: list[State]  # at two different sets of parameters
    is_gaussian: bool

    @cached_property
    def _rows(self) -> int:
        responses = {part.naming.resp for block in self.blocks for part in block.parts}
        return sum(len(self.design.rows.observed[name].frame) for name in responses)

    @property
    def _gradient(self) -> float:
        """The nanoseconds that any gradient spends on the rows."""
        return 3_000 + self._rows * (3 * len(self.blocks) + (5 if self.is_gaussian else 25))

    def _apart(self, blocks: Sequence[Block]) -> float:
        """The nanoseconds a gradient for transporting each of these blocks by itself."""
        total = 0.0
        for block in blocks:
            covariance, levels = block.covariance, len(block.levels)
            if covariance.root is not None:
                column = 30.0 * covariance.root.size
            elif covariance.is_sparse or (covariance.parameters and covariance.process(covariance.guesses) is None):
                column = np.inf if covariance.vecchia is None else 120.0 * levels
            else:
                column = 40.0 * levels if covariance.is_stepwise else 2.0 * levels**2
            total += column * len(block.columns)
        return total

    def _steps(self, apart: Sequence[Block]) -> float:
        """The gradients for an effective draw, with these blocks transported one by one."""
        related = [block for block in self.blocks if block.covariance.is_related]
        awkward = [block for block in apart if not (block.is_tree_shaped and block.covariance.is_stepwise)]
        # With about one level a row, effects that are not integrated out trade places with the residuals.
        if self.is_gaussian and any(2 * len(block.levels) * len(block.parts) > self._rows for block in awkward):
            return 400
        is_competing = len(related) > 1 and any(block in related for block in apart)
        return 60 if is_competing or any(block.covariance.is_sparse for block in awkward) else 15

    def _with_factor(self, blocks: Sequence[Block], factorisation: float) -> float:
        apart = [block for block in self.blocks if block not in blocks]
        gradient = 3 * factorisation + self._gradient + self._apart(apart)
        if apart or not self.is_gaussian:
            return self._steps(apart) * gradient
        unknown = sum(
            int(np.prod(parameter.shape)) for parameter in self.design.parameters if parameter.kind != "derived"
        )
        return 0.7 * gradient if unknown <= FEW_PARAMETERS else 5 * gradient

    def _sparse(self, blocks: Sequence[Block], to_beat: float) -> tuple[float, SparseField | None]:
        entries = sum(block.covariance.markov_entries * len(block.columns) for block in blocks)
        entries += max(len(block.levels) * len(block.columns) ** 2 / 2 for block in blocks)
        if np.isfinite(to_beat) and (entries > MOST_ENTRIES or self._with_factor(blocks, 12 * entries) > to_beat):
            return np.inf, None
        if any(block.covariance.markov(self.probes[0].values) is None for block in blocks):
            return np.inf, None
        field = sparse_field(blocks, self.design, self.probes[0].values)
        return self._with_factor(blocks, field.nanoseconds), field

    def _spectral(self, layer: tuple[Block, ...]) -> float:
        apart = [block for block in self.blocks if block not in layer]
        columns = sum(block.effect_count for block in apart)
        gradient = self._gradient + self._apart(apart) + 2.0 * self._rows * min(columns, self._rows)
        return 0.2 * len(layer[0].levels) ** 3 / DRAWS + (self._steps(apart) if apart else 5) * gradient

    def best(self, layers: Sequence[tuple[Block, ...]], must_integrate: bool) -> Field | None:
        """Return the field that takes all or some of the blocks, or None if they are best transported one by one."""
        least = np.inf if must_integrate else self._steps(self.blocks) * (self._gradient + self._apart(self.blocks))
        dense = [layer for layer in layers if self.is_gaussian and layer[0].covariance.has_spectrum]
        layer = max(dense, key=lambda each: len(each[0].levels), default=())
        if must_integrate and len(layer) < len(self.blocks):
            layer = ()
        if not (layer and self._spectral(layer) < least and can_diagonalise(layer, self.design, self.probes)):
            layer = ()
        least = self._spectral(layer) if layer else least

        related = [block for block in self.blocks if block.covariance.is_related]
        required = [block for block in related if block.covariance.is_sparse and block.covariance.root is None]
        found = tried = None
        for blocks in dict.fromkeys(map(tuple, [self.blocks] if must_integrate else [self.blocks, related, required])):
            # One tree is best left to its own passes.
            if blocks and not (len(blocks) == 1 and blocks[0].is_tree_shaped and blocks[0].covariance.is_stepwise):
                time, tried = self._sparse(blocks, least)
                least, found = (time, tried) if time < least else (least, found)
        if np.isinf(least) and tried is not None:
            require_room(tried.elimination, f"The effects of {', '.join(block.name for block in tried.blocks)}")
        return found or (spectral_field(layer, self.design, self.probes) if layer else None)
