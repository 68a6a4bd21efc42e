"""A numba function on arrays, compiled once, cached on disk and callable through a bare pointer.

Every kernel has the C signature `void (int64 *words)`. The words hold, for each array in turn, its address
and then its shape. A list of such calls can therefore be run without Python (see `program`).
"""

import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from phyloformula.ops import Indices

# For each output of a kernel: the position of the input that has its shape, the shape itself, or None for one number.
type Like = Sequence[int | tuple[int, ...] | None]

LANES = 8  # floats that `lanes` computes on together
DTYPES = {"f": np.float64, "i": np.int64}
# Infinities and NaN must survive, so that the sampler can reject the point.
FASTMATH = {"arcp", "contract", "reassoc", "nsz"}
# Left as a call, a function would run in one form when just compiled and in another when read from the cache. Their
# rounding differs, so a seed would give other draws the first time.
INLINED: dict[str, Any] = {"fastmath": FASTMATH, "error_model": "numpy", "forceinline": True}
_COMPILING = threading.RLock()
_CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def jit(function: Callable[..., Any]) -> Any:
    """Make a function callable from kernels."""
    import numba

    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **INLINED)


_HELPERS: list[Callable[..., Any]] = []


def helper[F: Callable[..., Any]](function: F) -> F:
    """Let the kernels of a file call one of its functions, without importing numba until one is needed."""
    _HELPERS.append(function)
    return function


def compile_entry(source: str, names: dict[str, Any], signature: Any, key: str) -> Any:
    """Compile the function `entry` in `source` as a C callback, cached under `key` and all the code that it reaches."""
    import numba
    from pytensor.link.numba.cache import compile_numba_function_src

    from phyloformula.native import intrinsics
    from phyloformula.native.cache import cached_callback

    scope = {"__name__": __name__, "np": np, "carray": numba.carray, "intrinsics": intrinsics, **names}
    with _COMPILING:
        function = compile_numba_function_src(source, "entry", scope)
        return cached_callback(function, signature, {"fastmath": FASTMATH, "error_model": "numpy"}, (key, INLINED))


class NativeKernel:
    """Wraps the function that `make_body` returns.

    Parameters
    ----------
    make_body
        Returns a function of C-contiguous arrays, which writes its results into the first of them.
    layout
        One word an array: `f` (float64) or `i` (int64), then its number of dimensions.
    key
        Identifies any function of PyTensor's that the body calls. Other code and constants are found by `fingerprint`.
    """

    def __init__(self, make_body: Callable[[], Callable[..., None]], layout: str, key: str = "") -> None:
        self.make_body = make_body
        self.layout = [(word[0], int(word[1])) for word in layout.split()]
        self.key = key
        self._entry: Any = None

    @property
    def address(self) -> int:
        with _COMPILING:
            if self._entry is None:
                self._entry = self._compile()
        return self._entry.address

    def _compile(self) -> Any:
        from numba import types
        from numba.extending import register_jitable

        arrays, word = [], 0
        for kind, ndim in self.layout:
            shape = "".join(f"words[{word + 1 + axis}], " for axis in range(ndim))
            arrays.append(f"carray(intrinsics.{DTYPES[kind].__name__}_at(words[{word}]), ({shape}))")
            word += 1 + ndim
        while _HELPERS:
            register_jitable(**INLINED)(_HELPERS.pop())
        source = f"def entry(words): body({', '.join(arrays)})"
        return compile_entry(source, {"body": jit(self.make_body())}, types.void(types.CPointer(types.int64)), self.key)

    def __call__(self, *arrays: np.ndarray) -> None:
        """Run on NumPy arrays. Arrays with one more axis than the layout says are looped over along it."""
        table = self.calls(*arrays)
        run_calls(table.ravel(), np.arange(len(table)) * table.shape[1])

    def evaluate(self, like: Like, inputs: Sequence[np.ndarray], wanted: int | None = None) -> list[np.ndarray]:
        """Run on NumPy inputs and return new outputs, each shaped like the input that `like` gives for it.

        Outputs after the first `wanted` are working space, which all draws share.
        """
        layout = self.layout[len(like) :]
        arrays = [np.ascontiguousarray(array, DTYPES[kind]) for array, (kind, _) in zip(inputs, layout, strict=True)]
        core_shapes = [array.shape[array.ndim - ndim :] for array, (_, ndim) in zip(arrays, layout, strict=True)]
        draws = np.broadcast_shapes(
            *(array.shape[: -len(core)] for array, core in zip(arrays, core_shapes, strict=True))
        )
        shapes = output_shapes(like, core_shapes)
        wanted = wanted or len(like)
        outputs = [np.empty((*draws, *shape) if i < wanted else shape) for i, shape in enumerate(shapes)]
        self(*outputs, *arrays)
        return outputs

    def calls(self, *arrays: np.ndarray) -> Indices:
        """Return a row for each call: the kernel's address, then its words. The arrays must be kept alive."""
        columns: list[Any] = [self.address]
        for array, (kind, ndim) in zip(arrays, self.layout, strict=True):
            extra = array.ndim - ndim
            if array.dtype != DTYPES[kind] or not array.flags.c_contiguous or extra not in (0, 1):
                raise TypeError(f"A kernel expected a contiguous {kind}{ndim} array, not {array.dtype}{array.shape}")
            steps = np.arange(len(array)) * array[:1].nbytes if extra else 0
            columns += [array.ctypes.data + steps, *array.shape[extra:]]
        return np.atleast_2d(np.stack(np.broadcast_arrays(*columns), axis=-1))


def output_shapes(like: Like, shapes: Sequence[Any]) -> list[Any]:
    """Return the shape of each output of a kernel, given the `shapes` of its inputs."""
    return [shapes[entry] if isinstance(entry, int) else entry or (1,) for entry in like]


def kernel(layout: str) -> Callable[[Callable[..., None]], NativeKernel]:
    """Decorate a function of arrays to make it a `NativeKernel`."""
    return lambda body: NativeKernel(lambda: body, layout)


def _make_runner() -> Callable[..., None]:
    from phyloformula.native.intrinsics import call

    def run(words: Indices, starts: Indices) -> None:
        for start in starts:
            call(words[start], words.ctypes.data + 8 * (start + 1))

    return run


RUNNER = NativeKernel(_make_runner, "i1 i1")


def run_calls(words: Indices, starts: Indices) -> None:
    """Run calls in turn. Each begins at a `starts` position with a kernel's address, and its words follow."""
    call_kernel(RUNNER.address, np.array([words.ctypes.data, len(words), starts.ctypes.data, len(starts)]))


def call_kernel(address: int, words: Indices) -> None:
    _CALL(address)(words.ctypes.data)
