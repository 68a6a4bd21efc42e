"""The priors that users give: as objects, as a table, or as R text."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from phyloformula.errors import PhyloformulaError
from phyloformula.priors.parameter import Slot
from phyloformula.rlang.evaluate import constant
from phyloformula.rlang.nodes import Call, Name, Node, Text, is_call, split, unwrap
from phyloformula.rlang.parser import parse
from phyloformula.rlang.values import label

ADDRESS = ("class", "coef", "group", "resp", "dpar", "nlpar")
# Cholesky factors are how Stan holds correlations, and brms accepts their class names too.
CLASS_ALIASES = {"L": "cor", "Lrescor": "rescor", "Lme": "corme"}


@dataclass(frozen=True)
class Prior:
    dist: str
    slot: Slot
    lb: float | None = None
    ub: float | None = None
    is_from_table: bool = False

    def __add__(self, other: Any) -> list["Prior"]:
        return as_priors([self, other])

    def __radd__(self, other: Any) -> list["Prior"]:
        return as_priors([other, self])


def _bound(value: Any, name: str) -> float | None:
    if isinstance(value, str):
        value = constant(parse(value)) if value.strip() else None
    try:
        return None if value is None or pd.isna(value) else float(value)
    except (TypeError, ValueError):
        raise PhyloformulaError(f"`{name}` of a prior must be one number, not {value!r}.") from None


def prior(
    dist: str,
    class_: str = "b",
    coef: str = "",
    group: str = "",
    resp: str = "",
    dpar: str = "",
    nlpar: str = "",
    lb: float | str | None = None,
    ub: float | str | None = None,
) -> Prior:
    """Give a prior to a class of parameters, or to those of one group or coefficient.

    Parameters
    ----------
    dist
        A distribution in Stan's notation, such as `"normal(0, 2)"`. Blank is flat, or inherited.
    class_, coef, group, resp, dpar, nlpar
        The row of `model.priors` that it is for.
    lb, ub
        Bounds, at which the distribution is truncated.
    """
    if not isinstance(dist, str):
        raise PhyloformulaError(f'A prior must be text such as "normal(0, 1)", not {type(dist).__name__}.')
    kind, resp, dpar, nlpar, group, coef = (
        "" if value is None else label(value) for value in (class_, resp, dpar, nlpar, group, coef)
    )
    slot = Slot(CLASS_ALIASES.get(kind, kind), resp, "" if dpar == "mu" else dpar, nlpar, group, coef)
    return Prior(dist.strip(), slot, _bound(lb, "lb"), _bound(ub, "ub"))


def as_priors(priors: Any) -> list[Prior]:
    """Read anything that `prior=` accepts."""
    if priors is None or isinstance(priors, Prior):
        return [] if priors is None else [priors]
    if isinstance(priors, str | Node):
        return _from_r(parse(priors) if isinstance(priors, str) else priors)
    if isinstance(priors, pd.DataFrame):
        return _from_table(priors)
    if isinstance(priors, list | tuple):
        return [found for item in priors for found in as_priors(item)]
    raise PhyloformulaError(
        f"`prior` must come from pf.prior(), or be a list, a table or R text, not {type(priors).__name__}."
    )


def _from_table(table: pd.DataFrame) -> list[Prior]:
    if not {"prior", "class"} <= set(table.columns):
        raise PhyloformulaError("A table of priors needs the columns 'prior' and 'class', like model.priors.")
    rows = table.reindex(columns=["prior", *ADDRESS, "lb", "ub"]).astype(object)
    # brms prints an inherited prior in every row that it reaches.
    rows = rows[table.get("source", pd.Series("", table.index)).ne("(vectorized)").to_numpy()]
    rows = rows.where(rows.notna(), "").replace("(flat)", "")
    return [replace(prior(*row), is_from_table=True) for row in rows.itertuples(index=False)]


def _from_r(node: Node) -> list[Prior]:
    node = unwrap(node)
    if node.text == "NULL":
        return []
    if isinstance(node, Call) and (node.name in ("c", "rbind", "empty_prior") or (node.is_binary and node.name == "+")):
        return [found for part in (split(node, "+") if node.is_binary else node.operands) for found in _from_r(part)]
    if not (isinstance(node, Call) and is_call(node, "prior", "prior_", "set_prior", "prior_string")):
        raise node.error(
            'R text for priors must call prior() or set_prior(). In Python, write pf.prior("normal(0, 1)", "b").'
        )
    arguments, _ = node.bind(["prior", *ADDRESS, "lb", "ub", "tag", "check"], required=1)
    arguments.pop("tag", None)  # it only labels a term of Stan's output
    if "check" in arguments and constant(arguments.pop("check")) is not True:
        raise node.error("check = FALSE passes raw Stan code, which is not supported. Give the prior a class.")
    given = {name: _argument(value, node.name, name) for name, value in arguments.items()}
    size = max(map(len, given.values()))
    if any(len(values) not in (1, size) for values in given.values()):
        raise node.error("The vectors in this prior differ in length. Write one prior for each.")
    keywords = {"prior": "dist", "class": "class_"}
    return [
        prior(**{keywords.get(name, name): values[i % len(values)] for name, values in given.items()})
        for i in range(size)
    ]


def _argument(node: Node, function: str, name: str) -> list[Any]:
    """Return the values of one argument. R's prior() quotes its arguments; set_prior() and the others evaluate them."""
    if isinstance(node, Call) and node.name == "~":
        return [node.operands[-1].text]
    if function == "prior" and is_call(node, "c"):
        return [value for part in node.operands for value in _argument(part, function, name)]  # type: ignore[attr-defined]
    if node.text in ("NA", "NULL") and name != "prior":
        return [None]
    if function == "prior" and name not in ("lb", "ub"):
        return [node.value if isinstance(node, Text) else node.name if isinstance(node, Name) else node.text]
    value = constant(node)
    return value if isinstance(value, list) else [value]
