"""The names and draws of group-level effects, some or all, whether they are stored or made on demand."""

import math
import re
from collections.abc import Iterator, Mapping

import numpy as np

from phyloformula.inference.draws import Draws
from phyloformula.ops import Floats, Indices
from phyloformula.posterior.memory import allocate
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block

HELD_NUMBERS = 2**27  # a gigabyte; more effects than this are summarised in several passes
_BLANK = re.compile(r"[ \t\r\n]")

type Places = Mapping[str, Indices]  # block key -> positions in C order of (levels, columns)


def effect_stem(block: Block, naming: Naming) -> str:
    """Return the part of a name before the bracket, such as `r_phylo__sigma_y`."""
    return block.numbered_as or "__".join(filter(None, (f"r_{block.name}", naming.prefix)))


def _level_names(block: Block) -> list[str]:
    """Return the levels as they are written in a name: with a dot for each blank, unless two would then coincide."""
    dotted = [_BLANK.sub(".", level) for level in block.levels]
    return dotted if len(set(dotted)) == len(dotted) else list(block.levels)


def effect_names(block: Block) -> list[str]:
    """Return a name such as `r_phylo[Homo.sapiens,Intercept]` for each effect, in C order of (levels, columns)."""
    if block.numbered_as:
        return [f"{block.numbered_as}[{level}]" for level in range(1, len(block.levels) + 1)]
    columns = [(effect_stem(block, naming), coef) for naming, coef in block.columns]
    return [f"{stem}[{level},{coef}]" for level in _level_names(block) for stem, coef in columns]


def _indexer(positions: Indices) -> Indices | slice:
    """Return consecutive positions as a slice, so that indexing gives a view and not a copy."""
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
    cure = "Ask for fewer effects, or for their summary with ranef()."
    made = {
        key: allocate((len(draws), len(wanted)), "group effects", cure)
        for key, wanted in places.items()
        if key not in found
    }
    if any(array.size for array in made.values()):
        assert sampled.deferred is not None
        shapes = [*sampled.deferred.shapes.values(), *(array.shape[1:] for array in sampled.stored.values())]
        for where, values in sampled.chunks(draws, sum(map(math.prod, shapes))):
            for key, array in made.items():
                array[where] = values[key].reshape(len(values[key]), -1)[:, columns[key]]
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
