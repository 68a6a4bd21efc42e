"""Brownian motion along a tree."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phyloformula.covariance.base import Process
from phyloformula.covariance.source import FromSource
from phyloformula.ops import Array, Values
from phyloformula.trees.vcv import Skeleton, Vcv


@dataclass(frozen=True, eq=False)
class Brownian(FromSource):
    @property
    def vcv(self) -> Vcv:
        assert self.source.vcv is not None
        return self.source.vcv

    @cached_property
    def skeleton(self) -> Skeleton:
        return self.vcv.skeleton(self.positions)

    def dense(self, values: Values) -> Array:
        return self.source.dense(self.positions)

    def process(self, values: Values) -> Process:
        loading = np.ones(len(self.skeleton.parent))
        loading[self.skeleton.tips] = self.vcv.loading[self.positions]
        return Process(self.skeleton.parent, loading * np.sqrt(self.skeleton.length), loading, self.skeleton.tips)
