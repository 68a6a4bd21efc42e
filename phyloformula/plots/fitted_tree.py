"""A fit's tree, with the tips' effects and the ancestors' states."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.families.links import LINKS
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Floats
from phyloformula.plots import canvas
from phyloformula.plots.intervals import Intervals, describe, draw_intervals, mark_reference
from phyloformula.plots.tree_terms import Related, related_terms
from phyloformula.plots.trees import Layout, draw_branches, label_tips
from phyloformula.plots.unpooled import loading_of
from phyloformula.posterior.arguments import require_flags
from phyloformula.posterior.estimates import Estimator
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import response_label, response_named, select_draws
from phyloformula.prediction.ancestors import ancestral_states, choose_predictor
from phyloformula.prediction.fitted import residuals
from phyloformula.prediction.posterior_draws import posterior_linpred
from phyloformula.summaries.group_effects import Coefficient, coefficient_draws

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_NODE_LABELS = 20  # tips
MOST_NUMBERS = 1_000_000  # of draws times tips, beyond which ancestors use fewer draws
OUTLYING = 0.01
TIP_DRAWS = 500  # enough for a colour


class TipDraws(NamedTuple):
    title: str
    draws: Floats  # (draws, levels)
    weight: float = 1.0  # the mean of what it is multiplied by in the predictor


def _choose_terms(
    fit: Posterior, group: str | None, resp: str | None, dpar: str | None, nlpar: str | None
) -> list[Related]:
    terms = [each for each in related_terms(fit.design) if each.has_tree]
    if not terms:
        raise PhyloformulaError(
            "No term of the model follows one tree, as (1|gr(sp, cov = A)) or fcor(A, gr = sp) do. Use plot_effects()."
        )
    naming = choose_predictor(fit.design, resp, dpar, nlpar)
    groups = dict.fromkeys(each.group for each in terms if each.naming == naming)
    if group not in groups and (group is not None or len(groups) > 1):
        raise PhyloformulaError(f"`group` must name a term that follows a tree. {suggestion(str(group or ''), groups)}")
    return [each for each in terms if each.naming == naming and group in (None, each.group)]


def _mean_residuals(fit: Posterior, term: Related) -> Floats:
    resp = response_label(response_named(fit.design, term.naming.resp))
    draws = residuals(fit, method="posterior_epred", summary=False, resp=resp).to_numpy()
    return pd.DataFrame(draws.reshape(fit.sampled.count, -1).T).groupby(term.codes).mean().to_numpy().T


def _tip_draws(fit: Posterior, terms: list[Related], coef: str | None) -> tuple[Related, list[TipDraws]]:
    """Return the term whose tree is drawn, and what is drawn beside it."""
    term = terms[0]
    if term.block is None and coef is None:
        return term, [TipDraws("Residual", _mean_residuals(fit, term))]
    known = [
        (name, each, Coefficient(each.group, naming.name(coef=name), each.block.levels, each.block, column))
        for each in terms
        if each.block
        for column, (naming, name) in enumerate(each.block.columns)
        if naming == each.naming
    ]
    wanted = [entry for entry in known if coef in (None, entry[0])]
    if not wanted:
        raise PhyloformulaError(
            f"No coefficient {coef!r} varies along the tree. {suggestion(str(coef), [e[0] for e in known])}"
        )
    if len(sources := {each.covariance.source.name for _, each, _ in wanted}) > 1:
        raise PhyloformulaError(f"This group's effects follow the trees {listing(sources)}. Choose one with `coef`.")
    coefficients = [entry[2] for entry in wanted]
    return wanted[0][1], [
        TipDraws(f"Effect on {each.label}", draws, float(loading_of(fit.parts[0], each)[1].mean()))
        for each, draws in zip(coefficients, coefficient_draws(fit, coefficients), strict=True)
    ]


def _link(fit: Posterior, term: Related) -> str:
    family = response_named(fit.design, term.naming.resp).family
    return "identity" if term.naming.nlpar else family.link(term.naming.dpar or MAIN)


def _tip_states(fit: Posterior, term: Related, tips: list[TipDraws], coef: str | None, transform: bool) -> Floats:
    """Return each level's mean state, as `ancestral_states` defines one."""
    naming, inverse = term.naming, LINKS[_link(fit, term)].inverse
    chosen = select_draws(fit, min(TIP_DRAWS, fit.sampled.count)).draws
    if coef is None:
        resp = response_label(response_named(fit.design, naming.resp))
        which: dict[str, Any] = {"resp": resp, "dpar": naming.dpar or None, "nlpar": naming.nlpar or None}
        population = posterior_linpred(fit, None, "NA", draw_ids=chosen, **which).to_numpy().mean(axis=2).reshape(-1, 1)
    else:
        population = fit.columns.get(naming.name("b", coef), np.zeros(fit.sampled.count))[chosen, None]
    own = sum(each.draws[chosen] * (each.weight if coef is None else 1) for each in tips)
    if term.block is None:  # residuals are on the scale of the response
        return (inverse(population) + own).mean(axis=0)
    return (inverse(population + own) if transform else population + own).mean(axis=0)


def _draw_states(ax: "Axes", layout: Layout, states: Floats, ancestors: pd.DataFrame, title: str) -> None:
    from matplotlib.colors import Normalize

    tree, count, own = layout.tree, len(layout.tips), states[layout.nodes]
    # In a large tree, a few extreme tips would leave one colour for all the rest.
    tail = OUTLYING * (count > canvas.MOST_LABELS)
    scale: dict[str, Any] = {"cmap": "viridis", "norm": Normalize(*np.nanquantile(own, [tail, 1 - tail]))}
    branches = draw_branches(ax, layout, 2.2, array=own[1:], **scale)
    inner = np.intersect1d(layout.nodes, ancestors.index)
    if count <= canvas.MOST_LABELS:
        style: dict[str, Any] = {"s": np.clip(1200 / count, 14, 55), "edgecolors": "white", "linewidths": 0.5}
        ax.scatter(tree.depth[inner], layout.row[inner], c=states[inner], zorder=3, gid="ancestors", **style, **scale)
    for node in inner if count <= MOST_NODE_LABELS else ():
        estimate, error, lower, upper = ancestors.loc[node].iloc[:4]
        digits = int(np.clip(1 - np.floor(np.log10(2 * error)), 0, 6)) if error > 0 else 2
        text = f"{estimate:.{digits}f}\n[{lower:.{digits}f}, {upper:.{digits}f}]"
        place = tree.depth[node], layout.row[node]
        ax.annotate(text, place, (-5, 0), textcoords="offset points", ha="right", va="center", size=6, linespacing=1.9)
    if count <= MOST_NODE_LABELS:
        start, stop = ax.get_xlim()
        ax.set_xlim(start - 0.17 * (stop - start), stop)
    bar = ax.figure.colorbar(
        branches, ax=ax, location="top", shrink=0.7, aspect=25, pad=0.01, extend="both" if tail else "neither"
    )
    bar.set_label(title, fontsize=9, **canvas.AS_TYPED)
    bar.ax.tick_params(labelsize=8)


def _state_title(fit: Posterior, term: Related, coef: str | None, transform: bool) -> str:
    naming, response = term.naming, response_named(fit.design, term.naming.resp)
    link = "identity" if transform else _link(fit, term)
    name = coef or naming.nlpar or naming.dpar or canvas.response_text(response)
    return f"Ancestral {name}" + f" ({link} scale)" * (link != "identity")


def plot_tree(
    fit: Posterior,
    ancestral: bool = False,
    *,
    group: str | None = None,
    coef: str | None = None,
    resp: str | None = None,
    dpar: str | None = None,
    nlpar: str | None = None,
    transform: bool = False,
    prob: float = 0.95,
    ax: Any = None,
) -> "Figure":
    """Draw the tree of the fitted tips, beside their effects; under `fcor()`, their residuals.

    Parameters
    ----------
    ancestral
        Colour each branch by the state at its end, from `ancestral_states`. Small trees get the numbers too.
    group, coef, resp, dpar, nlpar, transform
        As in `ancestral_states`. By default each coefficient that varies along the tree has a panel.
    prob
        How much the intervals hold.
    ax
        matplotlib Axes to draw in: one for the tree, and one for each coefficient.
    """
    require_flags(ancestral=ancestral, transform=transform)
    if transform and not ancestral:
        raise PhyloformulaError("`transform` applies to ancestral states. Add ancestral=True.")
    term, draws = _tip_draws(fit, _choose_terms(fit, group, resp, dpar, nlpar), coef)
    tree, probs = term.covariance.vcv.tree, Estimator.central(prob).probs
    tips = tree.tips[term.covariance.positions]
    layout = Layout.of(tree, tips)
    if ax is None:
        height = canvas.rows_height(len(tips)) + ancestral * (0.7 + 0.12 * len(tips) * (len(tips) <= MOST_NODE_LABELS))
        figure = canvas.new_figure(4.2 + canvas.labels_width(layout.labels) + 2.7 * len(draws), height)
        axes = [canvas.tidy(each) for each in figure.subplots(1, 1 + len(draws), width_ratios=[4] + [2.7] * len(draws))]
    else:
        figure, axes = canvas.own_axes(ax, 1 + len(draws), "The first is for the tree.")
    if ancestral:
        count = min(fit.sampled.count, max(TIP_DRAWS, MOST_NUMBERS // len(tips)))
        which: dict[str, Any] = {"coef": coef, "resp": resp, "dpar": dpar, "nlpar": nlpar, "transform": transform}
        ancestors = ancestral_states(fit, term.group, probs=probs, ndraws=count, **which)
        states = np.full(len(tree.parent), np.nan)
        states[ancestors.index], states[tips] = ancestors["Estimate"], _tip_states(fit, term, draws, coef, transform)
        _draw_states(axes[0], layout, states, ancestors, _state_title(fit, term, coef, transform))
    else:
        draw_branches(axes[0], layout)
    label_tips(axes[0], layout)
    for panel, (title, own, _) in zip(axes[1:], draws, strict=True):
        draw_intervals(panel, Intervals.of(own, prob).take(np.argsort(tips)))
        mark_reference(panel, 0)
        panel.set_yticks([])
        panel.spines["left"].set_visible(False)
        canvas.span_rows(panel, len(tips))
        canvas.caption(panel, x=f"{title}\n{describe(prob)}")
    return figure
