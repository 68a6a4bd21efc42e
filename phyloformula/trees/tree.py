"""A rooted tree as parallel arrays."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phyloformula import limits
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats, Indices


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """A rooted tree. Nodes are in preorder, so the root is node 0 and a clade's nodes are consecutive.

    Attributes
    ----------
    parent
        Each node's parent; -1 for the root.
    length
        The length of the branch above each node; NaN where none was given. The root's is ignored, as in ape.
    labels
        Each node's label; "" where there is none. Tips' labels are distinct.
    is_marked_unrooted
        Whether the source said that the root is arbitrary.
    """

    parent: Indices
    length: Floats
    labels: tuple[str, ...]
    is_marked_unrooted: bool = False

    def __post_init__(self) -> None:
        limits.refuse_above(limits.TIPS, len(self.tips), "Tips in the tree", "Prune it to the taxa you need.")
        repeated = [label for label, count in Counter(self.tip_labels).items() if count > 1]
        if repeated:
            raise PhyloformulaError(f"Several tips are labelled {listing(repeated)}. Give each tip its own label.")

    @classmethod
    def from_parents(
        cls, parent: Sequence[int], length: Sequence[float], labels: Sequence[str], is_marked_unrooted: bool = False
    ) -> "Tree":
        """Build a tree from nodes in any order. Siblings keep their order."""
        children: list[list[int]] = [[] for _ in range(len(parent) + 1)]
        for node in range(len(parent) - 1, -1, -1):
            children[parent[node]].append(node)
        order, pending = [], children[-1]
        while pending:
            order.append(pending.pop())
            pending += children[order[-1]]
        position = np.full(len(parent) + 1, -1)
        position[order] = np.arange(len(order))
        lengths = np.asarray(length, dtype=float)[order]
        return cls(
            position[np.asarray(parent)[order]], lengths, tuple(labels[node] for node in order), is_marked_unrooted
        )

    @cached_property
    def child_counts(self) -> Indices:
        return np.bincount(self.parent[1:], minlength=len(self.parent))

    @cached_property
    def tips(self) -> Indices:
        return np.flatnonzero(self.child_counts == 0)

    @property
    def tip_labels(self) -> list[str]:
        return [self.labels[node] for node in self.tips.tolist()]

    @cached_property
    def depth(self) -> Floats:
        """Each node's distance from the root."""
        return sum_from_root(self.parent, self.length)

    def __repr__(self) -> str:
        return f"Tree with {len(self.tips):,} tips: {listing(self.tip_labels)}"


def sum_from_root(parent: Indices, values: np.ndarray) -> np.ndarray:
    """Sum `values` along the path from the root, which counts as 0, to each node. Parents come first."""
    total = values.tolist()
    total[0] = 0
    for node, above in enumerate(parent.tolist()[1:], start=1):
        total[node] += total[above]
    return np.array(total, dtype=values.dtype)


def ancestors_of(parent: Indices, nodes: Indices) -> np.ndarray:
    """Return a mask of `nodes`, the root, and everything between."""
    above, marked = parent.tolist(), [True] + [False] * (len(parent) - 1)
    for node in nodes.tolist():
        while not marked[node]:
            marked[node], node = True, above[node]
    return np.array(marked)


def nearest_kept(parent: Indices, is_kept: np.ndarray) -> Indices:
    """Return each node's nearest proper ancestor among the kept nodes, of which the root is one."""
    nearest, kept = parent.tolist(), is_kept.tolist()
    for node in range(1, len(nearest)):
        if not kept[nearest[node]]:
            nearest[node] = nearest[nearest[node]]
    return np.array(nearest)
