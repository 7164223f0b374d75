"""Visitors who signed in. Their earlier slates are logged under their own ids, and what they bought under accounts."""

import os
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from purerec.data import Source
from purerec.data.store import STORE_FILE, Store
from purerec.runtime.errors import PurerecError


def read_merges(log: Source) -> tuple[dict[str, str], list[str]]:
    """Each visitor's account, from the stores in a service's folder, and notes on any that cannot be read."""
    merges, notes = dict[str, str](), []
    files = Path(log).rglob(STORE_FILE) if isinstance(log, str | os.PathLike) and Path(log).is_dir() else ()
    for file in sorted(files):
        try:
            merges |= dict(Store(file, create=False).merges().sort("time").select("user_id", "account").rows())
        except PurerecError as error:
            notes.append(f"Visitors who signed in are not joined to their accounts: {error}")
    return merges, notes


@dataclass(frozen=True)
class Visitors:
    """`periods` has each `account`, and the id (`unit`) under which it was in an experiment from each time `opens`."""

    periods: pl.DataFrame

    @classmethod
    def of(cls, assigned: pl.DataFrame, merges: pl.DataFrame) -> "Visitors":
        """`assigned` has each `user_id` once, with `opens`. `merges` has each `visitor` and their `account`."""
        assigned = assigned.select("opens", unit="user_id")
        own = assigned.with_columns(account="unit").join(merges, on="account", how="semi")
        visits = (
            assigned.join(merges, left_on="unit", right_on="visitor")
            .join(own.select("account", until="opens"), on="account", how="left")
            .filter((pl.col("opens") < pl.col("until")).fill_null(True))
        )
        return cls(pl.concat([own, visits.select(own.columns)]).sort("opens", "unit"))

    def credited(self, events: pl.DataFrame) -> pl.DataFrame:
        """Until an account is assigned itself, its events are those of its latest visitor.

        Events from before that visitor came stay with the account. As the visitor's earlier spending they would
        betray who signed in, which the arm can change.
        """
        if self.periods.is_empty():
            return events
        found = events.sort("time", maintain_order=True).join_asof(
            self.periods,
            left_on="time",
            right_on="opens",
            by_left="user_id",
            by_right="account",
            check_sortedness=False,
        )
        return found.with_columns(user_id=pl.coalesce("unit", "user_id")).select(events.columns)
