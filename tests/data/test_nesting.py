"""Records nested beyond the limit are refused before any parser sees them."""

import json

import polars as pl
import pytest

from purerec.data import read_dataset
from purerec.data.io.depth import MAX_DEPTH
from purerec.runtime.errors import InputError

NESTS = {"records": ('{"a":', "}"), "lists": ("[", "]")}


def record(depth, nest, note=""):
    opening, closing = NESTS[nest]
    return f'{{"user":"u","item":"p","note":{json.dumps(note)},"x":{opening * (depth - 1)}1{closing * (depth - 1)}}}'


@pytest.mark.parametrize("nest", NESTS)
@pytest.mark.parametrize("note", ["", "]}" * 3000, '\\"[{' * 50, "\\"], ids=range(4))
def test_the_limit_is_exact_whatever_the_texts_hold(saved, nest, note):
    assert read_dataset(saved(f"{record(MAX_DEPTH, nest, note)}\n" * 3)).account.events == 3
    for depth in (MAX_DEPTH + 1, 2000):
        for text in (f"{record(2, nest)}\n{record(depth, nest, note)}", f"[\n{record(depth - 1, nest, note)}]"):
            with pytest.raises(InputError, match=f"limit of {MAX_DEPTH} deep"):
                read_dataset(saved(text))


def test_lines_cut_short_are_not_taken_for_nesting(saved):
    with pytest.raises(InputError, match="row 2 is not a JSON object"):
        read_dataset(saved(record(2, "lists") + '\n{"user":"u","x":[{"a' * 100))


def test_a_frame_has_the_same_limit():
    with pytest.raises(InputError, match="limit"):
        read_dataset(pl.DataFrame([json.loads(record(MAX_DEPTH + 1, "records"))]))


def test_a_document_with_nan_is_told_so(saved):
    with pytest.raises(InputError, match="it has NaN where a number"):
        read_dataset(saved('[\n{"user": "u", "item": "p", "price": NaN}]'))
