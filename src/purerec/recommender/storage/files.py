"""A model on disk: a folder with a manifest, and the arrays and tables that the manifest names.

Writers take turns under a lock and replace the manifest last, in one step. Readers need no lock: they find the whole
old model or the whole new one. The last three models that were replaced stay, under manifests of their own.
"""

import json
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl
from filelock import FileLock

from purerec import defaults
from purerec.data import replacing, sync_to_disk
from purerec.data.logs import erased_among
from purerec.recommender.fitted import FittedModel
from purerec.recommender.storage.migrations import FORMAT_VERSION
from purerec.recommender.storage.records import Part, put_together, take_apart
from purerec.recommender.updates import without_users
from purerec.runtime.errors import InputError, ModelError

FORMAT = "purerec-model"
MANIFEST, _LOCK = "manifest.json", ".lock"
_EARLIER = "previous.json", "previous-2.json", "previous-3.json"  # the latest first
_ERASED = "erased.txt"  # the digests of users whom no model here may hold
# What a save writes before its manifest is in place, and so what a killed one leaves behind.
_UNFINISHED = re.compile(r"parts-[0-9a-f]{32}|\.(manifest\.json|previous(-\d)?\.json|erased\.txt)\.\w+")

Result = TypeVar("Result")
_USER_TABLES = {"catalogue.users.parquet", "recent_orders.lines.parquet"}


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
        model = put_together(self.body["model"], self.version, self.part)
        return replace(model, erased=frozenset(_erased(self.folder)))

    def check_parts(self) -> None:
        for part in self.body["checksums"]:
            self.checked_file(part)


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
        with suppress(ModelError):  # A damaged model must not push out a sound earlier one, and nor must a repeat.
            old = _Manifest.read(folder)
            if any(old.body[key] != new.body[key] for key in ("model", "checksums")):
                old.check_parts()
                _keep(folder, [old.text, *_earlier(folder).values()])
        _replace(folder / MANIFEST, new.text)
    if is_new:
        sync_to_disk(folder.parent)


def update(path: str | os.PathLike[str], change: Callable[[FittedModel], FittedModel]) -> bool:
    """Replace the model by `change` of it, which is no step for `roll_back`. Says if that was another model."""
    folder = Path(path)
    _Manifest.read(folder)
    with _writing(folder):
        old = _Manifest.read(folder).model()
        if (new := change(old)) is not old:
            _replace(folder / MANIFEST, _write_parts(new, folder).text)
        return new is not old


def copy(path: str | os.PathLike[str], to: Path) -> None:
    """Copy the model, without the earlier ones, into a folder that holds none. A fit may replace it meanwhile."""

    def copy_files(manifest: _Manifest) -> None:
        with _writing(to):
            (home := to / manifest.body["parts"]).mkdir(exist_ok=True)
            for name in manifest.body["checksums"]:
                sync_to_disk(Path(shutil.copyfile(manifest.checked_file(name), home / name)))
            sync_to_disk(home)
            _replace(to / MANIFEST, manifest.text)
            _replace(to / _ERASED, "\n".join(sorted(_erased(manifest.folder))).encode())

    to.mkdir(parents=True, exist_ok=True)
    _reading(Path(path), copy_files)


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
    """The size of the model at `path`, without the earlier ones."""
    return _reading(
        Path(path), lambda stored: sum(file.stat().st_size for file in (stored.folder / stored.body["parts"]).iterdir())
    )


def roll_back(path: str | os.PathLike[str], steps: int = 1) -> None:
    """Put back the model from so many steps ago. The one that it replaces is then one step back."""
    folder = Path(path)
    if not _earlier(folder):
        _Manifest.read(folder)
        raise ModelError(f"{folder} holds no previous model. One is kept from the time that a fit replaces it.")
    with _writing(folder):
        earlier = _earlier(folder)
        if not 1 <= steps <= len(earlier):
            raise InputError(f"{folder} cannot go back {steps} steps, since it keeps {len(earlier)} of its models.")
        name = list(earlier)[steps - 1]
        _Manifest.read(folder, name).check_parts()
        current = [(folder / MANIFEST).read_bytes()] if (folder / MANIFEST).is_file() else []
        _replace(folder / MANIFEST, earlier.pop(name))
        _keep(folder, [*current, *earlier.values()])


def earlier_models(path: str | os.PathLike[str]) -> list[str]:
    """A line about each model that `roll_back` can reach, from one step back."""

    def described(name: str) -> str:
        try:
            model = _Manifest.read(Path(path), name).body["model"]
        except ModelError:
            return "damaged"
        end = f", whose log ends at {model['end'][:16].replace('T', ' ')}" if model["end"] else ""
        return f"model {model['fingerprint'][:8]}{end}"

    return [described(name) for name in _earlier(Path(path))]


def _earlier(folder: Path) -> dict[str, bytes]:
    """The texts of the earlier models' manifests, by name, the latest first."""
    return {name: (folder / name).read_bytes() for name in _EARLIER if (folder / name).is_file()}


def _keep(folder: Path, manifests: list[bytes]) -> None:
    """Make these the earlier models. The oldest is written first, so that a crash meanwhile loses no other."""
    for name, text in reversed(list(zip(_EARLIER, manifests, strict=False))):
        _replace(folder / name, text)
    for name in _EARLIER[len(manifests) :]:
        (folder / name).unlink(missing_ok=True)


def _erased(folder: Path) -> set[str]:
    return set((folder / _ERASED).read_text().split()) if (folder / _ERASED).is_file() else set()


def _holding(folder: Path, digests: Collection[str]) -> dict[str, _Manifest | None]:
    """The manifests whose models hold any of these users. None stands for an earlier one too damaged to tell."""
    holders: dict[str, _Manifest | None] = {}
    for name in (MANIFEST, *_earlier(folder)):
        try:
            manifest = _Manifest.read(folder, name)
            for table in _USER_TABLES & manifest.body["checksums"].keys():
                users = pl.read_parquet(manifest.checked_file(table), columns=["user_id"], glob=False)
                holders |= {name: manifest} if erased_among(users["user_id"].unique(), digests) else {}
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
    """Hold the folder's lock. Afterwards, delete the parts that no manifest names."""
    with FileLock(folder / _LOCK):
        try:
            yield
        finally:
            named = b"".join(
                (folder / name).read_bytes() for name in (MANIFEST, *_EARLIER) if (folder / name).is_file()
            )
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
    return all(
        entry.name in (_LOCK, "lost+found", defaults.UPKEEP) or _UNFINISHED.fullmatch(entry.name)
        for entry in folder.iterdir()
    )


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
