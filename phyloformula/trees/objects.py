"""Trees from and to other packages' objects. None of their recursive methods is called on the way in."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from phyloformula import limits
from phyloformula.trees.tree import Tree

type _Parts = Callable[[Any], tuple[Sequence[Any], float | None, Any]]  # node -> its children, length and label


def _ete_parts(node: Any) -> tuple[Sequence[Any], float | None, Any]:
    return node.children, node.dist, node.name


def _dendropy_parts(node: Any) -> tuple[Sequence[Any], float | None, Any]:
    return node.child_nodes(), node.edge.length, node.taxon.label if node.taxon else node.label


def _biopython_parts(node: Any) -> tuple[Sequence[Any], float | None, Any]:
    return node.clades, node.branch_length, node.name


def _root_and_parts(value: Any) -> tuple[Any, _Parts] | None:
    if isinstance(getattr(value, "children", None), list) and hasattr(value, "dist"):
        return value, _ete_parts
    if callable(getattr(root := getattr(value, "seed_node", value), "child_nodes", None)):
        return root, _dendropy_parts
    if isinstance(getattr(root := getattr(value, "root", None), "clades", None), list):
        return root, _biopython_parts
    return None


def is_tree_object(value: Any) -> bool:
    """Tell whether this is one tree, ours or another package's. Some of those can be iterated over."""
    return isinstance(value, Tree) or _root_and_parts(value) is not None


def from_object(value: Any) -> Tree:
    if isinstance(value, Tree):
        return value
    found = _root_and_parts(value)
    assert found is not None
    nodes, parent, lengths, labels = [found[0]], [-1], [], []
    for position, node in enumerate(nodes):
        children, length, label = found[1](node)
        nodes += children
        parent += [position] * len(children)
        limits.refuse_large_tree(0, len(nodes))
        # ete3 makes up a length for the root.
        lengths.append(math.nan if length is None or not position else length)
        labels.append("" if label is None else str(label))
    is_rooted = getattr(value, "is_rooted", None)
    return Tree.from_parents(parent, lengths, labels, is_rooted is False, is_rooted is True)


def to_ete3(tree: Tree) -> Any:
    with warnings.catch_warnings(action="ignore"):  # Python finds dozens of faults when it first compiles ete3.
        import ete3

    nodes: list[Any] = []
    for parent, length, label in zip(tree.parent.tolist(), tree.length.tolist(), tree.labels, strict=True):
        node = ete3.Tree(name=label, dist=length if parent >= 0 or not math.isnan(length) else 0.0)
        nodes.append(node if parent < 0 else nodes[parent].add_child(node))
    return nodes[0]
