"""A formula bound to data: the part of `Model` that can be inspected, and that fits refer to."""

import html
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from phyloformula.design.design import Design
from phyloformula.design.identification import identification_warnings
from phyloformula.errors import PhyloformulaError, suggestion, warn
from phyloformula.formula.spec import Spec
from phyloformula.inference.settings import Settings, whole_number
from phyloformula.pooling.parts import ModelPart, describe_pooling
from phyloformula.posterior.posterior import Posterior
from phyloformula.priors.parameter import Naming
from phyloformula.summaries.describe import model_html, model_text

if TYPE_CHECKING:
    import pymc


class BoundModel:
    """The base of `Model`, which adds the methods that return a `Fit`."""

    _parts: tuple[ModelPart, ...]
    fit_defaults: dict[str, Any]
    """The sampler settings of the R call, for a model from `from_r`."""
    fit: Callable[..., Any]

    def __repr__(self) -> str:
        return "\n".join(filter(None, [model_text(self.design), describe_pooling(self._parts)]))

    def _repr_html_(self) -> str:
        pooling = describe_pooling(self._parts)
        return model_html(self.design) + (f"<p>{html.escape(pooling)}</p>" if pooling else "")

    def __dir__(self) -> list[str]:
        """Offer for completion what users may call, and not what the package itself reads."""
        return [name for name in super().__dir__() if name not in ("design", "fit_defaults")]

    @property
    def parts(self) -> tuple[Self, ...]:
        """The model for each tree or data set; for an ordinary model, just itself."""
        if len(self._parts) == 1:
            return (self,)
        return tuple(from_parts(type(self), [part], self.fit_defaults) for part in self._parts)

    @property
    def formula(self) -> Spec:
        """The formula, which `brm` and `Model` also take."""
        return self._parts[0].formula_as_written

    @property
    def data(self) -> pd.DataFrame:
        """The data as given, with the rows that were dropped; of several data sets, the first."""
        return self._parts[0].data

    @property
    def family(self) -> Any:
        """The family, as it was given."""
        return self._parts[0].family

    @property
    def design(self) -> Design:
        """All that was learned from the data."""
        return self._parts[0].design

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
        if any(part.data is not self.data for part in self._parts):
            self._require_one_part("design_matrix")
        predictors = self.design.predictors
        naming = Naming(str(resp or ""), "" if dpar == "mu" else str(dpar or ""), str(nlpar or ""))
        if naming not in predictors:
            known = suggestion(naming.prefix, (other.prefix or "mu" for other in predictors))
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

    def _require_one_part(self, method: str) -> None:
        if len(self._parts) > 1:
            raise PhyloformulaError(
                f"This model pools {len(self._parts):,} trees or data sets, and {method}() is for one. "
                f"Choose it, as in model.parts[0].{method}()."
            )


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel(Posterior):
    """A posterior with the model that it came from: the base of `Fit`, for results that fit the model again."""

    model: BoundModel


def from_parts[M: BoundModel](kind: type[M], parts: Iterable[ModelPart], fit_defaults: Mapping[str, Any]) -> M:
    """Return the model whose inputs are already bound."""
    model = kind.__new__(kind)
    model._parts, model.fit_defaults = tuple(parts), dict(fit_defaults)
    return model


def parts_of(model: BoundModel) -> tuple[ModelPart, ...]:
    """Return the inputs and the design for each tree or data set."""
    return model._parts


def as_written[M: BoundModel](model: M) -> M:
    """Return the model to sample. Only one that was loaded with a misread formula differs from `model`."""
    if not model._parts[0].is_misread:
        return model
    return from_parts(type(model), [part.as_written() for part in model._parts], model.fit_defaults)


def sampler_settings(model: BoundModel, **given: Any) -> Settings:
    """Return the settings that `Model.fit` would use, given these arguments."""
    defaults = dict(model.fit_defaults)
    given = {name: value for name, value in given.items() if value is not None}
    if "iter" in given and (defaults.get("warmup") or 0) >= whole_number("iter", given["iter"], 2):
        del defaults["warmup"]
    return Settings(**defaults | given)


def warn_if_unidentified(model: BoundModel) -> None:
    for message in dict.fromkeys(text for part in model._parts for text in identification_warnings(part.design)):
        warn(message)
