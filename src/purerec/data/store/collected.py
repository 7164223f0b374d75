"""Adding what the service collected to the shop's own files."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import polars as pl

from purerec.data.dataset import Dataset
from purerec.data.entities import Origins
from purerec.data.events.kinds import Kind
from purerec.data.events.rows import with_visit_codes
from purerec.data.items.changes import with_item_changes, with_unlisted_items
from purerec.data.logs import ASSIGNMENT_FILES, erased_among, read_log
from purerec.data.store.location import store_location
from purerec.data.store.repeats import SAME_EVENT, Report, Window, find_repeats
from purerec.data.store.store import Store
from purerec.data.store.times import DAY, SECOND
from purerec.runtime.progress import step

_WHAT = ["user_id", "item_id", "kind"]
_CLOSE: list[Window] = [(-SECOND, SECOND), (-SAME_EVENT, SAME_EVENT)]
# Time zones lie whole quarters of an hour from UTC, and 14 hours at most.
_QUARTER_HOUR, _FURTHEST_ZONE = DAY // 96, 14 * DAY // 24
_MIN_FOR_A_ZONE = 10


def with_collected(
    dataset: Dataset,
    log: str | os.PathLike[str] | None,
    store: str | os.PathLike[str] | None = None,
    *,
    feedback: bool = True,
) -> tuple[Dataset, str]:
    """Add the service's events and item changes to a dataset, join merged visitors, and leave erased users out.

        dataset, summary = with_collected(read_dataset("orders.csv"), "purerec-log")

    log: the service's log folder. store: its `--store`, where it has one.
    feedback: False leaves out the feedback on slates, which only an item that was shown can have.

    Returns the dataset, in which an event that is in both counts once, and a sentence that says what was added.
    """
    with step("Reading what the service collected"):
        source = Store(store_location(log or "", store), create=False)
        heard, changes, merges = (
            source.events(),
            source.changes(),
            dict(source.merges()[:, :2].rows()),
        )
        if log and (dataset.events["kind"] == Kind.IMPRESSION).any() and any(Path(log).rglob(ASSIGNMENT_FILES)):
            heard = pl.concat([heard, _unclicked(Path(log), merges)], how="diagonal_relaxed")
        users = pl.concat([dataset.users, heard.select("user_id").unique()], how="diagonal")
        users = users.vstack(users.clear(len(merges)).with_columns(user_id=pl.Series(merges.values(), dtype=pl.String)))
        users = users.unique("user_id", keep="first").filter(~pl.col("user_id").is_in(list(merges))).sort("user_id")
        users = users.filter(~pl.col("user_id").is_in(erased_among(users["user_id"], changes.erasures)))
        filed = dataset.with_ids(dataset.events).with_columns(pl.col("user_id").replace(merges))
        filed, heard = (events.join(users, on="user_id", how="semi") for events in (filed, heard))
        table = with_unlisted_items(with_item_changes(dataset.item_table, changes.items), heard["item_id"])
        heard = heard.with_columns(table.own_ids(heard["item_id"]))
        distinct = without_echoes(heard) if feedback else heard.filter(~pl.col("is_feedback"))
        new = _not_among(distinct, filed, dataset.zoned_times)
        merged = _renumbered(dataset, _stacked(filed, new), users, table.rows, changes.items)
    summary = f"The service adds {len(new):,} events and changes to {len(changes.items):,} items."
    return merged, f"{summary} {len(distinct) - len(new):,} more of its events were in the files already."


def without_echoes(heard: pl.DataFrame) -> pl.DataFrame:
    """`Store.events` without the feedback that was sent as an event too."""
    feedback, sent = heard.filter("is_feedback"), heard.filter(~pl.col("is_feedback"))
    return pl.concat([sent, _unmatched(feedback, sent, _CLOSE)])


def _unclicked(log: Path, merges: Mapping[str, str]) -> pl.DataFrame:
    """Where the shop's files list impressions, the service's clicks need theirs too."""
    slates = read_log(log, ("user", "item"))
    assert slates.feedback is not None
    shown = slates.rows.drop_nulls("item_id").join(slates.feedback, on=["slate_id", "item_id"], how="anti")
    kind, time = pl.lit(Kind.IMPRESSION.value, pl.UInt8), pl.col("time").dt.epoch("us")
    return shown.select(pl.col("user_id").replace(merges), "item_id", kind=kind, time=time, is_feedback=False)


def _not_among(heard: pl.DataFrame, filed: pl.DataFrame, zoned: bool) -> pl.DataFrame:
    if "time" not in filed.columns:
        return _unmatched(heard, filed.with_columns(time=0), [(-float("inf"), float("inf"))])
    filed = filed.with_columns(pl.col("time").dt.epoch("us"))
    if len(filed) and (filed["time"] % DAY == 0).all():  # dates alone
        covered = pl.col("time") < filed.select(pl.col("time").max()).item() + DAY
        windows: list[Window] = [(0, DAY), (-_FURTHEST_ZONE, DAY + _FURTHEST_ZONE)]
        return pl.concat([_unmatched(heard.filter(covered), filed, windows), heard.filter(~covered)])
    zones = [] if zoned else _zone_offsets(heard, filed)
    return _unmatched(heard, filed, _CLOSE + [(zone - SAME_EVENT, zone + SAME_EVENT) for zone in zones])


def _zone_offsets(heard: pl.DataFrame, filed: pl.DataFrame) -> list[int]:
    """Files in local time lag the service's times by one amount, or by two if the clocks changed."""
    nearest = heard.sort("time").join_asof(
        filed.select(*_WHAT, "time", filed="time").sort("time"),
        on="time",
        by=_WHAT,
        strategy="nearest",
        tolerance=_FURTHEST_ZONE + SAME_EVENT,
        check_sortedness=False,
    )
    quarters = ((nearest["time"] - nearest["filed"]).drop_nulls() / _QUARTER_HOUR).round().cast(pl.Int64)
    least = max(_MIN_FOR_A_ZONE, len(quarters) / 20)
    return [quarter * _QUARTER_HOUR for quarter, count in quarters.value_counts(sort=True).rows() if count >= least]


def _unmatched(events: pl.DataFrame, known: pl.DataFrame, windows: list[Window]) -> pl.DataFrame:
    def reports(rows: pl.DataFrame) -> list[Report]:
        return list(zip(rows.select(_WHAT).iter_rows(), rows["time"], strict=True))

    alike, others = (events.join(known, on=_WHAT, how=how) for how in ("semi", "anti"))
    repeats = find_repeats(reports(alike), reports(known.join(events, on=_WHAT, how="semi")), windows)
    return pl.concat([alike.filter(~pl.Series(repeats, dtype=pl.Boolean)), others])


def _stacked(filed: pl.DataFrame, heard: pl.DataFrame) -> pl.DataFrame:
    """Times and orders are kept only where the files have them too, since a log has those for all rows or none."""
    quantity = pl.col("quantity").fill_null(1)
    heard = heard.select(
        *_WHAT,
        time=pl.col("time").cast(pl.Datetime("us", "UTC")),
        quantity=pl.col("quantity").cast(pl.Float32),
        revenue=pl.col("price") * quantity,
        order=-pl.col("order_id").rank("dense").cast(pl.Int32),
    )
    wanted = [name for name in ("time", "order") if name in filed.columns or filed.is_empty()]
    wanted = [name for name in (*wanted, "quantity", "revenue") if heard[name].is_not_null().any()]
    events = pl.concat([filed, heard.select(*_WHAT, *wanted)], how="diagonal")
    usual = [name for name in ("time", "quantity", "revenue", "cost", "order", "session") if name in events.columns]
    return events.select(*_WHAT, *(quantity if name == "quantity" else name for name in usual))


def _renumbered(
    old: Dataset, events: pl.DataFrame, users: pl.DataFrame, items: pl.DataFrame, changed: Mapping[str, object]
) -> Dataset:
    numbers, origins = [], {}
    for role, table, before in (("user", users, old.users), ("item", items, old.items)):
        ids = table[f"{role}_id"]
        numbers.append(ids.search_sorted(events[ids.name]).cast(pl.Int32).alias(role))
        listed = before[ids.name].filter((old.origins.get(role) or Origins.listing(before)).listed)
        origins[role] = Origins(ids.is_in(listed.implode()) | ids.is_in(list(changed) if role == "item" else []))
    rows = with_visit_codes(pl.DataFrame([*numbers, *events.drop("user_id", "item_id")]))
    moved = items["item_id"].search_sorted(old.items["item_id"]).cast(pl.Int32)
    guests = old.guests.with_columns(item=moved.gather(old.guests["item"]))
    return replace(old, events=rows.sort(rows.columns), guests=guests, users=users, items=items, origins=origins)
