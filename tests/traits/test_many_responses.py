"""Many correlated effects: the passes for whole matrices, and intercepts that follow their covariance."""

import numpy as np
import pytest

import phyloformula as pf
from benchmarks.simulate import many_traits
from phyloformula.inference.pilot.linking import link_intercepts
from phyloformula.inference.pilot.run import climb_from_guess
from phyloformula.inference.sampling import prepare
from tests.exactness import differences, random_position


def traits(tips, count, missing=0.0, term="(1|p|gr(phylo, cov = A))", **arguments):
    d, tree = many_traits(tips, count, missing)
    formula = f"mvbind({', '.join(d.columns[:-1])}){' | mi()' * bool(missing)} ~ {term}"
    return pf.Model(formula, d, data2={"A": pf.read_tree(tree)}, **arguments)


@pytest.mark.parametrize("missing", [pytest.param(0, marks=pytest.mark.long), 0.3])
def test_thirteen_responses_are_integrated_out_like_twelve(missing):
    target, (field,), _ = prepare(traits(30, 13, missing).design, "auto")
    assert field.role == "integrated"
    assert len(target.guess) == 3 * 13 + 13 * 12


def test_intercepts_that_follow_the_effects_are_an_exact_change_of_variables():
    design = traits(40, 3, prior=pf.prior("normal(1, 0.5)", "Intercept", resp="y2")).design
    target, _, _ = prepare(design, "auto")
    plain = target.copy()
    link_intercepts(climb_from_guess(target, None, np.random.default_rng(0)))
    ((linked, coordinates),) = target.linked

    def unmapped(position):
        moved = position.copy()
        moved[coordinates] = [target.values(position)[key].item() for key in linked.keys]
        return moved

    for seed in range(3):
        position = random_position(target, seed)
        jacobian = differences(unmapped, position)
        density, gradient = target.density(position)
        assert abs(np.linalg.det(jacobian) - 1) > 0.01
        assert density == pytest.approx(plain.density(unmapped(position))[0] + np.linalg.slogdet(jacobian)[1])
        np.testing.assert_allclose(gradient.copy(), differences(lambda x: target.density(x)[0], position), atol=1e-4)
        assert target.values(position)["b_y2_Intercept"] == pytest.approx(unmapped(position)[coordinates[1]])
