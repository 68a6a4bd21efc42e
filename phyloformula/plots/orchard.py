"""The orchard plot of a meta-analysis (Nakagawa et al. 2021): its effects, their mean, and a new study's range."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats
from phyloformula.plots import canvas
from phyloformula.plots.intervals import mark_reference
from phyloformula.posterior.estimates import Estimator
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import generator
from phyloformula.prediction.covariates import Covariates
from phyloformula.prediction.true_effects import SIMULATED, one_meta_analysed, sampling_variances, true_effects

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_LEVELS = 40
SWARM = 0.8  # of a row's height
DENSITY_BINS = 24


def plot_orchard(
    fit: Posterior,
    by: str | None = None,
    *,
    at: Any = None,
    resp: str | None = None,
    prob: float = 0.95,
    ax: Any = None,
) -> "Figure":
    """Draw each effect size, larger if more precise, under the mean, its interval and the prediction interval.

    Parameters
    ----------
    by
        A categorical moderator, with a row for each level. The means are those of `marginal_means`.
    at, resp
        As in `prediction_interval`.
    prob
        How much both intervals hold.
    ax
        The matplotlib axes to draw in.
    """
    response, estimator, part = one_meta_analysed(fit, resp), Estimator.central(prob), fit.parts[0]
    if not isinstance(by, str | None):
        raise PhyloformulaError(f"`by` must name one moderator, not {by!r}.")
    cells, means, new = true_effects(fit, response, by, at, math.ceil(SIMULATED / fit.sampled.count), generator(0))
    if list(cells) != ([by] if by else []) or len(cells) > MOST_LEVELS:
        raise PhyloformulaError(
            f"An orchard has a row for each of up to {MOST_LEVELS} levels of one moderator, and none for groups. For "
            "others, use prediction_interval() or plot_effects()."
        )
    observed, variances = part.design.rows.observed[response.name], sampling_variances(part, response)
    is_counted, labels = observed.weights > 0, ["Overall"]
    y, variances = np.asarray(observed.y)[is_counted], variances[is_counted]
    rows = np.zeros(len(y), int)
    if by:
        column = Covariates(part, response)[by]
        if column.levels is None and column.values.nunique() > 2:
            raise PhyloformulaError(f"'{by}' is numeric, so it has no levels. conditional_effects() draws its slope.")
        rows = pd.Index(cells[by]).get_indexer(column.values)
        labels = [column.text(value) for value in cells[by]]
    rows = np.where(np.isnan(y), -1, rows)
    height = 1.1 + len(cells) * max(0.45, 1.3 / np.sqrt(len(cells)))
    figure, (ax,) = canvas.panels(1, ax, "", ((5.8 + canvas.labels_width(labels)) / 1.35, height / 1.35))
    _draw_effect_sizes(ax, y, variances, rows, len(cells))
    _draw_means(ax, estimator.numbers(means), estimator.numbers(new))
    mark_reference(ax, 0)
    canvas.label_rows(ax, labels)
    ax.spines["left"].set_visible(False)
    title = f"Mean, its {100 * prob:g}% interval (thick) and the prediction interval (thin)"
    canvas.caption(ax, canvas.response_text(response), title=title)
    return figure


def _draw_effect_sizes(ax: "Axes", y: Floats, variances: Floats, rows: np.ndarray, count: int) -> None:
    """Draw points whose area follows their precision, 1 / SE, capped so that a few do not hide the rest."""
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator

    is_shown = rows >= 0
    with np.errstate(divide="ignore"):
        precision = variances**-0.5
    cap = np.quantile(precision[np.isfinite(precision)], 0.99)
    style: dict[str, Any] = canvas.dot_style(int(is_shown.sum())) | {
        "alpha": float(np.clip(9 / np.sqrt(len(y)), 0.2, 0.5))
    }
    unit = 14 * style.pop("s") / cap
    for row, colour in enumerate(canvas.colours(count)):
        own = np.flatnonzero(rows == row)
        ax.scatter(
            y[own], row + _swarm(y[own]), unit * precision[own].clip(max=cap), color=colour, gid="effects", **style
        )
        ax.annotate(f"k = {len(own):,}", (1, row - 0.3), xycoords=("axes fraction", "data"), ha="right", fontsize=8)
    ticks = [tick for tick in MaxNLocator(4).tick_values(0, cap) if 0 < tick <= cap]
    marks: dict[str, Any] = {"linestyle": "", "marker": "o", "color": canvas.GREY, "markeredgewidth": 0}
    sizes = {f"{tick:g}": Line2D([], [], markersize=np.sqrt(unit * tick), **marks) for tick in ticks}
    canvas.legend(ax, sizes, "Precision\n(1 / SE)")


def _swarm(y: Floats) -> Floats:
    """Return offsets that spread points more widely where they are dense."""
    if len(y) < 2:
        return np.zeros(len(y))
    counts, edges = np.histogram(y, DENSITY_BINS)
    smooth = np.convolve(counts, [1, 2, 1], "same")
    density = np.interp(y, (edges[1:] + edges[:-1]) / 2, smooth / smooth.max())
    return canvas.jitter(len(y), SWARM)[np.argsort(np.argsort(y))] * np.sqrt(density)


def _draw_means(ax: "Axes", means: Floats, new: Floats) -> None:
    places = np.arange(len(means), dtype=float)
    canvas.lines(ax, new[:, 2:], places[:, None], color=canvas.INK, linewidth=1.1, zorder=3, gid="prediction")
    canvas.lines(ax, means[:, 2:], places[:, None], color=canvas.INK, linewidth=4.5, zorder=3, gid="interval")
    ax.scatter(means[:, 0], places, 30, "white", edgecolors=canvas.INK, linewidths=1.2, zorder=4, gid="estimate")
