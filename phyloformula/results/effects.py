"""The draws of group-level effects, some or all, whether they are stored or made on demand."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from phyloformula.inference.draws import Draws
from phyloformula.inference.settings import available_cores
from phyloformula.ops import Floats, Indices

HELD_NUMBERS = 2**27  # a gigabyte; more effects than this are summarised in several passes
MOST_THREADS = 8

type Places = Mapping[str, Indices]  # block key -> positions in C order of (levels, columns)


def _indexer(positions: Indices) -> Indices | slice:
    """A slice gives a view, where positions would copy."""
    is_run = len(positions) > 0 and (np.diff(positions) == 1).all()
    return slice(positions[0], positions[-1] + 1) if is_run else positions


def gather_effects(sampled: Draws, places: Places, draws: Indices | None = None) -> dict[str, Floats]:
    """Return an array of shape (draws, places) for each block. No other deferred effect stays in memory.

    It may be a view of the fit's own draws, and must not be written to.
    """
    draws = np.arange(sampled.count) if draws is None else draws
    columns = {key: _indexer(wanted) for key, wanted in places.items()}
    stored = {key: sampled.stored[key].reshape(sampled.count, -1) for key in places if key in sampled.stored}
    found = {key: array[:, columns[key]][_indexer(draws)] for key, array in stored.items()}
    made = {key: np.empty((len(draws), len(wanted))) for key, wanted in places.items() if key not in found}
    if any(array.size for array in made.values()):
        deferred = sampled.deferred
        assert deferred is not None

        def fill(rows: Indices) -> None:
            effects = deferred.at(draws[rows])
            for key, array in made.items():
                array[rows] = effects[key].reshape(len(rows), -1)[:, columns[key]]

        first, *rest = np.split(np.arange(len(draws)), np.flatnonzero(np.diff(draws // deferred.chunk)) + 1)
        fill(first)  # loads the kernels, before any thread needs them
        with ThreadPoolExecutor(min(available_cores(), MOST_THREADS)) as pool:
            list(pool.map(fill, rest))
    return found | made


def effect_batches(sampled: Draws, places: Places) -> Iterator[tuple[str, slice, Floats]]:
    """Yield a block's key, a range of its `places` and their draws, until all are covered, in bounded memory."""
    size = max(1, HELD_NUMBERS // sampled.count)
    sizes = [len(wanted) for wanted in places.values()]
    offsets = dict(zip(places, np.cumsum([0, *sizes]).tolist(), strict=False))
    for start in range(0, sum(sizes), size):
        spans = {key: slice(max(0, start - offset), max(0, start + size - offset)) for key, offset in offsets.items()}
        batch = gather_effects(sampled, {key: places[key][span] for key, span in spans.items()})
        while batch:
            key = next(iter(batch))
            yield key, spans[key], batch.pop(key)
