"""A rooted tree as parallel arrays."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from phyloformula import limits
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats, Indices
from phyloformula.trees.labels import find_labels

# Tips whose depths differ by less than this share are level: dated trees are saved with few digits.
ULTRAMETRIC = 1e-3
# Dating programs subtract ages to get lengths. One below zero by less than this share of the tree's height is zero.
ROUND_OFF = 1e-6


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
    is_marked_unrooted, is_marked_rooted
        Whether the source said that the root is arbitrary, or that it is meant.
    """

    parent: Indices
    length: Floats
    labels: tuple[str, ...]
    is_marked_unrooted: bool = False
    is_marked_rooted: bool = False

    def __post_init__(self) -> None:
        limits.refuse_large_tree(len(self.tips), len(self.parent))
        counts = Counter(self.tip_labels)
        if unlabelled := counts[""]:
            raise PhyloformulaError(
                f"{unlabelled:,} of {len(self.tips):,} tips have no label. Label each, or remove stray commas."
            )
        repeated = [label for label, count in counts.items() if count > 1]
        if repeated:
            raise PhyloformulaError(f"Several tips are labelled {listing(repeated)}. Give each tip its own label.")
        if (self.length[1:] < 0).any():
            height = sum_from_root(self.parent, np.nan_to_num(self.length, posinf=0, neginf=0)).max()
            is_round_off = (self.length < 0) & (self.length >= -ROUND_OFF * height)
            object.__setattr__(self, "length", np.where(is_round_off, 0.0, self.length))

    @classmethod
    def from_parents(
        cls,
        parent: Sequence[int],
        length: Sequence[float],
        labels: Sequence[str],
        is_marked_unrooted: bool = False,
        is_marked_rooted: bool = False,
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
            position[np.asarray(parent)[order]],
            lengths,
            tuple(labels[node] for node in order),
            is_marked_unrooted,
            is_marked_rooted,
        )

    @cached_property
    def child_counts(self) -> Indices:
        return np.bincount(self.parent[1:], minlength=len(self.parent))

    @cached_property
    def tips(self) -> Indices:
        return np.flatnonzero(self.child_counts == 0)

    @property
    def tip_labels(self) -> list[str]:
        """The tips' labels, in the order of the file."""
        return [self.labels[node] for node in self.tips.tolist()]

    @cached_property
    def depth(self) -> Floats:
        """Each node's distance from the root."""
        return sum_from_root(self.parent, self.length)

    @property
    def is_ultrametric(self) -> bool:
        """Whether all tips are equally far from the root, to 0.1%."""
        return bool(np.ptp(self.depth[self.tips]) <= ULTRAMETRIC * self.depth.max())

    @property
    def looks_unrooted(self) -> bool:
        """Whether the root splits more than two ways and the tips are not level, as tree builders leave a tree."""
        is_meant = self.is_marked_rooted or self.length[0] > 0 or self.is_ultrametric
        return bool(self.child_counts[0] > 2 and not is_meant)

    def require_lengths(self) -> None:
        """Refuse branch lengths that give no covariance."""

        def name_branches(mask: np.ndarray) -> str:
            first_tips = self.tips[np.searchsorted(self.tips, nodes := np.flatnonzero(mask) + 1)]
            names = (
                f"{'' if node == tip else 'a clade with '}'{self.labels[tip]}'"
                for node, tip in zip(nodes, first_tips, strict=True)
            )
            return f"{len(nodes):,} of {len(mask):,} branches (above {listing(names, quote=False)})"

        lengths = self.length[1:]
        is_missing, rule = ~np.isfinite(lengths), 'tree.with_lengths("grafen"), "unit" or "shared_ancestors"'
        if is_missing.any():
            cure = (
                "Assign lengths"
                if is_missing.all()
                else "Fill these with tree.fill_missing_lengths(length), or replace all"
            )
            raise PhyloformulaError(
                f"The length is missing or infinite for {name_branches(is_missing)}. {cure} with {rule}."
            )
        if (lengths < 0).any():
            raise PhyloformulaError(
                f"The length is negative for {name_branches(lengths < 0)}, down to {lengths.min():.3g}. "
                f"Set these to 0 with tree.zero_negative_lengths(), or replace all with {rule}."
            )
        if not 0 < self.depth.max() < np.inf:
            raise PhyloformulaError(
                f"The tree's branches all have length zero, or add up to infinity. Assign lengths with {rule}."
            )

    def _keeping(self, tips: Indices) -> "Tree":
        from phyloformula.trees.editing import keep_tips

        if not len(tips):
            raise PhyloformulaError("No tip would be left. Keep at least one.")
        return keep_tips(self, tips)

    def prune(self, keep: Iterable[str] | str) -> "Tree":
        """Return the tree of the tips in `keep`, as ape's `keep.tip` does.

        Distances between tips stay as they were. The root moves to their common ancestor.
        """
        return self._keeping(self.tips[find_labels(keep, self.tip_labels, "keep")])

    def drop(self, tips: Iterable[str] | str) -> "Tree":
        """Return the tree without these tips, as ape's `drop.tip` does."""
        return self._keeping(np.delete(self.tips, find_labels(tips, self.tip_labels, "tips")))

    def rename(self, names: Mapping[str, str] | Callable[[str], str]) -> "Tree":
        """Return the tree with other tip labels.

        Parameters
        ----------
        names
            Old label -> new label, as a dict or Series whose keys must all be tips, or a function of each label.
        """
        from phyloformula.trees.editing import rename

        return rename(self, names)

    def reroot(self, outgroup: Iterable[str] | str, position: float = 0.5) -> "Tree":
        """Return the tree rooted on the branch between the outgroup and the other tips.

        Parameters
        ----------
        outgroup
            One tip, or all the tips on one side of a branch.
        position
            The share of that branch that goes to the outgroup's side. ape's `root` gives a single tip all of it.
        """
        from phyloformula.trees.editing import reroot

        return reroot(self, find_labels(outgroup, self.tip_labels, "outgroup"), position)

    def midpoint(self) -> "Tree":
        """Return the tree rooted halfway along its longest path between two tips."""
        from phyloformula.trees.editing import midpoint

        return midpoint(self)

    def with_lengths(self, rule: str = "grafen") -> "Tree":
        """Return the tree with all its branch lengths replaced.

        Parameters
        ----------
        rule
            "unit" gives each branch length 1. "grafen" makes a node's height proportional to its number of tips
            less one, as ape's `compute.brlen` does. "shared_ancestors" gives two tips the correlation
            `1 - 1 / (1 + n)`, where `n` counts the nodes below the root that lie above both.
        """
        from phyloformula.trees.editing import with_lengths

        return with_lengths(self, rule)

    def zero_negative_lengths(self) -> "Tree":
        """Return the tree with each negative branch length set to 0, and the others as they were."""
        return replace(self, length=np.where(self.length < 0, 0.0, self.length))

    def fill_missing_lengths(self, length: float) -> "Tree":
        """Return the tree with this length on each branch whose own is missing or infinite."""
        if not isinstance(length, Real) or not 0 <= length < np.inf:
            raise PhyloformulaError(f"`length` must be a number of at least 0, not {length!r}.")
        return replace(self, length=np.where(np.isfinite(self.length) | (self.parent < 0), self.length, length))

    def add_to_genus(self, species: Iterable[str] | str) -> "Tree":
        """Return the tree with a tip for each of these species that it lacks, attached to its genus.

        The genus is a label's first word. A new species branches from the common ancestor of its genus, or from
        halfway along the branch of the genus's only tip, and ends at the mean depth of the genus's tips. A warning
        names species whose genus has no tip, which are not added, and genera that are not clades.
        """
        from phyloformula.trees.genera import add_to_genus

        return add_to_genus(self, species)

    def to_newick(self) -> str:
        """Return Newick text that reads back to the same labels and lengths, to the last digit."""
        from phyloformula.trees.newick import write_newick

        return write_newick(self)

    def to_ete3(self) -> Any:
        """Return an `ete3.Tree`, in which a missing length is NaN."""
        from phyloformula.trees.objects import to_ete3

        return to_ete3(self)

    def to_text(self) -> str:
        """Return a drawing of a small tree's topology, to be printed."""
        cure = "Prune the tree, or use plot_tree()."
        limits.refuse_above(limits.DRAWN_NODES, len(self.parent), "Nodes in a text drawing", cure)
        return str(self.to_ete3().get_ascii(show_internal=False)).strip("\n")

    def __len__(self) -> int:
        return len(self.tips)

    def __repr__(self) -> str:
        return f"Tree with {len(self.tips):,} tips: {listing(self.tip_labels)}"


def describe_root(tree: Tree) -> str:
    """Return words by which a reader can find the root in a drawing of the tree."""
    first_tips = tree.tips[np.searchsorted(tree.tips, children := np.flatnonzero(tree.parent == 0))]
    sizes = np.diff(np.searchsorted(tree.tips, [*children, len(tree.parent)]))
    branches = (
        f"'{tree.labels[tip]}'" if size == 1 else f"a clade of {size:,} tips with '{tree.labels[tip]}'"
        for tip, size in zip(first_tips, sizes, strict=True)
    )
    return f"the node that joins {listing(branches, quote=False, most=4)}"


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
