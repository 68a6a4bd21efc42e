"""Saves and loads fits, and decides whether a saved fit can stand for a new one."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from phyloformula.errors import PhyloformulaError, warn
from phyloformula.fit import Fit, assemble
from phyloformula.inference.draws import Draws
from phyloformula.inference.settings import Settings
from phyloformula.model import Model
from phyloformula.pooling.parts import Part
from phyloformula.storage import draws
from phyloformula.storage.archive import Reader, Shelf, as_path, has_content, is_fit, require_writable, writing
from phyloformula.storage.inputs import read_bases, read_inputs, write_inputs
from phyloformula.storage.misreadings import read_as_fitted


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    parts = fit.model.bound
    _require_rebuildable(parts[0], fit.parts[0].sampled)
    with writing(as_path(path)) as writer:
        writer.put_contents(
            {
                "digest": _digest(parts),
                "settings": draws.write_settings(fit.sampled.settings),
                "fit_defaults": fit.model.fit_defaults,
                "inputs": write_inputs(writer, parts),
                "draws": [draws.write_draws(writer, part.design, part.sampled) for part in fit.parts],
            }
        )


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` or `file=` wrote. Nothing is sampled, and nothing in the file is run.

    Parameters
    ----------
    path
        The file. One that is truncated, foreign or from a newer format is refused with a message that says so.
    """
    reader = Reader(as_path(path))
    with reader.reading():
        records = reader.contents["inputs"]
        try:
            return _rebuilt(reader, read_inputs(reader, records))
        except PhyloformulaError:
            fit = _rebuilt(reader, read_as_fitted(reader, records))
    warn(
        f"{path} was fitted by a release that read {fit.model.formula} otherwise than brms does (see the changelog). "
        "It opens as it was fitted. For the model that the formula means, fit it anew with brm()."
    )
    return fit


def _rebuilt(reader: Reader, parts: Sequence[Part]) -> Fit:
    return _read_fit(reader, Model.of_parts(parts, reader.contents["fit_defaults"]))


def reusable(model: Model, settings: Settings, path: Path) -> Fit | None:
    """Return the fit saved at `path` if it is of this model and these settings. If not, check that one can be saved."""
    if has_content(path) and path.is_file() and is_fit(path):
        reader, digest = Reader(path), _digest(model.bound)
        with reader.reading():
            saved = draws.read_settings(reader.contents["settings"])
            # To ask for no particular seed is to accept any.
            wanted = replace(settings, seed=saved.seed) if saved and settings.seed is None else settings
            if saved == wanted and reader.contents["digest"] == digest:
                return _read_fit(reader, _with_saved_bases(reader, model))
    require_writable(path)
    _require_rebuildable(model.bound[0])
    return None


def save_or_warn(fit: Fit, path: Path) -> None:
    """A full disk must not cost the fit that has just been sampled."""
    try:
        save(fit, path)
    except PhyloformulaError as error:
        warn(f"The fit was not saved. {error} Use fit.save() on another path.")


def _with_saved_bases(reader: Reader, model: Model) -> Model:
    """Rounding can decide a smooth's basis, so this machine may have built another than the draws are in."""
    if not model.design.bases:
        return model
    pairs = zip(model.bound, reader.contents["inputs"], strict=True)
    return Model.of_parts([replace(part, bases=read_bases(reader, each)) for part, each in pairs], model.fit_defaults)


def _read_fit(reader: Reader, model: Model) -> Fit:
    records = reader.contents["draws"]
    is_lazy = draws.is_large(records)
    pairs = zip(model.bound, records, strict=True)
    sampled = [draws.read_draws(reader, part.design, record, is_lazy) for part, record in pairs]
    return assemble(model, sampled, draws.read_settings(reader.contents["settings"]))


def _digest(parts: Sequence[Part]) -> str:
    """Members are named by their bytes, so the name of the list of inputs depends on every number in them."""
    shelf = Shelf()
    records = write_inputs(shelf, parts, only_used=True)
    for record in records:
        del record["bases"]  # they differ between machines
    return shelf.put(records).removesuffix(".json")


def _require_rebuildable(part: Part, sampled: Draws | None = None) -> None:
    """Refuse to write a file that would not load, as for a family that only this process knows."""
    shelf = Shelf()
    records = write_inputs(shelf, [part], only_used=True)
    try:
        designs = part.design, read_inputs(shelf, records)[0].design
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
