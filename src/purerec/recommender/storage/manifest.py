"""One stored model: its manifest, and the checksummed arrays and tables that the manifest names."""

import json
import re
import uuid
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from purerec import defaults
from purerec.data import sync_to_disk
from purerec.recommender.fitted import FittedModel
from purerec.recommender.storage.migrations import FORMAT_VERSION
from purerec.recommender.storage.records import Part, from_record, to_record
from purerec.runtime.errors import ModelError

FORMAT = "purerec-model"
MANIFEST = "manifest.json"
LOCK = ".lock"
ERASED = "erased.txt"  # the digests of users whom no model here may hold
# What a save writes before its manifest is in place, and so what a killed one leaves behind.
UNFINISHED = re.compile(r"parts-[0-9a-f]{32}|\.(manifest\.json|previous(-\d)?\.json|erased\.txt)\.\w+")


@dataclass(frozen=True)
class Manifest:
    folder: Path
    text: bytes
    version: int
    body: dict[str, Any]

    @classmethod
    def read(cls, folder: Path, name: str = MANIFEST) -> "Manifest":
        if not (folder / name).is_file():
            if holds_no_model(folder):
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
        # The map is copy-on-write, because Numba takes a read-only array for another type and would compile again.
        return np.asarray(np.load(file, mmap_mode="c", allow_pickle=False))

    def model(self) -> FittedModel:
        model = from_record(self.body["model"], self.version, self.part)
        return replace(model, erased=frozenset(erased_digests(self.folder)))

    def check_parts(self) -> None:
        for part in self.body["checksums"]:
            self.checked_file(part)


def erased_digests(folder: Path) -> set[str]:
    return set((folder / ERASED).read_text().split()) if (folder / ERASED).is_file() else set()


def write_parts(model: FittedModel, folder: Path) -> Manifest:
    outline, parts = to_record(model)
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
    return Manifest(folder, text, FORMAT_VERSION, json.loads(text)["body"])


def holds_no_model(folder: Path) -> bool:
    """Whether the folder is missing or empty, apart from what an unfinished first save or a fresh volume leaves."""
    if not folder.is_dir():
        return not folder.exists()
    return all(
        entry.name in (LOCK, "lost+found", defaults.UPKEEP) or UNFINISHED.fullmatch(entry.name)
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
