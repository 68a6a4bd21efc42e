"""Looks up the R variables that a `brm()` call names, and computes the simple expressions around them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.columns.frame import as_data_frame
from phyloformula.errors import listing
from phyloformula.families.choose import as_family
from phyloformula.formula.reading import READERS
from phyloformula.formula.spec import Spec, as_spec
from phyloformula.priors.user import Prior, as_priors
from phyloformula.rlang.evaluate import CONSTANTS, Scope, constant, option
from phyloformula.rlang.nodes import Argument, Call, Name, Node, Number, Text, call, is_call, split
from phyloformula.rlang.parser import parse
from phyloformula.rlang.values import is_logical
from phyloformula.translation.arguments import family_and_link
from phyloformula.translation.syntax import injected, map_operands, plain
from phyloformula.trees.vcv import vcv

UNCHANGED = ("as.data.frame", "data.frame", "as_tibble", "as.matrix", "droplevels", "ungroup")


def _literal(value: Any) -> Node | None:
    if isinstance(value, bool | np.bool_):
        return Name(str(value).upper())
    if isinstance(value, str):
        return Text(value)
    if isinstance(value, Real):
        return Number(float(value))
    if isinstance(value, list | tuple) and all(isinstance(item, str | Real) for item in value):
        return call("c", *(node for item in value if (node := _literal(item))))
    return Name("NULL") if value is None else None


class Objects:
    """The Python objects that stand for R's variables. Each method reads a node as one kind of thing."""

    def __init__(self, objects: Mapping[str, Any]) -> None:
        self.objects = objects

    def key(self, node: Node) -> str | None:
        """Return the name under which a variable was supplied; `my.data` may be passed as `my_data=`."""
        spellings = (node.name, node.name.replace(".", "_")) if isinstance(node, Name) else ()
        return next((spelling for spelling in spellings if spelling in self.objects), None)

    def is_held(self, node: Node) -> bool:
        return self.key(node) is not None or is_call(node, "$", "[[")

    def value(self, node: Node) -> Any:
        """Return a variable, an element of one, a list, a covariance, some rows of a table, or a constant."""
        node = plain(node)
        if (key := self.key(node)) is not None:
            return self.objects[key]
        if isinstance(node, Name) and node.name not in CONSTANTS:
            supplied = f" It was given {listing(self.objects)}." if self.objects else ""
            keyword = node.name.replace(".", "_")
            raise node.error(f"The call needs '{node.name}'. Pass it as from_r(call, {keyword}=...).{supplied}")
        if not isinstance(node, Call):
            return constant(node)
        if node.name in ("$", "[[") and len(node.operands) == 2:
            return self._element(node)
        if node.name == "list":
            return self._list(node)
        if node.name in UNCHANGED and len(node.operands) == 1:
            return self.value(node.operands[0])
        if node.name in ("vcv", "vcv.phylo"):
            arguments, _ = node.bind(["phy", "model", "corr"], required=1)
            if option(arguments, "model", "Brownian") != "Brownian":
                raise node.error('vcv() knows only model = "Brownian".')
            return vcv(self.value(arguments["phy"]), corr=option(arguments, "corr", False))
        if node.name in ("subset", "filter", "na.omit", "[") and node.operands:
            return self._rows(node)
        return constant(self.inline(node))

    def _list(self, node: Call) -> Any:
        names = [name for name, _ in node.arguments if name is not None]
        if names and len(set(names)) != len(node.arguments):
            raise node.error("Give each element of this list a name of its own, as in list(A = A).")
        values = [self.value(operand) for operand in node.operands]
        return dict(zip(names, values, strict=True)) if names or not values else values

    def _element(self, node: Call) -> Any:
        holder = self.value(node.operands[0])
        index = node.operands[1]
        key = index.name if node.name == "$" and isinstance(index, Name) else self.value(index)
        if isinstance(key, str) and isinstance(holder, Mapping | pd.DataFrame) and key in holder:
            return holder[key]
        items = list(holder.values()) if isinstance(holder, Mapping) else holder
        if isinstance(key, Real) and isinstance(items, list | tuple) and 1 <= float(key) <= len(items):
            return items[int(float(key)) - 1]
        raise index.error(f"{node.operands[0]} has no element {index}.")

    def _rows(self, node: Call) -> pd.DataFrame:
        source, *conditions = node.operands
        table = as_data_frame(self.value(source))
        cure = "Only rows can be chosen here, by a condition. Prepare the data in Python and pass them by name."
        if node.name == "[" and (len(conditions) != 2 or conditions.pop().text):
            raise node.error(cure)
        if any(name not in (None, "x", "subset") for name, _ in node.arguments):
            raise node.error(cure)
        if len(conditions) != {"subset": 1, "na.omit": 0}.get(node.name, len(conditions)):
            raise node.error(cure)
        keep = table.notna().all(axis=1).to_numpy() if node.name == "na.omit" else np.ones(len(table), bool)
        for condition in conditions:
            truth = Scope(table).evaluate(self._on_columns(condition, source, table))
            if not is_logical(truth) or len(truth) not in (1, len(table)):
                raise condition.error(cure)
            keep = keep & truth.to_numpy(dtype=bool, na_value=False)
        return table[keep]

    def _on_columns(self, node: Node, source: Node, table: pd.DataFrame) -> Node:
        if isinstance(node, Call) and node.name == "$" and node.operands[0] == source:
            return node.operands[1]
        if variable := injected(node):
            return self.inline(variable)
        if isinstance(node, Name):
            return node if node.name in table.columns else self.inline(node)
        return map_operands(node, lambda operand: self._on_columns(operand, source, table))

    def inline(self, node: Node) -> Node:
        """Write the numbers and texts that variables hold into an expression. Formulas are left alone."""
        if self.is_held(node):
            return _literal(self.value(node)) or node
        return node if is_call(node, "~", "::") else map_operands(node, self.inline)

    def formula(self, node: Node) -> Spec:
        first, *added = split(plain(node), "+")
        if not added and not isinstance(first, Call | Text):
            return as_spec(self.value(first))
        return reduce(Spec.__add__, map(self._added, added), self._part(first))

    def _added(self, node: Node) -> Spec:
        is_formula = is_call(node, *READERS, "(", "~") or self.is_held(node)
        if is_formula and not (self.is_held(node) and _is_family_text(self.value(node))):
            return self.formula(node)
        return _family_part(self.family(node))

    def _part(self, node: Node) -> Spec:
        if self.is_held(node) or isinstance(node, Name):
            return as_spec(self.value(node))
        if not (isinstance(node, Call) and node.name in READERS):
            return as_spec(self._formula_argument(node))
        family = dict(node.arguments).get("family")
        arguments = [
            Argument(name, self._formula_argument(value)) for name, value in node.arguments if name != "family"
        ]
        spec = as_spec(replace(node, arguments=tuple(arguments)))
        return spec if family is None or family.text == "NULL" else spec + _family_part(self.family(family))

    def _formula_argument(self, node: Node) -> Node:
        node = plain(node)
        if isinstance(node, Call) and node.name in ("formula", "as.formula") and len(node.operands) == 1:
            return self._formula_argument(node.operands[0])
        if is_call(node, *READERS, "+"):
            return parse(str(self.formula(node)))
        if self.is_held(node) or is_call(node, "paste", "paste0"):
            value = self.value(node)
            is_formula = isinstance(value, Spec) or (isinstance(value, str) and "~" in value)
            return parse(str(value)) if is_formula else _literal(value) or node
        return self.inline(node)

    def family(self, node: Node) -> Any:
        node = family_and_link(plain(node))
        if isinstance(node, Call) and node.name in ("list", "c"):
            return [self.family(operand) for operand in node.operands]
        return self.value(node) if self.is_held(node) else self.inline(node)

    def priors(self, node: Node) -> list[Prior]:
        node = plain(node)
        if self.is_held(node) or isinstance(node, Name):
            return as_priors(self.value(node))
        if isinstance(node, Call) and node.name in ("c", "rbind", "+"):
            parts = split(node, "+") if node.is_binary else node.operands
            return [prior for part in parts for prior in self.priors(part)]
        return as_priors(node if is_call(node, "prior") else self.inline(node))


def _is_family_text(value: Any) -> bool:
    return isinstance(value, str) and "~" not in value and not is_call(parse(value), *READERS)


def _family_part(family: Any) -> Spec:
    return as_spec(as_family(family))
