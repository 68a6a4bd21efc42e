"""What `fit_many` returns."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, listing
from phyloformula.fit import Fit
from phyloformula.plots.across_fits import Entry, plot_across
from phyloformula.posterior.arguments import as_names
from phyloformula.summaries.convergence import convergence_problems

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TRAILING = ["nobs", "divergences", "problems", "error"]


def listed_keys(keys: Iterable[Hashable]) -> str:
    return listing(map(repr, keys), quote=False)


def key_names(names: Any, keys: Iterable[Hashable]) -> list[str]:
    """Check the names that the parts of the keys are to have in tables."""
    found = as_names("names", names)
    if not found or len(set(found)) < len(found) or set(found) & {"parameter", *TRAILING}:
        raise PhyloformulaError(f"`names` must differ from each other and from {listing(['parameter', *TRAILING])}.")
    unfit = [key for key in keys if not isinstance(key, tuple) or len(key) != len(found)]
    if len(found) > 1 and unfit:
        raise PhyloformulaError(f"With {len(found)} `names`, each key must be a tuple that long, unlike {unfit[0]!r}.")
    return found


class Fits(Mapping[Any, Fit]):
    """The fits that succeeded, by key and in the order given.

    Attributes
    ----------
    errors
        The exception of each model that failed, by key.
    names
        The columns that hold the key in tables.
    """

    def __init__(self, outcomes: Mapping[Hashable, Fit | Exception | None], names: Sequence[str]) -> None:
        self.names = list(names)
        self._keys = list(outcomes)
        self._fits = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, Fit)}
        self.errors = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, Exception)}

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

        The columns are the key's, `parameter`, those of `Fit.summary`, to which `options` are passed, and
        `nobs`, `divergences`, `problems` (with convergence) and `error`. The last two are blank when all is well.
        """
        rows = [self._parts(key) | row for key in self._keys for row in self._rows(key, options)]
        leading = dict.fromkeys([*self.names, "parameter", *(name for row in rows for name in row)])
        table = pd.DataFrame(rows, columns=[*(name for name in leading if name not in TRAILING), *TRAILING])
        return table.astype({"nobs": "Int64", "divergences": "Int64"})

    def hypothesis(self, hypothesis: Any, **options: Any) -> pd.DataFrame:
        """Ask every fit the same, as in `Fit.hypothesis`. Return the answers in one table, after the key's columns."""
        self._require_some()
        tables = []
        for key, fit in self.items():
            try:
                table = fit.hypothesis(hypothesis, **options)
            except PhyloformulaError as error:
                raise PhyloformulaError(f"The fit {key!r}: {error}") from None
            for place, (name, part) in enumerate(self._parts(key).items()):
                table.insert(place, name, [part] * len(table), allow_duplicates=True)
            tables.append(table)
        return pd.concat(tables, ignore_index=True)

    def plot_estimates(
        self,
        variable: str | Sequence[str] | None = None,
        regex: bool = False,
        *,
        by: str | None = None,
        reference: float | Mapping[Any, float] | None = None,
        beside: Mapping[Any, Sequence[float]] | None = None,
        prob: float = 0.95,
        hdi: bool = False,
        robust: bool = False,
        ax: Any = None,
    ) -> "Figure":
        """Draw a panel for each parameter, with a row for each fit. The row is empty if the fit lacks the parameter.

        Parameters
        ----------
        variable, regex, prob, hdi, robust
            As in `Fit.plot_estimates`.
        by
            One of `names`. Each value of that part of the key gets panels of its own.
        reference
            Where to draw a dashed line: one number, or a dict by the value of `by`, or else by parameter.
        beside
            A dict from keys to another method's `(lower, upper)` for one parameter, which is drawn in grey.
        ax
            A matplotlib Axes to draw in, or one for each panel.
        """
        self._require_some()
        if by is not None and by not in self.names:
            raise PhyloformulaError(
                f"by = {by!r} is no part of the keys, which are named {listing(self.names)}. "
                "fit_many(..., names=) names the parts of tuples."
            )
        entries = []
        for key, fit in self.items():
            parts = self._parts(key)
            panel = None if by is None else parts.pop(by)
            entries.append(Entry(key, fit, tuple(parts.values()), panel))
        return plot_across(entries, variable, regex, reference, beside, (prob, robust, hdi), ax)

    def _require_some(self) -> None:
        if not self:
            raise PhyloformulaError("There are no fits. If some failed, .errors says why.")

    def _parts(self, key: Any) -> dict[str, Any]:
        return dict(zip(self.names, key if len(self.names) > 1 else [key], strict=True))

    def _rows(self, key: Hashable, options: dict[str, Any]) -> list[dict[str, Any]]:
        if key in self.errors:
            error = self.errors[key]
            return [{"parameter": "", "problems": "", "error": f"{type(error).__name__}: {error}"}]
        fit = self._fits[key]
        shared = {
            "nobs": fit.model.nobs,
            "divergences": int(np.sum(fit.sampled.statistics.get("diverging", 0))),
            "problems": " ".join(convergence_problems(fit)),
            "error": "",
        }
        return [{"parameter": name, **row, **shared} for name, row in fit.summary(**options).to_dict("index").items()]
