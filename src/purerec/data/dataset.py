"""A checked log: events, and the users and items that they point to."""

from dataclasses import dataclass
from enum import IntEnum

import polars as pl


class Kind(IntEnum):
    """What an event says. A log with no event or click column holds purchases."""

    IMPRESSION = 0  # shown and not clicked
    CLICK = 1  # a click or a view
    CART = 2  # more than a click, less than a purchase
    PURCHASE = 3
    RETURN = 4


@dataclass(frozen=True)
class Dataset:
    """
    events: `user` and `item` (Int32 row numbers in the tables below) and `kind` (UInt8, a `Kind`). Where the log has
        them: `time` (Datetime in microseconds, UTC, never null), `quantity` (Float32, positive, on returns too), and
        `revenue` and `cost` (Float64, for the whole row, null where unknown).
    users: sorted by `user_id` (text), with `group` (text or null). Holds users from the events and the users table.
    items: sorted by `item_id` (text), with `category` and `name` (text or null), the items table's unit `price` and
        `cost` (Float64 or null), and its other columns as text. Holds items from the events and the items table.
    """

    events: pl.DataFrame
    users: pl.DataFrame
    items: pl.DataFrame
