"""How each scheduled job last went. It is kept beside what the job changes, so all who share that folder see it."""

import json
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from purerec import defaults
from purerec.data import replacing

JobName = Literal["refit", "sync", "orders", "compact"]

_FAILURES: dict[JobName, str] = {
    "refit": "The refit failed {when}, so the model from before stays in service.",
    "sync": "The catalogue could not be read again {when}, so the one from before stays in service.",
    "orders": "The shop's latest orders and stock could not be read {when}.",
    "compact": "The log could not be compacted {when}. Nothing is lost.",
}
_MAX_SECONDS_WITHOUT_GROWTH = 8 * 86400  # A shop may export its orders only once a week.


class JobStatus(NamedTuple):
    """
    Times are in seconds since 1970.

    started, finished: of the last run. It is under way, or was killed, while `started` is the later.
    succeeded: when the last run that worked was started.
    error: why the last run failed, if it did, and `failures` how many have in a row.
    retry_at: when a failed job is tried again.
    log_end, log_grew: for a refit, the time of the latest sale that it has read, and when that last changed.
    """

    started: float = 0
    finished: float = 0
    succeeded: float = 0
    error: str | None = None
    failures: int = 0
    retry_at: float = 0
    log_end: float = 0
    log_grew: float = 0

    def fault(self, job: JobName) -> str | None:
        """What a failure means for the shop, and its cause."""
        if self.error is None:
            if not self.log_grew or self.succeeded - self.log_grew < _MAX_SECONDS_WITHOUT_GROWTH:
                return None
            return (
                "The refits find no new sales, so slates are going out of date. The cause: the log has ended at "
                f"{_clock(self.log_end)} ever since {_clock(self.log_grew)}. Check that its export still runs."
            )
        failure = _FAILURES[job].format(when=f"at {_clock(self.finished)}")
        return f"{failure} It is tried again at {_clock(self.retry_at)}. The cause: {self.error}"


def read_status(*folders: Path) -> dict[JobName, JobStatus]:
    """For a model's folder and a log folder. A job that has never run there is left out."""
    found = {}
    for folder in folders:
        for job in _FAILURES:
            with suppress(OSError, ValueError, TypeError):
                found[job] = JobStatus(**json.loads(_file(folder, job).read_bytes()))
    return found


def write_status(folder: Path, job: JobName, status: JobStatus) -> None:
    with replacing(_file(folder, job)) as draft:
        draft.write_text(json.dumps(status._asdict(), indent=1))


def note_success(folder: Path, job: JobName, started: float, log_end: datetime | None = None) -> None:
    """A job that was done by hand counts too, and ends a failure. Nothing is noted where no job was ever scheduled."""
    if (folder / defaults.UPKEEP).is_dir():
        before = read_status(folder).get(job, JobStatus())
        end, grew = before.log_end, before.log_grew
        if log_end and log_end.timestamp() != end:
            end, grew = log_end.timestamp(), started
        status = JobStatus(started=started, finished=time.time(), succeeded=started, log_end=end, log_grew=grew)
        write_status(folder, job, status)


def _file(folder: Path, job: JobName) -> Path:
    return folder / defaults.UPKEEP / f"{job}.json"


def _clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%H:%M UTC on %Y-%m-%d}"
