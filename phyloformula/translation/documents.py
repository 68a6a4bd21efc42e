"""Separates the R code of an R Markdown or Quarto document from its prose, keeping every line's number."""

import re
from dataclasses import dataclass, field

from phyloformula.errors import PhyloformulaError

OPENING = re.compile(r"([ \t>]*)(`{3,})[ \t]*(\{.*\}|[^`]*)[ \t]*")
R_CHUNK = re.compile(r"\{[rR](?:[ ,](.*))?\}")
MODEL_CALL = re.compile(r"[^#]*\bbrm(?:_multiple)?\s*\(")
FROM_ELSEWHERE = re.compile(r"\b(child|file|code|ref[.-]label)\s*[=:]|^\s*<<.*>>\s*$", re.MULTILINE)


@dataclass
class Document:
    """A source split into code and prose. `code` has the source's lines, blank where they are not R that runs."""

    code: str
    prose: dict[int, list[str]] = field(default_factory=dict)  # by its first line
    doubts: dict[int, str] = field(default_factory=dict)  # why the statement on a line cannot be trusted to run
    idle_models: list[int] = field(default_factory=list)  # the lines of the models in chunks that do not run
    origins: list[int] = field(default_factory=list)  # once files are included, the source's line for each of `code`


def is_document(text: str) -> bool:
    return bool(re.search(r"^[ \t>]*`{3,}[ \t]*\{[rR][ ,}]", text, re.MULTILINE))


def _evaluation(options: str, default: str) -> str:
    found = re.findall(r"\beval\s*[=:]\s*([^,\n)]+)", options)
    last = found[-1].strip() if found else default
    return {"T": "TRUE", "F": "FALSE", "true": "TRUE", "false": "FALSE"}.get(last, last)


def read_document(text: str, all_chunks: bool = False) -> Document:
    """Split a document. With `all_chunks`, every R chunk is taken to run, whatever its `eval` option says."""
    lines = text.split("\n")
    document, code = Document(""), [""] * len(lines)
    header = re.match(r"---\n(.*?)\n---", text, re.DOTALL)
    default = _evaluation(header[1] if header else "", "TRUE")
    start = position = 0
    while position < len(lines):
        opening = OPENING.fullmatch(lines[position])
        chunk = opening and R_CHUNK.fullmatch(opening[3].strip())
        if not (opening and chunk):
            position += 1
            continue
        end = _closing(lines, position, opening[2])
        body = [line.removeprefix(opening[1]) for line in lines[position + 1 : end]]
        options = "\n".join([chunk[1] or "", *(line for line in body if line.startswith(("#|", "<<")))])
        evaluation = "TRUE" if all_chunks else _evaluation(options, default)
        if evaluation == "FALSE":
            document.idle_models += [number for number, line in enumerate(body, position + 2) if MODEL_CALL.match(line)]
        else:
            document.prose[start + 1], start = lines[start:position], end + 1
            code[position + 1 : end] = ["" if line.startswith(("#|", "<<")) else line for line in body]
            if evaluation != "TRUE":
                reason = f"Whether its chunk runs depends on eval = {evaluation}. To include it, use --all-chunks."
                document.doubts |= dict.fromkeys(range(position + 2, end + 1), reason)
            if FROM_ELSEWHERE.search(options):
                code[position] = "source('code that this chunk takes from elsewhere')"
            default = _evaluation(
                "\n".join(re.findall(r"^[^#\n]*opts_chunk\$set\(([^)]*)", "\n".join(body), re.MULTILINE)), default
            )
        position = end + 1
    document.prose[start + 1], document.code = lines[start:], "\n".join(code)
    return document


def _closing(lines: list[str], start: int, fence: str) -> int:
    for position in range(start + 1, len(lines)):
        if lines[position].strip(" \t>") == fence:
            return position
    raise PhyloformulaError(
        f"The chunk that opens on line {start + 1}, column 1, is never closed. Add {fence} after it."
    )
