"""The single record of who did what, which every analysis reads. docs/serving.md states its rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from purerec.data.dataset import Dataset
from purerec.data.events.kinds import Kind
from purerec.data.events.returns import net_events
from purerec.data.items.changes import with_item_changes, with_unlisted_items
from purerec.data.items.listings import ITEM_COLUMNS
from purerec.data.items.table import ItemTable
from purerec.data.ledger.events import EVENTS, IS_PURCHASE, IS_RETURN, Products, order_keys
from purerec.data.ledger.export import Exported, RecentOrders, reconcile
from purerec.data.ledger.feedback import feedback_lines, with_shown_items
from purerec.data.ledger.people import BROWSER_VISITOR, People
from purerec.data.ledger.reports import reported_lines, with_reporters, without_late_browser_events
from purerec.data.ledger.sales import credit, with_tied_returns
from purerec.data.ledger.service import service_events
from purerec.data.logs import SlateLog
from purerec.data.store import EVENT_SCHEMA, SECOND, Store, StorePosition

_SLATE_DELAY = 60 * SECOND  # A page's view is stored just before its slates are drawn.


class LedgerScope(NamedTuple):
    """What to read of the stores: events from `min_kind` up, `since` a time, of the accounts that `keep` flags."""

    min_kind: Kind = Kind.IMPRESSION
    since: int = 0
    keep: Callable[[pl.Series], pl.Series] | None = None
    clicks: bool = True  # on slates
    until: Sequence[StorePosition] = ()  # for each store. By default, all that it has

    def of(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows if self.keep is None else rows.filter(self.keep(rows["user_id"]))


@dataclass(frozen=True)
class Ledger:
    """
    export, exported: the shop's files as they were read, if any, and their events in the ledger's form.
    events: those of the export, the store and the feedback, once each, as `EVENTS` describes them.
    feedback: its lines, once each. Where the slate is known they have its `user_id`, `placement`, `experiment` and
        `unit_id`, and `shown` says whether it held the product, as `shown_item`.
    items: the catalogue, with the service's changes and a row for every item in `events`.
    last_purchase_sent: the time of the latest purchase that the shop sent as an event.
    repeated: how many of the service's events the export had too.
    reports: the orders that browsers reported, which are not among `events`. See `with_reporters`.
    """

    people: People
    export: Dataset | None
    exported: Exported
    events: pl.DataFrame
    feedback: pl.DataFrame
    items: ItemTable
    changed_items: list[str]
    last_purchase_sent: int | None
    repeated: int
    reports: pl.DataFrame

    def receives_purchases(self, since: int) -> bool:
        """Whether the shop sends the service purchases that a holdout could have too."""
        return self.last_purchase_sent is not None and self.last_purchase_sent >= since

    def outcomes(self, since: int) -> pl.DataFrame:
        """The events that can be set against a holdout's, for slates from that time on.

        Only an item that was shown can have feedback, so that alone would pass for lift. But where the shop sends its
        other purchases as events, those that it sends as feedback complete them.
        """
        completes = (IS_PURCHASE | IS_RETURN) & self.receives_purchases(since)
        return self.events.filter((pl.col("source") != "feedback") | completes)

    def netted(self, events: pl.DataFrame) -> pl.DataFrame:
        """
        Subtract returns from some of `events`. A missing quantity is 1, and a missing price or cost the catalogue's.
        """
        listed = self.items.rows.select("item_id", listed_price="price", listed_cost="cost")
        quantity = pl.col("quantity").fill_null(1)
        priced = events.join(listed, on="item_id", how="left", maintain_order="left").with_columns(
            quantity,
            revenue=pl.coalesce("revenue", pl.coalesce("list_price", "listed_price") * quantity),
            cost=pl.coalesce("cost", pl.col("listed_cost") * quantity),
        )
        return net_events(priced.drop("row")).with_columns(row=pl.int_range(pl.len())).select(events.columns)

    def sales(self) -> pl.DataFrame:
        """The purchases, netted, each with the slate that it is credited to: see `credit`.

        Credit says which sales followed a slate. It does not say that the slate caused them.
        """
        purchases = self.netted(self.events.filter(IS_PURCHASE | IS_RETURN)).filter(IS_PURCHASE)
        return credit(purchases, self.feedback, self.exported.slack)


def read_ledger(
    stores: Sequence[Store],
    export: Dataset | None = None,
    log: SlateLog | None = None,
    *,
    items: ItemTable | None = None,
    orders: RecentOrders | None = None,
    scope: LedgerScope | None = None,
) -> Ledger:
    """Join what the service collected to the shop's export.

    log: its feedback counts too, and where the export lists impressions, so do the items that got none.
    items, orders: a model's catalogue and what it kept of its export, where the export itself is not at hand.
    """
    scope, real_users = scope or LedgerScope(), export.users["user_id"] if export else None
    people = People.of(stores, real_users)
    reported = reported_lines(scope.of(chunk) for store in stores for chunk in store.reported_purchases(scope.since))
    stored = without_late_browser_events(_stored_events(stores, people, scope, reported["order_id"]), export)
    chunks = (chunk for store in stores for chunk in store.feedback_chunks(scope.since, not scope.clicks))
    lines = feedback_lines(map(scope.of, chunks), log, people)
    if export and log and (export.events["kind"] == Kind.IMPRESSION).any() and scope.min_kind == Kind.IMPRESSION:
        stored = pl.concat([stored, _unclicked_impressions(log, people, stored)], how="diagonal_relaxed")

    table, changed = export.item_table if export else items or ItemTable(ITEM_COLUMNS.to_frame()), list[str]()
    for changes in (store.changes().items for store in stores if export):
        table, changed = with_item_changes(table, changes), [*changed, *changes]
    products = Products(table, stored, lines, reported)
    lines = with_shown_items(lines, products)
    live = service_events(products.added_to(stored), lines, real_users)
    exported = Exported(EVENTS.to_frame(), EVENTS.to_frame(), zoned=True)
    if export:
        exported = Exported.of(export, products, with_orders=bool(stores) or not live.is_empty())
    elif orders:
        exported = Exported.of_recent(orders, products)
    exported = exported.by_account(people, len(stored) + len(lines))
    from_export, new = reconcile(live, exported)
    events, reports = with_reporters(pl.concat([from_export, new]), reported, products, exported.slack)
    return Ledger(
        people=people,
        export=export,
        exported=exported,
        events=with_tied_returns(events),
        feedback=lines,
        items=with_unlisted_items(table, new["item_id"]),
        changed_items=changed,
        last_purchase_sent=live.filter(IS_PURCHASE, source="event").select(pl.max("time")).item(),
        repeated=len(live) - len(new),
        reports=reports,
    )


def _stored_events(stores: Sequence[Store], people: People, scope: LedgerScope, reported: pl.Series) -> pl.DataFrame:
    """Read the stores' events in scope, and those of any order that a browser `reported`, whoever its buyer is."""

    def kept(rows: pl.DataFrame) -> pl.DataFrame:
        if scope.keep is None:
            return rows
        return rows.filter(scope.keep(rows["user_id"]) | order_keys(rows["order_id"]).is_in(reported.implode()))

    lasts = [position.event for position in scope.until] or [store.last_event() for store in stores]
    chunks = [
        kept(chunk)
        for store, last in zip(stores, lasts, strict=True)
        for chunk in store.event_chunks(0, last, scope.min_kind, scope.since)
    ]
    events = pl.concat([EVENT_SCHEMA.to_frame(), *chunks], rechunk=True)
    if len(stores) > 1:  # One store knows nothing of another's merges and erasures.
        events = events.with_columns(people.accounts(events["user_id"], events["time"])).drop_nulls("user_id")
    return events


def _unclicked_impressions(log: SlateLog, people: People, stored: pl.DataFrame) -> pl.DataFrame:
    """List the logged impressions that got no click, which a click model needs as negatives.

    Fits read only some browsers' clicks, so a browser's impressions count only for as long as its `stored` events do.
    """
    if log.feedback is None:
        return EVENT_SCHEMA.to_frame()
    shown = log.rows.drop_nulls("item_id").join(log.feedback, on=["slate_id", "item_id"], how="anti")
    shown = shown.select("item_id", pl.col("time").dt.epoch("us"), sent_as="user_id", is_feedback=False)
    last_events = stored.group_by("sent_as").agg(last_event=pl.max("time"))
    is_browser = pl.col("sent_as").str.starts_with(BROWSER_VISITOR)
    shown = shown.join(last_events, on="sent_as", how="left", maintain_order="left")
    shown = shown.filter(~is_browser | (pl.col("time") <= pl.col("last_event") + _SLATE_DELAY)).drop("last_event")
    kind = pl.lit(Kind.IMPRESSION.value, pl.UInt8)
    return shown.with_columns(people.accounts(shown["sent_as"], shown["time"]), kind=kind).drop_nulls("user_id")
