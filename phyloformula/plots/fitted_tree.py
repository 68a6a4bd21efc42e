"""A fit's tree, with the ancestors' states on it, and the observed traits and the tips' effects beside it."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError
from phyloformula.formula.spec import MAIN
from phyloformula.latent.related import RelatedTerm
from phyloformula.ops import Floats, Indices
from phyloformula.plots import canvas
from phyloformula.plots.branches import LAYOUTS, TreeLayout, draw_branches
from phyloformula.plots.intervals import Intervals, describe, draw_intervals, mark_reference
from phyloformula.plots.tip_traits import (
    TipTrait,
    category_colours,
    colour_scale,
    draw_tips,
    indicators,
    read_traits,
    tree_panels,
)
from phyloformula.posterior.arguments import as_names, require_choice, require_flags
from phyloformula.posterior.estimates import Estimator
from phyloformula.posterior.posterior import Posterior, training_states
from phyloformula.posterior.selection import generator, response_named, select_draws
from phyloformula.prediction.ancestors import Ancestry, Trait, choose_terms, describe_nodes, draw_states
from phyloformula.summaries.group_effects import Coefficient, coefficient_draws

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_NODE_LABELS = 20  # tips
MOST_NUMBERS = 1_000_000  # of draws times tips, beyond which ancestors use fewer draws
FEWEST_DRAWS = 500  # enough for a colour
UNDECIDED = (0.85, 0.85, 0.85)  # the colour of a branch at which all categories are equally likely


class States(NamedTuple):
    """A trait at every node of the whole tree; NaN where a node has no fitted tip below it."""

    title: str
    numbers: Floats  # (nodes, categories or 1, 4): the estimate, its error and its interval
    categories: TipTrait | None  # without values; None for a number
    is_on_response_scale: bool


def _residuals_by_level(fit: Posterior, term: RelatedTerm) -> Floats:
    found = []
    for part in fit.parts:
        response = response_named(part.design, term.naming.resp)
        for count, state in training_states(part):
            observed = state.observed[response.name]
            residuals = observed.y - response.given(observed, state.linear, state.values)[MAIN]
            found.append(np.broadcast_to(residuals, (count, len(term.codes))))
    return pd.DataFrame(np.concatenate(found).T).groupby(term.codes).mean().to_numpy().T


def _tip_effects(fit: Posterior, terms: list[RelatedTerm], coef: str | None) -> list[tuple[str, Floats]]:
    """Return a title and draws of shape (draws, levels), for each coefficient that varies along the tree."""
    if terms[0].block is None:
        return [("Residual", _residuals_by_level(fit, terms[0]))]
    coefficients = [
        Coefficient(term.name, naming.name(coef=name), term.block.levels, term.block, column)
        for term in terms
        if term.block
        for column, (naming, name) in enumerate(term.block.columns)
        if naming == term.naming and coef in (None, name)
    ]
    draws = coefficient_draws(fit, coefficients)
    return [(f"Effect on {coefficient.label}", own) for coefficient, own in zip(coefficients, draws, strict=True)]


def _observed_response(fit: Posterior, response: Response, tips: Indices, count: int) -> TipTrait:
    observed, family, name = fit.design.rows.observed[response.name], response.family, canvas.response_text(response)
    y, categories = np.asarray(observed.y), family.categories or family.outcome_labels
    with np.errstate(invalid="ignore", divide="ignore"):
        if family.kind == "composition":
            rows = y / y.sum(axis=1, keepdims=True)
        elif categories:
            codes = y - family.first_code if family.kind == "category" else y
            rows = indicators(np.nan_to_num(codes, nan=-1).astype(int), len(categories))
        else:
            exposures = [key for key in ("trials", "rate") if key in observed.data]
            rows = (y / observed.data[exposures[0]] if exposures else y)[:, None]
            name += {"trials": " (share)", "rate": " (rate)"}[exposures[0]] if exposures else ""
    counts = observed.weights > 0
    return TipTrait.of_rows(name, rows[counts], tips[counts], count, categories, bool(family.threshold_count))


def _traits(fit: Posterior, traits: Any, term: RelatedTerm, layout: TreeLayout, tips: Indices) -> list[TipTrait]:
    """Return the traits to show at the tips. `tips` has each level's place in the layout."""
    if isinstance(traits, pd.DataFrame | pd.Series):
        return read_traits(traits, layout)
    response, frame = response_named(fit.design, term.naming.resp), fit.design.rows.observed[term.naming.resp].frame
    own, table = canvas.response_text(response), frame.scope.data.iloc[frame.rows].reset_index(drop=True)
    return [
        _observed_response(fit, response, tips[term.codes], len(tips))
        if name == own
        else TipTrait.of_column(name, table, tips[term.codes], len(tips))
        for name in as_names("traits", own if traits is None else traits)
    ]


def _state_title(ancestry: Ancestry) -> tuple[str, bool]:
    """Return a title for the states, and whether they are on the scale of the observed response."""
    naming, response, trait = ancestry.namings[0], ancestry.response, ancestry.trait
    family, name = response.family, canvas.response_text(response)
    link = "identity" if trait.transform or None in ancestry.trees else ancestry.link
    if ancestry.gives_probabilities:
        category = f" = {ancestry.only_category}" if ancestry.only_category else ""
        return f"Ancestral probability of {name}{category}", False
    if other := trait.coef or naming.nlpar or naming.dpar:
        return f"Ancestral {other}{_scale_note(link)}", False
    if family.outcome_labels and link == "identity":
        return f"Ancestral probability of {name} = {family.outcome_labels[1]}", False
    link = "log" if family.has_log_scale else link
    return f"Ancestral {name}{_scale_note(link)}", link == "identity"


def _scale_note(link: str) -> str:
    return "" if link == "identity" else f" ({link} scale)"


def _states(fit: Posterior, trait: Trait, layout: TreeLayout, tips: Indices, prob: float) -> States:
    ancestry = Ancestry.of(fit.design, trait, with_tips=True)
    if ancestry.categories and not ancestry.gives_probabilities:
        raise PhyloformulaError("Each category has a predictor, and a tree shows one. Choose it with `dpar`.")
    selection = select_draws(fit, min(fit.sampled.count, max(FEWEST_DRAWS, MOST_NUMBERS // len(tips))))
    draws = draw_states(fit, ancestry, selection, generator(0))
    numbers = np.full((len(layout.tree.parent), draws.shape[2], 4), np.nan)
    nodes = np.append(describe_nodes(ancestry.tree).index, tips)
    numbers[nodes] = Estimator.central(prob).numbers(draws.reshape(len(draws), -1)).reshape(len(nodes), -1, 4)
    family, name = ancestry.response.family, canvas.response_text(ancestry.response)
    key = TipTrait(name, np.empty(0), ancestry.categories, bool(family.threshold_count))
    title, is_on_response_scale = _state_title(ancestry)
    return States(title, numbers, key if ancestry.categories else None, is_on_response_scale)


def _print_states(ax: "Axes", layout: TreeLayout, inner: Indices, states: States) -> None:
    for place, (estimate, error, lower, upper) in zip(layout.position(inner), states.numbers[inner, 0], strict=True):
        digits = int(np.clip(1 - np.floor(np.log10(2 * error)), 0, 6)) if error > 0 else 2
        text = f"{estimate:.{digits}f}\n[{lower:.{digits}f}, {upper:.{digits}f}]"
        ax.annotate(text, place, (-5, 0), textcoords="offset points", ha="right", va="center", size=6, linespacing=1.9)
    start, stop = ax.get_xlim()
    ax.set_xlim(start - 0.17 * (stop - start), stop)


def _draw_numbers(ax: "Axes", layout: TreeLayout, states: States, scale: dict[str, Any]) -> None:
    estimates, count, inner = states.numbers[:, 0, 0], len(layout.tips), np.setdiff1d(layout.nodes, layout.tips)
    branches = draw_branches(ax, layout, 2.2, array=estimates[layout.nodes[1:]], **scale)
    if count <= canvas.MOST_LABELS:
        style: dict[str, Any] = {"s": np.clip(1200 / count, 14, 55), "edgecolors": "white", "linewidths": 0.5}
        x, y = layout.position(inner).T
        ax.scatter(x, y, c=estimates[inner], zorder=3, gid="ancestors", **style, **scale)
    if count <= MOST_NODE_LABELS and not layout.is_fan:
        _print_states(ax, layout, inner, states)
    canvas.colour_bar(branches, ax, states.title, "top")


def _draw_probabilities(ax: "Axes", layout: TreeLayout, states: States, key: TipTrait) -> None:
    """A branch has the colour of its likeliest category, paler where that is less sure. Small trees get pies too."""
    from matplotlib.colors import to_rgba_array
    from matplotlib.path import Path

    shares, count, inner = states.numbers[..., 0], len(layout.tips), np.setdiff1d(layout.nodes, layout.tips)
    colours, own = to_rgba_array(category_colours(shares.shape[1], key.is_ordered))[:, :3], shares[layout.nodes[1:]]
    sureness = ((own.max(axis=1, keepdims=True) * len(colours) - 1) / (len(colours) - 1)).clip(0, 1) ** 0.5
    mixed = sureness * colours[own.argmax(axis=1)] + (1 - sureness) * np.array(UNDECIDED)
    draw_branches(ax, layout, 1.5 if count <= canvas.MOST_LABELS else 2.2, colors=mixed)
    if count <= canvas.MOST_LABELS:
        edges = 360 * np.pad(shares[inner].cumsum(axis=1), ((0, 0), (1, 0)))
        nodes, codes = np.nonzero(np.diff(edges, axis=1) > 0.5)
        size, (x, y) = np.clip(1500 / count, 12, 55), layout.position(inner[nodes]).T
        pies = ax.scatter(x, y, s=size, color=colours[codes], linewidths=0, zorder=3, gid="ancestors")
        pies.set_paths([Path.wedge(edges[i, j], edges[i, j + 1]) for i, j in zip(nodes, codes, strict=True)])
        pies.set_clip_on(False)
    states_are = "Pies and branches" if count <= canvas.MOST_LABELS else "Branches (paler where less sure)"
    ax.set_title(f"{states_are}: {states.title[0].lower()}{states.title[1:]}", fontsize=9, **canvas.AS_TYPED)


def plot_tree(
    fit: Posterior,
    ancestral: bool = False,
    *,
    traits: Any = None,
    layout: str = "rectangular",
    labels: bool = True,
    group: str | None = None,
    coef: str | None = None,
    resp: str | None = None,
    dpar: str | None = None,
    nlpar: str | None = None,
    transform: bool | None = None,
    prob: float = 0.95,
    ax: Any = None,
) -> "Figure":
    """Draw the tree of the fitted tips, beside the observed response and their effects; under `fcor()`, residuals.

    Parameters
    ----------
    ancestral
        Colour each branch by the state at its end, from `ancestral_states`. Small trees get the numbers too, or a pie
        of the categories' probabilities.
    traits
        What to show at the tips in place of the response: columns of the data, a data frame indexed by tip label, or
        `[]` for nothing. A tip with several rows shows their mean, or their categories' shares.
    layout
        `"rectangular"`, or `"fan"`, which has the traits in rings and leaves out the effects.
    labels
        Whether to name the tips. Of very many, an even sample is named.
    group, coef, resp, dpar, nlpar, transform
        As in `ancestral_states`. By default each coefficient that varies along the tree has a panel.
    prob
        How much the intervals hold.
    ax
        matplotlib Axes to draw in: one for the tree, one for each coefficient, and one for each of `traits`, which are
        then none by default. A fan takes one.
    """
    require_flags(ancestral=ancestral, transform=transform or False, labels=labels)
    require_choice("layout", layout, LAYOUTS)
    if transform and not ancestral:
        raise PhyloformulaError("`transform` applies to ancestral states. Add ancestral=True.")
    trait = Trait(group, coef, resp, dpar, nlpar, transform)
    terms = choose_terms(fit.design, trait)
    tree = terms[0].matched.vcv.tree
    tips = tree.tips[terms[0].matched.positions]
    places = TreeLayout.of(tree, tips, layout == "fan")
    traits = [] if traits is None and ax is not None and not places.is_fan else traits
    shown = _traits(fit, traits, terms[0], places, np.searchsorted(places.tips, tips))
    effects = [] if places.is_fan else _tip_effects(fit, terms, coef)
    states = _states(fit, trait, places, tips, prob) if ancestral else None
    scale = colour_scale(states.numbers[places.nodes, 0, 0]) if states else {}
    if states and states.is_on_response_scale and traits is None and places.is_fan:
        scale = colour_scale(np.append(states.numbers[places.nodes, 0, 0], shown[0].values))
        shown = [shown[0]._replace(scale=scale)]
    extra_height = 0.0
    if ancestral:
        has_node_labels = len(tips) <= MOST_NODE_LABELS and not places.is_fan
        extra_height = 0.7 + (0.12 * len(tips) if has_node_labels else 0)
    figure, axes = tree_panels(places, len(effects), shown, labels, extra_height, ax)
    if states is None:
        draw_branches(axes[0], places)
    elif states.categories is None:
        _draw_numbers(axes[0], places, states, scale)
    else:
        _draw_probabilities(axes[0], places, states, states.categories)
    draw_tips(axes, places, shown, labels, [states.categories] if states and states.categories else [])
    for panel, (title, draws) in zip(axes[1:], effects, strict=False):
        draw_intervals(panel, Intervals.of(draws, prob).take(np.argsort(tips)))
        mark_reference(panel, 0)
        canvas.rows_panel(panel, len(tips))
        canvas.caption(panel, x=f"{title}\n{describe(prob)}")
    return figure
