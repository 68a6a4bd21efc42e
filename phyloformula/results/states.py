"""The model's state at the training rows, a chunk of draws at a time."""

from collections.abc import Iterator

import numpy as np

from phyloformula.design.likelihood import State
from phyloformula.results.posterior import Posterior


def training_states(part: Posterior, with_effects: bool = True) -> Iterator[tuple[int, State]]:
    """Yield the number of draws in each chunk, and the state at them. `part` is one of a fit's `parts`."""
    design, draws = part.design, np.arange(part.sampled.count)
    for where, values in part.sampled.chunks(draws, len(design.frame), with_effects):
        yield len(draws[where]), design.state(design.rows, values)
