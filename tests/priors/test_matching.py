"""Which prior each parameter gets, and which priors are refused."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula.priors.simulate import starting_values
from phyloformula.priors.user import as_priors
from tests.exactness import assert_gradient_is_right
from tests.support import conformance_model

FORMULA = "y ~ x + z + (x|g) + (1|site)"


def priors_of(model):
    parameters, by_key = model.design.parameters, model.design.priors.by_key
    return {name: prior for each in parameters for name, prior in zip(each.names, by_key[each.key], strict=False)}


def test_the_most_specific_prior_wins_and_bounds_are_inherited():
    text = """c(prior(normal(0, 1), sd, ub = 5), prior(exponential(2), sd, group = g),
                set_prior("gamma(2, 3)", "sd", group = "g", coef = "x"), prior_(~cauchy(0, 2), coef = ~z))"""
    found = {name: (each.name, each.ub) for name, each in priors_of(conformance_model(FORMULA, prior=text)).items()}
    assert found["sd_site__Intercept"] == ("normal", 5)
    assert found["sd_g__Intercept"] == ("exponential", 5)
    assert found["sd_g__x"] == ("gamma", 5)
    assert (found["b_x"][0], found["b_z"][0]) == ("flat", "cauchy")


def test_r_text_means_the_same_as_python():
    expected = [pf.prior("normal(0, 1)", "b", coef, lb=0) for coef in "xz"]
    assert as_priors('set_prior("normal(0, 1)", coef = c("x", "z"), lb = 0, ub = NA)') == expected
    assert (
        as_priors('brms::prior(normal(0,1), "b", x, lb = "0") + prior_string("normal(0, 1)", coef="z", lb=0)')
        == expected
    )


def test_a_table_passed_back_changes_only_what_was_edited():
    table = conformance_model(FORMULA).priors
    pd.testing.assert_frame_equal(conformance_model(FORMULA, prior=table).priors, table)
    table.loc[table["coef"] == "z", "prior"] = "normal(0, 3)"
    table.loc[table["class"] == "sigma", "prior"] = ""
    table.loc[(table["class"] == "sd") & (table["group"] == ""), "ub"] = "4"
    model = conformance_model(FORMULA, prior=[table, pf.prior("normal(2, 1)", "Intercept")])
    found = priors_of(model)
    assert found["b_z"].arguments == (0, 3) and found["Intercept"].arguments == (2, 1)
    assert (found["sigma"].name, found["sigma"].lb) == ("flat", 0)
    assert (found["sd_g__x"].name, found["sd_g__x"].ub) == ("student_t", 4)
    assert (model.priors["source"] == "user").sum() == 4


def test_a_table_survives_a_csv_file(tmp_path):
    model = conformance_model("yord ~ x", "cumulative", pf.prior("normal(0, 1)", "Intercept", coef="2"))
    model.priors.to_csv(tmp_path / "priors.csv", index=False)
    again = conformance_model("yord ~ x", "cumulative", pd.read_csv(tmp_path / "priors.csv"))
    pd.testing.assert_frame_equal(again.priors, model.priors)


def test_the_lower_bound_of_nu_is_only_a_default():
    assert priors_of(conformance_model("y ~ x", "student", pf.prior("gamma(2, 1)", "nu")))["nu"].lb == 1
    assert priors_of(conformance_model("y ~ x", "student", pf.prior("gamma(2, 1)", "nu", lb=0)))["nu"].lb == 0


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ("prior(normal(0, 1), coef = xx)", r"matches no parameter.*coef = x\)"),
        ("prior(normal(0, 1), coef = Intercept)", r"Did you mean \(class = Intercept\)"),
        ("prior(normal(0, 1), sd, group = gg)", "group = g"),
        ("prior(normal(0, 1)) + prior(normal(0, 2))", "2 priors"),
        ("prior(nromal(0, 1))", "Did you mean 'normal'"),
        ("prior(normal(0))", "sigma"),
        ("prior(normal(0, -1))", "positive"),
        ("prior(normal(0, tau))", "Write the value of tau"),
        ("prior(beta_proportion(2, 1))", "between 0 and 1"),
        ("prior(uniform(3, 1))", "no possible value"),
        ("prior(uniform(-2, -1), sd)", "no possible value"),
        ("prior(constant(-1), sigma)", "no possible value"),
        ("prior(constant(c(1, 2)))", "one number"),
        ("prior(constant(1), cor)", "below 1"),
        ("prior(normal(0, 1), sd, lb = -1)", "lies between 0"),
        ("prior(normal(0, 1), cor)", "Use lkj"),
        ("prior(lkj(2), cor, lb = 0)", "cannot be given bounds"),
        ("prior(lkj(2), sd)", "one number"),
        ("prior(horseshoe(), sigma)", "whole of class b"),
        ("prior(horseshoe(), coef = x)", "whole of class b"),
        ("prior(horseshoe()) + prior(normal(0, 1), coef = x)", "coef = x"),
        ("prior(horseshoe(), lb = 0)", "cannot be given bounds"),
        ("prior(horseshoe(scale = 1))", "no argument 'scale'"),
        ("prior(horseshoe()) + prior(horseshoe(), sd)", "main = TRUE"),
        ("prior(R2D2(mean_R2 = 1))", "below 1"),
        ("prior(R2D2(cons_D2 = c(1, 2, 3)))", "1 or 2 numbers"),
        ('set_prior("target += 1", check = FALSE)', "Stan code"),
        ("normal(0, 1)", "pf.prior"),
    ],
)
def test_refusals_name_the_culprit(prior, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        conformance_model(FORMULA, prior=prior)


def test_constant_thresholds_must_be_in_order():
    prior = [pf.prior(f"constant({value})", "Intercept", coef) for coef, value in [("1", 1), ("3", 0)]]
    with pytest.raises(pf.PhyloformulaError, match="must increase"):
        conformance_model("yord ~ x", "cumulative", prior)


@pytest.mark.parametrize(
    ("formula", "family", "prior", "name", "value"),
    [
        (FORMULA, "gaussian", "prior(constant(0.5), Intercept)", "Intercept", 0.5),
        (FORMULA, "gaussian", "prior(constant(0.5), sigma)", "sigma", 0.5),
        (FORMULA, "gaussian", "prior(constant(0.5), cor)", "cor_g__Intercept__x", 0.5),
        (FORMULA, "gaussian", "prior(constant(0), sd, coef = x, group = g)", "sd_g__x", 0),
        ("ybin ~ (1|gr(phylo, cov = A))", "bernoulli", "prior(constant(1), sd)", "sd_phylo__Intercept", 1),
        ("ybin ~ (1|gr(phylo, cov = A))", "bernoulli", "prior(constant(0), sd)", "sd_phylo__Intercept", 0),
        ("cnt0 ~ x", "zero_inflated_poisson", "prior(constant(0), zi)", "zi", 0),
        ("ymix ~ 1", "mixture(gaussian, gaussian)", "prior(constant(c(0.6, 0.4)), theta)", "theta2", 0.4),
        ("yord ~ x", "cumulative", "prior(constant(-1), Intercept, coef = 1)", "Intercept[1]", -1),
    ],
)
@pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
def test_constants_stay_constant(formula, family, prior, name, value):
    drawn = conformance_model(formula, family, prior).fit(chains=1, iter=100, seed=1).draws()
    np.testing.assert_allclose(drawn[name], value)
    assert np.isfinite(drawn).all(axis=None)
    assert drawn.nunique().drop([".draw", ".iteration"]).max() > 25


def test_the_horseshoe_is_that_of_piironen_and_vehtari():
    prior = "prior(horseshoe(3, par_ratio = 2, df_global = 2, scale_slab = 0.5)) + prior(exponential(1), sigma)"
    drawn = conformance_model("y ~ x + z", prior=prior).fit(sample_prior="only", seed=1).draws()
    rng, size = np.random.default_rng(0), 20_000
    tau = np.abs(rng.standard_t(2, size)) * 2 / np.sqrt(120) * rng.exponential(1, size)
    local, slab = np.abs(rng.standard_t(3, size)), 0.25 * 2 / rng.gamma(2, 1, size)
    b = rng.normal(0, tau * np.sqrt(slab * local**2 / (slab + tau**2 * local**2)))
    assert stats.ks_2samp(drawn["hs_global"], tau).pvalue > 1e-3
    assert stats.ks_2samp(drawn["b_z"], b).pvalue > 1e-3


def test_par_ratio_counts_the_rows_of_its_own_response():
    formula = "bf(y | subset(x > 0) ~ x + z) + bf(y2 ~ 1) + set_rescor(FALSE)"
    model = conformance_model(formula, prior="prior(horseshoe(par_ratio = 2, autoscale = FALSE), resp = y)")
    values = starting_values(model.design.parameters, model.design.priors)
    assert values["hs_global_y"] / values["hs_standard_y"] == pytest.approx(2 / np.sqrt((model.data["x"] > 0).sum()))


def test_a_scale_that_is_not_shrunk_keeps_its_place_in_lprior():
    prior = "prior(R2D2(), sd) + prior(exponential(2), sd, dpar = sigma) + prior(std_normal(), Intercept)"
    prior += " + prior(std_normal(), Intercept, dpar = sigma)"
    model = conformance_model("bf(y ~ (1|p|g), sigma ~ (1|p|g))", prior=prior)
    drawn = model.fit(sample_prior="only", chains=1, iter=20, seed=1).draws()
    intercepts = stats.norm.logpdf(drawn[["Intercept", "Intercept_sigma"]]).sum(axis=1)
    # lkj(1) has density 1/2, and R2D2's default beta(1, 1) density 1.
    expected = intercepts + stats.expon.logpdf(drawn["sd_g__sigma_Intercept"], scale=0.5) - np.log(2)
    np.testing.assert_allclose(drawn["lprior"], expected)


def test_r2d2_shares_one_variance_between_coefficients_and_groups():
    prior = "prior(R2D2(0.3, 4, main = TRUE)) + prior(R2D2(), sd) + prior(constant(2), sd, dpar = sigma)"
    model = conformance_model("bf(y ~ x + z + (1|p|g) + (1|site), sigma ~ (1|p|g))", prior=prior)
    drawn = model.fit(sample_prior="only", seed=1).draws()
    total = (drawn[["sdb_x", "sdb_z", "sd_g__Intercept", "sd_site__Intercept"]] ** 2).sum(axis=1)
    np.testing.assert_allclose(total / (1 + total), drawn["R2D2_R2"])
    np.testing.assert_allclose(drawn["sd_g__sigma_Intercept"], 2)
    assert stats.kstest(drawn["R2D2_R2"], stats.beta(1.2, 2.8).cdf).pvalue > 1e-3
    assert_gradient_is_right(model)


@pytest.mark.parametrize(
    ("formula", "family", "prior"),
    [("yord ~ z + cs(x + w)", "acat", "prior(horseshoe())"), ("y ~ x", "gaussian", "prior(R2D2())")],
)
@pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
def test_prior_draws_are_kept_beside_the_posterior(formula, family, prior):
    drawn = conformance_model(formula, family, prior).fit(chains=1, iter=100, seed=1, sample_prior=True).draws()
    assert any(name.startswith("prior_") for name in drawn) and np.isfinite(drawn).all(axis=None)


def test_an_improper_prior_cannot_be_sampled_alone():
    with pytest.raises(pf.PhyloformulaError, match="coef = x"):
        conformance_model("y ~ x").fit(sample_prior="only")
