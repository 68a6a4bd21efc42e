"""`rank=`: its prior against direct simulation, and its field against the plain model."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula.inference.sampling import prepare
from phyloformula.latent.factor_field import FactorField
from phyloformula.priors.simulate import draw_prior
from phyloformula.terms import groups
from tests import exactness
from tests.terms.helpers import data, model
from tests.traits.test_gaps import gappy

TREE = "(1|p|gr(phylo, cov = A, rank = 2))"


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_holding_the_rotation_leaves_the_prior_of_the_correlations_as_it_is(rank):
    design = model(f"mvbind(y, y2, ynl, ywave) ~ (1|p|gr(g, rank = {rank}))").design
    (block,), rng = design.blocks, np.random.default_rng(1)
    values = draw_prior(block.parameters, design.priors, 4000, rng)
    y = rng.standard_normal((4000, 4, rank))
    lengths = (y**2).sum(axis=-1, keepdims=True)
    loadings = y * np.sqrt((1 - np.exp(-lengths / rank)) / lengths)
    expected = (loadings @ loadings.mT)[(slice(None), *np.tril_indices(4, -1))]
    found = block.cor.to_columns(values[block.cor.key])
    for statistic in (lambda r: r[:, 0], lambda r: r[:, 5], lambda r: r[:, :3].prod(axis=1), lambda r: r.sum(axis=1)):
        assert stats.ks_2samp(statistic(found), statistic(expected)).pvalue > 1e-3
    free = values[block.factors.free.key][0]
    diagonal = stats.chi(rank - np.arange(rank)).logpdf(np.exp(free[:rank])) + free[:rank]
    density = block.factors.free.density({block.factors.free.key: free})
    assert density == pytest.approx(diagonal.sum() + stats.norm.logpdf(free[rank:]).sum())


@pytest.mark.parametrize(
    "formula",
    [
        f"bf(a | mi() ~ {TREE}) + bf(cnt | mi() ~ {TREE}, family = poisson) + bf(y ~ {TREE})",
        pytest.param(f"mvbind(a, b, c) | mi() ~ {TREE} + (1|q|gr(species, rank = 1))", marks=pytest.mark.long),
        pytest.param("mvbind(y, y2) ~ (x|p|gr(site, cov = S, rank = 2))", marks=pytest.mark.long),
        pytest.param(f"mvbind(y, y2, ynl) ~ {TREE} + (1|q|gr(h, rank = 1))", marks=pytest.mark.long),
        pytest.param("mvbind(y, y2, ynl) ~ (1|p|gr(phylo, cov = ou(A), rank = 1))", marks=pytest.mark.long),
        pytest.param("mvbind(y, y2, ynl) ~ (1|p|gr(site, cov = matern(lon, lat), rank = 1))", marks=pytest.mark.long),
    ],
)
def test_the_factors_give_the_plain_models_density(formula, monkeypatch):
    monkeypatch.setattr(groups, "MOST_WHOLE", 2)
    built = model(f"bf({formula})".replace("bf(bf(", "(bf(") + " + set_rescor(FALSE)", d=gappy().head(18))
    if "matern" not in formula:
        assert any(isinstance(field, FactorField) for field in prepare(built.design, "auto")[1])
    exactness.assert_same_density(built)
    exactness.assert_gradient_is_right(built)


@pytest.mark.long
def test_few_gaussian_effects_of_low_rank_are_integrated_out():
    built = model(f"mvbind(y, y2, ynl) ~ {TREE}", d=data().head(18))
    assert [field.role for field in prepare(built.design, "auto")[1]] == ["integrated"]
    exactness.assert_gradient_is_right(built)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("(1|p|gr(g, rank = 4))", "behind 3 effects of g. Lower it to at most 3"),
        ("(1|gr(g, rank = 2))", "with an ID"),
        ("(1|p|gr(g, rank = 0))", "whole number"),
        ("(1|p|gr(g, rank = 1.5))", "whole number"),
        ("(1|p|gr(g, rank = two))", "whole number"),
        ("(1|p|gr(g, rank = 1, cor = FALSE))", "one matrix"),
        ("(1|p|gr(phylo, rank = 1, by = species))", "one matrix"),
    ],
)
def test_a_rank_that_cannot_be_is_refused(term, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        model(f"mvbind(y, y2, ynl) ~ {term}")


def test_thousands_of_residual_correlations_must_be_asked_for():
    d = pd.DataFrame(np.eye(40), columns=[f"y{i}" for i in range(40)])
    with pytest.raises(pf.PhyloformulaError, match="780 residual correlations"):
        pf.Model(f"mvbind({', '.join(d)}) ~ (1|p|gr(g, rank = 3))", d.assign(g=d.index % 5))
