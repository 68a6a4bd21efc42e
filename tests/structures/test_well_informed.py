"""Where the data say much about every level, a rough change of variables is not enough to find the posterior."""

import itertools

import pytest

from tests.structures.well_informed import RESPONSES, SLOPE, STRUCTURES, model

QUICK = [("dense", "poisson"), ("dense", "Gamma(log)"), ("space", "bernoulli")]
CASES = [
    case if case in QUICK else pytest.param(*case, marks=pytest.mark.long)
    for case in itertools.product(STRUCTURES, RESPONSES)
]


@pytest.mark.filterwarnings("error::phyloformula.PhyloformulaWarning")
@pytest.mark.parametrize(("structure", "family"), CASES)
def test_it_converges_near_the_true_slope(structure, family):
    slope = model(structure, family, size=150).fit(seed=1).summary().loc["b_x"]
    assert abs(slope["Estimate"] - SLOPE) < 4 * slope["Est.Error"]
    assert slope["Est.Error"] < (0.2 if family == "bernoulli" else 0.1)  # 300 binary rows alone leave about 0.14
