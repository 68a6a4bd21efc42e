"""Covariances whose levels are matched to a tree or matrix, alone or within communities as in `site:sp`."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.covariance.base import Covariance
from phyloformula.covariance.enlarge import on_fitted_scale
from phyloformula.covariance.forest import forest, lineages
from phyloformula.covariance.grouping import Grouping
from phyloformula.covariance.source import Source
from phyloformula.errors import listing
from phyloformula.ops import Floats, Indices, Values
from phyloformula.rlang.values import as_text
from phyloformula.trees.labels import Matching, match_labels
from phyloformula.trees.vcv import Skeleton, Vcv


class Members(NamedTuple):
    """For each level: its label in the source, and the community within which it is related to others."""

    taxa: tuple[str, ...]
    communities: tuple[tuple[str, ...], ...]
    variable: int | None  # which of the grouping's variables has the taxa; None if the levels themselves are

    @property
    def distinct(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.taxa))


def read_members(grouping: Grouping, source: Source) -> Members:
    """Return each level's taxon and community.

    In an interaction such as `site:sp`, the taxa are the variable whose labels the source has, unless it has those of
    the combinations.
    """

    def share_found(members: Members) -> float:
        return float(np.mean(match_labels(members.distinct, source.labels).positions >= 0))

    whole = _members(grouping, None)
    if len(grouping.variables) < 2 or share_found(whole) == 1:
        return whole
    options = [whole, *(_members(grouping, variable) for variable in range(len(grouping.variables)))]
    shares = [share_found(option) for option in options]
    if shares.count(1) > 1:
        rivals = listing(node.text for node, share in zip(grouping.variables, shares[1:], strict=True) if share == 1)
        raise grouping.variables[0].error(
            f"data2['{source.name}'] has the labels of each of {rivals}, so either could be the one that it relates. "
            "Give the other labels of its own."
        )
    return options[int(np.argmax(shares))]


def _members(grouping: Grouping, variable: int | None, start: int = 0) -> Members:
    """Return the members for the levels from `start` on."""
    if variable is None:
        return Members(grouping.levels[start:], ((),) * (len(grouping.levels) - start), None)
    rows = grouping.first_rows(start)
    columns = [as_text(grouping.frame[node])[rows].tolist() for node in grouping.variables]
    taxa = columns.pop(variable)
    return Members(tuple(taxa), tuple(zip(*columns, strict=True)), variable)


@dataclass(frozen=True, eq=False)
class MatchedCovariance(Covariance):
    """A covariance whose levels are matched by label to a value of `data2`."""

    model_of_evolution: ClassVar[str] = ""  # as a methods paragraph names it

    source: Source
    members: Members
    group: str  # for messages
    keeps_ancestors: bool = field(default=False, kw_only=True)  # also those that do not affect the levels' covariance

    def __post_init__(self) -> None:
        self.positions  # noqa: B018 (matching checks the labels)

    @cached_property
    def _taxa(self) -> Matching:
        return self.source.match(self.members.distinct, self.group)

    @cached_property
    def positions(self) -> Indices:
        """Each level's position in the source."""
        return self._taxa.positions[pd.factorize(np.array(self.members.taxa, dtype=object))[0]]

    @cached_property
    def communities(self) -> Indices:
        numbers: dict[tuple[str, ...], int] = {}
        return np.array([numbers.setdefault(community, len(numbers)) for community in self.members.communities])

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self.source.notes(self._taxa))

    @property
    def typical_variance(self) -> float:
        return float(self.source.diagonal[self._taxa.positions].mean()) or 1.0

    @property
    def relation(self) -> Hashable:
        return self.source.name, len(np.unique(self.communities))

    @property
    def is_diagonal(self) -> bool:
        if self.source.vcv is not None:
            return not self.skeleton.depth[self.skeleton.parent].any()
        matrix = self.among_levels(self.source)
        return np.count_nonzero(matrix) == np.count_nonzero(np.diag(matrix))

    @property
    def is_stepwise(self) -> bool:
        return self.source.vcv is not None

    @property
    def vcv(self) -> Vcv:
        assert self.source.vcv is not None
        return self.source.vcv

    @cached_property
    def skeleton(self) -> Skeleton:
        if self.keeps_ancestors:
            return lineages(self.vcv.tree, self.positions)
        if self.members.variable is None:
            return self.vcv.skeleton(self.positions)
        return forest(self.vcv.tree, self.positions, self.communities)

    @property
    def inner_loading(self) -> float:
        """The factor that puts the inner nodes of `process` on the scale of a tip of mean depth."""
        return float(np.mean(self.vcv.loading**-2.0) ** -0.5)

    def variances(self, values: Values) -> Floats:
        return self.source.diagonal[self.positions]

    def among_levels(self, source: Source) -> Floats:
        """Return the entries of a source like this one for the levels, with zeros between communities."""
        cure = 'Pass a tree or its vcv() in data2, and fit with method="auto", which needs no matrix.'
        limits.refuse_above(limits.DENSE_LEVELS, len(self.levels), f"Levels of {self.group} in a dense matrix", cure)
        if self.members.variable is None:
            return source.dense(self.positions)
        distinct, codes = np.unique(self.positions, return_inverse=True)
        return source.dense(distinct)[np.ix_(codes, codes)] * (self.communities[:, None] == self.communities)

    def _joined(self, grouping: Grouping) -> Members:
        own, new = self.members, _members(grouping, self.members.variable, len(self.levels))
        return Members(own.taxa + new.taxa, own.communities + new.communities, own.variable)

    def can_place(self, grouping: Grouping) -> np.ndarray:
        matching = match_labels(self._joined(grouping).taxa, grouping.sources.get(self.source.name, self.source).labels)
        return (matching.positions >= 0) | (np.arange(len(grouping.levels)) < len(self.levels))

    def extended(self, grouping: Grouping) -> Self:
        source = grouping.sources.get(self.source.name, self.source)
        if source is not self.source:
            fitted = source.match(self.members.distinct, self.group).positions
            source = on_fitted_scale(source, fitted, self.source, self._taxa.positions)
        return self._over(grouping.levels, source, self._joined(grouping))

    def _over(self, levels: tuple[str, ...], source: Source, members: Members) -> Self:
        return replace(self, levels=levels, source=source, members=members)
