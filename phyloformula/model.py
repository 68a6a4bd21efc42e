"""A model: formula, data and priors, parsed, checked and bound."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from phyloformula.bound_model import (
    BoundModel,
    as_written,
    from_parts,
    parts_of,
    sampler_settings,
    warn_if_unidentified,
)
from phyloformula.errors import warn
from phyloformula.executors import as_executor
from phyloformula.fit import Fit, assemble, from_saved, save_or_warn
from phyloformula.fit_arguments import FIT_ARGUMENTS, refuse_unknown
from phyloformula.formula.spec import Spec, as_spec
from phyloformula.pooling.parts import bind_parts
from phyloformula.pooling.sampling import cores_for_a_job, plan_jobs, run_jobs, with_seed
from phyloformula.posterior.imported import read_draws
from phyloformula.priors.user import as_priors
from phyloformula.storage.archive import as_path
from phyloformula.storage.files import read_fit, reusable
from phyloformula.summaries.convergence import convergence_problems


class Model(BoundModel):
    """A model that is ready to be fitted. Building one compiles nothing.

    Parameters
    ----------
    formula
        brms's formula as text, or the result of `bf`.
    data
        A pandas or Polars data frame. Rows with missing values are dropped, and the printed model counts them.
        With a list of data frames, such as imputations, each is fitted and the draws are pooled.
    family
        A name such as `"poisson"`, R text such as `"cumulative(probit)"`, or the result of `family`.
    prior
        One result of `prior`, a list of them, a table like `Model.priors`, or R text.
    data2
        The covariances that the formula names: trees, results of `vcv`, or labelled square matrices.
        With a list or stream of them, such as `read_trees` gives, each is fitted and the draws are pooled.
    """

    def __init__(
        self,
        formula: str | Spec,
        data: Any,
        family: Any = "gaussian",
        prior: Any = None,
        data2: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        **unknown: Any,
    ) -> None:
        refuse_unknown("Model", unknown, ["formula", "data", "family", "prior", "data2"])
        family = "gaussian" if family is None else family
        self._parts = bind_parts(as_spec(formula), data, family, as_priors(prior), data2)
        self.fit_defaults = {}
        warn_if_unidentified(self)

    def from_draws(self, draws: Any) -> Fit:
        """Return a `Fit` from a data frame with brms's column names, such as `as_draws_df` gives in R."""
        self._require_one_part("from_draws")
        return Fit(self.design, read_draws(self.design, draws), self)

    def fit(
        self,
        chains: int | None = None,
        iter: int | None = None,
        warmup: int | None = None,
        thin: int | None = None,
        cores: int | None = None,
        seed: int | None = None,
        control: Mapping[str, float] | None = None,
        sample_prior: bool | str | None = None,
        file: str | os.PathLike[str] | None = None,
        method: str | None = None,
        progress: bool | None = None,
        executor: Any = None,
        **unknown: Any,
    ) -> Fit:
        """Sample the posterior. A setting left at None takes the default below, or the one in `from_r`'s call.

        Parameters
        ----------
        chains : int, default 4
            For each tree or data set, if there are several.
        iter : int, default 2000
            Iterations in each chain, counting the warm-up.
        warmup : int, default `iter // 2`
            Unless it is given, warm-up stops as soon as the sampler needs no more; `iter - iter // 2` draws follow.
        thin : int, default 1
            Keep one draw in this many.
        cores : int, default all, or 1 on an executor
            How many chains run at once, of one tree or data set or of several. The draws do not depend on it.
        seed : int, default random
            The same seed gives the same draws.
        control : dict
            `adapt_delta` and `max_treedepth`. Without `adapt_delta`, divergences lead to up to three retries.
        sample_prior : bool or "only", default False
            True also keeps draws from the prior; `"only"` ignores the response.
        file : path
            Load the fit from here if formula, data, priors, trees and settings are unchanged; else sample and save it.
        method : "auto" or "cholesky", default "auto"
            `"auto"` samples the fastest exactly equivalent model; `"cholesky"` samples `to_pymc()`.
        progress : bool, default True in a terminal or a notebook
            Whether to show a progress bar.
        executor : concurrent.futures.Executor or Dask client
            Where to fit each tree or data set. The draws do not depend on it.
        """
        refuse_unknown("fit", unknown, FIT_ARGUMENTS)
        settings = sampler_settings(
            self,
            chains=chains,
            iter=iter,
            warmup=warmup,
            thin=thin,
            seed=seed,
            control=control,
            sample_prior=sample_prior,
            method=method,
        )
        executor, path = as_executor(executor), None if file is None else as_path(file)
        cores = cores_for_a_job(cores, executor)
        model = as_written(self)
        if path and (saved := reusable(parts_of(model), settings, path)):
            fit = from_saved(model, saved)
        else:
            settings = with_seed(settings)
            jobs = plan_jobs(parts_of(model), settings, cores)
            fit = assemble(model, run_jobs(jobs, executor, progress), settings)
            if path:
                save_or_warn(fit, path)
        if problems := convergence_problems(fit):
            warn(" ".join(problems))
        return fit


def brm(
    formula: str | Spec,
    data: Any,
    family: Any = "gaussian",
    prior: Any = None,
    data2: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    **settings: Any,
) -> Fit:
    """Build a `Model` and fit it. `settings` are those of `Model.fit`."""
    refuse_unknown("brm", settings, [*FIT_ARGUMENTS, "formula", "data", "family", "prior", "data2"])
    return Model(formula, data, family, prior, data2).fit(**settings)


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` or `file=` wrote. Nothing is sampled, and nothing in the file is run.

    Parameters
    ----------
    path
        The file. One that is truncated, foreign or from a newer format is refused with a message that says so.
    """
    saved = read_fit(as_path(path))
    model = from_parts(Model, saved.parts, saved.fit_defaults)
    if saved.parts[0].is_misread:
        warn(
            f"{path} was fitted by a release that read {model.formula} otherwise than brms does (see the changelog). "
            "It opens as it was fitted. For the model that the formula means, call update()."
        )
    return assemble(model, saved.draws, saved.settings)
