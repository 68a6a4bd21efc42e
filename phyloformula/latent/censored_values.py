"""Samples the true values of censored Gaussian rows as parameters (data augmentation; Tanner & Wong 1987).

Where group effects can stand in for the residuals, sigma may be near zero. A censored row is then a wall for its
effect, at which NUTS diverges. Given the true values all rows are Gaussian, and the effects are transported exactly.
Only sampling sees this form.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from phyloformula import ops
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.design.response import Observed, Response
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.terms.groups import Block

# Where sigma is well above zero this form is the slower, by more for more rows; and mostly small data let it fall.
MOST_CENSORED = 50


@dataclass(frozen=True)
class Completed(Likelihood):
    """Gaussian rows, of which those at `rows` have values between bounds, each a function of a normal score."""

    is_augmented = True

    y: Floats
    rows: Indices
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, response: Response, observed: Observed, blocks: Sequence[Block]) -> "Completed | None":
        """Return the form for a response with these group effects, if it is the faster."""
        if not response.family.is_linear_normal or [addition.name for addition in response.additions] != ["cens"]:
            return None
        assert observed.y is not None
        rows = np.flatnonzero(observed.data["cens"])
        effects = sum(block.effect_count for block in blocks)
        if not (0 < len(rows) <= MOST_CENSORED and effects >= len(observed.y) - len(rows) and observed.y.std() > 0):
            return None
        bounds = observed.data["cens_lower"][rows], observed.data["cens_upper"][rows]
        return cls((replace(response, additions=()),), observed.y, rows, *bounds)

    @property
    def _key(self) -> str:
        return Naming(self.responses[0].name).name("censored")

    @property
    def parameters(self) -> list[Parameter]:
        names = tuple(f"{self._key}[{row + 1}]" for row in self.rows)
        return [Parameter(self._key, (len(names),), "flat", names=names, is_needed=False, density=self._log_jacobian)]

    @property
    def _is_interval(self) -> np.ndarray:
        return np.isfinite(self.upper - self.lower)

    @property
    def _widths(self) -> Floats:
        return np.where(self._is_interval, self.upper - self.lower, self.y.std() / 2)

    def _log_jacobian(self, values: Values) -> Array:
        scores = values[self._key]
        log_slopes = -ops.square(scores) / 2 - ops.log_ndtr(-scores) * ~self._is_interval
        return (log_slopes + np.log(self._widths / np.sqrt(2 * np.pi))).sum(axis=-1)

    def outcome(self, state: State) -> Array:
        """A standard normal score gives a uniform value in an interval, or an exponential one beyond a bound."""
        scores, is_left = state.values[self._key], np.isinf(self.lower)
        distances = self._widths * ops.where(self._is_interval, ops.ndtr(scores), -ops.log_ndtr(-scores))
        true = np.where(is_left, self.upper, self.lower) + np.where(is_left, -1.0, 1.0) * distances
        return ops.sum_by(true - self.y[self.rows], self.rows, len(self.y)) + self.y
