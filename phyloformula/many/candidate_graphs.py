"""Turns candidate graphs, each a list of formulas, into one equation for each variable of each graph."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from phyloformula.errors import PhyloformulaError
from phyloformula.formula.algebra import Term, expand
from phyloformula.formula.groups import is_group_term
from phyloformula.formula.spec import MAIN, ResponseSpec, Spec, as_spec
from phyloformula.rlang.nodes import Node, call, is_call
from phyloformula.rlang.parser import parse
from phyloformula.summaries.path_graph import causal_order, columns_of

# Terms that describe how rows are related or measured, and so stay when a variable has no causes.
STRUCTURAL = ("fcor", "car", "ar", "offset")

type Equations = dict[Node, ResponseSpec]  # by the response's variable


def complete_graphs(
    graphs: Mapping[Hashable, Any], common: Any, terms: str | None, columns: Sequence[str]
) -> dict[Hashable, Equations]:
    """Give every graph an equation for each response of any graph, without causes if it has none there."""
    shared = _read("`common`", common)
    written = {name: _merged([*shared, *_read(f"The graph {name!r}", graph)]) for name, graph in graphs.items()}
    examples = {variable: equation for graph in reversed(written.values()) for variable, equation in graph.items()}
    if not examples:
        raise PhyloformulaError('The graphs have no formulas. Give each a list such as ["m ~ x", "y ~ m"].')
    reads = {variable: columns_of([variable], columns) for variable in examples}
    for variable in examples:
        if twins := [other for other in examples if other != variable and reads[other] == reads[variable] != set()]:
            raise PhyloformulaError(
                f"Both {variable} and {twins[0]} are responses. Write it one way in all the graphs."
            )
    added = None if terms is None else _added_terms(terms)
    completed = {}
    for name, graph in written.items():
        equations = {
            variable: graph.get(variable) or _without_causes(example) for variable, example in examples.items()
        }
        completed[name] = {variable: _in_order(equation, added) for variable, equation in equations.items()}
        paths = [
            (cause.text, effect.text)
            for effect, equation in completed[name].items()
            for cause in examples
            if reads[cause] and reads[cause] <= columns_of([equation.formulas[MAIN].right], columns)
        ]
        causal_order(paths, f"The formulas of the graph {name!r}")
    return completed


def count_paths(equations: Equations) -> int:
    terms = [term for equation in equations.values() for term in expand(equation.formulas[MAIN].right).terms]
    return sum(not _is_structural(term) for term in terms)


def _read(what: str, formulas: Any) -> list[ResponseSpec]:
    formulas = [formulas] if isinstance(formulas, str | Spec) else formulas
    if not isinstance(formulas, list | tuple):
        raise PhyloformulaError(f'{what} must be a list of formulas, such as ["m ~ x", "y ~ m"], not {formulas!r}.')
    specs = [as_spec(formula) for formula in formulas]
    for spec in specs:
        if (
            spec.rescor
            or not spec.responses
            or any(response.formulas[MAIN].is_nonlinear for response in spec.responses)
        ):
            raise PhyloformulaError(
                f"{what} has {spec}. Each equation is fitted alone, as a linear formula; write it so."
            )
    return [response for spec in specs for response in spec.responses]


def _added_terms(terms: Any) -> Node:
    if not isinstance(terms, str):
        raise PhyloformulaError(f'`terms` must be text such as "(1|gr(species, cov = A))", not {terms!r}.')
    return parse(terms.strip().removeprefix("~"))


def _merged(equations: Iterable[ResponseSpec]) -> Equations:
    by_variable: dict[Node, list[ResponseSpec]] = {}
    for equation in equations:
        by_variable.setdefault(equation.variable, []).append(equation)
    return {variable: reduce(_joined, several) for variable, several in by_variable.items()}


def _joined(one: ResponseSpec, other: ResponseSpec) -> ResponseSpec:
    """Join two formulas for one response. At most one may say more than its predictors, unless they agree."""
    right = call("+", one.formulas[MAIN].right, call("(", other.formulas[MAIN].right))
    one, other = _with_right(one, right), _with_right(other, right)
    plain = str(_with_right(as_spec(f"{one.variable} ~ 1").responses[0], right))
    if plain not in (str(one), str(other)) and str(one) != str(other):
        raise PhyloformulaError(f"Two formulas for {one.variable} differ in more than their predictors. Join them.")
    return other if str(one) == plain else one


def _with_right(equation: ResponseSpec, right: Node) -> ResponseSpec:
    return replace(equation, formulas=equation.formulas | {MAIN: replace(equation.formulas[MAIN], right=right)})


def _is_structural(term: Term) -> bool:
    return is_group_term(term[0]) or is_call(term[0], *STRUCTURAL)


def _sum_of(terms: Iterable[Term], has_intercept: bool) -> Node:
    texts = {":".join(sorted(f"({node})" if is_group_term(node) else node.text for node in term)) for term in terms}
    return parse(" + ".join([str(int(has_intercept)), *sorted(texts, key=lambda text: (text[0] == "(", text))]))


def _without_causes(equation: ResponseSpec) -> ResponseSpec:
    return _with_right(equation, _sum_of(filter(_is_structural, expand(equation.formulas[MAIN].right).terms), True))


def _in_order(equation: ResponseSpec, added: Node | None) -> ResponseSpec:
    """Write the terms in a fixed order, so that the same equation has the same text in every graph."""
    right = equation.formulas[MAIN].right
    terms = expand(right if added is None else call("+", right, call("(", added)))
    return _with_right(equation, _sum_of(terms.terms, terms.has_intercept))
