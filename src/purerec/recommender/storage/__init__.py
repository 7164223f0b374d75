"""A model on disk."""

from purerec.recommender.storage.files import (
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
from purerec.recommender.storage.manifest import MANIFEST
from purerec.recommender.storage.migrations import FORMAT_VERSION
from purerec.recommender.storage.records import fingerprint, to_record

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
    "to_record",
    "update",
    "write",
]
