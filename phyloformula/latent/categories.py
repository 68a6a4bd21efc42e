"""Pseudo-observations that treat a row's categories together.

Only the differences between the categories' predictors count. So each category, the reference too, has a scalar
pseudo-observation of its predictor plus a shift that all share, and that shift is integrated out. This leaves the
precision `diag(w) - w w' / sum(w)`, which is the form of the softmax's own curvature (Baker 1994, The Statistician 43).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from phyloformula import ops
from phyloformula.design.design import Design
from phyloformula.design.likelihood import State
from phyloformula.design.normal_form import Pair
from phyloformula.design.response import Response
from phyloformula.families.categorical import Categorical
from phyloformula.latent.pseudo_observations import RowSites
from phyloformula.ops import Array, Floats
from phyloformula.priors.parameter import Naming

POINTS = 64  # of a row's posterior, over which its slopes and curvatures are averaged
ROUNDS = 12  # in which `w` is matched to the curvatures. They bound it where the match would be infinite.
TINY = 1e-12


@dataclass(frozen=True, eq=False)
class CategorySites:
    response: Response
    family: Categorical

    @property
    def namings(self) -> list[Naming]:
        """Those of the categories' pseudo-observations. The reference's names no predictor."""
        return [Naming(self.response.name, dpar or ":reference") for dpar in self.family.category_dpars]

    @property
    def predictors(self) -> list[Naming]:
        return [Naming(self.response.name, dpar) for dpar in self.family.category_dpars if dpar]

    def joined(self, state: State, sites: Mapping[Naming, RowSites]) -> tuple[dict[Pair, Array], dict[Naming, Array]]:
        """Return the rows' precision by pairs of predictors, and their slopes at `state`."""
        weights = {naming: sites[naming].precision for naming in self.namings}
        pulls = {own: sites[own].information - weight * state.linear.get(own, 0.0) for own, weight in weights.items()}
        total, pull = sum(weights.values()) + TINY, sum(pulls.values())
        shares, precision = {naming: weights[naming] / total for naming in self.predictors}, {}
        for place, one in enumerate(self.predictors):
            precision[one, one] = weights[one] * (1 - shares[one])
            for other in self.predictors[:place]:
                precision[one, other] = precision[other, one] = -weights[one] * shares[other]
        return precision, {naming: pulls[naming] - share * pull for naming, share in shares.items()}

    def fitted(self, state: State, covariances: Mapping[Pair, Floats]) -> dict[Naming, RowSites]:
        """Match each row's slopes and curvatures, averaged over predictors with these covariances about `state`."""
        observed, own = state.observed[self.response.name], self.predictors
        matrices = ops.stack([ops.stack([covariances[one, other] for other in own]) for one in own], -2)
        eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(matrices[observed.positions]))
        # The symmetric root changes smoothly, so the points do too.
        shifts = (vectors * np.sqrt(eigenvalues.clip(0))[:, None]) @ vectors.mT @ _points(len(own))
        moved = {naming: state.linear[naming] + shifts[:, place].T for place, naming in enumerate(own)}
        given = self.response.given(observed, {**state.linear, **moved}, state.values)
        assert observed.y is not None
        counts = (observed.weights * ~np.isnan(observed.y).reshape(len(observed.y), -1).any(axis=1))[:, None]
        slopes, curvatures = (
            np.nan_to_num(counts * array.mean(axis=0), posinf=0, neginf=0)
            for array in self.family.derivatives(observed.y, given)
        )
        weights = curvatures
        for _ in range(ROUNDS):
            weights = curvatures / (1 - weights / (weights.sum(axis=1, keepdims=True) + TINY)).clip(1e-3)
        return {
            naming: RowSites(weight, slope + weight * state.linear.get(naming, 0.0))
            for naming, weight, slope in zip(self.namings, weights.T, slopes.T, strict=True)
        }


@cache
def _points(size: int) -> Floats:
    """Return standard normal points, (size, points), in opposite pairs and with each coordinate evenly spread."""
    rng, half = np.random.default_rng(0), max(POINTS // 2, 2 * size)
    sizes = special.ndtri(0.5 + (np.arange(half) + 0.5) / (2 * half))
    points = rng.permuted(np.tile(sizes, (size, 1)), axis=1) * rng.choice([-1, 1], (size, half))
    left, _, right = np.linalg.svd(points, full_matrices=False)
    return np.sqrt(half) * np.hstack([left @ right, -left @ right])


def category_sites(design: Design) -> list[CategorySites]:
    """Return the responses with a linear predictor for each of several categories."""
    found = [CategorySites(own, own.family) for own in design.responses if isinstance(own.family, Categorical)]
    return [own for own in found if len(own.predictors) > 1 and set(own.predictors) <= set(design.predictors)]
