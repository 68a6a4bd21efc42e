"""What `fit_many` returns."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import listing
from phyloformula.fit import Fit
from phyloformula.results.convergence import convergence_problems

LEADING = ["model", "parameter"]
TRAILING = ["nobs", "divergences", "problems", "error"]


def listed_keys(keys: Iterable[Hashable]) -> str:
    return listing(map(repr, keys), quote=False)


class Fits(Mapping[Any, Fit]):
    """The fits that succeeded, by key and in the order given.

    Attributes
    ----------
    errors
        The exception of each model that failed, by key.
    """

    def __init__(self, outcomes: Mapping[Hashable, Fit | Exception | None]) -> None:
        self._keys = list(outcomes)
        self._fits = {key: each for key, each in outcomes.items() if isinstance(each, Fit)}
        self.errors = {key: each for key, each in outcomes.items() if isinstance(each, Exception)}

    def __getitem__(self, key: Any) -> Fit:
        if key in self.errors:
            raise KeyError(f"The fit {key!r} failed: {self.errors[key]}") from self.errors[key]
        return self._fits[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def __repr__(self) -> str:
        failed = f"\n{len(self.errors):,} failed: {listed_keys(self.errors)}" if self.errors else ""
        return f"{len(self):,} fits: {listed_keys(self)}{failed}"

    @cached_property
    def table(self) -> pd.DataFrame:
        """`summary()` with its defaults."""
        return self.summary()

    def summary(self, **options: Any) -> pd.DataFrame:
        """Return one row for each parameter of each model, and one for each model that failed.

        The columns are `model` (the key), `parameter`, those of `Fit.summary`, to which `options` are passed, and
        `nobs`, `divergences`, `problems` (with convergence) and `error`. The last two are blank when all is well.
        """
        rows = [row for key in self._keys for row in self._rows(key, options)]
        estimates = {name: None for row in rows for name in row if name not in LEADING + TRAILING}
        table = pd.DataFrame(rows, columns=[*LEADING, *estimates, *TRAILING])
        return table.astype({"nobs": "Int64", "divergences": "Int64"})

    def _rows(self, key: Hashable, options: dict[str, Any]) -> list[dict[str, Any]]:
        if key in self.errors:
            error = self.errors[key]
            return [{"model": key, "parameter": "", "problems": "", "error": f"{type(error).__name__}: {error}"}]
        fit = self._fits[key]
        shared = {
            "model": key,
            "nobs": fit.model.nobs,
            "divergences": int(np.sum(fit.sampled.statistics.get("diverging", 0))),
            "problems": " ".join(convergence_problems(fit)),
            "error": "",
        }
        return [{"parameter": name, **row, **shared} for name, row in fit.summary(**options).to_dict("index").items()]
