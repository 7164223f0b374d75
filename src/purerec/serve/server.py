"""Starting the server, and its background tasks."""

import gc
import logging
import socket
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from ipaddress import ip_address
from pathlib import Path

import uvicorn
from threadpoolctl import threadpool_limits

from purerec.data.store import Store, StoreError, store_location
from purerec.recommender import RECOMMENDED, WITHIN_SLATE
from purerec.runtime.errors import InputError
from purerec.serve.access import CONSOLE_PATH, KEY_VARIABLE, MAKE_A_KEY
from purerec.serve.allocator import RELEASE_SECONDS, map_large_arrays, release_free_pages
from purerec.serve.app import make_app
from purerec.serve.browser import SHOP_PATH
from purerec.serve.config import ListenConfig, ServeConfig
from purerec.serve.console import ConsoleProcess, Pages
from purerec.serve.log import LogWriter
from purerec.serve.service import Service
from purerec.serve.workers import Worker, run_workers

_logger = logging.getLogger(__name__)

_SWITCH_SECONDS = 0.0005
_COLLECTION_THRESHOLD = 20_000  # More objects than a batch of requests holds, so that few collections find it at work.


def run_server(
    config: ServeConfig,
    listen: ListenConfig,
    log: Path,
    store: str | None = None,
    on_bound: Callable[[int], None] | None = None,
) -> None:
    """Serve until the process is told to stop. No connection is accepted before the model is warm.

    on_bound: is given the port, once that is this server's.
    """
    with bind(listen) as listener:
        if on_bound:
            on_bound(listener.getsockname()[1])
        serve, console = partial(_serve, config, listen, log, store, listener), ConsoleProcess(config, log, store)
        if listen.workers == 1:
            return serve(console, None)
        _log_to_stderr()
        LogWriter(log)
        Store(store_location(log, store))  # SQLite can refuse processes that make the same file at once.
        return run_workers(listen.workers, partial(serve, console.shared()), partial(_say_ready, listen, listener))


def make_server(
    service: Service,
    listen: ListenConfig,
    listener: socket.socket,
    console: Pages | None = None,
    on_ready: Callable[[], None] | None = None,
) -> uvicorn.Server:
    on_ready = on_ready or partial(_say_ready, listen, listener)
    app = make_app(service, listen, console, lifespan=lambda app: _background_tasks(service, on_ready))
    options = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=listen.keep_alive,
        timeout_graceful_shutdown=20,
    )
    listener.listen(options.backlog)
    return uvicorn.Server(options)


def bind(listen: ListenConfig) -> socket.socket:
    """Bound first, so that a wrong address or a port in use is reported before a large model is read."""
    try:
        found = socket.getaddrinfo(listen.host, listen.port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        if not listen.keys and not ip_address(address[0]).is_loopback:
            raise InputError(
                f"Other machines can reach {listen.host}, so it needs an API key, in {KEY_VARIABLE} or in "
                f"--api-key-file. {MAKE_A_KEY}"
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(
            f"Cannot listen on {listen.host}, port {listen.port}: {cause}. Change --host or --port."
        ) from error
    return listener


def _serve(
    config: ServeConfig,
    listen: ListenConfig,
    log: Path,
    store: str | None,
    listener: socket.socket,
    console: Pages,
    worker: Worker | None,
) -> None:
    _log_to_stderr()
    map_large_arrays()
    service = Service(replace(config, prepares_blocks=bool(listen.origins)), log, store, worker)
    if service.reloader.current.inputs.arms in (RECOMMENDED, WITHIN_SLATE) and not (worker and worker.number):
        _logger.info("%s", service.reloader.current.usual.experiment.describe_cost())
    server = make_server(service, listen, listener, console, worker.say_ready if worker else None)
    _tune_for_latency()
    server.run([listener])


def _log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("purerec.serve").setLevel(logging.INFO)


def _say_ready(listen: ListenConfig, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    if listen.origins and ip_address(host).is_loopback:
        _logger.info("A sample shop with your products is at %s%s", address, SHOP_PATH)
    _logger.info("The console is at %s%s", address, CONSOLE_PATH)
    _logger.info("Ready at %s", address)


def _tune_for_latency() -> None:
    threadpool_limits(1)  # Requests run side by side already, and idle BLAS threads spin.
    sys.setswitchinterval(_SWITCH_SECONDS)  # A reload would otherwise hold a request up for 5 ms at a time.
    gc.set_threshold(_COLLECTION_THRESHOLD)
    gc.collect()
    gc.freeze()  # A full collection would otherwise walk all of Numba, and stop every request meanwhile.


@asynccontextmanager
async def _background_tasks(service: Service, on_ready: Callable[[], None]) -> AsyncIterator[None]:
    stopped = threading.Event()

    def repeat(task: Callable[[], None], seconds: float) -> None:
        while not stopped.wait(seconds):
            try:
                task()
            except StoreError:  # `Live` reports it.
                continue
            except Exception:
                _logger.exception("%s failed, and will be tried again", task.__qualname__)

    service.catch_up()
    for task in (service.tasks() | {release_free_pages: RELEASE_SECONDS}).items():
        threading.Thread(target=repeat, args=task, daemon=True).start()
    on_ready()
    yield
    stopped.set()
    service.log.sync()
    with suppress(StoreError):
        service.live.save_slates()
