"""The true values of a response that is marked with `mi()`, where they are missing or measured with error."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.errors import listing
from phyloformula.families.additions import one_column
from phyloformula.families.base import Support
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.rlang.nodes import Call, Node
from phyloformula.rlang.values import as_logical, as_text
from phyloformula.terms.latent import Latent, indexed, standard_normals


def imputed_variable(term: Call) -> Node:
    return term.bind(["x", "idx"], 1)[0]["x"]


def imputed_index(term: Call) -> Node | None:
    idx = term.bind(["x", "idx"], 1)[0].get("idx")
    return None if idx is None or idx.text == "NA" else idx


@dataclass(frozen=True)
class Bounds:
    """Maps the real line onto each row's open interval."""

    lower: Floats
    upper: Floats

    def constrain(self, free: Array) -> tuple[Array, Array]:
        """Return the values, and the log of their derivatives."""
        has_lower, has_upper = np.isfinite(self.lower), np.isfinite(self.upper)
        is_bounded, has_both = has_lower | has_upper, has_lower & has_upper
        if not is_bounded.any():
            return free, 0.0
        edge = np.where(has_lower, self.lower, np.where(has_upper, self.upper, 0))
        width = np.where(has_both, self.upper - self.lower, 1)
        masked, damping = free * is_bounded, ops.softplus(free) * has_both
        distance = masked - damping + np.log(width)
        bounded = edge + np.where(has_lower, 1, -1) * ops.exp(distance)
        return ops.where(is_bounded, bounded, free), distance - damping

    def release(self, values: Floats, spread: Floats) -> tuple[Floats, Floats]:
        """Return a point on the real line near each value, and the spread there."""
        margin = np.minimum(spread, self.upper - self.lower) / 10
        values = values.clip(self.lower + margin, self.upper - margin)
        has_lower, has_upper = np.isfinite(self.lower), np.isfinite(self.upper)
        above, below = np.where(has_lower, values - self.lower, 1), np.where(has_upper, self.upper - values, 1)
        free = np.where(has_lower, np.log(above / below), np.where(has_upper, np.log(below), values))
        return free, np.minimum(spread / np.exp(self.constrain(free)[1]), np.where(has_lower | has_upper, 1, np.inf))


def numbers_if_present(node: Node, frame: Frame, training: Frame) -> Floats:
    """Return a response, or NaN in each row where new data lack its column."""
    is_present = frame.has_columns_of(node, training.scope.data.columns)
    return one_column(node, frame) if is_present else np.full(len(frame), np.nan)


def read_errors(node: Node | None, frame: Frame, y: Floats) -> Floats:
    """Return each row's measurement error, which is 0 where there is no measurement."""
    if node is None:
        return np.zeros(len(y))
    errors = np.where(np.isnan(y), 0, one_column(node, frame))
    if (wrong := ~(errors >= 0)).any():
        raise node.error(f"{node} must be a standard error, from 0, for each value. Correct {frame.describe(wrong)}.")
    return errors


@dataclass(frozen=True, eq=False)
class Imputation(Latent):
    """The true values of a response under `mi()`, one for each of its rows.

    Attributes
    ----------
    index, subset
        The arguments of the response's `index()` and `subset()`.
    y
        The response in the training rows, with NaN where it is missing.
    placeholder
        A possible value. It stands in for those that are integrated out, on which no density then depends.
    is_absorbed
        Whether the errors are added to the residuals' variance, so that measured rows need no latent value.
    is_integrated
        Whether the likelihood can do without the missing values, which are then drawn after sampling.
    is_read
        Whether anything but the response's own density in the same row reads the true values.
    """

    naming: Naming
    variable: Node
    error: Node | None
    index: Node | None
    subset: Node | None
    frame: Frame
    y: Floats
    placeholder: float
    support: Support
    truncation: Mapping[str, Node]  # the arguments of trunc()
    is_absorbed: bool
    is_integrated: bool
    is_read: bool

    @property
    def key(self) -> str:  # type: ignore[override]
        return self.naming.name("Ymi" if self.error is None else "Yl")

    def measurements(self, frame: Frame) -> tuple[Floats, Floats]:
        """Return the values, which new data may lack altogether, and their errors."""
        y = numbers_if_present(self.variable, frame, self.frame)
        return y, read_errors(None if np.isnan(y).all() else self.error, frame, y)

    def bounds(self, frame: Frame) -> Bounds:
        limits = {name: one_column(node, frame, allow_infinite=True) for name, node in self.truncation.items()}
        lower, upper = np.full(len(frame), float(self.support.lb)), np.full(len(frame), float(self.support.ub))
        return Bounds(np.fmax(lower, limits.get("lb", lower)), np.fmin(upper, limits.get("ub", upper)))

    @cached_property
    def rows(self) -> Indices:
        """Those of the training rows that have a latent value."""
        errors = read_errors(self.error, self.frame, self.y)
        return np.flatnonzero(np.isnan(self.y) | ((errors > 0) & (not self.is_absorbed)))

    @cached_property
    def parameters(self) -> list[Parameter]:  # type: ignore[override]
        if not len(self.rows):
            return []
        names = indexed(self.key, list(self.rows + 1))
        if self.is_integrated:
            return [Parameter(self.key, self.rows.shape, "flat", names=names, is_needed=False, guess=self.placeholder)]
        everything, errors = self.measurements(self.frame)
        y, errors, typical = everything[self.rows], errors[self.rows], np.nanstd(everything) or 1.0
        is_measured, bounds = errors > 0, self.bounds(self.frame.take(self.rows))
        centre, spread = bounds.release(
            np.where(is_measured, y, np.nanmedian(everything)), np.where(is_measured, errors, typical)
        )
        measured, precision = np.nan_to_num(y), is_measured / np.where(is_measured, errors, 1) ** 2
        noise = f"z{self.key}"
        constant = np.log(spread) + np.where(is_measured, -np.log(errors + ~is_measured), np.log(2 * np.pi) / 2)

        def density(values: Values) -> Array:
            # The true values are flat but for their measurements, so the noise's own density is taken back.
            true, log_slope = bounds.constrain(centre + spread * values[noise])
            return constant + log_slope + (ops.square(values[noise]) - precision * ops.square(true - measured)) / 2

        true = Parameter(
            self.key,
            y.shape,
            "derived",
            names=names,
            is_needed=self.is_read,
            derive=lambda values: bounds.constrain(centre + spread * values[noise])[0],
        )
        return [standard_normals(noise, y.shape, density), true]

    def fitted(self, values: Values) -> Array:
        """Return the true values, with the placeholder for those that `values` lack."""
        y = np.nan_to_num(self.y, nan=self.placeholder)
        if self.key not in values:
            return y
        sources = np.arange(len(y))
        sources[self.rows] = len(y) + np.arange(len(self.rows))
        return ops.take(ops.concatenate([y, values[self.key]]), sources)

    def positions(self, term: Call, frame: Frame) -> Indices:
        own = self.frame if self.is_training(frame) else self.rows_in(frame)
        idx = imputed_index(term)
        if idx is None:
            found = pd.Index(own.rows).get_indexer(frame.rows)
            cure = f"Give {self.variable} an index(), and write mi({self.variable}, idx = ...)."
        elif self.index is None:
            raise idx.error(f"idx needs a matching addition, as in `{self.variable} | mi() + index(id) ~ ...`.")
        else:
            labels = pd.Index(as_text(own[self.index]), dtype=object)
            if not labels.is_unique:
                repeated = listing(labels[labels.duplicated()].unique())
                raise self.index.error(f"index() must name each row once, but {repeated} recur. Add subset().")
            found = labels.get_indexer(as_text(frame[idx]))
            cure = f"Each value of {idx} must occur in {self.index}."
        if (found < 0).any():
            raise term.error(f"The model of {self.variable} has no value for {frame.describe(found < 0)}. {cure}")
        return found if self.is_training(frame) else own.rows[found]

    @property
    def unit_variables(self) -> tuple[list[Node], list[Node]]:
        return [*filter(None, [self.index])], [*filter(None, [self.subset])]

    def without_error(self) -> "Imputation":
        return replace(self, error=None)

    def rows_in(self, frame: Frame) -> Frame:
        """Return this response's rows among all of some new data."""
        whole = Frame(frame.scope, np.arange(len(frame.scope.data)))
        return whole.take(subset_rows(self.subset, whole))


def subset_rows(condition: Node | None, frame: Frame) -> Indices:
    if condition is None:
        return np.arange(len(frame))
    return np.flatnonzero(as_logical(one_column(condition, frame)).to_numpy(dtype=bool, na_value=False))
