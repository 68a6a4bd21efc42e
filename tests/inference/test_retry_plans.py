"""What follows an attempt that mixed slowly, with simulated chains."""

import numpy as np
import pytest

from phyloformula.inference.retries import Outcome, Plan
from phyloformula.inference.settings import Settings


@pytest.mark.parametrize(("has_stuck", "is_lengthened"), [(True, False), (False, True)])
def test_a_chain_that_stuck_and_diverged_first_gets_shorter_steps_alone(has_stuck, is_lengthened):
    walk = np.random.default_rng(0).normal(size=(4, 1000, 1)).cumsum(axis=1)
    accepted, diverging = np.full((4, 1000), 0.8), np.zeros((4, 1000), bool)
    accepted[0, :50], diverging[0, :3] = 0.01 if has_stuck else 0.8, True
    statistics = {"diverging": diverging, "mean_tree_accept": accepted, "logp": walk[..., 0], "step_size": np.ones(4)}
    plan = Plan(Settings()).following(Outcome(statistics, walk, 1))
    assert plan.tuning.nuts["target_accept"] == 0.95
    assert (plan.stretch > 1) == is_lengthened
