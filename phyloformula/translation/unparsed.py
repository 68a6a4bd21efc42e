"""Sets aside the statements of a script that have a syntax error, so that the others can be translated."""

import re

from phyloformula.errors import PhyloformulaError
from phyloformula.rlang.nodes import SYNTACTIC_NAME, Name, Text
from phyloformula.rlang.parser import first_syntax_error

# A call that stands in for such a statement, with the message, the text, and what the text may be meant to do.
UNPARSED = "syntax error"
MOST_ERRORS = 100

# A quote that is not closed on its line is taken for an apostrophe.
_QUOTED_OR_COMMENT = r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'|`[^`\n]*+`|#.*"""
_PIECE = re.compile(rf"{_QUOTED_OR_COMMENT}|[\w.]++|\S|\n")
_WITH_BODY = ("if", "for", "while", "function")
_UNFINISHED = (*"+-*/^~&|<>=%,", "else")
_ELSE = re.compile(r"(?:\s++|#.*+)*+else\b")
_NAME = re.compile(rf"(?<![\w.])(?:`([^`\n]++)`|({SYNTACTIC_NAME.pattern}))")
# What is assigned to. An `=` that follows a parenthesis names an argument, or else a part such as names(x).
_TARGET = re.compile(r".*(?=<-|%<>%|:=)|(?:[^(=]++|\([^()]*+\))*+(?==(?!=))")


def without_syntax_errors(code: str) -> str:
    """Return the code with each faulty statement replaced by a call of `UNPARSED` that takes up the same lines."""
    pieces, position, errors = [], 0, list[PhyloformulaError]()
    while found := first_syntax_error(code, position):
        start, fault, error = found
        errors.append(error)
        if len(errors) > MOST_ERRORS:
            raise PhyloformulaError(f"There are over {MOST_ERRORS} syntax errors. Is this R? The first: {errors[0]}")
        stop = _end_of_statement(code, start, fault)
        pieces += [code[position:start], _placeholder_call(code[start:stop], error)]
        position = stop
    return "".join([*pieces, code[position:]])


def _end_of_statement(code: str, start: int, fault: int) -> int:
    """Return where a faulty statement ends: once its brackets balance, so that no part of it runs by itself."""
    opened, last, resume, is_header = list[str](), "", None, False
    for piece in _PIECE.finditer(code, start):
        mark = piece[0]
        if mark in ("(", "[", "{"):
            is_header = is_header if opened else last in _WITH_BODY
            opened.append(mark)
        elif mark in (")", "]", "}"):
            # A brace also closes any parenthesis that was left open inside it.
            while mark == "}" and opened[-1:] in (["("], ["["]):
                opened.pop()
            if opened and (mark == "}" or opened[-1] != "{"):
                opened.pop()
        elif mark == "\n" and (following := piece.end()) > fault:
            goes_on = last in _UNFINISHED or (last == ")" and is_header) or _ELSE.match(code, following)
            if not (opened or goes_on):
                return piece.start()
            if resume is None and "{" not in opened and not goes_on and _NAME.match(code, following):
                resume = piece.start()
        last = last if mark[0] in "#\n" else mark
    # A parenthesis that is never closed ends where a new statement seems to start.
    return resume if opened and resume is not None else len(code)


def _names(text: str) -> list[str]:
    return [quoted or bare for quoted, bare in _NAME.findall(text)]


def _placeholder_call(text: str, error: PhyloformulaError) -> str:
    assigned, called = list[str](), list[str]()
    for line in text.split("\n"):
        target = _TARGET.match(line)
        assigned += _names(target[0] if target else "") + _names(line.partition("->")[2])
        called += [found[2] for found in _NAME.finditer(line) if found[2] and line.startswith("(", found.end())]
    value = "function() NULL" if "function" in called else "NULL"
    intentions = [f"{_in_backticks(name)} <- {value}" for name in dict.fromkeys(assigned)]
    intentions += [f"{_in_backticks(name)}()" for name in dict.fromkeys(called) if name not in _WITH_BODY]
    message = Text(" See ".join(line.strip() for line in str(error).split("\n")[:2]).removesuffix(":") + ".")
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return f"""{Name(UNPARSED)}({", ".join([message.text, f'"{escaped}"', *intentions])})"""


def _in_backticks(name: str) -> str:
    return "`" + name.replace("\\", "\\\\") + "`"
