"""The scale of a response, from which its default priors follow."""

from dataclasses import dataclass

import numpy as np

from phyloformula.families.base import SCALE_PRIOR, Dpar, Family
from phyloformula.families.links import LINKS
from phyloformula.ops import Floats
from phyloformula.priors.parameter import Element, Naming, Parameter, Slot, scalar
from phyloformula.rlang.nodes import format_number

SECTION = "Further Distributional Parameters"
MAD_TO_SD = 1.4826


@dataclass(frozen=True)
class Scale:
    """Where the response lies on the link scale: as brms rounds it for default priors, and unrounded."""

    location: float = 0.0
    scale: float = 2.5
    guess: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, family: Family, y: Floats) -> "Scale":
        with np.errstate(all="ignore"):
            linked = family.on_link_scale(y)
            if linked is None or not np.isfinite(linked).any():
                return cls()
            median = np.median(linked)
            location, scale = round(float(median), 1), round(float(MAD_TO_SD * np.median(np.abs(linked - median))), 1)
        finite = linked[np.isfinite(linked)]
        guess = float(np.median(finite) if family.link() == "identity" else np.quantile(finite, 0.75))
        spread = float(finite.std()) or abs(guess) or 1.0
        return cls(
            location if np.isfinite(location) else 0.0, max(scale, 2.5) if np.isfinite(scale) else 2.5, guess, spread
        )

    @property
    def prior(self) -> str:
        """The default prior for standard deviations."""
        return SCALE_PRIOR.format(scale=format_number(self.scale))

    def _typical(self, dpar: Dpar) -> float:
        return self.spread / 2 if dpar.guess is None else dpar.guess

    def single_number(self, dpar: Dpar, resp: str) -> Parameter:
        """Return the parameter for a `dpar` that has no formula."""
        element = Element(Slot(dpar.name, resp), dpar.prior.format(scale=format_number(self.scale)), dpar.lb, dpar.ub)
        return scalar(Naming(resp).name(dpar.name), element, SECTION, self._typical(dpar))

    def intercept(self, dpar: Dpar, link: str, offset: float) -> tuple[str, float, float]:
        """Return the default prior of a predictor's intercept, a guess at it, and the predictor's spread."""
        scale = format_number(self.scale)
        if dpar.intercept_prior is None:
            return f"student_t(3, {format_number(self.location - offset)}, {scale})", self.guess - offset, self.spread
        prior = dpar.intercept_prior if link != "identity" else dpar.prior.format(scale=scale)
        guess = float(LINKS[link].forward(self._typical(dpar)))
        return prior, guess - offset, abs(guess) / 4 if link == "identity" and guess else 1.0
