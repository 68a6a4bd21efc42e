"""Fits that several test files share, and fits made from chosen draws."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

import phyloformula as pf
from phyloformula.inference.draws import Draws
from phyloformula.priors.simulate import draw_prior
from tests.support import conformance_model

PHYLO = "(1|gr(phylo, cov = A))"
PROPER = pf.prior("normal(0, 1)", "b")


@cache
def slopes_fit():
    """Its tree is integrated out, its sites are sampled, and some rows are dropped."""
    model = conformance_model("ym ~ x * z + (1 + x|gr(phylo, cov = A)) + (1|site)", prior=PROPER)
    return model.fit(seed=1, sample_prior=True, control={"adapt_delta": 0.95})


@cache
def birds_fit():
    """Albert's regression, whose posterior is known exactly."""
    birds = pf.datasets.load("birdextinct").set_index("species")
    priors = [pf.prior("", "Intercept"), pf.prior("jeffreys()", "sigma")]
    return pf.brm("log(time) ~ nesting + size + status", birds, prior=priors, seed=1, iter=6000)


def with_draws(model, count=6, chains=1, **values):
    """Return a fit whose draws come from the model's prior, except for the arrays given by key."""
    design, rng = model.design, np.random.default_rng(0)
    stored = draw_prior(design.parameters, design.priors, count, rng)
    stored |= {key: np.broadcast_to(value, stored[key].shape) for key, value in values.items()}
    for block in design.blocks:
        noise = rng.standard_normal((count, *block.step_shape(stored)))
        stored[block.key] = block.effects_from_steps(stored, noise)
    return pf.Fit(design, Draws(chains, count, stored), model)


def changed(fit, **fields):
    return replace(fit, sampled=replace(fit.sampled, **fields))


def tips_table(tips="abcdef", repeats=(1, 2, 3, 1, 4, 2)):
    rng, sp = np.random.default_rng(1), np.repeat(list(tips), repeats)
    numbers = {name: rng.normal(1, 1, len(sp)) for name in ("x", "y", "y2")}
    return pd.DataFrame({"sp": sp, "g": np.resize(["u", "v", "w"], len(sp)), **numbers})
