"""What a family must declare. To add one, subclass `Family` and decorate it with `register`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from phyloformula.errors import PhyloformulaError
from phyloformula.families.links import LINKS, POSITIVE_LINKS
from phyloformula.ops import Array, Floats
from phyloformula.priors.parameter import Parameter
from phyloformula.rlang.values import Vector, as_numeric

SCALE_PRIOR = "student_t(3, 0, {scale})"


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
        A typical value; None for one like the scale of the response.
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


def mu(*links: str) -> Dpar:
    return Dpar("mu", links, intercept_prior=None, is_main=True)


def positive(name: str, prior: str, guess: float | None = 1.0) -> Dpar:
    return Dpar(name, POSITIVE_LINKS, lb=0, prior=prior, guess=guess)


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
        return below | above | (self.is_whole & (y % 1 > 0))


REAL = Support("numbers")
POSITIVE = Support("numbers above 0", lb=0, includes_lb=False)
COUNT = Support("whole numbers from 0", lb=0, is_whole=True)


@dataclass(frozen=True)
class Given:
    """What a distribution is given in each row: its parameters, and the data of additions such as `trials`.

    Every array broadcasts to (*draws, rows).
    """

    linear: Mapping[str, Array]  # on the link scale
    links: Mapping[str, str] = field(default_factory=dict)  # absent means identity

    def __contains__(self, name: str) -> bool:
        return name in self.linear

    def link(self, name: str) -> str:
        return self.links.get(name, "identity")

    def __getitem__(self, name: str) -> Array:
        return LINKS[self.link(name)].inverse(self.linear[name])

    def log(self, name: str) -> Array:
        return LINKS[self.link(name)].log(self.linear[name])

    def log_complement(self, name: str) -> Array:
        """Return log(1 - p) for a probability."""
        return LINKS[self.link(name)].log_complement(self.linear[name])

    def with_value(self, name: str, linear: Array, link: str = "identity") -> "Given":
        return Given({**self.linear, name: linear}, {**self.links, name: link})


@dataclass(frozen=True)
class Family:
    """A response distribution with a choice of links.

    `log_density` and `log_cdf` use `phyloformula.ops`, so that one definition serves sampling and results.
    `mean` and `simulate` see NumPy arrays only.
    """

    name: ClassVar[str]
    dpars: ClassVar[tuple[Dpar, ...]]
    support: ClassVar[Support] = REAL
    additions: ClassVar[tuple[str, ...]] = ("weights", "subset", "cens", "trunc")
    required_additions: ClassVar[tuple[str, ...]] = ()
    # "continuous", "count", "binary", "category" (one of several) or "composition" (a column for each category).
    kind: ClassVar[str] = "continuous"
    latent_variance_source: ClassVar[str] = ""

    links: Mapping[str, str] = field(default_factory=dict)  # those chosen by the user

    @property
    def categories(self) -> tuple[str, ...]:
        """The labels of the last axis of `mean`, if it has one. `simulate` gives codes from 1, or that axis."""
        return ()

    def link(self, name: str = "mu") -> str:
        return self.links.get(name) or next(dpar.links[0] for dpar in self.dpars if dpar.name == name)

    def __str__(self) -> str:
        """R text that reads back as this family."""
        chosen = [f'link{"" if name == "mu" else "_" + name} = "{link}"' for name, link in self.links.items()]
        return f"{self.name}({', '.join(chosen)})"

    def with_options(self, options: Mapping[str, Any]) -> "Family":
        """Apply arguments other than links, such as `threshold` or `refcat`."""
        for name in options:
            raise PhyloformulaError(f"The family {self.name} has no argument '{name}'. Remove it.")
        return self

    def learn(self, response: Vector) -> "Family":
        """Return the family as the training response shapes it, for instance with its categories."""
        return self

    def with_formulas(self, predicted: Collection[str], fixed: Collection[str]) -> "Family":
        """Return the family as it is when these parameters have a formula, and those a fixed value."""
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

    def log_density(self, y: Array, given: Given) -> Array:
        raise NotImplementedError

    def log_cdf(self, y: Array, given: Given) -> Array:
        raise NotImplementedError

    def mean(self, given: Given) -> Floats:
        return given["mu"]

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Return random responses; `shape` is (draws, rows)."""
        raise NotImplementedError

    def normal_form(self, y: Array, given: Given) -> tuple[Array, Array] | None:
        """If the log density is `-precision * (target - linear mu)^2 / 2` plus terms free of `mu`, return both."""
        return None

    def latent_variance(self, given: Given) -> Floats | None:
        """Return each row's residual variance on the link scale, or None if it has no accepted definition."""
        return None

    def with_links(self, links: Mapping[str, str]) -> "Family":
        return replace(self, links={**self.links, **links})


FAMILIES: dict[str, type[Family]] = {}


def register[F: type[Family]](family: F) -> F:
    """Make a family available by its name, in `family=` and in saved fits."""
    FAMILIES[family.name] = family
    return family
