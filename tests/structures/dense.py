"""Gaussian models at fixed parameters, by dense algebra."""

import numpy as np
import pandas as pd
from scipy import stats

from phyloformula.fit import Fit
from phyloformula.inference.draws import Draws
from phyloformula.inference.effects import deferred_effects
from phyloformula.inference.settings import Settings
from phyloformula.priors.simulate import starting_values


def fit_at(model, count=400, **changed):
    """Return a fit whose parameters are the same in every draw, with its effects drawn given them. And those values."""
    design, settings = model.design, Settings(chains=1, iter=2 * count, seed=1)
    values = dict(starting_values(design.parameters, design.priors)) | {k: np.atleast_1d(v) for k, v in changed.items()}
    stored = {each.key: np.repeat(values[each.key][None], count, 0) for each in design.parameters if each.names}
    draws = Draws(1, count, stored, deferred_effects(design, stored, settings), settings=settings)
    return Fit(design, draws, model), values


def at_rows(matrix, labels):
    return matrix.loc[list(labels), list(labels)].to_numpy()


def same(labels):
    codes = pd.factorize(labels)[0]
    return 1.0 * (codes[:, None] == codes)


def given_others(residual, covariance):
    """Return each row's log density given the others."""
    precision = np.linalg.inv(covariance)
    own = np.diag(precision)
    return stats.norm.logpdf(precision @ residual / own, 0, own**-0.5)


def conditional(residual, covariance, is_known):
    """Return the mean and the variance of the other rows."""
    weights = np.linalg.solve(covariance[np.ix_(is_known, is_known)], covariance[np.ix_(is_known, ~is_known)]).T
    variance = np.diag(covariance)[~is_known] - (weights * covariance[np.ix_(~is_known, is_known)]).sum(axis=1)
    return weights @ residual[is_known], variance
