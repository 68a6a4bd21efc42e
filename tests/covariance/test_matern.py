import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import phyloformula as pf
from phyloformula.covariance.matern import EXACT_PLACES
from tests.covariance.plain import block_of, with_new_rows
from tests.exactness import assert_gradient_is_right
from tests.support import assert_same_posterior, outside_data

TERM = "gr(sp, cov=matern(lon, lat))"
STATED_ERROR = {0.5: 0.012, 1.5: 0.01, 2.5: 0.01}  # in docs/space.md


def places(count, seed=0, prefix="p"):
    """Simulate clustered places, of which the first two coincide."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(-25, 25, (8, 2))[rng.integers(8, size=count)] + 3 * rng.standard_t(5, (count, 2))
    points[1] = points[0]
    return pd.DataFrame({"sp": [f"{prefix}{i:04}" for i in range(count)], "lon": points[:, 0], "lat": points[:, 1]})


def matern(data, range_, nu=1.5):
    """The Bessel form, on chords from the haversine formula."""
    lon, lat = np.radians(data.lon.to_numpy()), np.radians(data.lat.to_numpy())
    haversine = np.sin((lat[:, None] - lat) / 2) ** 2
    haversine += np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon[:, None] - lon) / 2) ** 2
    x = (np.sqrt(2 * nu) * 2 * 6371.0088 * np.sqrt(haversine) / range_).clip(1e-12)
    return 2 ** (1 - nu) / special.gamma(nu) * x**nu * special.kv(nu, x)


def at(range_):
    return {"range_sp": np.array([float(range_)])}


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
@pytest.mark.parametrize("range_", [300, 30_000])
def test_few_places_are_exact_anywhere_on_the_globe(nu, range_):
    data = pd.DataFrame(
        {"sp": list("abcdefg"), "lon": [179.5, -179.5, 0, 120, 359, 0, 180], "lat": [5, 5, 90, 89, 0, 0, 0]}
    )
    covariance = block_of(f"gr(sp, cov=matern(lon, lat, nu={nu}))", data).covariance
    root = covariance.colour(at(range_), np.eye(7))
    np.testing.assert_allclose(root @ root.T, matern(data, range_, nu), atol=1e-7)


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_neighbours_keep_every_correlation_within_the_stated_error(nu):
    data = places(200)
    covariance = block_of(f"gr(sp, cov=matern(lon, lat, nu={nu}))", data).covariance
    for range_ in (1e-3, 7, 110, 900, 6000, 99_000):
        root = covariance.colour(at(range_), np.eye(200))
        np.testing.assert_allclose(root @ root.T, matern(data, range_, nu), atol=STATED_ERROR[nu])
    root = covariance.plain().colour(at(900), np.eye(200))
    np.testing.assert_allclose(root @ root.T, matern(data, 900, nu), atol=1e-7)


@pytest.mark.long
@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_the_error_at_african_languages(nu):
    data = pd.read_csv(outside_data("phoible_africa", "languages.csv")).sort_values("Glottocode")
    data = data.rename(columns={"Glottocode": "sp", "longitude": "lon", "latitude": "lat"})
    covariance = block_of(f"gr(sp, cov=matern(lon, lat, nu={nu}))", data).covariance
    for range_ in (10, 100, 330, 1000, 3000, 30_000):
        root = covariance.colour(at(range_), np.eye(len(data)))
        np.testing.assert_allclose(root @ root.T, matern(data, range_, nu), atol=STATED_ERROR[nu])


def test_new_places_follow_their_neighbours():
    old, new = places(100), places(12, prefix="q")
    block, K = block_of(TERM, old), matern(pd.concat([old, new]), 500) + 1e-8 * np.eye(112)
    larger = block.covariance.extended(with_new_rows(block, new))
    known = np.linalg.cholesky(K[:100, :100]) @ np.random.default_rng(0).normal(size=(100, 1))
    weights = np.linalg.solve(K[:100, :100], K[:100, 100:]).T
    np.testing.assert_allclose(larger.dense(at(500)), K, atol=1e-9)
    np.testing.assert_allclose(larger.continued(at(500), known, np.zeros((12, 1))), weights @ known, atol=0.02)
    root = larger.continued(at(500), np.zeros((100, 12)), np.eye(12))
    np.testing.assert_allclose(root @ root.T, K[100:, 100:] - weights @ K[:100, 100:], atol=0.002)


@pytest.mark.parametrize("count", [12, EXACT_PLACES + 10])
@pytest.mark.parametrize("term", [f"(1 + lat|{TERM})", f"(1|{TERM[:-1]}, dist='student'))"])
def test_gradients(count, term):
    data = places(count)[1:].assign(y=np.random.default_rng(0).poisson(3, count - 1))
    assert_gradient_is_right(pf.Model(f"y ~ {term}", data, "poisson"))


@pytest.mark.parametrize("count", [25, EXACT_PLACES + 20])
def test_the_posterior_of_the_range_is_that_of_quadrature(count):
    data, rng = places(count), np.random.default_rng(1)
    data["y"] = rng.multivariate_normal(np.zeros(count), matern(data, 600) + 0.09 * np.eye(count))
    prior = [
        pf.prior("constant(0.3)", "sigma"),
        pf.prior("lognormal(6, 1)", "range"),
        pf.prior("lognormal(0, 0.5)", "sd"),
    ]
    fit = pf.brm(f"y ~ 0 + (1|{TERM})", data, prior=prior, seed=1)
    ranges, sds = np.exp(np.linspace(3, 9.5, 60)), np.exp(np.linspace(-2, 2, 60))
    density = stats.norm.logpdf(np.log(ranges), 6, 1)[:, None] + stats.norm.logpdf(np.log(sds), 0, 0.5)
    for i, range_ in enumerate(ranges):
        eigenvalues, vectors = np.linalg.eigh(matern(data, range_))
        density[i] += stats.norm.logpdf(data.y @ vectors, 0, np.sqrt(sds[:, None] ** 2 * eigenvalues + 0.09)).sum(
            axis=1
        )
    weights, expected = special.softmax(density), {}
    for name, grid, share in (
        ("range_sp", ranges, weights.sum(axis=1)),
        ("sd_sp__Intercept", sds, weights.sum(axis=0)),
    ):
        expected[name] = (share @ grid, np.sqrt(share @ grid**2 - (share @ grid) ** 2), np.inf)
    assert_same_posterior(fit.summary(), expected)


@pytest.mark.parametrize(
    ("term", "changes", "message"),
    [
        ("gr(sp, cov=matern(lat, lon))", {}, "look swapped"),
        (TERM, {"lat": [100, 120, 110, 140]}, "between -90 and 90. The coordinates look swapped"),
        (TERM, {"lon": [5e5, 6e5, 7e5, 8e5]}, "decimal degrees"),
        (TERM, {"sp": list("aabc")}, "rows of 'a' in sp have different coordinates"),
        (TERM, {"lon": 1, "lat": 2}, "at one place"),
        ("gr(sp, cov=matern(lon, lon))", {}, "both longitude and latitude"),
        ("gr(sp, cov=matern(lon, lat, nu=0))", {}, "nu above 0"),
        ("gr(sp, cov=matern(lon))", {}, "needs the argument 'lat'"),
        ("gr(sp:site, cov=matern(lon, lat))", {"site": list("ppqq"), "lon": [1, 1, 2, 2], "lat": 0}, "Group by site"),
    ],
)
def test_refusals(term, changes, message):
    data = pd.DataFrame({"sp": list("abcd"), "lon": [1, 2, 3, 4], "lat": [5, 7, 6, 8]}).assign(**changes)
    with pytest.raises(pf.PhyloformulaError, match=message):
        block_of(term, data)


def test_a_row_without_coordinates_is_dropped():
    data = places(5)
    assert len(block_of(TERM, data.assign(lon=data.lon.mask(data.index == 3))).levels) == 4
