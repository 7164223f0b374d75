"""A model on disk."""

from purerec.recommender.storage.files import (
    FORMAT_VERSION,
    MANIFEST,
    check_destination,
    read,
    roll_back,
    stored_bytes,
    stored_ids,
    write,
)

__all__ = [
    "FORMAT_VERSION",
    "MANIFEST",
    "check_destination",
    "read",
    "roll_back",
    "stored_bytes",
    "stored_ids",
    "write",
]
