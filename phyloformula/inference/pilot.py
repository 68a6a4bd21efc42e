"""Finds where the posterior lies and its shape there, so that NUTS meets something like a standard normal.

Nothing here affects what is sampled: the result is a fixed change of variables and a starting point.
"""

from dataclasses import replace

import numpy as np

from phyloformula.errors import PhyloformulaError
from phyloformula.inference.ascent import ascend
from phyloformula.inference.site_fitting import SiteFitter
from phyloformula.inference.sites import Settable, log_scales
from phyloformula.inference.target import Target
from phyloformula.inference.whitening import MOST_COUPLED, Whitening
from phyloformula.ops import Floats

MOST_ROUNDS = 25
SETTLED = 0.3  # a move of the parameters, in posterior standard deviations
MOST_REFITS = 4
RESTARTS = 4
DISTINCT = 6.0  # the distance between two modes, in posterior standard deviations
NEGLIGIBLE = 8.0  # how far a mode's log density may lie below the best


class _Search:
    """Maximises the density over the coupled coordinates, averaged over a fixed pair of opposite noises."""

    def __init__(self, target: Target, noise: Floats) -> None:
        self.target, self.size = target, target.coupled
        self.noises = [noise, -noise] if len(noise) else [noise]
        self.whitening = Whitening(target.guess.copy(), target.spread)
        self.is_dense = not target.has_latents and target.parameters <= MOST_COUPLED

    @property
    def head(self) -> Floats:
        return self.whitening.centre[: self.size]

    def density(self, u: Floats) -> tuple[float, Floats]:
        """Return the density and its gradient a step `u` from the centre; minus infinity where either fails."""
        head = self.head + self.whitening.step(u)
        total, gradient = 0.0, np.zeros(self.size)
        for noise in self.noises:
            value, slope = self.target.density(np.concatenate([head, noise]))
            total, gradient = total + value, gradient + slope[: self.size]
        total = total if np.isfinite(total + gradient.sum()) else -np.inf
        return total / len(self.noises), self.whitening.pull_back(gradient) / len(self.noises)

    @property
    def height(self) -> float:
        return self.density(np.zeros(self.size))[0]

    def scatter(self, rng: np.random.Generator, width: float) -> bool:
        """Move to a random point where the density is finite, if there is one."""
        for attempt in range(200):
            u = rng.uniform(-1, 1, self.size) * max(width * 0.98**attempt, attempt / 60 * (width == 0))
            if np.isfinite(self.density(u)[0]):
                self.head[:] += self.whitening.step(u)
                return True
        return False

    def advance(self, number: int) -> bool:
        """Take the `number`-th turn of rescaling and climbing, and tell whether the parameters have settled."""
        if self.target.parameters <= MOST_COUPLED and (number < 3 or self.target.parameters < 30):
            self.reshape(self.target.parameters)
        # The bound keeps a step within reach of the sites, and finite when the density has no maximum.
        u = ascend(self.density, self.size, reach=50.0 * 2**number)
        self.head[:] += self.whitening.step(u)
        return number > 0 and np.abs(u[: self.target.parameters]).max(initial=0) < SETTLED

    def reshape(self, size: int) -> None:
        """Rescale the first `size` coordinates by the curvature at the centre."""
        old, step = self.whitening, 0.05
        steps = step * np.eye(size, self.size)
        slopes = [self.density(-each)[1][:size] - self.density(each)[1][:size] for each in steps]
        curvature = np.array(slopes).reshape(size, size) / (2 * step)
        curvature = np.where(np.isfinite(curvature), curvature, 100 * np.eye(size))
        # Where the density is flat, a direction may widen only so far at once.
        own = np.abs(np.diag(curvature)).clip(0.1) ** -0.5
        if not self.is_dense:
            self.whitening = Whitening(
                old.centre, old.scale * np.pad(own, (0, len(old.scale) - size), constant_values=1)
            )
            return
        eigenvalues, vectors = np.linalg.eigh((curvature + curvature.T) / 2 * np.outer(own, own))
        root = own[:, None] * (vectors * np.abs(eigenvalues).clip(0.01) ** -0.5) @ vectors.T
        matrix = np.array([old.step(np.pad(column, (0, self.size - size)))[:size] for column in root.T]).T
        self.whitening = Whitening(old.centre, old.scale, _symmetric_root(matrix.reshape(size, size)))


def _symmetric_root(matrix: Floats) -> Floats:
    """Return another root of the same covariance, in which each new axis stays near one parameter."""
    scale = np.linalg.norm(matrix, axis=1)
    left, singular, _ = np.linalg.svd(matrix / scale[:, None])
    return scale[:, None] * (left * singular.clip(1e-10)) @ left.T


def run_pilot(target: Target, fitter: SiteFitter | None, rng: np.random.Generator, restarts: bool = False) -> Whitening:
    """Fit the sites, which are left in `target`, and return the change of variables.

    With `restarts`, also search from scattered points. The best mode becomes the centre, and chains start from
    any other that is nearly as good, so that R-hat reports it.
    """
    search = _Search(target, rng.standard_normal(len(target.guess) - target.coupled))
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
    return replace(search.whitening, other_modes=modes)


def _settle(search: _Search, fitter: SiteFitter | None, rng: np.random.Generator) -> None:
    """Alternate between the sites and the parameters until neither moves."""
    target = search.target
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
        if target.has_latents:
            return
        if search.advance(number):
            break
    if fitter is None or not sites.rows or not search.is_dense:
        return
    # Fixed sites hold the scales back, so moving ones may lead on to another place, to be fitted again.
    for _ in range(MOST_REFITS):
        before = search.head.copy()
        _set_sites_in_motion(target, fitter, sites, search.whitening)
        search.advance(0)
        if np.abs(search.whitening.whiten(before)).max(initial=0) < 1.5:
            return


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


def _other_modes(search: _Search, rng: np.random.Generator) -> list[_Search]:
    """Return searches that ended away from this one, the highest first."""
    found = [search]

    def is_new(other: _Search) -> bool:
        return all(np.linalg.norm(each.whitening.whiten(other.head)) > DISTINCT for each in found)

    for _ in range(RESTARTS):
        other = _Search(search.target, search.noises[0])
        for number in range(8 if other.scatter(rng, width=2) else 0):
            is_settled = other.advance(number)
            if is_settled or not is_new(other):
                found += [other] * is_new(other)
                break
    return sorted(found[1:], key=lambda each: -each.height)
