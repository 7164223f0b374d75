"""All that a fit reads: the shop's files, what the service collected, and the slate log."""

import os
import warnings
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from purerec.data.dataset import Dataset
from purerec.data.io.sources import Source
from purerec.data.logs import ASSIGNMENT_FILES, SlateLog, read_log
from purerec.data.logs.folder import STORE_FILE, log_folders
from purerec.data.logs.reader import joined_logs
from purerec.data.store.collected import with_collected
from purerec.data.store.location import find_stores
from purerec.runtime.errors import InputError
from purerec.runtime.progress import step


class Gathered(NamedTuple):
    dataset: Dataset
    log: SlateLog | None
    without_feedback: Dataset  # Only an item that was shown can have feedback, which would pass for lift.
    merges: Mapping[str, str]  # from a visitor's id to that of their account
    summary: str  # of what the service collected


def gather(dataset: Dataset, log: Source | None, store: str | None) -> Gathered:
    folder, others = _folder_and_others(log)
    if folder and not store and (folder / "store-location").exists():
        store = (folder / "store-location").read_text()
    collects = bool(store or (folder and (folder / STORE_FILE).is_file()))
    if folder and not collects and (inner := next(folder.rglob(STORE_FILE), None)):
        warnings.warn(
            f"The events and erasures in {inner} are not used, as it lies in a subfolder. Give it with --store.",
            stacklevel=2,
        )
    has_no_slates = collects and folder and not any(file.stat().st_size for file in folder.rglob(ASSIGNMENT_FILES))
    slates = None
    if sources := [source for source in (None if has_no_slates else folder, others) if source is not None]:
        with step("Reading the slate log"):
            slates = reduce(joined_logs, (read_log(source, ()) for source in sources))
    if not collects:
        return Gathered(dataset, slates, dataset, {}, "")
    collected, summary = with_collected(dataset, folder, store)
    own = with_collected(dataset, folder, store, feedback=False)[0] if slates else collected
    return Gathered(
        collected,
        slates,
        own,
        dict(find_stores(folder, store)[0].merges().sort("time").select("user_id", "account").rows()),
        summary,
    )


def _folder_and_others(log: Source | None) -> tuple[Path | None, Source | None]:
    """The folder that the service may have written, and the batch logs."""
    if isinstance(log, list | tuple) and len(log) == 1 and isinstance(log[0], str | os.PathLike):
        log = log[0]
    if isinstance(log, str | os.PathLike) and Path(log).is_dir():
        return Path(log), None
    if not isinstance(log, list | tuple) or not (folders := log_folders(log)):
        return None, log
    if len(set(folders)) > 1:
        raise InputError(f"{folders[0]} and {folders[-1]} are both a service's folder. Give one that holds them both.")
    return folders[0], [one for one in log if Path(one) != folders[0]] or None
