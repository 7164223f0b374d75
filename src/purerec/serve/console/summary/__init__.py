"""What the slate log adds up to, kept up to date in a fixed amount of memory."""

from purerec.serve.console.summary.ledger import user_keys
from purerec.serve.console.summary.summary import LogSummary
from purerec.serve.console.summary.tally import COUNTS, PERIODS, Period

__all__ = ["COUNTS", "PERIODS", "LogSummary", "Period", "user_keys"]
