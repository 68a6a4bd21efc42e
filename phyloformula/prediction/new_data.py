"""Checks `newdata`, and finds each block's levels in it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phyloformula.columns.frame import Frame, as_data_frame
from phyloformula.covariance.source import Source, as_source
from phyloformula.design.design import Design
from phyloformula.design.response import Response, subset_rows
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.formula.groups import GroupSpec
from phyloformula.prediction.new_levels import Placement, are_alike, place_beside, place_by_covariance
from phyloformula.rlang.nodes import Node, names_in
from phyloformula.rlang.values import as_text
from phyloformula.terms.group_scales import strata_variables
from phyloformula.terms.groups import Block, group_variables

UNNAMED_LEVEL = "(new level)"


def new_sources(design: Design, data2: Any) -> dict[str, Source]:
    """Return the training sources, with those of `data2` in their places."""
    sources = {
        name: source for predictor in design.predictors.values() for name, source in predictor.context.sources.items()
    }
    if not isinstance(data2, Mapping | None):
        raise PhyloformulaError('`data2` must be a dict, such as {"A": pf.vcv(tree)}.')
    if unknown := [name for name in data2 or () if name not in sources]:
        raise PhyloformulaError(
            f"The model's data2 has no {listing(unknown)}. Use its own names: {listing(sources) or 'none'}."
        )
    return sources | {name: as_source(name, value) for name, value in (data2 or {}).items()}


class Needs(NamedTuple):
    """What new data must supply, besides the population-level predictors."""

    blocks: Sequence[Block]
    outcomes: Sequence[str]  # the responses whose values are compared with
    uses_relatives: bool  # whether fcor() counts


def new_frame(design: Design, newdata: Any, needs: Needs, allow_new_levels: bool) -> Frame:
    """Return new rows that reuse what was learned from the training rows, or refuse them."""
    data = as_data_frame(newdata, "newdata")
    if not len(data):
        raise PhyloformulaError("`newdata` has no rows.")
    frame = Frame.whole(_with_groups(design, data, needs, allow_new_levels), dict(design.frame.scope.memory))
    for response in design.responses:
        _refuse_missing(frame, [*filter(None, [response.plan.subset])])
        _refuse_missing(frame.take(subset_rows(response.plan, frame)), _variables(design, response, needs))
    return frame


def _with_groups(design: Design, data: pd.DataFrame, needs: Needs, allow_new_levels: bool) -> pd.DataFrame:
    """Refuse absent columns. As in brms, an absent grouping may stand for one new level."""

    def absent(nodes: Iterable[Node | None]) -> list[str]:
        return _absent(filter(None, nodes), design.frame.scope.data, data)

    def needed(needs: Needs) -> list[Node | None]:
        return [node for own in design.responses for node in (own.plan.subset, *_variables(design, own, needs))]

    members = [node for block in needs.blocks for member in block.spec.members for node in member]
    predicted = [response for response in design.responses if response.name not in needs.outcomes]
    clusters = [node for response in predicted for addition in response.additions for node in addition.groupings]
    others = Counter(needed(needs._replace(blocks=()))) - Counter(clusters)
    groups = set(absent([*members, *clusters])) - set(absent(others))
    optional = groups if allow_new_levels else groups - set(absent(members))
    if names := [name for name in absent(needed(needs)) if name not in optional]:
        hint = ', or leave out group effects with re_formula="NA"' if groups.intersection(names) else ""
        raise PhyloformulaError(f"`newdata` lacks the columns {listing(names)}. Add them{hint}.")
    return _with_unnamed_levels(design, data, needs.blocks, groups)


def _with_unnamed_levels(design: Design, data: pd.DataFrame, blocks: Sequence[Block], groups: set[str]) -> pd.DataFrame:
    """Add these groupings, each with one new level. Under `by`, each stratum has one of its own."""
    frame, labels = Frame.whole(data, dict(design.frame.scope.memory)), dict.fromkeys(groups, UNNAMED_LEVEL)
    for block in blocks:
        for member, stratum in zip(block.spec.members, strata_variables(block.spec), strict=False):
            for name in groups.intersection(names_in(*member)) if groups.isdisjoint(names_in(stratum)) else ():
                labels[name] = labels[name] + " " + pd.Series(as_text(frame[stratum]), data.index).astype(str)
    return data.assign(**labels)


def _variables(design: Design, response: Response, needs: Needs) -> list[Node]:
    is_compared = response.name in needs.outcomes
    nodes = [response.plan.spec.variable] if is_compared and response.imputation is None else []
    nodes += [
        node
        for addition in response.additions
        if is_compared or addition.is_needed_to_predict
        for node in addition.variables
    ]
    related = type(design.likelihood_for(response).residual_term)
    for plan in response.plan.predictors.values():
        groups = [spec for spec in plan.groups if any(_belongs(spec, block, response) for block in needs.blocks)]
        special = {kind: terms for kind, terms in plan.special.items() if needs.uses_relatives or kind is not related}
        nodes += replace(plan, groups=groups, special=special).variables
    return nodes


def _belongs(spec: GroupSpec, block: Block, response: Response) -> bool:
    is_used = any(part.naming.resp == response.name for part in block.parts)
    return is_used and (spec == block.spec or (spec.id is not None and spec.id == block.spec.id))


def _absent(nodes: Iterable[Node], training: pd.DataFrame, data: pd.DataFrame) -> list[str]:
    return [name for name in names_in(*nodes) if name in training.columns and name not in data.columns]


def _refuse_missing(frame: Frame, nodes: Sequence[Node]) -> None:
    if missing := frame.missing(nodes):
        places = "; ".join(f"{text} in {frame.describe(mask)}" for text, mask in missing.items())
        raise PhyloformulaError(f"`newdata` has missing values: {places}. Fill them in, or drop those rows.")


def with_imputed(design: Design, names: Sequence[str]) -> Design:
    """Return the design cut down to these responses, and those whose values their `mi()` terms read."""
    kept = {response.plan.spec.variable for response in design.responses if response.name in names}
    for _ in design.responses:
        plans = [response.plan for response in design.responses if response.plan.spec.variable in kept]
        kept |= {node for plan in plans for node in plan.imputed_predictors}
    return replace(
        design, responses=tuple(response for response in design.responses if response.plan.spec.variable in kept)
    )


def rows_using(block: Block, design: Design, frame: Frame) -> Frame:
    names = {part.naming.resp for part in block.parts}
    rows = [subset_rows(response.plan, frame) for response in design.responses if response.name in names]
    return frame.take(np.unique(np.concatenate(rows)) if rows else np.arange(len(frame)))


def place_levels(block: Block, design: Design, frame: Frame, sources: Mapping[str, Source]) -> Placement:
    """Sort the labels in `frame` that the block was not fitted to into aliases, placed levels and strangers."""
    placement = place_by_covariance(block, frame, sources)
    if block.covariance.is_related:
        return placement
    for other in design.blocks:
        nodes = group_variables(other.spec)
        if (
            placement.strangers
            and other.covariance.is_related
            and not _absent(nodes, design.frame.scope.data, frame.scope.data)
            and not frame.missing(nodes)
            and are_alike(block, other, design.frame)
        ):
            placement = place_beside(block, placement, other, place_by_covariance(other, frame, sources), frame)
    return placement
