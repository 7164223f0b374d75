"""What was shown, clicked and bought lately. It all comes from the store, so every replica has the same figures."""

import math
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import polars as pl

from purerec.data import Kind
from purerec.data.ledger import CREDIT_DAYS, SHOWN_DAYS, LedgerScope, read_ledger
from purerec.data.store import DAY, HOUR, Store, StoreError, now
from purerec.serve.console.background import Background
from purerec.serve.console.mirror import Mirror
from purerec.serve.log_copy import backlog

COUNTS = ("shown", "empty", "click", "cart", "purchase", "revenue")

_ROWS = pl.Schema(
    {"start": pl.Int64(), "placement": pl.String(), "item_id": pl.String()} | dict.fromkeys(COUNTS, pl.Float64())
)
_DAYS_BY_HOUR = 3  # today included


class Period(NamedTuple):
    """So many steps, the last of which is under way. Times are in microseconds, and days are those of UTC."""

    name: str
    step: int
    steps: int

    def starts(self, back: int = 0) -> range:
        """Of this period's steps, or of those of the period so many `back`."""
        end = (now() // self.step + 1 - back * self.steps) * self.step
        return range(end - self.steps * self.step, end, self.step)

    def of(self, rows: pl.DataFrame, back: int = 0) -> pl.DataFrame:
        """The rows whose `start` lies in the period, with that of their step in its place."""
        starts, start = self.starts(back), pl.col("start")
        return rows.filter(start >= starts.start, start < starts.stop).with_columns(start // self.step * self.step)


PERIODS = {"7d": Period("7 days", DAY, 7), "24h": Period("24 hours", HOUR, 24), "30d": Period("30 days", DAY, 30)}


class Totals(NamedTuple):
    """`COUNTS` by the `start` of each recent hour or earlier day. Purchases and revenue are those credited to slates.

    traffic: by placement. `shown` counts slates with items, and `empty` those that should have had some.
    items: by placement and item.
    sales: the `purchase` and `revenue` of the whole shop, as far as the service or the last fit knew them.
    earliest: the hour of the first slate.
    pending: what to tell the reader while the figures are incomplete or being counted again.
    """

    traffic: pl.DataFrame = _ROWS.to_frame().drop("item_id")
    items: pl.DataFrame = _ROWS.to_frame()
    sales: pl.DataFrame = _ROWS.to_frame()
    earliest: float = math.inf
    unmatched_feedback: int = 0
    reported_orders: int = 0  # by browsers
    confirmed_orders: int = 0  # of those, by the shop
    pending: str | None = None


class Figures:
    """They are counted when a page asks, so a console that nobody looks at does no work."""

    def __init__(self, mirror: Mirror, log: Path) -> None:
        self._mirror, self._log, self._background = mirror, log, Background()
        self._slates: dict[tuple[int, int, int], pl.DataFrame] = {}  # by a span's start, stop and number of slates

    def totals(self) -> Totals:
        try:
            totals = self._background.result(None, self.count, monotonic()) or Totals()
        except StoreError:
            return Totals(pending="The figures are in the store, which cannot be reached.")
        if self._background.is_working(None) and not totals.pending:
            return totals._replace(pending="Bringing the figures up to date…")
        return totals

    def backlog(self) -> str | None:
        """After an upgrade, the service takes a while to copy the earlier log to the store."""
        if unread := backlog(self._log, self._mirror.store):
            return f"Reading the log: {math.ceil(unread / 2**20):,} MB to go. Until then the figures are too low."
        return None

    def count(self) -> Totals:
        """Slates are read again only for the hours or days in which their number has changed."""
        store, tomorrow, pending = self._mirror.store, (now() // DAY + 1) * DAY, self.backlog()
        since, hourly = tomorrow - SHOWN_DAYS * DAY, tomorrow - _DAYS_BY_HOUR * DAY
        counts = store.slate_counts(since)
        spans: dict[tuple[int, int], int] = {}
        for hour, count in counts.items():
            span = (hour, hour + HOUR) if hour >= hourly else (hour // DAY * DAY, hour // DAY * DAY + DAY)
            spans[span] = spans.get(span, 0) + count
        keys = [(*span, count) for span, count in spans.items()]
        self._slates = {key: self._slates[key] if key in self._slates else _shown(store, *key[:2]) for key in keys}

        scope = LedgerScope(Kind.PURCHASE, since - CREDIT_DAYS * DAY)
        if self._mirror.is_loading:
            pending = "Loading the model, which has the sales of the last export."
        model = self._mirror.model
        items, orders = (model.catalogue.table, model.recent_orders) if model else (None, None)
        ledger = read_ledger([store], items=items, orders=orders, scope=scope)
        time = pl.col("time")
        start = pl.when(time >= hourly).then(time // HOUR * HOUR).otherwise(time // DAY * DAY)
        sales = ledger.sales().with_columns(time=pl.coalesce("service_time", time))
        sales = sales.select("placement", "revenue", item_id="shown_item", start=start, purchase=1)
        events = {name: pl.col("event") == name for name in ("click", "cart")}
        clicks = ledger.feedback.filter("shown").select("placement", item_id="shown_item", start=start, **events)
        responses = _summed([clicks.drop_nulls("placement"), sales.drop_nulls("placement")])
        rows = pl.concat([responses, *self._slates.values()])
        by_slate = pl.concat([responses, rows.filter(pl.col("item_id").is_null())])
        return Totals(
            traffic=by_slate.drop("item_id").group_by("start", "placement").sum(),
            items=rows.drop_nulls("item_id"),
            sales=_summed([sales.drop("placement", "item_id")]),
            earliest=min(counts, default=math.inf),
            unmatched_feedback=len(ledger.feedback.filter(~pl.col("shown"))),
            reported_orders=len(ledger.reports),
            confirmed_orders=int(ledger.reports["confirmed"].sum()),
            pending=pending,
        )


def placement_titles(mirror: Mirror, totals: Totals) -> dict[str, str]:
    """Of each block or placement that has had slates, the busiest first."""
    slates = (
        totals.traffic.group_by("placement").agg(pl.sum("shown")).sort("shown", "placement", descending=[True, False])
    )
    return {name: mirror.title_of(name) for name in slates["placement"]}


def _shown(store: Store, start: int, stop: int) -> pl.DataFrame:
    """A row for each placement and item, and one with no item for the placement's slates."""
    parts, has_items = list[pl.DataFrame](), pl.col("items").list.len() > 0
    for hour in range(start, stop, HOUR):
        slates = store.slates_between(hour, hour + HOUR).with_columns(start=start)
        items = slates.select("start", "placement", item_id="items", shown=1).explode("item_id", empty_as_null=False)
        whole = slates.select("start", "placement", shown=has_items, empty=~has_items & ~pl.col("holdout"))
        parts = [_summed([*parts, items, whole])]
    return parts[0]


def _summed(parts: list[pl.DataFrame]) -> pl.DataFrame:
    typed = (part.cast({name: _ROWS[name] for name in part.columns}) for part in parts)
    return pl.concat([_ROWS.to_frame(), *typed], how="diagonal").group_by("start", "placement", "item_id").sum()
