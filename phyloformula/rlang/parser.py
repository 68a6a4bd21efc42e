"""A precedence-climbing parser for R's grammar."""

from collections.abc import Iterator
from contextlib import contextmanager

from phyloformula import limits
from phyloformula.errors import PhyloformulaError
from phyloformula.rlang.nodes import (
    BINARY,
    POSTFIX_POWER,
    RIGHT_ASSOCIATIVE,
    UNARY,
    Argument,
    Call,
    Name,
    Node,
    Number,
    Place,
    Text,
    binary_power,
)
from phyloformula.rlang.tokens import Token, tokens_from

CLOSING = {"(": ")", "[": "]", "[[": "]"}


def parse(source: str) -> Node:
    """Parse one expression, which may run over several lines."""
    limits.refuse_above(limits.FORMULA_CHARACTERS, len(source), "Characters in the expression", "Shorten it.")
    parser = _Parser(source, skips_newlines=True)
    node = parser.expression()
    if parser.peek().kind != "end":
        raise parser.unexpected("an operator such as + before it")
    return node


def parse_script(source: str) -> list[Node]:
    """Parse statements that are separated by newlines or semicolons."""
    parser = _Parser(source, skips_newlines=False)
    statements = parser.statements()
    if parser.peek().kind != "end":
        raise parser.unexpected("a statement")
    return statements


def first_syntax_error(source: str, position: int) -> tuple[int, int, PhyloformulaError] | None:
    """Read statements from a position until one is faulty. Return its start, how far it was read, and the error."""
    parser = _Parser(source, skips_newlines=False, start=position)
    start: int | None = None
    try:
        while True:
            start = None
            while parser.peek().kind == "newline" or parser.at(";"):
                parser.advance()
            if parser.peek().kind == "end":
                return None
            start = parser.peek().place.start
            parser.statement()
            if parser.at("}"):
                raise parser.unexpected("a statement")
    except PhyloformulaError as error:
        return parser.scanned if start is None else start, parser.end, error


def _takes(function: str, count: int) -> bool:
    """Tell whether an operator in backticks accepts `count` arguments. Code that reads a tree relies on this check."""
    is_unary, is_binary = function in (*UNARY, "("), binary_power(function) is not None
    if not (is_unary or is_binary):
        return True
    return (is_unary and count == 1) or (is_binary and count == 2)


class _Parser:
    def __init__(self, source: str, skips_newlines: bool, start: int = 0) -> None:
        self.source = source
        # Tokens are made as they are needed, so that a stray quote is met only after the statements before it.
        self.unread = tokens_from(source, start)
        self.tokens: list[Token] = []
        self.position = 0
        self.scanned = self.end = start
        self.depth = 0
        self.skips_newlines = skips_newlines

    def current(self) -> Token:
        while len(self.tokens) <= self.position:
            token = next(self.unread)
            self.scanned = token.place.end
            if token.kind != "comment":
                self.tokens.append(token)
        return self.tokens[self.position]

    def skip_newlines(self) -> None:
        while self.current().kind == "newline":
            self.position += 1

    def peek(self) -> Token:
        if self.skips_newlines:
            self.skip_newlines()
        return self.current()

    def advance(self) -> Token:
        token = self.peek()
        self.position += 1
        self.end = token.place.end
        return token

    def at(self, *values: str) -> bool:
        token = self.peek()
        return token.kind in ("symbol", "name") and token.value in values

    def unexpected(self, wanted: str) -> PhyloformulaError:
        token = self.peek()
        found = {"end": "the end", "newline": "the end of the line"}.get(token.kind, f"'{token.value[:40]}'")
        return token.place.error(f"Syntax error: found {found}, but expected {wanted}.")

    def expect(self, value: str) -> None:
        if not self.at(value):
            raise self.unexpected(f"'{value}'")
        self.advance()

    @contextmanager
    def newlines(self, skipped: bool) -> Iterator[None]:
        before, self.skips_newlines = self.skips_newlines, skipped
        yield
        self.skips_newlines = before

    def deepen(self) -> None:
        self.depth += 1
        if self.depth > limits.NESTING:
            raise self.peek().place.error(f"This is nested past the limit of {limits.NESTING} levels. Simplify it.")

    def call(self, start: int, function: Node | Token, *parts: Node | Argument) -> Call:
        name = Name(function.value, place=function.place) if isinstance(function, Token) else function
        arguments = tuple(part if isinstance(part, Argument) else Argument(None, part) for part in parts)
        return Call(name, arguments, place=Place(self.source, start, self.end))

    def statements(self) -> list[Node]:
        found: list[Node] = []
        while True:
            while self.peek().kind == "newline" or self.at(";"):
                self.advance()
            if self.peek().kind == "end" or self.at("}"):
                return found
            found.append(self.statement())

    def statement(self) -> Node:
        node = self.expression()
        if self.peek().kind not in ("newline", "end") and not self.at(";", "}"):
            raise self.unexpected("an operator or a new line before it")
        return node

    def expression(self, least: int = 0) -> Node:
        """Parse an expression whose operators all bind tighter than `least`."""
        depth = self.depth
        self.deepen()
        self.skip_newlines()
        node = self.operand()
        while (token := self.peek()).kind == "symbol":
            power = POSTFIX_POWER if token.value in CLOSING else binary_power(token.value)
            if power is None or power <= least:
                break
            self.advance()
            if token.value in CLOSING:
                self.deepen()
                parts = self.arguments(token.value)
                start = node.place.start
                if token.value == "(" and isinstance(node, Name) and not _takes(node.name, len(parts)):
                    raise node.error(f"The operator {node} cannot take {len(parts)} arguments.")
                node = self.call(start, node, *parts) if token.value == "(" else self.call(start, token, node, *parts)
            else:
                right = self.expression(power - 1 if token.value in RIGHT_ASSOCIATIVE else power)
                node = self.call(node.place.start, token, node, right)
        self.depth = depth
        return node

    def arguments(self, opening: str) -> list[Argument]:
        found = []
        with self.newlines(skipped=True):
            while not self.at(CLOSING[opening]):
                found.append(self.argument())
                if not self.at(CLOSING[opening]):
                    if not self.at(","):
                        raise self.unexpected(f"',' or '{CLOSING[opening]}'")
                    self.advance()
                    if opening != "(" and self.at("]"):
                        found.append(self.argument())
            for _ in opening:
                self.expect(CLOSING[opening])
        return found

    def argument(self) -> Argument:
        name, position = None, self.position
        if self.peek().kind in ("name", "quoted", "text"):
            candidate = self.advance()
            if self.at("="):
                self.advance()
                name = candidate.value
            else:
                self.position = position
        if self.at(",", ")", "]"):
            return Argument(name, Name("", place=self.peek().place))
        return Argument(name, self.expression(BINARY["="]))

    def operand(self) -> Node:
        token = self.peek()
        start = token.place.start
        if self.at("function", "\\", "if", "for", "while", "repeat"):
            return self.control(self.advance())
        if token.kind == "number":
            digits = self.advance().value.removesuffix("L")
            value = float(int(digits, 16)) if digits[:2].lower() == "0x" else float(digits)
            return Number(value, token.value.endswith("L") and value.is_integer(), place=token.place)
        if token.kind == "text":
            return Text(self.advance().value, place=token.place)
        if token.kind in ("name", "quoted") and not self.at("else", "in"):
            return Name(self.advance().value, place=token.place)
        if self.at(*UNARY):
            return self.call(start, self.advance(), self.expression(UNARY[token.value]))
        if self.at("("):
            return self.call(start, token, self.parenthesised())
        if self.at("{"):
            self.advance()
            with self.newlines(skipped=False):
                body = self.statements()
                self.expect("}")
            return self.call(start, token, *body)
        raise self.unexpected("a name, a number or '('")

    def parenthesised(self) -> Node:
        self.expect("(")
        with self.newlines(skipped=True):
            node = self.expression()
            self.expect(")")
        return node

    def control(self, keyword: Token) -> Node:
        """Parse `function`, `if` or a loop, as a call whose last argument is the body."""
        parts: list[Node | Argument] = []
        if keyword.value in ("function", "\\"):
            self.expect("(")
            keyword, parts = keyword._replace(value="function"), [*self.arguments("(")]
        elif keyword.value == "for":
            self.expect("(")
            with self.newlines(skipped=True):
                parts.append(self.operand_only())
                self.expect("in")
                parts.append(self.expression())
                self.expect(")")
        elif keyword.value != "repeat":
            parts.append(self.parenthesised())
        parts.append(self.expression(BINARY["?"]))
        if keyword.value == "if":
            position = self.position
            self.skip_newlines()
            if self.at("else"):
                self.advance()
                parts.append(self.expression(BINARY["?"]))
            else:
                self.position = position
        return self.call(keyword.place.start, keyword, *parts)

    def operand_only(self) -> Node:
        return self.expression(max(BINARY.values()))
