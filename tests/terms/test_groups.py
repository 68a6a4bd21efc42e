import numpy as np
import pytest
from scipy import stats

from tests.support import conformance_objects
from tests.terms.helpers import as_fit, assert_same_density, data, model, random_values


@pytest.mark.parametrize(("group", "matrix"), [("phylo", "A"), ("site", "S"), ("g", "NULL")])
@pytest.mark.parametrize("dist", ["gaussian", "student"])
def test_both_plain_forms_give_the_effects_their_covariance(group, matrix, dist):
    d = data().assign(clade=lambda d: d[group].factorize(sort=True)[0] % 2)
    design = model(f'y ~ (x|gr({group}, cov = {matrix}, by = clade, dist = "{dist}"))', d=d).design
    (block,), values = design.blocks, random_values(design)
    levels = list(block.levels)
    among = np.eye(len(levels)) if matrix == "NULL" else conformance_objects()[matrix].loc[levels, levels].to_numpy()
    sds = values[block.sd.key].reshape(2, 2, 1)
    factors = np.array([sds[i % 2] * values[block.cors[i % 2].key] for i in range(len(levels))])
    factors = factors * values.get(f"dfm_{group}", np.ones(1))[:, None, None]
    expected = np.einsum("lm,lik,mjk->limj", among, factors, factors).reshape(2 * len(levels), -1)
    for colour, shape in [(block.effects_from, (len(levels), 2)), (block.effects_from_steps, block.step_shape(values))]:
        root = colour(values, np.eye(np.prod(shape)).reshape(-1, *shape)).reshape(-1, 2 * len(levels))
        np.testing.assert_allclose(root.T @ root, expected, atol=1e-5)
    np.testing.assert_allclose(block.level_factors(values, np.random.default_rng(0)), factors)


def test_student_scales_are_inverse_chi():
    def expected(values):
        scales, df = values["dfm_g"], values["df_g"]
        return np.sum(stats.invgamma.logpdf(scales**2, df / 2, scale=df / 2) + np.log(scales))

    assert_same_density(model('y ~ (1|gr(g, dist = "student"))'), "zdf_g", ["dfm_g"], expected)


@pytest.mark.parametrize("options", ["", ", weights = cbind(w, wt)", ", weights = cbind(w, wt), scale = FALSE"])
def test_memberships_are_weighted_and_have_their_own_covariates(options):
    built, d = model(f"y ~ 0 + (1 + mmc(x, z)|mm(g, g2{options}))"), data()
    values, (block,) = random_values(built.design), built.design.blocks
    weights = d[["w", "wt"]].to_numpy() if options else np.ones((len(d), 2))
    weights = weights if "scale" in options else weights / weights.sum(axis=1, keepdims=True)
    effects = [values[block.key][[block.levels.index(each) for each in d[name]]] for name in ("g", "g2")]
    mean = sum(w * (r[:, 0] + r[:, 1] * x) for w, r, x in zip(weights.T, effects, (d.x, d.z), strict=True))
    assert block.sd.names == ("sd_mmgg2__Intercept", "sd_mmgg2__mmcxz")
    np.testing.assert_allclose(as_fit(built, values).posterior_epred()[0, 0], mean)
    np.testing.assert_allclose(as_fit(built, values).posterior_epred(newdata=d.tail(4))[0, 0], mean.tail(4))


def test_new_levels_take_the_scale_of_their_stratum_and_have_heavy_tails():
    built = model('y ~ 0 + (1|gr(g, by = region, dist = "student"))')
    values = random_values(built.design) | {"sd_g": np.array([1.0, 10.0]), "df_g": np.array([2.0])}
    new = {"g": ["a", "b"], "region": ["south", "north"]}
    drawn = as_fit(built, values, 4000).posterior_epred(newdata=new, allow_new_levels=True, seed=1).to_numpy()[0]
    assert stats.kstest((drawn / [10, 1]).ravel(), stats.t(2).cdf).pvalue > 0.01
