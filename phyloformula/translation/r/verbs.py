"""dplyr's verbs. An expression is a function of the rows in hand, and `by` names the columns that group them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError
from phyloformula.rlang.values import Vector, is_missing
from phyloformula.translation.r.convert import column, filled, holds, join, numbered, ranks, series, table_of, vector
from phyloformula.translation.r.frames import each, groups_of, stacked
from phyloformula.translation.r.indexing import positions, recycle, replace_at, rownames, set_element, set_rownames
from phyloformula.translation.r.registry import stands_for
from phyloformula.translation.r.selection import chosen
from phyloformula.translation.r.vectors import duplicated

type Expression = Callable[[Any], Any]


def _groups(frame: pd.DataFrame, by: Sequence[str]) -> list[np.ndarray]:
    """Return the rows of each group. Groups are sorted by bytes, with NA as a group of its own at the end."""
    return groups_of([column(frame, name) for name in by], by_bytes=True) if by else [np.arange(len(frame))]


class _Group(Mapping[str, pd.Series]):
    """Some rows of a table, whose columns are cut out only when they are used. Its length is its number of rows."""

    def __init__(self, columns: dict[str, Any], rows: np.ndarray) -> None:
        self.columns, self.rows = columns, rows
        self.summaries: dict[str, Vector] = {}  # each hides the column of the same name

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns | self.summaries)

    def __getitem__(self, name: str) -> pd.Series:
        return series(self.summaries[name]) if name in self.summaries else pd.Series(self.columns[name][self.rows])


def _parts(frame: pd.DataFrame, groups: list[np.ndarray]) -> list[_Group]:
    columns = {str(name): values.array for name, values in frame.items()}
    return [_Group(columns, rows) for rows in groups]


def _in_groups(frame: pd.DataFrame, groups: list[np.ndarray], expression: Expression) -> Any:
    if len(groups) < 2:
        return expression(frame)
    parts = [filled(vector(expression(part)), len(part)) for part in _parts(frame, groups)]
    return series(join(parts)[np.argsort(np.concatenate(groups))])


def filter(frame: pd.DataFrame, *conditions: Expression, by: Sequence[str] = ()) -> pd.DataFrame:
    """Keep the rows in which every condition is true, and so not those in which one is NA."""
    keep, groups = np.ones(len(frame), bool), _groups(frame, by)
    for condition in conditions:
        keep &= holds(vector(recycle(_in_groups(frame, groups, condition), frame)))
    return numbered(frame[keep])


def subset(frame: Any, condition: Expression) -> pd.DataFrame:
    """Base R's filter, which keeps the row names."""
    return table_of(frame)[holds(vector(recycle(condition(frame), frame)))]


def mutate(frame: pd.DataFrame, by: Sequence[str] = (), /, **columns: Expression | None) -> pd.DataFrame:
    """dplyr's `mutate`. Each column sees those before it, in the groups there were at the start. None removes one."""
    groups = _groups(frame, by)
    for name, expression in columns.items():
        frame = set_element(frame, name, expression and _in_groups(frame, groups, expression))
    return frame


def transform(frame: pd.DataFrame, /, **columns: Expression | None) -> pd.DataFrame:
    """Base R's `transform`, which computes every column from the data as they were."""
    result = frame
    for name, expression in columns.items():
        result = set_element(result, name, expression and expression(frame))
    return result


def _each_column(frame: pd.DataFrame, choice: Any, function: Callable[[Any], Any], by: Sequence[str]) -> dict[str, Any]:
    names = chosen(frame.drop(columns=list(by)), choice)
    return {name: lambda rows, name=name: function(rows[name]) for name in names}


def mutate_across(
    frame: pd.DataFrame, choice: Any, function: Callable[[Any], Any], by: Sequence[str] = ()
) -> pd.DataFrame:
    return mutate(frame, by, **_each_column(frame, choice, function, by))


def summarise_across(
    frame: pd.DataFrame, choice: Any, function: Callable[[Any], Any], by: Sequence[str] = ()
) -> pd.DataFrame:
    return summarise(frame, by, **_each_column(frame, choice, function, by))


def summarise(frame: pd.DataFrame, by: Sequence[str] = (), /, **columns: Callable[[Any], Any]) -> pd.DataFrame:
    """Return one row for each group."""
    groups = _groups(frame, by)
    result = frame.iloc[[rows[0] for rows in groups]][list(by)] if by else pd.DataFrame(index=[0])
    result, parts = result.reset_index(drop=True), _parts(frame, groups)
    for name, expression in columns.items():
        values = [vector(expression(part)) for part in parts]
        if any(len(value) != 1 for value in values):
            raise PhyloformulaError(f"The summary '{name}' must be one value for each group.")
        for part, value in zip(parts, values, strict=True):
            part.summaries[name] = value
        result[name] = series(join(values))
    return result


def select(frame: pd.DataFrame, /, *choices: Any) -> pd.DataFrame:
    return frame[chosen(frame, *choices)]


def keep_groups(frame: pd.DataFrame, by: Sequence[str], *choices: Any) -> pd.DataFrame:
    """`select` on grouped data, which adds the groups that were not chosen."""
    names = chosen(frame, *choices)
    return frame[[*(name for name in by if name not in names), *names]]


def rename(frame: pd.DataFrame, /, **columns: Any) -> pd.DataFrame:
    """dplyr's `rename`. Each keyword is a new name, and its value the old one."""
    return frame.rename(columns={chosen(frame, old)[0]: new for new, old in columns.items()})


def desc(x: Any) -> pd.Series:
    return series(-ranks(vector(x), by_bytes=True))


def arrange(frame: pd.DataFrame, *keys: Expression) -> pd.DataFrame:
    """dplyr's `arrange`. Text is sorted by bytes, NA comes last, and ties keep their order."""
    columns = [ranks(vector(recycle(key(frame), frame)), by_bytes=True) for key in reversed(keys)]
    return numbered(frame.iloc[np.lexsort(columns)]) if keys else frame.copy()


def distinct(frame: pd.DataFrame, *names: str, keep_all: bool = False) -> pd.DataFrame:
    keys = select(frame, *names) if names else frame
    return numbered((frame if keep_all else keys)[~duplicated(keys).to_numpy(bool)])


def drop_na(frame: pd.DataFrame, *choices: Any) -> pd.DataFrame:
    return numbered(frame.dropna(subset=chosen(frame, *choices) if choices else None))


def slice_rows(frame: pd.DataFrame, rows: Expression, by: Sequence[str] = ()) -> pd.DataFrame:
    """Keep rows by their position in each group. Positions past the end are skipped."""
    found = [(part.rows, positions(rows(part), pd.RangeIndex(len(part)))) for part in _parts(frame, _groups(frame, by))]
    return numbered(frame.iloc[[row for group, within in found for row in group[within[within >= 0]]]])


@stands_for("bind_rows", "frame")
def bind_rows(*frames: Any) -> pd.DataFrame:
    tables = [table for part in frames for table in (each(part) if isinstance(part, list | dict) else [part])]
    return stacked([table_of(table) for table in tables if table is not None])


@stands_for("replace_na", "alike")
def replace_na(data: Any, replace: Any) -> Any:
    if isinstance(data, pd.DataFrame):
        return data.assign(**{name: replace_na(data[name], value) for name, value in replace.items() if name in data})
    return replace_at(data, is_missing(vector(data)), replace)


@stands_for("rownames_to_column", "frame")
def rownames_to_column(data: Any, var: str = "rowname") -> pd.DataFrame:
    return pd.concat([rownames(data).rename(var), table_of(data).reset_index(drop=True)], axis=1)


@stands_for("column_to_rownames", "ungrouped")
def column_to_rownames(data: Any, var: str = "rowname") -> pd.DataFrame:
    return set_rownames(data, column(data, var)).drop(columns=var)


def within(frame: pd.DataFrame, *steps: tuple[str, Expression]) -> pd.DataFrame:
    """Base R's `within`, which puts the new columns in the reverse of the order they were made in."""
    result = frame
    for name, expression in steps:
        result = set_element(result, name, expression(result))
    return result[
        [*(name for name in frame if name in result), *(name for name in result.columns[::-1] if name not in frame)]
    ]
