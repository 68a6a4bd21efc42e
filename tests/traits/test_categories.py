"""Pseudo-observations of a row's categories together, and those that follow many scales."""

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from benchmarks.simulate import categories
from phyloformula.latent import pseudo_observations
from phyloformula.latent.categories import category_sites
from tests import exactness
from tests.support import outside_data
from tests.terms.helpers import model, random_values
from tests.traits.test_gaps import gappy, without_gaps


@pytest.mark.parametrize(
    ("left", "family"),
    [
        ("ycat | weights(wt) + mi()", "categorical"),
        ("cbind(c1, c2, c3) | trials(c1 + c2 + c3)", "multinomial"),
        ("cbind(p1, p2, p3)", "dirichlet"),
    ],
)
def test_at_a_point_they_have_the_likelihoods_slopes_and_nearly_its_curvature(left, family):
    design, values = without_gaps(model(f"{left} ~ 1", family, d=gappy(10)).design)
    (sites,), (likelihood,), state = category_sites(design), design.likelihoods, design.state(design.rows, values)
    namings = sites.predictors
    certain = {(one, other): np.zeros(12) for one in namings for other in namings}
    precision, slopes = sites.joined(state, sites.fitted(state, certain))

    def density(shifts):
        moved = state._replace(linear={naming: state.linear[naming] + shifts[i] for i, naming in enumerate(namings)})
        return likelihood.pointwise(likelihood.outcome(moved), moved)

    def slope(shifts):
        return exactness.differences(density, shifts)

    np.testing.assert_allclose(np.column_stack(list(slopes.values())), slope(np.zeros(2)), atol=1e-4)
    if family != "dirichlet":  # whose curvature is the expected one
        expected = -exactness.differences(lambda shifts: slope(shifts).T, np.zeros(2), step=1e-3)
        found = np.array([[precision[one, other] for other in namings] for one in namings]).T
        np.testing.assert_allclose(found, expected, rtol=0.05, atol=1e-4)


def test_categories_share_one_field_with_the_plain_models_density():
    built = model("ycat | mi() ~ PHYLO + (1|h)", "categorical", d=gappy().head(18))
    assert [len(field.categories) for field in exactness.piloted(built)[1] if field.role == "leading"] == [1]
    exactness.assert_same_density(built)


def test_among_many_scales_a_predictors_sites_follow_its_own(monkeypatch):
    built = model("mvbind(ybin, island) ~ (1|p|gr(phylo, cov = A))", "bernoulli")
    monkeypatch.setattr(pseudo_observations, "MOST_SCALES", 1)
    owners = pseudo_observations.scale_owners(built.design)
    assert [list(pseudo_observations.followed_scales(owners, owner)) for owner in owners] == [[0], [1]]
    assert pseudo_observations.log_scales(built.design, random_values(built.design)).shape == (2,)


@pytest.mark.long
def test_ten_categories_converge_at_the_first_attempt():
    d, tree = categories(200, 10)
    fit = pf.brm("y ~ x + (1|gr(phylo, cov = A))", d, "categorical", data2={"A": pf.read_tree(tree)}, seed=1)
    assert len(fit.sampled.attempts) == 1
    assert fit.summary().Rhat.max() < 1.01


@pytest.mark.long
def test_the_thrushes_have_the_published_values():
    """Mizuno and others' tutorial, with brms."""
    folder = outside_data("studies", "thrushes")
    tree = pf.vcv(pf.read_tree(folder / "tree.nwk"), corr=True)
    formula = "lifestyle ~ tail + (1|a|gr(species, cov = A))"
    fit = pf.brm(formula, pd.read_csv(folder / "data.csv"), "categorical", data2={"A": tree}, seed=1)
    found = fit.summary().Estimate.filter(regex="^(sd|cor)_")
    assert (np.abs(found - [6.14, 6.90, -0.15]) < 0.2 * np.array([3.83, 4.68, 0.40])).all()
