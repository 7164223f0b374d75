"""How many users and weeks an experiment needs, from the spending in a shop's own log."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import NormalDist
from typing import Any, cast

import numpy as np
import polars as pl

from purerec import defaults
from purerec.data import Choices, Dataset, Source, read_dataset
from purerec.evaluation.experiments.spending import adjusted, earlier_spending
from purerec.evaluation.formatting import aligned, jsonable, paragraph
from purerec.evaluation.outcomes import METRIC_NAMES, Metric, OutcomeEvents, checked_settings
from purerec.runtime.errors import InputError

_WEEKS = (1, 2, 4, 8, 13, 26)
_MAX_PERIODS = 4
_MIN_BUYERS = 10
_MIN_RETURNING = 0.2  # of the latest week's total. Below it, the shop lives on visitors who do not come back.
# A lift of this many standard errors is found four times in five by a 95% interval.
_ERRORS = NormalDist().inv_cdf(0.975) + NormalDist().inv_cdf(0.8)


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
    """

    metric: Metric
    lift: float
    holdout: float
    population: str
    durations: tuple[Duration, ...]
    notes: tuple[str, ...]

    @property
    def weeks_needed(self) -> int | None:
        """The shortest of the durations for which the shop has enough users."""
        return next((each.weeks for each in self.durations if each.users >= each.users_needed), None)

    @property
    def conclusion(self) -> str:
        """The result in plain words."""
        goal = (
            f"a lift of {self.lift * 100:g}% in {METRIC_NAMES[self.metric]} with a holdout of {self.holdout * 100:g}%"
        )
        best = min(self.durations, key=lambda each: (each.weeks != self.weeks_needed, each.smallest_lift))
        need = f"{best.users_needed:,} users for {best.weeks} week{'s' * (best.weeks > 1)}"
        if self.weeks_needed:
            return f"Showing {goal} takes {need}, and the shop has {best.users:,}."
        text = f"Showing {goal} takes {need}, but the shop has {best.users:,}. They can show {best.smallest_lift:.1%}"
        even = best.smallest_lift * 2 * math.sqrt(self.holdout * (1 - self.holdout))
        return text + ("." if self.holdout == 0.5 else f", or {even:.1%} with a holdout of 50%.")

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. docs/experiments.md lists the keys."""
        return jsonable(vars(self) | {"weeks_needed": self.weeks_needed, "conclusion": self.conclusion})

    def __str__(self) -> str:
        header = ("weeks", "users needed", f"{self.population} users", "smallest lift with them", "mean per user")
        rows = [
            (str(one.weeks), f"{one.users_needed:,}", f"{one.users:,}", f"{one.smallest_lift:.1%}", f"{one.mean:,.4g}")
            for one in self.durations
        ]
        return "\n\n".join([paragraph(self.conclusion), aligned([header, *rows]), *map(paragraph, self.notes)])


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

    Returns a `Power`: for each duration, the users needed and the smallest lift that the shop's own users can show.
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
    scale, durations = _ERRORS**2 / (holdout * (1 - holdout)), []
    for weeks in _WEEKS:
        length = timedelta(weeks=weeks)
        # Each past period needs at least half of the log before it, to foretell its spending from.
        starts = [end - length * (n + 1) for n in range(min(_MAX_PERIODS, int((end - first) / length / 1.95)))]
        found = [each for start in starts if (each := _period(visits, outcomes.events, start, length, known))]
        if found:
            users, mean, spread = found[0][0], found[0][1], float(np.mean([each[2] for each in found]))
            needed = math.ceil(scale * spread / lift**2)
            durations.append(Duration(weeks, users, mean, needed, math.sqrt(scale * spread / users)))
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
    return Power(
        outcomes.metric, lift, holdout, "known" if known else "active", tuple(durations), (method, *outcomes.notes)
    )


def _mostly_returning(visits: pl.DataFrame, events: pl.DataFrame, since: datetime) -> bool:
    latest = events.filter(pl.col("time") > since)
    returning = latest.join(visits.filter(pl.col("time") <= since), on="user_id", how="semi")
    return bool(returning["amount"].sum() >= _MIN_RETURNING * float(latest["amount"].sum()))


def _period(
    visits: pl.DataFrame, events: pl.DataFrame, start: datetime, length: timedelta, known: bool
) -> tuple[int, float, float] | None:
    """An experiment that could have run then: its users, their mean, and the variance left over the squared mean."""
    during = pl.col("time").is_between(start, start + length, closed="right")
    users = visits.filter(pl.col("time") <= start if known else during).select(pl.col("user_id").unique().sort())
    totals = events.filter(during).group_by("user_id").agg(pl.col("amount").sum())
    amount = users.join(totals, on="user_id", how="left", maintain_order="left")["amount"].fill_null(0.0).to_numpy()
    if np.count_nonzero(amount) < _MIN_BUYERS or amount.mean() <= 0:
        return None
    left = adjusted(amount, earlier_spending(users.with_columns(opens=start + timedelta(microseconds=1)), events))
    return len(users), float(amount.mean()), float(left.var(ddof=1) / amount.mean() ** 2)
