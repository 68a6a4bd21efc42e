"""The true values behind `me(x, sdx)`: normal, and correlated among the terms that share a grouping."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.columns.matrix import brms_name
from phyloformula.families.additions import one_column
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Element, Parameter, Slot, correlation
from phyloformula.rlang.nodes import Call, Node
from phyloformula.rlang.parser import parse
from phyloformula.rlang.values import as_factor
from phyloformula.terms.latent import Latent, Randomness, indexed, spread_over, standard_normals

SECTION = "Latent Predictors"


def read_measurement(term: Call) -> dict[str, Node]:
    return {
        name: node for name, node in term.bind(["x", "sdx", "gr"], 2)[0].items() if (name, node.text) != ("gr", "NULL")
    }


class TrueValues(NamedTuple):
    """The normal distribution of the variables that share a grouping: their `coefs`, and its parameters' keys."""

    coefs: tuple[str, ...]
    mean: str
    sd: str
    cor: str

    def moments(self, coefs: Sequence[str], values: Values) -> tuple[Floats, Floats]:
        """Return the mean and a factor of the covariance, for some of the variables."""
        own = [self.coefs.index(coef) for coef in coefs]
        factor = values[self.sd][..., None] * values.get(self.cor, np.eye(len(self.coefs)))
        return values[self.mean][..., own], factor[..., own, :]


@dataclass(frozen=True, eq=False)
class Measured(Latent):
    """One variable, which has a true value for each row or for each level of `group`."""

    variable: Node
    error: Node
    group: Node | None
    frame: Frame
    parameters: Sequence[Parameter] = ()
    population: "TrueValues | None" = None

    @property
    def coef(self) -> str:
        return brms_name(f"me{self.variable}")

    @property
    def key(self) -> str:  # type: ignore[override]
        return f"Xme_{self.coef}"

    def units(self, frame: Frame) -> tuple[pd.Index, Indices]:
        """Return the labels of what has a true value, and each row's position among them."""
        if self.group is None:
            return pd.RangeIndex(1, len(frame) + 1), np.arange(len(frame))
        factor = as_factor(frame[self.group])
        return pd.Index(factor.categories, dtype=object), factor.codes.astype(np.int64)

    def measurements(self, frame: Frame) -> tuple[Floats, Floats]:
        """Return each unit's measurement and its standard error."""
        labels, codes = self.units(frame)
        found = []
        for node in (self.variable, self.error):
            by_row, by_unit = one_column(node, frame), np.empty(len(labels))
            by_unit[codes] = by_row
            if (wrong := ~np.isclose(by_unit[codes], by_row, rtol=1e-9, atol=0)).any():
                cure = f"within each level of {self.group}" if self.group else "for each row"
                raise node.error(f"me() needs one value of {node} {cure}. Correct {frame.describe(wrong)}.")
            found.append(by_unit)
        if (wrong := found[1][codes] < 0).any():
            raise self.error.error(f"A standard error cannot be negative. Correct {frame.describe(wrong)}.")
        return found[0], found[1]

    def positions(self, term: Call, frame: Frame) -> Indices:
        if not self.is_training(frame):
            return frame.rows
        found = pd.Index(self.frame.rows).get_indexer(frame.rows)
        if (found < 0).any():
            raise term.error(
                f"Another me() variable is missing in {frame.describe(found < 0)}. Give them the same rows."
            )
        return self.units(self.frame)[1][found]

    def without_error(self) -> "Measured":
        return replace(self, error=parse("0"), group=None, population=None)

    @property
    def variables(self) -> list[Node]:
        return [self.variable, self.error, *filter(None, [self.group])]


def _complete(frame: Frame, nodes: list[Node]) -> Frame:
    return frame.take(~np.any([np.zeros(len(frame), bool), *frame.missing(nodes).values()], axis=0))


def draw_true_values(
    variables: Sequence[Measured], frame: Frame, values: Values, randomness: Randomness
) -> dict[str, Floats]:
    """Draw the true values of new rows given their measurements, by each variable's `new_key`.

    A noisy measurement is shrunk towards the fitted mean of the true values. A fitted level keeps its fitted value.
    """
    found = {}
    for population in dict.fromkeys(variable.population for variable in variables):
        members = [variable for variable in variables if variable.population == population]
        rows, first = _complete(frame, [node for member in members for node in member.variables]), members[0]
        labels, codes = first.units(rows)
        measured, errors = np.array([member.measurements(rows) for member in members]).transpose(1, 2, 0)
        true = measured + errors * randomness.normal(*measured.shape)
        if population is not None and {population.mean, population.sd} <= set(values):
            # Matheron's rule: a draw from the population, moved by what its own measurement would miss.
            mean, factor = population.moments([member.coef for member in members], values)
            prior = mean[..., None, :] + randomness.normal(len(labels), factor.shape[-1]) @ factor.mT
            covariance = (factor @ factor.mT)[..., None, :, :]
            total = covariance + errors[..., None] ** 2 * np.eye(len(members))
            true = prior + (covariance @ np.linalg.solve(total, (true - prior)[..., None]))[..., 0]
        for member, own in zip(members, np.moveaxis(true, -1, 0), strict=True):
            if member.group is not None:
                known = member.units(member.frame)[0].get_indexer(labels)
                own = np.where(known >= 0, values[member.key][..., known], own)
            found[member.new_key] = spread_over(rows, own[..., codes])
    return found


def learn_measured(terms: Sequence[Call], frame: Frame, are_correlated: bool) -> dict[Node, Measured]:
    """Return the true values of each `me()` in a model. The first of each grouping holds the parameters."""
    variables: dict[Node, Measured] = {}
    for term in terms:
        arguments = read_measurement(term)
        found = Measured(arguments["x"], arguments["sdx"], arguments.get("gr"), frame)
        if variables.setdefault(found.variable, found).variables != found.variables:
            raise term.error(f"{found.variable} is in me() with different arguments. Write it the same way each time.")
    for group in dict.fromkeys(variable.group for variable in variables.values()):
        members = [variable for variable in variables.values() if variable.group == group]
        # Under subset(), rows that no me() term reads may lack measurements.
        rows = _complete(frame, [node for member in members for node in member.variables])
        keys = (class_ + _suffix(group) for class_ in ("meanme", "sdme", "Lme"))
        population = TrueValues(tuple(member.coef for member in members), *keys)
        members = [replace(member, frame=rows, population=population) for member in members]
        members[0] = replace(members[0], parameters=_parameters(members, are_correlated))
        variables |= {member.variable: member for member in members}
    return {term: variables[read_measurement(term)["x"]] for term in terms}


def _suffix(group: Node | None) -> str:
    return "" if group is None else f"_{group.text}"


def _parameters(members: list[Measured], are_correlated: bool) -> list[Parameter]:
    first, coefs = members[0], [member.coef for member in members]
    group = "" if first.group is None else first.group.text
    suffix = _suffix(first.group)
    measured, errors = np.array([member.measurements(member.frame) for member in members]).transpose(1, 0, 2)
    spread = np.where(measured.std(axis=1) > 0, measured.std(axis=1), 1.0)

    def vector(class_: str, lb: float, guess: Floats) -> Parameter:
        elements = tuple(Element(Slot(class_, coef=coef), lb=lb) for coef in coefs)
        names = tuple(f"{class_}_{coef}" for coef in coefs)
        return Parameter(class_ + suffix, guess.shape, "real", elements, names, SECTION, guess=guess, spread=spread)

    mean, sd = vector("meanme", -np.inf, measured.mean(axis=1)), vector("sdme", 0, spread)
    cor = None
    if are_correlated and len(members) > 1:
        cor = correlation(f"Lme{suffix}", Slot("corme", group=group), f"corme{suffix}", coefs, SECTION)

    def condition(values: Values) -> tuple[list[Array], Array]:
        factor = values[sd.key][..., None] * (values[cor.key] if cor else np.eye(len(members)))
        return _given_measurements(measured, errors, values[mean.key], factor, values[f"zme{suffix}"])

    def true_values(position: int, values: Values) -> Array:
        return condition(values)[0][position]

    labels = list(first.units(first.frame)[0])
    true = [
        Parameter(
            member.key,
            (len(labels),),
            "derived",
            names=indexed(member.key, labels),
            derive=partial(true_values, position),
        )
        for position, member in enumerate(members)
    ]
    noise = standard_normals(f"zme{suffix}", measured.shape, lambda values: condition(values)[1])
    return [*(replace(parameter, is_needed=False) for parameter in (mean, sd, cor) if parameter), noise, *true]


def _given_measurements(
    measured: Floats, errors: Floats, mean: Array, factor: Array, noise: Array
) -> tuple[list[Array], Array]:
    """Draw each variable given the earlier ones and its own measurement, which leaves `noise` standard normal.

    Returns the true values, and the log density of the measurements with each true value integrated out in turn.
    """
    true: list[Array] = []
    steps: list[Array] = []
    density = 0.0
    for j, (x, error) in enumerate(zip(measured, errors, strict=True)):
        expected = mean[..., j, None] + sum(factor[..., j, i, None] * steps[i] for i in range(j))
        sd = factor[..., j, j, None]
        total = ops.sqrt(ops.square(sd) + error**2)
        surprise = (x - expected) / total
        steps.append((sd * surprise + error * noise[..., j, :]) / total)
        true.append(expected + sd * steps[j])
        density = density - (ops.square(surprise) + np.log(2 * np.pi)) / 2 - ops.log(total)
    return true, density
