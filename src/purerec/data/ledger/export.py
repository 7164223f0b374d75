"""Reconciling the service's events with the shop's export. Where both have an order, the export wins."""

from collections.abc import Collection
from typing import NamedTuple

import polars as pl

from purerec.data.dataset import Dataset
from purerec.data.events.kinds import Kind
from purerec.data.ledger.events import EVENTS, IS_PURCHASE, IS_RETURN, Products, as_events, order_keys
from purerec.data.ledger.matching import (
    ANY_TIME,
    CLOSE_WINDOWS,
    EVENT_KEY,
    MAX_ZONE_OFFSET,
    Window,
    pair_by_time,
    pair_duplicates,
    without_rows,
    zone_windows,
)
from purerec.data.ledger.people import NOBODY, People, is_nobody
from purerec.data.logs import erased_among
from purerec.data.store import DAY

GUEST = f"{NOBODY}in the export "
# An export may date a return by its order, while the service receives it when the parcel is back.
_RETURN_DELAY: Window = (-DAY - MAX_ZONE_OFFSET, 120 * DAY)
_GUEST_CODES = 2**30  # Guests' orders are numbered from 0 like the others, and must stay apart from them.
_MAX_RECENT_LINES = 1_000_000  # Each process that loads the model holds them, at about 100 bytes a line.
_ORDER = ["order_id", "user_id"]
_PAIR = pl.struct("user_id", "product_id").hash()


class RecentOrders(NamedTuple):
    """The export's purchases, returns and cancellations from a time on. A model keeps them for the console."""

    lines: pl.DataFrame
    since: int
    zoned: bool

    def without_users(self, digests: Collection[str]) -> "RecentOrders":
        erased = erased_among(self.lines["user_id"].unique(), digests)
        return self._replace(lines=self.lines.filter(~pl.col("user_id").is_in(erased))) if erased else self


class Exported(NamedTuple):
    """
    events: those that stand.
    undone: the lines that were cancelled, and a return for each line of an order of which some money was paid back.
    zoned: whether the times named their zone.
    """

    events: pl.DataFrame
    undone: pl.DataFrame
    zoned: bool

    @classmethod
    def of(cls, export: Dataset, products: Products, with_orders: bool) -> "Exported":
        """Convert an export. Order ids are parsed only `with_orders`, since only matching the service's events needs
        them.
        """
        guests = export.guests.with_columns(
            pl.col("^(order|session)$") + _GUEST_CODES, user_id=GUEST + pl.col("user").cast(pl.String)
        )
        events = export.events.with_columns(export.users["user_id"].gather(export.events["user"]))
        events = pl.concat([events, guests], how="diagonal_relaxed")
        events = events.hstack(
            products.added_to(export.items.select("item_id")).select(pl.all().gather(events["item"]))
        )
        events = events.with_columns(pl.col("^time$").dt.epoch("us"), sent_as="user_id")
        events = as_events(events, "export")
        if not with_orders:
            return cls(events, events.clear(), export.zoned_times)
        lines = products.added_to(export.order_lines.frame())
        lines = lines.with_columns(order_keys(lines["order_id"]), sent_as=pl.col("user_id").fill_null(GUEST))
        events = _with_order_ids(events, lines)
        refunded = lines.filter("refunded", IS_PURCHASE).with_columns(kind=pl.lit(Kind.RETURN.value, pl.UInt8))
        undone = pl.concat([lines.filter("cancelled"), refunded]).with_columns(user_id="sent_as")
        return cls(events, as_events(undone, "export"), export.zoned_times)

    @classmethod
    def of_recent(cls, orders: RecentOrders, products: Products) -> "Exported":
        lines = products.added_to(orders.lines).with_columns(sent_as="user_id")
        events, undone = (as_events(lines.filter(undone=flag), "export") for flag in (False, True))
        return cls(events, undone, orders.zoned)

    def recent(self, since: int) -> RecentOrders | None:
        lines = pl.concat([self.events.with_columns(undone=False), self.undone.with_columns(undone=True)])
        lines = lines.filter(IS_PURCHASE | IS_RETURN, pl.col("time") >= since)
        if len(lines) > _MAX_RECENT_LINES:
            since = lines["time"].sort()[-_MAX_RECENT_LINES] + 1
            lines = lines.filter(pl.col("time") >= since)
        lines = lines.select("item_id", "kind", "time", "quantity", "revenue", "order_id", "undone", user_id="sent_as")
        return RecentOrders(lines, since, self.zoned) if len(lines) else None

    @property
    def has_dates(self) -> bool:
        times = self.events["time"].drop_nulls()
        return len(times) > 0 and bool((times % DAY == 0).all())

    @property
    def slack(self) -> int:
        """How much later than its recorded time an event may have happened, given bare dates or an unknown zone."""
        return (DAY - 1) * self.has_dates + MAX_ZONE_OFFSET * (not self.zoned)

    def by_account(self, people: People, first_row: int) -> "Exported":
        """Assign the rows to accounts, drop those of erased people, and number the rest from `first_row`."""
        parts = []
        for rows in (self.events, self.undone):
            accounts = people.accounts(rows["sent_as"], rows["time"], MAX_ZONE_OFFSET * (not self.zoned))
            parts.append(rows.with_columns(accounts, row=pl.int_range(pl.len()) + first_row).drop_nulls("user_id"))
            first_row += len(rows)
        return Exported(parts[0], parts[1], self.zoned)


def _with_order_ids(events: pl.DataFrame, lines: pl.DataFrame) -> pl.DataFrame:
    """Give each event the id of its order line, matched by a hash. Identical lines take their ids in order."""
    buyer = pl.when(is_nobody("sent_as")).then(pl.lit(GUEST)).otherwise("sent_as")
    key = pl.struct(buyer, "item_id", "kind", "time", pl.col("quantity").cast(pl.Float32)).hash()

    def distinct_keys(rows: pl.DataFrame, kept: pl.Expr, order: str, *sort_first: pl.Expr) -> pl.DataFrame:
        keys = rows.select(order, key=key, place=pl.int_range(pl.len(), dtype=pl.UInt32), kept=kept).filter("kept")
        is_repeated, number = keys["key"].is_duplicated(), pl.int_range(pl.len(), dtype=pl.UInt64)
        turn = number - pl.when(pl.col("key").diff().ne_missing(0)).then(number).forward_fill()
        repeated = keys.filter(is_repeated).sort("key", *sort_first, order).with_columns(key=pl.col("key") + turn)
        return pl.concat([keys.filter(~is_repeated), repeated]).select("place", "key")

    # The export's codes ascend with the ids, shorter ones first.
    coded = distinct_keys(events, (IS_PURCHASE | IS_RETURN) & pl.col("order").is_not_null(), "order")
    named = distinct_keys(lines, ~pl.col("cancelled"), "order_id", pl.col("order_id").str.len_bytes())
    found = coded.join(named, on="key").sort("place")
    places = found["place"].clear(len(events)).scatter(found["place"], found["place_right"])
    return events.with_columns(lines["order_id"].gather(places))


def reconcile(live: pl.DataFrame, exported: Exported) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The export's events, with what the service knew of them, and those of the service that the export lacks."""
    if live.is_empty() or (exported.events.is_empty() and exported.undone.is_empty()):
        return exported.events, live
    orders = _shared_orders(live, pl.concat([exported.events, exported.undone]))
    live = live.join(orders, on=_ORDER, how="left", maintain_order="left")
    live = live.with_columns(user_id=pl.coalesce("buyer", "user_id"), is_shared=pl.col("buyer").is_not_null())
    # Most of an export has nothing to do with the service's events, and stays out of the joins.
    is_near = pl.col("order_id").is_in(orders["order_id"].implode()).fill_null(False) | _PAIR.is_in(
        live.select(_PAIR).to_series().implode()
    )
    near, apart = exported.events.filter(is_near), exported.events.filter(~is_near)
    in_export, undone = (_with_buyers(rows, orders) for rows in (near, exported.undone))

    # An order that both have is the export's, whole.
    bought = live.filter("is_shared", IS_PURCHASE)
    by_id = pair_duplicates(bought, in_export, ["order_id", *EVENT_KEY], ANY_TIME)
    others = live.filter(~(pl.col("is_shared") & IS_PURCHASE), ~IS_RETURN)
    unclaimed, cancelled = (rows.filter(~pl.col("is_shared"), ~IS_RETURN) for rows in (in_export, undone))
    by_time = _pair_with_export(others, unclaimed, exported, len(orders) > 0)
    others = without_rows(others, by_time["row"])
    # A failed payment is often followed by one that works, so cancelled lines are tried last.
    voided = _pair_with_export(others, cancelled.filter(IS_PURCHASE), exported, len(orders) > 0)

    returns = _returns_not_exported(live.filter(IS_RETURN), bought, in_export, undone)
    credit_notes = in_export.filter(IS_RETURN, ~pl.col("is_shared"))
    voids = cancelled.filter(pl.col("row").is_in(voided["original"].implode()))
    refunds = undone.filter(IS_RETURN, ~pl.col("is_shared"))
    known = pl.concat([credit_notes, voids, refunds])
    windows = [*CLOSE_WINDOWS, _RETURN_DELAY] if not known["time"].has_nulls() else ANY_TIME
    repeated = pair_duplicates(returns, known, ["user_id", "product_id"], windows)

    new = pl.concat([without_rows(others, voided["row"]), without_rows(returns, repeated["row"])])
    return pl.concat([apart, _with_live_facts(in_export, live, pl.concat([by_id, by_time]))]), new.select(
        EVENTS.names()
    )


def _shared_orders(live: pl.DataFrame, in_export: pl.DataFrame) -> pl.DataFrame:
    """The service's orders that the export has, each with its `buyer` there, and when and as whom it was `placed`.

    Some shops number each customer's orders from 1, and the site may have other numbers than the export. So the buyer
    must agree too, or else a product in an order whose id only one buyer has.
    """
    trades = live.filter(IS_PURCHASE | IS_RETURN).drop_nulls("order_id")
    in_export = in_export.join(trades, on="order_id", how="semi").select(
        "order_id", "product_id", exported_as="user_id"
    )
    in_export = in_export.with_columns(
        customers=pl.col("exported_as").filter(~is_nobody("exported_as")).n_unique().over("order_id")
    )
    by_buyer = trades.select(*_ORDER, exported_as="user_id").join(in_export, on=["order_id", "exported_as"], how="semi")
    by_product = trades.join(in_export.filter(pl.col("customers") <= 1), on=["order_id", "product_id"])
    by_product = by_product.select(by_buyer.columns).join(by_buyer, on="order_id", how="anti")
    orders = pl.concat([by_buyer, by_product]).unique(_ORDER, keep="first", maintain_order=True)
    placed = trades.filter(IS_PURCHASE).sort("time").unique(_ORDER, keep="first")
    orders = orders.join(placed.select(*_ORDER, placed="time", placed_as="sent_as"), on=_ORDER, how="left")
    return orders.with_columns(buyer=pl.when(is_nobody("exported_as")).then("user_id").otherwise("exported_as"))


def _with_buyers(in_export: pl.DataFrame, orders: pl.DataFrame) -> pl.DataFrame:
    """A guest's order goes to the visitor who placed it. Each line of such an order `is_shared`."""
    rows = in_export.select("row", *_ORDER, "time").join(orders.drop("user_id"), on="order_id")
    rows = rows.filter((pl.col("user_id") == pl.col("exported_as")) | (is_nobody() & is_nobody("exported_as")))
    facts = rows.select("row", user_id="buyer", sent_as="placed_as", service_time="placed", is_shared=True)
    return in_export.with_columns(is_shared=False).update(facts.unique("row"), on="row")


def _pair_with_export(
    live: pl.DataFrame, in_export: pl.DataFrame, exported: Exported, ids_differ: bool
) -> pl.DataFrame:
    in_export = in_export.join(live, on=EVENT_KEY, how="semi")
    if in_export["time"].has_nulls():
        windows = ANY_TIME
    elif exported.has_dates:
        live = live.filter(pl.col("time") < exported.events.select(pl.max("time")).item() + DAY)
        windows = [(0, DAY), (-MAX_ZONE_OFFSET, DAY + MAX_ZONE_OFFSET)]
    else:
        windows = CLOSE_WINDOWS if exported.zoned else CLOSE_WINDOWS + zone_windows(live, in_export)
    return pair_by_time(live, in_export, windows, ids_differ)


def _returns_not_exported(
    returns: pl.DataFrame, bought: pl.DataFrame, in_export: pl.DataFrame, undone: pl.DataFrame
) -> pl.DataFrame:
    """Drop the returns of lines that the export already has as cancelled, refunded or reduced."""
    line, units = [*_ORDER, "product_id"], pl.col("quantity").fill_null(1).sum()
    standing = in_export.filter(IS_PURCHASE).drop_nulls("quantity").join(returns, on=line, how="semi")
    sizes = bought.group_by(line).agg(ordered=units).join(standing.group_by(line).agg(left=units), on=line)
    settled = [undone, in_export.filter(IS_RETURN), sizes.filter(pl.col("left") < pl.col("ordered") - 1e-4)]
    return returns.join(pl.concat(rows.select(line) for rows in settled), on=line, how="anti", maintain_order="left")


def _with_live_facts(in_export: pl.DataFrame, live: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    """Add what the service knew to the export's rows. Feedback adds only its slate, since a holdout sends none."""
    duplicates = pairs.join(live, on="row").drop("row").rename({"original": "row"})
    in_export = in_export.update(duplicates.select("row", "slate_id"), on="row")
    duplicates = duplicates.filter(source="event").join(
        in_export.select("row", exported_revenue="revenue", id="order_id"), on="row"
    )
    unpriced = pl.col("exported_revenue").is_null() & pl.col("revenue").is_not_null()
    amounts = (pl.when(unpriced).then(name) for name in ("quantity", "revenue"))
    facts = "row", "sent_as", "service_time", "list_price", pl.coalesce("id", "order_id").alias("order_id")
    return in_export.update(duplicates.select(*facts, *amounts), on="row").select(EVENTS.names())
