"""The formats of purerec's own logs. docs/experiments.md describes each field.

A slate log is one table, with a row for each item shown and one row with no item for a holdout or an empty slate.
The service keeps the same facts in a folder of append-only JSON Lines files: one line for each assignment, with its
items nested, and one line for each piece of feedback. A line counts once its newline is written. An assignment
ends with `unit_id` where another id than the user's chose the arm.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

import polars as pl
from pydantic_core import to_json

ASSIGNMENT_FILES = "assignments-*.jsonl"
FEEDBACK_FILES = "feedback-*.jsonl"
ERASED = b" "  # A line that starts so is no record.
# How `assignment_line` and `feedback_line` begin. Parsing whole lines would take ten times as long.
LINE_START = re.compile(rb'\{"slate_id":"([^"]*)"')

TIME = pl.Datetime("us", "UTC")

ASSIGNMENT_FIELDS = pl.Schema(
    {
        "slate_id": pl.String(),
        "user_id": pl.String(),
        "time": TIME,
        "experiment": pl.String(),
        "arm": pl.String(),
        "arm_share": pl.Float64(),
        "holdout": pl.Boolean(),
        "placement": pl.String(),
        "context": pl.String(),  # a JSON array of item ids, oldest first
        "horizon_days": pl.Float64(),
        "candidates": pl.String(),  # see `candidates.py`. A table has it in the slate's first row only
    }
)
# Only some slates have these. The propensities of a page's slate are given those of the page with a lower position.
PAGE_FIELDS = pl.Schema({"block": pl.String(), "page_id": pl.String(), "page_position": pl.Int32()})
LISTING = "listing"  # the block of a sorted listing, which shows its items in any case
AUDIENCE = "audience"  # the block of a mailing about some products
ITEM_FIELDS = pl.Schema(
    {
        "slot": pl.Int32(),
        "item_id": pl.String(),
        "propensity": pl.Float64(),
        "slot_propensity": pl.Float64(),
        "response": pl.Float64(),
        "value": pl.Float64(),
        "cold": pl.Boolean(),
        "pooled_propensity": pl.Float64(),
        "pooled_slot_propensity": pl.Float64(),
        "lift": pl.Float64(),
    }
)
FEEDBACK_FIELDS = pl.Schema(
    {
        "slate_id": pl.String(),
        "item_id": pl.String(),
        "time": TIME,
        "event": pl.String(),
        "value": pl.Float64(),
        "feedback_id": pl.String(),
    }
)

FeedbackEvent = Literal["click", "cart", "purchase"]

MAX_AMOUNT = 1e12  # of money or units in one event: more than any currency needs, and far from overflow when squared
# Marks feedback that came without an id. It counts again only after this long, so that a retry does not.
NO_FEEDBACK_ID, RETRY_SECONDS = "-", 300
BROWSER_FEEDBACK_ID = "(browser)"  # Marks a click that a browser reported. It counts once however often it comes.


def assignment_line(slate: Mapping[str, Any], items: Iterable[Mapping[str, Any]]) -> bytes:
    """One line of an assignments file, from a slate's own fields and those of each of its items."""
    shown = [
        {name: item[name] for name in ITEM_FIELDS if item.get(name) is not None} for item in items if item["item_id"]
    ]
    return record_line({name: slate.get(name) for name in ASSIGNMENT_FIELDS} | {"items": shown})


def feedback_line(
    slate_id: str,
    item_id: str,
    event: FeedbackEvent = "click",
    value: float | None = None,
    feedback_id: str | None = None,
    time: datetime | None = None,
) -> bytes:
    """One line of a feedback file, by default stamped now. Lines that repeat a `feedback_id` count once."""
    about = {"slate_id": slate_id, "item_id": item_id, "time": time or datetime.now(UTC)}
    return record_line(about | {"event": event, "value": value, "feedback_id": feedback_id})


def record_line(record: Mapping[str, Any]) -> bytes:
    """For a record that has just the format's fields, in their order."""
    stamp = record["time"].astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
    write = partial(to_json, {**record, "time": stamp}, inf_nan_mode="null")
    line = write()  # Most lines need no escaping, and looking for it takes longer than writing them.
    return (line if line.isascii() else write(ensure_ascii=True)) + b"\n"
