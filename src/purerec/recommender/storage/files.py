"""A model on disk: a folder with a manifest, and the arrays and tables that the manifest names.

Writers take turns under a lock and replace the manifest last, in one step. Readers need no lock: they find the whole
old model or the whole new one. The model that was replaced stays, under a second manifest, until the next save.
"""

import json
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl
from filelock import FileLock

from purerec.data import replacing, sync_to_disk
from purerec.data.logs import erased_among
from purerec.recommender.fitted import FittedModel
from purerec.recommender.storage.migrations import FORMAT_VERSION
from purerec.recommender.storage.records import Part, put_together, take_apart
from purerec.recommender.updates import without_users
from purerec.runtime.errors import InputError, ModelError

FORMAT = "purerec-model"
MANIFEST, _PREVIOUS, _LOCK = "manifest.json", "previous.json", ".lock"
_ERASED = "erased.txt"  # the digests of users whom no model here may hold
# What a save writes before its manifest is in place, and so what a killed one leaves behind.
_UNFINISHED = re.compile(r"parts-[0-9a-f]{32}|\.(manifest\.json|previous\.json|erased\.txt)\.\w+")

Result = TypeVar("Result")


@dataclass(frozen=True)
class _Manifest:
    folder: Path
    text: bytes
    version: int
    body: dict[str, Any]

    @classmethod
    def read(cls, folder: Path, name: str = MANIFEST) -> "_Manifest":
        if not (folder / name).is_file():
            if _is_vacant(folder):
                raise ModelError(f"There is no model at {folder}. Make one with `purerec fit EVENTS --out {folder}`.")
            if not (folder / name).is_file():  # A first save may have ended meanwhile.
                raise ModelError(f"{folder} is not a purerec model, which is a folder with a {name}.")
        text = (folder / name).read_bytes()
        try:
            manifest = json.loads(text)
        except ValueError as error:
            raise _damaged(folder, f"{name} is not JSON") from error
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise ModelError(f"{folder} is not a purerec model: its {name} describes something else.")
        version = manifest.get("format_version")
        if not isinstance(version, int) or version < 1:
            raise _damaged(folder, f"{name} has no format version")
        if version > FORMAT_VERSION:
            raise ModelError(
                f"{folder} was written by a newer purerec (format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}). Upgrade purerec to open it."
            )
        if _checksum_of_json(manifest.get("body")) != manifest.get("checksum"):
            raise _damaged(folder, f"{name} has been changed")
        return cls(folder, text, version, manifest["body"])

    def checked_file(self, name: str) -> Path:
        file = self.folder / self.body["parts"] / name
        if not file.is_file():
            raise _damaged(self.folder, f"{name} is missing")
        if _checksum_of_file(file) != self.body["checksums"][name]:
            raise _damaged(self.folder, f"{name} is cut short or changed")
        return file

    def part(self, name: str) -> Part:
        file = self.checked_file(name)
        if file.suffix == ".parquet":
            return pl.read_parquet(file, glob=False).rechunk()
        # Copy-on-write, not read-only, which Numba takes for another type and would compile again.
        return np.asarray(np.load(file, mmap_mode="c", allow_pickle=False))

    def model(self) -> FittedModel:
        return put_together(self.body["model"], self.version, self.part)

    def install(self, name: str) -> None:
        """Check the parts, and put this manifest in the folder under `name`."""
        for part in self.body["checksums"]:
            self.checked_file(part)
        _replace(self.folder / name, self.text)


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuse a path that holds anything but a model."""
    folder = Path(path)
    try:
        if not _is_vacant(folder):
            _Manifest.read(folder)
    except ModelError as error:
        raise InputError(
            f"{folder} is left as it is, since no model can be read there: {error} Choose another path."
        ) from error


def write(model: FittedModel, path: str | os.PathLike[str]) -> None:
    check_destination(path)
    folder = Path(path).resolve()
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with _writing(folder):
        try:
            new = _write_parts(without_users(model, _erased(folder)), folder)
        except BaseException:
            if is_new and _is_vacant(folder):
                shutil.rmtree(folder, ignore_errors=True)
            raise
        with suppress(ModelError):  # A damaged model must not push out a sound previous one, and nor must a repeat.
            old = _Manifest.read(folder)
            if any(old.body[key] != new.body[key] for key in ("model", "checksums")):
                old.install(_PREVIOUS)
        _replace(folder / MANIFEST, new.text)
    if is_new:
        sync_to_disk(folder.parent)


def read(path: str | os.PathLike[str]) -> FittedModel:
    """Arrays are memory-mapped, after a pass that checks every file."""
    return _reading(Path(path), _Manifest.model)


def erase_users(path: str | os.PathLike[str], digests: Collection[str]) -> bool:
    """Take users, by `user_digest`, out of the folder's models and those saved there later. Says if any was found."""
    folder = Path(path)
    _Manifest.read(folder)
    try:
        with _writing(folder):
            if not (listed := _erased(folder)).issuperset(digests):
                _replace(folder / _ERASED, "\n".join(sorted(listed.union(digests))).encode())
            holders = _holding(folder, digests)
            for name, manifest in holders.items():
                if manifest is None:
                    (folder / name).unlink()
                else:
                    _replace(folder / name, _write_parts(without_users(manifest.model(), digests), folder).text)
            return bool(holders)
    except OSError:
        if _holding(folder, digests):  # A read-only folder will do if it never had them.
            raise
        return False


def stored_bytes(path: str | os.PathLike[str]) -> int:
    """The size of the model at `path`, without the previous one."""
    return _reading(
        Path(path), lambda stored: sum(file.stat().st_size for file in (stored.folder / stored.body["parts"]).iterdir())
    )


def roll_back(path: str | os.PathLike[str]) -> None:
    """Swap the model at `path` with the one that it replaced. A second call undoes the first."""
    folder = Path(path)
    if not (folder / _PREVIOUS).is_file():
        _Manifest.read(folder)
        raise ModelError(f"{folder} holds no previous model. One is kept from the time that a fit replaces it.")
    with _writing(folder):
        current = (folder / MANIFEST).read_bytes() if (folder / MANIFEST).is_file() else b""
        _Manifest.read(folder, _PREVIOUS).install(MANIFEST)
        _replace(folder / _PREVIOUS, current)


def _erased(folder: Path) -> set[str]:
    return set((folder / _ERASED).read_text().split()) if (folder / _ERASED).is_file() else set()


def _holding(folder: Path, digests: Collection[str]) -> dict[str, _Manifest | None]:
    """The manifests whose models hold any of these users. None stands for a previous one too damaged to tell."""
    holders: dict[str, _Manifest | None] = {}
    for name in (MANIFEST, _PREVIOUS) if (folder / _PREVIOUS).is_file() else (MANIFEST,):
        try:
            manifest = _Manifest.read(folder, name)
            users = pl.read_parquet(manifest.checked_file("catalogue.users.parquet"), glob=False)
            holders |= {name: manifest} if erased_among(users["user_id"], digests) else {}
        except ModelError:
            if name == MANIFEST:
                raise
            holders[name] = None
    return holders


def _reading(folder: Path, read: Callable[[_Manifest], Result]) -> Result:
    """Parts that go missing because the model was replaced meanwhile are no damage: start again with the new one."""
    while True:
        manifest = _Manifest.read(folder)
        try:
            return read(manifest)
        except (ModelError, FileNotFoundError):
            if _Manifest.read(folder) == manifest:
                raise


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    """Hold the folder's lock. Afterwards, delete the parts that neither manifest names."""
    with FileLock(folder / _LOCK):
        try:
            yield
        finally:
            named = b"".join(file.read_bytes() for file in (folder / MANIFEST, folder / _PREVIOUS) if file.is_file())
            for entry in folder.glob("*"):
                if _UNFINISHED.fullmatch(entry.name) and entry.name.encode() not in named:
                    shutil.rmtree(entry, ignore_errors=True)


def _write_parts(model: FittedModel, folder: Path) -> _Manifest:
    outline, parts = take_apart(model)
    home = folder / f"parts-{uuid.uuid4().hex}"
    home.mkdir()
    for name, part in parts.items():
        with (home / name).open("wb") as file:
            if isinstance(part, pl.DataFrame):
                part.write_parquet(file)
            else:
                np.save(file, part, allow_pickle=False)
        sync_to_disk(home / name)
    sync_to_disk(home)
    sync_to_disk(folder)
    body = {"parts": home.name, "checksums": {name: _checksum_of_file(home / name) for name in parts}, "model": outline}
    manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, "checksum": _checksum_of_json(body), "body": body}
    text = json.dumps(manifest, indent=1).encode()
    return _Manifest(folder, text, FORMAT_VERSION, json.loads(text)["body"])


def _replace(path: Path, text: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(text)


def _is_vacant(folder: Path) -> bool:
    """Whether it holds nothing, but for what an unfinished first save or a fresh volume has."""
    if not folder.is_dir():
        return not folder.exists()
    return all(entry.name in (_LOCK, "lost+found") or _UNFINISHED.fullmatch(entry.name) for entry in folder.iterdir())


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
