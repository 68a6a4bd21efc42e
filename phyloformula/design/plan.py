"""Sorts a response's formulas into kinds of term, before any row is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from phyloformula.columns.matrix import INTERCEPT, variables_of
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.families.additions import ADDITIONS, Addition
from phyloformula.families.base import Family
from phyloformula.families.choose import as_family
from phyloformula.formula import algebra
from phyloformula.formula.algebra import Terms, expand
from phyloformula.formula.groups import GroupSpec, is_group_term, read_group_term
from phyloformula.formula.spec import MAIN, Formula, ResponseSpec, Spec, response_name
from phyloformula.rlang.nodes import Call, Name, Node, walk
from phyloformula.terms.base import KINDS, Term
from phyloformula.terms.groups import group_variables


@dataclass(frozen=True)
class PredictorPlan:
    population: Terms
    is_centered: bool
    special: dict[type[Term], list[algebra.Term]]
    groups: list[GroupSpec]

    @property
    def variables(self) -> list[Node]:
        special = [node for kind, terms in self.special.items() for node in kind.variables(terms)]
        grouped = [node for spec in self.groups for node in group_variables(spec)]
        return variables_of(self.population.terms) + special + grouped


@dataclass(frozen=True)
class ResponsePlan:
    name: str  # blank when it is the only one
    spec: ResponseSpec
    family: Family
    additions: list[Addition]  # innermost first; not yet wrapped around anything
    subset: Node | None
    predictors: dict[str, PredictorPlan]  # by the names in `spec.formulas`

    @property
    def predictor_variables(self) -> list[Node]:
        return [node for predictor in self.predictors.values() for node in predictor.variables]

    @property
    def variables(self) -> list[Node]:
        added = [node for addition in self.additions for node in addition.variables]
        return [self.spec.variable, *added, *self.predictor_variables]


def plan_responses(spec: Spec, family: Any, columns: Sequence[str]) -> list[ResponsePlan]:
    if not spec.responses:
        raise PhyloformulaError("The formula has no response. Start with one such as `y ~ x`.")
    names = [response_name(each.variable) for each in spec.responses] if len(spec.responses) > 1 else [""]
    if len(set(names)) < len(names):
        raise PhyloformulaError(f"The responses {listing(names)} need distinct names. Copy or rename a column.")
    families = family if isinstance(family, list | tuple) else [family] * len(names)
    if len(families) != len(names):
        raise PhyloformulaError(
            f"There are {len(families)} families for {len(names)} responses. Give one, or one each."
        )
    return [
        _plan_response(name, response, as_family(default if response.family is None else response.family), columns)
        for name, response, default in zip(names, spec.responses, families, strict=True)
    ]


def _plan_response(name: str, spec: ResponseSpec, family: Family, columns: Sequence[str]) -> ResponsePlan:
    calls: dict[str, Call] = {}
    for node in spec.additions:
        addition = node.name.removeprefix("resp_") if isinstance(node, Call) else node.text
        if not isinstance(node, Call) or addition not in (*ADDITIONS, "subset"):
            raise node.error(
                f"The addition '{addition}' is not supported. {suggestion(addition, [*ADDITIONS, 'subset'])}"
            )
        if addition not in family.additions:
            raise node.error(
                f"{addition}() cannot be used with the family {family.name}, which takes {listing(family.additions)}."
            )
        if calls.setdefault(addition, node) is not node:
            raise node.error(f"{addition}() is given twice. Keep one.")
    for addition in set(family.required_additions) - set(calls):
        raise spec.left.error(
            f"The family {family.name} needs {addition}(), as in `{spec.variable} | {addition}(n) ~ ...`."
        )
    subset = calls.pop("subset").bind(["x"], 1)[0]["x"] if "subset" in calls else None
    kinds = sorted((ADDITIONS[addition] for addition in calls), key=lambda kind: kind.order)
    additions = [kind(None, calls[kind.name].bind(kind.signature, kind.required)[0]) for kind in kinds]
    on_the_left = {each.name for each in walk(spec.left) if isinstance(each, Name)}
    dot = [column for column in columns if column not in on_the_left]
    predictors = {parameter: _plan_predictor(formula, dot) for parameter, formula in spec.formulas.items()}
    if (spec.variable,) in predictors[MAIN].population.terms:
        raise spec.variable.error(f"{spec.variable} is on both sides of the formula. Remove it from the right.")
    return ResponsePlan(name, spec, family, additions, subset, predictors)


def _plan_predictor(formula: Formula, dot: Sequence[str]) -> PredictorPlan:
    if formula.is_nonlinear:
        raise formula.right.error("Non-linear formulas are not supported.")
    if is_group_term(formula.right):
        raise formula.right.error("Write a group term in parentheses, as in `y ~ x + (1|g)`.")
    expanded = expand(formula.right, dot)
    population, groups = [], []
    special: dict[type[Term], list[algebra.Term]] = {}
    for term in expanded.terms:
        kinds = {KINDS[node.name] for node in term if isinstance(node, Call) and node.name in KINDS}
        if len(kinds) > 1 or (len(term) > 1 and any(map(is_group_term, term))):
            raise term[-1].error(f"These terms cannot be multiplied: {algebra.term_label(term)}. Add them with '+'.")
        if is_group_term(term[0]):
            groups += read_group_term(term[0])
        elif kinds:
            special.setdefault(kinds.pop(), []).append(term)
        else:
            population.append(term)
    # brms writes these terms out and reads them again, which can reorder the variables of an interaction.
    mention = {node: position for position, node in enumerate(variables_of(tuple(population)))}
    population = [tuple(sorted(term, key=mention.__getitem__)) for term in population]
    # `0 + Intercept` is an ordinary intercept, contrasts and all, that is neither centred nor a class of its own.
    reserved = (Name(INTERCEPT),)
    if not expanded.has_intercept and reserved in population:
        return PredictorPlan(
            Terms(True, tuple(term for term in population if term != reserved)), False, special, groups
        )
    if reserved in population:
        raise formula.right.error(
            "'Intercept' is reserved. Write `0 + Intercept` for an intercept that is not centred."
        )
    return PredictorPlan(Terms(expanded.has_intercept, tuple(population)), formula.is_centered, special, groups)
