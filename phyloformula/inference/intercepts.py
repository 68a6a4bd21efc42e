"""Lets the intercepts of several predictors follow the covariance of their correlated group effects.

Intercepts are uncertain mostly because the groups' effects are: their covariance is about `c F F'` plus a constant,
for the effects' Cholesky factor `F`. Where the effects are nearly collinear the intercepts are confined to a plane,
which makes a funnel. So the sampler's `x` stands for `centre + (F diag(weights) + rest) @ inverse @ (x - centre)`.
This is an exact change of variables for any such numbers, and the identity until the pilot sets them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.columns.matrix import INTERCEPT
from phyloformula.design.design import Design
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.distributions import CONSTANT
from phyloformula.terms.groups import Block

# The pilot sees only the sum of the effects' part and the constant. At most this much is put down to the effects.
MOST_EXPLAINED = 0.95


class InterceptMap(NamedTuple):
    centre: Array
    weights: Array
    rest: Array  # lower triangular, like `inverse`
    inverse: Array

    @classmethod
    def identity(cls, size: int) -> "InterceptMap":
        return cls(np.zeros(size), np.zeros(size), np.eye(size), np.eye(size))

    @classmethod
    def fitted(cls, centre: Floats, covariance: Floats, factor: Floats) -> "InterceptMap":
        """Return the map that is the identity at this factor, and there changes as the intercepts' own factor does."""
        root = np.linalg.cholesky(covariance)
        inverse = np.tril(np.linalg.inv(root))
        share = MOST_EXPLAINED / np.linalg.norm(inverse @ factor, 2) ** 2
        weights = share * np.diag(factor) / np.diag(root)
        return cls(centre, weights, root - factor * weights, inverse)

    def apply(self, x: Array, factor: Array) -> tuple[Array, Array]:
        """Return the intercepts, and the log determinant of their Jacobian."""
        root, diagonal = factor * self.weights + self.rest, np.diag_indices(ops.shape(x)[0])
        moved = ops.apply_matrix(root, ops.apply_matrix(self.inverse, x - self.centre))
        return self.centre + moved, ops.log(root[diagonal] * self.inverse[diagonal]).sum()


@dataclass(frozen=True)
class LinkedIntercepts:
    """The population-level intercepts of some of a block's columns."""

    block: Block
    columns: Indices
    keys: list[str]

    def factor(self, values: Values) -> Array:
        """Of many effects of low rank, only the own parts can vanish one by one."""
        block = self.block
        if block.factors is None or not block.goes_by_factors:
            return ops.take(ops.take(block.factor(values), self.columns, -2), self.columns)
        own = values[block.sd.key] * ops.sqrt(block.factors.own_shares(values))
        return ops.take(own, self.columns) * np.eye(len(self.columns))


def linked_intercepts(design: Design) -> list[LinkedIntercepts]:
    """An intercept follows one block: one of related levels, or else with the fewest, which leaves it least known."""
    free = {
        parameter.key
        for parameter in design.parameters
        if parameter.kind == "real" and parameter.names == (parameter.key,)
        for prior in design.priors.by_key[parameter.key]
        if prior.name != CONSTANT and np.isinf([prior.lb, prior.ub]).all()
    }
    found = []
    for block in sorted(design.blocks, key=lambda own: (not own.covariance.is_related, len(own.levels))):
        keys = {i: naming.name(coef) for i, (naming, coef) in enumerate(block.columns) if coef == INTERCEPT}
        keys = {i: key for i, key in keys.items() if key in free}
        if block.cor is not None and block.has_one_factor and len(keys) > 1:
            found.append(LinkedIntercepts(block, np.array(list(keys)), list(keys.values())))
            free -= set(keys.values())
    return found
