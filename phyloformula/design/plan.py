"""Sorts a response's formulas into kinds of term, before any row is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from phyloformula.columns.matrix import INTERCEPT, variables_of
from phyloformula.design.missing import Missing
from phyloformula.design.nonlinear import read_nonlinear, uses
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.families.additions import ADDITIONS, Addition
from phyloformula.families.base import Family
from phyloformula.families.choose import as_family
from phyloformula.formula import algebra
from phyloformula.formula.algebra import Terms, expand
from phyloformula.formula.binomial import as_successes_of_trials, with_addition
from phyloformula.formula.groups import GroupSpec, is_group_term, read_group_term
from phyloformula.formula.spec import MAIN, Formula, ResponseSpec, Spec, response_name
from phyloformula.rlang.nodes import Call, Name, Node, call, names_in, walk
from phyloformula.terms.arithmetic import Arithmetic
from phyloformula.terms.base import KINDS, Term
from phyloformula.terms.car import is_car_term, read_car_term
from phyloformula.terms.grouping import require_supported
from phyloformula.terms.groups import group_variables
from phyloformula.terms.imputation import imputed_variable
from phyloformula.terms.placeholder_columns import by_first_mention

ROW_ADDITIONS = ("subset", "index")  # they pick and name rows, and leave the distribution alone
_IN_TIME = "Use ar(), or a smooth or gp() of time."
# brms's terms that are not supported -> what to do instead
ABSENT = {
    **dict.fromkeys(["ma", "arma"], _IN_TIME),
    "sar": "Use car(), or a group term with a covariance.",
    "car": "It is a term of its own, as in y ~ x + car(W, gr = district).",
    "cosy": "Use a group term, (1|gr).",
    "unstr": "Use a group term such as (0 + factor(time)|gr), or one response for each time.",
    **dict.fromkeys(["te", "ti"], "Use t2(), as in brms."),
    "mmc": "It belongs in a group term with mm(), as in (mmc(x1, x2)|mm(g1, g2)).",
}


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
    index: Node | None
    # By the names in `spec.formulas`: the linear ones, and the others.
    predictors: dict[str, PredictorPlan]
    nonlinear: dict[str, Arithmetic]

    @property
    def missing(self) -> Missing | None:
        return next((addition for addition in self.additions if isinstance(addition, Missing)), None)

    @property
    def imputed_predictors(self) -> list[Node]:
        """The variables in `mi()` terms, which may be missing."""
        return [imputed_variable(term) for term in self.calls("mi")]

    def calls(self, *names: str) -> list[Call]:
        """Return the special terms that call one of these functions."""
        terms = [
            term for predictor in self.predictors.values() for terms in predictor.special.values() for term in terms
        ]
        nodes = [node for variable in variables_of(tuple(terms)) for node in walk(variable)]
        return [node for node in nodes if isinstance(node, Call) and node.name in names]

    @property
    def predictor_variables(self) -> list[Node]:
        covariates = [node for formula in self.nonlinear.values() for node in formula.variables]
        return [node for predictor in self.predictors.values() for node in predictor.variables] + covariates

    @property
    def variables(self) -> list[Node]:
        added = [node for addition in self.additions for node in addition.variables]
        response = [self.spec.variable] if self.missing is None else []
        return [*response, *added, *filter(None, [self.index]), *self.predictor_variables]


def plan_responses(spec: Spec, family: Any, columns: Sequence[str]) -> list[ResponsePlan]:
    if not spec.responses:
        raise PhyloformulaError("The formula has no response. Start with one such as `y ~ x`.")
    count = len(spec.responses)
    defaults = family if isinstance(family, list | tuple) else [family] * count
    if len(defaults) != count:
        raise PhyloformulaError(f"There are {len(defaults)} families for {count} responses. Give one, or one each.")
    families = [
        as_family(default if response.family is None else response.family)
        for response, default in zip(spec.responses, defaults, strict=True)
    ]
    responses = list(map(_with_one_column, spec.responses, families))
    names = [response_name(response.variable) for response in responses] if count > 1 else [""]
    if len(set(names)) < count:
        raise PhyloformulaError(f"The responses {listing(names)} need distinct names. Copy or rename a column.")
    return [_plan_response(*parts, columns) for parts in zip(names, responses, families, strict=True)]


def _with_one_column(spec: ResponseSpec, family: Family) -> ResponseSpec:
    """Read a response in `cbind()`, unless the family takes a column for each category."""
    variable = spec.variable
    if family.kind == "composition" or not isinstance(variable, Call) or variable.name != "cbind":
        return spec
    if len(variable.operands) == 2 and "trials" in family.required_additions:
        return as_successes_of_trials(spec)
    if len(variable.operands) > 1:
        counts = "binomial" if len(variable.operands) == 2 else "multinomial"
        raise variable.error(
            f"The family {family.name} takes one column. For counts of outcomes, use the family {counts}. "
            "For several responses, write mvbind() in place of cbind()."
        )
    return spec


def _plan_response(name: str, spec: ResponseSpec, family: Family, columns: Sequence[str]) -> ResponsePlan:
    calls = _addition_calls(spec, family)
    subset, index = (
        calls.pop(addition).bind(["x"], 1)[0]["x"] if addition in calls else None for addition in ROW_ADDITIONS
    )
    kinds = sorted((ADDITIONS[addition] for addition in calls), key=lambda kind: kind.order)
    additions = [kind(None, calls[kind.name].bind(kind.signature, kind.required)[0]) for kind in kinds]
    on_the_left = set(names_in(spec.left))
    dot = [column for column in columns if column not in on_the_left]
    nonlinear = read_nonlinear(spec.formulas)
    nlpars = {used for formula in nonlinear.values() for used in uses(formula)}
    if MAIN not in nonlinear:
        for node in walk(spec.formulas[MAIN].right):
            if isinstance(node, Name) and node.name in spec.formulas and node.name not in columns:
                raise node.error(f"{node} is a parameter and not a column. For a non-linear formula, add nl = TRUE.")
    predictors = {
        parameter: _plan_predictor(formula, dot, parameter in nlpars)
        for parameter, formula in spec.formulas.items()
        if parameter not in nonlinear
    }
    if MAIN in predictors and (spec.variable,) in predictors[MAIN].population.terms:
        raise spec.variable.error(f"{spec.variable} is on both sides of the formula. Remove it from the right.")
    return ResponsePlan(name, spec, family, additions, subset, index, predictors, nonlinear)


def _addition_calls(spec: ResponseSpec, family: Family) -> dict[str, Call]:
    calls: dict[str, Call] = {}
    known = [*ADDITIONS, *ROW_ADDITIONS]
    for node in spec.additions:
        addition = node.name.removeprefix("resp_") if isinstance(node, Call) else node.text
        if not isinstance(node, Call) or addition not in known:
            raise node.error(f"The addition '{addition}' is not supported. {suggestion(addition, known)}")
        # Any response of one column may have gaps. A family lists mi() if its values can also be parameters.
        is_gap_marker = addition == "mi" and family.kind != "composition"
        if addition not in (*family.additions, *ROW_ADDITIONS) and not is_gap_marker:
            raise node.error(
                f"{addition}() cannot be used with the family {family.name}, which takes {listing(family.additions)}."
            )
        if calls.setdefault(addition, node) is not node:
            raise node.error(f"{addition}() is given twice. Keep one.")
    if lacking := set(family.required_additions) - set(calls):
        addition, variable = min(lacking), spec.variable
        if isinstance(variable, Call) and variable.name == "cbind" and variable.operands:
            total, meaning = reduce(partial(call, "+"), variable.operands), ""
        else:
            total, meaning = Name("n"), f", where n is the column of {addition}"
        left = with_addition(spec, variable, call(addition, total))
        raise spec.left.error(f"The family {family.name} needs {addition}(), as in `{left} ~ ...`{meaning}.")
    return calls


def _kinds_of(term: algebra.Term) -> set[type[Term]]:
    kinds = set()
    for variable in term:
        if is_group_term(variable):
            continue
        for node in walk(variable):
            if isinstance(node, Call) and node.name in ABSENT:
                raise node.error(f"{node.name}() is not supported here. {ABSENT[node.name]}")
            if isinstance(node, Call) and node.name in KINDS and (node is variable or KINDS[node.name].may_be_nested):
                kinds.add(KINDS[node.name])
    return kinds


def _plan_predictor(formula: Formula, dot: Sequence[str], is_nlpar: bool) -> PredictorPlan:
    if is_group_term(formula.right):
        raise formula.right.error("Write a group term in parentheses, as in `y ~ x + (1|g)`.")
    expanded = expand(formula.right, dot)
    plain: list[algebra.Term] = []
    groups: list[GroupSpec] = []
    special: dict[type[Term], list[algebra.Term]] = {}
    for term in expanded.terms:
        if len(term) == 1 and is_car_term(term[0]):
            groups.append(read_car_term(term[0]))
            continue
        kinds = _kinds_of(term)
        if len(kinds) > 1 or (len(term) > 1 and any(map(is_group_term, term))):
            raise term[-1].error(f"These terms cannot be multiplied: {algebra.term_label(term)}. Add them with '+'.")
        if is_group_term(term[0]):
            groups += map(require_supported, read_group_term(term[0]))
        elif kinds:
            special.setdefault(kinds.pop(), []).append(term)
        else:
            plain.append(term)
    population = by_first_mention(plain)
    # `0 + Intercept` is an ordinary intercept, contrasts and all, that is neither centred nor a class of its own.
    reserved = (Name(INTERCEPT),)
    if not expanded.has_intercept and reserved in population:
        return PredictorPlan(
            Terms(True, tuple(term for term in population if term != reserved), population.index(reserved)),
            False,
            special,
            groups,
        )
    if reserved in population:
        raise formula.right.error(
            "'Intercept' is reserved. Write `0 + Intercept` for an intercept that is not centred."
        )
    is_centered = not is_nlpar if formula.is_centered is None else formula.is_centered
    return PredictorPlan(Terms(expanded.has_intercept, population), is_centered, special, groups)
