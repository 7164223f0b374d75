"""Who an id stands for: an account that it was merged into, someone who was erased, or nobody."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from purerec.data.exports import pattern
from purerec.data.logs import SlateLog, user_digest
from purerec.data.store import MERGE_SCHEMA, Store

# An event or a slate that has no user gets an id of its own that starts with this.
NOBODY = "(nobody) "
BROWSER_VISITOR = "visitor-"  # starts the ids that the service gives to browsers
_PLACEHOLDER = re.compile(pattern("placeholders.guests", "placeholders.missing") + "|object_object|[0_]*")
_PUNCTUATION = re.compile(r"[\W_]+")


def is_placeholder(user_id: str) -> bool:
    """Whether the id is what sites send for a user whom they do not know, such as "guest", "undefined" or 0."""
    return user_id == "-1" or bool(_PLACEHOLDER.fullmatch(_PUNCTUATION.sub("_", user_id.lower()).strip("_")))


def placeholders_among(user_ids: pl.Series, real: pl.Series | None = None) -> pl.Series:
    """Find the placeholder ids, except `real` ones: a user in the shop's own files may well be called Nan or 0."""
    distinct = user_ids.drop_nulls().unique()
    suspects = distinct.filter(~distinct.str.contains("[1-9]") | (distinct == "-1"))
    found = pl.Series([user_id for user_id in suspects if is_placeholder(user_id)], dtype=pl.String)
    return found if real is None else found.filter(~found.is_in(real.implode()))


def is_nobody(user_id: str = "user_id") -> pl.Expr:
    """Flag anonymous users, in a column whose placeholders have been replaced by `NOBODY` ids."""
    return pl.col(user_id).str.starts_with(NOBODY)


@dataclass(frozen=True)
class People:
    """
    merges: as `Store.merges` gives them.
    erasures: the time of each, by the user's digest.
    """

    merges: pl.DataFrame = field(default_factory=MERGE_SCHEMA.to_frame)
    erasures: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, stores: Sequence[Store], real: pl.Series | None = None) -> "People":
        merges = pl.concat([MERGE_SCHEMA.to_frame(), *(store.merges() for store in stores)])
        placeholders = placeholders_among(pl.concat([merges["user_id"], merges["account"]]), real).implode()
        merges = merges.filter(~pl.col("user_id").is_in(placeholders), ~pl.col("account").is_in(placeholders))
        erasures = [erasure for store in stores for erasure in store.changes().erasures.items()]
        return cls(merges.sort("time", "user_id"), dict(sorted(erasures)))

    @cached_property
    def first_accounts(self) -> dict[str, str]:
        """The account that has each visitor's past."""
        return dict(self.merges.filter("is_first").select("user_id", "account").rows())

    def erased_among(self, user_ids: pl.Series) -> dict[str, int]:
        """The time at which each of these ids was erased, if it was."""
        distinct = user_ids.drop_nulls().unique() if self.erasures else ()
        return {user_id: time for user_id in distinct if (time := self.erasures.get(user_digest(user_id)))}

    def known_in(self, log: SlateLog, real: pl.Series | None = None) -> SlateLog:
        """Drop the slates of erased people, and of anonymous ones, to whom no purchase can be linked."""
        rows = log.rows
        placeholders = placeholders_among(pl.concat([rows["user_id"], rows["unit_id"]]), real).implode()
        unknown = is_nobody() | pl.col("user_id").is_in(placeholders) | pl.col("unit_id").is_in(placeholders)
        if erased := self.erased_among(rows["user_id"]):
            until = pl.col("user_id").replace_strict(erased, default=-1, return_dtype=pl.Int64)
            unknown |= pl.col("time").dt.epoch("us") <= until
        return replace(log, rows=rows.filter(~unknown))

    def accounts(self, user_ids: pl.Series, times: pl.Series, slack: int = 0) -> pl.Series:
        """Find the account that each id belonged to at each time, in microseconds. It is null for an erased person.

        A time that is null counts as the earliest. `slack` is by how much the times may run ahead of UTC.
        """
        accounts = user_ids.clone()
        if len(rows := user_ids.is_in(self.merges["user_id"].implode()).arg_true()):
            periods = self.merges.select("user_id", "account", time=pl.when("is_first").then(0).otherwise("time"))
            asked = pl.DataFrame({"row": rows, "user_id": user_ids[rows], "time": times[rows].fill_null(0).clip(0)})
            found = asked.sort("time").join_asof(periods.sort("time"), on="time", by="user_id", check_sortedness=False)
            found = found.drop_nulls("account").sort("row")
            accounts.scatter(found["row"], found["account"])
        if erased := self.erased_among(user_ids):
            until = user_ids.replace_strict(erased, default=None, return_dtype=pl.Int64)
            accounts = accounts.set((times.fill_null(0) <= until + slack).fill_null(False), None)
        return accounts.alias("user_id")
