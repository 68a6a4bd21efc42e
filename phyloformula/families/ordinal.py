"""Ordered categories, told apart by thresholds that take the place of the intercept."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from phyloformula import ops
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.families.base import SECTION, Dpar, Family, Given, mu, positive, probability
from phyloformula.families.binomial import link_variance, log_outcome
from phyloformula.families.categorical import Categories
from phyloformula.families.links import CDF_LINKS, LINKS, Link
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Element, Naming, Parameter, scalar
from phyloformula.rlang.values import Vector, as_factor, as_numeric, is_factor, is_text

THRESHOLD_PRIOR = "student_t(3, 0, 2.5)"
THRESHOLDS = ("flexible", "equidistant", "sum_to_zero")
DISC = replace(positive("disc", "lognormal(0, 1)"), intercept_prior="normal(0, 1)", fixed=1.0)


@dataclass(frozen=True)
class Ordinal(Categories):
    dpars: ClassVar[tuple[Dpar, ...]] = (replace(mu(*CDF_LINKS), has_intercept=False), DISC)
    origin = "thresholds"
    has_ordered_thresholds: ClassVar[bool] = False

    threshold: str = "flexible"
    counts: tuple[float, ...] = ()  # of the categories that thresholds separate, to guess them from

    @property
    def threshold_count(self) -> int:
        return len(self.counts) - 1

    @property
    def coding(self) -> str:
        are_codes = all(label == str(code) for code, label in enumerate(self.labels, self.first_code))
        return "" if are_codes else f"{listing(self.labels)} are in rising order, from {self.first_code}"

    def options(self) -> dict[str, str | None]:
        return {} if self.threshold == "flexible" else {"threshold": self.threshold}

    def with_options(self, options: Mapping[str, Any]) -> Family:
        super().with_options({name: value for name, value in options.items() if name != "threshold"})
        threshold = options.get("threshold", self.threshold)
        if threshold not in THRESHOLDS:
            raise PhyloformulaError(f"'{threshold}' is not a kind of threshold. Use {listing(THRESHOLDS)}.")
        return replace(self, threshold=threshold)

    def learn(self, response: Vector) -> Family:
        if is_factor(response) and response.ordered:
            labels = tuple(as_factor(response).categories)
        else:
            y = np.array([np.nan]) if is_text(response) or is_factor(response) else as_numeric(response)
            if not (np.isfinite(y) & (y >= self.first_code) & (y == np.floor(y))).all():
                raise PhyloformulaError(
                    f"{self.name} needs whole numbers from {self.first_code}, or categories whose order is known. "
                    "Convert it with pd.Categorical(values, categories=[...], ordered=True)."
                )
            self._check_count(y.max())
            labels = tuple(map(str, range(self.first_code, int(y.max()) + 1)))
        self._check_count(len(labels) + self.first_code - 1)
        learned = replace(self, labels=labels)
        counts = np.bincount(learned.encode(response).astype(int), minlength=len(labels) + self.first_code)[1:]
        return replace(learned, counts=tuple(counts + 0.5))

    @property
    def is_softmax(self) -> bool:
        """Whether it is a categorical model, in which a category's predictor is minus the sum of the margins below."""
        return False

    def depends_on_threshold(self, distance: Indices) -> np.ndarray:
        """Tell which thresholds enter a category's probability. The one just above it is at `distance` 0."""
        return np.ones(distance.shape, bool)

    def _guess_thresholds(self) -> Floats:
        return np.zeros(self.threshold_count)

    def own_parameters(self, resp: str, populations: Mapping[str, Any]) -> dict[str, Parameter]:
        """Return the thresholds. As in brms, their priors apply with the predictors at their means."""
        naming, population, size = Naming(resp), populations["mu"], self.threshold_count
        if not population.is_centered:
            raise PhyloformulaError(
                "The thresholds of an ordinal family take the intercept's place, so it cannot be removed. "
                "Leave out the `0 +` or `- 1`."
            )
        centred, plain = naming.name("Intercept"), naming.name("b", "Intercept")

        def uncentred(values: Values) -> Array:
            if self.threshold == "sum_to_zero":
                return values[centred] - ops.apply_matrix(np.full((1, size), 1 / size), values[centred])
            return values[centred] + population.shift(values)

        own = self._equidistant(naming) if self.threshold == "equidistant" else self._flexible(naming)
        reported = Parameter(
            plain, (size,), "derived", names=_numbered(plain, size), section="Regression Coefficients", derive=uncentred
        )
        return own | {"thresholds": reported}

    def _flexible(self, naming: Naming) -> dict[str, Parameter]:
        key, size = naming.name("Intercept"), self.threshold_count
        elements = tuple(Element(naming.slot("Intercept", str(k + 1)), THRESHOLD_PRIOR) for k in range(size))
        parameter = Parameter(
            key,
            (size,),
            "ordered" if self.has_ordered_thresholds else "real",
            elements,
            _numbered(key, size),
            is_needed=False,
            guess=self._guess_thresholds(),
        )
        return {"centred": parameter}

    def _equidistant(self, naming: Naming) -> dict[str, Parameter]:
        key, size, guess = naming.name("Intercept"), self.threshold_count, self._guess_thresholds()
        if size < 2:
            raise PhyloformulaError("Equidistant thresholds need three categories or more. Remove `threshold`.")
        first = scalar(naming.name("first_Intercept"), Element(naming.slot("Intercept"), THRESHOLD_PRIOR), "", guess[0])
        spacing = Element(naming.slot("delta"), lb=0 if self.has_ordered_thresholds else -np.inf)
        delta = scalar(naming.name("delta"), spacing, SECTION, np.diff(guess).mean())

        def spaced(values: Values) -> Array:
            return values[first.key] + values[delta.key] * np.arange(size, dtype=float)

        centred = Parameter(key, (size,), "derived", names=_numbered(key, size), derive=spaced)
        parts = {"first": first, "delta": delta, "centred": centred}
        return {name: replace(parameter, is_needed=False) for name, parameter in parts.items()}

    def _cuts(self, given: Given) -> Array:
        """Return each row's thresholds, with shape (*draws, rows or 1, thresholds)."""
        cuts = given["thresholds"][..., None, :]
        return cuts - given["cs"] if "cs" in given else cuts

    def _margins(self, given: Given) -> Array:
        """Return how far each threshold lies above the predictor, with shape (*draws, rows, thresholds)."""
        return given.positive("disc")[..., None] * (self._cuts(given) - given.linear["mu"][..., None])


def _numbered(stem: str, size: int) -> tuple[str, ...]:
    return tuple(f"{stem}[{k + 1}]" for k in range(size))


def _differences(below: Floats) -> Floats:
    return np.diff(below, axis=-1, prepend=0, append=1)


class Cumulative(Ordinal):
    name = "cumulative"
    has_ordered_thresholds = True
    latent_variance_source = "the variance of the link's distribution, as in McKelvey & Zavoina (1975)"

    def depends_on_threshold(self, distance: Indices) -> np.ndarray:
        return np.isin(distance, (-1, 0))

    def _guess_thresholds(self) -> Floats:
        return LINKS[self.link()].forward(np.cumsum(self.counts)[:-1] / sum(self.counts))

    def log_density(self, y: Array, given: Given) -> Array:
        cuts, last = self._cuts(given), self.threshold_count
        # The outer categories get a made-up second threshold, so that the unused terms stay finite.
        cuts = ops.concatenate([cuts[..., :1] - 1, cuts, cuts[..., -1:] + 1])
        disc, is_first, is_last = given.positive("disc"), y <= 1, y > last
        low, high = (disc * (ops.pick(cuts, index) - given.linear["mu"]) for index in (y - 1, y))
        if given.link("mu") != "logit":
            return _log_slice(LINKS[given.link("mu")], low, high, is_first, is_last)
        log_widths = ops.log1mexp(disc[..., None] * (cuts[..., :-1] - cuts[..., 1:])) * np.r_[0, np.ones(last - 1), 0]
        sides = ops.where(is_first, 0.0, ops.softplus(low)) + ops.where(is_last, 0.0, ops.softplus(-high))
        return ops.pick(log_widths, y - 1) - sides

    def mean(self, given: Given) -> Floats:
        return _differences(LINKS[given.link("mu")].inverse(self._margins(given)))

    def latent_variance(self, given: Given) -> Floats | None:
        variance = link_variance(self.link())
        return None if variance is None or "cs" in given else variance / given["disc"] ** 2


def _log_slice(link: Link, low: Array, high: Array, is_first: Array, is_last: Array) -> Array:
    """Return log(F(high) - F(low)), where the first category has no `low` and the last no `high`."""
    if link.is_symmetric:
        is_mirrored = is_last | (~is_first & (low + high > 0))
        larger, smaller = link.log(ops.where(is_mirrored, -low, high)), link.log(ops.where(is_mirrored, -high, low))
        return larger + ops.where(is_first | is_last, 0.0, ops.log1mexp(smaller - larger))
    larger = ops.where(is_first, 0.0, link.log_complement(low))
    return larger + ops.where(is_last, 0.0, ops.log1mexp(link.log_complement(high) - larger))


class HurdleCumulative(Cumulative):
    """With probability `hu` the response is in one more category, which comes first and has the code 0."""

    name = "hurdle_cumulative"
    dpars = (*Ordinal.dpars, probability("hu"))
    first_code = 0
    latent_variance_source = ""

    def log_density(self, y: Array, given: Given) -> Array:
        rest = super().log_density(ops.maximum(y, 1.0), given)
        return log_outcome(given, "hu", (y < 1) * np.float64(1)) + ops.where(y < 1, 0.0, rest)

    def mean(self, given: Given) -> Floats:
        rest = super().mean(given) * given.complement("hu")[..., None]
        return ops.stack([given["hu"], *np.moveaxis(rest, -1, 0)])

    def latent_variance(self, given: Given) -> Floats | None:
        return None


class StoppingRatio(Ordinal):
    """At each threshold that it reaches, the response stops with probability F(threshold - mu)."""

    name = "sratio"

    def depends_on_threshold(self, distance: Indices) -> np.ndarray:
        return distance <= 0

    def log_density(self, y: Array, given: Given) -> Array:
        steps, y = np.arange(1.0, self.threshold_count + 1), y[..., None]
        is_event = (y <= steps if self.threshold_sign > 0 else y > steps) * np.float64(1)
        log_steps = log_outcome(
            given.with_value("mu", self.threshold_sign * self._margins(given), given.link("mu")), "mu", is_event
        )
        return ops.where(y < steps, 0.0, log_steps).sum(axis=-1)

    def mean(self, given: Given) -> Floats:
        link, margins = LINKS[given.link("mu")], self._margins(given)
        log_passed = link.log_complement(margins) if self.threshold_sign > 0 else link.log(-margins)
        return _differences(-np.expm1(log_passed.cumsum(axis=-1)))


class ContinuationRatio(StoppingRatio):
    name = "cratio"
    threshold_sign = -1.0


class AdjacentCategory(Ordinal):
    """Between two neighbouring categories, the higher has probability F(mu - threshold)."""

    name = "acat"
    threshold_sign = -1.0

    @property
    def is_softmax(self) -> bool:
        return self.link() == "logit"

    def _log_weights(self, given: Given) -> list[Array]:
        link, margins = LINKS[given.link("mu")], self._margins(given)
        log_odds = -margins if given.link("mu") == "logit" else link.log(-margins) - link.log_complement(-margins)
        weights = [np.zeros(1)]
        for k in range(self.threshold_count):
            weights.append(weights[-1] + log_odds[..., k])
        return weights

    def log_density(self, y: Array, given: Given) -> Array:
        weights = self._log_weights(given)
        return ops.pick(ops.stack(weights), y - 1) - ops.logsumexp(weights)

    def mean(self, given: Given) -> Floats:
        weights = self._log_weights(given)
        return np.exp(ops.stack(weights) - ops.logsumexp(weights)[..., None])
