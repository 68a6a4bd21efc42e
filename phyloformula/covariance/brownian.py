"""Brownian motion along a tree."""

from dataclasses import dataclass

import numpy as np

from phyloformula.covariance.matched import MatchedCovariance
from phyloformula.gaussian.process import TreeProcess
from phyloformula.ops import Array, Floats, Values


@dataclass(frozen=True, eq=False)
class Brownian(MatchedCovariance):
    model_of_evolution = "Brownian motion"

    @property
    def loading(self) -> Floats:
        """What each node of the skeleton is multiplied by; 1 but at the tips."""
        loading = np.ones(len(self.skeleton.parent))
        loading[self.skeleton.tips] = self.vcv.loading[self.positions]
        return loading

    def dense(self, values: Values) -> Array:
        return self.among_levels(self.source)

    def process(self, values: Values) -> TreeProcess | None:
        if self.source.vcv is None:  # extended by a matrix that no tree gives
            return None
        loading = self.loading
        return TreeProcess(self.skeleton.parent, loading * np.sqrt(self.skeleton.length), loading, self.skeleton.tips)
