"""Simulation-based calibration (Talts et al. 2018): the truth's rank among the draws must be uniform.

Parameters and data are simulated here with dense algebra, by none of the code under test.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import phyloformula as pf
from benchmarks.simulate import coalesce, newick

REPLICATES, TIPS, BINS = 300, 25, 10
PRIORS = [pf.prior("normal(0, 1)", class_) for class_ in ("b", "Intercept", "sd")]
PHYLO = "gr(sp, cov=A)"
MODELS = {
    "integrated": ("gaussian", f"y ~ x + (1|{PHYLO})"),
    "integrated, slopes and a crossed group": ("gaussian", f"y ~ x + (1 + x|{PHYLO}) + (1|site)"),
    "transported, binary": ("bernoulli", f"y ~ x + (1|{PHYLO})"),
    "transported, counts with slopes and a crossed group": ("poisson", f"y ~ x + (1 + x|{PHYLO}) + (1|site)"),
}


def simulate(family, formula, covariance, rng):
    tip = np.concatenate([np.arange(TIPS), rng.integers(TIPS, size=15)])
    site, x = np.arange(len(tip)) % 5, rng.normal(0, 0.5, len(tip))
    x -= x.mean()
    intercept, slope = rng.normal(size=2)
    sd, sd_slope, sd_site, sigma = np.abs(rng.normal(size=4))
    first, second = rng.normal(size=(2, TIPS)) @ np.linalg.cholesky(covariance.to_numpy()).T
    truth = {"b_Intercept": intercept, "b_x": slope, "sd_sp__Intercept": sd, "r_sp[t0,Intercept]": sd * first[0]}
    linear = intercept + slope * x + sd * first[tip]
    if "site" in formula:
        cor = rng.uniform(-1, 1)
        slopes = sd_slope * (cor * first + np.sqrt(1 - cor**2) * second)
        linear += slopes[tip] * x + rng.normal(0, sd_site, 5)[site]
        truth |= {"sd_sp__x": sd_slope, "cor_sp__Intercept__x": cor, "sd_site__Intercept": sd_site}
        truth["r_sp[t0,x]"] = slopes[0]
    if family == "gaussian":
        y, truth["sigma"] = rng.normal(linear, sigma), sigma
    else:
        y = rng.binomial(1, expit(linear)) if family == "bernoulli" else rng.poisson(np.exp(linear))
    return pd.DataFrame({"sp": covariance.index[tip], "site": site, "x": x, "y": y}), truth


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
@pytest.mark.parametrize("name", MODELS)
def test_ranks_are_uniform(name):
    family, formula = MODELS[name]
    rng, labels = np.random.default_rng(0), [f"t{tip}" for tip in range(TIPS)]
    parent, length = coalesce(TIPS, rng)
    tree = pf.vcv(pf.read_tree(newick(parent, length * rng.uniform(0.3, 2, len(length)), labels)), corr=True)
    priors = PRIORS + [pf.prior("normal(0, 1)", "sigma")] * (family == "gaussian")
    ranks = []
    for seed in range(REPLICATES):
        data, truth = simulate(family, formula, tree.to_pandas().loc[labels, labels], rng)
        fit = pf.brm(formula, data, family, priors, {"A": tree}, chains=1, iter=1290, warmup=300, thin=10, seed=seed)
        ranks.append((fit.draws()[list(truth)] < pd.Series(truth)).sum())
    for parameter, column in pd.DataFrame(ranks).items():
        counts = np.bincount(column // (100 // BINS), minlength=BINS)
        assert stats.chisquare(counts).pvalue > 0.001, f"{parameter}: {counts}"
