"""ape's and MCMCglmm's functions on trees and their covariances."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.rlang.values import as_numeric, is_factor, is_text, sort_text
from phyloformula.translation.r.convert import is_named, recycled, series, single, table_of, texts, vector
from phyloformula.translation.r.indexing import names, rownames, take
from phyloformula.translation.r.matrices import Inverse, MultiPhylo, Phylo, dense, in_order, mark_matrix, tip_order
from phyloformula.translation.r.registry import stands_for
from phyloformula.translation.r.tables import file_bytes
from phyloformula.trees.files import TreeText
from phyloformula.trees.read import read_trees
from phyloformula.trees.tree import Tree
from phyloformula.trees.vcv import Vcv, vcv


def read_tree(file: Any) -> Any:
    """Return a tree or, if the file has several, a sequence of them."""
    trees = read_trees(file_bytes(file))
    return MultiPhylo(trees.entries) if len(trees) > 1 else trees[0]


@stands_for("read.nexus", "unknown")
def read_nexus(file: Any) -> Any:
    """Like `read_tree`, but the tips are numbered in the order of the file's TRANSLATE table."""
    trees = read_trees(file_bytes(file))
    tip_names = first.tip_names if isinstance(first := trees.entries[0], TreeText) else None
    order = list(tip_names.translation.values()) if tip_names else []
    order += sorted(set(trees[0].tip_labels) - set(order)) if order else []
    sample = MultiPhylo(trees.entries, tuple(order))
    return sample if len(sample) > 1 else sample[0]


def _tree(phy: Any) -> Tree:
    if not isinstance(phy, Tree):
        raise PhyloformulaError(f"One tree is needed here, not {type(phy).__name__}.")
    return phy


def _like(old: Tree, new: Tree) -> Tree:
    return in_order(new, tip_order(old)) if isinstance(old, Phylo) else new


def tip_label(phy: Any) -> pd.Series:
    return series(np.array(tip_order(_tree(phy)), dtype=object))


def set_tip_label(phy: Any, value: Any) -> Tree:
    old, new = tip_order(_tree(phy)), texts(value)
    if len(new) != len(old) or None in new:
        raise PhyloformulaError(f"The tree has {len(old):,} tips, so as many labels are needed, and none may be NA.")
    renamed = phy.rename(dict(zip(old, new, strict=True)))
    return in_order(renamed, new) if isinstance(phy, Phylo) else renamed


def edge_length(phy: Any) -> pd.Series:
    return series(_tree(phy).length[1:])


def set_edge_length(phy: Any, value: Any) -> Tree:
    lengths = recycled(as_numeric(vector(np.nan if value is None else value)), len(_tree(phy).length) - 1)
    return replace(phy, length=np.concatenate([phy.length[:1], lengths]))


def node_count(phy: Any) -> int:
    return len(_tree(phy).parent) - len(phy.tips)


READABLE_TREE_PARTS = {"tip.label": tip_label, "edge.length": edge_length, "Nnode": node_count}


def dollar(x: Any, name: str) -> Any:
    """R's `x$name`, in which the start of a name will do if only one has it."""
    if isinstance(x, MultiPhylo):
        return x[name]
    if not isinstance(x, Tree | pd.DataFrame | Mapping):
        raise PhyloformulaError(
            f"Cannot take ${name} from this {type(x).__name__}. It needs a table, a list or a tree."
        )
    known = [*READABLE_TREE_PARTS, "edge"] if isinstance(x, Tree) else list(map(str, x))
    fitting = [name] if name in known else [whole for whole in known if whole.startswith(name)]
    if isinstance(x, Tree) and (len(fitting) != 1 or fitting == ["edge"]):
        raise PhyloformulaError(f"Only {listing(READABLE_TREE_PARTS)} can be taken from a tree, not ${name}.")
    if len(fitting) != 1:
        raise PhyloformulaError(f"There is no column or element '{name}'. {suggestion(name, fitting or known)}")
    return READABLE_TREE_PARTS[fitting[0]](x) if isinstance(x, Tree) else x[fitting[0]]


def height(phy: Any) -> float:
    return float(_tree(phy).depth.max())


@stands_for("Ntip", "scalar", "number")
def ntip(phy: Any) -> int:
    return len(_tree(phy).tips)


def _named_tips(phy: Tree, tip: Any) -> list[str]:
    if is_factor(vector(tip)):
        raise PhyloformulaError("ape takes the codes of a factor of tips, not its labels. Use r.as_character() on it.")
    return texts(tip if is_text(vector(tip)) else take(tip_label(phy), tip))


@stands_for("drop.tip", "alike")
def drop_tip(phy: Any, tip: Any, *, root_edge: Any = 0) -> Any:
    """ape's `drop.tip`.

    Tips are labels or numbers. Labels not in the tree are passed over, and no covariance includes `root_edge`.
    """
    if not isinstance(phy, Tree):
        return [drop_tip(_tree(tree), tip) for tree in phy]
    dropped = set(_named_tips(phy, tip))
    kept = [label for label in phy.tip_labels if label not in dropped]
    return phy if len(kept) == len(phy.tips) else _like(phy, phy.prune(kept))


@stands_for("keep.tip", "alike")
def keep_tip(phy: Any, tip: Any) -> Any:
    if not isinstance(phy, Tree):
        return [keep_tip(_tree(tree), tip) for tree in phy]
    kept = list(dict.fromkeys(_named_tips(phy, tip)))
    return phy if set(kept) == set(phy.tip_labels) else _like(phy, phy.prune(kept))


@stands_for("compute.brlen", "tree")
def compute_brlen(phy: Any, method: Any = "Grafen", power: float = 1) -> Tree:
    """ape's `compute.brlen`.

    Grafen's lengths, with the heights raised to `power`, or else the lengths given as `method`.
    """
    if not isinstance(method, str):
        return set_edge_length(phy, method)
    tree = _tree(phy).with_lengths("grafen")
    heights = np.where(tree.child_counts == 0, 0, np.abs(1 - tree.depth)) ** single(power)
    return set_edge_length(phy, (heights[tree.parent] - heights)[1:])


@stands_for("is.ultrametric", "scalar", "certain")
def is_ultrametric(phy: Any) -> bool:
    depths = _tree(phy).depth[phy.tips]
    return bool(np.ptp(depths) <= np.sqrt(np.finfo(float).eps) * depths.max())


def extend_tips(tree: Any) -> Tree:
    """phytools's `force.ultrametric(method = "extend")`, which lengthens each tip to the depth of the deepest."""
    return set_edge_length(tree, (tree.length + np.where(tree.child_counts == 0, height(tree) - tree.depth, 0))[1:])


def _data_names(data: Any) -> list[str]:
    return texts(names(data) if isinstance(data, pd.Series) else rownames(data))


@stands_for("name.check", "unknown")
def name_check(phy: Any, data: Any = None, data_names: Any = None) -> Any:
    """geiger's comparison of tips with row names, which gives "OK" if they agree."""
    tips, rows = set(_tree(phy).tip_labels), set(_data_names(data) if data_names is None else texts(data_names))
    return "OK" if tips == rows else {"tree_not_data": sort_text(tips - rows), "data_not_tree": sort_text(rows - tips)}


def shared_tree(phy: Any, data: Any) -> Tree:
    """geiger's `treedata(phy, data)$phy`: the tree of the tips that are row names of the data."""
    return drop_tip(phy, sorted(set(_tree(phy).tip_labels) - set(_data_names(data))))


@stands_for("inverseA", "list")
def inverse_a(pedigree: Any, nodes: str = "ALL", scale: bool = True) -> dict[str, Any]:
    """MCMCglmm's `inverseA`.

    Only the tips are kept, whatever `nodes` says: their covariance is the same with the inner nodes.
    """
    if nodes not in ("ALL", "TIPS"):
        raise PhyloformulaError('inverseA() takes nodes = "TIPS" or "ALL" here.')
    if scale and not _tree(pedigree).is_ultrametric:
        raise PhyloformulaError("inverseA() cannot scale a tree that is not ultrametric. Pass scale=False.")
    return {"Ainv": Inverse(vcv(_tree(pedigree), corr=scale)), "node.names": tip_label(pedigree)}


@stands_for("solve", "matrix")
def solve(a: Any) -> Any:
    return a.covariance if isinstance(a, Inverse) else dense(Inverse(table_of(a)))


@stands_for("as.matrix", "matrix")
def as_matrix(x: Any) -> Any:
    return x if isinstance(x, Vcv | Inverse) else mark_matrix(table_of(x).copy())


@stands_for("cov2cor", "matrix")
def cov2cor(v: Any) -> Any:
    if isinstance(v, Vcv):
        return vcv(v.tree, corr=True)
    spread = np.sqrt(np.diag(table_of(v)))
    return table_of(v) / np.outer(spread, spread)


@stands_for("diag", "vector", "number")
def diag(x: Any) -> pd.Series:
    return series(np.diag(table_of(x)), texts(rownames(x)))


@stands_for("t", "matrix")
def transpose(x: Any) -> Any:
    return x if isinstance(x, Vcv) else table_of(x).set_axis(texts(rownames(x))).T


def by_row_names(data2: Any) -> Any:
    """Label each square matrix in `data2` by its row names alone, as brms does. `read.csv` alters column names."""
    if isinstance(data2, dict):
        return {name: by_row_names(value) for name, value in data2.items()}
    if isinstance(data2, list):
        return [by_row_names(value) for value in data2]
    matrix = dense(data2) if isinstance(data2, Inverse) else data2
    is_square = isinstance(matrix, pd.DataFrame) and len(matrix) == matrix.shape[1]
    return matrix.set_axis(matrix.index, axis=1) if is_square and is_named(matrix) else matrix
