"""A covariance that the package does not know needs only a class and an entry in the registry."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula import ops
from phyloformula.covariance.base import Covariance
from phyloformula.covariance.choose import STRUCTURES
from phyloformula.priors.parameter import Parameter

YEARS = np.arange(12)


@dataclass(frozen=True, eq=False)
class Fading(Covariance):
    """Levels are years, and their correlation halves in each `halflife`."""

    halflife: Parameter

    @property
    def parameters(self):
        return (self.halflife,)

    def dense(self, values):
        years = np.array(self.levels, dtype=float)
        return ops.exp(-np.log(2) * np.abs(years[:, None] - years) / values[self.halflife.key][..., None])


def fading(node, grouping):
    return Fading(grouping.levels, grouping.parameter("halflife", "lognormal(1, 0.5)", 0, np.inf, 3.0))


def test_it_is_fitted_predicted_validated_and_saved(monkeypatch, tmp_path):
    monkeypatch.setitem(STRUCTURES, "fading", fading)
    data = pd.DataFrame({"year": YEARS, "y": np.sin(YEARS / 3) + np.random.default_rng(0).normal(0, 0.2, 12)})
    priors = [pf.prior("constant(1)", "sd"), pf.prior("constant(0.3)", "sigma")]
    fit = pf.brm("y ~ 0 + (1|gr(year, cov=fading()))", data, prior=priors, seed=1)

    grid = np.linspace(0.2, 30, 300)
    covariances = 0.5 ** (np.abs(YEARS[:, None] - YEARS) / grid[:, None, None]) + 0.09 * np.eye(12)
    weights = stats.lognorm(0.5, scale=np.e).pdf(grid) * [
        stats.multivariate_normal(cov=each).pdf(data.y) for each in covariances
    ]
    assert fit.summary().loc["halflife_year", "Estimate"] == pytest.approx(np.average(grid, weights=weights), rel=0.05)
    means = (0.5 ** ((12 - YEARS) / grid[:, None]) * np.linalg.solve(covariances, data.y.to_numpy())).sum(axis=1)
    next_year = fit.fitted(pd.DataFrame({"year": [12]}), allow_new_levels=True, seed=1)["Estimate"].item()
    assert next_year == pytest.approx(np.average(means, weights=weights), abs=0.05)
    assert np.isfinite(fit.loo().elpd)
    fit.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(pf.load(tmp_path / "fit").summary(), fit.summary())
