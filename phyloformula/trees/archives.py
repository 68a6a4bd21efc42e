"""Trees in compressed files, ZIP archives and R's data files, each of which is known by its first bytes."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from phyloformula import limits
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.trees.files import TreeText, content_of, find_trees
from phyloformula.trees.phylo import trees_in_r_data
from phyloformula.trees.tree import Tree

type Entries = Sequence[Tree | TreeText]

_OPENERS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_R_DATA = re.compile(rb"RD[AX][23]\r?\n|X\n\0\0\0|A\r?\n[23]\r?\n")
_TREE_SUFFIX = re.compile(r"\.(nwk|new(ick)?|t|tre|trees?|treefile|contree|nex(us)?|nxs|phy|rds|rda(ta)?)(\.\w+)?$")
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def trees_in(source: Path | bytes, origin: str, member: str | None = None) -> Entries:
    """Return the trees of a file of any kind. `member` chooses a file of an archive, or an object of R's."""
    if not _first_bytes(source).startswith(_ZIP):
        return _trees_in_one_file(source, origin, member)
    try:
        with zipfile.ZipFile(source if isinstance(source, Path) else io.BytesIO(source)) as archive:
            files = [archive.getinfo(name) for name in _tree_files(archive.namelist(), origin, member)]
            _refuse_large(sum(file.file_size for file in files), origin)
            contents = {file.filename: archive.read(file) for file in files}
    except PhyloformulaError:
        raise
    except _DAMAGE as error:
        raise _damage_error(origin, error) from None
    found = {name: _trees_in_one_file(content, f"'{name}' in {origin}", None) for name, content in contents.items()}
    return _one_sample(found, origin)


def _trees_in_one_file(source: Path | bytes, origin: str, member: str | None) -> Entries:
    source = _decompressed(source, origin)
    if _R_DATA.match(_first_bytes(source)):
        found = trees_in_r_data(source.read_bytes() if isinstance(source, Path) else source, origin)
        return _one_sample(found, origin) if member is None else found[_require_member(member, found, origin)]
    if member is not None:
        raise PhyloformulaError(f"`member` chooses within a .zip or an R data file, which {origin} is not. Remove it.")
    return find_trees(source, origin)


def _first_bytes(source: Path | bytes) -> bytes:
    with content_of(source) as content:
        return content[:8]


def _decompressed(source: Path | bytes, origin: str) -> Path | bytes:
    start = _first_bytes(source)
    opener = next((opener for mark, opener in _OPENERS.items() if start.startswith(mark)), None)
    if opener is None:
        return source
    try:
        with opener(source if isinstance(source, Path) else io.BytesIO(source)) as file:
            content = io.BytesIO()
            while chunk := file.read(2**24):
                content.write(chunk)
                _refuse_large(content.tell(), origin)
    except PhyloformulaError:
        raise
    except _DAMAGE as error:
        raise _damage_error(origin, error) from None
    return content.getvalue()


def _refuse_large(size: int, origin: str) -> None:
    limits.refuse_above(limits.FILE_BYTES, size, f"Bytes in {origin} when unpacked", "Thin the sample of trees first.")


def _damage_error(origin: str, error: Exception) -> PhyloformulaError:
    return PhyloformulaError(f"Cannot unpack {origin}: {error}. Download it again, or unpack it yourself.")


def _tree_files(names: list[str], origin: str, member: str | None) -> list[str]:
    # macOS adds a hidden file beside each real one.
    names = [name for name in names if not name.endswith("/") and not PurePosixPath(name).name.startswith(".")]
    if member is not None:
        return [_require_member(member, names, origin)]
    chosen = names if len(names) < 2 else [name for name in names if _TREE_SUFFIX.search(name.lower())]
    if names and not chosen:
        raise _choice_error(names, origin)
    # In the order of their numbers, so that burn-in drops tree2 before tree10.
    return sorted(chosen, key=lambda name: re.sub("[0-9]+", lambda number: number[0].zfill(20), name))


def _require_member(member: str, names: Collection[str], origin: str) -> str:
    if not isinstance(member, str) or member not in names:
        raise PhyloformulaError(f"{origin} has no member {member!r} with trees. {suggestion(str(member), names)}")
    return member


def _one_sample(found: dict[str, Any], origin: str) -> Entries:
    """Join the members' trees into one sample. If one of several members is itself a sample, the user must choose."""
    if not found:
        raise PhyloformulaError(
            f"There is no tree in {origin}. It needs a tree file, or a phylo or multiPhylo of ape's."
        )
    if len(found) > 1 and any(len(entries) > 1 for entries in found.values()):
        raise _choice_error(list(found), origin)
    return [entry for entries in found.values() for entry in entries]


def _choice_error(names: list[str], origin: str) -> PhyloformulaError:
    return PhyloformulaError(f"{origin} holds {listing(names)}. Choose one, as in member={names[0]!r}.")
