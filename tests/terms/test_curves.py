"""Smooths and Gaussian processes."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist, pdist

from phyloformula.columns.frame import Frame
from phyloformula.design.design import build_design
from phyloformula.priors.parameter import Naming
from phyloformula.terms.kernels import diameter
from tests.terms.helpers import as_fit, assert_same_density, data, model, random_values

# The leading singular values of each penalised block in brms 2.23's standata(), which no rotation changes.
BRMS_BLOCKS = {
    "s(x)": [[3.541, 1.678, 0.4482]],
    's(z, bs = "cr", k = 6)': [[21.7, 10.6, 4.149]],
    's(xse, bs = "cc")': [[44.43, 43.35, 11.5]],
    's(sei, bs = "ps")': [[37.5, 19.17, 5.876]],
    "s(y2, m = 1)": [[5.393, 3.121, 1.956]],
    "s(ynl, by = x)": [[8.825, 3.956, 1.549]],
    "s(w, wt)": [[3.884, 2.237, 2.17]],
    "t2(lon, lat)": [[1.431, 0.5161, 0.3999], [0.9866, 0.9001, 0.3521], [0.9215, 0.6399, 0.2941]],
}
OTHERS = ["s(x, by = f)", 's(g, bs = "re")', "t2(x, z, by = h, k = c(3, 4))", "gp(x, z, by = f, iso = FALSE)"]
KERNELS = {
    "exp_quad": lambda r: np.exp(-(r**2) / 2),
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    "exponential": lambda r: np.exp(-r),
}


@pytest.mark.parametrize("term", BRMS_BLOCKS)
def test_penalised_blocks_are_scaled_as_in_brms(term):
    blocks = model(f"y ~ {term}").design.rows.terms[Naming()][1].curved.values()
    found = [np.linalg.svd(block, compute_uv=False)[:3] for block in blocks]
    np.testing.assert_allclose(found, BRMS_BLOCKS[term], rtol=0.06 if "t2" in term else 1e-3)


@pytest.mark.parametrize("term", [*BRMS_BLOCKS, *OTHERS, "gp(x, k = 5, by = f)", "gp(x, z, k = 3, by = w)"])
def test_old_rows_given_as_new_data_keep_their_values(term):
    built = model(f"y ~ {term}")
    fit = as_fit(built, random_values(built.design), 2)
    expected = fit.posterior_epred()[..., [9, 4]]
    np.testing.assert_allclose(fit.posterior_epred(newdata=data().iloc[[9, 4]]), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("term", "key"),
    [
        ("t2(x, z, k = 3)", "zs_t2xz"),
        ("gp(lon, lat)", "zgp_gplonlat"),
        ("gp(x, k = 6)", "zgp_gpx"),
        ("gp(x, z, k = 13)", "zgp_gpxz"),
    ],
)
def test_coefficients_are_standard_normal_however_they_are_sampled(term, key):
    assert_same_density(model(f"y ~ w + {term}"), f"u{key}", [key], lambda values: -np.sum(values[key] ** 2) / 2)


@pytest.mark.parametrize("term", ["s(a, b)", "t2(a, b, bs = c('cc', 'tp'))", "s(gap, bs = 'ps')"])
def test_kept_bases_overrule_another_machines_eigenvectors(term, monkeypatch):
    rng, eigh = np.random.default_rng(0), np.linalg.eigh
    grid = pd.DataFrame({"a": np.arange(100) // 10, "b": np.arange(100) % 10, "y": rng.normal(size=100)})
    built = model(f"y ~ {term}", d=grid.assign(gap=[*rng.random(99), 9]))
    new = Frame.whole(grid.assign(gap=np.linspace(0, 9, 100)))

    def rounded_otherwise(matrix):
        values, vectors = eigh(matrix[::-1, ::-1])
        return values, vectors[::-1] * rng.choice([-1, 1], len(values))

    def columns(design):
        encoded = design.encode(new).terms[Naming()][1]
        return np.hstack([encoded.free, *encoded.curved.values()])

    monkeypatch.setattr(np.linalg, "eigh", rounded_otherwise)
    again = build_design(built.formula, built.data, "gaussian", [], {}, built.design.bases)
    np.testing.assert_allclose(columns(again), columns(built.design), atol=1e-10)


@pytest.mark.parametrize(
    ("term", "coef"), [("s(x, by = island)", "sx:island{}_1"), ("gp(x, by = island)", "gpxisland{}")]
)
def test_a_logical_by_gives_a_curve_for_each_value_as_in_brms(term, coef):
    assert {coef.format("FALSE"), coef.format("TRUE")} <= set(model(f"y ~ {term}").priors.coef)


def test_draws_from_the_prior_ignore_the_data():
    prior = "prior(normal(0, 1), b) + prior(constant(2), sds) + prior(constant(3), sdgp)"
    draws = model("y ~ s(x, k = 4) + gp(lon)", prior=prior).fit(sample_prior="only", seed=1).draws()
    assert stats.kstest(draws["s_sx_1[2]"], stats.norm(0, 2).cdf).pvalue > 0.01
    assert stats.kstest(draws["gp_gplon[3]"], stats.norm(0, 3).cdf).pvalue > 0.01


@pytest.mark.long
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_large_basis_approaches_the_kernel(kernel):
    d = data().head(10)
    design = model(f'y ~ gp(x, z, k = 42, c = 1.4, iso = FALSE, cov = "{kernel}")', d=d).design
    (process,), lengths = design.predictors[Naming()].special[0].processes, np.array([0.25, 0.35])
    root = process.encode(design.frame) * process.loadings({"sdgp_gpxz": np.ones(1), "lscale_gpxz": lengths})
    scaled = d[["x", "z"]].to_numpy() / pdist(d[["x", "z"]]).max() / lengths
    # The roughest kernel keeps some of its variance at frequencies beyond the basis.
    tolerance = 0.1 if kernel == "exponential" else 0.01
    np.testing.assert_allclose(root @ root.T, KERNELS[kernel](cdist(scaled, scaled)), atol=tolerance)


@pytest.mark.parametrize("kernel", KERNELS)
def test_new_points_follow_the_conditional_distribution(kernel):
    d = data().head(5)
    built, new = model(f'y ~ 0 + gp(x, scale = FALSE, cov = "{kernel}")', d=d), np.array([0.5, 0.7, 3.0])
    values, x = random_values(built.design), np.concatenate([d.x, new])
    whole = values["sdgp_gpx"] ** 2 * KERNELS[kernel](np.abs(x[:, None] - x) / values["lscale_gpx"])
    weights = np.linalg.solve(whole[:5, :5], whole[:5, 5:]).T
    drawn = as_fit(built, values, 2000).posterior_epred(newdata={"x": new}, seed=1).to_numpy()[0]
    root = np.linalg.cholesky(whole[5:, 5:] - weights @ whole[:5, 5:])
    white = np.linalg.solve(root, (drawn - weights @ values["gp_gpx"]).T)
    np.testing.assert_allclose(white @ white.T / 2000, np.eye(3), atol=0.12)


def test_length_scale_priors_are_those_of_brms():
    priors = model("y ~ gp(x, z, iso = FALSE, by = f) + gp(z, scale = FALSE)").priors
    by_coef = priors[priors["class"] == "lscale"].set_index("coef").prior
    assert by_coef["gpxzfgroundx"] == "inv_gamma(1.494197, 0.031694)"
    assert by_coef["gpz"] == "inv_gamma(1.494197, 0.411531)"


@pytest.mark.parametrize("seed", range(12))
def test_the_diameter_is_the_longest_distance(seed):
    points = np.random.default_rng(seed).standard_t(3, size=(2 + 20 * seed, 1 + seed % 3))
    assert diameter(points) == pytest.approx(pdist(points).max())
