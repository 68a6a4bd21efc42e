"""Additions to a response, as in `y | se(s) + weights(w)`. Each wraps the distribution inside it."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.families.base import COUNT, Given, Support
from phyloformula.ops import Array, Floats
from phyloformula.rlang.evaluate import option
from phyloformula.rlang.nodes import Node


@dataclass(frozen=True)
class Addition:
    """Has the methods of a family, and by default hands each to `inner`, with `adjust` applied."""

    name: ClassVar[str]
    signature: ClassVar[tuple[str, ...]]  # R's argument names
    required: ClassVar[int] = 1
    columns: ClassVar[tuple[str, ...]] = ("x",)  # the arguments that are read from the data
    order: ClassVar[int]  # lower is wrapped first
    support: ClassVar[Support] = Support("numbers from 0", lb=0)
    is_needed_to_predict: ClassVar[bool] = True

    inner: Any  # a Family, or another Addition
    arguments: dict[str, Node]

    @property
    def variables(self) -> list[Node]:
        return [self.arguments[name] for name in self.columns if name in self.arguments]

    @property
    def fixed(self) -> dict[str, float]:
        """Distributional parameters that this addition holds at a value."""
        return {}

    def read(self, frame: Frame, y: Floats | None) -> dict[str, Floats]:
        """Return the data that `Given` will hold. `y` is None when new data have no response."""
        node = self.arguments["x"]
        numbers = frame.numbers(node)
        wrong = self.support.excludes(numbers)
        if wrong.any():
            raise node.error(f"{self.name}() needs {self.support.description}. Correct {frame.describe(wrong)}.")
        return {self.name: numbers}

    def adjust(self, given: Given) -> Given:
        return given

    def log_density(self, y: Array, given: Given) -> Array:
        return self.inner.log_density(y, self.adjust(given))

    def log_cdf(self, y: Array, given: Given) -> Array:
        return self.inner.log_cdf(y, self.adjust(given))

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
    support = COUNT

    def read(self, frame: Frame, y: Floats | None) -> dict[str, Floats]:
        data = super().read(frame, y)
        if y is not None and (too_many := y.reshape(len(y), -1).sum(axis=1) > data["trials"]).any():
            raise self.arguments["x"].error(
                f"There are more successes than trials. Correct {frame.describe(too_many)}."
            )
        return data


@register
class StandardError(Addition):
    name, signature, order = "se", ("x", "sigma"), 1

    @property
    def fixed(self) -> dict[str, float]:
        return {} if option(self.arguments, "sigma", False) else {"sigma": 0.0}

    def read(self, frame: Frame, y: Floats | None) -> dict[str, Floats]:
        data = super().read(frame, y)
        if self.fixed and y is not None and (exact := data["se"] == 0).any():
            raise self.arguments["x"].error(
                f"A standard error is 0. Correct {frame.describe(exact)}, or add sigma = TRUE."
            )
        return data

    def adjust(self, given: Given) -> Given:
        return given.with_value("sigma", ops.sqrt(ops.square(given["sigma"]) + ops.square(given["se"])))


@register
class Weights(Addition):
    name, signature, order = "weights", ("x", "scale"), 9
    is_needed_to_predict = False

    def read(self, frame: Frame, y: Floats | None) -> dict[str, Floats]:
        weights = super().read(frame, y)["weights"]
        if option(self.arguments, "scale", False):
            weights = weights / frame.scope.memory.setdefault(f"mean weight {self.arguments['x']}", weights.mean())
        return {"weights": weights}

    def log_density(self, y: Array, given: Given) -> Array:
        return given["weights"] * self.inner.log_density(y, given)

    def normal_form(self, y: Array, given: Given) -> tuple[Array, Array] | None:
        form = self.inner.normal_form(y, given)
        return None if form is None else (form[0], form[1] * given["weights"])
