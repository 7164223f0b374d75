"""Reading a log's end, its horizon and its closures from its times, whatever accidents they hold.

The clock stops during a closure, so the periods before and after it meet. All times here are microseconds since 1970.
"""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from purerec.runtime.arrays import Floats, Floats32, Ints

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
DAY = timedelta(days=1) // _MICROSECOND
_HORIZONS = [days * DAY for days in (364, 182, 91, 28, 14, 7, 3, 1)] + [DAY // parts for parts in (4, 24, 144, 1440)]
_USUAL_HORIZON = 28 * DAY
# The last horizon must hold enough of the log to learn from, and leave enough before it to predict from.
_MIN_SHARE, _MAX_SHARE = 0.01, 0.5
_HORIZONS_IN_SPAN = 6
_STRETCHES = 200
_RECURRING = 8  # A pause that comes this often, as weekends do, is part of the shop's rhythm.
_SPIKE_DAYS, _SPIKE_HEIGHT = 3, 5
_STRAY_RATE = 0.1  # of the usual


@dataclass(frozen=True)
class Clock:
    end: datetime
    horizon: timedelta
    closures: Floats  # (closures, 3): each one's start and stop, and how much of it is not counted

    @classmethod
    def of(cls, times: Ints) -> "Clock | None":
        """None where the times cannot be cut into horizons."""
        if not len(times):
            return None
        times = _without_spikes(np.sort(times))
        end = _end(times)
        times = times[times <= end]
        closures = _closures(times)
        times = _open_time(times, closures)
        span = np.quantile(times, 0.999, method="lower") - np.quantile(times, 0.01, method="higher")
        fitting = [horizon for horizon in _HORIZONS if horizon * _HORIZONS_IN_SPAN <= span]
        for horizon in [horizon for horizon in fitting if horizon <= _USUAL_HORIZON] + fitting[::-1]:
            if _MIN_SHARE <= np.mean(times > end - horizon) <= _MAX_SHARE:
                return cls(_EPOCH + end * _MICROSECOND, horizon * _MICROSECOND, closures)
        return None

    def __call__(self, times: Ints) -> Floats32:
        """In horizons after the end of the log."""
        since_end = _open_time(times, self.closures) - (self.end - _EPOCH) // _MICROSECOND
        return (since_end / (self.horizon // _MICROSECOND)).astype(np.float32)


def _open_time(times: Ints, closures: Floats) -> Ints:
    """Each time, moved on by the closures that follow it."""
    if not len(closures):
        return times
    later = np.cumsum(np.append(closures[:, 2], 0)[::-1])[::-1]
    return times + np.interp(times, closures[:, :2].ravel(), np.repeat(later, 2)[1:-1]).astype(np.int64)


def _without_spikes(times: Ints) -> Ints:
    """Thin out a few days that dwarf all others, such as a swarm of bots'."""
    _, counts = np.unique(times // DAY, return_counts=True)
    if len(counts) < 4 * _SPIKE_DAYS:
        return times
    most = _SPIKE_HEIGHT * np.sort(counts)[-_SPIKE_DAYS - 1]
    from_days_end = np.repeat(np.cumsum(counts), counts) - np.arange(len(times)) - 1
    return times[from_days_end % np.repeat(-(-counts // most), counts) == 0]


def _closures(times: Ints) -> Floats:
    """Cut the log into stretches of equally many events, so that a trickle of orders does not hide a closure."""
    cuts = np.unique(np.quantile(times, np.linspace(0.01, 1, _STRETCHES), method="higher"))
    lengths = np.diff(cuts)
    longest_first = np.argsort(-lengths, kind="stable")[:_RECURRING]
    usual = lengths[longest_first[-1]] if len(lengths) else 0
    suspects = longest_first[lengths[longest_first] > 3 * usual]
    trading = lengths.sum() - lengths[suspects].sum()
    closed = np.sort(suspects[lengths[suspects] > min(_USUAL_HORIZON, trading / _HORIZONS_IN_SPAN) / 2])
    return np.stack((cuts[closed], cuts[closed + 1], lengths[closed] - usual), axis=1, dtype=np.float64)


def _end(times: Ints) -> int:
    """The last time of trading. Rows beyond a gap are strays if they are too sparse for that, or in the future."""
    moments = np.unique(times)
    first, late = np.quantile(_open_time(moments, _closures(moments)), (0.05, 0.95))
    span = (late - first) / 0.9
    gap = min(_USUAL_HORIZON, span / _HORIZONS_IN_SPAN) / 4
    runs = np.split(moments, np.flatnonzero(np.diff(moments) > gap) + 1)
    for run in runs[::-1]:
        is_sparse = len(run) * span < _STRAY_RATE * len(moments) * max(run[-1] - run[0], gap)
        is_future = run[0] > time.time() * 1e6 + DAY
        if not (is_sparse or is_future) or run[0] <= times[len(times) // 2]:
            break
    return int(run[-1])
