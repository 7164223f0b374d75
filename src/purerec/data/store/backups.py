"""Telling backups of the erasures that came after them, so that a restore brings no erased user back."""

import json
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from purerec.data.io.write import replacing

BACKUP_LIST = "backup-list"  # In a log folder, it names each copy of that folder on a line.
_ERASURES = "erasures.json"  # In such a copy, it has the time of each erasure by the user's digest.


def note_backup(log: Path, copy: Path) -> None:
    with (log / BACKUP_LIST).open("a", encoding="utf-8") as listed:
        listed.write(f"{copy.resolve()}\n")


def tell_backups(log: Path, erasures: Mapping[str, int]) -> list[Path]:
    """Add erasures to every copy of the log folder that is still in its place. Returns those that it may not write."""
    listed, unwritten = log / BACKUP_LIST, []
    for copy in map(Path, dict.fromkeys(listed.read_text("utf-8").splitlines()) if listed.is_file() else ()):
        try:
            if erasures and copy.is_dir():
                with FileLock(copy / f".{_ERASURES}.lock"):
                    known = erasures_told(copy)
                    if later := {digest: time for digest, time in erasures.items() if time > known.get(digest, 0)}:
                        with replacing(copy / _ERASURES) as draft:
                            draft.write_text(json.dumps(known | later))
        except OSError:
            unwritten.append(copy)
    return unwritten


def erasures_told(copy: Path) -> dict[str, int]:
    return json.loads((copy / _ERASURES).read_bytes()) if (copy / _ERASURES).is_file() else {}
