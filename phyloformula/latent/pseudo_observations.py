"""Sites: Gaussian stand-ins for a likelihood. Any values give the exact posterior; good ones give it sooner."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.design.design import Design
from phyloformula.design.likelihood import State
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.distributions import CONSTANT
from phyloformula.priors.parameter import Naming

MOST_SCALES = 16  # that are probed one by one. Of more, a predictor's sites follow only its own effects' sd
SLIGHT = 0.1  # a share of a site's variance that is not told from none


class RowSites(NamedTuple):
    """For each row of a predictor: `exp(information * linear - precision * linear^2 / 2)`."""

    precision: Array
    information: Array


class Sites(NamedTuple):
    """A field's sites: at its nodes if it is trailing, and at its rows, which follow the other terms, if leading."""

    precision: Array  # (nodes, k, k)
    information: Array  # (nodes, k)
    rows: Mapping[Naming, RowSites]


def from_origin(design: Design, state: State, naming: Naming) -> Array:
    """Return a predictor as its sites see it, so that they follow thresholds as they would an intercept."""
    response = next(response for response in design.responses if response.name == naming.resp)
    if not response.family.origin or MAIN not in response.predictors or response.predictors[MAIN].naming != naming:
        return state.linear[naming]
    thresholds = state.values[response.own[str(response.family.origin)].key]
    return state.linear[naming] - thresholds.mean(axis=-1, keepdims=True)


def scale_places(design: Design) -> list[tuple[str, int, float]]:
    """Return the key, position and lower bound of each scale."""
    places = [
        (parameter.key, position, element.lb)
        for parameter in design.parameters
        if parameter.kind == "real" and parameter.names
        for position, (element, prior) in enumerate(
            zip(parameter.elements, design.priors.by_key[parameter.key], strict=True)
        )
        if np.isfinite(element.lb) and np.isinf(element.ub) and prior.name != CONSTANT
    ]
    sds = {block.sd.key for block in design.blocks}
    return places if len(places) <= MOST_SCALES else [place for place in places if place[0] in sds]


def scale_owners(design: Design) -> list[Naming | None]:
    """Return for each scale the predictor of whose effects it is the sd, if any."""
    columns = {block.sd.key: block.columns for block in design.blocks}
    return [
        columns[key][position % len(columns[key])][0] if key in columns else None
        for key, position, _ in scale_places(design)
    ]


def followed_scales(owners: Sequence[Naming | None], naming: Naming) -> Indices:
    """Return the scales with which a predictor's sites move."""
    if len(owners) <= MOST_SCALES:
        return np.arange(max(1, len(owners)))
    own = [owner == naming for owner in owners]
    related = [owner is not None and owner.resp == naming.resp for owner in owners]
    return np.flatnonzero(own if any(own) else related) if any(related) else np.arange(1)


def log_scales(design: Design, values: Values) -> Array:
    """Return the logarithms of the standard deviations, shapes and the like, with which sites move."""
    scales = [values[key].ravel()[position] - lb for key, position, lb in scale_places(design)]
    return ops.log(ops.stack(scales or [1.0]))


class Motion(NamedTuple):
    centre: Array  # the log scales at which the sites were fitted
    power: Array

    def ratios(self, design: Design, values: Values) -> Array:
        return ops.exp(self.power * (log_scales(design, values) - self.centre))


class MovingSites(NamedTuple):
    """Row sites whose variance is a sum of parts, each proportional to a power of one scale.

    That is right at both extremes. A binary row says less as `sd` grows, until only the sign of its predictor
    counts, and then its pseudo-response grows with `sd` too. A Student row's variance follows `sigma` squared.
    With fixed sites either makes a funnel.
    """

    precision: Array
    information: Array
    drift: Array  # the part of the information whose pseudo-response grows with the site's standard deviation
    fixed_share: Array
    shares: Array  # (scales, rows)

    @classmethod
    def through(cls, site: RowSites, slopes: Floats, power: Floats, least_shares: Floats) -> "MovingSites":
        """Match a site, and the slopes (2, rows, scales) of its log variance and pseudo-response in the log scales.

        A row with `least_shares` only bounds its predictor from one side. Its site must widen with the effects in
        the end, whatever its slopes are here, or it would tie them down.
        """
        shares = slopes[0] / power
        shares[shares < SLIGHT] = 0
        is_raised = shares.sum(axis=1) < least_shares.sum(axis=1)
        shares[is_raised] = least_shares[is_raised]
        total = shares.sum(axis=1, keepdims=True)
        # A small fixed share would stop the variance from shrinking any further, where it should go to zero.
        shares /= np.where(total > 1 - 2 * SLIGHT, total, 1)
        growth = shares * power
        drift = 2 * site.precision * (growth * slopes[1]).sum(axis=1) / ((growth**2).sum(axis=1) + 0.01)
        reach = 2 * (np.abs(site.information) + np.sqrt(site.precision))
        drift = drift.clip(-reach, reach)
        drift[is_raised] = site.information[is_raised]
        return cls(site.precision, site.information, drift, (1 - shares.sum(axis=1)).clip(0), shares.T)

    def at(self, ratios: Array) -> RowSites:
        sharpness = 1 / (self.fixed_share + ratios @ self.shares)
        root = ops.sqrt(sharpness)
        return RowSites(self.precision * sharpness, self.information * sharpness + self.drift * (root - sharpness))


class Settable(NamedTuple):
    """Everything about a model's sites that the pilot sets."""

    motion: Motion
    rows: dict[Naming, MovingSites]
    trailing: dict[str, Sites]  # by field key

    @classmethod
    def blank(cls, design: Design, fields: Sequence[Any]) -> "Settable":
        owners, rows = scale_owners(design), {}
        for naming in (naming for field in fields if field.role == "leading" for naming in field.site_namings):
            size, scales = len(design.rows.observed[naming.resp].frame), len(followed_scales(owners, naming))
            rows[naming] = MovingSites(
                np.zeros(size), np.zeros(size), np.zeros(size), np.ones(size), np.zeros((scales, size))
            )
        trailing = {field.key: field.no_sites() for field in fields if field.role == "trailing"}
        return cls(Motion(*np.zeros((2, max(1, len(owners))))), rows, trailing)

    def map(self, function: Callable[[Array], Array]) -> "Settable":
        return Settable(
            Motion(*map(function, self.motion)),
            {naming: MovingSites(*map(function, site)) for naming, site in self.rows.items()},
            {
                key: Sites(function(each.precision), function(each.information), {})
                for key, each in self.trailing.items()
            },
        )

    @property
    def arrays(self) -> list[Array]:
        found: list[Array] = []
        self.map(found.append)
        return found
