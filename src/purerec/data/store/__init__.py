"""The live store: what the service hears between fits, in SQLite or PostgreSQL."""

from purerec.data.logs.folder import STORE_FILE
from purerec.data.store.collected import with_collected, without_echoes
from purerec.data.store.database import StoreError
from purerec.data.store.gathering import Gathered, gather
from purerec.data.store.items import with_item_changes
from purerec.data.store.repeats import SAME_EVENT, find_repeats
from purerec.data.store.store import (
    DAY,
    SECOND,
    Changes,
    ItemFields,
    ShownSlate,
    Store,
    StoredEvent,
    UserEvent,
    microseconds,
    note_store,
    now,
    require_store,
    store_location,
)

__all__ = [
    "DAY",
    "SAME_EVENT",
    "SECOND",
    "STORE_FILE",
    "Changes",
    "Gathered",
    "ItemFields",
    "ShownSlate",
    "Store",
    "StoreError",
    "StoredEvent",
    "UserEvent",
    "find_repeats",
    "gather",
    "microseconds",
    "note_store",
    "now",
    "require_store",
    "store_location",
    "with_collected",
    "with_item_changes",
    "without_echoes",
]
