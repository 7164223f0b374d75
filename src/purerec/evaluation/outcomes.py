"""What happened after a slate: from the log's own clicks, the service's feedback, or the shop's later events."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, get_args
from zoneinfo import available_timezones

import polars as pl

from purerec.data import Choices, Dataset, Kind, SlateLog, Source, has_costs, has_prices, net_events, read_dataset
from purerec.runtime.errors import InputError

Metric = Literal["clicks", "value", "margin"]
METRIC_NAMES = {"clicks": "events", "value": "revenue", "margin": "margin"}
_SHOWN_ITEM = ["slate_id", "item_id"]


@dataclass(frozen=True)
class OutcomeEvents:
    """`events` has `user_id`, `item_id`, perhaps `time`, and an `amount` of the metric."""

    events: pl.DataFrame
    metric: Metric
    notes: tuple[str, ...] = ()
    zoned_times: bool = True

    @classmethod
    def of(cls, dataset: Dataset, metric: Metric | None, prefix: str = "") -> "OutcomeEvents":
        """Net of returns. The metric is by default their value, where they have prices. `prefix` is that of the
        events' roles in `--column`."""
        if dataset.events.is_empty() and len(dataset.guests):
            raise InputError(f"The events name no users. Say which column holds them with --column {prefix}user=NAME.")
        priced = has_prices(dataset) and (dataset.events["kind"] == Kind.PURCHASE).any()
        metric = metric or ("value" if priced else "clicks")
        if metric != "clicks" and not (has_prices(dataset) and (metric == "value" or has_costs(dataset))):
            lacking = "cost" if has_prices(dataset) else "price"
            raise InputError(
                f"The events have no {lacking}s, which the {metric} metric needs. Name their column with "
                f"--column {prefix}{lacking}=NAME, or give an items table with --items."
            )
        least = Kind.CLICK if metric == "clicks" else Kind.PURCHASE
        counted = net_events(dataset.events).filter(pl.col("kind") >= int(least))
        amount, skipped = _amounts(dataset, counted, metric), dataset.account.rows_skipped
        notes = [*dataset.account.warnings]
        notes += [f"{skipped:,} rows of the events were skipped: purerec inspect says why."] if skipped else []
        notes += [f"{amount.null_count():,} purchases of unknown {metric} count as 0."] if amount.has_nulls() else []
        named = dataset.with_ids(counted).select("user_id", "item_id", "^time$", amount=amount.fill_null(0.0))
        return cls(named, metric, tuple(notes), dataset.zoned_times)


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
    """The window as a duration."""
    if metric not in (None, *get_args(Metric)):
        raise InputError(f"metric must be one of {', '.join(get_args(Metric))}, not {metric!r}.")
    if time_zone is not None and time_zone not in {"UTC", *available_timezones()}:
        raise InputError(f"{time_zone!r} is not a time zone. Give a name such as UTC or America/Chicago.")
    days = window / timedelta(days=1) if isinstance(window, timedelta) else window
    if days is not None and not 0 < days < 36_500:
        raise InputError(f"window must be a number of days above 0, not {days}.")
    return None if days is None else timedelta(days=days)


def read_outcomes(
    events: Source | Dataset,
    items: Source | None,
    metric: Metric | None,
    columns: Choices | None,
    time_format: str | None,
) -> OutcomeEvents:
    """`columns` has the choices for every file, under their prefixes."""
    of_items = {f"items.{role}": name for role, name in choices_for("items", columns).items()}
    chosen, time_format = (
        {**choices_for("outcomes", columns), **of_items},
        None if isinstance(events, Dataset) else time_format,
    )
    return OutcomeEvents.of(read_dataset(events, items, columns=chosen, time_format=time_format), metric, "outcomes.")


def logged_outcomes(log: SlateLog, rows: pl.DataFrame, metric: Metric | None) -> tuple[pl.Series, Metric, list[str]]:
    """The rewards that the log itself records for some of its `rows`, the metric (by default clicks), and notes."""
    metric = metric or ("value" if "reward" in log and "click" not in log else "clicks")
    if log.feedback is not None and len(log.feedback) and metric != "margin":
        strays = len(log.feedback.join(log.rows, on=_SHOWN_ITEM, how="anti"))
        notes = [f"{strays:,} pieces of feedback match no shown item."] if strays else []
        return _feedback_rewards(rows, log.feedback, metric), metric, notes
    column = {"clicks": "click", "value": "reward"}.get(metric)
    if column is not None and column in log:
        return rows[column].cast(pl.Float64), metric, []
    naming = f", or name the log's column with --column {column}=NAME" if column and log.feedback is None else ""
    raise InputError(f"{log.name} records no {metric}. Give the shop's later events with --outcomes FILE{naming}.")


def _amounts(dataset: Dataset, events: pl.DataFrame, metric: Metric) -> pl.Series:
    """An event's own money comes first, and then the items table's."""
    if metric == "clicks":
        return pl.repeat(1.0, len(events), eager=True)

    def money(of_row: str, of_unit: str) -> pl.Series:
        listed = dataset.items[of_unit].gather(events["item"]) * events.get_column("quantity", default=1.0)
        return events[of_row].fill_null(listed) if of_row in events.columns else listed

    return money("revenue", "price") - (money("cost", "cost") if metric == "margin" else 0.0)


def _feedback_rewards(rows: pl.DataFrame, feedback: pl.DataFrame, metric: Metric) -> pl.Series:
    if metric == "value" and feedback["value"].is_null().all():
        raise InputError("The feedback has no values. Send them with purchases, or give events with --outcomes FILE.")
    reward = pl.lit(1.0) if metric == "clicks" else pl.col("value").sum()
    rewards = feedback.group_by(_SHOWN_ITEM).agg(reward=reward)
    return rows.join(rewards, on=_SHOWN_ITEM, how="left", maintain_order="left")["reward"].fill_null(0.0)
