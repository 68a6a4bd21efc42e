"""A model's inputs as plain data: formula and family as R text, priors, data, trees and matrices."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, fields
from functools import cache
from typing import Any

import pandas as pd

from phyloformula.covariance.adjacency import Adjacency
from phyloformula.covariance.pedigree import Pedigree
from phyloformula.covariance.precision import Precision
from phyloformula.covariance.source import Source, as_source
from phyloformula.families.choose import as_family
from phyloformula.formula.spec import as_spec
from phyloformula.ops import Floats
from phyloformula.pooling.parts import ModelPart, mentioned_names
from phyloformula.priors.parameter import Slot
from phyloformula.priors.user import Prior
from phyloformula.storage.archive import Shelf
from phyloformula.storage.tables import read_table, write_table
from phyloformula.trees.tree import Tree
from phyloformula.trees.vcv import Vcv

# Values of data2 that are their labels and a few arrays.
GRAPHS: dict[str, Any] = {"pedigree": Pedigree, "precision": Precision, "neighbours": Adjacency}


def write_inputs(shelf: Shelf, parts: Sequence[ModelPart], keep: Collection[str] = ()) -> list[dict[str, Any]]:
    """Write the columns and entries of `data2` that the model uses, and those named in `keep`."""
    names = mentioned_names(parts[0].formula) | set(keep)

    def write_data(part: ModelPart) -> str:
        is_kept = part.data.columns.isin([*part.used_columns, *keep])
        return write_table(shelf, part.data.loc[:, is_kept], part.used_columns)

    # Parts share what does not vary between them, and it is written once.
    tables = {key: write_data(part) for key, part in {id(part.data): part for part in parts}.items()}
    write_source = cache(lambda source: shelf.put(_source_record(shelf, source)))
    return [
        {
            "formula": str(part.formula),
            "family": _family_text(part.family),
            "priors": write_priors(part.priors),
            "prior_table": part.design.priors.table.to_dict("list"),
            "data": tables[id(part.data)],
            "data2": {name: write_source(part.sources[name]) for name in sorted(part.sources) if name in names},
            "bases": {key: shelf.put(array) for key, array in part.design.bases.items()},
        }
        for part in parts
    ]


def read_inputs(shelf: Shelf, records: Sequence[dict[str, Any]], is_misread: bool = False) -> list[ModelPart]:
    """Rebuild a model's parts. The saved prior table overrules the defaults, which may differ between releases."""
    table = cache(lambda member: read_table(shelf, member))
    source = cache(lambda name, member: _read_source(shelf, name, shelf.get(member)))
    return [
        ModelPart(
            as_spec(record["formula"]),
            table(record["data"]),
            record["family"],
            [_read_prior(prior) for prior in record["priors"]],
            {name: source(name, member) for name, member in record["data2"].items()},
            read_bases(shelf, record),
            is_misread=is_misread,
        ).with_defaults(pd.DataFrame(record["prior_table"]))
        for record in records
    ]


def read_bases(shelf: Shelf, record: dict[str, Any]) -> dict[str, Floats]:
    return {key: shelf.get(member) for key, member in record.get("bases", {}).items()}


def _family_text(family: Any) -> str | list[str]:
    return [str(as_family(choice)) for choice in family] if isinstance(family, list | tuple) else str(as_family(family))


def write_priors(priors: Sequence[Prior]) -> list[dict[str, Any]]:
    return [_prior_record(prior) for prior in sorted(priors, key=lambda prior: prior.slot)]


def _prior_record(prior: Prior) -> dict[str, Any]:
    """Return a prior as JSON values. Its bounds are text, since JSON has no infinity."""
    bounds = {name: None if bound is None else repr(bound) for name, bound in [("lb", prior.lb), ("ub", prior.ub)]}
    return {"prior": prior.dist, **{name.rstrip("_"): value for name, value in asdict(prior.slot).items()}, **bounds}


def _read_prior(record: dict[str, Any]) -> Prior:
    slot = Slot(record["class"], **{name: record[name] for name in ("resp", "dpar", "nlpar", "group", "coef")})
    lb, ub = (None if record[name] is None else float(record[name]) for name in ("lb", "ub"))
    return Prior(record["prior"], slot, lb, ub)


def _source_record(shelf: Shelf, source: Source) -> dict[str, Any]:
    record: dict[str, Any] = {"labels": shelf.put(list(source.labels))}
    if source.matrix is not None:
        record["matrix"] = shelf.put(source.matrix)
    for kind, graph in GRAPHS.items():
        if isinstance(source.graph, graph):
            record[kind] = {field.name: shelf.put(getattr(source.graph, field.name)) for field in fields(graph)[1:]}
    if source.vcv is not None:
        tree = source.vcv.tree
        record["tree"] = {
            "parent": shelf.put(tree.parent),
            "length": shelf.put(tree.length),
            "labels": shelf.put(list(tree.labels)),
            "unrooted": bool(tree.is_marked_unrooted),
            "rooted": bool(tree.is_marked_rooted),
            "loading": shelf.put(source.vcv.loading),
        }
    return record


def _read_source(shelf: Shelf, name: str, record: dict[str, Any]) -> Source:
    for kind, graph in GRAPHS.items():
        if kind in record:
            arrays = {key: shelf.get(member) for key, member in record[kind].items()}
            return as_source(name, graph(shelf.get(record["labels"]), **arrays))
    vcv = None
    if tree := record.get("tree"):
        parent, length, labels, loading = (shelf.get(tree[key]) for key in ("parent", "length", "labels", "loading"))
        vcv = Vcv(Tree(parent, length, tuple(labels), tree["unrooted"], tree["rooted"]), loading)
    return Source(name, shelf.get(record["labels"]), vcv, shelf.get(record["matrix"]) if "matrix" in record else None)
