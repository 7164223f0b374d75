"""Sending a job, with its model, through Ray's object store: once to each node, whose workers share the arrays."""

import pickle
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np


class SharedJob(NamedTuple):
    outline: bytes
    arrays: list[np.ndarray]

    @classmethod
    def of(cls, contents: object) -> "SharedJob":
        from ray import cloudpickle

        buffers: list[pickle.PickleBuffer] = []
        outline = cloudpickle.dumps(contents, protocol=5, buffer_callback=buffers.append)
        return cls(outline, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])

    def open(self) -> Any:
        return pickle.loads(self.outline, buffers=map(_marked_writable, self.arrays))


def _marked_writable(array: np.ndarray) -> np.ndarray:
    """The same memory. Nothing writes to it, but Numba takes a read-only array for another type and compiles again."""
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
