"""Lays out a tree, from left to right or as a fan, and draws its branches and tip labels."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from phyloformula.ops import Floats, Indices
from phyloformula.plots import canvas
from phyloformula.trees.editing import count_below
from phyloformula.trees.tree import Tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection

LAYOUTS = ("rectangular", "fan")
FAN_ANGLE = np.radians(345)  # the rest is a gap, for the names of the rings
ARC_STEP = np.radians(2)
MOST_FAN_LABELS, SAMPLED_FAN_LABELS = 200, 72


class TreeLayout(NamedTuple):
    """Where to draw the part of a tree that joins some tips. Arrays are indexed by the whole tree's nodes."""

    tree: Tree
    tips: Indices  # from the top
    nodes: Indices  # that are drawn; the first is the tips' common ancestor
    row: Floats
    is_fan: bool = False

    @classmethod
    def of(cls, tree: Tree, tips: Indices, is_fan: bool = False) -> "TreeLayout":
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
        return cls(tree, tips, nodes, row, is_fan)

    @property
    def labels(self) -> list[str]:
        return [self.tree.labels[tip] for tip in self.tips.tolist()]

    def angle(self, row: Any) -> Floats:
        """Return where rows lie in a fan, which runs clockwise from the top."""
        return np.pi / 2 - FAN_ANGLE * (np.asarray(row) + 0.5) / len(self.tips)

    def radius(self, nodes: Indices) -> Floats:
        """Return how far out nodes lie in a fan, whose deepest tip is at 1."""
        depth = self.tree.depth
        return (depth[nodes] - depth[self.nodes[0]]) / (np.ptp(depth[self.nodes]) or 1)

    def position(self, nodes: Indices) -> Floats:
        """Return the coordinates of nodes, with shape (nodes, 2)."""
        if self.is_fan:
            return on_circle(self.radius(nodes), self.angle(self.row[nodes]))
        return np.c_[self.tree.depth[nodes], self.row[nodes]]


def on_circle(radius: Any, angle: Any) -> Floats:
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)


def _arcs(layout: TreeLayout, nodes: Indices) -> list[Floats]:
    """Return each node's branch in a fan: along its parent's circle, and then outwards."""
    above = layout.tree.parent[nodes]
    start, stop = layout.angle(layout.row[above]), layout.angle(layout.row[nodes])
    steps = np.ceil(np.abs(stop - start) / ARC_STEP).clip(1).astype(int)
    ends = np.cumsum(steps + 2)
    branch = np.repeat(np.arange(len(nodes)), steps + 2)
    share = (np.arange(ends[-1]) - (ends - steps - 2)[branch]) / steps[branch]
    radius = np.where(share > 1, layout.radius(nodes)[branch], layout.radius(above)[branch])
    return np.split(on_circle(radius, start[branch] + (stop - start)[branch] * share.clip(0, 1)), ends[:-1])


def draw_branches(ax: "Axes", layout: TreeLayout, weight: float = 1.0, **style: Any) -> "LineCollection":
    """Draw an elbow for each of `layout.nodes[1:]`, from its parent."""
    from matplotlib.collections import LineCollection

    tree, nodes, depth, row = layout.tree, layout.nodes[1:], layout.tree.depth, layout.row
    above, room = tree.parent[nodes], 300 if layout.is_fan else 150
    # Branches that carry many tips stay visible when single ones are finer than a pixel.
    width = weight * np.clip(room * count_below(tree, layout.tips)[nodes] ** 0.5 / len(layout.tips), 0.2, 1.1)
    style = (style or {"color": canvas.INK}) | {"linewidths": width, "capstyle": "projecting", "gid": "branches"}
    if layout.is_fan:
        branches = LineCollection(_arcs(layout, nodes), rasterized=len(nodes) > canvas.MANY_MARKS, **style)
        ax.add_collection(branches)
        return branches
    x, y = np.c_[depth[above], depth[above], depth[nodes]], np.c_[row[above], row[nodes], row[nodes]]
    branches = canvas.lines(ax, x, y, joinstyle="miter", **style)
    start, stop = depth[layout.nodes].min(), depth[layout.nodes].max()
    margin = (stop - start) / 60 or 1
    ax.set_xlim(start - margin, stop + margin / 3)
    ax.set_yticks([])
    canvas.span_rows(ax, len(layout.tips))
    ax.spines[["left", "top", "right"]].set_visible(False)
    canvas.caption(ax, x="Distance from the root")
    return branches


def label_tips(ax: "Axes", layout: TreeLayout) -> None:
    """Name the tips of a tree that runs from left to right."""
    ax.yaxis.tick_right()
    canvas.label_rows(ax, layout.labels)
    depth, count = layout.tree.depth[layout.tips], len(layout.tips)
    if count <= canvas.MOST_LABELS:
        leaders = np.c_[depth, np.full(count, depth.max())]
        canvas.lines(ax, leaders, np.arange(count)[:, None], color=canvas.GREY, linewidth=0.5, linestyle=":")
    else:
        canvas.caption(ax, x=f"Distance from the root ({len(ax.get_yticks())} of {count:,} tips named)")


def frame_fan(ax: "Axes", layout: TreeLayout, radius: float, with_labels: bool) -> None:
    """Name the tips around a circle that holds all else, and fit the axes to them."""
    count, labels = len(layout.tips), layout.labels
    rows = np.arange(0, count, 1 if count <= MOST_FAN_LABELS else math.ceil(count / SAMPLED_FAN_LABELS))
    size = 8 if count <= 60 else 6
    named = rows if with_labels else rows[:0]
    for row, angle in zip(named.tolist(), layout.angle(named), strict=True):
        is_left = np.cos(angle) < 0
        rotation = np.degrees(angle) + (180 if is_left else 0)
        turn: dict[str, Any] = {"rotation": rotation, "ha": "right" if is_left else "left"}
        x, y = on_circle(radius + 0.02, angle)
        text = ax.text(x, y, labels[row], size=size, va="center", rotation_mode="anchor", **turn, **canvas.AS_TYPED)
        text.set_in_layout(False)
    if count <= MOST_FAN_LABELS:
        leaders = on_circle(np.c_[layout.radius(layout.tips), np.ones(count)], layout.angle(rows)[:, None])
        canvas.lines(ax, leaders[..., 0], leaders[..., 1], color=canvas.GREY, linewidth=0.5, linestyle=":")
    inches = min(ax.get_position().size * ax.figure.figure.get_size_inches()) / 2
    names = (canvas.labels_width([labels[row] for row in rows]) - 0.3) * size / 8 if with_labels else 0
    reach = (radius + 0.04) / max(0.4, 1 - names / inches)
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal", xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    some = f"; {len(rows)} of {count:,} tips named" if with_labels and len(rows) < count else ""
    canvas.caption(ax, x=f"The radius of the tree is {np.ptp(layout.tree.depth[layout.nodes]):.3g}{some}")
