"""The ledger's events as a `Dataset`, for a fit."""

from dataclasses import replace

import polars as pl

from purerec.data.dataset import Dataset, in_canonical_order
from purerec.data.entities import Origins
from purerec.data.events.rows import VISITS, with_visit_codes
from purerec.data.ledger.ledger import Ledger
from purerec.data.ledger.people import is_nobody
from purerec.data.parse.times import TIME


def as_dataset(ledger: Ledger, events: pl.DataFrame) -> Dataset:
    """`events` are the ledger's, or some of them. An id that was ever erased is left out, with its later events too.

    The users and items are the same whichever events are given.
    """
    export = ledger.export
    assert export is not None
    users, items = _users(ledger, export), ledger.items.rows
    rows = events.select("user_id", "item_id", *_columns(ledger.events, export))
    item = items["item_id"].search_sorted(rows["item_id"]).cast(pl.Int32)
    rows = rows.with_columns(item_id=item).rename({"item_id": "item"})
    own = rows.join(users.select("user_id", user=pl.int_range(pl.len(), dtype=pl.Int32)), on="user_id")
    guests = rows.filter(is_nobody()).with_columns(user=pl.col("user_id").rank("dense").cast(pl.Int32) - 1)
    own, guests = (
        in_canonical_order(with_visit_codes(part.select("user", *rows.columns[1:]))) for part in (own, guests)
    )
    origins = {}
    for role, table, before, added in (
        ("user", users, export.users, []),
        ("item", items, export.items, ledger.changed_items),
    ):
        ids = table[f"{role}_id"]
        listed = before[ids.name].filter((export.origins.get(role) or Origins.listing(before)).listed)
        origins[role] = Origins(ids.is_in(listed.implode()) | ids.is_in(added))
    return replace(export, events=own, guests=guests, users=users, items=items, origins=origins)


def _users(ledger: Ledger, export: Dataset) -> pl.DataFrame:
    """An account that the export lacks takes the attributes of a visitor who was merged into it."""
    people, user_id = ledger.people, pl.col("user_id")
    listed = export.users.filter(~user_id.is_in(list(people.erased_among(export.users["user_id"]))))
    merged = user_id.is_in(list(people.first_accounts))
    heirs = listed.filter(merged).with_columns(user_id.replace(people.first_accounts))
    reporters = ledger.reports.filter("confirmed").select(user_id="reporter")
    active = pl.concat([ledger.events.select(user_id.unique()), reporters]).filter(~is_nobody())
    users = pl.concat([listed.filter(~merged), heirs, active], how="diagonal").unique("user_id", keep="first")
    if export.unsampled:  # An account outside the sample has only some of its events here, through a merged visitor.
        users = users.filter(export.unsampled.sample.holds(users["user_id"]))
    return users.filter(~user_id.is_in(list(people.erased_among(users["user_id"])))).sort("user_id")


def _columns(events: pl.DataFrame, export: Dataset) -> list[pl.Expr]:
    """Times and orders are kept only where the export has them too, since a log has those for all rows or none."""
    is_exported = pl.col("source") == "export"
    named = pl.when(~is_exported).then("order_id").rank("dense").cast(pl.Int32)
    columns = {
        "time": pl.col("time").cast(TIME),
        "quantity": pl.col("quantity").fill_null(1).cast(pl.Float32),
        "revenue": pl.col("revenue"),
        "cost": pl.col("cost"),
        "order": pl.coalesce("order", -named),
        "session": pl.col("session"),
    }
    has_rows = len(export.events) + len(export.guests) > 0
    given = events.select(pl.col(*columns.keys(), "order_id").is_not_null().any()).row(0, named=True)
    given["order"] |= given["order_id"]
    kept = [
        name
        for name in columns
        if name in export.events.columns or (given[name] and not (has_rows and name in ("time", *VISITS)))
    ]
    return [pl.col("kind"), *(columns[name].alias(name) for name in kept)]
