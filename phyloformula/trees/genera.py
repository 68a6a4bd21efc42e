"""Attaches species that a tree lacks to their genus, as `phytools::add.species.to.genus(where = "root")` does."""

from collections import defaultdict
from typing import Any

import numpy as np

from phyloformula.errors import listing, warn
from phyloformula.trees.editing import count_below
from phyloformula.trees.labels import as_labels, match_labels, plain_spelling
from phyloformula.trees.tree import Tree


def _genus(label: str) -> str:
    return plain_spelling(label).partition(" ")[0]


def _absent_by_genus(tree: Tree, species: Any) -> dict[str, list[str]]:
    wanted = as_labels(species, "species")
    matching = match_labels(wanted, tree.tip_labels)
    absent: dict[str, dict[str, str]] = defaultdict(dict)
    for label, position in zip(wanted, matching.positions.tolist(), strict=True):
        if position < 0 and label not in matching.ambiguous and plain_spelling(label):
            absent[_genus(label)].setdefault(plain_spelling(label), label)
    return {genus: list(labels.values()) for genus, labels in absent.items()}


def add_to_genus(tree: Tree, species: Any) -> Tree:
    tips_of = defaultdict(list)
    for tip in tree.tips.tolist():
        tips_of[_genus(tree.labels[tip])].append(tip)
    parent, length, labels = tree.parent.tolist(), tree.length.tolist(), list(tree.labels)
    clade_sizes, without_genus, scattered = count_below(tree, tree.tips), [], []
    for genus, added in _absent_by_genus(tree, species).items():
        if not (tips := tips_of.get(genus)):
            without_genus += added
            continue
        if len(tips) == 1:
            # The tip's node moves halfway up its branch, and the tip is attached to it again.
            ancestor, branch = tips[0], length[tips[0]] / 2
            added = [labels[ancestor], *added]
            length[ancestor], labels[ancestor] = branch, ""
        else:
            # In preorder, the common ancestor is the last tip's nearest one that comes before the first tip.
            ancestor = tips[-1]
            while ancestor > tips[0]:
                ancestor = int(tree.parent[ancestor])
            branch = float(np.mean(tree.depth[tips] - tree.depth[ancestor]))
            if clade_sizes[ancestor] > len(tips):
                scattered.append(genus.capitalize())
        parent += [ancestor] * len(added)
        length += [branch] * len(added)
        labels += added
    if without_genus:
        warn(f"Not added, since no tip is of their genus: {listing(without_genus)}. match_tips drops their rows.")
    if scattered:
        warn(
            f"The tips of {listing(scattered)} are not a clade. New species were attached to their common ancestor, "
            "which other genera share."
        )
    return Tree.from_parents(parent, length, labels, tree.is_marked_unrooted, tree.is_marked_rooted)
