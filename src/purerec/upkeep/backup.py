"""Backing up a service while it runs, and restoring it."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from purerec import defaults
from purerec.data import sync_to_disk
from purerec.data.logs import erase_from_log, rewriting
from purerec.data.store import STORE_FILE, Store, find_stores, note_store, store_location
from purerec.data.store.backups import BACKUP_LIST, erasures_told, note_backup, tell_backups
from purerec.recommender import storage
from purerec.runtime.errors import InputError

_LOG_FILES = ("assignments-*", "feedback-*", "api-key", BACKUP_LIST)


class ServiceState(NamedTuple):
    """Where a service keeps what it cannot make again. `home` is the folder of purerec.toml."""

    model: Path
    log: Path
    store: str | None
    home: Path


def back_up(state: ServiceState, settings: Sequence[Path], to: Path) -> None:
    """
    Write a folder with the model, the log, the store as one SQLite file, and those `settings` that lie in `home`.

    The model is copied first and the log last, since each may refer to what the next one holds.
    """
    if to.exists():
        raise InputError(f"{to} exists already. Name a new folder, so that a backup that fails loses no earlier one.")
    if any(to.resolve().is_relative_to(folder.resolve()) for folder in (state.model, state.log)):
        raise InputError(f"{to} lies inside what is backed up. Name a folder elsewhere.")
    stores = find_stores(state.log, state.store) if state.log.is_dir() else []
    if len(stores) != 1:
        problem = "holds the logs of several stores" if stores else "is not a service's log folder"
        raise InputError(f"{state.log} {problem}. Give the --log that `purerec serve` uses.")
    to.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(mkdtemp(prefix=f".{to.name[:100]}.", dir=to.parent))  # Only its owner may read it.
    try:
        note_backup(state.log, to / defaults.LOG)
        storage.copy(state.model, draft / defaults.MODEL)
        stores[0].copy_to(Store(draft / defaults.LOG / STORE_FILE))
        with rewriting(state.log):
            _copy_log(state.log, draft / defaults.LOG)
        for file in settings:
            with suppress(ValueError, FileNotFoundError):
                _copy(file, draft / file.absolute().relative_to(state.home.absolute()))
        sync_to_disk(draft)
        draft.rename(to)
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    sync_to_disk(to.parent)
    # This covers erasures that came meanwhile, and earlier backups that the service may not write to.
    tell_backups(state.log, stores[0].changes().erasures)


def restore(backup: Path, state: ServiceState) -> int:
    """
    Into places that hold nothing, so that it never destroys data. Settings that are there already stay.

    Returns the number of ids that were erased since the backup, and so are left out.
    """
    model, log = backup / defaults.MODEL, backup / defaults.LOG
    if not (log / STORE_FILE).is_file():
        raise InputError(f"{backup} is not a folder that `purerec backup` wrote.")
    storage.read(model)
    storage.check_destination(state.model)
    for folder, is_used in {
        state.model: any(state.model.glob(storage.MANIFEST)),
        state.log: _log_files(state.log),
    }.items():
        if is_used:
            raise InputError(f"{folder} is not empty. Stop the service, and move the folder away or name another.")
    if not (store := Store(store_location(state.log, state.store))).is_empty():
        raise InputError(f"The store at {store.name} is not empty. Restore into a new one.")
    Store(log / STORE_FILE, create=False).copy_to(store)
    erased_since = store.repeat_erasures(erasures_told(log))
    state.log.mkdir(parents=True, exist_ok=True)
    note_store(state.log, state.store)
    for file in backup.rglob("*"):
        is_setting = file.is_file() and not (file.is_relative_to(model) or file.is_relative_to(log))
        if is_setting and not (target := state.home / file.relative_to(backup)).exists():
            _copy(file, target)
    _copy_log(log, state.log)
    note_backup(state.log, log)
    storage.copy(model, state.model)
    if erased_since:
        erase_from_log(state.log, erased_since)
        storage.erase_users(state.model, erased_since)
    return len(erased_since)


def _log_files(log: Path) -> list[Path]:
    """Without the drafts in hidden folders."""
    found = (path.relative_to(log) for pattern in _LOG_FILES for path in log.rglob(pattern))
    return [path for path in found if not any(part.startswith(".") for part in path.parts)]


def _copy_log(log: Path, to: Path) -> None:
    """A line that is being appended may be cut short, and readers leave such a last line out."""
    for path in _log_files(log):
        _copy(log / path, to / path)
    sync_to_disk(to)


def _copy(file: Path, to: Path) -> None:
    to.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, to)
    sync_to_disk(to)
    shutil.copymode(file, to)
