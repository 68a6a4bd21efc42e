"""Refuses models whose flat priors leave no posterior.

That is so when coefficients with flat priors can move without end and no row's likelihood falls: their columns are
collinear, or they separate the response. Which way each row lets its predictor go is read off its log density, so
the check holds for any family, link and addition.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phyloformula.design.cones import find_direction
from phyloformula.design.design import Design
from phyloformula.design.likelihood import State
from phyloformula.design.response import Predictor, Response
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.distributions import CONSTANT, Distribution
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.priors.simulate import draw_parameter, starting_value

NEAR_STEPS = (0.5, 1, 2, 4, 8, 16)  # in units of a predictor's spread
FAR_STEPS = (40, 120)
SHORTLIST = 20  # columns, among which the fewest culprits are sought


class Column(NamedTuple):
    """A coefficient that its prior lets grow without end."""

    name: str
    values: Floats  # what it adds to the predictor in each row
    prior: Distribution
    is_flat: bool = True


@dataclass(frozen=True)
class Cone:
    """The moves that lower no row's likelihood and break no bound, for columns scaled to unit size."""

    columns: list[Column]
    level: Floats  # rows that must not move
    one_sided: Floats  # rows that may only rise, after a change of sign

    def direction(self, used: list[int]) -> Floats | None:
        priors = [self.columns[position].prior for position in used]
        signs = np.array([np.isfinite(prior.lb) * 1.0 - np.isfinite(prior.ub) for prior in priors])
        return find_direction(self.level[:, used], np.vstack([self.one_sided[:, used], np.diag(signs)[signs != 0]]))

    def culprits(self) -> tuple[list[Column], int] | None:
        """Return few columns that allow such a move, and the number of rows whose fit it improves."""
        direction = self.direction(list(range(len(self.columns))))
        if direction is None:
            return None
        by_size = np.argsort(-np.abs(direction))
        used = by_size[np.abs(direction[by_size]) > 1e-7 * np.abs(direction).max()].tolist()
        direction = direction[used]
        largest = used[:SHORTLIST]
        for dropped in [used[SHORTLIST:], *([each] for each in reversed(largest))]:
            rest = [each for each in used if each not in dropped]
            is_worth_trying = len(rest) <= min(SHORTLIST, len(used) - 1) and any(self.columns[i].is_flat for i in rest)
            if is_worth_trying and (shorter := self.direction(rest)) is not None:
                used, direction = rest, shorter
        improved = self.one_sided[:, used] @ direction > 1e-6 * np.abs(direction).max()
        return [self.columns[position] for position in sorted(used)], int(improved.sum())


def require_posterior(design: Design) -> None:
    """Refuse collinear columns, and predictors that separate a response, under flat priors."""
    if not any(_flat_elements(design, each) for each in design.parameters):
        return
    with np.errstate(all="ignore"):
        state = design.state(design.rows, _generic_values(design))
        for response in design.responses:
            for predictors, columns in _movable(design, response, state.values):
                cone = _cone(columns, *_open_sides(response, predictors, state))
                if found := cone.culprits():
                    raise _refusal(response, predictors[0], *found)


def _generic_values(design: Design) -> Values:
    """Return ordinary values without coincidences: with equal steps, `mo(x)` would seem collinear with `x`."""
    rng, values = np.random.default_rng(0), dict[str, Array]()
    for each in design.parameters:
        if each.derive:
            values[each.key] = each.derive(values)
        elif each.kind in ("simplex", "normal"):
            values[each.key] = draw_parameter(each, design.priors, 1, rng)[0]
        else:
            values[each.key] = starting_value(each, design.priors.by_key[each.key])
    return values


def _is_unbounded(prior: Distribution) -> bool:
    return prior.name != CONSTANT and not np.isfinite([prior.lb, prior.ub]).all()


def _flat_elements(design: Design, parameter: Parameter) -> dict[int, Distribution]:
    """Return the priors of the coefficients that are flat, by position."""
    priors = design.priors.by_key.get(parameter.key, ()) if parameter.kind == "real" else ()
    return {
        position: prior
        for position, prior in enumerate(priors)
        if prior.name == "flat"
        and _is_unbounded(prior)
        and parameter.elements[position].slot.class_ in ("b", "Intercept")
    }


def _columns(design: Design, predictor: Predictor, values: Values) -> list[Column]:
    naming, population, encoded = predictor.naming, predictor.population, design.rows.terms[predictor.naming]
    parameters = {each.key: each for each in design.parameters}
    columns = []
    if slopes := parameters.get(naming.name("b")):
        for position, prior in _flat_elements(design, slopes).items():
            column = encoded[0][:, position] - population.is_centered * population.means[position]
            columns.append(Column(population.names[position], column, prior))
    for term, data in zip(predictor.special, encoded[1:], strict=True):
        for parameter in (parameters.get(each.key, each) for each in term.parameters):
            for position, prior in _flat_elements(design, parameter).items():
                unit = np.reshape(np.arange(len(parameter.elements)) == position, parameter.shape) * 1.0
                with_it, without = (term.contribute(data, {**values, parameter.key: unit * on}) for on in (1, 0))
                if np.any(column := with_it - without):
                    columns.append(Column(parameter.elements[position].slot.coef, column, prior))
    if population.is_centered:
        # Only the tail of the intercept's wide prior would hold the slopes back, so it counts as free beside them.
        priors = design.priors.by_key.get(naming.name("Intercept")) or (Distribution("normal"),)
        is_flat = all(prior.name == "flat" for prior in priors)
        if all(map(_is_unbounded, priors)) and (columns or is_flat):
            prior = priors[0] if len(priors) == 1 else Distribution("flat")
            columns.insert(0, Column("Intercept", np.ones(len(encoded[0])), prior, is_flat))
    return columns


def _main_predictors(response: Response) -> list[Predictor]:
    mains = [dpar.name for dpar in response.family.dpars if dpar.is_main]
    return [each for name, each in response.predictors.items() if name in mains or each.naming.nlpar]


def _movable(design: Design, response: Response, values: Values) -> Iterator[tuple[list[Predictor], list[Column]]]:
    """Yield each predictor with its columns; then those of all categories at once, which moves the reference one."""
    found = {each.naming: _columns(design, each, values) for each in response.predictors.values()}
    yield from (([each], found[each.naming]) for each in response.predictors.values() if found[each.naming])
    mains = [each for each in _main_predictors(response) if not each.naming.nlpar]
    if len(mains) > 1:
        common = set.intersection(*({(each.name, each.prior) for each in found[main.naming]} for main in mains))
        columns = [each for each in found[mains[0].naming] if (each.name, each.prior) in common]
        if any(each.is_flat for each in columns):
            yield mains, columns


def _open_sides(response: Response, predictors: list[Predictor], state: State) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows whose likelihood is highest at an infinitely low predictor, and at an infinitely high one."""
    rows = len(state.observed[response.name].frame)
    if predictors[0].naming.nlpar:
        # What a non-linear parameter does depends on the others, so only its columns can be judged.
        return np.zeros(rows, bool), np.zeros(rows, bool)
    sides = _sides_at(response, predictors, state, {})
    # The verdict must not hang on where the other predictors stand, as it would for a skewness or a mixture's share.
    others = [each for each in _main_predictors(response) if all(each is not moved for moved in predictors)]
    for step in (-10, 10) if others and sides.any() else ():
        sides &= _sides_at(response, predictors, state, _placed(others, step, rows))
    return sides[0], sides[1]


def _placed(predictors: Sequence[Predictor], step: float, rows: int) -> dict[Naming, Floats]:
    return {each.naming: np.full(rows, each.context.guess + step * max(each.context.spread, 1)) for each in predictors}


def _sides_at(
    response: Response, predictors: list[Predictor], state: State, others: Mapping[Naming, Floats]
) -> np.ndarray:
    observed = state.observed[response.name]

    def log_density(step: float) -> Floats:
        linear = {**state.linear, **others, **_placed(predictors, step, len(observed.frame))}
        return response.distribution.log_density(observed.y, response.given(observed, linear, state.values))

    highest = middle = log_density(0)
    far, limit = (np.array([log_density(-step), log_density(step)]) for step in FAR_STEPS)
    round_off = 1e-9 * (1 + np.abs(limit))
    has_limit = np.isfinite(limit) & (limit >= far - round_off) & (limit - far <= np.abs(far - middle) / 20 + round_off)
    for step in NEAR_STEPS if has_limit.any() else ():
        highest = np.fmax.reduce([highest, log_density(-step), log_density(step)])
    return has_limit & (limit >= np.fmax.reduce([highest, *limit]) - round_off)


def _cone(columns: list[Column], may_fall: np.ndarray, may_rise: np.ndarray) -> Cone:
    matrix = np.column_stack([each.values for each in columns])
    matrix /= np.abs(matrix).max(axis=0).clip(1e-300)
    matrix /= np.sqrt(np.mean(matrix**2, axis=0)).clip(1e-300)
    is_one_sided = may_fall != may_rise
    return Cone(
        columns, matrix[~may_fall & ~may_rise], matrix[is_one_sided] * np.where(may_rise, 1, -1)[is_one_sided, None]
    )


def _refusal(response: Response, predictor: Predictor, columns: list[Column], improved: int) -> PhyloformulaError:
    naming, names = predictor.naming, [each.name for each in columns if each.is_flat]
    where = f" in the formula for {naming.prefix}" if naming.prefix else ""
    class_ = "Intercept" if names == ["Intercept"] and predictor.population.is_centered else "b"
    address = "".join(f', {key}="{value}"' for key, value in vars(naming).items() if value)
    cure = f'proper priors that suit their scale, such as pf.prior("normal(0, 2.5)", "{class_}"{address})'
    if not improved:
        fault = "is zero, and so collinear," if len(columns) == 1 else "are collinear"
        return PhyloformulaError(
            f"{listing(each.name for each in columns)}{where} {fault} in the rows that inform the fit, so under flat "
            f"priors the posterior does not exist. Remove a term, or give the coefficients {cure}."
        )
    return PhyloformulaError(
        f"The response {response.plan.spec.variable} is separated by {listing(names or ['Intercept'])}{where}: as "
        f"coefficients grow without end, {improved:,} rows fit ever better and none fits worse, as when a level has "
        "only zeros. Under flat priors the posterior does not exist, or is set by the tail of the intercept's prior. "
        f"Give the coefficients {cure}."
    )
