"""Independence Metropolis-Hastings (Tierney 1994), for a few parameters whose density needs a dear factorisation.

NUTS spends several gradients on a draw, and a gradient costs three factorisations. Here a draw costs one. During
warm-up a polynomial is fitted to the log density, and proposals are then drawn from that, with the tails of a Student
distribution. A poor fit lowers the acceptance rate, and never changes the posterior.
"""

import itertools
import threading
from dataclasses import dataclass, replace

import numpy as np

from phyloformula.inference.chain import Tuning
from phyloformula.inference.modes import Modes
from phyloformula.inference.runs import Runner
from phyloformula.inference.warped import Kept, WarpedTarget
from phyloformula.latent.joint import FEW_PARAMETERS
from phyloformula.ops import Floats, Indices

DEAR, VERY_DEAR = 60_000, 1_000_000  # nanoseconds a factorisation
BURN_IN = 20
DEGREES_OF_FREEDOM = 5.0
WIDTH = 1.1
REACH = 3.5  # standard deviations, beyond which the polynomial's higher terms level off
THINNEST = 4.0  # how far the log of the proposal may fall below the Student's
# Below these rates of acceptance NUTS is the surer choice: usually, and where it would take minutes.
LEAST_ACCEPTANCE, LEAST_IF_VERY_DEAR = 0.7, 0.45
RELEVANT = 12.0  # how far below the highest a log density may be, and still be worth matching closely


@dataclass(frozen=True)
class Proposal:
    """Student's t, times the bounded exponential of a polynomial. Its density is known up to a constant."""

    size: int
    bounded: Indices  # the coordinates of standard deviations and the like, along which the shape changes
    coefficients: Floats | None = None
    highest: float = 0.0  # of the polynomial, where it is cut off

    @property
    def trials(self) -> int:
        """How many evaluations of the density it takes to fit the polynomial."""
        return 200 + 3 * self._terms(np.zeros((1, self.size))).shape[1]

    def _log_student(self, points: Floats) -> Floats:
        distance = (points**2).sum(axis=1) / WIDTH**2
        return -(DEGREES_OF_FREEDOM + self.size) / 2 * np.log1p(distance / DEGREES_OF_FREEDOM)

    def _terms(self, points: Floats) -> Floats:
        """A quadratic, with higher powers of the bounded coordinates, on which the others' widths and means depend."""
        soft = points / np.sqrt(1 + (points / REACH) ** 2)
        own, others = soft[:, self.bounded], np.delete(points, self.bounded, axis=1)
        first, second = np.triu_indices(self.size)
        pairs = (own[:, :, None] * own[:, None])[(slice(None), *np.triu_indices(own.shape[1]))]
        degrees = (3, 4) if own.shape[1] <= 4 else (3,)
        higher = [
            own[:, list(powers)].prod(axis=1)
            for degree in degrees
            for powers in itertools.combinations_with_replacement(range(own.shape[1]), degree)
        ]
        widths = (own[:, :, None] * others[:, None] ** 2).reshape(len(points), -1)
        means = (own[:, :, None] ** 2 * others[:, None]).reshape(len(points), -1)
        columns = [np.ones(len(points)), self._log_student(points), points, points[:, first] * points[:, second]]
        return np.column_stack([*columns, own, pairs, *higher, own**4, own**5, widths, means])

    def _log_ratio(self, points: Floats) -> Floats:
        if self.coefficients is None:
            return np.zeros(len(points))
        return (self._terms(points) @ self.coefficients - self.highest).clip(-THINNEST, 0)

    def log_density(self, points: Floats) -> Floats:
        return self._log_student(points) + self._log_ratio(points)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """By rejection from the Student distribution."""
        found = np.zeros((0, self.size))
        while len(found) < count:
            scales = WIDTH * np.sqrt(DEGREES_OF_FREEDOM / rng.chisquare(DEGREES_OF_FREEDOM, (2000, 1)))
            points = scales * rng.standard_normal((2000, self.size))
            found = np.vstack([found, points[np.log(rng.random(2000)) <= self._log_ratio(points)]])
        return found[:count]

    def fitted(self, points: Floats, log_densities: Floats, least_acceptance: float) -> "Proposal | None":
        """Fit the polynomial to draws from the Student distribution. Return None if it would be accepted too seldom."""
        is_finite = np.isfinite(log_densities)
        ratios = np.where(is_finite, log_densities - self._log_student(points), -np.inf)
        ratios -= ratios.max()
        terms, weights = self._terms(points), np.exp(ratios / 4) * (ratios > -RELEVANT)
        if (weights > 0).sum() < 1.2 * terms.shape[1]:
            return None
        weighted = terms * weights[:, None]
        inverse = np.linalg.inv(weighted.T @ weighted + 1e-3 * np.eye(terms.shape[1]))
        coefficients = inverse @ weighted.T @ (ratios.clip(-RELEVANT) * weights)
        # Each point as it would be predicted without itself, so that the forecast is not flattered by the fit.
        leverages = ((weighted @ inverse) * weighted).sum(axis=1)
        errors = (ratios.clip(-RELEVANT) - terms @ coefficients) / (1 - leverages)
        predicted = (ratios.clip(-RELEVANT) - errors).clip(-THINNEST, 0)
        if _acceptance(ratios - predicted, np.exp(predicted)) < least_acceptance:
            return None
        return replace(self, coefficients=coefficients)


def _acceptance(log_weights: Floats, shares: Floats) -> float:
    """Return the rate at which a chain would move, among points that are proposed in proportion to `shares`."""
    order = np.argsort(-log_weights)
    weights, shares = np.exp(log_weights[order] - log_weights.max()), shares[order] / shares.sum()
    return float((shares * weights) @ (2 * np.cumsum(shares) - shares) / (shares @ weights))


class MetropolisChain:
    """Has the interface of `Chain`. It leaves what it proposed in `points`, and their `log_densities`."""

    def __init__(self, warped: WarpedTarget, tuning: Tuning, store: Floats, proposal: Proposal) -> None:
        self.warped, self.tuning, self.store, self.proposal = warped, tuning, store, proposal
        self.points, self.log_densities = np.zeros((0, proposal.size)), np.zeros(tuning.warmup + tuning.draws)
        self.heads, self.last = np.empty((len(store), len(warped.head))), np.zeros(proposal.size)
        self.iterations_done = 0

    def run(self, seed: np.random.SeedSequence, stop: threading.Event) -> dict[str, np.ndarray]:
        rng, tuning = np.random.default_rng(seed), self.tuning
        self.points = self.proposal.draw(len(self.log_densities), rng)
        for number, point in enumerate(self.points):
            if stop.is_set():
                raise InterruptedError
            self.log_densities[number], self.iterations_done = self.warped.height(point), number + 1
        log_weights = np.nan_to_num(
            self.log_densities - self.proposal.log_density(self.points), nan=-np.inf, posinf=-np.inf
        )
        states, current = np.empty(len(log_weights), np.int64), 0
        for number, threshold in enumerate((log_weights - np.log(rng.random(len(states)))).tolist()):
            states[number] = current = number if threshold > log_weights[current] else current
        is_accepted, states = (states == np.arange(len(states)))[tuning.warmup :], states[tuning.warmup :]
        for row, point in enumerate(self.points[states[:: tuning.thin]][: len(self.store)]):
            self.store[row], self.heads[row], self.last = self.warped.keep(point), self.warped.head, point
        zeros, logp = np.zeros(len(states), np.int64), self.log_densities[states]
        return {
            **dict.fromkeys(["diverging", "maxdepth_reached"], zeros > 0),
            **{"depth": zeros, "n_steps": zeros + 1, "step_size": zeros + 1.0},
            **{"energy": -logp, "logp": logp, "mean_tree_accept": 1.0 * is_accepted},
        }


def metropolis_chains(modes: Modes, runner: Runner, tuning: Tuning, store: Floats, kept: Kept) -> list[MetropolisChain]:
    """Warm up, and return chains that fill the store; none if NUTS suits the model better."""
    target = modes.modes[0].target
    is_small = len(target.guess) == target.parameters <= FEW_PARAMETERS and not target.has_latents
    if len(modes.modes) > 1 or not is_small or target.factorising < DEAR:
        return []
    student = Proposal(target.parameters, np.flatnonzero(target.is_bounded))
    trial = Tuning(0, -(-student.trials // len(store)))
    trials = [MetropolisChain(modes.warped("u"), trial, np.empty((0, student.size)), student) for _ in store]
    runner.run("Exploring", trials)
    points, log_densities = zip(*((chain.points, chain.log_densities) for chain in trials), strict=True)
    least = LEAST_ACCEPTANCE if target.factorising < VERY_DEAR else LEAST_IF_VERY_DEAR
    proposal = student.fitted(np.concatenate(points), np.concatenate(log_densities), least)
    tuning = replace(tuning, warmup=BURN_IN)
    return [MetropolisChain(modes.warped(kept), tuning, rows, proposal) for rows in store] if proposal else []
