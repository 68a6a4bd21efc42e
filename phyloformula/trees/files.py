"""Finds where each tree stands in a Newick or NEXUS file, so that only those wanted are parsed."""

import codecs
import mmap
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from phyloformula import limits
from phyloformula.errors import PhyloformulaError, warn
from phyloformula.trees.newick import COMMENT, QUOTED, parse_newick, root_mark, unquote
from phyloformula.trees.nexus import FoundTree, TipNames, is_nexus, nexus_trees
from phyloformula.trees.statements import GAP, Content, not_text_error, statement_text, statements
from phyloformula.trees.tree import Tree

_WEIGHT = re.compile(rf"(?:\s|{COMMENT})*?\[&[Ww]\s+([^\]]*)\]".encode())
# What ape passes over before a tree: lines of title or PHYLIP's counts, and then a name on the tree's own line.
_TITLE = re.compile(
    rf"""(?:{GAP}(?:[^\r\n\[()]++|{COMMENT})++(?<!,)(?=[\r\n]))*?"""
    rf"""(?:{GAP}({QUOTED}|[^(),\[\r\n=]++)[ \t]*+=?)?(?={GAP}\()""".encode()
)
_TREE_IN_QUOTES = re.compile(rb'\s*+"(\([^"]*);"')


@dataclass(frozen=True)
class TreeText:
    """One tree that has been found but not parsed."""

    source: Path | bytes  # its file, or its own text
    origin: str  # the file, as messages name it
    number: int  # from 1
    span: slice
    checksum: int
    name: str
    tip_names: TipNames | None

    def read(self) -> Tree:
        with content_of(self.source) as content:
            raw = content[self.span]
        if zlib.crc32(raw) != self.checksum:
            raise PhyloformulaError(f"{self.origin} has changed since it was opened. Read it again.")
        text = statement_text(raw, self.origin)
        try:
            return self._build(*parse_newick(text), root_mark(raw))
        except PhyloformulaError as error:
            raise PhyloformulaError(f"Tree {self.number:,} of {self.origin}: {error}") from None

    def _build(self, parent: list[int], length: list[float], labels: list[str], mark: str) -> Tree:
        if len(parent) == 1:
            parent, length, labels = [-1, 0], [np.nan, *length], ["", *labels]
        if self.tip_names is not None:
            # An inner node's label is a support value, however much it looks like a key.
            tips = np.flatnonzero(np.bincount(parent[1:], minlength=len(parent)) == 0).tolist()
            for tip, name in zip(tips, self.tip_names.of([labels[tip] for tip in tips]), strict=True):
                labels[tip] = name
        return Tree(np.array(parent), np.array(length), tuple(labels), mark == "U", mark == "R")


@contextmanager
def content_of(source: Path | bytes) -> Iterator[Content]:
    """Give the bytes of a source. A file is memory-mapped, so that it is never held in memory whole."""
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


def _newick_trees(content: Content, first: int, origin: str) -> Iterator[FoundTree]:
    # R's write.table and spreadsheets put each tree in double quotes.
    while quoted := _TREE_IN_QUOTES.match(content, first):
        yield FoundTree(*quoted.span(1))
        first = quoted.end()
    for start, stop in statements(content, first, origin):
        title = _TITLE.match(content, start, stop)
        if title is None:
            yield FoundTree(start, stop)
        else:
            yield FoundTree(title.end(), stop, unquote((title[1] or b"").decode(errors="replace")))


def find_trees(source: Path | bytes, origin: str) -> list[TreeText]:
    """Return the trees of a text file or of its bytes, of which there is at least one."""
    with content_of(source) as content:
        if b"\0" in content[:200].rstrip(b"\0"):
            raise not_text_error(content[:20], origin)
        first = len(codecs.BOM_UTF8) if content[:3] == codecs.BOM_UTF8 else 0
        places = (nexus_trees if is_nexus(content, first) else _newick_trees)(content, first, origin)
        found, weights, is_cut_short = list[TreeText](), set(), False
        for number, (start, stop, name, tip_names) in enumerate(places, start=1):
            limits.refuse_above(limits.TREES, number, "Trees in the file", "Thin the sample first.")
            limits.refuse_above(limits.TREE_BYTES, stop - start, "Bytes in one tree", "Save it without annotations.")
            raw = content[start:stop]
            place, span = (source, slice(start, stop)) if isinstance(source, Path) else (raw, slice(None))
            found.append(TreeText(place, origin, number, span, zlib.crc32(raw), name, tip_names))
            weight = _WEIGHT.match(raw)
            weights.add(weight[1] if weight else None)
            is_cut_short = stop == len(content)
    if not found:
        raise PhyloformulaError(f"There is no tree in {origin}. Give Newick, or NEXUS with a TREES block.")
    if is_cut_short and len(found) > 1:
        found[0].read()  # If the file holds no trees at all, this raises the clearer error.
        if len(found[-1].read().tips) < 2:
            raise PhyloformulaError(f"{origin} has text after its last tree. Remove it, or put it in [].")
    if len(weights) > 1:
        warn(f"The trees in {origin} have weights ([&W]), but each counts once. Use the full sample.")
    return found
