"""Compiles C callbacks with numba, and keeps their machine code in PyTensor's cache folder.

The cache only saves time: an entry that is damaged is compiled again, and one that cannot be written is done without.
"""

import hashlib
import importlib
import pickle
import sys
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from numba.core import serialize, sigutils
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.ccallback import CFunc
from numba.core.registry import cpu_target
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

from phyloformula.native.fingerprint import LIBRARIES, fingerprint


class _Checksummed(CompileResultCacheImpl):
    """Damaged machine code can still unpickle, and would then crash the process or give wrong numbers."""

    def reduce(self, result: Any) -> tuple[bytes, bytes]:
        content = serialize.dumps(super().reduce(result))
        return hashlib.sha256(content).digest(), content

    def rebuild(self, target_context: Any, payload: tuple[bytes, bytes]) -> Any:
        checksum, content = payload
        if hashlib.sha256(content).digest() != checksum:
            raise ValueError("A cached kernel does not match its checksum")
        return super().rebuild(target_context, pickle.loads(content))


class _KernelCache(FunctionCache):
    _impl_class = _Checksummed

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # unpickling damaged bytes can raise anything
            try:
                self.flush()
            except OSError:
                self.disable()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


@cache
def toolchain() -> tuple[Any, ...]:
    """Return what machine code depends on besides its source: versions, the processor, and numba's settings."""
    versions = [importlib.import_module(name).__version__ for name in LIBRARIES]
    processor = cpu_target.target_context.codegen().magic_tuple()
    return sys.version_info[:3], versions, processor, repr(numba.config.OPT), numba.config.BOUNDSCHECK


def cached_callback(function: Any, signature: Any, options: dict[str, Any], key: Any) -> CFunc:
    """Return `function` as a C callback. `key` holds whatever else than its code the result depends on."""
    CACHED_SRC_FUNCTIONS[function] = fingerprint((function, str(signature), options, key, toolchain()))[:32]
    callback: Any = CFunc(function, sigutils.normalize_signature(signature), locals={}, options=options)
    with suppress(RuntimeError):  # the user has switched PyTensor's cache off
        callback._cache = _KernelCache(function)
    callback.compile()
    return callback
