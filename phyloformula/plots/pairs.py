"""Joint predictions for pairs of species or rows."""

from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from phyloformula.columns.frame import text_column
from phyloformula.covariance.matched import MatchedCovariance
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError
from phyloformula.latent.related import related_terms
from phyloformula.ops import Floats
from phyloformula.plots import canvas
from phyloformula.plots.densities import bulk, padded
from phyloformula.posterior.arguments import require_flags
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import Resp, response_label, response_named, select_responses
from phyloformula.prediction.posterior_draws import posterior_epred, posterior_predict
from phyloformula.rlang.values import label
from phyloformula.trees.labels import match_labels, require_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

USUAL_DRAWS = 1000
CURE = "Give fewer pairs, or one `resp`."


def _read_pairs(given: Any) -> list[tuple[str, str]]:
    items = list(given) if pd.api.types.is_list_like(given) else []
    if items and all(pd.api.types.is_list_like(item) and len(item) == 2 for item in items):
        return [(label(first), label(second)) for first, second in items]
    if len(items) > 1 and all(map(pd.api.types.is_scalar, items)):
        canvas.require_few(len(items) * (len(items) - 1) // 2, CURE)
        return list(combinations(map(label, items), 2))
    raise PhyloformulaError('Give two or more labels, for all their pairs, or pairs such as [("a", "b"), ("a", "c")].')


def _default_pairs(fit: Posterior, response: Response) -> list[tuple[str, str]]:
    """Return a tip with its nearest relative, and with its farthest."""
    for term in related_terms(fit.design):
        is_own = term.naming.resp == response.name and isinstance(term.covariance, MatchedCovariance)
        if is_own and len(used := np.unique(term.codes)) > 1:
            used = used[canvas.spread(len(used), 500)]
            matrix = term.matched.source.dense(term.matched.positions[used])
            variances = np.diag(matrix).clip(1e-300)
            matrix = matrix / np.sqrt(np.outer(variances, variances))
            np.fill_diagonal(matrix, np.nan)
            tip, nearest = np.unravel_index(np.nanargmax(matrix), matrix.shape)
            names = [term.covariance.levels[code] for code in used]
            return [(names[tip], names[other]) for other in dict.fromkeys([nearest, np.nanargmin(matrix[tip])])]
    raise PhyloformulaError(
        "No tree or matrix relates the rows, so there are no default pairs. Give `levels` or `rows`."
    )


def _row_labels(fit: Posterior, response: Response, group: str | None, is_index: bool) -> list[list[str]]:
    """Return the ways in which the response's rows are labelled, the likeliest first."""
    frame = fit.design.rows.observed[response.name].frame
    if group is not None:
        blocks = [block.labels(frame)[: len(frame)] for block in fit.design.blocks if block.name == group]
        return [list(blocks[0] if blocks else text_column(frame.scope.data, group)[frame.rows])]
    index = [label(row_label) for row_label in frame.scope.data.index[frame.rows]]
    terms = [term for term in related_terms(fit.design) if term.naming.resp == response.name]
    related = [[term.covariance.levels[code] for code in term.codes] for term in terms]
    groups = [list(block.labels(frame)[: len(frame)]) for block in fit.design.blocks]
    return [index] if is_index else [*related, *groups, index]


def _first_rows(wanted: list[str], labellings: list[list[str]]) -> dict[str, int]:
    distinct = [[name for name in dict.fromkeys(labelling) if name is not None] for labelling in labellings]
    best = int(np.argmax([(match_labels(wanted, labels).positions >= 0).sum() for labels in distinct]))
    found = require_labels(wanted, distinct[best], "the pairs", "the fitted rows", "Correct them.").positions
    return {name: labellings[best].index(distinct[best][place]) for name, place in zip(wanted, found, strict=True)}


def _draw_pair(ax: "Axes", draws: Floats, observed: Floats | None, is_discrete: bool) -> None:
    """Draw a scatter plot of `draws`, of shape (draws, 2), with a cross at the observed pair."""
    draws = draws[np.isfinite(draws).all(axis=1)]
    jittered = draws + np.random.default_rng(0).uniform(-0.3, 0.3, draws.shape) if is_discrete else draws
    ax.scatter(jittered[:, 0], jittered[:, 1], color=canvas.BLUE, gid="draws", **canvas.dot_style(len(draws)))
    for name, column, own in zip("xy", jittered.T, (None, None) if observed is None else observed, strict=True):
        ends = [*bulk(column, 0.005), *([] if own is None else [own])]
        ax.set(**{f"{name}lim": padded(np.nanmin(ends), np.nanmax(ends), 0.1)})
    if observed is not None:
        ax.scatter(
            observed[0],
            observed[1],
            color=canvas.ORANGE,
            marker="X",
            s=60,
            edgecolors="white",
            zorder=3,
            gid="observed",
        )
    # Heavy-tailed priors leave Pearson's correlation to a few draws.
    if np.ptp(draws, axis=0).all():
        text = f"Rank correlation {pd.DataFrame(draws).corr('spearman').iloc[0, 1]:.2f}"
        ax.set_title(text, loc="right", fontsize=8)


def plot_pairs(
    fit: Posterior,
    levels: Any = None,
    *,
    rows: Any = None,
    group: str | None = None,
    centred: bool = False,
    resp: Resp = None,
    ndraws: int | None = None,
    seed: Any = 0,
    ax: Any = None,
) -> "Figure":
    """Draw the joint predictive draws for pairs of species, with a cross for their data.

    Parameters
    ----------
    levels
        Two or more labels, for all their pairs, or a list of pairs. A level stands for its first row. By default, a
        tip with its nearest relative and with its farthest.
    rows
        The same, as labels of the data's index.
    group
        The group or column that `levels` are labels of, if that is not clear.
    centred
        Subtract each draw's population-level mean, whose uncertainty all species share, to leave the tree's covariance.
    resp, ndraws, seed
        As in `posterior_predict`; by default 1,000 draws.
    ax
        A matplotlib Axes to draw in, or one for each panel.
    """
    require_flags(centred=centred)
    if rows is not None and (levels is not None or group is not None):
        raise PhyloformulaError("Give `levels` and their `group`, or `rows`, not both.")
    given, count = levels if rows is None else rows, min(USUAL_DRAWS, fit.sampled.count) if ndraws is None else ndraws
    drawn = []
    for response in (response_named(fit.design, name) for name in select_responses(fit.design, resp)):
        pairs = _default_pairs(fit, response) if given is None else _read_pairs(given)
        wanted = list(dict.fromkeys(name for pair in pairs for name in pair))
        places = _first_rows(wanted, _row_labels(fit, response, group, rows is not None))
        for title, draws, y in _predictions(fit, response, centred, count, seed):
            for pair in pairs:
                own = [places[name] for name in pair]
                drawn.append((pair, title, draws[:, own], None if centred else y[own]))
    figure, axes = canvas.panels(len(drawn), ax, CURE, (3.1, 3.0))
    for panel, (pair, title, draws, observed) in zip(axes, drawn, strict=True):
        _draw_pair(panel, draws, observed, bool((draws == draws.round()).all()))
        canvas.caption(panel, *(f"{name}\n{title}" for name in pair))
    return figure


def _predictions(
    fit: Posterior, response: Response, centred: bool, ndraws: int, seed: Any
) -> list[tuple[str, Floats, Floats]]:
    """Return a title, draws of shape (draws, rows) and the data, for the response or each of its columns."""
    options: dict[str, Any] = {"resp": response_label(response), "ndraws": ndraws, "seed": seed}
    draws = posterior_predict(fit, **options).to_numpy()
    if centred:
        if response.family.kind == "category":
            raise PhyloformulaError("Categories have no mean to subtract. Leave out `centred`.")
        draws = draws - posterior_epred(fit, None, "NA", **options).to_numpy()
    draws = draws.reshape(ndraws, draws.shape[2], -1)
    y = np.mean([np.asarray(part.design.rows.observed[response.name].y) for part in fit.parts], axis=0)
    titles = response.family.categories if response.family.kind == "composition" else [canvas.response_text(response)]
    note, y = ", centred" if centred else "", y.reshape(len(y), -1)
    return [(title + note, draws[..., i], y[:, i]) for i, title in enumerate(titles)]
