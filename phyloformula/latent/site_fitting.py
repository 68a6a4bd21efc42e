"""Fits Gaussian sites to a likelihood: each row's slope and curvature, averaged over its predictor's posterior."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.design.design import Design, add_effects
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.latent.field import Field, Pair
from phyloformula.latent.parabolas import Parabolas
from phyloformula.latent.pseudo_observations import (
    Motion,
    MovingSites,
    RowSites,
    Settable,
    Sites,
    followed_scales,
    from_origin,
    log_scales,
    scale_owners,
)
from phyloformula.ops import Floats, Values
from phyloformula.priors.parameter import Naming
from phyloformula.priors.simulate import starting_values

PARABOLAS = Parabolas(13)
LONGEST_MOVE = 1.5  # of a predictor in one step, in units of its spread
DAMPING = 0.8
STEEPEST = 4  # slope of a site's log variance in a log scale
ONE_SIDED_SHARE = 0.15
WIDENED = 3.0  # times the guess of an sd


class Approximation(NamedTuple):
    """The predictors' means, and their variances under the leading fields."""

    state: State
    variance: dict[Naming, Floats]
    covariances: dict[Pair, Floats]  # in each row of the frame


class SiteFitter:
    def __init__(self, design: Design, fields: Sequence[Field]) -> None:
        self.design, self.fields = design, list(fields)
        sizes = {naming: size for field in fields for naming, size in field.sizes.items()}
        self.rows = {naming: RowSites(np.zeros(size), np.zeros(size)) for naming, size in sizes.items()}
        self.spread = {naming: design.predictors[naming].context.spread for naming in sizes}
        self.categories = [own for field in fields for own in field.categories]
        self.rows |= {naming: self.rows[own.predictors[0]] for own in self.categories for naming in own.namings}
        self.together = {naming: own for own in self.categories for naming in own.namings}

    def _leading_sites(self, each: Field, rows: dict[Naming, RowSites]) -> Sites:
        return each.no_sites()._replace(rows={naming: rows[naming] for naming in each.site_namings})

    def _approximate(self, state: State, rows: dict[Naming, RowSites]) -> Approximation:
        variance = {naming: np.zeros(len(site.precision)) for naming, site in rows.items()}
        pairs: dict[Pair, Floats] = {}
        for each in self.fields:
            if each.role != "trailing":
                means, covariances = each.moments(state, self._leading_sites(each, rows))
                state, pairs = add_effects(state, self.design.rows, means), pairs | covariances
                for naming in each.sizes:
                    variance[naming] = covariances[naming, naming][state.observed[naming.resp].positions]
        return Approximation(state, variance, pairs)

    def _densities(self, at: Approximation, naming: Naming, shifts: Floats) -> Floats:
        """Return each row's log-likelihood with one predictor moved, in that row alone, by each of `shifts`."""
        moved = at.state._replace(linear={**at.state.linear, naming: at.state.linear[naming] + shifts})
        likelihood = next(likelihood for likelihood in self.design.likelihoods if naming in likelihood.predictors)
        densities = likelihood.each_row_moved(at.state, moved)
        for part in filter(None, (field.integrated_part for field in self.fields)):
            if any(likelihood is exact for exact in part.exact) and naming not in part.sizes:
                densities = densities + _averaged_over_means(part, likelihood, at.state, moved)
        return densities

    def _linearise(self, at: Approximation, naming: Naming) -> RowSites:
        mean = from_origin(self.design, at.state, naming)
        width = np.sqrt(at.variance[naming].clip(0) + (1e-4 * self.spread[naming]) ** 2)
        densities = self._densities(at, naming, width * PARABOLAS.nodes[:, None])
        return RowSites(*PARABOLAS.fit(densities, mean, width))

    def refine(self, values: Values, steps: int, least: int = 1) -> Approximation:
        """Improve the rows' sites for these parameters and trailing effects."""
        leading = {block.key for field in self.fields if field.role != "trailing" for block in field.blocks}
        base = self.design.state(self.design.rows, {key: value for key, value in values.items() if key not in leading})
        current = self._approximate(base, self.rows)
        is_exact = not any(field.approximated for field in self.fields if field.role != "trailing")
        for step in range(1, 2 if is_exact else steps + 1):
            wanted = {naming: self._linearise(current, naming) for naming in self.rows if naming not in self.together}
            for own in self.categories:
                wanted |= own.fitted(current.state, current.covariances)
            for share in (1.0 if is_exact else DAMPING) / 3.0 ** np.arange(30):
                rows = {
                    naming: RowSites(
                        *(old + share * (new - old) for old, new in zip(site, wanted[naming], strict=True))
                    )
                    for naming, site in self.rows.items()
                }
                proposed = self._approximate(base, rows)
                moves = {
                    naming: np.abs(proposed.state.linear[naming] - current.state.linear[naming])
                    for naming in self.spread
                }
                widths = {naming: np.sqrt(proposed.variance[naming].clip(0)) for naming in rows}
                if all(
                    (moves[naming] <= LONGEST_MOVE * (widths[naming] + self.spread[naming])).all() for naming in moves
                ):
                    self.rows, current = rows, proposed
                    break
            if (
                step >= least
                and share >= DAMPING
                and all(np.mean(moves[naming] > 0.03 * widths[naming]) < 0.01 for naming in moves)
            ):
                break
        return current

    def _representable(self, at: Approximation) -> dict[Naming, RowSites]:
        """Return sites with the same slopes at the means, and precisions that the leading fields can represent."""
        rows = dict(self.rows)
        for field in (field for field in self.fields if field.role == "leading"):
            own = {naming: rows[naming].precision for naming in field.approximated if naming not in self.together}
            for naming, precision in field.representable(own).items():
                change = (precision - own[naming]) * from_origin(self.design, at.state, naming)
                rows[naming] = RowSites(precision, rows[naming].information + change)
        return rows

    def settings(self, at: Approximation, trust_effects: bool) -> Settable:
        """Return sites that do not move. Without `trust_effects`, trailing fields are given no information."""
        still = Settable.blank(self.design, self.fields)
        trailing = {
            field.key: self._trailing_sites(field, at, trust_effects)
            for field in self.fields
            if field.key in still.trailing
        }
        fitted = self._representable(at)
        rows = {naming: site._replace(**fitted[naming]._asdict()) for naming, site in still.rows.items()}
        return Settable(still.motion, rows, trailing)

    def set_in_motion(self, still: Settable, centre: Values, pairs: list[tuple[Values, Values]]) -> Settable:
        """Fit how the sites change between the two values in `pairs[i]`, which differ in the `i`-th scale.

        For many scales there is one pair, which differs in all of them.
        """
        at = self.refine(centre, steps=10, least=4)
        home, slopes = self._representable(at), self._slopes(pairs, list(still.rows))
        logs, owners = log_scales(self.design, centre), scale_owners(self.design)
        power = np.full(len(logs), 2.0)
        if len(pairs) == len(logs):
            power = _powers(
                np.concatenate([slope[0] for slope in slopes.values()]),
                np.concatenate([home[naming].precision for naming in slopes]),
            )
            power[[owner is not None for owner in owners]] = 2
        rows = {}
        for naming, each in slopes.items():
            scales, rivals = followed_scales(owners, naming), self.together.get(naming)
            is_own = [owner in (rivals.predictors if rivals else [naming]) for owner in owners]
            variances = (np.exp(2 * logs) * is_own)[scales]
            shares = variances / (variances.sum() or 1)
            least = np.outer(self._is_one_sided(at, naming), ONE_SIDED_SHARE * shares)
            own = each if len(pairs) == len(logs) else each * shares
            rows[naming] = MovingSites.through(home[naming], own, power[scales], least)
        return still._replace(motion=Motion(logs, power), rows=rows)

    def _slopes(self, pairs: list[tuple[Values, Values]], namings: list[Naming]) -> dict[Naming, Floats]:
        """Return the slopes, (2, rows, scales), of the sites' log variances and pseudo-responses in the log scales."""
        home = self.rows

        def refitted(values: Values) -> dict[Naming, Floats]:
            rows = self._representable(self.refine(values, steps=10, least=4))
            self.rows = home
            return {
                naming: np.array([-np.log(site.precision), site.information / site.precision])
                for naming, site in rows.items()
            }

        changes = [(refitted(low), refitted(high)) for low, high in pairs]
        steps = np.diag([log_scales(self.design, high) - log_scales(self.design, low) for low, high in pairs])
        slopes = {
            naming: np.nan_to_num(
                np.stack([high[naming] - low[naming] for low, high in changes], -1) / steps, posinf=0, neginf=0
            )
            for naming in namings
        }
        for each in slopes.values():
            # These rows' curvature was clipped at one end, so their slopes mean nothing.
            each[:, np.abs(each[0]) > STEEPEST] = 0
        return slopes

    def _is_one_sided(self, at: Approximation, naming: Naming) -> np.ndarray:
        if naming not in self.spread:  # a reference category, which bounds the others as they bound each other
            return np.all([self._is_one_sided(at, other) for other in self.together[naming].predictors], axis=0)
        low, here, high = self._densities(at, naming, 30 * self.spread[naming] * np.array([[-1], [0], [1]]))
        return np.fmax(low, high) >= here

    def _linearised(self, at: Approximation) -> tuple[dict[Naming, Floats], dict[Naming, Floats]]:
        """Return each predictor's own precision in each row, and the slope there."""
        precisions = {naming: self.rows[naming].precision for naming in self.spread}
        slopes = {
            naming: self.rows[naming].information - precision * from_origin(self.design, at.state, naming)
            for naming, precision in precisions.items()
        }
        for pairs, own in (categories.joined(at.state, self.rows) for categories in self.categories):
            precisions, slopes = precisions | {naming: pairs[naming, naming] for naming in own}, slopes | own
        return precisions, slopes

    def marginal_precision(self, at: Approximation) -> dict[Naming, Floats]:
        """Return what each row's precision is worth to a trailing field, once the leading one has had its share."""
        return {
            naming: precision * (1 - precision * at.variance[naming]).clip(0)
            for naming, precision in self._linearised(at)[0].items()
        }

    def _trailing_sites(self, each: Field, at: Approximation, trust_effects: bool) -> Sites:
        slopes = {naming: slope for naming, slope in self._linearised(at)[1].items() if naming in each.sizes}
        weights = each.representable(self.marginal_precision(at))
        return each.fixed_sites(weights, slopes if trust_effects else {}, at.state.values)


def _averaged_over_means(part: Field, likelihood: Likelihood, state: State, moved: State) -> Floats:
    """Return what each row's log-likelihood at `moved` gains if its means are integrated over their posterior.

    At the posterior means the residuals are too small, which would draw each sigma to zero.
    """
    before, after = likelihood.normal_form(state), likelihood.normal_form(moved)
    assert before is not None and after is not None
    namings, covariances = list(before.target), part.moments(state, part.no_sites()).covariances
    rows = state.observed[namings[0].resp].positions
    zeros = np.zeros(len(part.design.frame))

    def matrices(entry: Callable[[Naming, Naming], Floats]) -> Floats:
        return ops.stack([ops.stack([entry(one, other) for other in namings]) for one in namings], axis=-2)

    variance = matrices(lambda *pair: covariances.get(pair, zeros)[rows])
    change = matrices(lambda *pair: after.precision[pair] - before.precision[pair])
    pull = change @ before.errors(state.linear)[..., None]
    spread = np.nan_to_num(np.eye(len(namings)) + variance @ change)
    sign, log_determinant = np.linalg.slogdet(spread)
    spread[sign <= 0] = np.eye(len(namings))
    gain = (pull * np.linalg.solve(spread, variance @ pull)).sum(axis=(-2, -1)) - log_determinant
    return np.where(sign > 0, gain / 2, np.nan)


def starting_precisions(design: Design, fields: Sequence[Field]) -> dict[str, dict[Naming, Floats]]:
    """Return, by field key, what each row's precision is worth to that field before the pilot.

    The precisions matter most where the data outweigh the prior, so they are those for widely spread effects.
    """
    fitter, values = SiteFitter(design, fields), dict(starting_values(design.parameters, design.priors))
    for block in (block for field in fields if not field.can_integrate for block in field.blocks):
        values[block.sd.key] = WIDENED * values[block.sd.key]
    with np.errstate(all="ignore"):
        at = fitter.refine(values, steps=10)
    own = {naming: site.precision for naming, site in fitter.rows.items()}
    return {field.key: fitter.marginal_precision(at) if field.role == "trailing" else own for field in fields}


def _powers(slopes: Floats, weights: Floats) -> Floats:
    """Return the power of each scale that the sites' variances follow: 2 for a standard deviation, -1 for a shape."""
    typical = weights @ slopes / (weights.sum() or 1)
    return np.where(typical >= 0, 2.0, np.where(typical < -1.3, -2.0, -1.0))
