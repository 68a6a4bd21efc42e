"""Vecchia's (1988) approximation of a Gaussian field: each place is regressed on its nearest predecessors.

Places are in maximin order, farthest first (Guinness 2018, Technometrics 60). The regressions depend on one range, so
they are solved once on a grid of log ranges (the rungs of a ladder) and read from a cubic spline. That leaves no
factorisation in the gradient.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.gaussian.markov import Markov, from_regressions
from phyloformula.gaussian.passes import run
from phyloformula.native.kernel import helper, kernel
from phyloformula.ops import Array, Floats, Indices

NEIGHBOURS = 40
STEP = 0.25  # between the ladder's log ranges
MARGIN = 6  # rungs past the longest range, over which the spline forgets its end
SOLVED_AT_ONCE = 256
PASSED_ON = 0.6  # of a place's precision, since chains stick where a site is too narrow


class Regressions(NamedTuple):
    order: Indices  # the places that are regressed, in turn
    neighbours: Indices  # (regressions, NEIGHBOURS)
    table: Floats  # (rungs, regressions, NEIGHBOURS + 1): spline coefficients of the weights, then of the residual sd
    lowest: float  # the log range of the first rung

    def transport(self, range_: Array, precision: Array, information: Array, noise: Array) -> tuple[Array, Array]:
        """Turn noise (..., places) into the field, each place as if its own Gaussian information were all there is.

        Also returns the log prior density plus the log Jacobian. Places that are not regressed keep their values.
        """
        arrays = [noise, precision, information, self._rung(range_), self.order, self.neighbours, self.table]
        field, density, _ = run(_transport, (0, None, 0), arrays, _transport_pullback)
        return field, density

    def colour(self, range_: Array, noise: Array) -> Array:
        """Turn noise (..., places, k) into the field before any data."""
        nothing, columns = np.zeros(ops.shape(noise)[-2]), ops.unstack(noise, ops.shape(noise)[-1])
        return ops.stack([self.transport(range_, nothing, nothing, column)[0] for column in columns])

    def at(self, range_: Array) -> Array:
        """Return each regression's weights, and then its residual sd."""
        return run(_blended, (self.table.shape[1:],), [self._rung(range_), self.table], _blended_pullback)[0]

    def gathered(self, range_: Floats, precision: Floats) -> Floats:
        """Return roughly what each place's precision becomes once the later places are integrated out."""
        return run(_gather, (0,), [precision, self.at(range_), self.order, self.neighbours])[0]

    def pulls(self, range_: Floats, field: Floats) -> Floats:
        """Return each place's residual over its variance, for a field (places, k). All places must be regressed."""
        blended, found = self.at(range_), np.empty(field.shape)
        expected = (blended[:, :-1, None] * field[self.neighbours]).sum(axis=1)
        found[self.order] = (field[self.order] - expected) / blended[:, -1:] ** 2
        return found

    def markov(self, range_: Array) -> Markov:
        """Return the regressions as contrasts. All places must be regressed."""
        blended = self.at(range_)
        is_real = np.column_stack([self.neighbours != self.order[:, None], np.ones(len(self.order), bool)])
        # The residual sd's place in each regression is taken by the coefficient 1 of the place itself.
        is_weight = np.arange(NEIGHBOURS + 1) < NEIGHBOURS
        coefficients = (blended * np.where(is_weight, -1.0, 0.0) + np.where(is_weight, 0.0, 1.0)).reshape(
            (*ops.shape(blended)[:-2], -1)
        )
        return from_regressions(
            is_real.sum(axis=1),
            np.column_stack([self.neighbours, self.order])[is_real],
            ops.take(coefficients, np.flatnonzero(is_real)),
            ops.square(blended[..., -1]),
            np.arange(len(self.order)),
        )

    def _rung(self, range_: Array) -> Array:
        return (ops.log(range_) - self.lowest) / STEP


def _farthest_first(points: Floats, known: int) -> tuple[Indices, Indices, Floats]:
    """Return the order of the places after the `known` ones, and each one's neighbours and distance to the nearest.

    A place with too few predecessors is padded with itself.
    """
    from scipy.spatial import KDTree

    count = len(points) - known
    sequence, axes = np.arange(len(points)), np.ascontiguousarray(points.T)
    neighbours, spacing = np.empty((count, NEIGHBOURS), np.int64), np.empty(count)
    gap = KDTree(points[:known]).query(points)[0] ** 2 if known else np.full(len(points), np.inf)
    gap[:known] = -1
    for step in range(count):
        place = int(gap.argmax() if known or step else ((points - points.mean(axis=0)) ** 2).sum(axis=1).argmin())
        squared = ((axes - axes[:, place, None]) ** 2).sum(axis=0)
        earlier = sequence[: known + step]
        if len(earlier) > NEIGHBOURS:
            earlier = earlier[np.argpartition(squared[earlier], NEIGHBOURS)[:NEIGHBOURS]]
        neighbours[step] = place
        neighbours[step, : len(earlier)] = earlier
        sequence[known + step], spacing[step] = place, gap[place]
        gap = np.minimum(gap, squared)
        gap[place] = -1
    return sequence[known:], neighbours, np.sqrt(spacing)


def regress(
    points: Floats, known: int, correlation: Callable[[Floats], Floats], nugget: float, longest: float
) -> Regressions:
    """Solve the regressions of the places after the `known` ones. `correlation` takes distances over the range."""
    from scipy.ndimage import spline_filter1d
    from scipy.spatial import KDTree

    order, neighbours, spacing = _farthest_first(points, known)
    # Below this range all distinct places are independent.
    shortest = max(spacing[spacing > 0].min(initial=longest), 1e-7 * np.ptp(points, axis=0).max()) / 20
    ranges = np.exp(np.arange(np.log(shortest), np.log(longest) + MARGIN * STEP, STEP))
    table = np.empty((len(ranges), len(order), NEIGHBOURS + 1))
    diagonal, nearby_first = np.arange(NEIGHBOURS + 1), KDTree(points[order], leafsize=SOLVED_AT_ONCE).indices
    for start in range(0, len(order), SOLVED_AT_ONCE):
        some = nearby_first[start : start + SOLVED_AT_ONCE]
        near = points[np.column_stack([neighbours[some], order[some]])]
        distances = np.linalg.norm(near[:, :, None] - near[:, None], axis=-1)
        is_real = np.pad(neighbours[some] != order[some, None], ((0, 0), (0, 1)), constant_values=True)
        is_pair = (is_real[:, :, None] & is_real[:, None]) | np.eye(NEIGHBOURS + 1, dtype=bool)
        # Nearby places share most of their neighbours, so each distance recurs many times.
        distinct, repeats = np.unique(distances, return_inverse=True)
        repeats = np.where(is_pair, repeats.reshape(distances.shape), len(distinct))
        for rung, range_ in enumerate(ranges):
            # Correlations too small to matter would be slow to multiply.
            matrices = np.append(correlation((distinct / range_).clip(max=40)), 0)[repeats]
            matrices[:, diagonal, diagonal] += nugget
            table[rung, some] = run(_last_regression, (1,), [np.linalg.cholesky(matrices), table[rung, some]])[0]
    return Regressions(order, neighbours, spline_filter1d(table, axis=0, output=table), float(np.log(shortest)))


@kernel("f1 f2 f1")
def _last_regression(out: Floats, factor: Floats, _shape: Floats) -> None:
    """From a Cholesky factor, give the weights of the last variable on the others, then its residual sd."""
    last = len(out) - 1
    for j in range(len(out)):
        out[j] = factor[last, j]
    for i in range(last - 1, -1, -1):
        out[i] /= factor[i, i]
        for j in range(i):
            out[j] -= out[i] * factor[i, j]


@kernel("f1 f1 f2 i1 i2")
def _gather(P: Floats, own: Floats, blended: Floats, order: Indices, neighbours: Indices) -> None:
    """As in the pass up a tree, but a place shares its precision among its neighbours by their squared weights."""
    last = neighbours.shape[1]
    for i in range(len(P)):
        P[i] = own[i]
    for i in range(len(order) - 1, -1, -1):
        total, squares = 0.0, 1e-300
        for j in range(last):
            total, squares = total + blended[i, j], squares + blended[i, j] ** 2
        passed = P[order[i]] / (1 + blended[i, last] ** 2 * P[order[i]]) * (PASSED_ON * total**2 / squares)
        for j in range(last):
            P[neighbours[i, j]] += passed * blended[i, j] ** 2


@helper
def _spline(rung: float, rungs: int) -> tuple[int, float, float]:
    """Return the first of the four rungs that are read, the place between the middle two, and 0 if that is clipped."""
    inside = min(max(rung, 1.0), rungs - 2.000001) if math.isfinite(rung) else 1.0
    return int(inside) - 1, inside - int(inside), 1.0 if inside == rung else 0.0


@helper
def _blend(table: Floats, first: int, i: int, j: int, shares: tuple[float, float, float, float]) -> float:
    return (
        shares[0] * table[first, i, j]
        + shares[1] * table[first + 1, i, j]
        + shares[2] * table[first + 2, i, j]
        + shares[3] * table[first + 3, i, j]
    )


@helper
def _shares(t: float) -> tuple[float, float, float, float]:
    s = 1.0 - t
    return s * s * s / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t / 6


@helper
def _slopes(t: float) -> tuple[float, float, float, float]:
    s = 1.0 - t
    return -s * s / 2, t * (1.5 * t - 2), s * (2 - 1.5 * s), t * t / 2


@kernel("f2 f1 f3")
def _blended(out: Floats, rung: Floats, table: Floats) -> None:
    first, t, _ = _spline(rung[0], len(table))
    shares = _shares(t)
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = _blend(table, first, i, j, shares)


@kernel("f1 f2 f1 f3")
def _blended_adjoint(d_rung: Floats, d_out: Floats, rung: Floats, table: Floats) -> None:
    first, t, is_inside = _spline(rung[0], len(table))
    slopes, total = _slopes(t), 0.0
    for i in range(len(d_out)):
        for j in range(d_out.shape[1]):
            total += d_out[i, j] * _blend(table, first, i, j, slopes)
    d_rung[0] = total * is_inside


def _blended_pullback(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    return [run(_blended_adjoint, (None,), [cotangents[0], *inputs])[0], None]


@kernel("f1 f1 f1 f1 f1 f1 f1 i1 i2 f3")
def _transport(
    v: Floats, density: Floats, start: Floats,
    z: Floats, P: Floats, h: Floats, rung: Floats, order: Indices, neighbours: Indices, table: Floats,
) -> None:  # fmt: skip
    """The pass down of `gaussian.scalar_kernels`, where a place starts from its regression and not from a parent."""
    first, t, _ = _spline(rung[0], len(table))
    shares, last, total = _shares(t), neighbours.shape[1], 0.0
    for i in range(len(v)):
        v[i] = z[i]
    for i in range(len(order)):
        own, r, expected = np.uint64(order[i]), _blend(table, first, i, last, shares), 0.0
        for j in range(last):
            expected += _blend(table, first, i, j, shares) * v[np.uint64(neighbours[i, j])]
        a = 1.0 / (1.0 + r * r * P[own])
        e = math.sqrt(a) * z[own] + a * r * (h[own] - P[own] * expected)
        start[own], v[own] = expected, expected + r * e
        total += (math.log(a) if a < 1.0 else 0.0) - e * e
    density[0] = total / 2


@kernel("f1 f1 f1 f1 f1 f1 f1 f1 f1 f1 f1 f1 i1 i2 f3")
def _transport_adjoint(
    d_z: Floats, d_P: Floats, d_h: Floats, d_rung: Floats, d_v: Floats, d_density: Floats, v: Floats, start: Floats,
    z: Floats, P: Floats, h: Floats, rung: Floats, order: Indices, neighbours: Indices, table: Floats,
) -> None:  # fmt: skip
    """`d_z` collects the cotangent of each place's value, until its own turn."""
    first, t, is_inside = _spline(rung[0], len(table))
    shares, slopes, last, weight, total = _shares(t), _slopes(t), neighbours.shape[1], d_density[0], 0.0
    for i in range(len(v)):
        d_z[i], d_P[i], d_h[i] = d_v[i], 0.0, 0.0
    for i in range(len(order) - 1, -1, -1):
        own, r = np.uint64(order[i]), _blend(table, first, i, last, shares)
        a = 1.0 / (1.0 + r * r * P[own])
        root, pull, d_value = math.sqrt(a), a * (h[own] - P[own] * start[own]), d_z[own]
        e = root * z[own] + r * pull
        d_e = r * d_value - weight * e
        d_share = (d_e * (r * pull + root * z[own] / 2) + weight / 2) * a * r
        d_z[own], d_h[own] = root * d_e, a * r * d_e
        d_P[own] = -d_h[own] * start[own] - d_share * r
        d_start, change = d_value - d_h[own] * P[own], 0.0
        for j in range(last):
            change += _blend(table, first, i, j, slopes) * v[np.uint64(neighbours[i, j])]
        for j in range(last):
            d_z[np.uint64(neighbours[i, j])] += d_start * _blend(table, first, i, j, shares)
        d_r = e * d_value + d_e * pull - 2 * d_share * P[own]
        total += d_start * change + d_r * _blend(table, first, i, last, slopes)
    d_rung[0] = total * is_inside


def _transport_pullback(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    arrays = [*cotangents[:2], outputs[0], outputs[2], *inputs]
    return [*run(_transport_adjoint, (0, 0, 0, None), arrays), None, None, None]
