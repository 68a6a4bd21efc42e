"""Each row's density given the other rows, by adaptive quadrature over its unit's effects given the other units'.

A unit is a species, site or row (see `units`). The nodes are centred and scaled by a normal approximation, in which a
Gaussian "site" stands for each row's likelihood, as in expectation propagation.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.comparison import lattice
from phyloformula.comparison import small_matrices as small
from phyloformula.comparison.held_out import at_rows, to_frame_rows
from phyloformula.comparison.other_levels import GivenOtherLevels
from phyloformula.comparison.units import Units
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.latent.parabolas import Parabolas
from phyloformula.ops import Array, Floats, Indices
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block

# (nodes, times that each draw refits the sites), cheapest first. The first that is accurate enough is used.
RULES = ((5, 0), (8, 0), (8, 1), (13, 0), (13, 2), (21, 0), (21, 3), (34, 0), (55, 0), (55, 3))
# Held-out rows had no say in where the nodes lie, so their likelihood may be narrow among them.
HELD_OUT_RULE = (34, 0)
# How far the log densities of two lattices may differ, as the root mean square over draws, in most and in all rows.
USUAL_ERROR, LARGEST_ERROR = 0.15, 0.5
# Stands for log(0), so that it can be added to a unit's sum and taken out again.
IMPOSSIBLE = -1e10
PARABOLAS = Parabolas(3)

# For each predictor, the Gaussian (precision, information) that stands for each row's likelihood in placing nodes.
type Sites = dict[Naming, tuple[Array, Array]]


class StandardisedEffects(NamedTuple):
    """The units' effects as standard normals `z`: a predictor is `base + sum(slopes * z)`."""

    current: small.Vector  # (draws, units)
    base: dict[Naming, Array]  # (draws, rows)
    slopes: dict[Naming, small.Vector]


class NormalApproximation(NamedTuple):
    """The normal distribution of `z` given the sites. `root` is the Cholesky factor of its precision."""

    centre: small.Vector
    root: small.Matrix


@dataclass(frozen=True)
class Quadrature:
    units: Units
    likelihoods: list[Likelihood]  # those whose rows are left out
    training: np.ndarray | None  # the rows that a refit saw
    conditionals: list[GivenOtherLevels]  # for each member
    codes: dict[str, Indices | None]  # by response: each row's unit, or None if those are one and the same
    sites: Sites
    rule: tuple[int, int]

    @property
    def blocks(self) -> list[Block]:
        return [member.block for member in self.units.members]

    def log_density(self, state: State, shift: float = 0.0) -> Floats:
        """Return the ratio of the integral over all of a unit's rows to that over the others, for each frame row."""
        standard = self._standardise(state)
        centre, root = approximation = self._approximate(standard, self.sites)
        for _ in range(self.rule[1]):
            centre, root = approximation = self._approximate(standard, self._refit(standard, approximation, state))
        point = small.times_transposed(root, [z - mean for z, mean in zip(standard.current, centre, strict=True)])
        nodes, weights = lattice.through(point, self.rule[0], shift)
        z = [mean + step for mean, step in zip(centre, small.solve_transposed(root, nodes), strict=True)]
        log_prior = -0.5 * small.total([coordinate * coordinate for coordinate in z])
        own, rest = self._likelihoods(state._replace(linear={**state.linear, **self._predictors(standard, z)}))
        volume = small.log_determinant(root)
        return self._ratio(own, rest, log_prior, weights, volume) * self.units.is_used

    def redrawn(self, state: State, is_redrawn: np.ndarray, rng: np.random.Generator) -> State:
        """Return the predictors with the effects of the marked units drawn afresh, given the other levels' alone."""
        standard = self._standardise(state)
        z = [np.where(is_redrawn, rng.standard_normal(coordinate.shape), coordinate) for coordinate in standard.current]
        return state._replace(linear={**state.linear, **self._predictors(standard, z)})

    def _standardise(self, state: State) -> StandardisedEffects:
        slots = self.units.slots
        gaps: small.Vector = [0.0] * len(slots)
        covariance: small.Matrix = [[0.0] * len(slots) for _ in slots]
        for (block, levels, is_own, _), conditional in zip(self.units.members, self.conditionals, strict=True):
            effects, factor = state.values[block.key], block.factor(state.values)
            means, variance = conditional.moments(state.values, effects)
            among, variance = factor @ factor.mT, at_rows(variance, levels) * is_own
            places = [slots.index(column) for column in block.columns]
            for i, row in enumerate(places):
                gaps[row] = gaps[row] + np.take(effects[..., i] - means[i], levels, axis=-1) * is_own
                for j, column in enumerate(places):
                    covariance[row][column] = covariance[row][column] + variance * among[:, i, j, None]
        root = small.cholesky(covariance)
        base: dict[Naming, Array] = {}
        slopes: dict[Naming, small.Vector] = {}
        for slot, ((naming, _), loading) in enumerate(zip(slots, self.units.loadings, strict=True)):
            codes = self.codes[naming.resp]
            base[naming] = base.get(naming, state.linear[naming]) - loading * at_rows(gaps[slot], codes)
            own = slopes.setdefault(naming, [0.0] * len(slots))
            for column, entry in enumerate(root[slot]):
                own[column] = own[column] + loading * at_rows(entry, codes)
        return StandardisedEffects(small.solve(root, gaps), base, slopes)

    def _predictors(self, standard: StandardisedEffects, z: small.Vector) -> dict[Naming, Array]:
        return {
            naming: base
            + small.total(
                [
                    slope * at_rows(coordinate, self.codes[naming.resp])
                    for slope, coordinate in zip(standard.slopes[naming], z, strict=True)
                    if np.ndim(slope)
                ]
            )
            for naming, base in standard.base.items()
        }

    def _by_unit(self, rows: Array, response: str) -> Array:
        codes = self.codes[response]
        return rows if codes is None else ops.sum_by(rows, codes, self.units.count)

    def _approximate(self, standard: StandardisedEffects, sites: Sites) -> NormalApproximation:
        size = len(standard.current)
        precision: small.Matrix = [[float(i == j) for j in range(i + 1)] for i in range(size)]
        information: small.Vector = [0.0] * size
        for naming, (weight, pull) in sites.items():
            slopes, pull = standard.slopes[naming], pull - weight * standard.base[naming]
            used = [i for i in range(size) if np.ndim(slopes[i])]
            for i in used:
                information[i] = information[i] + self._by_unit(slopes[i] * pull, naming.resp)
                for j in used[: used.index(i) + 1]:
                    precision[i][j] = precision[i][j] + self._by_unit(weight * slopes[i] * slopes[j], naming.resp)
        root = small.cholesky(precision)
        return NormalApproximation(small.solve_transposed(root, small.solve(root, information)), root)

    def _refit(self, standard: StandardisedEffects, approximation: NormalApproximation, state: State) -> Sites:
        widths = {}
        for naming, slopes in standard.slopes.items():
            root = [[at_rows(entry, self.codes[naming.resp]) for entry in row] for row in approximation.root]
            widths[naming] = np.sqrt(small.total([entry * entry for entry in small.solve(root, slopes)]))
        return fit_sites(self.units, state, self._predictors(standard, approximation.centre), widths)

    def _likelihoods(self, state: State) -> tuple[Floats, Floats | None]:
        """Return what is left out, for each frame row; and each unit's sum over what was fitted.

        That sum is None when it would be the same as the first.
        """
        own, fitted = [], []
        for likelihood in self.units.likelihoods:
            name = likelihood.responses[0].name
            positions = state.observed[name].positions
            density = likelihood.pointwise(likelihood.outcome(state), state)
            # At the farthest nodes a mean may underflow, which makes a truncated density NaN or even infinite.
            density = np.where(density < np.inf, np.maximum(density, IMPOSSIBLE), IMPOSSIBLE)
            if any(likelihood is wanted for wanted in self.likelihoods):
                own.append(to_frame_rows(density, positions, len(self.units.codes)))
                density = density if self.training is None else density * self.training[positions]
            fitted.append(self._by_unit(density, name))
        is_same = self.training is None and self._is_alone().all() and self.units.is_used.all()
        return small.total(own), None if is_same else small.total(fitted)

    def _is_alone(self) -> np.ndarray:
        """Mark the frame rows without which their unit has no data."""
        rows = np.bincount(self.units.codes, self.units.is_used)[self.units.codes]
        return (rows == 1) & (len(self.likelihoods) == len(self.units.likelihoods))

    def _ratio(self, own: Floats, fitted: Floats | None, log_prior: Floats, weights: Floats, volume: Array) -> Floats:
        codes = None if fitted is None else self.units.codes
        joint = log_prior + (own if fitted is None else fitted)
        whole = at_rows(_log_sum(joint, weights), codes)
        if self.training is not None:
            return _log_sum(at_rows(joint, codes) + own, at_rows(weights, codes)) - whole
        without = _log_sum(log_prior if fitted is None else at_rows(joint, codes) - own, at_rows(weights, codes))
        # Nodes that crowd where the likelihood is would miss most of the prior, whose integral is known.
        volume = at_rows(volume, codes)
        known = volume + len(self.units.slots) * np.log(2 * np.pi) / 2
        return whole - np.where(self._is_alone() & (volume > np.log(1.5)), known, without)


def _log_sum(logs: Floats, weights: Floats) -> Floats:
    """Return `log(sum(weights * exp(logs)))` along the first axis."""
    largest = logs.max(axis=0)
    # Single precision is far finer than the rule, and its exponential is several times faster.
    terms = np.subtract(logs, largest, dtype=np.float64).astype(np.float32)
    np.exp(np.maximum(terms, -80, out=terms), out=terms)
    return largest + np.log((terms * weights).sum(axis=0))


def fit_sites(units: Units, state: State, centres: dict[Naming, Array], widths: dict[Naming, Array]) -> Sites:
    """Fit a parabola to each row's log-likelihood at three points."""
    sites, at_centres = {}, {**state.linear, **centres}
    for naming, centre in centres.items():
        likelihood = next(
            likelihood for likelihood in units.likelihoods if naming.resp in [one.name for one in likelihood.responses]
        )
        points = centre + PARABOLAS.nodes[:, None, None] * widths[naming]
        moved = state._replace(linear={**at_centres, naming: points})
        sites[naming] = PARABOLAS.fit(likelihood.pointwise(likelihood.outcome(state), moved), centre, widths[naming])
    return sites


def plan_quadrature(
    units: Units, likelihoods: list[Likelihood], training: np.ndarray | None, state: State
) -> Quadrature:
    """Fit the sites, and choose the rule, on the few draws of `state`."""
    linear = {naming: state.linear[naming] for naming, _ in units.slots}
    centres = {naming: values.mean(axis=0) for naming, values in linear.items()}
    widths = {naming: values.std(axis=0) + 1e-6 * np.abs(values).mean() for naming, values in linear.items()}
    sites: Sites = {}
    for naming, site in fit_sites(units, state, centres, widths).items():
        seen = 1 if training is None else training[state.observed[naming.resp].positions]
        sites[naming] = (site[0].mean(axis=0) * seen, site[1].mean(axis=0) * seen)
    codes: dict[str, Indices | None] = {}
    for name in (response.name for likelihood in units.likelihoods for response in likelihood.responses):
        own = units.codes[state.observed[name].positions]
        codes[name] = None if np.array_equal(own, np.arange(units.count)) else own
    conditionals = [GivenOtherLevels(member.covariance) for member in units.members]
    quadrature = Quadrature(units, likelihoods, training, conditionals, codes, sites, HELD_OUT_RULE)
    return quadrature if training is not None else _cheapest_accurate(quadrature, state)


def _cheapest_accurate(quadrature: Quadrature, state: State) -> Quadrature:
    excess = {}
    for rule in RULES:
        trial = replace(quadrature, rule=rule)
        errors = np.sqrt(np.mean((trial.log_density(state) - trial.log_density(state, 0.5)) ** 2, axis=0))
        errors = np.nan_to_num(errors, nan=np.inf)
        excess[rule] = max(np.quantile(errors, 0.95, method="lower") / USUAL_ERROR, errors.max() / LARGEST_ERROR)
        if excess[rule] <= 1:
            break
    # If none is accurate enough, a dearer rule is not worth a small gain.
    enough = 1 if excess[rule] <= 1 else 1.5 * min(excess.values())
    return replace(quadrature, rule=next(tried for tried in excess if excess[tried] <= enough))
