"""What the service keeps: the slate log's schema and its readers."""

from purerec.data.logs.erasure import erase_from_log, erased_among, user_digest
from purerec.data.logs.folder import log_folders, parse_lines, without_retries
from purerec.data.logs.reader import SlateLog, read_log
from purerec.data.logs.schema import (
    ASSIGNMENT_FIELDS,
    ASSIGNMENT_FILES,
    BROWSER_FEEDBACK_ID,
    FEEDBACK_FIELDS,
    FEEDBACK_FILES,
    ITEM_FIELDS,
    MAX_AMOUNT,
    NO_FEEDBACK_ID,
    RETRY_SECONDS,
    TIME,
    FeedbackEvent,
    assignment_line,
    feedback_line,
    record_line,
)
from purerec.data.logs.target import read_target

__all__ = [
    "ASSIGNMENT_FIELDS",
    "ASSIGNMENT_FILES",
    "BROWSER_FEEDBACK_ID",
    "FEEDBACK_FIELDS",
    "FEEDBACK_FILES",
    "ITEM_FIELDS",
    "MAX_AMOUNT",
    "NO_FEEDBACK_ID",
    "RETRY_SECONDS",
    "TIME",
    "FeedbackEvent",
    "SlateLog",
    "assignment_line",
    "erase_from_log",
    "erased_among",
    "feedback_line",
    "log_folders",
    "parse_lines",
    "read_log",
    "read_target",
    "record_line",
    "user_digest",
    "without_retries",
]
