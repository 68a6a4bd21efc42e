"""Rewrites of R syntax that keep its meaning."""

from collections.abc import Callable
from dataclasses import replace

from phyloformula import limits
from phyloformula.rlang.nodes import Argument, Call, Name, Node, chain, is_call, unwrap

ASSIGNMENTS = ("<-", "=", "<<-", "->", "->>")
PIPES = ("%>%", "|>")


def assignment_sides(node: Node) -> tuple[Node, Node] | None:
    """Return the target and the value of an assignment, whichever way its arrow points."""
    if not (isinstance(node, Call) and node.is_binary and node.name in ASSIGNMENTS):
        return None
    left, right = node.operands
    return (right, left) if node.name.startswith("-") else (left, right)


def map_operands(node: Node, change: Callable[[Node], Node]) -> Node:
    """Return a call with each operand changed. A long `a + b + ...` is walked by loop, not by recursion."""
    if not isinstance(node, Call):
        return node
    if not node.is_binary:
        return replace(node, arguments=tuple(Argument(name, change(value)) for name, value in node.arguments))
    first, links = chain(node, node.name)
    result = change(first)
    for link in links:
        result = replace(link, arguments=(Argument(None, result), Argument(None, change(link.operands[1]))))
    return result


def unpipe(node: Node) -> Node:
    """Turn `x %>% f(y)` or `x |> f(y)` into `f(x, y)`. Any other node is returned as it is."""
    if not (isinstance(node, Call) and node.is_binary and node.name in PIPES):
        return node
    limits.refuse_above(limits.NESTING, len(chain(node, *PIPES)[1]), "Steps in one pipe", "Split it in two.")
    left, right = node.operands
    mark = Name("." if node.name == "%>%" else "_")
    if isinstance(right, Name) or is_call(right, "::"):
        return Call(right, (Argument(None, left),), place=node.place)
    if not isinstance(right, Call) or right.name in ("{", "(", "function"):
        raise right.error("A pipe into a block or a function is not supported. Name the result of each step.")

    def fill(part: Node) -> Node:
        if part == mark:
            return left
        if is_call(part, "~", "function"):
            return part
        if isinstance(part, Call) and part.is_binary and part.name in PIPES:
            return replace(part, arguments=(Argument(None, fill(part.operands[0])), part.arguments[1]))
        return map_operands(part, fill)

    first = () if mark in right.operands else (Argument(None, left),)
    return replace(right, arguments=(*first, *(Argument(name, fill(value)) for name, value in right.arguments)))


def plain(node: Node) -> Node:
    """Remove enclosing parentheses and the outermost pipe."""
    return unpipe(unwrap(node))


def injected(node: Node) -> Name | None:
    """Return `x` from dplyr's `!!x`, which means the script's variable even if a column has that name."""
    for _ in range(2):
        if not (isinstance(node, Call) and node.name == "!" and len(node.operands) == 1):
            return None
        node = node.operands[0]
    if not isinstance(node, Name):
        raise node.error("`!!` is only translated before a name that ends the expression. Put it in parentheses.")
    return node
