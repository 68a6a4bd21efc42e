"""Posterior draws of the sampler's own coordinates, which a fit does not keep."""

from typing import NamedTuple

import numpy as np

from phyloformula.design.design import Design
from phyloformula.inference.chain import Tuning
from phyloformula.inference.modes import ModeFinder, Ruggedness
from phyloformula.inference.runs import Runner
from phyloformula.inference.sampling import prepare
from phyloformula.inference.settings import available_cores
from phyloformula.inference.warped import WarpedTarget
from phyloformula.ops import Floats

CHAINS = 4


class Positions(NamedTuple):
    """Draws from a density that is near a standard normal, and has the integral of the whole posterior's."""

    density: WarpedTarget
    draws: Floats  # (chains, draws, coordinates)
    statistics: dict[str, np.ndarray]


def sample_positions(design: Design, tuning: Tuning, seeds: np.random.SeedSequence) -> Positions:
    target, _, fitter = prepare(design, "auto")
    runner = Runner(seeds, available_cores(), False)
    modes = ModeFinder(target, fitter, runner).find(Ruggedness.of(design))
    draws = np.empty((CHAINS, tuning.draws // tuning.thin, len(target.guess)))
    return Positions(modes.warped("u"), draws, runner.run("Sampling", modes.chains(tuning, draws, "u")))
