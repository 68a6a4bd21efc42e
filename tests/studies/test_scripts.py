"""The scripts in examples/studies give the published values."""

import runpy
import sys

import numpy as np
import pandas as pd
import pytest

from tests.support import ROOT, outside_data

pytestmark = pytest.mark.long


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run_script(name, folder=None):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, str(outside_data("studies", folder or name))])
        variables = runpy.run_path(str(ROOT / "examples" / "studies" / f"{name}.py"))
        assert (tmp_path / f"{name}.png").exists()
        return variables

    return run_script


def assert_published(fit, published, sds=0.3):
    """Each mean is within this many published sds, besides its rounding, and each sd within a quarter."""
    assert fit.diagnose()["ok"].drop("Tree depth").all()
    summary = fit.summary()
    for name, (mean, sd) in published.items():
        assert summary.loc[name, "Estimate"] == pytest.approx(mean, abs=sds * sd + 0.005), name
        assert summary.loc[name, "Est.Error"] == pytest.approx(sd, abs=0.25 * sd + 0.005), name


def test_parrot_ranges(run):
    published = {
        "sd_Phylo__Intercept": (3.11, 0.40),
        "sd_Phylo__sigma_Intercept": (0.78, 0.15),
        "cor_Phylo__Intercept__sigma_Intercept": (-0.94, 0.05),
    }
    assert_published(run("parrot_ranges", "parrots")["fit"], published)


def test_parrot_beaks(run):
    published = {
        "sd_Phylo__cbeakwidth_Intercept": (0.23, 0.02),
        "sd_Phylo__sigma_cbeakwidth_Intercept": (0.76, 0.16),
        "sd_Phylo__cbeakdepth_Intercept": (0.27, 0.02),
        "sd_Phylo__sigma_cbeakdepth_Intercept": (0.94, 0.17),
        "cor_Phylo__cbeakwidth_Intercept__cbeakdepth_Intercept": (0.89, 0.03),
        "rescor__cbeakwidth__cbeakdepth": (0.74, 0.05),
    }
    assert_published(run("parrot_beaks", "parrots")["fit"], published)


def test_thrushes(run):
    published = {
        "sd_species__muInsessorial_Intercept": (6.14, 3.83),
        "sd_species__muTerrestrial_Intercept": (6.90, 4.68),
        "cor_species__muInsessorial_Intercept__muTerrestrial_Intercept": (-0.15, 0.40),
    }
    summary = run("thrushes")["fit"].summary()
    # The sds' tails are so long that their own sds are hardly known.
    for name, (mean, sd) in published.items():
        assert summary.loc[name, "Estimate"] == pytest.approx(mean, abs=0.3 * sd)


def test_authority(run):
    """The published values were read from figures."""
    signal = run("authority")["signal"]
    shares = signal.loc[["language_A__political", "language_A__religious"], "Estimate"]
    np.testing.assert_allclose(shares, [0.58, 0.55], atol=0.06)
    np.testing.assert_allclose(signal.filter(like="cor_", axis=0).iloc[0, 2:], [0.25, 0.99], atol=0.1)


def test_gryphons(run):
    found = run("gryphons")
    assert found["heritability"].loc["animal", "Estimate"] == pytest.approx(0.47, abs=0.02)
    variances = found["simple"].var_corr(summary=False) ** 2
    np.testing.assert_allclose(variances.median(), [3.40, 3.83], rtol=0.04)  # ASReml
    genetic = found["covariances"].loc["animal", "cov"]
    # MCMCglmm's, under its own priors.
    assert (abs(genetic["Estimate"] - [3.27, 2.16, 11.2]) < 0.5 * genetic["Est.Error"]).all()


def test_fleas(run):
    """MCMCglmm's model adds a residual variance of 1, so only the published intervals are asked for."""
    shares = run("fleas")["shares"]["Estimate"]
    assert 0.28 < shares["host:flea_H_P"] < 0.44
    assert 0.06 < shares["host:flea_H"] < 0.19
    assert 0.06 < shares["region"] < 0.13


def test_mammals(run):
    correlations = run("mammals")["correlations"]["Estimate"]
    found = {frozenset(name.removesuffix("_Intercept") for name in pair): value for pair, value in correlations.items()}
    published = pd.read_csv(outside_data("studies", "mammals", "published_correlations.csv"))
    gaps = [found[frozenset([one, other])] - value for one, other, value in published.itertuples(index=False)]
    # BEAST's priors were Wishart.
    assert np.mean(np.abs(gaps)) < 0.05


def test_grambank(run):
    """INLA's range was fixed, and ours is estimated."""
    slope = run("grambank")["fit"].fixef().loc["speakers"]
    np.testing.assert_allclose(slope[["Estimate", "Q2.5", "Q97.5"]], [0.08, 0.03, 0.14], atol=0.03)


def test_eyespots(run):
    """The reference is metafor's REML, which puts the variances of controls and cohorts at 0."""
    found = run("eyespots")
    assert_published(found["fit"], {"b_Intercept": (0.198, 0.058)})
    assert found["fit"].summary().loc["sigma", "Estimate"] == pytest.approx(0.48, abs=0.03)
    assert found["heterogeneity"].loc["total", "Estimate"] == pytest.approx(0.965, abs=0.005)
    np.testing.assert_allclose(found["interval"].iloc[0][["Q2.5", "Q97.5"]], [-0.85, 1.24], atol=0.08)


def test_rhinogrades(run):
    found = run("rhinogrades", "rhino")
    assert found["ranking"].index[0] == "eight"
    assert set(found["ranking"].index[-3:]) == {"one", "two", "three"}
    published = {("BM", "LS"): 0.497, ("BM", "NL"): 0.461, ("RS", "NL"): 0.528, ("NL", "DD"): 0.629}
    direct = found["paths"].xs("direct", level="effect")["Estimate"]
    np.testing.assert_allclose(direct[list(published)], list(published.values()), atol=0.015)


def test_lip_cancer(run):
    """The values are from Joseph's CARstan, whose priors differ."""
    fit = run("lip_cancer", "lips")["fit"]
    assert_published(fit, {"b_scaleoutdoor": (0.27, 0.09), "car": (0.93, 0.06)})
    assert fit.draws()["sdcar"].median() == pytest.approx(1.57**-0.5, abs=0.05)
