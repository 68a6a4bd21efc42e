"""Heat maps of the correlations among responses: along the tree beside those of the residuals."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phyloformula.ops import Floats
from phyloformula.plots.canvas import AS_TYPED, INK, caption, panels
from phyloformula.posterior.arguments import as_names, require_choice, require_flags
from phyloformula.posterior.estimates import Estimator
from phyloformula.posterior.posterior import Posterior
from phyloformula.summaries.correlations import correlation_matrices

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_NUMBERED = 12  # responses whose correlations are written in their cells
MOST_LABELS = 100


def plot_correlations(
    fit: Posterior,
    group: str | Sequence[str] | None = None,
    *,
    prob: float = 0.95,
    cluster: bool | None = None,
    ax: Any = None,
) -> "Figure":
    """Draw each matrix of `correlations` as a heat map.

    Below the diagonal are all the posterior means. Above it are only those whose interval excludes zero.

    Parameters
    ----------
    group
        One or several groups' names, or `"residual"`; by default all.
    prob
        The probability of the central interval.
    cluster
        Whether to put side by side the responses that the first matrix correlates. By default, if there are over 12.
    """
    matrices, estimator = correlation_matrices(fit.design), Estimator.central(prob)
    names = list(matrices) if group is None else as_names("group", group)
    for name in names:
        require_choice("group", name, matrices)
    size = max(len(matrices[name].labels) for name in names)
    cluster = size > MOST_NUMBERED if cluster is None else cluster
    require_flags(cluster=cluster)
    side = float(np.clip(1.6 + 0.36 * min(size, MOST_NUMBERED) + 0.03 * size, 3, 9))
    figure, axes = panels(
        len(names), ax, "Choose some with group=.", (side, side) if len(names) > 1 else (side * 0.85, side * 0.75)
    )
    ranks: dict[str, int] = {}
    for own, name in zip(axes, names, strict=True):
        labels, (mean, _, lower, upper) = matrices[name].labels, matrices[name].summarise(fit, estimator).values()
        for place in _clustered(mean) if cluster else range(len(labels)):
            ranks.setdefault(labels[place], len(ranks))
        order = np.argsort([ranks[label] for label in labels])
        mean, is_clear = mean[np.ix_(order, order)], (lower * upper > 0)[np.ix_(order, order)]
        is_shown = np.tri(len(order), k=-1, dtype=bool) | np.triu(is_clear, 1)
        image = _heat_map(own, np.where(is_shown, mean, np.nan), [labels[place] for place in order])
        caption(own, x=f"Above the diagonal: only where\nthe {100 * prob:g}% interval excludes 0", title=name)
    bar = figure.colorbar(image, ax=axes, shrink=0.6, ticks=[-1, -0.5, 0, 0.5, 1])
    bar.set_label("Correlation", fontsize=9)
    bar.ax.tick_params(labelsize=8)
    return figure


def _clustered(correlations: Floats) -> list[int]:
    from scipy.cluster import hierarchy

    distances = 1 - correlations[np.triu_indices(len(correlations), 1)]
    return hierarchy.leaves_list(hierarchy.linkage(distances, "average", optimal_ordering=True)).tolist()


def _heat_map(ax: "Axes", cells: Floats, labels: list[str]) -> Any:
    size = len(labels)
    image = ax.imshow(cells, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    ax.plot([-0.5, size - 0.5], [-0.5, size - 0.5], color="#BBBBBB", linewidth=0.6)
    places = range(0, size, math.ceil(size / MOST_LABELS))
    shown, text = [labels[place] for place in places], {"fontsize": min(8, 450 / len(places)), **AS_TYPED}
    ax.set_xticks(places, shown, rotation=90, **text)
    ax.set_yticks(places, shown, **text)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if size > MOST_NUMBERED:
        return image
    for row, column in np.argwhere(np.isfinite(cells)):
        value = cells[row, column]
        colour = "white" if abs(value) > 0.6 else INK
        ax.text(column, row, f"{value:z.2f}".replace("-", "−"), ha="center", va="center", fontsize=7, color=colour)
    return image
