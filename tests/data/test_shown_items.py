import polars as pl

from purerec.data import ItemTable
from purerec.data.items.listings import ITEM_COLUMNS
from purerec.data.ledger import feedback
from purerec.data.ledger.events import Products


def test_feedback_is_matched_with_its_slates_a_few_lines_at_a_time(monkeypatch):
    monkeypatch.setattr(feedback, "_LINES_AT_A_TIME", 2)
    slates, items = ["s", "t", "s", "u", "t"], {"s": ["a", "b"], "t": ["c"], "u": None}
    lines = pl.DataFrame({"slate_id": slates, "item_id": list("aabac"), "items": [items[one] for one in slates]})
    found = feedback.with_shown_items(lines, Products(ItemTable(ITEM_COLUMNS.to_frame())))
    assert found["shown_item"].to_list() == ["a", None, "b", None, "c"]
