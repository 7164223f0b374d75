"""What the service keeps: the slate log's schema and its readers."""

from purerec.data.logs.reader import SlateLog, read_log
from purerec.data.logs.schema import (
    ASSIGNMENT_FIELDS,
    ASSIGNMENT_FILES,
    FEEDBACK_FILES,
    ITEM_FIELDS,
    MOST_AMOUNT,
    NO_FEEDBACK_ID,
    FeedbackEvent,
    assignment_line,
    feedback_line,
)
from purerec.data.logs.target import read_target

__all__ = [
    "ASSIGNMENT_FIELDS",
    "ASSIGNMENT_FILES",
    "FEEDBACK_FILES",
    "ITEM_FIELDS",
    "MOST_AMOUNT",
    "NO_FEEDBACK_ID",
    "FeedbackEvent",
    "SlateLog",
    "assignment_line",
    "feedback_line",
    "read_log",
    "read_target",
]
