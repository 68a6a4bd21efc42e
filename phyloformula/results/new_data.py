"""Checks `newdata`, and finds each block's levels in it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.columns.frame import Frame, as_data_frame
from phyloformula.covariance.independent import Independent
from phyloformula.covariance.source import Source, as_source
from phyloformula.design.design import Design
from phyloformula.design.response import Response, subset_rows
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.formula.groups import GroupSpec
from phyloformula.results.new_levels import Placement, are_alike, place_beside, place_by_covariance
from phyloformula.rlang.nodes import Name, Node, walk
from phyloformula.terms.groups import Block, group_variables

UNNAMED_LEVEL = "(new level)"


def new_sources(design: Design, data2: Any) -> dict[str, Source]:
    """Return the training sources, with those of `data2` in their places."""
    sources = {
        name: each for predictor in design.predictors.values() for name, each in predictor.context.sources.items()
    }
    if not isinstance(data2, Mapping | None):
        raise PhyloformulaError('`data2` must be a dict, such as {"A": pf.vcv(tree)}.')
    if unknown := [name for name in data2 or () if name not in sources]:
        raise PhyloformulaError(
            f"The model's data2 has no {listing(unknown)}. Use its own names: {listing(sources) or 'none'}."
        )
    return sources | {name: as_source(name, value) for name, value in (data2 or {}).items()}


def new_frame(
    design: Design, newdata: Any, blocks: Sequence[Block], with_response: bool, allow_new_levels: bool
) -> Frame:
    """Return new rows that reuse what was learned from the training rows, or refuse them."""
    data = as_data_frame(newdata, "newdata")
    if not len(data):
        raise PhyloformulaError("`newdata` has no rows.")
    training = design.frame.scope
    needed = [(response, _variables(response, blocks, with_response)) for response in design.responses]
    subsets = [response.plan.subset for response in design.responses if response.plan.subset is not None]
    absent = _absent([*subsets, *(node for _, nodes in needed for node in nodes)], training.data, data)
    groupings = _absent(
        [node for block in blocks for member in block.spec.members for node in member], training.data, data
    )
    ungrouped = [node for response in design.responses for node in _variables(response, (), with_response)]
    groupings = [name for name in groupings if name not in _absent(ungrouped, training.data, data)]
    if absent := [name for name in absent if not (allow_new_levels and name in groupings)]:
        hint = ', or leave out group effects with re_formula="NA"' if set(absent) & set(groupings) else ""
        raise PhyloformulaError(f"`newdata` lacks the columns {listing(absent)}. Add them{hint}.")
    frame = Frame.whole(data.assign(**dict.fromkeys(groupings, UNNAMED_LEVEL)), dict(training.memory))
    _refuse_missing(frame, subsets)
    for response, nodes in needed:
        _refuse_missing(frame.take(subset_rows(response.plan, frame)), nodes)
    return frame


def _variables(response: Response, blocks: Sequence[Block], with_response: bool) -> list[Node]:
    plan = response.plan
    nodes = [node for predictor in plan.predictors.values() for node in replace(predictor, groups=[]).variables]
    for predictor in plan.predictors.values():
        nodes += [
            node
            for spec in predictor.groups
            for node in group_variables(spec)
            if any(_belongs(spec, block, response) for block in blocks)
        ]
    nodes += [
        node for each in response.additions if with_response or each.is_needed_to_predict for node in each.variables
    ]
    return [plan.spec.variable, *nodes] if with_response else nodes


def _belongs(spec: GroupSpec, block: Block, response: Response) -> bool:
    is_used = any(part.naming.resp == response.name for part in block.parts)
    return is_used and (spec == block.spec or (spec.id is not None and spec.id == block.spec.id))


def _absent(nodes: Iterable[Node], training: pd.DataFrame, data: pd.DataFrame) -> list[str]:
    names = dict.fromkeys(each.name for node in nodes for each in walk(node) if isinstance(each, Name))
    return [name for name in names if name in training.columns and name not in data.columns]


def _refuse_missing(frame: Frame, nodes: Sequence[Node]) -> None:
    if missing := frame.missing(nodes):
        places = "; ".join(f"{text} in {frame.describe(mask)}" for text, mask in missing.items())
        raise PhyloformulaError(f"`newdata` has missing values: {places}. Fill them in, or drop those rows.")


def rows_using(block: Block, design: Design, frame: Frame) -> Frame:
    names = {part.naming.resp for part in block.parts}
    rows = [subset_rows(response.plan, frame) for response in design.responses if response.name in names]
    return frame.take(np.unique(np.concatenate(rows)) if rows else np.arange(len(frame)))


def place_levels(block: Block, design: Design, frame: Frame, sources: Mapping[str, Source]) -> Placement:
    """Sort out the labels in `frame` that the block was not fitted to."""
    placement = place_by_covariance(block, frame, sources)
    for other in design.blocks if isinstance(block.covariance, Independent) else ():
        nodes = group_variables(other.spec)
        if (
            placement.strangers
            and not isinstance(other.covariance, Independent)
            and not _absent(nodes, design.frame.scope.data, frame.scope.data)
            and not frame.missing(nodes)
            and are_alike(block, other, design.frame)
        ):
            placement = place_beside(block, placement, other, place_by_covariance(other, frame, sources), frame)
    return placement
