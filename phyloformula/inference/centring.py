"""Partial centring of shrunk coefficients (Papaspiliopoulos, Roberts & Sköld 2007).

A coefficient is `scale * z`. Where the data know it well, `z` narrows as the scale grows, which makes a funnel. So the
sampler's `u` stands for `z = u / sqrt(1 + scale^2 * precision)`: non-centred at small scales, and centred at large
ones. This is an exact change of variables for any precisions, and the identity until the pilot sets them.
"""

from typing import NamedTuple

from phyloformula import ops
from phyloformula.ops import Array, Values


class Centring(NamedTuple):
    scales: str  # their key
    precisions: Array  # of the likelihood in each coefficient, given the others

    def apply(self, u: Array, values: Values) -> tuple[Array, Array]:
        """Return `z`, and what turns a standard normal density of `u` into that of `z` with its Jacobian."""
        gains = ops.square(values[self.scales]) * self.precisions
        z = u / ops.sqrt(1 + gains)
        return z, (gains * ops.square(z) - ops.log1p(gains)) / 2
