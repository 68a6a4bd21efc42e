"""Models that read branch lengths as times: Ornstein-Uhlenbeck and early burst.

In both, the standard deviation is the rate of diffusion at the root, so a parameter of 0 gives Brownian motion.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from phyloformula import ops
from phyloformula.covariance.choose import STRUCTURES
from phyloformula.covariance.enlarge import TOLERANCE
from phyloformula.covariance.grouping import Grouping
from phyloformula.covariance.matched import MatchedCovariance, Members, read_members
from phyloformula.covariance.source import Source
from phyloformula.errors import PhyloformulaError
from phyloformula.gaussian.process import TreeProcess
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Parameter
from phyloformula.rlang.nodes import Call
from phyloformula.trees.vcv import Vcv


class Clock(NamedTuple):
    unit: float  # the time that a branch of length 1 stands for
    is_equalised: bool  # whether every tip is given the variance of a tip at time 1, as corr=True asks


def read_clock(source: Source) -> Clock | None:
    """Return how the source's branch lengths convert to time, or None if its depths are not times."""
    if source.vcv is None:
        return None
    tree, loading = source.vcv.tree, source.vcv.loading
    if np.ptp(loading) <= 1e-12 * loading[0]:
        return Clock(float(loading[0] ** 2), False)
    # The tree that is recovered from the correlations of tips of unequal depth has another root.
    return Clock(1 / float(tree.depth[tree.tips].mean()), True) if source.matrix is None else None


def _require_clock(source: Source) -> Clock:
    clock = read_clock(source)
    if clock is None:
        raise PhyloformulaError(
            f"ou() and eb() need a tree's branch lengths, which cannot be read from the matrix data2['{source.name}']. "
            "Pass the tree or its pf.vcv() instead, or use pagel(), which takes any covariance."
        )
    return clock


def _relative_growth(x: Array) -> Array:
    """Return `(exp(x) - 1) / x` for `x <= 0`, with the right slope also at 0."""
    is_small = x > -1e-5
    safe = ops.where(is_small, -1.0, x)
    return ops.where(is_small, 1 + x * (0.5 + x * (1 / 6)), ops.expm1(safe) / safe)


@dataclass(frozen=True, eq=False)
class Timed(MatchedCovariance):
    """A process along a tree whose branch lengths are times. A subclass defines `spread`, and perhaps `memory`."""

    clock: Clock
    rate: Parameter

    def spread(self, rate: Array, start: Floats, length: Floats) -> Array:
        """Return the standard deviation of the change along a branch, relative to Brownian motion's."""
        raise NotImplementedError

    def memory(self, rate: Array, length: Floats) -> Array:
        """Return the share of a value that is left after this time."""
        return np.ones(length.shape)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (self.rate,)

    @property
    def inner_loading(self) -> float:
        return 1.0

    @cached_property
    def times(self) -> Floats:
        """Each level's time since the root."""
        return self.clock.unit * self.vcv.tree.depth[self.vcv.tree.tips[self.positions]]

    def _deviation(self, rate: Array, times: Floats) -> Array:
        return np.sqrt(times) * self.spread(rate, np.zeros(times.shape), times)

    def _equaliser(self, rate: Array) -> Array:
        return self._deviation(rate, np.ones(1)) / self._deviation(rate, self.times)

    def variances(self, values: Values) -> Array:
        times = np.ones(len(self.levels)) if self.clock.is_equalised else self.times
        return ops.square(self._deviation(values[self.rate.key], times))

    @cached_property
    def _shared_times(self) -> Floats:
        plain = Vcv(self.vcv.tree, np.ones(len(self.vcv.loading)))
        return self.clock.unit * self.among_levels(replace(self.source, vcv=plain, matrix=None))

    def dense(self, values: Values) -> Array:
        rate, shared = values[self.rate.key], self._shared_times
        apart = (self.times[:, None] + self.times - 2 * shared).clip(0)
        matrix = ops.square(self._deviation(rate[..., None], shared)) * self.memory(rate[..., None], apart)
        if not self.clock.is_equalised:
            return matrix
        equaliser = self._equaliser(rate)
        return matrix * equaliser[..., None] * equaliser[..., None, :]

    def process(self, values: Values) -> TreeProcess:
        rate, skeleton = values[self.rate.key], self.skeleton
        start, length = self.clock.unit * skeleton.depth[skeleton.parent], self.clock.unit * skeleton.length
        scale, carry = np.sqrt(length) * self.spread(rate, start, length), self.memory(rate, length)
        if self.clock.is_equalised:
            place = np.zeros(len(length), np.int64)
            place[skeleton.tips] = 1 + np.arange(len(skeleton.tips))
            loading = ops.take(ops.concatenate([np.ones(1), self._equaliser(rate)]), place)
            scale, carry = scale * loading, carry * loading
        return TreeProcess(skeleton.parent, scale, carry, skeleton.tips)

    def _over(self, levels: tuple[str, ...], source: Source, members: Members) -> Self:
        larger = replace(self, levels=levels, source=source, members=members, clock=_require_clock(source))
        times = larger.times[: len(self.levels)]
        stretch = self.times.sum() / times.sum()
        if not np.allclose(stretch * times, self.times, rtol=TOLERANCE, atol=0):
            raise PhyloformulaError(
                f"The new data2['{source.name}'] gives the fitted tips other ages than the model was fitted with. "
                "Pass a tree with the same branch lengths, or refit with this one."
            )
        return replace(larger, clock=larger.clock._replace(unit=larger.clock.unit * stretch))


class OrnsteinUhlenbeck(Timed):
    """A pull of strength alpha towards one optimum, at which the root lies (phylolm's `OUfixedRoot`)."""

    model_of_evolution = "an Ornstein-Uhlenbeck process"

    def spread(self, rate: Array, start: Floats, length: Floats) -> Array:
        return ops.sqrt(_relative_growth(rate * (-2 * length)))

    def memory(self, rate: Array, length: Floats) -> Array:
        return ops.exp(rate * -length)


class EarlyBurst(Timed):
    """A variance per unit of time that decays as `exp(rate * time)`."""

    model_of_evolution = "an early burst"

    def spread(self, rate: Array, start: Floats, length: Floats) -> Array:
        return ops.exp(rate * (start / 2)) * ops.sqrt(_relative_growth(rate * length))


def _read(node: Call, grouping: Grouping) -> tuple[Source, Clock, float]:
    """Return the source, its clock, and the tips' mean time, to which default priors are scaled."""
    source = grouping.source(node.bind(["x"], 1)[0]["x"])
    return source, _require_clock(source), float(source.diagonal.mean())


def ou(node: Call, grouping: Grouping) -> Timed:
    source, clock, height = _read(node, grouping)
    prior = f"lognormal({round(-np.log(height), 6) + 0.0:.9g}, 1.5)"
    alpha = grouping.parameter("alpha", prior, 0, np.inf, 1 / height)
    return OrnsteinUhlenbeck(grouping.levels, source, read_members(grouping, source), grouping.name, clock, alpha)


def eb(node: Call, grouping: Grouping) -> Timed:
    source, clock, height = _read(node, grouping)
    rate = grouping.parameter("rate", f"normal(0, {4 / height:.7g})", -np.inf, 0, -1 / height)
    return EarlyBurst(grouping.levels, source, read_members(grouping, source), grouping.name, clock, rate)


STRUCTURES.update(ou=ou, eb=eb)
