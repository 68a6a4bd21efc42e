"""A fitted model. Its methods are written in `results` and `plots`, one topic a file."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from phyloformula.plots.methods import Plots
from phyloformula.results.history import History
from phyloformula.results.predictions import Predictions
from phyloformula.results.reports import Reports

if TYPE_CHECKING:
    from phyloformula.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Reports, Predictions, History, Plots):
    """The draws from a model's posterior, and everything that follows from them."""

    model: "Model"

    @property
    def timings(self) -> dict[str, float]:
        """Seconds by stage: `build`, `compile`, `sample` (warm-up, pilot and retries included) and `finish`."""
        return dict(self.sampled.timings)
