"""How many users and weeks an experiment needs, from the spending in a shop's own log."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import NormalDist
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from purerec import defaults
from purerec.data import Choices, Dataset, Source, read_dataset
from purerec.evaluation.experiments.spending import adjusted, earlier_spending
from purerec.evaluation.experiments.within_slate import describe_cost
from purerec.evaluation.experiments.within_slate_power import WithinSlateBacktest
from purerec.evaluation.formatting import aligned, jsonable, paragraph
from purerec.evaluation.outcomes import METRIC_NAMES, Metric, OutcomeEvents, checked_settings
from purerec.recommender import RECOMMENDED, WITHIN_SLATE
from purerec.runtime.errors import InputError

_WEEKS = (1, 2, 4, 8, 13, 26)
_MAX_PERIODS = 4
_MIN_BUYERS = 10
# This is a share of the latest week's total. Below it, most sales are to visitors who do not come back.
_MIN_RETURNING = 0.2
# A lift of this many standard errors is found four times in five by a 95% interval.
_DETECTABLE_Z = NormalDist().inv_cdf(0.975) + NormalDist().inv_cdf(0.8)


@dataclass(frozen=True)
class Duration:
    """An experiment of so many weeks. `users` is how many the shop has for it, and `mean` what one of them brings."""

    weeks: int
    users: int
    mean: float
    users_needed: int
    smallest_lift: float  # that those `users` can show, as a share of the mean


@dataclass(frozen=True)
class Power:
    """Made by `purerec.power`. Print it, or call `to_dict`.

    population: "known" where the users are all who came before the experiment, and "active" where they are those
        who come during it.
    durations: of the experiment with a holdout. within_slate: of the within-slate experiment, where that can be run.
    """

    metric: Metric
    lift: float
    holdout: float
    population: str
    durations: tuple[Duration, ...]
    within_slate: tuple[Duration, ...]
    notes: tuple[str, ...]

    @property
    def weeks_needed(self) -> int | None:
        """The shortest of the durations for which the shop has enough users, with a holdout."""
        return _weeks_needed(self.durations)

    @property
    def recommended(self) -> str:
        """What to give `--arms`. A holdout sees all that slates do, so it comes first wherever it can answer."""
        if self.weeks_needed or not self.within_slate:
            return RECOMMENDED.name
        is_finer = _best(self.within_slate).smallest_lift < self._smallest_lift_at_even_split
        return WITHIN_SLATE.name if is_finer else RECOMMENDED.name

    @property
    def conclusion(self) -> str:
        """The result in plain words."""
        goal = f"a lift of {self.lift * 100:g}% in {METRIC_NAMES[self.metric]}"
        text = f"Showing {goal} with a holdout of {self.holdout * 100:g}% {_describe_need(self.durations)}"
        if self.weeks_needed or self.holdout == 0.5:
            text += "."
        else:
            text += f", or {self._smallest_lift_at_even_split:.1%} with a holdout of 50%."
        if self.recommended == WITHIN_SLATE.name:
            text += f" The better choice is --arms within-slate. It {_describe_need(self.within_slate)}."
        return text

    @property
    def _smallest_lift_at_even_split(self) -> float:
        return _best(self.durations).smallest_lift * 2 * math.sqrt(self.holdout * (1 - self.holdout))

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. docs/experiments.md lists the keys."""
        derived = {name: getattr(self, name) for name in ("weeks_needed", "recommended", "conclusion")}
        return jsonable(vars(self) | derived)

    def __str__(self) -> str:
        tables = {f"With a holdout of {self.holdout * 100:g}%": self.durations, "Within slates": self.within_slate}
        parts = [f"{title}\n{self._table(durations)}" for title, durations in tables.items() if durations]
        return "\n\n".join([paragraph(self.conclusion), *parts, *map(paragraph, self.notes)])

    def _table(self, durations: tuple[Duration, ...]) -> str:
        header = ("weeks", "users needed", f"{self.population} users", "smallest lift with them", "mean per user")
        rows = [
            (str(one.weeks), f"{one.users_needed:,}", f"{one.users:,}", f"{one.smallest_lift:.1%}", f"{one.mean:,.4g}")
            for one in durations
        ]
        return aligned([header, *rows])


def _weeks_needed(durations: tuple[Duration, ...]) -> int | None:
    return next((each.weeks for each in durations if each.users >= each.users_needed), None)


def _best(durations: tuple[Duration, ...]) -> Duration:
    """The shortest that has enough users, or else the one that shows the smallest lift."""
    return min(durations, key=lambda each: (each.weeks != _weeks_needed(durations), each.smallest_lift))


def _describe_need(durations: tuple[Duration, ...]) -> str:
    best = _best(durations)
    need = f"takes {best.users_needed:,} users for {best.weeks} week{'s' * (best.weeks > 1)}"
    if best.users >= best.users_needed:
        return f"{need}, and the shop has {best.users:,}"
    return f"{need}, but the shop has {best.users:,}. They can show {best.smallest_lift:.1%}"


def power(
    events: Source | Dataset,
    items: Source | None = None,
    *,
    lift: float = defaults.LIFT,
    holdout: float = defaults.HOLDOUT,
    metric: Metric | None = None,
    columns: Choices | None = None,
    time_format: str | None = None,
) -> Power:
    """Say how many users and weeks `compare` needs to show a lift four times in five.

        print(purerec.power("orders.csv", lift=0.03, holdout=0.2))

    events, items, columns, time_format: the shop's log, as for `purerec.fit`. It needs times, over two weeks or more.
    lift: the rise to show, as a share of what users bring without slates.
    holdout: the share of the users who are shown nothing.
    metric: as for `compare`.

    Returns a `Power`: for each duration, the users needed and the smallest lift that the shop's own users can show,
    with a holdout and within slates.
    """
    checked_settings(metric)
    for name, share, most in (("lift", lift, math.inf), ("holdout", holdout, 1)):
        if not 0 < share < most:
            raise InputError(f"{name} must be a share above 0, such as 0.1 for 10%, not {share:g}.")
    dataset = read_dataset(events, items, columns=columns, time_format=time_format)
    if "time" not in dataset.events.columns:
        raise InputError("The log has no times, so it has no weeks. Name their column with --column time=NAME.")
    outcomes = OutcomeEvents.of(dataset, metric)
    visits = dataset.with_ids(dataset.events.select("user", "item", "time")).drop("item_id")
    # A mistyped year must not stretch the log.
    first, end = (cast(datetime, visits["time"].quantile(share, "nearest")) for share in (0.001, 0.999))
    known = _mostly_returning(visits, outcomes.events, end - timedelta(weeks=1))
    backtest, durations, within_slate = WithinSlateBacktest.of(outcomes.events, dataset.item_table, end), [], []
    for weeks in _WEEKS:
        length = timedelta(weeks=weeks)
        # Each past period needs at least half of the log before it, from which its spending is predicted.
        starts = [end - length * (n + 1) for n in range(min(_MAX_PERIODS, int((end - first) / length / 1.95)))]
        found = [each for start in starts if (each := _period(visits, outcomes.events, start, length, known))]
        if found:
            variances = [one.relative_variance / (holdout * (1 - holdout)) for one in found]
            durations.append(_duration(weeks, found[0], variances, lift))
        if found and backtest:
            variances = [backtest.relative_variance(one.users, one.start, length) for one in found]
            within_slate.append(_duration(weeks, found[0], variances, lift))
    if not durations:
        raise InputError(
            f"The log is too small to size an experiment from. It needs two weeks or more, with {_MIN_BUYERS} "
            "users who buy or respond in the last. Give a longer one."
        )
    who = "everyone seen before it starts" if known else "those who come while it runs, as few come back"
    method = (
        f"An experiment of that size shows the lift four times in five. Its users are {who}. The figures come from "
        "the log's latest periods of each length, and hold if compare is given the earlier events too."
    )
    notes = [method, *([_within_slate_note(backtest)] if backtest else []), *outcomes.notes]
    population = "known" if known else "active"
    return Power(outcomes.metric, lift, holdout, population, tuple(durations), tuple(within_slate), tuple(notes))


def _within_slate_note(backtest: WithinSlateBacktest) -> str:
    allows = f"allows for what an item takes from {backtest.description}, and " if backtest.description else ""
    return (
        "Within slates, each user is shown the best items of a random half of the catalogue. That "
        f"{allows}cannot see sales that are taken from other items, sales that only come sooner, or more visits. "
        f"{describe_cost(backtest.cost)} These figures take users' own and the best-selling items for their slates."
    )


class _Period(NamedTuple):
    """A past period in which an experiment could have run."""

    start: datetime
    users: pl.DataFrame  # their `user_id`s
    mean: float
    relative_variance: float  # the residual variance of a user's amount, over the squared mean


def _duration(weeks: int, latest: _Period, variances: list[float], lift: float) -> Duration:
    """`variances` has the estimate's variance for one user in each period, relative to the squared mean."""
    users, needed_for_all = len(latest.users), _DETECTABLE_Z**2 * float(np.mean(variances))
    return Duration(weeks, users, latest.mean, math.ceil(needed_for_all / lift**2), math.sqrt(needed_for_all / users))


def _mostly_returning(visits: pl.DataFrame, events: pl.DataFrame, since: datetime) -> bool:
    latest = events.filter(pl.col("time") > since)
    returning = latest.join(visits.filter(pl.col("time") <= since), on="user_id", how="semi")
    return bool(returning["amount"].sum() >= _MIN_RETURNING * float(latest["amount"].sum()))


def _period(
    visits: pl.DataFrame, events: pl.DataFrame, start: datetime, length: timedelta, known: bool
) -> _Period | None:
    during = pl.col("time").is_between(start, start + length, closed="right")
    users = visits.filter(pl.col("time") <= start if known else during).select(pl.col("user_id").unique().sort())
    totals = events.filter(during).group_by("user_id").agg(pl.col("amount").sum())
    amount = users.join(totals, on="user_id", how="left", maintain_order="left")["amount"].fill_null(0.0).to_numpy()
    if np.count_nonzero(amount) < _MIN_BUYERS or amount.mean() <= 0:
        return None
    residual = adjusted(amount, earlier_spending(users.with_columns(opens=start + timedelta(microseconds=1)), events))
    return _Period(start, users, float(amount.mean()), float(residual.var(ddof=1) / amount.mean() ** 2))
