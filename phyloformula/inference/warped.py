"""The density that NUTS sees: the posterior after the pilot's change of variables, with its modes laid over each other.

This is the Warp-U transformation of Wang, Jones & Meng (2022), J. Comput. Graph. Stat. 31. Mode `k` has a map `T_k`
from `u` to the model's position, and a responsibility `w_k`; the responsibilities sum to 1 everywhere. NUTS samples

    q(u) = sum over k of w_k(T_k(u)) p(T_k(u)) |T_k'(u)|,

which is near a standard normal however far apart the modes lie. A draw becomes `T_k(u)` with a probability in
proportion to the `k`-th term. It then has the density `sum of w_k p = p` exactly, whatever the maps and `w_k` are.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from phyloformula.inference.pilot import reparametrisation
from phyloformula.inference.pilot.whitening import Mode
from phyloformula.native.calls import Calls
from phyloformula.native.kernel import kernel
from phyloformula.native.program import Machine
from phyloformula.ops import Floats, Indices

# Responsibilities are those of a mixture of Student's t. Normal ones would change too abruptly in the tails.
DEGREES_OF_FREEDOM = 20.0

# What is stored of a draw: the parameters' values, the model's position, or what NUTS moved.
type Kept = Literal["values", "position", "u"]


class Partition(NamedTuple):
    """The mixture that shares the posterior out among its modes, by some `coordinates` of the position."""

    coordinates: Indices
    centres: Floats
    inverse_roots: Floats
    log_heights: Floats

    @classmethod
    def of(cls, modes: Sequence[Mode], log_masses: Floats) -> "Partition":
        coordinates = modes[0].target.non_latent
        centres = np.array([mode.whitening.centre[coordinates] for mode in modes])
        roots = np.array([mode.whitening.marginal_inverse_root(coordinates) for mode in modes])
        return cls(coordinates, centres, roots, log_masses + np.linalg.slogdet(roots)[1])


@kernel("f1 f1 f2 f1 i1 f1 i1 f2 f3 f1")
def _take_share(
    result: Floats, log_share: Floats, work: Floats, position: Floats, own: Indices, log_determinant: Floats,
    coordinates: Indices, centres: Floats, inverse_roots: Floats, log_heights: Floats,
) -> None:  # fmt: skip
    """Multiply the density in `result`, which its gradient follows, by one mode's responsibility and determinant.

    Each row of `work` takes a component's gradient, and then its log density.
    """
    modes, size = centres.shape
    highest = -math.inf
    for k in range(modes):
        distance = 0.0
        for j in range(size):
            work[k, j] = 0.0
        for i in range(size):
            white = 0.0
            for j in range(i + 1):
                white += inverse_roots[k, i, j] * (position[coordinates[j]] - centres[k, j])
            distance += white * white
            for j in range(i + 1):
                work[k, j] -= white * inverse_roots[k, i, j]
        for j in range(size):
            work[k, j] *= (DEGREES_OF_FREEDOM + size) / (DEGREES_OF_FREEDOM + distance)
        work[k, size] = log_heights[k] - (DEGREES_OF_FREEDOM + size) / 2 * math.log1p(distance / DEGREES_OF_FREEDOM)
        highest = max(highest, work[k, size])
    total = 0.0
    for k in range(modes):
        total += math.exp(work[k, size] - highest)
    log_share[0] = work[own[0], size] - highest - math.log(total)
    result[0] += log_share[0] + log_determinant[0]
    for k in range(modes):
        weight = (k == own[0]) - math.exp(work[k, size] - highest) / total
        for j in range(size):
            result[1 + coordinates[j]] += weight * work[k, j]


@kernel("f1 f1")
def _copy(out: Floats, source: Floats) -> None:
    for i in range(len(out)):
        out[i] = source[i]


@kernel("f1 f1 f1 f2")
def _add_terms(log_density: Floats, gradient: Floats, terms: Floats, gradients: Floats) -> None:
    """Sum densities that are given as logarithms in `terms`, and leave there each one's share of the sum."""
    highest, total = -math.inf, 0.0
    for k in range(len(terms)):
        highest = max(highest, terms[k]) if math.isfinite(terms[k]) else highest
    for k in range(len(terms)):
        terms[k] = math.exp(terms[k] - highest) if math.isfinite(terms[k]) else 0.0
        total += terms[k]
    log_density[0] = highest + math.log(total)
    for i in range(len(gradient)):
        gradient[i] = 0.0
    for k in range(len(terms)):
        terms[k] /= total
        for i in range(len(gradient) if terms[k] > 0 else 0):
            gradient[i] += terms[k] * gradients[k, i]


@kernel("f1 i1 i1 f1 f1 f2")
def _choose(kept: Floats, chosen: Indices, count: Indices, uniforms: Floats, shares: Floats, values: Floats) -> None:
    mode, below = 0, 0.0
    for k in range(len(shares)):
        mode = k if shares[k] > 0 and below <= uniforms[count[0]] else mode
        below += shares[k]
    chosen[count[0]] = mode
    count[0] += 1
    for i in range(len(kept)):
        kept[i] = values[mode, i]


class WarpedTarget:
    """Computes `q(u)` in machine code, in memory that only one thread may use.

    Parameters
    ----------
    partition
        Needed for several modes.
    only
        The one term to keep, which makes this the part of the posterior that belongs to that mode.

    Attributes
    ----------
    target
        That of the first mode. The others differ only in their sites.
    density_calls
        From `u`, they fill `log_density` and `gradient`.
    keeping_calls
        From `u`, they fill `kept`.
    head
        They also fill this with the position's first coordinates, if there is one mode. A retry learns from them.
    log_share
        The logarithm of the last term's responsibility, where it was last computed.
    """

    def __init__(
        self, modes: Sequence[Mode], partition: Partition | None = None, kept: Kept = "values", only: int | None = None
    ) -> None:
        numbers = range(len(modes)) if only is None else [only]
        self.target, self._arguments = modes[0].target, (modes, partition, kept, only)
        size, self.coupled = len(self.target.guess), self.target.coupled
        self.spread = np.ones(size)
        self.u, self.gradient, self.log_share = np.zeros(size), np.zeros(size), np.zeros(1)
        self.density_calls, self.keeping_calls = Calls(), Calls()
        self._machines = machines = [modes[k].target.machine() for k in numbers]
        self._terms = np.zeros(len(machines))
        self._log_constant = modes[0].whitening.log_determinant if partition is None else 0.0
        self._values: Floats | None = None  # of each mode, where one is to be chosen
        if len(machines) == 1:
            self.log_density, self.kept = machines[0]["density"], self.u if kept == "u" else machines[0][kept]
            constants = self._add_term(modes[numbers[0]], numbers[0], machines[0], partition, self.gradient)
            self.keeping_calls.add(reparametrisation.forward, machines[0]["position"], self.u, *constants)
        else:
            self.log_density, gradients = np.zeros(1), np.zeros((len(modes), size))
            for k, machine in enumerate(machines):
                self._add_term(modes[k], k, machine, partition, gradients[k])
                self.density_calls.add(_copy, self._terms[k : k + 1], machine["density"])
            self.density_calls.add(_add_terms, self.log_density, self.gradient, self._terms, gradients)
            self.keeping_calls.add_list(self.density_calls.runner_words)
            self.kept = np.zeros(size if kept == "u" else len(machines[0][kept]))
            self._values = np.zeros((len(modes), len(self.kept)))
        self.head = machines[0]["position"][: modes[0].dense_size * (len(modes) == 1)]
        for k, machine in enumerate(machines):
            if kept == "values":
                self.keeping_calls.add_list(machine.runner_words["values"])
            if self._values is not None:
                self.keeping_calls.add(_copy, self._values[k], self.u if kept == "u" else machine[kept])

    def _add_term(
        self, mode: Mode, number: int, machine: Machine, partition: Partition | None, gradient: Floats
    ) -> list[Floats]:
        """Add the calls for one mode, and return the constants of its map."""
        constants = [np.zeros((3, len(mode.whitening.matrix))), *mode.whitening.arrays]
        position, result, calls = machine["position"], machine["density"], self.density_calls
        calls.add(reparametrisation.forward, position, self.u, *constants)
        calls.add_list(machine.runner_words["density"])
        if partition is not None:
            work = np.zeros(np.add(partition.centres.shape, (0, 1)))
            own = np.array([number]), np.array([mode.whitening.log_determinant])
            calls.add(_take_share, result, self.log_share, work, position, *own, *partition)
        calls.add(reparametrisation.backward, gradient, self.u, result, *constants)
        return constants

    def copy(self) -> "WarpedTarget":
        """Return the same density for another thread."""
        return WarpedTarget(*self._arguments)

    def prepare_choices(self, rng: np.random.Generator, draws: int) -> Indices | None:
        """Return the array that will hold the mode of each kept draw, if there are several. Call it once."""
        if self._values is None:
            return None
        chosen, count = np.zeros(draws, np.int64), np.zeros(1, np.int64)
        self.keeping_calls.add(_choose, self.kept, chosen, count, rng.random(draws), self._terms, self._values)
        return chosen

    def density(self, u: Floats) -> tuple[float, Floats]:
        """Return `log q(u)` and its gradient, which the next call overwrites. `q` has the target's own integral."""
        self.u[:] = u
        self.density_calls.run()
        return float(self.log_density[0]) + self._log_constant, self.gradient

    @cached_property
    def _height_calls(self) -> tuple[Calls, Floats]:
        (mode,), (machine,), calls, result = self._arguments[0], self._machines, Calls(), np.zeros(1 + len(self.u))
        constants = [np.zeros((3, len(mode.whitening.matrix))), *mode.whitening.arrays]
        calls.add(reparametrisation.forward, machine["position"], self.u, *constants)
        calls.add_list(machine.runner_words["height"])
        calls.add(_copy, result[:1], machine["height"])
        calls.add(reparametrisation.backward, self.gradient, self.u, result, *constants)
        return calls, result

    def height(self, u: Floats) -> float:
        """Return `log q(u)`; for a lone mode, without the work of its gradient."""
        if self._arguments[1] is not None:
            return self.density(u)[0]
        calls, result = self._height_calls
        self.u[:], result[:] = u, 0
        calls.run()
        return float(result[0]) + self._log_constant

    def keep(self, u: Floats) -> Floats:
        """Return what is kept of a draw from a lone mode, which the next call overwrites."""
        self.u[:] = u
        self.keeping_calls.run()
        return self.kept
