"""A model: formula, data and priors, parsed, checked and bound."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from phyloformula.columns.frame import as_data_frame
from phyloformula.covariance.source import as_source
from phyloformula.design.design import build_design
from phyloformula.design.identification import identification_warnings
from phyloformula.design.propriety import require_posterior
from phyloformula.errors import PhyloformulaError, PhyloformulaWarning, suggestion
from phyloformula.fit import Fit
from phyloformula.formula.spec import Spec, as_spec
from phyloformula.inference.settings import Settings, available_cores, whole_number
from phyloformula.priors.parameter import Naming
from phyloformula.priors.user import as_priors
from phyloformula.results.convergence import convergence_problems
from phyloformula.results.describe import model_html, model_text
from phyloformula.results.imported import read_draws

if TYPE_CHECKING:
    import pymc


class Model:
    """A model that is ready to be fitted. Building one compiles nothing.

    Parameters
    ----------
    formula
        brms's formula as text, or the result of `bf`.
    data
        A pandas or Polars data frame. Rows with missing values are dropped, and the printed model counts them.
    family
        A name such as `"poisson"`, R text such as `"cumulative(probit)"`, or the result of `family`.
    prior
        One result of `prior`, a list of them, a table like `Model.priors`, or R text.
    data2
        The covariances that the formula names: trees, results of `vcv`, or labelled square matrices.
    """

    def __init__(
        self,
        formula: str | Spec,
        data: Any,
        family: Any = "gaussian",
        prior: Any = None,
        data2: Mapping[str, Any] | None = None,
    ) -> None:
        start = time.perf_counter()
        if not isinstance(data2, Mapping | None):
            raise PhyloformulaError('`data2` must be a dict, such as {"A": pf.vcv(tree)}.')
        self.formula = as_spec(formula)
        self.data = as_data_frame(data)
        self.family = "gaussian" if family is None else family
        self.user_priors = as_priors(prior)
        self.sources = {name: as_source(name, value) for name, value in (data2 or {}).items()}
        self.design = build_design(self.formula, self.data, self.family, self.user_priors, self.sources)
        for message in identification_warnings(self.design):
            warnings.warn(message, PhyloformulaWarning, stacklevel=2)
        self.fit_defaults: dict[str, Any] = {}  # the sampler settings of the R call, for a model from `from_r`
        self._build_seconds = time.perf_counter() - start

    def __reduce__(self) -> tuple[Any, ...]:
        """An executor's worker is sent the inputs, and builds the design again."""
        inputs = (self.formula, self.data, self.family, self.user_priors, self.sources)
        return type(self), inputs, {"fit_defaults": self.fit_defaults}

    def __repr__(self) -> str:
        return model_text(self.design)

    def _repr_html_(self) -> str:
        return model_html(self.design)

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
        predictors = self.design.predictors
        naming = Naming(resp or "", "" if dpar == "mu" else dpar or "", nlpar or "")
        if naming not in predictors:
            known = suggestion(naming.prefix, (each.prefix or "mu" for each in predictors))
            raise PhyloformulaError(
                f"No predictor is '{naming.prefix or 'mu'}'; choose with dpar=, resp= and nlpar=. {known}"
            )
        matrix, frame = predictors[naming].population.matrix, predictors[naming].context.frame
        return pd.DataFrame(matrix.encode(frame), index=self.data.index[frame.rows], columns=matrix.names)

    def to_pymc(self) -> "pymc.Model":
        """Return the plain PyMC model, in which a `gr(cov=)` term is `sd * L @ z` for the Cholesky factor `L`."""
        from phyloformula.inference.models import plain_model

        return plain_model(self.design).model

    def from_draws(self, draws: Any) -> Fit:
        """Return a `Fit` from a data frame with brms's column names, such as `as_draws_df` gives in R."""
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
        method: str | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """Sample the posterior.

        Parameters
        ----------
        chains, iter, warmup, thin
            As in brms: 4 chains of 2000 iterations, of which the second half is kept. Unless `warmup` is given,
            warm-up stops as soon as the sampler needs no more.
        cores
            How many chains run at once; by default as many as there are cores. The draws do not depend on it.
        seed
            The same seed gives the same draws.
        control
            `adapt_delta` and `max_treedepth`. Without `adapt_delta`, divergences lead to up to two retries.
        sample_prior
            True also keeps draws from the prior; `"only"` ignores the response.
        method
            `"auto"` samples the fastest exactly equivalent model; `"cholesky"` samples `to_pymc()`.
        progress
            Whether to show a progress bar; by default in a terminal or a notebook.
        """
        given: dict[str, Any] = {
            "chains": chains,
            "iter": iter,
            "warmup": warmup,
            "thin": thin,
            "seed": seed,
            "control": control,
        }
        given |= {"sample_prior": sample_prior, "method": method}
        defaults = dict(self.fit_defaults)
        if iter is not None and defaults.get("warmup", 0) >= iter:
            del defaults["warmup"]
        settings = Settings(**defaults | {name: value for name, value in given.items() if value is not None})
        cores = available_cores() if cores is None else whole_number("cores", cores, 1)
        if settings.sample_prior != "only":
            require_posterior(self.design)
        from phyloformula.inference.sampling import sample

        draws = sample(self.design, settings, cores, progress)
        fit = Fit(self.design, replace(draws, timings={"build": self._build_seconds, **draws.timings}), self)
        if problems := convergence_problems(fit):
            warnings.warn(" ".join(problems), PhyloformulaWarning, stacklevel=2)
        return fit


def brm(
    formula: str | Spec,
    data: Any,
    family: Any = "gaussian",
    prior: Any = None,
    data2: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Fit:
    """Build a `Model` and fit it. `settings` are those of `Model.fit`."""
    return Model(formula, data, family, prior, data2).fit(**settings)
