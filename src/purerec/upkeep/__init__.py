"""What keeps a service current without anyone's help: scheduled jobs, the hourly catalogue, compaction and backups."""

from purerec.upkeep.backup import ServiceState, back_up, restore
from purerec.upkeep.catalogue import refresh_catalogue
from purerec.upkeep.compaction import compact
from purerec.upkeep.schedule import ScheduledJob, daily_at, every, keep_running, run_first
from purerec.upkeep.status import JobName, JobStatus, note_success, read_status

__all__ = [
    "JobName",
    "JobStatus",
    "ScheduledJob",
    "ServiceState",
    "back_up",
    "compact",
    "daily_at",
    "every",
    "keep_running",
    "note_success",
    "read_status",
    "refresh_catalogue",
    "restore",
    "run_first",
]
