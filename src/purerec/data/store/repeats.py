"""Telling that one event was reported twice: as feedback and as an event, or to the service and in the shop's files."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

# What happened, such as a user, an item and a kind, and when.
Report = tuple[Hashable, float]
Window = tuple[float, float]

# Two reports of one event bear times that are at most this many microseconds apart.
SAME_EVENT = 600 * 10**6


def find_repeats(reports: Sequence[Report], known: Iterable[Report], windows: Iterable[Window]) -> list[bool]:
    """Flag each of `reports` that repeats one of `known`. Each of those pairs off once, so a second purchase stays.

    windows: the least and the most by which a repeat's time exceeds the original's. They are tried in turn.
    """
    times = defaultdict(list)
    for what, time in sorted(known, key=lambda report: report[1]):
        times[what].append(time)
    repeats = [False] * len(reports)
    left = sorted((at for at, (what, _) in enumerate(reports) if what in times), key=lambda at: reports[at][1])
    for least, most in windows:
        for at in left:
            what, time = reports[at]
            place = bisect_left(times[what], time - most)
            if place < len(times[what]) and times[what][place] <= time - least:
                repeats[at] = True
                del times[what][place]
        left = [at for at in left if not repeats[at]]
    return repeats
