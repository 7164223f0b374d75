"""Compiled kernels on disk, each under a digest of all the source that went into it.

Numba's own cache watches only the kernel's file, so it goes on running old code after a callee elsewhere has changed.
"""

import hashlib
import os
import pickle
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import EnumType
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba.core import types
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.serialize import dumps
from platformdirs import user_cache_path

Signature = tuple[types.Type, ...]

_MAX_WAIT_SECONDS = 90
_UNUSED_SECONDS = 30 * 86_400
_COMPILER = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
_sources: dict[str, bytes] = {}
_implementers: defaultdict[object, set[str]] = defaultdict(set)


def record_source(function: Callable[..., object], implements: object = None) -> None:
    """Call on import. Read any later, the file might be an upgrade's and not the code that is running."""
    if function.__module__ not in _sources:
        _sources[function.__module__] = Path(function.__code__.co_filename).read_bytes()
    if implements:
        _implementers[implements].add(function.__module__)


def cache_folder() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("purerec", appauthor=False)) / "kernels"


class KernelCache(NullCache):
    """One file for each kernel and signature. A file that cannot be read or written only costs a compilation."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function

    def load_overload(self, sig: Signature, target_context: BaseContext) -> CompileResult | None:
        target_context.refresh()
        path = self.path(sig)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        if stored[:32] != hashlib.sha256(stored[32:]).digest():
            return None
        with suppress(OSError):
            path.touch()
        return CompileResult._rebuild(target_context, *pickle.loads(stored[32:]))

    def save_overload(self, sig: Signature, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        path, code = self.path(sig), dumps(cres._reduce())
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f"{uuid.uuid4().hex}.nbc")
            draft.write_bytes(hashlib.sha256(code).digest() + code)
            draft.replace(path)
            for entry in path.parent.glob("*.nbc*"):
                if entry.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                    entry.unlink()

    @contextmanager
    def lock(self, signature: Signature) -> Iterator[None]:
        """Wait for any other process that is compiling the same, so that workers started together compile it once."""
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):  # too long a wait, or a folder that takes no locks
                stack.enter_context(FileLock(f"{self.path(signature)}.lock", _MAX_WAIT_SECONDS))
            yield

    def path(self, signature: Signature) -> Path:
        module, name = self._function.__module__, self._function.__qualname__
        options = [vars(numba.config)[option] for option in ("BOUNDSCHECK", "OPT")]
        processor = cpu_target.target_context.codegen().magic_tuple()
        tools = numba.__version__, np.__version__, sys.version, options, processor
        digest = hashlib.sha256(str((module, name, tools, _frozen(tuple(signature)))).encode())
        for source in (*_COMPILER, *map(_module_digest, sorted(_reachable(module, set())))):
            digest.update(source)
        return cache_folder() / f"{self._function.__name__}-{digest.hexdigest()[:32]}.nbc"


def _reachable(module: str, found: set[str]) -> set[str]:
    """The modules whose compiled functions this one can call."""
    found.add(module)
    package = module.partition(".")[0]
    for value in list(vars(sys.modules[module]).values()):
        if isinstance(value, ModuleType):
            homes = {value.__name__} if value.__name__.partition(".")[0] == package else set()
        elif callable(value) and getattr(value, "__module__", None) in _sources:
            homes = {value.__module__, *_implementers.get(value, ())}
        else:
            continue
        for home in homes - found:
            _reachable(home, found)
    return found


@cache
def _module_digest(module: str) -> bytes:
    """Its source, and its constants, since Numba freezes them into the code wherever they were imported from."""
    names = vars(sys.modules[module])
    constants = [(name, _frozen(value)) for name, value in names.items() if not name.startswith("__")]
    return hashlib.sha256(_sources.get(module, b"") + str([pair for pair in constants if pair[1]]).encode()).digest()


def _frozen(value: object) -> object:
    """What compiled code keeps of a constant or of an argument's type, or None."""
    if isinstance(value, types.BaseTuple):
        return [_frozen(getattr(value, part, None)) for part in ("instance_class", "types")]
    if isinstance(value, tuple):
        return [_frozen(entry) for entry in value]
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, EnumType):
        return [(name, member.value) for name, member in vars(value)["_member_map_"].items()]
    if isinstance(value, type) and issubclass(value, tuple):
        return value.__module__, value.__qualname__, getattr(value, "_fields", ())
    return repr(value) if isinstance(value, int | float | str | np.generic | types.Type) else None
