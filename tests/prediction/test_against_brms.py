"""Figures from brms 2.23 for `Reaction ~ Days + (Days|Subject)` on the sleep study, with 4,000 draws and seed 1."""

import pytest

import phyloformula as pf

pytestmark = pytest.mark.filterwarnings("ignore:Pareto k")


@pytest.fixture(scope="module")
def fit():
    return pf.brm("Reaction ~ Days + (Days|Subject)", pf.datasets.load("sleepstudy"), seed=1, progress=False)


def test_r_squared(fit):
    table = fit.bayes_r2()
    assert list(table.loc["R2"]) == pytest.approx([0.7912, 0.0175, 0.7525, 0.8204], abs=0.005)
    assert list(table.loc["R2_marginal"][:2]) == pytest.approx([0.2825, 0.0648], abs=0.01)


def test_loo(fit):
    conditional, integrated = fit.loo(integrate=False), fit.loo()
    assert [conditional.elpd, conditional.se, conditional.p] == pytest.approx([-861.77, 22.53, 34.63], abs=2)
    assert integrated.elpd == pytest.approx(-861.77, abs=2.5)
    assert integrated.pareto_k.max() < conditional.pareto_k.max()
