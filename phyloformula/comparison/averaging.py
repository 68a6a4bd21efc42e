"""Coefficients and predictions averaged over several models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from phyloformula.comparison.ranking import by_name, require_same_data, scored_by
from phyloformula.comparison.weights import METHODS, model_weights, shares
from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Indices
from phyloformula.posterior.arguments import require_choice, require_flags
from phyloformula.posterior.estimates import PROBS, Estimator
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import generator, select_draws
from phyloformula.summaries.summary import fixef

if TYPE_CHECKING:
    from xarray import DataArray


@dataclass(frozen=True, eq=False, repr=False)
class Average:
    """A mixture of posteriors, in which each model has a share of the draws in proportion to its weight.

    Attributes
    ----------
    fits, weights
        By the models' names.
    """

    fits: Mapping[Any, Any]
    weights: pd.Series

    def __repr__(self) -> str:
        return f"An average of {len(self.fits)} models, with the weights\n{self.weights.round(3).to_string()}"

    def fixef(
        self,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = PROBS,
        hdi: bool = False,
        missing: float | None = 0,
    ) -> pd.DataFrame:
        """Return the averaged population-level coefficients, and in `Weight` that of the models that have each.

        Parameters
        ----------
        summary, robust, probs, hdi
            As in `Fit.fixef`.
        missing
            The value of a coefficient in a model that lacks it. None averages over only the models that have it.
        """
        if missing is not None and (isinstance(missing, bool) or not isinstance(missing, Real)):
            raise PhyloformulaError(f"`missing` must be a number or None, not {missing!r}.")
        self._require_same_scales()
        own = {name: fixef(fit, summary=False) for name, fit in self.fits.items()}
        names = list(dict.fromkeys(column for draws in own.values() for column in draws))
        has = pd.DataFrame({column: [column in draws for draws in own.values()] for column in names})
        columns = {}
        for column in names:
            chosen = self._draws_by_model(self.weights.to_numpy() * (has[column].to_numpy() if missing is None else 1))
            pieces = [
                own[n][column].to_numpy()[ids] if column in own[n] else np.full(len(ids), missing) for n, ids in chosen
            ]
            columns[column] = np.concatenate(pieces) if pieces else np.full(self._count, np.nan)
        table = Estimator(probs, robust, hdi).table(pd.DataFrame(columns).to_numpy(float), names, summary)
        return table.assign(Weight=self.weights.to_numpy() @ has.to_numpy()) if summary else table

    def posterior_epred(self, newdata: Any = None, re_formula: Any = None, **options: Any) -> "DataArray":
        """Return draws of the expected response, as one chain. The arguments are those of `Fit.posterior_epred`."""
        return self._mixed("posterior_epred", newdata, re_formula, options)

    def posterior_predict(self, newdata: Any = None, re_formula: Any = None, **options: Any) -> "DataArray":
        """Return draws of the response, as one chain. The arguments are those of `Fit.posterior_predict`."""
        return self._mixed("posterior_predict", newdata, re_formula, options)

    def fitted(self, newdata: Any = None, re_formula: Any = None, **options: Any) -> Any:
        """Summarise `posterior_epred`. It also takes `summary`, `robust`, `probs` and `hdi`, as `Fit.fitted` does."""
        return self._summarised("posterior_epred", newdata, re_formula, **options)

    def predict(self, newdata: Any = None, re_formula: Any = None, **options: Any) -> Any:
        """Summarise `posterior_predict`. For the shares of an ordinal or categorical response, use `fitted`."""
        first = next(iter(self.fits.values()))
        if options.get("summary", True) and any(
            response.family.kind == "category" for response in first.design.responses
        ):
            raise PhyloformulaError("Categories have no mean. fitted() gives the averaged probability of each.")
        return self._summarised("posterior_predict", newdata, re_formula, **options)

    @property
    def _count(self) -> int:
        return min(fit.sampled.count for fit in self.fits.values())

    def _draws_by_model(self, weights: np.ndarray) -> list[tuple[Any, Indices]]:
        """Return the name and the draws of each model that gets any."""
        if not weights.any():
            return []
        counts = np.diff(np.round(np.cumsum(weights / weights.sum()) * self._count).astype(int), prepend=0)
        pairs = zip(self.fits.items(), counts.tolist(), strict=True)
        return [(name, select_draws(fit, count).draws) for (name, fit), count in pairs if count]

    def _require_same_scales(self) -> None:
        scales = {name: _scales(fit) for name, fit in self.fits.items()}
        first, *others = scales
        for name in others:
            if any(scales[first].get(key, scale) != scale for key, scale in scales[name].items()):
                raise PhyloformulaError(
                    f"The coefficients of '{first}' and '{name}' are on different scales, as their links differ, so "
                    "they cannot be averaged. Average the predictions, with fitted() or predict()."
                )

    def _mixed(self, method: str, newdata: Any, re_formula: Any, options: dict[str, Any]) -> "DataArray":
        import xarray

        if "ndraws" in options or "draw_ids" in options:
            raise PhyloformulaError("The weights choose an average's draws. Leave out `ndraws` and `draw_ids`.")
        options = options | {"seed": generator(options.get("seed"))}
        pieces = [
            getattr(self.fits[name], method)(newdata, re_formula, draw_ids=ids, **options)
            for name, ids in self._draws_by_model(self.weights.to_numpy())
        ]
        # Tables that were renumbered have the same rows under other labels.
        pieces = [piece.assign_coords(obs=pieces[0]["obs"]) for piece in pieces]
        return xarray.concat(pieces, "draw", join="outer").assign_coords(draw=np.arange(self._count))

    def _summarised(
        self,
        method: str,
        newdata: Any,
        re_formula: Any,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = PROBS,
        hdi: bool = False,
        **options: Any,
    ) -> Any:
        require_flags(summary=summary)
        estimator, draws = Estimator(probs, robust, hdi), self._mixed(method, newdata, re_formula, options)
        if not summary:
            return draws
        labels = [draws.get_index(name) for name in draws.dims[2:]]
        index = labels[0].rename(None) if len(labels) == 1 else pd.MultiIndex.from_product(labels)
        return estimator.table(draws.to_numpy().reshape(self._count, -1), index)


def _scales(fit: Posterior) -> dict[tuple[str, str], str]:
    """Return the scale of each predictor's coefficients. A lognormal's identity link acts on the logarithm."""
    return {
        (response.name, dpar.name): "log"
        if (dpar.name, response.family.link(dpar.name)) == ("mu", "identity") and response.family.has_log_scale
        else response.family.link(dpar.name)
        for response in fit.design.responses
        for dpar in response.family.dpars
        if dpar.name in response.predictors
    }


def average(*models: Any, weights: Any = "stacking", model_names: Any = None, **named: Any) -> Average:
    """Average several fits to the same data, as brms's `posterior_average` and `pp_average` do.

    Parameters
    ----------
    models, named, model_names
        The fits: one by one, by keyword, or in a dict or a list.
    weights
        A method of `model_weights`, or a number for each model, in a list or by name.

    Returns
    -------
    An object with `weights`, `fixef`, `fitted`, `predict`, `posterior_epred` and `posterior_predict`.
    """
    fits = by_name(models, model_names, named)
    for name, fit in fits.items():
        if not isinstance(fit, Posterior):
            raise PhyloformulaError(f"'{name}' must be a fit, not {type(fit).__name__}.")
    if isinstance(weights, str):
        require_choice("weights", weights, METHODS)
        return Average(fits, model_weights(fits, method=weights))
    require_same_data({name: scored_by(fit) for name, fit in fits.items()})
    return Average(fits, pd.Series(shares("weights", weights, list(fits)), pd.Index(list(fits)), name="weight"))
