"""Whether the slates are suddenly filled by items that recent sales do not account for."""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

import numpy as np

from purerec.recommender.fitting.checks.log import Calendar, all_events
from purerec.recommender.model import Model
from purerec.runtime.arrays import Floats, Ints

_MIN_GAIN = 0.25  # An item that gains this share of all slates is looked at by itself.
_MIN_RISE = 4  # An item was hardly shown if it now fills so many times more slates.
_MAX_VALUE_RISE, _MAX_OVER_DEAREST = 25, 3
_MIN_PAST_EVENTS, _MAX_PAST_RISE = 20, 5
_MIN_SALES_RISE, _MAX_UNEXPLAINED = 1.5, 0.5
_OFFER = 0.9  # of an item's earlier value
_MIN_HORIZON = timedelta(days=7)  # A shorter one means a log of a few weeks, whose slates change from day to day.
_MAX_NAMED = 3


@dataclass(frozen=True)
class _Change:
    old: Model
    new: Model
    rows: Ints  # the new model's row of each of the old one's items, or -1
    before: Floats  # for each of the new model's items, the share of slates that it filled
    after: Floats

    @cached_property
    def old_values(self) -> Floats:
        """For each of the new model's items, its value in the old one, or 0."""
        values = np.zeros(len(self.after))
        values[self.rows[self.rows >= 0]] = self.old.snapshot.item_value[self.rows >= 0]
        return values


def slate_problems(old: Model, new: Model) -> list[str]:
    if old.objective != new.objective or not len(all_events(old).item):
        return []
    # Both rank by the same method, so that only the data can make their slates differ.
    old = replace(old, lift=new.lift, lift_priors=new.lift_priors, cautions=new.cautions)
    rows = new.catalogue.item_rows(old.catalogue.items["item_id"])
    change = _Change(old, new, rows, before=_summed(_slate_shares(old), rows, new), after=_slate_shares(new))
    return _odd_items(change)[:_MAX_NAMED] or _unexplained_slots(change)


def _odd_items(change: _Change) -> list[str]:
    """Items that have taken over with a value out of all proportion, or with a past that the old log did not have."""
    old, new = change.old, change.new
    usual, dearest = np.quantile(old.snapshot.item_value, (0.5, 0.99))
    had, has = _past_events(change)
    problems = []
    for row in np.flatnonzero(change.after - change.before >= _MIN_GAIN).tolist():
        value, was = new.snapshot.item_value[row], change.old_values[row]
        if was > 0 and value > _MAX_VALUE_RISE * was:
            cause = f"is worth {value:,.2f}, where it was {was:,.2f}"
        elif was <= 0 < usual and value > max(_MAX_VALUE_RISE * usual, _MAX_OVER_DEAREST * dearest):
            cause = f"is worth {value:,.2f}, where the usual item is worth {usual:,.2f}"
        elif has[row] >= _MIN_PAST_EVENTS and has[row] * had.sum() > _MAX_PAST_RISE * max(had[row], 1) * has.sum():
            cause = f"has {has[row]:,.0f} events in the days for which the old log gave it {had[row]:,.0f}"
        else:
            continue
        problems.append(f"Item {_name(new, row)} would fill {change.after[row]:.0%} of slates, and {cause}.")
    return problems


def _unexplained_slots(change: _Change) -> list[str]:
    old, new = change.old, change.new
    if old.responder.signal != new.responder.signal or (old.horizon or _MIN_HORIZON) < _MIN_HORIZON:
        return []
    sells_more = _recent_shares(new) > _MIN_SALES_RISE * _summed(_recent_shares(old), change.rows, new)
    is_on_offer = new.snapshot.item_value < _OFFER * change.old_values
    has_risen = change.after > _MIN_RISE * change.before
    unexplained, slots = change.after * (has_risen & ~sells_more & ~is_on_offer), change.after.sum()
    # The slots of items that went off sale have to go to something.
    freed = max(slots - change.before[new.catalogue.items["hidden"].is_null().to_numpy()].sum(), 0)
    if unexplained.sum() - freed <= _MAX_UNEXPLAINED * slots:
        return []
    return [
        f"{unexplained.sum() / slots:.0%} of the slots would go to items that were hardly shown and sell no more than "
        f"they did, such as {_name(new, int(unexplained.argmax()))}. Are their prices right?"
    ]


def _slate_shares(model: Model) -> Floats:
    """The share of slates that each item fills."""
    shown = model.plan(explore=0, influence=0).most_shown(len(model.catalogue.items))
    return _summed(shown["share"].to_numpy(), model.catalogue.item_rows(shown["item_id"]), model)


def _recent_shares(model: Model) -> Floats:
    """Each item's share of the events in the log's last horizon."""
    events = all_events(model)
    items = events.item[events.time > -1]
    return np.bincount(items, minlength=len(model.catalogue.items)) / max(len(items), 1)


def _past_events(change: _Change) -> tuple[Floats, Floats]:
    """For each of the new model's items, its events in each log during the old one's time. Zeros without times."""
    old, new, count = change.old, change.new, len(change.after)
    if not (calendar := Calendar.of(old)) or new.end is None:
        return np.zeros(count), np.zeros(count)
    periods = calendar.periods(new, events := all_events(new))
    had = _summed(np.bincount(all_events(old).item, minlength=len(change.rows)), change.rows, new)
    return had, np.bincount(events.item[(periods >= 0) & (periods < calendar.count)], minlength=count).astype(float)


def _summed(amounts: np.ndarray, rows: Ints, model: Model) -> Floats:
    """By item of the model. A row of -1 is left out."""
    return np.bincount(rows[rows >= 0], amounts[rows >= 0], len(model.catalogue.items)).astype(float)


def _name(model: Model, row: int) -> str:
    item_id, name = model.catalogue.items.select("item_id", "name").row(row)
    return f"{item_id} ({name})" if name else item_id
