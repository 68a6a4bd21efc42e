"""Link functions. Probabilities are formed on the log scale, never clipped."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from phyloformula import ops
from phyloformula.ops import Array

type Function = Callable[[Array], Array]


@dataclass(frozen=True)
class Link:
    forward: Function  # on NumPy arrays only
    inverse: Function
    exact_log: Function | None = None
    exact_log_complement: Function | None = None
    is_symmetric: bool = False  # whether 1 - inverse(x) is inverse(-x)
    latent_variance: float | None = None  # of the distribution whose CDF is `inverse`

    def log(self, linear: Array) -> Array:
        return self.exact_log(linear) if self.exact_log else ops.log(self.inverse(linear))

    def log_complement(self, linear: Array) -> Array:
        return self.exact_log_complement(linear) if self.exact_log_complement else ops.log1p(-self.inverse(linear))


def _symmetric(forward: Function, inverse: Function, log: Function, variance: float | None = None) -> Link:
    return Link(forward, inverse, log, lambda x: log(-x), True, variance)


def _approximate_probit(x: Array) -> Array:
    return x * (1.5976 + 0.07056 * ops.square(x))


def _squareplus(x: Array) -> Array:
    return (x + ops.sqrt(ops.square(x) + 4)) / 2


def _cauchit(x: Array) -> Array:
    return 0.5 + ops.arctan(x) / np.pi


LINKS = {
    "identity": Link(lambda x: x, lambda x: x),
    "log": Link(np.log, ops.exp, lambda x: x, ops.log1mexp),
    "logm1": Link(lambda x: np.log(x - 1), lambda x: ops.exp(x) + 1, ops.softplus),
    "log1p": Link(np.log1p, ops.expm1),
    "inverse": Link(lambda x: 1 / x, lambda x: 1 / x),
    "sqrt": Link(np.sqrt, ops.square),
    "1/mu^2": Link(lambda x: x**-2.0, lambda x: 1 / ops.sqrt(x)),
    "softplus": Link(lambda x: x + np.log(-np.expm1(-x)), ops.softplus),
    "squareplus": Link(lambda x: x - 1 / x, _squareplus),
    "tan_half": Link(lambda x: np.tan(x / 2), lambda x: 2 * ops.arctan(x)),
    "logit": _symmetric(special.logit, ops.sigmoid, lambda x: -ops.softplus(-x), np.pi**2 / 3),
    "probit": _symmetric(special.ndtri, ops.ndtr, ops.log_ndtr, 1.0),
    "probit_approx": _symmetric(
        special.ndtri,
        lambda x: ops.sigmoid(_approximate_probit(x)),
        lambda x: -ops.softplus(-_approximate_probit(x)),
        1.0,
    ),
    "cauchit": _symmetric(lambda x: np.tan(np.pi * (x - 0.5)), _cauchit, lambda x: ops.log(_cauchit(x))),
    "cloglog": Link(
        lambda x: np.log(-np.log1p(-x)),
        lambda x: -ops.expm1(-ops.exp(x)),
        lambda x: ops.log1mexp(-ops.exp(x)),
        lambda x: -ops.exp(x),
        latent_variance=np.pi**2 / 6,
    ),
    "softit": Link(
        lambda x: np.log(np.expm1(x / (1 - x))),
        lambda x: ops.softplus(x) / (1 + ops.softplus(x)),
        exact_log_complement=lambda x: -ops.log1p(ops.softplus(x)),
    ),
}
REAL_LINKS = ("identity", "log", "inverse", "softplus", "squareplus")
POSITIVE_LINKS = ("log", "identity", "softplus", "squareplus")
CDF_LINKS = ("logit", "probit", "probit_approx", "cloglog", "cauchit", "softit")
PROBABILITY_LINKS = (*CDF_LINKS, "identity", "log")
