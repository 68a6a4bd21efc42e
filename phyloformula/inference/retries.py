"""Decides whether to sample again: with shorter steps after divergences, and longer chains after poor mixing.

A step size that the user chose is left alone, and so is a run that is meant to be short.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from phyloformula.inference.chain import Tuning
from phyloformula.inference.mixing import mixing
from phyloformula.inference.settings import CONTROL, Settings
from phyloformula.ops import Floats

ADAPT_DELTAS = (0.8, 0.95, 0.99, 0.999)  # for the first attempt and for each retry after divergences
MOST_ITERATIONS = 12_000  # to which a chain is lengthened after poor mixing
MOST_CHECKED = 200  # numbers whose mixing is looked at
WARMUP = 200  # enough once the pilot has whitened the posterior
MANY = 10  # divergences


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

    def following(self, statistics: Mapping[str, np.ndarray], draws: Floats) -> "Plan | None":
        """Return the next attempt, if this one's draws, of shape (chains, draws, numbers), call for one."""
        if self.number == len(ADAPT_DELTAS):
            return None
        divergences = int(statistics["diverging"].sum())
        may_shorten, is_first = "adapt_delta" not in self.settings.control, self.number == 1
        most = MOST_ITERATIONS // self.settings.draws if self.settings.kept >= Settings().kept else 1
        # At first, many divergences are enough to explain slow mixing.
        is_explained = may_shorten and is_first and divergences >= MANY
        longer = _lengthening(draws) if self.stretch < most and not is_explained else 1
        plan = self
        if may_shorten and divergences:
            # Warm-up rarely visits the place that diverged, so a higher target alone may not shorten the step.
            is_rare = divergences < MANY * self.stretch and not self.shortenings
            step = float(np.median(statistics["step_size"])) / (1.7 if is_rare else 2.5)
            plan = replace(self, shortenings=self.shortenings + 1, longest_step=step)
        elif may_shorten and is_first and longer > 1:
            # Most often a chain has stuck in a tail, which shorter steps cure sooner than more of them.
            plan, longer = replace(self, shortenings=1), max(2, longer // 3)
        if longer > 1:
            plan = replace(plan, stretch=min(most, self.stretch * longer))
        return None if plan == self else replace(plan, number=self.number + 1)


def _lengthening(draws: Floats) -> int:
    """Return how many times longer the chains should be: enough that R-hat will hardly pass its limit by chance."""
    found = mixing(np.moveaxis(draws[:, :, :MOST_CHECKED], -1, 0))
    sizes = np.fmin(found.bulk, found.tail) / len(draws)
    # Chains that are far apart are in different modes or have no posterior, which more draws do not cure.
    if not ((found.rhat > 1.01) | (sizes < 100)).any() or (found.rhat > 1.5).any():
        return 1
    return max(2, math.ceil(250 / np.nanmin(sizes)))
