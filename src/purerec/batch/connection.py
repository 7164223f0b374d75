"""Starting a private Ray cluster on this machine, or joining one that exists."""

import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from purerec.recommender import Job
from purerec.runtime.errors import InputError
from purerec.runtime.extras import require_extra
from purerec.runtime.progress import step
from purerec.runtime.threads import available_threads

# Ray's name for staying on loopback. It also keeps Ray from asking for its route to a public DNS server.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_CONNECT_SECONDS = 5
# Ray's own processes; its store's room for slates; and a worker without its part of the log or its share of the model.
_CLUSTER_BYTES, _STORE_BYTES, _WORKER_BYTES = 700_000_000, 600_000_000, 400_000_000


@contextmanager
def cluster(address: str | None = None, cpus: int | None = None, job: Job | None = None) -> Iterator[None]:
    """Use the cluster at `address` or `RAY_ADDRESS`, or else start one with `cpus` workers for this block.

    If this process has joined a cluster already, that one is used and left running.
    job: one from `log_job`. A cluster that is started here then keeps within that job's memory.
    """
    require_extra("scale", "The Ray engine")
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if cpus is not None and cpus < 1:
        raise InputError(f"threads must be at least 1, not {cpus}.")
    import ray

    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        options = _private(stack) | _sizes(cpus, job) if address == "local" else _existing(stack, address)
        stack.callback(ray.shutdown)
        with step("Starting Ray" if address == "local" else "Joining Ray"):
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
            except Exception as error:  # Ray raises bare ones.
                raise InputError(f"Ray ({address}) could not be used: {error}") from error
        _quieten()
        yield


def _sizes(cpus: int | None, job: Job | None) -> dict[str, int]:
    if job is None or (footprint := job.footprint) is None:
        return {"num_cpus": cpus or available_threads()}
    store = round(2 * footprint.model + _STORE_BYTES)
    # Workers share the model's arrays, and each has its own id tables and index.
    workers = footprint.workers(cpus, each=_WORKER_BYTES + footprint.model / 4, shared=_CLUSTER_BYTES + store)
    return {"num_cpus": workers, "object_store_memory": store}


def _private(stack: ExitStack) -> dict[str, Any]:
    """Set Ray up to be reachable from this process alone, and to contact nothing. The options are for `ray.init`."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    _stay_on_loopback(stack)
    # A token for this cluster alone. Ray would otherwise write one into the home folder, if there is one.
    stack.enter_context(patch.dict(os.environ, RAY_AUTH_TOKEN=secrets.token_hex(32), RAY_USAGE_STATS_ENABLED="0"))
    AuthenticationTokenLoader.instance().reset_cache()
    stack.callback(AuthenticationTokenLoader.instance().reset_cache)
    # Even with the dashboard and statistics off, Ray's API server asks cloud metadata addresses where it is running.
    # No option stops it, and Ray Data needs no such server.
    stack.enter_context(patch("ray._private.node.Node.start_api_server"))
    # Under `uv run`, Ray would otherwise copy the working folder and install it again for each worker.
    stack.enter_context(patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
    # Finding a TPU would send Ray to the metadata address too.
    return {"num_gpus": 0, "resources": {"TPU": 0}, "include_dashboard": False}


def _existing(stack: ExitStack, address: str) -> dict[str, Any]:
    """Ray itself retries a wrong address for many minutes."""
    if address == "auto":
        return {}
    if "://" in address:
        raise InputError(
            f"Ray Data cannot run through {address}. Run purerec on a node of the cluster, as `ray job submit` does, "
            "and give the head's HOST:PORT or auto."
        )
    try:
        place = urlsplit(f"//{address}")
        if not place.hostname or not place.port:
            raise ValueError("it is not HOST:PORT")
        with socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS) as probe:
            if ip_address(probe.getpeername()[0]).is_loopback:
                _stay_on_loopback(stack)
    except (OSError, ValueError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}. Give the head's address, or auto.") from error
    return {}


def _stay_on_loopback(stack: ExitStack) -> None:
    stack.enter_context(patch.dict(os.environ, _LOOPBACK))
    stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))


def _quieten() -> None:
    """purerec shows its own progress and errors."""
    from ray.data import DataContext

    DataContext.get_current().enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
