"""A user's stored events, as the model should hear them."""

from datetime import UTC, datetime, timedelta
from weakref import WeakKeyDictionary

import numpy as np

from purerec.data import Kind
from purerec.data.ledger import SAME_EVENT, find_originals
from purerec.data.store import DAY, SECOND, UserEvent, microseconds
from purerec.data.windows import SESSION_TIMEOUT
from purerec.recommender import Event, FittedModel
from purerec.runtime.arrays import Ints

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_JUST_BOUGHT = 3600 * SECOND  # Even a model that allows repeats predicts them over days.
_STRAY = 0.25  # horizons after the end of a log
_STARTS = WeakKeyDictionary[FittedModel, float]()


def distinct(stored: list[UserEvent]) -> list[UserEvent]:
    """Without the feedback that was sent as an event too."""
    feedback = [event for event in stored if event.is_feedback]
    if not 0 < len(feedback) < len(stored):
        return stored
    sent = [(event[:2], event.time) for event in stored if not event.is_feedback]
    repeats = iter(find_originals([(event[:2], event.time) for event in feedback], sent, [(-SAME_EVENT, SAME_EVENT)]))
    return [event for event in stored if not (event.is_feedback and next(repeats) is not None)]


def unfitted(model: FittedModel, user_id: str, stored: list[UserEvent]) -> list[Event]:
    """Those that the model's own log lacks, so that none counts twice after a refit, with or without `--log`."""
    events = [event for event in stored if event.kind != Kind.RETURN]
    if not events:
        return []
    repeats = _in_fitted_history(model, user_id, events)
    events = [event for at, event in enumerate(events) if at not in repeats]
    times = near_the_end(model, np.array([event.time for event in events], np.int64)).tolist()
    return [Event(e.item_id, Kind(e.kind), _EPOCH + time * _MICROSECOND) for e, time in zip(events, times, strict=True)]


def unwanted(stored: list[UserEvent], now: int) -> list[str]:
    """The items that were sent back and not bought again, and those that were only just bought."""
    last = {event.item_id: event for event in stored if event.kind in (Kind.PURCHASE, Kind.RETURN)}
    return [item_id for item_id, event in last.items() if event.kind == Kind.RETURN or now - event.time <= _JUST_BOUGHT]


def take_context(stored: list[UserEvent], given: list[str] | None, now: int) -> tuple[list[UserEvent], list[str]]:
    """The other events, and the context: the one `given`, or else the views of the visit under way.

    The model hears a context as views, so the visit's views of those items must not count again.
    """
    start = len(stored)
    while start and now - stored[start - 1].time <= SESSION_TIMEOUT // _MICROSECOND:
        start -= 1
        now = stored[start].time
    context = [event.item_id for event in stored[start:] if event.kind == Kind.CLICK] if given is None else given
    others = [event for event in stored[start:] if event.kind != Kind.CLICK or event.item_id not in context]
    return stored[:start] + others, context


def near_the_end(model: FittedModel, times: Ints) -> Ints:
    """The times, with a long gap after the model's log closed to one horizon. No fit has heard that stretch."""
    if model.end is None or model.horizon is None or not len(times):
        return times
    end = microseconds(model.end)
    gap = max(int(times.max()) - end - model.horizon // _MICROSECOND, 0)
    return np.where(times > end, np.maximum(times - gap, end + SECOND), times)


def _in_fitted_history(model: FittedModel, user_id: str, events: list[UserEvent]) -> set[int]:
    """The positions of the events that the fit has."""
    if (row := model.catalogue.user_rows([user_id])[0]) < 0:
        return set()
    times = model.clock(np.array([event.time for event in events])).tolist()
    minutes, day = (span * _MICROSECOND / (model.horizon or timedelta.max) for span in (SAME_EVENT, DAY))
    # A log of dates alone ends at midnight, but holds that whole day.
    end = minutes if model.end is None or microseconds(model.end) % DAY else day
    covered = [(at, time) for at, time in enumerate(times) if time <= end]
    # A fit takes a few events from long after the rest for strays, and moves them to the log's end or its start.
    strays = [(at, moved) for at, time in enumerate(times) if time > _STRAY for moved in (0.0, log_start(model))]
    if not (covered or strays):
        return set()
    histories, found = model.snapshot.histories, set[int]()
    start, stop = histories.offsets[row : row + 2].tolist()
    own, earliest = histories.time[start:stop], min([0.0, *(time - 2 * day for _, time in covered)])
    if not len(near := start + ((own >= earliest) | (own == log_start(model))).nonzero()[0]):
        return found
    items = model.catalogue.item_rows([event.item_id for event in events]).tolist()
    fitted = zip(*(column[near].tolist() for column in (histories.item, histories.kind, histories.time)), strict=True)
    wanted = set(items)
    known = [((item, kind), time) for item, kind, time in fitted if item in wanted]
    # The wide window is for files in local time, or of dates alone.
    for placed, reaches in ((covered, (minutes, 1.5 * day)), (strays, (0.0,))):
        reports = [((items[at], events[at].kind), time) for at, time in placed]
        repeats = find_originals(reports, known, [(-reach, reach) for reach in reaches]) if placed else []
        found.update(at for (at, _), repeat in zip(placed, repeats, strict=True) if repeat is not None)
    return found


def log_start(model: FittedModel) -> float:
    """On the model's clock. The first call reads the whole log."""
    if model not in _STARTS:
        _STARTS[model] = float(model.snapshot.histories.time.min(initial=0))
    return _STARTS[model]
