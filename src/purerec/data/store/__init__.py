"""The live store: what the service is told between fits, in SQLite or PostgreSQL."""

from purerec.data.logs.folder import STORE_FILE
from purerec.data.store.console import RuleDraft, RuleRevision
from purerec.data.store.database import StoreError
from purerec.data.store.events import EVENT_SCHEMA, Reach, RecentEvents, StoredEvent, StorePosition, UserEvent
from purerec.data.store.location import find_stores, note_store, store_location
from purerec.data.store.people import MERGE_SCHEMA
from purerec.data.store.shop import ShopRecord
from purerec.data.store.slates import FEEDBACK_KINDS, FEEDBACK_SCHEMA, ShownSlate, StoredFeedback, UnitArm
from purerec.data.store.store import Changes, Store
from purerec.data.store.times import DAY, HOUR, SECOND, microseconds, now

__all__ = [
    "DAY",
    "EVENT_SCHEMA",
    "FEEDBACK_KINDS",
    "FEEDBACK_SCHEMA",
    "HOUR",
    "MERGE_SCHEMA",
    "SECOND",
    "STORE_FILE",
    "Changes",
    "Reach",
    "RecentEvents",
    "RuleDraft",
    "RuleRevision",
    "ShopRecord",
    "ShownSlate",
    "Store",
    "StoreError",
    "StorePosition",
    "StoredEvent",
    "StoredFeedback",
    "UnitArm",
    "UserEvent",
    "find_stores",
    "microseconds",
    "note_store",
    "now",
    "store_location",
]
