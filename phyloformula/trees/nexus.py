"""Finds the trees of a NEXUS file, and the names of their tips (Maddison, Swofford and Maddison 1997)."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from phyloformula.errors import PhyloformulaError, listing
from phyloformula.trees.labels import plain_spelling
from phyloformula.trees.newick import COMMENT, QUOTED, unquote, unwrapped
from phyloformula.trees.statements import GAP, Content, statement_text, statements

_HEADER = re.compile(rb"#(?i:nexus)")
_NEWICK_START = re.compile(rf"{GAP}\(".encode())
_BEGIN_OR_COMMENT = re.compile(rf"{COMMENT}|(?i:\bbegin\b){GAP}(\w++){GAP};".encode())
_COMMAND = re.compile(rf"{GAP}(\w*)".encode())
_TREE_NAME = re.compile(rf"{GAP}\*?{GAP}({QUOTED}|[^=\[;]*+){GAP}=".encode())
_LABEL = re.compile(rf"{QUOTED}|[^\s,]+")
_MATRIX_WORD = re.compile(rf"{QUOTED}|(?:[^\s({{]++|\([^()]*+\)|\{{[^{{}}]*+\}})++")
_STATE_SET = re.compile(r"\([^()]*+\)|\{[^{}]*+\}")
_LINK = re.compile(rf"(?i:\btaxa)\s*=\s*({QUOTED}|\S+)")
_TRANSLATION = rf"\s*+({QUOTED}|[^\s,]++)\s++({QUOTED}|%s)%s"
_PAIR_BEFORE_COMMA = re.compile(_TRANSLATION % (r"[^\s,]++(?:[\r\n]++[^\s,]++)++|[^,\r\n]++", r"\s*+(?:,\s*+|\Z)"))
_PAIR_ON_A_LINE = re.compile(_TRANSLATION % (r"[^\r\n]++", r"\s*+"))
_BLOCKS_WITH_TAXA = (b"taxa", b"data", b"characters", b"unaligned")


@dataclass(frozen=True)
class TipNames:
    """What the tips of a tree stand for. Each is a key of the TRANSLATE table, a taxon's name or a taxon's number."""

    translation: Mapping[str, str] = field(default_factory=dict)
    taxa: tuple[str, ...] = ()
    problem: str = ""  # why the taxa are not known, which matters only if a tip is a number

    @cached_property
    def _names(self) -> dict[str, str]:
        numbered = {str(number): name for number, name in enumerate(self.taxa, start=1)}
        named = {name: name for name in self.taxa}
        taxon = numbered | named
        translation = {key: taxon.get(name, name) for key, name in self.translation.items()}
        if not set(map(plain_spelling, translation.values())) <= set(map(plain_spelling, self.taxa)):
            numbered = {}  # The table is about other taxa, so their numbers cannot fill its gaps.
        folded_keys = {key.casefold(): name for key, name in translation.items()}
        return numbered | folded_keys | named | {name: name for name in translation.values()} | translation

    def of(self, tips: list[str]) -> list[str]:
        names = self._names
        found = [names.get(tip) or names.get(tip.casefold().lstrip("0")) for tip in tips]
        if numbers := [tip for tip, name in zip(tips, found, strict=True) if name is None and tip.isdigit()]:
            cure = self.problem or "Add it to the TRANSLATE table."
            raise PhyloformulaError(f"No taxon has the number {listing(numbers)}. {cure}")
        return [name or tip for tip, name in zip(tips, found, strict=True)]


class FoundTree(NamedTuple):
    start: int
    stop: int
    name: str = ""
    tip_names: TipNames | None = None


@dataclass
class _Block:
    """A block's commands: each one's name in lower case, and the bounds of what follows the name."""

    kind: bytes
    content: Content
    origin: str
    commands: list[tuple[bytes, int, int]] = field(default_factory=list)

    def text(self, command: bytes) -> str:
        """Return what follows a command, or "" if the block lacks it."""
        found = (self.content[start:stop] for name, start, stop in self.commands if name == command)
        return statement_text(next(found, b""), self.origin).strip()

    def has(self, *commands: bytes) -> bool:
        return any(name in commands for name, _, _ in self.commands)

    def dimension(self, name: str) -> int | None:
        match = re.search(rf"\b{name}\s*=\s*([0-9]{{1,12}})", self.text(b"dimensions"), re.IGNORECASE)
        return int(match[1]) if match else None

    @cached_property
    def taxa(self) -> tuple[str, ...]:
        """The taxa that the block lists; empty if their number is not its NTAX."""
        count = self.dimension("ntax")
        if not self.has(b"taxlabels"):
            return _matrix_taxa(self.text(b"matrix"), self.text(b"format"), count, self.dimension("nchar"))
        text = self.text(b"taxlabels")
        # Names with bare spaces can be told apart when each has a line.
        readings = _LABEL.findall(text), [line.strip() for line in text.splitlines() if line.strip()]
        return next((tuple(map(unquote, names)) for names in readings if count in (None, len(names))), ())


def is_nexus(content: Content, start: int) -> bool:
    """Tell NEXUS from Newick. As in ape, the header may come after other text, or be absent."""
    if _NEWICK_START.match(content, start) and not _HEADER.search(content, start):
        return False
    return bool(_HEADER.match(content, start) or _next_block(content, start))


def _next_block(content: Content, start: int) -> re.Match[bytes] | None:
    return next((match for match in _BEGIN_OR_COMMENT.finditer(content, start) if match[1]), None)


def _blocks(content: Content, position: int, origin: str) -> Iterator[_Block]:
    """Yield the blocks of trees and taxa. Nothing else is parsed, so that a fault in it does no harm."""
    while begin := _next_block(content, position):
        block, position = _Block(begin[1].lower(), content, origin), begin.end()
        if block.kind not in (b"trees", *_BLOCKS_WITH_TAXA):
            continue
        for start, stop in statements(content, position, origin):
            word = _COMMAND.match(content, start, stop)
            assert word is not None
            if (command := word[1].lower()) in (b"end", b"endblock", b"begin"):
                break
            block.commands.append((command, word.end(), stop))
            position = stop
        yield block


def nexus_trees(content: Content, start: int, origin: str) -> Iterator[FoundTree]:
    by_title: dict[str, _Block] = {}
    # Without a LINK, trees belong to the taxa that came since the trees before, as when files are joined end to end.
    recent: list[_Block] = []
    follows_trees = False
    for block in _blocks(content, start, origin):
        if block.has(b"taxlabels") or (block.kind != b"trees" and block.dimension("ntax")):
            by_title[plain_spelling(unquote(block.text(b"title")))] = block
            recent, follows_trees = [] if follows_trees else recent, False
            recent.append(block)
        if block.kind == b"trees":
            follows_trees = True
            yield from _trees_of(block, *_linked_taxa(block, by_title, recent))


def _linked_taxa(trees: _Block, by_title: dict[str, _Block], recent: list[_Block]) -> tuple[tuple[str, ...], str]:
    """Return the taxa that a TREES block refers to and "", or no taxa and the reason why they are unknown."""
    if link := _LINK.search(trees.text(b"link")):
        title = plain_spelling(unquote(link[1]))
        if title not in by_title:
            return (), f"The trees are linked to the taxa {link[1]}, but no block has that TITLE. Correct the LINK."
        recent = [by_title[title]]
    listed = [block for block in recent if block.has(b"taxlabels")]
    if not listed and trees.has(b"translate"):
        return (), ""
    choices = {block.taxa for block in listed or recent}
    if len(choices) > 1:
        return (), "Several blocks list taxa. Give one a TITLE, and write `LINK TAXA = title;` in the TREES block."
    if choices == {()}:
        return (), "The file's taxa are not as many as its NTAX says. Correct it, and quote names that have spaces."
    return next(iter(choices), ()), ""


def _trees_of(block: _Block, taxa: tuple[str, ...], problem: str) -> Iterator[FoundTree]:
    content, origin = block.content, block.origin
    tip_names = TipNames({}, taxa, problem) if taxa or problem else None
    for command, start, stop in block.commands:
        if command == b"translate":
            tip_names = TipNames(_translation(statement_text(content[start:stop], origin), origin), taxa, problem)
        elif command in (b"tree", b"utree"):
            name = _TREE_NAME.match(content, start, stop)
            if name is None:
                raise PhyloformulaError(f"A tree in {origin} lacks its '='. Write: tree name = (...);")
            yield FoundTree(name.end(), stop, unquote(name[1].decode(errors="replace")), tip_names)


def _translation(text: str, origin: str) -> dict[str, str]:
    pattern = _PAIR_BEFORE_COMMA if "," in re.sub(QUOTED, "", text) else _PAIR_ON_A_LINE
    text, pairs, position = text.strip(), [], 0
    while position < len(text):
        match = pattern.match(text, position)
        if match is None:
            raise PhyloformulaError(
                f"The TRANSLATE table of {origin} cannot be read at {text[position : position + 60]!r}. "
                "Write a key and a label, with a comma before the next."
            )
        pairs.append((unquote(match[1]), unquote(unwrapped(match[2]))))
        position = match.end()
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise PhyloformulaError(f"The TRANSLATE table of {origin} repeats {listing(repeated)}. Correct it.")
    return dict(pairs)


def _matrix_taxa(matrix: str, form: str, taxa: int | None, characters: int | None) -> tuple[str, ...]:
    """Return the names of a MATRIX's rows, or none if it does not have the stated dimensions."""
    if not taxa or re.search(r"(?i)\b(?:transpose|nolabels)\b(?!\s*=\s*no)", form):
        return ()
    first_words = [word[0] for line in matrix.splitlines() if (word := _MATRIX_WORD.search(line))]
    repeats = len(first_words) // taxa
    is_interleaved = repeats > 1 and first_words == first_words[:taxa] * repeats
    if is_interleaved or (characters is None and len(first_words) == taxa):
        return tuple(map(unquote, first_words[:taxa]))
    has_word_states = re.search(r"(?i)\b(?:continuous|tokens)\b", form)
    names, states_left = [], 0
    for word in _MATRIX_WORD.findall(matrix):
        if states_left:
            states_left -= 1 if has_word_states else len(_STATE_SET.sub("?", word))
        else:
            names.append(unquote(word))
            states_left = characters or 0
    return tuple(names) if len(names) == taxa and not states_left else ()
