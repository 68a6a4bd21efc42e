"""The integral of a target's density, by bridge sampling (Meng & Wong 1996) from a normal reference.

With thousands of effects, even a nearly normal posterior hardly overlaps the reference. Draws are then annealed from
each towards the other (Neal 2001), and the bridge joins the two sets of paths, as Bennett's (1976) acceptance ratio.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from phyloformula.inference.mixing import LEAST_DRAWS, mixing
from phyloformula.inference.pilot.whitening import whitening_from_draws
from phyloformula.inference.warped import WarpedTarget
from phyloformula.ops import Floats
from phyloformula.posterior.threads import in_threads

ENOUGH = 0.04  # an error that is not worth annealing for
DISSIPATION = 2.0  # the gap between the two directions' log weights that makes the best use of the gradients
TURN = 1.4  # radians in one move; a quarter turn gives an independent draw of a standard normal
LEAPFROG_STEPS = (1, 2, 3, 4, 6, 9, 14, 20)
ACCEPTANCE = 0.7
WIDE_SHARE, WIDENING = 0.25, 4.0
MOST_REPEATS = 4
FEW_COORDINATES = 20
BATCH_NUMBERS = 2**15
THREADED_NUMBERS = 2**15  # in the memory of a gradient; with fewer, threads would only queue for the interpreter


class Estimate(NamedTuple):
    log_integral: float
    error: float


@dataclass(frozen=True)
class WhitenedTarget:
    """The target in coordinates `u` in which the reference is standard normal. Arrays have a row for each point."""

    target: WarpedTarget
    centre: Floats
    matrix: Floats  # for the first coordinates
    scale: Floats  # for the others

    @classmethod
    def fitted(cls, target: WarpedTarget, positions: Floats) -> "WhitenedTarget":
        shape = whitening_from_draws(target, positions)
        centre = shape.centre
        if len(centre) > FEW_COORDINATES:
            # The mean gradient is a control variate: for a normal posterior it removes all the error of the mean.
            slope = sum(target.density(position)[1] / len(positions) for position in positions)
            centre = centre + shape.step(shape.pull_back(np.asarray(slope)))
        return cls(target, centre, shape.matrix, shape.scale[len(shape.matrix) :])

    @property
    def log_volume(self) -> float:
        """The constant that `excess` leaves out: the log Jacobian, and the reference's normalising constant."""
        log_jacobian = np.linalg.slogdet(self.matrix)[1] + np.log(self.scale).sum()
        return float(log_jacobian + len(self.centre) * np.log(2 * np.pi) / 2)

    def standardise(self, positions: Floats) -> Floats:
        head, rest = np.hsplit(positions - self.centre, [len(self.matrix)])
        return np.hstack([np.linalg.solve(self.matrix, head.T).T, rest / self.scale])

    def _positions(self, u: Floats) -> Floats:
        size = len(self.matrix)
        return self.centre + np.hstack([u[:, :size] @ self.matrix.T, u[:, size:] * self.scale])

    def excess(self, own: WarpedTarget, u: Floats) -> Floats:
        """Return the log of the target's density over the reference's. `own` is this thread's copy of the target."""
        return _finite_or_impossible(np.array([own.height(point) for point in self._positions(u)]) + _squares(u) / 2)

    def excess_and_gradient(self, own: WarpedTarget, u: Floats) -> tuple[Floats, Floats]:
        heights, slopes, size = np.empty(len(u)), np.empty(u.shape), len(self.matrix)
        for row, point in enumerate(self._positions(u)):
            heights[row], slopes[row] = own.density(point)
        gradient = u + np.hstack([slopes[:, :size] @ self.matrix, slopes[:, size:] * self.scale])
        return _finite_or_impossible(heights + _squares(u) / 2), gradient


def _finite_or_impossible(logs: Floats) -> Floats:
    return np.where(np.isfinite(logs), logs, -np.inf)


class Particles:
    """Points that Hamiltonian Monte Carlo moves under the reference times `exp(beta * excess)`."""

    def __init__(self, density: WhitenedTarget, own: WarpedTarget, u: Floats, rng: np.random.Generator) -> None:
        self.density, self.own, self.rng, self.u = density, own, rng, u
        self.excess, self.gradient = density.excess_and_gradient(self.own, u)

    def move(self, beta: float, steps: int) -> Floats:
        """Make one Metropolis move, and return its probabilities. The integrator is exact for the reference."""
        angle = TURN / steps * self.rng.uniform(0.8, 1.2)
        u, gradient, momentum = self.u, self.gradient, self.rng.standard_normal(self.u.shape)
        before = beta * self.excess - (_squares(u) + _squares(momentum)) / 2
        for _ in range(steps):
            momentum += beta * angle / 2 * gradient
            u, momentum = np.cos(angle) * u + np.sin(angle) * momentum, np.cos(angle) * momentum - np.sin(angle) * u
            excess, gradient = self.density.excess_and_gradient(self.own, u)
            momentum += beta * angle / 2 * gradient
        gain = beta * excess - (_squares(u) + _squares(momentum)) / 2 - before
        chance = np.nan_to_num(np.exp(np.minimum(gain, 0)))
        moved = self.rng.random(len(u)) < chance
        self.u[moved], self.excess[moved], self.gradient[moved] = u[moved], excess[moved], gradient[moved]
        return chance

    def anneal(self, betas: Floats, steps: int) -> Floats:
        """Pass through `betas`, rising or falling, and return each path's log weight of target over reference."""
        gaps = np.abs(np.diff(betas))
        log_weights = gaps[0] * self.excess
        for beta, gap in zip(betas[1:-1], gaps[1:], strict=True):
            self.move(beta, steps)
            log_weights += gap * self.excess
        return log_weights


def _squares(rows: Floats) -> Floats:
    return np.einsum("ij,ij->i", rows, rows)


def log_integral(target: WarpedTarget, draws: Floats, gradients: float, rng: np.random.Generator) -> Estimate:
    """Integrate the density that `draws`, (chains, draws, coordinates), are from. Annealing may take `gradients`."""
    fitting, kept = np.split(draws, [draws.shape[1] // 4], axis=1)
    with np.errstate(all="ignore"):
        density = WhitenedTarget.fitted(target, fitting.reshape(-1, draws.shape[2]))
        forward, reverse = _direct_weights(density, kept, rng)
        estimate = bridge(forward, reverse)
        if estimate.error > ENOUGH and np.isfinite(estimate.log_integral):
            steps = _leapfrog_steps(density, fitting[:, -3:].reshape(-1, draws.shape[2]), rng)
            moves = gradients / (2 * len(draws) * steps)  # for each chain and direction
            wanted = (np.median(reverse) - np.median(forward[np.isfinite(forward)])) / DISSIPATION
            stages = int(max(2, moves / kept.shape[1], min(np.ceil(wanted), moves / LEAST_DRAWS)))
            paths = int(np.clip(moves / stages, LEAST_DRAWS, kept.shape[1]))
            starts = kept[:, np.linspace(0, kept.shape[1] - 1, paths).astype(int)]
            annealed = bridge(*_annealed_weights(density, starts, stages, steps, rng))
            # Annealed paths start without widened tails, and understate their error where they miss one.
            estimate = estimate if estimate.error < min(2 * annealed.error, 0.2) else annealed
    return Estimate(estimate.log_integral + density.log_volume, estimate.error)


def _leapfrog_steps(density: WhitenedTarget, positions: Floats, rng: np.random.Generator) -> int:
    particles = Particles(density, density.target.copy(), density.standardise(positions), rng)
    return next(
        (steps for steps in LEAPFROG_STEPS if particles.move(0.8, steps).mean() > ACCEPTANCE), LEAPFROG_STEPS[-1]
    )


def _direct_weights(density: WhitenedTarget, draws: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the log weights of draws from a reference with long tails, and by chain those of the posterior's.

    A scale that may be near zero has a tail that short chains seldom visit. So in some of the reference's draws one
    bounded parameter is much more spread out, and where they are cheap those draws outnumber the chains'.
    """
    bounded = np.flatnonzero(density.target.target.is_bounded)
    repeats = int(np.clip(4 * THREADED_NUMBERS // density.target.target.program.size, 1, MOST_REPEATS))

    def log_weights(own: WarpedTarget, u: Floats) -> Floats:
        wide = special.logsumexp((1 - WIDENING**-2) * u[:, bounded] ** 2 / 2, axis=1) - np.log(WIDENING * len(bounded))
        mixture = np.logaddexp(np.log1p(-WIDE_SHARE), np.log(WIDE_SHARE) + wide) if len(bounded) else 0.0
        return density.excess(own, u) - mixture

    def weigh(own: WarpedTarget, u: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        fresh = rng.standard_normal((repeats * len(u), u.shape[1]))
        widened = np.flatnonzero(rng.random(len(fresh)) < (WIDE_SHARE if len(bounded) else 0))
        fresh[widened, rng.choice(bounded, len(widened))] *= WIDENING
        return log_weights(own, fresh), log_weights(own, u)

    return _by_batch(weigh, density, draws, rng)


def _annealed_weights(
    density: WhitenedTarget, draws: Floats, stages: int, steps: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the log weights of paths from the reference, and by chain those of paths from the posterior's draws."""
    even = np.linspace(0, 1, stages + 1)
    # The stages crowd at both ends, where the tails of one density are remote under the other.
    betas = (even + np.sin(even * np.pi / 2) ** 2) / 2

    def weigh(own: WarpedTarget, u: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        forward = Particles(density, own, rng.standard_normal(u.shape), rng).anneal(betas, steps)
        return forward, Particles(density, own, u, rng).anneal(betas[::-1], steps)

    return _by_batch(weigh, density, draws, rng)


def _by_batch(
    weigh: Callable[[WarpedTarget, Floats, np.random.Generator], tuple[Floats, Floats]],
    density: WhitenedTarget,
    draws: Floats,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Apply `weigh` to a few standardised draws at a time, with a thread for each chain if that pays."""
    batches = min(draws.shape[1], 1 + draws[0].size // BATCH_NUMBERS)

    def run(job: tuple[Floats, np.random.Generator]) -> list[Floats]:
        (chain, stream), own = job, density.target.copy()
        with np.errstate(all="ignore"):
            pairs = [weigh(own, density.standardise(batch), stream) for batch in np.array_split(chain, batches)]
        return [np.concatenate(side) for side in zip(*pairs, strict=True)]

    jobs = zip(draws, rng.spawn(len(draws)), strict=True)
    is_slow = density.target.target.program.size > THREADED_NUMBERS
    forward, reverse = zip(*(in_threads(run, jobs) if is_slow else map(run, jobs)), strict=True)
    return np.concatenate(forward), np.array(reverse)


def bridge(forward: Floats, reverse: Floats) -> Estimate:
    """Solve for the optimal bridge between independent `forward` and chained `reverse` log weights.

    The error is Frühwirth-Schnatter's (2004), which allows for autocorrelation; or Bennett's if that is larger, as it
    is when the two sets hardly overlap.
    """

    def shares(level: float) -> tuple[Floats, Floats]:
        return special.log_expit(forward - level), special.log_expit(level - reverse)

    def imbalance(level: float) -> float:
        return float(np.subtract(*map(special.logsumexp, shares(level))))

    if not np.isfinite(forward).any() or not np.isfinite(reverse).all():
        return Estimate(np.nan, np.inf)
    highest = max(forward.max(), reverse.max())
    level = optimize.brentq(imbalance, min(forward.max(), reverse.min()) - 40, highest + 40, xtol=1e-8)
    ahead, behind = map(np.exp, shares(level))
    effective = np.fmin(mixing(behind[None]).bulk[0], behind.size)
    relative = ahead.var() / ahead.mean() ** 2 / ahead.size + behind.var() / behind.mean() ** 2 / effective
    bennett = 1 / (np.sum(ahead * (1 - ahead)) + np.sum(behind * (1 - behind))) - 1 / ahead.size - 1 / behind.size
    return Estimate(level + np.log(reverse.size / forward.size), float(np.sqrt(np.fmax(relative, bennett))))
