"""Draws the missing values that were integrated out, from their exact distribution given each draw."""

from dataclasses import replace

import numpy as np

from phyloformula.design.design import Design
from phyloformula.design.gaps import draw_gaps, integrated_gaps, integrating_gaps
from phyloformula.inference.draws import Deferred, Draws
from phyloformula.inference.effects import deferred_effects
from phyloformula.inference.settings import Settings
from phyloformula.ops import Floats


def sampled_design(design: Design, settings: Settings) -> Design:
    """Return the design without the missing values that these settings leave to be drawn afterwards."""
    return integrating_gaps(design, in_predictors=settings.method != "cholesky" and settings.sample_prior != "only")


def deferred_again(design: Design, stored: dict[str, Floats], settings: Settings) -> Deferred | None:
    """Return the deferred effects of a fit as they were when its missing values were drawn from them."""
    sampled = sampled_design(design, settings)
    gaps = {imputation.key for imputation in integrated_gaps(sampled)}
    return deferred_effects(sampled, {key: array for key, array in stored.items() if key not in gaps}, settings)


def with_gaps_drawn(design: Design, draws: Draws, settings: Settings) -> Draws:
    """`design` is the one that was sampled."""
    found = {imputation.key: np.empty((draws.count, len(imputation.rows))) for imputation in integrated_gaps(design)}
    if not found:
        return draws
    rng, numbers = np.random.default_rng([settings.seed or 0, 2]), np.arange(draws.count)
    for where, values in draws.chunks(numbers, len(design.frame) * len(design.responses)):
        for key, drawn in draw_gaps(design, values, len(numbers[where]), rng, settings.sample_prior != "only").items():
            found[key][where] = drawn
    return replace(draws, stored=draws.stored | found)
