"""Finds the effects that quadrature integrates together: all those that belong to one species, site or row."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phyloformula.covariance.base import Covariance
from phyloformula.design.design import Design
from phyloformula.design.likelihood import Likelihood, row_couplings
from phyloformula.ops import Floats, Indices
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block

# A lattice rule of affordable size gains little in more dimensions than this.
MOST_DIMENSIONS = 4
# A dense covariance that has parameters is inverted for each draw.
MOST_DENSE_LEVELS = 50


class UnitBlock(NamedTuple):
    """A block, at those of its levels that have exactly the rows of a unit."""

    block: Block
    levels: Indices  # for each unit
    is_own: np.ndarray  # for each unit: whether that level has no other rows, and all of these
    covariance: Covariance  # by which a level is predicted from the others


@dataclass(frozen=True)
class Units:
    """The levels of the finest grouping of some likelihoods' rows."""

    codes: Indices  # for each row of the frame; 0 for a row that none of the likelihoods has
    is_used: np.ndarray  # for each row of the frame
    count: int
    members: list[UnitBlock]
    slots: list[tuple[Naming, str]]  # the effects of a unit, each summed over the members that have it
    loadings: list[Floats]  # for each slot, over its response's rows
    likelihoods: list[Likelihood]

    def of_rows(self, rows: Indices) -> "Units":
        """Return the units of these rows of a single response. The rows must include all those of each such unit."""
        kept, codes = np.unique(self.codes[rows], return_inverse=True)
        members = [member._replace(levels=member.levels[kept], is_own=member.is_own[kept]) for member in self.members]
        loadings = [loading[rows] for loading in self.loadings]
        return replace(
            self, codes=codes, is_used=self.is_used[rows], count=len(kept), members=members, loadings=loadings
        )


def couples_rows(likelihood: Likelihood) -> bool:
    return any(map(row_couplings, likelihood.responses))


def _can_integrate(block: Block) -> bool:
    covariance = block.covariance
    is_quick = (
        not covariance.parameters
        or len(block.levels) <= MOST_DENSE_LEVELS
        or covariance.is_stepwise
        or covariance.is_sparse
    )
    return block.is_tree_shaped and len(block.columns) <= MOST_DIMENSIONS and is_quick


def plan_units(design: Design, available: list[Likelihood]) -> list[Units]:
    """Return sets of units that share no likelihood. Blocks that reach beyond `available` are in none."""
    owner = {response.name: id(likelihood) for likelihood in design.likelihoods for response in likelihood.responses}
    reach = {block.key: {owner[naming.resp] for naming, _ in block.columns} for block in design.blocks}
    free = {id(likelihood) for likelihood in available if not couples_rows(likelihood)}
    blocks = [block for block in design.blocks if _can_integrate(block)]
    blocks.sort(key=lambda block: (-len(block.levels), -len(reach[block.key])))
    found = []
    for lead in blocks:
        if reach[lead.key] <= free:
            free -= reach[lead.key]
            others = [block for block in blocks if block is not lead and reach[block.key] <= reach[lead.key]]
            found.append(
                _units(
                    design,
                    [lead, *others],
                    [likelihood for likelihood in available if id(likelihood) in reach[lead.key]],
                )
            )
    return found


def _frame_codes(design: Design, block: Block) -> Indices:
    codes = np.full(len(design.frame), -1)
    for loading in design.rows.loadings[block.key]:
        codes[design.rows.observed[loading.naming.resp].positions] = loading.codes
    return codes


def _member(design: Design, block: Block, units: Indices, count: int) -> UnitBlock:
    codes = _frame_codes(design, block)
    unit, level = units[codes >= 0], codes[codes >= 0]
    levels = np.zeros(count, np.int64)
    levels[unit] = level
    shared = np.bincount(unit[levels[unit] == level], minlength=count)
    rows_of_level = np.bincount(level, minlength=len(block.levels))[levels]
    is_own = (shared == np.bincount(unit, minlength=count)) & (shared == rows_of_level)
    has_intercepts = all(coef in design.predictors[naming].population.matrix.names for naming, coef in block.columns)
    return UnitBlock(block, levels, is_own, block.covariance.beside_intercept() if has_intercepts else block.covariance)


def _units(design: Design, blocks: list[Block], likelihoods: list[Likelihood]) -> Units:
    codes = _frame_codes(design, blocks[0])
    is_used = codes >= 0
    # Numbered in order of appearance, units of one row each need no looking up.
    _, first, inverse = np.unique(codes[is_used], return_index=True, return_inverse=True)
    codes[is_used] = np.argsort(np.argsort(first))[inverse]
    members: list[UnitBlock] = []
    loadings: dict[tuple[Naming, str], Floats] = {}
    for block in blocks:
        member = _member(design, block, codes, len(first))
        if member.is_own.any() and len({*loadings, *block.columns}) <= MOST_DIMENSIONS:
            members.append(member)
            for loading in design.rows.loadings[block.key]:
                loadings |= {block.columns[column]: loading.matrix[:, i] for i, column in enumerate(loading.columns)}
    return Units(codes.clip(0), is_used, len(first), members, list(loadings), list(loadings.values()), likelihoods)
