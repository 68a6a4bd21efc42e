"""Draws a predictor at every ancestor of the fitted tips, given each draw's effects or residuals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeGuard

import numpy as np
import pandas as pd

from phyloformula.covariance.base import Covariance
from phyloformula.covariance.forest import common_ancestors
from phyloformula.covariance.matched import Matched
from phyloformula.covariance.ou_and_early_burst import read_clock
from phyloformula.covariance.rows import TreeRows
from phyloformula.design.design import Design
from phyloformula.design.residual_covariance import CorrelatedRows, tail_factor
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.families.links import LINKS
from phyloformula.formula.spec import MAIN
from phyloformula.gaussian.conditioning import condition_nodes
from phyloformula.ops import Floats, Indices, Values
from phyloformula.posterior.arguments import require_flags
from phyloformula.posterior.covariances import has_tree
from phyloformula.posterior.estimates import PROBS, Estimator
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import generator, select_draws, select_responses
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block

RESIDUALS = "fcor"

type Owner = Block | CorrelatedRows


def _is_on_one_tree(covariance: Covariance) -> TypeGuard[Matched]:
    return has_tree(covariance) and covariance.members.variable is None


def _owners(design: Design) -> dict[Naming, dict[str, list[Owner]]]:
    """Return the terms that follow a tree, by predictor and group."""
    found: dict[Naming, dict[str, list[Owner]]] = {}
    for block in design.blocks:
        for naming in dict(block.columns) if _is_on_one_tree(block.covariance) else ():
            found.setdefault(naming, {}).setdefault(block.name, []).append(block)
    for each in design.likelihoods:
        if isinstance(each, CorrelatedRows) and _is_on_one_tree(each.term.covariance):
            found.setdefault(each.responses[0].predictors[MAIN].naming, {})[RESIDUALS] = [each]
    return found


def choose_predictor(design: Design, resp: str | None, dpar: str | None, nlpar: str | None) -> Naming:
    known, responses = list(_owners(design)), select_responses(design, resp)
    if not known:
        raise PhyloformulaError(
            "Ancestral states need a term that follows one tree: (1|gr(sp, cov = A)) or fcor(A, gr = sp)."
        )
    fitting = [
        each
        for each in known
        if each.resp in responses and dpar in (None, each.dpar or MAIN) and nlpar in (None, each.nlpar)
    ]
    fitting = [each for each in fitting if not each.dpar and not each.nlpar] or fitting
    if len(fitting) != 1:
        names = listing(each.prefix or MAIN for each in known)
        raise PhyloformulaError(f"The predictors that follow a tree are {names}. Choose one with resp, dpar or nlpar.")
    return fitting[0]


def _with_ancestors(owner: Owner) -> Matched:
    covariance = owner.covariance if isinstance(owner, Block) else owner.term.covariance
    assert isinstance(covariance, Matched)
    if read_clock(covariance.source) is None:
        raise PhyloformulaError(
            f"The ancestors cannot be read from the matrix data2['{covariance.source.name}']. "
            "Refit with the tree or its pf.vcv() in data2."
        )
    if isinstance(owner, Block) and not owner.has_one_factor:
        raise owner.spec.node.error("Ancestral states are not defined for a term with `by` or `dist`.")
    return replace(covariance, keeps_ancestors=True)


@dataclass(frozen=True, eq=False)
class Ancestry:
    design: Design
    naming: Naming
    coef: str | None
    terms: list[tuple[Owner, Matched]]

    @classmethod
    def of(cls, design: Design, naming: Naming, group: str | None, coef: str | None) -> "Ancestry":
        groups = _owners(design)[naming]
        if group not in [*groups] and (group is not None or len(groups) > 1):
            raise PhyloformulaError(f"`group` must name a term that follows a tree. {suggestion(str(group), groups)}")
        owners = groups[group or next(iter(groups))]
        if coef is not None:
            coefs = {
                name: each for each in owners if isinstance(each, Block) for at, name in each.columns if at == naming
            }
            if coef not in [*coefs]:
                raise PhyloformulaError(
                    f"No coefficient '{coef}' varies along the tree. {suggestion(str(coef), coefs)}"
                )
            owners = [coefs[coef]]
        terms = [(owner, _with_ancestors(owner)) for owner in owners]
        if len({tree.source.name for _, tree in terms}) > 1:
            raise PhyloformulaError("This group's effects follow different trees. Choose one with `coef`.")
        return cls(design, naming, coef, terms)

    @property
    def tree(self) -> Matched:
        return self.terms[0][1]

    @cached_property
    def inner(self) -> Indices:
        return _inner(self.tree)

    @cached_property
    def _weights(self) -> dict[str, Floats]:
        """How much of each block's effects is in the state."""
        found = {}
        for block in (owner for owner, _ in self.terms if isinstance(owner, Block)):
            found[block.key] = np.array([column == (self.naming, self.coef) for column in block.columns], float)
            for loading in self.design.rows.loadings[block.key] if self.coef is None else ():
                if loading.naming == self.naming:
                    found[block.key][loading.columns] += loading.matrix.mean(axis=0)
        return found

    def draw(self, values: Values, count: int, transform: bool, rng: np.random.Generator) -> Floats:
        """Return states of shape (draws, inner nodes)."""
        states, owner = self._population(values), self.terms[0][0]
        family = self.design.predictors[self.naming].context.family
        link = LINKS["identity" if self.naming.nlpar else family.link(self.naming.dpar or MAIN)]
        if isinstance(owner, CorrelatedRows):  # whose residuals are on the scale of the response
            return link.inverse(states) + self._residuals(owner, values, count, rng)
        for block, tree in self.terms:
            assert isinstance(block, Block)
            process, weights = tree.process(values), self._weights[block.key]
            assert process is not None
            spread = np.linalg.norm(weights @ block.factor(values), axis=-1)[..., None, None]
            noise = spread * rng.standard_normal((count, len(self.inner), 1))
            known = np.einsum("dlk,k->dl", values[block.key], weights)[..., None]
            states = (
                states + tree.inner_loading * condition_nodes(process, process.levels, known, noise, self.inner)[..., 0]
            )
        return link.inverse(states) if transform else states

    def _population(self, values: Values) -> Floats:
        design = self.design
        if self.coef is None:
            without_effects = {key: value for key, value in values.items() if key not in design.rows.loadings}
            return design.state(design.rows, without_effects).linear[self.naming].mean(axis=-1, keepdims=True)
        name = self.naming.name("b", self.coef)
        for parameter in (each for each in design.parameters if name in each.names):
            return parameter.to_columns(values[parameter.key])[:, [parameter.names.index(name)]]
        return np.zeros(1)

    def _residuals(self, likelihood: CorrelatedRows, values: Values, count: int, rng: np.random.Generator) -> Floats:
        state, rows = self.design.state(self.design.rows, values), TreeRows(self.tree, likelihood.term.codes)
        mu, scales, nu = likelihood.centre(state)
        known, process = np.broadcast_to(likelihood.outcome(state) - mu, (count, len(rows.codes))), rows.steps(scales)
        noise = rng.standard_normal((count, len(self.inner)))
        if nu is not None:
            freedom = nu + len(rows.codes)
            noise *= np.sqrt((nu + rows.measure(scales, known)[0]) / freedom) * tail_factor(freedom, (count,), rng)
        nodes = condition_nodes(process, process.levels, known[..., None], noise[..., None], self.inner)
        return scales.sigma.mean(axis=-1, keepdims=True) * self.tree.inner_loading * nodes[..., 0]


def ancestral_states(
    fit: Posterior,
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
    require_flags(transform=transform, summary=summary)
    estimator, selection, rng = Estimator(probs, robust, hdi), select_draws(fit, ndraws), generator(seed)
    naming = choose_predictor(fit.design, resp, dpar, nlpar)
    reference = Ancestry.of(fit.design, naming, group, coef).tree
    nodes = _describe_nodes(reference)
    states = np.empty((len(selection.draws), len(nodes)))
    for part, draws, first in selection.by_part(fit):
        ancestry = Ancestry.of(part.design, naming, group, coef)
        places = _counterparts(reference, ancestry.tree)
        for where, values in part.sampled.chunks(draws, max(len(part.design.frame), len(ancestry.inner))):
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


def _counterparts(reference: Matched, tree: Matched) -> Indices | slice:
    """Return the places among `tree`'s inner nodes of those that stand for the reference's."""
    ours, theirs = reference.skeleton, tree.skeleton
    if np.array_equal(ours.parent, theirs.parent) and np.array_equal(ours.tips, theirs.tips):
        return slice(None)
    _, first, last = _spans(reference, theirs.origin[theirs.tips])
    # A lone tip's ancestor is its parent, and the root is the root.
    nodes = np.where(first == last, tree.vcv.tree.parent[first], common_ancestors(tree.vcv.tree, first, last))
    return np.searchsorted(theirs.origin[_inner(tree)], np.concatenate([[0], nodes[1:]]))
