"""Additions to a response, as in `y | se(s) + weights(w)`. Each wraps the distribution inside it."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.families.base import COUNT, POSITIVE, Family, Given, Support
from phyloformula.ops import Array, Floats
from phyloformula.rlang.evaluate import option
from phyloformula.rlang.nodes import Node


def one_column(node: Node, frame: Frame, allow_infinite: bool = False) -> Floats:
    """Return a number for each row. A matrix of one column, as `poly(x, 1)` gives, will do."""
    numbers = frame.numbers(node, allow_infinite)
    if numbers.size != len(frame):
        raise node.error(f"{node} has {numbers.shape[1]} columns, but one is needed here. Give each on its own.")
    return numbers.ravel()


@dataclass(frozen=True)
class Addition:
    """A wrapper with the methods of a family. By default each calls that of `inner`, on `adjust(given)`."""

    name: ClassVar[str]
    signature: ClassVar[tuple[str, ...]]  # R's argument names
    required: ClassVar[int] = 1
    columns: ClassVar[tuple[str, ...]] = ("x",)  # the arguments that are read from the data
    order: ClassVar[int]  # lower is wrapped first
    allowed: ClassVar[Support] = Support("numbers from 0", lb=0)
    is_needed_to_predict: ClassVar[bool] = True

    inner: Any  # a Family, or another Addition
    arguments: dict[str, Node]

    @property
    def family(self) -> Family:
        return self.inner.family if isinstance(self.inner, Addition) else self.inner

    @property
    def support(self) -> Support:
        return self.family.support

    @property
    def variables(self) -> list[Node]:
        return [self.arguments[name] for name in self.columns if name in self.arguments]

    @property
    def groupings(self) -> list[Node]:
        """The variables that only tie rows together, which new data may lack as they may a group's."""
        return []

    @property
    def fixed(self) -> dict[str, float]:
        """Distributional parameters that this addition holds at a value."""
        return {}

    def around(self, inner: Any, frame: Frame) -> "Addition":
        """Return this addition wrapped around a distribution. It may learn from the response's training rows."""
        return replace(self, inner=inner)

    def read(self, frame: Frame, y: Floats | None) -> dict[str, Floats]:
        """Return the data that `Given` will hold. `y` is None when new data have no response."""
        node = self.arguments[self.columns[0]]
        numbers = one_column(node, frame)
        wrong = self.allowed.excludes(numbers) | np.isnan(numbers)
        if wrong.any():
            raise node.error(f"{self.name}() needs {self.allowed.description}. Correct {frame.describe(wrong)}.")
        return {self.name: numbers}

    def adjust(self, given: Given) -> Given:
        """Return the parameters that the inner distribution sees."""
        return given

    def log_density(self, y: Array, given: Given) -> Array:
        return self.inner.log_density(y, self.adjust(given))

    def log_between(self, lower: Floats, upper: Floats, given: Given) -> Array:
        return self.inner.log_between(lower, upper, self.adjust(given))

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        return self.inner.mean_between(lower, upper, self.adjust(given))

    def for_truncation(self, lower: Floats, upper: Floats, given: Given) -> dict[str, Array]:
        return self.inner.for_truncation(lower, upper, self.adjust(given))

    def mean(self, given: Given) -> Floats:
        return self.inner.mean(self.adjust(given))

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return self.inner.simulate(self.adjust(given), shape, rng)

    def normal_form(self, y: Array, given: Given) -> tuple[Array, Array] | None:
        return self.inner.normal_form(y, self.adjust(given))

    def latent_variance(self, given: Given) -> Floats | None:
        return self.inner.latent_variance(self.adjust(given))

    @property
    def latent_variance_source(self) -> str:
        return self.inner.latent_variance_source


ADDITIONS: dict[str, type[Addition]] = {}


def register[A: type[Addition]](addition: A) -> A:
    ADDITIONS[addition.name] = addition
    return addition


@register
class Trials(Addition):
    name, signature, order = "trials", ("x",), 0
    allowed = COUNT

    def read(self, frame: Frame, y: Floats | None) -> dict[str, Floats]:
        data = super().read(frame, y)
        if y is not None and y.ndim == 2 and (unequal := np.abs(y.sum(axis=1) - data["trials"]) > 0).any():
            raise self.arguments["x"].error(f"The counts must add up to the trials. Correct {frame.describe(unequal)}.")
        if y is not None and y.ndim == 1 and (too_many := y > data["trials"]).any():
            raise self.arguments["x"].error(
                f"There are more successes than trials. Correct {frame.describe(too_many)}."
            )
        return data


@register
class StandardError(Addition):
    name, signature, order = "se", ("x", "sigma", "cluster", "rho", "cov", "gr"), 1
    required, columns = 0, ("x", "cluster", "gr")

    @property
    def groupings(self) -> list[Node]:
        return [self.arguments["cluster"]] if "cluster" in self.arguments else []

    @property
    def is_correlated(self) -> bool:
        return bool(self.arguments.keys() & {"cluster", "rho", "cov", "gr"})

    @property
    def fixed(self) -> dict[str, float]:
        return {} if option(self.arguments, "sigma", False) else dict.fromkeys(self.family.names_for("sigma"), 0.0)

    def read(self, frame: Frame, y: Floats | None) -> dict[str, Floats]:
        data = super().read(frame, y)
        if self.fixed and y is not None and (exact := data["se"] == 0).any():
            raise self.arguments["x"].error(
                f"A standard error is 0. Correct {frame.describe(exact)}, or add sigma = TRUE."
            )
        return data

    def adjust(self, given: Given) -> Given:
        def widen(_: Family, values: Given) -> Given:
            return values.with_value("sigma", ops.sqrt(ops.square(values["sigma"]) + ops.square(values["se"])))

        return self.family.changed(widen, given)

    def latent_variance(self, given: Given) -> Floats | None:
        return self.inner.latent_variance(given)

    @property
    def latent_variance_source(self) -> str:
        return f"{self.inner.latent_variance_source}, without the known sampling error of se()"


@register
class Rate(Addition):
    name, signature, order = "rate", ("denom",), 2
    columns = ("denom",)
    allowed = POSITIVE

    def adjust(self, given: Given) -> Given:
        return self.family.changed(lambda family, values: family.exposed(values), given)  # type: ignore[attr-defined]


@register
@dataclass(frozen=True)
class Weights(Addition):
    name, signature, order = "weights", ("x", "scale"), 9
    is_needed_to_predict = False

    unit: float = 1.0  # under scale = TRUE, the mean of the training weights

    def around(self, inner: Any, frame: Frame) -> Addition:
        unit = self.read(frame, None)["weights"].mean() if option(self.arguments, "scale", False) else 1.0
        if not unit:
            raise self.arguments["x"].error("Weights that are all 0 cannot be scaled. Correct them.")
        return replace(self, inner=inner, unit=unit)

    def read(self, frame: Frame, y: Floats | None) -> dict[str, Floats]:
        return {"weights": super().read(frame, y)["weights"] / self.unit}

    def log_density(self, y: Array, given: Given) -> Array:
        return given["weights"] * self.inner.log_density(y, given)

    def normal_form(self, y: Array, given: Given) -> tuple[Array, Array] | None:
        form = self.inner.normal_form(y, given)
        return None if form is None else (form[0], form[1] * given["weights"])
