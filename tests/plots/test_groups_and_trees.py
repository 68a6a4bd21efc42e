"""Forests, shrinkage, trees, heat maps and pairs."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import phyloformula as pf
from tests.plots.looking import bird_fit, fit_of, marks, names, points, segments, sleep_fit
from tests.support import AWKWARD_TREES, conformance_objects

pytestmark = pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
DATA = conformance_objects()["d"]


@pytest.mark.parametrize("total", [False, True])
def test_a_forest_is_the_table_sorted(total):
    fit = sleep_fit()
    axes, table = fit.plot_effects(total=total).axes, (fit.coef() if total else fit.ranef()).loc["Subject"]
    levels = names(axes[0].get_yticklabels())
    assert levels == list(table.xs("Intercept", level="coef")["Estimate"].sort_values(ascending=False).index)
    for ax in axes:
        own = table.xs(ax.get_title(), level="coef").loc[levels]
        np.testing.assert_allclose(points(ax, "estimate"), np.c_[own["Estimate"], range(18)])
        np.testing.assert_allclose(segments(ax, "outer")[..., 0], own[["Q2.5", "Q97.5"]])


def test_top_keeps_the_farthest_on_both_sides():
    (ax,) = sleep_fit().plot_effects(coef="Days", top=4, total=True).axes
    sizes = sleep_fit().ranef(pars="Days")["Estimate"].abs()
    assert set(names(ax.get_yticklabels())) == set(sizes.nlargest(4).index.get_level_values("level"))


def test_against_adds_the_group_level_predictor_to_each_coefficient():
    fit = fit_of("y ~ x * lat + (1 + x|site)")
    lat, b, effects = DATA.groupby("site")["lat"].first(), fit.fixef()["Estimate"], fit.ranef()["Estimate"]
    for ax, coef, slope in zip(fit.plot_effects(against="lat").axes, ["Intercept", "x"], ["lat", "x:lat"], strict=True):
        expected = b[coef] + b[slope] * lat.to_numpy() + effects.xs(coef, level="coef").to_numpy()
        np.testing.assert_allclose(points(ax, "estimate"), np.c_[lat, expected])
        x, y = marks(ax, "line")[0].get_data()
        np.testing.assert_allclose(y, b[coef] + b[slope] * x)
    (ax,) = fit.plot_effects(coef="x", against="lon").axes
    x, y = marks(ax, "line")[0].get_data()
    np.testing.assert_allclose(y, np.polyval(np.polyfit(*points(ax, "estimate").T, 1), x))
    assert "least squares" in ax.get_title()
    with pytest.raises(pf.PhyloformulaError, match="one value for each level"):
        fit.plot_effects(against="z")


def test_unpooled_lines_are_least_squares():
    data, (left, right) = pf.datasets.load("sleepstudy"), sleep_fit().plot_shrinkage().axes
    own = [data[data["Subject"].astype(str) == level] for level in names(left.get_yticklabels())]
    expected = [np.polyfit(each["Days"], each["Reaction"], 1) for each in own]
    np.testing.assert_allclose(np.c_[points(right, "unpooled")[:, 0], points(left, "unpooled")[:, 0]], expected, 1e-5)


def test_unpooled_odds_are_the_levels_own_and_may_be_infinite():
    shares = pd.Series({"a": 0, "b": 0.1, "c": 0.5, "d": 0.8, "e": 1})
    data = pd.DataFrame(
        [(g, int(i < 10 * share)) for g, share in shares.items() for i in range(10)], columns=["g", "y"]
    )
    (ax,) = pf.brm("y ~ 1 + (1|g)", data, "bernoulli", seed=1, iter=400, chains=1).plot_shrinkage().axes
    assert names(ax.get_yticklabels()) == list("edcba")
    np.testing.assert_allclose(points(ax, "unpooled"), np.c_[special.logit([0.8, 0.5, 0.1]), [1, 2, 3]], atol=1e-3)
    np.testing.assert_allclose(points(ax, "infinite"), [[0.01, 4], [0.99, 0]])


@pytest.mark.parametrize("name", AWKWARD_TREES)
def test_tips_lie_at_their_depths_and_the_heat_map_is_the_matrix(name):
    tree = pf.read_tree(AWKWARD_TREES[name])
    (ax,) = pf.plot_tree(tree).axes
    assert names(ax.get_yticklabels()) == tree.tip_labels
    ends = {tuple(each) for each in segments(ax, "branches")[:, -1]}
    assert {(depth, row) for row, depth in enumerate(tree.depth[tree.tips])} <= ends
    matrix = pf.vcv(tree).to_pandas()
    for given in (pf.vcv(tree), matrix.iloc[::-1, ::-1]):
        ax = pf.plot_covariance(given).axes[1]
        labels = names(ax.get_yticklabels())
        np.testing.assert_allclose(ax.images[0].get_array(), matrix.loc[labels, labels])


def test_a_tree_without_lengths_and_a_matrix_without_a_tree():
    assert len(segments(pf.plot_tree("((a,b),c);").axes[0], "branches")) == 4
    matrix = pd.DataFrame([[1, -0.5], [-0.5, 1]], list("ab"), list("ab"))
    assert pf.plot_covariance(matrix).axes[0].images[0].get_clim() == (-1, 1)


def test_a_large_heat_map_is_a_sample():
    tree = pf.read_tree("(" * 9999 + "t0:1" + "".join(f",t{i}:{i}):1" for i in range(1, 10_000)) + ";")
    ax = pf.plot_covariance(pf.vcv(tree)).axes[1]
    sample = [f"t{i}" for i in np.linspace(0, 9999, 1000).round().astype(int)]
    np.testing.assert_allclose(ax.images[0].get_array(), pf.vcv(tree).to_pandas(sample))
    assert len(ax.get_yticks()) <= 40


@pytest.mark.parametrize(
    "term", ["(1|gr(Species, cov = A))", "(1|gr(Species, cov = pagel(A)))", "fcor(A, gr = Species)"]
)
def test_a_fits_tree_has_its_tips_effects_and_its_ancestors_states(term):
    fit = bird_fit(term)
    left, right = fit.plot_tree(ancestral=True).axes[:2]
    tips, species = names(left.get_yticklabels()), fit.model.data["Species"]
    assert tips == [each for each in pf.datasets.load_tree("shorebird").tip_labels if each in set(species)]
    if fit.design.blocks:
        effects = fit.ranef()["Estimate"].droplevel(["group", "coef"])
    else:
        effects = fit.residuals(method="posterior_epred")["Estimate"].set_axis(species)
    np.testing.assert_allclose(points(right, "estimate")[:, 0], effects[tips])
    states = fit.ancestral_states().set_index("depth")["Estimate"]
    (nodes,), (branches,) = marks(left, "ancestors"), marks(left, "branches")
    colours = pd.Series(np.asarray(nodes.get_array()), points(left, "ancestors")[:, 0])
    np.testing.assert_allclose(colours, states[colours.index])
    at_tips = np.isclose(segments(left, "branches")[:, -1, 0], left.dataLim.x1, rtol=1e-3)
    centre = fit.fitted(re_formula="NA")["Estimate"].mean()
    np.testing.assert_allclose(branches.get_array()[at_tips], centre + effects[tips], atol=0.03)


def test_traits_stand_beside_their_tips():
    tree = pf.read_tree("((a_1:1,b:1):3,c:4);")
    traits = pd.DataFrame({"mass": [1.0, 2, 4, 9], "diet": list("xxyy")}, ["c", "a 1", "a 1", "absent"])
    _, mass, diet = pf.plot_tree(tree, traits=traits).axes
    np.testing.assert_array_equal(np.ma.filled(marks(mass, "trait")[0].get_offsets(), np.nan)[:, 0], [3, np.nan, 1])
    boxes = [path.get_extents().extents for path in marks(diet, "trait")[0].get_paths()]
    np.testing.assert_allclose(boxes, [[0, -0.5, 0.5, 0.5], [0.5, -0.5, 1, 0.5], [0, 1.5, 1, 2.5]])
    with pytest.raises(pf.PhyloformulaError, match="set_index"):
        pf.plot_tree(tree, traits=traits.reset_index())
    fit = bird_fit()
    tips, _, observed = fit.plot_tree().axes
    eggs = fit.model.data.set_index("Species")["Egg.Mass"][names(tips.get_yticklabels())]
    np.testing.assert_allclose(points(observed, "trait")[:, 0], np.log(eggs))


@pytest.mark.parametrize("name", AWKWARD_TREES)
def test_a_fan_has_its_tips_at_their_depths(name):
    tree = pf.read_tree(AWKWARD_TREES[name])
    (branches,) = marks(pf.plot_tree(tree, layout="fan").axes[0], "branches")
    radii = [np.hypot(*each[-1]) for each in branches.get_segments()]
    stem = tree.depth[len(tree.parent) - len(radii) - 1]
    np.testing.assert_allclose(radii, (tree.depth[-len(radii) :] - stem) / (tree.depth.max() - stem), atol=1e-12)


def test_pairs_show_the_trees_correlation():
    tree, data = pf.read_tree("((a_1:1,b:1):3,c:4);"), pd.DataFrame({"sp": ["c", "a 1", "b"], "y": [0.0, 1, 2]})
    prior = pf.prior("normal(0, 5)", "Intercept") + pf.prior("constant(1)", "sigma")
    fit = pf.brm("y ~ 1 + fcor(A, gr = sp)", data, prior=prior, data2={"A": tree}, sample_prior="only", seed=1)
    near, far = fit.plot_pairs(centred=True, ndraws=4000).axes
    assert np.corrcoef(points(near, "draws").T)[0, 1] == pytest.approx(0.75, abs=0.03)
    assert np.corrcoef(points(far, "draws").T)[0, 1] == pytest.approx(0, abs=0.06)
    drawn = fit.posterior_predict(ndraws=50, seed=2)[0]
    for figure in (fit.plot_pairs(["a_1", "c"], ndraws=50, seed=2), fit.plot_pairs(rows=[(1, 0)], ndraws=50, seed=2)):
        np.testing.assert_array_equal(points(figure.axes[0], "draws"), drawn[:, [1, 0]])
        np.testing.assert_array_equal(points(figure.axes[0], "observed"), [[1, 0]])
    with pytest.raises(pf.PhyloformulaError, match="'z'"):
        fit.plot_pairs(["b", "z"])
