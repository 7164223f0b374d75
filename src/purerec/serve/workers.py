"""Several server processes behind one port: starting them, replacing one that dies, and what they tell each other."""

import logging
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from tempfile import TemporaryDirectory
from time import sleep
from typing import Any, NamedTuple

from prometheus_client.multiprocess import mark_process_dead

from purerec.runtime.children import stop_with_parent
from purerec.runtime.errors import PurerecError

_logger = logging.getLogger(__name__)

_SPAWN = multiprocessing.get_context("spawn")  # Polars' threads do not survive a fork.
_METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"  # prometheus_client reads it on import
_RESTART_SECONDS = 2
_NOT_SERVING = 2**63 - 1


class Progress(NamedTuple):
    """The store's time of the last change whose sell-outs hold, whose plans are made, and whose erasures are done."""

    read: int
    planned: int
    erased: int


@dataclass(frozen=True)
class Worker:
    """One process's view of them all. The arrays are in shared memory."""

    number: int
    metrics_folder: str
    pids: Any
    progress: Any  # each worker's in turn
    parent: Connection

    def say_ready(self) -> None:
        self.parent.send(None)

    def publish(self, progress: Progress) -> None:
        self.progress[self.number * len(progress) : (self.number + 1) * len(progress)] = progress

    def slowest(self) -> Progress:
        stages = len(Progress._fields)
        return Progress._make(min(self.progress[stage::stages]) for stage in range(stages))


def run_workers(count: int, serve: Callable[[Worker], None], on_ready: Callable[[], None]) -> None:
    """Until this process is told to stop. `serve` must pickle. Raises what keeps any worker from its first start."""
    pids, progress = _SPAWN.RawArray("q", count), _SPAWN.RawArray("q", [_NOT_SERVING] * count * len(Progress._fields))
    running: dict[Connection, tuple[Worker, BaseProcess]] = {}

    def start(number: int) -> None:
        ours, theirs = _SPAWN.Pipe(duplex=False)
        worker = Worker(number, folder, pids, progress, theirs)
        process = _SPAWN.Process(target=_work, args=(serve, worker))
        with theirs:
            process.start()
        running[ours], pids[number] = (worker, process), process.pid

    def replace(pipe: Connection) -> None:
        worker, process = running.pop(pipe)
        process.join()
        worker.publish(Progress(_NOT_SERVING, _NOT_SERVING, _NOT_SERVING))
        mark_process_dead(process.pid, folder)
        _logger.error("Worker %d ended with status %s, and is started again", worker.number, process.exitcode)
        sleep(_RESTART_SECONDS)
        start(worker.number)

    with TemporaryDirectory(prefix="purerec-metrics-") as folder, suppress(KeyboardInterrupt):
        os.environ[_METRICS_VARIABLE] = folder
        usual = signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        try:
            for number in range(count):
                start(number)
            for pipe in running:
                if error := _next_message(pipe):
                    raise error
            on_ready()
            while True:
                for pipe in running.keys() & wait(list(running)):
                    if error := _next_message(pipe):
                        if not isinstance(error, ChildProcessError):
                            _logger.error("%s", error)
                        replace(pipe)
        finally:
            for _, process in running.values():
                process.terminate()
            for _, process in running.values():
                process.join()
            signal.signal(signal.SIGTERM, usual)
            del os.environ[_METRICS_VARIABLE]


def _next_message(pipe: Connection) -> Exception | None:
    """None once the worker is ready, or why it has ended."""
    try:
        return pipe.recv()
    except EOFError:
        return ChildProcessError("A worker ended before it was ready. It may have run out of memory.")


def _work(serve: Callable[[Worker], None], worker: Worker) -> None:
    stop_with_parent()
    try:
        with suppress(KeyboardInterrupt):
            serve(worker)
    except (PurerecError, OSError) as error:
        worker.parent.send(PurerecError(str(error)))
