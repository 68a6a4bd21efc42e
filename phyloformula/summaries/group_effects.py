"""Each level's effects: alone, or added to the population-level coefficients."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats
from phyloformula.posterior.arguments import chosen, require_flags
from phyloformula.posterior.effects import effect_batches, gather_effects
from phyloformula.posterior.estimates import PROBS, Estimator, labelled_index
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import response_named
from phyloformula.summaries.summary import coefficient_names
from phyloformula.terms.groups import Block

_THRESHOLD = re.compile(r"(.*Intercept)\[.*\]")


class Coefficient(NamedTuple):
    """At each of a group's levels, `shift` plus `sign` times one column of a block's effects."""

    group: str
    label: str
    levels: tuple[str, ...]
    block: Block | None = None
    column: int = 0
    shift: Floats | None = None
    sign: float = 1.0

    def places(self) -> np.ndarray:
        assert self.block is not None
        return np.arange(len(self.levels)) * len(self.block.columns) + self.column

    def from_effects(self, effects: Floats) -> Floats:
        if self.shift is None:
            return effects
        return self.shift[:, None] + effects if self.sign > 0 else self.shift[:, None] - effects


def group_coefficients(fit: Posterior, groups: str | Sequence[str] | None, adds_population: bool) -> list[Coefficient]:
    if not fit.design.blocks:
        raise PhyloformulaError("The model has no group terms. fit.fixef() has its coefficients.")
    found = []
    for group in chosen("groups", groups, [block.name for block in fit.design.blocks]):
        own = [
            Coefficient(group, naming.name(coef=coef), block.levels, block, column)
            for block in fit.design.blocks
            if block.name == group
            for column, (naming, coef) in enumerate(block.columns)
        ]
        found += _with_population(fit, own) if adds_population else own
    return found


def _with_population(fit: Posterior, own: list[Coefficient]) -> list[Coefficient]:
    by_label, found, used = {coefficient.label: coefficient for coefficient in own}, [], set()
    for label, name in coefficient_names(fit).items():
        threshold = _THRESHOLD.fullmatch(label)
        shift = fit.columns[name]
        if label in by_label:
            varying = by_label[label]
        elif threshold and threshold[1] in by_label:
            varying = by_label[threshold[1]]
            assert varying.block is not None
            sign = response_named(fit.design, varying.block.columns[varying.column][0].resp).family.threshold_sign
            varying, shift = varying._replace(sign=-sign), sign * shift
        else:
            varying = Coefficient(own[0].group, label, own[0].levels)
        used.add(varying.label)
        found.append(varying._replace(label=label, shift=shift))
    return found + [coefficient for coefficient in own if coefficient.label not in used]


def coefficient_draws(fit: Posterior, coefficients: Sequence[Coefficient]) -> list[Floats]:
    """Return an array of shape (draws, levels) for each."""
    places, owners = _places(coefficients)
    effects, found = gather_effects(fit.sampled, places), []
    for number, coefficient in enumerate(coefficients):
        if coefficient.block is None:
            found.append(
                np.broadcast_to(np.asarray(coefficient.shift)[:, None], (fit.sampled.count, len(coefficient.levels)))
            )
        else:
            found.append(
                coefficient.from_effects(effects[coefficient.block.key][:, owners[coefficient.block.key] == number])
            )
    return found


def _places(coefficients: Sequence[Coefficient]) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return the effects needed from each block, and the number of the coefficient that each is for."""
    numbers: dict[str, list[int]] = {}
    for number, coefficient in enumerate(coefficients):
        if coefficient.block is not None:
            numbers.setdefault(coefficient.block.key, []).append(number)
    places = {key: np.concatenate([coefficients[i].places() for i in own]) for key, own in numbers.items()}
    return places, {key: np.repeat(own, len(coefficients[own[0]].levels)) for key, own in numbers.items()}


def _estimates(fit: Posterior, coefficients: Sequence[Coefficient], estimator: Estimator) -> Floats:
    places, owners = _places(coefficients)
    found = [
        []
        if coefficient.block
        else [estimator.numbers(np.asarray(coefficient.shift)[:, None]).repeat(len(coefficient.levels), axis=0)]
        for coefficient in coefficients
    ]
    for key, span, effects in effect_batches(fit.sampled, places):
        for number, start, count in zip(*np.unique(owners[key][span], True, return_counts=True), strict=True):
            found[number].append(estimator.numbers(coefficients[number].from_effects(effects[:, start:][:, :count])))
        del effects  # or it would be held while the next batch is made
    return np.concatenate([piece for pieces in found for piece in pieces])


def _table(
    fit: Posterior, coefficients: list[Coefficient], pars: str | Sequence[str] | None, how: Estimator, summary: bool
) -> pd.DataFrame:
    require_flags(summary=summary)
    labels = chosen("pars", pars, [coefficient.label for coefficient in coefficients])
    kept = [coefficient for coefficient in coefficients if coefficient.label in labels]
    if not kept:
        raise PhyloformulaError("`groups` or `pars` is empty. Name at least one, or leave it out.")
    index = labelled_index(
        {
            "group": [coefficient.group for coefficient in kept for _ in coefficient.levels],
            "level": [level for coefficient in kept for level in coefficient.levels],
            "coef": [coefficient.label for coefficient in kept for _ in coefficient.levels],
        }
    )
    order = np.lexsort(index.codes[::-1])
    if not summary:
        return pd.DataFrame(np.hstack(coefficient_draws(fit, kept))[:, order], columns=index[order], copy=False)
    return pd.DataFrame(_estimates(fit, kept, how)[order], index=index[order], columns=how.names)


def ranef(
    fit: Posterior,
    summary: bool = True,
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    pars: str | Sequence[str] | None = None,
    groups: str | Sequence[str] | None = None,
    hdi: bool = False,
) -> pd.DataFrame:
    """Return the group-level effects, indexed by `group`, `level` and `coef`.

    `groups` picks the groups to keep, by default all. The other arguments are those of `fixef`.
    """
    return _table(fit, group_coefficients(fit, groups, False), pars, Estimator(probs, robust, hdi), summary)


def coef(
    fit: Posterior,
    summary: bool = True,
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    pars: str | Sequence[str] | None = None,
    groups: str | Sequence[str] | None = None,
    hdi: bool = False,
) -> pd.DataFrame:
    """Return each level's coefficients: the population-level ones plus that group's effects, draw by draw.

    The arguments and the index are those of `ranef`. As in brms, an ordinal model gives each threshold minus the
    level's intercept; `cratio` and `acat` give the intercept minus the threshold.
    """
    return _table(fit, group_coefficients(fit, groups, True), pars, Estimator(probs, robust, hdi), summary)
