"""Every picture, crossed with every conformance model."""

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from phyloformula.latent.related import related_terms
from tests.plots.looking import marks, points
from tests.support import conformance_cases, conformance_objects

pytestmark = pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
CASES = conformance_cases()
# brms's draws for smooths and Gaussian processes are in another basis.
IMPORTABLE = [name for name, case in CASES.items() if not any(f" {f}(" in case["call"] for f in ("s", "t2", "gp"))]


def pictures(fit):
    design = fit.design
    check = fit.pp_check()
    assert all(marks(ax, "observed") for ax in check.axes)
    yield check
    if any(each.plan.predictors["mu"].population.terms for each in design.responses if "mu" in each.plan.predictors):
        effects = fit.conditional_effects(resolution=5)
        assert all(np.isfinite(marks(ax, "estimate")[0].get_ydata()).all() for ax in effects.axes)
        yield effects
    if design.blocks:
        forest = fit.plot_effects(total=True)
        assert {len(points(ax, "estimate")) for ax in forest.axes} == {len(each.levels) for each in design.blocks}
        yield forest
    for term in [each for each in related_terms(design) if each.follows_one_tree][:1]:
        which = {"resp": term.naming.resp or None, "dpar": term.naming.dpar or None, "nlpar": term.naming.nlpar or None}
        tree = fit.plot_tree(group=term.name, **which)
        assert len(points(tree.axes[1], "estimate")) == len(term.covariance.levels)
        yield tree


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * bool(i % 4)) for i, name in enumerate(IMPORTABLE)]
)
def test_on_brmss_draw(name):
    model = pf.from_r(CASES[name]["call"], **conformance_objects())
    assert list(pictures(model.from_draws(pd.DataFrame([CASES[name]["one_draw"]["values"]] * 25))))


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_after_sampling(name):
    fit = pf.from_r(CASES[name]["call"], **conformance_objects()).fit(seed=1, iter=400, chains=2)
    for figure in [*pictures(fit), fit.plot(), fit.plot_estimates()]:
        figure.draw_without_rendering()
