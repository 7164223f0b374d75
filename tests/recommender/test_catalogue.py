import polars as pl
import pytest

from purerec.data import sorted_ids
from purerec.recommender import catalogue


@pytest.mark.parametrize("listed", [1, 7, 1000])
@pytest.mark.parametrize("size", [0, 1, 100])
def test_ids_are_found_one_by_one_and_all_at_once(monkeypatch, listed, size):
    monkeypatch.setattr(sorted_ids, "_MAX_LISTED", listed)
    names = [f"{start}{number}" for start in ("", "p", "é", "\uffe6", "😀") for number in range(100)]
    known = pl.Series(names[1::5][:size], dtype=pl.String).sort()
    shop = catalogue.Catalogue(known.to_frame("user_id"), known.to_frame("item_id"))
    expected = [known.to_list().index(name) if name in known.to_list() else -1 for name in names]
    assert [shop.user_rows([name])[0] for name in names] == expected
    assert shop.item_rows(names).tolist() == shop.item_rows(pl.Series(names)).tolist() == expected
