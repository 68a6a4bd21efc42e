"""The values that a response distribution is evaluated at."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from phyloformula import ops
from phyloformula.families.links import CDF_LINKS, LINKS
from phyloformula.ops import Array, Indices


@dataclass(frozen=True)
class Given:
    """A distribution's parameters in each row, and the data of additions such as `trials`.

    `given["mu"]` is a parameter on its natural scale. Every array broadcasts to (*draws, rows).
    """

    linear: Mapping[str, Array]  # on the link scale
    links: Mapping[str, str] = field(default_factory=dict)  # absent means identity

    def __contains__(self, name: str) -> bool:
        return name in self.linear

    def link(self, name: str) -> str:
        return self.links.get(name, "identity")

    def __getitem__(self, name: str) -> Array:
        return LINKS[self.link(name)].inverse(self.linear[name])

    def get(self, name: str) -> Array | None:
        return self[name] if name in self.linear else None

    def log(self, name: str) -> Array:
        return LINKS[self.link(name)].log(self.linear[name])

    def positive(self, name: str) -> Array:
        """Return a parameter, with NaN where its link has let it fall below 0, so that the point is rejected."""
        value = self[name]
        return ops.where(value >= 0, value, np.nan) if self.link(name) in ("identity", "inverse") else value

    def probability(self, name: str) -> Array:
        """Return a probability, with NaN where its link has let it leave [0, 1]."""
        value = self[name]
        return value if self.link(name) in CDF_LINKS else ops.where((value >= 0) & (value <= 1), value, np.nan)

    def complement(self, name: str) -> Array:
        """Return 1 - p for a probability."""
        link = LINKS[self.link(name)]
        return link.inverse(-self.linear[name]) if link.is_symmetric else ops.exp(self.log_complement(name))

    def log_complement(self, name: str) -> Array:
        """Return log(1 - p) for a probability."""
        if self.link(name) == "identity":
            return ops.log1p(-self.probability(name))
        return LINKS[self.link(name)].log_complement(self.linear[name])

    def mean_over_rows(self, array: Array) -> Array:
        """Return the mean along the last axis, which is kept. Each row counts as many times as its weight."""
        weights = self.linear.get("weights")
        if weights is None:
            return array.mean(axis=-1, keepdims=True)
        return (np.where(weights > 0, array, 0) * weights).sum(axis=-1, keepdims=True) / weights.sum()

    def with_value(self, name: str, linear: Array, link: str = "identity") -> "Given":
        return Given({**self.linear, name: linear}, {**self.links, name: link})

    def at_rows(self, rows: Indices) -> "Given":
        taken = {
            name: values if ops.is_single(values) else ops.take(values, rows) for name, values in self.linear.items()
        }
        return Given(taken, self.links)

    def at_cells(self, is_wanted: np.ndarray) -> "Given":
        """Return the cells that a mask of shape (*draws, rows) selects, as rows."""
        taken = {name: np.broadcast_to(values, is_wanted.shape)[is_wanted] for name, values in self.linear.items()}
        return Given(taken, self.links)
