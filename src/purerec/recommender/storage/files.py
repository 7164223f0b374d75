"""A model on disk: a folder with a manifest, and the arrays and tables that the manifest names.

The manifest is replaced last and in one step, so a reader finds the whole old model or the whole new one.
"""

import json
import os
import re
import shutil
import uuid
import zlib
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from purerec.recommender.storage.records import Part, put_together, take_apart
from purerec.runtime.errors import InputError, ModelError

FORMAT, FORMAT_VERSION = "purerec-model", 1
MANIFEST = "manifest.json"
_PARTS_FOLDER = re.compile(r"parts-[0-9a-f]{32}")

Stored = TypeVar("Stored")


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuse a path that holds anything but a model."""
    folder = Path(path)
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    try:
        _read_manifest(folder)
    except ModelError as error:
        raise InputError(
            f"{folder} is left as it is, since no model can be read there: {error} Choose another path."
        ) from error


def write(model: object, path: str | os.PathLike[str]) -> None:
    check_destination(path)
    folder = Path(path).resolve()
    is_new = not folder.exists()
    token = uuid.uuid4().hex
    home = folder.with_name(f".{folder.name}.{token}") if is_new else folder
    parts_folder = home / f"parts-{token}"
    replaced = [] if is_new else [entry for entry in folder.iterdir() if _PARTS_FOLDER.fullmatch(entry.name)]
    parts_folder.mkdir(parents=True)
    try:
        _write_parts(model, parts_folder)
        (parts_folder / MANIFEST).replace(home / MANIFEST)
        if is_new:
            home.rename(folder)
    except BaseException:
        shutil.rmtree(home if is_new else parts_folder, ignore_errors=True)
        raise
    for entry in replaced:
        shutil.rmtree(entry, ignore_errors=True)


def read(kind: type[Stored], path: str | os.PathLike[str]) -> Stored:
    """Arrays are memory-mapped, after a pass that checks every file."""
    folder = Path(path)
    manifest = _read_manifest(folder)
    body = manifest.get("body")
    if _checksum_of_json(body) != manifest.get("checksum"):
        raise _damaged(folder, f"{MANIFEST} has been changed")
    assert isinstance(body, dict)

    def read_part(name: str) -> Part:
        file = folder / body["parts"] / name
        if not file.is_file():
            raise _damaged(folder, f"{name} is missing")
        if _checksum_of_file(file) != body["checksums"][name]:
            raise _damaged(folder, f"{name} is cut short or changed")
        if file.suffix == ".parquet":
            return pl.read_parquet(file, glob=False).rechunk()
        # Copy-on-write, not read-only, which Numba takes for another type and would compile again.
        return np.asarray(np.load(file, mmap_mode="c", allow_pickle=False))

    return put_together(kind, body["model"], read_part)


def _write_parts(model: object, folder: Path) -> None:
    outline, parts = take_apart(model)
    for name, part in parts.items():
        with (folder / name).open("wb") as file:
            if isinstance(part, pl.DataFrame):
                part.write_parquet(file)
            else:
                np.save(file, part, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
    body = {
        "parts": folder.name,
        "checksums": {name: _checksum_of_file(folder / name) for name in parts},
        "model": outline,
    }
    manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, "checksum": _checksum_of_json(body), "body": body}
    with (folder / MANIFEST).open("w", encoding="utf-8") as text:
        json.dump(manifest, text, indent=1)
        text.flush()
        os.fsync(text.fileno())


def _read_manifest(folder: Path) -> dict[str, Any]:
    if not folder.exists():
        raise ModelError(f"There is no model at {folder}. Make one with `purerec fit EVENTS --out {folder}`.")
    if not (folder / MANIFEST).is_file():
        raise ModelError(f"{folder} is not a purerec model, which is a folder with a {MANIFEST}.")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except ValueError as error:
        raise _damaged(folder, f"{MANIFEST} is not JSON") from error
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ModelError(f"{folder} is not a purerec model: its {MANIFEST} describes something else.")
    version = manifest.get("format_version")
    if not isinstance(version, int) or version < 1:
        raise _damaged(folder, f"{MANIFEST} has no format version")
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{folder} was written by a newer purerec (format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}). Upgrade purerec to open it."
        )
    return manifest


def _damaged(folder: Path, cause: str) -> ModelError:
    return ModelError(f"The model at {folder} is damaged: {cause}. Copy it again, or fit it again.")


def _checksum_of_json(value: object) -> int:
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())


def _checksum_of_file(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
