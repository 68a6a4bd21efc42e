"""Figures, panels, colours and text, the same in every picture. matplotlib is imported on first use."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats
from phyloformula.rlang.nodes import Name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure

# Okabe & Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, ORANGE = COLOURS[:2]
PALE, GREY, INK = "#9CC7E4", "#8C8C8C", "#222222"
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
MOST_PANELS = 64
MOST_LABELS = 120  # one for each row of a panel
SAMPLED_LABELS = 40
ROW_HEIGHT, TALL = 0.14, 8.0  # inches
MANY_MARKS = 2000  # more are stored as an image in PDF and SVG


def new_figure(width: float, height: float) -> "Figure":
    from phyloformula.plots.figure import Picture

    return Picture(figsize=(width, height), layout="constrained")


def tidy(ax: "Axes") -> "Axes":
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=8, length=3)
    return ax


def own_axes(ax: Any, count: int, cure: str) -> tuple["Figure", list["Axes"]]:
    """Accept the user's axes: one, or one for each panel."""
    from matplotlib.axes import Axes

    axes = list(np.ravel(ax))
    if not all(isinstance(panel, Axes) for panel in axes):
        raise PhyloformulaError(f"`ax` must be a matplotlib Axes or a list of them, not {type(ax).__name__}.")
    if len(axes) != count:
        raise PhyloformulaError(f"This picture has {count} panels, but `ax` has {len(axes)}. Give one for each. {cure}")
    return axes[0].figure.figure, axes


def require_few(count: int, cure: str) -> None:
    if count > MOST_PANELS:
        raise PhyloformulaError(f"This picture would have {count:,} panels, and {MOST_PANELS} is the limit. {cure}")


def panels(
    count: int, ax: Any, cure: str, size: tuple[float, float] = (3.6, 2.9), columns: int | None = None
) -> tuple["Figure", list["Axes"]]:
    """Return a figure with a grid of panels of about `size` inches, or else the user's own."""
    if ax is not None:
        return own_axes(ax, count, cure)
    require_few(count, cure)
    columns = columns or grid_columns(count)
    rows = math.ceil(count / columns)
    scale = 1.35 if count == 1 else min(1, (3 / columns) ** 0.7)
    figure = new_figure(scale * size[0] * columns, scale * size[1] * rows)
    grid = figure.add_gridspec(rows, columns)
    return figure, [tidy(figure.add_subplot(grid[number])) for number in range(count)]


def grid_columns(count: int) -> int:
    """Return a number of columns that leaves few gaps in a grid a little wider than high."""
    least = int(np.ceil(np.sqrt(count)))
    return count if count <= 3 else min(least, least + 1, key=lambda columns: -count % columns)


def caption(ax: "Axes", x: str | None = None, y: str | None = None, title: str | None = None) -> None:
    for setter, text in ((ax.set_xlabel, x), (ax.set_ylabel, y), (ax.set_title, title)):
        if text:
            setter(text, fontsize=9, **AS_TYPED)


def response_text(response: Response) -> str:
    """Return the response as written, without the backticks that R needs around an unusual name."""
    variable = response.plan.spec.variable
    return variable.name if isinstance(variable, Name) else variable.text.replace("`", "")


def label_categories(ax: "Axes", labels: Sequence[str]) -> None:
    """Name the places 0, 1, ... along the x axis."""
    places = _every_few(len(labels), SAMPLED_LABELS)
    is_crowded = len(places) * max(map(len, labels)) > 36
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    ax.set_xticks(places, [labels[place] for place in places], **slant, **AS_TYPED)
    ax.set_xlim(-0.6, len(labels) - 0.4)


def label_rows(ax: "Axes", labels: Sequence[str], most: int = MOST_LABELS) -> None:
    """Name the rows 0, 1, ... from the top. Of very many, name an even sample."""
    places = _every_few(len(labels), most if len(labels) <= most else min(most, SAMPLED_LABELS))
    ax.set_yticks(places, [labels[place] for place in places], fontsize=8 if len(labels) <= 40 else 7, **AS_TYPED)
    ax.tick_params(axis="y", length=0 if len(places) == len(labels) else 3)
    span_rows(ax, len(labels))


def span_rows(ax: "Axes", count: int) -> None:
    margin = max(0.6, count / 200)
    ax.set_ylim(count - 1 + margin, -margin)


def rows_panel(ax: "Axes", count: int) -> None:
    """Make a panel for rows that are named in another."""
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    span_rows(ax, count)


def rows_height(count: int) -> float:
    """Return the inches that a panel with this many rows needs."""
    return TALL if count > MOST_LABELS else 0.9 + max(ROW_HEIGHT * count, min(0.3 * count, 3.2))


def labels_width(labels: Sequence[str]) -> float:
    return 0.3 + 0.062 * max(map(len, labels))


def _every_few(count: int, most: int) -> np.ndarray:
    return np.arange(0, count, math.ceil(count / most))


def spread(count: int, most: int) -> np.ndarray:
    """Return at most `most` evenly spaced positions, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def colours(count: int) -> list[Any]:
    from matplotlib import colormaps

    return list(COLOURS[:count] if count <= len(COLOURS) else colormaps["viridis"](np.linspace(0, 0.95, count)))


def lines(ax: "Axes", x: Any, y: Any, **style: Any) -> "LineCollection":
    """Draw many lines at once. `x` and `y` broadcast to (lines, points)."""
    from matplotlib.collections import LineCollection

    points = np.stack(np.broadcast_arrays(x, y), axis=-1)
    collection = LineCollection(points, rasterized=len(points) > MANY_MARKS, **style)  # type: ignore[arg-type]
    ax.add_collection(collection)
    ax.autoscale_view()
    return collection


def legend(ax: "Axes", entries: Mapping[str, Any], title: str | None = None, is_below: bool = False) -> None:
    """Explain artists or colours, beside the panel or below it so that nothing is covered."""
    from matplotlib.artist import Artist
    from matplotlib.lines import Line2D

    handles = [entry if isinstance(entry, Artist) else Line2D([], [], color=entry, lw=2) for entry in entries.values()]
    # A label that starts with an underscore would be dropped, so the labels are filled in afterwards.
    box = ax.legend(
        handles,
        ["-"] * len(handles),
        title=title,
        loc="upper center" if is_below else "upper left",
        bbox_to_anchor=(0.5, 0) if is_below else (1, 1),
        borderaxespad=4.5 if is_below else None,
        ncols=max(1, 60 // (6 + max(map(len, entries)))) if is_below else math.ceil(len(handles) / 14),
        frameon=False,
        fontsize=8,
        title_fontsize=8,
        handlelength=1.2,
        alignment="left",
    )
    box.get_title().set(**AS_TYPED)
    for text, label in zip(box.get_texts(), entries, strict=True):
        text.set(text=label, **AS_TYPED)


def colour_bar(marks: Any, ax: "Axes", title: str, location: str) -> None:
    """Explain the colours of some marks. The bar ends in a point where they go beyond it."""
    values, norm = marks.get_array(), marks.norm
    extend = "both" if np.nanmin(values) < norm.vmin - 1e-9 or np.nanmax(values) > norm.vmax + 1e-9 else "neither"
    shrink = 0.6 if location == "top" else 0.35
    bar = ax.figure.colorbar(marks, ax=ax, location=location, shrink=shrink, aspect=25, pad=0.015, extend=extend)
    bar.set_label(title, fontsize=9, **AS_TYPED)
    bar.ax.tick_params(labelsize=8)


def jitter(count: int, width: float) -> Floats:
    """Return offsets that fill a strip evenly and are the same every time: the golden-ratio sequence."""
    return width * ((np.arange(count) * (np.sqrt(5) - 1) / 2 + 0.5) % 1 - 0.5)


def dot_style(count: int) -> dict[str, Any]:
    """Return a size and an opacity at which this many points can be told apart."""
    size, alpha = np.clip(130 / np.sqrt(count + 1), 2, 16), np.clip(9 / np.sqrt(count + 1), 0.15, 0.7)
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": count > MANY_MARKS}
