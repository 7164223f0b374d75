"""Appending to the log folder, whose format is in `data.logs`."""

import errno
import logging
import os
import secrets
import threading
import time
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile

from purerec.data import sync_to_disk
from purerec.runtime.errors import InputError, PurerecError

_logger = logging.getLogger(__name__)

_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


class LogError(PurerecError):
    """A record could not be written, so it must not be acknowledged."""


class LogWriter:
    """A file for each kind of record and each hour, which no other process writes to."""

    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(
                f"The log folder {folder} cannot be written: {error.strerror}. Name another with --log FOLDER."
            ) from error
        self.fault: str | None = None
        self.folder = folder
        self._token = secrets.token_hex(4)
        self._unsynced: set[Path] = set()
        self._lock = threading.Lock()

    def append(self, pattern: str, line: bytes) -> None:
        """Once this returns the operating system has the line, so it outlives the process."""
        with self._lock:
            try:
                self._write(pattern, line)
            except OSError as error:
                self._report(f"the log cannot be written: {error.strerror}")
                raise LogError(self.fault) from error
            self._report(None)

    def sync(self) -> None:
        """Put the lines so far on the disk itself, so that they outlive the machine. Appends go on meanwhile."""
        with self._lock:
            written, self._unsynced = self._unsynced, set()
        for path in (*written, *{path.parent for path in written}):
            try:
                sync_to_disk(path)
            except FileNotFoundError:
                continue
            except OSError as error:
                self._report(f"{path.name} cannot be flushed to disk: {error.strerror}")

    def _write(self, pattern: str, line: bytes) -> None:
        # Opened by name for each line, so that none goes into a file that was deleted or moved away.
        path = _path(self.folder, pattern, int(time.time()) // 3600, self._token)
        try:
            descriptor = os.open(path, _APPEND, 0o640)
        except FileNotFoundError:
            self.folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, _APPEND, 0o640)
        try:
            self._unsynced.add(path)
            if os.write(descriptor, line) < len(line):
                # Readers skip a torn line only at a file's end, so nothing may follow it.
                self._token = secrets.token_hex(4)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        finally:
            os.close(descriptor)

    def _report(self, fault: str | None) -> None:
        if fault != self.fault:
            if fault:
                _logger.error("In %s, %s", self.folder, fault)
            else:
                _logger.info("In %s, the log is being written again", self.folder)
        self.fault = fault


def hour_name(hour: int) -> str:
    """What a file's name says of the hour, since 1970, in which it was written."""
    return time.strftime("%Y%m%dT%H", time.gmtime(3600 * hour))


@lru_cache(8)
def _path(folder: Path, pattern: str, hour: int, token: str) -> Path:
    return folder / pattern.replace("*", f"{hour_name(hour)}-{token}")
