"""Turns draws into an estimate, its error and an interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError
from phyloformula.families.scale import MAD_TO_SD
from phyloformula.ops import Floats
from phyloformula.posterior.arguments import probability, require_flags
from phyloformula.posterior.threads import in_threads

PROBS = (0.025, 0.975)
BATCH_NUMBERS = 2**17


@dataclass(frozen=True)
class Estimator:
    """brms's `posterior_summary`. With `hdi`, the shortest interval that holds as much as lies between `probs`.

    One sort serves every column, which on thousands of variables is several times faster than NumPy's quantiles or
    ArviZ's `hdi`.
    """

    probs: Sequence[float] = PROBS
    robust: bool = False
    hdi: bool = False

    def __post_init__(self) -> None:
        require_flags(robust=self.robust, hdi=self.hdi)
        probs = list(self.probs) if np.iterable(self.probs) else [self.probs]
        if not all(isinstance(prob, Real) and 0 <= float(prob) <= 1 for prob in probs):
            raise PhyloformulaError(f"`probs` must be numbers from 0 to 1, such as {PROBS}, not {self.probs!r}.")
        object.__setattr__(self, "probs", probs)
        if self.hdi and (len(probs) != 2 or self.mass <= 0):
            raise PhyloformulaError(f"An HDI needs two increasing `probs`, such as {PROBS} for 95%.")

    @classmethod
    def central(cls, prob: float, robust: bool = False, hdi: bool = False) -> "Estimator":
        prob = probability("prob", prob)
        return cls(((1 - prob) / 2, (1 + prob) / 2), robust, hdi)

    @property
    def mass(self) -> float:
        return round(self.probs[-1] - self.probs[0], 12)

    @property
    def interval_names(self) -> list[str]:
        return [f"{side}-{100 * self.mass:g}% {'HDI' if self.hdi else 'CI'}" for side in "lu"]

    @property
    def names(self) -> list[str]:
        bounds = self.interval_names if self.hdi else [f"Q{100 * prob:g}" for prob in self.probs]
        return ["Estimate", "Est.Error", *bounds]

    def numbers(self, draws: Floats) -> Floats:
        """Summarise (draws, variables) as (variables, names)."""
        size = max(1, BATCH_NUMBERS // len(draws))
        batches = [draws[:, start : start + size] for start in range(0, draws.shape[1], size)]
        return np.concatenate(in_threads(self._numbers, batches)) if len(batches) > 1 else self._numbers(draws)

    def _numbers(self, draws: Floats) -> Floats:
        ordered = np.array(draws.T, dtype=float, order="C")
        ordered.sort()
        with np.errstate(invalid="ignore"):
            columns = np.column_stack([*self._centre(ordered), *self._bounds(ordered)])
        return np.where(np.isnan(ordered[:, -1:]), np.nan, columns)

    def table(self, draws: Floats, index: Any, summary: bool = True) -> pd.DataFrame:
        """Return a row for each variable; or, without `summary`, the draws with a column for each."""
        require_flags(summary=summary)
        if not summary:
            return pd.DataFrame(draws, columns=index)
        return pd.DataFrame(self.numbers(draws), index=index, columns=self.names)

    def _centre(self, ordered: Floats) -> tuple[Floats, Floats]:
        if ordered.shape[1] == 1:
            return ordered[:, 0], np.full(len(ordered), np.nan)
        # Measured from the median, a constant comes out exactly, with an error of exactly 0.
        median = _quantile(ordered, 0.5)
        deviations = ordered - median[:, None]
        if self.robust:
            return median, MAD_TO_SD * np.median(np.abs(deviations), axis=1)
        shift = deviations.mean(axis=1)
        squares = np.einsum("vd,vd->v", deviations, deviations) - ordered.shape[1] * shift**2
        return median + shift, np.sqrt(squares.clip(0) / (ordered.shape[1] - 1))

    def _bounds(self, ordered: Floats) -> list[Floats]:
        if not self.hdi:
            return [_quantile(ordered, prob) for prob in self.probs]
        count, rows = ordered.shape[1], np.arange(len(ordered))
        span = min(int(self.mass * count), count - 1)
        start = (ordered[:, span:] - ordered[:, : count - span]).argmin(axis=1)
        return [ordered[rows, start], ordered[rows, start + span]]


def labelled_index(columns: Mapping[str, Any]) -> pd.MultiIndex:
    """Number the labels as they first appear, so that pandas takes the index as sorted and `.loc` does not warn."""
    codes, levels = zip(*(pd.factorize(pd.Index(labels)) for labels in columns.values()), strict=True)
    return pd.MultiIndex(levels=list(levels), codes=list(codes), names=list(columns))


def _quantile(ordered: Floats, prob: float) -> Floats:
    """Read NumPy's and R's default quantile off sorted rows."""
    place = prob * (ordered.shape[1] - 1)
    below, above = ordered[:, int(np.floor(place))], ordered[:, int(np.ceil(place))]
    return np.where(below == above, below, below + (above - below) * (place % 1))
