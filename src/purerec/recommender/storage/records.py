"""Taking a model apart into a JSON outline and plain arrays and tables, and putting it together again.

Only the classes that the model's own annotations name are ever built, so a stored model cannot run code.
"""

import dataclasses
import hashlib
import json
from collections.abc import Callable
from datetime import datetime, timedelta
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
import polars as pl

Part = np.ndarray | pl.DataFrame


def take_apart(model: object) -> tuple[Any, dict[str, Part]]:
    """The outline, in which each array and table is a file name, and those parts by name."""
    parts: dict[str, Part] = {}

    def outline(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, np.ndarray | pl.DataFrame):
            name = ".".join((*path, "npy" if isinstance(value, np.ndarray) else "parquet"))
            parts[name] = value
            return {"file": name}
        if names := _field_names(type(value)):
            return {name: outline(getattr(value, name), (*path, name)) for name in names}
        if isinstance(value, datetime):
            return value.isoformat()
        return value.total_seconds() if isinstance(value, timedelta) else value

    return outline(model, ()), parts


def put_together(kind: Any, outline: Any, read_part: Callable[[str], Part]) -> Any:
    if outline is None:
        return None
    if isinstance(outline, dict) and outline.keys() == {"file"}:
        return read_part(outline["file"])
    if get_origin(kind) in (Union, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    if _field_names(kind):
        kinds = get_type_hints(kind)
        return kind(**{name: put_together(kinds[name], value, read_part) for name, value in outline.items()})
    if kind is datetime:
        return datetime.fromisoformat(outline)
    return timedelta(seconds=outline) if kind is timedelta else outline


def content_hash(model: object) -> str:
    outline, parts = take_apart(model)
    digest = hashlib.sha256(json.dumps(outline).encode())
    for part in parts.values():
        digest.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else part.write_csv().encode())
    return digest.hexdigest()[:32]


def _field_names(kind: Any) -> tuple[str, ...]:
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind) if field.init)
    return getattr(kind, "_fields", ())
