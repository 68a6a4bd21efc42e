"""Refuses models that have no posterior, or one that an artefact decides.

Above all that is so when coefficients with flat priors can move without end and no row's likelihood falls: their
columns are collinear, or they separate the response. Which way each row lets its predictor go is read off its log
density, so the check holds for any family, link and addition.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from phyloformula.design.correlated import unseen_pairs
from phyloformula.design.design import Design
from phyloformula.design.exact_fit import refuse_exact_fits
from phyloformula.design.likelihood import State
from phyloformula.design.response import Predictor, Response, extra_naming
from phyloformula.design.separation import find_direction, find_sparse_direction
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.families.base import Given
from phyloformula.families.categorical import Categorical
from phyloformula.families.ordinal import Ordinal
from phyloformula.families.scale import Scale
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.distributions import CONSTANT, Distribution
from phyloformula.priors.parameter import Naming, Parameter, Slot
from phyloformula.priors.simulate import draw_parameter, starting_value

NEAR_STEPS = (0.5, 1, 2, 4, 8, 16)  # in units of a predictor's spread
FAR_STEPS = (40, 120)
SHORTLIST = 20  # columns, among which the fewest culprits are sought
FREE = Distribution("flat")


class Column(NamedTuple):
    """A coefficient that its prior lets grow without end."""

    slot: Slot
    values: Floats  # what it adds to the predictor in each row
    prior: Distribution
    is_flat: bool = True

    @property
    def name(self) -> str:
        return self.slot.coef or self.slot.class_


# Some columns, and for each row whether its likelihood is highest when they fall without end, and when they rise.
type Move = tuple[list[Column], np.ndarray]
type ByThreshold = Mapping[tuple[str, int], list[Column]]  # by the name of a term's extra, and its column


@dataclass(frozen=True)
class Cone:
    """The recession cone: moves that lower no row's likelihood and break no bound, for columns of unit size."""

    columns: list[Column]
    level: Floats  # rows that must not move
    one_sided: Any  # rows that may only rise, after a change of sign; if they are sparse, there are no others

    def direction(self, used: list[int]) -> Floats | None:
        priors = [self.columns[position].prior for position in used]
        signs = np.array([float(np.isfinite(prior.lb)) - float(np.isfinite(prior.ub)) for prior in priors])
        bounds = np.diag(signs)[signs != 0]
        if isinstance(self.one_sided, np.ndarray):
            return find_direction(self.level[:, used], np.vstack([self.one_sided[:, used], bounds]))
        from scipy import sparse

        return find_sparse_direction(sparse.vstack([self.one_sided[:, used], sparse.csr_array(bounds)], format="csr"))

    def culprits(self) -> tuple[list[Column], int] | None:
        """Return few columns that allow such a move, and the number of rows whose fit it improves."""
        direction = self.direction(list(range(len(self.columns))))
        if direction is None:
            return None
        by_size = np.argsort(-np.abs(direction))
        used = by_size[np.abs(direction[by_size]) > 1e-7 * np.abs(direction).max()].tolist()
        direction = direction[used]
        largest = used[:SHORTLIST]
        for dropped in [used[SHORTLIST:], *([position] for position in reversed(largest))]:
            rest = [position for position in used if position not in dropped]
            is_worth_trying = len(rest) <= min(SHORTLIST, len(used) - 1) and any(self.columns[i].is_flat for i in rest)
            if is_worth_trying and (shorter := self.direction(rest)) is not None:
                used, direction = rest, shorter
        improved = self.one_sided[:, used] @ direction > 1e-6 * np.abs(direction).max()
        return [self.columns[position] for position in sorted(used)], int(improved.sum())


def require_posterior(design: Design) -> None:
    """Refuse collinear columns and separating predictors under flat priors, exact fits, and decisive twins."""
    with np.errstate(all="ignore"):
        if any(_flat_elements(design, parameter) for parameter in design.parameters):
            _refuse_free_coefficients(design)
        refuse_exact_fits(design)
        for likelihood in design.likelihoods:
            likelihood.refuse_artefacts(design.rows.observed, design.rows.loadings)
    table = design.priors.table
    if (unseen := unseen_pairs(design.likelihoods)) and "user" not in table.source[table["class"] == "rescor"].tolist():
        raise PhyloformulaError(
            f'{unseen} Add set_rescor(FALSE), or accept that by choosing the prior: pf.prior("lkj(1)", "rescor").'
        )


def _refuse_free_coefficients(design: Design) -> None:
    state = design.state(design.rows, _generic_values(design))
    for response in design.responses:
        for columns, sides in _moves(design, response, state):
            if found := _cone(columns, *sides).culprits():
                raise _refusal(response, found[0], f"{found[1]:,} rows" if found[1] else "")
        cone = _cone_of_categories(design, response, state)
        if cone and (found := cone.culprits()) and any(column.is_flat for column in found[0]):
            raise _refusal(response, found[0], "some rows" if found[1] else "")


def _generic_values(design: Design) -> Values:
    """Return ordinary values without coincidences: with equal steps, `mo(x)` would seem collinear with `x`."""
    rng, values = np.random.default_rng(0), dict[str, Array]()
    for parameter in design.parameters:
        if parameter.derive:
            values[parameter.key] = parameter.derive(values)
        elif parameter.kind in ("simplex", "normal"):
            values[parameter.key] = draw_parameter(parameter, design.priors, 1, rng)[0]
        else:
            values[parameter.key] = starting_value(parameter, design.priors.by_key[parameter.key])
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


def _unit_effects(design: Design, predictor: Predictor, values: Values) -> Iterator[tuple[Column, dict[str, Floats]]]:
    """Yield the flat coefficients of the special terms, each with what it adds to the term's `extras`."""
    parameters = {parameter.key: parameter for parameter in design.parameters}
    for term, data in zip(predictor.special, design.rows.terms[predictor.naming][1:], strict=True):
        for parameter in (parameters.get(parameter.key, parameter) for parameter in term.parameters):
            for position, prior in _flat_elements(design, parameter).items():
                unit = np.reshape(np.arange(len(parameter.elements)) == position, parameter.shape).astype(float)
                on, off = ({**values, parameter.key: unit * size} for size in (1, 0))
                added, without = term.contribute(data, on) - term.contribute(data, off), term.extras(data, off)
                extras = {name: extra - without[name] for name, extra in term.extras(data, on).items()}
                yield Column(parameter.elements[position].slot, added, prior), extras


def _columns(design: Design, predictor: Predictor, values: Values) -> tuple[list[Column], ByThreshold]:
    """Return the columns that move the whole predictor, and those that move it at one threshold."""
    naming, population, encoded = predictor.naming, predictor.population, design.rows.terms[predictor.naming][0]
    columns, by_threshold = [], defaultdict(list)
    if slopes := next((parameter for parameter in design.parameters if parameter.key == naming.name("b")), None):
        for position, prior in _flat_elements(design, slopes).items():
            column = encoded[:, position] - (population.means[position] if population.is_centered else 0)
            columns.append(Column(naming.slot("b", population.names[position]), column, prior))
    for column, extras in _unit_effects(design, predictor, values):
        if np.any(column.values):
            columns.append(column)
        for name, table in extras.items():
            for k in np.flatnonzero(table.any(axis=0)):
                by_threshold[name, int(k)].append(column._replace(values=table[:, k].copy()))
    # The coefficients of a column can also move together at every threshold.
    columns += _common(list(by_threshold.values()))
    if population.is_centered:
        # Only the tail of the intercept's wide prior would hold the slopes back, so it counts as free beside them.
        priors = design.priors.by_key.get(naming.name("Intercept")) or (Distribution("normal"),)
        is_flat = all(prior.name == "flat" for prior in priors)
        if all(map(_is_unbounded, priors)) and (columns or is_flat):
            prior = priors[0] if len(priors) == 1 else Distribution("flat")
            columns.insert(0, Column(naming.slot("Intercept"), np.ones(len(encoded)), prior, is_flat))
    return columns, by_threshold


def _common(lists: Sequence[list[Column]]) -> list[Column]:
    keys = [{(column.name, column.prior) for column in columns} for columns in lists]
    return [column for column in lists[0] if all((column.name, column.prior) in own for own in keys)] if lists else []


def _main_predictors(response: Response) -> list[Predictor]:
    mains = [dpar.name for dpar in response.family.dpars if dpar.is_main]
    return [predictor for name, predictor in response.predictors.items() if name in mains or predictor.naming.nlpar]


def _moves(design: Design, response: Response, state: State) -> Iterator[Move]:
    """Yield the moves of each predictor, and of several at once."""
    found = {}
    for predictor in response.predictors.values():
        columns, by_threshold = _columns(design, predictor, state.values)
        found[predictor.naming] = columns
        if columns:
            yield columns, _open_sides(response, [predictor], state)
        yield from _threshold_moves(response, by_threshold, columns, state)
    mains = [predictor for predictor in _main_predictors(response) if not predictor.naming.nlpar]
    # Moving all categories at once moves the reference one.
    common = _common([found[main.naming] for main in mains])
    if len(mains) > 1 and any(column.is_flat for column in common):
        yield common, _open_sides(response, mains, state)
    if MAIN in response.nonlinear.formulas:
        yield from _affine_moves(response, found, state)


def _threshold_moves(response: Response, found: ByThreshold, whole: list[Column], state: State) -> Iterator[Move]:
    # A threshold cannot move alone if they are ordered or evenly spaced.
    is_free = any(parameter.kind == "real" and parameter.shape == (len(found),) for parameter in response.own.values())
    intercept = [column for column in whole if is_free and column.slot.class_ == "Intercept"]
    for (name, k), columns in found.items():
        naming = extra_naming(response.name, name)
        unit = np.arange(state.linear[naming].shape[-1]) == k

        def given_at(step: float, naming: Naming = naming, unit: np.ndarray = unit) -> Given:
            return _given(response, state, {naming: state.linear[naming] + step * unit})

        yield intercept + columns, _sides(response, state, given_at)


def _cone_of_categories(design: Design, response: Response, state: State) -> Cone | None:
    """Return the moves of all thresholds, or of all categories, at once."""
    family, observed = response.family, state.observed[response.name]
    are_proportions = family.kind == "composition" and not family.support.is_whole
    if not family.categories or are_proportions or response.nonlinear.formulas:
        return None
    from phyloformula.design import category_separation

    assert observed.y is not None
    codes = np.arange(1, len(family.categories) + family.first_code)
    seen = observed.y > 0 if observed.y.ndim == 2 else observed.y[:, None] == codes
    seen = seen & (observed.data.get("weights", np.ones(len(seen))) > 0)[:, None]
    # A category that no row has can take itself out of the way, unless its threshold is tied to the others.
    is_kept = seen.any(axis=0) | (getattr(family, "threshold", "flexible") != "flexible")
    if is_kept.sum() < 2:
        return None
    is_ordinal = isinstance(family, Ordinal)
    moves = list((_ordinal_moves if is_ordinal else _categorical_moves)(design, response, state, is_kept))
    if not any(column.is_flat for column, _ in moves):
        return None
    arguments = seen[:, is_kept], [(column.values, gains) for column, gains in moves]
    if isinstance(family, Ordinal):
        constraints = category_separation.ordinal_constraints(family, *arguments)
    else:
        constraints = category_separation.categorical_constraints(*arguments)
    return Cone([column for column, _ in moves], np.zeros((0, len(moves))), constraints)


def _ordinal_moves(
    design: Design, response: Response, state: State, is_kept: np.ndarray
) -> Iterator[tuple[Column, Floats]]:
    """Yield each column with what it adds to the margins of the thresholds between the categories that are kept."""
    predictor, kept = response.predictors[MAIN], np.flatnonzero(is_kept)[:-1]
    columns, by_threshold = _columns(design, predictor, state.values)
    units, common = np.eye(len(kept)), _common(list(by_threshold.values()))
    for column in columns:
        if column.slot.class_ != "Intercept" and not any(column is shared for shared in common):
            yield column, -np.ones(len(kept))
    for (_, k), own in by_threshold.items():
        yield from ((column, -units[kept == k][0]) for column in own if k in kept)
    owners = [
        parameter
        for parameter in response.own.values()
        if parameter.elements and parameter.elements[0].slot.class_ == "Intercept"
    ]
    priors = [prior for parameter in owners for prior in design.priors.by_key[parameter.key]]
    if all(map(_is_unbounded, priors)):
        shapes = {"equidistant": np.vander(kept, 2).T, "sum_to_zero": (units - 1 / len(kept))[1:]}
        free = Column(predictor.naming.slot("Intercept"), np.ones(len(state.linear[predictor.naming])), FREE, False)
        yield from ((free, gains) for gains in shapes.get(getattr(response.family, "threshold", ""), units))


def _categorical_moves(
    design: Design, response: Response, state: State, is_kept: np.ndarray
) -> Iterator[tuple[Column, Floats]]:
    """Yield each column with what it adds to the predictors of the categories that are kept."""
    assert isinstance(response.family, Categorical)
    names = [name for name, is_in in zip(response.family.category_dpars, is_kept, strict=True) if is_in]
    for k, (name, unit) in enumerate(zip(names, np.eye(len(names)), strict=True)):
        if not name:
            continue
        for column in _columns(design, response.predictors[name], state.values)[0]:
            # Without a reference, the first category's intercept stands in for it.
            if k or None in names or column.is_flat:
                yield column, unit


def _affine_moves(response: Response, found: Mapping[Naming, list[Column]], state: State) -> Iterator[Move]:
    """Yield the moves of non-linear parameters that are only multiplied by data, as in `a + b * x`."""
    observed, dpars = state.observed[response.name], [dpar.name for dpar in response.family.dpars]
    nlpars = [naming for naming in found if naming.nlpar]

    def slope(naming: Naming, offset: float) -> Floats:
        others = {nlpar: state.linear[nlpar] + offset * np.sqrt(i) for i, nlpar in enumerate(nlpars, start=2)}
        means = [response.link_scale(observed, {**state.linear, **others, naming: np.float64(at)}) for at in (0, 1)]
        return means[1][MAIN] - means[0][MAIN]

    columns = []
    for naming in nlpars:
        if not response.nonlinear.is_affine([naming.nlpar], dpars):
            continue
        if np.allclose(own := slope(naming, 0), slope(naming, 1), rtol=1e-9, atol=0) and np.isfinite(own).all():
            columns += [column._replace(values=column.values * own) for column in found[naming] if own.any()]
    if columns:
        assert observed.y is not None
        scale, given = Scale.of(response.family, observed.y), _given(response, state, {})

        def given_at(step: float) -> Given:
            linear = np.full(len(observed.frame), scale.guess + step * max(scale.spread, 1))
            return given.with_value(MAIN, linear, given.link(MAIN))

        yield columns, _sides(response, state, given_at)


def _open_sides(response: Response, predictors: list[Predictor], state: State) -> np.ndarray:
    rows, is_nlpar = len(state.observed[response.name].frame), bool(predictors[0].naming.nlpar)
    if is_nlpar and response.family.kind != "binary":
        # A curve that levels off is no fault in a fit to numbers, so only the columns can be judged.
        return np.zeros((2, rows), bool)

    def sides_at(others: Mapping[Naming, Floats]) -> np.ndarray:
        return _sides(
            response, state, lambda step: _given(response, state, {**others, **_placed(predictors, step, rows)})
        )

    sides = sides_at({})
    # The verdict must not hang on where the other predictors stand, as it would for a skewness or a mixture's share.
    others = [
        predictor for predictor in _main_predictors(response) if all(predictor is not moved for moved in predictors)
    ]
    if others and sides.any() and not response.family.categories:
        for step in (-10, 10):
            sides &= sides_at(_placed(others, step, rows))
    # Other non-linear parameters may happen to cancel this one, as in (a - b) * c.
    return sides & ~(is_nlpar & sides.all(axis=0))


def _placed(predictors: Sequence[Predictor], step: float, rows: int) -> dict[Naming, Floats]:
    return {
        predictor.naming: np.full(rows, predictor.context.guess + step * max(predictor.context.spread, 1))
        for predictor in predictors
    }


def _given(response: Response, state: State, changed: Mapping[Naming, Floats]) -> Given:
    return response.given(state.observed[response.name], {**state.linear, **changed}, state.values)


def _sides(response: Response, state: State, given_at: Callable[[float], Given]) -> np.ndarray:
    """Return the rows whose likelihood is highest at an infinitely low step, and at an infinitely high one."""

    y = state.observed[response.name].y
    assert y is not None

    def log_density(step: float) -> Floats:
        return response.distribution.log_density(y, given_at(step))

    highest = middle = log_density(0)
    far, limit = (np.array([log_density(-step), log_density(step)]) for step in FAR_STEPS)
    round_off = 1e-9 * (1 + np.abs(limit))
    has_limit = np.isfinite(limit) & (limit >= far - round_off) & (limit - far <= np.abs(far - middle) / 20 + round_off)
    if has_limit.any():
        for step in NEAR_STEPS:
            highest = np.fmax.reduce([highest, log_density(-step), log_density(step)])
    sides = has_limit & (limit >= np.fmax.reduce([highest, *limit]) - round_off)
    # A row whose response is integrated out fits any predictor equally well.
    return sides | np.isnan(y) if response.imputation and response.imputation.is_integrated else sides


def _cone(columns: list[Column], may_fall: np.ndarray, may_rise: np.ndarray) -> Cone:
    matrix = np.column_stack([column.values for column in columns])
    matrix /= np.abs(matrix).max(axis=0).clip(1e-300)
    matrix /= np.sqrt(np.mean(matrix**2, axis=0)).clip(1e-300)
    is_one_sided = may_fall != may_rise
    return Cone(
        columns, matrix[~may_fall & ~may_rise], matrix[is_one_sided] * np.where(may_rise, 1, -1)[is_one_sided, None]
    )


def _refusal(response: Response, columns: list[Column], improved: str) -> PhyloformulaError:
    slot = next((column.slot for column in columns if column.is_flat), columns[0].slot)
    namings = [Naming(column.slot.resp, column.slot.dpar, column.slot.nlpar) for column in columns]
    is_one_formula = len(set(namings)) == 1
    labels = [
        column.name if is_one_formula else own.name(coef=column.name)
        for column, own in zip(columns, namings, strict=True)
    ]
    names = [label for label, column in zip(labels, columns, strict=True) if column.is_flat]
    where = f" in the formula for {namings[0].prefix}" if is_one_formula and namings[0].prefix else ""
    class_ = "Intercept" if len(names) == 1 and slot.class_ == "Intercept" else "b"
    address = "".join(f', {key}="{value}"' for key in ("resp", "dpar", "nlpar") if (value := getattr(slot, key)))
    cure = f'proper priors that suit their scale, such as pf.prior("normal(0, 2.5)", "{class_}"{address})'
    if not improved:
        fault = "is zero, and so collinear," if len(columns) == 1 else "are collinear"
        return PhyloformulaError(
            f"{listing(labels)}{where} {fault} in the rows that inform the fit, so under flat "
            f"priors the posterior does not exist. Remove a term, or give the coefficients {cure}."
        )
    return PhyloformulaError(
        f"The response {response.plan.spec.variable} is separated by {listing(names or ['Intercept'])}{where}: as "
        f"coefficients grow without end, {improved} fit ever better and none fits worse, as when a level has "
        "only zeros. Under flat priors the posterior does not exist, or is set by the tail of the intercept's prior. "
        f"Give the coefficients {cure}."
    )
