"""Gives each parameter its prior: the user's most specific one, or else the default."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, listing, nearest
from phyloformula.ops import Floats
from phyloformula.priors.distributions import CONSTANT, FORMS, SHRINKAGE, WHOLE, Distribution, read_distribution
from phyloformula.priors.parameter import Element, Parameter, Slot, part_of
from phyloformula.priors.shrinkage import SCALE_CLASSES, WithPriors, with_shrinkage
from phyloformula.priors.table import Row, default_rows, default_slot, prior_table, row_of
from phyloformula.priors.user import Prior
from phyloformula.rlang.nodes import format_number


@dataclass(frozen=True)
class Priors:
    parameters: tuple[Parameter, ...]  # the model's, with any that its priors bring
    table: pd.DataFrame
    by_key: dict[str, tuple[Distribution, ...]]  # parameter key -> one for each of its elements; none if derived


def match_priors(parameters: Sequence[Parameter], given: Sequence[Prior], nobs: Mapping[str, int]) -> Priors:
    """Return the prior of every element of every parameter. `nobs` counts each response's rows."""
    parameters = _with_joint_parameters(parameters)
    elements = [element for parameter in parameters for element in parameter.elements]
    defaults = default_rows(elements)
    user = _by_slot(given, defaults)
    _refuse_unmatched(elements, user)
    matched = [
        (parameter, tuple(_distribution(parameter, element, user) for element in parameter.elements))
        for parameter in parameters
    ]
    matched = [_settled(parameter, priors) for parameter, priors in with_shrinkage(matched, nobs)]
    return Priors(
        tuple(parameter for parameter, _ in matched),
        prior_table(defaults, user),
        {parameter.key: priors for parameter, priors in matched},
    )


def _with_joint_parameters(parameters: Sequence[Parameter]) -> list[Parameter]:
    """Put first each parameter that samples several others jointly (`stands_for`), and derive those from it."""
    parts = {key: part_of(parameter.key, i) for parameter in parameters for i, key in enumerate(parameter.stands_for)}
    return [replace(parameter, names=parameter.stands_for) for parameter in parameters if parameter.stands_for] + [
        replace(parameter, kind="derived", elements=(), names=(), derive=parts[parameter.key])
        if parameter.key in parts
        else parameter
        for parameter in parameters
        if not parameter.stands_for
    ]


def _by_slot(given: Sequence[Prior], defaults: Mapping[Slot, Row]) -> dict[Slot, Prior]:
    """Index the user's priors by slot. Unchanged rows of a prior table are dropped, so other priors may join it."""
    changed = [
        prior
        for prior in given
        if not prior.is_from_table or row_of(prior, default := defaults.get(prior.slot, Row())) != default
    ]
    for slot, count in Counter(prior.slot for prior in changed).items():
        if count > 1:
            raise PhyloformulaError(f"There are {count} priors for ({slot}). Keep one.")
    return {prior.slot: prior for prior in changed}


def _refuse_unmatched(elements: Sequence[Element], user: Mapping[Slot, Prior]) -> None:
    slots = {slot for element in elements for slot in element.slot.lineage()}
    for slot in user:
        if slot in slots:
            continue
        intercept = replace(slot, class_="Intercept", coef="")
        alike = [other for other in slots if other.class_ == slot.class_] or slots
        closest = nearest(str(slot), map(str, sorted(alike)))
        if (slot.class_, slot.coef) == ("b", "Intercept") and intercept in slots:
            closest = str(intercept)
        elif (predicted := Slot("Intercept", slot.resp, slot.class_)) in slots:
            closest = str(predicted)
        raise PhyloformulaError(
            f"The prior for ({slot}) matches no parameter of this model. "
            + (f"Did you mean ({closest})? " if closest else "")
            + "pf.Model(...).priors, without this prior, lists them all."
        )


def _distribution(parameter: Parameter, element: Element, user: Mapping[Slot, Prior]) -> Distribution:
    lineage = [user[slot] for slot in element.slot.lineage() if slot in user]
    # As in brms, a blank prior in the row that held the default makes it flat.
    default = "" if default_slot(element) in user and parameter.kind not in WHOLE else element.default
    text = next((prior.dist for prior in lineage if prior.dist), default)
    distribution = read_distribution(text)
    if any(read_distribution(prior.dist).name in SHRINKAGE for prior in lineage):
        _check_shrinkage(element, lineage)
        return distribution
    allowed = WHOLE.get(parameter.kind, tuple(FORMS))
    if distribution.name not in (*allowed, CONSTANT):
        cure = f"{allowed[0]}(...)" if parameter.kind in WHOLE else "a distribution for one number"
        raise PhyloformulaError(f"{text} cannot be the prior for ({element.slot}). Use {cure}.")
    size = parameter.shape[0] if parameter.kind == "simplex" else 1
    if distribution.name not in FORMS and len(distribution.arguments) not in (1, size):
        count = f"1 or {size} numbers" if size > 1 else "one number"
        raise PhyloformulaError(f"{text} for ({element.slot}) needs {count}.")
    lb, ub = _bounds(parameter, element, lineage)
    least, most = max(lb, distribution.support[0]), min(ub, distribution.support[1])
    if not least < most or (distribution.name == CONSTANT and not lb <= distribution.arguments[0] <= ub):
        raise PhyloformulaError(
            f"The prior {text} leaves no possible value for ({element.slot}), which lies between "
            f"{format_number(lb)} and {format_number(ub)}. Change the prior or its bounds."
        )
    return replace(distribution, lb=least, ub=most)


def _bounds(parameter: Parameter, element: Element, lineage: Sequence[Prior]) -> tuple[float, float]:
    lb = next((prior.lb for prior in lineage if prior.lb is not None), element.lb)
    ub = next((prior.ub for prior in lineage if prior.ub is not None), element.ub)
    if parameter.kind in WHOLE and (lb, ub) != (element.lb, element.ub):
        raise PhyloformulaError(f"({element.slot}) cannot be given bounds. Remove lb and ub.")
    lowest = element.lb if element.lowest_lb is None else element.lowest_lb
    if lb < lowest or ub > element.ub:
        raise PhyloformulaError(
            f"({element.slot}) lies between {format_number(lowest)} and {format_number(element.ub)}. "
            "Keep the prior's lb and ub within that range."
        )
    return lb, ub


def _check_shrinkage(element: Element, lineage: Sequence[Prior]) -> None:
    *specific, general = lineage
    slot = general.slot
    if slot.class_ not in ("b", *SCALE_CLASSES) or slot.coef or slot.group or any(prior.dist for prior in specific):
        raise PhyloformulaError(
            f"horseshoe() and R2D2() are priors for the whole of class b, {', '.join(SCALE_CLASSES)}, so "
            f"({lineage[0].slot}) cannot have {lineage[0].dist or 'its own prior'}. Change that prior."
        )
    if any(prior.lb not in (None, element.lb) or prior.ub not in (None, element.ub) for prior in lineage):
        raise PhyloformulaError(f"{general.dist} cannot be given bounds. Remove lb and ub.")


def _settled(parameter: Parameter, priors: tuple[Distribution, ...]) -> WithPriors:
    """Check the priors of an ordered vector, and derive a simplex or correlation matrix that is constant."""
    if parameter.kind == "ordered":
        return parameter, _in_order(parameter, priors)
    if parameter.kind in WHOLE and priors and (priors[0].name == CONSTANT or parameter.shape[0] == 1):
        value = _constant_whole(parameter, priors[0].arguments if priors[0].name == CONSTANT else (1.0,))
        return replace(parameter, elements=(), derive=lambda _: value), ()
    return parameter, priors


def _constant_whole(parameter: Parameter, numbers: tuple[float, ...]) -> Floats:
    size, slot = parameter.shape[0], parameter.elements[0].slot
    if parameter.kind == "simplex":
        shares = np.broadcast_to(numbers, size)
        if shares.min() < 0 or abs(shares.sum() - 1) > 1e-4:
            raise PhyloformulaError(f"constant() for ({slot}) needs {size} shares that sum to 1, as c(...).")
        return shares / shares.sum()
    if size > 1 and not -1 / (size - 1) < numbers[0] < 1:
        raise PhyloformulaError(f"constant() for ({slot}) must be above {-1 / (size - 1):.3g} and below 1.")
    return np.linalg.cholesky(np.where(np.eye(size), 1, numbers[0]))


def _in_order(parameter: Parameter, priors: tuple[Distribution, ...]) -> tuple[Distribution, ...]:
    """Narrow each element's bounds to what the constants and bounds of its neighbours leave."""
    ranges = np.array([prior.arguments * 2 if prior.name == CONSTANT else (prior.lb, prior.ub) for prior in priors])
    lower, upper = np.maximum.accumulate(ranges[:, 0]), np.minimum.accumulate(ranges[::-1, 1])[::-1]
    if not (lower[:-1] < upper[1:]).all() or any(
        prior.name != CONSTANT and not low < high for prior, low, high in zip(priors, lower, upper, strict=True)
    ):
        raise PhyloformulaError(
            f"{listing(parameter.names)} must increase, which their priors do not allow. Change them."
        )
    return tuple(replace(prior, lb=low, ub=high) for prior, low, high in zip(priors, lower, upper, strict=True))
