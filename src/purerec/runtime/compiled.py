"""How kernels are compiled: by Numba on first use, free of the GIL, and cached on disk."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Every fast-math licence but the two that assume NaN and infinity away.
_REORDERING = {"reassoc", "contract", "nsz", "arcp", "afn"}


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(function, cache=True, **options))
    except RuntimeError:  # A read-only install with no home folder has nowhere to cache.
        return cast(Function, numba.njit(function, **options))


def kernel(function: Function) -> Function:
    """Compile with arithmetic in the order written."""
    return _compile(function, fastmath=False)


def vector_kernel(function: Function) -> Function:
    """Compile with leave to reorder sums, so that loops use SIMD."""
    return _compile(function, fastmath=_REORDERING)


def inline_kernel(function: Function) -> Function:
    """Compile a small helper into each of its callers, so that their loops still use SIMD."""
    return _compile(function, fastmath=_REORDERING, forceinline=True)
