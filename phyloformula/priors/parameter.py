"""The table of parameters: what is sampled, what follows from it, and what brms calls each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from phyloformula import ops
from phyloformula.ops import Array, Values

# real, ordered: one prior for each element.   simplex, correlation: one prior for the whole.
# normal: standard normals.   flat: no prior but its `density`.   derived: computed from earlier parameters.
# noise: nearly standard normals that hardly depend on the rest, and whose density the likelihood gives.
type Kind = Literal["real", "ordered", "simplex", "correlation", "normal", "flat", "derived", "noise"]


@dataclass(frozen=True, order=True)
class Slot:
    """The address of a prior: a row of brms's prior table."""

    class_: str
    resp: str = ""
    dpar: str = ""
    nlpar: str = ""
    group: str = ""
    coef: str = ""

    def lineage(self) -> list["Slot"]:
        """Return this slot and those it inherits from, most specific first."""
        return list(dict.fromkeys([self, replace(self, coef=""), replace(self, coef="", group="")]))

    def __str__(self) -> str:
        return ", ".join(f"{name.rstrip('_')} = {value}" for name, value in vars(self).items() if value)


@dataclass(frozen=True)
class Naming:
    """Identifies a predictor, and spells names for it. As in brms, `mu` and a lone response go unnamed."""

    resp: str = ""
    dpar: str = ""
    nlpar: str = ""

    @property
    def prefix(self) -> str:
        return "_".join(filter(None, (self.dpar, self.resp, self.nlpar)))

    def name(self, class_: str = "", coef: str = "") -> str:
        """Return a name such as `b_sigma_x`."""
        return "_".join(filter(None, (class_, self.prefix, coef)))

    def slot(self, class_: str, coef: str = "", group: str = "") -> Slot:
        return Slot(class_, self.resp, self.dpar, self.nlpar, group, coef)


@dataclass(frozen=True)
class Element:
    """What a prior applies to: one number, or a whole simplex or correlation matrix."""

    slot: Slot
    default: str = ""  # blank is flat
    lb: float = -np.inf
    ub: float = np.inf
    # Where the prior table shows the default: in the row for the whole class, or in this element's own.
    has_own_default: bool = False
    lowest_lb: float | None = None  # where `lb` is only a default, which a prior may lower this far


@dataclass(frozen=True, eq=False)
class Parameter:
    """An array of unknowns. Its value has shape (*draws, *shape), and a single number has shape (1,).

    Attributes
    ----------
    key
        Its name in a `Values` mapping and in the PyMC model.
    names
        brms's name for each number, in C order; empty for a parameter that is neither reported nor stored.
        The value of a correlation matrix is its Cholesky factor, but its names are for the correlations.
    section
        The heading in the printed summary; blank to leave it out of the summary.
    is_needed
        Whether predictors read it, so that `from_draws` must be given it.
    guess, spread
        A rough value and the scale on which it may be wrong. They only guide the search for the posterior.
    derive
        For the kind "derived": computes the value from the parameters before it.
    density
        Any further log density that belongs to the prior, given all parameters. Marginal likelihoods need it to
        include every constant.
    draw
        Returns independent draws from its prior given the earlier parameters, where `derive` or `density` only
        re-express that prior for the sampler.
    lprior
        For the kind "derived": what it adds to brms's `lprior`, given the stored draws, with shape (draws,).
    stands_for
        The keys of single numbers that are sampled together as this parameter, and then derived from it. It takes
        over their names.
    scaled_by
        For the kind "normal": the key of a named parameter that multiplies it, number by number, wherever it is used.
    is_curved
        Whether its posterior is usually a bent ridge or ends at a wall, so that the sampler needs short steps.
    """

    key: str
    shape: tuple[int, ...]
    kind: Kind = "real"
    elements: tuple[Element, ...] = ()
    names: tuple[str, ...] = ()
    section: str = ""
    is_needed: bool = True
    guess: Array = 0.0
    spread: Array = 1.0
    derive: Callable[[Values], Array] | None = None
    density: Callable[[Values], Array] | None = None
    draw: Callable[[Values, int, np.random.Generator], Array] | None = None
    lprior: Callable[[Values], Array] | None = None
    stands_for: tuple[str, ...] = ()
    scaled_by: str = ""
    is_curved: bool = False

    def to_columns(self, value: Array) -> Array:
        """Return the numbers that `names` name, with shape (draws, names)."""
        if self.kind != "correlation":
            return value.reshape(len(value), -1)
        return (value @ value.mT)[(slice(None), *np.tril_indices(self.shape[0], -1))]

    def from_columns(self, columns: Array) -> Array:
        if self.kind != "correlation":
            return columns.reshape(len(columns), *self.shape)
        matrix = np.tile(np.eye(self.shape[0]), (len(columns), 1, 1))
        matrix[(slice(None), *np.tril_indices(self.shape[0], -1))] = columns
        # The jitter lets through correlations that rounding has made exactly 1.
        return np.linalg.cholesky(matrix + 1e-14 * np.eye(self.shape[0]))


def scalar(name: str, element: Element, section: str, guess: float = 0.0) -> Parameter:
    return Parameter(name, (1,), "real", (element,), (name,), section, guess=guess)


def part_of(key: str, start: int, size: int = 1) -> Callable[[Values], Array]:
    """Return a `derive` that takes some elements of another parameter."""
    return lambda values: values[key][..., start : start + size]


def correlation(key: str, slot: Slot, stem: str, labels: Sequence[str], section: str) -> Parameter:
    """Return a correlation matrix whose entries are named `stem__first__second`."""
    names = tuple(f"{stem}__{labels[j]}__{labels[i]}" for i in range(len(labels)) for j in range(i))
    return Parameter(key, (len(labels),) * 2, "correlation", (Element(slot, "lkj(1)"),), names, section)


def partial_correlation_shapes(size: int, eta: float) -> Array:
    """Return the beta shapes of a C-vine's partial correlations under lkj(eta).

    They are independent, and each is 2 * beta(shape, shape) - 1: Lewandowski, Kurowicka & Joe (2009), section 2.4.
    """
    return eta + (size - 2 - np.tril_indices(size, -1)[1]) / 2


def factor_from_partials(size: int, shares: Array) -> Array:
    """Return the Cholesky factor for partial correlations `2 * shares - 1`, listed row by row."""
    is_below, places = np.tri(size, k=-1, dtype=bool), np.zeros((size, size), np.int64)
    places[is_below] = np.arange(is_below.sum())
    partials = ops.where(is_below, ops.take(2 * shares - 1, places), np.eye(size))
    # Each entry has the share of its row's length that the entries before it have left.
    left = ops.where(is_below, ops.take(ops.log(4 * shares * (1 - shares)) / 2, places), 0.0)
    before = ops.where(np.arange(size) > 0, ops.take(ops.cumsum(left, axis=-1), np.arange(size) - 1), 0.0)
    return partials * ops.exp(before)
