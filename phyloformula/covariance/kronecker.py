"""The product of two covariances, as for hosts and their parasites (Hadfield and others 2014, Am. Nat. 183)."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.covariance.base import Covariance
from phyloformula.covariance.choose import STRUCTURES, named_covariance
from phyloformula.covariance.grouping import Grouping
from phyloformula.covariance.matched import MatchedCovariance
from phyloformula.gaussian.dense import square_root
from phyloformula.gaussian.markov import Markov, from_covariance
from phyloformula.gaussian.roots import DenseRoot, Product, Root, independent_contrasts
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.rlang.nodes import Call, Node, unwrap
from phyloformula.rlang.values import as_text
from phyloformula.trees.labels import match_labels


class Factor(NamedTuple):
    """One of the two covariances, over the distinct labels of its own column."""

    covariance: MatchedCovariance
    variable: Node
    codes: Indices  # of each level of the product

    def root(self) -> Root:
        covariance = self.covariance
        process = covariance.process({}) if covariance.source.vcv is not None else None
        if process is not None:
            return independent_contrasts(process)
        return covariance.root or DenseRoot(square_root(covariance.dense({})))

    def grouping(self, whole: Grouping, start: int) -> tuple[Grouping, Indices]:
        """Return its labels with those of the product's levels from `start` on, and those levels' codes."""
        labels, own = as_text(whole.frame[self.variable])[whole.first_rows(start)], self.covariance.levels
        codes = match_labels(labels.tolist(), own).positions
        new, distinct = pd.factorize(labels[codes < 0])
        codes[codes < 0] = len(own) + new
        return _alone(whole, self.variable, (*own, *distinct)), codes


def _alone(whole: Grouping, variable: Node, levels: tuple[str, ...]) -> Grouping:
    return replace(whole, name=variable.text, levels=levels, variables=(variable,))


@dataclass(frozen=True, eq=False)
class Kronecker(Covariance):
    is_sparse = True

    factors: tuple[Factor, ...]
    group: str  # for messages

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(note for factor in self.factors for note in factor.covariance.notes)

    @property
    def typical_variance(self) -> float:
        return float(self.variances({}).mean()) or 1.0

    @property
    def is_diagonal(self) -> bool:
        return all(factor.covariance.is_diagonal for factor in self.factors)

    @property
    def relation(self) -> Hashable:
        return frozenset((factor.covariance.source.name, factor.variable) for factor in self.factors)

    def dense(self, values: Values) -> Array:
        cure = "Predict or compare on a model with fewer pairs."
        limits.refuse_above(limits.DENSE_LEVELS, len(self.levels), f"Levels of {self.group} in a dense matrix", cure)
        left, right = (covariance.dense({})[np.ix_(codes, codes)] for covariance, _, codes in self.factors)
        return np.multiply(left, right, out=left)

    def variances(self, values: Values) -> Floats:
        return np.prod([covariance.variances({})[codes] for covariance, _, codes in self.factors], axis=0)

    def base_variances(self, values: Values) -> Floats:
        """Return the variances less what all pairs share through both trees' stems, which the intercept absorbs."""
        return self.variances({}) - np.prod([max(0.0, factor.covariance.dense({}).min()) for factor in self.factors])

    @cached_property
    def root(self) -> Root:
        left, right = self.factors
        return Product(left.root(), right.root(), left.codes, right.codes)

    @property
    def has_spectrum(self) -> bool:
        return len(self.levels) <= limits.DENSE_LEVELS

    @property
    def markov_entries(self) -> float:
        return len(self.levels) ** 2 / 2

    @cached_property
    def _markov(self) -> Markov:
        return from_covariance([np.arange(len(self.levels))], [self.dense({})])

    def markov(self, values: Values) -> Markov:
        return self._markov

    def can_place(self, grouping: Grouping) -> np.ndarray:
        is_placed = np.ones(len(grouping.levels), bool)
        for factor in self.factors:
            own, codes = factor.grouping(grouping, len(self.levels))
            is_placed[len(self.levels) :] &= factor.covariance.can_place(own)[codes]
        return is_placed

    def extended(self, grouping: Grouping) -> "Kronecker":
        factors = []
        for factor in self.factors:
            own, codes = factor.grouping(grouping, len(self.levels))
            factors.append(
                Factor(factor.covariance.extended(own), factor.variable, np.concatenate([factor.codes, codes]))
            )
        return replace(self, levels=grouping.levels, factors=tuple(factors))


def kronecker(node: Call, grouping: Grouping) -> Kronecker:
    names = node.operands if node.name == "%x%" else [node.bind(["X", "Y"], 2)[0][side] for side in "XY"]
    names = [unwrap(name) for name in names]
    if calls := [name for name in names if isinstance(name, Call)]:
        raise calls[0].error(
            f"A Kronecker product takes two names from data2, and not {calls[0].name}(). Name each matrix there."
        )
    if len(grouping.variables) != 2:
        raise node.error(
            f"{node} relates pairs, so it needs a grouping of two columns, as in gr(host:parasite, cov = {node})."
        )
    rows = grouping.first_rows()
    columns = [pd.factorize(as_text(grouping.frame[variable])[rows]) for variable in grouping.variables]

    def share_found(order: list[Node]) -> float:
        pairs = zip(columns, order, strict=True)
        return sum(
            np.mean(match_labels(list(labels), grouping.source(name).labels).positions >= 0)
            for (_, labels), name in pairs
        )

    # Where the labels would fit either way round, the order is the formula's.
    order = max([names, names[::-1]], key=share_found)
    factors = [
        Factor(named_covariance(name, _alone(grouping, variable, tuple(labels))), variable, codes)
        for name, variable, (codes, labels) in zip(order, grouping.variables, columns, strict=True)
    ]
    cells = len(columns[0][1]) * len(columns[1][1])
    limits.refuse_above(limits.PRODUCT_CELLS, cells, f"Possible pairs in {grouping.name}", "Fit one clade at a time.")
    return Kronecker(grouping.levels, tuple(factors), grouping.name)


STRUCTURES["%x%"] = STRUCTURES["kronecker"] = kronecker
