"""Pictures of parameters: traces, and priors against posteriors."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phyloformula.design.design import Design
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats
from phyloformula.plots import canvas
from phyloformula.plots.densities import POINTS, bulk, density, padded
from phyloformula.plots.from_arviz import draw_distributions, draw_traces
from phyloformula.posterior.posterior import Posterior, by_chain
from phyloformula.priors.distributions import Distribution
from phyloformula.priors.simulate import draw_proper_priors
from phyloformula.summaries.convergence import is_prior_only
from phyloformula.summaries.prior_draws import prior_columns
from phyloformula.summaries.prior_influence import PRIOR_DRAWS
from phyloformula.summaries.variables import Catalogue, reported_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Names = str | Sequence[str] | None

CURE = "Choose fewer with `variable`."
MOST_TRACES = 40
WIDEST_VIEW = 6  # posterior widths on each side, beyond which a wide prior is cut off


def chosen_parameters(fit: Posterior, variable: Names, regex: bool) -> list[str]:
    varying = [name for name in reported_names(fit) if np.ptp(fit.columns[name]) > 0]
    names = Catalogue(fit).select(variable, regex, varying)
    if not names:
        raise PhyloformulaError("There is no parameter to draw. Name at least one with `variable`.")
    return names


def _draw_density(ax: "Axes", draws: Floats) -> None:
    if np.ptp(draws) == 0:
        ax.axvline(draws[0], color=canvas.BLUE)
    else:
        low, high = bulk(draws)
        draw_distributions(
            ax, draws[None, (draws >= low) & (draws <= high)], "kde", color=canvas.BLUE, linewidth=1.3, gid="density"
        )
        ax.fill_between(*ax.lines[-1].get_data(), color=canvas.PALE, alpha=0.7, linewidth=0)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)


def plot(fit: Posterior, variable: Names = None, regex: bool = False) -> "Figure":
    """Draw each parameter's density, and its trace in each chain with a tick at each divergence.

    Parameters
    ----------
    variable, regex
        As in `draws`; by default the parameters of the summary that are not constant.
    """
    names = chosen_parameters(fit, variable, regex)
    canvas.require_few(len(names), CURE)
    figure = canvas.new_figure(8, 0.4 + 1.35 * len(names))
    axes = figure.subplots(len(names), 2, squeeze=False, width_ratios=[2, 3])
    shown = canvas.spread(fit.sampled.chains, MOST_TRACES)
    colours, is_divergent = canvas.colours(len(shown)), fit.sampled.statistics.get("diverging")
    is_divergent = None if is_divergent is None else is_divergent[shown]
    for name, draws, (left, right) in zip(names, Catalogue(fit).draws(names).T, axes, strict=True):
        _draw_density(canvas.tidy(left), draws)
        left.set_ylim(bottom=0)
        style = {"linewidth": 0.4, "alpha": 0.7, "gid": "traces"}
        draw_traces(canvas.tidy(right), by_chain(fit, draws)[shown], is_divergent, colours, **style)
        right.margins(x=0)
        canvas.caption(left, title=name)
        canvas.caption(right, title=name)
    some = f" ({len(shown)} of {fit.sampled.chains} chains)" if len(shown) < fit.sampled.chains else ""
    canvas.caption(axes[-1, 1], x=f"Draw{some}")
    if 1 < len(shown) <= len(canvas.COLOURS):
        canvas.legend(axes[0, 1], {str(number): colour for number, colour in enumerate(colours, 1)}, "Chain")
    return figure


def _prior_draws(fit: Posterior) -> dict[str, Floats]:
    """Draw from the priors, equally for each pooled part, since that of `b_Intercept` depends on the data's means."""
    rng, count = np.random.default_rng(0), math.ceil(PRIOR_DRAWS / len(fit.parts))
    designs = [part.design for part in fit.parts]
    drawn = [
        prior_columns(design, draw_proper_priors(design.parameters, design.priors, count, rng)) for design in designs
    ]
    return {name: np.concatenate([columns[name] for columns in drawn]) for name in drawn[0]}


def _own_prior(design: Design, name: str) -> Distribution | None:
    """Return the distribution that was put on this very number, if it is not derived from others or ordered."""
    for parameter in design.parameters:
        priors = design.priors.by_key[parameter.key]
        if name in parameter.names and parameter.kind == "real" and (len(priors),) == parameter.shape:
            return priors[parameter.names.index(name)]
    return None


def _prior_curve(fit: Posterior, name: str, prior: Floats) -> tuple[Floats, Floats]:
    (low, high), (start, stop) = bulk(fit.columns[name]), bulk(prior, 0.01)
    reach = WIDEST_VIEW * (high - low)
    start, stop = min(low, max(start, low - reach)), max(high, min(stop, high + reach))
    if (own := _own_prior(fit.design, name)) is None:
        grid = np.linspace(start, stop, POINTS)
        return grid, density(prior, grid, adjust=2.5)  # priors are smooth
    start, stop = padded(start, stop, 0.1)
    grid = np.linspace(max(own.lb, start), min(own.ub, stop), 2 * POINTS)
    with np.errstate(all="ignore"):
        return grid, np.exp(own.log_density(grid))


def _with_proper_priors(fit: Posterior, variable: Names, regex: bool, priors: dict[str, Floats]) -> list[str]:
    names = chosen_parameters(fit, variable, regex)
    if variable is None:
        # The prior of class Intercept is for the centred intercept, which stands in where a slope's prior is flat.
        names = [name if name in priors else _centred(name) for name in names]
        names = [name for name in names if name in priors and name in fit.columns] or names
    if flat := [name for name in names if name not in priors]:
        raise PhyloformulaError(
            f"{listing(flat)} cannot be drawn with a prior: theirs is flat, improper or not their own. "
            f"Set one with pf.prior(), or choose from {listing(priors) or 'none'}."
        )
    return names


def _centred(name: str) -> str:
    prefix, found, threshold = name.removeprefix("b_").partition("Intercept")
    return "_".join(filter(None, [found, prefix.rstrip("_")])) + threshold if found else name


def plot_prior_posterior(fit: Posterior, variable: Names = None, regex: bool = False, *, ax: Any = None) -> "Figure":
    """Draw each parameter's posterior over its prior. Needs no `sample_prior`.

    Parameters
    ----------
    variable, regex
        As in `draws`; by default the parameters of the summary that have a proper prior.
    ax
        A matplotlib Axes to draw in, or one for each parameter.
    """
    priors = _prior_draws(fit)
    names = _with_proper_priors(fit, variable, regex, priors)
    figure, axes = canvas.panels(len(names), ax, CURE, (3.2, 2.2))
    for name, panel in zip(names, axes, strict=True):
        _draw_density(panel, fit.columns[name])
        top = panel.get_ylim()[1]
        if np.ptp(priors[name]) > 0:
            grid, height = _prior_curve(fit, name, priors[name])
            panel.plot(grid, height, color=canvas.ORANGE, linewidth=1.3, gid="prior")
            top = max(top, 1.1 * np.quantile(height[np.isfinite(height)], 0.98))  # a prior may have a pole
        panel.set_ylim(0, top)
        canvas.caption(panel, x=name)
    drawn = "Prior draws" if is_prior_only(fit) else "Posterior"
    canvas.legend(
        axes[min(len(axes), canvas.grid_columns(len(axes))) - 1], {drawn: canvas.BLUE, "Prior": canvas.ORANGE}
    )
    return figure
