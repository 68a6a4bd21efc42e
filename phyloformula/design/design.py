"""Everything that was learned from the data, and the rows that it applies to."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.columns.frame import Frame
from phyloformula.covariance.source import Source
from phyloformula.design.likelihood import Likelihood, State, likelihood_of
from phyloformula.design.plan import ResponsePlan, plan_responses
from phyloformula.design.response import Observed, Predictor, Response, learn_response, subset_rows
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.formula.spec import Spec
from phyloformula.ops import Array, Values
from phyloformula.priors.matching import Priors, match_priors
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.priors.user import Prior
from phyloformula.terms.groups import Block, Loading, learn_blocks


@dataclass(frozen=True)
class Rows:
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

    @property
    def predictors(self) -> dict[Naming, Predictor]:
        return {each.naming: each for response in self.responses for each in response.predictors.values()}

    @cached_property
    def rows(self) -> Rows:
        return self.encode(self.frame)

    def encode(self, frame: Frame, with_response: bool = True, blocks: Iterable[Block] | None = None) -> Rows:
        """Encode rows for the given blocks, by default all."""
        observed = {response.name: response.observe(frame, with_response) for response in self.responses}
        frames = {name: each.frame for name, each in observed.items()}
        terms = {
            naming: [term.encode(frames[naming.resp]) for term in each.terms]
            for naming, each in self.predictors.items()
        }
        loadings = {block.key: block.encode(frames) for block in (self.blocks if blocks is None else blocks)}
        return Rows(frame, observed, terms, loadings)

    def state(self, rows: Rows, values: Values) -> State:
        """Assemble the linear predictors, with the effects of each block that `rows` and `values` both have.

        Sampling passes random variables, and results pass draws.
        """
        linear = {}
        for naming, predictor in self.predictors.items():
            parts = [
                term.contribute(data, values) for term, data in zip(predictor.terms, rows.terms[naming], strict=True)
            ]
            linear[naming] = sum(parts, np.zeros(len(rows.observed[naming.resp].frame)))
            for term, data in zip(predictor.terms, rows.terms[naming], strict=True):
                linear |= {Naming(naming.resp, f":{name}"): array for name, array in term.extras(data, values).items()}
        state = State(rows.observed, linear, values)
        return add_effects(state, rows, {key: values[key] for key in rows.loadings if key in values})


def add_effects(state: State, rows: Rows, effects: Mapping[str, Array]) -> State:
    linear = dict(state.linear)
    for key, effect in effects.items():
        for loading in rows.loadings[key]:
            linear[loading.naming] = linear[loading.naming] + loading.contribute(effect)
    return State(state.observed, linear, {**state.values, **effects})


def build_design(
    spec: Spec, data: pd.DataFrame, family: Any, priors: Sequence[Prior], sources: Mapping[str, Source]
) -> Design:
    plans = plan_responses(spec, family, list(data.columns))
    frame, dropped = complete_rows(plans, Frame.whole(data))
    responses = tuple(learn_response(plan, frame, sources) for plan in plans)
    written = [
        (group, each.context)
        for response in responses
        for each in response.predictors.values()
        for group in each.plan.groups
    ]
    blocks = learn_blocks(written, frame, sources)
    likelihoods = _likelihoods(spec, responses)
    parameters = tuple(parameter for owner in (*responses, *blocks, *likelihoods) for parameter in owner.parameters)  # type: ignore[attr-defined]
    _refuse_name_clashes(parameters)
    matched = match_priors(parameters, priors, len(frame))
    design = Design(spec, frame, dropped, responses, likelihoods, blocks, matched.parameters, matched)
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


def _likelihoods(spec: Spec, responses: tuple[Response, ...]) -> tuple[Likelihood, ...]:
    if len(responses) > 1 and spec.rescor is not False:
        raise PhyloformulaError("Correlated residuals are not supported. Add set_rescor(FALSE).")
    return tuple(likelihood_of(response) for response in responses)


def _refuse_name_clashes(parameters: Sequence[Parameter]) -> None:
    for names in ([name for each in parameters for name in each.names], [each.key for each in parameters]):
        if clashes := [name for name, count in Counter(names).items() if count > 1]:
            raise PhyloformulaError(f"Several parameters would be named {listing(clashes)}. Rename a variable.")
