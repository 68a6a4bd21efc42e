"""Paragraphs and a table in Markdown, HTML or LaTeX. Whatever text they are given stays text."""

import html
import re
from collections.abc import Sequence
from typing import Protocol

type Rows = Sequence[Sequence[str]]  # a row of one cell is a heading


class Code(str):
    """A formula or a name, to be set in a fixed-width font."""


class Markup(Protocol):
    def paragraph(self, pieces: Sequence[str]) -> str: ...
    def table(self, caption: str, header: Sequence[str], rows: Rows) -> str: ...


def _one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text)


class Markdown:
    def text(self, text: str) -> str:
        # Between two letters or digits, one underscore is never emphasis.
        return re.sub(r"[\\`*\[\]<>|$#&~^@]|_(?![^\W_])|(?<![^\W_])_", r"\\\g<0>", _one_line(text))

    def code(self, text: str) -> str:
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        padding = " " if "`" in text else ""
        return fence + padding + _one_line(text) + padding + fence

    def paragraph(self, pieces: Sequence[str]) -> str:
        return "".join(self.code(piece) if isinstance(piece, Code) else self.text(piece) for piece in pieces)

    def table(self, caption: str, header: Sequence[str], rows: Rows) -> str:
        blanks = [""] * (len(header) - 1)
        cells = [
            [*map(self.text, row)] if len(row) > 1 else [f"**{self.text(row[0])}**", *blanks] for row in [header, *rows]
        ]
        first, *widths = (max(3, *map(len, column)) for column in zip(*cells, strict=True))
        cells.insert(1, [":".ljust(first, "-"), *(":".rjust(width, "-") for width in widths)])
        lines = [f"| {' | '.join([label.ljust(first), *map(str.rjust, rest, widths)])} |" for label, *rest in cells]
        return "\n".join([self.text(caption), "", *lines])


class Html:
    # The classes keep a notebook from reading the dollar signs in a label as mathematics.
    PLAIN = 'class="tex2jax_ignore mathjax_ignore"'

    def paragraph(self, pieces: Sequence[str]) -> str:
        texts = [
            f"<code>{html.escape(piece)}</code>" if isinstance(piece, Code) else html.escape(piece) for piece in pieces
        ]
        return f"<p {self.PLAIN}>{''.join(texts)}</p>"

    def table(self, caption: str, header: Sequence[str], rows: Rows) -> str:
        def line(row: Sequence[str], tag: str) -> str:
            label, *rest = map(html.escape, row)
            if not rest:
                return f'<tr><th colspan="{len(header)}" style="text-align: left">{label}</th></tr>'
            cells = "".join(f'<{tag} style="text-align: right">{cell}</{tag}>' for cell in rest)
            return f'<tr><{tag} style="text-align: left">{label}</{tag}>{cells}</tr>'

        head = [f"<table {self.PLAIN}>", f"<caption>{html.escape(caption)}</caption>"]
        body = ["<tbody>", *(line(row, "td") for row in rows), "</tbody>"]
        return "\n".join([*head, f"<thead>{line(header, 'th')}</thead>", *body, "</table>"])


class Latex:
    """LaTeX that needs no package."""

    ESCAPES = str.maketrans(
        {character: f"\\{character}" for character in "#$%&_{}"}
        | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "`": r"\textasciigrave{}"}
        | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
        | {"[": "{[}", "]": "{]}", "*": "{*}", "\N{MINUS SIGN}": "$-$"}
    )

    def text(self, text: str) -> str:
        return re.sub("-(?=-)", "-{}", _one_line(text).translate(self.ESCAPES))

    def paragraph(self, pieces: Sequence[str]) -> str:
        return "".join(
            rf"\texttt{{{self.text(piece)}}}" if isinstance(piece, Code) else self.text(piece) for piece in pieces
        )

    def table(self, caption: str, header: Sequence[str], rows: Rows) -> str:
        def line(row: Sequence[str]) -> str:
            heading = rf"\multicolumn{{{len(header)}}}{{l}}{{\textbf{{{self.text(row[0])}}}}}"
            return (" & ".join(map(self.text, row)) if len(row) > 1 else heading) + r" \\"

        head = [r"\begin{table}", r"\centering", rf"\caption{{{self.text(caption)}}}"]
        body = [r"\hline", line(header), r"\hline", *map(line, rows), r"\hline"]
        columns = "l" + "r" * (len(header) - 1)
        return "\n".join([*head, rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}", r"\end{table}"])


MARKUPS: dict[str, Markup] = {"markdown": Markdown(), "html": Html(), "latex": Latex()}
