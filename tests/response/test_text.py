import numpy as np
import polars as pl
import pytest

from purerec.response.features.text import name_terms


def cosines(*names):
    vectors = name_terms(pl.Series(names, dtype=pl.String)).vectors
    return (vectors @ vectors.T).toarray()


def test_case_accents_punctuation_and_plurals_do_not_matter():
    assert cosines("Crème-brûlée BOWLS", "creme brulee, bowl", "mug")[0] == pytest.approx([1, 1, 0])


def test_a_rare_word_counts_for_more_than_a_common_one():
    _, rare, common, *_ = cosines("red teapot", "blue teapot", "red spoon", "red fork", "red cup")[0]
    assert rare > common > 0


def test_names_written_without_spaces_share_their_characters():
    assert 0.3 < cosines("陶瓷茶杯", "玻璃茶杯", "毛巾")[0, 1] < 1


def test_missing_names_give_empty_rows():
    assert np.array_equal(cosines(None, "--", "cup").diagonal(), [0, 0, 1])
    assert name_terms(pl.Series([None, None])).vectors.shape == (2, 0)
