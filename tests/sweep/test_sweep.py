"""Random models at the defaults: none may be wrong without saying so, and nearly all must converge."""

from functools import cache

import pytest

from tests.sweep.cases import FEATURES, generate
from tests.sweep.verdicts import Verdict, calibration, judge

SEEDS, SLICE = 500, 60


@cache
def verdict_of(seed):
    return judge(generate(seed))


@pytest.mark.long
@pytest.mark.ci
def test_every_feature_is_reached_and_a_seed_repeats():
    cases = [generate(seed) for seed in range(SEEDS)]
    assert {pair for case in cases for pair in case.chosen.items()} == {
        (axis, name) for axis, features in FEATURES.items() for name in features
    }
    assert generate(7).data.equals(cases[7].data)


def test_the_judge_tells_a_wrong_posterior_from_a_right_one():
    chosen = {"family": "gaussian", "size": "60x1", "units": "standard", "covariance": "brownian"}
    case = generate(0, **chosen, term="no_term", addition="no_addition", priors="true_priors")
    assert judge(case)[1:4] == ("converged", "", "quadrature")
    case.group_matrix = 2 * case.group_matrix
    assert "sd_sp__Intercept" in judge(case).reason


def test_calibration_tells_intervals_that_are_too_narrow():
    def verdicts(ranks):
        return [Verdict("", "converged", ranks={"b": rank}) for rank in ranks]

    even = [(k + 0.5) / 100 for k in range(100)]
    assert calibration(verdicts(even))["b"] > 0.5
    assert calibration(verdicts(3 * rank**2 - 2 * rank**3 for rank in even))["b"] < 0.01


@pytest.mark.long
@pytest.mark.parametrize("count", [pytest.param(SLICE, marks=pytest.mark.ci), SEEDS])
def test_no_fit_is_wrong_without_saying_so(count):
    verdicts = [verdict_of(seed) for seed in range(count)]
    assert not [verdict[:3] for verdict in verdicts if verdict.status == "wrong"]
    unconverged = [verdict[:3] for verdict in verdicts if verdict.status == "warned"]
    assert len(unconverged) <= max(3, count // 100), unconverged
    chances = calibration(verdicts)
    assert min(chances.values()) > 0.002 / len(chances), chances
