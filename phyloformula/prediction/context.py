"""The rows that results are computed for, and the state of the model at them, a chunk of draws at a time."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phyloformula.columns.frame import Frame
from phyloformula.design.design import Design, EncodedRows
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats
from phyloformula.posterior.memory import has_separable_rows
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import Selection
from phyloformula.prediction.new_data import Needs, new_frame, new_sources, place_levels, rows_using, with_imputed
from phyloformula.prediction.new_levels import Levels, learn_levels, refuse_strangers
from phyloformula.prediction.re_formula import chosen_columns, excludes_groups
from phyloformula.prediction.residual_prediction import RelatedRows, at_fitted_rows, at_new_rows
from phyloformula.terms.latent import Randomness
from phyloformula.trees.read import TreeSample

ALL_ROWS = slice(0, None)


class PredictionRequest(NamedTuple):
    """What the user asked for. `responses` are names in the design."""

    responses: list[str]
    with_response: bool = False
    newdata: Any = None
    re_formula: Any = None
    allow_new_levels: bool = False
    sample_new_levels: str = "gaussian"
    data2: Any = None
    window: slice = ALL_ROWS  # the rows that are wanted in this pass


@dataclass(frozen=True)
class PredictionContext:
    design: Design
    rows: EncodedRows
    likelihoods: list[Likelihood]  # of the wanted responses
    columns: dict[str, np.ndarray]  # by block key: a mask of the effects that are included
    levels: dict[str, Levels] | None = None  # by block key, for new data
    training: Design | None = None  # the whole design, if the residuals of new rows follow the fitted ones
    window: slice = ALL_ROWS  # which of `rows` are wanted

    @property
    def index(self) -> pd.Index:
        return self.rows.frame.scope.data.index[self.rows.frame.rows]

    @property
    def needs_fitted_effects(self) -> bool:
        if self.levels is None:
            return bool(self.columns) or self.training is not None
        return self.training is not None or any(
            block_levels.needs_fitted_effects for block_levels in self.levels.values()
        )

    @property
    def numbers_a_draw(self) -> int:
        return max(
            len(self.rows.frame) + (len(self.training.frame) if self.training else 0),
            sum(block.effect_count for block in self.design.blocks) if self.needs_fitted_effects else 0,
        )

    def state(self, values: dict[str, Floats], draws: int, rng: np.random.Generator) -> State:
        keys = {block.key for block in self.design.blocks}
        own: dict[str, Any] = {key: value for key, value in values.items() if key not in keys}
        for key, mask in self.columns.items():
            effects = values[key] if self.levels is None else self.levels[key].effects(values, draws, rng)
            own[key] = effects if mask.all() else effects * mask
        state = self.design.state(self.rows, own, Randomness(rng, (draws,)))
        if self.training is not None:
            fitted = self.training.state(self.training.rows, values)
            for likelihood in self.likelihoods:
                state = likelihood.given_training(state, fitted) if isinstance(likelihood, RelatedRows) else state
        return state


def prediction_context(design: Design, request: PredictionRequest, rng: np.random.Generator) -> PredictionContext:
    columns = chosen_columns(design, request.re_formula)
    likelihoods = wanted_likelihoods(design, request.responses)
    uses_relatives = not excludes_groups(request.re_formula)
    if request.newdata is None:
        if request.data2 is not None:
            raise PhyloformulaError("`data2` only serves to place the species in `newdata`. Pass that too.")
        frame, window = _narrowed(design, design.frame, request.window)
        rows = design.rows if frame is design.frame else design.encode(frame)
        likelihoods = [
            at_fitted_rows(likelihood, rows.observed) if uses_relatives else likelihood for likelihood in likelihoods
        ]
        return PredictionContext(design, rows, likelihoods, columns, None, _training(design, likelihoods), window)
    wanted = with_imputed(design, request.responses)
    names = {response.name for response in wanted.responses}
    blocks = [
        block
        for block in design.blocks
        if block.key in columns and any(part.naming.resp in names for part in block.parts)
    ]
    needs = Needs(blocks, request.responses if request.with_response else [], uses_relatives)
    frame = new_frame(wanted, request.newdata, needs, request.allow_new_levels)
    sources, levels = new_sources(design, request.data2), {}
    for block in blocks:
        own = rows_using(block, wanted, frame)
        placement = place_levels(block, design, own, sources)
        if placement.strangers and not request.allow_new_levels:
            refuse_strangers(block, placement.strangers, sources)
        levels[block.key] = learn_levels(block, placement, own, sources, request.sample_new_levels, rng)
    frame, window = _narrowed(design, frame, request.window)
    rows = wanted.encode(frame, request.with_response, [block_levels.encoder for block_levels in levels.values()])
    likelihoods = [at_new_rows(likelihood, rows.observed, sources, uses_relatives) for likelihood in likelihoods]
    columns = {key: columns[key] for key in levels}
    return PredictionContext(wanted, rows, likelihoods, columns, levels, _training(design, likelihoods), window)


def _narrowed(design: Design, frame: Frame, window: slice) -> tuple[Frame, slice]:
    """Return the rows that must be computed for those in the window, and the window among them."""
    if window == ALL_ROWS or not has_separable_rows(design):
        return frame, window
    return frame.take(np.arange(len(frame))[window]), ALL_ROWS


def _training(design: Design, likelihoods: list[Likelihood]) -> Design | None:
    return design if any(isinstance(likelihood, RelatedRows) for likelihood in likelihoods) else None


def wanted_likelihoods(design: Design, names: list[str]) -> list[Likelihood]:
    """Return these responses' likelihoods. As in brms, a subset of correlated ones gets its marginals."""
    found = []
    for likelihood in design.likelihoods:
        wanted = tuple(response for response in likelihood.responses if response.name in names)
        if len(wanted) == len(likelihood.responses):
            found.append(likelihood)
        elif wanted:
            found.append(Likelihood(wanted))
    return found


class Chunk(NamedTuple):
    """The state of the model for some consecutive draws."""

    context: PredictionContext
    state: State
    where: slice  # among the selected draws
    rng: np.random.Generator  # for outcomes

    @property
    def size(self) -> int:
        return self.where.stop - self.where.start


def _data2_of(data2: Any, part: Posterior, parts: Sequence[Posterior]) -> Any:
    """Return the `data2` of one part of a pooled fit: as in fitting, a list has a tree or matrix for each part."""
    if not isinstance(data2, Mapping):
        return data2
    lists = {name: value for name, value in data2.items() if isinstance(value, list | tuple | TreeSample)}
    for name, value in lists.items():
        if len(value) != len(parts):
            raise PhyloformulaError(
                f"data2['{name}'] has {len(value):,} items, but the fit has {len(parts):,}. "
                "Give one for each tree or data set that was fitted, in the same order."
            )
    return {**data2, **{name: value[parts.index(part)] for name, value in lists.items()}}


def chunks(
    fit: Posterior, request: PredictionRequest, selection: Selection, rng: np.random.Generator
) -> Iterator[Chunk]:
    # With streams of their own, one seed gives new levels the same effects in every method.
    for_levels, for_outcomes, for_donors = rng.spawn(3)
    for part, draws, first in selection.by_part(fit):
        own = request._replace(data2=_data2_of(request.data2, part, fit.parts))
        # Under "old_levels", every part must choose the same fitted levels.
        context = prediction_context(part.design, own, deepcopy(for_donors))
        for where, values in part.sampled.chunks(draws, context.numbers_a_draw, context.needs_fitted_effects):
            size = len(draws[where])
            where = slice(first + where.start, first + where.start + size)
            yield Chunk(context, context.state(values, size, for_levels), where, for_outcomes)
