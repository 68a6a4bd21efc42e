"""Data sets that may not be bundled: read from the user's folder, or downloaded once and checked."""

import os
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from phyloformula.datasets.sources import TABLES, TREES, Download, Source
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
        `"phoible_africa_languoids"` (PHOIBLE and Glottolog). The last two cannot be downloaded.
    """
    return pd.read_csv(_locate(name, TABLES, "data set"))


def fetch_tree(name: str) -> Tree:
    """Return the tree that goes with a table of `fetch`, found in the same way.

    Parameters
    ----------
    name
        `"spiracles"`, `"avonet"` (Jetz et al. 2012) or `"phoible_africa"`, which cannot be downloaded.
    """
    return read_tree(_locate(name, TREES, "tree"))


def _locate(name: str, sources: Mapping[str, Source], kind: str) -> Path:
    if not isinstance(name, str) or name not in sources:
        raise PhyloformulaError(
            f"No {kind} to fetch is named '{name}'. Choose from {listing(sources)}, or use load for the bundled ones."
        )
    source, folder = sources[name], os.environ.get(VARIABLE)
    if folder and (path := Path(folder, source.file).expanduser()).is_file():
        return path
    cure = f"Set {VARIABLE} to a folder that holds '{source.file}'" + (f"; '{folder}' does not." if folder else ".")
    if isinstance(source.origin, str):
        raise PhyloformulaError(f"The {kind} '{name}' cannot be downloaded. {source.origin}. {cure}")
    return _download(source.file, source.origin, cure)


def _download(file: str, origin: Download, cure: str) -> Path:
    try:
        import pooch
    except ImportError:
        raise PhyloformulaError(
            f"Downloading '{file}' needs pooch: pip install \"phyloformula[studies]\". Or use a copy: {cure}"
        ) from None

    def download_and_convert(url: str, target: str, _: object) -> None:
        pooch.HTTPDownloader()(url, target, None)
        text = origin.convert(Path(target).read_text(encoding="utf-8-sig"))
        Path(target).write_text(text, encoding="utf-8", newline="\n")

    cached = pooch.os_cache("phyloformula") / "data" / file
    try:
        return Path(pooch.retrieve(origin.url, origin.sha256, cached.name, cached.parent, None, download_and_convert))
    except OSError as error:
        raise PhyloformulaError(f"{origin.url} could not be downloaded: {error}. {cure}") from error
    except ValueError as error:
        raise PhyloformulaError(
            f"{origin.url} is not the expected file, so it was discarded: its checksum or layout differs. {cure}"
        ) from error
