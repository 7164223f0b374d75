"""How code is compiled: by Numba on first use, free of the GIL, and cached on disk.

Python calls a `kernel`. The functions that kernels call are compiled into their caller's cache entry, and stay plain
Python elsewhere.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload, register_jitable

from purerec.runtime.jit.cache import KernelCache, record_source

Function = TypeVar("Function", bound=Callable[..., Any])

# Every fast-math licence but the two that assume NaN and infinity away.
_REORDERING = {"reassoc", "contract", "nsz", "arcp", "afn"}
_INNER: Any = {"_nrt": True, "fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# Counting references to a tuple of arrays costs more than a small loop's arithmetic, so leaves skip it.
_LEAF = _INNER | {"_nrt": False, "fastmath": {"contract"}}


def _compile(function: Function, **options: Any) -> Function:
    record_source(function)
    dispatcher: Any = numba.njit(function, nogil=True, error_model="numpy", **options)
    if dispatcher is not function:  # NUMBA_DISABLE_JIT leaves it as it is.
        dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def _register(function: Function, **options: Any) -> Function:
    record_source(function)
    return register_jitable(**options)(function)


def kernel(function: Function) -> Function:
    """Compile with arithmetic in the order written."""
    return _compile(function, fastmath=False)


def vector_kernel(function: Function) -> Function:
    """Compile with leave to reorder sums, so that loops use SIMD."""
    return _compile(function, fastmath=_REORDERING)


def inner(function: Function) -> Function:
    """A function that may allocate."""
    return _register(function, **_INNER)


def spliced(function: Function) -> Function:
    """An `inner` that is pasted into its caller. Numba optimises a big callee anew at each level of calls above it."""
    # These are what the inliner reads from `njit(inline="always")`, whose result could not run as plain Python.
    vars(function).update(targetoptions={"inline": "always"}, py_func=function)
    return inner(function)


def leaf(function: Function) -> Function:
    """A function that allocates nothing, and calls nothing that does."""
    return _register(function, **_LEAF)


def vector_leaf(function: Function) -> Function:
    """A `leaf` with leave to reorder its sums, so that its loops use SIMD."""
    return _register(function, **_LEAF | {"fastmath": {"contract", "reassoc", "nsz"}})


def formula(function: Function) -> Function:
    """A `leaf` that LLVM must write into each caller, so that lanes stay in registers."""
    return _register(function, **_LEAF, forceinline=True)


def implements(generic: Callable[..., Any], owner: type) -> Callable[[Function], Function]:
    """Use a `leaf` for kernels' calls of `generic` whose first argument is the named tuple `owner`."""

    def register(function: Function) -> Function:
        record_source(function, implements=generic)

        @overload(generic, jit_options=_LEAF, strict=False)
        def choose(first: Any, *rest: Any) -> Function | None:
            return function if getattr(first, "instance_class", None) is owner else None

        return function

    return register
