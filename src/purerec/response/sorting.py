"""Stable sorts of many rows, several times as fast as `np.lexsort` or a stable `np.argsort`."""

import numpy as np

from purerec.runtime.arrays import Ints32


def sort_order(*keys: np.ndarray) -> Ints32:
    """The rows in order of the first key, then the second, and so on. Ties keep their order.

    A key holds float32 numbers, or integers that fit in int32. Each is packed with its row's place into 64 bits,
    since NumPy sorts plain numbers in SIMD.
    """
    order = None
    for key in reversed(keys):
        packed = _as_integers(key if order is None else key.take(order)).astype(np.int64)
        packed <<= 32
        packed |= np.arange(len(packed), dtype=np.int32)
        packed.sort()
        order = packed.astype(np.int32) if order is None else order.take(packed.astype(np.int32))
    assert order is not None
    return order


def _as_integers(key: np.ndarray) -> np.ndarray:
    """Integers in the same order. A float's bits are a sign and a magnitude."""
    if key.dtype.kind != "f":
        return key
    magnitude = np.abs(key, dtype=np.float32).view(np.int32)
    return np.where(key < 0, -magnitude, magnitude)
