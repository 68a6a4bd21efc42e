"""What sampling returns: draws on the natural scale, whichever way they were sampled."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from phyloformula.inference.settings import Settings, array_threads
from phyloformula.ops import Floats, Indices

CHUNK_NUMBERS = 2**20
CACHED_NUMBERS = 2**26  # half a gigabyte


class Attempt(NamedTuple):
    """One run of all chains. Only one attempt's draws are kept: the last, unless an earlier one `is_preferred`."""

    adapt_delta: float
    warmup: int
    divergences: int
    seconds: float
    stretch: int = 1  # its chains were this many times longer than asked, and thinned to match
    is_preferred: bool = False  # to the last, for its better diagnostics
    lacks_modes: bool = False  # the posterior has modes that its draws leave out, or weigh wrongly
    acceptance: float | None = None  # the share of Metropolis proposals that were accepted; None under NUTS


class Deferred:
    """Effects that are made, or read from a file, only when asked for: always the same, a chunk at a time.

    Parameters
    ----------
    shapes
        The shape of one draw, by key.
    make
        Returns the effects for a range of draws.
    """

    def __init__(
        self, shapes: Mapping[str, tuple[int, ...]], count: int, make: Callable[[slice], dict[str, Floats]]
    ) -> None:
        self.shapes, self.count, self.make = dict(shapes), count, make
        numbers = max(1, sum(int(np.prod(shape)) for shape in shapes.values()))
        self.chunk = max(1, CHUNK_NUMBERS // (12 * numbers))
        self._keeps_all = numbers * count <= CACHED_NUMBERS
        self._made: dict[int, dict[str, Floats]] = {}

    def at(self, draws: Indices) -> dict[str, Floats]:
        found = {key: np.empty((len(draws), *shape)) for key, shape in self.shapes.items()}
        for number in np.unique(draws // self.chunk).tolist():
            made = self._made.get(number) or self.make(
                slice(number * self.chunk, min((number + 1) * self.chunk, self.count))
            )
            self._made = self._made if self._keeps_all else {}
            self._made[number] = made
            wanted = np.flatnonzero(draws // self.chunk == number)
            for key, array in found.items():
                array[wanted] = made[key][draws[wanted] % self.chunk]
        return found


@dataclass(frozen=True, eq=False)
class Draws:
    """Draws are numbered chain by chain.

    Attributes
    ----------
    stored
        Parameter or block key -> array of shape (draws, *shape).
    deferred
        The effects that `stored` lacks.
    statistics
        NUTS's statistics by name, each of shape (chains, draws in a chain); empty when NUTS did not run.
    prior
        Independent draws of the parameters that have a proper prior, if `sample_prior=True` asked for them.
    how
        For each block key: "integrated", "transported" or "plain".
    versions
        Of the packages that made the draws, by name; empty if they were not recorded.
    """

    chains: int
    count: int
    stored: dict[str, Floats]
    deferred: Deferred | None = None
    statistics: dict[str, np.ndarray] = field(default_factory=dict)
    settings: Settings | None = None
    attempts: tuple[Attempt, ...] = ()
    timings: dict[str, float] = field(default_factory=dict)
    prior: dict[str, Floats] = field(default_factory=dict)
    how: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def kept_attempt(self) -> Attempt:
        return next((attempt for attempt in self.attempts if attempt.is_preferred), self.attempts[-1])

    def at(self, draws: Indices, with_effects: bool = True) -> dict[str, Floats]:
        """Return the values at some draws. Without `with_effects`, deferred effects are left out."""
        values = {key: array[draws] for key, array in self.stored.items()}
        return values | self.deferred.at(draws) if self.deferred and with_effects else values

    def chunks(
        self, draws: Indices, numbers_a_draw: int, with_effects: bool = True
    ) -> Iterator[tuple[slice, dict[str, Floats]]]:
        """Yield parts of `draws` with their values, sized so that `numbers_a_draw` for each fit in the cache."""
        size = max(1, CHUNK_NUMBERS // 4 // max(1, numbers_a_draw))
        deferred = self.deferred if with_effects else None
        if deferred is not None:
            # Whole chunks, so that no two threads make the same one.
            size = deferred.chunk * max(1, size // deferred.chunk)
        parts = [slice(start, start + size) for start in range(0, len(draws), size)]
        if deferred is None or not parts:
            yield from ((part, self.at(draws[part], with_effects)) for part in parts)
            return
        yield parts[0], self.at(draws[parts[0]])  # loads the kernels, before any thread needs them
        yield from zip(parts[1:], _ahead(self.at, [draws[part] for part in parts[1:]]), strict=True)


def _ahead[T](make: Callable[[Indices], T], parts: list[Indices]) -> Iterator[T]:
    """Yield `make(part)` for each part in turn, while other threads make the next few."""
    threads = array_threads()
    coming: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for part in parts:
            coming.append(pool.submit(make, part))
            if len(coming) > threads:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
