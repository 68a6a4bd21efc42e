"""The picture of `check_residuals`: a panel for the residuals' distribution, each tree and each predictor."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from phyloformula.bound_model import FittedModel
from phyloformula.comparison.residual_checks import checks_table, run_checks
from phyloformula.comparison.residual_tests import is_numeric
from phyloformula.ops import Floats
from phyloformula.plots import canvas
from phyloformula.posterior.selection import Resp

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

QUARTILES = (0.25, 0.5, 0.75)
KOLMOGOROV_95 = 1.358
ROWS_A_BIN, MOST_BINS = 25, 20


def plot_residuals(
    fit: FittedModel,
    *,
    predictors: str | Sequence[str] | None = None,
    tree: Any = None,
    group: str | None = None,
    resp: Resp = None,
    ndraws: int = 1000,
    seed: Any = 0,
    ax: Any = None,
) -> "Figure":
    """Draw the residuals of `check_residuals`, whose arguments it takes, with each failed check in orange.

    Under a true model the first panel's line stays inside its band, and in the others the quartiles of the residuals
    follow the three dashed lines.
    """
    checked = run_checks(fit, predictors, tree, group, resp, ndraws, seed)
    table, count = (
        checks_table(checked),
        sum(1 + len(result.tips) + len(result.predictors) for result in checked.values()),
    )
    figure, axes = canvas.panels(count, ax, "Choose fewer with resp= or predictors=.")
    panels = iter(axes)
    for label, result in checked.items():
        own, quantiles, name = table.loc[label], result.residuals.quantiles, f"Quantile residual of {label}"
        _distribution(panel := next(panels), quantiles)
        _describe(panel, "Uniform quantile", name, own.filter(["uniformity", "dispersion", "zeros"], axis=0))
        for check, tips in result.tips.items():
            _along(panel := next(panels), pd.Series(tips).rank(method="dense").to_numpy(), quantiles)
            _describe(panel, "Tips, in the order of the tree", name, own.loc[[check]])
        for predictor, values in result.predictors.items():
            is_known, panel = values.notna().to_numpy(), next(panels)
            if is_numeric(values):
                _along(panel, values[is_known].to_numpy(float), quantiles[is_known])
            else:
                _by_level(panel, values[is_known], quantiles[is_known])
            _describe(panel, predictor, name, own.loc[[f"trend: {predictor}", f"spread: {predictor}"]])
    return figure


def _describe(ax: "Axes", x: str, y: str, checks: pd.DataFrame) -> None:
    canvas.caption(ax, x, y)
    ax.set_ylim(-0.02, 1.02)
    for line, (name, row) in enumerate(checks.iloc[::-1].iterrows()):
        text = f"{str(name).partition(':')[0]}: p {'< 0.001' if row['p'] < 0.001 else f'= {row["p"]:.2g}'}"
        style: dict[str, Any] = {"color": canvas.INK} if row["ok"] else {"color": canvas.ORANGE, "fontweight": "bold"}
        ax.annotate(
            text, (0, 1), (0, 4 + 10 * line), "axes fraction", "offset points", fontsize=8, gid="check", **style
        )


def _distribution(ax: "Axes", quantiles: Floats) -> None:
    margin, ends = KOLMOGOROV_95 / np.sqrt(len(quantiles)), np.array([0.0, 1.0])
    ax.fill_between(ends, ends - margin, ends + margin, color=canvas.PALE, alpha=0.45, linewidth=0)
    ax.plot(ends, ends, color=canvas.GREY, linewidth=0.8, linestyle="--")
    shown = canvas.spread(len(quantiles), canvas.MANY_MARKS)
    ax.plot((shown + 0.5) / len(quantiles), np.sort(quantiles)[shown], color=canvas.BLUE, linewidth=1.6)
    ax.set_xlim(0, 1)


def _points(ax: "Axes", x: Floats, quantiles: Floats) -> None:
    ax.scatter(x, quantiles, color=canvas.GREY, gid="residuals", **canvas.dot_style(len(x)))
    for level in QUARTILES:
        ax.axhline(level, color=canvas.INK, linewidth=0.6, linestyle="--")


def _along(ax: "Axes", x: Floats, quantiles: Floats) -> None:
    _points(ax, x, quantiles)
    bins = np.array_split(np.argsort(x, kind="stable"), np.clip(round(np.sqrt(len(x) / ROWS_A_BIN) * 2), 2, MOST_BINS))
    heights = np.array([np.quantile(quantiles[rows], QUARTILES) for rows in bins]).T
    canvas.lines(ax, [np.median(x[rows]) for rows in bins], heights, color=canvas.BLUE, linewidths=[1, 2, 1])


def _by_level(ax: "Axes", values: pd.Series, quantiles: Floats) -> None:
    levels = pd.Categorical(values).remove_unused_categories()
    _points(ax, levels.codes + canvas.jitter(len(values), 0.5), quantiles)
    heights = pd.Series(quantiles).groupby(levels.codes).quantile(np.array(QUARTILES)).to_numpy()
    places = np.repeat(np.arange(len(levels.categories)), len(QUARTILES))
    ends = places[:, None] + np.array([-0.35, 0.35])
    canvas.lines(ax, ends, heights[:, None], color=canvas.BLUE, linewidths=[1, 2, 1])
    canvas.label_categories(ax, [str(level) for level in levels.categories])
