"""A fitted model. Its methods are written in `results` and `plots`, one topic a file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from phyloformula.inference.draws import Draws
from phyloformula.inference.settings import Settings
from phyloformula.plots.methods import Plots
from phyloformula.pooling.draws import pool
from phyloformula.pooling.transfer import Packed, pack
from phyloformula.results.history import History
from phyloformula.results.predictions import Predictions
from phyloformula.results.reports import Reports

if TYPE_CHECKING:
    from phyloformula.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Reports, Predictions, History, Plots):
    """The draws from a model's posterior, and everything that follows from them."""

    model: "Model"
    pooled: tuple["Fit", ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self.model, [pack(part.sampled) for part in self.parts], self.sampled.settings)

    @property
    def parts(self) -> Sequence["Fit"]:
        """The fit to each tree or data set, whose chains this one pools in order; for an ordinary fit, just itself."""
        return self.pooled or (self,)

    @property
    def timings(self) -> dict[str, float]:
        """Seconds by stage: `build`, `compile`, `sample` (warm-up, pilot and retries included) and `finish`.

        For a pooled fit they are sums over its parts.
        """
        return dict(self.sampled.timings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its draws to one self-contained file, which `load` reads.

        An earlier fit at `path` is replaced only once the new file is whole. A file that is no fit is never replaced.
        """
        from phyloformula.storage.files import save

        save(self, path)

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
        return self.model.refit(self.sampled.settings, formula, newdata, family, prior, data2, settings)


def assemble(model: "Model", sampled: Sequence[Draws], settings: Settings | None) -> Fit:
    """Return the fit of a model from the draws of each of its parts."""
    if len(sampled) == 1:
        return Fit(model.design, sampled[0], model)
    pooled, views = pool(sampled, settings)
    parts = tuple(Fit(part.design, draws, part) for part, draws in zip(model.parts, views, strict=True))
    return Fit(model.design, pooled, model, parts)


def _unpack(model: "Model", packed: Sequence[Packed], settings: Settings | None) -> Fit:
    return assemble(model, [each.unpack(part.design) for each, part in zip(packed, model.bound, strict=True)], settings)
