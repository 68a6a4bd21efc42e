"""One response: its distribution, and a predictor, a single number or a fixed value for each parameter."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.design.nonlinear import Nonlinear
from phyloformula.design.plan import PredictorPlan, ResponsePlan
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.families.additions import Addition
from phyloformula.families.base import Family, Given
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.rlang.nodes import Node
from phyloformula.rlang.values import as_text
from phyloformula.terms import imputation
from phyloformula.terms.autoregression import Autoregression, Series
from phyloformula.terms.base import Context, Term
from phyloformula.terms.imputation import Imputation
from phyloformula.terms.population import Population

LEAST_LOG_SIGMA = -150.0  # below which a precision's square would overflow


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
    covariates: dict[Node, Floats] = field(default_factory=dict)  # of non-linear formulas
    series: Series | None = None  # under ar()

    @property
    def weights(self) -> Floats:
        """How many times each row counts: as `weights()` says, or else once."""
        return self.data["weights"] if "weights" in self.data else np.ones(len(self.frame))


@dataclass(frozen=True)
class Response:
    plan: ResponsePlan
    family: Family
    additions: tuple[Addition, ...]  # each wraps the one before, and the first the family
    predictors: dict[str, Predictor]  # the linear ones, by distributional or non-linear parameter
    own: dict[str, Parameter]  # the other estimated parameters, by their names in `Given`
    fixed: dict[str, float]
    nonlinear: Nonlinear
    imputation: Imputation | None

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
        latent = self.imputation.parameters if self.imputation else ()
        return [*(parameter for term in terms for parameter in term.parameters), *self.own.values(), *latent]

    @property
    def autoregression(self) -> Autoregression | None:
        special = self.predictors[MAIN].special if MAIN in self.predictors else ()
        return next((term for term in special if isinstance(term, Autoregression)), None)

    def observe(self, frame: Frame, with_response: bool) -> Observed:
        positions = subset_rows(self.plan, frame)
        frame = frame.take(positions)
        y = encode_response(self.plan, self.family, frame) if with_response else None
        additions = [addition for addition in self.additions if with_response or addition.is_needed_to_predict]
        data = {key: data for addition in additions for key, data in addition.read(frame, y).items()}
        series = self.autoregression.encode(frame) if self.autoregression else None
        return Observed(frame, positions, y, data, self.nonlinear.covariates.encode(frame), series)

    def outcome(self, observed: Observed, values: Values) -> Array:
        """Return the response, with the latent true values of the training rows in place."""
        if self.imputation is None or not self.imputation.is_training(observed.frame):
            return observed.y
        fitted = self.imputation.fitted(values)
        return fitted[..., np.searchsorted(self.imputation.frame.rows, observed.frame.rows)]

    def link_scale(self, observed: Observed, linear: Mapping[Naming, Array]) -> dict[str, Array]:
        """Return every parameter that has a formula, linear or not, before its link is undone."""
        predicted = {name: linear[predictor.naming] for name, predictor in self.predictors.items()}
        return self.nonlinear.evaluate(predicted, observed.covariates, len(observed.frame))

    def extras(self, linear: Mapping[Naming, Array]) -> dict[str, Array]:
        """Return what terms such as `cs()` give the family besides the predictors."""
        return {key.dpar[1:]: array for key, array in linear.items() if key.dpar[:1] == ":" and key.resp == self.name}

    def given(self, observed: Observed, linear: Mapping[Naming, Array], values: Values) -> Given:
        """Return what the distribution needs, from the linear predictors and the other parameters."""
        formulas = self.link_scale(observed, linear)
        predicted = {dpar.name: formulas[dpar.name] for dpar in self.family.dpars if dpar.name in formulas}
        if "sigma" in predicted and self.family.link("sigma") == "log":
            predicted["sigma"] = ops.maximum(predicted["sigma"], LEAST_LOG_SIGMA)
        own = {name: values[parameter.key] for name, parameter in self.own.items() if parameter.is_needed}
        fixed = {name: np.array([value]) for name, value in self.fixed.items()}
        given = Given(
            {**observed.data, **fixed, **own, **self.extras(linear), **predicted},
            {name: self.family.link(name) for name in predicted},
        )
        if self.autoregression is None or observed.series is None:
            return given
        y, is_unknown = self._history(observed, values)
        if is_unknown.any():
            residuals = np.where(is_unknown, 0, y - given[MAIN])
            shift = self.autoregression.forecast(observed.series, residuals, is_unknown, values)
        else:
            shift = self.autoregression.shift(observed.series, y - given[MAIN], values)
        return given.with_value(MAIN, given[MAIN] + shift)

    def _history(self, observed: Observed, values: Values) -> tuple[Array, np.ndarray]:
        """Return the responses that `ar()` looks back on, and where new data leave them unknown."""
        frame, variable = observed.frame, self.plan.spec.variable
        if self.imputation is not None and self.imputation.is_training(frame):
            return self.outcome(observed, values), np.zeros(len(frame), bool)
        y = imputation.numbers_if_present(variable, frame, self.predictors[MAIN].context.frame)
        return y, np.isnan(y)

    def carry_forward(self, observed: Observed, innovations: Floats, values: Values) -> Floats:
        """Return simulated residuals. Under `ar()`, those of rows without a response move the rows after them."""
        if self.autoregression is None or observed.series is None:
            return innovations
        is_unknown = self._history(observed, values)[1]
        return innovations + self.autoregression.forecast(observed.series, innovations * is_unknown, is_unknown, values)

    @cached_property
    def _affine_nlpars(self) -> list[str]:
        """Non-linear parameters with group effects that the mean is jointly affine in; those with a covariance come
        first.
        """
        groups = {name: predictor.plan.groups for name, predictor in self.predictors.items() if predictor.naming.nlpar}
        chosen: list[str] = []
        for name in sorted(groups, key=lambda name: not any("cov" in group.options for group in groups[name])):
            if groups[name] and self.nonlinear.is_affine([*chosen, name], [dpar.name for dpar in self.family.dpars]):
                chosen.append(name)
        return chosen

    def affine_mean(
        self, observed: Observed, linear: Mapping[Naming, Array]
    ) -> tuple[Array, dict[Naming, Array]] | None:
        """Return `mu` on the link scale as a constant and the slopes of some linear predictors, if it has that form."""
        if MAIN in self.predictors:
            return 0.0, {self.predictors[MAIN].naming: 1.0}
        namings = [self.predictors[name].naming for name in self._affine_nlpars]

        def mean_at(unit: Naming | None) -> Array:
            return self.link_scale(observed, {**linear, **{naming: np.float64(naming == unit) for naming in namings}})[
                MAIN
            ]

        constant = mean_at(None)
        return (constant, {naming: mean_at(naming) - constant for naming in namings}) if namings else None


def extra_naming(resp: str, name: str) -> Naming:
    """Return the key under which a term's extra is kept among the linear predictors: its `dpar` starts with a colon."""
    return Naming(resp, f":{name}")


def subset_rows(plan: ResponsePlan, frame: Frame) -> Indices:
    return imputation.subset_rows(plan.subset, frame)


def encode_response(plan: ResponsePlan, family: Family, frame: Frame) -> Floats:
    node = plan.spec.variable
    response = frame[node]
    try:
        y = family.encode(response)
    except PhyloformulaError as error:
        raise node.error(f"The response {node} does not suit the family {family.name}. {error}") from None
    wrong = (family.support.excludes(y) | np.isinf(y)).reshape(len(y), -1).any(axis=1) if len(y) else np.zeros(0, bool)
    if wrong.any():
        finite = "finite " if np.isinf(y).any() else ""
        shown = listing(as_text(response[wrong]) if y.ndim == 1 else y[wrong], quote=False)
        raise node.error(
            f"The family {family.name} needs {finite}{family.support.description}, but "
            f"{node} is {shown} in {frame.describe(wrong)}. Correct the values or choose another family."
        )
    return y
