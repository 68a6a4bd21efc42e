"""Newick text to and from a `Tree`.

DendroPy's reader recurses, which deep trees overflow, refuses labels with bare spaces, and is several times slower.
"""

import math
import re

import numpy as np

from phyloformula import limits
from phyloformula.errors import PhyloformulaError
from phyloformula.trees.tree import Tree

# A quote opens a label only at its start, so that a bare Hawai'i is one label. Comments nest.
QUOTED = r"""(?<![^\s(),;=\]])(?:'(?:[^']++|'')*+'|"[^"]*+")"""
COMMENT = r"\[(?:[^\[\]]++|\[(?:[^\[\]]++|\[[^\[\]]*+\])*+\])*+\]"
_QUOTED_OR_COMMENT = re.compile(f"({QUOTED})|{COMMENT}")
_NODE = re.compile(
    rf"""([(),])\s*+({QUOTED}|(?:[^(),:;\[\]\r\n'"][^(),:;\[\]\r\n]*+)?)\s*+"""
    r"(?::\s*+([-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d+)?|(?i:nan?|inf))?\s*+)?(?=[(),]|\Z)"
)
_ROOT_MARK = re.compile(rb"\[&([RU])\]", re.IGNORECASE)
_LINE_BREAK = re.compile(r"[\r\n]++(?:\t|[ \t]{2,})?")
_NEEDS_QUOTES = re.compile(r"""[\s(),:;\[\]'"={}\\]""")


def without_comments(text: str) -> str:
    return _QUOTED_OR_COMMENT.sub(lambda match: match[1] or "", text) if "[" in text else text


def unwrapped(text: str) -> str:
    """Join lines, as ape does: a program that wraps them may break a label or a number. Indents go too."""
    return _LINE_BREAK.sub("", text)


def unquote(label: str) -> str:
    if label[:1] == "'":
        return label[1:-1].replace("''", "'")
    return label[1:-1] if label[:1] == '"' else label.strip()


def parse_newick(text: str) -> tuple[list[int], list[float], list[str]]:
    """Return each node's parent, length and label, in preorder, from one tree without comments or semicolon."""
    _refuse_huge(text)
    # With a comma in front, the root is read like any other node.
    text = "," + unwrapped(text).strip()
    parent: list[int] = []
    lengths: list[float] = []
    labels: list[str] = []
    node, position, can_open = -1, 0, False
    while position < len(text):
        match = _NODE.match(text, position)
        if match is None:
            raise _syntax_error(text, position, "this is not a label with an optional :length")
        mark, label, length = match.groups()
        if mark == "(" and not can_open:
            raise _syntax_error(text, position, "a comma or a semicolon is missing before this '('")
        if mark != "(" and position and (node := parent[node]) < 0:
            raise _syntax_error(text, position, f"this '{mark}' is outside all parentheses")
        if mark != ")":
            parent.append(node)
            lengths.append(math.nan)
            labels.append("")
            node = len(parent) - 1
        labels[node] = unquote(label)
        if length and length.upper() != "NA":
            lengths[node] = float(length)
        position, can_open = match.end(), mark != ")" and not (label or length)
    if node:
        raise PhyloformulaError("A '(' is never closed. If the file was cut short, remove its unfinished last tree.")
    return parent, lengths, labels


def root_mark(text: bytes) -> str:
    """Return "R" or "U" if a comment before the tree says that it is rooted or unrooted, and else ""."""
    match = _ROOT_MARK.search(text, 0, max(text.find(b"("), 0))
    return match[1].decode().upper() if match else ""


def _refuse_huge(text: str) -> None:
    if text.count(",") + text.count("(") >= limits.TIPS:
        bare = _QUOTED_OR_COMMENT.sub("", text)
        limits.refuse_large_tree(bare.count(",") + 1, bare.count(",") + bare.count("(") + 1)


def _syntax_error(text: str, position: int, problem: str) -> PhyloformulaError:
    excerpt = " ".join(text[max(position, 1) : position + 60].split())
    return PhyloformulaError(
        f"This is not Newick at «{excerpt}»: {problem}. Correct it, and put labels that contain ( ) , : ; [ or ] "
        "in single quotes."
    )


def write_newick(tree: Tree) -> str:
    def describe(node: int) -> str:
        label = tree.labels[node]
        if _NEEDS_QUOTES.search(label):
            label = "'" + label.replace("'", "''") + "'"
        return label if math.isnan(lengths[node]) else f"{label}:{repr(lengths[node]).removesuffix('.0')}"

    lengths, is_tip = np.asarray(tree.length, float).tolist(), (tree.child_counts == 0).tolist()
    pieces = ["[&U] "] if tree.is_marked_unrooted else []
    unclosed: list[int] = []
    for node, parent in enumerate(tree.parent.tolist()):
        while unclosed and unclosed[-1] != parent:
            pieces.append(")" + describe(unclosed.pop()))
        pieces.append(("," if node != parent + 1 else "") + (describe(node) if is_tip[node] else "("))
        if not is_tip[node]:
            unclosed.append(node)
    return "".join([*pieces, *(")" + describe(node) for node in reversed(unclosed)), ";"])
