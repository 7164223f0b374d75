import tracemalloc

import numpy as np

from purerec.response.sparse_rows import joined_parts


def parts():
    for size in [0, *range(5000, 5030), 0]:
        yield np.arange(size, dtype=np.int32), np.full((size, 8), size, np.uint16)


def test_parts_are_joined_without_being_held_twice():
    tracemalloc.start()
    try:
        wholes = joined_parts(parts())
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.2 * held
    for whole, arrays in zip(wholes, zip(*parts(), strict=True), strict=True):
        np.testing.assert_array_equal(whole, np.concatenate(arrays), strict=True)
