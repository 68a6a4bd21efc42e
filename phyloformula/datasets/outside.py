"""Data sets that may not be bundled: read from the user's folder, or downloaded once and checked."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd

from phyloformula.datasets.sources import RAW_FILES, TABLES, TREES, DataFile, Derivation, Download, GitBlob
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.trees.read import read_tree
from phyloformula.trees.tree import Tree

VARIABLE = "PHYLOFORMULA_DATA"


def fetch(name: str) -> pd.DataFrame:
    """Return a case study's table, from the folder that `PHYLOFORMULA_DATA` names or else from its source.

    A download needs the `studies` extra. It is checked against a checksum and kept in the user's cache.

    Parameters
    ----------
    name
        `"spiracles"` (Wagner et al.), `"avonet"` (Tobias et al. 2022), `"phoible_africa"` or
        `"phoible_africa_languoids"` (both derived from PHOIBLE and Glottolog, a download of 29 MB).
    """
    return _obtain(_source(name, TABLES, "data set"), pd.read_csv)


def fetch_tree(name: str) -> Tree:
    """Return the tree that goes with a table of `fetch`, found in the same way.

    Parameters
    ----------
    name
        `"spiracles"`, `"avonet"` (Jetz et al. 2012) or `"phoible_africa"` (Glottolog 5.0).
    """
    return _obtain(_source(name, TREES, "tree"), read_tree)


def _source(name: str, sources: Mapping[str, DataFile], kind: str) -> DataFile:
    if not isinstance(name, str) or name not in sources:
        raise PhyloformulaError(
            f"No {kind} to fetch is named '{name}'. Choose from {listing(sources)}, or use load for the bundled ones."
        )
    return sources[name]


def _obtain[T](source: DataFile, read: Callable[[Path], T]) -> T:
    folder = os.environ.get(VARIABLE)
    if folder and (path := Path(folder, source.file).expanduser()).is_file():
        return read(path)
    if isinstance(source.origin, Derivation):
        derived: T = source.origin.derive(*(_obtain(RAW_FILES[name], Path) for name in source.origin.inputs))
        return derived
    cure = f"Set {VARIABLE} to a folder that holds '{source.file}'" + (f"; '{folder}' does not." if folder else ".")
    return read(_download(source.file, source.origin, cure))


def _download(file: str, origin: Download | GitBlob, cure: str) -> Path:
    try:
        import pooch
    except ImportError:
        raise PhyloformulaError(
            f"Downloading '{file}' needs pooch: pip install \"phyloformula[studies]\". Or use a copy: {cure}"
        ) from None

    def download_and_convert(url: str, target: str, _: object) -> None:
        pooch.HTTPDownloader()(url, target, None)
        if isinstance(origin, Download):
            text = origin.convert(Path(target).read_text(encoding="utf-8-sig"))
            Path(target).write_text(text, encoding="utf-8", newline="\n")
        elif not origin.is_in(Path(target)):
            raise ValueError("The hash differs.")

    cached = pooch.os_cache("phyloformula") / "data" / file
    try:
        # pooch cannot check a hash of Git's.
        if isinstance(origin, GitBlob) and cached.is_file() and not origin.is_in(cached):
            cached.unlink()
        sha256 = origin.sha256 if isinstance(origin, Download) else None
        return Path(pooch.retrieve(origin.url, sha256, cached.name, cached.parent, None, download_and_convert))
    except OSError as error:
        raise PhyloformulaError(f"{origin.url} could not be downloaded: {error}. {cure}") from error
    except ValueError as error:
        raise PhyloformulaError(
            f"{origin.url} is not the expected file, so it was discarded: its checksum or layout differs. {cure}"
        ) from error
