"""What the service keeps: the slate log's schema and its readers."""

from purerec.data.logs.compaction import Compacted, compact_log, expire_log
from purerec.data.logs.erasure import erase_from_log, erased_among, user_digest
from purerec.data.logs.folder import log_folders, parse_lines, rewriting, without_retries
from purerec.data.logs.reader import SlateLog, read_log
from purerec.data.logs.schema import (
    ASSIGNMENT_FIELDS,
    ASSIGNMENT_FILES,
    AUDIENCE,
    BROWSER_FEEDBACK_ID,
    FEEDBACK_FIELDS,
    FEEDBACK_FILES,
    ITEM_FIELDS,
    LINE_START,
    LISTING,
    MAX_AMOUNT,
    NO_FEEDBACK_ID,
    PAGE_FIELDS,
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
    "AUDIENCE",
    "BROWSER_FEEDBACK_ID",
    "FEEDBACK_FIELDS",
    "FEEDBACK_FILES",
    "ITEM_FIELDS",
    "LINE_START",
    "LISTING",
    "MAX_AMOUNT",
    "NO_FEEDBACK_ID",
    "PAGE_FIELDS",
    "RETRY_SECONDS",
    "TIME",
    "Compacted",
    "FeedbackEvent",
    "SlateLog",
    "assignment_line",
    "compact_log",
    "erase_from_log",
    "erased_among",
    "expire_log",
    "feedback_line",
    "log_folders",
    "parse_lines",
    "read_log",
    "read_target",
    "record_line",
    "rewriting",
    "user_digest",
    "without_retries",
]
