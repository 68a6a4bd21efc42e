"""The one entry point for R, which turns our errors and warnings into data."""

import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from phyloformula.errors import PhyloformulaError, PhyloformulaWarning
from phyloformula.inference.progress import HOST_BAR, Show
from phyloformula.model import load
from phyloformula.r_bridge import building, fits, results
from phyloformula.r_bridge.values import decoded

TASKS: dict[str, Callable[..., Any]] = {
    task.__name__: task
    for task in (
        *(building.expressions, building.group_suffix, building.dense_matrix, building.build),
        *(fits.fingerprint, fits.sample, fits.combine, fits.save, load),
        *(fits.contents, fits.reference, fits.predict, fits.cross_validate, results.use, results.picture),
    )
}

type Draw = Callable[[str, float | None], Any]


@contextmanager
def _bar(draw: Draw, description: str, total: int, stays: bool) -> Iterator[Show]:
    try:
        yield lambda done: draw(description, done / max(total, 1))
    finally:
        draw(description, None)


def run(task: str, arguments: Mapping[str, Any], draw: Draw | None) -> dict[str, Any]:
    """Return the `value` of a task or else its `error` or unforeseen `fault`, and its `warnings`.

    `draw` shows progress. It is given a description and the share done, and None for the share at the end.
    """
    token = HOST_BAR.set(draw and partial(_bar, draw))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PhyloformulaWarning)
        try:
            outcome = {"value": TASKS[task](**decoded(arguments))}
        except PhyloformulaError as error:
            outcome = {"error": str(error)}
        except Exception:
            # reticulate can fail while it shortens a long message, and then says nothing of the cause.
            outcome = {"fault": traceback.format_exc()}
        finally:
            HOST_BAR.reset(token)
    return outcome | {"warnings": list(dict.fromkeys(str(each.message) for each in caught))}
