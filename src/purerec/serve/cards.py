"""What a shop's visitors may see of an item, found among the catalogue's own columns."""

import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl
from cachetools import LRUCache

from purerec.data.parse.roles import header_key
from purerec.recommender import Catalogue
from purerec.runtime.errors import InputError

Card = dict[str, Any]

PICTURE_COLUMN = re.compile("image|picture|photo|thumb|img|bild", re.IGNORECASE)
# Whole headers, as a supplier's link or a paid download's is no product page.
_HEADERS = {
    "url": re.compile("(product|item|page|canonical)?(url|link|permalink|href)"),
    "image": re.compile(f".*({PICTURE_COLUMN.pattern}).*"),
    "brand": re.compile("brands?(name)?|marke|marque|marca"),
    "handle": re.compile("(url|product)?(handle|slug)|urlkey"),
    "regular_price": re.compile("(variant)?(regular|compareat)price"),
    "currency": re.compile("currency(code)?"),
}
_OWN_COLUMNS = ["name", "category", "price"]
_PRIVATE = re.compile("cost|margin|profit|cogs|^(value|response|lift|utility|hidden)$|propensity")
# A cell may list several addresses, of which the first is the main one.
_NEXT_ADDRESS = re.compile(r"\s*(?:[|\r\n]|[,;]\s*(?=https?://|/)|\s(?=https?://)|,\s)", re.IGNORECASE)
_ADDRESS = re.compile(r"(?:https?://|/).+|[^:]+\.(?:jpe?g|png|gif|webp|avif|svg|html?)", re.IGNORECASE)
_SHOPIFY_HANDLE = "Handle"
_MAX_CACHED = 20_000


def check_public_columns(names: Iterable[str]) -> None:
    for name in names:
        if _PRIVATE.search(header_key(name)):
            raise InputError(f"The column {name!r} cannot be public: visitors never see costs or predictions.")


class Cards:
    """`extra` are further columns that the shop has made public."""

    def __init__(self, catalogue: Catalogue, extra: Sequence[str] = ()) -> None:
        self._catalogue, self._table = catalogue, catalogue.table
        keys = {name: header_key(name) for name in self._table.rows.columns}
        # A variant's own picture comes before its product's, and no other variant takes it.
        self._of_variants = {name for name, key in keys.items() if key.startswith("variant")}
        headers = sorted(keys, key=lambda name: name not in self._of_variants)
        self._columns = {
            field: [name for name in headers if wanted.fullmatch(keys[name])] for field, wanted in _HEADERS.items()
        }
        self._extra = {name: [header for header in headers if keys[header] == header_key(name)] for name in extra}
        shown = [name for names in (self._columns["brand"], *self._extra.values()) for name in names]
        self.filter_columns = {"item_id", "categories", *_OWN_COLUMNS, *shown}
        self._made: LRUCache[str, Card] = LRUCache(_MAX_CACHED)
        self._lock = threading.Lock()

    def of(self, item_ids: Sequence[str]) -> list[Card]:
        """A field that an item lacks is left out. Addresses are http, https, or relative to the shop's site."""
        with self._lock:
            cards = {item_id: self._made.get(item_id) for item_id in item_ids}
            if missing := [item_id for item_id, card in cards.items() if card is None]:
                self._made.update(made := dict(zip(missing, self._make(missing), strict=True)))
                cards |= made
        return [dict(cards[item_id] or {}) for item_id in item_ids]

    def _make(self, item_ids: list[str]) -> list[Card]:
        ids, table = pl.Series(item_ids, dtype=pl.String), self._table
        cards = self._catalogue.cells(ids, _OWN_COLUMNS).with_columns(item_id=ids).to_dicts()
        for card, row in zip(cards, table.find(ids).rows.tolist(), strict=True):
            if row >= 0:
                # Exports often give a link or a picture only in a product's first row.
                rows = [row, int(table.product_row[row]), int(table.product[row])]
                card |= {name: next(self._cells(columns, rows), None) for name, columns in self._extra.items()}
                card |= self._fields(rows, card["price"])
            card["name"] = card["name"] or card["item_id"]
        return [{name: cell for name, cell in card.items() if cell is not None} for card in cards]

    def _fields(self, rows: list[int], price: float | None) -> Card:
        columns = self._columns
        card = {name: next(self._cells(columns[name], rows), None) for name in ("brand", "handle", "currency")}
        for name in ("url", "image"):
            firsts = (_NEXT_ADDRESS.split(str(cell).strip())[0] for cell in self._cells(columns[name], rows))
            card[name] = next(filter(_ADDRESS.fullmatch, firsts), None)
        if not card["url"] and card["handle"] and _SHOPIFY_HANDLE in columns["handle"]:
            card["url"] = f"/products/{card['handle']}"
        regular = next(self._cells(columns["regular_price"], rows[:1]), None)
        is_reduced = isinstance(regular, int | float) and price is not None and regular > price
        card["regular_price"] = regular if is_reduced else None
        return card | {"product_id": self._table.rows["family"][rows[0]] or self._table.ids[rows[0]]}

    def _cells(self, columns: list[str], rows: list[int]) -> Iterator[Any]:
        for row in dict.fromkeys(rows):
            for name in columns:
                is_applicable = row == rows[0] or name not in self._of_variants
                if is_applicable and (cell := self._catalogue.column(name)[row]) is not None:
                    yield cell
