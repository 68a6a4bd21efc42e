"""Gives each parameter its prior: the user's most specific one, or else the default."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, nearest
from phyloformula.priors.distributions import CONSTANT, FORMS, WHOLE, Distribution, read_distribution
from phyloformula.priors.parameter import Element, Parameter, Slot
from phyloformula.priors.user import ADDRESS, Prior
from phyloformula.rlang.nodes import format_number


@dataclass(frozen=True)
class Priors:
    parameters: tuple[Parameter, ...]  # the model's, with any that its priors bring
    table: pd.DataFrame
    by_key: dict[str, tuple[Distribution, ...]]  # parameter key -> one for each of its elements


def match_priors(parameters: Sequence[Parameter], given: Sequence[Prior], nobs: int) -> Priors:
    elements = [element for parameter in parameters for element in parameter.elements]
    _refuse_unmatched(elements, given)
    user = {each.slot: each for each in given}
    by_key = {
        parameter.key: tuple(_distribution(parameter, element, user) for element in parameter.elements)
        for parameter in parameters
    }
    return Priors(tuple(parameters), _table(elements, user), by_key)


def _refuse_unmatched(elements: list[Element], given: Sequence[Prior]) -> None:
    slots = {slot for element in elements for slot in element.slot.lineage()}
    for slot, count in Counter(each.slot for each in given).items():
        if count > 1:
            raise PhyloformulaError(f"There are {count} priors for ({slot}). Keep one.")
        if slot not in slots:
            alike = [each for each in slots if each.class_ == slot.class_] or slots
            closest = nearest(str(slot), map(str, sorted(alike)))
            if slot.coef == "Intercept" and replace(slot, class_="Intercept", coef="") in slots and slot.class_ == "b":
                closest = str(replace(slot, class_="Intercept", coef=""))
            raise PhyloformulaError(
                f"The prior for ({slot}) matches no parameter of this model. "
                + (f"Did you mean ({closest})? " if closest else "")
                + "pf.Model(...).priors, without this prior, lists them all."
            )


def _distribution(parameter: Parameter, element: Element, user: dict[Slot, Prior]) -> Distribution:
    lineage = [user[slot] for slot in element.slot.lineage() if slot in user]
    text = next((each.dist for each in lineage if each.dist), None)
    if text is None:
        # As in brms, a blank prior in the row that held the default makes it flat.
        is_cleared = any(
            each.slot == _default_slot(element) and each.lb is None and each.ub is None for each in lineage
        )
        text = "" if is_cleared and parameter.kind not in WHOLE else element.default
    distribution = read_distribution(text)
    allowed = WHOLE.get(parameter.kind, (*FORMS, CONSTANT))
    if distribution.name not in allowed:
        cure = f"{allowed[0]}(...)" if parameter.kind in WHOLE else "a distribution for one number"
        raise PhyloformulaError(f"{text} cannot be the prior for ({element.slot}). Use {cure}.")
    lb = next((each.lb for each in lineage if each.lb is not None), element.lb)
    ub = next((each.ub for each in lineage if each.ub is not None), element.ub)
    if parameter.kind != "real" and (lb, ub) != (element.lb, element.ub):
        raise PhyloformulaError(f"({element.slot}) cannot be given bounds. Remove lb and ub.")
    if parameter.kind == "simplex":
        if len(distribution.arguments) not in (1, parameter.shape[0]):
            raise PhyloformulaError(f"{text} for ({element.slot}) needs 1 or {parameter.shape[0]} numbers.")
        return distribution
    lb, ub = max(lb, element.lb, distribution.support[0]), min(ub, element.ub, distribution.support[1])
    if not lb < ub or (distribution.name == CONSTANT and not lb <= distribution.arguments[0] <= ub):
        raise PhyloformulaError(
            f"The prior {text} leaves no possible value for ({element.slot}), which lies between "
            f"{format_number(element.lb)} and {format_number(element.ub)}. Change the prior or its bounds."
        )
    return replace(distribution, lb=lb, ub=ub)


def _default_slot(element: Element) -> Slot:
    return element.slot if element.has_own_default else element.slot.lineage()[-1]


def _table(elements: list[Element], user: dict[Slot, Prior]) -> pd.DataFrame:
    def show(bound: float | None) -> str:
        return format_number(bound) if bound is not None and np.isfinite(bound) else ""

    rows: dict[Slot, list[str]] = {}
    for element in elements:
        for slot in element.slot.lineage():
            if slot == _default_slot(element):
                rows[slot] = [element.default, show(element.lb), show(element.ub), "default"]
            elif slot in user or not element.has_own_default:
                rows.setdefault(slot, ["", "", "", "default"])
            elif slot == element.slot.lineage()[-1] and np.isfinite(element.lb):
                rows.setdefault(slot, ["", show(element.lb), show(element.ub), "default"])
    for slot, given in user.items():
        default, lb, ub, _ = rows[slot]
        keeps_default = not given.dist and (given.lb is not None or given.ub is not None)
        rows[slot] = [default if keeps_default else given.dist, show(given.lb) or lb, show(given.ub) or ub, "user"]
    records = [
        [dist, slot.class_, slot.coef, slot.group, slot.resp, slot.dpar, slot.nlpar, *rest]
        for slot, (dist, *rest) in sorted(rows.items(), key=lambda row: (row[0].class_.casefold(), row[0]))
    ]
    return pd.DataFrame(records, columns=["prior", *ADDRESS, "lb", "ub", "source"], dtype=str)
