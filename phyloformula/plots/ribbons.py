"""Draws conditional effects: lines with ribbons, or points with bars, over the data."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from phyloformula.columns.frame import Frame
from phyloformula.ops import Floats
from phyloformula.plots import canvas
from phyloformula.posterior.arguments import require_flags
from phyloformula.posterior.posterior import Posterior
from phyloformula.prediction.conditional import ConditionalOptions, Curves, Effects, conditional_curves
from phyloformula.prediction.conditions import GRID_CURE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

EXPOSURES = ("trials", "rate")
MOST_IN_A_ROW = 6  # categories
DATA = "#666666"
CENSORED: dict[str, Any] = {"marker": "x", "linewidths": 0.8}


class Panel(NamedTuple):
    """One condition, and one category if the response has any. Colours stand for the second variable."""

    curves: Curves
    condition: int
    category: int

    def series(self, array: Floats) -> Floats:
        """Turn (conditions, second values, first values, categories, ...) into (colours, first values, ...)."""
        return array[self.condition, :, :, self.category]

    @property
    def labels(self) -> list[str]:
        curves = self.curves
        return [curves.covariates[curves.effect[1]].text(v) for v in curves.values[1]] if len(curves.effect) > 1 else []

    @property
    def title(self) -> str:
        curves, response = self.curves, self.curves.covariates.response
        category = f"{canvas.response_text(response)} = {curves.categories[self.category]}" if curves.categories else ""
        return ", ".join(filter(None, [category, curves.conditions[self.condition].label]))

    def offsets(self) -> Floats:
        """Return how far each colour stands from its category on the x axis."""
        count = len(self.labels) or 1
        return (np.arange(count) - (count - 1) / 2) * 0.7 / count


def _panels(curves: Curves) -> Iterator[Panel]:
    for condition in range(len(curves.conditions)):
        for category in range(len(curves.categories) or 1):
            yield Panel(curves, condition, category)


def _draw_curves(ax: "Axes", panel: Panel, spaghetti: bool) -> None:
    curves = panel.curves
    column, series = curves.covariates[curves.effect[0]], panel.series(curves.numbers)
    x, draws = column.positions(curves.values[0]), panel.series(np.moveaxis(curves.draws, 0, -1))
    order = np.argsort(x)
    for number, colour in enumerate(canvas.colours(len(series))):
        estimate, _, lower, upper = series[number][order].T
        if column.levels is not None:
            places = x[order] + panel.offsets()[number]
            canvas.lines(
                ax, places[:, None], np.c_[lower, upper], color=colour, linewidth=1.6, zorder=3, gid="interval"
            )
            ax.plot(
                places, estimate, "o", color=colour, markersize=6, markeredgecolor="white", zorder=4, gid="estimate"
            )
            continue
        ax.plot(x[order], estimate, color=colour, linewidth=1.6, zorder=4, gid="estimate")
        if spaghetti:
            places, alpha = ax.convert_xunits(x[order]), np.clip(12 / draws.shape[-1], 0.02, 0.5)
            canvas.lines(ax, places, draws[number][order].T, color=colour, linewidth=0.6, alpha=alpha, gid="draws")
        else:
            ax.fill_between(x[order], lower, upper, color=colour, alpha=0.22, linewidth=0, zorder=2, gid="interval")
    if column.levels is not None:
        canvas.label_categories(ax, column.levels)


def _observed(panel: Panel) -> Floats:
    """Return the response as it would be with the panel's number of trials or exposure: (rows, categories or 1)."""
    curves, covariates = panel.curves, panel.curves.covariates
    y = covariates.y.reshape(len(covariates.table), -1)
    row = curves.grid.iloc[[panel.condition * len(curves.grid) // len(curves.conditions)]]
    for addition in covariates.response.additions:
        if addition.name in EXPOSURES and not set(covariates.names(addition.variables)) & set(curves.effect):
            held = addition.read(Frame.whole(row, dict(covariates.frame.scope.memory)), None)[addition.name]
            own = np.asarray(covariates.addition_data(addition.name))
            y = y * (held / np.where(own > 0, own, np.nan))[:, None]
    return y


def _second_codes(curves: Curves) -> np.ndarray:
    """Return which value of the second variable each row has; -1 for none."""
    if len(curves.effect) < 2:
        return np.zeros(len(curves.covariates.table), int)
    column = curves.covariates[curves.effect[1]]
    shown, own = column.positions(curves.values[1]), column.positions(column.values)
    codes = pd.Index(shown).get_indexer(own)
    return codes if column.levels is not None or (codes >= 0).all() else np.full(len(own), -1)


def _draw_points(ax: "Axes", panel: Panel) -> None:
    curves, covariates = panel.curves, panel.curves.covariates
    column, y, codes = covariates[curves.effect[0]], _observed(panel), _second_codes(curves)
    is_shown = curves.conditions[panel.condition].rows
    x, offsets = column.positions(column.values), np.append(panel.offsets(), 0)
    palette = [*canvas.colours(len(panel.labels)), DATA] if panel.labels else [DATA] * 2
    censoring = covariates.addition_data("cens")
    is_censored = np.zeros(len(x), bool) if censoring is None else censoring != 0
    style: dict[str, Any] = canvas.dot_style(int(is_shown.sum())) | {"zorder": 1.5, "gid": "data"}
    if column.levels is not None:
        style["alpha"] /= 2  # or the data would hide the estimates among them
        x = x + offsets[codes] + canvas.jitter(len(x), 0.4 / (len(offsets) - 1))
    for number in np.unique(codes[is_shown]):
        for rows, marker in ((~is_censored, {}), (is_censored, CENSORED)):
            if (rows := rows & is_shown & (codes == number)).any():
                ax.scatter(x[rows], y[rows, panel.category], color=palette[number], **(style | marker))


def _y_label(curves: Curves, method: str, options: ConditionalOptions) -> str:
    response, parameter = curves.covariates.response, options.get("dpar") or options.get("nlpar")
    name = canvas.response_text(response)
    if parameter:
        name = f"{parameter} of {name}" if response.name else parameter
    if method == "posterior_linpred":
        return f"{name} (linear predictor)"
    if response.family.outcome_labels and not parameter:
        return f"Probability of {name} = {response.family.outcome_labels[1]}"
    return "Probability" if response.family.kind == "category" and not parameter else name


def _use_log_axis(ax: "Axes") -> None:
    """Label a log axis with a few plain numbers. matplotlib's own labels overlap on a span of a decade or two."""
    from matplotlib.ticker import LogLocator, NullFormatter

    low, high = ax.dataLim.intervalx
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=9) if high < 300 * low else LogLocator(numticks=6))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())


def _share_axes(axes: list["Axes"], columns: int) -> None:
    """Give the panels of one effect the same scales, and label only the outer ones."""
    for name in "xy":
        limits = np.array([getattr(panel, f"get_{name}lim")() for panel in axes])
        for panel in axes:
            panel.set(**{f"{name}lim": (limits.min(), limits.max())})
    for number, panel in enumerate(axes):
        if number % columns:
            panel.set_ylabel("")
            panel.tick_params(labelleft=False)
        if number + columns < len(axes):
            panel.set_xlabel("")
            panel.tick_params(labelbottom=False)


def _lay_out(counts: list[int], categories: int, ax: Any) -> tuple["Figure", list[list["Axes"]], int]:
    """Return the axes of each effect. One that has several panels starts a new row."""
    columns = canvas.grid_columns(max(counts) if max(counts) > 1 else len(counts))
    columns = categories if 1 < categories <= MOST_IN_A_ROW else columns
    slots = counts if ax is not None or max(counts) == 1 else [count + -count % columns for count in counts]
    size = (3.7, 2.8) if max(counts) == 1 else (2.9, 2.5)
    figure, axes = canvas.panels(sum(slots) - slots[-1] + counts[-1], ax, GRID_CURE, size, columns)
    starts = np.cumsum([0, *slots])
    for start, count, slot in zip(starts, counts, slots, strict=False):
        for spare in axes[start + count : start + slot]:
            spare.remove()
    return figure, [axes[start : start + count] for start, count in zip(starts, counts, strict=False)], columns


def conditional_effects(
    fit: Posterior,
    effects: Effects = None,
    method: str = "posterior_epred",
    *,
    points: bool = True,
    spaghetti: bool = False,
    ax: Any = None,
    **options: Unpack[ConditionalOptions],
) -> "Figure":
    """Draw the prediction along each predictor, with the others at their means or reference levels.

    Parameters
    ----------
    effects, method, options
        As in `conditional_table`, which returns the numbers. `by`, `conditions` and the categories of a response
        give a panel each.
    points
        Whether to show the data, where they are on the scale of the prediction.
    spaghetti
        Draw a line for each of 100 draws, or of `ndraws`, in place of the ribbon.
    ax
        A matplotlib Axes to draw in, or one for each panel.
    """
    require_flags(points=points, spaghetti=spaghetti)
    groups = [list(_panels(curves)) for curves in conditional_curves(fit, effects, method, options)]
    figure, axes, columns = _lay_out([len(group) for group in groups], len(groups[0][0].curves.categories), ax)
    is_response = method != "posterior_linpred" and not options.get("dpar") and not options.get("nlpar")
    for panels, own in zip(groups, axes, strict=True):
        curves = panels[0].curves
        for panel, panel_ax in zip(panels, own, strict=True):
            _draw_curves(panel_ax, panel, spaghetti)
            if points and is_response and curves.covariates.response.family.kind != "category":
                _draw_points(panel_ax, panel)
            if options.get("log") and curves.covariates[curves.effect[0]].levels is None:
                _use_log_axis(panel_ax)
            canvas.caption(panel_ax, curves.effect[0], _y_label(curves, method, options), panel.title)
        if ax is None:
            _share_axes(own, columns)
        if labels := panels[0].labels:
            entries = dict(zip(labels, canvas.colours(len(labels)), strict=True))
            canvas.legend(own[min(len(own), columns) - 1], entries, curves.effect[1])
    return figure
