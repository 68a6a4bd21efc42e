"""A page of headings, tables and remarks, shown as text in a terminal and as HTML in a notebook."""

import textwrap
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

WIDTH = 100
MOST_ROWS = 200


class Remark(NamedTuple):
    words: str
    is_warning: bool = False

    def text(self) -> str:
        words = f"Warning: {self.words}" if self.is_warning else self.words
        return textwrap.fill(words, WIDTH, break_long_words=False, break_on_hyphens=False)

    def html(self) -> str:
        if not self.is_warning:
            return f"<p>{escape(self.words)}</p>"
        style = "border-left: 4px solid #d9534f; padding-left: 0.6em"
        return f'<p style="{style}"><strong>Warning:</strong> {escape(self.words)}</p>'


class Facts(NamedTuple):
    lines: dict[str, list[str]]  # by label

    def text(self) -> str:
        width = max(map(len, self.lines)) + 2
        return "\n".join(
            (f"{label}: " if number == 0 else "").rjust(width) + line
            for label, lines in self.lines.items()
            for number, line in enumerate(lines)
        )

    def html(self) -> str:
        rows = [
            f'<tr><th>{escape(label)}</th><td style="text-align: left">{"<br>".join(map(escape, lines))}</td></tr>'
            for label, lines in self.lines.items()
            if lines
        ]
        return f"<table>{''.join(rows)}</table>"


class Table(NamedTuple):
    """The first cell of a row is its label."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    is_numeric: bool = True

    def _shown(self) -> list[Sequence[str]]:
        if len(self.rows) <= MOST_ROWS:
            return [self.header, *self.rows]
        rest = [f"({len(self.rows) - MOST_ROWS:,} more)", *[""] * (len(self.header) - 1)]
        return [self.header, *self.rows[:MOST_ROWS], rest]

    def text(self) -> str:
        rows = self._shown()
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        align, gap = (str.rjust, " ") if self.is_numeric else (str.ljust, "  ")
        lines = [gap.join([label.ljust(first), *map(align, cells, widths)]).rstrip() for label, *cells in rows]
        return "\n".join([self.title, *lines])

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            label, *rest = map(escape, cells)
            opening = f'<{tag} style="text-align: {"right" if self.is_numeric else "left"}">'
            body = "".join(f"{opening}{cell}</{tag}>" for cell in rest)
            return f'<tr><th style="text-align: left">{label}</th>{body}</tr>'

        header, *rows = self._shown()
        title = "<br>".join(map(escape, self.title.splitlines()))
        body = "".join(row(cells, "td") for cells in rows)
        return f"<p><strong>{title}</strong></p><table><thead>{row(header, 'th')}</thead><tbody>{body}</tbody></table>"


type Page = list[Remark | Facts | Table]


def as_text(page: Page) -> str:
    return "\n\n".join(element.text() for element in page)


def as_html(page: Page) -> str:
    # The classes keep a notebook from reading the dollar signs in a label as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(element.html() for element in page)}</div>'


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
