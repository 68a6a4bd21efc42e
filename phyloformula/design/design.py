"""Everything that was learned from the data, and the rows that it applies to."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.covariance.source import Source
from phyloformula.design.correlated import correlate, has_rescor
from phyloformula.design.latents import learn_latents
from phyloformula.design.learning import learn_response
from phyloformula.design.likelihood import Likelihood, State, likelihood_of
from phyloformula.design.nonlinear import guided_by_priors
from phyloformula.design.plan import ResponsePlan, plan_responses
from phyloformula.design.response import Observed, Predictor, Response, extra_naming, subset_rows
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.formula.spec import Spec
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.matching import Priors, match_priors
from phyloformula.priors.parameter import Naming, Parameter, Slot
from phyloformula.priors.user import Prior
from phyloformula.rlang.nodes import Node
from phyloformula.terms.grouping import learn_blocks
from phyloformula.terms.groups import Block, Loading
from phyloformula.terms.imputation import Imputation
from phyloformula.terms.latent import Latent, Randomness, spread_over
from phyloformula.terms.measurement import Measured, draw_true_values


@dataclass(frozen=True)
class EncodedRows:
    """Training data or new data, encoded."""

    frame: Frame
    observed: dict[str, Observed]  # by response
    terms: dict[Naming, list[Any]]  # for each term of each predictor
    loadings: dict[str, list[Loading]]  # by block key


@dataclass(frozen=True, eq=False)
class Design:
    spec: Spec
    frame: Frame  # the training rows
    dropped: dict[str, int]  # expression -> the rows where it is missing
    responses: tuple[Response, ...]
    likelihoods: tuple[Likelihood, ...]
    blocks: tuple[Block, ...]
    parameters: tuple[Parameter, ...]  # in an order in which each can be derived from those before
    priors: Priors
    latents: Mapping[Node, Latent]  # what each me() and mi() term stands for
    bases: Mapping[str, Floats]  # given these, `build_design` makes the same design on any machine

    @property
    def predictors(self) -> dict[Naming, Predictor]:
        return {
            predictor.naming: predictor for response in self.responses for predictor in response.predictors.values()
        }

    @property
    def prior_slots(self) -> set[Slot]:
        """Every address at which a prior would match some parameter."""
        elements = [element for parameter in self.parameters for element in parameter.elements]
        return {slot for element in elements for slot in element.slot.lineage()}

    def likelihood_for(self, response: Response) -> Likelihood:
        return next(
            likelihood for likelihood in self.likelihoods if response.name in [one.name for one in likelihood.responses]
        )

    @cached_property
    def rows(self) -> EncodedRows:
        return self.encode(self.frame)

    def encode(self, frame: Frame, with_response: bool = True, blocks: Iterable[Block] | None = None) -> EncodedRows:
        """Encode rows for the given blocks, by default all."""
        observed = {response.name: response.observe(frame, with_response) for response in self.responses}
        frames = {name: rows.frame for name, rows in observed.items()}
        terms = {
            naming: [term.encode(frames[naming.resp]) for term in predictor.terms]
            for naming, predictor in self.predictors.items()
        }
        loadings = {block.key: block.encode(frames) for block in (self.blocks if blocks is None else blocks)}
        return EncodedRows(frame, observed, terms, loadings)

    def state(self, rows: EncodedRows, values: Values, randomness: Randomness | None = None) -> State:
        """Assemble the linear predictors, with the effects of each block that `rows` and `values` both have.

        Sampling passes random variables, and results pass draws. New rows need `randomness` if a term is drawn at them.
        """
        if randomness is not None and rows.frame.scope is not self.frame.scope:
            for naming, predictor in self.predictors.items():
                for term, data in zip(predictor.terms, rows.terms[naming], strict=True):
                    values = {**values, **term.draw_for_new_rows(data, randomness)}
            values = self._with_new_latents(rows, values, randomness)
        return self._assemble(rows, values)

    def _with_new_latents(self, rows: EncodedRows, values: Values, randomness: Randomness) -> Values:
        """Draw the true values behind `me()` and `mi()` for new rows, once for all the terms that use them."""
        used = dict.fromkeys(
            self.latents[term] for response in self.responses for term in response.plan.calls("me", "mi")
        )
        drawn = {**values, **{latent.new_key: np.zeros(len(rows.frame.scope.data)) for latent in used}}
        drawn |= draw_true_values(
            [latent for latent in used if isinstance(latent, Measured)], rows.frame, values, randomness
        )
        imputed = {latent.variable: latent for latent in used if isinstance(latent, Imputation)}
        for imputation in (imputed[variable] for variable in self._causal_order() if variable in imputed):
            frame = imputation.rows_in(rows.frame)
            true, errors = imputation.measurements(frame)
            if np.isnan(true).any() or errors.any():
                true = self._model_of(imputation).true_values(frame, self._assemble(rows, drawn), randomness)
            drawn[imputation.new_key] = spread_over(frame, true)
        return drawn

    def _causal_order(self) -> list[Node]:
        """Return the responses' variables, each after those that its `mi()` terms read."""
        reads = {response.plan.spec.variable: response.plan.imputed_predictors for response in self.responses}
        try:
            return list(TopologicalSorter(reads).static_order())
        except CycleError:
            raise PhyloformulaError(
                "The mi() terms predict each other in a circle. For new data, pick one response with resp=."
            ) from None

    def _model_of(self, imputation: Imputation) -> Likelihood:
        response = next((response for response in self.responses if response.name == imputation.naming.resp), None)
        if response is None:
            raise PhyloformulaError(
                f"{imputation.variable} is missing or inexact in new data. Fill it in, or add "
                f"'{imputation.naming.resp}' to resp= so that its model predicts it."
            )
        return likelihood_of(response)

    def _assemble(self, rows: EncodedRows, values: Values) -> State:
        linear = {}
        for naming, predictor in self.predictors.items():
            parts = [
                term.contribute(data, values) for term, data in zip(predictor.terms, rows.terms[naming], strict=True)
            ]
            linear[naming] = sum(parts, np.zeros(len(rows.observed[naming.resp].frame)))
            for term, data in zip(predictor.terms, rows.terms[naming], strict=True):
                linear |= {extra_naming(naming.resp, name): array for name, array in term.extras(data, values).items()}
        state = State(rows.observed, linear, values)
        return add_effects(state, rows, {key: values[key] for key in rows.loadings if key in values})


def add_effects(state: State, rows: EncodedRows, effects: Mapping[str, Array]) -> State:
    linear = dict(state.linear)
    for key, effect in effects.items():
        count = ops.shape(effect)[-1] or max((loading.columns.stop for loading in rows.loadings[key]), default=0)
        columns = ops.unstack(effect, count)
        for loading in rows.loadings[key]:
            linear[loading.naming] = linear[loading.naming] + loading.from_columns(columns)
    return State(state.observed, linear, {**state.values, **effects})


def build_design(
    spec: Spec,
    data: pd.DataFrame,
    family: Any,
    priors: Sequence[Prior],
    sources: Mapping[str, Source],
    bases: Mapping[str, Floats] | None = None,
    rows: Indices | None = None,
) -> Design:
    """`bases` are those of an earlier design of this formula and these data. `rows` are the only ones to fit."""
    plans = plan_responses(spec, family, list(data.columns))
    frame, dropped = complete_rows(plans, Frame.whole(data) if rows is None else Frame.whole(data).take(rows))
    rescor = has_rescor(plans, spec.rescor)
    imputations, latents = learn_latents(plans, frame, rescor, spec.mecor is not False)
    kept = dict(bases or {})
    responses = [learn_response(plan, frame, sources, latents, imputations.get(plan.name), kept) for plan in plans]
    likelihoods = tuple(likelihood_of(response) for response in responses)
    if rescor:
        likelihoods = (correlate(responses),)
        responses = list(likelihoods[0].responses)
    written = [
        (group, predictor.context)
        for response in responses
        for predictor in response.predictors.values()
        for group in predictor.plan.groups
    ]
    blocks = learn_blocks(written, frame, sources)
    parameters = _parameters([*responses, *blocks, *likelihoods, *latents.values()])
    nobs = {plan.name: len(subset_rows(plan, frame)) for plan in plans}
    matched = guided_by_priors(match_priors(parameters, priors, nobs))
    design = Design(
        spec, frame, dropped, tuple(responses), likelihoods, blocks, matched.parameters, matched, latents, kept
    )
    design.rows  # noqa: B018 (encoding checks the data)
    return design


def complete_rows(plans: Sequence[ResponsePlan], frame: Frame) -> tuple[Frame, dict[str, int]]:
    """Drop rows with missing values, and count them by the expression that was missing."""
    if not len(frame):
        raise PhyloformulaError("The data have no rows.")
    masks: dict[str, np.ndarray] = {}
    for plan in plans:
        is_used = np.isin(np.arange(len(frame)), subset_rows(plan, frame))
        missing = {text: mask & is_used for text, mask in frame.missing(plan.variables).items()}
        for text, mask in (missing | frame.missing(filter(None, [plan.subset]))).items():
            masks[text] = masks.get(text, False) | mask
    dropped = {text: int(mask.sum()) for text, mask in masks.items() if mask.any()}
    frame = frame.take(~np.any([np.zeros(len(frame), bool), *masks.values()], axis=0))
    if not len(frame):
        counts = listing((f"{text} in {count:,}" for text, count in dropped.items()), quote=False)
        raise PhyloformulaError(f"Every row has a missing value ({counts}). Leave out the emptiest variables.")
    return frame, dropped


def _parameters(owners: Sequence[Any]) -> list[Parameter]:
    """List the parameters of all their owners, those that are shared once."""
    parameters = list(dict.fromkeys(parameter for owner in owners for parameter in owner.parameters))
    for names in (
        [name for parameter in parameters for name in parameter.names],
        [parameter.key for parameter in parameters],
    ):
        if clashes := [name for name, count in Counter(names).items() if count > 1]:
            raise PhyloformulaError(f"Several parameters would be named {listing(clashes)}. Rename a variable.")
    return parameters
