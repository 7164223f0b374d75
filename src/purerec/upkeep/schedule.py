"""Running jobs when they are due, each in a child process, and once among all the replicas that share its folder."""

import logging
import multiprocessing
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from datetime import time as TimeOfDay
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from purerec import defaults
from purerec.runtime.children import lower_priority, stop_with_parent
from purerec.runtime.errors import PurerecError
from purerec.upkeep.status import JobName, JobStatus, note_success, read_status, write_status

_logger = logging.getLogger(__name__)

_SPAWN = multiprocessing.get_context("spawn")  # Polars' threads do not survive a fork.
_POLL_SECONDS = 1
_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 300, 4 * 3600
_MAX_ERROR_CHARACTERS = 2000

Schedule = Callable[[float], float]
"""From when a job last ran to when it is due again, in seconds since 1970."""


class ScheduledJob(NamedTuple):
    """`folder` is the one that it changes. `run` must pickle, and a run that outlasts `max_seconds` is ended."""

    name: JobName
    folder: Path
    run: Callable[[], None]
    schedule: Schedule
    max_seconds: float


def every(seconds: float) -> Schedule:
    return lambda last: last + seconds


def daily_at(time_of_day: TimeOfDay) -> Schedule:
    """In the machine's time zone. A night that was missed is due at once."""

    def next_after(last: float) -> float:
        day = datetime.fromtimestamp(last).date()
        moments = (datetime.combine(day + timedelta(days), time_of_day).timestamp() for days in (0, 1))
        return next(moment for moment in moments if moment > last)

    return next_after


def run_first(job: ScheduledJob, is_needed: Callable[[], bool]) -> None:
    """Run a job now if it is needed, and raise its failure. A replica that starts meanwhile waits for it."""
    if not is_needed():
        return
    lock = _lock(job.folder)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        _logger.warning("Waiting for another replica, which is at work in %s", job.folder)
        lock.acquire()
    try:
        if is_needed() and (error := _run(job, in_background=False)):
            raise PurerecError(error)
    finally:
        lock.release()


@contextmanager
def keep_running(jobs: Sequence[ScheduledJob]) -> Iterator[None]:
    """Inside it, a thread runs the jobs one at a time. A job that had failed before is tried again at once."""
    stopped, since = threading.Event(), time.time()

    def is_due(job: ScheduledJob) -> bool:
        status = read_status(job.folder).get(job.name, JobStatus())
        if status.error:
            return status.finished < since or time.time() >= status.retry_at
        return not status.succeeded or time.time() >= job.schedule(status.succeeded)

    def run_if_due(job: ScheduledJob) -> None:
        # Another replica may hold the lock, or may have just done the job.
        with suppress(Timeout), _lock(job.folder).acquire(blocking=False):
            if is_due(job) and _run(job, in_background=True):
                _logger.error("%s", read_status(job.folder)[job.name].fault(job.name))

    def keep_up() -> None:
        while not stopped.wait(_POLL_SECONDS):
            for job in jobs:
                try:
                    if not stopped.is_set() and is_due(job):
                        run_if_due(job)
                except Exception:  # Such as a full disk. The service must outlive it.
                    _logger.exception("The job %r could not be run, and will be tried again", job.name)
                    stopped.wait(_FIRST_RETRY_SECONDS)

    for job in jobs:
        (job.folder / defaults.UPKEEP).mkdir(parents=True, exist_ok=True)
    threading.Thread(target=keep_up, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
        for child in multiprocessing.active_children():
            if child.name in {str(job.name) for job in jobs}:
                child.kill()


def _lock(folder: Path) -> FileLock:
    """The system lets go of it if its holder dies, so no replica ever waits for a dead one."""
    (folder / defaults.UPKEEP).mkdir(parents=True, exist_ok=True)
    return FileLock(folder / defaults.UPKEEP / "lock")


def _run(job: ScheduledJob, in_background: bool) -> str | None:
    """Returns why it failed, if it did. Call it with the folder's lock held."""
    before, started = read_status(job.folder).get(job.name, JobStatus()), time.time()
    write_status(job.folder, job.name, before._replace(started=started))
    if (error := _in_child(job, in_background)) is None:
        note_success(job.folder, job.name, started)
        return None
    finished, pause = time.time(), min(_FIRST_RETRY_SECONDS * 2 ** min(before.failures, 16), _MAX_RETRY_SECONDS)
    status = before._replace(started=started, finished=finished, error=error, failures=before.failures + 1)
    write_status(job.folder, job.name, status._replace(retry_at=min(finished + pause, job.schedule(finished))))
    return error


def _in_child(job: ScheduledJob, in_background: bool) -> str | None:
    """A process of its own gives all its memory back, and the service outlives whatever happens to it."""
    ours, theirs = _SPAWN.Pipe(duplex=False)
    child = _SPAWN.Process(target=_work, args=(job.run, in_background, theirs), name=job.name)
    with theirs:
        child.start()
    try:
        with ours:
            if not ours.poll(job.max_seconds):
                return f"It was stopped after {job.max_seconds / 3600:g} hours."
            error = ours.recv()
        child.join(_POLL_SECONDS * 10)
        return error
    except EOFError:
        child.join()
        return f"Its process ended with status {child.exitcode}. It may have run out of memory."
    finally:
        child.kill()
        child.join()


def _work(run: Callable[[], None], in_background: bool, parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C reaches the parent too, which ends this process.
    stop_with_parent()  # The parent holds the lock, so without it this run could overlap with another replica's.
    if in_background:
        lower_priority()
        with suppress(OSError):  # If memory runs out, Linux then ends this process and not the service.
            Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        run()
    except (PurerecError, OSError) as error:
        parent.send(str(error)[:_MAX_ERROR_CHARACTERS])
    except Exception as error:
        traceback.print_exc()
        parent.send(f"{error!r:.200}. The server's standard error has the details.")
    else:
        parent.send(None)
