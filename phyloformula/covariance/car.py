"""Conditional autoregressions among neighbouring areas, under brms's names for their types.

escar is the proper model, with precision `D - car * W`. icar and esicar are the intrinsic one of Besag, York & Mollié
(1991), with precision `D - W` and effects that sum to zero. bym2 mixes that with independent effects (Riebler and
others 2016), and treats groups of areas that do not touch as Freni-Sterrantino, Ventrucci & Rue (2018) do.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from phyloformula import limits, ops
from phyloformula.covariance.adjacency import Adjacency
from phyloformula.covariance.base import Covariance
from phyloformula.covariance.choose import STRUCTURES
from phyloformula.covariance.grouping import Grouping
from phyloformula.covariance.source import Source
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.gaussian.intrinsic import EXACT_SUM, SOFT_SUM, Sums, connected_groups, intrinsic_field
from phyloformula.gaussian.markov import Factorised, Markov
from phyloformula.gaussian.observed_markov import ObservedMarkov
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Parameter
from phyloformula.rlang.evaluate import option
from phyloformula.rlang.nodes import Call
from phyloformula.trees.labels import match_labels

SECTION = "Correlation Structures"
SIGNATURE = ("M", "gr", "type")
TYPES = ("escar", "esicar", "icar", "bym2")


@dataclass(frozen=True, eq=False)
class Car(Covariance):
    """A conditional autoregression. Areas of the source without data stay in the field, and are integrated over."""

    is_sparse = True

    source: Source
    group: str  # for messages

    def __post_init__(self) -> None:
        self.positions  # noqa: B018 (matching checks the labels)

    @property
    def areas(self) -> Adjacency:
        assert isinstance(self.source.graph, Adjacency)
        return self.source.graph

    @cached_property
    def positions(self) -> Indices:
        return self.source.match(self.levels, self.group).positions

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self.source.notes(self.source.match(self.levels, self.group)))

    @property
    def relation(self) -> Hashable:
        return self.source.name

    @property
    def markov_entries(self) -> float:
        return 4.0 * len(self.areas.labels) + len(self.areas.edges)

    def observed(self, known: int) -> ObservedMarkov:
        markov = self.markov(self.guesses)
        assert markov is not None
        return ObservedMarkov.of(markov, known, 1.0, f"The effects of {self.group}")

    def can_place(self, grouping: Grouping) -> np.ndarray:
        return match_labels(grouping.levels, self.source.labels).positions >= 0

    def extended(self, grouping: Grouping) -> Self:
        if grouping.sources.get(self.source.name, self.source) is not self.source:
            raise PhyloformulaError(
                f"More areas would change the fitted model, so car() takes no new data2['{self.source.name}']. "
                "Refit with all the areas in it: they need not all have data."
            )
        return replace(self, levels=grouping.levels)


@dataclass(frozen=True, eq=False)
class ProperCar(Car):
    dependence: Parameter

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (self.dependence,)

    def _unnormalised(self, dependence: Array) -> Markov:
        """Return `D - car * W` as a sum of squares: one for each area, and one for each pair of neighbours."""
        size, edges = len(self.areas.labels), self.areas.edges
        starts = np.concatenate([np.arange(size), size + 2 * np.arange(len(edges) + 1)])
        signs = np.concatenate([np.ones(size), np.tile([1.0, -1.0], len(edges))])
        weights = ops.concatenate([(1 - dependence) * self.areas.counts, dependence * np.ones(len(edges))])
        return Markov(size, starts, np.concatenate([np.arange(size), edges.ravel()]), signs, weights, 0, self.positions)

    @cached_property
    def _factorised(self) -> Factorised:
        return Factorised.of(self._unnormalised(np.full(1, 0.5)), f"The areas of {self.source.name}")

    def markov(self, values: Values) -> Markov:
        return self._factorised.normalised(self._unnormalised(values[self.dependence.key]))

    def variances(self, values: Values) -> Floats:
        return self._factorised.variances(self._unnormalised(values[self.dependence.key]))

    @cached_property
    def _diagonalised(self) -> tuple[Floats, Floats]:
        size, (one, other), scale = len(self.areas.labels), self.areas.edges.T, self.areas.counts**-0.5
        limits.refuse_above(limits.DENSE_LEVELS, size, "Areas in a dense matrix", 'Fit with method="auto".')
        matrix = np.zeros((size, size))
        matrix[one, other] = matrix[other, one] = scale[one] * scale[other]
        eigenvalues, vectors = np.linalg.eigh(matrix)
        return eigenvalues, (scale[:, None] * vectors)[self.positions]

    def dense(self, values: Values) -> Array:
        eigenvalues, basis = self._diagonalised
        return basis / (1 - values[self.dependence.key] * eigenvalues)[..., None, :] @ basis.T


@dataclass(frozen=True, eq=False)
class IntrinsicCar(Car):
    sums: Sums

    def _field(self, sums: Sums) -> tuple[Markov, Factorised]:
        markov = intrinsic_field(len(self.areas.labels), self.areas.edges, sums)._replace(levels=self.positions)
        factorised = Factorised.of(markov, f"The areas of {self.source.name}")
        return factorised.normalised(markov), factorised

    @cached_property
    def _own(self) -> tuple[Markov, Factorised]:
        return self._field(self.sums)

    @cached_property
    def _variances(self) -> Floats:
        """The variances about the mean of each connected group of areas. That mean acts like an intercept."""
        markov, factorised = self._field(Sums(per_group=SOFT_SUM))
        return factorised.variances(markov)

    def markov(self, values: Values) -> Markov:
        return self._own[0]

    def variances(self, values: Values) -> Array:
        return self._variances

    def dense(self, values: Values) -> Array:
        markov, factorised = self._own
        return factorised.covariance(markov)

    def beside_intercept(self) -> Covariance:
        return replace(self, sums=Sums())


@dataclass(frozen=True, eq=False)
class Bym2(Car):
    has_own_variation = True

    share: Parameter

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (self.share,)

    @cached_property
    def _spatial(self) -> IntrinsicCar:
        return IntrinsicCar(tuple(self.areas.labels), self.source, self.group, Sums(per_group=SOFT_SUM))

    @cached_property
    def _scales(self) -> Floats:
        """The factors that make the geometric mean of the spatial variances 1, in each connected group of areas."""
        groups = connected_groups(len(self.areas.labels), self.areas.edges)
        means = np.bincount(groups, np.log(self._spatial.variances({}))) / np.bincount(groups)
        return np.exp(-means / 2)[groups][self.positions]

    def markov(self, values: Values) -> Markov:
        """Return the field with one more node for each level: its share of the spatial effect, plus its own."""
        spatial, share, count = self._spatial.markov({}), values[self.share.key], len(self.levels)
        levels = spatial.size + np.arange(count)
        coefficients = ops.stack([np.ones(count), -ops.sqrt(share) * self._scales])
        return Markov(
            spatial.size + count,
            np.concatenate([spatial.starts, spatial.starts[-1] + 2 * np.arange(1, count + 1)]),
            np.concatenate([spatial.nodes, np.column_stack([levels, self.positions]).ravel()]),
            ops.concatenate([spatial.coefficients, coefficients.reshape((*ops.shape(coefficients)[:-2], -1))]),
            ops.concatenate([spatial.weights, np.ones(count) / (1 - share)]),
            spatial.log_determinant - count * ops.log1p(-share),
            levels,
        )

    def unrelated_variances(self, values: Values) -> Array:
        return (1 - values[self.share.key]) * np.ones(len(self.levels))

    def variances(self, values: Values) -> Array:
        spatial = self._spatial.variances({})[self.positions] * self._scales**2
        return self.unrelated_variances(values) + values[self.share.key] * spatial

    @cached_property
    def _matrix(self) -> Floats:
        return self._spatial.dense({})[np.ix_(self.positions, self.positions)] * np.outer(self._scales, self._scales)

    def dense(self, values: Values) -> Array:
        own = np.eye(len(self.levels))
        return values[self.share.key][..., None] * (self._matrix - own) + own


def car(node: Call, grouping: Grouping) -> Car:
    arguments = node.bind(SIGNATURE, 1)[0]
    kind, source = option(arguments, "type", "escar"), grouping.any_source(arguments["M"])
    if kind not in TYPES:
        raise arguments["type"].error(f"car() takes the types {listing(TYPES)}.")
    if "gr" in arguments and (arguments["gr"],) != grouping.variables:
        raise arguments["gr"].error("Inside a group term, car() takes its areas from that term. Remove gr =.")
    if not isinstance(source.graph, Adjacency):
        raise arguments["M"].error(
            f"car() needs the neighbours in data2['{source.name}']: a labelled matrix of 0 and 1 with zeros on its "
            "diagonal, or a table of two columns with a row for each pair."
        )
    alone = np.array(source.labels, dtype=object)[source.graph.counts == 0]
    if len(alone) and kind in ("escar", "esicar"):
        raise node.error(
            f'With type = "{kind}" each area needs a neighbour, but {listing(alone)} in {source.name} have none. '
            'Link each to its nearest area, or use type = "icar" or "bym2".'
        )
    if kind in ("escar", "bym2"):
        structure, name, prior = (ProperCar, "car", "") if kind == "escar" else (Bym2, "rhocar", "beta(1, 1)")
        parameter = replace(grouping.parameter(name, prior, 0, 1, 0.5), section=SECTION)
        return structure(grouping.levels, source, grouping.name, parameter)
    return IntrinsicCar(grouping.levels, source, grouping.name, Sums(whole=SOFT_SUM if kind == "icar" else EXACT_SUM))


STRUCTURES["car"] = car
