"""A Matérn covariance among places on the Earth.

Distance is the chord of the great circle. With the arc itself, a Matérn function smoother than the exponential is
not a covariance on the sphere (Gneiting 2013, Bernoulli 19).
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from phyloformula import limits, ops
from phyloformula.covariance.base import Covariance
from phyloformula.covariance.choose import STRUCTURES, VARIABLES
from phyloformula.covariance.coordinates import SAME_PLACE, read_places, refuse_swapped_names
from phyloformula.covariance.grouping import Grouping
from phyloformula.covariance.matern_function import SMOOTHEST, matern_correlation
from phyloformula.gaussian.markov import Markov, from_cholesky
from phyloformula.gaussian.neighbours import NEIGHBOURS, Regressions, regress
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Parameter
from phyloformula.rlang.evaluate import option
from phyloformula.rlang.nodes import Call, Node
from phyloformula.rlang.values import as_text

SIGNATURE = ("lon", "lat", "nu")
EXACT_PLACES = 60  # up to here the matrix is factorised at each gradient
LONGEST_RANGE = 100_000.0  # kilometres
NUGGET = 1e-8  # keeps the matrix positive definite when places coincide


@dataclass(frozen=True, eq=False)
class Matern(Covariance):
    places: Floats  # (levels, 3)
    lon: Node
    lat: Node
    smoothness: float
    range: Parameter
    fitted: int = 0  # in an extension, the levels that come first and were fitted
    is_plain: bool = False

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (self.range,)

    @property
    def is_exact(self) -> bool:
        return self.is_plain or len(self.levels) <= EXACT_PLACES

    @property
    def approximation(self) -> str:
        return "" if self.is_exact else f"Vecchia's approximation, with {NEIGHBOURS} neighbours"

    @property
    def relation(self) -> Hashable:
        return self.lon, self.lat

    def correlation(self, ratio: Array) -> Array:
        """Return the correlation at a distance of `ratio` ranges."""
        return matern_correlation(self.smoothness, ratio, self.is_plain)

    @cached_property
    def distances(self) -> Floats:
        from scipy.spatial.distance import cdist

        return cdist(self.places, self.places)

    @cached_property
    def regressions(self) -> Regressions:
        return regress(self.places, self.fitted, self.correlation, NUGGET, LONGEST_RANGE)

    def dense(self, values: Values) -> Array:
        matrix = self.correlation(self.distances * (1 / values[self.range.key][..., None]))
        return matrix + NUGGET * np.eye(len(self.levels))

    def colour(self, values: Values, noise: Array) -> Array:
        if self.is_exact or self.fitted:
            return super().colour(values, noise)
        return self.regressions.colour(values[self.range.key], noise)

    @property
    def vecchia(self) -> Regressions | None:
        return None if self.is_exact or self.fitted else self.regressions

    @property
    def markov_entries(self) -> float:
        return len(self.levels) * (len(self.levels) / 2 if self.is_exact else 3.0 * NEIGHBOURS)

    def markov(self, values: Values) -> Markov:
        return from_cholesky(self._factor(values)) if self.is_exact else self.regressions.markov(values[self.range.key])

    def continued(self, values: Values, known: Floats, noise: Floats) -> Floats | None:
        if self.is_exact or known.shape[-2] != self.fitted:
            return None
        whole = self.regressions.colour(values[self.range.key], ops.concatenate([known, noise], axis=-2))
        return whole[..., self.fitted :, :]

    def plain(self) -> "Matern":
        return replace(self, is_plain=True)

    def can_place(self, grouping: Grouping) -> np.ndarray:
        frame, count = grouping.frame, len(self.levels)
        is_located = np.isfinite(frame.numbers(self.lon) + frame.numbers(self.lat))
        return np.concatenate([np.ones(count, bool), is_located[grouping.first_rows(count)]])

    def extended(self, grouping: Grouping) -> "Matern":
        if len(grouping.levels) == len(self.levels):
            return self
        limits.refuse_above(2 * limits.DENSE_LEVELS, len(grouping.levels), "Places in matern()", "Predict in parts.")
        new = read_places(self.lon, self.lat, grouping, len(self.levels))
        return replace(self, levels=grouping.levels, places=np.vstack([self.places, new]), fitted=len(self.levels))


def _default_range(node: Call, places: Floats) -> tuple[float, float]:
    """Return the median and log sd of a prior with 95% between neighbours' usual distance and the whole extent."""
    from scipy.spatial import KDTree

    distinct = np.unique(places.round(7), axis=0)
    extent = 2 * float(np.linalg.norm(distinct - distinct.mean(axis=0), axis=1).max())
    if extent <= SAME_PLACE:
        raise node.error("All levels are at one place, so matern() has no distances. Check the coordinates.")
    spacing = float(np.median(KDTree(distinct).query(distinct, 2)[0][:, 1]))
    return float(np.sqrt(spacing * extent)), max(float(np.log(extent / spacing)) / 4, 0.75)


def _refuse_repeated_fields(node: Call, grouping: Grouping, places: Floats) -> None:
    """Refuse a grouping like `year:site`, whose levels at one site would be one effect and not independent."""
    if len(grouping.variables) < 2:
        return
    for variable in grouping.variables:
        codes = pd.factorize(as_text(grouping.frame[variable])[grouping.first_rows()])[0]
        first = np.unique(codes, return_index=True)[1]
        if len(first) < len(codes) and (places == places[first][codes]).all():
            raise node.error(
                f"The coordinates depend on {variable} alone, and matern() cannot give {grouping.name} a separate "
                f"field for each repeat. Group by {variable}."
            )


def variables(node: Call) -> list[Node]:
    arguments = node.bind(SIGNATURE, 2)[0]
    return [arguments["lon"], arguments["lat"]]


def matern(node: Call, grouping: Grouping) -> Matern:
    lon, lat = variables(node)
    refuse_swapped_names(lon, lat)
    smoothness = option(node.bind(SIGNATURE)[0], "nu", 1.5)
    if not 0 < smoothness <= SMOOTHEST:
        raise node.error(f"matern() takes nu above 0 and up to {SMOOTHEST}. Usual values are 0.5, 1 and 1.5.")
    cure = "Group nearby places, for instance by rounding their coordinates."
    limits.refuse_above(limits.DENSE_LEVELS, len(grouping.levels), f"Places of {grouping.name} in matern()", cure)
    places = read_places(lon, lat, grouping)
    median, spread = _default_range(node, places)
    _refuse_repeated_fields(node, grouping, places)
    range_ = grouping.parameter("range", f"lognormal({np.log(median):.2f}, {spread:.2f})", 0, LONGEST_RANGE, median)
    return Matern(grouping.levels, places, lon, lat, smoothness, range_)


STRUCTURES["matern"] = matern
VARIABLES["matern"] = variables
