"""A model: formula, data and priors, parsed, checked and bound."""

import html
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

import pandas as pd

from phyloformula.covariance.source import Source
from phyloformula.design.design import Design
from phyloformula.design.identification import identification_warnings
from phyloformula.errors import PhyloformulaError, suggestion, warn
from phyloformula.executors import as_executor
from phyloformula.fit import Fit, assemble
from phyloformula.formula.spec import Spec, as_spec
from phyloformula.inference.settings import Settings, whole_number
from phyloformula.pooling.parts import Part, bind_parts, describe_pooling
from phyloformula.pooling.sampling import cores_for_a_job, plan_jobs, run_jobs, with_seed
from phyloformula.posterior.imported import read_draws
from phyloformula.priors.parameter import Naming
from phyloformula.priors.user import Prior, as_priors
from phyloformula.summaries.convergence import convergence_problems
from phyloformula.summaries.describe import model_html, model_text
from phyloformula.updating import updated_parts

if TYPE_CHECKING:
    import pymc

SETTINGS = [each.name for each in fields(Settings)]
FIT_ARGUMENTS = [*SETTINGS, "cores", "file", "progress", "executor"]
# For the mistakes that are no misspellings.
HINTS = {
    ("update", "data"): "Use newdata=.",
    ("fit_many", "file"): "Use folder=.",
    **{("Model", name): "Pass it to fit()." for name in FIT_ARGUMENTS},
}
ONLY_IN_BRMS = {
    **dict.fromkeys(["backend", "init", "inits", "save_pars", "threads"], "It is for Stan; leave it out."),
    **dict.fromkeys(["refresh", "silent"], "Use progress=False."),
    "cov_ranef": 'Write gr(g, cov=A), and pass data2={"A": ...}.',
}


class Model:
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
        self.bound = bind_parts(as_spec(formula), data, family, as_priors(prior), data2)
        self.fit_defaults: dict[str, Any] = {}  # the sampler settings of the R call, for a model from `from_r`
        self._warn_if_unidentified()

    @classmethod
    def of_parts(cls, parts: Iterable[Part], fit_defaults: Mapping[str, Any]) -> "Model":
        """Return the model whose inputs are already bound."""
        model = cls.__new__(cls)
        model.bound, model.fit_defaults = tuple(parts), dict(fit_defaults)
        return model

    def __repr__(self) -> str:
        return "\n".join(filter(None, [model_text(self.design), describe_pooling(self.bound)]))

    def _repr_html_(self) -> str:
        pooling = describe_pooling(self.bound)
        return model_html(self.design) + (f"<p>{html.escape(pooling)}</p>" if pooling else "")

    @property
    def parts(self) -> tuple["Model", ...]:
        """The model for each tree or data set; for an ordinary model, just itself."""
        if len(self.bound) == 1:
            return (self,)
        return tuple(self.of_parts([part], self.fit_defaults) for part in self.bound)

    @property
    def formula(self) -> Spec:
        return self.bound[0].formula

    @property
    def data(self) -> pd.DataFrame:
        """The data as given, with the rows that were dropped; of several data sets, the first."""
        return self.bound[0].data

    @property
    def family(self) -> Any:
        return self.bound[0].family

    @property
    def user_priors(self) -> list[Prior]:
        return self.bound[0].priors

    @property
    def sources(self) -> dict[str, Source]:
        return self.bound[0].sources

    @property
    def design(self) -> Design:
        return self.bound[0].design

    @property
    def priors(self) -> pd.DataFrame:
        """The table of priors, with brms's columns. A blank prior is inherited from its class, or else flat."""
        return self.design.priors.table.copy()

    @property
    def nobs(self) -> int:
        """The number of rows in use."""
        return len(self.design.frame)

    def design_matrix(self, dpar: str | None = None, resp: str | None = None, nlpar: str | None = None) -> pd.DataFrame:
        """Return a predictor's population-level matrix, uncentred, with brms's column names."""
        if any(part.data is not self.data for part in self.bound):
            self._require_one_part("design_matrix")
        predictors = self.design.predictors
        naming = Naming(str(resp or ""), "" if dpar == "mu" else str(dpar or ""), str(nlpar or ""))
        if naming not in predictors:
            known = suggestion(naming.prefix, (each.prefix or "mu" for each in predictors))
            raise PhyloformulaError(
                f"No predictor is '{naming.prefix or 'mu'}'; choose with dpar=, resp= and nlpar=. {known}"
            )
        matrix, frame = predictors[naming].population.matrix, predictors[naming].context.frame
        return pd.DataFrame(matrix.encode(frame), index=self.data.index[frame.rows], columns=matrix.names)

    def to_pymc(self) -> "pymc.Model":
        """Return the plain PyMC model, in which a `gr(cov=)` term is `sd * L @ z` for the Cholesky factor `L`."""
        self._require_one_part("to_pymc")
        from phyloformula.inference.models import plain_model

        return plain_model(self.design).model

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
            How many chains run at once. The draws do not depend on it.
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
        from phyloformula.storage import archive, files

        refuse_unknown("fit", unknown, FIT_ARGUMENTS)
        settings = self.settings(
            chains=chains,
            iter=iter,
            warmup=warmup,
            thin=thin,
            seed=seed,
            control=control,
            sample_prior=sample_prior,
            method=method,
        )
        executor, path = as_executor(executor), None if file is None else archive.as_path(file)
        cores = cores_for_a_job(cores, executor)
        fit = files.reusable(self, settings, path) if path else None
        if fit is None:
            settings = with_seed(settings)
            jobs = plan_jobs(self.bound, settings, cores)
            fit = assemble(self, run_jobs(jobs, executor, progress), settings)
            if path:
                files.save_or_warn(fit, path)
        if problems := convergence_problems(fit):
            warn(" ".join(problems))
        return fit

    def settings(self, **given: Any) -> Settings:
        """Return the sampler settings that `fit` would use, given these arguments."""
        defaults = dict(self.fit_defaults)
        given = {name: value for name, value in given.items() if value is not None}
        if "iter" in given and (defaults.get("warmup") or 0) >= whole_number("iter", given["iter"], 2):
            del defaults["warmup"]
        return Settings(**defaults | given)

    def refit(
        self,
        earlier: Settings | None,
        formula: Any,
        data: Any,
        family: Any,
        prior: Any,
        data2: Any,
        given: dict[str, Any],
    ) -> Fit:
        """Do what `Fit.update` describes."""
        refuse_unknown("update", given, [*FIT_ARGUMENTS, "formula", "newdata", "family", "prior", "data2"])
        kept = asdict(earlier) if earlier else dict(self.fit_defaults)
        if given.get("iter") is not None:
            kept.pop("warmup", None)
        if isinstance(given.get("control"), Mapping):
            given = given | {"control": {**kept.get("control", {}), **given["control"]}}
        model = self.of_parts(updated_parts(self.bound, formula, data, family, prior, data2), {})
        model._warn_if_unidentified()
        return model.fit(**kept | {name: value for name, value in given.items() if value is not None})

    def _warn_if_unidentified(self) -> None:
        for message in dict.fromkeys(each for part in self.bound for each in identification_warnings(part.design)):
            warn(message)

    def _require_one_part(self, method: str) -> None:
        if len(self.bound) > 1:
            raise PhyloformulaError(
                f"This model pools {len(self.bound):,} trees or data sets, and {method}() is for one. "
                f"Choose it, as in model.parts[0].{method}()."
            )


def refuse_unknown(function: str, given: Iterable[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            hint = HINTS.get((function, name)) or ONLY_IN_BRMS.get(name) or suggestion(name, known)
            raise PhyloformulaError(f"{function}() has no argument '{name}'. {hint}")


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
