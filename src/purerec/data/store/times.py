"""The store's times, which are whole microseconds since 1970, in UTC."""

import time
from datetime import datetime

SECOND = 10**6
HOUR = 3600 * SECOND
DAY = 24 * HOUR


def now() -> int:
    return time.time_ns() // 1000


def microseconds(time: datetime) -> int:
    return round(time.timestamp() * SECOND)
