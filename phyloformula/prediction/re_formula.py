"""Reads `re_formula`: which group effects a prediction includes."""

from typing import Any

import numpy as np
import pandas as pd

from phyloformula.columns.matrix import learn_matrix
from phyloformula.design.design import Design
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.formula.algebra import expand, term_label
from phyloformula.formula.groups import GroupSpec, is_group_term, read_group_term
from phyloformula.rlang.nodes import Call
from phyloformula.rlang.parser import parse
from phyloformula.terms.groups import Block

USAGE = 'Use None for all group effects, "NA" for none, or group terms such as "~ (1|g)".'


def chosen_columns(design: Design, re_formula: Any) -> dict[str, np.ndarray]:
    """Return a mask of the columns to include, for each block key that has any."""
    if _is_all(re_formula):
        return {block.key: np.ones(len(block.columns), bool) for block in design.blocks}
    chosen: dict[str, np.ndarray] = {}
    for spec in _group_terms(re_formula):
        blocks = _blocks_for(spec, design)
        wanted = {_sorted_name(name): name for name in learn_matrix(spec.effects, design.frame).names}
        effects = {block.key: [_sorted_name(coef) for _, coef in block.columns] for block in blocks}
        if absent := [name for key, name in wanted.items() if not any(key in names for names in effects.values())]:
            known = listing(dict.fromkeys(coef for block in blocks for _, coef in block.columns))
            raise spec.node.error(f"The model has no effect {listing(absent)} of {spec.name}. It has {known}.")
        for key, names in effects.items():
            chosen[key] = chosen.get(key, False) | np.isin(names, list(wanted))
    return {key: mask for key, mask in chosen.items() if mask.any()}


def excludes_groups(re_formula: Any) -> bool:
    """Tell whether `re_formula` asks for the population level alone."""
    return not _is_all(re_formula) and not _group_terms(re_formula)


def _is_all(re_formula: Any) -> bool:
    return re_formula is None or (isinstance(re_formula, str) and re_formula.strip() == "NULL")


def _group_terms(re_formula: Any) -> list[GroupSpec]:
    if not isinstance(re_formula, str):
        if re_formula is False or (pd.api.types.is_scalar(re_formula) and pd.isna(re_formula)):
            return []
        raise PhyloformulaError(f"re_formula = {re_formula!r} is not known. {USAGE}")
    node = parse(re_formula)
    if isinstance(node, Call) and node.name == "~":
        node = node.operands[-1]
    if node.text == "NA":
        return []
    if is_group_term(node):
        return read_group_term(node)
    specs = []
    for term in expand(node).terms:
        if len(term) > 1 or not is_group_term(term[0]):
            raise term[0].error(f"{term_label(term)} in re_formula is not a group term. {USAGE}")
        specs += read_group_term(term[0])
    return specs


def _blocks_for(spec: GroupSpec, design: Design) -> list[Block]:
    """Return the blocks that a term names. `(1|sp)` also means `(1|gr(sp, cov=A))`, unless the model has both."""
    name = _sorted_name(spec.name)
    blocks = [block for block in design.blocks if name in (_sorted_name(block.spec.name), block.name)]
    if not blocks:
        known = suggestion(spec.name, dict.fromkeys(block.name for block in design.blocks))
        raise spec.node.error(f"The model has no group '{spec.name}'. {known}")
    covariance = spec.options.get("cov")
    if covariance is None:
        return [block for block in blocks if _sorted_name(block.name) == name] or blocks
    blocks = [block for block in blocks if block.spec.options.get("cov") == covariance]
    if not blocks:
        raise spec.node.error(f"No term on {spec.name} has the covariance {covariance}. Write it as in the model.")
    return blocks


def _sorted_name(name: str) -> str:
    return ":".join(sorted(name.split(":")))
