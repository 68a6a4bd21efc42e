"""Pictures of group effects: forests, shrinkage, and coefficients against a group-level predictor."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phyloformula.errors import PhyloformulaError
from phyloformula.inference.settings import whole_number
from phyloformula.ops import Floats
from phyloformula.plots import canvas
from phyloformula.plots.intervals import Intervals, describe, draw_intervals, mark_reference
from phyloformula.plots.level_regression import level_regression
from phyloformula.plots.unpooled import naming_of, unpooled_effects
from phyloformula.posterior.arguments import chosen, require_flags
from phyloformula.posterior.estimates import Estimator
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import select_draws
from phyloformula.summaries.group_effects import Coefficient, coefficient_draws, group_coefficients
from phyloformula.summaries.summary import coefficient_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Names = str | Sequence[str] | None

CURE = "Choose with `group` and `coef`."
UNPOOLED_DRAWS = 400


def _by_group(fit: Posterior, group: Names, coef: Names, total: bool) -> list[list[Coefficient]]:
    if fit.design.blocks:
        chosen("group", group, [block.name for block in fit.design.blocks])
    varying = [coefficient for coefficient in group_coefficients(fit, group, total) if coefficient.block is not None]
    labels = chosen("coef", coef, [coefficient.label for coefficient in varying])
    found: dict[str, list[Coefficient]] = {}
    for label in labels:
        for coefficient in varying:
            if coefficient.label == label:
                found.setdefault(coefficient.group, []).append(coefficient)
    if not found:
        raise PhyloformulaError("`group` or `coef` is empty. Name at least one, or leave it out.")
    return list(found.values())


def _require_one_membership(coefficients: list[Coefficient], what: str) -> None:
    if any(coefficient.block and len(coefficient.block.spec.members) > 1 for coefficient in coefficients):
        raise PhyloformulaError(f"{what} needs each row in one level, but {coefficients[0].group} has several.")


def _forests(groups: list[list[Coefficient]], top: int | None, ax: Any) -> tuple["Figure", list[list["Axes"]]]:
    """Return a row of panels for each group, as high as its levels need."""
    counts = [len(group) for group in groups]
    if ax is not None:
        figure, axes = canvas.own_axes(ax, sum(counts), CURE)
        return figure, [axes[stop - count : stop] for stop, count in zip(np.cumsum(counts), counts, strict=True)]
    canvas.require_few(sum(counts), CURE)
    heights = [canvas.rows_height(len(group[0].levels[:top])) for group in groups]
    labels = max(canvas.labels_width(group[0].levels) for group in groups)
    figure = canvas.new_figure(labels + 1 + 2.9 * max(counts), sum(heights))
    grid = figure.add_gridspec(len(groups), max(counts), height_ratios=heights)
    return figure, [[canvas.tidy(figure.add_subplot(grid[i, j])) for j in range(n)] for i, n in enumerate(counts)]


def _centre(coefficient: Coefficient) -> float:
    return 0.0 if coefficient.shift is None else float(coefficient.shift.mean())


def _order(estimates: Floats, centre: float, top: int | None) -> np.ndarray:
    kept = np.argsort(-np.abs(estimates - centre), kind="stable")[:top]
    return kept[np.argsort(-estimates[kept], kind="stable")]


def _draw_forest(
    axes: list["Axes"], coefficients: list[Coefficient], intervals: list[Intervals], order: np.ndarray, note: str
) -> None:
    levels = [coefficients[0].levels[place] for place in order]
    for ax, coefficient, own in zip(axes, coefficients, intervals, strict=True):
        draw_intervals(ax, own.take(order))
        mark_reference(ax, _centre(coefficient))
        ax.set_yticks([])
        canvas.span_rows(ax, len(order))
        canvas.caption(ax, x=note, title=coefficient.label)
    canvas.label_rows(axes[0], levels)
    named = len(axes[0].get_yticks())
    some = ""
    if len(levels) < len(coefficients[0].levels):
        some = f" ({len(levels):,} of {len(coefficients[0].levels):,})"
    elif named < len(levels):
        some = f" ({named} of {len(levels):,} named)"
    canvas.caption(axes[0], y=coefficients[0].group + some)


def _draw_against(ax: "Axes", fit: Posterior, coefficient: Coefficient, name: str, prob: float, robust: bool) -> None:
    found = level_regression(fit, coefficient, name)
    estimate, _, lower, upper = Estimator.central(prob, robust).numbers(found.line).T
    if found.column.levels is None:
        ax.plot(found.grid, estimate, color=canvas.ORANGE, linewidth=1.6, zorder=4, gid="line")
        ax.fill_between(found.grid, lower, upper, color=canvas.ORANGE, alpha=0.2, linewidth=0)
        places = np.asarray(ax.convert_xunits(found.places), float)
    else:
        canvas.lines(
            ax, found.grid[:, None] + [-0.4, 0.4], estimate[:, None], color=canvas.ORANGE, zorder=4, gid="line"
        )
        ax.bar(found.grid, upper - lower, 0.8, lower, color=canvas.ORANGE, alpha=0.2)
        ax.use_sticky_edges = False
        places = found.places + canvas.jitter(len(found.places), 0.6)
        canvas.label_categories(ax, found.column.levels)
    draw_intervals(ax, Intervals.of(found.coefficients, prob, robust), places, upright=True)
    line = "Line: the model's regression" if found.is_modelled else "Line: least squares, not in the model"
    canvas.caption(ax, name, f"{coefficient.label} of each {coefficient.group}", line)


def plot_effects(
    fit: Posterior,
    group: Names = None,
    coef: Names = None,
    *,
    total: bool = False,
    top: int | None = None,
    against: str | None = None,
    prob: float = 0.95,
    robust: bool = False,
    ax: Any = None,
) -> "Figure":
    """Draw each level's effects with intervals, sorted by the first coefficient.

    Parameters
    ----------
    group, coef
        Which groups and coefficients, as `ranef` labels them; by default all.
    total
        Draw `coef()` in place of `ranef()`.
    top
        Keep this many levels: those whose first effect is farthest from 0.
    against
        A column that is constant within levels. Each level's whole coefficient, with what group-level predictors
        add, is drawn against it, with the regression line.
    prob, robust
        As in `summary`.
    ax
        A matplotlib Axes to draw in, or one for each panel.
    """
    require_flags(total=total)
    groups = _by_group(fit, group, coef, total and against is None)
    if against is not None:
        if top is not None:
            raise PhyloformulaError("`against` draws every level. Leave out `top`.")
        coefficients = [coefficient for own in groups for coefficient in own]
        _require_one_membership(coefficients, "`against`")
        figure, axes = canvas.panels(len(coefficients), ax, CURE)
        for panel, coefficient in zip(axes, coefficients, strict=True):
            _draw_against(panel, fit, coefficient, against, prob, robust)
        return figure
    top = None if top is None else whole_number("top", top, 1)
    figure, rows = _forests(groups, top, ax)
    for axes, coefficients in zip(rows, groups, strict=True):
        intervals = [Intervals.of(draws, prob, robust) for draws in coefficient_draws(fit, coefficients)]
        order = _order(intervals[0].estimate, _centre(coefficients[0]), top)
        _draw_forest(axes, coefficients, intervals, order, describe(prob, robust))
    return figure


def _unpooled(fit: Posterior, coefficients: list[Coefficient], scales: Floats) -> Floats:
    """Return (levels, coefficients). Those of one predictor are estimated together."""
    found = np.zeros((len(coefficients[0].levels), len(coefficients)))
    selection = select_draws(fit, min(UNPOOLED_DRAWS, fit.sampled.count))
    for naming in dict.fromkeys(map(naming_of, coefficients)):
        own = [i for i, coefficient in enumerate(coefficients) if naming_of(coefficient) == naming]
        for part, draws, _ in selection.by_part(fit):
            effects = unpooled_effects(part, draws, [coefficients[i] for i in own], scales[own])
            found[:, own] += effects * len(draws) / len(selection.draws)
    shifts = [
        0 if coefficient.shift is None else coefficient.shift[selection.draws].mean() for coefficient in coefficients
    ]
    return found + shifts


def _draw_unpooled(ax: "Axes", unpooled: Floats, pooled: Floats) -> dict[str, Any]:
    rows, is_finite = np.arange(len(pooled)), np.isfinite(unpooled)
    size, is_crowded = np.clip(1200 / len(rows), 1, 24), len(rows) > canvas.MOST_LABELS
    style: dict[str, Any] = {"s": size, "zorder": 2.8, "rasterized": len(rows) > canvas.MANY_MARKS}
    if not is_crowded:
        ends = np.c_[unpooled, pooled][is_finite]
        canvas.lines(ax, ends, rows[is_finite, None], color=canvas.ORANGE, linewidth=0.6, zorder=1)
    fill = canvas.ORANGE if is_crowded else "white"
    dots = ax.scatter(unpooled[is_finite], rows[is_finite], c=fill, edgecolors=canvas.ORANGE, gid="unpooled", **style)
    entries = {"Partially pooled": canvas.BLUE, "Unpooled": dots}
    for edge, value, marker in ((0.01, -np.inf, "<"), (0.99, np.inf, ">")):
        if (beyond := rows[unpooled == value]).size:
            place: dict[str, Any] = {
                "transform": ax.get_yaxis_transform(),
                "marker": marker,
                "color": canvas.ORANGE,
                "gid": "infinite",
            }
            entries[f"Unpooled: {value:+}"] = ax.scatter(np.full(len(beyond), edge), beyond, **place, **style)
    if unknown := int(np.isnan(unpooled).sum()):
        entries[f"None unpooled for {unknown:,}"] = "none"
    return entries


def plot_shrinkage(
    fit: Posterior, group: Names = None, coef: Names = None, *, prob: float = 0.95, ax: Any = None
) -> "Figure":
    """Draw each level's coefficients beside those that its own rows alone would give.

    An unpooled estimate maximises the likelihood of the level's rows, with every other term at its posterior mean.
    In a Gaussian model with no other terms, it is the level's mean or least-squares line. The arguments are those of
    `plot_effects`.
    """
    groups, names = _by_group(fit, group, coef, False), coefficient_names(fit)
    figure, rows = _forests(groups, None, ax)
    for axes, shown in zip(rows, groups, strict=True):
        _require_one_membership(shown, "An unpooled estimate")
        effects = group_coefficients(fit, shown[0].group, False)
        every = [
            effect._replace(shift=fit.columns[names[effect.label]]) if effect.label in names else effect
            for effect in effects
        ]
        draws, labels = coefficient_draws(fit, every), [coefficient.label for coefficient in every]
        unpooled = _unpooled(fit, every, np.array([effect_draws.std(axis=0).mean() or 1 for effect_draws in draws]))
        places = [labels.index(coefficient.label) for coefficient in shown]
        intervals = [Intervals.of(draws[place], prob) for place in places]
        order = _order(intervals[0].estimate, 0, None)
        _draw_forest(axes, [every[place] for place in places], intervals, order, describe(prob))
        entries: dict[str, Any] = {}
        for panel, place, own in zip(axes, places, intervals, strict=True):
            entries |= _draw_unpooled(panel, unpooled[order, place], own.estimate[order])
            canvas.span_rows(panel, len(order))
        canvas.legend(axes[-1], entries)
    if ax is None:
        figure.set_figwidth(figure.get_figwidth() + 1.2)
    return figure
