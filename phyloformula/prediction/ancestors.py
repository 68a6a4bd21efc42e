"""Ancestral state reconstruction: draws a predictor at each inner node, given the effects or residuals at the tips."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from phyloformula.columns.matrix import INTERCEPT
from phyloformula.covariance.forest import common_ancestors
from phyloformula.covariance.matched import MatchedCovariance
from phyloformula.covariance.ou_and_early_burst import read_clock
from phyloformula.covariance.rows import TreeRows
from phyloformula.design.design import Design
from phyloformula.design.likelihood import State
from phyloformula.design.residual_covariance import centre_of, tail_factor
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.families.links import LINKS
from phyloformula.formula.spec import MAIN
from phyloformula.gaussian.observed_tree import condition_nodes
from phyloformula.latent.related import RelatedTerm, related_terms
from phyloformula.ops import Floats, Indices, Values
from phyloformula.posterior.arguments import require_flags
from phyloformula.posterior.estimates import PROBS, Estimator, labelled_index
from phyloformula.posterior.memory import allocate, batches
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import Selection, generator, response_named, select_draws, select_responses
from phyloformula.prediction.averaging import averaged_given
from phyloformula.prediction.quantities import category_probabilities
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block


class Trait(NamedTuple):
    """What is reconstructed. The fields are the arguments of `ancestral_states`."""

    group: str | None = None
    coef: str | None = None
    resp: str | None = None
    dpar: str | None = None
    nlpar: str | None = None
    transform: bool | None = None


def _is_main(design: Design, naming: Naming) -> bool:
    dpars = response_named(design, naming.resp).family.dpars
    return not naming.nlpar and any(dpar.is_main and dpar.name == (naming.dpar or MAIN) for dpar in dpars)


def _choose_predictors(design: Design, known: list[Naming], trait: Trait) -> list[Naming]:
    """Return one predictor, or those of all the categories of one response."""
    responses = select_responses(design, trait.resp)
    fitting = [
        naming
        for naming in known
        if naming.resp in responses
        and trait.dpar in (None, naming.dpar or MAIN)
        and trait.nlpar in (None, naming.nlpar)
    ]
    main = [naming for naming in fitting if _is_main(design, naming)]
    if len({naming.resp for naming in main}) == 1 and response_named(design, main[0].resp).family.categories:
        return main
    if len(main or fitting) != 1:
        names = listing(naming.prefix or MAIN for naming in known)
        raise PhyloformulaError(f"The predictors that follow a tree are {names}. Choose one with resp, dpar or nlpar.")
    return main or fitting


def choose_terms(design: Design, trait: Trait) -> list[RelatedTerm]:
    """Return the terms of one group that make the trait follow a tree."""
    terms = [term for term in related_terms(design) if term.follows_one_tree]
    if not terms:
        raise PhyloformulaError(
            "Trees and ancestral states need a term that follows one tree: (1|gr(sp, cov = A)) or fcor(A, gr = sp)."
        )
    namings = _choose_predictors(design, list(dict.fromkeys(term.naming for term in terms)), trait)
    groups = list(dict.fromkeys(term.name for term in terms if term.naming in namings))
    if trait.group not in groups and (trait.group is not None or len(groups) > 1):
        raise PhyloformulaError(f"`group` must name a term that follows a tree. {suggestion(str(trait.group), groups)}")
    terms = [term for term in terms if term.naming in namings and trait.group in (None, term.name)]
    if trait.coef is not None:
        coefs = [coef for term in terms if term.block for naming, coef in term.block.columns if naming == term.naming]
        terms = [term for term in terms if term.block and (term.naming, trait.coef) in term.block.columns]
        if not terms:
            hint = suggestion(str(trait.coef), dict.fromkeys(coefs))
            raise PhyloformulaError(f"No coefficient '{trait.coef}' varies along the tree. {hint}")
    if len(sources := dict.fromkeys(term.matched.source.name for term in terms)) > 1:
        raise PhyloformulaError(
            f"This group's effects follow different trees, {listing(sources)}. Choose one with `coef` or `dpar`."
        )
    return terms


def _with_ancestors(term: RelatedTerm) -> MatchedCovariance:
    if read_clock(term.matched.source) is None:
        raise PhyloformulaError(
            f"The ancestors cannot be read from the matrix data2['{term.matched.source.name}']. "
            "Refit with the tree or its pf.vcv() in data2."
        )
    if term.block is not None and not term.block.has_one_factor:
        raise term.block.spec.node.error("Ancestral states are not defined for a term with `by` or `dist`.")
    return replace(term.matched, keeps_ancestors=True)


@dataclass(frozen=True, eq=False)
class Ancestry:
    """Draws a trait at the inner nodes of its tree and then, `with_tips`, at its levels."""

    design: Design
    trait: Trait
    terms: list[RelatedTerm]
    trees: dict[Block | None, MatchedCovariance]  # each term's covariance, with all the ancestors
    only_category: str | None  # of a categorical response, if `dpar` names one
    with_tips: bool

    @classmethod
    def of(cls, design: Design, trait: Trait, with_tips: bool = False) -> "Ancestry":
        require_flags(transform=False if trait.transform is None else trait.transform)
        terms, only_category = choose_terms(design, trait), None
        naming, family = terms[0].naming, response_named(design, terms[0].naming.resp).family
        has_categories = bool(family.categories) and _is_main(design, naming)
        if trait.transform is None:
            trait = trait._replace(transform=has_categories and trait.dpar is None and trait.coef is None)
        if trait.transform and has_categories and trait.dpar and naming.dpar:
            # One category's probability depends on the predictors of all.
            only_category = family.category_of(naming.dpar)
            terms = choose_terms(design, trait._replace(resp=naming.resp or None, dpar=None, group=terms[0].name))
        ancestry = cls(
            design, trait, terms, {term.block: _with_ancestors(term) for term in terms}, only_category, with_tips
        )
        is_slope = trait.coef not in (None, INTERCEPT)
        if (
            trait.transform
            and trait.coef
            and (has_categories or (is_slope and ancestry.link not in ("identity", "log")))
        ):
            raise PhyloformulaError(
                f"The coefficient '{trait.coef}' alone has no value on the scale of the response. Leave out "
                "`transform` or `coef`."
            )
        return ancestry

    @property
    def tree(self) -> MatchedCovariance:
        return next(iter(self.trees.values()))

    @cached_property
    def inner(self) -> Indices:
        return _inner(self.tree)

    @cached_property
    def namings(self) -> list[Naming]:
        return list(dict.fromkeys(term.naming for term in self.terms))

    @property
    def response(self) -> Response:
        return response_named(self.design, self.namings[0].resp)

    @property
    def link(self) -> str:
        naming = self.namings[0]
        return "identity" if naming.nlpar else self.response.family.link(naming.dpar or MAIN)

    @property
    def gives_probabilities(self) -> bool:
        return bool(self.trait.transform and self.response.family.categories and _is_main(self.design, self.namings[0]))

    @property
    def categories(self) -> Sequence[str]:
        """The labels of the last axis of `draw`; none if that axis has one entry."""
        if self.gives_probabilities:
            return () if self.only_category else self.response.family.categories
        return (
            [self.response.family.category_of(naming.dpar) for naming in self.namings] if len(self.namings) > 1 else ()
        )

    @cached_property
    def _weights(self) -> dict[str, Floats]:
        """By block: how much of each effect is in the state of each predictor, with shape (predictors, columns)."""
        found, coef = {}, self.trait.coef
        for block in filter(None, self.trees):
            found[block.key] = np.array(
                [[at == (naming, coef) for at in block.columns] for naming in self.namings], float
            )
            if coef is not None:
                continue
            for loading in self.design.rows.loadings[block.key]:
                if loading.naming in self.namings:
                    means = self._row_shares @ loading.matrix
                    found[block.key][self.namings.index(loading.naming), loading.columns] += means
        return found

    @cached_property
    def _row_shares(self) -> Floats:
        weights = self.design.rows.observed[self.response.name].weights
        return weights / weights.sum()

    def _mean_over_rows(self, array: Floats) -> Floats:
        return (array @ self._row_shares)[..., None]

    def draw(self, values: Values, count: int, rng: np.random.Generator) -> Floats:
        """Return states of shape (draws, nodes, categories or 1)."""
        design = self.design
        state = design.state(
            design.rows, {key: value for key, value in values.items() if key not in design.rows.loadings}
        )
        states = np.stack([np.broadcast_to(self._population(state, naming), (count, 1)) for naming in self.namings], -1)
        if None in self.trees:  # residuals, which are on the scale of the response
            return LINKS[self.link].inverse(states) + self._residuals(values, count, rng)[..., None]
        for block in filter(None, self.trees):
            states = states + self._effects(block, values, count, rng)
        return self._transformed(states, state) if self.trait.transform else states

    def _effects(self, block: Block, values: Values, count: int, rng: np.random.Generator) -> Floats:
        tree, weights = self.trees[block], self._weights[block.key]
        process, factor = tree.process(values), weights @ block.factor(values)
        assert process is not None
        if len(weights) == 1:
            noise = np.linalg.norm(factor, axis=-1, keepdims=True) * rng.standard_normal((count, len(self.inner), 1))
        else:
            noise = rng.standard_normal((count, len(self.inner), len(block.columns))) @ factor.mT
        known = np.einsum("dlk,pk->dlp", values[block.key], weights)
        inner = tree.inner_loading * condition_nodes(process, process.levels, known, noise, self.inner)
        return np.concatenate([inner, known], axis=1) if self.with_tips else inner

    def _transformed(self, states: Floats, state: State) -> Floats:
        """Apply the inverse link, with other parameters, such as thresholds, at their means over the rows."""
        if self.namings[0].nlpar:
            return states
        family, dpars = self.response.family, [naming.dpar or MAIN for naming in self.namings]
        given = averaged_given(self.response, state, self._mean_over_rows)
        for position, dpar in enumerate(dpars):
            given = given.with_value(dpar, states[..., position], given.link(dpar))
        if not self.gives_probabilities:
            return family.parameter(dpars[0], given)[..., None]
        probabilities = category_probabilities(self.response, given)
        return (
            probabilities[..., [family.categories.index(self.only_category)]] if self.only_category else probabilities
        )

    def _population(self, state: State, naming: Naming) -> Floats:
        if self.trait.coef is None:
            return self._mean_over_rows(state.linear[naming])
        name = naming.name("b", self.trait.coef)
        for parameter in self.design.parameters:
            if name in parameter.names:
                return parameter.to_columns(state.values[parameter.key])[:, [parameter.names.index(name)]]
        return np.zeros(1)

    def _residuals(self, values: Values, count: int, rng: np.random.Generator) -> Floats:
        likelihood, codes = self.design.likelihood_for(self.response), self.terms[0].codes
        state, rows = self.design.state(self.design.rows, values), TreeRows(self.tree, codes)
        mu, scales, nu = centre_of(likelihood, state)
        known, process = np.broadcast_to(likelihood.outcome(state) - mu, (count, len(codes))), rows.steps(scales)
        wanted = np.concatenate([self.inner, self.tree.skeleton.tips]) if self.with_tips else self.inner
        # A tip gets its conditional mean, so that the inner nodes' draws do not depend on `with_tips`.
        noise = np.pad(rng.standard_normal((count, len(self.inner))), ((0, 0), (0, len(wanted) - len(self.inner))))
        if nu is not None:
            freedom = nu + len(codes)
            noise *= np.sqrt((nu + rows.measure(scales, known)[0]) / freedom) * tail_factor(freedom, (count,), rng)
        nodes = condition_nodes(process, process.levels, known[..., None], noise[..., None], wanted)[..., 0]
        nodes[:, : len(self.inner)] *= self.tree.inner_loading
        return scales.sigma.mean(axis=-1, keepdims=True) * nodes


def draw_states(
    fit: Posterior, reference: Ancestry, selection: Selection, rng: np.random.Generator, nodes: slice = slice(None)
) -> Floats:
    """Return (draws, nodes, categories or 1), at some of the nodes of the `reference`, which is the first part's."""
    tips = len(reference.tree.levels) if reference.with_tips else 0
    shape = len(selection.draws), len(range(len(reference.inner) + tips)[nodes]), len(reference.categories) or 1
    states = allocate(shape, "ancestral states", "Ask for fewer draws with ndraws=, or for the summary.")
    for part, draws, first in selection.by_part(fit):
        ancestry = Ancestry.of(part.design, reference.trait, reference.with_tips)
        places = np.append(_counterparts(reference.tree, ancestry.tree), len(ancestry.inner) + np.arange(tips))[nodes]
        for where, values in part.sampled.chunks(draws, max(len(part.design.frame), len(ancestry.inner)) * shape[2]):
            drawn = ancestry.draw(values, len(draws[where]), rng)[:, places]
            states[first + where.start :][: len(drawn)] = drawn
    return states


def ancestral_states(
    fit: Posterior,
    group: str | None = None,
    *,
    coef: str | None = None,
    resp: str | None = None,
    dpar: str | None = None,
    nlpar: str | None = None,
    transform: bool | None = None,
    summary: bool = True,
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    hdi: bool = False,
    ndraws: int | None = None,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Return the state of each ancestor of the fitted tips.

    A state is the population-level predictor, averaged over the data's rows, plus what the tree gives the node.
    For an ordinal or categorical trait it is a probability for each category.

    Parameters
    ----------
    group
        Which term's tree to use, if there are several; `"fcor"` for that of the residuals.
    coef
        Give the history of this coefficient, such as a slope that varies along the tree.
    resp, dpar, nlpar
        Which predictor, if several follow the tree.
    transform
        Whether to apply the inverse link. By default that is done only for the probabilities of categories.
    summary, robust, probs, hdi
        As in `fixef`.
    ndraws, seed
        How many draws to use, and the seed for the ancestors' own variation.

    Returns
    -------
    DataFrame
        Indexed by `node`, the number in the `Tree`'s arrays; the root is 0. Categories are a second index level.
        After the estimates come the node's `label`, `depth`, number of fitted `tips`, and the `first_tip` and
        `last_tip` of those. A pooled fit has the nodes of its first tree, which stand for the common ancestor of the
        same tips in each other tree.
    """
    require_flags(summary=summary)
    estimator, selection, rng = Estimator(probs, robust, hdi), select_draws(fit, ndraws), generator(seed)
    ancestry = Ancestry.of(fit.design, Trait(group, coef, resp, dpar, nlpar, transform))
    nodes, categories = describe_nodes(ancestry.tree), ancestry.categories
    index = nodes.index
    if categories:
        index = labelled_index({"node": index.repeat(len(categories)), "category": [*categories] * len(nodes)})
    if not summary:
        return pd.DataFrame(draw_states(fit, ancestry, selection, rng).reshape(-1, len(index)), columns=index)
    numbers = [
        estimator.numbers(draw_states(fit, ancestry, selection, rng, some).reshape(len(selection.draws), -1))
        for some in batches(len(nodes), len(selection.draws) * (len(categories) or 1))
    ]
    return pd.DataFrame(np.concatenate(numbers), index, estimator.names).join(nodes)


def _inner(tree: MatchedCovariance) -> Indices:
    return np.setdiff1d(np.arange(len(tree.skeleton.parent)), tree.skeleton.tips)


def _spans(tree: MatchedCovariance, numbers: Indices) -> tuple[Indices, Indices, Indices]:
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


def describe_nodes(tree: MatchedCovariance) -> pd.DataFrame:
    whole, origin = tree.vcv.tree, tree.skeleton.origin
    labels, nodes = np.array(whole.labels, dtype=object), origin[_inner(tree)]
    count, first, last = _spans(tree, origin[tree.skeleton.tips])
    columns = {"label": labels[nodes], "depth": whole.depth[nodes], "tips": count}
    return pd.DataFrame(columns | {"first_tip": labels[first], "last_tip": labels[last]}, pd.Index(nodes, name="node"))


def _counterparts(reference: MatchedCovariance, tree: MatchedCovariance) -> Indices:
    """Return, for each inner node of `reference`, the place among `tree`'s of the same tips' common ancestor."""
    ours, theirs = reference.skeleton, tree.skeleton
    if np.array_equal(ours.parent, theirs.parent) and np.array_equal(ours.tips, theirs.tips):
        return np.arange(len(_inner(tree)))
    _, first, last = _spans(reference, theirs.origin[theirs.tips])
    # A lone tip's ancestor is its parent, and the root is the root.
    nodes = np.where(first == last, tree.vcv.tree.parent[first], common_ancestors(tree.vcv.tree, first, last))
    return np.searchsorted(theirs.origin[_inner(tree)], np.concatenate([[0], nodes[1:]]))
