"""Whether a new log still holds what the old one did. What came after the old one's end is not judged."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np

from purerec.data import Kind, in_sample
from purerec.recommender.fitted import FittedModel
from purerec.response import Histories, without_users
from purerec.runtime.arrays import Flags, Ints

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_DAY = timedelta(days=1)
_MIN_PERIODS, _MAX_PERIODS = 14, 20_000
_MIN_COUNT = 15  # Fewer visits or events than this can go by returns and cancellations alone.
_MIN_KEPT_IN_GAP, _MIN_KEPT_EVENTS, _MIN_KEPT_IDS = 1 / 3, 2 / 3, 1 / 2
_MAX_KEPT_IF_EMPTY = 0.1
_MIN_PERIODS_AT_END, _MIN_PERIODS_IN_HOLE = 2, 5
_MIN_KEPT_SPAN = 3 / 4
_ENOUGH_SPAN = timedelta(days=700)  # Older events teach next to nothing, so a shop may drop them.
_STRAYS = 0.01  # of the events, which may lie before the log's real start


@dataclass(frozen=True)
class Calendar:
    """Equal periods that cover a model's log and end with it. They are days, unless the log is very short."""

    end: datetime
    period: timedelta
    count: int

    @classmethod
    def of(cls, model: FittedModel) -> "Calendar | None":
        times = all_events(model).time
        if model.end is None or model.horizon is None or not len(times):
            return None
        span = model.horizon * -float(times.min()) + model.closures[:, 2].sum() * _MICROSECOND
        period = max(min(_DAY, span / _MIN_PERIODS), _MICROSECOND)
        return cls(model.end, period, min(span // period + 2, _MAX_PERIODS))

    def start_of(self, period: int) -> datetime:
        return self.end - (self.count - int(period)) * self.period

    def periods(self, model: FittedModel, events: Histories) -> Ints:
        """Each event's period: -1 before the first, and `count` after the last."""
        edges = (self.end - _EPOCH) // _MICROSECOND - np.arange(self.count, -1, -1) * (self.period // _MICROSECOND)
        return np.searchsorted(model.clock(edges), events.time) - 1


def all_events(model: FittedModel) -> Histories:
    return model.snapshot.histories.followed_by(model.snapshot.guests)


def _in_share(model: FittedModel, share: float) -> FittedModel:
    """With the events that a sample of that share would have had."""
    if (own := model.sampled_share) == share:
        return model
    kept, guests = in_sample(model.catalogue.user_ids, share), model.snapshot.guests
    if guests:
        guests = guests.of_users(np.arange(0, len(guests.offsets) - 1, own / share).astype(np.int64))
    snapshot = replace(without_users(model.snapshot, kept), guests=guests)
    return replace(
        model, catalogue=model.catalogue.with_users(kept), responder=replace(model.responder, snapshot=snapshot)
    )


def log_problems(old: FittedModel, new: FittedModel) -> list[str]:
    share = min(model.sampled_share for model in (old, new))
    old, new = _in_share(old, share), _in_share(new, share)
    before, after = all_events(old), all_events(new)
    if len(before.item) < _MIN_COUNT:
        return []
    if not (calendar := Calendar.of(old)):
        return _fewer_events(len(after.item), len(before.item), "events") + _lost_ids(old, new, before.time <= 0)
    if new.end is None:
        fewer = _fewer_events(len(after.item), len(before.item), "events")
        return fewer or ["The log has no usable times, where the old one had."]
    periods = calendar.periods(old, before), calendar.periods(new, after)
    # Orders and views often come from separate exports, so a gap in one must not be hidden by the other.
    problems = []
    for noun, is_purchase in (("purchases", True), ("views and clicks", False)):
        rows = [(events.kind == Kind.PURCHASE) == is_purchase for events in (before, after)]
        logs = (
            _DatedEvents(before.user[rows[0]], periods[0][rows[0]]),
            _DatedEvents(after.user[rows[1]], periods[1][rows[1]]),
        )
        problems += _lost_events(calendar, *logs, (new.end - calendar.end) / calendar.period, noun)
    return problems or _lost_ids(old, new, periods[0] > _first_period(periods[1]))


@dataclass(frozen=True)
class _DatedEvents:
    """One entry for each event, by user and then by time."""

    user: np.ndarray
    period: Ints

    def visits(self, periods: int) -> Ints:
        """The number of users in each period. Unlike events, it does not hang on one bot or one large order."""
        is_first = (np.diff(self.user, prepend=-1) != 0) | (np.diff(self.period, prepend=-2) != 0)
        return np.bincount(self.period[is_first] + 1, minlength=periods + 2)[1:-1]


def _lost_events(calendar: Calendar, old: _DatedEvents, new: _DatedEvents, later_by: float, noun: str) -> list[str]:
    """`later_by` is the number of periods by which the new log ends after the old one."""
    if len(old.period) < _MIN_COUNT:
        return []
    if not len(new.period):
        return [f"The log has no {noun}, where the old one had {len(old.period):,}."]
    count, old_start, start = calendar.count, _first_period(old.period), _first_period(new.period)
    # A window that rolls on loses its start, and gains as much at its end.
    span = count + max(later_by, 0) - start
    is_shorter = span < _MIN_KEPT_SPAN * (count - old_start) and span * calendar.period < _ENOUGH_SPAN
    if is_shorter and old.visits(count)[: max(start, 0)].sum() >= _MIN_COUNT:
        now, then = (_date(calendar.start_of(period + 1)) for period in (start, old_start))
        where = f"about {now}" if start < count else f"after {_date(calendar.end)}"
        return [f"The log's {noun} start {where}, where the old one's started about {then}."]
    return _lost_since(max(start + 1, 0), calendar, old, new, noun) if start + 1 < count else []


def _lost_since(start: int, calendar: Calendar, old: _DatedEvents, new: _DatedEvents, noun: str) -> list[str]:
    """A gap, or a loss throughout, in the periods that both logs cover."""
    count = calendar.count
    had, has = (((log.period >= start) & (log.period < count)).sum() for log in (old, new))
    fewer = _fewer_events(has, had, f"{noun} for the days that both cover")
    before, after = old.visits(count), new.visits(count)
    first, stop = (start + at for at in _heaviest_run(_MIN_KEPT_IN_GAP * before[start:] - after[start:]))
    # A gap that reaches the old log's end, where the new log has nothing later, matters even if it is short.
    is_end = before[stop:].sum() == 0 and (new.period >= count).sum() < _MIN_COUNT
    had, has = before[first:stop].sum(), after[first:stop].sum()
    is_gap = had >= _MIN_COUNT and stop - first >= (_MIN_PERIODS_AT_END if is_end else _MIN_PERIODS_IN_HOLE)
    is_empty = has <= _MAX_KEPT_IF_EMPTY * had
    if not is_gap or (fewer and not is_empty):
        return fewer
    since, until = (_date(calendar.start_of(period)) for period in (first, stop))
    lacks = f"it lacks {'the' if is_empty else 'most of the'} {noun} from {since}"
    if is_end:
        return [f"The log ends early: {lacks} on, and the old one ran to {until}."]
    return [f"The log has a hole: {lacks} to {until}."]


def _fewer_events(has: int, had: int, what: str) -> list[str]:
    if has < _MIN_KEPT_EVENTS * had and had - has >= _MIN_COUNT:
        return [f"The log has {has:,} {what}, where the old one had {had:,}."]
    return []


def _lost_ids(old: FittedModel, new: FittedModel, shared: Flags) -> list[str]:
    """The users and items of the old log's `shared` events must have events still. Tables do not make up for that."""
    before, problems = all_events(old), []
    users = np.flatnonzero(np.bincount(before.user[shared], minlength=1)[: len(old.users)])
    items = np.flatnonzero(np.bincount(before.item[shared]))
    has_events = (
        np.diff(new.snapshot.histories.offsets),
        np.bincount(all_events(new).item, minlength=len(new.catalogue.items)) + new.snapshot.item_buyers,
    )
    found = (
        new.catalogue.user_rows(old.users["user_id"][users]),
        new.catalogue.item_rows(old.catalogue.items["item_id"][items]),
    )
    for noun, events, rows in zip(("users", "items"), has_events, found, strict=True):
        if (kept := np.count_nonzero(events[rows[rows >= 0]])) < _MIN_KEPT_IDS * len(rows):
            problems.append(f"The log has only {kept:,} of the old one's {len(rows):,} {noun}. Have their ids changed?")
    return problems


def _first_period(periods: Ints) -> int:
    return int(np.quantile(periods, _STRAYS, method="lower"))


def _heaviest_run(weights: np.ndarray) -> tuple[int, int]:
    """The start and stop of the shortest run with the largest sum."""
    totals = np.append(0, np.cumsum(weights))
    stop = int(np.argmax(totals - np.minimum.accumulate(totals)))
    return stop - int(np.argmin(totals[stop::-1])), stop


def _date(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d}"
