"""Array functions that work on NumPy arrays and on PyTensor variables alike.

Predictors and densities are written once with these. Sampling passes random variables and gets a graph.
Results pass draws, with a leading draw axis, and get numbers without compiling or importing PyTensor.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

type Array = Any  # a NumPy array or a PyTensor variable
type Values = Mapping[str, Array]  # parameter key -> array of shape (*draws, *parameter shape)
type Floats = NDArray[Any]  # of float64
type Indices = NDArray[np.int64]


def is_symbolic(*arrays: Array) -> bool:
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
cholesky = either(np.linalg.cholesky, lambda matrix: namespace(matrix).linalg.cholesky(matrix))


def _symbolic_log_ndtr(x: Array) -> Array:
    # Each branch sees only its own half line, so that neither puts an infinity into the gradient.
    left, right = where(x < 0, x, 0.0), where(x < 0, 0.0, x)
    return where(x < 0, log(erfcx(-left * np.sqrt(0.5)) / 2) - square(left) / 2, log1p(-ndtr(-right)))


log_ndtr = either(special.log_ndtr, _symbolic_log_ndtr)


def logaddexp(a: Array, b: Array) -> Array:
    larger = maximum(a, b)
    return larger + log(exp(a - larger) + exp(b - larger))


def stack(arrays: Sequence[Array], axis: int = -1) -> Array:
    """Stack arrays along a new axis, broadcasting them first."""
    xp = namespace(*arrays)
    return xp.stack(xp.broadcast_arrays(*map(xp.as_tensor if xp is not np else np.asarray, arrays)), axis=axis)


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
    if matrix.ndim == 2:
        return vectors @ matrix.T
    return (matrix @ vectors[..., None])[..., 0]
