"""Finds where the posterior lies and its shape there, so that NUTS meets something like a standard normal.

Nothing here affects what is sampled: the result is a fixed change of variables and a starting point.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from phyloformula.errors import PhyloformulaError
from phyloformula.inference.pilot.decoupling import decouple
from phyloformula.inference.pilot.search import Search
from phyloformula.inference.pilot.shape import measure_warp
from phyloformula.inference.pilot.whitening import MOST_COUPLED, Mode, Whitening
from phyloformula.inference.target import Target
from phyloformula.latent.pseudo_observations import MOST_SCALES, Settable, log_scales
from phyloformula.latent.site_fitting import SiteFitter
from phyloformula.ops import Floats

MOST_ROUNDS = 25
MOST_REFITS = 4


def run_pilot(target: Target, fitter: SiteFitter | None, rng: np.random.Generator) -> Whitening:
    """Fit the sites, which are left in `target`, and return the change of variables for the nearest mode."""
    with np.errstate(all="ignore"):
        return final_whitening(climb_from_guess(target, fitter, rng))


def climb_from_guess(target: Target, fitter: SiteFitter | None, rng: np.random.Generator) -> Search:
    search = Search(target, rng.standard_normal(len(target.guess) - target.parameters))
    if not settle(search, fitter, rng):
        raise PhyloformulaError(
            "No starting values were found at which the data are possible. Usually a link such as identity lets a "
            "mean or a probability leave its range: use the family's default link, or bound the coefficients."
        )
    return search


def final_whitening(search: Search) -> Whitening:
    """Measure the shape of the posterior where a search has settled."""
    if not search.is_dense:
        return search.whitening
    search.reshape(Mode(search.target, search.whitening).dense_size)
    return replace(search.whitening, warp=measure_warp(search))


def settle(
    search: Search,
    fitter: SiteFitter | None,
    rng: np.random.Generator,
    is_done: Callable[[Floats], bool] = lambda _: False,
    rounds: int = MOST_ROUNDS,
) -> bool:
    """Alternate between the sites and the parameters until neither moves, or up to a head that `is_done`.

    Tell whether there was any place to start from.
    """
    target, sites = search.target, None
    for number in range(rounds):
        if fitter is not None:
            sites = fit_sites(target, fitter, search.whitening.centre, trust_effects=number > 0)
            search.whitening.centre[target.parameters :] = 0
        if not search.scatter(rng, width=0):
            return False
        # The joint mode of latent values and their scale may be a spike of no mass, so NUTS must do the search.
        if target.has_latents or search.advance(number) or is_done(search.head):
            break
    if fitter is not None and sites is not None and sites.rows and search.is_dense:
        # Fixed sites hold the scales back, so moving ones may lead on to another place, to be fitted again.
        for _ in range(MOST_REFITS):
            if is_done(before := search.head.copy()):
                break
            _set_sites_in_motion(target, fitter, sites, search.whitening)
            search.advance(0)
            if np.abs(search.whitening.whiten(before)).max(initial=0) < 1.5:
                break
    # Until now the parameters' widths were those given the trailing fields, which may be far too narrow.
    if search.is_dense and target.coupled > target.parameters and not is_done(search.head):
        decouple(search)
        search.advance(0)
    return True


def refit_sites(target: Target, fitter: SiteFitter, whitening: Whitening) -> Whitening:
    """Fit the sites at a posterior that a chain has found. The fields' noise is then standard again."""
    with np.errstate(all="ignore"):
        sites = fit_sites(target, fitter, whitening.centre, trust_effects=True)
        is_parameter = np.arange(len(target.guess)) < target.parameters
        centre = np.where(is_parameter, whitening.centre, 0)
        if sites.rows:
            _set_sites_in_motion(target, fitter, sites, replace(whitening, centre=centre))
    return Whitening(centre, np.where(is_parameter, whitening.scale, 1))


def fit_sites(target: Target, fitter: SiteFitter, position: Floats, trust_effects: bool) -> Settable:
    sites = fitter.settings(fitter.refine(target.values(position), steps=8), trust_effects)
    target.set_sites(sites)
    return sites


def _set_sites_in_motion(target: Target, fitter: SiteFitter, sites: Settable, whitening: Whitening) -> None:
    """Refit the sites on either side of each scale, with the other parameters following as the posterior has them."""

    def values(u: Floats) -> dict[str, Floats]:
        return target.values(whitening.centre + np.pad(whitening.step(u), (0, len(target.guess) - len(u))))

    size = max(len(whitening.matrix), min(target.parameters, MOST_COUPLED))
    centre = values(np.zeros(size))
    changes = [log_scales(fitter.design, values(u)) - log_scales(fitter.design, centre) for u in 1e-3 * np.eye(size)]
    slopes = np.array(changes) / 1e-3
    if size and np.isfinite(slopes).all() and slopes.any(axis=0).all():
        steps = np.linalg.pinv(slopes) * np.linalg.norm(slopes, axis=0).clip(0.15, 0.6)[:, None]
        if len(steps) > MOST_SCALES:
            steps = 0.2 * np.linalg.pinv(slopes).sum(axis=0, keepdims=True)
        target.set_sites(fitter.set_in_motion(sites, centre, [(values(-u), values(u)) for u in steps]))
