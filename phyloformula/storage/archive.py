"""The container: a zip file of JSON and NumPy arrays, written atomically."""

import hashlib
import io
import json
import os
import shutil
import uuid
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from phyloformula.errors import PhyloformulaError

VERSION = 1
HEADER, CONTENTS = "phyloformula.json", "fit.json"
NAME_OFFSET = 30  # where a zip file spells the name of its first member
FAULTS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    RuntimeError,
)


class Shelf:
    """Holds arrays and JSON values, each named by a digest of its bytes, so that equal values are kept once."""

    def __init__(self) -> None:
        self._members: dict[str, bytes] = {}

    def put(self, value: Any) -> str:
        if isinstance(value, np.ndarray):
            buffer = io.BytesIO()
            np.save(buffer, np.ascontiguousarray(value), allow_pickle=False)
            content, suffix = buffer.getvalue(), "npy"
        else:
            content, suffix = json.dumps(value, allow_nan=False).encode(), "json"
        name = f"{hashlib.sha256(content).hexdigest()[:32]}.{suffix}"
        self._write(name, content)
        return name

    def get(self, name: str) -> Any:
        content = self._read(name)
        return np.load(io.BytesIO(content), allow_pickle=False) if name.endswith(".npy") else json.loads(content)

    def _write(self, name: str, content: bytes) -> None:
        self._members[name] = content

    def _read(self, name: str) -> bytes:
        return self._members[name]


class ArchiveWriter(Shelf):
    """Writes the members of a saved fit into a zip file."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._written: set[str] = set()
        header = {"format": "phyloformula fit", "version": VERSION, "written_by": version("phyloformula")}
        self._write(HEADER, json.dumps(header).encode())

    def put_contents(self, contents: dict[str, Any]) -> None:
        self._write(CONTENTS, json.dumps(contents, allow_nan=False).encode())

    def _write(self, name: str, content: bytes) -> None:
        if name not in self._written:
            self._written.add(name)
            # Draws are noise to a compressor.
            self._archive.writestr(name, content, zipfile.ZIP_STORED if name.endswith(".npy") else zipfile.ZIP_DEFLATED)


class ArchiveReader(Shelf):
    """Reads a saved fit. The file stays open while in use, so that deleting or replacing it does no harm.

    Every member is checked against the checksum it had on opening.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if not is_fit(path):
            raise PhyloformulaError(f"{path} is not a saved fit. Give a file that fit.save() or file= wrote.")
        with self.reading():
            self._archive = zipfile.ZipFile(path)
            weakref.finalize(self, self._archive.close)
            header = self.get(HEADER)
            is_newer, self.written_by = header["version"] > VERSION, header.get("written_by", "")
        if is_newer:
            raise PhyloformulaError(
                f"{path} has format version {header['version']}, from a newer phyloformula {self.written_by}; this "
                f"one reads up to version {VERSION}. Upgrade phyloformula."
            )
        with self.reading():
            self.contents: dict[str, Any] = self.get(CONTENTS)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Report whatever goes wrong inside as a fault of the file."""
        try:
            yield
        except PhyloformulaError as error:
            raise PhyloformulaError(f"{self.path} cannot be loaded. {error}") from error
        except FAULTS as error:
            raise PhyloformulaError(
                f"{self.path} is truncated or damaged, or was changed while in use ({type(error).__name__}: {error}). "
                "Load a whole copy, or delete it and fit the model again."
            ) from error

    def _read(self, name: str) -> bytes:
        return self._archive.read(name)


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise PhyloformulaError(f"A path is needed here, not {type(path).__name__}.")
    return Path(path).expanduser()


def is_fit(path: Path) -> bool:
    """Tell whether a file begins as a saved fit does, whole or not."""
    try:
        with path.open("rb") as file:
            start = file.read(NAME_OFFSET + len(HEADER))
    except OSError as error:
        raise PhyloformulaError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    return start.startswith(b"PK") and start[NAME_OFFSET:] == HEADER.encode()


def has_content(path: Path) -> bool:
    return os.path.exists(path) and not (path.is_file() and path.stat().st_size == 0)


def require_writable(path: Path) -> None:
    if has_content(path) and not (path.is_file() and is_fit(path)):
        raise PhyloformulaError(f"{path} exists and is not a saved fit, so it is left alone. Choose another name.")
    folder = path.resolve().parent
    if not os.path.isdir(folder):
        raise PhyloformulaError(f"{path} cannot be written, as there is no folder {folder}. Create it first.")
    if not os.access(folder, os.W_OK | os.X_OK) or (os.path.exists(path) and not os.access(path, os.W_OK)):
        raise PhyloformulaError(f"{path} cannot be written, as it or its folder is read-only. Choose another place.")


@contextmanager
def writing(path: Path) -> Iterator[ArchiveWriter]:
    """Write atomically: into a temporary file beside `path`, which replaces it only when complete."""
    require_writable(path)
    target = path.resolve()
    partial = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:12]}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            with zipfile.ZipFile(file, "w") as archive:
                yield ArchiveWriter(archive)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise PhyloformulaError(f"{path} could not be written ({error}). Any earlier file is unchanged.") from error
    finally:
        partial.unlink(missing_ok=True)
