import numpy as np
import pandas as pd
import pytest

from purerec.data.vectors import read_vectors
from purerec.runtime.errors import InputError


def read(tmp_path, text):
    (tmp_path / "vectors.csv").write_text(text)
    return read_vectors(tmp_path / "vectors.csv", ("id",), "embeddings").values


def test_numbered_headers_give_the_order_and_words_are_left_out(tmp_path):
    values = read(tmp_path, "f10,title,f2,id,F1\n3,Tea,2,a,1e0\n6,,5,b,4\n9,3M tape,8,c,7\n12,1984,11,d,10\n")
    np.testing.assert_array_equal(values, [[1, 2, 3], [4, 5, 6], [7, 8, 9], [10, 11, 12]])


def test_the_index_that_pandas_writes_is_no_coordinate(tmp_path):
    frame = pd.DataFrame({"id": ["a", "b"], "f1": [2, 4], "f0": [1, 3]})
    for text in (frame.to_csv(), frame.reset_index().to_csv()):
        np.testing.assert_array_equal(read(tmp_path, text), [[1, 2], [3, 4]])


@pytest.mark.parametrize("header", ["column 1,id,column 0", ",id,y"])
def test_a_coordinate_is_no_index_whatever_its_header(tmp_path, header):
    assert sorted(read(tmp_path, f"{header}\n0.5,a,1\n")[0]) == [0.5, 1]


@pytest.mark.parametrize("cells", [("1", "oops"), ("NaN", "NaN"), ("", "")])
def test_a_broken_coordinate_is_not_taken_for_words(tmp_path, cells):
    with pytest.raises(InputError, match="'y'"):
        read(tmp_path, "id,x,y\na,1,{}\nb,2,{}\n".format(*cells))
