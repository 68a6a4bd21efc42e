"""Searches a posterior for its other modes.

They arise where a prior is at odds with the data, where one variance can stand in for another, and in mixtures and
curves. So searches start where the data alone, the prior alone and each variance alone would put the parameters, and
from scattered points. A search ends as soon as it nears a known mode, which makes the usual case cheap.
"""

import copy
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from phyloformula.inference.pilot.run import fit_sites, settle
from phyloformula.inference.pilot.search import Search
from phyloformula.latent.site_fitting import SiteFitter
from phyloformula.ops import Floats, Indices

NEAR = 2.0  # the distance from a mode, in its standard deviations, at which a search has arrived
FAR = 4.0  # the distance from a mode, likewise, at which the data or a prior are at odds with it
SWITCHED_OFF = 3.0  # how far a standard deviation is lowered, on the log scale
MOST_VARIANCES = 8
MOST_STARTS = 100
ROUNDS = 10  # of rescaling and climbing, after which a search that has not settled is given up
MORE_SCATTERED = 12  # further starts after each new mode that matters
MOST_EVALUATIONS = 40_000  # about twice what the shortest sampling takes
IRRELEVANT = 30.0  # how far a mode's rough log mass may lie below the best


class Start(NamedTuple):
    """Where a search begins, and the coordinates that stay there until the others have adapted."""

    head: Floats
    held: Indices | None = None


class Starts:
    """The places from which other modes may be reached, given one mode."""

    def __init__(self, home: Search, fitter: SiteFitter | None) -> None:
        self.home, self.target = home, home.target
        self.latents = np.setdiff1d(np.arange(self.target.parameters), self.target.non_latent)
        # Everything but the variances, which adapt to them.
        self.coefficients = np.setdiff1d(self.target.non_latent, self.target.variances)
        self._prior_mode = self._highest_prior()
        self.by_prior, self.by_data = self._prior_alone(), self._data_alone(fitter)

    def _prior(self, head: Floats) -> tuple[float, Floats]:
        return self.target.prior(np.concatenate([head, self.home.whitening.centre[len(head) :]]))

    def _highest_prior(self) -> Floats:
        """Bisect each coordinate on the sign of its prior's slope. One whose prior has no mode stays at home."""
        own, head = self.target.non_latent, self.home.head.copy()
        centre, deviations = head[own], self.home.whitening.deviations[own]
        sides = np.sign(self._prior(head)[1])
        limit = np.arcsinh(np.where(self.target.is_bounded[own], 25 / deviations, 1e12))
        low, high = np.zeros(len(own)), limit
        for _ in range(12):
            middle = (low + high) / 2
            head[own] = centre + sides * deviations * np.sinh(middle)
            is_rising = self._prior(head)[1] * sides > 0
            low, high = np.where(is_rising, middle, low), np.where(is_rising, high, middle)
        head[own] = np.where(high < limit, centre + sides * deviations * np.sinh(low), centre)
        return head

    def _prior_alone(self) -> Floats | None:
        """Return home with the coefficients where their priors are highest, unless that gains too little."""
        head = self.home.head.copy()
        head[self.coefficients] = self._prior_mode[self.coefficients]
        return head if self._prior(head)[0] > self._prior(self.home.head)[0] + NEAR**2 / 2 else None

    def _data_alone(self, fitter: SiteFitter | None) -> Floats | None:
        """Return where the likelihood is highest, unless the priors hardly pull on the coefficients."""
        deviations = self.home.whitening.deviations[: self.home.size]
        slopes = [self._prior(self.home.head + side * deviations)[1] for side in (-1, 1)]
        pulls = np.abs(slopes).max(axis=0) * deviations[self.target.non_latent]
        # A bounded parameter's flat prior has a slope of up to 1 on the unbounded scale.
        is_pulled = (pulls > 0.5) & ~(self.target.is_bounded[self.target.non_latent] & (np.abs(slopes).max(axis=0) < 1))
        if not is_pulled[np.isin(self.target.non_latent, self.coefficients)].any():
            return None
        # A prior much narrower than the likelihood has set the scales at home, so begin again.
        search, fitter = Search(self.target.copy(), self.home.noise), copy.copy(fitter)
        search.sees_prior = False
        for _ in range(4):
            if fitter is not None:
                fit_sites(search.target, fitter, search.whitening.centre, trust_effects=False)
            search.reshape(self.target.parameters if search.is_dense else 0)
            if search.climb(self.latents) < 1:
                break
        return search.head

    @property
    def has_conflict(self) -> bool:
        """Whether the priors and the data disagree by much."""
        own = self.target.non_latent
        is_bounded, deviations = self.target.is_bounded[own], self.home.whitening.deviations[own]
        slopes = np.abs(self._prior(self.home.head)[1])
        moves = np.abs((self.home.head if self.by_data is None else self.by_data) - self.home.head)[own] / deviations
        gain = 0 if self.by_prior is None else self._prior(self.by_prior)[0] - self._prior(self.home.head)[0]
        return bool(gain > FAR**2 / 2 or (np.where(is_bounded, slopes, moves) > FAR).any())

    def planned(self) -> list[Start]:
        ends = [head for head in (self.by_data, self.by_prior) if head is not None]
        starts = [Start(head, self.coefficients) for head in ends]
        starts += self._each_variance_alone(self.home.head, np.zeros(0, np.int64))
        for head in ends if self.has_conflict else ():
            starts += self._each_variance_alone(head, self.coefficients)
        return starts + list(self._either_end())

    def _each_variance_alone(self, origin: Floats, held: Indices) -> Iterator[Start]:
        variances = self.target.variances
        lowest = np.minimum(origin - SWITCHED_OFF, self._prior_mode)
        # With more, they are those of many responses, and no one of them can stand in for all the others.
        for own in variances if 1 < len(variances) <= MOST_VARIANCES else ():
            head, others = origin.copy(), variances[variances != own]
            head[others], head[own] = lowest[others], max(origin[own], self.target.guess[own])
            yield Start(head, np.concatenate([held, others]))

    def _either_end(self) -> Iterator[Start]:
        """Shapes, ranges and correlations can also stand in for a variance. Try each low and high, if they are few."""
        bounded = self.coefficients[self.target.is_bounded[self.coefficients]]
        for own in bounded if len(bounded) <= MOST_VARIANCES else ():
            for side in (-1, 1):
                head = self.home.head.copy()
                head[own] += side * SWITCHED_OFF
                yield Start(head, np.array([own]))

    def scattered(self, count: int, rng: np.random.Generator) -> list[Start]:
        """Return points around the guess, within 1 to 3 times its uncertainty."""
        own, heads = self.target.non_latent, np.tile(self.target.guess[: self.home.size], (count, 1))
        heads[:, own] += rng.uniform(1, 3, (count, 1)) * rng.uniform(-1, 1, (count, len(own))) * self.target.spread[own]
        return [Start(head) for head in heads]

    def crossed(self, one: Floats, other: Floats, rng: np.random.Generator) -> list[Start]:
        """Return mixtures of two modes, since each coefficient may side with its prior or the data on its own."""
        count = min(4, 2 ** min(len(self.coefficients), 3) - 2) if self.has_conflict else 0
        return [Start(np.where(rng.random(len(one)) < 0.5, one, other), self.coefficients) for _ in range(count)]


class Survey:
    """The modes that searches have reached, for a target without latent values.

    Attributes
    ----------
    is_complete
        False if the searches ended while they were still finding modes that matter.
    """

    def __init__(self, home: Search, fitter: SiteFitter | None, rng: np.random.Generator, is_rugged: bool) -> None:
        self.found, self.log_masses = [home], [_rough_log_mass(home)]
        self.fitter, self.rng, self.is_rugged = fitter, rng, is_rugged
        self.is_complete, self._evaluations = True, 0

    def search(self, scattered: int) -> list[Search]:
        """Return the modes that may matter. In a rugged posterior, sites from one mode say little of another."""
        starts = Starts(self.found[0], self.fitter)
        waiting = deque(starts.planned() + starts.scattered(scattered, self.rng))
        has_own_sites = self.fitter is not None and (self.is_rugged or starts.has_conflict)
        last_news = number = 0
        while waiting and number < MOST_STARTS and self._evaluations < MOST_EVALUATIONS:
            number += 1
            if (search := self._climb(waiting.popleft(), has_own_sites)) is None:
                continue
            best, log_mass = self.found[int(np.argmax(self.log_masses))], _rough_log_mass(search)
            if log_mass > max(self.log_masses) - IRRELEVANT or self.is_rugged:
                waiting += starts.crossed(best.head, search.head, self.rng)
                waiting += starts.scattered(MORE_SCATTERED if self.is_rugged else 2, self.rng)
            last_news = number if log_mass > max(self.log_masses) - FAR else last_news
            self.found.append(search)
            self.log_masses.append(log_mass)
        self.is_complete = not waiting or last_news <= number / 2
        order = np.argsort(self.log_masses)[::-1]
        return [self.found[k] for k in order if not self.log_masses[k] < self.log_masses[order[0]] - IRRELEVANT]

    def _is_known(self, head: Floats) -> bool:
        size = self.found[0].target.parameters
        return any(np.linalg.norm(search.whitening.whiten(head[:size])) < NEAR for search in self.found)

    def _climb(self, start: Start, has_own_sites: bool) -> Search | None:
        """Return the mode that a start leads to, if it is new."""
        search, fitter = self.found[0].at(start.head), copy.copy(self.fitter)
        try:
            if fitter is not None and has_own_sites:
                search.target = search.target.copy()
                fit_sites(search.target, fitter, search.whitening.centre, trust_effects=False)
            if not np.isfinite(search.height):
                return None
            if start.held is not None:
                search.climb(start.held)
            if not has_own_sites:
                search.climb(is_done=self._is_known)
                if self._is_known(search.head):
                    return None
                search.target = search.target.copy()
            if not settle(search, fitter, self.rng, self._is_known, ROUNDS) or self._is_known(search.head):
                return None
            if fitter is not None and any(_is_on_slope_of(known, search) for known in self.found):
                return None
            return search if _is_a_mode(search, self.is_rugged) else None
        except np.linalg.LinAlgError:  # a search that ran off to where nothing can be computed
            return None
        finally:
            self._evaluations += search.evaluations


def _is_a_mode(search: Search, is_rugged: bool) -> bool:
    """A mixture's component can shrink onto tied values without end. Such a spike is no mode to sample.

    Elsewhere a search that is still climbing has found something, which short chains can make out.
    """
    height, slopes = search.density(np.zeros(search.size))
    is_resolved = search.whitening.deviations[: search.size] > 1e-13 * np.abs(search.head)
    return bool(np.isfinite(height) and is_resolved.all() and (np.abs(slopes).max() < 1 or not is_rugged))


def _is_on_slope_of(known: Search, search: Search) -> bool:
    """Tell whether a peak is only one of its own sites: a known mode's suit it as well, and lead straight uphill."""
    heights = [known.at(head).height for head in np.linspace(search.head, known.head, 10)]
    return bool(heights[0] > search.height - 1 and heights[0] <= min(heights[1:]))


def _rough_log_mass(search: Search) -> float:
    """Return Laplace's approximation, up to a constant."""
    return search.height + search.whitening.log_determinant
