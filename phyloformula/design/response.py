"""One response: its distribution, and a predictor, a single number or a fixed value for each parameter."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phyloformula.columns.frame import Frame
from phyloformula.covariance.source import Source
from phyloformula.design.plan import PredictorPlan, ResponsePlan
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.families.additions import Addition
from phyloformula.families.base import Dpar, Family, Given
from phyloformula.families.scale import Scale
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.rlang.values import as_logical, as_text
from phyloformula.terms.base import Context, Term
from phyloformula.terms.offset import Offset
from phyloformula.terms.population import Population, learn_population


@dataclass(frozen=True)
class Predictor:
    plan: PredictorPlan
    context: Context
    population: Population
    special: tuple[Term, ...]

    @property
    def naming(self) -> Naming:
        return self.context.naming

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.population, *self.special


@dataclass(frozen=True)
class Observed:
    """A response's rows, encoded."""

    frame: Frame
    positions: Indices  # among all the rows; fewer under subset()
    y: Floats | None
    data: dict[str, Floats]  # of the additions


@dataclass(frozen=True)
class Response:
    plan: ResponsePlan
    family: Family
    additions: tuple[Addition, ...]  # each wraps the one before, and the first the family
    predictors: dict[str, Predictor]  # by distributional parameter
    own: dict[str, Parameter]  # the other estimated parameters, by their names in `Given`
    fixed: dict[str, float]

    @property
    def name(self) -> str:
        return self.plan.name

    @property
    def distribution(self) -> Any:
        """The family with its additions."""
        return self.additions[-1] if self.additions else self.family

    @property
    def parameters(self) -> list[Parameter]:
        terms = [term for predictor in self.predictors.values() for term in predictor.terms]
        return [*(parameter for term in terms for parameter in term.parameters), *self.own.values()]

    def observe(self, frame: Frame, with_response: bool) -> Observed:
        positions = subset_rows(self.plan, frame)
        frame = frame.take(positions)
        y = encode_response(self.plan, self.family, frame) if with_response else None
        additions = [each for each in self.additions if with_response or each.is_needed_to_predict]
        return Observed(
            frame, positions, y, {key: data for each in additions for key, data in each.read(frame, y).items()}
        )

    def given(self, observed: Observed, linear: Mapping[Naming, Array], values: Values) -> Given:
        """Return what the distribution needs, from the linear predictors and the other parameters."""
        predicted = {name: linear[predictor.naming] for name, predictor in self.predictors.items()}
        extras = {name: array for (resp, name), array in extras_of(linear) if resp == self.name}
        own = {name: values[parameter.key] for name, parameter in self.own.items()}
        fixed = {name: np.array([value]) for name, value in self.fixed.items()}
        return Given(
            {**observed.data, **fixed, **own, **extras, **predicted},
            {name: self.family.link(name) for name in predicted},
        )


def extras_of(linear: Mapping[Naming, Array]) -> list[tuple[tuple[str, str], Array]]:
    """Terms' extras travel with the linear predictors, marked by a `dpar` that starts with a colon."""
    return [((naming.resp, naming.dpar[1:]), array) for naming, array in linear.items() if naming.dpar.startswith(":")]


def subset_rows(plan: ResponsePlan, frame: Frame) -> Indices:
    if plan.subset is None:
        return np.arange(len(frame))
    return np.flatnonzero(as_logical(frame.numbers(plan.subset)).to_numpy(dtype=bool, na_value=False))


def encode_response(plan: ResponsePlan, family: Family, frame: Frame) -> Floats:
    node = plan.spec.variable
    response = frame[node]
    try:
        y = family.encode(response)
    except PhyloformulaError as error:
        raise node.error(f"The response {node} does not suit the family {family.name}. {error}") from None
    wrong = (family.support.excludes(y) | np.isinf(y)).reshape(len(y), -1).any(axis=1) if len(y) else np.zeros(0, bool)
    if wrong.any():
        shown = listing(as_text(response[wrong]) if y.ndim == 1 else y[wrong], quote=False)
        raise node.error(
            f"The family {family.name} needs {'finite ' * bool(np.isinf(y).any())}{family.support.description}, but "
            f"{node} is {shown} in {frame.describe(wrong)}. Correct the values or choose another family."
        )
    return y


def learn_response(plan: ResponsePlan, frame: Frame, sources: Mapping[str, Source]) -> Response:
    frame = frame.take(subset_rows(plan, frame))
    if not len(frame):
        raise plan.spec.left.error("subset() leaves no rows. Correct its condition.")
    try:
        family = plan.family.learn(frame[plan.spec.variable])
    except PhyloformulaError as error:
        raise plan.spec.variable.error(f"The response {plan.spec.variable} does not suit the family. {error}") from None
    scale = Scale.of(family, encode_response(plan, family, frame))
    additions: list[Addition] = []
    for addition in plan.additions:
        additions.append(replace(addition, inner=additions[-1] if additions else family))
    fixed = _fixed_values(plan, family, additions)
    predictors, own = {}, {}
    for dpar in family.dpars:
        formula = plan.predictors.get(dpar.name) or (plan.predictors[MAIN] if dpar.is_main else None)
        if formula is not None and dpar.name not in fixed:
            predictors[dpar.name] = _learn_predictor(
                formula, Naming(plan.name, dpar.name * (dpar.name != MAIN)), dpar, family, frame, scale, sources
            )
        elif dpar.name not in fixed:
            own[dpar.name] = scale.single_number(dpar, plan.name)
    own |= family.own_parameters(plan.name, {name: each.population for name, each in predictors.items()})
    return Response(plan, family, tuple(additions), predictors, own, fixed)


def _fixed_values(plan: ResponsePlan, family: Family, additions: list[Addition]) -> dict[str, float]:
    dpars = {dpar.name: dpar for dpar in family.dpars}
    for name in {*plan.spec.formulas, *plan.spec.fixed} - {MAIN, *dpars}:
        raise PhyloformulaError(f"The family {family.name} has no parameter '{name}'. {suggestion(name, dpars)}")
    for name, value in plan.spec.fixed.items():
        if not dpars[name].lb < value < dpars[name].ub:
            raise PhyloformulaError(f"{name} = {value:g} must lie between {dpars[name].lb:g} and {dpars[name].ub:g}.")
    defaults = {
        name: dpar.fixed for name, dpar in dpars.items() if dpar.fixed is not None and name not in plan.spec.formulas
    }
    for addition in additions:
        for name in set(addition.fixed) & {*plan.spec.formulas, *plan.spec.fixed}:
            raise plan.spec.left.error(
                f"{addition.name}() holds {name} fixed. Add `{name} = TRUE` to it to model {name}."
            )
        defaults |= addition.fixed
    return defaults | plan.spec.fixed


def _learn_predictor(
    plan: PredictorPlan,
    naming: Naming,
    dpar: Dpar,
    family: Family,
    frame: Frame,
    scale: Scale,
    sources: Mapping[str, Source],
) -> Predictor:
    offset = float(np.mean(Offset(Offset.variables(plan.special.get(Offset, []))).encode(frame)))
    prior, guess, spread = scale.intercept(dpar, family.link(dpar.name), offset)
    context = Context(naming, frame, scale.prior, guess, spread, family, sources)
    population = learn_population(plan.population, context, plan.is_centered, prior if dpar.has_intercept else None)
    return Predictor(
        plan, context, population, tuple(kind.learn(terms, context) for kind, terms in plan.special.items())
    )
