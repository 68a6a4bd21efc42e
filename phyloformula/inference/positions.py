"""Posterior draws of the sampler's own coordinates, which a fit does not keep."""

from typing import NamedTuple

import numpy as np

from phyloformula.design.design import Design
from phyloformula.inference.chain import Tuning
from phyloformula.inference.pilot.run import run_pilot
from phyloformula.inference.sampling import _explore, _may_have_several_modes, _Run, prepare
from phyloformula.inference.settings import available_cores
from phyloformula.inference.target import Target
from phyloformula.ops import Floats

CHAINS = 4


class Positions(NamedTuple):
    target: Target
    draws: Floats  # (chains, draws, coordinates)
    statistics: dict[str, np.ndarray]


def sample_positions(design: Design, tuning: Tuning, seeds: np.random.SeedSequence) -> Positions:
    target, _, fitter = prepare(design, "auto")
    run = _Run(target, seeds, available_cores(), False)
    rng = np.random.default_rng(seeds.spawn(1)[0])
    whitening = _explore(run, fitter, run_pilot(target, fitter, rng, restarts=_may_have_several_modes(design)))
    draws = np.empty((CHAINS, tuning.draws // tuning.thin, len(target.guess)))
    return Positions(target, draws, run.chains("Sampling", whitening, tuning, draws, "position"))
