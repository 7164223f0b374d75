"""`purerec compact`, `purerec backup` and `purerec restore`."""

import math
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from purerec import defaults
from purerec.cli.commands.serve import DEFAULT_LOG, FoundStore, StoreUrl
from purerec.cli.commands.up import ModelFolder
from purerec.cli.configured import config_of, config_path
from purerec.runtime.errors import InputError
from purerec.runtime.extras import require_extra

LogFolder = Annotated[Path, typer.Option(metavar="FOLDER", help="The service's log folder.")]
ModelOption = Annotated[Path, typer.Option(metavar="FOLDER", help="The model's folder.")]

_DEFAULT_MODEL = Path(defaults.MODEL)


def compact(model: ModelFolder = _DEFAULT_MODEL, log: LogFolder = DEFAULT_LOG, store: FoundStore = None) -> None:
    """Shrink the service's log, as `up` does each night.

    Finished hours become Parquet. Slates from over 400 days before the end of the model's log are deleted, unless their
    experiment has newer ones. It is safe while the service runs.
    """
    require_extra("serve", "purerec compact")
    from purerec import upkeep
    from purerec.data.store import find_stores
    from purerec.serve import LogCopier

    if not log.is_dir():
        raise InputError(f"There is nothing at {log}. Give the --log that `purerec serve` uses.")
    started = time.time()
    if len(stores := find_stores(log, store)) == 1:  # A service reads only the files that are not compacted.
        LogCopier(log, stores[0]).copy(max_seconds=math.inf)
    (slates, before, after), deleted = upkeep.compact(log, model)
    upkeep.note_success(log, "compact", started)
    sizes = f" from {before / 1e6:,.1f} MB to {after / 1e6:,.1f} MB" if before else ""
    typer.echo(f"{log}: {slates:,} slates compacted{sizes}, and {deleted:,} deleted.", err=True)


def backup(
    ctx: typer.Context,
    folder: Annotated[
        Path | None, typer.Argument(metavar="FOLDER", help="A new folder. Default: purerec-backup- and the time.")
    ] = None,
    model: ModelOption = _DEFAULT_MODEL,
    log: LogFolder = DEFAULT_LOG,
    store: FoundStore = None,
) -> None:
    """Copy the model, the log, the store and the settings, while the service runs."""
    from purerec.upkeep import ServiceState, back_up

    folder, config = folder or Path(f"purerec-backup-{datetime.now(UTC):%Y%m%dT%H%M%S}"), config_of(ctx)
    settings = [file for file in (config.path, config.rules, config.arms) if file] if config else []
    back_up(ServiceState(model, log, store, config_path(ctx).parent), settings, folder)
    typer.echo(f"Backed up to {folder}")


def restore(
    ctx: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="BACKUP", help="A folder that `purerec backup` wrote.")],
    model: ModelOption = _DEFAULT_MODEL,
    log: LogFolder = DEFAULT_LOG,
    store: StoreUrl = None,
) -> None:
    """Put a backup in place, where there is no model, log or store yet.

    The store may be of the other kind, so this also moves a service from SQLite to PostgreSQL.
    """
    from purerec import upkeep

    erased = upkeep.restore(folder, upkeep.ServiceState(model, log, store, config_path(ctx).parent))
    typer.echo(f"Restored {model} and {log}, without the {erased:,} ids that the backup knows to be erased since.")
