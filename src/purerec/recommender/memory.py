"""The rules that look back: `max_shows` and `not_bought_within_days`. They take items away before the policy."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data import Kind, Source, read_log
from purerec.data.ledger import LedgerScope, read_ledger
from purerec.data.logs import log_folders
from purerec.data.store import DAY, find_stores, microseconds
from purerec.recommender.fitted import FittedModel
from purerec.recommender.item_lists import sliced
from purerec.recommender.rules import Rules
from purerec.response import Histories, ItemLists, UserStates
from purerec.runtime.arrays import Ints

_STALE_DAYS = 90


class Remembered(NamedTuple):
    """That a user was shown an item (`Kind.IMPRESSION`) or bought it, at a time in microseconds since 1970."""

    item_id: str
    kind: int
    time: int


class Memory(NamedTuple):
    """What some users were shown and bought, with times in days after `now`.

    is_whole: it has all their purchases since the end of the model's log, so the history need not be read.
    """

    now: int
    events: Histories | None = None
    is_whole: bool = False

    @classmethod
    def of_one_user(cls, model: FittedModel, now: int, remembered: Iterable[Remembered]) -> "Memory":
        item_ids, kinds, times = list(zip(*remembered, strict=True)) or ((), (), ())
        items = model.catalogue.item_rows(pl.Series(item_ids, dtype=pl.String))
        return cls(
            now, _histories(np.zeros(len(items), np.int64), items, np.array(times) - now, np.array(kinds), 1), True
        )

    @classmethod
    def from_log(cls, model: FittedModel, now: int, user_ids: pl.Series, source: Source) -> "Memory":
        """A slate with no time counts as just shown. The service's folder also tells of purchases."""
        log = read_log(source, ("user", "item"))
        time = pl.col("time").dt.epoch("us") if "time" in log else pl.lit(now, pl.Int64)
        shown = log.without_listings().rows.select(
            "user_id", "item_id", kind=pl.lit(Kind.IMPRESSION.value, pl.UInt8), time=time
        )
        parts = [shown]
        if folders := log_folders(source):
            ledger = read_ledger(find_stores(folders[0]), log=log, scope=LedgerScope(Kind.PURCHASE, clicks=False))
            bought = ledger.events.filter(kind=Kind.PURCHASE.value).select(shown.columns)
            parts = [shown.with_columns(ledger.people.accounts(shown["user_id"], shown["time"])), bought]
        rows = pl.concat(parts).drop_nulls().join(user_ids.alias("user_id").to_frame().with_row_index(), on="user_id")
        user, kind, times = (rows[name].to_numpy() for name in ("index", "kind", "time"))
        return cls(now, _histories(user, model.catalogue.item_rows(rows["item_id"]), times - now, kind, len(user_ids)))

    def of_users(self, start: int, stop: int) -> "Memory":
        return self if self.events is None else self._replace(events=Histories(*sliced(self.events, start, stop)))

    def held_back(self, rules: Rules, model: FittedModel, states: UserStates) -> ItemLists:
        """The items that each user may not be shown now."""
        count, found = len(model.catalogue.items), [np.empty(0, np.int64)]
        if (events := self.events) is not None:
            pairs = events.user.astype(np.int64) * count + events.item
            for limit in rules.max_shows:
                shown = np.unique_counts(pairs[(events.kind == Kind.IMPRESSION) & (events.time > -limit.days)])
                found.append(shown.values[shown.counts >= limit.times])
            if days := rules.not_bought_within_days:
                found.append(pairs[(events.kind == Kind.PURCHASE) & (events.time > -days)])
        if rules.not_bought_within_days:
            user, item = self._bought(model, states, rules.not_bought_within_days)
            found.append(user * count + item)
        return ItemLists.from_pairs(*np.divmod(np.concatenate(found), count), len(states.starts))

    def _bought(self, model: FittedModel, states: UserStates, days: float) -> tuple[Ints, Ints]:
        """A purchase with no time of its own stands at 0, and counts as just made."""
        end = self.now if model.end is None else microseconds(model.end)
        now = self.now if self.now - end <= _STALE_DAYS * DAY else end
        (since,) = model.clock(np.array([now - round(days * DAY)]))
        lengths = states.stops - states.starts
        user = np.repeat(np.arange(len(lengths)), lengths)
        rows = np.arange(len(user)) + (states.stops - np.cumsum(lengths))[user]
        time = states.time[rows]
        recent = (time == 0) | ((time > since) & ((time < 0) | (not self.is_whole)))
        kept = recent & (states.kind[rows] == Kind.PURCHASE)
        return user[kept], states.item[rows[kept]]


def _histories(user: Ints, item: Ints, after_now: np.ndarray, kind: np.ndarray, users: int) -> Histories:
    rows = np.flatnonzero(item >= 0)
    rows = rows[np.argsort(user[rows], kind="stable")]
    offsets = np.searchsorted(user[rows], np.arange(users + 1))
    return Histories(offsets, item[rows].astype(np.int32), after_now[rows] / DAY, kind[rows].astype(np.uint8))
