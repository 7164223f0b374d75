"""Which unit of an experiment each event counts for, where visitors sign in. docs/method.md gives the reasons.

A unit is an id whose hash chose an arm. It stays a unit whatever it is merged into, since the arm can change who signs
in.
"""

from datetime import timedelta

import polars as pl

from purerec.data.ledger.people import People
from purerec.data.windows import SESSION_OUTCOME_WINDOW, SESSION_TIMEOUT

_MICROSECOND = timedelta(microseconds=1)
_NEVER = 2**62
_IDS = ("user_id", "sent_as")


def by_unit(events: pl.DataFrame, units: pl.DataFrame, people: People, slack: int) -> pl.DataFrame:
    """Replace each event's `user_id` by its experiment unit. `units` has each `unit_id` and its assignment `time`.

    An event counts for its account if that is a unit, and otherwise for the visitor who last signed in to the account.
    The visit in which a visitor signs in to a unit is affected by both arms, so its events count for both, and the
    visitor's row is marked as a `repeat`.
    Any other event keeps the id that it was sent under. Counting it as a unit's earlier spending would leak who signed
    in.
    """
    events = events.with_columns(repeat=False)
    assigned = units.select("unit_id", assigned=pl.col("time").fill_null(0))
    sign_ins = people.merges.join(assigned, left_on="user_id", right_on="unit_id").rename({"user_id": "visitor"})
    is_linked = (pl.col("user_id") != pl.col("sent_as")) | pl.col("user_id").is_in(sign_ins["account"].implode())
    linked = events.filter(is_linked).with_columns(
        earliest=pl.coalesce("service_time", pl.col("time") - slack, 0),
        latest=pl.coalesce("service_time", pl.col("time") + slack, _NEVER),
    )
    for name in _IDS:
        linked = linked.join(assigned.rename({"unit_id": name, "assigned": f"{name}_assigned"}), on=name, how="left")

    # An order may bear a time shortly before the sign-in that it led to.
    since = pl.max_horizontal("assigned", pl.col("time") - SESSION_TIMEOUT // _MICROSECOND)
    until = pl.max_horizontal("assigned", "time") + SESSION_OUTCOME_WINDOW // _MICROSECOND
    linked = _with_latest(linked, sign_ins.select("account", "visitor", "time", since=since, until=until))
    # A shop may report a sign-in long after it took place.
    late = sign_ins.filter("is_first").select("account", "time", since="assigned", late_visitor="visitor")
    linked = _with_latest(linked, late)

    is_unit, was_sent_by_unit = ((pl.col(f"{name}_assigned") <= pl.col("latest")).fill_null(False) for name in _IDS)
    visitor = (
        pl.when(was_sent_by_unit & (pl.col("sent_as") != pl.col("user_id")))
        .then("sent_as")
        .when(~is_unit)
        .then(pl.coalesce("visitor", "late_visitor"))
        .when(pl.col("earliest") <= pl.col("until"))
        .then("visitor")
    )
    own = linked.with_columns(user_id=pl.when(is_unit).then("user_id").otherwise(pl.coalesce(visitor, "sent_as")))
    repeats = linked.filter(is_unit, visitor.is_not_null()).with_columns(user_id=visitor, repeat=True)
    return pl.concat([events.filter(~is_linked), own.select(events.columns), repeats.select(events.columns)])


def _with_latest(events: pl.DataFrame, sign_ins: pl.DataFrame) -> pl.DataFrame:
    """Each event with the latest of its account's sign-ins that held by then."""
    return (
        events.sort("latest", "row")
        .join_asof(
            sign_ins.sort("since", "time").drop("time"),
            left_on="latest",
            right_on="since",
            by_left="user_id",
            by_right="account",
            check_sortedness=False,
        )
        .drop("since")
    )
