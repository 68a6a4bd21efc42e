"""Makes the expressions in a formula mean what they mean in R.

R computes each one. Where our evaluator gives the same values, the formula stays as written, so that a saved fit
predicts in Python. Any other expression becomes a column that bears its text, as in `` `my_function(x)` ``. Parameter
names drop the backticks, so they are still brms's.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.columns.contrasts import Contrasts, with_coding
from phyloformula.columns.frame import Frame
from phyloformula.design.plan import plan_responses
from phyloformula.errors import PhyloformulaError
from phyloformula.formula.algebra import OPERATORS
from phyloformula.formula.groups import is_group_term
from phyloformula.formula.spec import Spec
from phyloformula.rlang.nodes import Argument, Call, Name, Node, call, is_call
from phyloformula.rlang.parser import parse
from phyloformula.rlang.values import Matrix, as_factor, as_numeric, from_column, is_labelled, is_logical
from phyloformula.translation.syntax import map_operands


def data_expressions(spec: Spec, columns: Sequence[str]) -> list[Node]:
    """Return the expressions that the model computes from the data."""
    plans = plan_responses(spec, "gaussian", columns)
    nodes = [node for plan in plans for node in (plan.spec.variable, plan.subset, *plan.variables) if node]
    return list(dict.fromkeys(node.operands[0] if _is_offset(node) else node for node in nodes))  # type: ignore[attr-defined]


def _is_offset(node: Node) -> bool:
    return isinstance(node, Call) and node.name == "offset" and len(node.operands) == 1


def computes_alike(node: Node, data: pd.DataFrame, in_r: Any) -> bool:
    try:
        ours = Frame.whole(data)[node]
    except PhyloformulaError:
        return False
    if isinstance(in_r, Matrix):
        return isinstance(ours, Matrix) and ours.names == in_r.names and _are_close(ours.values, in_r.values)
    theirs = from_column(pd.Series(in_r))
    if is_labelled(theirs) or is_labelled(ours):
        return is_labelled(theirs) and is_labelled(ours) and as_factor(ours).equals(as_factor(theirs))
    if isinstance(ours, Matrix) and len(ours.names) > 1:
        return False
    return is_logical(ours) == is_logical(theirs) and _are_close(as_numeric(ours), as_numeric(theirs))


def _are_close(ours: np.ndarray, theirs: np.ndarray) -> bool:
    size = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    return np.allclose(ours, theirs, rtol=1e-10, atol=1e-12 * size, equal_nan=True)


def _column_name(node: Node) -> str:
    return node.name if isinstance(node, Name) else node.text


def columns_of(node: Node, in_r: Any) -> dict[str, Any]:
    """Return the columns that hold an expression's values. A matrix has several, named as R's model matrix would."""
    if isinstance(in_r, Matrix):
        return {_column_name(node) + name: column for name, column in zip(in_r.names, in_r.values.T, strict=True)}
    return {_column_name(node): in_r}


def with_computed(table: pd.DataFrame, texts: Sequence[str], values: Sequence[Any]) -> pd.DataFrame:
    """Return the table with the columns that hold R's values of these expressions."""
    added = [columns_of(parse(text), value) for text, value in zip(texts, values, strict=True)]
    return table.assign(**{name: column for each in added for name, column in each.items()})


def rewritten(spec: Spec, computed: Mapping[Node, Any], contrasts: Mapping[Node, tuple[list[str], Contrasts]]) -> Spec:
    """Return the formula that reads the `computed` expressions from `columns_of`, and uses R's contrasts."""

    def anywhere(node: Node) -> Node:
        if node not in computed:
            return map_operands(node, anywhere)
        names = list(map(Name, columns_of(node, computed[node])))
        if not isinstance(computed[node], Matrix):
            return names[0]
        return Call(Name("cbind"), tuple(map(Argument, computed[node].names, names)))

    def as_variable(node: Node) -> Node:
        if isinstance(computed.get(node), Matrix):
            return call("(", _sum(list(map(Name, columns_of(node, computed[node])))))
        return with_coding(anywhere(node), *contrasts[node]) if node in contrasts else anywhere(node)

    responses = []
    for response in spec.responses:
        formulas = {
            name: replace(
                each, right=anywhere(each.right) if each.is_nonlinear else _in_terms(each.right, as_variable, anywhere)
            )
            for name, each in response.formulas.items()
        }
        responses.append(replace(response, left=anywhere(response.left), formulas=formulas))
    return replace(spec, responses=tuple(responses))


def _sum(nodes: Sequence[Node]) -> Node:
    return reduce(lambda left, right: call("+", left, right), nodes)


def _in_terms(node: Node, as_variable: Callable[[Node], Node], anywhere: Callable[[Node], Node]) -> Node:
    """Change the variables of model matrices with `as_variable`, and the groupings with `anywhere`."""
    if isinstance(node, Call) and is_group_term(node):
        effects, grouping = node.operands
        return call(node.name, _in_terms(effects, as_variable, anywhere), anywhere(grouping))
    if is_call(node, *OPERATORS, "(", "cs"):
        return map_operands(node, lambda each: _in_terms(each, as_variable, anywhere))
    return as_variable(node)
