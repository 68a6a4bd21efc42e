"""A seeded generator of models, each with data simulated from it by none of the code under test.

A case takes one feature from each axis. To add a feature, write a function in features.py:

    @feature("covariance", when=is_real)
    def pedigree(case):
        sd = case.positive("sd_sp__Intercept", case.unit, "sd", group="sp")  # a true value, and its prior
        case.data2["P"] = ...
        case.add("(1|gr(sp, cov=P))", sd * effects[case.tip])

True values are drawn from the priors that the case records, so under those priors their ranks are uniform. A feature
that breaks this sets `case.is_calibrated = False`.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

import phyloformula as pf

AXES = ("family", "size", "units", "covariance", "term", "addition", "priors", "responses")


class Feature(NamedTuple):
    apply: Callable
    weight: float
    when: Callable
    has_quadrature: bool


FEATURES = {axis: {} for axis in AXES}


def feature(axis, weight=1.0, when=lambda case: True, has_quadrature=False, name=None):
    """Register a function that changes a case. `when` tells whether it suits the features chosen before it.

    A case is checked by quadrature if all its features allow it.
    """

    def register(function):
        FEATURES[axis][name or function.__name__] = Feature(function, weight, when, has_quadrature)
        return function

    return register


@dataclass
class Case:
    seed: int
    rng: np.random.Generator
    chosen: dict = field(default_factory=dict)  # axis -> feature
    data: pd.DataFrame = None  # with the columns sp and x, and at last y
    data2: dict = field(default_factory=dict)
    family: str = ""
    left: str = "y"
    terms: list = field(default_factory=list)
    more: list = field(default_factory=list)  # further arguments of bf(), as text
    wrap: Callable = str  # turns the text of the bf() into that of the whole formula
    priors: list = field(default_factory=list)
    truth: dict = field(default_factory=dict)
    is_calibrated: bool = True
    # The response is `respond(linear)`. A family declares its own parameters when that is called.
    respond: Callable = None
    linear: np.ndarray = 0.0
    unit: float = 1.0  # of the linear predictor
    origin: float = 0.0
    sigma_factor: np.ndarray = None  # of each row, if sigma has a formula
    residual_root: np.ndarray = None  # under fcor()
    tip: np.ndarray = None  # each row's species, by position
    tree: object = None
    shared: np.ndarray = None  # the time that each pair of tips shares
    group_matrix: np.ndarray = None  # for quadrature: the covariance that one group term gives the rows

    def __str__(self):
        return f"{self.seed}: {' '.join(self.chosen.values())}"

    @property
    def rows(self):
        return len(self.data)

    @property
    def has_quadrature(self):
        return all(FEATURES[axis][name].has_quadrature for axis, name in self.chosen.items())

    def parameter(self, name, value, prior, class_, **address):
        """Record a true value, and the prior that it was drawn from."""
        self.truth[name] = value
        self.priors.append(pf.prior(prior, class_, **address))
        return value

    def normal(self, name, mean, sd, class_, **address):
        return self.parameter(name, self.rng.normal(mean, sd), f"normal({mean:.17g}, {sd:.17g})", class_, **address)

    def positive(self, name, scale, class_, **address):
        return self.parameter(name, abs(self.rng.normal(0, scale)), f"normal(0, {scale:.17g})", class_, **address)

    def add(self, term, contribution=0.0):
        self.terms.append(term)
        self.linear = self.linear + contribution

    def correlated(self, covariance):
        return np.linalg.cholesky(covariance) @ self.rng.normal(size=len(covariance))

    @property
    def formula(self):
        return self.wrap(f"bf({', '.join([f'{self.left} ~ ' + ' + '.join(self.terms), *self.more])})")

    def model(self):
        return pf.Model(self.formula, self.data, self.family, self.priors, self.data2)


def generate(seed, **fixed):
    """Return the case of this seed. `fixed` names the feature of some axes.

    Features race by random numbers of their own, so a new one changes only the cases that it wins.
    """
    from tests.sweep import features, many_responses  # noqa: F401 (importing registers them)

    case = Case(seed, np.random.default_rng(seed))

    def time(axis, name):
        rng = np.random.default_rng([seed, zlib.crc32(f"{axis} {name}".encode())])
        return rng.exponential() / FEATURES[axis][name].weight

    for axis in AXES:
        suitable = [name for name, each in FEATURES[axis].items() if each.when(case)]
        name = fixed[axis] if fixed.get(axis) in suitable else min(suitable, key=lambda name: time(axis, name))
        case.chosen[axis] = name
        FEATURES[axis][name].apply(case)
    return case
