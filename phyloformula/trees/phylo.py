"""ape's `phylo` and `multiPhylo` objects, from R's data files."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from phyloformula.errors import PhyloformulaError
from phyloformula.rlang.serialized import pairs, parse_r_data, resolved, strings, text_attribute
from phyloformula.rlang.values import label
from phyloformula.trees.tree import Tree


def trees_in_r_data(content: bytes, origin: str) -> dict[str, list[Tree]]:
    """Return the trees of each object that has some, by its name in R, such as "tree" or "study$phy"."""
    top = parse_r_data(content, origin)
    try:
        variables = pairs(top) if top.info.type.name == "LIST" else [("", top)]
        return {path: trees for name, node in variables for path, trees in _trees_within(resolved(node), name)}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise PhyloformulaError(
            f"A tree in {origin} is damaged: {error}. Check it with ape::checkValidPhylo."
        ) from None


def _trees_within(node: Any, path: str) -> Iterator[tuple[str, list[Tree]]]:
    if node.info.type.name != "VEC" or not node.value:
        return
    classes, elements = text_attribute(node, "class"), [resolved(element) for element in node.value]
    if "phylo" in classes:
        yield path, [read_phylo(node)[0]]
    elif "multiPhylo" in classes:
        yield path, [read_phylo(element, node)[0] for element in elements]
    else:
        names = text_attribute(node, "names") or [None] * len(elements)
        for position, (name, element) in enumerate(zip(names, elements, strict=True), start=1):
            yield from _trees_within(element, f"{path}${name}".lstrip("$") if name else f"{path}[[{position}]]")


def read_phylo(node: Any, sample: Any = None) -> tuple[Tree, list[str]]:
    """Return a tree, and its tips in ape's order. The `multiPhylo` that it is part of may hold their labels."""
    parts = dict(zip(text_attribute(node, "names"), map(resolved, node.value), strict=True))
    tips = _labels(parts["tip.label"] if "tip.label" in parts else dict(pairs(sample.attributes))["TipLabel"])
    above, below = np.asarray(parts["edge"].value, dtype=int).reshape(2, -1) - 1
    parent, length = np.full(len(below) + 1, -1), np.full(len(below) + 1, np.nan)
    parent[below] = above
    if "edge.length" in parts:
        length[below] = _numbers(parts["edge.length"])
    if "root.edge" in parts:
        length[parent < 0] = _numbers(parts["root.edge"])
    inner = _labels(parts["node.label"]) if "node.label" in parts else []
    labels = [*tips, *inner, *[""] * len(parent)][: len(parent)]
    tree = Tree.from_parents(parent.tolist(), length.tolist(), labels)
    if (parent < 0).sum() != 1 or len(tree.parent) != len(parent) or set(tree.tip_labels) != set(tips):
        raise ValueError("its edges do not join its tips in one tree")
    return tree, tips


def _numbers(node: Any) -> np.ndarray:
    return np.ma.filled(np.ma.asarray(node.value).astype(float), np.nan)


def _labels(node: Any) -> list[str]:
    if node.info.type.name == "STR":
        return [text or "" for text in strings(node)]
    if node.value is None:
        return []
    levels = text_attribute(node, "levels")
    return [
        "" if np.isnan(number) else (levels[int(number) - 1] or "") if levels else label(number)
        for number in _numbers(node).tolist()
    ]
