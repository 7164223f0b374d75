"""Functions that kernels call. They are compiled into their caller's cache entry, and stay plain Python elsewhere."""

from collections.abc import Callable
from typing import Any, cast

from numba.extending import overload, register_jitable

from purerec.runtime.compiled import Function

# Counting references to a tuple of arrays costs more than a small kernel's arithmetic, so what allocates nothing skips it.
_LEAF = {"_nrt": False, "fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}


def inner(function: Function) -> Function:
    """A function that may allocate."""
    return cast(Function, register_jitable(**_LEAF | {"_nrt": True})(function))


def leaf(function: Function) -> Function:
    """A function that allocates nothing, and calls nothing that does."""
    return cast(Function, register_jitable(**_LEAF)(function))


def formula(function: Function) -> Function:
    """A `leaf` that is small enough to be written into each caller."""
    return cast(Function, register_jitable(**_LEAF, forceinline=True)(function))


def implements(generic: Callable[..., Any], owner: type) -> Callable[[Function], Function]:
    """Use a `leaf` for kernels' calls of `generic` whose first argument is the named tuple `owner`."""

    def register(function: Function) -> Function:
        @overload(generic, jit_options=_LEAF, strict=False)
        def choose(first: Any, *rest: Any) -> Function | None:
            return function if getattr(first, "instance_class", None) is owner else None

        return function

    return register
