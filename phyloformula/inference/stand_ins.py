"""Gives spatial terms a stand-in covariance, so that they can be transported like any other field."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from phyloformula.covariance.matern import Matern
from phyloformula.covariance.stand_in import StandIn
from phyloformula.design.design import Design
from phyloformula.inference.fields import MOST_EFFECTS, plan_fields
from phyloformula.inference.site_fitting import SiteFitter
from phyloformula.ops import Floats
from phyloformula.priors.simulate import starting_values

# The basis is dense, so past this it costs more than it saves.
MOST_PLACES = 2_000


def with_stand_ins(design: Design) -> Design:
    """Return the design to sample. Its stand-ins are no covariances to compute results from."""
    rows = {
        block.key: np.bincount(design.rows.loadings[block.key][0].codes, minlength=len(block.levels)).astype(float)
        for block in design.blocks
        if isinstance(block.covariance, Matern)
        and block.is_tree_shaped
        and len(block.levels) <= MOST_PLACES
        and len(block.columns) <= MOST_EFFECTS
    }
    return _replaced(design, _precisions(_replaced(design, rows, is_fixed=True))) if rows else design


def _replaced(design: Design, weights: Mapping[str, Floats], is_fixed: bool = False) -> Design:
    start = starting_values(design.parameters, design.priors)
    blocks = []
    for block in design.blocks:
        if block.key in weights:
            typical = start[block.covariance.parameters[0].key].item()
            block = replace(block, covariance=StandIn.of(block.covariance, typical, weights[block.key], is_fixed))
        blocks.append(block)
    return replace(design, blocks=tuple(blocks))


def _precisions(design: Design) -> dict[str, Floats]:
    """Return what the rows of each level of each stand-in are worth, at the starting values."""
    fields = plan_fields(design)
    fitter = SiteFitter(design, fields)
    with np.errstate(all="ignore"):
        at = fitter.refine(starting_values(design.parameters, design.priors), steps=10)
    own, marginal = {naming: site.precision for naming, site in fitter.rows.items()}, fitter.marginal_precision(at)
    found: dict[str, Floats] = {}
    for each in (each for each in fields if isinstance(each.blocks[0].covariance, StandIn)):
        rows, size = marginal if each.role == "trailing" else own, len(each.blocks[0].levels)
        for naming, (places, _, matrix) in each.attachments.items():
            found[each.key] = found.get(each.key, 0) + np.bincount(
                places, rows[naming] * (matrix**2).mean(axis=1), size
            )
    return found
