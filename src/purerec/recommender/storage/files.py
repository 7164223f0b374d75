"""A model's folder: saving, reading, rolling back and erasing users.

Writers take turns under a lock and replace the manifest last, in one step. Readers need no lock: they find the whole
old model or the whole new one. The last three models that were replaced stay, under manifests of their own.
"""

import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import polars as pl
from filelock import FileLock

from purerec.data import replacing, sync_to_disk
from purerec.data.logs import erased_among
from purerec.recommender.fitted import FittedModel
from purerec.recommender.storage.manifest import (
    ERASED,
    LOCK,
    MANIFEST,
    UNFINISHED,
    Manifest,
    erased_digests,
    holds_no_model,
    write_parts,
)
from purerec.recommender.updates import without_users
from purerec.runtime.errors import InputError, ModelError

_EARLIER = "previous.json", "previous-2.json", "previous-3.json"  # the latest first

Result = TypeVar("Result")
_USER_TABLES = {"catalogue.users.parquet", "recent_orders.lines.parquet"}


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuse a path that holds anything but a model."""
    folder = Path(path)
    try:
        if not holds_no_model(folder):
            Manifest.read(folder)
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
            new = write_parts(without_users(model, erased_digests(folder)), folder)
        except BaseException:
            if is_new and holds_no_model(folder):
                shutil.rmtree(folder, ignore_errors=True)
            raise
        with suppress(ModelError):  # A damaged model must not push out a sound earlier one, and nor must a repeat.
            old = Manifest.read(folder)
            if any(old.body[key] != new.body[key] for key in ("model", "checksums")):
                old.check_parts()
                _write_earlier(folder, [old.text, *_earlier(folder).values()])
        _replace(folder / MANIFEST, new.text)
    if is_new:
        sync_to_disk(folder.parent)


def update(path: str | os.PathLike[str], change: Callable[[FittedModel], FittedModel]) -> bool:
    """Replace the model by `change(model)`, without keeping the old one for `roll_back`. Returns whether it changed."""
    folder = Path(path)
    Manifest.read(folder)
    with _writing(folder):
        old = Manifest.read(folder).model()
        if (new := change(old)) is not old:
            _replace(folder / MANIFEST, write_parts(new, folder).text)
        return new is not old


def copy(path: str | os.PathLike[str], to: Path) -> None:
    """Copy the model, without the earlier ones, into a folder that holds none. A fit may replace it meanwhile."""

    def copy_files(manifest: Manifest) -> None:
        with _writing(to):
            (home := to / manifest.body["parts"]).mkdir(exist_ok=True)
            for name in manifest.body["checksums"]:
                sync_to_disk(Path(shutil.copyfile(manifest.checked_file(name), home / name)))
            sync_to_disk(home)
            _replace(to / MANIFEST, manifest.text)
            _replace(to / ERASED, "\n".join(sorted(erased_digests(manifest.folder))).encode())

    to.mkdir(parents=True, exist_ok=True)
    _reading(Path(path), copy_files)


def read(path: str | os.PathLike[str]) -> FittedModel:
    """Arrays are memory-mapped, after a pass that checks every file."""
    return _reading(Path(path), Manifest.model)


def erase_users(path: str | os.PathLike[str], digests: Collection[str]) -> bool:
    """Remove users, by `user_digest`, from the folder's models and from later saves. Returns whether any was found."""
    folder = Path(path)
    Manifest.read(folder)
    try:
        with _writing(folder):
            if not (listed := erased_digests(folder)).issuperset(digests):
                _replace(folder / ERASED, "\n".join(sorted(listed.union(digests))).encode())
            holders = _manifests_with_users(folder, digests)
            for name, manifest in holders.items():
                if manifest is None:
                    (folder / name).unlink()
                else:
                    _replace(folder / name, write_parts(without_users(manifest.model(), digests), folder).text)
            return bool(holders)
    except OSError:
        if _manifests_with_users(folder, digests):  # A read-only folder will do if it never had them.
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
        Manifest.read(folder)
        raise ModelError(f"{folder} holds no previous model. One is kept from the time that a fit replaces it.")
    with _writing(folder):
        earlier = _earlier(folder)
        if not 1 <= steps <= len(earlier):
            raise InputError(f"{folder} cannot go back {steps} steps, since it keeps {len(earlier)} of its models.")
        name = list(earlier)[steps - 1]
        Manifest.read(folder, name).check_parts()
        current = [(folder / MANIFEST).read_bytes()] if (folder / MANIFEST).is_file() else []
        _replace(folder / MANIFEST, earlier.pop(name))
        _write_earlier(folder, [*current, *earlier.values()])


def earlier_models(path: str | os.PathLike[str]) -> list[str]:
    """A line about each model that `roll_back` can reach, from one step back."""

    def described(name: str) -> str:
        try:
            model = Manifest.read(Path(path), name).body["model"]
        except ModelError:
            return "damaged"
        end = f", whose log ends at {model['end'][:16].replace('T', ' ')}" if model["end"] else ""
        return f"model {model['fingerprint'][:8]}{end}"

    return [described(name) for name in _earlier(Path(path))]


def _earlier(folder: Path) -> dict[str, bytes]:
    """The texts of the earlier models' manifests, by name, the latest first."""
    return {name: (folder / name).read_bytes() for name in _EARLIER if (folder / name).is_file()}


def _write_earlier(folder: Path, manifests: list[bytes]) -> None:
    """Make these the earlier models. The oldest is written first, so that a crash meanwhile loses no other."""
    for name, text in reversed(list(zip(_EARLIER, manifests, strict=False))):
        _replace(folder / name, text)
    for name in _EARLIER[len(manifests) :]:
        (folder / name).unlink(missing_ok=True)


def _manifests_with_users(folder: Path, digests: Collection[str]) -> dict[str, Manifest | None]:
    """The manifests whose models hold any of these users. None stands for an earlier one too damaged to tell."""
    holders: dict[str, Manifest | None] = {}
    for name in (MANIFEST, *_earlier(folder)):
        try:
            manifest = Manifest.read(folder, name)
            for table in _USER_TABLES & manifest.body["checksums"].keys():
                users = pl.read_parquet(manifest.checked_file(table), columns=["user_id"], glob=False)
                holders |= {name: manifest} if erased_among(users["user_id"].unique(), digests) else {}
        except ModelError:
            if name == MANIFEST:
                raise
            holders[name] = None
    return holders


def _reading(folder: Path, read: Callable[[Manifest], Result]) -> Result:
    """Call `read` on the manifest, and retry if parts go missing because the model was replaced meanwhile."""
    while True:
        manifest = Manifest.read(folder)
        try:
            return read(manifest)
        except (ModelError, FileNotFoundError):
            if Manifest.read(folder) == manifest:
                raise


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    """Hold the folder's lock. Afterwards, delete the parts that no manifest names."""
    with FileLock(folder / LOCK):
        try:
            yield
        finally:
            named = b"".join(
                (folder / name).read_bytes() for name in (MANIFEST, *_EARLIER) if (folder / name).is_file()
            )
            for entry in folder.glob("*"):
                if UNFINISHED.fullmatch(entry.name) and entry.name.encode() not in named:
                    shutil.rmtree(entry, ignore_errors=True)


def _replace(path: Path, text: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(text)
