"""Finds where the posterior lies and its shape there, so that NUTS meets something like a standard normal.

Nothing here affects what is sampled: the result is a fixed change of variables and a starting point.
"""

from dataclasses import replace

import numpy as np

from phyloformula.errors import PhyloformulaError
from phyloformula.inference.pilot.search import Search
from phyloformula.inference.pilot.shape import measure_warp
from phyloformula.inference.pilot.whitening import MOST_COUPLED, Whitening
from phyloformula.inference.target import Target
from phyloformula.latent.pseudo_observations import Settable, log_scales
from phyloformula.latent.site_fitting import SiteFitter
from phyloformula.ops import Floats

MOST_ROUNDS = 25
MOST_REFITS = 4
RESTARTS = 4
DISTINCT = 6.0  # the distance between two modes, in posterior standard deviations
NEGLIGIBLE = 8.0  # how far a mode's log density may lie below the best


def run_pilot(target: Target, fitter: SiteFitter | None, rng: np.random.Generator, restarts: bool = False) -> Whitening:
    """Fit the sites, which are left in `target`, and return the change of variables.

    With `restarts`, also search from scattered points. The best mode becomes the centre, and chains start from
    any other that is nearly as good, so that R-hat reports it.
    """
    search = Search(target, rng.standard_normal(len(target.guess) - target.parameters))
    with np.errstate(all="ignore"):
        _settle(search, fitter, rng)
        if not search.is_dense:
            return search.whitening
        others = _other_modes(search, rng) if restarts else []
        if others and others[0].height > search.height:
            search, others[0] = others[0], search
            _settle(search, fitter, rng)
        modes = tuple(other.head for other in others if other.height > search.height - NEGLIGIBLE)
        search.reshape(target.coupled if target.coupled <= MOST_COUPLED else target.parameters)
        return replace(search.whitening, other_modes=modes, warp=None if modes else measure_warp(search))


def _settle(search: Search, fitter: SiteFitter | None, rng: np.random.Generator) -> None:
    sites = _climb(search, fitter, rng)
    if fitter is None or sites is None or not sites.rows or not search.is_dense:
        return
    # Fixed sites hold the scales back, so moving ones may lead on to another place, to be fitted again.
    for _ in range(MOST_REFITS):
        before = search.head.copy()
        _set_sites_in_motion(search.target, fitter, sites, search.whitening)
        search.advance(0)
        if np.abs(search.whitening.whiten(before)).max(initial=0) < 1.5:
            return


def _climb(search: Search, fitter: SiteFitter | None, rng: np.random.Generator) -> Settable | None:
    """Alternate between fixed sites and the parameters until neither moves, and return the sites."""
    target, sites = search.target, None
    for number in range(MOST_ROUNDS):
        if fitter is not None:
            sites = _fit_sites(target, fitter, search.whitening.centre, trust_effects=number > 0)
            search.whitening.centre[target.parameters :] = 0
        if not search.scatter(rng, width=0):
            raise PhyloformulaError(
                "No starting values were found at which the data are possible. Usually a link such as identity lets a "
                "mean or a probability leave its range: use the family's default link, or bound the coefficients."
            )
        # The joint mode of latent values and their scale may be a spike of no mass, so NUTS must do the search.
        if target.has_latents or search.advance(number):
            break
    return sites


def refit_sites(target: Target, fitter: SiteFitter, whitening: Whitening) -> Whitening:
    """Fit the sites at a posterior that a chain has found. The fields' noise is then standard again."""
    with np.errstate(all="ignore"):
        sites = _fit_sites(target, fitter, whitening.centre, trust_effects=True)
        is_parameter = np.arange(len(target.guess)) < target.parameters
        centre = np.where(is_parameter, whitening.centre, 0)
        if sites.rows:
            _set_sites_in_motion(target, fitter, sites, replace(whitening, centre=centre))
    return Whitening(centre, np.where(is_parameter, whitening.scale, 1))


def _fit_sites(target: Target, fitter: SiteFitter, position: Floats, trust_effects: bool) -> Settable:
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
        target.set_sites(fitter.set_in_motion(sites, centre, [(values(-u), values(u)) for u in steps]))


def _other_modes(search: Search, rng: np.random.Generator) -> list[Search]:
    """Return searches that ended away from this one, the highest first."""
    found = [search]

    def is_new(other: Search) -> bool:
        return all(np.linalg.norm(each.whitening.whiten(other.head)) > DISTINCT for each in found)

    for _ in range(RESTARTS):
        other = Search(search.target, search.noise)
        for number in range(8 if other.scatter(rng, width=2) else 0):
            is_settled = other.advance(number)
            if is_settled or not is_new(other):
                found += [other] * is_new(other)
                break
    return sorted(found[1:], key=lambda each: -each.height)
