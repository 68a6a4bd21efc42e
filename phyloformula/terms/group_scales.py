"""What makes the scale of group effects differ between levels: `by` and `dist = "student"`."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.errors import listing
from phyloformula.formula.groups import GroupSpec
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Element, Parameter, Slot, scalar
from phyloformula.rlang.nodes import Call, Node
from phyloformula.rlang.values import as_factor, as_text
from phyloformula.terms.latent import indexed, standard_normals
from phyloformula.terms.levels import member_codes

SECTION = "Multilevel Hyperparameters"


def strata_variables(spec: GroupSpec) -> list[Node]:
    """Return the `by` variable of each membership."""
    node = spec.options.get("by")
    if node is None or len(spec.members) == 1:
        return [] if node is None else [node]
    if not isinstance(node, Call) or node.name != "cbind" or len(node.operands) != len(spec.members):
        raise node.error("Under mm(), 'by' needs a variable for each membership, as in cbind(by1, by2).")
    return node.operands


@dataclass(frozen=True, eq=False)
class Strata:
    """The classes of levels that `by` gives their own standard deviations and correlations."""

    spec: GroupSpec
    labels: tuple[str, ...]
    codes: Indices  # each level's stratum

    @classmethod
    def learn(cls, spec: GroupSpec, levels: tuple[str, ...], frame: Frame) -> "Strata":
        labels = dict.fromkeys(label for node in strata_variables(spec) for label in as_factor(frame[node]).categories)
        return cls(spec, tuple(labels), np.zeros(0, np.int64)).extended(levels, frame)

    @property
    def suffixes(self) -> list[str]:
        """What follows an effect's name in each stratum, such as `:regionnorth`."""
        return [re.sub(r"\s", "", f":{self.spec.options['by']}{label}") for label in self.labels]

    def extended(self, levels: tuple[str, ...], frame: Frame) -> "Strata":
        """Return these strata with those of further levels, which `frame` gives."""
        by, start = self.spec.options["by"], len(self.codes)
        rows = np.concatenate(member_codes(self.spec, levels, frame))
        labels = np.concatenate([as_text(frame[node]) for node in strata_variables(self.spec)])
        is_used = (rows >= start) & ~pd.isna(labels)
        rows, found = rows[is_used], pd.Index(self.labels, dtype=object).get_indexer(labels[is_used])
        if (found < 0).any():
            unseen = listing(pd.unique(labels[is_used][found < 0]))
            raise by.error(f"{by} has values that the model was not fitted to: {unseen}. Use {listing(self.labels)}.")
        codes = np.pad(self.codes, (0, len(levels) - start), constant_values=-1)
        codes[rows] = found
        if len(wrong := np.union1d(rows[codes[rows] != found], np.flatnonzero(codes < 0))):
            raise by.error(
                f"Each level of {self.spec.name} needs exactly one value of {by}, but "
                f"{listing(levels[level] for level in wrong)} have none or several. Correct them."
            )
        return replace(self, codes=codes)


@dataclass(frozen=True, eq=False)
class Tails:
    """Student effects are normal ones times `sqrt(df / chi-square)`, with one such scale for each level."""

    key: str  # of the scales
    parameters: tuple[Parameter, ...]

    @classmethod
    def learn(cls, group: str, levels: tuple[str, ...]) -> "Tails":
        element = Element(Slot("df", group=group), "gamma(2, 0.1)", lb=1, has_own_default=True)
        df, key, noise = scalar(f"df_{group}", element, SECTION, guess=15), f"dfm_{group}", f"zdf_{group}"

        def log_precision(values: Values) -> Array:
            # Scaled so that the noise is nearly standard normal for any df.
            return values[noise] * ops.sqrt(2 / values[df.key])

        def density(values: Values) -> Array:
            half, logged = values[df.key] / 2, log_precision(values)
            constant = (half - 0.5) * ops.log(half) - ops.gammaln(half) + np.log(2 * np.pi) / 2
            return constant + half * (logged - ops.exp(logged)) + ops.square(values[noise]) / 2

        scales = Parameter(
            key,
            (len(levels),),
            "derived",
            names=indexed(key, levels),
            is_needed=False,
            derive=lambda values: ops.exp(-0.5 * log_precision(values)),
            draw=lambda values, count, rng: _draw_scales(values[df.key], len(levels), rng),
        )
        return cls(key, (df, standard_normals(noise, scales.shape, density), scales))

    def extended_scales(self, values: Values, levels: int, rng: np.random.Generator) -> Floats:
        """Return the fitted levels' scales, then new ones from the prior up to this many levels.

        Imported draws lack the fitted scales, which then come from the prior too.
        """
        df, *_, scales = self.parameters
        fitted = values[self.key] if self.key in values else _draw_scales(values[df.key], scales.shape[0], rng)
        return ops.concatenate([fitted, _draw_scales(values[df.key], levels - scales.shape[0], rng)])


def _draw_scales(df: Floats, count: int, rng: np.random.Generator) -> Floats:
    return np.sqrt(df / rng.chisquare(df, (*df.shape[:-1], count)))
