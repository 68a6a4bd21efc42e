"""Breaks a long line of Python as a formatter would."""

import ast

WIDTH = 100
INDENT = "    "


def lay_out(line: str, margin: str = "") -> list[str]:
    """Return one simple statement on as many lines as it needs."""
    if len(margin + line) <= WIDTH:
        return [margin + line]
    statement = ast.parse(line).body[0]
    value = statement.exc if isinstance(statement, ast.Raise) else getattr(statement, "value", None)
    if value is None:
        return [margin + line]
    breaker = _Breaker(line)
    before, after = breaker.between(0, value.col_offset), breaker.between(value.end_col_offset, None)
    return breaker.lines(value, margin, before, after)


class _Breaker:
    def __init__(self, line: str) -> None:
        self.source = line.encode()  # ast counts columns in bytes

    def between(self, start: int | None, end: int | None) -> str:
        return self.source[start:end].decode()

    def text(self, node: ast.expr | ast.keyword) -> str:
        return self.between(node.col_offset, node.end_col_offset)

    def lines(self, node: ast.expr, margin: str, before: str, after: str) -> list[str]:
        whole = margin + before + self.text(node) + after
        if len(whole) <= WIDTH:
            return [whole]
        if isinstance(node, ast.Lambda):
            return self.lines(node.body, margin, before + self.text(node).partition(":")[0] + ": ", after)
        if len(steps := self.steps(node)) > 2:
            return [f"{margin}{before}(", *self.chain(steps, margin + INDENT), f"{margin}){after}"]
        if isinstance(node, ast.Call):
            return self.bracketed(node, margin, before + self.callee(node) + "(", ")" + after)
        if isinstance(node, ast.List | ast.Dict):
            return self.bracketed(node, margin, before + self.text(node)[0], self.text(node)[-1] + after)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and " + " in node.value:
            return [f"{margin}{before}(", *self.pieces(self.text(node), margin + INDENT), f"{margin}){after}"]
        return [whole]

    def callee(self, node: ast.Call) -> str:
        return self.between(node.col_offset, node.func.end_col_offset)

    def steps(self, node: ast.expr) -> list[ast.expr]:
        """Return the start of a chain of methods, and then each call in it."""
        found = []
        while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if isinstance(node.func.value, ast.Name) and node.func.value.id in ("r", "pf", "np"):
                break
            found.append(node)
            node = node.func.value
        return [node, *reversed(found)] if isinstance(node, ast.Name | ast.Call | ast.Subscript) else []

    def chain(self, steps: list[ast.expr], margin: str) -> list[str]:
        result = self.lines(steps[0], margin, "", "")
        for step in steps[1:]:
            assert isinstance(step, ast.Call) and isinstance(step.func, ast.Attribute)
            whole = f"{margin}.{step.func.attr}{self.between(step.func.end_col_offset, step.end_col_offset)}"
            result += [whole] if len(whole) <= WIDTH else self.bracketed(step, margin, f".{step.func.attr}(", ")")
        return result

    def bracketed(self, node: ast.Call | ast.List | ast.Dict, margin: str, before: str, after: str) -> list[str]:
        if isinstance(node, ast.Dict):
            items = [
                (f"{self.text(key)}: " if key else "**", value)
                for key, value in zip(node.keys, node.values, strict=True)
            ]
        elif isinstance(node, ast.List):
            items = [("", element) for element in node.elts]
        else:
            items = [("", argument) for argument in node.args]
            items += [(f"{keyword.arg}=" if keyword.arg else "**", keyword.value) for keyword in node.keywords]
        inner = [line for prefix, value in items for line in self.lines(value, margin + INDENT, prefix, ",")]
        return [margin + before, *inner, margin + after]

    def pieces(self, quoted: str, margin: str) -> list[str]:
        """Split a long formula before its plus signs, into literals that Python joins again."""
        first, *terms = quoted[1:-1].split(" + ")
        parts = [first]
        for term in terms:
            fits = len(f'{margin}"{parts[-1]} + {term}"') <= WIDTH
            parts.append(f"{parts.pop() if fits else ''} + {term}")
        return [f'{margin}"{part}"' for part in parts]
