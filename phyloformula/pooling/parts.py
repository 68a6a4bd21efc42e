"""A model has one part for each tree of a sample or each imputed data set, and usually just one."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from itertools import zip_longest
from numbers import Number
from typing import Any

import pandas as pd

from phyloformula.columns.frame import as_data_frame
from phyloformula.covariance.source import Source, as_source
from phyloformula.design.design import Design, build_design
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.formula.spec import Spec, as_spec
from phyloformula.ops import Floats
from phyloformula.priors.user import Prior, as_priors
from phyloformula.rlang.nodes import Name, Text, walk
from phyloformula.trees.objects import is_tree_object

_ENDED = object()


@dataclass(frozen=True, eq=False)
class ModelPart:
    """The inputs of a model with one data set and one value for each name in `data2`, and their design."""

    formula: Spec
    data: pd.DataFrame
    family: Any
    priors: list[Prior]
    sources: dict[str, Source]
    # Of a design built earlier from the same inputs. `replace` drops them, as other data need their own.
    bases: InitVar[Mapping[str, Floats] | None] = None
    # Default priors that overrule this part's own: those of a saved fit, or of the first of several data sets.
    pinned: tuple[Prior, ...] = ()
    is_misread: bool = False  # `formula` means what release 0.1.0 took its text to mean
    used_columns: list[str] = field(init=False)
    design: Design = field(init=False)
    build_seconds: float = field(init=False)

    def __post_init__(self, bases: Mapping[str, Floats] | None) -> None:
        start = time.perf_counter()
        design = build_design(self.formula, self.data, self.family, self.all_priors, self.sources, bases)
        object.__setattr__(self, "used_columns", design.frame.scope.columns_read())
        object.__setattr__(self, "design", design)
        object.__setattr__(self, "priors", _in_effect(self.priors, design.priors.table))
        object.__setattr__(self, "build_seconds", time.perf_counter() - start)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the inputs. An executor's worker builds the design again."""
        inputs = self.formula, self.data, self.family, self.priors, self.sources
        return ModelPart, (*inputs, self.design.bases, self.pinned, self.is_misread)

    def for_worker(self) -> "ModelPart":
        """Return a copy to be pickled, without the columns and covariances that the model does not use."""
        names, lean = mentioned_names(self.formula), object.__new__(ModelPart)
        sources = {name: source for name, source in self.sources.items() if name in names}
        vars(lean).update(vars(self), data=self.data[self.used_columns], sources=sources)
        return lean

    @property
    def all_priors(self) -> list[Prior]:
        """The user's priors, with the pinned defaults."""
        if not self.pinned:
            return self.priors
        return list({prior.slot: prior for prior in (*self.priors, *self.pinned)}.values())

    @property
    def formula_as_written(self) -> Spec:
        return as_spec(str(self.formula)) if self.is_misread else self.formula

    def as_written(self) -> "ModelPart":
        return replace(self, formula=self.formula_as_written, pinned=(), is_misread=False)

    def with_defaults(self, table: pd.DataFrame) -> "ModelPart":
        """Return this part with the default priors in `table`, wherever it would have chosen others."""
        if table.equals(self.design.priors.table):
            return self
        own = {prior.slot: prior.dist for prior in as_priors(self.design.priors.table)}
        user = {prior.slot: prior for prior in self.priors}
        pinned = tuple(
            replace(user.get(prior.slot, Prior("", prior.slot)), dist=prior.dist)
            for prior in as_priors(table)
            if prior.dist != own.get(prior.slot, prior.dist)
            and not any(user[slot].dist for slot in prior.slot.lineage() if slot in user)
        )
        return replace(self, pinned=self.pinned + pinned, bases=self.design.bases) if pinned else self


def _in_effect(priors: Sequence[Prior], table: pd.DataFrame) -> list[Prior]:
    """Drop the rows of a table of priors that only repeat the defaults, which other data would not share."""
    if not any(prior.is_from_table for prior in priors):
        return list(priors)
    chosen = {prior.slot: prior.dist for prior in as_priors(table[table["source"] == "user"])}
    rows = {prior.slot: prior for prior in priors if prior.is_from_table and chosen.get(prior.slot) == prior.dist}
    others = {prior.slot: prior for prior in priors if not prior.is_from_table}
    return [replace(prior, is_from_table=False) for prior in (rows | others).values()]


def mentioned_names(formula: Spec) -> set[str]:
    """Return every word of the formula that may name a column or an entry of `data2`."""
    sides = [
        side
        for response in formula.responses
        for side in (response.left, *(written.right for written in response.formulas.values()))
    ]
    nodes = [node for side in sides for node in walk(side)]
    return {node.name if isinstance(node, Name) else node.value for node in nodes if isinstance(node, Name | Text)}


def bind_parts(
    formula: Spec, data: Any, family: Any, priors: list[Prior], data2: Any, bases: Sequence[Mapping[str, Floats]] = ()
) -> tuple[ModelPart, ...]:
    """Build and check every part. A stream of trees is read once, a tree at a time. `bases` go with the data sets."""
    values, names = as_data2(data2), mentioned_names(formula)
    shared = {name: as_source(name, value) for name, value in values.items() if not _is_sample(value)}
    # A sample that the formula does not use would only repeat one fit.
    samples = {name: value for name, value in values.items() if name not in shared and name in names}
    has_several = isinstance(data, list | tuple | Iterator)
    streams = {f"data2['{name}']": value for name, value in samples.items()} | ({"data": data} if has_several else {})
    table = None if has_several else as_data_frame(data, used=None if "." in names else names)
    parts: list[ModelPart] = []
    for items in _zip_streams(streams):
        try:
            sources = shared | {name: as_source(name, item) for name, item in zip(samples, items, strict=False)}
            own = bases[len(parts) if has_several else 0] if bases else None
            part = ModelPart(
                formula, as_data_frame(items[-1]) if table is None else table, family, priors, sources, own
            )
            parts.append(_poolable_with(parts[0], part) if parts else part)
            priors = parts[0].priors
        except PhyloformulaError as error:
            if not streams:
                raise
            where = f"Item {len(parts) + 1} of {listing(streams, quote=False)}"
            raise PhyloformulaError(f"{where}: {error}") from None
    return tuple(parts)


def as_data2(data2: Any) -> dict[str, Any]:
    """Return `data2` as a dict. brm_multiple's list of dicts, one for each data set, becomes a dict of lists."""
    if isinstance(data2, list | tuple) and data2 and all(isinstance(item, Mapping) for item in data2):
        if any(item.keys() != data2[0].keys() for item in data2):
            raise PhyloformulaError("The dicts in `data2` hold different names. Give each the same ones.")
        return {name: [item[name] for item in data2] for name in data2[0]}
    if not isinstance(data2, Mapping | None):
        raise PhyloformulaError('`data2` must be a dict, such as {"A": pf.vcv(tree)} or {"A": trees}.')
    return dict(data2 or {})


def inputs_of(parts: Sequence[ModelPart]) -> tuple[Any, dict[str, Any]]:
    """Return the `data` and `data2` from which `bind_parts` makes these parts."""

    def one_or_all(values: list[Any]) -> Any:
        return values[0] if all(value is values[0] for value in values) else values

    data2 = {name: one_or_all([part.sources[name] for part in parts]) for name in parts[0].sources}
    tables = [part.data for part in parts]
    # Data sets that differ only in columns which the model does not use are saved as one, but are still several fits.
    is_pooled_over_data = len(parts) > 1 and not any(isinstance(value, list) for value in data2.values())
    return tables if is_pooled_over_data else one_or_all(tables), data2


def describe_pooling(parts: Sequence[ModelPart]) -> str:
    """Return a sentence on what differs between the parts; blank if there is only one."""
    data, data2 = inputs_of(parts)
    varying = ["data sets"] if isinstance(data, list) else []
    varying += [f"values of {name}" for name, value in data2.items() if isinstance(value, list)]
    return f"Pools {len(parts):,} fits, over the {' and '.join(varying)}." if len(parts) > 1 else ""


def _is_sample(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not (value and isinstance(value[0], list | tuple | Number))
    # Text, matrices, open files and some packages' trees can be iterated over too.
    is_one = isinstance(value, str | bytes | Mapping) or hasattr(value, "shape") or hasattr(value, "readline")
    return isinstance(value, Iterable) and not is_one and not is_tree_object(value)


def _zip_streams(streams: Mapping[str, Iterable[Any]]) -> Iterator[tuple[Any, ...]]:
    """Yield one item of each stream at a time; with no streams, one empty tuple."""
    count = 0
    for items in zip_longest(*streams.values(), fillvalue=_ENDED) if streams else [()]:
        if ended := [name for name, item in zip(streams, items, strict=True) if item is _ENDED]:
            longer = [name for name in streams if name not in ended]
            raise PhyloformulaError(
                f"{ended[0]} has {count} items, but {longer[0]} has more. Lists are paired item by item, so make "
                "them equally long, or give a single value for all."
            )
        count += 1
        yield items
    if not count:
        raise PhyloformulaError(f"{next(iter(streams))} is empty. An iterator can be used only once; make it a list.")


def _poolable_with(first: ModelPart, part: ModelPart) -> ModelPart:
    """Check that a part's draws can be pooled with the first's. As in brms, the first sets the default priors."""
    for (what, theirs), ours in zip(_outline(first.design).items(), _outline(part.design).values(), strict=False):
        if theirs != ours:
            differing = sorted(set(theirs) ^ set(ours))
            raise PhyloformulaError(
                f"Its {what} differ from the first item's in {listing(differing) or 'their order'}, so the draws "
                "cannot be pooled. Give every data set the same rows, and the same levels in the same order."
            )
    return part.with_defaults(first.design.priors.table)


def _outline(design: Design) -> dict[str, Sequence[str]]:
    frame = design.frame
    return {
        "parameters": [name for parameter in design.parameters for name in parameter.names],
        "response categories": [category for response in design.responses for category in response.family.categories],
        **{f"levels of {block.key.removeprefix('r_')}": block.levels for block in design.blocks},
        "complete rows": [f"{len(frame):,} rows"],
    }
