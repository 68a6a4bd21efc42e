"""Limited-memory BFGS for a whitened log density.

SciPy's stops at the first point where the density is zero, and importing it takes longer than most fits.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from phyloformula.ops import Floats

MOST_STEPS = 40


def ascend(
    density: Callable[[Floats], tuple[float, Floats]],
    size: int,
    reach: float,
    flat: float = 0.02,
    is_done: Callable[[Floats], bool] = lambda _: False,
) -> Floats:
    """Return a high point, found from zero, with no coordinate beyond `reach` and no slope above `flat`.

    `density` also gives its gradient. The ascent ends early at a point that `is_done`.
    """
    point = np.zeros(size)
    height, gradient = density(point)
    history: deque[tuple[Floats, Floats]] = deque(maxlen=10)
    for _ in range(MOST_STEPS if np.isfinite(height) else 0):
        if np.abs(gradient).max(initial=0) < flat or np.abs(point).max() >= reach or is_done(point):
            break
        direction = _quasi_newton(gradient, history)
        step = direction / max(1, np.abs(direction).max() / reach)
        for _ in range(30):
            new_height, new_gradient = density(point + step)
            if new_height >= height + 1e-4 * step @ gradient:
                break
            step = step / 3
        else:
            break
        if step @ (gradient - new_gradient) > 0:
            history.append((step, gradient - new_gradient))
        point, height, gradient = point + step, new_height, new_gradient
    return point


def _quasi_newton(gradient: Floats, history: deque[tuple[Floats, Floats]]) -> Floats:
    direction, weights = gradient.copy(), []
    for step, change in reversed(history):
        weights.append(step @ direction / (step @ change))
        direction -= weights[-1] * change
    if history:
        direction *= history[-1][0] @ history[-1][1] / (history[-1][1] @ history[-1][1])
    for step, change in history:
        direction += (weights.pop() - change @ direction / (step @ change)) * step
    return direction
