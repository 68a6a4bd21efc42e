"""A design that ignores the response in some rows, and so keeps the full data's levels, scalings and priors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from phyloformula import ops
from phyloformula.design.design import Design
from phyloformula.design.likelihood import Likelihood, NormalForm, State
from phyloformula.design.response import Observed
from phyloformula.ops import Array, Floats, Indices
from phyloformula.priors.parameter import Naming, Parameter


@dataclass(frozen=True)
class HeldOut(Likelihood):
    inner: Likelihood
    is_seen: Floats  # 1 or 0 for each of its rows

    @classmethod
    def of(cls, likelihood: Likelihood, training: np.ndarray, observed: Mapping[str, Observed]) -> "HeldOut":
        """Return the likelihood that counts only in the frame's rows that `training` marks."""
        is_seen = training[observed[likelihood.responses[0].name].positions]
        return cls(likelihood.responses, likelihood, is_seen.astype(float))

    @property
    def parameters(self) -> list[Parameter]:
        return self.inner.parameters

    @property
    def predictors(self) -> list[Naming]:
        return self.inner.predictors

    def outcome(self, state: State) -> Array:
        return self.inner.outcome(state)

    def pointwise(self, y: Array, state: State) -> Array:
        return ops.where(self.is_seen > 0, self.inner.pointwise(y, state), 0.0)

    def fill_gaps(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return self.inner.fill_gaps(state, draws, rng)

    def normal_form(self, state: State) -> NormalForm | None:
        form = self.inner.normal_form(state)
        if form is None:
            return None
        return form.weighted(self.is_seen)


def holding_out(design: Design, training: np.ndarray, responses: list[str]) -> Design:
    """Return the design in which these responses count only in the `training` rows. `series` does it for `ar()`."""
    likelihoods = tuple(
        HeldOut.of(likelihood, training, design.rows.observed)
        if likelihood.responses[0].name in responses and likelihood.responses[0].autoregression is None
        else likelihood
        for likelihood in design.likelihoods
    )
    return replace(design, likelihoods=likelihoods)


def to_frame_rows(array: Array, positions: Indices, size: int) -> Array:
    """Spread the last axis over all the rows of the frame, with zeros where `subset()` left a row out."""
    if len(positions) == size:
        return array
    spread = np.zeros((*np.shape(array)[:-1], size))
    spread[..., positions] = array
    return spread


def at_rows(array: Array, codes: Indices | None) -> Array:
    """Look up each row's entry in the last axis. None stands for one entry a row, in order."""
    return array if codes is None or np.shape(array)[-1:] in ((), (1,)) else np.take(array, codes, axis=-1)
