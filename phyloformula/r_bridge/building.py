"""A `Model` from what R evaluated."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.bound_model import from_parts, warn_if_unidentified
from phyloformula.columns.contrasts import Contrasts
from phyloformula.covariance.choose import covariance_name
from phyloformula.covariance.source import as_source
from phyloformula.errors import PhyloformulaError
from phyloformula.formula.spec import Spec, as_spec
from phyloformula.model import Model
from phyloformula.pooling.parts import ModelPart, bind_parts, inputs_of
from phyloformula.priors.user import as_priors
from phyloformula.r_bridge.expressions import columns_of, computes_alike, data_expressions, rewritten, with_computed
from phyloformula.rlang.nodes import Call, Name
from phyloformula.rlang.parser import parse
from phyloformula.terms.base import computed_in_r
from phyloformula.translation.arguments import with_cov_ranef
from phyloformula.updating import inherited_priors

type DataSet = Mapping[str, Any]


def expressions(formula: str, columns: Sequence[str]) -> list[str]:
    """Return what R must compute for `build`."""
    return [node.text for node in data_expressions(as_spec(formula), columns)]


def group_suffix(covariance: str, data2: Sequence[str]) -> str:
    """Return what is added to a group's name when its column has other terms too."""
    return covariance_name(parse(covariance), dict.fromkeys(data2))  # type: ignore[arg-type]


def dense_matrix(name: str, value: Any) -> dict[str, Any]:
    """Return a tree, pedigree or precision as the covariance matrix that brms needs."""
    source = as_source(name, value)
    return {"values": source.dense(np.arange(len(source.labels))), "labels": list(source.labels)}


def build(
    formula: str,
    data_sets: Sequence[DataSet],
    data2: Mapping[str, Any] | None,
    cov_ranef: Sequence[str],
    contrasts: Sequence[Mapping[str, Any]],
    prior: pd.DataFrame,
    earlier_prior: pd.DataFrame,
) -> dict[str, Any]:
    """Return the model, and the positions of the expressions that only R can compute.

    Parameters
    ----------
    data_sets
        Each has its `table`, the `values` of the `expressions`, the `rows` that brms keeps and mgcv's `bases`.
    cov_ranef
        The groups whose matrices `data2` holds under their own names.
    contrasts
        The `expression`, `levels`, `suffixes` and `matrix` of each factor whose contrasts are not the default.
    earlier_prior
        The priors of the model being updated. They are kept where they still have a parameter.
    """
    written = as_spec(formula)
    nodes = data_expressions(written, list(data_sets[0]["table"].columns))
    if cov_ranef:
        written = with_cov_ranef(written, {group: group for group in cov_ranef}, Name("cov_ranef"))
    codings = {
        parse(each["expression"]): (each["levels"], Contrasts(tuple(each["suffixes"]), each["matrix"]))
        for each in contrasts
    }

    def attempt(sets: Sequence[DataSet]) -> tuple[tuple[ModelPart, ...], list[int]]:
        from_r = [
            position
            for position, node in enumerate(nodes)
            if not all(computes_alike(node, each["table"], each["values"][position]) for each in sets)
        ]
        tables = [
            with_computed(each["table"], [nodes[i].text for i in from_r], [each["values"][i] for i in from_r])
            for each in sets
        ]
        computed = {nodes[i]: sets[0]["values"][i] for i in from_r}
        calls = [name for node, value in computed.items() if isinstance(node, Call) for name in columns_of(node, value)]
        marks = {computed_in_r(name): np.zeros(0) for name in calls}
        bases = [dict(each["bases"] or {}) | marks for each in sets]
        return _bind(rewritten(written, computed, codings), tables, data2, prior, earlier_prior, bases), from_r

    # With the dropped rows in hand, scale(x) means the same here as in R, and the model can say what was dropped.
    try:
        parts, from_r = attempt(data_sets)
        if not all(np.array_equal(part.design.frame.rows, each["rows"]) for part, each in zip(parts, data_sets)):  # noqa: B905
            raise PhyloformulaError("R keeps other rows than we would.")
    except PhyloformulaError:
        if all(len(each["rows"]) == len(each["table"]) for each in data_sets):
            raise
        parts, from_r = attempt([_kept_rows(each) for each in data_sets])
    model = from_parts(Model, parts, {})
    warn_if_unidentified(model)
    return {"model": model, "computed": [position + 1 for position in from_r]}


def _kept_rows(data_set: DataSet) -> DataSet:
    rows = data_set["rows"]
    return {**data_set, "table": data_set["table"].iloc[rows], "values": [each[rows] for each in data_set["values"]]}


def _bind(
    spec: Spec,
    tables: list[pd.DataFrame],
    data2: Mapping[str, Any] | None,
    prior: pd.DataFrame,
    earlier_prior: pd.DataFrame,
    bases: Sequence[Mapping[str, Any]],
) -> tuple[ModelPart, ...]:
    priors = as_priors(prior)
    parts = bind_parts(spec, tables[0] if len(tables) == 1 else tables, "gaussian", priors, data2, bases)
    if inherited := inherited_priors(as_priors(earlier_prior), priors, parts[0].design):
        data, sources = inputs_of(parts)
        return bind_parts(spec, data, "gaussian", inherited + priors, sources, bases)
    return parts
