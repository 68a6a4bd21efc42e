"""Reads one tree, or a sample of trees."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, overload

import numpy as np

from phyloformula import limits
from phyloformula.errors import PhyloformulaError
from phyloformula.trees.archives import Entries, trees_in
from phyloformula.trees.files import TreeText
from phyloformula.trees.objects import from_object, is_tree_object
from phyloformula.trees.tree import Tree

_KINDS = "a path, Newick or NEXUS text, or a tree from ete3, ete4, DendroPy or Bio.Phylo"


@dataclass(frozen=True, eq=False, repr=False)
class TreeSample(Sequence[Tree]):
    """A sequence of trees, each of which is read from its file when it is asked for."""

    entries: tuple[Tree | TreeText, ...]

    @property
    def names(self) -> list[str]:
        """Each tree's name in its file; "" where it has none."""
        return [entry.name if isinstance(entry, TreeText) else "" for entry in self.entries]

    def __len__(self) -> int:
        return len(self.entries)

    @overload
    def __getitem__(self, index: int) -> Tree: ...
    @overload
    def __getitem__(self, index: slice) -> "TreeSample": ...
    def __getitem__(self, index: int | slice) -> "Tree | TreeSample":
        if isinstance(index, slice):
            return TreeSample(self.entries[index])
        entry = self.entries[index]
        return entry.read() if isinstance(entry, TreeText) else entry

    def __iter__(self) -> Iterator[Tree]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Sample of {len(self):,} trees"


def read_tree(source: Any, member: str | None = None) -> Tree:
    """Read one tree.

    Parameters
    ----------
    source
        A path, an open file, Newick or NEXUS text, or a tree from ete3, ete4, DendroPy or Bio.Phylo.
        Labels are kept as written: underscores stay underscores. A file may be compressed, a `.zip`, or R's
        `.rds` or `.rda`.
    member
        The file to take from a `.zip`, or the object to take from an R data file, if it holds several.
    """
    entries = _entries(source, member)
    tree = TreeSample(tuple(entries))[0]
    if len(entries) > 1:
        TreeSample(tuple(entries))[1]  # After a stray semicolon, parsing the rest raises the clearer error.
        raise PhyloformulaError(
            f"There are {len(entries):,} trees in {_origin(source)}. Read them with read_trees(), and take one with "
            "read_trees(...)[0] or join them with join_trees(). In a .zip or an R data file, member= chooses by name."
        )
    return tree


def read_trees(
    source: Any, burnin: float = 0, sample: int | None = None, seed: int | None = None, member: str | None = None
) -> TreeSample:
    """Open a sample of trees, such as a posterior from BEAST or MrBayes.

    Parameters
    ----------
    source
        Anything that `read_tree` takes, or a list of such things.
    burnin
        How many trees to drop from the start of each file: a count, or a share below 1.
    sample
        How many of the rest to keep, drawn without replacement and left in their order. By default all.
    seed
        The same seed draws the same trees.
    member
        As in `read_tree`.

    Returns
    -------
    TreeSample
        A sequence of `Tree`. Of a plain text file it holds only their places, so the file must stay where it is.
    """
    runs = _runs(source, member)
    entries = [entry for run in runs for entry in run[_burnin_count(burnin, len(run)) :]]
    if seed is not None and not (_is_whole(seed) and seed >= 0):
        raise PhyloformulaError(f"`seed` must be a whole number from 0, not {seed!r}.")
    if sample is not None:
        if not (_is_whole(sample) and 1 <= sample <= len(entries)):
            raise PhyloformulaError(
                f"`sample` must be a whole number from 1 to the {len(entries):,} trees after burn-in, not {sample!r}."
            )
        chosen = np.random.default_rng(seed).choice(len(entries), sample, replace=False)
        entries = [entries[index] for index in np.sort(chosen)]
    trees = TreeSample(tuple(entries))
    trees[0]  # A file that holds no trees is refused now rather than at its first use.
    return trees


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _burnin_count(burnin: Any, size: int) -> int:
    if (
        not (_is_whole(burnin) or (isinstance(burnin, Real) and not isinstance(burnin, bool) and burnin < 1))
        or burnin < 0
    ):
        raise PhyloformulaError(f"`burnin` must be a whole number of trees or a share below 1, not {burnin!r}.")
    if burnin >= size:
        raise PhyloformulaError(f"`burnin` is {burnin}, which leaves none of the {size:,} trees. Lower it.")
    return int(round(burnin * size, 9) if burnin < 1 else burnin)


def _runs(source: Any, member: str | None) -> list[Entries]:
    """Return the trees grouped by MCMC run, since burn-in is dropped from each run."""
    if isinstance(source, TreeSample):
        return [source.entries]
    is_one = is_tree_object(source) or isinstance(source, str | bytes) or not isinstance(source, Iterable)
    if is_one or (hasattr(source, "readline") and hasattr(source, "read")):
        return [_entries(source, member)]
    runs = [run.entries if isinstance(run, TreeSample) else _entries(run, member) for run in source]
    if not runs:
        raise PhyloformulaError("The list of trees is empty.")
    return [[run[0] for run in runs]] if all(len(run) == 1 for run in runs) else runs


def _origin(source: Any) -> str:
    """Return how messages name a source."""
    return f"'{os.fspath(source)}'" if _is_path(source) else "the text"


def _entries(source: Any, member: str | None) -> Entries:
    if is_tree_object(source):
        return [from_object(source)]
    if _is_path(source):
        return trees_in(Path(os.path.expanduser(source)).absolute(), _origin(source), member)
    if hasattr(source, "readline"):
        try:
            source = source.read(limits.FILE_BYTES + 1)
        except (OSError, ValueError) as error:
            raise PhyloformulaError(f"Cannot read the open file: {error}. Give its path instead.") from None
    if not isinstance(source, str | bytes):
        hint = " For several trees, use read_trees()." if isinstance(source, Sequence) else ""
        raise PhyloformulaError(f"A tree must be {_KINDS}, not {type(source).__name__}.{hint}")
    limits.refuse_above(limits.FILE_BYTES, len(source), "Characters in the text", "Thin the sample of trees first.")
    return trees_in(source.encode(errors="replace") if isinstance(source, str) else source, "the text", member)


def _is_path(source: Any) -> bool:
    if not isinstance(source, str):
        return isinstance(source, os.PathLike)
    bare = source.lstrip("\ufeff").strip()
    is_tree = not bare or bare.startswith(("(", "[", "#", '"(')) or bare.endswith(";") or "\n" in bare or "\0" in bare
    return not is_tree or os.path.isfile(source)
