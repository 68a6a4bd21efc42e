"""What a family must declare. To add one, subclass `Family`."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.families import ranges
from phyloformula.families.dpar_values import Given
from phyloformula.families.links import LINKS, POSITIVE_LINKS
from phyloformula.ops import Array, Floats
from phyloformula.priors.parameter import Parameter
from phyloformula.rlang.values import Vector, as_numeric

SCALE_PRIOR = "student_t(3, 0, {scale})"
SECTION = "Further Distributional Parameters"


@dataclass(frozen=True)
class Dpar:
    """A distributional parameter.

    Attributes
    ----------
    links
        The links it allows; the first is the default.
    prior
        Its default prior when it has no formula. `{scale}` stands for the scale of the response.
    intercept_prior
        The default prior of its intercept when it has a formula; None derives it from the response.
    is_main
        Whether it takes the response's own formula, as `mu` does.
    has_intercept
        False where the family's own parameters, such as thresholds, take the intercept's place.
    fixed
        Its value when it has no formula, if it is not estimated by default.
    guess
        A typical value; None for one like the scale of the response. For a main parameter, its distance from the
        middle of the response, in standard deviations.
    lowest_lb
        How far a prior may lower `lb`, if that is only a default.
    """

    name: str
    links: tuple[str, ...]
    lb: float = -np.inf
    ub: float = np.inf
    prior: str = ""
    intercept_prior: str | None = "student_t(3, 0, 2.5)"
    is_main: bool = False
    has_intercept: bool = True
    fixed: float | None = None
    guess: float | None = 1.0
    lowest_lb: float | None = None


def mu(*links: str) -> Dpar:
    """Return the parameter that takes the response's formula."""
    return Dpar("mu", links, intercept_prior=None, is_main=True, guess=0.0)


def positive(name: str, prior: str = "gamma(0.01, 0.01)", guess: float | None = 1.0) -> Dpar:
    """Return a parameter above 0, whose formula has the log link."""
    return Dpar(name, POSITIVE_LINKS, lb=0, prior=prior, guess=guess)


def probability(name: str, guess: float = 0.3) -> Dpar:
    """Return a parameter between 0 and 1, whose formula has the logit link."""
    return Dpar(name, ("logit", "identity"), 0, 1, "beta(1, 1)", "logistic(0, 1)", guess=guess)


SIGMA = positive("sigma", SCALE_PRIOR, guess=None)


@dataclass(frozen=True)
class Support:
    """The values that a response may take."""

    description: str
    lb: float = -np.inf
    ub: float = np.inf
    includes_lb: bool = True
    includes_ub: bool = True
    is_whole: bool = False

    def excludes(self, y: Floats) -> np.ndarray:
        below = y < self.lb if self.includes_lb else y <= self.lb
        above = y > self.ub if self.includes_ub else y >= self.ub
        return below | above | (self.is_whole & (y > np.floor(y)))


REAL = Support("numbers")
POSITIVE = Support("numbers above 0", lb=0, includes_lb=False)
COUNT = Support("whole numbers from 0", lb=0, is_whole=True)
FAMILIES: dict[str, type["Family"]] = {}


@dataclass(frozen=True)
class Family:
    """A response distribution with a choice of links.

    A subclass that sets `name` is available by that name, in `family=` and in saved fits. It declares `dpars` and
    defines `log_density` and `simulate`; `mean` unless that is `mu`; and `log_tail` for `cens` and `trunc`.

    `log_density` and `log_tail` use `phyloformula.ops`, so that one definition serves sampling and results.
    The other methods see NumPy arrays only.
    """

    name: ClassVar[str]
    dpars: ClassVar[tuple[Dpar, ...]]
    support: ClassVar[Support] = REAL
    additions: ClassVar[tuple[str, ...]] = ("weights", "subset", "cens", "trunc")
    # One of `own_parameters` against which `mu` is measured, so that moving both together changes nothing.
    origin: ClassVar[str | None] = None
    required_additions: ClassVar[tuple[str, ...]] = ()
    # "continuous", "count", "binary", "category" (one of several) or "composition" (a column for each category).
    kind: ClassVar[str] = "continuous"
    latent_variance_source: ClassVar[str] = ""
    # Whether the response is mu plus sigma times noise that has a multivariate form, so residuals can be correlated.
    has_residuals: ClassVar[bool] = False
    has_log_scale: ClassVar[bool] = False  # whether `mu` is the mean of the response's logarithm
    is_multimodal: ClassVar[bool] = False  # whether its likelihood often has several peaks, which must be searched for
    first_code: ClassVar[int] = 1  # the number that stands for the first category
    # 1 if the link is applied to `threshold - mu`, and -1 if to `mu - threshold`.
    threshold_sign: ClassVar[float] = 1.0

    links: Mapping[str, str] = field(default_factory=dict)  # those chosen by the user

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            return
        if cls.name in FAMILIES and FAMILIES[cls.name].__module__.startswith(f"{__package__}."):
            raise PhyloformulaError(f"There is a family named '{cls.name}' already. Choose another name.")
        FAMILIES[cls.name] = cls

    @property
    def is_linear_normal(self) -> bool:
        """Whether the response itself is its linear predictor plus normal noise."""
        return False

    @property
    def is_scale_mixture(self) -> bool:
        """Whether the response is normal around its linear predictor, given `mixing_weights`."""
        return False

    def mixing_weights(self, scores: Array, given: Given) -> tuple[Array, Array]:
        """Return the log of each row's weight from a nearly standard normal score, and that score's log density."""
        raise NotImplementedError

    @property
    def categories(self) -> tuple[str, ...]:
        """The labels of the last axis of `mean`, if it has one. `simulate` gives codes, or that axis."""
        return ()

    @property
    def outcome_labels(self) -> tuple[str, ...]:
        """What 0 and 1 stand for in a binary response; empty for any other."""
        return ("0", "1") if self.kind == "binary" else ()

    def category_of(self, dpar: str) -> str:
        """Return the category that a parameter is the predictor of, in a family with one for each."""
        return dpar.removeprefix("mu")

    @property
    def coding(self) -> str:
        """How labels of the response became numbers, in words; blank where they are numbers already."""
        return ""

    @property
    def threshold_count(self) -> int:
        """How many thresholds `cs()` terms would act on."""
        return 0

    @cached_property
    def _default_links(self) -> dict[str, str]:
        return {dpar.name: dpar.links[0] for dpar in self.dpars}

    def link(self, name: str = "mu") -> str:
        return self.links.get(name) or self._default_links[name]

    def options(self) -> dict[str, str | None]:
        """Return the arguments other than links that differ from their defaults. None is R's NA."""
        return {}

    def __str__(self) -> str:
        """R text that reads back as this family."""
        links = {"link" if name == "mu" else f"link_{name}": link for name, link in self.links.items()}
        arguments = [
            f"{name} = {'NA' if value is None else json.dumps(value, ensure_ascii=False)}"
            for name, value in (links | self.options()).items()
        ]
        return f"{self.name}({', '.join(arguments)})"

    @property
    def title(self) -> str:
        """What a methods paragraph calls it."""
        return self.name

    def with_links(self, links: Mapping[str, str]) -> "Family":
        allowed = {dpar.name: dpar.links for dpar in self.dpars}
        for dpar, link in links.items():
            if dpar not in allowed:
                raise PhyloformulaError(
                    f"The family {self.name} has no parameter '{dpar}'. {suggestion(dpar, allowed)}"
                )
            if link not in allowed[dpar]:
                raise PhyloformulaError(
                    f"'{link}' is not a link for {dpar} in {self.name}. Use {listing(allowed[dpar])}."
                )
        return replace(self, links={**self.links, **links})

    def with_options(self, options: Mapping[str, Any]) -> "Family":
        """Apply arguments other than links, such as `threshold` or `refcat`."""
        if options:
            raise PhyloformulaError(f"The family {self.name} has no argument '{next(iter(options))}'. Remove it.")
        return self

    def learn(self, response: Vector) -> "Family":
        """Return the family with what it learns from the training response, such as its categories."""
        return self

    def with_formulas(self, predicted: Collection[str], fixed: Collection[str]) -> "Family":
        """Return the family for a model in which `predicted` parameters have a formula and `fixed` ones a value."""
        return self

    def encode(self, response: Vector) -> Floats:
        """Return the response as numbers."""
        return as_numeric(response)

    def own_parameters(self, resp: str, populations: Mapping[str, Any]) -> dict[str, Parameter]:
        """Return parameters besides `dpars`, such as thresholds, by the names that `Given` will hold them under.

        `populations` has the population-level term of each predicted parameter.
        """
        return {}

    def on_link_scale(self, y: Floats) -> Floats | None:
        """Return the response on the scale of its main predictor, from which brms scales its default priors."""
        link = self.link()
        if link not in ("identity", "log", "inverse", "sqrt", "1/mu^2"):
            return None
        return LINKS[link].forward(y if link in ("identity", "sqrt") else np.where(y == 0, 0.1, y))

    def intercept_prior(self) -> str | None:
        """Return the default prior of the main intercept, if it does not follow from the response."""
        return None

    def log_density(self, y: Array, given: Given) -> Array:
        raise PhyloformulaError(f"The family {self.name} must define log_density().")

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        """Return log P(Y > y) if `upper`, else log P(Y <= y). `y` is possible, and below the largest possible value."""
        raise PhyloformulaError(f"The family {self.name} must define log_tail() to be used with cens() or trunc().")

    def mean(self, given: Given) -> Floats:
        return given["mu"]

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Return random responses; `shape` is (draws, rows)."""
        raise PhyloformulaError(f"The family {self.name} must define simulate() to predict responses.")

    def normal_form(self, y: Array, given: Given) -> tuple[Array, Array] | None:
        """Return `(target, precision)` if the log density is Gaussian in the linear predictor of `mu`, else None.

        That is, if it is `-precision * (target - predictor)^2 / 2` plus terms that are free of `mu`.
        """
        return None

    def latent_variance(self, given: Given) -> Floats | None:
        """Return each row's residual variance on the link scale, or None if it has no accepted definition."""
        return None

    def log_between(self, lower: Floats, upper: Floats, given: Given) -> Array:
        """Return log P(lower < Y <= upper), for any bounds of shape (rows,)."""
        return ranges.log_between(self, lower, upper, given)

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        """Return the mean of Y given that lower < Y <= upper."""
        return (ranges.summed_mean if self.support.is_whole else ranges.integrated_mean)(self, lower, upper, given)

    # A mixture overrides the methods below, and delegates to its components.

    def owner(self, name: str) -> "Family":
        """Return the family whose response scale sets a parameter's default prior."""
        return self

    def parameter(self, name: str, given: Given) -> Floats:
        """Return a distributional parameter on its own scale."""
        return given[name]

    def constants(self, fixed: Mapping[str, float]) -> Mapping[str, float]:
        """Return the values to report for the parameters that are fixed."""
        return fixed

    def names_for(self, name: str) -> list[str]:
        """Return the parameters that play the role `name`, such as sigma."""
        return [name]

    def changed(self, change: Callable[["Family", Given], Given], given: Given) -> Given:
        """Return `given` after an addition's `change`, which a mixture applies to each component."""
        return change(self, given)

    def for_truncation(self, lower: Floats, upper: Floats, given: Given) -> dict[str, Array]:
        """Return anything more that `Given` must hold when the family is truncated."""
        return {}
