"""Estimates and contrasts side by side: each one's density over its intervals."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats
from phyloformula.plots import canvas
from phyloformula.plots.densities import curve
from phyloformula.plots.intervals import Intervals, describe, draw_intervals, mark_reference
from phyloformula.plots.parameters import Names, chosen_parameters
from phyloformula.posterior.arguments import require_flags
from phyloformula.posterior.posterior import Posterior
from phyloformula.prediction.marginal_means import Terms, contrasts
from phyloformula.rlang.values import label
from phyloformula.summaries.variables import COUNTERS, Catalogue

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_DENSITIES = 30
HEIGHT = 0.75  # of a density, in rows


def _draw_densities(ax: "Axes", draws: Floats) -> None:
    """Draw each column's density at the same height, so that a narrow one does not flatten the rest."""
    for row, own in enumerate(draws.T):
        if np.isfinite(own).any() and np.nanmax(own) > np.nanmin(own):
            grid, height = curve(own)
            ax.fill_between(grid, row, row - HEIGHT * height / height.max(), color=canvas.PALE, lw=0, gid="density")
    ax.set_ylim(draws.shape[1] - 0.6, -HEIGHT - 0.15)


def _row_name(key: Any, names: list[Any]) -> str:
    """Label a row. A number or a logical value is shown with the name of its variable."""
    values = key if isinstance(key, tuple) else (key,)
    return ", ".join(
        label(value) if name is None or (isinstance(value, str) and not value.isdigit()) else f"{name} = {label(value)}"
        for name, value in zip(names, values, strict=True)
    )


def plot_draws(
    draws: pd.DataFrame,
    *,
    reference: float | None = 0,
    prob: float = 0.95,
    hdi: bool = False,
    robust: bool = False,
    density: bool = True,
    ax: Any = None,
) -> "Figure":
    """Draw each column's density, over its estimate, its 50% interval and one that holds `prob`.

    Parameters
    ----------
    draws
        What any summary gives with `summary=False`, such as `fit.marginal_means("diet", summary=False)`.
    reference
        Where to draw a line, if it lies among the intervals or near them.
    prob, hdi, robust
        As in `Fit.summary`.
    density
        False leaves only the intervals, as do more than 30 rows.
    ax
        A matplotlib Axes to draw in.
    """
    require_flags(density=density)
    is_table = isinstance(draws, pd.DataFrame) and not draws.empty and "Est.Error" not in draws.columns.to_flat_index()
    if not is_table or not all(map(pd.api.types.is_numeric_dtype, draws.dtypes)):
        raise PhyloformulaError("`draws` must be a data frame with a row for each draw. Ask with summary=False.")
    if not (reference is None or isinstance(reference, int | float)):
        raise PhyloformulaError(f"`reference` must be a number or None, not {reference!r}.")
    draws = draws.loc[:, ~draws.columns.to_flat_index().isin(COUNTERS)]
    names, values = [_row_name(key, list(draws.columns.names)) for key in draws.columns], draws.to_numpy(float)
    intervals, has_densities = Intervals.of(values, prob, robust, hdi), density and len(names) <= MOST_DENSITIES
    figure, (panel,) = canvas.panels(1, ax, "")
    if ax is None:
        height = 1.1 + 0.4 * len(names) if has_densities else canvas.rows_height(len(names))
        figure.set_size_inches(4 + canvas.labels_width(names), height)
    draw_intervals(panel, intervals)
    canvas.label_rows(panel, names)
    if has_densities:
        _draw_densities(panel, values)
    low, high = np.nanmin(intervals.outer), np.nanmax(intervals.outer)
    if reference is not None and low - (high - low) / 2 < reference < high + (high - low) / 2:
        mark_reference(panel, reference)
    canvas.caption(panel, x=describe(prob, robust, hdi))
    return figure


def plot_estimates(
    fit: Posterior,
    variable: Names = None,
    regex: bool = False,
    *,
    prob: float = 0.95,
    hdi: bool = False,
    robust: bool = False,
    density: bool = True,
    ax: Any = None,
) -> "Figure":
    """Draw parameters side by side, each as a density over its intervals. See `summary` and `plot_draws`."""
    names = chosen_parameters(fit, variable, regex)
    draws = pd.DataFrame(Catalogue(fit).draws(names), columns=names)
    return plot_draws(draws, prob=prob, hdi=hdi, robust=robust, density=density, ax=ax)


def plot_contrasts(
    fit: Posterior,
    terms: Terms,
    by: Terms = None,
    at: Any = None,
    *,
    prob: float = 0.95,
    hdi: bool = False,
    robust: bool = False,
    density: bool = True,
    ax: Any = None,
    **options: Any,
) -> "Figure":
    """Draw `contrasts`, whose arguments it takes, each as a density over its intervals. See `plot_draws`."""
    options["summary"] = False
    draws, is_ratio = contrasts(fit, terms, by, at, **options), options.get("ratio", False)
    return plot_draws(draws, reference=float(is_ratio), prob=prob, hdi=hdi, robust=robust, density=density, ax=ax)
