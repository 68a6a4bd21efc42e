"""The statements of a Newick or NEXUS file, found in its bytes so that a large file is never decoded whole."""

import mmap
import re
from collections.abc import Iterator

from phyloformula.errors import PhyloformulaError
from phyloformula.trees.newick import COMMENT, QUOTED, without_comments

type Content = bytes | mmap.mmap

NO_BREAK_SPACE = "\xa0"
# DOS editors end a file with Ctrl-Z, and some programs pad it with zeros. Text from a web page has no-break spaces.
GAP = rf"(?:[\s\x00\x1a]++|{NO_BREAK_SPACE}|{COMMENT})*+"
_BLANK = re.compile(GAP.encode())
_STATEMENT = re.compile(rf"""(?:[^;\['"]++|{COMMENT}|{QUOTED}|['"])*+""".encode())
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def statements(content: Content, start: int, origin: str) -> Iterator[tuple[int, int]]:
    """Yield the bounds of what lies between semicolons. `origin` names the file in messages."""
    while start < len(content):
        stop = _STATEMENT.match(content, start).end()  # type: ignore[union-attr]
        if content[stop : stop + 1] == b"[":
            near = content[stop : stop + 40].decode(errors="replace")
            raise PhyloformulaError(f"The comment at {near!r} in {origin} is never closed. Add its ']'.")
        if not _BLANK.fullmatch(content, start, stop):
            yield start, stop
        start = stop + 1


def statement_text(raw: bytes, origin: str) -> str:
    """Return a statement without its comments, in which any bytes may stand."""
    text = without_comments(raw.decode(errors="surrogateescape")).rstrip("\0\x1a")
    if stray := _NOT_TEXT.search(text):
        near = text[max(stray.start() - 20, 0) : stray.end() + 20].encode(errors="surrogateescape")
        raise not_text_error(near, origin)
    return text


def not_text_error(near: bytes, origin: str) -> PhyloformulaError:
    return PhyloformulaError(
        f"{origin} is not UTF-8 text near {near!r}: it may be UTF-16, Latin-1 or a program's own format. "
        "Save it as plain Newick or NEXUS in UTF-8."
    )
