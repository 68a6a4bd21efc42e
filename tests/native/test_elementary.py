import numpy as np
import pytensor.scalar as ps
import pytest
from scipy import special

from phyloformula.native.primitives import elementwise

FUNCTIONS = {
    ps.exp: np.exp,
    ps.log: np.log,
    ps.log1p: np.log1p,
    ps.sigmoid: special.expit,
    ps.softplus: lambda x: np.logaddexp(0, x),
}


@pytest.mark.parametrize("scalar_op", FUNCTIONS, ids=str)
def test_vectorised_functions_equal_the_c_library(scalar_op):
    rng = np.random.default_rng(0)
    sizes = np.concatenate([10 ** rng.uniform(-320, 308, 20_000), rng.uniform(0, 3, 20_000), rng.uniform(0, 760, 9999)])
    edges = [0, 1, np.inf, np.nan, 709.78, 709.79, 1 - 1e-16, 1 + 3e-16, 5e-324, 1.7e308]
    x = np.concatenate([sizes, -sizes, edges, np.negative(edges)])
    (found,) = elementwise(scalar_op, ("float64",), (False,)).evaluate([0], [x])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, FUNCTIONS[scalar_op](x), rtol=1e-15, atol=1e-306)
