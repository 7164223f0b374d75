"""`purerec forget`."""

from pathlib import Path
from typing import Annotated

import typer

from purerec.cli.commands.serve import DEFAULT_LOG, FoundStore
from purerec.runtime.errors import InputError


def forget(
    user: Annotated[list[str], typer.Option(metavar="ID", help="The user. Repeat for more.")],
    models: Annotated[list[Path] | None, typer.Argument(metavar="MODEL...", help="Folders of models.")] = None,
    log: Annotated[
        list[Path] | None,
        typer.Option(
            "--log",
            metavar="LOG",
            help="The service's folder, or a file or folder of slates. Repeat for more. "
            f"By default {DEFAULT_LOG}, if it exists.",
        ),
    ] = None,
    store: FoundStore = None,
) -> None:
    """Erase users from models, logs and the service's store.

    A running service follows within seconds, and later fits into these folders leave the users out.
    """
    from purerec.data import as_ids
    from purerec.data.logs import erase_from_log, user_digest
    from purerec.data.store import STORE_FILE, Store, find_stores, now
    from purerec.data.store.backups import tell_backups
    from purerec.recommender import storage

    logs = log or [DEFAULT_LOG] * DEFAULT_LOG.is_dir()
    if not (models or logs or store):
        raise InputError("Say where to erase the user: give a MODEL, --log or --store.")
    if missing := [path for path in (*(models or ()), *logs) if not path.exists()]:
        raise InputError(f"There is nothing at {missing[0]}. Check the path.")
    stores = [found for path in logs for found in find_stores(path, store)] or find_stores(None, store)
    # A service that has moved to another store may have left a file behind.
    stores += [Store(file, create=False) for path in logs for file in path.rglob(STORE_FILE)]
    user_ids = as_ids(user)
    erasures = {user_digest(user_id): now() for user_id in user_ids}
    for opened in {found.name: found for found in stores}.values():
        for user_id in user_ids:
            erasures |= opened.erase(user_id)
        typer.echo(f"{opened.name}: holds nothing of them now")
    for path in logs:
        typer.echo(f"{path}: {erase_from_log(path, erasures):,} slates erased")
        for copy in tell_backups(path, erasures):
            typer.echo(f"{copy}: this backup cannot be written, so a restore of it would bring them back", err=True)
    for path in models or ():
        typer.echo(f"{path}: {'erased' if storage.erase_users(path, erasures) else 'held nothing of them'}")
