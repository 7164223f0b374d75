"""A user's stored events, as the model should be given them."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from purerec.data import Kind
from purerec.data.ledger import SAME_EVENT, find_originals
from purerec.data.store import DAY, HOUR, SECOND, Reach, UserEvent, microseconds
from purerec.data.windows import SESSION_TIMEOUT
from purerec.recommender import EventColumns, FittedModel
from purerec.runtime.arrays import Ints

_MICROSECOND = timedelta(microseconds=1)
# Plain numbers, as looking up an enum's member for each event would take most of a loop's time.
_CLICK, _PURCHASE, _RETURN, _OF_SHOP = int(Kind.CLICK), int(Kind.PURCHASE), int(Kind.RETURN), int(Reach.EVERYTHING)
_JUST_BOUGHT = HOUR  # Even a model that allows repeats predicts them over days.
_MIN_OUTLIER_GAP = 0.25  # horizons after the end of a log
_MAX_INHERITED_EVENTS = 1000  # of each visitor, the latest
_LOG_STARTS = WeakKeyDictionary[FittedModel, float]()


class FittedUser(NamedTuple):
    """An account's rows in a model: its own, and those of visitors who were merged into it after the fit.

    The first of them stands for the account, and the others' histories are added to it.
    """

    model: FittedModel
    rows: list[int]
    first_id: str | None

    @classmethod
    def of(cls, model: FittedModel, account: str, visitors: Sequence[str]) -> "FittedUser":
        ids = [account, *visitors]
        known = {name: row for name, row in zip(ids, model.catalogue.user_rows(ids).tolist(), strict=True) if row >= 0}
        return cls(model, list(known.values()), next(iter(known), None))

    def inherited(self) -> list[EventColumns]:
        """The fitted histories of all its rows but the first."""
        histories, events = self.model.snapshot.histories, []
        for row in self.rows[1:]:
            own = np.arange(*histories.offsets[row : row + 2])[-_MAX_INHERITED_EVENTS:]
            item_ids, kinds = self.model.catalogue.listed_item_ids(histories.item[own]), histories.kind[own].tolist()
            events.append(EventColumns(item_ids, kinds, _times(self.model, histories.time[own])))
        return events

    def inherited_returns(self) -> list[str]:
        """The items that those visitors sent back."""
        offsets, items = self.model.snapshot.rejected
        own = (items[offsets[row] : offsets[row + 1]] for row in self.rows[1:])
        return [item_id for rows in own for item_id in self.model.catalogue.listed_item_ids(rows)]

    def unfitted(self, stored: list[UserEvent], store_id: str) -> list[EventColumns]:
        """The stored events that the model lacks, so that none counts twice after a refit."""
        events = [event for event in stored if event.kind != _RETURN]
        if events and self.rows and (fitted := self._fitted_among(events, store_id)):
            events = [event for at, event in enumerate(events) if at not in fitted]
        if not events:
            return []
        item_ids, kinds, times, *_ = map(list, zip(*events, strict=True))
        return [EventColumns(item_ids, kinds, without_long_gap(self.model, np.array(times, np.int64)).tolist())]

    def _fitted_among(self, events: list[UserEvent], store_id: str) -> set[int]:
        """A fit that read the store says how far. Only what it did not read is looked for in the export's events."""
        position = next((one for one in self.model.store_positions if one.store_id == store_id), None)
        if position is None:
            return self._in_history(events)
        read = {
            at
            for at, event in enumerate(events)
            if event.reach == _OF_SHOP and position.covers(event.number, event.received)
        }
        # The export may have had an order before the service did.
        end = microseconds(self.model.end) if self.model.end else 0
        late = {at for at, event in enumerate(events) if at not in read and event.time <= end}
        return read | (late and late & self._in_history(events))

    def _in_history(self, events: list[UserEvent]) -> set[int]:
        """The positions of the events that match a fitted one in item, kind and time."""
        model, histories, start = self.model, self.model.snapshot.histories, log_start(self.model)
        if not (near := self._rows_near(events[0].time)):
            return set()
        times = model.clock(np.array([event.time for event in events])).tolist()
        minutes, day = (span * _MICROSECOND / (model.horizon or timedelta.max) for span in (SAME_EVENT, DAY))
        # A log of dates alone ends at midnight, but holds that whole day.
        end = minutes if model.end is None or microseconds(model.end) % DAY else day
        covered, found = [(at, time) for at, time in enumerate(times) if time <= end], set[int]()
        # A fit takes a few events from long after the rest for outliers, and moves them to the log's end or its start.
        outliers = [(at, to) for at, time in enumerate(times) if time > _MIN_OUTLIER_GAP for to in (0.0, start)]
        items = model.catalogue.item_rows([event.item_id for event in events]).tolist()
        columns, wanted = (histories.item, histories.kind, histories.time), set(items)
        fitted = zip(*(column[near].tolist() for column in columns), strict=True)
        known = [((item, kind), time) for item, kind, time in fitted if item in wanted]
        # The wide window is for files in local time, or of dates alone.
        for placed, reaches in ((covered, (minutes, 1.5 * day)), (outliers, (0.0,))):
            reports = [((items[at], events[at].kind), time) for at, time in placed]
            originals = find_originals(reports, known, [(-reach, reach) for reach in reaches]) if placed else []
            found.update(at for (at, _), original in zip(placed, originals, strict=True) if original is not None)
        return found

    def _rows_near(self, since: int) -> list[int]:
        """The user's fitted events that could be stored ones from `since` on, or outliers at either end of the log."""
        model, histories, near, earliest = self.model, self.model.snapshot.histories, list[int](), 0.0
        if model.end and model.horizon and since <= microseconds(model.end) + DAY:
            earliest = min(0.0, float(model.clock(np.array([since]))[0]) - timedelta(days=2) / model.horizon)
        times = histories.time.data  # Its entries are Python's floats, which compare far faster than NumPy's.
        for row in self.rows:
            first, stop = histories.offsets[row : row + 2].tolist()
            recent = bisect_left(times, earliest, first, stop)
            near += range(first, bisect_right(times, log_start(model), first, recent))
            near += range(recent, stop)
        return near


def distinct(stored: list[UserEvent]) -> list[UserEvent]:
    """Without the feedback, and the purchases that a browser reported, where they were sent as events too."""
    echoes = [(event[:2], event.time) for event in filter(_may_be_echo, stored)]
    if not 0 < len(echoes) < len(stored):
        return stored
    sent = [(event[:2], event.time) for event in stored if not _may_be_echo(event)]
    originals = iter(find_originals(echoes, sent, [(-SAME_EVENT, SAME_EVENT)]))
    return [event for event in stored if not (_may_be_echo(event) and next(originals) is not None)]


def _may_be_echo(event: UserEvent) -> bool:
    return event.is_feedback or (event.reach != _OF_SHOP and event.kind == _PURCHASE)


def unwanted(model: FittedModel, stored: list[UserEvent], now: int) -> list[str]:
    """The products that were sent back and not bought again in any variant, and those that were only just bought."""
    trades = [event for event in stored if event.kind in (_PURCHASE, _RETURN)]
    if any(event.kind == _RETURN for event in trades):
        items = model.catalogue.item_rows([event.item_id for event in trades]).tolist()
        trades = [*{item if item >= 0 else one.item_id: one for item, one in zip(items, trades, strict=True)}.values()]
    return [event.item_id for event in trades if event.kind == _RETURN or now - event.time <= _JUST_BOUGHT]


def take_context(stored: list[UserEvent], given: list[str] | None, now: int) -> tuple[list[UserEvent], list[str]]:
    """The other events, and the context: the one `given`, or else the views of the visit under way.

    The model counts a context as views, so the visit's views of those items must not count again.
    """
    if given == []:
        return stored, given
    start, timeout = len(stored), SESSION_TIMEOUT // _MICROSECOND
    while start and now - stored[start - 1].time <= timeout:
        start -= 1
        now = stored[start].time
    context = [event.item_id for event in stored[start:] if event.kind == _CLICK] if given is None else given
    others = [event for event in stored[start:] if event.kind != _CLICK or event.item_id not in context]
    return stored[:start] + others, context


def without_long_gap(model: FittedModel, times: Ints) -> Ints:
    """The times, with a long gap after the model's log shortened to one horizon. No fit has seen that stretch."""
    if model.end is None or model.horizon is None or not len(times):
        return times
    end = microseconds(model.end)
    gap = max(int(times.max()) - end - model.horizon // _MICROSECOND, 0)
    return np.where(times > end, np.maximum(times - gap, end + SECOND), times)


def log_start(model: FittedModel) -> float:
    """On the model's clock. The first call reads the whole log."""
    if model not in _LOG_STARTS:
        _LOG_STARTS[model] = float(model.snapshot.histories.time.min(initial=0))
    return _LOG_STARTS[model]


def _times(model: FittedModel, readings: np.ndarray) -> list[int | None]:
    """The inverse of the model's clock, which runs evenly between the shop's closures."""
    if model.end is None:
        return [None] * len(readings)
    knots = np.array([0, *model.closures[:, :2].ravel(), microseconds(model.end)], np.int64)
    return np.rint(np.interp(readings, model.clock(knots), knots)).astype(np.int64).tolist()
