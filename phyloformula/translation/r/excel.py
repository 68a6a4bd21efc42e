"""Excel sheets, read by the rules of readxl."""

import io
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, listing
from phyloformula.rlang.values import as_logical, label
from phyloformula.translation.r.convert import series, single, texts
from phyloformula.translation.r.tables import file_bytes, repaired_names


def read_excel(
    path: Any,
    sheet: Any = 1,
    *,
    col_names: Any = True,
    na: Any = "",
    trim_ws: bool = True,
    skip: int = 0,
    n_max: float = np.inf,
    guess_max: float = 1000,
) -> pd.DataFrame:
    """Read a sheet as readxl does. Empty margins are skipped, and a column's first cells decide its type."""
    cells = _sheet(path, single(sheet))[int(skip) :]
    rows, columns = np.nonzero(cells != "")
    if not len(rows):
        raise PhyloformulaError(f"The sheet {sheet!r} of '{path}' is empty. Choose another with sheet=.")
    cells = cells[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    if trim_ws:
        cells = np.frompyfunc(lambda cell: cell.strip(" \t") if isinstance(cell, str) else cell, 1, 1)(cells)
    if col_names is True:
        names, cells = list(map(label, cells[0])), cells[1:]
    else:
        names = [""] * cells.shape[1] if col_names is False else texts(col_names)
    if len(names) != cells.shape[1]:
        raise PhyloformulaError(f"'{path}' has {cells.shape[1]} columns, but `col_names` has {len(names)}.")
    cells = cells[: int(min(n_max, len(cells)))]
    blanks, guessed = {"", *texts(na)}, int(min(guess_max, len(cells)))
    values = [_column([None if label(cell) in blanks else cell for cell in column], guessed) for column in cells.T]
    return pd.DataFrame(dict(zip(repaired_names(names), values, strict=True)))


def _sheet(path: Any, sheet: Any) -> np.ndarray:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file_bytes(path)))
        names = {name: name for name in book.sheet_names} | dict(enumerate(book.sheet_names, start=1))
        if sheet not in names:
            raise PhyloformulaError(f"'{path}' has no sheet '{label(sheet)}'. Choose from {listing(book.sheet_names)}.")
        cells = book.get_sheet_by_name(names[sheet], load_merged_cells=False).to_python(skip_empty_area=False)
        return np.array(cells, dtype=object, ndmin=2)
    except CalamineError as error:
        raise PhyloformulaError(f"Cannot read '{path}' as an Excel file ({error}). Save it again as .xlsx.") from None


def _column(cells: list[Any], guessed: int) -> pd.Series:
    """Type a column by its first `guessed` cells: text, else numbers, dates or logical. Later misfits are NA."""
    kinds = {type(cell) for cell in cells[:guessed] if cell is not None}
    if any(not issubclass(kind, int | float | date) for kind in kinds):
        return series(np.array([None if cell is None else label(cell) for cell in cells], dtype=object))
    if not kinds & {int, float} and kinds - {bool}:
        return pd.to_datetime(pd.Series([cell if isinstance(cell, date) else None for cell in cells]))
    numbers = pd.to_numeric(pd.Series(list(map(_serial_number, cells)), dtype=object), errors="coerce")
    return numbers.astype(float) if kinds & {int, float} else series(as_logical(numbers.to_numpy(float)))


def _serial_number(cell: Any) -> Any:
    """Return a date as Excel holds it, in days since the end of 1899, and any other cell as it is."""
    return (pd.Timestamp(cell) - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1) if isinstance(cell, date) else cell
