"""Finding the store from the service's log folder."""

import os
from pathlib import Path

from purerec.data.io.urls import split_url, without_password
from purerec.data.io.write import replacing
from purerec.data.logs.folder import STORE_FILE
from purerec.data.store.database import StoreError
from purerec.data.store.store import Store
from purerec.runtime.errors import InputError

_STORE_NOTE = "store-location"


def store_location(log: str | os.PathLike[str], store: str | os.PathLike[str] | None) -> str | os.PathLike[str]:
    """`store`, or else the SQLite file in the service's log folder."""
    return store or Path(log) / STORE_FILE


def note_store(log: Path, store: str | os.PathLike[str] | None) -> None:
    """Record in the log folder where the service's store is, if it is elsewhere. The password stays out of it."""
    if not store:
        (log / _STORE_NOTE).unlink(missing_ok=True)
        return
    text = os.fspath(store).removeprefix("sqlite:///")
    with replacing(log / _STORE_NOTE) as draft:
        draft.write_text(without_password(text) if split_url(text) else str(Path(text).resolve()), "utf-8")


def find_stores(log: Path | None, store: str | os.PathLike[str] | None = None) -> list[Store]:
    """The `store` that is given, or else those of the services that wrote the log folder and its subfolders.

    One that cannot be opened is refused, since a result that lacked its merges and erasures would look sound.
    """
    if store or log is None:
        return [Store(store, create=False)] if store else []
    noted = {note.parent: note.read_text("utf-8") for note in log.rglob(_STORE_NOTE)}
    locations = {file.parent: str(file) for file in log.rglob(STORE_FILE)} | noted
    stores = []
    for location in sorted(set(locations.values())):
        try:
            stores.append(Store(location, create=False))
        except (InputError, StoreError) as error:
            remedy = "Set PGPASSWORD, or give" if split_url(location) else "Give"
            raise InputError(
                f"{log} is the log of a service whose store is needed too: {str(error).partition('. Give')[0]}. "
                f"{remedy} its location with --store."
            ) from None
    return stores
