"""Keeps the rows of a table that have a tip, and reports on the rest."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phyloformula.columns.frame import as_data_frame, text_column
from phyloformula.errors import PhyloformulaError
from phyloformula.rlang.evaluate import Scope
from phyloformula.rlang.values import label
from phyloformula.trees.labels import Matching, as_renaming, match_labels, nearest_labels
from phyloformula.trees.read import read_trees
from phyloformula.trees.vcv import Vcv


class Matched(NamedTuple):
    """The result of `match_tips`.

    Attributes
    ----------
    data
        The rows that have a tip, with their labels spelled as in the tree.
    report
        One row for each distinct `label` in the data: its `tip`, its number of `rows`, and its `match`, which is
        "exact", "spelling", "synonym", "ambiguous", "absent" or "missing". `nearest` offers tips for a label
        that has none.
    """

    data: pd.DataFrame
    report: pd.DataFrame

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {how}" for how, count in self.report["match"].value_counts().items())
        summary = f"{len(self.data):,} of {self.report['rows'].sum():,} rows have a tip. Labels: {counts}."
        inexact = self.report[self.report["match"] != "exact"].fillna("")
        return summary if inexact.empty else f"{summary}\n{inexact.to_string(index=False, max_rows=30)}"


def match_tips(data: Any, tree: Any, column: str, synonyms: Any = None) -> Matched:
    """Return the rows that have a tip, and a report of what matched how and what did not.

    Parameters
    ----------
    data
        A pandas or Polars data frame, which is not changed.
    tree
        A tree, a `vcv`, a labelled matrix, or a sample of trees, whose first is used.
    column
        The column of labels. Case, stray spaces and underscores for spaces are ignored if only one tip fits.
    synonyms
        Label in the data -> label in the tree, as a dict, a Series or a table of those two columns. A synonym is
        used for a label that is not itself a tip.
    """
    table, tips = as_data_frame(data), _tip_labels(tree)
    codes, distinct = pd.factorize(text_column(table, column), use_na_sentinel=False)
    labels = [value if isinstance(value, str) else "" for value in distinct]
    report = pd.DataFrame({"label": distinct, **_outcomes(labels, tips, _as_mapping(synonyms))})
    report.insert(3, "rows", np.bincount(codes))
    if report["match"].isin(["spelling", "synonym"]).any():
        table[Scope(table).column_name(str(column))] = report["tip"].array[codes]
    return Matched(table[report["tip"].notna().to_numpy()[codes]], report)


def _outcomes(labels: list[str], tips: list[str], synonyms: dict[str, str]) -> dict[str, list[Any]]:
    """Return the report's columns `tip`, `match` and `nearest`."""
    matching = match_labels(labels, tips)
    found = [tips[position] if position >= 0 else None for position in matching.positions.tolist()]
    how = [_kind_of_match(label, tip, matching) for label, tip in zip(labels, found, strict=True)]
    for row, tip in enumerate(_through_synonyms(labels, synonyms, tips) if synonyms else ()):
        if tip is not None and how[row] in ("absent", "ambiguous"):
            found[row], how[row] = tip, "synonym"
    absent = [label for label, match in zip(labels, how, strict=True) if match == "absent"]
    offers = nearest_labels(absent, tips) | {name: ", ".join(fits) for name, fits in matching.ambiguous.items()}
    nearest = [None if tip else offers.get(label) for label, tip in zip(labels, found, strict=True)]
    return {"tip": found, "match": how, "nearest": nearest}


def _kind_of_match(label: str, tip: str | None, matching: Matching) -> str:
    if tip is not None:
        return "exact" if tip == label else "spelling"
    return "missing" if not label else "ambiguous" if label in matching.ambiguous else "absent"


def _tip_labels(tree: Any) -> list[str]:
    if isinstance(tree, list | tuple) and tree:
        return _tip_labels(tree[0])
    if isinstance(tree, Vcv):
        return tree.labels
    if hasattr(tree, "dims") and tree.ndim == 2:
        tree = tree.to_pandas()
    if isinstance(tree, pd.DataFrame):
        # The rows' labels come first, as in data2, since R puts dots in the columns'.
        return [label(name) for name in (tree.columns if isinstance(tree.index, pd.RangeIndex) else tree.index)]
    return read_trees(tree)[0].tip_labels


def _as_mapping(synonyms: Any) -> dict[str, str]:
    if synonyms is None:
        return {}
    if isinstance(synonyms, Mapping):
        synonyms = pd.Series(list(synonyms.values()), list(synonyms), dtype=object)
    elif hasattr(synonyms, "columns") and len(synonyms.columns) == 2:
        table = as_data_frame(synonyms)
        synonyms = table.iloc[:, 1].set_axis(table.iloc[:, 0])
    if not isinstance(synonyms, pd.Series):
        raise PhyloformulaError("`synonyms` must map labels in the data to tips: a dict, or a table of two columns.")
    return as_renaming(synonyms[synonyms.notna().to_numpy() & synonyms.index.notna()], "synonyms")


def _through_synonyms(labels: list[str], synonyms: dict[str, str], tips: list[str]) -> list[str | None]:
    targets = [*match_labels(list(synonyms.values()), tips).positions.tolist(), -1]
    positions = [targets[key] for key in match_labels(labels, list(synonyms)).positions.tolist()]
    return [tips[position] if position >= 0 else None for position in positions]
