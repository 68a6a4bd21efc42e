"""The methods of `Fit` for: what a fit says of the inner nodes of its tree."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from phyloformula.covariance.forest import common_ancestors
from phyloformula.covariance.matched import Matched
from phyloformula.ops import Indices
from phyloformula.results.ancestors import Ancestry, choose_predictor
from phyloformula.results.estimates import PROBS, Estimator
from phyloformula.results.posterior import Posterior
from phyloformula.results.selection import generator, select_draws


class History(Posterior):
    def ancestral_states(
        self,
        group: str | None = None,
        *,
        coef: str | None = None,
        resp: str | None = None,
        dpar: str | None = None,
        nlpar: str | None = None,
        transform: bool = False,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = PROBS,
        hdi: bool = False,
        ndraws: int | None = None,
        seed: int | None = 0,
    ) -> pd.DataFrame:
        """Return the state of each ancestor of the fitted tips.

        A state is the population-level predictor, averaged over the data's rows, plus what the tree gives the node.

        Parameters
        ----------
        group
            Which term's tree to use, if there are several; `"fcor"` for that of the residuals.
        coef
            Give the history of this coefficient, such as a slope that varies along the tree.
        resp, dpar, nlpar
            Which predictor, if several follow the tree.
        transform
            Apply the inverse link, for instance to get probabilities.
        summary, robust, probs, hdi
            As in `fixef`.
        ndraws, seed
            How many draws to use, and the seed for the ancestors' own variation.

        Returns
        -------
        DataFrame
            Indexed by `node`, the number in the `Tree`'s arrays; the root is 0. After the estimates come the node's
            `label`, `depth`, number of fitted `tips`, and the `first_tip` and `last_tip` of those. A pooled fit has
            the nodes of its first tree, which stand for the common ancestor of the same tips in each other tree.
        """
        estimator, selection, rng = Estimator(probs, robust, hdi), select_draws(self, ndraws), generator(seed)
        naming = choose_predictor(self.design, resp, dpar, nlpar)
        reference = Ancestry.of(self.design, naming, group, coef).tree
        nodes = _describe_nodes(reference)
        states = np.empty((len(selection.draws), len(nodes)))
        for part, draws, first in selection.by_part(self):
            ancestry = Ancestry.of(part.design, naming, group, coef)
            places = _counterparts(reference, ancestry.tree)
            for where, values in part.sampled.chunks(
                draws, len(part.design.frame) + len(ancestry.tree.skeleton.parent)
            ):
                drawn = ancestry.draw(values, len(draws[where]), transform, rng)[:, places]
                states[first + where.start :][: len(drawn)] = drawn
        table = estimator.table(states, nodes.index, summary)
        return table.join(nodes) if summary else table


def _inner(tree: Matched) -> Indices:
    return np.setdiff1d(np.arange(len(tree.skeleton.parent)), tree.skeleton.tips)


def _spans(tree: Matched, numbers: Indices) -> tuple[Indices, Indices, Indices]:
    """Return, for each inner node, its count of fitted tips, and the least and the greatest of their `numbers`."""
    skeleton = tree.skeleton
    count, low, high = (np.full(len(skeleton.parent), start) for start in (0, numbers.max(), 0))
    count[skeleton.tips], low[skeleton.tips], high[skeleton.tips] = 1, numbers, numbers
    for node in range(len(count) - 1, 0, -1):
        above = skeleton.parent[node]
        count[above] += count[node]
        low[above], high[above] = min(low[above], low[node]), max(high[above], high[node])
    inner = _inner(tree)
    return count[inner], low[inner], high[inner]


def _describe_nodes(tree: Matched) -> pd.DataFrame:
    whole, origin = tree.vcv.tree, tree.skeleton.origin
    labels, nodes = np.array(whole.labels, dtype=object), origin[_inner(tree)]
    count, first, last = _spans(tree, origin[tree.skeleton.tips])
    columns = {"label": labels[nodes], "depth": whole.depth[nodes], "tips": count}
    return pd.DataFrame(columns | {"first_tip": labels[first], "last_tip": labels[last]}, pd.Index(nodes, name="node"))


def _counterparts(reference: Matched, tree: Matched) -> Indices:
    """Return the places in `tree`'s skeleton of the nodes that stand for the reference's inner ones."""
    ours, theirs = reference.skeleton, tree.skeleton
    if np.array_equal(ours.parent, theirs.parent) and np.array_equal(ours.tips, theirs.tips):
        return _inner(reference)
    _, first, last = _spans(reference, theirs.origin[theirs.tips])
    # A lone tip's ancestor is its parent, and the root is the root.
    nodes = np.where(first == last, tree.vcv.tree.parent[first], common_ancestors(tree.vcv.tree, first, last))
    return np.searchsorted(theirs.origin, np.concatenate([[0], nodes[1:]]))
