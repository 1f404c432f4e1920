"""How kernels are compiled: cached on disk, and run without the GIL.

numba keeps its cache beside the source, or in the user's cache folder when the package is
read-only. With neither writable it refuses to cache, and the kernel compiles in each process.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Lets sums vectorise. Full `fastmath` would also assume that infinity never occurs.
_FLOAT_FLAGS = {"reassoc", "contract", "nsz"}


def kernel(function: Function) -> Function:
    """Compile `function` on its first call."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": _FLOAT_FLAGS}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        return cast(Function, numba.njit(**options)(function))


def inlined(function: Function) -> Function:
    """A few lines that only kernels call, compiled into each caller."""
    return cast(Function, numba.njit(forceinline=True, error_model="numpy")(function))
