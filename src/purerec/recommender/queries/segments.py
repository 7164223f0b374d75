"""Segments: the users who match conditions on their group and their orders."""

from datetime import timedelta

import numpy as np
import polars as pl

from purerec.data import Kind
from purerec.data.windows import VISIT_GAP
from purerec.recommender.fitted import FittedModel
from purerec.recommender.rules import Where, items_where
from purerec.recommender.validation import suggestion
from purerec.runtime.arrays import Flags
from purerec.runtime.errors import InputError

Segment = str | Where

SEGMENTS: dict[str, Where] = {
    "lapsed": {"days_since_order": {"min": 90}},
    "active": {"days_since_order": {"max": 30}},
    "one-time": {"orders": {"min": 1, "max": 1}},
    "repeat": {"orders": {"min": 2}},
    "no-orders": {"orders": {"max": 0}},
}


def segment_named(name: str) -> Where:
    if name not in SEGMENTS:
        known = f"Give one of {', '.join(SEGMENTS)}, or conditions on columns."
        raise InputError(f"There is no segment {name!r}.{suggestion(name, SEGMENTS)} {known}")
    return SEGMENTS[name]


def in_segment(model: FittedModel, segment: Segment) -> Flags:
    """(users,) Whether each is in the segment, as of the end of the model's log."""
    segment = segment_named(segment) if isinstance(segment, str) else segment
    if model.horizon is None and "days_since_order" in segment:
        raise InputError("segment: the log has no times, so nothing says when users last ordered.")
    table = model.users.with_columns(column for column in _order_columns(model) if column.name not in model.users)
    return items_where(table, segment, "segment", noun="user")


def _order_columns(model: FittedModel) -> pl.DataFrame:
    """`orders` counts the visits with a purchase, and `days_since_order` is null for a user with none."""
    histories, count = model.snapshot.histories, len(model.users)
    bought = histories.kind == Kind.PURCHASE
    user, time = histories.user[bought], histories.time[bought]
    starts_order = (np.diff(user, prepend=-1) != 0) | (np.diff(time, prepend=0) > VISIT_GAP)
    latest = np.full(count, np.nan)
    latest[user] = time  # Each user's events are in order, so their last one stays.
    days = -latest * ((model.horizon or timedelta(0)) / timedelta(days=1))
    return pl.DataFrame(
        {"orders": np.bincount(user[starts_order], minlength=count), "days_since_order": days}, nan_to_null=True
    )
