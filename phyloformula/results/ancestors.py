"""Draws a predictor at every ancestor of the fitted tips, given each draw's effects or residuals."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeGuard

import numpy as np

from phyloformula.covariance.base import Covariance
from phyloformula.covariance.matched import Matched
from phyloformula.covariance.rows import TreeRows
from phyloformula.covariance.timed import read_clock
from phyloformula.design.design import Design
from phyloformula.design.residual_covariance import CorrelatedRows, tail_factor
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.families.links import LINKS
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Floats, Values
from phyloformula.priors.parameter import Naming
from phyloformula.results.conditioning import condition_nodes
from phyloformula.results.selection import select_responses
from phyloformula.terms.groups import Block

RESIDUALS = "fcor"

type Owner = Block | CorrelatedRows


def _is_on_one_tree(covariance: Covariance) -> TypeGuard[Matched]:
    return isinstance(covariance, Matched) and covariance.source.vcv is not None and covariance.members.variable is None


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
        if group not in groups and (group is not None or len(groups) > 1):
            raise PhyloformulaError(f"`group` must name a term that follows a tree. {suggestion(group or '', groups)}")
        owners = groups[group or next(iter(groups))]
        if coef is not None:
            coefs = {
                name: each for each in owners if isinstance(each, Block) for at, name in each.columns if at == naming
            }
            if coef not in coefs:
                raise PhyloformulaError(f"No coefficient '{coef}' varies along the tree. {suggestion(coef, coefs)}")
            owners = [coefs[coef]]
        terms = [(owner, _with_ancestors(owner)) for owner in owners]
        if len({tree.source.name for _, tree in terms}) > 1:
            raise PhyloformulaError("This group's effects follow different trees. Choose one with `coef`.")
        return cls(design, naming, coef, terms)

    @property
    def tree(self) -> Matched:
        return self.terms[0][1]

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
        """Return states of shape (draws, nodes of the skeleton)."""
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
            noise = spread * rng.standard_normal((count, len(process.parent), 1))
            nodes = condition_nodes(process, process.levels, values[block.key] @ weights[:, None], noise)
            states = states + tree.inner_loading * nodes[..., 0]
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
        noise = rng.standard_normal((count, len(process.parent)))
        if nu is not None:
            freedom = nu + len(rows.codes)
            noise *= np.sqrt((nu + rows.measure(scales, known)[0]) / freedom) * tail_factor(freedom, (count,), rng)
        nodes = condition_nodes(process, process.levels, known[..., None], noise[..., None])
        return scales.sigma.mean(axis=-1, keepdims=True) * self.tree.inner_loading * nodes[:, : -len(rows.codes), 0]
