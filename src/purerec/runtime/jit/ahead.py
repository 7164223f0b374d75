"""Compiling on a second core. Numba compiles one function at a time in a process, so that takes a second process."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from purerec.runtime.jit.cache import cache_folder
from purerec.runtime.threads import available_threads

# It is short-lived and waited for, so it neither collects garbage nor tidies up.
_PROGRAM = """
import gc, os, pickle, sys
gc.disable()
sys.path[:], work = pickle.load(sys.stdin.buffer)
pickle.loads(work)()
os._exit(0)
"""
_MAX_WAIT_SECONDS = 30


@dataclass
class _Ahead:
    work: Callable[[], object]
    process: subprocess.Popen[bytes] | None = None


_ahead: ContextVar[_Ahead | None] = ContextVar("ahead", default=None)


@contextmanager
def compile_ahead(work: Callable[[], object]) -> Iterator[None]:
    """
    If any kernel must be compiled inside, those needed later are likely missing too. Another process then runs `work`,
    which leaves them in the cache. Should that fail, they are compiled here as usual.
    """
    ahead = _Ahead(work)
    token = _ahead.set(ahead)
    try:
        yield
        if ahead.process:
            with suppress(subprocess.TimeoutExpired):
                ahead.process.wait(_MAX_WAIT_SECONDS)
    finally:
        _ahead.reset(token)
        if ahead.process:
            ahead.process.kill()
            ahead.process.wait()


def start_ahead() -> None:
    """Call before compiling, with the compiler's lock held."""
    ahead = _ahead.get()
    # In a frozen or embedded Python, the executable is the host program.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    if ahead is None or ahead.process or available_threads() == 1 or not is_python:
        return
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        if os.access(cache_folder(), os.W_OK):
            command, silent = [sys.executable, "-P", "-c", _PROGRAM], subprocess.DEVNULL
            ahead.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=silent, stderr=silent)
            assert ahead.process.stdin
            with ahead.process.stdin as pipe:
                pickle.dump((sys.path, pickle.dumps(ahead.work)), pipe)
