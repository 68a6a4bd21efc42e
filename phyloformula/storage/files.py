"""Saves and loads fits, and decides whether a saved fit can stand for a new one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.inference.draws import Draws
from phyloformula.inference.settings import Settings
from phyloformula.pooling.parts import ModelPart
from phyloformula.rlang.evaluate import TRIMMED, Scope
from phyloformula.storage import draws
from phyloformula.storage.archive import ArchiveReader, Shelf, has_content, is_fit, require_writable, writing
from phyloformula.storage.inputs import read_bases, read_inputs, write_inputs, write_priors
from phyloformula.storage.misreadings import MISREADING_RELEASE, read_as_fitted


class SavedFit(NamedTuple):
    """What a file holds. `parts` and `draws` have one item for each pooled tree or data set."""

    parts: Sequence[ModelPart]
    fit_defaults: dict[str, Any]
    draws: Sequence[Draws]
    settings: Settings | None


def write_fit(path: Path, saved: SavedFit, keep: Any) -> None:
    parts, kept = saved.parts, _kept_names(saved.parts, keep)
    _require_rebuildable(parts[0], saved.draws[0])
    data, written = parts[0].data, {*kept, *parts[0].used_columns}
    with writing(path) as writer:
        writer.put_contents(
            {
                "digest": inputs_digest(parts),
                "settings": draws.write_settings(saved.settings),
                "fit_defaults": saved.fit_defaults,
                "omits_columns": TRIMMED in data.attrs or not written.issuperset(data.columns),
                "misread": parts[0].is_misread,
                "inputs": write_inputs(writer, parts, kept),
                "draws": [
                    draws.write_draws(writer, part.design, sampled)
                    for part, sampled in zip(parts, saved.draws, strict=True)
                ],
            }
        )


def read_fit(path: Path) -> SavedFit:
    reader = ArchiveReader(path)
    with reader.reading():
        records = reader.contents["inputs"]
        if reader.written_by == MISREADING_RELEASE:
            # That release read most formulas rightly.
            with suppress(PhyloformulaError):
                return _with_draws(reader, read_inputs(reader, records))
        is_misread = reader.written_by == MISREADING_RELEASE or reader.contents.get("misread")
        parts = (read_as_fitted if is_misread else read_inputs)(reader, records)
        if reader.contents.get("omits_columns"):
            for part in parts:
                part.data.attrs[TRIMMED] = True
        return _with_draws(reader, parts)


def reusable(parts: Sequence[ModelPart], settings: Settings, path: Path) -> SavedFit | None:
    """Return the fit saved at `path` if it is of this model and these settings. If not, check that one can be saved."""
    if has_content(path) and path.is_file() and is_fit(path):
        reader, digest = ArchiveReader(path), inputs_digest(parts)
        with reader.reading():
            saved = draws.read_settings(reader.contents["settings"])
            # To ask for no particular seed is to accept any.
            wanted = replace(settings, seed=saved.seed) if saved and settings.seed is None else settings
            is_same = saved == wanted and reader.contents["digest"] == digest
        if is_same and not _is_misread(reader):
            with reader.reading():
                return _with_draws(reader, _with_saved_bases(reader, parts))
    require_writable(path)
    _require_rebuildable(parts[0])
    return None


def _is_misread(reader: ArchiveReader) -> bool:
    if reader.written_by == MISREADING_RELEASE:
        return read_fit(reader.path).parts[0].is_misread
    return reader.contents.get("misread", False)


def _kept_names(parts: Sequence[ModelPart], keep: Any) -> set[str]:
    """Return the columns and entries of `data2` that `keep` asks for."""
    known = {name for part in parts for name in (*part.data.columns, *part.sources)}
    if isinstance(keep, bool | None):
        return known if keep else set()
    names = [keep] if isinstance(keep, str) or not hasattr(keep, "__iter__") else list(keep)
    found = [Scope(parts[0].data).column_name(str(name)) or str(name) for name in names]
    for name in found:
        if name not in known:
            raise PhyloformulaError(
                f"`keep` takes True, or names of columns and of entries of data2, and '{name}' is neither. "
                f"{suggestion(name, sorted(known))}"
            )
    return set(found)


def _with_saved_bases(reader: ArchiveReader, parts: Sequence[ModelPart]) -> Sequence[ModelPart]:
    """Give the parts their saved smooth bases. Rounding can change a basis from one machine to another."""
    if not parts[0].design.bases:
        return parts
    pairs = zip(parts, reader.contents["inputs"], strict=True)
    return [replace(part, bases=read_bases(reader, record)) for part, record in pairs]


def _with_draws(reader: ArchiveReader, parts: Sequence[ModelPart]) -> SavedFit:
    records = reader.contents["draws"]
    is_lazy = draws.is_large(records)
    pairs = zip(parts, records, strict=True)
    sampled = [draws.read_draws(reader, part.design, record, is_lazy) for part, record in pairs]
    return SavedFit(parts, reader.contents["fit_defaults"], sampled, draws.read_settings(reader.contents["settings"]))


def inputs_digest(parts: Sequence[ModelPart]) -> str:
    """Return a hash of the model's inputs. Members are named by their own hashes, so it covers every number."""
    shelf = Shelf()
    records = write_inputs(shelf, parts)
    for part, record in zip(parts, records, strict=True):
        record["priors"] = write_priors(part.all_priors)
        del record["bases"]  # they differ between machines
    return shelf.put(records).removesuffix(".json")


def _require_rebuildable(part: ModelPart, sampled: Draws | None = None) -> None:
    """Refuse to write a file that would not load, as for a family that only this process knows."""
    shelf = Shelf()
    records = write_inputs(shelf, [part])
    try:
        designs = part.design, (read_as_fitted if part.is_misread else read_inputs)(shelf, records)[0].design
    except PhyloformulaError as error:
        raise PhyloformulaError(
            f"This model cannot be saved, since it cannot be rebuilt from plain data: {error}"
        ) from None
    if draws.parameter_names(designs[0]) != draws.parameter_names(designs[1]) or (
        sampled and not draws.agree(*(draws.end_log_likelihoods(design, sampled) for design in designs))
    ):
        raise PhyloformulaError(
            "This model cannot be saved, since its formula, family and data read back as another model. "
            "Use a registered family, and columns of numbers, text or Categoricals."
        )
