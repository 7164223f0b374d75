"""The console's process. It starts when the first page is asked for, and all of a server's workers share it."""

import logging
import multiprocessing
import os
import secrets
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from pathlib import Path

from prometheus_client import values
from threadpoolctl import threadpool_limits

from purerec.serve.config import ConsoleAddress, ServeConfig
from purerec.serve.console.protocol import answer

_logger = logging.getLogger(__name__)

_NICENESS = 10
_RESTART_SECONDS = 2


@contextmanager
def console_process(config: ServeConfig, log: Path, store: str | None) -> Iterator[ConsoleAddress]:
    """Yields where the process will answer. One that has died is started again for the next page."""
    stopped, (stop_signal, stop) = threading.Event(), socket.socketpair()
    with socket.create_server(("127.0.0.1", 0)) as listener, stop_signal, stop:
        address = ConsoleAddress(listener.getsockname()[1], secrets.token_hex(24))

        def supervise() -> None:
            while stop_signal not in wait([listener, stop_signal]):
                process = multiprocessing.get_context("spawn").Process(
                    target=_serve_pages, args=(listener, address.token, config, log, store), daemon=True
                )
                process.start()
                with suppress(AttributeError, OSError):  # Windows has no such call.
                    os.setpriority(os.PRIO_PROCESS, process.pid or 0, os.nice(0) + _NICENESS)
                wait([process.sentinel, stop_signal])
                process.kill()
                process.join()
                if not stopped.wait(_RESTART_SECONDS):
                    _logger.error("The console's process ended with status %s", process.exitcode)

        supervisor = threading.Thread(target=supervise, daemon=True)
        supervisor.start()
        try:
            yield address
        finally:
            stopped.set()
            stop.send(b".")
            supervisor.join()


def _serve_pages(listener: socket.socket, token: str, config: ServeConfig, log: Path, store: str | None) -> None:
    os.environ.update(POLARS_MAX_THREADS="1", LOKY_MAX_CPU_COUNT="1")  # The other cores are the API's.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which then ends this process.
    from purerec.serve.console.site import Site  # The server has no use for its imports.

    threadpool_limits(1)
    values.ValueClass = values.MutexValue  # Its own reloads must not count among the workers' metrics.
    logging.getLogger("purerec.serve").setLevel(logging.CRITICAL)  # The server reports the files' faults already.
    logging.getLogger(__package__).setLevel(logging.ERROR)
    site, server = Site(config, log, store), multiprocessing.parent_process()
    assert server is not None
    while server.sentinel not in wait([listener, server.sentinel]):
        threading.Thread(target=answer, args=(listener.accept()[0], token, site.page), daemon=True).start()
    os._exit(0)  # It has nothing to save, and work under way must not outlive a server that was killed.
