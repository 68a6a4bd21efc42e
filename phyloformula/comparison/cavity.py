"""What a tree says of each node from everything but one piece of information about it."""

from collections.abc import Callable

import numpy as np

from phyloformula.covariance.base import Covariance
from phyloformula.native.kernel import Kernel, helper
from phyloformula.ops import Floats, Indices, Values
from phyloformula.posterior.covariances import is_stepwise

# The precision that stands for an exact value. Nothing is subtracted below, so it costs no digits.
EXACT = 1e40
# Added to a correlation matrix's diagonal, so that a singular one has an inverse.
JITTER = 1e-10


@helper
def _fill_cavities(
    mean: Floats, variance: Floats, work: Floats,
    parent: Indices, r: Floats, phi: Floats, places: Indices, P: Floats, h: Floats,
) -> None:  # fmt: skip
    """Each message notes the sum of those before it at its node, and the way back adds those after it.

    Subtracting a message from the node's total would lose every digit when it is nearly all of that total.
    A node's `work` is: its total (P, h), later the sum of those after; its message; the sum of those before it;
    and its mean and variance given all that lies outside its clade.
    """
    for i in range(len(parent)):
        work[i, 0] = work[i, 1] = 0.0
    for j in range(len(places)):
        node = np.uint64(places[j])
        variance[j], mean[j] = work[node, 0], work[node, 1]
        work[node, 0] += P[j]
        work[node, 1] += h[j]
    for i in range(len(parent) - 1, 0, -1):
        above = np.uint64(parent[i])
        share = phi[i] / (1.0 + r[i] * r[i] * work[i, 0])
        sent_P, sent_h = share * phi[i] * work[i, 0], share * work[i, 1]
        work[i, 0] = work[i, 1] = 0.0
        work[i, 2], work[i, 3], work[i, 4], work[i, 5] = sent_P, sent_h, work[above, 0], work[above, 1]
        work[above, 0] += sent_P
        work[above, 1] += sent_h
    work[0, 0] = work[0, 1] = work[0, 6] = work[0, 7] = 0.0
    for i in range(1, len(parent)):
        above = np.uint64(parent[i])
        outside = work[above, 7]
        share = phi[i] / (1.0 + outside * (work[i, 4] + work[above, 0]))
        work[i, 6] = share * (work[above, 6] + outside * (work[i, 5] + work[above, 1]))
        work[i, 7] = share * phi[i] * outside + r[i] * r[i]
        work[above, 0] += work[i, 2]
        work[above, 1] += work[i, 3]
    for j in range(len(places) - 1, -1, -1):
        node = np.uint64(places[j])
        outside = work[node, 7]
        share = 1.0 / (1.0 + outside * (variance[j] + work[node, 0]))
        mean[j] = share * (work[node, 6] + outside * (mean[j] + work[node, 1]))
        variance[j] = share * outside
        work[node, 0] += P[j]
        work[node, 1] += h[j]


def _make_cavities() -> Callable[..., None]:
    def body(
        mean: Floats, variance: Floats, work: Floats, parent: Indices, places: Indices,
        r: Floats, phi: Floats, P: Floats, h: Floats,
    ) -> None:  # fmt: skip
        _fill_cavities(mean, variance, work, parent, r, phi, places, P, h)

    return body


def _make_row_densities() -> Callable[..., None]:
    from phyloformula.native.elementary import log

    def body(
        density: Floats, rows: Floats, work: Floats, parent: Indices, places: Indices,
        r: Floats, phi: Floats, loading: Floats, seen: Floats, weight: Floats, residual: Floats,
    ) -> None:  # fmt: skip
        W, P, h, mean, variance = rows[0], rows[1], rows[2], rows[3], rows[4]
        for j in range(len(places)):
            W[j] = weight[min(j, len(weight) - 1)]
        for j in range(len(places)):
            P[j], h[j] = W[j] * seen[j] * loading[j], W[j] * seen[j] * residual[j]
        _fill_cavities(mean, variance, work, parent, r, phi, places, P, h)
        for j in range(len(places)):
            widening, error = 1.0 + W[j] * loading[j] * loading[j] * variance[j], residual[j] - loading[j] * mean[j]
            density[j] = -0.5 * (log(widening) + W[j] * error * error / widening)

    return body


_CAVITIES = Kernel(_make_cavities, "f1 f1 f2 i1 i1 f1 f1 f1 f1")
_ROW_DENSITIES = Kernel(_make_row_densities, "f1 f2 f2 i1 i1 f1 f1 f1 f1 f1 f1")


def _arguments(parent: Indices, places: Indices, *floats: Floats) -> tuple[Floats, list[np.ndarray]]:
    """Return an empty result with a column for each place, and what both kernels take after their results."""
    arrays = [np.ascontiguousarray(each, float) for each in floats]
    result = np.empty((*np.broadcast_shapes(*(each.shape[:-1] for each in arrays), (1,)), len(places)))
    indices = [np.ascontiguousarray(each, np.int64) for each in (parent, places)]
    return result, [np.empty((len(parent), 8)), *indices, *(e[0] if e.shape[:-1] == (1,) else e for e in arrays)]


def cavities(
    parent: Indices, scale: Floats, carry: Floats, places: Indices, precision: Floats, information: Floats
) -> tuple[Floats, Floats]:
    """Return the mean and variance of the node `places[j]` given every site but the `j`th, for each `j`.

    The nodes follow `v = carry * v_parent + scale * e`. A site is `exp(information * v - precision * v^2 / 2)`.
    All floats may have a leading axis of draws.
    """
    mean, arguments = _arguments(parent, places, scale, carry, precision, information)
    _CAVITIES(mean, variance := np.empty_like(mean), *arguments)
    return mean, variance


def row_densities(
    tree: tuple[Floats, ...], places: Indices, loading: Floats, is_seen: Floats | int, weight: Floats, residual: Floats
) -> Floats:
    """Return the log of the mean of `exp(-weight * (residual - loading * v)^2 / 2)`, given the other rows seen.

    `tree` is the parent, scale and carry of `cavities`.
    """
    density, arguments = _arguments(tree[0], places, *tree[1:], loading, loading * is_seen, weight, residual)
    _ROW_DENSITIES(density, np.empty((5, len(places))), *arguments)
    return density


class GivenOtherLevels:
    """The distribution of each level's effects given those of all the other levels."""

    def __init__(self, covariance: Covariance) -> None:
        self.covariance = covariance
        self.is_stepwise = is_stepwise(covariance)
        self.inverse = None if self.is_stepwise or covariance.parameters else _inverse(covariance.dense({}))

    def moments(self, values: Values, effects: Floats) -> tuple[list[Floats], Floats]:
        """Return each column's mean (draws, levels), and the variance by which to multiply the effects' covariance."""
        columns = np.moveaxis(effects, -1, 0)
        if self.is_stepwise:
            process = self.covariance.process(values)
            assert process is not None
            precision = np.full(len(process.levels), EXACT)
            found = [cavities(*process[:3], process.levels, precision, EXACT * column) for column in columns]
            return [mean for mean, _ in found], found[0][1]
        if self.inverse is not None:
            variance = 1 / np.diag(self.inverse)
            return [column - column @ self.inverse * variance for column in columns], variance
        means, variances = np.empty(effects.shape), np.empty(effects.shape[:2])
        for draw, own in enumerate(effects):
            inverse = _inverse(self.covariance.dense({p.key: values[p.key][draw] for p in self.covariance.parameters}))
            variances[draw] = 1 / np.diag(inverse)
            means[draw] = own - inverse @ own * variances[draw, :, None]
        return list(np.moveaxis(means, -1, 0)), variances


def _inverse(matrix: Floats) -> Floats:
    scale = np.sqrt(np.diag(matrix).clip(JITTER**3 * matrix.max()))
    unit = matrix / np.outer(scale, scale)
    # A matrix that was rounded for export may have eigenvalues a little below zero.
    eigenvalues, vectors = np.linalg.eigh(unit)
    return (vectors / (eigenvalues.clip(0) + JITTER)) @ vectors.T / np.outer(scale, scale)
