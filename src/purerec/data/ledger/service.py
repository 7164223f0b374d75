"""The service's events and feedback as one list, in which retries and duplicates count once."""

import polars as pl

from purerec.data.events.kinds import Kind
from purerec.data.ledger.events import IS_PURCHASE, IS_RETURN, as_events, order_keys
from purerec.data.ledger.matching import (
    CLOSE_WINDOWS,
    EVENT_KEY,
    SAME_EVENT,
    pair_by_time,
    pair_duplicates,
    without_rows,
)
from purerec.data.ledger.people import NOBODY, placeholders_among
from purerec.data.logs import BROWSER_FEEDBACK_ID, NO_FEEDBACK_ID
from purerec.data.store import DAY, FEEDBACK_KINDS

_IDS = ("user_id", "sent_as")


def service_events(stored: pl.DataFrame, feedback: pl.DataFrame, real_users: pl.Series | None) -> pl.DataFrame:
    """`stored` is `Store.events`, and `feedback` is `Ledger.feedback`. Both have their products."""
    stored = stored.with_columns(order_keys(stored["order_id"]), service_time="time")
    stored = stored.with_columns(revenue=pl.col("price") * pl.col("quantity").fill_null(1))
    stored = _without_placeholders(stored, real_users)
    sent = as_events(_without_resent_orders(stored.filter(~pl.col("is_feedback"))), "event")
    lines = _without_placeholders(_feedback_events(feedback), real_users)
    lines = as_events(lines, "feedback", len(sent))
    # Each line is stored as an event too, for the user's next slate. That copy outlives a click's line.
    copies = as_events(stored.filter("is_feedback"), "feedback", len(sent) + len(lines))
    as_sent = lines.with_columns(kind=pl.when(IS_RETURN).then(Kind.PURCHASE.value).otherwise("kind"))
    lines = pl.concat([lines, without_rows(copies, pair_duplicates(copies, as_sent, EVENT_KEY, CLOSE_WINDOWS)["row"])])
    return _with_buyers_of_returns(_merged(sent, _without_repeated_lines(lines)))


def without_duplicate_feedback(stored: pl.DataFrame) -> pl.DataFrame:
    """`Store.events` without the feedback that was sent as an event too."""
    stored = stored.with_columns(row=pl.int_range(pl.len()))
    feedback, sent = stored.filter("is_feedback"), stored.filter(~pl.col("is_feedback"))
    return without_rows(
        stored, pair_duplicates(feedback, sent, ["user_id", "item_id", "kind"], CLOSE_WINDOWS)["row"]
    ).drop("row")


def _without_placeholders(events: pl.DataFrame, real_users: pl.Series | None) -> pl.DataFrame:
    """Give each event of a placeholder id its own anonymous id. Version 2 stores took "guest" for one person."""
    placeholders = placeholders_among(events["sent_as"], real_users).implode()
    own = NOBODY + pl.coalesce("order " + pl.col("order_id"), "at " + pl.col("time").cast(pl.String))
    ids = {name: pl.when(pl.col("sent_as").is_in(placeholders)).then(own).otherwise(name) for name in _IDS}
    return events.with_columns(**ids)


def _without_resent_orders(events: pl.DataFrame) -> pl.DataFrame:
    """
    Drop an order's line that comes again in a later request, as after a retry or a reload of the confirmation page.
    """
    line = "user_id", "order_id", "item_id", "kind", "quantity", "price"
    is_first = pl.col("received") == pl.col("received").min().over(line)
    return events.filter(is_first | ~IS_PURCHASE | pl.col("order_id").is_null())


def _feedback_events(feedback: pl.DataFrame) -> pl.DataFrame:
    """Turn feedback into events. A negative value is a refund. A browser's click counts only by its stored copy."""
    known = feedback.drop_nulls("user_id").filter(pl.col("feedback_id").ne_missing(BROWSER_FEEDBACK_ID))
    kind = pl.col("event").replace_strict({name: kind.value for name, kind in FEEDBACK_KINDS.items()}, default=None)
    named = known.select(
        pl.when(pl.col("event") == "purchase", pl.col("feedback_id") != NO_FEEDBACK_ID).then("feedback_id")
    )
    return known.with_columns(
        order_keys(named.to_series()),
        kind=pl.when(pl.col("value") < 0).then(Kind.RETURN.value).otherwise(kind),
        revenue=pl.col("value").abs(),
        service_time="time",
        slate_id=pl.when("shown").then("slate_id"),
    ).drop_nulls("kind")


def _without_repeated_lines(feedback: pl.DataFrame) -> pl.DataFrame:
    """Deduplicate an order's line, which a shop may report once for every slate that showed the item."""
    line = ["user_id", "order_id", "item_id", "kind"]
    feedback = feedback.sort("time", "row")
    is_later = pl.col("time") - pl.col("time").min().over(line) > DAY
    return feedback.filter(pl.struct(line).is_first_distinct() | is_later | pl.col("order_id").is_null())


def _merged(sent: pl.DataFrame, feedback: pl.DataFrame) -> pl.DataFrame:
    """Merge feedback into events. A duplicate keeps the event's amounts, as a holdout's would, and gains the slate."""
    by_id = feedback.join(sent, on=["order_id", "product_id", "kind"], suffix="_sent")
    # The slate may have been shown under another id than the buyer's, as on a shared computer.
    is_same_user, delay = pl.col("user_id") == pl.col("user_id_sent"), (pl.col("time") - pl.col("time_sent")).abs()
    by_id = by_id.filter(is_same_user | (delay <= SAME_EVENT)).sort(~is_same_user, "row_sent")
    by_id = by_id.select("row", original="row_sent").unique("row", keep="first")
    left = without_rows(feedback, by_id["row"]), without_rows(sent, by_id["original"])
    pairs = pl.concat([by_id, pair_by_time(*left, CLOSE_WINDOWS, ids_differ=len(by_id) > 0)])
    slates = pairs.join(feedback, on="row").select("slate_id", row="original").drop_nulls().unique("row")
    return pl.concat([sent.update(slates, on="row"), without_rows(feedback, pairs["row"])])


def _with_buyers_of_returns(events: pl.DataFrame) -> pl.DataFrame:
    """Give each return its order's buyer, since the back office may know them under another id than the site did."""
    bought = events.filter(IS_PURCHASE).drop_nulls("order_id")
    buyers = bought.filter(pl.col("user_id").n_unique().over("order_id") == 1).select("order_id", "product_id", *_IDS)
    returns = events.filter(IS_RETURN).select("row", "order_id", "product_id")
    found = returns.join(buyers.unique(["order_id", "product_id"]), on=["order_id", "product_id"])
    return events.update(found.select("row", *_IDS), on="row")
