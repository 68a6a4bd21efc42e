"""The levels of a grouping."""

from collections import Counter

import numpy as np
import pandas as pd

from phyloformula.columns.frame import Frame
from phyloformula.errors import listing
from phyloformula.formula import algebra
from phyloformula.formula.groups import GroupSpec
from phyloformula.ops import Indices
from phyloformula.rlang.values import as_factor, as_text, sort_text


def level_labels(member: algebra.Term, frame: Frame) -> np.ndarray:
    """Return each row's label, or None where a variable is missing, as it may be outside a subset()."""
    parts = [as_text(frame[variable]) for variable in member]
    is_known = ~np.any([pd.isna(part) for part in parts], axis=0)
    labels = parts[0].copy()
    labels[~is_known] = None
    for part in parts[1:]:
        labels[is_known] = labels[is_known] + "_" + part[is_known]
    return labels


def member_codes(spec: GroupSpec, levels: tuple[str, ...], frame: Frame) -> list[Indices]:
    """Return, for each membership, each row's position in `levels`; -1 where it is not there."""
    index = pd.Index(levels, dtype=object)
    return [index.get_indexer(level_labels(member, frame)) for member in spec.members]


def learn_levels(spec: GroupSpec, frame: Frame) -> tuple[str, ...]:
    return tuple(dict.fromkeys(level for member in spec.members for level in _levels_of(member, spec, frame)))


def _levels_of(member: algebra.Term, spec: GroupSpec, frame: Frame) -> list[str]:
    if len(member) == 1:
        return list(as_factor(frame[member[0]]).categories)
    table = pd.DataFrame({i: as_text(frame[variable]) for i, variable in enumerate(member)})
    labels = Counter(level_labels(member, frame)[table.dropna().drop_duplicates().index])
    if clashes := [label for label, count in labels.items() if count > 1]:
        raise spec.node.error(
            f"Different combinations in {spec.name} would all be named {listing(clashes)}. Rename a level."
        )
    return sort_text(labels)
