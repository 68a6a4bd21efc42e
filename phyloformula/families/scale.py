"""The scale of a response, from which its default priors follow."""

from dataclasses import dataclass, field, replace

import numpy as np

from phyloformula.families.base import SCALE_PRIOR, SECTION, Dpar, Family
from phyloformula.families.links import LINKS
from phyloformula.ops import Floats
from phyloformula.priors.parameter import Element, Naming, Parameter, Slot, scalar
from phyloformula.rlang.nodes import format_number

MAD_TO_SD = 1.4826


@dataclass(frozen=True)
class Scale:
    """Where the response lies on the link scale: as brms rounds it for default priors, and unrounded."""

    location: float = 0.0
    scale: float = 2.5
    guess: float = 0.0
    spread: float = 1.0
    follows_response: bool = False
    intercept_prior: str | None = None
    # For parameters in the response's own units, such as sigma, and for a mixture's components.
    by_dpar: dict[str, "Scale"] = field(default_factory=dict)

    @classmethod
    def of(cls, family: Family, y: Floats) -> "Scale":
        by_dpar = {}
        for dpar in family.dpars:
            owner = family.owner(dpar.name)
            if dpar.guess is None or "{scale}" in dpar.prior:
                by_dpar[dpar.name] = cls._of_family(replace(owner, links={"mu": "identity"}), y)
            elif owner is not family:
                by_dpar[dpar.name] = cls._of_family(owner, y)
        return replace(cls._of_family(family, y), by_dpar=by_dpar)

    @classmethod
    def _of_family(cls, family: Family, y: Floats) -> "Scale":
        with np.errstate(all="ignore"):
            linked = family.on_link_scale(y[~np.isnan(y)])
            scale = cls() if linked is None else cls._of_linked(linked, family.link() == "identity")
        if linked is not None and "trials" in family.required_additions:
            # brms scales priors by the counts, but the predictor is for a probability.
            scale = replace(scale, guess=float(LINKS[family.link()].forward(0.3)), spread=0.2)
        return replace(scale, intercept_prior=family.intercept_prior())

    @classmethod
    def _of_linked(cls, linked: Floats, is_identity: bool) -> "Scale":
        finite = linked[np.isfinite(linked)]
        if not len(finite):
            return cls(follows_response=True)
        median = np.median(linked)
        location, scale = round(float(median), 1), round(float(MAD_TO_SD * np.median(np.abs(linked - median))), 1)
        guess = float(np.mean(finite) if is_identity and finite.min() == median else np.median(finite))
        guess = guess if is_identity else float(np.quantile(finite, 0.75))
        return cls(
            location if np.isfinite(location) else 0.0,
            max(scale, 2.5) if np.isfinite(scale) else 2.5,
            guess,
            float(finite.std()) or abs(guess) or 1.0,
            follows_response=True,
        )

    @property
    def prior(self) -> str:
        """The default prior for standard deviations."""
        return SCALE_PRIOR.format(scale=format_number(self.scale))

    def _typical(self, dpar: Dpar) -> float:
        return self.spread / 2 if dpar.guess is None else dpar.guess

    def single_number(self, dpar: Dpar, resp: str) -> Parameter:
        """Return the parameter for a `dpar` that has no formula."""
        own = self.by_dpar.get(dpar.name, self)
        prior = dpar.prior.format(scale=format_number(own.scale))
        element = Element(Slot(dpar.name, resp), prior, dpar.lb, dpar.ub, lowest_lb=dpar.lowest_lb)
        return scalar(Naming(resp).name(dpar.name), element, SECTION, own._typical(dpar))

    def intercept(self, dpar: Dpar, link: str, offset: float) -> tuple[str, float, float]:
        """Return the default prior of a predictor's intercept, a guess at it, and the predictor's spread."""
        own = self.by_dpar.get(dpar.name, self)
        scale = format_number(own.scale)
        if dpar.intercept_prior is None:
            location = own.location - offset if own.follows_response else 0
            prior = own.intercept_prior or f"student_t(3, {format_number(location)}, {scale})"
            return prior, own.guess + (dpar.guess or 0) * own.spread - offset, own.spread
        prior = dpar.intercept_prior if link != "identity" else dpar.prior.format(scale=scale)
        guess = float(LINKS[link].forward(own._typical(dpar)))
        return prior, guess - offset, abs(guess) / 4 if link == "identity" and guess and dpar.lb >= 0 else 1.0
