"""`purerec.toml`: where a shop's data is, how it is read, and how it is served. It imports nothing heavy."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import time
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from purerec import defaults
from purerec.runtime.errors import InputError

CONFIG_FILE = Path("purerec.toml")
STATE_VARIABLE, STORE_VARIABLE = "PUREREC_STATE", "PUREREC_STORE"

_TEXTS = ("items", "users", "time_format", "encoding", "rules", "arms", "model", "log", "store")
_LISTS = ("events", "origins")
_BUILT_IN_ARMS = ("recommended", "within-slate")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class ShopConfig:
    """
    The file's settings. Paths are as seen from the working folder, and `${VARIABLES}` in addresses are still unread.

    refit_at: in the machine's time zone.
    origins: the sites whose pages may call the browser's routes, as browsers name them.
    columns: as for `read_dataset`.
    options: for each command that has a table of its own, the defaults of its other options.
    """

    path: Path
    model: Path
    log: Path
    events: tuple[str, ...] = ()
    items: str | None = None
    users: str | None = None
    time_format: str | None = None
    encoding: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    rules: Path | None = None
    arms: Path | None = None
    store: str | None = None
    refit_at: time = time(3)
    origins: tuple[str, ...] = ()
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


def read_config(path: Path) -> ShopConfig:
    try:
        return parse_config(path, tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except FileNotFoundError:
        raise InputError(f"There is no {path}. Write it with: purerec init EVENTS --items ITEMS") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None


def parse_config(path: Path, document: dict[str, Any]) -> ShopConfig:
    try:
        return _parsed(path, document)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def is_address(location: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+:]+://", location))


def with_variables(location: str) -> str:
    """The location with the value of each `${VARIABLE}`, which is how the file names a secret without holding it."""
    if missing := [name for name in _VARIABLE.findall(location) if not os.environ.get(name)]:
        raise InputError(f"{CONFIG_FILE} needs the environment variable {missing[0]}, which is not set.")
    return _VARIABLE.sub(lambda variable: os.environ[variable[1]], location)


def parse_origin(text: str) -> str:
    """A site as a browser's Origin header names it: in lower case, with no path and no default port."""
    try:
        url = urlsplit(text.strip())
        host, port = (url.hostname or "").encode("idna").decode(), url.port
    except ValueError:
        host = ""
    if not host or url.scheme not in _DEFAULT_PORTS or url.path.strip("/") or url.query or set("@*") & set(url.netloc):
        raise InputError(f"{text!r} is not an origin. Give the site's scheme and host, such as https://shop.example")
    host = f"[{host}]" if ":" in host else host
    return f"{url.scheme}://{host}" + (f":{port}" if port not in (None, _DEFAULT_PORTS[url.scheme]) else "")


def unknown_setting_error(key: str, known: list[str], where: str = "") -> InputError:
    close = get_close_matches(key, known, 1)
    remedy = f"Did you mean {close[0]!r}?" if close else f"The settings are {', '.join(known)}."
    return InputError(f"{key!r} is not a setting{where}. {remedy}")


def _parsed(path: Path, document: dict[str, Any]) -> ShopConfig:
    columns = _flattened(document.pop("columns", {}))
    options = {name: document.pop(name) for name in list(document) if isinstance(document[name], dict)}
    refit_at = _time_of_day(document.pop("refit_at", ShopConfig.refit_at))
    for key, value in document.items():
        if key not in (*_TEXTS, *_LISTS):
            raise unknown_setting_error(key, sorted((*_TEXTS, *_LISTS, "refit_at", "columns")))
        values = value if key in _LISTS and isinstance(value, list) else [value]
        if not all(isinstance(one, str) and one for one in values):
            raise InputError(f"{key} must be text in quotes{', or a list of such' if key in _LISTS else ''}.")
        document[key] = values if key in _LISTS else value

    def anchored(location: str) -> str:
        is_anchored = is_address(location) or location.startswith("${")
        return location if is_anchored else str(path.parent / Path(location).expanduser())

    def file(key: str) -> Path | None:
        return Path(with_variables(anchored(document[key]))) if key in document else None

    state = Path(os.environ.get(STATE_VARIABLE) or path.parent)
    tables = {key: anchored(document[key]) for key in ("items", "users", "store") if key in document}
    return ShopConfig(
        path=path,
        model=file("model") or state / defaults.MODEL,
        log=file("log") or state / defaults.LOG,
        events=tuple(map(anchored, document.get("events", ()))),
        items=tables.get("items"),
        users=tables.get("users"),
        time_format=document.get("time_format"),
        encoding=document.get("encoding"),
        columns=columns,
        rules=file("rules"),
        arms=Path(document["arms"]) if document.get("arms") in _BUILT_IN_ARMS else file("arms"),
        store=os.environ.get(STORE_VARIABLE) or tables.get("store"),
        refit_at=refit_at,
        origins=tuple(map(parse_origin, document.get("origins", ()))),
        options=options,
    )


def _flattened(columns: object, prefix: str = "") -> dict[str, str]:
    """TOML reads `items.price = "Preis"` as a table within a table."""
    if not isinstance(columns, dict):
        raise InputError('columns must be a table: a line [columns], and below it lines such as user = "Kunde".')
    flat: dict[str, str] = {}
    for role, name in columns.items():
        if isinstance(name, dict):
            flat |= _flattened(name, f"{prefix}{role}.")
        elif type(name) in (str, int):
            flat[f"{prefix}{role}".lower()] = str(name)
        else:
            hint = " Settings that are not columns go above [columns]." if isinstance(name, list) else ""
            raise InputError(f"columns.{prefix}{role} must be a header in quotes, or a column's number.{hint}")
    if misplaced := [key for key in flat if key in (*_TEXTS, *_LISTS, "refit_at")]:
        raise InputError(f"{misplaced[0]} is not a column. Move its line above [columns].")
    return flat


def _time_of_day(value: object) -> time:
    if isinstance(value, time):
        return value
    if isinstance(value, str) and (clock := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", value)):
        return time(int(clock[1]), int(clock[2]), int(clock[3] or 0))
    raise InputError(f'refit_at must be a time of day such as "03:00", not {value!r}.')
