"""A whole R script, R Markdown or Quarto document as Python."""

import os
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from phyloformula.errors import PhyloformulaError
from phyloformula.rlang.nodes import Call, Name, Node, Text, is_call, walk
from phyloformula.rlang.parser import parse_script
from phyloformula.rlang.tokens import tokenize
from phyloformula.translation.documents import Document, is_document, read_document
from phyloformula.translation.effects import assigned_variable, nodes_in
from phyloformula.translation.names import Names
from phyloformula.translation.output import Paragraph, StatementOutcome, as_notebook, as_script, statement_lines
from phyloformula.translation.python import comment
from phyloformula.translation.r.tables import file_text
from phyloformula.translation.session import Session
from phyloformula.translation.sourced import require_script, with_sourced_files
from phyloformula.translation.statements import Statements
from phyloformula.translation.syntax import assignment_sides
from phyloformula.translation.unparsed import UNPARSED, without_syntax_errors

DOCUMENT_SUFFIXES = (".rmd", ".qmd", ".rmarkdown")
# Functions that may be given a tree, but not a sample of them.
ONE_TREE = ("$", "vcv", "vcv.phylo", "inverseA", "drop.tip", "keep.tip", "compute.brlen", "plot", "is.ultrametric")


@dataclass(frozen=True)
class Translation:
    blocks: list[Paragraph]
    outcomes: list[StatementOutcome]
    idle_models: list[int]  # the lines of the models in chunks that do not run

    @property
    def left_out(self) -> list[StatementOutcome]:
        return [result for outcome in self.outcomes for result in (outcome, *outcome.inner) if result.problem]


def translate(source: str | os.PathLike[str], notebook: bool = False, all_chunks: bool = False) -> str:
    """Return an R analysis as Python. No R is needed, and none of the script is run.

    What cannot be translated stays as a comment that starts with `NOT TRANSLATED` and gives its line, and so
    does whatever depends on it. Where that is a model, the Python stops with an error.

    Parameters
    ----------
    source
        The path of an .R, .Rmd or .qmd file, or the text of one.
    notebook
        Return the JSON of a Jupyter notebook in place of a script.
    all_chunks
        Translate a document's chunks even where `eval` is false, as authors set it for slow fits.
    """
    return render(read_source(source, notebook, all_chunks), notebook)


def render(translation: Translation, notebook: bool) -> str:
    return (as_notebook if notebook else as_script)(translation.blocks, translation.left_out, translation.idle_models)


def read_source(source: str | os.PathLike[str], notebook: bool = False, all_chunks: bool = False) -> Translation:
    if not isinstance(source, str | os.PathLike):
        raise PhyloformulaError(f"translate() needs a path or R text, not {type(source).__name__}.")
    is_path = not isinstance(source, str) or re.fullmatch(r"[^\n#\"=<]*\.(r|rmd|qmd|rmarkdown)", source, re.IGNORECASE)
    text = file_text(Path(source)) if is_path else re.sub("\r\n?", "\n", str(source).removeprefix("\ufeff"))
    require_script(text)
    is_prose = Path(source).suffix.lower() in DOCUMENT_SUFFIXES if is_path else is_document(text)
    document = read_document(text, all_chunks) if is_prose else Document(text)
    document = replace(document, code=without_syntax_errors(document.code))
    document = with_sourced_files(document, Path(source).expanduser() if is_path else None)
    statements = parse_script(document.code)
    first = _ScriptWriter(document, statements, notebook, frozenset()).run()
    inputs = frozenset(
        need.name for outcome in first.outcomes if outcome.fits_model for need in outcome.needs if not need.line
    )
    return _ScriptWriter(document, statements, notebook, inputs).run() if inputs else first


def _sample_names(statements: list[Node]) -> set[str]:
    """Return the variables that are used in some way that would suit a list of trees."""
    calls = [node for statement in statements for node in nodes_in(statement) if isinstance(node, Call)]
    used = [call.operands[:1] if call.name not in ONE_TREE and not assignment_sides(call) else [] for call in calls]
    copied = [assigned[1] for call in calls if (assigned := assignment_sides(call))]
    return {
        node.name for node in [*(node for operands in used for node in operands), *copied] if isinstance(node, Name)
    }


def _names_used(statements: list[Node]) -> set[str]:
    nodes = [node for statement in statements for node in nodes_in(statement)]
    functions = [node for node in nodes if isinstance(node, Call) and node.name == "function"]
    parameters = {name for function in functions for name, _ in function.arguments if name}
    return {assigned_variable(node) or "" for node in nodes if isinstance(node, Name | Text)} | parameters


def _formula_variables(statements: list[Node]) -> set[str]:
    formulas = [node for statement in statements for node in nodes_in(statement) if is_call(node, "~")]
    return {node.name for formula in formulas for node in walk(formula) if isinstance(node, Name)}


def _texts(node: Call) -> list[str]:
    return [operand.value for operand in node.operands if isinstance(operand, Text)]


class _ScriptWriter:
    """Walks through the statements, and lays the comments and the prose between them."""

    def __init__(self, document: Document, statements: list[Node], notebook: bool, inputs: frozenset[str]) -> None:
        self.document, self.statements = document, statements
        self.breaks = [found.start() for found in re.finditer("\n", document.code)]
        self.comments = deque(
            (self.line_at(token.place.start), token.place.start, token.value)
            for token in tokenize(document.code)
            if token.kind == "comment"
        )
        self.prose = deque(sorted(document.prose.items()))
        self.translate = Statements(
            Session(Names(_names_used(statements)), inputs, _formula_variables(statements)),
            "display" if notebook else "print",
            _sample_names(statements),
            [found[1:] for found in self.comments],
            document.origins,
        )
        self.blocks: list[Paragraph] = []
        self.last_line = 0

    def line_at(self, offset: int) -> int:
        return bisect_left(self.breaks, offset) + 1

    def run(self) -> Translation:
        outcomes = []
        for node, following in zip(self.statements, [*self.statements[1:], None], strict=False):
            first, last = self.line_at(node.place.start), self.line_at(node.place.end - 1)
            self.catch_up(first)
            origin = self.document.origins[first - 1]
            source, problem = (
                self.document.code[node.place.start : node.place.end],
                self.document.doubts.get(origin, ""),
            )
            if isinstance(node, Call) and node.name == UNPARSED and len(texts := _texts(node)) == 2:
                problem, source = texts[0], texts[1].rstrip()
            outcomes.append(outcome := self.translate(node, origin, problem))
            inside = self.comments_while(lambda line, offset, end=node.place.end: offset < end)
            ends_line = following is None or self.line_at(following.place.start) > last
            beside = self.comments_while(lambda line, offset, last=last: line == last) if ends_line else []
            self.add(statement_lines(outcome, source, inside, beside), first, last)
        self.catch_up(len(self.breaks) + 3)
        return Translation(
            [block for block in self.blocks if any(map(str.strip, block.lines))], outcomes, self.document.idle_models
        )

    def comments_while(self, test: Callable[..., bool]) -> list[str]:
        found = []
        while self.comments and test(*self.comments[0][:2]):
            found.append(self.comments.popleft()[2])
        return found

    def catch_up(self, line: int) -> None:
        """Write the comments and the prose that stand above a line."""
        while True:
            next_comment, next_prose = (queue[0][0] if queue else line for queue in (self.comments, self.prose))
            if min(next_comment, next_prose) >= line:
                return
            if next_comment < next_prose:
                self.add([comment(self.comments.popleft()[2])], next_comment, next_comment)
            else:
                self.blocks.append(Paragraph(self.prose.popleft()[1], is_prose=True))

    def add(self, lines: list[str], first: int, last: int) -> None:
        """A blank line in the script starts a new block."""
        if not self.blocks or self.blocks[-1].is_prose or first > self.last_line + 1:
            self.blocks.append(
                Paragraph([], follows_code=bool(self.document.prose and self.blocks and not self.blocks[-1].is_prose))
            )
        self.blocks[-1].lines.extend(lines)
        self.last_line = last
