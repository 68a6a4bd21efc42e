"""Reads trees."""

from pathlib import Path
from typing import Any

from phyloformula.trees.tree import Tree


def read_tree(source: Any) -> Tree:
    import dendropy

    text = source if isinstance(source, str) and "(" in source else Path(source).read_text(encoding="utf-8-sig")
    schema = "nexus" if text.lstrip().upper().startswith("#NEXUS") else "newick"
    nodes = list(dendropy.Tree.get(data=text, schema=schema, preserve_underscores=True).preorder_node_iter())
    position = {id(node): index for index, node in enumerate(nodes)}
    return Tree.from_parents(
        [position.get(id(node.parent_node), -1) for node in nodes],
        [float("nan") if node.edge.length is None else node.edge.length for node in nodes],
        [node.taxon.label if node.taxon else node.label or "" for node in nodes],
    )
