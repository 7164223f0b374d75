"""Items and users as pages show and find them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any
from zlib import crc32

import numpy as np
import polars as pl

from purerec.recommender import FittedModel
from purerec.serve.cards import Cards

_MAX_WORDS, _MAX_LETTERS, _SUGGESTIONS, _MAX_NAME_LENGTH = 8, 64, 400, 80


def cards(model: FittedModel, item_ids: Iterable[str]) -> list[dict[str, Any]]:
    """What a page shows of each item. One that the model lacks has only its id."""
    found = []
    for item in Cards(model.catalogue).of(list(item_ids)):
        item_id, name, category, image = item["item_id"], item["name"], item.get("category"), item.get("image", "")
        found.append(
            {
                "item_id": item_id,
                "name": name,
                "category": category,
                "price": item.get("price"),
                "picture": image if image.lower().startswith(("http://", "https://", "//")) else None,
                "letters": "".join(word[0] for word in re.findall(r"[^\W\d_]+", name.partition(",")[0])[:2]).upper(),
                "hue": crc32((category or name).encode()) % 360,
            }
        )
    return found


def with_cards(model: FittedModel, rows: pl.DataFrame) -> list[dict[str, Any]]:
    return [row | card for row, card in zip(rows.to_dicts(), cards(model, rows["item_id"]), strict=True)]


def name_of(model: FittedModel, item_id: str) -> str:
    """For a sentence. It has the id too, if the name is cut short or is another product's as well."""
    name = cards(model, [item_id])[0]["name"]
    short = name if len(name) <= _MAX_NAME_LENGTH else name[:_MAX_NAME_LENGTH] + "…"
    return f"{short} ({item_id})" if short != name or (model.catalogue.items["name"] == name).sum() > 1 else name


def by_sales(model: FittedModel) -> pl.DataFrame:
    """The items in the catalogue's order, with the number of `buyers` in the fitted log."""
    return model.catalogue.items.select("item_id", "name", "category", "hidden", buyers=model.snapshot.item_buyers)


def without_accents(text: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFD", text) if not unicodedata.combining(letter))


@cache
def _accented_forms() -> dict[str, str]:
    """For each plain letter, those that add an accent or a stroke to it."""
    forms = defaultdict(str, o="ø", l="ł", d="đ", i="ı")
    for letter in map(chr, (*range(0xC0, 0x500), *range(0x1E00, 0x2000))):
        forms[without_accents(letter).lower()] += letter
    return dict(forms)


def _pattern(word: str) -> str:
    """It matches the word in any case and with any accents. That spares folding the whole catalogue for each search."""
    forms, letters = _accented_forms(), without_accents(word).casefold()
    parts = (f"[{one}{forms[one]}]" if one in forms and one.isalpha() else pl.escape_regex(one) for one in letters)
    double_s = rf"[s{forms['s']}]\p{{M}}*" * 2
    return "(?i)" + "".join(rf"{part}\p{{M}}*" for part in parts).replace(double_s, f"(?:ß|{double_s})")


def matching(table: pl.DataFrame, query: str, columns: Iterable[str]) -> pl.DataFrame:
    """The rows that have each of the query's words in one of the columns, whatever the case and the accents."""
    texts = [pl.col(name).cast(pl.String) for name in columns]
    for word in query[:200].split()[:_MAX_WORDS]:
        table = table.filter(pl.any_horizontal(text.str.contains(_pattern(word[:_MAX_LETTERS])) for text in texts))
    return table


def matching_items(model: FittedModel, items: pl.DataFrame, query: str, columns: Iterable[str]) -> pl.DataFrame:
    """As `matching`, with the products that the query names by another id, or by one of their sizes or colours."""
    catalogue, named = model.catalogue, [pl.Series("item_id", [query])]
    if catalogue.variants and query:
        named.append(matching(catalogue.table.rows.select("item_id", "name"), query, ["item_id", "name"])["item_id"])
    products = items.filter(pl.col("item_id").is_in(catalogue.product_ids(pl.concat(named)).implode()))
    return pl.concat([products, matching(items, query, columns).join(products, on="item_id", how="anti")])


def items_named(model: FittedModel, text: str) -> list[str]:
    """The item that has this very id, or else all that have this very name."""
    catalogue = model.catalogue
    if catalogue.item_rows([text])[0] >= 0:
        return catalogue.table.own_ids(pl.Series([text])).to_list()
    return catalogue.items.filter(pl.col("name").str.to_lowercase() == text.lower())["item_id"].to_list()


def find_items(model: FittedModel, query: str, limit: int) -> list[dict[str, Any]]:
    """Any item with just that id or name, and then the best sellers."""
    found = matching_items(model, by_sales(model), query, ["item_id", "name", "category"])
    named = pl.col("name").str.to_lowercase().eq_missing(query.lower())
    return cards(model, found.sort(pl.col("item_id") == query, named, "buyers", descending=True)["item_id"].head(limit))


def find_users(model: FittedModel, query: str, limit: int) -> list[dict[str, Any]]:
    """By id or group, the most active first. With no query, some from light to heavy."""
    users = model.users.select("user_id", "group", events=np.diff(model.snapshot.histories.offsets))
    if query:
        found = matching(users, query, ["user_id", "group"]).top_k(limit, by=["events", "user_id"])
        return found.sort("events", "user_id", descending=True).to_dicts()
    some = users.gather_every(max(len(users) // 10_000, 1)).filter(pl.col("events") > 0).sort("events", "user_id")
    return some[np.unique(len(some) * np.arange(1, limit + 1) // (limit + 1))].to_dicts() if len(some) else []


def latest_items(model: FittedModel, user_id: str, limit: int) -> list[str]:
    """Of the user's events in the fitted log, the latest first."""
    row, histories = model.catalogue.user_rows(pl.Series([user_id]))[0], model.snapshot.histories
    own = histories.item[histories.offsets[row] : histories.offsets[row + 1]] if row >= 0 else histories.item[:0]
    return model.catalogue.items["item_id"].gather(list(dict.fromkeys(own[::-1].tolist()))[:limit]).to_list()


def best_selling_values(model: FittedModel, column: str) -> list[str]:
    """Some hundreds of an item column's values, sorted, for a field to suggest."""
    items = model.catalogue.table.rows
    buyers = model.snapshot.item_buyers[model.catalogue.items_of(np.arange(len(items)))]
    sales = pl.DataFrame({"value": items[column].cast(pl.String), "buyers": buyers}).drop_nulls().group_by("value")
    return sales.sum().top_k(_SUGGESTIONS, by="buyers")["value"].sort().to_list()
