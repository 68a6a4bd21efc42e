"""Correlations as matrices and heat maps, and the signal of each category."""

import numpy as np
import pytest

import phyloformula as pf
from tests.terms.helpers import as_fit, model, random_values
from tests.traits.test_many_responses import traits


def varied_fit(built, draws=40):
    fit = as_fit(built, random_values(built.design), draws)
    for draw in range(draws):
        for key, value in random_values(built.design, draw).items():
            fit.sampled.stored[key][draw] = value
    return fit


def test_the_matrices_hold_the_summaries_of_the_named_correlations():
    fit = varied_fit(traits(20, 4))
    both, summary = fit.correlations(), fit.summary()
    assert list(both.columns.unique("group")) == ["phylo", "residual"]
    assert both["phylo"].loc["y4", "y2"] == both["phylo"].loc["y2", "y4"]
    assert both["phylo"].loc["y4", "y2"] == summary.Estimate["cor_phylo__y2_Intercept__y4_Intercept"]
    assert fit.correlations("residual", "Q2.5").loc["y1", "y3"] == pytest.approx(summary.loc["rescor__y1__y3"].iloc[2])
    with pytest.raises(pf.PhyloformulaError, match="residual"):
        fit.correlations("residuals")
    with pytest.raises(pf.PhyloformulaError, match="no correlations"):
        varied_fit(model("y ~ (1|g)"), 2).correlations()


def test_the_heat_map_has_above_its_diagonal_only_what_excludes_zero():
    fit = varied_fit(traits(20, 4))
    cells = fit.plot_correlations(prob=0.1).axes[1].images[0].get_array().filled(np.nan)
    mean, low, high = (
        fit.correlations("residual", name, probs=(0.45, 0.55)).to_numpy() for name in ("Estimate", "Q45", "Q55")
    )
    np.testing.assert_allclose(np.tril(cells, -1), np.tril(mean, -1))
    np.testing.assert_allclose(np.triu(cells, 1), np.triu(np.where(low * high > 0, mean, np.nan), 1))


def test_a_printed_fit_lists_only_the_strongest_of_many_correlations():
    fit = varied_fit(traits(20, 13), 10)
    assert repr(fit).count("\ncor(") == 10
    assert "leaving out 136" in " ".join(repr(fit).split())
    assert len(fit.plot_correlations().axes) == 3


def test_each_category_has_the_signal_of_its_odds_against_the_reference():
    built = model("ycat ~ (1|p|gr(phylo, cov = A)) + (1|g)", "categorical")
    values = random_values(built.design)
    table, (first, second) = as_fit(built, values).signal(), built.design.responses[0].predictors
    binary = model("ybin ~ PHYLO + (1|g)", "bernoulli")
    same = random_values(binary.design) | {"sd_phylo": values["sd_phylo"][1:], "sd_g": values["sd_g__2"]}
    expected = as_fit(binary, same).signal().Estimate
    np.testing.assert_allclose(table.Estimate[[f"{name}__{second}" for name in expected.index]], expected)
    assert table.index[-1] == f"cor_phylo__{first}_Intercept__{second}_Intercept"
