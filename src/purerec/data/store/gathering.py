"""All that a fit reads: the shop's files, what the service collected, and the slate log."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from purerec.data.dataset import Dataset
from purerec.data.io.sources import Source
from purerec.data.logs import ASSIGNMENT_FILES, SlateLog, read_log
from purerec.data.store.collected import with_collected
from purerec.data.store.store import STORE_FILE, Store, require_store, store_location
from purerec.runtime.progress import step


class Gathered(NamedTuple):
    dataset: Dataset
    log: SlateLog | None
    without_feedback: Dataset  # Only an item that was shown can have feedback, which would pass for lift.
    merges: Mapping[str, str]  # from a visitor's id to that of their account
    summary: str  # of what the service collected


def gather(dataset: Dataset, log: Source | None, store: str | None) -> Gathered:
    folder = Path(log) if isinstance(log, str | os.PathLike) and Path(log).is_dir() else None
    if folder:
        require_store(folder, store)
    collects = bool(store or (folder and (folder / STORE_FILE).is_file()))
    has_no_slates = collects and folder and not any(file.stat().st_size for file in folder.rglob(ASSIGNMENT_FILES))
    slates = None
    if log is not None and not has_no_slates:
        with step("Reading the slate log"):
            slates = read_log(log, ())
    if not collects:
        return Gathered(dataset, slates, dataset, {}, "")
    collected, summary = with_collected(dataset, folder, store)
    own = with_collected(dataset, folder, store, feedback=False)[0] if slates else collected
    return Gathered(collected, slates, own, Store(store_location(folder or "", store), create=False).merges(), summary)
