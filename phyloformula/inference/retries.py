"""Decides whether to sample again: with shorter steps after divergences, and longer chains after poor mixing.

An `adapt_delta` that the user chose is kept, and a run that is meant to be short is not lengthened.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from phyloformula.inference.chain import INTEGRATOR, Tuning
from phyloformula.inference.mixing import Mixing, frozen_chains, mixing
from phyloformula.inference.settings import CONTROL, Settings
from phyloformula.ops import Floats

ADAPT_DELTAS = (0.8, 0.95, 0.99, 0.999)  # for the first attempt and for each retry after divergences
MOST_ITERATIONS = 12_000  # to which a chain is lengthened after poor mixing
MOST_CHECKED = 200  # numbers whose mixing is looked at
WARMUP = 200  # enough once the pilot has whitened the posterior
MANY = 10  # divergences
STUCK_FOR, STUCK_BELOW = 10, 0.25  # transitions, and their mean rate of acceptance
APART = 1.1  # an R-hat at which chains may be in different modes
MOST_STRETCH_APART = 4  # more draws seldom cure that, so few are spent on it


@dataclass(frozen=True)
class Outcome:
    """How an attempt's chains behaved. Nothing here depends on where its estimates lie."""

    statistics: dict[str, np.ndarray]  # before thinning
    draws: Floats  # (chains, draws, numbers)
    thin: int
    lacks_modes: bool = False

    @property
    def _checked(self) -> Floats:
        spaced = np.linspace(0, self.draws.shape[2] - 1, min(self.draws.shape[2], MOST_CHECKED)).astype(int)
        return np.moveaxis(self.draws[:, :, spaced], -1, 0)

    @property
    def divergences(self) -> int:
        return int(self.statistics["diverging"].sum())

    @cached_property
    def frozen(self) -> np.ndarray:
        return frozen_chains(np.concatenate([self._checked, self.statistics["logp"][None, :, :: self.thin]]))

    @cached_property
    def _mixing(self) -> Mixing:
        return mixing(self._checked)

    @property
    def rhat(self) -> float:
        return float(np.fmax.reduce(self._mixing.rhat, initial=1))

    @property
    def size(self) -> float:
        """The least effective size of a chain."""
        return float(np.fmin.reduce(np.fmin(self._mixing.bulk, self._mixing.tail), initial=np.inf)) / len(self.draws)

    @property
    def has_stuck(self) -> bool:
        """Whether a chain rejected nearly every step for a while, as it does where its steps are too long."""
        accepted = self.statistics["mean_tree_accept"]
        windows = sliding_window_view(accepted, min(STUCK_FOR, accepted.shape[1]), axis=1)
        return bool(windows.mean(axis=2).min() < STUCK_BELOW)

    @property
    def is_lost(self) -> bool:
        """Whether the draws are too poor to learn the posterior's shape from."""
        return bool(self.frozen.any()) or self.rhat > 1.5 or self.size < 2

    @property
    def shortfall(self) -> float:
        """How many times its limit the worst diagnostic is. One divergence in 400 transitions counts as 2."""
        if self.frozen.any():
            return math.inf
        rate = self.statistics["diverging"].mean()
        return max((self.rhat - 1) / 0.01, 100 / self.size, 1 + 400 * rate, 100.0 * self.lacks_modes)


@dataclass(frozen=True)
class Plan:
    """How one attempt is to be run."""

    settings: Settings
    number: int = 1
    shortenings: int = 0
    longest_step: float | None = None
    stretch: int = 1  # how many times longer than asked its chains are

    @property
    def tuning(self) -> Tuning:
        settings = self.settings
        nuts = {"target_accept": ADAPT_DELTAS[self.shortenings]}
        nuts |= {CONTROL[name]: value for name, value in settings.control.items()}
        nuts |= {"max_step_size": self.longest_step} if self.longest_step else {}
        warmup = settings.warmup or min(settings.iter // 2, WARMUP * self.number)
        return Tuning(warmup, settings.draws * self.stretch, settings.thin * self.stretch, nuts)

    @property
    def is_last(self) -> bool:
        return self.number == len(ADAPT_DELTAS)

    @property
    def _most_stretch(self) -> int:
        return MOST_ITERATIONS // self.settings.draws if self.settings.kept >= Settings().kept else 1

    def calls_for_search(self, outcome: Outcome) -> bool:
        """Tell whether the pilot seems to have misjudged where the posterior lies."""
        return not self.is_last and (bool(outcome.frozen.any()) or (self._most_stretch > 1 and outcome.rhat > APART))

    def repeated(self) -> "Plan":
        return replace(self, number=self.number + 1)

    def following(self, outcome: Outcome) -> "Plan | None":
        """Return the next attempt, if this one's outcome calls for one."""
        if self.is_last:
            return None
        divergences, most = outcome.divergences, self._most_stretch
        may_shorten, is_first = "adapt_delta" not in self.settings.control, self.number == 1
        # At first, many divergences are enough to explain slow mixing, and so are a few where a chain stuck.
        is_explained = may_shorten and is_first and divergences >= (1 if outcome.has_stuck else MANY)
        longer = _lengthening(outcome) if self.stretch < most and not is_explained else 1
        plan, step = self, float(np.median(outcome.statistics["step_size"]))
        if may_shorten and divergences:
            # Warm-up rarely visits the place that diverged, so a higher target alone may not shorten the step.
            is_rare = divergences < MANY * self.stretch and is_first
            shorter = step / (1.7 if is_rare else 2.5)
            plan = replace(self, shortenings=min(self.shortenings + 1, len(ADAPT_DELTAS) - 1), longest_step=shorter)
        elif may_shorten and is_first and longer > 1 and outcome.has_stuck:
            # A chain has stuck in a tail, which shorter steps cure sooner than more of them.
            plan, longer = replace(self, shortenings=1), max(2, longer // 3)
        if longer > 1:
            # Steps that were held short must not grow again.
            longest_step = plan.longest_step or min(step, INTEGRATOR["max_step_size"])
            plan = replace(plan, stretch=min(most, self.stretch * longer), longest_step=longest_step)
        return None if plan == self else replace(plan, number=self.number + 1)


def _lengthening(outcome: Outcome) -> int:
    """Return how many times longer the chains should be: enough that R-hat will hardly pass its limit by chance."""
    if outcome.rhat <= 1.01 and outcome.size >= 100:
        return 1
    longer = max(2, math.ceil(250 / outcome.size))
    return min(longer, MOST_STRETCH_APART) if outcome.rhat > 1.5 else longer
