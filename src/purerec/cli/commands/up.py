"""`purerec up` and `purerec sync`."""

import time
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from purerec import defaults
from purerec.cli.commands.serve import ServeOptions, StoreUrl
from purerec.cli.configured import remembering_sources, required_config, shop_source
from purerec.cli.plan_options import with_option_groups
from purerec.config import ShopConfig, with_variables
from purerec.runtime.errors import InputError

if TYPE_CHECKING:
    from purerec.upkeep import ScheduledJob

ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL", help="The model's folder.", show_default=False)]

_HOUR, _ORDERS_SECONDS = 3600, 300


@with_option_groups
def up(ctx: typer.Context, options: ServeOptions, model: ModelFolder = Path(defaults.MODEL)) -> None:
    """Serve the shop that purerec.toml describes, and keep it current.

    It fits a model if there is none. Then it reads the catalogue again each hour, and refits each night.
    """
    config = required_config(ctx)
    if not (config.events or config.items):
        raise InputError(
            f"{config.path} names no events and no items. Write it with: purerec init EVENTS --items ITEMS"
        )
    from purerec.data.store import Store, note_store, store_location
    from purerec.recommender.storage import MANIFEST, check_destination
    from purerec.upkeep import keep_running, note_success, read_status, run_first

    def start_jobs(port: int) -> None:
        check_destination(model)
        options.log.mkdir(parents=True, exist_ok=True)
        Store(store_location(options.log, options.store))
        note_store(options.log, options.store)
        refit, *others = _jobs(config, model, options)
        run_first(refit, lambda: not (model / MANIFEST).is_file())
        if "refit" not in read_status(model):  # The model was fitted by hand.
            (model / defaults.UPKEEP).mkdir(exist_ok=True)
            note_success(model, "refit", (model / MANIFEST).stat().st_mtime)
        running.enter_context(keep_running([refit, *others]))

    with ExitStack() as running:
        options.serve(ctx, model, on_bound=start_jobs)


def sync(
    ctx: typer.Context,
    model: ModelFolder = Path(defaults.MODEL),
    arms: Annotated[Path | None, typer.Option(metavar="FILE", help="Its arms' own models are updated too.")] = None,
    store: StoreUrl = None,
    force: Annotated[
        bool, typer.Option("--force", help="Take a catalogue even if it looks like a bad export.")
    ] = False,
) -> None:
    """Read the catalogue again now, as `up` does each hour.

    Its prices, stock and new products go into the model with no refit, and a running service follows.
    """
    from purerec.data.catalogue import read_catalogue
    from purerec.data.store import find_stores
    from purerec.upkeep import note_success, refresh_catalogue

    config, started, shop = required_config(ctx), time.time(), shop_source(required_config(ctx))
    if not (items := config.items or (shop and config.events[0])):
        raise InputError(f"{config.path} names no items, so there is no catalogue to read.")
    stores = find_stores(config.log, store) if store or config.log.is_dir() else []
    read = partial(read_catalogue, with_variables(items), columns=config.columns, encoding=config.encoding)
    with remembering_sources(config, store):
        for path in [model, *_models_of_arms(arms)]:
            has_changed = refresh_catalogue(path, read, stores, force)
            typer.echo(f"{path}: the catalogue {'is updated' if has_changed else 'has not changed'}.", err=True)
    note_success(model, "sync", started)


def _models_of_arms(arms: Path | None) -> list[Path]:
    from purerec.recommender import read_arms

    return sorted({arm.settings["model"] for arm in read_arms(arms).arms if "model" in arm.settings}) if arms else []


def _jobs(config: ShopConfig, model: Path, options: ServeOptions) -> list["ScheduledJob"]:
    """The refit comes first. Each run reads purerec.toml afresh, so a change to the sources needs no restart."""
    from purerec.data.store import store_location
    from purerec.upkeep import ScheduledJob, daily_at, every

    store = str(store_location(options.log, options.store))

    def command(*words: object) -> partial[None]:
        return partial(_run_command, list(map(str, ["--config", config.path, *words, "--store", store])))

    refit = command("fit", "--out", model, "--log", options.log)
    jobs = [ScheduledJob("refit", model, refit, daily_at(config.refit_at), max_seconds=12 * _HOUR)]
    if config.items or shop_source(config):
        reread = command("sync", model, *(["--arms", options.arms] if options.arms else []))
        jobs.append(ScheduledJob("sync", model, reread, every(_HOUR), max_seconds=4 * _HOUR))
    if shop_source(config):
        read_changes = partial(_sync_changes, config, store)
        jobs.append(ScheduledJob("orders", model, read_changes, every(_ORDERS_SECONDS), max_seconds=4 * _HOUR))
    compact = command("compact", model, "--log", options.log)
    return [*jobs, ScheduledJob("compact", options.log, compact, daily_at(config.refit_at), max_seconds=12 * _HOUR)]


def _run_command(words: list[str]) -> None:
    """In a child process. The app is found by name, since it imports this module."""
    commands = import_module("purerec.cli.app")
    commands.prepare_output()
    try:
        commands.app(words, "purerec", standalone_mode=False)
    except typer.TyperException as error:  # Such as a bad value under [fit].
        raise InputError(error.format_message()) from None


def _sync_changes(config: ShopConfig, store: str) -> None:
    from purerec.data import woocommerce
    from purerec.data.store import Store

    if shop := shop_source(config):
        woocommerce.sync(woocommerce.ShopApi(shop.url), woocommerce.ShopCopy(Store(store), shop), thorough=False)
