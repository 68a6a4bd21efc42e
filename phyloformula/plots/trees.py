"""Pictures of a tree and of a covariance."""

from typing import TYPE_CHECKING, Any

import numpy as np

from phyloformula.covariance.source import Source, as_source
from phyloformula.errors import PhyloformulaError
from phyloformula.plots import canvas
from phyloformula.plots.branches import LAYOUTS, TreeLayout, draw_branches
from phyloformula.plots.tip_traits import draw_tips, read_traits, tree_panels
from phyloformula.posterior.arguments import require_choice, require_flags
from phyloformula.trees.read import read_tree
from phyloformula.trees.vcv import Vcv

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_CELLS = 1000  # along a side of a heat map: more than a page can show
MOST_MATRIX_LABELS = 75


def plot_tree(
    tree: Any, *, traits: Any = None, layout: str = "rectangular", labels: bool = True, ax: Any = None
) -> "Figure":
    """Draw a tree, with its root on the left and its tips in order from the top, or as a fan.

    Parameters
    ----------
    tree
        A `Tree`, its `vcv`, or anything that `read_tree` takes. Without branch lengths, only its shape is drawn.
    traits
        A data frame or Series indexed by tip label, whose columns are shown at the tips. A tip with several rows
        shows their mean, or their categories' shares.
    layout
        `"rectangular"` or `"fan"`.
    labels
        Whether to name the tips. Of more than 120, or 200 in a fan, an even sample is named.
    ax
        A matplotlib Axes to draw in; unless the tree is a fan, with one more for each trait.
    """
    require_flags(labels=labels)
    require_choice("layout", layout, LAYOUTS)
    tree = tree.tree if isinstance(tree, Vcv) else read_tree(tree)
    has_lengths = bool(np.isfinite(tree.length[1:]).all() and tree.depth.any())
    tree = tree if has_lengths else tree.with_lengths("grafen")
    places = TreeLayout.of(tree, tree.tips, layout == "fan")
    shown = [] if traits is None else read_traits(traits, places)
    figure, axes = tree_panels(places, 0, shown, labels, 0, ax)
    draw_branches(axes[0], places)
    draw_tips(axes, places, shown, labels)
    if not has_lengths:
        axes[0].set_xticks([])
        axes[0].spines["bottom"].set_visible(False)
        canvas.caption(axes[0], x="Branch lengths are absent or incomplete")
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
    places = np.arange(len(labels) if len(labels) <= MOST_MATRIX_LABELS else 0)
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
        widths = [1.0] if source.vcv is None else [0.3, 1.0]
        height = side + 0.7 + (names if count <= MOST_MATRIX_LABELS else 0)
        figure = canvas.new_figure(side * sum(widths) + names, height)
        *left, panel = figure.subplots(1, len(widths), squeeze=False, width_ratios=widths)[0]
        if source.vcv is not None:
            draw_branches(left[0], TreeLayout.of(source.vcv.tree, source.vcv.tree.tips))
            left[0].set_ylim(count - 0.5, -0.5)
            left[0].set_axis_off()
    else:
        figure, (panel,) = canvas.own_axes(ax, 1, "")
    largest = np.abs(matrix).max()
    scale: dict[str, Any] = {"cmap": "RdBu", "vmin": -largest} if matrix.min() < 0 else {"cmap": "Blues", "vmin": 0}
    image = panel.imshow(matrix, aspect="auto", extent=(-0.5, count - 0.5, count - 0.5, -0.5), vmax=largest, **scale)
    _label_matrix(panel, source.labels)
    canvas.colour_bar(image, panel, "Correlation" if np.allclose(source.diagonal, 1) else "Covariance", "top")
    return figure
