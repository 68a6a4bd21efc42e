"""Estimates with a thick and a thin interval, one to a row."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from phyloformula.ops import Floats
from phyloformula.plots import canvas
from phyloformula.posterior.estimates import Estimator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INNER = 0.5


class Intervals(NamedTuple):
    estimate: Floats
    inner: Floats  # (rows, 2)
    outer: Floats

    @classmethod
    def of(cls, draws: Floats, prob: float, robust: bool = False, hdi: bool = False) -> "Intervals":
        if not hdi:
            return cls.from_numbers(Estimator(nested_probs(prob), robust).numbers(draws))
        outer = Estimator.central(prob, robust, hdi).numbers(draws)
        return cls(outer[:, 0], Estimator.central(min(INNER, prob), hdi=hdi).numbers(draws)[:, 2:], outer[:, 2:])

    @classmethod
    def from_numbers(cls, numbers: Floats) -> "Intervals":
        """Read a summary with the quantiles `nested_probs`."""
        return cls(numbers[:, 0], numbers[:, 2:4], numbers[:, 4:6])

    def take(self, rows: np.ndarray) -> "Intervals":
        return Intervals(*(array[rows] for array in self))


def nested_probs(prob: float) -> list[float]:
    outer = Estimator.central(prob).probs
    return [*Estimator.central(min(INNER, prob)).probs, *outer]


def describe(prob: float, robust: bool = False, hdi: bool = False) -> str:
    masses = " and ".join(f"{100 * mass:g}%" for mass in sorted({min(INNER, prob), prob}))
    plural = "s" if prob > INNER else ""
    return f"{'Median' if robust else 'Mean'}, {masses} {'HDI' if hdi else 'interval'}{plural}"


def draw_intervals(ax: "Axes", intervals: Intervals, places: Floats | None = None, upright: bool = False) -> None:
    """Draw them at `places`, by default 0, 1, ..., with marks that shrink as they get many."""
    count = len(intervals.estimate)
    places = np.arange(count, dtype=float) if places is None else places
    is_crowded = count > canvas.MOST_LABELS
    width = float(np.clip(400 / count, 0.25, 1))
    marks = (
        (intervals.outer, "outer", width, canvas.PALE if is_crowded else canvas.BLUE),
        (intervals.inner, "inner", width * (1 if is_crowded else 2.6), "#5BA3CF" if is_crowded else canvas.BLUE),
    )
    for ends, name, linewidth, colour in marks:
        x, y = (places[:, None], ends) if upright else (ends, places[:, None])
        canvas.lines(ax, x, y, color=colour, linewidth=linewidth, gid=name)
    ax.locator_params(axis="y" if upright else "x", nbins=6)
    x, y = (places, intervals.estimate) if upright else (intervals.estimate, places)
    ax.scatter(
        x,
        y,
        s=np.clip(900 / count, 0.5, 18),
        color=canvas.INK,
        linewidths=0,
        zorder=3,
        gid="estimate",
        rasterized=count > canvas.MANY_MARKS,
    )


def mark_reference(ax: "Axes", value: float) -> None:
    ax.axvline(value, color=canvas.GREY, linewidth=0.8, linestyle="--", zorder=2.5, gid="reference")
