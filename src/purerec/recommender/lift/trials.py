"""Joining a slate log to the shop's events: each pair that could have been shown, and what followed."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import chdtrc

from purerec.data import Dataset, Kind, SlateLog, net_events, unpack_candidates, window_opening
from purerec.recommender.lift.evidence import PairTrials
from purerec.recommender.lift.loss_trials import LaterWindow, WindowTrials
from purerec.recommender.lift.substitutes import HALF_LIVES, Amounts
from purerec.recommender.lift.traits import PairTraits
from purerec.runtime.arrays import Flags, Ints

MICROSECOND = timedelta(microseconds=1)
_DAY = timedelta(days=1) // MICROSECOND
_MIN_OBSERVED = 0.24  # of a window: about a week of 28 days
_SLATES_AT_ONCE = 20_000
_MAX_EARLIER_RESPONSES = 300  # per user, from which their spending is predicted
_SPLIT_P_VALUE = 0.001
_MIN_COUNT_TO_CHECK = 60  # predicted responses, or pairs that a user already knew


class NothingToLearnError(Exception):
    """The log cannot measure lift. The message is a clause that gives the reason."""


class TimeIndex(NamedTuple):
    """The times of events by key, for range lookups of many keys at once."""

    entries: np.ndarray  # key + time × i, ascending, since complex numbers sort by one part and then the other
    order: Ints  # each entry's row as given

    @classmethod
    def of(cls, keys: Ints, times: Ints) -> "TimeIndex":
        order = np.lexsort((times, keys))
        return cls((keys + 1j * times)[order], order)

    def find(self, keys: Ints, start: Ints | float = -1e18, stop: Ints | float = 1e18) -> tuple[Ints, Ints]:
        """Each key's first entry at `start` or later, and how many it has up to `stop`."""
        first = np.searchsorted(self.entries, keys + 1j * start)
        return first, np.searchsorted(self.entries, keys + 1j * stop, "right") - first

    def rows(self, first: Ints, count: Ints) -> tuple[Ints, Ints]:
        """For the result of `find`: which key each entry was found for, and the entry's row as given."""
        key = np.repeat(np.arange(len(count)), count)
        return key, self.order[(first + count - count.cumsum())[key] + np.arange(len(key))]


def pair_keys(users: np.ndarray | pl.Series, items: np.ndarray | pl.Series) -> Ints:
    """Pack each pair into one integer, which is exact as a float for up to 2²⁷ users and 2²⁶ items."""
    return np.asarray(users, np.int64) << 26 | np.asarray(items, np.int64)


def slates_of(log: SlateLog, dataset: Dataset, merges: Mapping[str, str], running: Collection[str]) -> pl.DataFrame:
    """
    A row for each slate. `user` is a row of the dataset's users or, for someone without events, a number past them.

    A user's arm is a fresh draw only at their first slate in an experiment, which `first` marks: by the next, the arm
    has shaped their history. Nor is it one in an experiment that was `running` before this log. `split_ok` is whether
    the arms have their shares of the users, and `reach` is the share that is not held out.
    """
    slates = log.rows.group_by("slate_id", maintain_order=True).agg(
        pl.col("user_id", "unit_id", "time", "experiment", "arm", "arm_share", "holdout", "placement").first(),
        pl.col("candidates").drop_nulls().first()
        if "candidates" in log
        else pl.lit(None, pl.String).alias("candidates"),
    )
    account = slates["user_id"].replace(merges)
    ids = pl.concat([dataset.users["user_id"], account.sort()]).unique(maintain_order=True)
    slates = slates.with_columns(
        user=account.replace_strict(ids, pl.int_range(len(ids), eager=True)),
        first=(pl.col("time") == pl.col("time").min().over("experiment", "unit_id"))
        & ~pl.col("experiment").is_in(list(running)),
    )
    arms = slates.group_by("experiment", "arm").agg(pl.col("arm_share", "holdout").first(), n=pl.n_unique("unit_id"))
    expected = pl.col("arm_share") * pl.col("n").sum()
    splits = arms.group_by("experiment").agg(
        reach=1 - pl.col("arm_share").filter("holdout").sum(),
        whole=pl.col("arm_share").sum() > 1 - 1e-6,
        misfit=((pl.col("n") - expected) ** 2 / expected).sum(),
        freedom=(pl.len() - 1).clip(1),
    )
    fits = pl.Series(chdtrc(splits["freedom"].to_numpy(), splits["misfit"].to_numpy()) > _SPLIT_P_VALUE)
    splits = splits.select("experiment", "reach", split_ok=splits["whole"] & fits)
    return slates.join(splits, on="experiment", maintain_order="left")


@dataclass(frozen=True)
class Study:
    """One placement's `slates`, from `slates_of`, and the events that followed them."""

    log: SlateLog
    slates: pl.DataFrame
    dataset: Dataset
    end: datetime  # of the events
    window: timedelta
    horizon: timedelta  # after the window, in which a sale that was brought forward is missed
    min_kind: Kind  # that counts as a response

    def parts(self) -> Iterator["Study"]:
        """Some of the users at a time, which bounds the memory."""
        count = -(-len(self.windows) // _SLATES_AT_ONCE)
        group = pl.col("user") % count
        for number in self.windows.select(group.unique().sort()).to_series():
            dataset = replace(self.dataset, events=self.dataset.events.filter(group == number))
            yield replace(self, slates=self.slates.filter(group == number), dataset=dataset) if count > 1 else self

    @cached_property
    def events(self) -> pl.DataFrame:
        counted = pl.col("kind").is_between(int(Kind.CLICK), int(Kind.PURCHASE))
        events = net_events(self.dataset.events).filter(counted)
        return events.select("user", "item", pl.col("time").dt.epoch("us"), response=pl.col("kind") >= self.min_kind)

    @cached_property
    def interactions(self) -> TimeIndex:
        return _time_index(self.events)

    @cached_property
    def responses(self) -> TimeIndex:
        return self.interactions if self.events["response"].all() else _time_index(self.events.filter("response"))

    @cached_property
    def windows(self) -> pl.DataFrame:
        """The slates whose outcomes are known well enough, with times in microseconds."""
        time, length = pl.col("time").dt.epoch("us"), self.window // MICROSECOND
        opens = window_opening(
            pl.col("time"), self.dataset.events["time"], self.log.zoned_times and self.dataset.zoned_times
        )
        slates = self.slates.with_columns(opens=opens.dt.epoch("us"), time=time).with_columns(
            # Where the two clocks may differ by more than the window, the outcome can lie as far the other way.
            closes=pl.col("time") + (pl.col("time") - pl.col("opens")).clip(length),
            observed=((round(self.end.timestamp() * 1e6) - pl.col("time")) / length).clip(0, 1),
            period=(pl.col("time") - pl.col("time").min().over("user")) // length,
        )
        if (closed := slates.filter(pl.col("observed") >= _MIN_OBSERVED)).is_empty():
            began = self.slates.select(pl.col("time").min()).item()
            relation = "before" if self.end < began else "too soon after"
            raise NothingToLearnError(
                f"the log does not match the events, which end at {self.end:%Y-%m-%d %H:%M}, {relation} its first "
                f"slate at {began:%Y-%m-%d %H:%M} (UTC). Give events up to {began + self.window / 4:%Y-%m-%d %H:%M}"
            )
        return closed

    @cached_property
    def shown(self) -> pl.DataFrame:
        rows = self.log.rows.drop_nulls("item_id").select("slate_id", "item_id", "slot")
        slates = self.slates.select("slate_id", "user", pl.col("time").dt.epoch("us"))
        return self._with_items(rows.join(slates, on="slate_id", maintain_order="left"))

    @cached_property
    def showings(self) -> TimeIndex:
        return _time_index(self.shown)

    @cached_property
    def pairs(self) -> pl.DataFrame:
        """Each user's first chance of being shown each item, in each window. Sorted by user."""
        slates = self.windows.with_row_index("slate").with_columns(pooled=pl.col("first") & pl.col("split_ok"))
        rows = self._with_items(unpack_candidates(slates.select("slate", "candidates"), self.log.name))
        facts = "user", "time", "opens", "closes", "observed", "period", "pooled", "reach", "holdout"
        rows = rows.hstack(slates.select(facts)[rows["slate"]]).with_columns(
            slot=pl.col("slot") * ~pl.col("holdout"),
            chance=pl.when("pooled")
            .then(pl.col("pooled_propensity") * pl.col("reach"))
            .otherwise(pl.col("propensity") * ~pl.col("holdout")),
        )
        rows = rows.filter(pl.col("chance") > 0).sort("user", "time", "slate", "item")
        return rows.filter(pl.struct("user", "item", "period").is_first_distinct())

    @cached_property
    def trials(self) -> PairTrials:
        """For the rows of `pairs`."""
        rows = {
            name: column.to_numpy()
            for name, column in self.pairs.drop("propensity", "pooled_propensity").to_dict().items()
        }
        keys, time, span = (
            pair_keys(rows["user"], rows["item"]),
            rows["time"],
            rows["observed"] * (self.window // MICROSECOND),
        )
        showings = self.showings
        first, count = showings.find(keys, time, time + span)
        showing = self.shown.select("time", "slot")[showings.order[first[count > 0]]]
        exposure, shown_slot = np.zeros(len(keys)), np.zeros(len(keys), np.int64)
        exposure[count > 0] = 1 - (showing["time"].to_numpy() - time[count > 0]) / span[count > 0]
        shown_slot[count > 0] = showing["slot"].to_numpy()
        days = _time_index(self.events.unique(["user", "item", pl.col("time") // _DAY], maintain_order=True))
        rows["times_had"] = np.maximum(days.find(keys, stop=rows["opens"] - 1)[1], 1.0) * ~rows["new"]
        return PairTrials(
            user=rows["user"],
            pairs=PairTraits(*(rows[name] for name in PairTraits._fields)),
            chance=rows["chance"],
            drawn_slot=rows["slot"],
            slot_is_random=rows["pooled"],
            exposure=exposure,
            shown_slot=shown_slot,
            observed=rows["observed"],
            responded=self.responses.find(keys, rows["opens"], rows["closes"])[1] > 0,
        )

    def window_trials(self) -> WindowTrials | None:
        """Each user's first slate in each window. What later ones offer may follow from the first one's draw."""
        is_first = self.pairs.select(pl.col("slate") == pl.col("slate").first().over("user", "period")).to_series()
        trials = self.trials.take(is_first.to_numpy())
        if not trials.random.any():
            return None
        pairs = self.pairs.filter(is_first).with_columns(row=pl.col("slate").rle_id().cast(pl.Int64))
        user, opens, closes = pairs.unique("row", maintain_order=True).select("user", "opens", "closes").to_numpy().T
        events = self.events.filter("response")
        item, time = events["item"].to_numpy().astype(np.int64), events["time"].to_numpy()
        by_user = TimeIndex.of(events["user"].to_numpy(), time)

        first, count = by_user.find(user, opens, closes)
        row, found = by_user.rows(first, count)
        row, responded = np.divmod(np.unique(row * len(self.dataset.items) + item[found]), len(self.dataset.items))
        count = np.minimum(by_user.find(user, stop=opens - 1)[1], _MAX_EARLIER_RESPONSES)
        earlier_row, earlier = by_user.rows(first - count, count)
        fading = 0.5 ** ((opens[earlier_row] - time[earlier])[:, None] / _DAY / HALF_LIVES)
        return WindowTrials(
            row=pairs["row"].to_numpy(),
            user=trials.user,
            pairs=trials.pairs,
            chance=trials.chance,
            drawn=trials.drawn_slot > 0,
            exposure=trials.exposure,
            observed=trials.observed,
            later=self._later(pair_keys(trials.user, trials.pairs.item), pairs["closes"].to_numpy()),
            responses=Amounts(row, responded, np.ones(len(row))),
            earlier=Amounts(earlier_row, item[earlier], fading),
        )

    def _later(self, keys: Ints, closes: Ints) -> LaterWindow:
        length = self.horizon // MICROSECOND
        observed = np.minimum((round(self.end.timestamp() * 1e6) - closes) / length, 1)
        responded, shown = (
            one.find(keys, closes + 1, closes + length)[1] > 0 for one in (self.responses, self.showings)
        )
        return LaterWindow(observed * (observed >= _MIN_OBSERVED), responded, shown)

    def check(self) -> None:
        """Refuse a log that is of other users, items or times than the events."""
        users = len(self.dataset.users)
        items = self.dataset.item_table.own_ids(self.log.rows["item_id"].drop_nulls().unique())
        if (self.slates["user"] >= users).all():
            raise _mismatch("none of its users has an event. Check that both use the same user ids")
        if 2 * (found := items.is_in(self.dataset.items["item_id"].implode()).sum()) < len(items):
            raise _mismatch(f"they lack {len(items) - found:,} of its {len(items):,} items. Check the item ids")
        trials = self.trials.take(self.trials.user < users)
        own = trials.take(~trials.pairs.new)
        if len(own.user) >= _MIN_COUNT_TO_CHECK:
            # The events may start later than those behind the log, so compare with other users' events.
            met, by_chance = (
                np.mean(self.interactions.find(pair_keys(who, own.pairs.item))[1] > 0)
                for who in (own.user, np.roll(own.user, len(own.user) // 2))
            )
            if met - by_chance < 0.1 * (1 - by_chance) and met < 0.9:
                raise _mismatch(f"they hold only {met:.0%} of what its users had bought or seen. Check the user ids")
        for kind, name in (~trials.pairs.new, "users' own"), (trials.pairs.new, "new"):
            shown: Flags = kind & (trials.exposure > 0)
            predicted, met = np.sum((trials.pairs.response * trials.observed)[shown]), trials.responded[shown].sum()
            if predicted >= _MIN_COUNT_TO_CHECK and met < 0.05 * predicted:
                raise _mismatch(
                    f"they hold {met:,} responses to its {name} items, where about {predicted:,.0f} were predicted. "
                    "Check that the events cover the time after the slates, and that the log has their true time"
                )

    def _with_items(self, rows: pl.DataFrame) -> pl.DataFrame:
        items = self.dataset.items.select("item_id", item=pl.int_range(pl.len()))
        rows = rows.with_columns(self.dataset.item_table.own_ids(rows["item_id"]))
        return rows.join(items, on="item_id", maintain_order="left").drop("item_id")


def _time_index(rows: pl.DataFrame) -> TimeIndex:
    return TimeIndex.of(pair_keys(rows["user"], rows["item"]), rows["time"].to_numpy())


def _mismatch(reason: str) -> NothingToLearnError:
    return NothingToLearnError(f"the log does not match the events: {reason}")
