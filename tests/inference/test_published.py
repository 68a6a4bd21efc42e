"""Posteriors that others have published, or that are known exactly."""

import json

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from tests.support import assert_same_posterior, outside_data

EXACT_QUANTILES = {
    "b_Intercept": (0.0848, 0.4309, 0.7770),
    "b_nesting": (0.2035, 0.2650, 0.3265),
    "b_size": (-0.9308, -0.6522, -0.3736),
    "b_status": (0.1989, 0.5042, 0.8094),
    "sigma": (0.5670, 0.6562, 0.7714),
}


@pytest.mark.parametrize("method", ["auto", "cholesky"])
def test_bird_extinction_has_its_exact_posterior(method):
    priors = [pf.prior("", "Intercept"), pf.prior("jeffreys()", "sigma")]
    model = pf.Model("logtime ~ nesting + size + status", pf.datasets.load("birdextinct"), prior=priors)
    draws = model.fit(iter=40_000, warmup=500, seed=1, method=method).draws()
    for name, quantiles in EXACT_QUANTILES.items():
        np.testing.assert_allclose(draws[name].quantile([0.05, 0.5, 0.95]), quantiles, atol=0.04 * draws[name].std())


@pytest.mark.parametrize("as_matrix", [False, True])
def test_phoible(as_matrix):
    folder = outside_data("phoible_africa")
    data = pd.read_csv(folder / "languages.csv").rename(columns={"Glottocode": "phylo"})
    covariance = pf.vcv(pf.read_tree(folder / "tree.nwk"), corr=True)
    fit = pf.brm(
        "p ~ 1 + (1|gr(phylo, cov=A))",
        data,
        family="bernoulli",
        data2={"A": covariance.to_pandas() if as_matrix else covariance},
        prior=[pf.prior("normal(0, 2)", "Intercept"), pf.prior("exponential(4)", "sd")],
        seed=1,
    )
    assert fit.design.blocks[0].covariance.process({}).basis is None
    assert_same_posterior(fit.summary(), {"b_Intercept": (2.10, 0.47, 2000), "sd_phylo__Intercept": (2.37, 0.47, 1000)})


VIGNETTE = ["model_simple", "model_repeat1", "model_repeat2", "model_fisher", "model_pois", "model_normal"]


@pytest.mark.parametrize("name", VIGNETTE)
def test_brms_vignette(name):
    folder = outside_data("brms_vignette")
    case = json.loads((folder / "published_summaries.json").read_text())[name]
    data = pd.read_csv(folder / case["data"], sep=r"\s+").assign(obs=lambda d: range(len(d)))
    if "species" in data:
        data["spec_mean_cf"] = data.groupby("phylo")["cofactor"].transform("mean")
        data["within_spec_cf"] = data["cofactor"] - data["spec_mean_cf"]
    given = case["priors"] if isinstance(case["priors"], dict) else {}
    priors = [pf.prior(dist, class_) for class_, dist in given.items()]
    covariance = pf.vcv(pf.read_tree(folder / "phylo.nex"))
    summary = pf.brm(case["formula"], data, case["family"], priors, {"A": covariance}, seed=1).summary()
    assert summary["Rhat"].max() < 1.01
    for parameter, published in case["parameters"].items():
        row = summary.loc[parameter]
        # The published figures have two decimals.
        error = 0.005 + 4 * row["Est.Error"] * np.sqrt(1 / published["ess_bulk"] + 1 / row["Bulk_ESS"])
        assert row["Estimate"] == pytest.approx(published["mean"], abs=error)
        assert row["Est.Error"] == pytest.approx(published["sd"], abs=error)
