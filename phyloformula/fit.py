"""A fitted model. Its methods are written in `summaries`, `prediction`, `comparison` and `plots`, one topic a file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phyloformula import report
from phyloformula.absent import refuse_brms_method
from phyloformula.bound_model import BoundModel, FittedModel, from_parts, parts_of
from phyloformula.comparison import evidence, hypothesis, kfold, loo, residual_checks, waic
from phyloformula.errors import PhyloformulaError, warn
from phyloformula.inference.draws import Draws
from phyloformula.inference.settings import Settings
from phyloformula.plots.methods import Plots
from phyloformula.pooling.draws import pool
from phyloformula.pooling.transfer import Packed, pack
from phyloformula.prediction import (
    ancestors,
    conditional,
    fitted,
    imputations,
    marginal_means,
    posterior_draws,
    true_effects,
)
from phyloformula.storage.archive import as_path
from phyloformula.storage.files import SavedFit, write_fit
from phyloformula.summaries import (
    convergence,
    correlations,
    group_effects,
    heterogeneity,
    outliers,
    paths,
    prior_influence,
    r_squared,
    signal,
    summary,
    variables,
)
from phyloformula.summaries.display import as_html, as_text
from phyloformula.summaries.printed import fit_page
from phyloformula.updating import updated_model, updated_settings

if TYPE_CHECKING:
    from xarray import DataTree


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Plots, FittedModel):
    """The draws from a model's posterior, and everything that follows from them."""

    pooled: tuple["Fit", ...] = ()

    fixef = summary.fixef
    var_corr = summary.var_corr
    summary = summary.summary
    correlations = correlations.correlations
    ranef = group_effects.ranef
    coef = group_effects.coef
    draws = variables.draws
    variables = variables.variables
    diagnose = convergence.diagnose
    report = report.report

    hypothesis = hypothesis.hypothesis
    outliers = outliers.outliers
    paths = paths.paths
    heterogeneity = heterogeneity.heterogeneity
    prediction_interval = true_effects.prediction_interval
    variance_shares = signal.variance_shares
    signal = signal.signal
    ancestral_states = ancestors.ancestral_states
    prior_sensitivity = prior_influence.prior_sensitivity
    prior_contraction = prior_influence.prior_contraction

    posterior_linpred = posterior_draws.posterior_linpred
    posterior_epred = posterior_draws.posterior_epred
    posterior_predict = posterior_draws.posterior_predict
    log_lik = posterior_draws.log_lik
    impute = imputations.impute
    predict = fitted.predict
    residuals = fitted.residuals
    fitted = fitted.fitted
    conditional_table = conditional.conditional_table
    contrasts = marginal_means.contrasts
    slopes = marginal_means.slopes
    marginal_means = marginal_means.marginal_means

    loo = loo.loo
    kfold = kfold.kfold
    waic = waic.waic
    check_residuals = residual_checks.check_residuals
    marginal_likelihood = evidence.marginal_likelihood
    bayes_r2 = bayes_R2 = r_squared.bayes_r2
    r2_levels = r_squared.r2_levels

    def __repr__(self) -> str:
        return as_text(fit_page(self))

    def _repr_html_(self) -> str:
        return as_html(fit_page(self))

    if not TYPE_CHECKING:  # which would take any name for valid

        def __getattr__(self, name):
            refuse_brms_method(name)
            return object.__getattribute__(self, name)

    def __dir__(self) -> list[str]:
        """Offer for completion what users may call, and not the fields that results are computed from."""
        return [name for name in super().__dir__() if name not in ("columns", "design", "pooled", "sampled")]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self.model, [pack(part.sampled) for part in self.parts], self.sampled.settings)

    @property
    def parts(self) -> Sequence["Fit"]:
        """The fit to each tree or data set, whose chains this one pools in order; for an ordinary fit, just itself."""
        return self.pooled or (self,)

    @cached_property
    def idata(self) -> "DataTree":
        """The fit as ArviZ takes it: numbers under brms's names, and group effects as labelled arrays.

        `log_likelihood`, `log_prior`, `posterior_predictive` and effects that were integrated out are made when read.
        """
        from phyloformula.summaries.inference_data import inference_data

        return inference_data(self)

    @property
    def timings(self) -> dict[str, float]:
        """Seconds by stage: `build`, `compile`, `sample` (warm-up, pilot and retries included) and `finish`.

        For a pooled fit they are sums over its parts.
        """
        return dict(self.sampled.timings)

    def save(self, path: str | os.PathLike[str], keep: bool | str | Sequence[str] = False) -> None:
        """Write the model and its draws to one self-contained file, which `load` reads.

        An earlier fit at `path` is replaced only once the new file is whole. A file that is no fit is never replaced.

        Parameters
        ----------
        path
            The file, to which no suffix is added.
        keep
            The file holds only the columns and the entries of `data2` that the model uses. Name any others to keep,
            or give True for all.
        """
        draws = [part.sampled for part in self.parts]
        saved = SavedFit(parts_of(self.model), self.model.fit_defaults, draws, self.sampled.settings)
        write_fit(as_path(path), saved, keep)

    def update(
        self,
        formula: Any = None,
        newdata: Any = None,
        *,
        family: Any = None,
        prior: Any = None,
        data2: Any = None,
        **settings: Any,
    ) -> "Fit":
        """Fit the model again with some changes. Whatever is not given stays as it was, the seed included.

        Parameters
        ----------
        formula
            A `.` stands for what was there, as in `". ~ . + z"` or `pf.bf(". ~ .", "sigma ~ x")`.
        newdata
            Data to use instead. Default priors, levels and scalings are learned afresh.
        family
            Replaces the family of every response, unless the new formula names one.
        prior
            Added to the earlier priors. Those that it replaces, or whose parameter is gone, are dropped.
        data2
            Added to the earlier entries, replacing those of the same name.
        settings
            As in `Model.fit`. `control` is merged with the earlier one, and a new `iter` resets `warmup`.
        """
        settings = updated_settings(self, settings)
        return updated_model(self.model, formula, newdata, family, prior, data2).fit(**settings)


def assemble(model: BoundModel, sampled: Sequence[Draws], settings: Settings | None) -> Fit:
    """Return the fit of a model from the draws of each of its parts."""
    if len(sampled) == 1:
        return Fit(model.design, sampled[0], model)
    pooled, views = pool(sampled, settings)
    parts = tuple(Fit(part.design, draws, part) for part, draws in zip(model.parts, views, strict=True))
    return Fit(model.design, pooled, model, parts)


def from_saved(model: BoundModel, saved: SavedFit) -> Fit:
    """Return the fit of `model` that a file holds."""
    if saved.parts is not parts_of(model):
        model = from_parts(type(model), saved.parts, model.fit_defaults)
    return assemble(model, saved.draws, saved.settings)


def save_or_warn(fit: Fit, path: Path) -> None:
    """Save a fit, but only warn if that fails, so that a full disk does not lose the draws."""
    try:
        fit.save(path)
    except PhyloformulaError as error:
        warn(f"The fit was not saved. {error} Use fit.save() on another path.")


def _unpack(model: BoundModel, packed: Sequence[Packed], settings: Settings | None) -> Fit:
    return assemble(
        model, [draws.unpack(part.design) for draws, part in zip(packed, parts_of(model), strict=True)], settings
    )
