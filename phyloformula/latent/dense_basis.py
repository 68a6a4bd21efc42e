"""Makes up for what the passes leave out of a field in a dense basis, where they see only each node's own precision.

That is all of the precision only while the levels' precisions keep the proportions that the basis was rotated for.
Otherwise the passes miss the means, by many standard deviations where the data say much.
"""

from collections.abc import Callable

import numpy as np

from phyloformula import ops
from phyloformula.gaussian import passes
from phyloformula.ops import Floats, Indices


def exact_means(field: passes.TreeGaussian, times_precision: Callable[[Floats], Floats], rough: Floats) -> Floats:
    """Return the nodes' means under the rows' whole precision. The passes, which gave `rough`, precondition GMRES."""
    from scipy.sparse.linalg import LinearOperator, gmres

    def with_the_rest(flat: Floats) -> Floats:
        nodes = flat.reshape(rough.shape)
        left_out = times_precision(nodes) - ops.apply_matrix(field.precision, nodes)
        return flat + passes.integrate(field._replace(information=left_out))[0].ravel()

    if not np.isfinite(rough).all():
        return rough
    operator = LinearOperator((rough.size, rough.size), with_the_rest, dtype=float)
    return gmres(operator, rough.ravel(), rtol=1e-3, restart=40, maxiter=1)[0].reshape(rough.shape)


def in_proportion(weights: Floats, levels: Indices, squares: Floats, profile: Floats) -> Floats:
    """Rescale the rows' precisions so that the levels' are a multiple of `profile`, with the same sum.

    `squares` has each row's squared covariate.
    """
    positive = weights + 1e-6 * weights.mean()
    by_level = np.bincount(levels, positive * squares, len(profile))
    wanted = np.where(by_level > 0, profile, 0)
    if not wanted.any():
        return weights
    return positive * (by_level.sum() / wanted.sum() * wanted / np.where(by_level > 0, by_level, 1))[levels]
