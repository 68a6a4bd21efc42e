"""Delimited text, read by the rules of `read.table` or of readr."""

import io
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.rlang.functions import TRUTH_OF_TEXT
from phyloformula.rlang.values import Vector, as_factor, as_logical, label, map_text, with_levels
from phyloformula.translation.r.convert import is_named, series, single, texts, vector
from phyloformula.translation.r.frames import with_factors
from phyloformula.translation.r.indexing import rownames, set_rownames, take
from phyloformula.translation.r.registry import COUNTERPARTS, Counterpart, stands_for
from phyloformula.translation.r.text import column_names

NUMBER = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE | re.ASCII)
GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:,\d{3})*(?:\.\d+)?")
LARGEST_INTEGER = 2**31 - 1


def file_bytes(file: Any) -> bytes:
    """Return the content of a path or, as R's readers do, of a web address."""
    name = str(file if isinstance(file, Path) else single(file))
    try:
        with urlopen(name) if re.match("https?://", name) else Path(name).expanduser().open("rb") as stream:
            content = stream.read(limits.FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise PhyloformulaError(f"Cannot read '{name}' from the folder '{Path.cwd()}': {error}.") from None
    limits.refuse_above(limits.FILE_BYTES, len(content), f"Bytes in '{name}'", "Split it.")
    return content


def file_text(file: Any, encoding: str = "") -> str:
    codec = encoding.upper().removesuffix("-BOM").removeprefix("UTF-8") or "utf-8-sig"
    try:
        return io.TextIOWrapper(io.BytesIO(file_bytes(file)), codec).read()
    except (UnicodeError, LookupError) as error:
        cure = 'Save it as UTF-8, or give r.read_csv its encoding, as in file_encoding="latin1".'
        raise PhyloformulaError(f"'{file}' is not {encoding or 'UTF-8'} text ({error}). {cure}") from None


def _records(text: str, sep: str, quote: str, comment: str, trim: bool, is_readr: bool) -> Iterator[list[str]]:
    """Yield the fields of each line that is not blank. With a separator, R sees quotes anywhere in a field."""
    quoted = "|".join(f"{mark}(?:[^{mark}]|{mark}{mark})*+{mark}" for mark in map(re.escape, quote)) or "(?!)"
    stops = re.escape(sep + comment) + r"\n" + (r" \t" if not sep else "")
    opens = f"[{re.escape(quote)}]" if quote else "(?!)"
    if sep and not is_readr:
        field = f"(?:{quoted}|[^{stops}{re.escape(quote)}]++)*+"
    else:
        field = f"(?: *(?:{quoted})|(?!{opens}))[^{stops}]*+"
    gap, remark = "" if sep else r"[ \t]*+", f"(?:{re.escape(comment)}.*)?" if comment else ""
    pattern = re.compile(f"{gap}({field}){gap}(?:({remark}\n)|{re.escape(sep)})")
    inner, position, fields = re.compile(quoted), 0, list[str]()
    while position < len(text):
        found = pattern.match(text, position)
        if not found or found.end() == position:
            line = text.count("\n", 0, position) + 1
            raise PhyloformulaError(f"a quote on line {line} is never closed. Close it, or pass quote=''")
        value, position = found[1].strip(" \t") if trim else found[1], found.end()
        is_blank = not fields and not value
        if (sep and not is_readr) or inner.match(value):
            value = inner.sub(lambda part: part[0][1:-1].replace(part[0][0] * 2, part[0][0]), value)
        fields.append(value)
        if found[2]:
            if not is_blank:
                yield fields
            fields = []


def _rows(text: str, skip: Any, *layout: Any) -> list[list[str]]:
    rows = list(_records(text.split("\n", int(skip))[-1] + "\n", *layout))
    if not rows:
        raise PhyloformulaError("it is empty")
    if len(rows[0]) == 1 and (marks := [mark for mark in ";\t," if mark in rows[0][0] and mark != layout[0]]):
        raise PhyloformulaError(f"its columns seem to be separated by {marks[0]!r}. Pass that as the separator")
    return rows


def _cells(rows: list[list[str]], width: int, fill: bool) -> list[np.ndarray]:
    for number, row in enumerate(rows, start=1):
        if len(row) > width or (len(row) < width and not fill):
            raise PhyloformulaError(
                f"data row {number} has {len(row)} fields where {width} are expected. Check the separator, the "
                "quotes, and whether a title stands above the header (skip=)"
            )
    table = np.array([row + [""] * (width - len(row)) for row in rows], dtype=object).reshape(len(rows), width)
    return list(table.T)


def _converted(
    cells: np.ndarray, missing: list[str], dec: str, is_readr: bool = False, kind: str | None = None
) -> Vector:
    """Return logical values if all are, or else numbers if all are, or else text, in which a blank is not NA."""
    words = np.where(np.isin(cells, missing), None, cells)  # type: ignore[call-overload]
    if kind in ("character", "factor"):
        return as_factor(words) if kind == "factor" else words
    codes, found = pd.factorize(words)
    distinct = [word.strip() for word in found]
    if all(word in TRUTH_OF_TEXT or not word for word in distinct) and kind in (None, "logical"):
        return as_logical(np.array([*(TRUTH_OF_TEXT.get(word, np.nan) for word in distinct), np.nan])[codes])
    if dec != ".":
        distinct = [word.translate(str.maketrans(dec + ".", "." + dec)) for word in distinct]
    if is_readr:
        if all(re.fullmatch(r"\d{4}-\d\d-\d\d", word) for word in distinct):
            return pd.to_datetime(series(words), errors="coerce")
        if any(re.match(r"0\d", word) for word in distinct):
            return words
        distinct = [word.replace(",", "") if GROUPED.fullmatch(word) else word for word in distinct]
    if not all(not word or NUMBER.fullmatch(word) for word in distinct):
        if kind is not None:
            raise PhyloformulaError(f"a column is declared as {kind}, but holds text. Correct colClasses")
        return words
    numbers = np.array([*(float(word or "nan") for word in distinct), np.nan])[codes]
    is_whole = all(word.lstrip("+-").isdigit() for word in distinct) and (abs(numbers) <= LARGEST_INTEGER).all()
    return numbers.astype(int) if is_whole else numbers


def _classes(declared: Any, names: list[str]) -> list[str | None]:
    kinds: list[Any] = texts(declared) or [None]
    if unknown := set(kinds) - {None, "character", "factor", "numeric", "integer", "logical", "NULL"}:
        raise PhyloformulaError(f"the column class {listing(unknown)} is not supported. Convert the column afterwards")
    if is_named(declared):
        return [declared.get(name) for name in names]
    return [kinds[j % len(kinds)] for j in range(len(names))]


@stands_for("read.table", "frame")
def read_table(
    file: Any,
    header: bool | None = None,
    sep: str = "",
    quote: str = "\"'",
    dec: str = ".",
    *,
    row_names: Any = ...,
    col_names: Any = None,
    as_is: bool | None = None,
    na_strings: Any = "NA",
    col_classes: Any = None,
    nrows: int = -1,
    skip: int = 0,
    check_names: bool = True,
    fill: bool = False,
    strip_white: bool = False,
    comment_char: str = "#",
    strings_as_factors: bool = False,
    file_encoding: str = "",
    encoding: str = "unknown",
) -> pd.DataFrame:
    """R's `read.table`.

    Only `NA` is missing in text, names are made valid, and a header one field short means row names.
    """
    text = file_text(file, file_encoding or encoding.replace("unknown", ""))
    try:
        rows = _rows(text, skip, sep, quote, comment_char, strip_white, False)
        width = max(map(len, rows[:5]))
        is_short = len(rows[0]) == width - 1 and header is not False
        names = [name.strip() for name in rows.pop(0)] if header or is_short else [f"V{j + 1}" for j in range(width)]
        names = (["row.names"] if is_short else []) + (names if col_names is None else texts(col_names))
        names = column_names(names) if check_names else names
        cells = _cells(rows[: int(nrows) if nrows > 0 else None], len(names), fill)
        kinds = _classes(col_classes, names)
        keys = 1 if is_short and row_names is ... else row_names
        kinds = ["character", *kinds[1:]] if is_short else kinds
        columns = [
            series(_converted(words, texts(na_strings), dec, kind=kind)).rename(name)
            for name, words, kind in zip(names, cells, kinds, strict=True)
            if kind != "NULL"
        ]
        frame = _with_row_names(pd.concat(columns, axis=1), keys)
    except PhyloformulaError as error:
        raise PhyloformulaError(f"Cannot read '{file}': {error}.") from None
    as_text = {
        name: frame[name] for name, kind in zip(names, kinds, strict=True) if kind == "character" and name in frame
    }
    return with_factors(frame).assign(**as_text) if (strings_as_factors if as_is is None else not as_is) else frame


def _with_row_names(frame: pd.DataFrame, keys: Any) -> pd.DataFrame:
    if keys is ... or keys is None:
        return frame
    if len(vector(keys)) > 1:
        return set_rownames(frame, keys)
    labels = take(frame, keys).iloc[:, 0]
    if (odd := labels[labels.duplicated() | labels.isna()]).size:
        raise PhyloformulaError(
            f"the row names {listing(map(label, odd.unique()))} are repeated or missing. If the first column is not "
            "meant as row names, give the header as many fields as the rows"
        )
    result = set_rownames(frame.drop(columns=labels.name), labels)
    return result.reset_index(drop=True) if texts(labels) == texts(rownames(frame)) else result


def _table_with(name: str, default_sep: str, default_dec: str) -> Callable[..., pd.DataFrame]:
    def read(
        file: Any, header: bool = True, sep: str = default_sep, quote: str = '"', dec: str = default_dec, **options: Any
    ) -> pd.DataFrame:
        return read_table(file, header, sep, quote, dec, **{"fill": True, "comment_char": "", **options})

    read.__name__, read.__doc__ = name.replace(".", "_"), f"R's `{name}`. The other options are those of `read_table`."
    read.__wrapped__ = read_table  # type: ignore[attr-defined]
    COUNTERPARTS[name] = Counterpart(read, "frame", "unknown")
    return read


read_csv = _table_with("read.csv", ",", ".")
read_csv2 = _table_with("read.csv2", ";", ",")
read_delim = _table_with("read.delim", "\t", ".")
read_delim2 = _table_with("read.delim2", "\t", ",")


def read_tibble(
    file: Any,
    delim: str = ",",
    *,
    col_names: Any = True,
    col_types: Any = None,
    na: Any = ("", "NA"),
    quote: str = '"',
    comment: str = "",
    trim_ws: bool = True,
    skip: int = 0,
    dec: str = ".",
) -> pd.DataFrame:
    """Read a table by readr's rules: names stay as they are, blanks are NA, spaces are trimmed, `007` is text."""
    text = file_text(file)
    try:
        rows = _rows(text, skip, delim, quote, comment, trim_ws, True)
        names = [f"X{j + 1}" for j in range(len(rows[0]))] if col_names is False else None
        names = names or (rows.pop(0) if col_names is True else texts(col_names))
        cells = _cells(rows, len(names), fill=True)
    except PhyloformulaError as error:
        raise PhyloformulaError(f"Cannot read '{file}': {error}.") from None
    names = repaired_names(names)
    columns = zip(names, cells, _column_types(col_types, names), strict=True)
    return pd.DataFrame(
        {name: series(_typed(words, texts(na), dec, kind)) for name, words, kind in columns if kind not in "_-"}
    )


def repaired_names(names: list[str]) -> list[str]:
    """Return names as the tidyverse repairs them: a blank or repeated one gets its position added."""
    repeated = pd.Index(names).duplicated(keep=False)
    return [f"{name}...{j + 1}" if not name or repeated[j] else name for j, name in enumerate(names)]


def _column_types(declared: Any, names: list[str]) -> list[str]:
    """Return readr's letter for each column, from a text of letters or from a dict by name with a `.default`."""
    if isinstance(declared, str) and len(declared) != len(names):
        raise PhyloformulaError(f"col_types has {len(declared)} letters for {len(names)} columns. Give one each.")
    given = dict(zip(names, declared, strict=True)) if isinstance(declared, str) else declared or {}
    if unknown := set(given.values()) - set("cdinlf?_-"):
        raise PhyloformulaError(f"The column type {listing(unknown)} is not supported. Use 'c', and convert it after.")
    return [given.get(name, given.get(".default", "?")) for name in names]


def _typed(cells: np.ndarray, missing: list[str], dec: str, kind: str) -> Vector:
    """Read a column of one of readr's types, in which a value that does not fit is NA."""
    if kind == "?":
        return _converted(cells, missing, dec, is_readr=True)
    words = _converted(cells, missing, dec, kind="character")
    if kind in "cf":
        return words if kind == "c" else with_levels(words, dict.fromkeys(word for word in words if word is not None))
    if kind == "l":
        return as_logical(map_text((TRUTH_OF_TEXT | {"1": 1.0, "0": 0.0, "t": 1.0, "f": 0.0}).get, words).astype(float))

    def number(word: str) -> float:
        word = word.translate(str.maketrans(",.", ".,")) if dec == "," else word
        found = NUMBER.search(word.replace(",", "")) if kind == "n" else NUMBER.fullmatch(word.strip())
        return float(found[0]) if found and (kind != "i" or found[0].lstrip("+-").isdigit()) else np.nan

    return map_text(number, words).astype(float)


@stands_for("write.csv", "unknown")
def write_csv(x: Any, file: Any, *, row_names: bool = True, na: str = "NA", quote: bool = True) -> None:
    """R's `write.csv`. Values are quoted only where they must be, whatever `quote` says."""
    frame = x.to_frame("x") if isinstance(x, pd.Series) else take(x, ..., ..., drop=False)
    words = frame.apply(lambda column: column.map(label, na_action="ignore") if column.dtype.kind == "b" else column)
    set_rownames(words, rownames(frame)).to_csv(single(file), index=row_names, na_rep=na, float_format="%.15g")


def project_root(folder: Path) -> Path:
    """Return the nearest folder, at or above this one, that is marked as an R project, or else this one."""
    marks = (".here", "*.Rproj", "DESCRIPTION", ".git")
    return next((above for above in (folder, *folder.parents) if any(any(above.glob(mark)) for mark in marks)), folder)


def here(*parts: Any) -> str:
    return str(project_root(Path.cwd()).joinpath(*(part.lstrip("/") for part in texts(parts))))


def setwd(folder: Any) -> None:
    try:
        os.chdir(os.path.expanduser(single(folder)))
    except (OSError, ValueError, TypeError):
        raise PhyloformulaError(
            f"The script moves to the folder '{folder}', which cannot be opened here. Change that line to the folder "
            "that holds your data, or remove it."
        ) from None


def file_exists(path: Any) -> bool:
    return Path(single(path)).expanduser().exists()
