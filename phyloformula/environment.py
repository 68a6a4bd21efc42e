"""Gives the caches of PyTensor and matplotlib a place when the home folder is read-only or full."""

import configparser
import os
import shlex
import stat
import tempfile
from pathlib import Path


def provide_cache_folders() -> None:
    """Point unwritable caches at a temporary folder, unless the user has chosen their place.

    PyTensor and matplotlib read their environment variables on import, so this must run first.
    """
    home = Path(os.path.expanduser("~"))
    if not _is_writable(home / ".pytensor" / "numba") and not _has_chosen_compiledir():
        flags = f"base_compiledir={shlex.quote(str(_private_folder() / 'pytensor'))}"
        os.environ["PYTENSOR_FLAGS"] = ",".join(filter(None, [flags, os.environ.get("PYTENSOR_FLAGS")]))
    usual = [os.environ.get(f"XDG_{kind.upper()}_HOME") or home / f".{kind}" for kind in ("config", "cache")]
    if not os.environ.get("MPLCONFIGDIR") and not all(_is_writable(Path(base, "matplotlib")) for base in usual):
        os.environ["MPLCONFIGDIR"] = str(_private_folder() / "matplotlib")


def _is_writable(folder: Path) -> bool:
    """Tell whether the folder can be written or made."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    try:
        with tempfile.TemporaryFile(dir=existing) as file:
            file.write(b"0")  # at its quota, a folder still takes an empty file
    except OSError:
        return False
    return True


def _has_chosen_compiledir() -> bool:
    settings = configparser.RawConfigParser()
    settings.read(map(os.path.expanduser, os.environ.get("PYTENSORRC", "~/.pytensorrc").split(os.pathsep)))
    return "base_compiledir" in os.environ.get("PYTENSOR_FLAGS", "") or settings.has_option("global", "base_compiledir")


def _private_folder() -> Path:
    """Return a temporary folder that no other user can write to, since the cache holds machine code."""
    if hasattr(os, "getuid"):
        folder = Path(tempfile.gettempdir(), f"phyloformula-{os.getuid()}")
        if not os.path.lexists(folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022:
            return folder
    return Path(tempfile.mkdtemp(prefix="phyloformula-"))
