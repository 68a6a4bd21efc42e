"""The settings under which an effect is shown, a panel each: chosen values, or the levels of a group."""

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phyloformula.design.design import Design
from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.prediction.covariates import Covariates
from phyloformula.terms.groups import Block, group_variables

LABEL = "cond__"
GRID_CURE = "Choose fewer `effects`, or some levels with conditions={column: [...]}."
MOST_CONDITIONS = 64


def require_few(count: int) -> None:
    if count > MOST_CONDITIONS:
        raise PhyloformulaError(f"That makes {count:,} panels, and {MOST_CONDITIONS} is the limit. {GRID_CURE}")


class Condition(NamedTuple):
    label: str
    values: dict[str, Any]
    rows: np.ndarray  # a mask of the data that belong in its panel


def _settings(conditions: Any) -> list[dict[str, Any]]:
    if isinstance(conditions, pd.DataFrame) and len(conditions):
        return [{str(name): value for name, value in row.items()} for row in conditions.to_dict("records")]
    if isinstance(conditions, Mapping | None):
        lists = {k: list(v) if pd.api.types.is_list_like(v) else [v] for k, v in (conditions or {}).items()}
        if all(lists.values()):
            return [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    raise PhyloformulaError('`conditions` must be a data frame with rows, or a dict of values such as {"x": [0, 1]}.')


def read_conditions(conditions: Any, covariates: Covariates, known: list[str]) -> list[Condition]:
    """Read a dict as every combination of its values, or a data frame by rows. `known` are the model's columns."""
    found = []
    for setting in _settings(conditions):
        label, values, rows = setting.pop(LABEL, None), {}, np.ones(len(covariates.table), bool)
        for name, value in setting.items():
            if name not in known:
                raise PhyloformulaError(
                    f"The model does not use {name!r} of `conditions`. {suggestion(str(name), known)}"
                )
            column = covariates[name]
            values[name] = column.read(value).iloc[0]
            if column.levels is not None:
                rows &= column.codes(column.values) == column.codes([values[name]])
        text = ", ".join(f"{name} = {covariates[name].text(value)}" for name, value in values.items())
        found.append(Condition(text if label is None else str(label), values, rows))
    return found


class Grouped:
    """The levels of `by`, and the columns and blocks that are constant within each level."""

    def __init__(self, by: Any, design: Design, covariates: Covariates) -> None:
        self.covariates = covariates
        groups = {block.name: block.spec.members for block in design.blocks}
        if not isinstance(by, str) or (by not in groups and by not in covariates.table.columns):
            known = [*groups, *covariates.predictors]
            raise PhyloformulaError(f"`by` must name a group or a column. {suggestion(str(by), known)}")
        if len(groups.get(by, ())) > 1:
            raise PhyloformulaError(
                f"Rows belong to several levels of {by}, so `by` cannot split them. Use conditions."
            )
        self.names = covariates.names(groups[by][0]) if by in groups else [by]
        self.codes = covariates.table.groupby(self.names, observed=True).ngroup().fillna(-1).to_numpy(int)
        self.blocks = tuple(block for block in design.blocks if self._follows(block))

    def _follows(self, block: Block) -> bool:
        """Tell whether a level of `by` determines the block's level, as a species does its tip or its family."""
        return all(
            map(self.determines, self.covariates.names(node for member in block.spec.members for node in member))
        )

    def determines(self, name: str) -> bool:
        # With one row a level every column is constant within levels, and that row is the level's.
        """Tell whether a column is constant within each level of `by`."""
        first = self.covariates.table.index < len(self.covariates.frame)
        values = self.covariates.table[name][first]
        return bool(values.groupby(self.codes[first]).nunique().max() <= 1)

    def split(self, conditions: list[Condition]) -> list[Condition]:
        covariates = self.covariates
        grouping = covariates.names(node for block in self.blocks for node in group_variables(block.spec))
        own = [name for name in dict.fromkeys([*covariates.predictors, *grouping]) if self.determines(name)]
        columns = covariates.table[list(dict.fromkeys([*own, *self.names]))]
        found: list[Any] = []
        for condition in conditions:
            chosen = [columns[name].isin([value]) for name, value in condition.values.items() if name in self.names]
            codes, first = np.unique(np.where(np.all(chosen, axis=0), self.codes, -1), return_index=True)
            require_few(len(found) + int((codes >= 0).sum()))
            named = dict.fromkeys([*self.names, *condition.values])
            for code, row in zip(codes[codes >= 0], columns.iloc[first[codes >= 0]].to_dict("records"), strict=True):
                values = {str(name): value for name, value in row.items() if not pd.isna(value)} | condition.values
                label = ", ".join(f"{name} = {covariates[name].text(values[name])}" for name in named)
                found.append(Condition(label, values, condition.rows & (self.codes == code)))
        return found
