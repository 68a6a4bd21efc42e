"""The table of priors, with the rows and columns that brms shows."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from phyloformula.priors.parameter import Element, Slot
from phyloformula.priors.user import ADDRESS, Prior
from phyloformula.rlang.nodes import format_number


class Row(NamedTuple):
    prior: str = ""
    lb: str = ""
    ub: str = ""
    source: str = "default"


def _show(bound: float | None) -> str:
    return format_number(bound) if bound is not None and np.isfinite(bound) else ""


def default_slot(element: Element) -> Slot:
    """Return the row that holds an element's default prior."""
    return element.slot if element.has_own_default else element.slot.lineage()[-1]


def default_rows(elements: Iterable[Element]) -> dict[Slot, Row]:
    rows: dict[Slot, Row] = {}
    for element in elements:
        bounds, whole = (_show(element.lb), _show(element.ub)), element.slot.lineage()[-1]
        if not element.has_own_default:
            rows |= {slot: Row() for slot in element.slot.lineage() if slot not in rows}
            rows[whole] = Row(element.default, *bounds)
        elif element.slot.coef and any(bounds):
            rows |= {element.slot: Row(element.default), whole: Row("", *bounds)}
        else:
            rows[element.slot] = Row(element.default, *bounds)
    return rows


def row_of(prior: Prior, default: Row) -> Row:
    return Row(prior.dist, _show(prior.lb) or default.lb, _show(prior.ub) or default.ub, default.source)


def prior_table(defaults: Mapping[Slot, Row], user: Mapping[Slot, Prior]) -> pd.DataFrame:
    rows = {
        **defaults,
        **{slot: row_of(prior, defaults.get(slot, Row()))._replace(source="user") for slot, prior in user.items()},
    }
    records = [
        [row.prior, slot.class_, slot.coef, slot.group, slot.resp, slot.dpar, slot.nlpar, row.lb, row.ub, row.source]
        for slot, row in sorted(rows.items(), key=lambda item: (item[0].class_.casefold(), item[0]))
    ]
    return pd.DataFrame(records, columns=["prior", *ADDRESS, "lb", "ub", "source"], dtype=str)
