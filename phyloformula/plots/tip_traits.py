"""Observed traits at the tips of a tree: in panels beside it, or in rings around a fan."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats, Indices
from phyloformula.plots import canvas
from phyloformula.plots.branches import TreeLayout, frame_fan, label_tips, on_circle
from phyloformula.prediction.covariates import Covariate
from phyloformula.rlang.values import label
from phyloformula.trees.labels import match_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_TRAITS, MOST_CATEGORIES = 12, 20
RING, RING_GAP = 0.06, 0.012  # in radii of the tree
RING_COLOURS = ("viridis", "magma", "YlGnBu", "YlOrBr", "PuRd", "Greys")
OUTLYING = 0.01


class TipTrait(NamedTuple):
    """A trait at each tip of a layout, from the top. Tips without data have NaN."""

    name: str
    values: Floats  # (tips, 1): the mean of a tip's rows; or (tips, categories): their shares
    categories: Sequence[str] = ()
    is_ordered: bool = False
    scale: dict[str, Any] | None = None  # the colour map and norm of the branches, if its ring shares them

    @classmethod
    def of_rows(
        cls,
        name: str,
        rows: Floats,
        tips: Indices,
        count: int,
        categories: Sequence[str] = (),
        is_ordered: bool = False,
    ) -> "TipTrait":
        """Average `rows`, of shape (rows, 1 or categories), over those of each of the `count` tips."""
        return cls(
            name, pd.DataFrame(rows).groupby(tips).mean().reindex(range(count)).to_numpy(), categories, is_ordered
        )

    @classmethod
    def of_column(cls, name: str, table: pd.DataFrame, tips: Indices, count: int) -> "TipTrait":
        column = Covariate.of(name, table)
        if column.levels is None:
            if not pd.api.types.is_numeric_dtype(column.values):
                raise PhyloformulaError(f"The trait '{name}' holds dates. Convert it to numbers.")
            return cls.of_rows(name, column.values.to_numpy()[:, None], tips, count)
        if len(column.levels) > MOST_CATEGORIES:
            raise PhyloformulaError(
                f"The trait '{name}' has {len(column.levels):,} categories, and colours can tell {MOST_CATEGORIES} "
                "apart. Merge some, or leave it out of `traits`."
            )
        is_ordered = bool(getattr(table[name].dtype, "ordered", False))
        rows = indicators(column.codes(column.values), len(column.levels))
        return cls.of_rows(name, rows, tips, count, column.levels, is_ordered)


def indicators(codes: Indices, count: int) -> Floats:
    """Return a column for each category, and NaN in the rows whose code is -1."""
    return np.vstack([np.eye(count), np.full(count, np.nan)])[codes]


def read_traits(traits: Any, layout: TreeLayout) -> list[TipTrait]:
    """Read a data frame or a Series that is indexed by tip label."""
    if isinstance(traits, pd.Series):
        traits = traits.to_frame("Trait" if traits.name is None else traits.name)
    if not isinstance(traits, pd.DataFrame):
        raise PhyloformulaError(
            f"`traits` must be a data frame indexed by tip label, not {type(traits).__name__}. "
            'Write data.set_index("species")[["mass"]].'
        )
    if traits.shape[1] > MOST_TRAITS:
        raise PhyloformulaError(f"`traits` has {traits.shape[1]:,} columns, and {MOST_TRAITS} fit. Choose some.")
    labels = [label(tip) for tip in traits.index]
    tips = match_labels(labels, layout.labels).positions
    if (tips < 0).all():
        raise PhyloformulaError(
            f"The index of `traits` has {listing(labels, most=3)}, and no tip's label. Set it with set_index()."
        )
    table = traits.reset_index(drop=True).rename(columns=str)[tips >= 0].reset_index(drop=True)
    return [TipTrait.of_column(name, table, tips[tips >= 0], len(layout.tips)) for name in table]


def category_colours(count: int, is_ordered: bool) -> list[Any]:
    from matplotlib import colormaps

    return list(colormaps["viridis"](np.linspace(0, 0.92, count))) if is_ordered else canvas.colours(count)


def colour_scale(values: Floats, cmap: str = "viridis") -> dict[str, Any]:
    """Return a colour map and norm. In a large tree it omits the extreme tips, which would leave one colour for the
    rest.
    """
    from matplotlib.colors import Normalize

    tail = OUTLYING if len(values) > 2 * canvas.MOST_LABELS else 0
    return {"cmap": cmap, "norm": Normalize(*np.nanquantile(values, [tail, 1 - tail]))}


def _draw_shares(ax: "Axes", trait: TipTrait, corners: Any) -> None:
    """Give each tip a cell, split among its categories. `corners` maps shares and rows to coordinates."""
    from matplotlib.collections import PolyCollection

    edges = np.pad(np.nan_to_num(trait.values).cumsum(axis=1), ((0, 0), (1, 0)))
    tips, codes = np.nonzero(np.diff(edges, axis=1) > 0)
    side = np.linspace(-0.5, 0.5, 2 + 60 // len(edges))
    shares = np.c_[edges[tips, codes], edges[tips, codes + 1]].repeat(len(side), axis=1)
    colours = category_colours(len(trait.categories), trait.is_ordered)
    cells = PolyCollection(
        corners(shares, tips[:, None] + np.r_[side, side[::-1]]),
        facecolors=[colours[code] for code in codes],
        linewidths=0,
        antialiaseds=len(edges) <= canvas.MOST_LABELS,
        rasterized=len(tips) > canvas.MANY_MARKS,
        gid="trait",
    )
    ax.add_collection(cells)


def _draw_beside(ax: "Axes", trait: TipTrait) -> None:
    count = len(trait.values)
    if trait.categories:
        _draw_shares(ax, trait, lambda shares, rows: np.stack([shares, rows], axis=-1))
        ax.set(xlim=(0, 1), xticks=[])
        ax.spines["bottom"].set_visible(False)
    else:
        style = canvas.dot_style(count) | ({"s": 14, "alpha": 1} if count <= canvas.MOST_LABELS else {"alpha": 0.5})
        ax.scatter(trait.values[:, 0], np.arange(count), color=canvas.INK, gid="trait", zorder=2, **style)
        ax.locator_params(axis="x", nbins=3)
        ax.grid(axis="x", color="#E6E6E6", linewidth=0.6)
    canvas.rows_panel(ax, count)
    canvas.caption(ax, x=trait.name)
    if trait.categories and len(trait.name) > 8:
        ax.xaxis.label.set_rotation(90)


def _draw_ring(ax: "Axes", layout: TreeLayout, trait: TipTrait, number: int) -> None:
    inner = 1 + RING_GAP + number * (RING + RING_GAP)
    ax.text(-0.01, inner + RING / 2, trait.name, size=7, ha="right", va="center", **canvas.AS_TYPED)
    if trait.categories:
        _draw_shares(ax, trait, lambda shares, rows: on_circle(inner + RING * shares, layout.angle(rows)))
        return
    repeats = 1 + 180 // len(trait.values)  # so that the cells of a small tree are curved
    rows = np.linspace(-0.5, len(trait.values) - 0.5, repeats * len(trait.values) + 1)
    x, y = np.moveaxis(on_circle(np.array([inner, inner + RING]), layout.angle(rows)[:, None]), -1, 0)
    scale = trait.scale or colour_scale(trait.values, RING_COLOURS[(number + 1) % len(RING_COLOURS)])
    ring = ax.pcolormesh(x, y, trait.values.repeat(repeats, axis=0), rasterized=True, gid="trait", **scale)
    if trait.scale is None:
        canvas.colour_bar(ring, ax, trait.name, "right")


def tree_panels(
    layout: TreeLayout, effects: int, traits: Sequence[TipTrait], with_labels: bool, extra_height: float, ax: Any
) -> tuple["Figure", list["Axes"]]:
    """Return axes for the tree, then for each effect, and then for each trait. A fan has only the first."""
    if ax is not None:
        return canvas.own_axes(ax, 1 if layout.is_fan else 1 + effects + len(traits), "The first is for the tree.")
    if layout.is_fan:
        side = 7.0 if len(layout.tips) <= 60 else 9.0
        bars = sum(not trait.categories and not trait.scale for trait in traits)
        legend_height = 0.5 if any(trait.categories for trait in traits) else 0
        figure = canvas.new_figure(side + 0.8 * bars, side + extra_height + 0.3 + legend_height)
        return figure, [figure.subplots()]
    widths = [4.0, *(0.45 if trait.categories else 1.3 for trait in traits), *[2.7] * effects]
    width = sum(widths) + 0.4 + (canvas.labels_width(layout.labels) if with_labels else 0)
    figure = canvas.new_figure(width, canvas.rows_height(len(layout.tips)) + extra_height)
    grid = figure.add_gridspec(1, len(widths), width_ratios=widths)
    places = [0, *range(1 + len(traits), len(widths)), *range(1, 1 + len(traits))]
    return figure, [canvas.tidy(figure.add_subplot(grid[place])) for place in places]


def draw_tips(
    axes: Sequence["Axes"],
    layout: TreeLayout,
    traits: Sequence[TipTrait],
    with_labels: bool,
    keys: Sequence[TipTrait] = (),
) -> None:
    """Draw labels and traits in the axes of `tree_panels`, with a legend for their categories and those of `keys`."""
    if layout.is_fan:
        for number, trait in enumerate(traits):
            _draw_ring(axes[0], layout, trait, number)
        frame_fan(axes[0], layout, 1 + len(traits) * (RING + RING_GAP), with_labels)
    else:
        for panel, trait in zip(axes[len(axes) - len(traits) :], traits, strict=True):
            _draw_beside(panel, trait)
        if with_labels:
            label_tips(axes[0], layout)
    entries = {
        f"{trait.name}: {category}": colour
        for trait in (*keys, *traits)
        for category, colour in zip(
            trait.categories, category_colours(len(trait.categories), trait.is_ordered), strict=True
        )
    }
    if entries:
        canvas.legend(axes[0], entries, is_below=True)
