"""Puts the text of the local files that a script reads with `source()` in place of those calls."""

import os
import re
from pathlib import Path

from phyloformula import limits
from phyloformula.errors import PhyloformulaError
from phyloformula.rlang.nodes import Call, Node, Text, is_call
from phyloformula.rlang.parser import parse_script
from phyloformula.translation.documents import Document
from phyloformula.translation.effects import nodes_in
from phyloformula.translation.python import printable
from phyloformula.translation.r.tables import file_text, project_root
from phyloformula.translation.unparsed import without_syntax_errors

SCRIPT_CHARACTERS = 5_000_000
MOST_FILES = 200
# They change nothing at the top of a script.
HARMLESS_OPTIONS = ("local", "echo", "verbose", "encoding", "print.eval", "keep.source")


def require_script(text: str) -> str:
    limits.refuse_above(SCRIPT_CHARACTERS, len(text), "Characters in the script", "Split it, or move data to files.")
    if bad := re.search("[\0\ud800-\udfff]", text):
        raise PhyloformulaError(f"Line {text.count(chr(10), 0, bad.start()) + 1} holds {bad[0]!a}, which is not text.")
    return text


def with_sourced_files(document: Document, script: Path | None) -> Document:
    """Return the document with its files included. A file's lines count as the line of its `source()`."""
    folder = (script.parent if script else Path.cwd()).resolve()
    includer = _Includer(project_root(folder), {folder, project_root(folder), Path.cwd()})
    code, origins = includer.expand(document.code, (script.resolve(),) if script else (), frozenset(document.doubts))
    first_line = {origin: line for line, origin in reversed(list(enumerate(origins, start=1)))}
    prose = {first_line.get(origin, len(origins) + 1): lines for origin, lines in document.prose.items()}
    return Document(code, prose, document.doubts, document.idle_models, origins)


class _Includer:
    def __init__(self, root: Path, folders: set[Path]) -> None:
        self.root = root
        self.folders = folders  # where R might be working, which a script does not say
        self.count = 0

    def expand(self, code: str, callers: tuple[Path, ...], doubtful: frozenset[int]) -> tuple[str, list[int]]:
        """Return the code with its files, and for each of its lines the line of `code` that it stands for."""
        pieces, repeats, position = [], [1] * (code.count("\n") + 1), 0
        for statement in parse_script(code) if "source" in code else ():
            for node in nodes_in(statement):
                if isinstance(node, Call) and node.name == "setwd" and (moved := self._path(node.operands[:1])):
                    self.folders |= {folder / moved for folder in self.folders if _exists(folder / moved)}
            file = self._file(statement)
            if file is None or file in callers or statement.place.line in doubtful:
                continue
            self.count += 1
            limits.refuse_above(MOST_FILES, self.count, "Files read with source()", "Translate them one by one.")
            try:
                text = without_syntax_errors(require_script(file_text(file)))
            except PhyloformulaError:
                continue  # It stays a gap.
            text = self.expand(text, (*callers, file), frozenset())[0].rstrip()
            name, place = printable(file.name), statement.place
            # A statement may follow on the same line, after a semicolon.
            text = f"# Start of {name}\n{text}\n# End of {name}\n"
            repeats[place.line - 1] += text.count("\n")
            pieces += [code[position : place.start], text, "\n" * code.count("\n", place.start, place.end)]
            position = place.end
            require_script("".join(pieces))
        origins = [line for line, count in enumerate(repeats, start=1) for _ in range(count)]
        return "".join([*pieces, code[position:]]), origins

    def _file(self, statement: Node) -> Path | None:
        """Return the R file that a statement reads, if exactly one fits its path."""
        if not (isinstance(statement, Call) and statement.name == "source"):
            return None
        path = self._path([value for name, value in statement.arguments if name not in HARMLESS_OPTIONS])
        if path is None or path.suffix.lower() != ".r":
            return None
        found = {(folder / path).resolve() for folder in self.folders if _exists(folder / path)}
        return found.pop() if len(found) == 1 else None

    def _path(self, arguments: list[Node]) -> Path | None:
        """Read a path that is spelled out, alone or in `here()` or `file.path()`."""
        if len(arguments) != 1:
            return None
        node = arguments[0]
        texts = node.operands if isinstance(node, Call) and is_call(node, "here", "file.path") else [node]
        if not all(isinstance(text, Text) for text in texts):
            return None
        path = "/".join(text.value for text in texts if isinstance(text, Text))
        return self.root / path.lstrip("/") if is_call(node, "here") else Path(os.path.expanduser(path))


def _exists(path: Path) -> bool:
    # Looking for a path on another machine, as in //server/share, would use the network.
    return not str(path).startswith(("//", "\\\\")) and os.path.exists(path)
