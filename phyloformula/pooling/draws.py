"""Joins the draws of several parts, chain after chain."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from phyloformula.inference.draws import CACHED_NUMBERS, Deferred, Draws
from phyloformula.inference.settings import Settings
from phyloformula.ops import Floats, Indices
from phyloformula.pooling.transfer import LookedUp


class _SharingOneCache(Deferred):
    """Deferred effects that drop their cached chunk when another part is read, to bound the memory of all parts."""

    def __init__(self, deferred: Deferred, last_read: list["_SharingOneCache"]) -> None:
        super().__init__(deferred.shapes, deferred.count, deferred.make)
        self._keeps_all, self._last_read = False, last_read

    def at(self, draws: Indices) -> dict[str, Floats]:
        for other in self._last_read:
            if other is not self:
                other._made = {}
        self._last_read[:] = [self]
        return super().at(draws)


def pool(parts: Sequence[Draws], settings: Settings | None) -> tuple[Draws, list[Draws]]:
    """Return the pooled draws, and the parts again as views of the same memory. The parts are equally long."""
    first, count = parts[0], sum(part.count for part in parts)
    stored = _joined([part.stored for part in parts])
    # An effect may be integrated out on one covariance and sampled on another.
    shapes = {key: array.shape[1:] for key, array in first.stored.items() if key not in stored}
    shapes |= first.deferred.shapes if first.deferred else {}
    is_large = count * sum(map(math.prod, shapes.values())) > CACHED_NUMBERS
    statistics, prior = _joined([part.statistics for part in parts]), _joined([part.prior for part in parts])
    last_read: list[_SharingOneCache] = []
    views = []
    for number, part in enumerate(parts):
        # In place, since a part's deferred effects are drawn from the same dict.
        for own, joined in ((part.stored, stored), (part.statistics, statistics), (part.prior, prior)):
            own |= {key: array.reshape(len(parts), *own[key].shape)[number] for key, array in joined.items()}
        forgets = is_large and not isinstance(part.deferred, LookedUp)
        views.append(
            replace(part, deferred=_SharingOneCache(part.deferred, last_read)) if part.deferred and forgets else part
        )
    pooled = replace(
        max(parts, key=lambda part: len(part.attempts)),
        chains=sum(part.chains for part in parts),
        count=count,
        stored=stored,
        deferred=_looked_up(views, shapes) if shapes else None,
        statistics=statistics,
        settings=settings,
        timings={stage: sum(part.timings[stage] for part in parts) for stage in first.timings},
        prior=prior,
    )
    return pooled, views


def _joined(parts: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    shared = [key for key in parts[0] if all(key in part for part in parts)]
    return {key: np.concatenate([part[key] for part in parts]) for key in shared}


def _looked_up(parts: Sequence[Draws], shapes: Mapping[str, tuple[int, ...]]) -> LookedUp:
    def read(draws: Indices) -> dict[str, Floats]:
        found = {key: np.empty((len(draws), *shape)) for key, shape in shapes.items()}
        numbers, within = np.divmod(draws, parts[0].count)
        for number in np.unique(numbers).tolist():
            wanted = np.flatnonzero(numbers == number)
            values = parts[number].at(within[wanted])
            for key, array in found.items():
                array[wanted] = values[key]
        return found

    return LookedUp(shapes, len(parts) * parts[0].count, read)
