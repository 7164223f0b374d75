"""The columns that every event has in the ledger, whatever its source."""

import polars as pl

from purerec.data.events.kinds import Kind
from purerec.data.exports import says
from purerec.data.items.table import ItemTable

SOURCES = pl.Enum(["export", "event", "feedback"])
EVENTS = pl.Schema(
    {
        "user_id": pl.String(),  # the account
        "sent_as": pl.String(),  # the id under which the service, or else the export, has it
        "item_id": pl.String(),
        "product_id": pl.String(),
        "kind": pl.UInt8(),
        "time": pl.Int64(),  # in microseconds. An export's may be local, a bare date, or null
        "service_time": pl.Int64(),  # in UTC, if the service has the event
        "quantity": pl.Float64(),
        "revenue": pl.Float64(),  # of the whole row
        "cost": pl.Float64(),
        "list_price": pl.Float64(),  # of one unit, in the catalogue when the service got the event
        "order_id": pl.String(),
        "order": pl.Int32(),  # the export's codes
        "session": pl.Int32(),
        "slate_id": pl.String(),  # that feedback named
        "source": SOURCES,
        "row": pl.Int64(),  # different for each event
    }
)
IS_PURCHASE, IS_RETURN = pl.col("kind") == Kind.PURCHASE.value, pl.col("kind") == Kind.RETURN.value


def as_events(rows: pl.DataFrame, source: str, first_row: int = 0) -> pl.DataFrame:
    """Give `rows` the columns of `EVENTS`, null where it lacks them."""
    rows = rows.with_columns(source=pl.lit(source), row=pl.int_range(pl.len()) + first_row)
    columns = {name: pl.col(name) if name in rows.columns else pl.lit(None) for name in EVENTS}
    return rows.select(**columns).cast(EVENTS)


def order_keys(order_ids: pl.Series) -> pl.Series:
    """Normalise order ids, so that "#1001", "1001" and "1001.0" agree. Placeholders such as 0 become null."""
    keys = order_ids.str.strip_chars().str.strip_prefix("#").str.strip_suffix(".0").str.to_lowercase()
    suspects = keys.filter(~keys.str.contains("[1-9]")).unique()
    placeholders = suspects.filter(says(suspects, "placeholders.missing") | suspects.str.contains("^[-0]*$"))
    return keys.set(keys.is_in(placeholders.implode()).fill_null(False), None).alias("order_id")


class Products:
    """Maps items to products, by the catalogue or else by what the service recorded with an event."""

    def __init__(self, items: ItemTable, *recorded: pl.DataFrame) -> None:
        self._items = items
        known = [rows.select("item_id", "product_id").drop_nulls() for rows in recorded]
        self._recorded = pl.concat([EVENTS.to_frame().select("item_id", "product_id"), *known])

    def added_to(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`rows` with a `product_id`, and each `item_id` in the catalogue's spelling."""
        given = rows["item_id"].unique().drop_nulls()
        own = self._items.own_ids(given)
        found_at = pl.Series(self._items.index.rows(own)).replace(-1, None)
        listed = self._items.rows.select(pl.col("family", "item_id").gather(found_at))
        names = pl.DataFrame(
            {"item_id": given, "own": own, "product_id": listed["family"].fill_null(listed["item_id"])}
        )
        names = names.join(self._recorded.unique("item_id", keep="last"), on="item_id", how="left", suffix="_then")
        names = names.select("item_id", "own", product_id=pl.coalesce("product_id", "product_id_then", "own"))
        found = rows.select("item_id").join(names, on="item_id", how="left", maintain_order="left")
        return rows.with_columns(item_id=found["own"], product_id=found["product_id"])
