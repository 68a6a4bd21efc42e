"""Text: joining, searching, replacing, and R's rule for names."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError
from phyloformula.rlang.registry import FUNCTIONS
from phyloformula.rlang.values import Vector, as_numeric, as_text, is_missing, logical, map_text
from phyloformula.translation.r.convert import elementwise, recycled, series, single, texts, vector
from phyloformula.translation.r.registry import stands_for

POSIX_CLASSES = {
    **{"alpha": "A-Za-zÀ-ÖØ-öø-ɏ", "upper": "A-ZÀ-ÖØ-Þ", "lower": "a-zß-öø-ÿ", "alnum": "0-9A-Za-zÀ-ÖØ-öø-ɏ"},
    **{"digit": "0-9", "space": r"\s", "blank": r" \t", "punct": r"!-/:-@\[-`{-~"},
}
BRACKETS = re.compile(r"\\.|(\[\^?+\]?+(?:\[:\w+:\]|[^\]])*\])")
RESERVED = """if else repeat while function for next break TRUE FALSE NULL Inf NaN NA NA_integer_ NA_real_
    NA_character_ in"""


def _each_text(function: Callable[[str], str | None], x: Any) -> Any:
    return elementwise(partial(map_text, function), x)


@stands_for("as.character", "elementwise", "text")
def as_character(x: Any) -> Any:
    return elementwise(as_text, x)


@stands_for("tolower str_to_lower", "elementwise", "text")
def tolower(x: Any) -> Any:
    return elementwise(FUNCTIONS["tolower"], x)


@stands_for("toupper str_to_upper", "elementwise", "text")
def toupper(x: Any) -> Any:
    return elementwise(FUNCTIONS["toupper"], x)


@stands_for("trimws str_trim", "elementwise", "text")
def trimws(x: Any) -> Any:
    return _each_text(lambda text: text.strip(" \t\r\n"), x)


@stands_for("substr", "elementwise", "text")
def substr(x: Any, start: Any, stop: Any) -> Any:
    return elementwise(lambda values: FUNCTIONS["substr"](values, vector(single(start)), vector(single(stop))), x)


@stands_for("substr<-", "elementwise", "text")
def set_substr(x: Any, value: Any, start: Any, stop: Any) -> Any:
    """R's `substr<-`. As many characters are replaced as both the range and the value have, so the length stays."""

    def splice(text: str | None, new: str | None, first: float, last: float) -> str | None:
        if text is None or new is None or np.isnan(first + last):
            return None
        before = max(int(first), 1) - 1
        new = new[: max(min(int(last), len(text)) - before, 0)]
        return text[:before] + new + text[before + len(new) :]

    def convert(old: Vector) -> Vector:
        others = as_text(vector(value)), as_numeric(vector(start)), as_numeric(vector(stop))
        return np.array(list(map(splice, as_text(old), *(recycled(other, len(old)) for other in others))), dtype=object)

    return elementwise(convert, x)


@stands_for("paste", "paired", "text")
def paste(*values: Any, sep: str = " ", collapse: str | None = None) -> Any:
    """R's `paste`. NA is written as "NA"."""
    glue = partial(FUNCTIONS["paste"], sep=vector(sep))
    present = [value if len(vector(value)) else "" for value in values if value is not None]
    joined = (
        elementwise(glue, *present) if any(len(vector(value)) for value in values) else series(as_text(vector(None)))
    )
    return joined if collapse is None else collapse.join(texts(joined))


@stands_for("paste0", "paired", "text")
def paste0(*values: Any, collapse: str | None = None) -> Any:
    return paste(*values, sep="", collapse=collapse)


@stands_for("file.path", "paired", "text")
def file_path(*parts: Any) -> Any:
    return paste(*parts, sep="/")


def regex(pattern: Any, ignore_case: bool = False, perl: bool = True, fixed: bool = False) -> re.Pattern[str]:
    written = str(single(pattern))
    if fixed:
        return re.compile(re.escape(written))
    if not perl:  # In POSIX's syntax, a backslash between brackets stands for itself.
        written = BRACKETS.sub(lambda part: part[1].replace("\\", "\\\\") if part[1] else part[0], written)
    for name, members in POSIX_CLASSES.items():
        written = written.replace(f"[:{name}:]", members)
    try:
        if re.search(r"\[:\w+:\]|\\[<>]", written):
            raise re.error("Python has no such class or anchor")
        return re.compile(written, re.IGNORECASE if ignore_case else 0)
    except re.error as error:
        raise PhyloformulaError(f"Cannot use the pattern {pattern!r}: {error}. Rewrite it for Python's re.") from None


def _substitute(pattern: re.Pattern[str], replacement: Any, x: Any, count: int, fixed: bool = False) -> Any:
    template = texts(single(replacement))[0]
    if template is None or (not fixed and re.search(r"\\[ULE]", template)):
        raise PhyloformulaError(f"The replacement {replacement!r} is not supported. Use pandas's str.replace.")

    def fill(found: re.Match[str]) -> str:
        return re.sub(r"\\(.)", lambda mark: found[int(mark[1])] or "" if mark[1].isdigit() else mark[1], template)

    def substitute(text: str) -> str:
        end = -1

        def once(found: re.Match[str]) -> str:
            # Python, unlike R, finds an empty match straight after another match.
            nonlocal end
            is_extra, end = not found[0] and found.start() == end, found.end()
            return "" if is_extra else template if fixed else fill(found)

        return pattern.sub(once, text, count)

    return _each_text(substitute, x)


@stands_for("sub", "paired", "text")
def sub(
    pattern: Any, replacement: Any, x: Any, ignore_case: bool = False, perl: bool = False, fixed: bool = False
) -> Any:
    return _substitute(regex(pattern, ignore_case, perl, fixed), replacement, x, 1, fixed)


@stands_for("gsub", "paired", "text")
def gsub(
    pattern: Any, replacement: Any, x: Any, ignore_case: bool = False, perl: bool = False, fixed: bool = False
) -> Any:
    return _substitute(regex(pattern, ignore_case, perl, fixed), replacement, x, 0, fixed)


@stands_for("str_replace", "elementwise", "text")
def str_replace(string: Any, pattern: Any, replacement: Any) -> Any:
    return sub(pattern, replacement, string, perl=True)


@stands_for("str_replace_all", "elementwise", "text")
def str_replace_all(string: Any, pattern: Any, replacement: Any) -> Any:
    return gsub(pattern, replacement, string, perl=True)


@stands_for("grepl", "paired", "certain")
def grepl(pattern: Any, x: Any, ignore_case: bool = False, perl: bool = False, fixed: bool = False) -> Any:
    """R's `grepl`. NA does not match."""
    search = regex(pattern, ignore_case, perl, fixed).search
    return elementwise(lambda values: logical([text is not None and bool(search(text)) for text in as_text(values)]), x)


@stands_for("grep", "vector")
def grep(pattern: Any, x: Any, ignore_case: bool = False, *, value: bool = False, fixed: bool = False) -> pd.Series:
    found = np.flatnonzero(vector(grepl(pattern, x, ignore_case, fixed=fixed)))
    return series(as_text(vector(x))[found] if value else found + 1)


@stands_for("str_detect", "elementwise", "logical")
def str_detect(string: Any, pattern: Any) -> Any:
    return elementwise(
        lambda values: logical(np.array(vector(grepl(pattern, values, perl=True)), bool), is_missing(values)), string
    )


@stands_for("str_extract", "elementwise", "text")
def str_extract(string: Any, pattern: Any, group: Any = 0) -> Any:
    """stringr's `str_extract`. The first match, or NA if there is none."""
    search = regex(pattern).search
    return _each_text(lambda text: found[int(single(group))] if (found := search(text)) else None, string)


def syntactic(name: str) -> str:
    """Return a name as `make.names` does: `mass (g)` becomes `mass..g.`, and `2x` becomes `X2x`."""
    name = re.sub(r"[^\w.]", ".", name if re.match(r"[^\W\d_]|\.(?!\d)", name) else "X" + name)
    return name + ("." if name in RESERVED.split() else "")


def distinct_names(names: list[str], sep: str = ".") -> list[str]:
    """Tell repeated names apart as `make.unique` does: `a`, `a.1`, `a.2`."""
    taken, counts, result = set(names), dict[str, int](), []
    for name in names:
        new = name
        while name in counts and new in taken:
            counts[name] += 1
            new = f"{name}{sep}{counts[name]}"
        counts.setdefault(name, 0)
        taken.add(new)
        result.append(new)
    return result


def column_names(names: list[str]) -> list[str]:
    """Return valid and distinct names. Of two that become alike, the one that was valid keeps its name."""
    valid = [syntactic(name) for name in names]
    order = sorted(range(len(names)), key=lambda position: valid[position] != names[position])
    placed = dict(zip(order, distinct_names([valid[position] for position in order]), strict=True))
    return [placed[position] for position in range(len(names))]


@stands_for("make.names", "elementwise", "text")
def make_names(names: Any) -> Any:
    return _each_text(syntactic, names)


@stands_for("dirname", "elementwise", "text")
def dirname(path: Any) -> Any:
    return _each_text(lambda text: Path(text).parent.as_posix(), path)


@stands_for("nchar", "elementwise", "number")
def nchar(x: Any) -> Any:
    return elementwise(FUNCTIONS["nchar"], x)
