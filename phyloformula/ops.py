"""Array functions that work on NumPy arrays and on PyTensor variables alike.

Predictors and densities are written once with these. Sampling passes random variables and gets a graph.
Results pass draws, with a leading draw axis, and get numbers without compiling or importing PyTensor.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

type Array = Any  # a NumPy array or a PyTensor variable
type Values = Mapping[str, Array]  # parameter key -> array of shape (*draws, *parameter shape)
type Floats = NDArray[Any]  # of float64
type Indices = NDArray[np.int64]


def is_symbolic(*arrays: Array) -> bool:
    """Tell whether any array is a PyTensor variable, without importing PyTensor."""
    return any(hasattr(array, "owner") for array in arrays)


def namespace(*arrays: Array) -> Any:
    """Return `pytensor.tensor` if any array is symbolic, else `numpy`."""
    if not is_symbolic(*arrays):
        return np
    import pytensor.tensor

    return pytensor.tensor


def either(eager: Callable[..., Array], symbolic: str | Callable[..., Array]) -> Callable[..., Array]:
    """Pair a NumPy function with its PyTensor form: a name in `pytensor.tensor`, or a function."""

    def function(*arrays: Array, **options: Any) -> Array:
        if not is_symbolic(*arrays):
            # Both branches of a `where` are computed, so the unused one may be out of range.
            with np.errstate(all="ignore"):
                return eager(*arrays, **options)
        form = getattr(namespace(*arrays), symbolic) if isinstance(symbolic, str) else symbolic
        return form(*arrays, **options)

    return function


absolute = either(np.abs, "abs")
arctan = either(np.arctan, "arctan")
cos = either(np.cos, "cos")
cumsum = either(np.cumsum, "cumsum")
equal = either(np.equal, "eq")
erfc = either(special.erfc, "erfc")
erfcx = either(special.erfcx, "erfcx")
exp = either(np.exp, "exp")
expm1 = either(np.expm1, "expm1")
gammaln = either(special.gammaln, "gammaln")
log = either(np.log, "log")
log1p = either(np.log1p, "log1p")
maximum = either(np.maximum, "maximum")
minimum = either(np.minimum, "minimum")
sigmoid = either(special.expit, "sigmoid")
sin = either(np.sin, "sin")
sqrt = either(np.sqrt, "sqrt")
square = either(np.square, "sqr")
where = either(np.where, "where")
softplus = either(lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), "softplus")
log1mexp = either(lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))), "log1mexp")
ndtr = either(special.ndtr, lambda x: erfc(-x * np.sqrt(0.5)) / 2)
i0e = either(special.i0e, lambda x: namespace(x).ive(np.float64(0), x))
cholesky = either(np.linalg.cholesky, lambda matrix: namespace(matrix).linalg.cholesky(matrix))


def _symbolic_log_ndtr(x: Array) -> Array:
    # Each branch sees only its own half line, so that neither puts an infinity into the gradient.
    left, right = where(x < 0, x, 0.0), where(x < 0, 0.0, x)
    return where(x < 0, log(erfcx(-left * np.sqrt(0.5)) / 2) - square(left) / 2, log1p(-ndtr(-right)))


log_ndtr = either(special.log_ndtr, _symbolic_log_ndtr)


def logaddexp(a: Array, b: Array) -> Array:
    # `maximum` would give a wrong gradient at a tie.
    larger, smaller = where(a > b, a, b), where(a > b, b, a)
    return larger + log1p(exp(where(larger > -np.inf, smaller, -np.inf) - where(larger > -np.inf, larger, 0.0)))


def logdiffexp(larger: Array, smaller: Array) -> Array:
    """Return `log(exp(larger) - exp(smaller))`."""
    return larger + log1mexp(minimum(smaller - where(larger > -np.inf, larger, 0.0), 0.0))


def logsumexp(arrays: Sequence[Array]) -> Array:
    """Return the log of the sum of the arrays' exponentials, element by element."""
    if len(arrays) <= 2:
        return reduce(logaddexp, arrays)
    largest = maximum(_without_gradient(reduce(maximum, arrays)), np.finfo(float).min)
    return largest + log(sum(exp(array - largest) for array in arrays))


def _without_gradient(array: Array) -> Array:
    if not is_symbolic(array):
        return array
    from pytensor.gradient import disconnected_grad

    return disconnected_grad(array)


def log_rising(base: Array, count: Array) -> Array:
    """Return the log rising factorial, `gammaln(base + count) - gammaln(base)`.

    For a base so large that the two terms would cancel, Stirling's approximation is used.
    """
    if is_single(base) and not is_symbolic(count) and np.ndim(count) == 1:
        distinct, places = np.unique(count, return_inverse=True)
        if len(distinct) < len(count):
            return take(log_rising(base, distinct), places)
    stirling = (base + count - 0.5) * log1p(count / base) + count * (log(base) - 1)
    return where(base > 1e7, stirling, gammaln(base + count) - gammaln(base))


def shape(array: Array) -> tuple[int, ...]:
    return array.type.shape if is_symbolic(array) else np.shape(array)


def is_single(array: Array) -> bool:
    """Tell whether an array has the same value in every row, by having a last axis of length 1 or none."""
    return shape(array)[-1:] in ((), (1,))


def pick(table: Array, index: Array) -> Array:
    """Return each row's entry `index` from a table of shape (*draws, rows or 1, entries)."""
    if not is_symbolic(table, index):
        index = np.nan_to_num(index).astype(np.int64)
        if table.shape[-2] == 1 and index.ndim == 1:
            return table[..., 0, index]
        rows = np.broadcast_shapes(table.shape[:-1], index.shape)
        table = np.broadcast_to(table, (*rows, table.shape[-1]))
        return np.take_along_axis(table, np.broadcast_to(index, rows)[..., None], axis=-1)[..., 0]
    xp = namespace(table, index)
    table, index = xp.as_tensor(table), xp.as_tensor(index).astype("int64")
    return table[0][index] if table.type.shape[0] == 1 else table[xp.arange(table.shape[0]), index]


def by_rows(cases: Indices, compute: Callable[[int, Indices], Array]) -> Array:
    """Return `compute(case, rows)` for the rows of each case, joined in the order of the rows."""
    groups = {int(case): np.flatnonzero(cases == case) for case in np.unique(cases)}
    if not groups:
        return np.zeros(0)
    joined = concatenate([compute(case, rows) + np.zeros(len(rows)) for case, rows in groups.items()])
    return joined if len(groups) == 1 else take(joined, np.argsort(np.concatenate([*groups.values()])))


def stack(arrays: Sequence[Array], axis: int = -1) -> Array:
    """Stack arrays along a new axis, broadcasting them first."""
    xp = namespace(*arrays)
    return xp.stack(xp.broadcast_arrays(*map(xp.as_tensor if xp is not np else np.asarray, arrays)), axis=axis)


def unstack(array: Array, count: int) -> list[Array]:
    """Split the last axis into its `count` entries.

    One split has a cheaper gradient than `count` indexings, each of which would fill an array of the whole size.
    """
    if not is_symbolic(array) or count == 1:
        return [array[..., place] for place in range(count)]
    xp = namespace(array)
    parts = xp.split(array, [1] * count, n_splits=count, axis=array.ndim - 1)
    return [xp.specify_shape(part, (*shape(array)[:-1], 1)).squeeze(-1) for part in parts]


def concatenate(arrays: Sequence[Array], axis: int = -1) -> Array:
    """Join arrays along a negative axis. Arrays that lack the draw axis are repeated for each draw."""
    if len(arrays) == 1:
        return arrays[0]
    if is_symbolic(*arrays):
        return namespace(*arrays).concatenate(list(arrays), axis=axis)
    draws = np.broadcast_shapes(*(array.shape[:axis] for array in arrays))
    return np.concatenate([np.broadcast_to(array, draws + array.shape[axis:]) for array in arrays], axis=axis)


def take(array: Array, index: Indices, axis: int = -1) -> Array:
    return namespace(array).take(array, index, axis=axis)


def sum_by(values: Array, index: Indices, size: int) -> Array:
    """Sum the last axis of `values` within the groups `index`, giving shape (..., size)."""
    if is_symbolic(values):
        xp = namespace(values)
        return xp.zeros((*tuple(values.shape)[:-1], size))[..., index].inc(values)
    from scipy.sparse import csr_array

    members = csr_array((np.ones(len(index)), (index, np.arange(len(index)))), shape=(size, len(index)))
    flat = np.broadcast_to(values, (*values.shape[:-1], len(index))).reshape(-1, len(index))
    return (members @ flat.T).T.reshape(*values.shape[:-1], size)


def apply_matrix(matrix: Array, vectors: Array) -> Array:
    """Return `matrix @ v` for each vector `v` along the last axis of `vectors`."""
    if matrix.ndim == 2 and vectors.ndim > 2 and not is_symbolic(matrix, vectors):
        # NumPy would multiply a stack one vector at a time.
        return (vectors.reshape(-1, vectors.shape[-1]) @ matrix.T).reshape(*vectors.shape[:-1], len(matrix))
    if matrix.ndim == 2:
        return vectors @ matrix.T
    return (matrix @ vectors[..., None])[..., 0]
