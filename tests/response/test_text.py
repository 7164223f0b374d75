import numpy as np
import polars as pl
import pytest

from purerec.response.features.text import index_content, name_terms
from purerec.response.histories import Histories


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


def test_a_compound_shares_the_term_for_its_kind():
    words = ["Bratpfanne, Grillpfanne, Wokpfanne", "Teekanne, Gießkanne, Milchkanne", "Armbanduhr, Wanduhr, Uhr"]
    parts = name_terms(pl.Series(words)).parts
    assert [parts[word] for word in ("wokpfanne", "teekanne", "wanduhr")] == ["pfanne", "kanne", "uhr"]


def test_english_words_are_split_only_when_they_are_long():
    names = ["kitchen scales", "hen house", "red mushroom", "room spray", "squarecushion cover", "blue cushion"]
    assert name_terms(pl.Series(names)).parts == {"squarecushion": "cushion"}


def test_a_word_that_users_keep_to_weighs_more_than_one_that_they_do_not():
    names = name_terms(pl.Series([f"brand{brand} colour{colour}" for brand in range(6) for colour in range(6)]))
    items = np.array([6 * (user % 6) + (user // 6 + step) % 6 for user in range(36) for step in range(3)], np.int32)
    histories = Histories(np.arange(37) * 3, items, np.zeros(len(items), np.float32), np.zeros(len(items), np.uint8))
    offsets, columns, weights = index_content(names.vectors, histories).terms
    of_first = dict(zip(names.terms[columns[: offsets[1]]], weights, strict=False))
    assert of_first["brand0"] > 5 * of_first["colour0"]


def test_missing_names_give_empty_rows():
    assert np.array_equal(cosines(None, "--", "cup").diagonal(), [0, 0, 1])
    assert name_terms(pl.Series([None, None])).vectors.shape == (2, 0)
