"""Keeps results within memory: what cannot fit is refused, and summaries are made for some rows at a time."""

import math
from contextlib import suppress

import numpy as np
import psutil

from phyloformula.design.design import Design
from phyloformula.design.likelihood import row_couplings
from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats

HELD_NUMBERS = 2**26  # half a gigabyte


def allocate(shape: tuple[int, ...], what: str, cure: str) -> Floats:
    """Return an empty array with an axis of draws first, or refuse it before any work is done."""
    numbers = math.prod(shape)
    if numbers <= HELD_NUMBERS or 8 * numbers <= psutil.virtual_memory().available:
        with suppress(MemoryError):  # under a limit for this process
            return np.empty(shape)
    raise PhyloformulaError(
        f"{shape[0]:,} draws of {math.prod(shape[1:]):,} {what} need {8 * numbers / 1e9:,.1f} GB, which is more memory "
        f"than is free. {cure}"
    )


def batches(items: int, numbers_each: int) -> list[slice]:
    """Divide items into consecutive slices that each fit in memory."""
    size = max(1, HELD_NUMBERS // numbers_each)
    return [slice(start, start + size) for start in range(0, items, size)]


def has_separable_rows(design: Design) -> bool:
    """Tell whether, given a draw, the results for some rows can be computed without the others."""
    has_subsets = any(response.plan.subset for response in design.responses)
    return not (any(map(row_couplings, design.responses)) or design.latents or has_subsets)
