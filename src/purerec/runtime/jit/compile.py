"""How code is compiled: by Numba on first use, free of the GIL, and cached on disk.

Python calls a `kernel`. The functions that kernels call are compiled into their caller's cache entry. Unless they
are kernels too, they stay plain Python elsewhere.
"""

import gc
import os
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, TypeVar, cast

import numba
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import overload, register_jitable

from purerec.runtime.jit.ahead import start_ahead
from purerec.runtime.jit.cache import KernelCache, record_source
from purerec.runtime.jit.pipeline import Pipeline
from purerec.runtime.progress import say_once, step

Function = TypeVar("Function", bound=Callable[..., object])

# Every fast-math licence but the two that assume NaN and infinity away.
_REORDERING = {"reassoc", "contract", "nsz", "arcp", "afn"}
_OPTIONS = {"_nrt": True, "fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER: Any = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": Pipeline}
# Counting references to a tuple of arrays costs more than a small loop's arithmetic, so leaves skip it.
_LEAF = _INNER | {"_nrt": False, "fastmath": {"contract"}}


class _Kernel(CPUDispatcher):
    def __init__(self, function: Callable[..., object], fastmath: set[str] | bool, allocates: bool = True) -> None:
        record_source(function)
        options = _OPTIONS | {"nopython": True, "nogil": True, "fastmath": fastmath}
        super().__init__(function, targetoptions=options, pipeline_class=Pipeline)
        self._cache = self._files = KernelCache(function)
        self._as_callee = numba.njit(function, **_INNER | {"fastmath": fastmath, "_nrt": allocates})

    @property
    def _numba_type_(self) -> types.Dispatcher:
        return types.Dispatcher(self._as_callee)

    def __reduce__(self) -> tuple[Callable[[str], object], tuple[str]]:
        return resolve_name, (f"{self.py_func.__module__}:{self.py_func.__qualname__}",)

    def compile(self, sig: Any) -> Callable[..., object]:
        if os.access(self._files.path(sig), os.R_OK):
            return super().compile(sig)
        description = f"Compiling {self.py_func.__name__.strip('_')}"
        say_once("Compiling for this machine. Later runs skip this.")
        with global_compiler_lock, step(description, summary=False), self._files.lock(sig):
            start_ahead()
            thresholds = gc.get_threshold()
            gc.set_threshold(0)  # Collecting would take an eighth of a compilation.
            try:
                return super().compile(sig)
            finally:
                gc.set_threshold(*thresholds)


def _register(function: Function, **options: object) -> Function:
    record_source(function)
    return register_jitable(**options)(function)


def kernel(function: Function) -> Function:
    """Compile with arithmetic in the order written."""
    return cast(Function, _Kernel(function, False))


def vector_kernel(function: Function) -> Function:
    """Compile with leave to reorder sums, so that loops use SIMD."""
    return cast(Function, _Kernel(function, _REORDERING))


def leaf_kernel(function: Function) -> Function:
    """A `leaf` that Python may call too."""
    return cast(Function, _Kernel(function, False, allocates=False))


def inner(function: Function) -> Function:
    """A function that may allocate."""
    return _register(function, **_INNER)


def leaf(function: Function) -> Function:
    """A function that makes no array, and is returned none. It counts no references, so it is cheaper to call."""
    return _register(function, **_LEAF)


def vector_leaf(function: Function) -> Function:
    """A `leaf` with leave to reorder its sums, so that its loops use SIMD."""
    return _register(function, **_LEAF | {"fastmath": {"contract", "reassoc", "nsz"}})


def formula(function: Function) -> Function:
    """A `leaf` that LLVM must write into each caller, so that lanes stay in registers."""
    return _register(function, **_LEAF, forceinline=True)


def implements(generic: Callable[..., object], owner: type) -> Callable[[Function], Function]:
    """Use a `leaf` for kernels' calls of `generic` whose first argument is the named tuple `owner`."""

    def register(function: Function) -> Function:
        record_source(function, implements=generic)

        @overload(generic, jit_options=_LEAF, strict=False)
        def choose(first: types.Type, *rest: types.Type) -> Function | None:
            return function if getattr(first, "instance_class", None) is owner else None

        return function

    return register
