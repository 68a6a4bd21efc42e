"""mo() and me()."""

import numpy as np
import pytest
from scipy import stats

from tests.terms.helpers import as_fit, assert_same_density, data, model, random_values


def test_monotonic_terms_share_a_simplex_by_id_and_multiply_contrasts():
    d = data().assign(rank=lambda d: d.yord.cat.codes + 5)
    built = model('y ~ 0 + mo(xord, id = "a") + mo(xord, id = "a"):region + mo(rank):x', d=d)
    values = random_values(built.design)

    def rise(key, codes):
        return len(values[key]) * np.append(0, np.cumsum(values[key]))[codes]

    b = values["bsp"]
    mean = (b[0] + b[1] * (d.region == "south")) * rise("simo_a", d.xord.cat.codes)
    mean += b[2] * d.x * rise("simo_morank:x1", d["rank"] - 5)
    np.testing.assert_allclose(as_fit(built, values, 2).posterior_epred()[0, 1], mean)
    np.testing.assert_allclose(as_fit(built, values, 2).posterior_epred(newdata=d.tail(3))[0, 1], mean.tail(3))


@pytest.mark.parametrize("is_correlated", [True, False])
def test_true_predictors_have_brms_joint_density(is_correlated):
    d = data().head(8)
    built = model(f"bf(y ~ me(x, xse) * me(z, sei)) + set_mecor({str(is_correlated).upper()})", d=d)

    def expected(values):
        true = np.column_stack([values["Xme_mex"], values["Xme_mez"]])
        root = values["sdme"][:, None] * (values["Lme"] if is_correlated else np.eye(2))
        prior = stats.multivariate_normal.logpdf(true, values["meanme"], root @ root.T)
        return prior.sum() + stats.norm.logpdf(d[["x", "z"]], true, d[["xse", "sei"]]).sum()

    assert_same_density(built, "zme", ["Xme_mex", "Xme_mez"], expected)


def test_a_group_has_one_true_value_in_old_and_new_rows():
    d = data().assign(gx=lambda d: d.x.groupby(d.g).transform("mean"), se=0.2)
    built = model("y ~ 0 + me(gx, se, gr = g) + I(me(gx, se, gr = g)^2)", d=d)
    values = random_values(built.design) | {"bsp": np.array([0.0, 1.0])}
    fit, true = as_fit(built, values, 4000), values["Xme_megx"]
    np.testing.assert_allclose(fit.posterior_epred()[0, 0], true[d.g.factorize(sort=True)[0]] ** 2)
    new = fit.posterior_epred(newdata={"g": ["new", "g02", "new"], "gx": [5, 0, 5], "se": 0.5}, seed=1).to_numpy()[0]
    np.testing.assert_allclose(new[:, 1], true[1] ** 2)
    assert (new[:, 0] == new[:, 2]).all()
    mean, sd = values["meanme_g"].item(), values["sdme_g"].item()
    kept = sd**2 / (sd**2 + 0.25)
    given_measurement = stats.ncx2(1, (mean + kept * (5 - mean)) ** 2 / (0.25 * kept), scale=0.25 * kept)
    assert stats.kstest(new[:, 0], given_measurement.cdf).pvalue > 0.01
