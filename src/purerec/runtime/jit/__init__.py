"""Compilation: the decorators that make kernels, their cache on disk, and SIMD lanes in `simd`."""

from purerec.runtime.jit.ahead import compile_ahead
from purerec.runtime.jit.compile import (
    formula,
    implements,
    inner,
    kernel,
    leaf,
    leaf_kernel,
    vector_kernel,
    vector_leaf,
)

__all__ = [
    "compile_ahead",
    "formula",
    "implements",
    "inner",
    "kernel",
    "leaf",
    "leaf_kernel",
    "vector_kernel",
    "vector_leaf",
]
