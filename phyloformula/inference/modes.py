"""Finds the modes of a posterior that hold its mass, and a place in each for a chain to start."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from phyloformula.design.design import Design
from phyloformula.formula.spec import MAIN
from phyloformula.inference.chain import Chain, ChainError, Tuning
from phyloformula.inference.pilot.centring import recentred
from phyloformula.inference.pilot.decoupling import decouple
from phyloformula.inference.pilot.linking import link_intercepts
from phyloformula.inference.pilot.other_modes import FAR, Start, Starts, Survey
from phyloformula.inference.pilot.relearning import relearned_whitening
from phyloformula.inference.pilot.run import climb_from_guess, final_whitening, refit_sites
from phyloformula.inference.pilot.search import Search
from phyloformula.inference.pilot.whitening import MOST_COUPLED, Mode, Whitening, whitening_from_draws
from phyloformula.inference.runs import Runner
from phyloformula.inference.target import Target
from phyloformula.inference.warped import Kept, Partition, WarpedTarget
from phyloformula.latent.planning import starting_state
from phyloformula.latent.site_fitting import SiteFitter
from phyloformula.ops import Floats, Indices

APPROACH = Tuning(warmup=150, draws=60, nuts={"maxdepth": 8})
EXPLORATION = Tuning(warmup=150, draws=200, nuts={"maxdepth": 8})
SCOUTING = Tuning(warmup=80, draws=30, nuts={"maxdepth": 6})
REHEARSAL = Tuning(warmup=70, draws=130, nuts={"maxdepth": 6})
WEIGHING = Tuning(warmup=100, draws=100, nuts={"maxdepth": 6})
MOST_MODES = 8  # each costs a gradient at every step
MOST_SCOUTS = 6
NEGLIGIBLE = 8.0  # how far a mode's log mass may lie below the best: it would have about one of 4,000 draws
HOPELESS = -1e15  # a log density at which round-off decides where a chain goes
NOTICEABLE = 0.02  # a share of the posterior


@dataclass(frozen=True)
class Modes:
    """What chains are run on.

    Attributes
    ----------
    starts
        A draw of `u` from each of several modes.
    least_shares
        For each mode, a share of the posterior that it probably exceeds.
    is_complete
        False if other modes hold a noticeable share, or may.
    """

    modes: tuple[Mode, ...]
    partition: Partition | None = None
    starts: tuple[Floats, ...] = ()
    least_shares: tuple[float, ...] = (1.0,)
    is_complete: bool = True

    def warped(self, kept: Kept) -> WarpedTarget:
        return WarpedTarget(self.modes, self.partition, kept)

    def chains(self, tuning: Tuning, store: Floats, kept: Kept) -> list[Chain]:
        """Chains start in the modes in turn, so that R-hat tells if they fail to pass between them."""
        starts = self.starts or [None]
        return [Chain(self.warped(kept), tuning, rows, starts[k % len(starts)]) for k, rows in enumerate(store)]

    def are_weighed_by(self, chosen: Indices) -> bool:
        """Tell whether draws from these modes give each about its due."""
        shares = np.bincount(chosen.ravel(), minlength=len(self.modes)) / chosen.size
        least = np.array(self.least_shares)
        return self.is_complete and not ((least > NOTICEABLE) & (3 * shares < least)).any()


class Ruggedness(NamedTuple):
    """How hard a model's form says that it should be searched."""

    scattered: int
    is_rugged: bool = False

    @classmethod
    def of(cls, design: Design) -> "Ruggedness":
        responses, state = design.responses, starting_state(design)
        if any(response.nonlinear.formulas or response.family.is_multimodal for response in responses):
            return cls(16, is_rugged=True)
        # Given its variances, such a likelihood is log-concave.
        is_concave = all(
            all(set(response.predictors) <= {MAIN} for response in likelihood.responses)
            if likelihood.normal_form(state) is not None
            else all(
                len(response.family.dpars) == 1 and response.family.link() != "cauchit"
                for response in likelihood.responses
            )
            for likelihood in design.likelihoods
        )
        return cls(0 if is_concave else 4)


@dataclass(frozen=True)
class ModeFinder:
    target: Target
    fitter: SiteFitter | None
    runner: Runner

    def find(self, ruggedness: Ruggedness) -> Modes:
        rng = self.runner.rng()
        with np.errstate(all="ignore"):
            home = climb_from_guess(self.target, self.fitter, rng)
            if self.target.has_latents:
                return self._weigh(self._scout(home, ruggedness, rng))
            if not len(self.target.non_latent):
                return Modes((Mode(self.target, final_whitening(home)),))
            link_intercepts(home)
            survey = Survey(home, self.fitter, rng, ruggedness.is_rugged)
            found = survey.search(ruggedness.scattered)
            modes = self._weigh([Mode(search.target, final_whitening(search)) for search in found[: 3 * MOST_MODES]])
        modes = replace(modes, is_complete=modes.is_complete and survey.is_complete)
        return self._rehearsed(modes) if self.target.is_curved else modes

    def _rehearsed(self, modes: Modes) -> Modes:
        """Learn the shape from short chains, which is cheaper than from a failed attempt."""
        chains = modes.chains(REHEARSAL, np.empty((4, REHEARSAL.draws, len(self.target.guess))), "u")
        with suppress(ChainError):
            self.runner.run("Exploring", chains)
            return self.reshaped(modes, np.concatenate([chain.heads for chain in chains]))
        return modes

    def find_again(self, modes: Modes, ends: Sequence[tuple[int, Floats]]) -> Modes:
        """After chains that stayed apart, learn the posterior afresh around the mode and `u` at which each ended.

        With no ends, as when no chain moved, begin again at the guess. Return `modes` itself if nothing is new.
        """
        found: list[Mode] = []
        with np.errstate(all="ignore"):
            for number, u in ends:
                self._add_if_new(found, modes.modes[number], u)
            if not ends:
                self._add_if_new(found, self._at_guess(), None)
            if not found:
                return modes
            left = [mode for k, mode in enumerate(modes.modes) if ends and all(k != number for number, _ in ends)]
            again = self._weigh(found + [mode for mode in left if _is_new(mode, found)])
        is_same = len(again.modes) == len(modes.modes) and not any(_is_new(mode, modes.modes) for mode in again.modes)
        if ends and is_same:
            return modes
        return replace(again, is_complete=again.is_complete and modes.is_complete)

    def reshaped(self, modes: Modes, heads: Floats) -> Modes:
        """Centre a lone mode's sites and its change of variables on an attempt's draws of the first coordinates."""
        if not heads.shape[1]:
            return modes
        (mode,), target = modes.modes, modes.modes[0].target
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            whitening = relearned_whitening(mode, heads)
            # New sites would change what the draws of a trailing field's noise mean.
            if self.fitter is not None and target.coupled == target.parameters:
                refit_sites(target := target.copy(), copy.copy(self.fitter), whitening)
            if all(np.isfinite(array).all() for array in whitening.arrays):
                return replace(modes, modes=(Mode(target, whitening),))
        return modes

    def _at_guess(self) -> Mode:
        search = Search(self.target.copy(), np.zeros(len(self.target.guess) - self.target.parameters))
        if self.fitter is not None:
            refit_sites(search.target, copy.copy(self.fitter), search.whitening)
        target, whitening = recentred(Mode(search.target, search.whitening))
        return Mode(target, replace(whitening, scale=whitening.scale / 20))

    def _short_chain(self, mode: Mode, tuning: Tuning, start: Floats | None = None) -> Mode:
        positions = np.empty((tuning.draws, len(self.target.guess)))
        self.runner.run("Exploring", [Chain(WarpedTarget([mode], kept="position"), tuning, positions, start)])
        return Mode(mode.target, whitening_from_draws(mode.target, positions))

    def _explore(self, mode: Mode, start: Floats | None = None) -> Mode:
        """Where the pilot cannot climb to the posterior, short chains find it: one for the sites, one for the shape."""
        target, whitening = recentred(self._short_chain(mode, APPROACH, start))
        if self.fitter is not None:
            target = target.copy()
            whitening = refit_sites(target, copy.copy(self.fitter), whitening)
        if target.coupled > max(MOST_COUPLED, target.parameters):
            search = Search(target, np.zeros(len(target.guess) - target.parameters))
            search.whitening = whitening
            decouple(search)
        return self._short_chain(Mode(target, whitening), EXPLORATION)

    def _add_if_new(self, found: list[Mode], mode: Mode, start: Floats | None) -> None:
        """Let a short chain go from `start`, and explore where it comes to unless that is known."""
        with suppress(ChainError, np.linalg.LinAlgError):
            reached = self._short_chain(mode, SCOUTING, start)
            if found and _is_new(reached, found):  # it may only have been slow to arrive
                reached = self._short_chain(reached, SCOUTING, np.zeros(len(self.target.guess)))
            if _is_new(reached, found):
                explored = self._explore(reached, np.zeros(len(self.target.guess)))
                found += [explored] * (_is_new(explored, found) and _has_width(explored))

    def _scout(self, search: Search, ruggedness: Ruggedness, rng: np.random.Generator) -> list[Mode]:
        """Search with short chains, since the joint modes of latent values and their scales mislead."""
        # Far from the posterior, a start as wide as the guess is uncertain could overflow.
        target, whitening = recentred(Mode(self.target, search.whitening))
        found = [self._explore(Mode(target, replace(whitening, scale=whitening.scale / 4)))]
        if not len(self.target.non_latent):
            return found
        search.target, whitening = found[0]
        search.whitening = Whitening(whitening.centre, whitening.deviations)
        starts = Starts(search, self.fitter)
        planned = starts.planned()[: MOST_SCOUTS if starts.has_conflict else 2]
        for start in planned + starts.scattered(MOST_SCOUTS * ruggedness.is_rugged, rng):
            with suppress(np.linalg.LinAlgError):
                adapted = self._adapted(search, start)
                if adapted.target.density(adapted.whitening.centre)[0] > HOPELESS:
                    self._add_if_new(found, adapted, np.zeros(len(self.target.guess)))
        return found

    def _adapted(self, home: Search, start: Start) -> Mode:
        """Return a start with the coordinates that it does not hold adapted to those that it does."""
        search = home.at(start.head)
        if start.held is not None:
            search.climb(start.held)
        if self.fitter is None:
            return Mode(search.target, search.whitening)
        target = search.target.copy()
        return Mode(target, refit_sites(target, copy.copy(self.fitter), search.whitening))

    def _weigh(self, modes: list[Mode], may_doubt: bool = True) -> Modes:
        """Keep the modes whose mass may matter. The chains weigh them exactly, so bounds on it will do."""
        if len(modes) == 1:
            return Modes((modes[0],))
        lower, upper, starts = self._bound_masses(modes)
        order = [k for k in np.argsort(-lower) if upper[k] > lower.max() - NEGLIGIBLE] or [0]
        doubtful = [k for k in order if lower[k] < lower.max() - NEGLIGIBLE]
        if may_doubt and doubtful:
            # Sites that suit a place poorly can make a peak of it, which vanishes once they are fitted again.
            found = [modes[k] for k in order if k not in doubtful]
            for k in doubtful[:MOST_SCOUTS]:
                self._add_if_new(found, modes[k], starts[k])
            return self._weigh(found, may_doubt=False)
        kept, least = order[:MOST_MODES], np.exp(lower - special.logsumexp(upper))
        if len(kept) == 1:
            return Modes((modes[kept[0]],))
        modes = [modes[k] for k in kept]
        partition = Partition.of(modes, ((lower + upper)[kept] / 2 - lower.max()).clip(-NEGLIGIBLE, 2))
        is_complete = special.softmax(lower)[order[MOST_MODES:]].sum() < NOTICEABLE / 2
        return Modes(tuple(modes), partition, tuple(starts[kept]), tuple(least[kept]), is_complete)

    def _bound_masses(self, modes: list[Mode]) -> tuple[Floats, Floats, Floats]:
        """Return a low and a high estimate of each mode's log mass, and a draw of `u` from it.

        Importance sampling from a standard normal tends to give too little. The mean log weight of draws from the
        mode itself gives too much, by their Kullback-Leibler divergence from the normal that they are compared with.
        """
        noise = self.runner.rng().standard_normal((WEIGHING.draws, len(self.target.guess)))
        rough = np.array([np.median(_log_weights(WarpedTarget([mode]), noise)[0]) for mode in modes])
        partition = Partition.of(modes, np.nan_to_num(rough - rough.max(), nan=0).clip(-NEGLIGIBLE))
        (lower, upper), starts = np.full((2, len(modes)), -np.inf), np.zeros((len(modes), noise.shape[1]))
        for k in range(len(modes)):
            part, draws = WarpedTarget(modes, partition, "u", only=k), np.empty(noise.shape)
            with suppress(ChainError):
                self.runner.run("Exploring", [Chain(part, WEIGHING, draws, starts[k])])
                log_weights, log_shares = _log_weights(part, draws)
                # Draws that have left for another mode show this one to be a mere shoulder of it.
                if np.median(log_shares) > np.log(0.1):
                    lower[k] = special.logsumexp(_log_weights(part, noise)[0]) - np.log(len(noise))
                    upper[k] = max(log_weights.mean() - np.fmax(_gain_of_fitted_normal(draws), 0), lower[k])
                    starts[k] = draws[-1]
        return lower, upper, starts


def _gain_of_fitted_normal(draws: Floats) -> float:
    """Return how much better than the standard normal one that is fitted to the even draws predicts the odd ones."""
    mean, deviations, others = draws[::2].mean(axis=0), draws[::2].std(axis=0), draws[1::2]
    return float((others**2 - ((others - mean) / deviations) ** 2 - 2 * np.log(deviations)).sum(axis=1).mean() / 2)


def _log_weights(target: WarpedTarget, points: Floats) -> tuple[Floats, Floats]:
    """Return the log ratios of the target to a standard normal, up to a constant, and the log responsibilities."""
    densities, log_shares = np.array([(target.density(u)[0], target.log_share[0]) for u in points]).T
    return np.where(np.isfinite(densities), densities + (points**2).sum(axis=1) / 2, -np.inf), log_shares


def _is_new(mode: Mode, found: Sequence[Mode]) -> bool:
    """Tell whether a mode lies far from each of the others in some parameter, by the widths of both."""
    own, one = mode.target.non_latent, mode.whitening
    return all(
        (np.abs(one.centre - other.centre) > FAR / 2 * (one.deviations + other.deviations))[own].any()
        for _, other in found
    )


def _has_width(mode: Mode) -> bool:
    """A chain that froze has found nothing."""
    return bool((mode.whitening.deviations > 1e-13 * np.abs(mode.whitening.centre)).all())
