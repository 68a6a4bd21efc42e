"""A digest of all the code and constants that numba compiles into a function, wherever they are defined."""

import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.types import Type
from numba.core.typing.templates import builtin_registry

# Their code is known by their versions, which are part of the cache's key.
LIBRARIES = ("llvmlite", "numba", "numpy", "pytensor", "scipy")


def fingerprint(value: Any) -> str:
    """Return a digest that changes with any function or constant that `value` can reach, and with no other."""
    return hashlib.sha256("\0".join(_describe(value, {})).encode()).hexdigest()


def _describe(value: Any, seen: dict[Any, int]) -> Iterator[str]:
    if isinstance(value, Dispatcher):
        yield from _describe((value.py_func, value.targetoptions, value.locals), seen)
    elif isinstance(value, _Intrinsic):
        yield from _describe(value._defn, seen)
    elif isinstance(value, FunctionType):
        yield from _describe_function(value, seen)
    elif isinstance(value, CodeType):
        yield value.co_code.hex()
        yield from _describe((value.co_consts, value.co_names, value.co_varnames, value.co_freevars), seen)
    elif isinstance(value, Type) and not _is_library(type(value).__module__):
        # A new type's layout and operators are registered with numba in its file, and no kernel names them.
        yield inspect.getsource(sys.modules[type(value).__module__])
    elif isinstance(value, dict):
        yield from _describe(list(value.items()), seen)
    elif isinstance(value, set | frozenset):
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, tuple | list):
        yield f"{type(value).__name__} {len(value)}"
        for item in value:
            yield from _describe(item, seen)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    elif isinstance(value, ModuleType):
        yield value.__name__
    else:
        yield repr(value) if isinstance(value, str) else re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _describe_function(function: FunctionType, seen: dict[Any, int]) -> Iterator[str]:
    # A cached kernel imports its functions' modules when it is loaded, so their names count too.
    yield f"{function.__module__} {function.__qualname__} {seen.get(function)}"
    if function in seen or _is_library(function.__module__):
        return
    seen[function] = len(seen)
    names = _names_in(function.__code__)
    reached = [function.__globals__[name] for name in names if name in function.__globals__]
    reached += [cell.cell_contents for cell in function.__closure__ or ()]
    modules = [value for value in reached if isinstance(value, ModuleType) and not _is_library(value.__name__)]
    reached += [vars(module)[name] for module in modules for name in names if name in vars(module)]
    yield from _describe((function.__code__, function.__defaults__, reached, _overloads(function)), seen)


def _names_in(code: CodeType) -> list[str]:
    """Return the globals and attributes that the code reads, with those of the functions defined inside it."""
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant)]
    return list(dict.fromkeys([*code.co_names, *inner]))


def _overloads(function: FunctionType) -> list[Any]:
    """Return what numba compiles in place of a function, as `numba.extending.overload` registered it."""
    types = [numba_type for value, numba_type in builtin_registry.globals if value is function]
    return [template._overload_func for numba_type in types for template in numba_type.templates]


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return package in LIBRARIES or (package in sys.stdlib_module_names and package != "builtins")
