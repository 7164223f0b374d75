"""What happened after a slate: from the log's own clicks, the service's feedback, or the shop's later events."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, get_args
from zoneinfo import available_timezones

import polars as pl

from purerec.data import Choices, Dataset, Kind, SlateLog, Source, has_costs, has_prices, read_dataset
from purerec.data.ledger import Ledger, LedgerScope, by_unit, is_nobody, read_ledger
from purerec.data.logs import TIME, log_folders
from purerec.data.store import find_stores
from purerec.runtime.errors import InputError

Metric = Literal["clicks", "value", "margin"]
METRIC_NAMES = {"clicks": "events", "value": "revenue", "margin": "margin"}
_AMOUNTS = {
    "clicks": pl.repeat(1.0, pl.len()),
    "value": pl.col("revenue"),
    "margin": pl.col("revenue") - pl.col("cost"),
}


@dataclass(frozen=True)
class OutcomeEvents:
    """`events` has `user_id`, `item_id`, perhaps `time`, and an `amount` of the metric.

    Those of a ledger also have a `service_time`, which is in UTC where it is not null, and whether each is a `repeat`.
    """

    events: pl.DataFrame
    metric: Metric
    notes: tuple[str, ...] = ()
    zoned_times: bool = True

    @classmethod
    def of(cls, dataset: Dataset, metric: Metric | None, prefix: str = "") -> "OutcomeEvents":
        """As `in_ledger`, for an export alone."""
        return cls.in_ledger(read_ledger([], dataset), metric, prefix=prefix)

    @classmethod
    def in_ledger(
        cls, ledger: Ledger, metric: Metric | None, since: int = 0, units: pl.DataFrame | None = None, prefix: str = ""
    ) -> "OutcomeEvents":
        """Take the ledger's events, net of returns. The default metric is their value, if they have prices.

        since: the time of the first slate.
        units: an experiment's units, to which the events are then assigned.
        prefix: what comes before the events' roles in `--column`.
        """
        export = ledger.export
        if export and export.events.is_empty() and len(export.guests) and not ledger.receives_purchases(since):
            raise InputError(f"The events name no users. Say which column holds them with --column {prefix}user=NAME.")
        events = ledger.netted(ledger.outcomes(since).filter(~is_nobody()))
        bought = events.filter(kind=Kind.PURCHASE.value)
        has = {role: (bought[name] > 0).any() for role, name in (("price", "revenue"), ("cost", "cost"))}
        if export:
            has = {"price": has["price"] or has_prices(export), "cost": has["cost"] or has_costs(export)}
        metric = metric or ("value" if has["price"] and len(bought) else "clicks")
        if metric != "clicks" and not (has["price"] and (metric == "value" or has["cost"])):
            lacking = "cost" if has["price"] else "price"
            raise InputError(
                f"The events have no {lacking}s, which the {metric} metric needs. Name their column with "
                f"--column {prefix}{lacking}=NAME, or give an items table with --items."
            )
        events = events.filter(pl.col("kind") >= Kind.CLICK.value) if metric == "clicks" else bought
        amount, notes = events.select(amount=_AMOUNTS[metric])["amount"], list[str]()
        if export:
            # Guests' rows count as skipped, but the ledger has them.
            skipped, notes = export.account.rows_skipped - export.account.guests.events, [*export.account.warnings]
            notes += [f"{skipped:,} rows of the events were skipped: purerec inspect says why."] if skipped > 0 else []
        notes += [f"{amount.null_count():,} purchases of unknown {metric} count as 0."] if amount.has_nulls() else []
        events = events.with_columns(amount.fill_null(0.0), repeat=False)
        if units is not None:
            events = by_unit(events, units, ledger.people, ledger.exported.slack)
        times = {
            "time": pl.coalesce("service_time", "time").cast(TIME),
            "service_time": pl.col("service_time").cast(TIME),
        }
        is_timed = not export or "time" in export.events.columns
        named = events.select("user_id", "sent_as", "item_id", "amount", "repeat", **(times if is_timed else {}))
        return cls(named, metric, tuple(notes), ledger.exported.zoned)


def choices_for(prefix: str, columns: Choices | None) -> dict[str, str | int]:
    """The `--column` choices for one file, such as "target.item" for "target". With no prefix, those for the log."""
    split = {tuple(key.strip().lower().rpartition(".")[::2]): name for key, name in (columns or {}).items()}
    for file, role in split:
        if file not in ("", "target", "outcomes", "items"):
            raise InputError(f"--column {file}.{role}: a role's prefix is target., outcomes. or items.")
    return {role: name for (file, role), name in split.items() if file == prefix}


def checked_settings(
    metric: Metric | None, window: timedelta | float | None = None, time_zone: str | None = None
) -> timedelta | None:
    """Check the settings that the analyses share, and return the window as a duration."""
    if metric not in (None, *get_args(Metric)):
        raise InputError(f"metric must be one of {', '.join(get_args(Metric))}, not {metric!r}.")
    if time_zone is not None and time_zone not in {"UTC", *available_timezones()}:
        raise InputError(f"{time_zone!r} is not a time zone. Give a name such as UTC or America/Chicago.")
    days = window / timedelta(days=1) if isinstance(window, timedelta) else window
    if days is not None and not 0 < days < 36_500:
        raise InputError(f"window must be a number of days above 0, not {days}.")
    return None if days is None else timedelta(days=days)


def read_export(
    events: Source | Dataset | None, items: Source | None, columns: Choices | None, time_format: str | None
) -> Dataset:
    """Read the outcomes and the items. `columns` has the choices for every file, under their prefixes."""
    of_items = {f"items.{role}": name for role, name in choices_for("items", columns).items()}
    time_format = None if isinstance(events, Dataset) else time_format
    return read_dataset(
        events, items, columns={**choices_for("outcomes", columns), **of_items}, time_format=time_format
    )


def ledger_for(
    source: Source, log: SlateLog, export: Dataset | None, store: str | None, metric: Metric | None
) -> Ledger:
    """The ledger of the `log` that was read from `source`. An export with no events only gives the catalogue."""
    folder = next(iter(log_folders(source)), None)
    stores, served = find_stores(folder, store), log if folder else None
    if export is None or not len(export.events) + len(export.guests):
        # Views do not count by default, or a shop that sends no purchases would mistake a lift in views for one in
        # sales.
        scope = LedgerScope(Kind.CLICK if metric == "clicks" else Kind.PURCHASE)
        return read_ledger(stores, None, served, items=export.item_table if export else None, scope=scope)
    is_priced = has_prices(export) and (export.events["kind"] == Kind.PURCHASE).any()
    counts_views = metric == "clicks" or (metric is None and not is_priced)
    return read_ledger(stores, export, served, scope=LedgerScope(Kind.CLICK if counts_views else Kind.PURCHASE))


def has_outcomes(ledger: Ledger, since: int) -> bool:
    """Whether the ledger holds more than responses to the slates from that time on."""
    sent = pl.col("source") == "event", pl.col("time") >= since
    return len(ledger.exported.events) > 0 or len(ledger.events.filter(*sent)) > 0


def first_time(log: SlateLog, rows: pl.DataFrame) -> int:
    """Return the earliest time among some of the log's rows, in microseconds."""
    return rows.select(pl.col("time").min().dt.epoch("us")).item() if "time" in log else 0


def slate_responses(ledger: Ledger, metric: Metric) -> pl.DataFrame:
    """The `reward` of each `slate_id` and `item_id`: 1 for any feedback, or the sales that are credited to it."""
    keys = "slate_id", pl.col("shown_item").alias("item_id"), "experiment", "unit_id"
    if metric == "clicks":
        return ledger.feedback.filter("shown").select(*keys, reward=1.0).unique()
    sales = ledger.sales().drop_nulls("slate_id")
    if len(sales) and not sales.select(_AMOUNTS[metric].count()).item():
        raise InputError(f"The purchases have no {METRIC_NAMES[metric]}. Give an items table with --items.")
    return sales.group_by(*keys).agg(reward=_AMOUNTS[metric].sum())


def feedback_notes(ledger: Ledger, log: SlateLog) -> list[str]:
    if ledger.feedback.is_empty():
        raise InputError(
            f"{log.name} records no feedback, and the service was sent no purchases since the slates. Give the shop's "
            "later events with --outcomes FILE."
        )
    unmatched = len(ledger.feedback.filter(~pl.col("shown")))
    return [f"{unmatched:,} pieces of feedback match no shown item."] if unmatched else []


def logged_rewards(log: SlateLog, metric: Metric | None) -> tuple[pl.Expr, Metric]:
    """The column of a table of impressions that holds the metric, which is by default clicks."""
    metric = metric or ("value" if "reward" in log and "click" not in log else "clicks")
    column = {"clicks": "click", "value": "reward"}.get(metric)
    if column is not None and column in log:
        return pl.col(column).cast(pl.Float64).alias("reward"), metric
    naming = f", or name the log's column with --column {column}=NAME" if column else ""
    raise InputError(f"{log.name} records no {metric}. Give the shop's later events with --outcomes FILE{naming}.")
