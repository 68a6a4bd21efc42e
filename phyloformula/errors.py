"""The error and warning that users see, and helpers for wording them."""

import difflib
import os
import warnings
from collections.abc import Iterable

LISTED = 10


class PhyloformulaError(ValueError):
    """The input cannot be used. The message names the culprit and the cure."""


class PhyloformulaWarning(UserWarning):
    """The result exists, but should not be trusted without a look."""


def warn(message: str) -> None:
    """Warn at the user's line, however many of our functions lie between."""
    warnings.warn(message, PhyloformulaWarning, stacklevel=2, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))


def listing(items: Iterable[object], quote: bool = True, most: int = LISTED) -> str:
    """Return the first few items as text, with a count of the rest."""
    items = list(items)
    text = ", ".join(f"'{item}'" if quote else str(item) for item in items[:most])
    return text if len(items) <= most else f"{text} and {len(items) - most:,} more"


def nearest(name: str, known: Iterable[str], cutoff: float = 0.5) -> str | None:
    """Return the known name that is spelled most like `name`, if any is close."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.casefold()[:200], by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or else lists them."""
    known = list(known)
    match = nearest(name, known)
    if match is not None:
        return f"Did you mean '{match}'?"
    return f"Choose from {listing(known)}." if known else "There are none to choose from."
