"""Items and users as pages show and find them."""

import re
from collections.abc import Iterable
from typing import Any
from zlib import crc32

import numpy as np
import polars as pl

from purerec.recommender import FittedModel

PICTURE_COLUMN = re.compile("image|picture|photo|thumb|img", re.IGNORECASE)
_PICTURE = re.compile(r"(?:https?:)?//[^\s|]+?(?=,\s*http|[\s|]|$)|data:image/\S+", re.IGNORECASE)
_MAX_WORDS = 8


def cards(model: FittedModel, item_ids: Iterable[str]) -> list[dict[str, Any]]:
    """What a page shows of each item. One that the model lacks has only its id."""
    ids, catalogue = pl.Series(list(item_ids), dtype=pl.String), model.catalogue
    pictures = [name for name in catalogue.items.columns if PICTURE_COLUMN.search(name)]
    items = catalogue.cells(ids, ["name", "category", "price"])
    # A product has no picture of its own where its variants' differ, and then takes its first one's.
    items = items.hstack(
        catalogue.table.rows.select(pictures)[pl.Series(catalogue.table.find(ids).rows).replace(-1, None)]
        if pictures
        else []
    )
    found = []
    for item_id, item in zip(ids, items.to_dicts(), strict=True):
        name, category = item.get("name") or item_id, item.get("category")
        links = (_PICTURE.match(str(item.get(column)).strip()) for column in pictures)
        found.append(
            {
                "item_id": item_id,
                "name": name,
                "category": category,
                "price": item.get("price"),
                "picture": next((link[0] for link in links if link), None),
                "letters": "".join(word[0] for word in re.findall(r"[^\W\d_]+", name.partition(",")[0])[:2]).upper(),
                "hue": crc32((category or name).encode()) % 360,
            }
        )
    return found


def with_cards(model: FittedModel, rows: pl.DataFrame) -> list[dict[str, Any]]:
    return [row | card for row, card in zip(rows.to_dicts(), cards(model, rows["item_id"]), strict=True)]


def name_of(model: FittedModel, item_id: str) -> str:
    return cards(model, [item_id])[0]["name"]


def by_sales(model: FittedModel) -> pl.DataFrame:
    """The items in the catalogue's order, with the number of `buyers` in the fitted log."""
    return model.catalogue.items.select("item_id", "name", "category", "hidden", buyers=model.snapshot.item_buyers)


def matching(table: pl.DataFrame, query: str, columns: Iterable[str]) -> pl.DataFrame:
    """The rows that have each of the query's words in one of the columns, whatever the case."""
    texts = [pl.col(name).cast(pl.String) for name in columns]
    for word in query[:200].split()[:_MAX_WORDS]:
        table = table.filter(pl.any_horizontal(text.str.contains("(?i)" + pl.escape_regex(word)) for text in texts))
    return table


def find_items(model: FittedModel, query: str, most: int) -> list[dict[str, Any]]:
    """Any item with just that id or name, and then the best sellers."""
    found = matching(by_sales(model), query, ["item_id", "name", "category"])
    named = pl.col("name").str.to_lowercase().eq_missing(query.lower())
    return cards(model, found.sort(pl.col("item_id") == query, named, "buyers", descending=True)["item_id"].head(most))


def find_users(model: FittedModel, query: str, most: int) -> list[dict[str, Any]]:
    """By id or group, the most active first. With no query, some from light to heavy."""
    users = model.users.select("user_id", "group", events=np.diff(model.snapshot.histories.offsets))
    if query:
        found = matching(users, query, ["user_id", "group"]).top_k(most, by=["events", "user_id"])
        return found.sort("events", "user_id", descending=True).to_dicts()
    some = users.gather_every(max(len(users) // 10_000, 1)).filter(pl.col("events") > 0).sort("events", "user_id")
    return some[np.unique(len(some) * np.arange(1, most + 1) // (most + 1))].to_dicts() if len(some) else []


def latest_items(model: FittedModel, user_id: str, most: int) -> list[str]:
    """Of the user's events in the fitted log, the latest first."""
    row, histories = model.catalogue.user_rows(pl.Series([user_id]))[0], model.snapshot.histories
    own = histories.item[histories.offsets[row] : histories.offsets[row + 1]] if row >= 0 else histories.item[:0]
    return model.catalogue.items["item_id"].gather(list(dict.fromkeys(own[::-1].tolist()))[:most]).to_list()
