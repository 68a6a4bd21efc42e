"""Angles, in radians."""

from dataclasses import replace

import numpy as np

from phyloformula import ops
from phyloformula.families import tails
from phyloformula.families.base import Family, Given, Support, mu, positive
from phyloformula.ops import Array, Floats

KAPPA = replace(positive("kappa", "gamma(2, 0.01)", guess=2.0), intercept_prior="normal(5.0, 0.8)")


class VonMises(Family):
    name = "von_mises"
    dpars = (mu("tan_half", "identity"), KAPPA)
    support = Support("angles in radians, from -pi to pi", -np.pi, np.pi)
    additions = (*Family.additions, "mi")

    def intercept_prior(self) -> str | None:
        return "student_t(1, 0, 1)" if self.link() == "tan_half" else None

    def log_density(self, y: Array, given: Given) -> Array:
        kappa = given.positive("kappa")
        return kappa * (ops.cos(y - given["mu"]) - 1) - ops.log(2 * np.pi * ops.i0e(kappa))

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        # An empty arc would have no gradient.
        start, length = (y, np.pi - y) if upper else (-np.pi, ops.maximum(y + np.pi, 1e-12))
        return tails.log_von_mises_arc(given.log("kappa"), start - given["mu"], length)

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        start, end = np.maximum(lower, -np.pi), np.minimum(upper, np.pi)
        return start + tails.von_mises_arc_mean(given.log("kappa"), start - given["mu"], end - start)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return (given["mu"] + rng.vonmises(0, given.positive("kappa"), shape) + np.pi) % (2 * np.pi) - np.pi
