"""Each solver gives the plain model's posterior, on each structure, whichever the planner would choose."""

import numpy as np
import pytest

import phyloformula as pf
from phyloformula.covariance import matern
from phyloformula.latent import planning
from phyloformula.latent.neighbour_field import NeighbourField
from phyloformula.latent.root_field import RootField
from phyloformula.latent.sparse_field import SparseField
from phyloformula.latent.spectral_field import SpectralField
from phyloformula.latent.tree_field import TreeField
from tests.exactness import assert_gradient_is_right, assert_same_density, integrate_effects, piloted, random_position
from tests.structures.simulated import everything
from tests.structures.solvers import use_solver

pytestmark = pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
DATA, DATA2 = everything()
ANIMAL, SHARED = "(1|gr(animal, cov=A))", "(1|p|gr(animal, cov=A))"


def long(*case):
    return pytest.param(*case, marks=pytest.mark.long)


CASES = [
    (SparseField, f"y ~ x + {ANIMAL} + (1|gr(mother, cov=A)) + (x|site)"),
    (SparseField, "k ~ x + (1|gr(animal, cov=Q)) + (1|gr(host, cov=pagel(H)))"),
    (SparseField, "y | se(s, sigma=TRUE) ~ x + (x|gr(animal, by=sex, cov=A))"),
    (SparseField, "mvbind(y, z) ~ x + (1|p|gr(animal, cov=A)) + (1|site)"),
    (SparseField, "y ~ x + (1|gr(host, cov=ou(H))) + (1|gr(area, cov=matern(lon, lat, nu=1)))"),
    (SparseField, 'k ~ x + car(W, gr=area, type="bym2")'),
    (SpectralField, "y ~ x + offset(s) + (1|gr(animal, cov=G)) + (1|site)"),
    (SpectralField, "mvbind(y, z) | weights(s) ~ x + (1|p|gr(animal, cov=A))"),
    (RootField, "k ~ x + (1|gr(host:flea, cov=H %x% P)) + (1|gr(host:flea, cov=H))"),
    (RootField, "k ~ x + (x|gr(animal, cov=A))"),
    (TreeField, "k ~ x + (1|gr(animal, cov=pagel(D)))"),
    long(SparseField, "y ~ x + (mmc(x, s)|mm(animal, mother, cov=A))"),
    long(SparseField, 'y ~ x + (1|gr(animal, cov=A, dist="student"))'),
    long(SparseField, "y ~ x + (1|gr(site:animal, cov=A))"),
    long(SparseField, "y ~ x + (1|gr(animal, cov=D)) + (1|gr(host, cov=H)) + (1|gr(flea, cov=P))"),
    long(SparseField, "y ~ x + (1|gr(host:flea, cov=kronecker(P, H))) + (1|site)"),
    long(SparseField, "y ~ x + (1|gr(effect, cov=V)) + (1|site)"),
    long(SparseField, f"bf(y ~ x + {ANIMAL}, sigma ~ x)"),
    long(
        SparseField,
        f"bf(y | subset(x > -1) ~ {SHARED}) + bf(z ~ {SHARED} + (1|site)) + set_rescor(FALSE)",
    ),
    *(long(SparseField, f'{y} ~ x + car(W, area, "{kind}")') for y in "yk" for kind in ("escar", "icar", "esicar")),
    long(SpectralField, "y ~ s(x, k=4) + (1|gr(host:flea, cov=H %x% P))"),
    long(SpectralField, "y | se(s) ~ x + (0 + x|gr(animal, cov=Q))"),
    long(TreeField, "k ~ x + (1|gr(animal, cov=G)) + (1|site)"),
]


def model_for(formula):
    return pf.Model(formula, DATA, "poisson" if str(formula).startswith("k") else "gaussian", data2=DATA2)


@pytest.mark.parametrize(("solver", "formula"), CASES)
def test_density_and_gradient(monkeypatch, solver, formula):
    use_solver(monkeypatch, solver)
    model = model_for(formula)
    assert solver in map(type, planning.plan_fields(model.design))
    # Large weights hold an exact sum or a branch of length zero. Their round-off would swamp a shorter step.
    assert_gradient_is_right(model, step=1e-3 if "esicar" in formula or "cov=V" in formula else 1e-6)
    assert_same_density(model)


@pytest.mark.parametrize("left", ["1", "x"])
def test_space_place_by_place_has_the_density_of_its_sparse_factor(monkeypatch, left):
    monkeypatch.setattr(matern, "EXACT_PLACES", 4)
    model, densities = model_for(f"k ~ x + ({left}|gr(area, cov=matern(lon, lat))) + (1|gr(host, cov=H))"), {}
    for solver in (NeighbourField, SparseField):
        use_solver(monkeypatch, solver)
        target, fields = piloted(model)
        assert solver in map(type, fields)
        assert_gradient_is_right(model)
        points = [random_position(target, seed)[: target.parameters] for seed in range(3)]
        densities[solver] = np.array([integrate_effects(target, point)[0] for point in points])
    np.testing.assert_allclose(*map(np.diff, densities.values()), atol=1e-5)
