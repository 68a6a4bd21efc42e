"""Fits made from chosen draws, so that predictions can be checked without sampling."""

import numpy as np
import pandas as pd

from phyloformula.fit import assemble
from phyloformula.posterior.effects import effect_names


def repeated_draw(model, values, count, seed=0):
    """Return a fit whose draws all have these parameters and one set of effects drawn from their prior."""
    rng = np.random.default_rng(seed)
    stored = {
        each.key: each.from_columns(np.array([[values[name] for name in each.names]], dtype=float))
        for each in model.design.parameters
        if each.names and each.names[0] in values
    }
    values = dict(values)
    for block in model.design.blocks:
        effects = block.effects_from(stored, rng.standard_normal((1, len(block.levels), len(block.columns))))
        values |= dict(zip(effect_names(block), effects.ravel(), strict=True))
    return model.from_draws(pd.DataFrame([values] * count)), values


def pooled(model, values, count):
    """Return a fit with `repeated_draw` for each of the model's parts."""
    return assemble(model, [repeated_draw(part, values, count)[0].sampled for part in model.parts], None)


def flat(draws):
    """Join the chains of a DataArray."""
    return draws.to_numpy().reshape(-1, *draws.shape[2:])


def assert_normal(draws, mean, covariance):
    """Check the mean and covariance of independent draws, within five standard errors."""
    sd = np.sqrt(np.diag(covariance).clip(0))
    assert (np.abs(draws.mean(axis=0) - mean) <= 5 * sd / np.sqrt(len(draws)) + 1e-6).all()
    error = 5 * np.sqrt(2 / len(draws)) * np.outer(sd, sd) + 1e-9
    assert (np.abs(np.cov(draws.T) - covariance) <= error).all()
