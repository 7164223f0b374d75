"""`purerec init`."""

import os
import re
import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from purerec.cli.configured import config_path, remembering_sources
from purerec.cli.options import EVENTS, Columns, Encoding, Items, TimeFormat, Users, parse_columns
from purerec.config import ShopConfig, is_address, parse_config, parse_origin, with_variables
from purerec.runtime.errors import InputError
from purerec.runtime.progress import show_progress

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

    from purerec.data import Dataset, Source

_NEW_FILE = """\
# Every purerec command takes its defaults from here. Paths start at this file's folder.
rules = "rules.toml"
refit_at = "03:00"  # in this machine's time zone
origins = []  # the sites whose pages show recommendations, such as "https://shop.example"
"""
_NEW_RULES = (
    "# Business rules, such as: max_per_category = 3\n# The service takes up a change as soon as it is saved.\n"
)
_TABLES = ("events", "items", "users")
_OPTIONS = ("--column", "--time-format", "--encoding")
# This matches an option that an error message suggests. One that ends in a placeholder cannot be used as it is.
_SUGGESTED_OPTION = re.compile(rf"""(?:{"|".join(_OPTIONS)}) (?:'[^']*'|"[^"]*"|[\w.:=-]*[\w=])""")
_PLACEHOLDER = re.compile(r"\b(NAME|NUMBER|ROLE|FORMAT)$")
_SECRET_NAME = re.compile(r"(?i)key|token|secret|sig|pass|pwd|auth|credential")
_PLAIN_PARAMETERS = ("table", "query")


@dataclass(frozen=True)
class _ReadOptions:
    columns: dict[str, str]
    time_format: str | None
    encoding: str | None


def init(
    ctx: typer.Context,
    events: Annotated[list[str] | None, EVENTS] = None,
    items: Items = None,
    users: Users = None,
    origin: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="A site whose pages show recommendations. Repeat for more."),
    ] = None,
    column: Columns = None,
    time_format: TimeFormat = None,
    encoding: Encoding = None,
) -> None:
    """Read your orders and products, and write purerec.toml.

    It asks about any column that is unclear, and notes how the files were read. Then run `purerec up`.
    EVENTS may also be woocommerce+https://shop.example. In a file that exists, your other settings stay.
    """
    import tomlkit

    from purerec.data import replacing
    from purerec.data.woocommerce import ShopSource

    if not (events or items):
        raise InputError("Say where the orders and the products are: purerec init EVENTS --items ITEMS")
    path = config_path(ctx)
    document, shop = _read_document(path), ShopSource.of(events, items)
    if origin or (shop and not document.get("origins")):
        sites = origin or ["{}://{}".format(*urlsplit(shop.url if shop else ""))]
        document["origins"] = list(dict.fromkeys(map(parse_origin, sites)))
    variables: list[str] = []
    for key, given in zip(_TABLES, (events or [], [items or ""], [users or ""]), strict=True):
        locations = [_location_for_config(location, key, path, variables) for location in given if location]
        _set(document, key, locations[0] if len(locations) == 1 else locations)

    with remembering_sources(parse_config(path, document.unwrap()), None):
        sources = [
            events and list(map(with_variables, events)),
            *(one and with_variables(one) for one in (items, users)),
        ]
        options = _working_options(sources, _ReadOptions(parse_columns(column), time_format, encoding))
    _set(document, "time_format", options.time_format)
    _set(document, "encoding", options.encoding)
    document.pop("columns", None)
    if options.columns:
        document["columns"] = tomlkit.table().add(
            tomlkit.comment("How the files were read, so that tomorrow's are too.")
        )
        document["columns"].update(options.columns)
    config = parse_config(path, document.unwrap())
    if config.rules and not config.rules.exists():
        config.rules.write_text(_NEW_RULES, "utf-8")
    with replacing(path) as draft:
        draft.write_text(tomlkit.dumps(document), "utf-8")
    typer.echo(_next_steps(config, variables, has_shop=shop is not None))


def _read_document(path: Path) -> "TOMLDocument":
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    try:
        return tomlkit.parse(path.read_text("utf-8-sig") if path.exists() else _NEW_FILE)
    except (TOMLKitError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}. Mend it, or delete it.") from None


def _set(document: "TOMLDocument", key: str, value: object) -> None:
    if value:
        document[key] = value
    else:
        document.pop(key, None)


def _location_for_config(location: str, table: str, file: Path, variables: list[str]) -> str:
    """Make a path relative to the file, or replace an address's secrets by variables and list them in `variables`."""
    if not is_address(location):
        is_anchored = Path(location).is_absolute() or location.startswith(("~", "${"))
        return location if is_anchored else Path(os.path.relpath(location, file.parent)).as_posix()

    def with_variable(kept: str, secret: str = "", *, what: str) -> str:
        if not secret or re.fullmatch(r"\$\{\w+\}", secret):
            return kept + secret
        name = re.sub(r"[^A-Z0-9]+", "_", f"PUREREC_{table}_{what}".upper())
        variables.append(f"{name}_{len(variables)}" if name in variables else name)
        return f"{kept}${{{variables[-1]}}}"

    def parameter(found: re.Match[str]) -> str:
        name, value = found[2], found[3]
        is_secret = name not in _PLAIN_PARAMETERS and (_SECRET_NAME.search(name) or re.search(r"\w{20}", value))
        return with_variable(found[1], value, what=name) if is_secret else found[0]

    # A query takes the rest of the address. A login with no password is a token on the web, and a name elsewhere.
    address, query = re.split(r"(?=[?&]query=)|\Z", location, maxsplit=1)
    login = r"(://[^:@/]*:)([^/]*)(?=@)" + (r"|(://)([^:/]+)(?=@)" if address.lower().startswith("http") else "")
    address = re.sub(
        login, lambda found: with_variable(*filter(None, found.groups()), what="password"), address, count=1
    )
    return re.sub(r"([?&]([^=&]+)=)([^&]*)", parameter, address) + query


def _working_options(sources: list, options: _ReadOptions) -> _ReadOptions:
    """Ask until the sources can be read, and return the options with the detected columns added."""
    from purerec.data import Budget, read_dataset, with_encoding
    from purerec.data.io.sources import fetch
    from purerec.data.settled import settled_columns
    from purerec.data.woocommerce import shop_url

    fetched: dict[str | None, list[Source | None]] = {}

    def read(options: _ReadOptions) -> "Dataset":
        if options.encoding not in fetched:
            named = zip(_TABLES, sources, strict=True)
            fetched[options.encoding] = [
                one or None if not one or shop_url(one) else fetch(with_encoding(one, options.encoding), what)
                for what, one in named
            ]
        events, items, users = fetched[options.encoding]
        return read_dataset(
            events, items, users, columns=options.columns, time_format=options.time_format, budget=Budget.for_reading()
        )

    while True:
        try:
            with show_progress():
                dataset = read(options)
            break
        except InputError as error:
            if not (_can_ask() and any(option in str(error) for option in _OPTIONS)):
                raise
            options = _ask_for_options(str(error), options)
    typer.echo(dataset.account, err=True)

    files = [table for table, source in zip(_TABLES, sources, strict=True) if source and not shop_url(source)]
    columns = settled_columns(dataset, options.columns, files, lambda more: read(replace(options, columns=more)))
    return replace(options, columns=columns)


def _can_ask() -> bool:
    return sys.stdin.isatty()


def _ask_for_options(problem: str, options: _ReadOptions) -> _ReadOptions:
    suggestions = [
        suggestion
        for suggestion in dict.fromkeys(_SUGGESTED_OPTION.findall(problem))
        if not _PLACEHOLDER.search(suggestion)
    ]
    typer.echo(
        "\n".join([f"\n{problem}", *(f"  {n}  {suggestion}" for n, suggestion in enumerate(suggestions, 1))]), err=True
    )
    while True:
        typed = typer.prompt("A number, or options" if suggestions else "Options", err=True).strip()
        try:
            words = shlex.split(suggestions[int(typed) - 1] if typed.isdecimal() and int(typed) else typed)
            given = list(zip(words[::2], words[1::2], strict=True))
            if given and all(option in _OPTIONS for option, _ in given):
                columns = parse_columns([value for option, value in given if option == "--column"])
                time_format, encoding = (dict(given).get(option) for option in _OPTIONS[1:])
                return _ReadOptions(
                    options.columns | columns, time_format or options.time_format, encoding or options.encoding
                )
        except (ValueError, IndexError):
            pass
        typer.echo("Type options as the message shows them, such as --column user=client. Ctrl+C stops.", err=True)


def _next_steps(config: ShopConfig, variables: list[str], has_shop: bool) -> str:
    from purerec.data.woocommerce import WEBHOOK_VARIABLE

    lines = [f"Wrote {config.path}."]
    if variables:
        lines.append(f"It holds no secret. Set {' and '.join(variables)} to what the addresses had in their place.")
    if has_shop:
        lines.append(
            "For sell-outs and orders at once, add webhooks for products and orders that deliver to this service's "
            f"/v1/hooks/woocommerce, and put their secret in {WEBHOOK_VARIABLE}."
        )
    if not config.origins:
        lines.append("To show recommendations on a site, add it to origins there, or give init --origin.")
    return "\n".join([*lines, "Next: purerec up"])
