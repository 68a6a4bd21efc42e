"""ArviZ's result objects, which here also say how they were computed and for which data."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import xarray
from arviz_stats.utils import ELPDData, ELPDDataLOO, ELPDDataLOOKFold

from phyloformula.design.design import Design
from phyloformula.ops import Floats, Indices
from phyloformula.posterior.selection import response_label, response_named


def standard_error(pointwise: Floats) -> float:
    """Return the standard error of a sum over rows. As in R's loo, the variance divides by n - 1; ArviZ's by n."""
    return float(np.sqrt(len(pointwise) * pointwise.var(ddof=1))) if len(pointwise) > 1 else np.nan


class Scored(NamedTuple):
    """The rows and responses that a result is for."""

    rows: pd.DataFrame
    outcomes: dict[str, Floats]  # by the response's label

    @classmethod
    def of(cls, design: Design, responses: list[str], rows: Indices) -> "Scored":
        outcomes: dict[str, Any] = {}
        for name in responses:
            observed = design.rows.observed[name]
            assert observed.y is not None
            outcomes[response_label(response_named(design, name))] = observed.y[np.isin(observed.positions, rows)]
        return cls(design.frame.scope.data.iloc[design.frame.rows[rows]], outcomes)

    def labelled(self, values: np.ndarray, name: str) -> xarray.DataArray:
        return xarray.DataArray(values, {"obs": self.rows.index.to_flat_index().to_numpy()}, ["obs"], name)

    def totals(self, elpd: Floats, lppd: Floats) -> dict[str, Any]:
        """Return the fields that every kind of result has."""
        return {
            "elpd": float(elpd.sum()),
            "se": standard_error(elpd),
            "p": float((lppd - elpd).sum()),
            "n_data_points": len(elpd),
            "scale": "log",
            "elpd_i": self.labelled(elpd, "elpd_i"),
            "scored": self,
        }


@dataclass(kw_only=True, repr=False)
class Loo(ELPDDataLOO):
    """Leave-one-out cross-validation.

    Attributes
    ----------
    method
        How group effects were integrated out: `"exact"`, `"quadrature"`, or not at all, `"conditional"`.
    note
        The same in words, with the groups' names.
    refitted
        The index of the rows whose estimates come from refits.
    """

    method: str
    note: str
    refitted: pd.Index
    scored: Scored

    def __str__(self) -> str:
        return "\n".join(filter(None, [super().__str__(), self.note]))


@dataclass(kw_only=True, repr=False)
class KFold(ELPDDataLOOKFold):
    """K-fold cross-validation. `folds` has each row's fold, counted from 1."""

    folds: xarray.DataArray
    scored: Scored


@dataclass(kw_only=True, repr=False)
class Waic(ELPDData):
    """The widely applicable information criterion. `method` and `note` are as in `Loo`."""

    _kind: ClassVar[str] = "waic"

    p_waic_i: xarray.DataArray
    method: str
    note: str
    scored: Scored

    @property
    def waic(self) -> float:
        """The estimate on the scale of a deviance, where lower is better."""
        return -2 * self.elpd

    def __str__(self) -> str:
        return "\n".join(filter(None, [super().__str__(), self.note]))
