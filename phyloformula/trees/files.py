"""Finds where each tree stands in a Newick or NEXUS file, so that only those wanted are parsed."""

import codecs
import mmap
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from phyloformula import limits
from phyloformula.errors import PhyloformulaError, listing, warn
from phyloformula.trees.newick import COMMENT, QUOTED, parse_newick, root_mark, unquote, without_comments
from phyloformula.trees.tree import Tree

type Content = bytes | mmap.mmap

_GAP = rf"(?:\s++|{COMMENT})*+"
_STATEMENT = re.compile(rf"""(?:[^;\['"]++|{COMMENT}|{QUOTED}|['"])*+""".encode())
_NEXUS = re.compile(rf"{_GAP}#NEXUS".encode(), re.IGNORECASE)
_COMMAND = re.compile(rf"{_GAP}(\w*){_GAP}(\w*)".encode())
_BLANK = re.compile(_GAP.encode())
_TREE_NAME = re.compile(rf"{_GAP}\*?{_GAP}({QUOTED}|[^=\[(;]*+){_GAP}=".encode())
_WEIGHT = re.compile(rf"(?:\s|{COMMENT})*?\[&[Ww]\s+([^\]]*)\]".encode())
_WORD = re.compile(rf"{QUOTED}|\S+")
_TRANSLATION = re.compile(rf"\s*+({QUOTED}|[^\s,]++)\s++({QUOTED}|[^,\r\n]++)\s*+(?:,\s*+|\Z)")


@dataclass(frozen=True)
class TreeText:
    """One tree that has been found but not parsed."""

    source: Path | bytes
    number: int  # from 1
    start: int
    stop: int
    checksum: int
    name: str
    translation: Mapping[str, str]
    taxa: tuple[str, ...]

    def read(self) -> Tree:
        with content_of(self.source) as content:
            raw = content[self.start : self.stop]
        if zlib.crc32(raw) != self.checksum:
            raise PhyloformulaError(f"{describe(self.source)} has changed since it was opened. Read it again.")
        text = _decode(raw, self.source)
        try:
            return self._build(*parse_newick(text), root_mark(text))
        except PhyloformulaError as error:
            raise PhyloformulaError(f"Tree {self.number:,} of {describe(self.source)}: {error}") from None

    def _build(self, parent: list[int], length: list[float], labels: list[str], mark: str) -> Tree:
        if len(parent) == 1:
            parent, length, labels = [-1, 0], [np.nan, *length], ["", *labels]
        if self.translation or self.taxa:
            # An inner node's label is a support value, however much it looks like a key.
            tips = np.flatnonzero(np.bincount(parent[1:], minlength=len(parent)) == 0).tolist()
            for tip, name in zip(tips, self._tip_names([labels[tip] for tip in tips]), strict=True):
                labels[tip] = name
        return Tree(np.array(parent), np.array(length), tuple(labels), mark == "U", mark == "R")

    def _tip_names(self, keys: list[str]) -> list[str]:
        """A tip is a key of the TRANSLATE table, a taxon's name, or its position in the TAXA block."""
        names = {} if self.translation else {str(number): name for number, name in enumerate(self.taxa, start=1)}
        names |= {name: name for name in (*self.taxa, *self.translation.values())} | dict(self.translation)
        if unknown := [key for key in keys if key.isdigit() and key not in names]:
            raise PhyloformulaError(f"No taxon has the number {listing(unknown)}. Add it to the TRANSLATE table.")
        return [names.get(key, key) for key in keys]


def describe(source: Path | bytes) -> str:
    return f"'{source}'" if isinstance(source, Path) else "the text"


@contextmanager
def content_of(source: Path | bytes) -> Iterator[Content]:
    """Map a file into memory, so that none of it is held once it has been passed."""
    if isinstance(source, bytes):
        yield source
        return
    try:
        size = source.stat().st_size
        limits.refuse_above(limits.FILE_BYTES, size, f"Bytes in '{source}'", "Thin the sample of trees first.")
        if not size or not source.is_file():
            raise PhyloformulaError(f"'{source}' is empty or is not a file. Give the path of a Newick or NEXUS file.")
        with source.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield content
    except OSError as error:
        raise PhyloformulaError(f"Cannot read '{str(source)[:300]}': {error.strerror}. Check the path.") from None


def _decode(raw: bytes, source: Path | bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError as error:
        near = raw[max(error.start - 20, 0) : error.end + 20]
        raise PhyloformulaError(
            f"{describe(source)} is not UTF-8 text near {near!r}: it may be UTF-16, Latin-1, compressed or an R data "
            "file. Save it as plain Newick or NEXUS in UTF-8."
        ) from None


def _statements(content: Content, start: int, source: Path | bytes) -> Iterator[tuple[int, int]]:
    """Yield the bounds of what lies between semicolons."""
    while start < len(content):
        stop = _STATEMENT.match(content, start).end()  # type: ignore[union-attr]
        if content[stop : stop + 1] == b"[":
            _decode(content[start:stop], source)  # A file that is not text has a better message.
            near = content[stop : stop + 40].decode(errors="replace")
            raise PhyloformulaError(f"The comment at {near!r} in {describe(source)} is never closed. Add its ']'.")
        if not _BLANK.fullmatch(content, start, stop):
            yield start, stop
        start = stop + 1


def _translation(text: str, source: Path | bytes) -> dict[str, str]:
    text, pairs, position = without_comments(text).strip(), [], 0
    while position < len(text):
        match = _TRANSLATION.match(text, position)
        if match is None:
            raise PhyloformulaError(
                f"The TRANSLATE table of {describe(source)} cannot be read at {text[position : position + 60]!r}. "
                "Write a key and a label, with a comma before the next."
            )
        pairs.append((unquote(match[1]), unquote(match[2])))
        position = match.end()
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise PhyloformulaError(f"The TRANSLATE table of {describe(source)} repeats {listing(repeated)}. Correct it.")
    return dict(pairs)


type _Found = tuple[int, int, str, Mapping[str, str], tuple[str, ...]]  # start, stop, name, translation, taxa


def _nexus_trees(content: Content, after_header: int, source: Path | bytes) -> Iterator[_Found]:
    block, translation, taxa = b"", dict[str, str](), tuple[str, ...]()
    for start, stop in _statements(content, after_header, source):
        words = _COMMAND.match(content, start, stop)
        assert words is not None
        command, start = words[1].lower(), words.end(1)
        if command in (b"begin", b"end", b"endblock"):
            block, translation = words[2].lower(), {}
        elif command == b"taxlabels":
            taxa = tuple(map(unquote, _WORD.findall(without_comments(_decode(content[start:stop], source)))))
        elif block == b"trees" and command == b"translate":
            translation = _translation(_decode(content[start:stop], source), source)
        elif block == b"trees" and command in (b"tree", b"utree"):
            name = _TREE_NAME.match(content, start, stop)
            if name is None:
                raise PhyloformulaError(f"A tree in {describe(source)} lacks its '='. Write: tree name = (...);")
            yield name.end(), stop, unquote(_decode(name[1], source)), translation, taxa


def find_trees(source: Path | bytes) -> list[TreeText]:
    """Return the trees of a file or of its bytes, of which there is at least one."""
    with content_of(source) as content:
        first = len(codecs.BOM_UTF8) * (content[:3] == codecs.BOM_UTF8)
        header = _NEXUS.match(content, first)
        places: Iterator[_Found] = (
            _nexus_trees(content, header.end(), source)
            if header
            else ((start, stop, "", {}, ()) for start, stop in _statements(content, first, source))
        )
        found, weights = list[TreeText](), set()
        for start, stop, *labelling in places:
            limits.refuse_above(limits.TREES, len(found) + 1, "Trees in the file", "Thin the sample first.")
            limits.refuse_above(limits.TREE_BYTES, stop - start, "Bytes in one tree", "Save it without annotations.")
            found.append(TreeText(source, len(found) + 1, start, stop, zlib.crc32(content[start:stop]), *labelling))  # type: ignore[arg-type]
            weights.add((weight := _WEIGHT.match(content, start, stop)) and weight[1])
        is_cut_short = bool(found) and found[-1].stop == len(content)
    if not found:
        raise PhyloformulaError(f"There is no tree in {describe(source)}. Give Newick, or NEXUS with a TREES block.")
    if is_cut_short and len(found) > 1:
        found[0].read()  # A file that holds no trees has a better message.
        if len(found[-1].read().tips) < 2:
            raise PhyloformulaError(f"{describe(source)} has text after its last tree. Remove it, or put it in [].")
    if len(weights) > 1:
        message = f"The trees in {describe(source)} have weights ([&W]), but each counts once. Use the full sample."
        warn(message)
    return found
