"""The console's process, run by a multiprocessing manager. All of a server's workers share it."""

import logging
import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.managers import BaseManager
from pathlib import Path
from typing import Any

from prometheus_client import values
from threadpoolctl import threadpool_limits

from purerec.runtime.children import lower_priority, stop_with_parent
from purerec.serve.allocator import map_large_arrays
from purerec.serve.config import ServeConfig
from purerec.serve.console.request import ConsoleAnswer, ConsoleRequest, Pages

_LOOPBACK = "127.0.0.1", 0  # A manager answers only processes that have inherited the server's random key.
_START_WAIT_SECONDS = 0.7


class ConsoleProcess:
    """The process starts when a page is asked for, and so again after a crash."""

    def __init__(self, config: ServeConfig, log: Path, store: str | None) -> None:
        self._arguments, self._lock = (config, log, store), threading.Lock()
        self._site: Future[Pages] | None = None

    def page(self, request: ConsoleRequest) -> ConsoleAnswer | None:
        with self._lock:
            site = self._site = self._site or ThreadPoolExecutor(1).submit(self._start)
        try:
            return site.result(_START_WAIT_SECONDS).page(request)
        except TimeoutError:
            return None
        except Exception as error:  # A page's own errors come back as pages, so the process has failed.
            with self._lock:
                self._site = None if self._site is site else self._site
            raise ChildProcessError(f"The console's process failed: {error!r}") from None

    def shared(self) -> Pages:
        """A proxy of this object, for worker processes."""
        manager: Any = type("Shared", (BaseManager,), {})
        manager.register("console", lambda: self)
        server = manager(_LOOPBACK).get_server()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = manager(server.address)
        client.connect()
        return client.console()

    def _start(self) -> Pages:
        manager: Any = _SiteManager(_LOOPBACK, ctx=multiprocessing.get_context("spawn"))
        manager.start(_prepare_process)
        return manager.site(*self._arguments)


def _open_site(config: ServeConfig, log: Path, store: str | None) -> Pages:
    from purerec.serve.console.site import Site  # The server has no use for its imports.

    threadpool_limits(1)
    map_large_arrays()
    return Site(config, log, store)


def _prepare_process() -> None:
    """Leave the cores, the signals, the metrics and the reporting of faults to the server."""
    lower_priority()
    os.environ.update(POLARS_MAX_THREADS="1", LOKY_MAX_CPU_COUNT="1")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    stop_with_parent()
    values.ValueClass = values.MutexValue
    logging.getLogger("purerec.serve").setLevel(logging.CRITICAL)
    logging.getLogger(__package__).setLevel(logging.ERROR)


class _SiteManager(BaseManager):
    pass


_SiteManager.register("site", _open_site)
