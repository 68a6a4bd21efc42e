"""Turns penalised splines into a mixed model: columns with free coefficients, and blocks of exchangeable ones.

Penalties are scaled as mgcv scales them, so that a prior for `sds` means what it does in brms.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from phyloformula.ops import Floats
from phyloformula.terms.splines import Keep, Spline

# Points -> the unpenalised columns, then each penalised block.
type Basis = Callable[[Floats], list[Floats]]


class Split(NamedTuple):
    """Maps from new coefficients to a spline's own. The penalty is zero for `free`, and the identity for `curved`."""

    free: Floats
    curved: Floats


def _split(penalty: Floats, unpenalised: int) -> Split:
    values, vectors = np.linalg.eigh(penalty)
    return Split(vectors[:, :unpenalised], vectors[:, unpenalised:] / np.sqrt(values[unpenalised:]))


def _settled(columns: Floats, maps: Floats, leading: Floats | None = None) -> Floats:
    """Rotate `maps` to face fixed probes, so that the coefficients do not depend on LAPACK's choice of signs."""
    count = maps.shape[1]
    probes = np.cos(np.outer(np.arange(1, len(columns) + 1) ** 1.5, np.arange(1, count + 1)))
    probes = probes if leading is None else np.hstack([leading, probes])[:, :count]
    rotation, triangle = np.linalg.qr((columns @ maps).T @ probes)
    return maps @ rotation * np.where(np.diag(triangle) < 0, -1, 1)


def _mean_square(columns: Floats) -> float:
    return float(np.mean(columns**2)) if columns.size else 1.0


def _row_norm(columns: Floats) -> float:
    return float(np.abs(columns).sum(axis=1).max())


def single(spline: Spline, points: Floats, is_centred: bool, keep: Keep) -> Basis:
    columns = spline.columns(points)
    penalty = spline.penalty * _row_norm(columns) ** 2 / _row_norm(spline.penalty)
    constraints = 1 if is_centred else 0  # the curve sums to zero over the rows
    allowed = np.linalg.qr(columns.mean(axis=0)[:, None], mode="complete").Q[:, constraints:]
    free, curved = (allowed @ part for part in _split(allowed.T @ penalty @ allowed, spline.unpenalised - constraints))
    # Unpenalised columns are orthogonal, follow the variables, and are as large as the average penalised one.
    free = free @ np.linalg.inv(np.linalg.qr(columns @ free, mode="r"))
    free = _settled(columns, free, points - points.mean(axis=0)) * np.sqrt(len(points) * _mean_square(columns @ curved))
    maps = keep(np.hstack([free, _settled(columns, curved)]))
    return lambda new: np.hsplit(spline.columns(new) @ maps, [free.shape[1]])


def _margin(spline: Spline, points: Floats, keep: Keep) -> Split:
    """Split a margin so that each part has mean square 1, and the last unpenalised column is constant."""
    columns = spline.columns(points)
    free, curved = _split(spline.penalty, spline.unpenalised)
    centred = columns @ free - (columns @ free).mean(axis=0)
    free = free @ np.linalg.eigh(centred.T @ centred)[1][:, ::-1]
    trends = np.column_stack([*[points[:, 0] - points[:, 0].mean()] * (spline.unpenalised - 1), np.ones(len(points))])
    free = free * np.where(np.sum(columns @ free * trends, axis=0) < 0, -1, 1)
    return Split(*(keep(part / np.sqrt(_mean_square(columns @ part))) for part in (free, curved)))


def _row_products(parts: Sequence[Floats]) -> Floats:
    return reduce(
        lambda left, right: (left[:, :, None] * right[:, None]).reshape(len(left), left.shape[1] * right.shape[1]),
        parts,
    )


def tensor(splines: Sequence[Spline], points: Floats, is_centred: bool, keep: Keep) -> Basis:
    """Wood, Scheipl & Faraway (2013): a block for each choice of the margins' unpenalised and curved parts."""
    margins = [_margin(spline, points[:, [i]], keep) for i, spline in enumerate(splines)]

    def blocks(new: Floats) -> list[Floats]:
        columns = [spline.columns(new[:, [i]]) for i, spline in enumerate(splines)]
        parts = [(own @ margin.curved, own @ margin.free) for own, margin in zip(columns, margins, strict=True)]
        return [_row_products(choice[::-1]) for choice in itertools.product(*parts[::-1])]

    training = blocks(points)
    scale, means = _row_norm(np.hstack(training)), training[-1].mean(axis=0)
    maps = [keep(_settled(block, np.eye(block.shape[1]) / scale)) for block in training[:-1]]

    def basis(new: Floats) -> list[Floats]:
        *curved, free = blocks(new)
        return [(free - means)[:, -2::-1] if is_centred else free[:, ::-1], *map(np.matmul, curved, maps)]

    return basis
