"""Writes translated statements out as a script or a notebook."""

import ast
import textwrap
from dataclasses import dataclass, field

from phyloformula.errors import listing
from phyloformula.translation.layout import INDENT, WIDTH
from phyloformula.translation.python import comment, quote
from phyloformula.translation.session import Need

MARK = "NOT TRANSLATED"
SURE_WAY = (
    "The sure way to move an analysis is to fit it in R after library(phyloformula), save it there with "
    'phyloformula::save_fit(fit, "fit.pfit"), and open that here with pf.load("fit.pfit").'
)
IMPORTS = (
    {"os": "import os"},
    {"np": "import numpy as np"},
    {"pf": "import phyloformula as pf", "r": "from phyloformula.translation import r"},
)


@dataclass
class StatementOutcome:
    """The result of translating one statement.

    Its `code` runs only if there is no `problem`. With one, `code` is shown as what would run once that is solved.
    """

    line: int
    code: list[str] = field(default_factory=list)
    problem: str = ""
    needs: frozenset[Need] = frozenset()
    fits_model: bool = False
    inner: list["StatementOutcome"] = field(default_factory=list)  # what was left out of its blocks


@dataclass(frozen=True)
class Paragraph:
    """Consecutive lines of the output: a paragraph of code, or of prose."""

    lines: list[str]
    is_prose: bool = False
    follows_code: bool = False  # in the same chunk, and so in the same cell


def statement_lines(outcome: StatementOutcome, source: str, inside: list[str], beside: list[str]) -> list[str]:
    """Return a statement's code with its comments, or else the R that was left out."""
    if not outcome.problem:
        code, remark, placed = outcome.code, list(map(comment, beside)), set(map(str.strip, outcome.code))
        above = [line for line in map(comment, inside) if line not in placed]
        if remark and len(code) == 1 and len(code[0] + remark[0]) < WIDTH:
            return [*above, f"{code[0]}  {remark[0]}"]
        return [*above, *remark, *code]
    lines = [comment(f"# {line}") for line in _wrapped(f"{MARK} (line {outcome.line}): {outcome.problem}")]
    lines += [comment(f"#   {line}") for line in "  ".join([source, *beside]).split("\n")]
    if outcome.code:
        lines += ["# Given that, it is:", *(comment(f"#   {line}") for line in outcome.code)]
    if outcome.fits_model:
        message = f"The model on line {outcome.line} of the R script was not translated. {outcome.problem} {SURE_WAY}"
        pieces = textwrap.wrap(message, WIDTH - 10, drop_whitespace=False)
        lines += ["raise pf.PhyloformulaError(", *(INDENT + quote(piece) for piece in pieces), ")"]
    return lines


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, WIDTH - 2, break_on_hyphens=False)


def idle_models_remark(lines: list[int]) -> str:
    models = f"{len(lines):,} models are" if len(lines) > 1 else "1 model is"
    places = f"line{'s' if len(lines) > 1 else ''} {listing(lines, quote=False)}"
    return f"{models} in chunks with eval = FALSE ({places}). To include those chunks, use --all-chunks."


def _heading(blocks: list[Paragraph], left_out: list[StatementOutcome], idle_models: list[int]) -> str:
    """Return the docstring and the imports. Coming first, they stop a comment from being read as an encoding line."""
    code = ast.parse("\n".join(line for block in blocks if not block.is_prose for line in block.lines))
    used = {node.id for node in ast.walk(code) if isinstance(node, ast.Name)}
    lines = listing(dict.fromkeys(outcome.line for outcome in left_out), quote=False)
    remark = (
        f"\n\nLeft out, and marked below: line{'s' if len(left_out) > 1 else ''} {lines} of the R script.\n"
        if left_out
        else ""
    )
    if idle_models:
        remark = "\n\n".join([remark.rstrip(), textwrap.fill(idle_models_remark(idle_models), WIDTH) + "\n"])
    groups = ["\n".join(line for name, line in group.items() if name in used | {"pf"}) for group in IMPORTS]
    return "\n\n".join([f'"""Translated from R by phyloformula.{remark}"""', *filter(None, groups)])


def as_script(blocks: list[Paragraph], left_out: list[StatementOutcome], idle_models: list[int]) -> str:
    def text(block: Paragraph) -> str:
        lines = "\n".join(block.lines).strip("\n").split("\n")
        return "\n".join(comment(f"# {line}") for line in lines) if block.is_prose else "\n".join(lines)

    return "\n\n".join([_heading(blocks, left_out, idle_models), *map(text, blocks)]) + "\n"


def as_notebook(blocks: list[Paragraph], left_out: list[StatementOutcome], idle_models: list[int]) -> str:
    import nbformat
    from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

    cells, is_open = [new_code_cell(_heading(blocks, left_out, idle_models))], False
    for block in blocks:
        text = "\n".join(block.lines).strip("\n")
        if not block.is_prose and (
            is_open or (block.follows_code and cells[-1].cell_type == "code" and len(cells) > 1)
        ):
            cells[-1].source += "\n\n" + text
        else:
            cells.append((new_markdown_cell if block.is_prose else new_code_cell)(text))
        # Comments that stand alone belong with the code after them.
        is_open = not block.is_prose and all(line.startswith("#") for line in block.lines) and MARK not in text
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return str(nbformat.writes(new_notebook(cells=cells, metadata={"kernelspec": kernel}))) + "\n"
