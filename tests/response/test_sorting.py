import numpy as np
import pytest

from purerec.response.sorting import sort_order


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_it_gives_the_order_of_numpys_stable_sort(count):
    rng = np.random.default_rng(0)
    floats = rng.choice(np.array([-np.inf, -2.5, -1e-40, -0.0, 0.0, 1e-40, 1, 3e38, np.inf], np.float32), count)
    integers, groups = rng.choice([-(2**31), -1, 0, 7, 2**31 - 1], count), rng.integers(9, size=count, dtype=np.int32)
    for keys in ([floats], [integers], [groups, floats], [floats, groups, integers]):
        np.testing.assert_array_equal(sort_order(*keys), np.lexsort(keys[::-1]))
