"""Unrelated levels: an ordinary group effect."""

import numpy as np

from phyloformula.covariance.base import Covariance
from phyloformula.gaussian.process import TreeProcess, star
from phyloformula.ops import Array, Values


class Independent(Covariance):
    is_related = False

    @property
    def is_diagonal(self) -> bool:
        return True

    def dense(self, values: Values) -> Array:
        return np.eye(len(self.levels))

    def colour(self, values: Values, noise: Array) -> Array:
        return noise

    def process(self, values: Values) -> TreeProcess:
        return star(len(self.levels))
