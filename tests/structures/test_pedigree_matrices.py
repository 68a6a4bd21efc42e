"""A pedigree that comes as its relationship matrix, as brms needs it, goes the same way as the pedigree itself."""

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from phyloformula.covariance.source import as_source
from phyloformula.latent.planning import plan_fields
from phyloformula.latent.sparse_field import SparseField
from tests.structures.dense import at_rows, fit_at, given_others, same
from tests.structures.simulated import genomic, pedigree_table, relationships

RNG = np.random.default_rng(0)
TABLE = pedigree_table(4, 100, 20, RNG)
MATRIX = relationships(TABLE)
DATA = TABLE[100:].dropna(subset="dam").sample(frac=1, random_state=0)
DATA = DATA.assign(y=RNG.normal(size=len(DATA)), z=RNG.normal(size=len(DATA)), year=RNG.integers(9, size=len(DATA)))


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_the_recovered_inverse_gives_the_matrix_back(unit):
    shuffled = MATRIX.sample(frac=1, random_state=1)
    source = as_source("A", unit * shuffled[shuffled.index])
    graph = source.as_precision.graph
    assert len(graph.entries) <= 4 * len(MATRIX)
    np.testing.assert_allclose(graph.dense(np.arange(len(MATRIX))) / unit, source.matrix / unit, atol=1e-10)


def test_other_matrices_stay_as_they_are():
    twins = MATRIX.to_numpy()[np.ix_(*[[0, *range(len(MATRIX) - 1)]] * 2)]
    places = RNG.uniform(size=(len(MATRIX), 2))
    spatial = np.exp(-np.linalg.norm(places[:, None] - places, axis=-1))
    for matrix in (twins, spatial, MATRIX.round(2), genomic(MATRIX.index, 900, RNG)):
        assert as_source("A", pd.DataFrame(np.asarray(matrix), MATRIX.index, MATRIX.index)).as_precision is None


def test_rows_are_left_out_as_dense_algebra_says():
    model = pf.Model("y ~ 0 + (1|gr(animal, cov=A)) + (1|gr(dam, cov=A)) + (1|year)", DATA, data2={"A": MATRIX})
    assert [type(field) for field in plan_fields(model.design)] == [SparseField]
    fit = fit_at(model, 100, sigma=1.0, **{block.sd.key: 1.0 for block in model.design.blocks})[0]
    covariance = at_rows(MATRIX, DATA.animal) + at_rows(MATRIX, DATA.dam) + same(DATA.year) + np.eye(len(DATA))
    np.testing.assert_allclose(fit.loo().elpd_i, given_others(DATA.y.to_numpy(), covariance), atol=1e-8)


def test_breeding_values_of_several_traits_are_integrated_out():
    """With one row an animal they trade places with the residuals, however many traits there are."""
    rng = np.random.default_rng(0)
    table = pedigree_table(6, 200, 40, rng)
    data = table.dropna(subset="dam")
    data = data.assign(y=rng.normal(size=len(data)), z=rng.normal(size=len(data)), year=np.arange(len(data)) % 30)
    formula = "bf(mvbind(y, z) ~ (1|p|gr(animal, cov=A)) + (1|q|year) + (1|r|dam)) + set_rescor(TRUE)"
    fields = plan_fields(pf.Model(formula, data, data2={"A": pf.pedigree(table)}).design)
    assert "animal" in [block.name for field in fields if field.role == "integrated" for block in field.blocks]
