"""Splits R source into tokens that remember where they stood."""

import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from phyloformula.rlang.nodes import SYNTACTIC_NAME, Place

PATTERN = re.compile(
    r"""(?P<space>[^\S\n]+)
    |(?P<newline>\n)
    |(?P<comment>\#[^\n]*)
    |(?P<raw>[rR](?P<mark>["'])(?P<dashes>-*)(?:\(.*?\)|\[.*?\]|\{.*?\})(?P=dashes)(?P=mark))
    |(?P<number>(?:0[xX][0-9a-fA-F]{1,16}|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)L?)
    |(?P<name>"""
    + SYNTACTIC_NAME.pattern
    + r"""|_(?![\w.]))
    |(?P<text>"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')
    |(?P<quoted>`(?:[^`\\]++|\\.)++`)
    |(?P<symbol>%[^%\n]*%|<<-|->>|:::|\[\[|\*\*|<-|->|<=|>=|==|!=|&&|\|\||\|>|::|:=|[-+*/^~:?!&|<>=$@(){}\[\],;\\])""",
    re.VERBOSE | re.DOTALL,
)
ESCAPE = re.compile(
    r"\\(?:x([0-9a-fA-F]{1,2})|u\{?([0-9a-fA-F]{1,4})\}?|U\{?([0-9a-fA-F]{1,8})\}?|([0-7]{1,3})|(.))", re.S
)
CONTROL = {"n": "\n", "t": "\t", "r": "\r", "a": "\a", "b": "\b", "f": "\f", "v": "\v"}


class Token(NamedTuple):
    kind: str  # a group of PATTERN, or "end"
    value: str
    place: Place


def _unescape(text: str, place: Place) -> str:
    def character(match: re.Match[str]) -> str:
        if match[5] is not None:
            return CONTROL.get(match[5], match[5])
        code = int(match[4], 8) if match[4] else int(match[1] or match[2] or match[3], 16)
        if code > sys.maxunicode or 0xD800 <= code < 0xE000:
            raise place.error(f"{match[0]} is not a character. Correct the escape.")
        return chr(code)

    return ESCAPE.sub(character, text)


def tokenize(source: str) -> list[Token]:
    """Return the tokens, comments and newlines included, and then one of kind "end"."""
    return list(tokens_from(source, 0))


def tokens_from(source: str, position: int) -> Iterator[Token]:
    while position < len(source):
        match = PATTERN.match(source, position)
        if match is None:
            character = source[position]
            problem = (
                f"The {character} here is never closed. Add the closing one."
                if character in "\"'`%"
                else f"{character!r} cannot stand here. Put a name that contains it in backticks."
            )
            raise Place(source, position, position + 1).error(problem)
        kind, value, place = match.lastgroup or "", match[0], Place(source, position, match.end())
        if kind in ("text", "quoted"):
            value = _unescape(value[1:-1], place)
        elif kind == "raw":
            kind, value = "text", value[3 + len(match["dashes"]) : -2 - len(match["dashes"])]
        if kind != "space":
            yield Token(kind, "^" if (kind, value) == ("symbol", "**") else value, place)
        position = match.end()
    yield Token("end", "", Place(source, len(source), len(source)))
