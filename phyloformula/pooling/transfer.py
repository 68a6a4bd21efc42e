"""Draws as plain data, which can be sent between processes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from phyloformula.design.design import Design
from phyloformula.inference.draws import Deferred, Draws
from phyloformula.inference.gaps import deferred_again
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
    """Draws ready to pickle. Deferred effects are left out, and `effects` holds those that cannot be drawn again."""

    draws: Draws
    effects: dict[str, Floats]

    def unpack(self, design: Design) -> Draws:
        draws = self.draws
        if self.effects:
            return replace(draws, deferred=LookedUp.in_arrays(self.effects, draws.count))
        return (
            replace(draws, deferred=deferred_again(design, draws.stored, draws.settings)) if draws.settings else draws
        )


def pack(draws: Draws) -> Packed:
    effects = draws.deferred.at(np.arange(draws.count)) if isinstance(draws.deferred, LookedUp) else {}
    return Packed(replace(draws, deferred=None), effects)
