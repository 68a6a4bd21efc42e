"""Pictures of a tree and of a covariance."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from phyloformula.covariance.source import Source, as_source
from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats, Indices
from phyloformula.plots import canvas
from phyloformula.posterior.arguments import require_flags
from phyloformula.trees.editing import count_below
from phyloformula.trees.read import read_tree
from phyloformula.trees.tree import Tree
from phyloformula.trees.vcv import Vcv

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure

MOST_CELLS = 1000  # along a side of a heat map: more than a page can show
MOST_MATRIX_LABELS = 75


class Layout(NamedTuple):
    """Where to draw the part of a tree that joins some tips. Arrays are indexed by the whole tree's nodes."""

    tree: Tree
    tips: Indices  # from the top
    nodes: Indices  # that are drawn; the first is the tips' common ancestor
    row: Floats

    @classmethod
    def of(cls, tree: Tree, tips: Indices) -> "Layout":
        tips = np.sort(tips)
        below = count_below(tree, tips)
        top = np.flatnonzero(below == len(tips))[-1] if len(tips) > 1 else 0
        nodes = np.flatnonzero(below)
        nodes = nodes[nodes >= top]
        first, last = np.full((2, len(below)), [[np.inf], [-np.inf]])
        first[tips] = last[tips] = np.arange(len(tips))
        low, high, parent = first.tolist(), last.tolist(), tree.parent.tolist()
        row = np.full(len(below), np.nan)
        for node in nodes[::-1].tolist():
            row[node] = middle = (low[node] + high[node]) / 2
            if node != top:
                low[parent[node]], high[parent[node]] = min(low[parent[node]], middle), max(high[parent[node]], middle)
        return cls(tree, tips, nodes, row)

    @property
    def labels(self) -> list[str]:
        return [self.tree.labels[tip] for tip in self.tips.tolist()]


def draw_branches(ax: "Axes", layout: Layout, weight: float = 1.0, **style: Any) -> "LineCollection":
    """Draw an elbow for each of `layout.nodes[1:]`, from its parent."""
    tree, nodes, depth, row = layout.tree, layout.nodes[1:], layout.tree.depth, layout.row
    above = tree.parent[nodes]
    # Branches that carry many tips stay visible when single ones are finer than a pixel.
    width = weight * np.clip(150 * count_below(tree, layout.tips)[nodes] ** 0.5 / len(layout.tips), 0.2, 1.1)
    x, y = np.c_[depth[above], depth[above], depth[nodes]], np.c_[row[above], row[nodes], row[nodes]]
    style = style or {"color": canvas.INK}
    branches = canvas.lines(
        ax, x, y, linewidths=width, capstyle="projecting", joinstyle="miter", gid="branches", **style
    )
    start, stop = depth[layout.nodes].min(), depth[layout.nodes].max()
    margin = (stop - start) / 60 or 1
    ax.set_xlim(start - margin, stop + margin / 3)
    ax.set_yticks([])
    canvas.span_rows(ax, len(layout.tips))
    ax.spines[["left", "top", "right"]].set_visible(False)
    return branches


def label_tips(ax: "Axes", layout: Layout) -> None:
    ax.yaxis.tick_right()
    canvas.label_rows(ax, layout.labels)
    depth, count = layout.tree.depth[layout.tips], len(layout.tips)
    if count <= canvas.MOST_LABELS:
        leaders = np.c_[depth, np.full(count, depth.max())]
        canvas.lines(ax, leaders, np.arange(count)[:, None], color=canvas.GREY, linewidth=0.5, linestyle=":")
    some = f" ({len(ax.get_yticks())} of {count:,} tips named)" * (count > canvas.MOST_LABELS)
    canvas.caption(ax, x=f"Distance from the root{some}")


def plot_tree(tree: Any, *, labels: bool = True, ax: Any = None) -> "Figure":
    """Draw a tree, with its root on the left and its tips in order from the top.

    Parameters
    ----------
    tree
        A `Tree`, its `vcv`, or anything that `read_tree` takes. Without branch lengths, only its shape is drawn.
    labels
        Whether to name the tips. Of more than 120, an even sample is named.
    ax
        A matplotlib Axes to draw in.
    """
    require_flags(labels=labels)
    tree = tree.tree if isinstance(tree, Vcv) else read_tree(tree)
    has_lengths = bool(np.isfinite(tree.length[1:]).all() and tree.depth.any())
    tree = tree if has_lengths else tree.with_lengths("grafen")
    layout = Layout.of(tree, tree.tips)
    figure, (panel,) = canvas.panels(1, ax, "")
    if ax is None:
        figure.set_size_inches(4.5 + labels * canvas.labels_width(layout.labels), canvas.rows_height(len(tree)))
    draw_branches(panel, layout)
    canvas.caption(panel, x="Distance from the root")
    if labels:
        label_tips(panel, layout)
    if not has_lengths:
        panel.set_xticks([])
        panel.spines["bottom"].set_visible(False)
        canvas.caption(panel, x="Branch lengths are absent or incomplete")
    return figure


def _read_covariance(covariance: Any) -> Source:
    try:
        return as_source("", covariance)
    except PhyloformulaError as error:
        raise PhyloformulaError(str(error).replace("data2['']", "`covariance`")) from None


def _label_matrix(ax: "Axes", labels: list[str]) -> None:
    ax.yaxis.tick_right()
    canvas.label_rows(ax, labels, MOST_MATRIX_LABELS)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    places = np.arange(len(labels) * (len(labels) <= MOST_MATRIX_LABELS))
    ax.set_xticks(places, labels[: len(places)], rotation=90, fontsize=8 if len(labels) <= 40 else 7, **canvas.AS_TYPED)
    ax.tick_params(axis="x", length=0)
    ax.spines[:].set_visible(False)


def plot_covariance(covariance: Any, *, ax: Any = None) -> "Figure":
    """Draw a covariance as a heat map, beside its tree if it has one.

    Parameters
    ----------
    covariance
        A `vcv`, a labelled matrix, or a tree, which as in `data2` is scaled to a mean depth of 1. Of more than 1,000
        tips, an even sample is drawn, so that no larger matrix is made.
    ax
        A matplotlib Axes to draw in, without the tree.
    """
    source = _read_covariance(covariance)
    count = len(source.labels)
    matrix = source.dense(canvas.spread(count, MOST_CELLS))
    if ax is None:
        side, names = float(np.clip(max(0.115 * count, min(0.3 * count, 5)), 3, 8)), canvas.labels_width(source.labels)
        has_tree = source.vcv is not None
        figure = canvas.new_figure(
            side * (1 + 0.3 * has_tree) + names, side + 0.7 + names * (count <= MOST_MATRIX_LABELS)
        )
        *left, panel = figure.subplots(1, 1 + has_tree, squeeze=False, width_ratios=[0.3, 1][not has_tree :])[0]
        if source.vcv is not None:
            draw_branches(left[0], Layout.of(source.vcv.tree, source.vcv.tree.tips))
            left[0].set_ylim(count - 0.5, -0.5)
            left[0].set_axis_off()
    else:
        figure, (panel,) = canvas.own_axes(ax, 1, "")
    largest = np.abs(matrix).max()
    scale: dict[str, Any] = {"cmap": "RdBu", "vmin": -largest} if matrix.min() < 0 else {"cmap": "Blues", "vmin": 0}
    image = panel.imshow(matrix, aspect="auto", extent=(-0.5, count - 0.5, count - 0.5, -0.5), vmax=largest, **scale)
    _label_matrix(panel, source.labels)
    bar = panel.figure.colorbar(image, ax=panel, location="top", shrink=0.6, aspect=25, pad=0.02)
    bar.set_label("Correlation" if np.allclose(source.diagonal, 1) else "Covariance", fontsize=9)
    bar.ax.tick_params(labelsize=8)
    return figure
