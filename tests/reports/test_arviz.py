import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from phyloformula.posterior.posterior import by_chain
from tests.prediction.helpers import assert_normal
from tests.reports.fits import birds_fit, slopes_fit, with_draws
from tests.support import conformance_model


def test_summary_agrees_with_arviz():
    ours, theirs = (
        slopes_fit().summary(),
        az.summary(slopes_fit().idata.isel(phylo=[6], site=[0], missing_dims="ignore"), round_to="none"),
    )
    np.testing.assert_allclose(
        ours[["Estimate", "Est.Error", "Rhat", "Bulk_ESS"]], theirs.loc[ours.index, ["mean", "sd", "r_hat", "ess_bulk"]]
    )
    assert "r_phylo[sp07, x]" in theirs.index


def test_lazy_effects_are_labelled_and_indexed_like_any_array():
    fit = slopes_fit()
    effects = type(fit).idata.func(fit).posterior["r_phylo"]
    whole = by_chain(fit, fit.sampled.at(np.arange(4000))["r_phylo"])
    np.testing.assert_array_equal(effects.sel(phylo="sp07", r_phylo_coef="x"), whole[:, :, 6, 1])
    np.testing.assert_array_equal(effects[[3, 0], ::-7, [5, 5, 2]], whole[[3, 0]][:, ::-7][:, :, [5, 5, 2]])
    assert effects[:, :0].to_numpy().shape == (4, 0, 40, 2)
    np.testing.assert_array_equal(effects, whole)


def test_terms_on_one_group_share_an_array():
    fit = with_draws(conformance_model("y ~ (1|g) + (0 + x|g)"))
    effects = fit.idata.posterior["r_g"]
    level = effects["g"].to_numpy()[2]
    np.testing.assert_array_equal(effects.sel(g=level, r_g_coef="x")[0], fit.draws()[f"r_g[{level},x]"])


def test_loo_and_power_scaling_run_on_it():
    fit = birds_fit()
    assert az.loo(fit.idata, pointwise=True).elpd_i.idxmin().item() == "Raven"
    ours = slopes_fit().prior_sensitivity()
    theirs = az.psense_summary(slopes_fit().idata, var_names=list(ours.index), round_to=8)
    np.testing.assert_allclose(
        ours[["prior", "likelihood"]], theirs.loc[ours.index, ["prior", "likelihood"]], atol=1e-6
    )


@pytest.mark.parametrize(
    "plot",
    [
        lambda idata: az.plot_trace_dist(idata, var_names=["b_x"]),
        lambda idata: az.plot_forest(idata, var_names=["r_phylo"], coords={"phylo": ["sp01", "sp02"]}),
        lambda idata: az.plot_prior_posterior(idata, var_names=["b_x"]),
        lambda idata: az.plot_ppc_dist(idata, num_samples=5),
        az.plot_energy,
    ],
)
def test_plots_run_on_it(plot):
    assert plot(slopes_fit().idata).viz["figure"].item().axes
    plt.close("all")


def test_it_survives_netcdf(tmp_path):
    idata = slopes_fit().idata
    idata.to_netcdf(tmp_path / "fit.nc")
    assert az.from_netcdf(tmp_path / "fit.nc").posterior.to_dataset().equals(idata.posterior.to_dataset())
    assert {"diverging", "tree_depth", "lp", "energy"} <= set(idata.sample_stats.data_vars)


@pytest.mark.parametrize("rescor", [0.0, -0.6])
def test_replicates_of_several_responses_have_the_residual_correlation(rescor):
    model = conformance_model(f"bf(mvbind(y, y2) ~ 1) + set_rescor({'TRUE' if rescor else 'FALSE'})")
    values = {"b_y_Intercept": 0, "b_y2_Intercept": 5, "sigma_y": 1, "sigma_y2": 2, "rescor__y__y2": rescor}
    replicates = model.from_draws(pd.DataFrame([values] * 100)).idata.posterior_predictive
    y, y2 = (replicates[name].to_numpy().ravel() for name in ("y", "y2"))
    assert_normal(np.column_stack([y, y2]), [0, 5], np.array([[1, 2 * rescor], [2 * rescor, 4]]))
