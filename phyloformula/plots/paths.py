"""A path diagram: causes on the left, and an arrow for each direct effect."""

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from phyloformula.ops import Floats
from phyloformula.plots import canvas
from phyloformula.posterior.estimates import Estimator
from phyloformula.posterior.posterior import Posterior
from phyloformula.summaries.path_graph import causal_order
from phyloformula.summaries.paths import Effects, path_effects

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ARROW_ROOM, ROW = 1.55, 1.15  # inches
BENDS = (0.0, 0.15, -0.15, 0.3, -0.3, 0.45, -0.45, 0.6, -0.6)
ALONG = np.linspace(0, 1, 41)
LABEL_SIZE = np.array([0.85, 0.34])  # inches


def plot_paths(fit: Posterior, *, standardize: bool = True, prob: float = 0.95, ax: Any = None) -> "Figure":
    """Draw the direct effects of `paths` as a diagram.

    An arrow is blue if positive and orange if negative, as wide as the effect is large, and dashed if its interval
    includes 0. A grey arrow is an effect that is not one number.

    Parameters
    ----------
    standardize
        Measure the variables in standard deviations, so that the arrows can be compared.
    prob
        The probability that each interval holds.
    ax
        The matplotlib axes to draw in.
    """
    return draw_paths(path_effects([fit], standardize), standardize, prob, ax)


def draw_paths(effects: Effects, standardize: bool, prob: float, ax: Any) -> "Figure":
    direct = {key[:2]: draws for key, draws in effects.items() if key[2] == "direct" and draws.any()}
    numbers = Estimator.central(prob).numbers(np.column_stack([*direct.values()]))
    places = _layout(direct)
    routes: dict[tuple[str, str], tuple[float, Floats]] = {}
    for path in direct:
        # Curved arrows take turns to go above and below.
        routes[path] = _route(path, places, side=(-1) ** sum(bend != 0 for bend, _ in routes.values()))
    points = np.vstack([curve for _, curve in routes.values()])
    margin = np.array([canvas.labels_width(list(places)) / 2 + 0.2, 0.4])
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    figure, (ax,) = canvas.panels(1, ax, "", tuple(np.maximum(high - low + np.array([0, 0.3]), [3.6, 0]) / 1.35))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    box = {"boxstyle": "round,pad=0.45", "facecolor": "#F2F2F2", "edgecolor": canvas.INK, "linewidth": 0.8}
    boxes = {
        name: ax.text(*place, name, ha="center", va="center", fontsize=9, bbox=box, zorder=4, **canvas.AS_TYPED)
        for name, place in places.items()
    }
    largest, taken = np.nan_to_num(np.abs(numbers[:, 0])).max() or 1.0, list(places.values())
    for (path, (bend, curve)), (estimate, _, lower, upper) in zip(routes.items(), numbers, strict=True):
        style = {
            "color": canvas.GREY if np.isnan(estimate) else canvas.BLUE if estimate > 0 else canvas.ORANGE,
            "linewidth": 0.8 + 2.6 * np.nan_to_num(abs(estimate)) / largest,
            "linestyle": (0, (2.5, 1.5)) if lower <= 0 <= upper else "-",
        }
        _arrow(ax, curve, bend, [boxes[name].get_bbox_patch() for name in path], style)
        if not np.isnan(estimate):
            taken.append(_clearest(curve, taken, [other for key, (_, other) in routes.items() if key != path]))
            _label(ax, taken[-1], estimate, lower, upper)
    kind = "Standardised direct effects" if standardize else "Direct effects"
    canvas.caption(ax, title=f"{kind}: mean and {100 * prob:g}% interval")
    return figure


def _layout(paths: Iterable[tuple[str, str]]) -> dict[str, Floats]:
    """Put the variables in columns by their depth in the graph, each near the height of its neighbours."""
    paths, order = list(paths), causal_order(paths)
    depth = dict.fromkeys(order, 0)
    for name in order:
        depth[name] = max((depth[cause] + 1 for cause, effect in paths if effect == name), default=0)
    for name in order:
        if not depth[name]:
            depth[name] = min(depth[effect] for cause, effect in paths if cause == name) - 1
    columns = [[name for name in order if depth[name] == level] for level in sorted(set(depth.values()))]
    height = {name: (len(column) - 1) / 2 - i for column in columns for i, name in enumerate(column)}
    for column in 3 * (columns + columns[::-1]):
        pull = {name: np.mean([height[a if b == name else b] for a, b in paths if name in (a, b)]) for name in column}
        column.sort(key=pull.__getitem__, reverse=True)
        height |= {name: (len(column) - 1) / 2 - i for i, name in enumerate(column)}
    gaps = [ARROW_ROOM + (canvas.labels_width(a) + canvas.labels_width(b)) / 2 for a, b in pairwise(columns)]
    across = np.cumsum([0, *gaps])
    return {name: np.array([x, ROW * height[name]]) for x, names in zip(across, columns, strict=True) for name in names}


def _route(path: tuple[str, str], places: dict[str, Floats], side: int) -> tuple[float, Floats]:
    """Return the least bend at which an arrow clears the other variables, and points along that curve."""
    start, end = places[path[0]], places[path[1]]
    others = {name: place for name, place in places.items() if name not in path}
    sizes = np.array([[canvas.labels_width([name]) / 2 + 0.15, 0.42] for name in others]).reshape(-1, 1, 2)
    obstacles, t = np.reshape([*others.values()], (-1, 1, 2)), ALONG[:, None]
    routes = []
    for bend in side * np.array(BENDS):
        # The quadratic Bézier curve of matplotlib's "arc3".
        control = (start + end) / 2 + bend * (end - start)[::-1] * [1, -1]
        curve = (1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end
        routes.append((min(1.0, (np.abs(curve - obstacles) / sizes).max(axis=2).min(initial=1)), bend, curve))
    return max(routes, key=lambda route: route[0])[1:]


def _clearest(curve: Floats, taken: list[Floats], other_curves: list[Floats]) -> Floats:
    """Return the point near the middle of a curve where a label covers least."""
    candidates = curve[11:-11, None]

    def room(points: Floats) -> Floats:
        return (np.abs(candidates - points) / LABEL_SIZE).max(axis=2).min(axis=1, initial=1.1)

    lines = np.vstack([np.zeros((0, 2)), *other_curves])
    score = 3 * room(np.array(taken)) + room(lines).clip(max=0.6) - 0.2 * np.abs(ALONG[11:-11] - 0.5)
    return candidates[score.argmax(), 0]


def _arrow(ax: "Axes", curve: Floats, bend: float, boxes: list[Any], style: dict[str, Any]) -> None:
    """Draw an arrow. The head is drawn separately, so that it stays whole when the line is dashed."""
    from matplotlib.patches import FancyArrowPatch

    shape: dict[str, Any] = {"connectionstyle": f"arc3,rad={bend}", "patchA": boxes[0], "patchB": boxes[1], "zorder": 5}
    line = FancyArrowPatch(
        curve[0], curve[-1], arrowstyle="-", shrinkB=8, capstyle="butt", gid="path", **shape, **style
    )
    size = 13 + 2.5 * style["linewidth"]
    head = FancyArrowPatch(
        curve[0], curve[-1], arrowstyle="-|>", mutation_scale=size, color=style["color"], lw=0, **shape
    )
    ax.add_patch(line)
    ax.add_patch(head)


def _label(ax: "Axes", place: Floats, estimate: float, lower: float, upper: float) -> None:
    decimals = int(max(2, 1 - np.floor(np.log10(max(abs(lower), abs(upper)) or 1))))
    text = f"{estimate:.{decimals}f}\n[{lower:.{decimals}f}, {upper:.{decimals}f}]".replace("-", "\N{MINUS SIGN}")
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0}
    ax.text(place[0], place[1], text, ha="center", va="center", fontsize=7.5, bbox=box, zorder=6, gid="effect")
