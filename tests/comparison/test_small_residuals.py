"""Leave-one-out densities where the residuals are tiny beside the effects, against dense algebra."""

import numpy as np
import pytest
from scipy import linalg, stats

import phyloformula as pf
from phyloformula.latent.sparse_field import SparseField
from phyloformula.latent.spectral_field import SpectralField
from tests.structures.dense import at_rows, fit_at, given_others, same
from tests.structures.simulated import everything, tree
from tests.structures.solvers import use_solver

pytestmark = pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
SIZE = 12
DATA, DATA2 = everything(SIZE)
DATA2 |= {"T": tree(SIZE, np.random.default_rng(2), "t")}
DATA = DATA.assign(tip=DATA2["T"].tip_labels, is_noisy=np.arange(SIZE) % 3 == 0)
PEDIGREE, TREE = at_rows(DATA2["D"], DATA.animal), at_rows(pf.vcv(DATA2["T"]).to_pandas(), DATA.tip)
SIGMAS = [1e-3, 1e-5, 1e-6, 1e-7, 1e-9, 1e-30]


def scores(formula, **values):
    model = pf.Model(formula, DATA, data2=DATA2)
    sds = {block.sd.key: np.ones(block.sd.shape) for block in model.design.blocks}
    return fit_at(model, 100, **sds, **values)[0].loo().elpd_i.to_numpy()


@pytest.mark.parametrize("sigma", SIGMAS)
@pytest.mark.parametrize(
    ("solver", "terms", "covariance"),
    [
        (None, "(1|gr(tip, cov=T))", TREE),
        (None, "(x||gr(tip, cov=T))", TREE * (1 + np.outer(DATA.x, DATA.x))),
        (SparseField, "(1|gr(animal, cov=A))", PEDIGREE),
        (SparseField, "(1|gr(tip, cov=T)) + (1|site)", TREE + same(DATA.site)),
        (SpectralField, "(1|gr(animal, cov=D))", PEDIGREE),
    ],
    ids=["tree", "slopes", "pedigree", "crossed", "dense"],
)
def test_one_sigma(solver, terms, covariance, sigma, monkeypatch):
    if solver:
        use_solver(monkeypatch, solver)
    expected = given_others(DATA.y.to_numpy(), covariance + sigma**2 * np.diag(1 / DATA.s))
    found = scores(f"y | weights(s) ~ 0 + {terms}", sigma=sigma)
    weighting = (1 - DATA.s) * np.log(2 * np.pi * sigma**2) / 2 - np.log(DATA.s) / 2
    np.testing.assert_allclose(found, expected + weighting, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("sigma", SIGMAS)
def test_rows_with_ordinary_residuals_keep_them(sigma, monkeypatch):
    use_solver(monkeypatch, SparseField)
    residuals = np.diag(np.where(DATA.is_noisy, 1, sigma) ** 2)
    expected = given_others(DATA.y.to_numpy(), PEDIGREE + same(DATA.site) + residuals)
    formula = "bf(y ~ 0 + (1|gr(animal, cov=A)) + (1|site), sigma ~ 0 + is_noisy)"
    found = scores(formula, b_sigma=[np.log(sigma), 0])
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("sigma", SIGMAS)
@pytest.mark.parametrize(("term", "matrix"), [("tip, cov=T", TREE), ("animal, cov=D", PEDIGREE)], ids=["tree", "dense"])
def test_one_of_two_responses(term, matrix, sigma):
    residuals = np.array([[sigma, 0], [0.6, 0.8]])
    covariance = np.kron(np.eye(2), matrix) + np.kron(residuals @ residuals.T, np.eye(SIZE))
    precision, y = linalg.inv(covariance), np.r_[DATA.y, DATA.z]
    pairs = np.column_stack([np.arange(SIZE), SIZE + np.arange(SIZE)])
    left_out = [linalg.inv(precision[np.ix_(pair, pair)]) for pair in pairs]
    expected = [
        stats.multivariate_normal.logpdf(own @ precision[pair] @ y, cov=own)
        for pair, own in zip(pairs, left_out, strict=True)
    ]
    formula = f"bf(mvbind(y, z) ~ 0 + (1|p|gr({term}))) + set_rescor(TRUE)"
    found = scores(formula, sigma_y=sigma, sigma_z=1.0, Lrescor=np.array([[1, 0], [0.6, 0.8]]))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
