"""Draws as plain data: on the natural scale and under brms's names, however they were sampled."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any

import numpy as np

from phyloformula.design.design import Design
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.inference.draws import Attempt, Deferred, Draws
from phyloformula.inference.settings import Settings
from phyloformula.ops import Floats, Indices
from phyloformula.pooling.transfer import LookedUp
from phyloformula.storage.archive import ArchiveReader, Shelf
from phyloformula.terms.groups import Block

# With more deferred effects than this, a loaded fit reads them from its file when they are asked for.
LOADED_NUMBERS = 2**22
MISMATCH = "Load it with the release of phyloformula that saved it, or fit the model again."


def write_settings(settings: Settings | None) -> dict[str, Any] | None:
    return None if settings is None else asdict(settings)


def read_settings(record: dict[str, Any] | None) -> Settings | None:
    return None if record is None else Settings(**record)


def write_draws(shelf: Shelf, design: Design, draws: Draws) -> dict[str, Any]:
    return {
        "chains": draws.chains,
        "count": draws.count,
        "names": shelf.put(parameter_names(design)),
        "parameters": _write_parameters(shelf, design, draws.stored),
        "effects": _write_effects(shelf, design, draws),
        "prior": _write_parameters(shelf, design, draws.prior),
        "statistics": {name: shelf.put(array) for name, array in draws.statistics.items()},
        "settings": write_settings(draws.settings),
        "attempts": [attempt._asdict() for attempt in draws.attempts],
        "timings": draws.timings,
        "versions": draws.versions,
        "log_likelihood": shelf.put(end_log_likelihoods(design, draws)),
    }


def read_draws(reader: ArchiveReader, design: Design, record: dict[str, Any], is_lazy: bool) -> Draws:
    """Read draws, and check that the rebuilt `design` gives them the names and log-likelihood that were saved."""
    if differing := set(reader.get(record["names"])) ^ set(parameter_names(design)):
        raise PhyloformulaError(f"The saved and rebuilt models differ in {listing(sorted(differing))}. {MISMATCH}")
    count = record["count"]
    effects = [(_block_of(reader, design, saved), saved) for saved in record["effects"]]
    sampled = {block.key: saved for block, saved in effects if not saved["deferred"]}
    deferred = {block.key: saved for block, saved in effects if saved["deferred"]}
    draws = Draws(
        record["chains"],
        count,
        _read_parameters(reader, design, record["parameters"]) | _read_whole(reader, sampled, count),
        _read_deferred(reader, deferred, count, is_lazy),
        statistics={name: reader.get(member) for name, member in record["statistics"].items()},
        settings=read_settings(record["settings"]),
        attempts=tuple(Attempt(**attempt) for attempt in record["attempts"]),
        timings=record["timings"],
        versions=record.get("versions", {}),
        prior=_read_parameters(reader, design, record["prior"]),
        how={block.key: saved["how"] for block, saved in effects if saved["how"]},
    )
    if not agree(end_log_likelihoods(design, draws), reader.get(record["log_likelihood"])):
        raise PhyloformulaError(f"The rebuilt model gives the draws another log-likelihood than was saved. {MISMATCH}")
    return draws


def is_large(records: Sequence[dict[str, Any]]) -> bool:
    """Tell whether the deferred effects of these draws are too many to hold in memory."""
    sizes = (
        record["count"] * math.prod(effects["shape"])
        for record in records
        for effects in record["effects"]
        if effects["deferred"]
    )
    return sum(sizes) > LOADED_NUMBERS


def parameter_names(design: Design) -> list[str]:
    return [name for parameter in design.parameters for name in parameter.names]


def end_log_likelihoods(design: Design, draws: Draws) -> Floats:
    """Return the log-likelihood of all the data at the first and the last draw."""
    with np.errstate(all="ignore"):
        state = design.state(design.rows, draws.at(np.array([0, draws.count - 1])))
        terms = (likelihood.log_density(likelihood.outcome(state), state) for likelihood in design.likelihoods)
        return sum((np.sum(term, axis=-1) for term in terms), np.zeros(2))


def agree(first: Floats, second: Floats) -> bool:
    return np.allclose(first, second, rtol=1e-6, atol=1e-6, equal_nan=True)


def _write_parameters(shelf: Shelf, design: Design, values: Mapping[str, Floats]) -> list[dict[str, Any]]:
    records = []
    for parameter in design.parameters:
        if parameter.names and parameter.key in values:
            value = values[parameter.key]
            record = {"names": list(parameter.names), "values": shelf.put(parameter.to_columns(value))}
            # Factoring the correlations again would change their last digits.
            records.append(record | ({"cholesky": shelf.put(value)} if parameter.kind == "correlation" else {}))
    return records


def _read_parameters(shelf: Shelf, design: Design, records: Sequence[dict[str, Any]]) -> dict[str, Floats]:
    columns = {
        name: row
        for record in records
        for name, row in zip(record["names"], shelf.get(record["values"]).T, strict=True)
    }
    factors = {tuple(record["names"]): record["cholesky"] for record in records if "cholesky" in record}
    return {
        parameter.key: shelf.get(factors[parameter.names])
        if parameter.names in factors
        else parameter.from_columns(np.column_stack([columns[name] for name in parameter.names]))
        for parameter in design.parameters
        if parameter.names and all(name in columns for name in parameter.names)
    }


def _coefficients(block: Block) -> list[str]:
    return [naming.name(coef=coef) for naming, coef in block.columns]


def _write_effects(shelf: Shelf, design: Design, draws: Draws) -> list[dict[str, Any]]:
    deferred = draws.deferred.shapes if draws.deferred else {}
    shapes = {block.key: draws.stored[block.key].shape[1:] for block in design.blocks if block.key in draws.stored}
    shapes |= deferred
    chunks: dict[str, list[str]] = {key: [] for key in shapes}
    for span, values in draws.chunks(np.arange(draws.count), sum(map(math.prod, shapes.values()))):
        size = span.stop - span.start
        for key, members in chunks.items():
            members.append(shelf.put(values[key]))
    return [
        {
            "group": block.name,
            "levels": shelf.put(list(block.levels)),
            "coefficients": _coefficients(block),
            "shape": list(shapes[block.key]),
            "deferred": block.key in deferred,
            "how": draws.how.get(block.key),
            "draws_in_chunk": size,
            "chunks": chunks[block.key],
        }
        for block in design.blocks
        if block.key in shapes
    ]


def _block_of(shelf: Shelf, design: Design, record: dict[str, Any]) -> Block:
    saved = record["group"], record["coefficients"], shelf.get(record["levels"])
    for block in design.blocks:
        if (block.name, _coefficients(block), list(block.levels)) == saved:
            return block
    raise PhyloformulaError(f"The rebuilt model has other levels or effects of {record['group']}. {MISMATCH}")


def _read_whole(shelf: Shelf, records: Mapping[str, dict[str, Any]], count: int) -> dict[str, Floats]:
    arrays = {key: np.empty((count, *record["shape"])) for key, record in records.items()}
    for key, record in records.items():
        size = record["draws_in_chunk"]
        for start, member in zip(range(0, count, size), record["chunks"], strict=True):
            arrays[key][start : start + size] = shelf.get(member)
    return arrays


def _read_deferred(
    reader: ArchiveReader, records: Mapping[str, dict[str, Any]], count: int, is_lazy: bool
) -> Deferred | None:
    if not records:
        return None
    if not is_lazy:
        return LookedUp.in_arrays(_read_whole(reader, records, count), count)
    chunk = lru_cache(maxsize=len(records))(reader.get)

    def read(draws: Indices) -> dict[str, Floats]:
        found = {key: np.empty((len(draws), *record["shape"])) for key, record in records.items()}
        for key, record in records.items():
            numbers, within = np.divmod(draws, record["draws_in_chunk"])
            for number in np.unique(numbers).tolist():
                with reader.reading():
                    found[key][numbers == number] = chunk(record["chunks"][number])[within[numbers == number]]
        return found

    return LookedUp({key: tuple(record["shape"]) for key, record in records.items()}, count, read)
