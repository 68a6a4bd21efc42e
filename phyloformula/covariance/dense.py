"""A fixed matrix that no tree gives, such as a spatial one."""

from dataclasses import dataclass
from functools import cached_property

from phyloformula.covariance.base import Process, square_root, star
from phyloformula.covariance.source import FromSource
from phyloformula.ops import Array, Floats, Values


@dataclass(frozen=True, eq=False)
class Dense(FromSource):
    @cached_property
    def root(self) -> Floats:
        return square_root(self.dense({}))

    def dense(self, values: Values) -> Array:
        return self.source.dense(self.positions)

    def process(self, values: Values) -> Process:
        return star(self.root.shape[1], self.root)
