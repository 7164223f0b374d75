"""One id under its several spellings: in another letter case, with other leading zeros, or as the item's name."""

import re
from unicodedata import normalize

import polars as pl

_FLOATED = re.compile(r"^(\d+)\.0$")
NO_ALIASES = pl.DataFrame(schema={"alias": pl.String, "item_id": pl.String})


def folded_id(text: str) -> str:
    """What all spellings of an id have in common."""
    return _FLOATED.sub(r"\1", normalize("NFC", text)).lower().lstrip("0") or "0"


def folded_ids(ids: pl.Series) -> pl.Series:
    """`folded_id` for a column."""
    return ids.str.replace(_FLOATED.pattern, "$1").str.to_lowercase().str.strip_chars_start("0").replace("", "0")


def find_aliases(listed: pl.DataFrame, key: str, logged: pl.Series) -> pl.DataFrame:
    """
    Join the log's ids that a table lacks to the table's own. A spelling that fits several of them joins none.

    listed: the table, with its ids under `key`. Its `family` and `name` count too, if it has them.

    Returns each `alias` of the log, and under `key` the id of the row or the family that it stands for.
    """
    ids = listed[key]
    families = listed.get_column("family", default=ids.clear()).drop_nulls().unique().alias(key)
    unmatched = logged.filter(~logged.is_in(pl.concat([ids, families]).implode())).unique().sort()
    if unmatched.is_empty():
        return NO_ALIASES.rename({"item_id": key})
    own = [(ids, ids), *([(listed["name"], ids)] if "name" in listed.columns else [])]
    rows = pl.concat(pl.DataFrame({"folded": folded_ids(text), key: meant}) for text, meant in own).unique()
    # A row comes before a family, which is often named after its only row.
    by_family = pl.DataFrame({"folded": folded_ids(families), key: families}).join(rows, on="folded", how="anti")
    known = pl.concat([rows, by_family]).unique("folded", keep="none")
    pairs = pl.DataFrame({"alias": unmatched, "folded": folded_ids(unmatched)})
    return pairs.join(known, on="folded", maintain_order="left").drop("folded")
