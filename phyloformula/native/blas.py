"""Lets kernels call SciPy's BLAS and LAPACK. Their addresses are an argument, so the machine code can be cached."""

from functools import cache

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from phyloformula.ops import Indices

POTRF, TRSM, TRMM, SYRK, SYMM, GEMM = range(6)
LEFT, RIGHT, LOWER, PLAIN, TRANSPOSED, NOT_UNIT = map(ord, "LRLNTN")


@cache
def routines() -> Indices:
    """Return the addresses, in the order of the constants above."""
    from numba.extending import get_cython_function_address as address

    blas = [address(cython_blas.__name__, name) for name in ("dtrsm", "dtrmm", "dsyrk", "dsymm", "dgemm")]
    return np.array([address(cython_lapack.__name__, "dpotrf"), *blas], np.int64)
