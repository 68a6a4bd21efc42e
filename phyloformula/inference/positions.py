"""Posterior draws of the sampler's own coordinates, which a fit does not keep."""

from typing import NamedTuple

import numpy as np

from phyloformula.design.design import Design
from phyloformula.inference.attempts import sample_target
from phyloformula.inference.chain import Tuning
from phyloformula.inference.metropolis import metropolis_chains
from phyloformula.inference.modes import ModeFinder, Ruggedness
from phyloformula.inference.retries import Outcome
from phyloformula.inference.runs import Runner
from phyloformula.inference.sampling import prepare
from phyloformula.inference.settings import Settings, available_cores
from phyloformula.inference.warped import WarpedTarget
from phyloformula.ops import Floats

CHAINS = 4
MOST_RHAT, MOST_DIVERGENT = 1.035, 0.005  # short chains pass 1.01 by chance
MOST_CHECKED = 30


class Positions(NamedTuple):
    """Draws from a density that is near a standard normal, and has the integral of the whole posterior's."""

    density: WarpedTarget
    draws: Floats  # (chains, draws, coordinates)
    statistics: dict[str, np.ndarray]


def sample_positions(design: Design, tuning: Tuning, seeds: np.random.SeedSequence) -> Positions:
    """Run chains with this tuning. If they mix poorly, longer ones are run and retried as those of a fit are."""
    target, _, fitter = prepare(design, "auto")
    finder = ModeFinder(target, fitter, Runner(seeds, available_cores(), False))
    modes = finder.find(Ruggedness.of(design))
    draws = np.empty((CHAINS, tuning.draws // tuning.thin, len(target.guess)))
    chains = metropolis_chains(modes, finder.runner, tuning, draws, "u") or modes.chains(tuning, draws, "u")
    statistics = finder.runner.run("Sampling", chains)
    outcome = Outcome(statistics, draws[:, :, : min(target.parameters, MOST_CHECKED)], tuning.thin)
    if outcome.rhat > MOST_RHAT or outcome.frozen.any() or statistics["diverging"].mean() > MOST_DIVERGENT:
        settings = Settings(CHAINS, iter=max(Settings().iter, 2 * draws.shape[1]))
        draws, statistics, modes, _ = sample_target(design, finder, settings, "u")
    return Positions(modes.warped("u"), draws, statistics)
