"""Give every command its defaults from `purerec.toml`. Options on the command line take precedence."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from typer.core import TyperCommand

from purerec.cli.in_force import rules_in_force
from purerec.config import CONFIG_FILE, ShopConfig, read_config, unknown_setting_error, with_variables
from purerec.runtime.errors import InputError

if TYPE_CHECKING:
    from purerec.data.woocommerce import ShopSource

CONFIG_PATH, _CONFIG = "purerec.config_path", "purerec.config"  # keys of `Context.meta`

_WITHOUT_DEFAULTS = ("demo", "init", "paper")
_SERVING = ("serve", "up")
# For commands that do not call it `events`: the parameter for the shop's events, and its prefix in --column.
_EVENTS = {"compare": ("outcomes", "outcomes."), "estimate": ("outcomes", "outcomes.")}
_OTHER_TABLES = ("items", "users")


class ConfiguredCommand(TyperCommand):
    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        path: Path | None = ctx.meta.get(CONFIG_PATH)
        if ctx.info_name in _WITHOUT_DEFAULTS or "--help" in args or not (path or CONFIG_FILE.is_file()):
            return super().parse_args(ctx, args)
        config = ctx.meta[_CONFIG] = read_config(path or CONFIG_FILE)
        ctx.default_map = _shared_defaults(str(ctx.info_name), config) | _own_defaults(ctx, config)
        rest = super().parse_args(ctx, args)
        # `recommend` needs the sources, and their secrets, only for a sampled model. It then adds them itself.
        has_own_tables = "items" in ctx.params and ctx.info_name != "recommend" and add_sources(ctx, config)
        if "store" in ctx.params and config.store and not ctx.params["store"] and _uses_own_log(ctx, config):
            ctx.params["store"] = with_variables(config.store)
        if _uses_own_rules(ctx, config):
            ctx.params["rules"] = ctx.with_resource(rules_in_force(config))
        elif _replaces_own_rules(ctx, config):
            typer.echo(f"{ctx.params['rules']} replaces {config.rules}, whose rules do not hold in this run.", err=True)
        if has_own_tables:
            ctx.with_resource(remembering_sources(config, ctx.params.get("store")))
        return rest


def config_path(ctx: typer.Context) -> Path:
    return ctx.meta.get(CONFIG_PATH) or CONFIG_FILE


def config_of(ctx: typer.Context) -> ShopConfig | None:
    return ctx.meta.get(_CONFIG)


def required_config(ctx: typer.Context) -> ShopConfig:
    return config_of(ctx) or read_config(config_path(ctx))


@contextmanager
def remembering_sources(config: ShopConfig, store: str | None) -> Iterator[None]:
    """Inside it, the log folder notes downloads, and a WooCommerce shop is read through its copy in the store."""
    from purerec.data.io.web import noting_downloads
    from purerec.data.store import store_location
    from purerec.data.woocommerce import kept_in

    with noting_downloads(config.log), ExitStack() as stack:
        if shop := shop_source(config):
            location = store_location(config.log, store or (config.store and with_variables(config.store)))
            stack.enter_context(kept_in(location, shop))
        yield


def shop_source(config: ShopConfig) -> "ShopSource | None":
    from purerec.data.woocommerce import ShopSource

    events, items = [_expanded_if_shop(one) for one in config.events], config.items and _expanded_if_shop(config.items)
    return ShopSource.of(events, items)


def _expanded_if_shop(location: str) -> str:
    """Expand variables only in a shop's address, so that serving needs none of the other tables' secrets."""
    return with_variables(location) if location.lower().startswith("woocommerce+") else location


def _shared_defaults(command: str, config: ShopConfig) -> dict[str, Any]:
    """Return defaults by parameter name. A name that the command lacks is ignored."""
    values: dict[str, Any] = {} if command == "recommend" else {"events": list(config.events)}
    if command in ("fit", "forget"):
        values |= {"out": config.model, "models": [config.model] * config.model.is_dir()}
        # Until the service has run, the folder has neither its store nor the note of where that is.
        values |= {"log": [str(config.log)] * any(config.log.glob("store*"))}
    elif command in ("compare", "estimate"):
        values |= {"log": str(config.log), "target": config.model}
    else:
        values |= {"rules": config.rules} | ({} if command == "evaluate" else {"model": config.model})
    if command in (*_SERVING, "backup", "compact", "restore", "sync"):
        values |= {"log": config.log, "arms": config.arms, "origin": list(config.origins)}
    return {name: value for name, value in values.items() if value}


def _own_defaults(ctx: typer.Context, config: ShopConfig) -> dict[str, Any]:
    """A table such as [fit] holds that command's options, under their names without the dashes. `up` reads [serve]."""
    commands = getattr(ctx.find_root().command, "commands", {})
    own: dict[str, Any] = {}
    for table, options in config.options.items():
        try:
            if table not in commands:
                raise unknown_setting_error(table, sorted([*commands, "columns"]))
            names = {flag[2:]: one for one in commands[table].params for flag in one.opts if flag.startswith("--")}
            for key, value in options.items():
                if (parameter := names.get(key.replace("_", "-"))) is None:
                    raise unknown_setting_error(key, sorted(names), f" of [{table}]")
                if table == ctx.info_name or {table, ctx.info_name} <= set(_SERVING):
                    own[parameter.name] = [value] if parameter.multiple and not isinstance(value, list) else value
        except InputError as error:
            raise InputError(f"{config.path}: {error}") from None
    return own


def _uses_own_rules(ctx: typer.Context, config: ShopConfig) -> bool:
    """Whether the rules come from the file. The service follows the console by itself, and `estimate` takes none."""
    source = ctx.get_parameter_source("rules")
    if not source or source.name == "COMMANDLINE" or ctx.info_name in (*_SERVING, "estimate"):
        return False
    return (ctx.default_map or {}).get("rules") == config.rules


def _replaces_own_rules(ctx: typer.Context, config: ShopConfig) -> bool:
    given = ctx.params.get("rules")
    return bool(given and config.rules and Path(given).resolve() != config.rules.resolve())


def _uses_own_log(ctx: typer.Context, config: ShopConfig) -> bool:
    """Whether the log is the configured one. Another service's log names its own store."""
    given = ctx.params.get("log", config.log) or ()
    logs = given if isinstance(given, list | tuple) else [given]
    return ctx.info_name in _SERVING or config.log.resolve() in [Path(log).resolve() for log in logs]


def add_sources(ctx: typer.Context, config: ShopConfig) -> bool:
    """Fill in the file's tables and how they are read. A table on the command line gets none of those settings.

    Returns whether both the events and the items come from the file.
    """
    params = ctx.params
    events, prefix = _EVENTS.get(str(ctx.info_name), ("events", ""))
    sources = {events: config.events, "items": (config.items,), "users": (config.users,)}
    from_config = set()
    for name, locations in sources.items():
        if name not in params or not (locations and locations[0]):
            continue
        if not (typed := params[name]) and name == events and ctx.info_name == "estimate":
            return False  # `estimate` judges clicks unless it is given outcomes.
        if not typed or list(locations) == (list(typed) if name == events else [typed]):
            filled = [with_variables(str(location)) for location in locations]
            params[name] = filled if name == events else filled[0]
            from_config.add(name)
    typed_roles = {choice.partition("=")[0].strip().lower() for choice in params["column"] or ()}
    for role, header in config.columns.items():
        table = role.partition(".")[0] if role.startswith(tuple(f"{name}." for name in _OTHER_TABLES)) else events
        bare = prefix + role.removeprefix("events.")
        role = bare if prefix and table == events else role
        if table in from_config and not {role, bare} & typed_roles:
            params["column"] = [*(params["column"] or ()), f"{role}={header}"]
    if events in from_config or (not config.events and "items" in from_config):
        params["time_format"] = params["time_format"] or config.time_format
        params["encoding"] = params["encoding"] or config.encoding
    return all(name in from_config or not params[name] for name in (events, "items"))
