"""Matches the labels in data to the labels of a tree or matrix."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import LISTED, PhyloformulaError, listing, nearest
from phyloformula.ops import Indices
from phyloformula.rlang import values

_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?(e\+[0-9]{2})?")
SHORTLIST = 8
MOST_HITS = 2_000  # a label's rarest trigrams are looked up until so many labels have been met


@dataclass(frozen=True)
class Matching:
    positions: Indices  # of each wanted label among the available ones; -1 where there is none
    respelled: dict[str, str]  # wanted label -> the available label that differs only in spelling
    ambiguous: dict[str, list[str]]  # wanted label -> the several available labels that would fit


def as_labels(given: Any, argument: str) -> list[str]:
    """Return one label or a collection of them as distinct texts, without missing values."""
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if isinstance(given, pd.DataFrame) or not all(map(pd.api.types.is_scalar, items)):
        raise PhyloformulaError(f"`{argument}` must be a label or a list of labels, not {type(given).__name__}.")
    return list(dict.fromkeys(values.label(item) for item in items if not pd.isna(item)))


def as_renaming(given: Any, argument: str) -> dict[str, str]:
    """Return old label -> new label from a dict or Series. A new label that is missing is blank."""
    renamed: dict[str, str] = {}
    for old, new in given.items():
        if not pd.api.types.is_scalar(new):
            raise PhyloformulaError(f"`{argument}` maps '{old}' to a {type(new).__name__}. Give one label.")
        old, new = values.label(old), "" if pd.isna(new) else values.label(new)
        if renamed.setdefault(old, new) != new:
            raise PhyloformulaError(f"`{argument}` maps '{old}' to both '{renamed[old]}' and '{new}'. Keep one.")
    return renamed


def canonical_number(label: str) -> str:
    """Spell a whole number in one way, since tables that were read apart may have 12, 12.0, 012 or 1.2e+01."""
    if not _NUMBER.fullmatch(label) or (number := Decimal(label)) != number.to_integral_value():
        return label
    return str(int(number))


def plain_spelling(label: str) -> str:
    """Return a label without the differences that matching ignores: case, quotes, underscores and extra spaces."""
    # ape and ete3 leave a Newick label's quotes on it.
    bare = label[1:-1] if len(label) > 2 and label[0] == label[-1] == "'" else label
    return canonical_number(" ".join(unicodedata.normalize("NFC", bare).replace("_", " ").split()).casefold())


def _trigrams(label: str) -> set[str]:
    padded = f"  {plain_spelling(label)} "
    return {padded[start : start + 3] for start in range(len(padded) - 2)}


def nearest_labels(wanted: Sequence[str], available: Sequence[str]) -> dict[str, str]:
    """Return the available label that is spelled most like each wanted one, for those that have a close one."""
    if not wanted:
        return {}
    # Comparing every pair in full takes minutes on a large tree, so shared trigrams make a shortlist.
    holders, sizes = defaultdict(list), np.zeros(len(available))
    for position, label in enumerate(available):
        sizes[position] = len(trigrams := _trigrams(label))
        for trigram in trigrams:
            holders[trigram].append(position)
    index, found = {trigram: np.array(positions) for trigram, positions in holders.items()}, {}
    for label in wanted:
        trigrams = _trigrams(label)
        rarest = sorted((index[trigram] for trigram in sorted(trigrams) if trigram in index), key=len)
        count = np.searchsorted(np.cumsum([len(positions) for positions in rarest]), MOST_HITS) + 1
        hits, shared = np.unique(np.concatenate([np.zeros(0, int), *rarest[:count]]), return_counts=True)
        best = hits[np.argsort(-shared / (sizes[hits] + len(trigrams)), kind="stable")[:SHORTLIST]]
        shortlist = {plain_spelling(available[position]): available[position] for position in best}
        if (match := nearest(plain_spelling(label), shortlist)) is not None:
            found[label] = shortlist[match]
    return found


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


def require_labels(
    wanted: Sequence[str],
    available: Sequence[str],
    group: str,
    source: str,
    cure: str = (
        "Correct the labels, rename tips with Tree.rename, attach species to their genus with Tree.add_to_genus, "
        "or drop those rows with match_tips."
    ),
) -> Matching:
    """Match each wanted label to an available one of its own, or refuse."""
    matching = match_labels(wanted, available)
    if matching.ambiguous:
        label, candidates = next(iter(matching.ambiguous.items()))
        raise PhyloformulaError(
            f"'{label}' in {group} could be {listing(candidates)} in {source}. Spell it as one of them."
        )
    absent = [wanted[row] for row in np.flatnonzero(matching.positions < 0).tolist()]
    if absent:
        guesses = nearest_labels(absent[:LISTED], available)
        described = [f"'{label}'" + (f" (nearest: '{guesses[label]}')" if label in guesses else "") for label in absent]
        raise PhyloformulaError(
            f"{len(absent):,} of {len(wanted):,} labels in {group} are not in {source}: "
            f"{listing(described, quote=False)}. {cure}"
        )
    repeated = np.flatnonzero(np.bincount(matching.positions) > 1)
    if len(repeated):
        shared = int(repeated[0])
        spellings = listing(wanted[row] for row in np.flatnonzero(matching.positions == shared).tolist())
        raise PhyloformulaError(f"{spellings} in {group} all mean '{available[shared]}' in {source}. Spell them alike.")
    return matching


def find_labels(given: Any, available: Sequence[str], argument: str, source: str = "the tree") -> Indices:
    """Return the positions of the distinct labels that a user gave as an argument."""
    return require_labels(as_labels(given, argument), available, f"`{argument}`", source, "Correct them.").positions
