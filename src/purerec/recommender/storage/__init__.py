"""A model on disk."""

from purerec.recommender.storage.files import (
    MANIFEST,
    check_destination,
    copy,
    earlier_models,
    erase_users,
    read,
    roll_back,
    stored_bytes,
    update,
    write,
)
from purerec.recommender.storage.migrations import FORMAT_VERSION
from purerec.recommender.storage.records import fingerprint, take_apart

__all__ = [
    "FORMAT_VERSION",
    "MANIFEST",
    "check_destination",
    "copy",
    "earlier_models",
    "erase_users",
    "fingerprint",
    "read",
    "roll_back",
    "stored_bytes",
    "take_apart",
    "update",
    "write",
]
