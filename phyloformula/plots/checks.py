"""Predictive checks: the data beside data sets simulated from the model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats
from phyloformula.plots import canvas
from phyloformula.plots.densities import POINTS, bulk, density, padded
from phyloformula.plots.from_arviz import draw_distributions
from phyloformula.plots.intervals import Intervals, describe, draw_intervals
from phyloformula.posterior.arguments import probability
from phyloformula.posterior.estimates import Estimator
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import Resp, generator, response_label, response_named, select_responses
from phyloformula.prediction.posterior_draws import posterior_predict
from phyloformula.summaries.convergence import is_prior_only

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

STATISTICS: dict[str, Callable[[Floats], Any]] = {
    "mean": np.mean,
    "median": np.median,
    "sd": lambda values: np.std(values, ddof=1),
    "var": lambda values: np.var(values, ddof=1),
    "min": np.min,
    "max": np.max,
}
MOST_BARS = 60
MOST_NUMBERS = 5_000_000  # simulated by default
OBSERVED = "Observed"
SIMULATED_LINES: dict[str, Any] = {"color": canvas.PALE, "linewidth": 0.6, "alpha": 0.7, "gid": "simulated"}
OBSERVED_LINES: dict[str, Any] = {"color": canvas.INK, "linewidth": 1.6, "gid": "observed"}
IMPUTING_DRAWS = 500


@dataclass(frozen=True)
class PredictiveCheck:
    """The data and simulations of one panel."""

    response: Response
    label: str
    observed: Floats  # (data sets, rows): several only if imputations of the response differ
    simulated: Floats  # (draws, rows)
    source: str  # what the legend calls the simulations
    prob: float
    stat: Any

    @property
    def span(self) -> tuple[float, float]:
        low, high = bulk(self.simulated, 0.005)
        return min(low, self.observed.min()), max(high, self.observed.max())


def _dens_overlay(ax: "Axes", check: PredictiveCheck) -> dict[str, Any]:
    """Overlay densities. ArviZ's estimate spans each data set's extremes, so is too coarse for heavy tails."""
    support, (low, high) = check.response.family.support, padded(*check.span, 0.15)
    grid = np.linspace(max(low, support.lb), min(high, support.ub), POINTS)
    simulated, observed = (
        np.array([density(row, grid, (support.lb, support.ub)) for row in rows])
        for rows in (check.simulated, check.observed)
    )
    canvas.lines(ax, grid, simulated, **SIMULATED_LINES)
    canvas.lines(ax, grid, observed, **OBSERVED_LINES)
    # A wide prior gives some data sets so narrow that their peaks would flatten all the others.
    peaks = simulated.max(axis=1)
    top = max(observed.max(), min(peaks.max(), 1.5 * np.quantile(peaks, 0.9)))
    ax.set(xlim=(grid[0], grid[-1]), ylim=(0, 1.05 * top))
    canvas.caption(ax, check.label, "Density")
    return {OBSERVED: canvas.INK, check.source: canvas.PALE}


def _ecdf_overlay(ax: "Axes", check: PredictiveCheck) -> dict[str, Any]:
    low, high = padded(*check.span)
    for rows, style in ((check.simulated, SIMULATED_LINES), (check.observed, OBSERVED_LINES)):
        draw_distributions(ax, rows.clip(low, high), "ecdf", **style)
    ax.set_xlim(padded(*check.span, 0.04))
    canvas.caption(ax, check.label, "Cumulative share")
    return {OBSERVED: canvas.INK, check.source: canvas.PALE}


def _counts(rows: Floats, edges: Floats) -> Floats:
    return np.array([np.histogram(row[np.isfinite(row)], edges)[0] for row in rows])


def _whole_edges(low: float, high: float, most: int) -> Floats:
    width = np.ceil((np.ceil(high) - np.floor(low) + 1) / most)
    return np.floor(low) - 0.5 + width * np.arange((np.ceil(high) - np.floor(low)) // width + 2)


def _hist(ax: "Axes", check: PredictiveCheck) -> dict[str, Any]:
    bins = int(np.clip(2 * np.sqrt(check.observed.shape[1]), 6, 30))
    is_whole = _is_discrete(check.response)
    edges = _whole_edges(*check.span, 30) if is_whole else np.linspace(*padded(*check.span, 0.001), bins + 1)
    ax.stairs(_counts(check.observed, edges).mean(axis=0), edges, fill=True, color="#C8C8C8", gid="observed")
    middles, counts = (edges[:-1] + edges[1:]) / 2, _counts(check.simulated, edges)
    canvas.lines(ax, middles, counts, color=canvas.BLUE, linewidth=0.8, alpha=0.6, gid="simulated")
    canvas.caption(ax, check.label, "Count")
    return {OBSERVED: "#C8C8C8", check.source: canvas.BLUE}


def _bars(ax: "Axes", check: PredictiveCheck) -> dict[str, Any]:
    family = check.response.family
    if family.kind == "category":
        edges = family.first_code - 0.5 + np.arange(len(family.categories) + 1)
    else:
        low, high = (0, 1) if family.kind == "binary" else check.span
        edges = _whole_edges(low, high, MOST_BARS)
    width = edges[1] - edges[0]
    places = np.arange(len(edges) - 1) if family.kind == "category" else edges[:-1] + width / 2
    bars = ax.bar(places, _counts(check.observed, edges).mean(axis=0), 0.85 * width, color=canvas.PALE, gid="observed")
    expected, _, *ends = Estimator.central(check.prob).numbers(_counts(check.simulated, edges)).T
    canvas.lines(ax, places[:, None], np.transpose(ends), color=canvas.INK, linewidth=1, gid="interval")
    dots = ax.scatter(places, expected, s=np.clip(300 / len(places), 5, 20), color=canvas.INK, zorder=3, gid="expected")
    if family.kind in ("category", "binary"):
        canvas.label_categories(ax, family.categories or family.outcome_labels)
    else:
        ax.locator_params(axis="x", integer=True)
    canvas.caption(ax, check.label, "Count" if width == 1 else f"Count in bins of {width:g}")
    return {OBSERVED: bars[0], f"{check.source}:\nmean and {100 * check.prob:g}%": dots}


def _rootogram(ax: "Axes", check: PredictiveCheck) -> dict[str, Any]:
    entries, top = _bars(ax, check), ax.get_ylim()[1]
    ax.set_yscale("function", functions=(lambda y: np.sign(y) * np.sqrt(np.abs(y)), lambda y: y * np.abs(y)))
    step = np.ceil(np.sqrt(top) / 6)
    ax.set_yticks(np.arange(0, np.sqrt(top), step) ** 2)
    ax.set_ylim(0, top)
    canvas.caption(ax, y=f"{ax.get_ylabel()} (square-root scale)")
    return entries


def _scatter_avg(ax: "Axes", check: PredictiveCheck) -> dict[str, Any]:
    average, observed = check.simulated.mean(axis=0), check.observed.mean(axis=0)
    ax.scatter(average, observed, color=canvas.BLUE, gid="observed", **canvas.dot_style(len(average)))
    ax.axline((observed.mean(),) * 2, slope=1, color=canvas.GREY, linewidth=0.8, linestyle="--")
    canvas.caption(ax, f"{check.source} mean", check.label)
    return {}


def _stat(ax: "Axes", check: PredictiveCheck) -> dict[str, Any]:
    statistic = check.stat if callable(check.stat) else STATISTICS[check.stat]
    if np.ndim(first := statistic(check.observed[0])) or not np.isreal(first):
        raise PhyloformulaError("The function in `stat` must turn an array into one number, as np.median does.")
    simulated, observed = (np.array([float(statistic(r)) for r in rows]) for rows in (check.simulated, check.observed))
    low, high = bulk(simulated)
    ax.hist(simulated[np.isfinite(simulated)], bins=30, range=(low, high), color=canvas.PALE, gid="simulated")
    for value in observed:
        ax.axvline(value, color=canvas.INK, linewidth=1.6, gid="observed")
    name = getattr(check.stat, "__name__", str(check.stat)).replace("<lambda>", "statistic")
    canvas.caption(ax, f"{name} of {check.label}", "Simulated data sets")
    return {OBSERVED: canvas.INK, check.source: canvas.PALE}


def _intervals(ax: "Axes", check: PredictiveCheck) -> dict[str, Any]:
    intervals = Intervals.of(check.simulated, check.prob, robust=True)
    order, count = np.argsort(intervals.estimate, kind="stable"), len(intervals.estimate)
    places = np.arange(1.0, count + 1)
    style: dict[str, Any] = canvas.dot_style(count) | {"alpha": 0.9}
    draw_intervals(ax, intervals.take(order), places, upright=True)
    dots = ax.scatter(
        places, check.observed.mean(axis=0)[order], color=canvas.ORANGE, zorder=4, gid="observed", **style
    )
    canvas.caption(ax, "Rows, by predicted median", check.label)
    return {OBSERVED: dots, f"{check.source}:\n{describe(check.prob, True).replace('% i', '%\ni')}": canvas.BLUE}


class Kind(NamedTuple):
    draw: Callable[["Axes", PredictiveCheck], dict[str, Any]]  # returns the legend's entries
    ndraws: int = 1000
    needs_whole_numbers: bool = False


KINDS = {
    "dens_overlay": Kind(_dens_overlay, 50),
    "ecdf_overlay": Kind(_ecdf_overlay, 50),
    "hist": Kind(_hist, 8),
    "bars": Kind(_bars, needs_whole_numbers=True),
    "rootogram": Kind(_rootogram, needs_whole_numbers=True),
    "scatter_avg": Kind(_scatter_avg),
    "stat": Kind(_stat),
    "intervals": Kind(_intervals),
}


def _is_discrete(response: Response) -> bool:
    return response.family.kind in ("count", "binary", "category") or response.family.support.is_whole


def _kind(name: Any, response: Response) -> Kind:
    if name is None:
        is_category = response.family.kind in ("binary", "category")
        name = "bars" if is_category else "rootogram" if _is_discrete(response) else "dens_overlay"
    if not isinstance(name, str) or name not in KINDS:
        raise PhyloformulaError(f"pp_check has no type {name!r}. Choose from {listing(KINDS)}.")
    if KINDS[name].needs_whole_numbers and not _is_discrete(response):
        raise PhyloformulaError(
            f"type = '{name}' needs counts or categories, but {response_label(response)} is continuous. "
            "Use 'dens_overlay' or 'hist'."
        )
    return KINDS[name]


def _with_censored_imputed(fit: Posterior, response: Response, rng: np.random.Generator) -> tuple[list[Floats], int]:
    """Return each distinct data set's response, and how many of its values are censored.

    Those are replaced by one of their predictions that lies in the censored range (Gelman et al. 2005, Biometrics 61).
    To leave them out would keep a biased sample of what the model predicts.
    """
    encoded = [part.design.rows.observed[response.name] for part in fit.parts]
    distinct = list({np.asarray(observed.y).tobytes(): observed for observed in encoded}.values())
    if "cens" not in encoded[0].data:
        return [np.asarray(observed.y) for observed in distinct], 0
    count = min(IMPUTING_DRAWS, fit.sampled.count, max(50, MOST_NUMBERS // len(fit.design.frame)))
    drawn = posterior_predict(fit, resp=response_label(response), ndraws=count, seed=rng).to_numpy().reshape(count, -1)
    drawn, completed = rng.permuted(drawn, axis=0), []
    for observed in distinct:
        fits = (drawn > observed.data["cens_lower"]) & (drawn <= observed.data["cens_upper"])
        chosen = np.take_along_axis(drawn, fits.argmax(axis=0)[None], axis=0)[0]
        completed.append(np.where((observed.data["cens"] != 0) & fits.any(axis=0), chosen, np.asarray(observed.y)))
    return completed, int(np.count_nonzero(encoded[0].data["cens"]))


def _columns(
    fit: Posterior, response: Response, simulated: Floats, rng: np.random.Generator
) -> Iterator[tuple[str, Floats, Floats]]:
    """Yield a label, the data and the simulations, for the response or each of its categories."""
    completed, censored = _with_censored_imputed(fit, response, rng)
    observed, simulated = np.atleast_3d(np.array(completed, float)), np.atleast_3d(simulated)
    is_kept = (fit.design.rows.observed[response.name].weights > 0) & np.isfinite(observed).all(axis=(0, 2))
    label = canvas.response_text(response)
    if not is_kept.any():
        raise PhyloformulaError(f"Every value of {label} is missing or has no weight, so there is nothing to compare.")
    note = f" ({censored:,} censored values imputed)" if censored else ""
    labels = response.family.categories if response.family.kind == "composition" else [label]
    for column, name in enumerate(labels):
        yield name + note, observed[:, is_kept, column], simulated[:, is_kept, column]


def pp_check(
    fit: Posterior,
    type: str | None = None,
    ndraws: int | None = None,
    *,
    resp: Resp = None,
    stat: Any = None,
    prob: float = 0.9,
    re_formula: Any = None,
    seed: Any = 0,
    ax: Any = None,
) -> "Figure":
    """Draw the data beside data simulated from the posterior, or for a prior-only fit from the prior.

    Parameters
    ----------
    type
        `"dens_overlay"`, `"ecdf_overlay"`, `"hist"`, `"bars"`, `"rootogram"`, `"scatter_avg"`, `"stat"` or
        `"intervals"`. The default suits the family.
    ndraws
        How many data sets to simulate: by default 50 for overlays, 8 for `"hist"`, and else up to 1,000.
    resp
        One response or a list; by default each has a panel.
    stat
        For `"stat"`: `"mean"`, the default, `"median"`, `"sd"`, `"var"`, `"min"`, `"max"`, or a function of an array.
    prob
        How much the intervals hold.
    re_formula, seed
        As in `posterior_predict`.
    ax
        A matplotlib Axes to draw in, or one for each panel.
    """
    if stat is not None and (type != "stat" or not (callable(stat) or str(stat) in STATISTICS)):
        raise PhyloformulaError(f"`stat` goes with type = 'stat', and is a function or one of {listing(STATISTICS)}.")
    prob, rng = probability("prob", prob), generator(seed)
    source = "Prior predictive" if is_prior_only(fit) else "Predicted"
    checks = []
    for name in select_responses(fit.design, resp):
        response = response_named(fit.design, name)
        kind = _kind(type, response)
        usual = min(kind.ndraws, fit.sampled.count, max(50, MOST_NUMBERS // len(fit.design.frame)))
        count = usual if ndraws is None else ndraws
        drawn = posterior_predict(fit, None, re_formula, resp=response_label(response), ndraws=count, seed=rng)
        for column in _columns(fit, response, drawn.to_numpy().reshape(-1, *drawn.shape[2:]), rng):
            checks.append((kind, PredictiveCheck(response, *column, source, prob, stat or "mean")))
    figure, axes = canvas.panels(len(checks), ax, "Choose one response with `resp`.", (4.6, 2.7), min(len(checks), 2))
    for panel, (kind, check) in zip(axes, checks, strict=True):
        if entries := kind.draw(panel, check):
            canvas.legend(panel, entries)
    return figure
