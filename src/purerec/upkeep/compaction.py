"""Compacting the service's log, and deleting what has expired from it."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from purerec import defaults
from purerec.data.logs import Compacted, compact_log, expire_log
from purerec.recommender import storage
from purerec.runtime.errors import ModelError


def compact(log: Path, model: Path) -> tuple[Compacted, int]:
    """
    Returns what was compacted, and how many slates were deleted.

    Slates expire as the store's events do, long before the end of the model's log. So none does while no refit works.
    """
    compacted, end = compact_log(log), None
    with suppress(ModelError):
        end = storage.read(model).end
    if end is None:
        return compacted, 0
    return compacted, expire_log(log, min(end, datetime.now(UTC)) - timedelta(days=defaults.RETENTION_DAYS))
