"""The raw columns behind a response's terms: which there are, and the values at which to hold or vary them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.columns.frame import Frame
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.formula import algebra
from phyloformula.ops import Floats, Indices
from phyloformula.posterior.posterior import Posterior
from phyloformula.rlang.nodes import Call, Name, Node, names_in, walk
from phyloformula.rlang.values import Dates, as_factor, as_text, is_text, label
from phyloformula.terms.base import Term, computed_in_r

# Functions that accept only values which they saw in the data.
FACTOR_MAKERS = ("factor", "as.factor", "ordered", "as.ordered", "as.character", "interaction", "C")
FEW_VALUES = 12


def columns_in(nodes: Iterable[Node], frame: Frame) -> list[str]:
    return list(dict.fromkeys(filter(None, map(frame.scope.column_name, names_in(*nodes)))))


@dataclass(frozen=True, eq=False)
class Covariate:
    """A column of the fitted rows. `levels` is None if it is numeric."""

    name: str
    values: pd.Series
    levels: list[str] | None

    @classmethod
    def of(cls, name: str, table: pd.DataFrame, is_discrete: bool = False) -> "Covariate":
        if not isinstance(name, str) or name not in table.columns:
            raise PhyloformulaError(f"The data have no column {name!r}. {suggestion(str(name), table.columns)}")
        vector = Frame.whole(table)[Name(name)]
        if is_discrete or is_text(vector) or not isinstance(vector, np.ndarray):
            return cls(name, table[name], list(as_factor(vector).categories))
        values = pd.to_datetime(table[name]) if isinstance(vector, Dates) else pd.Series(vector, table.index, float)
        return cls(name, values, None)

    def codes(self, values: Any) -> Indices:
        """Return each value's position in `levels`; -1 where it has none."""
        texts = as_text(Frame.whole(pd.DataFrame({"values": values}))[Name("values")])
        return pd.Index(self.levels, dtype=object).get_indexer(texts)

    def positions(self, values: Any) -> Any:
        """Return where values lie along an axis."""
        return np.asarray(values) if self.levels is None else self.codes(values)

    @cached_property
    def distinct(self) -> pd.Series:
        """One value for each level, of the column's own type."""
        codes, first = np.unique(self.codes(self.values), return_index=True)
        return self.values.iloc[first[codes >= 0]].reset_index(drop=True)

    @property
    def typical(self) -> Any:
        return self.values.mean() if self.levels is None else self.distinct.iloc[0]

    def along(self, count: int, log: bool = False) -> pd.Series:
        """Return the levels, or `count` evenly spaced values over the range of the data."""
        if self.levels is not None:
            return self.distinct
        low, high = self.values.min(), self.values.max()
        if log:
            if not isinstance(low, float) or low <= 0:
                raise PhyloformulaError(f"log=True needs numbers above 0, but '{self.name}' has {low}. Name `effects`.")
            return pd.Series(np.geomspace(low, high, count))
        return pd.Series([*(low + (high - low) * share for share in np.linspace(0, 1, count)[:-1]), high])

    def few(self, must_be_inside: bool) -> pd.Series:
        """Return the levels, or as in brms the mean and one standard deviation to each side; of two values, both.

        If those must lie inside the data and do not, return the quantiles at which a normal distribution has them.
        """
        if self.levels is not None:
            return self.distinct
        if self.values.nunique() <= 2:
            return self.values.dropna().drop_duplicates().sort_values()
        spaced = pd.Series([self.typical + side * self.values.std() for side in (-1, 0, 1)])
        if must_be_inside and not spaced.between(self.values.min(), self.values.max()).all():
            return self.values.quantile([0.16, 0.5, 0.84])
        return spaced

    def read(self, given: Any) -> pd.Series:
        """Return values that a user chose, checked against the column."""
        values = pd.Series(list(given) if pd.api.types.is_list_like(given) else [given])
        if values.empty or values.isna().any():
            raise PhyloformulaError(f"The values for '{self.name}' are empty or missing. Give at least one.")
        if self.levels is None:
            try:
                return values.astype(self.values.dtype)
            except (ValueError, TypeError):
                raise PhyloformulaError(f"'{self.name}' is numeric, so {given!r} cannot be its value.") from None
        codes = self.codes(values)
        if (codes < 0).any():
            unknown = label(values[codes < 0].iloc[0])
            hint = suggestion(unknown, self.levels)
            raise PhyloformulaError(f"The fitted rows have no '{unknown}' in '{self.name}'. {hint}")
        return self.distinct.iloc[codes].reset_index(drop=True)

    def text(self, value: Any) -> str:
        """Format a value. A number gets three digits, or more if it is large beside the spread, as a year is."""
        if self.levels is not None or not isinstance(value, float):
            return label(value)
        more = np.log10(np.clip(abs(value) / (self.values.std() or np.inf), 1, 1e12))
        return label(float(f"{value:.{3 + int(more)}g}"))


class Covariates:
    """The fitted rows of one response, in each distinct data set of a fit, and what its formulas read from them.

    Rows of weight 0 are left out.
    """

    def __init__(self, fit: Posterior, response: Response) -> None:
        self.response, self.latents = response, list(dict.fromkeys(fit.design.latents.values()))
        everywhere = [part.design.rows.observed[response.name] for part in fit.parts]
        tables = [observed.frame.scope.data for observed in everywhere]
        self.observed = [observed for i, observed in enumerate(everywhere) if not i or not tables[i].equals(tables[0])]
        frames = [observed.frame.take(observed.weights > 0) for observed in self.observed]
        self.frame = frames[0]
        self.table = pd.concat([frame.scope.data.iloc[frame.rows] for frame in frames])
        self.table = self.table.loc[:, ~self.table.columns.duplicated()].reset_index(drop=True)
        self.groupings = self.names(node for b in fit.design.blocks for member in b.spec.members for node in member)
        self._columns: dict[str, Covariate] = {}
        for name in self.names(response.plan.predictor_variables):
            if computed_in_r(name) in fit.design.bases:
                raise PhyloformulaError(
                    f"Only R can compute {name}, so it cannot be followed over a grid of the predictors. "
                    "In R, use emmeans() or conditional_effects()."
                )

    def names(self, nodes: Iterable[Node]) -> list[str]:
        return columns_in(nodes, self.frame)

    def __getitem__(self, name: str) -> Covariate:
        if not isinstance(name, str) or name not in self._columns:
            self._columns[name] = Covariate.of(name, self.table, name in self._discrete)
        return self._columns[name]

    @cached_property
    def _calls(self) -> list[Call]:
        nodes = self.response.plan.predictor_variables
        return [inner for node in nodes for inner in walk(node) if isinstance(inner, Call)]

    @cached_property
    def transformed(self) -> list[str]:
        """The columns inside a function, such as log(), which may have no value beyond the data."""
        return [*self.names(self._calls), *self._nonlinear]

    @cached_property
    def _nonlinear(self) -> list[str]:
        return self.names(node for formula in self.response.plan.nonlinear.values() for node in formula.variables)

    @cached_property
    def _special(self) -> list[tuple[type[Term], Sequence[algebra.Term]]]:
        return [item for plan in self.response.plan.predictors.values() for item in plan.special.items()]

    @cached_property
    def _stepped(self) -> list[Node]:
        return [node for kind, terms in self._special for node in kind.stepped_variables(terms)]

    @cached_property
    def auxiliary(self) -> list[str]:
        """The columns that only say how a predictor was measured."""
        return self.names(node for kind, terms in self._special for node in kind.auxiliary_variables(terms))

    @cached_property
    def _discrete(self) -> list[str]:
        nodes = [node for call in self._calls if call.name in FACTOR_MAKERS for node in call.operands] + self._stepped
        direct = self.names(node for node in nodes if isinstance(node, Name))
        inside = [name for name in self.names(nodes) if self.table[name].nunique() <= FEW_VALUES]
        return [*direct, *inside, *(name for name in self.groupings if name not in self.predictors)]

    @cached_property
    def _terms(self) -> list[list[str]]:
        """The columns that each population-level term reads, without those that only describe measurement."""
        found = []
        for plan in self.response.plan.predictors.values():
            found += [self.names(term) for term in plan.population.terms]
            for kind, terms in plan.special.items():
                nodes = [kind.imputed_variables([term]) + kind.variables([term]) for term in terms if kind.has_effects]
                read = map(self.names, nodes)
                found += [[name for name in names if name not in self.auxiliary] for names in read]
        return [*found, self._nonlinear, *map(list, combinations(self._nonlinear, 2))]

    @cached_property
    def predictors(self) -> list[str]:
        """The columns whose effect can be drawn."""
        groups = [spec for predictor in self.response.plan.predictors.values() for spec in predictor.groups]
        slopes = self.names(node for spec in groups for term in spec.effects.terms for node in term)
        return list(dict.fromkeys([*(name for term in self._terms for name in term), *slopes]))

    @property
    def effects(self) -> list[tuple[str, ...]]:
        """Each predictor alone, then the pairs that share a term, with a numeric one first."""
        pairs = {frozenset(term): term for term in reversed(self._terms) if len(term) == 2}
        ordered = [sorted(pair, key=lambda name: self[name].levels is not None) for pair in reversed(pairs.values())]
        return [*((name,) for name in self.predictors), *map(tuple, ordered)]

    def addition_columns(self, names: Sequence[str] | None = None) -> list[str]:
        additions = [addition for addition in self.response.additions if addition.is_needed_to_predict]
        return self.names(
            node for addition in additions if names is None or addition.name in names for node in addition.variables
        )

    @cached_property
    def held(self) -> dict[str, Any]:
        """The value of each column that is not varied."""
        plan = self.response.plan
        read = [*self.names(plan.predictor_variables), *self.predictors, *self.addition_columns()]
        relating = [node for kind, terms in self._special if kind.relates_rows for node in kind.variables(terms)]
        fixed = {*self.groupings, *self.auxiliary, *self.names(filter(None, [plan.subset, *relating]))}
        found = {name: self[name].typical for name in read if name in self.predictors or name not in fixed}
        for name in self.names(node for node in self._stepped if isinstance(node, Name)):
            if pd.api.types.is_numeric_dtype(values := self.table[name]):
                found[name] = round(values.median())  # as in brms
        # One trial makes the prediction a probability, also under trials(successes + failures).
        trials = self.addition_columns(["trials"])
        for number, name in enumerate(trials):
            found[name] = round(found[name]) if name in self.predictors else (1 if number == 0 else 0)
        return found

    @property
    def y(self) -> Floats:
        return np.concatenate([np.asarray(observed.y)[observed.weights > 0] for observed in self.observed])

    def addition_data(self, name: str) -> Floats | None:
        if name not in self.observed[0].data:
            return None
        return np.concatenate([observed.data[name][observed.weights > 0] for observed in self.observed])
