"""What happened after a slate: from the log's own clicks, the service's feedback, or the shop's later events."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, get_args

import polars as pl

from purerec.data import Choices, Dataset, Kind, SlateLog, Source, has_costs, has_prices, net_events, read_dataset
from purerec.runtime.errors import InputError

Metric = Literal["clicks", "value", "margin"]


@dataclass(frozen=True)
class OutcomeEvents:
    """`events` has `user_id`, `item_id`, perhaps `time`, and an `amount` of the metric."""

    events: pl.DataFrame
    metric: Metric
    notes: tuple[str, ...] = ()


def choices_for(prefix: str, columns: Choices | None) -> dict[str, str | int]:
    """The `--column` choices for one file, such as "target.item" for "target". With no prefix, those for the log."""
    split = {tuple(key.strip().lower().rpartition(".")[::2]): name for key, name in (columns or {}).items()}
    for file, role in split:
        if file not in ("", "target", "outcomes", "items"):
            raise InputError(f"--column {file}.{role}: a role's prefix is target., outcomes. or items.")
    return {role: name for (file, role), name in split.items() if file == prefix}


def checked_settings(metric: Metric | None, window: timedelta | float | None) -> timedelta | None:
    """The window as a duration."""
    if metric not in (None, *get_args(Metric)):
        raise InputError(f"metric must be one of {', '.join(get_args(Metric))}, not {metric!r}.")
    days = window / timedelta(days=1) if isinstance(window, timedelta) else window
    if days is not None and not 0 < days < 36_500:
        raise InputError(f"window must be a number of days above 0, not {days}.")
    return None if days is None else timedelta(days=days)


def read_outcomes(
    events: Source, items: Source | None, metric: Metric | None, columns: Choices | None, time_format: str | None
) -> OutcomeEvents:
    """A shop's events, net of returns. The metric is by default their value, where they have prices."""
    of_items = {f"items.{role}": name for role, name in choices_for("items", columns).items()}
    chosen = {**choices_for("outcomes", columns), **of_items}
    dataset = read_dataset(
        events, items, columns=chosen, time_format=None if isinstance(events, Dataset) else time_format
    )
    priced = has_prices(dataset) and (dataset.events["kind"] == Kind.PURCHASE).any()
    metric = metric or ("value" if priced else "clicks")
    if metric != "clicks" and not (has_prices(dataset) and (metric == "value" or has_costs(dataset))):
        lacking = "cost" if has_prices(dataset) else "price"
        raise InputError(
            f"The outcomes have no {lacking}s, which the {metric} metric needs. Name their column with "
            f"--column outcomes.{lacking}=NAME, or give an items table with --items."
        )
    counted = net_events(dataset.events).filter(
        pl.col("kind") >= int(Kind.CLICK if metric == "clicks" else Kind.PURCHASE)
    )
    amount = _amounts(dataset, counted, metric)
    notes = [*dataset.account.warnings]
    notes += (
        [f"{dataset.account.rows_skipped:,} rows of the outcomes were skipped."] if dataset.account.rows_skipped else []
    )
    notes += [f"{amount.null_count():,} purchases of unknown {metric} count as 0."] if amount.has_nulls() else []
    named = dataset.with_ids(counted).select("user_id", "item_id", "^time$", amount=amount.fill_null(0.0))
    return OutcomeEvents(named, metric, tuple(notes))


def logged_outcomes(log: SlateLog, metric: Metric | None) -> tuple[pl.Series, Metric, list[str]]:
    """Each row's reward as the log itself records it, the metric, and notes. Clicks come first by default."""
    metric = metric or ("value" if "reward" in log and "click" not in log else "clicks")
    if log.feedback is not None and len(log.feedback) and metric != "margin":
        return _feedback_rewards(log.rows, log.feedback, metric)
    column = {"clicks": "click", "value": "reward"}.get(metric)
    if column is not None and column in log:
        return log.rows[column].cast(pl.Float64), metric, []
    naming = f", or name the log's column with --column {column}=NAME" if column and log.feedback is None else ""
    raise InputError(f"{log.name} records no {metric}. Give the shop's later events with --outcomes FILE{naming}.")


def amounts_after(
    starts: pl.DataFrame, keys: list[str], outcomes: OutcomeEvents, window: timedelta | None
) -> pl.Series:
    """For each row of `starts`, the total of the events with its `keys`, from its time until the window closes."""
    events = outcomes.events
    if "time" not in starts.columns or "time" not in events.columns:
        totals = events.group_by(keys).agg(pl.col("amount").sum())
        return starts.join(totals, on=keys, how="left", maintain_order="left")["amount"].fill_null(0.0)
    # Summed from the last event backwards, so that a window is one tail minus another.
    tails = events.group_by(*keys, "time").agg(pl.col("amount").sum()).sort("time")
    tails = tails.with_columns(pl.col("amount").cum_sum(reverse=True).over(keys))
    ordered = starts.select(*keys, "time").with_row_index().sort("time")

    def from_then(delay: timedelta) -> pl.Series:
        moved = ordered.with_columns(pl.col("time") + delay)
        found = moved.join_asof(tails, on="time", by=keys, strategy="forward", check_sortedness=False)
        return found.sort("index")["amount"].fill_null(0.0)

    return from_then(timedelta(0)) - (0.0 if window is None else from_then(window))


def notes_on_timing(
    log: SlateLog, starts: pl.DataFrame, outcomes: OutcomeEvents, window: timedelta | None
) -> list[str]:
    """Refuse outcomes that cannot belong to the log, and say where they fit it only in part."""
    events = outcomes.events.join(starts, on="user_id", how="semi")
    if events.is_empty():
        raise InputError(f"No user of {log.name} has an event in the outcomes. Check that both use the same user ids.")
    if "time" not in starts.columns or "time" not in events.columns:
        lacking = "The log has" if "time" in events.columns else "The outcomes have"
        return [f"{lacking} no times, so every event is taken to follow its user's slates."]
    first, last = starts.select(pl.col("time").min()).item(), outcomes.events.select(pl.col("time").max()).item()
    if last < first:
        raise InputError(
            f"The outcomes end at {last:%Y-%m-%d %H:%M}, before the first slate of {log.name} at "
            f"{first:%Y-%m-%d %H:%M} (UTC). Give later events. For slates that are shown at another time than they "
            "are made, use `recommend --at TIME`."
        )
    open_share = 0.0 if window is None else (starts["time"] + 0.95 * window > last).sum() / len(starts)
    return [f"The outcomes end before {open_share:.0%} of the windows close, so amounts are too low."] * (
        open_share > 0.01
    )


def _amounts(dataset: Dataset, events: pl.DataFrame, metric: Metric) -> pl.Series:
    """An event's own money comes first, and then the items table's."""
    if metric == "clicks":
        return pl.repeat(1.0, len(events), eager=True)

    def money(of_row: str, of_unit: str) -> pl.Series:
        listed = dataset.items[of_unit].gather(events["item"]) * events.get_column("quantity", default=1.0)
        return events[of_row].fill_null(listed) if of_row in events.columns else listed

    return money("revenue", "price") - (money("cost", "cost") if metric == "margin" else 0.0)


def _feedback_rewards(
    rows: pl.DataFrame, feedback: pl.DataFrame, metric: Metric
) -> tuple[pl.Series, Metric, list[str]]:
    keys = ["slate_id", "item_id"]
    if metric == "value" and feedback["value"].is_null().all():
        raise InputError("The feedback has no values. Send them with purchases, or give events with --outcomes FILE.")
    reward = pl.lit(1.0) if metric == "clicks" else pl.col("value").sum()
    joined = rows.join(feedback.group_by(keys).agg(reward=reward), on=keys, how="left", maintain_order="left")
    strays = len(feedback.join(rows, on=keys, how="anti"))
    return (
        joined["reward"].fill_null(0.0),
        metric,
        [f"{strays:,} pieces of feedback match no shown item."] * (strays > 0),
    )
