"""Draws as plain data, which can be sent between processes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from phyloformula.design.design import Design
from phyloformula.executors import ONE_BLAS_THREAD
from phyloformula.inference.draws import Deferred, Draws
from phyloformula.ops import Floats, Indices


class LookedUp(Deferred):
    """Deferred effects that already exist somewhere: in a file, in arrays or in other draws."""

    def __init__(
        self, shapes: Mapping[str, tuple[int, ...]], count: int, read: Callable[[Indices], dict[str, Floats]]
    ) -> None:
        super().__init__(shapes, count, lambda draws: read(np.arange(*draws.indices(count))))
        self._read = read

    @classmethod
    def in_arrays(cls, arrays: Mapping[str, Floats], count: int) -> "LookedUp":
        shapes = {key: array.shape[1:] for key, array in arrays.items()}
        return cls(shapes, count, lambda draws: {key: array[draws] for key, array in arrays.items()})

    def at(self, draws: Indices) -> dict[str, Floats]:
        return self._read(draws)


@dataclass(frozen=True)
class Packed:
    """Draws without their deferred effects: with those that cannot be made again, and the shapes of those that can."""

    draws: Draws
    effects: dict[str, Floats]
    shapes: dict[str, tuple[int, ...]]

    def unpack(self, design: Design) -> Draws:
        draws = self.draws
        if self.effects:
            return replace(draws, deferred=LookedUp.in_arrays(self.effects, draws.count))
        if not self.shapes:
            return draws
        remade = cache(lambda: _remade(design, draws))
        return replace(draws, deferred=Deferred(self.shapes, draws.count, lambda chunk: remade().make(chunk)))


def pack(draws: Draws) -> Packed:
    deferred, plain = draws.deferred, replace(draws, deferred=None)
    if deferred is None:
        return Packed(plain, {}, {})
    if isinstance(deferred, LookedUp) or draws.settings is None or draws.settings.sample_prior == "only":
        return Packed(plain, deferred.at(np.arange(draws.count)), {})
    return Packed(plain, {}, deferred.shapes)


def _remade(design: Design, draws: Draws) -> Deferred:
    from phyloformula.inference.sampling import _deferred, prepare

    assert draws.settings is not None
    with ONE_BLAS_THREAD:
        integrated = [each for each in prepare(design, draws.settings.method)[1] if each.role == "integrated"]
    deferred = _deferred(design, integrated, draws.stored, draws.settings, sees_data=True)
    assert deferred is not None
    return deferred
