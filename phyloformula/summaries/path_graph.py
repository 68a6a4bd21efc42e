"""The graph that a set of equations makes: which variable acts on which, and by how much."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phyloformula.columns.matrix import ModelMatrix
from phyloformula.design.response import Predictor, Response
from phyloformula.errors import PhyloformulaError
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Floats
from phyloformula.posterior.posterior import Posterior
from phyloformula.rlang.nodes import Node, names_in


class Equation(NamedTuple):
    part: Posterior
    response: Response


@dataclass(frozen=True, eq=False)
class PathVariable:
    """A response, or a column of a model matrix."""

    label: str
    columns: frozenset[str]  # of the data, from which it is computed
    values: pd.Series  # by position in the data
    is_continuous: bool = True
    factor: tuple[Node, ...] = ()  # the term, if this is one of the contrasts of a factor

    def slope_on(self, other: "PathVariable") -> float | None:
        """Return how much this changes with `other`, if it is that variable in other units, as `scale(x)` is `x`."""
        both = pd.concat([other.values, self.values], axis=1).dropna().to_numpy()
        if self.columns != other.columns or len(both) < 2 or not both.std(axis=0).all():
            return 1.0 if self.label == other.label else None
        (along, across), _ = covariance = np.cov(both.T)
        return float(across / along) if across**2 > (1 - 1e-12) * along * covariance[1, 1] else None


@dataclass
class Graph:
    """`direct` has the draws of each path's coefficient, which are NaN if the effect is not one number."""

    variables: dict[str, PathVariable] = field(default_factory=dict)
    direct: dict[tuple[str, str], Floats] = field(default_factory=dict)
    linear: set[str] = field(default_factory=set)  # the responses that their predictor moves one for one
    responses: list[str] = field(default_factory=list)

    def add_path(self, cause: str, effect: str, draws: Floats) -> None:
        self.direct[cause, effect] = self.direct.get((cause, effect), 0.0) + draws

    def unit(self, label: str) -> float:
        """Return the standard deviation by which a variable is standardised; 1 for a category or a link scale."""
        variable = self.variables[label]
        return float(variable.values.std()) if variable.is_continuous else 1.0


def causal_order(paths: Iterable[tuple[str, str]], where: str = "The equations") -> list[str]:
    """Return the variables, each after its causes."""
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for cause, effect in paths:
        sorter.add(effect, cause)
    try:
        return list(sorter.static_order())
    except CycleError as error:
        raise PhyloformulaError(
            f"{where} have a cycle: {' -> '.join(error.args[1])}. Regressions cannot estimate a feedback loop. "
            "Remove one of those paths."
        ) from None


def columns_of(nodes: Iterable[Node], known: Iterable[str]) -> frozenset[str]:
    return frozenset(names_in(*nodes)).intersection(known)


def read_graph(equations: Sequence[Equation]) -> Graph:
    graph = Graph()
    for equation in equations:
        _add_response(graph, equation)
    read = [_add_paths(graph, *pair) for pair in zip(equations, graph.responses, strict=True)]
    # A variable that also enters through an interaction, a curve or another transformation has no single effect.
    for (part, _), effect, terms in zip(equations, graph.responses, read, strict=True):
        for variable in graph.variables.values():
            if any(variable.columns <= columns and variable not in own for columns, own in terms):
                graph.add_path(variable.label, effect, np.full(part.sampled.count, np.nan))
    return graph


def _add_response(graph: Graph, equation: Equation) -> None:
    (part, response), family = equation, equation.response.family
    observed, node = part.design.rows.observed[response.name], response.plan.spec.variable
    label, y = _label(node), np.asarray(observed.y).reshape(len(observed.frame), -1)[:, 0]
    is_mixed = {"hu", "zi", "zoi"} & {dpar.name for dpar in family.dpars}
    is_truncated = any(addition.name == "trunc" for addition in response.additions)
    is_linear = MAIN in response.predictors and family.link() == "identity" and family.kind == "continuous"
    if is_linear and not (is_mixed or is_truncated) and (scaled := family.on_link_scale(y)) is not None:
        label, y = label if np.array_equal(y, scaled, equal_nan=True) else f"log({label})", scaled
        graph.linear.add(label)
    columns, is_continuous = columns_of([node], observed.frame.scope.data), family.kind in ("continuous", "count")
    graph.variables[label] = PathVariable(label, columns, pd.Series(y, observed.frame.rows), is_continuous)
    graph.responses.append(label)


def _add_paths(graph: Graph, equation: Equation, effect: str) -> list[tuple[frozenset[str], list[PathVariable]]]:
    """Add an equation's paths. Return the columns that each term reads, and the variables that it is linear in."""
    part, response = equation
    known = part.design.frame.scope.data.columns
    if MAIN not in response.predictors:
        sides = [formula.right for name, formula in response.plan.spec.formulas.items() if name != "sigma"]
        return [(columns_of(sides, known), [])]
    predictor, read, linear_terms = response.predictors[MAIN], [], set()
    for term, column, name in _coefficients(predictor):
        slopes = ((variable, column.slope_on(variable)) for variable in graph.variables.values())
        cause, slope = next(((variable, slope) for variable, slope in slopes if slope is not None), (column, 1.0))
        graph.variables.setdefault(cause.label, cause)
        graph.add_path(cause.label, effect, slope * part.columns[name])
        read.append((column, cause))
        linear_terms.add(term)
    special = [term for terms in predictor.plan.special.values() for term in terms if term not in linear_terms]
    siblings = [(column, [cause, *_contrasts_beside(column, graph.variables)]) for column, cause in read]
    return [(column.columns, own) for column, own in siblings] + [(columns_of(term, known), []) for term in special]


def _contrasts_beside(column: PathVariable, variables: Mapping[str, PathVariable]) -> list[PathVariable]:
    return [variable for variable in variables.values() if column.factor and variable.factor == column.factor]


def _coefficients(predictor: Predictor) -> Iterator[tuple[tuple[Node, ...], PathVariable, str]]:
    """Yield the term, the column and the parameter's name of each slope, those of special terms included."""
    frame, naming = predictor.context.frame, predictor.naming

    def variable(label: str, nodes: Iterable[Node], values: Floats, **kind: Any) -> PathVariable:
        return PathVariable(label, columns_of(nodes, frame.scope.data), pd.Series(values, frame.rows), **kind)

    for codings in predictor.population.matrix.terms:
        matrix, term = ModelMatrix(False, (codings,)), tuple(coding.node for coding in codings)
        has_levels = any(coding.levels for coding in codings)
        kind = {"is_continuous": not has_levels, "factor": term if has_levels else ()}
        for name, values in zip(matrix.names, matrix.encode(frame).T, strict=True):
            label = _label(term[0]) if len(matrix.names) == len(term) == 1 and not has_levels else name
            yield term, variable(label, term, values, **kind), naming.name("b", name)
    for special in predictor.special:
        for written, inner, name in special.plain_slopes():
            yield written, variable(_label(inner), [inner], frame.numbers(inner)), name


def _label(node: Node) -> str:
    return node.text.replace("`", "")
