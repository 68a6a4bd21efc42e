"""Shortens NUTS's trajectories where the pilot has made the posterior nearly a standard normal.

There a trajectory is an orbit with period 2 pi, and a quarter of it gives an independent draw. NUTS goes on to the
U-turn, at a half or beyond. That gives a draw near the mirror image of the last, which costs twice as much and says no
more about the tails. The length depends on the step size alone, so the posterior stays exact.
"""

from typing import Any

import numpy as np

from phyloformula.inference.warped import WarpedTarget

PROBES = 32
LENGTH = 2.6  # nutpie doubles a trajectory until it has at least this length, less one step
ONE_STEP, SEVEN_STEPS = 1.5, 0.38  # the sizes of which that rule takes so many
MANY = 30  # parameters
# Departures below which trajectories are cut short, and below which one step may be enough.
SMALL, SLIGHT = 1.0, 0.1


def departure_from_normal(warped: WarpedTarget, rng: np.random.Generator) -> float:
    """Return the largest mean squared gap between a parameter's slope and a standard normal's (Fisher's divergence)."""
    points = rng.standard_normal((PROBES, len(warped.u)))
    gaps = np.zeros((PROBES, warped.target.parameters))
    for gap, u in zip(gaps, points, strict=True):
        height, slopes = warped.density(u)
        if not np.isfinite(height):
            return np.inf
        gap[:] = (slopes + u)[: len(gap)]
    with np.errstate(over="ignore"):
        return float(np.square(gaps).mean(axis=0).max(initial=0))


def trajectory_settings(departure: float, parameters: int) -> dict[str, Any]:
    """Return nutpie's settings for a posterior that departs this far from a standard normal."""
    settings = {"target_integration_time": LENGTH, "mindepth": 1}
    if departure < SLIGHT:
        return settings | {"max_step_size": ONE_STEP}
    # These would take about seven steps anyway. Longer ones only diverge, at the wall that some parameter has.
    if parameters >= MANY and SMALL / 3 <= departure < 2 * SMALL:
        return settings | {"max_step_size": SEVEN_STEPS}
    return settings if departure < SMALL else {}
