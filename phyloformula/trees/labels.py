"""Matches the labels in data to the labels of a tree or matrix."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phyloformula.errors import LISTED, PhyloformulaError, listing, nearest
from phyloformula.ops import Indices


@dataclass(frozen=True)
class Matching:
    positions: Indices  # of each wanted label among the available ones; -1 where there is none
    respelled: dict[str, str]  # wanted label -> the available label that differs only in spelling
    ambiguous: dict[str, list[str]]  # wanted label -> the several available labels that would fit


def plain_spelling(label: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", label)).strip().casefold()


def match_labels(wanted: Sequence[str], available: Sequence[str]) -> Matching:
    """Match exactly, or else ignoring case, stray spaces and underscores for spaces, if only one label fits."""
    exact = {label: position for position, label in enumerate(available)}
    positions = np.array([exact.get(label, -1) for label in wanted], dtype=np.int64)
    respelled, ambiguous = {}, {}
    if (positions < 0).any():
        by_spelling = defaultdict(list)
        for label in available:
            by_spelling[plain_spelling(label)].append(label)
        for row in np.flatnonzero(positions < 0).tolist():
            candidates = by_spelling.get(plain_spelling(wanted[row]), [])
            if len(candidates) == 1:
                positions[row], respelled[wanted[row]] = exact[candidates[0]], candidates[0]
            elif candidates:
                ambiguous[wanted[row]] = candidates
    return Matching(positions, respelled, ambiguous)


def require_labels(wanted: Sequence[str], available: Sequence[str], group: str, source: str) -> Matching:
    """Match each wanted label to an available one of its own, or refuse."""
    matching = match_labels(wanted, available)
    for label, candidates in matching.ambiguous.items():
        raise PhyloformulaError(
            f"'{label}' in {group} could be {listing(candidates)} in {source}. Spell it as one of them."
        )
    absent = [wanted[row] for row in np.flatnonzero(matching.positions < 0).tolist()]
    if absent:
        guesses = [(label, nearest(label, available)) for label in absent[:LISTED]]
        described = [f"'{label}'" + (f" (nearest: '{guess}')" if guess else "") for label, guess in guesses]
        raise PhyloformulaError(
            f"{len(absent):,} of {len(wanted):,} levels of {group} are not in {source}: "
            f"{listing(described + absent[LISTED:], quote=False)}. Correct the labels, rename tips with Tree.rename, "
            "or drop those rows with match_tips."
        )
    for shared in np.flatnonzero(np.bincount(matching.positions) > 1)[:1]:
        spellings = listing(wanted[row] for row in np.flatnonzero(matching.positions == shared).tolist())
        raise PhyloformulaError(
            f"{spellings} in {group} all mean '{available[int(shared)]}' in {source}. Spell them alike."
        )
    return matching
