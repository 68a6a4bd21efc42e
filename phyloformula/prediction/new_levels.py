"""Group effects for the levels in new data: as fitted, drawn given their relatives, or drawn afresh."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from phyloformula.columns.frame import Frame
from phyloformula.covariance.base import Covariance
from phyloformula.covariance.independent import Independent
from phyloformula.covariance.matched import MatchedCovariance
from phyloformula.covariance.source import Source
from phyloformula.errors import LISTED, PhyloformulaError, listing, nearest
from phyloformula.gaussian.dense import dense_conditional
from phyloformula.gaussian.observed_markov import ObservedMarkov
from phyloformula.gaussian.observed_tree import condition_nodes
from phyloformula.ops import Floats, Indices, Values
from phyloformula.terms.groups import Block
from phyloformula.trees.labels import match_labels

SAMPLE_NEW_LEVELS = ("gaussian", "uncertainty", "old_levels")


class Placement(NamedTuple):
    """The labels in some rows that were not fitted."""

    aliases: dict[str, str]  # another spelling -> the fitted or placed level that it means
    placed: list[str]  # their relation to the fitted levels is known
    strangers: list[str]  # nothing relates them to the fitted levels


def _unseen(block: Block, frame: Frame) -> list[str]:
    fitted = set(block.levels)
    return [label for label in pd.unique(block.labels(frame)) if label not in fitted]


def place_by_covariance(block: Block, frame: Frame, sources: Mapping[str, Source]) -> Placement:
    covariance, unseen = block.covariance, _unseen(block, frame)
    if not covariance.is_related or not unseen:
        return Placement({}, [], unseen)
    is_placed = covariance.can_place(block.grouping((*block.levels, *unseen), frame, sources))[len(block.levels) :]
    placed = [label for label, is_known in zip(unseen, is_placed, strict=True) if is_known]
    aliases = {}
    if isinstance(covariance, MatchedCovariance) and covariance.members.variable is None:
        labels = [*block.levels, *placed]
        tips = match_labels(labels, sources.get(covariance.source.name, covariance.source).labels).positions
        first: dict[int, str] = {}
        meant = {label: first.setdefault(tip, label) for label, tip in zip(labels, tips.tolist(), strict=True)}
        aliases = {label: meant[label] for label in placed if meant[label] != label}
    strangers = [label for label, is_known in zip(unseen, is_placed, strict=True) if not is_known]
    return Placement(aliases, [label for label in placed if label not in aliases], strangers)


def place_beside(block: Block, own: Placement, other: Block, theirs: Placement, frame: Frame) -> Placement:
    """Accept in an ordinary `(1|species)` term the new species that the tree of the `other` block has placed."""
    labels, strangers, fitted = block.labels(frame), set(own.strangers), set(block.levels)
    tips = pd.Series(other.labels(frame), dtype=object).map(lambda label: theirs.aliases.get(label, label))
    unplaced = set(labels[~tips.isin(theirs.placed).to_numpy()])
    meant = {label: theirs.aliases[label] for label in own.strangers if label in theirs.aliases}
    aliases = {label: level for label, level in meant.items() if level in fitted or level in strangers - unplaced}
    left = [label for label in own.strangers if label not in aliases]
    return Placement(
        own.aliases | aliases,
        own.placed + [label for label in left if label not in unplaced],
        [label for label in left if label in unplaced],
    )


def are_alike(block: Block, other: Block, frame: Frame) -> bool:
    """Tell whether two blocks divide the rows in the same way."""
    if len(block.levels) != len(other.levels) or len(block.spec.members) != len(other.spec.members):
        return False
    return len(set(zip(block.labels(frame), other.labels(frame), strict=True))) == len(block.levels)


def refuse_strangers(block: Block, strangers: list[str], sources: Mapping[str, Source]) -> None:
    known, where, cure = block.levels, "were not in the fitted data", "Correct the labels"
    if isinstance(block.covariance, MatchedCovariance):
        source = sources.get(block.covariance.source.name, block.covariance.source)
        known, where = tuple(source.labels), f"are not in data2['{source.name}']"
        cure += ", pass a larger tree or matrix as data2"
    guesses = [(label, nearest(label, known)) for label in strangers[:LISTED]]
    described = [f"'{label}'" + (f" (nearest: '{guess}')" if guess else "") for label, guess in guesses]
    raise PhyloformulaError(
        f"These levels of {block.name} in newdata {where}: {listing(described + strangers[LISTED:], quote=False)}. "
        f'{cure}, pass allow_new_levels=True to draw them as unrelated, or leave the effects out with re_formula="NA".'
    )


@dataclass(frozen=True, eq=False)
class Levels:
    """A block at the levels of new rows. Levels are numbered: fitted ones, then placed ones, then strangers."""

    fitted: Block
    encoder: Block  # its levels are the labels that the rows use
    numbers: Indices  # of those labels
    covariance: Covariance  # over the fitted and placed levels
    whole: Block  # over all levels; it gives their factors
    donors: Floats | None  # under "old_levels", each stranger's place among the fitted levels, from 0 to 1
    resamples: bool

    @property
    def needs_fitted_effects(self) -> bool:
        return self._has_relatives or self.resamples or bool((self.numbers < len(self.fitted.levels)).any())

    @property
    def _has_relatives(self) -> bool:
        return len(self.covariance.levels) > len(self.fitted.levels) and self.covariance.is_related

    def effects(self, values: Values, draws: int, rng: np.random.Generator) -> Floats:
        """Return the effects of the encoder's levels, with shape (draws, levels, columns)."""
        count, is_new = len(self.fitted.levels), self.numbers >= len(self.fitted.levels)
        effects = np.empty((draws, len(self.numbers), len(self.fitted.columns)))
        if not is_new.all():
            effects[:, ~is_new] = values[self.fitted.key][:, self.numbers[~is_new]]
        if is_new.any():
            effects[:, is_new] = self._new_effects(values, draws, rng)[:, self.numbers[is_new] - count]
        return effects

    def _new_effects(self, values: Values, draws: int, rng: np.random.Generator) -> Floats:
        count, placed = len(self.fitted.levels), len(self.covariance.levels) - len(self.fitted.levels)
        factors = self.whole.level_factors(values, rng)
        is_shared = factors.shape[1] == 1
        standard = rng.standard_normal((draws, len(self.whole.levels) - count, len(self.fitted.columns)))
        if len(self.whole.levels) > count + placed:
            standard[:, placed:] *= np.sqrt(np.mean(self.fitted.covariance.variances(values), -1))[..., None, None]
        if self._has_relatives and not is_shared:
            known = np.linalg.pinv(factors[:, :count]) @ values[self.fitted.key][..., None]
            standard[:, :placed] = self._given_relatives(values, known[..., 0], np.eye(known.shape[2]), rng)
        effects = (
            _coloured(standard, factors[:, 0]) if is_shared else (factors[:, count:] @ standard[..., None])[..., 0]
        )
        if self._has_relatives and is_shared:
            effects[:, :placed] = self._given_relatives(values, values[self.fitted.key], factors[:, 0], rng)
        if self.resamples:
            shares = rng.random(effects[:, placed:].shape[:2]) if self.donors is None else self.donors
            effects[:, placed:] = values[self.fitted.key][np.arange(draws)[:, None], (shares * count).astype(int)]
        return effects

    def _given_relatives(self, values: Values, known: Floats, factor: Floats, rng: np.random.Generator) -> Floats:
        """Draw the placed levels from their normal distribution conditional on the fitted ones (kriging)."""
        draws, count, k = known.shape
        if self._lineages is not None:
            process = self.covariance.process(values)
            assert process is not None
            noise = _coloured(rng.standard_normal((draws, len(self._lineages), k)), factor)
            nodes = condition_nodes(process, process.levels[:count], known, noise, self._lineages)
            return nodes[:, np.searchsorted(self._lineages, process.levels[count:])]
        if self._observed is not None:
            noise = _coloured(rng.standard_normal((draws, self._observed.pattern.size, k)), factor)
            markov = self.covariance.markov(values)
            assert markov is not None
            return self._observed.draw(markov, known, noise)
        noise = _coloured(rng.standard_normal((draws, len(self.covariance.levels) - count, k)), factor)
        if (continued := self.covariance.continued(values, known, noise)) is not None:
            return continued
        if not self.covariance.parameters:
            weights, spread = self._fixed_conditional
            return (np.tensordot(weights, known, (1, 1)) + np.tensordot(spread, noise, (1, 1))).swapaxes(0, 1)
        for draw in range(draws):
            own = {parameter.key: values[parameter.key][draw] for parameter in self.covariance.parameters}
            weights, spread = dense_conditional(self.covariance.dense(own), count)
            noise[draw] = weights @ known[draw] + spread @ noise[draw]
        return noise

    @cached_property
    def _observed(self) -> ObservedMarkov | None:
        return self.covariance.observed(len(self.fitted.levels))

    @cached_property
    def _fixed_conditional(self) -> tuple[Floats, Floats]:
        return dense_conditional(self.covariance.dense({}), len(self.fitted.levels))

    @cached_property
    def _lineages(self) -> Indices | None:
        """On a tree, the new levels' nodes and their ancestors: no other node's noise reaches them."""
        if not self.covariance.is_stepwise:
            return None
        process = self.covariance.process(self.covariance.guesses)
        assert process is not None
        is_reached, nodes = np.zeros(len(process.parent), bool), process.levels[len(self.fitted.levels) :]
        while len(nodes):
            is_reached[nodes] = True
            nodes = np.unique(process.parent[nodes])
            nodes = nodes[(nodes > 0) & ~is_reached[nodes]]
        return np.flatnonzero(is_reached)


def _coloured(noise: Floats, factor: Floats) -> Floats:
    """Return `noise @ factor.mT`. With one column, a product of numbers is many times faster."""
    return noise * factor if noise.shape[-1] == 1 else noise @ factor.mT


def learn_levels(
    block: Block,
    placement: Placement,
    frame: Frame,
    sources: Mapping[str, Source],
    how: str,
    rng: np.random.Generator,
) -> Levels:
    """Return a block at the levels of the new rows in `frame`. `how` is one of `SAMPLE_NEW_LEVELS`."""
    aliases, placed, strangers = placement
    labels = tuple(pd.unique(block.labels(frame)))
    levels = (*block.levels, *placed, *strangers)
    related = block.extended((*block.levels, *placed), frame, sources)
    return Levels(
        block,
        replace(block, covariance=Independent(labels)),
        pd.Index(levels, dtype=object).get_indexer(
            pd.Index([aliases.get(label, label) for label in labels], dtype=object)
        ),
        related.covariance,
        replace(related, covariance=Independent(related.levels)).extended(levels, frame, sources)
        if strangers
        else related,
        rng.random(len(strangers)) if how == "old_levels" else None,
        bool(strangers) and how != "gaussian",
    )
