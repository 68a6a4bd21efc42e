"""Fits the maps by which intercepts follow their correlated group effects."""

from contextlib import suppress

import numpy as np

from phyloformula.inference.intercepts import InterceptMap
from phyloformula.inference.pilot.search import Search
from phyloformula.ops import Floats, Indices

STEP = 0.05  # in posterior standard deviations


def link_intercepts(search: Search) -> None:
    """Change the target's variables where a search has settled, and move on to the top that it has then."""
    target = search.target
    if not target.linked or target.has_latents:
        return
    values = target.values(search.whitening.centre)
    with suppress(np.linalg.LinAlgError):  # the search has not ended at a peak
        maps = [
            InterceptMap.fitted(search.head[own], np.linalg.inv(_curvature(search, own)), linked.factor(values))
            for linked, own in target.linked
        ]
        if all(np.isfinite(array).all() for fitted in maps for array in fitted):
            target.set_intercept_maps(maps)
            search.climb()


def _curvature(search: Search, coordinates: Indices) -> Floats:
    """Return minus the second derivatives in these coordinates, with all others held."""
    sizes = STEP * search.whitening.deviations[coordinates]
    moves = np.zeros((len(coordinates), search.size))
    moves[np.arange(len(coordinates)), coordinates] = sizes
    steps = np.array([search.whitening.whiten(search.head + move) for move in moves])
    changes = np.array([search.density(-step)[1] - search.density(step)[1] for step in steps]) @ steps.T
    return (changes + changes.T) / 4 / np.outer(sizes, sizes)
