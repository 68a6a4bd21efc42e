"""Unordered categories. Each but the reference has a predictor, and their softmax gives the probabilities."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from phyloformula import limits, ops
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.families.base import COUNT, Dpar, Family, Given, Support, mu
from phyloformula.families.beta import PHI
from phyloformula.families.binomial import binomial_draws, link_variance
from phyloformula.ops import Array, Floats
from phyloformula.rlang.values import Matrix, Vector, as_factor, as_text, is_missing, label, with_levels

MOST_CATEGORIES = 200
SUM_TOLERANCE = 1e-4  # lets through proportions that were rounded to five decimals


@dataclass(frozen=True)
class Categories(Family):
    """A family whose `mean` has an axis of categories."""

    support = Support("categories")
    additions: ClassVar[tuple[str, ...]] = ("weights", "subset")
    kind = "category"

    labels: tuple[str, ...] = ()

    @property
    def categories(self) -> tuple[str, ...]:
        return self.labels

    def _check_count(self, count: float) -> None:
        limits.refuse_above(
            MOST_CATEGORIES, count, "Categories of the response", "Merge some, or model it as a number."
        )
        if count < 2:
            raise PhyloformulaError(f"{self.name} needs at least two categories. Check the data, or the rows used.")

    def encode(self, response: Vector) -> Floats:
        codes, missing = with_levels(response, self.labels).codes, is_missing(response)
        if (unknown := (codes < 0) & ~missing).any():
            shown = listing(pd.unique(as_text(response[unknown])))
            raise PhyloformulaError(f"Its categories are {listing(self.labels)}, without {shown}. Correct the values.")
        return np.where(missing, np.nan, codes.astype(float) + self.first_code)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        shares = self.mean(given)
        codes = (rng.random(shape)[..., None] >= shares[..., :-1].cumsum(axis=-1)).sum(axis=-1) + self.first_code
        return np.where((shares >= 0).all(axis=-1), codes, np.nan)


@dataclass(frozen=True)
class Categorical(Categories):
    name = "categorical"
    other_dpars: ClassVar[tuple[Dpar, ...]] = ()
    latent_variance_source = "pi^2 / 3, the variance of the logistic noise between a category and the reference"

    refcat: str | None = ""  # blank for the first category; None if all are predicted

    @cached_property
    def category_dpars(self) -> list[str | None]:
        """The parameter of each category, spelled as brms does; None for the reference."""
        reference = self.labels[0] if self.refcat == "" else self.refcat
        return [None if name == reference else "mu" + re.sub(r"[\W_]", "", name) for name in self.labels]

    @cached_property
    def dpars(self) -> tuple[Dpar, ...]:  # type: ignore[override]
        if not self.labels:
            return mu("logit"), *self.other_dpars
        return *(replace(mu("identity"), name=name) for name in self.category_dpars if name), *self.other_dpars

    @property
    def coding(self) -> str:
        return (
            f"'{self.labels[self.category_dpars.index(None)]}' is the reference" if None in self.category_dpars else ""
        )

    def category_of(self, dpar: str) -> str:
        return self.labels[self.category_dpars.index(dpar)]

    def link(self, name: str = "mu") -> str:
        return "logit" if name == "mu" else super().link(name)

    def options(self) -> dict[str, str | None]:
        return {} if self.refcat == "" else {"refcat": self.refcat}

    def with_options(self, options: Mapping[str, Any]) -> Family:
        super().with_options({name: value for name, value in options.items() if name != "refcat"})
        refcat = options.get("refcat")
        return self if refcat is None else replace(self, refcat=None if pd.isna(refcat) is True else label(refcat))

    def _labels_of(self, response: Vector) -> tuple[str, ...]:
        return tuple(as_factor(response).categories)

    def learn(self, response: Vector) -> Family:
        learned = replace(self, labels=self._labels_of(response))
        self._check_count(len(learned.labels))
        if self.refcat and self.refcat not in learned.labels:
            raise PhyloformulaError(
                f"refcat '{self.refcat}' is not one of its categories. {suggestion(self.refcat, learned.labels)}"
            )
        names = [name for name in learned.category_dpars if name]
        if "mu" in names or len(set(names)) < len(names) or len(set(learned.labels)) < len(learned.labels):
            raise PhyloformulaError(
                f"The categories {listing(learned.labels)} must differ in their letters or digits. Rename them."
            )
        return learned

    def _predictors(self, given: Given) -> list[Array]:
        return [np.zeros(1) if name is None else given.linear[name] for name in self.category_dpars]

    def _log_shares(self, given: Given) -> list[Array]:
        predictors = self._predictors(given)
        total = ops.logsumexp(predictors)
        return [predictor - total for predictor in predictors]

    def log_density(self, y: Array, given: Given) -> Array:
        predictors = self._predictors(given)
        return ops.pick(ops.stack(predictors), y - 1) - ops.logsumexp(predictors)

    def mean(self, given: Given) -> Floats:
        return np.exp(ops.stack(self._log_shares(given)))

    def latent_variance(self, given: Given) -> Floats | None:
        """Each category has Gumbel noise, so its difference from the reference is logistic (McFadden 1974)."""
        return link_variance("logit")

    def _shares(self, given: Given) -> Floats:
        return special.softmax(ops.stack(self._predictors(given)), axis=-1)

    def derivatives(self, y: Floats, given: Given) -> tuple[Floats, Floats]:
        """Return the log density's slope and expected curvature in each category's predictor (or reference)."""
        shares = self._shares(given)
        return (y[:, None] == np.arange(1, len(self.labels) + 1)) - shares, shares * (1 - shares)


class Composition(Categorical):
    """The response has a column for each category."""

    kind = "composition"

    def _labels_of(self, response: Vector) -> tuple[str, ...]:
        if not isinstance(response, Matrix):
            raise PhyloformulaError(f"{self.name} needs a column for each category, as in `cbind(a, b, c) ~ ...`.")
        return response.names

    def encode(self, response: Vector) -> Floats:
        if len(self._labels_of(response)) != len(self.labels):
            raise PhyloformulaError(f"It needs the columns {listing(self.labels)}.")
        return response.values


class Multinomial(Composition):
    name = "multinomial"
    support = COUNT
    additions = (*Categories.additions, "trials")
    required_additions = ("trials",)

    def log_density(self, y: Array, given: Given) -> Array:
        predictors, trials = self._predictors(given), y.sum(axis=-1)
        ways = ops.gammaln(trials + 1) - ops.gammaln(y + 1).sum(axis=-1)
        return (
            sum(y[..., k] * predictor for k, predictor in enumerate(predictors))
            - trials * ops.logsumexp(predictors)
            + ways
        )

    def mean(self, given: Given) -> Floats:
        return super().mean(given) * given["trials"][..., None]

    def derivatives(self, y: Floats, given: Given) -> tuple[Floats, Floats]:
        shares, trials = self._shares(given), y.sum(axis=-1, keepdims=True)
        return y - trials * shares, trials * shares * (1 - shares)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        predictors, left, counts = self._predictors(given), given["trials"], []
        for k in range(len(predictors) - 1):
            counts.append(binomial_draws(left, np.exp(predictors[k] - ops.logsumexp(predictors[k:])), shape, rng))
            left = left - counts[-1]
        return ops.stack([*counts, left])


class Dirichlet(Composition):
    name = "dirichlet"
    support = Support("proportions above 0 and below 1", 0, 1, includes_lb=False, includes_ub=False)
    other_dpars = (PHI,)

    def encode(self, response: Vector) -> Floats:
        y = super().encode(response)
        totals = y.sum(axis=1)
        if (wrong := np.abs(totals - 1) > SUM_TOLERANCE).any():
            raise PhyloformulaError(
                f"Each row must sum to 1, but {wrong.sum():,} do not (one sums to {totals[wrong][0]:g}). "
                "Divide the columns by their sum."
            )
        return y

    def _concentrations(self, given: Given) -> list[Array]:
        return [ops.exp(log_share + given.log("phi")) for log_share in self._log_shares(given)]

    def log_density(self, y: Array, given: Given) -> Array:
        terms = [
            (alpha - 1) * ops.log(y[..., k]) - ops.gammaln(alpha) for k, alpha in enumerate(self._concentrations(given))
        ]
        return sum(terms) + ops.gammaln(given["phi"])

    def latent_variance(self, given: Given) -> None:
        return None

    def derivatives(self, y: Floats, given: Given) -> tuple[Floats, Floats]:
        shares = self._shares(given)
        alpha = shares * given["phi"][..., None]
        # Written with alpha + 1, since the shifted functions stay finite as a share vanishes.
        pulls = alpha * (np.log(y) - special.digamma(alpha + 1)) + 1
        weights = alpha**2 * special.polygamma(1, alpha + 1) + 1
        curvatures = weights * (1 - 2 * shares) + shares**2 * weights.sum(axis=-1, keepdims=True)
        return pulls - shares * pulls.sum(axis=-1, keepdims=True), curvatures

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        # On the log scale, since gamma variates of small shape all round to 0.
        logs = [
            np.log(rng.standard_gamma(alpha + 1, shape)) - rng.standard_exponential(shape) / np.maximum(alpha, 1e-300)
            for alpha in self._concentrations(given)
        ]
        return np.exp(ops.stack(logs) - ops.logsumexp(logs)[..., None])
