"""Netting returns against purchases, and finding the items that a user rejected."""

import polars as pl

from purerec.data.events.kinds import Kind

_TOLERANCE = 1e-5  # of a purchase's quantity, which is held as Float32


def net_events(events: pl.DataFrame) -> pl.DataFrame:
    """
    Subtract each return from the same user's latest earlier purchases of the item, and drop returns and dislikes.

    A partly returned purchase keeps its share of the quantity, revenue and cost. Takes `Dataset.events`, or events with
    text ids, and keeps their order.
    """
    if (disliked := events["kind"] == Kind.DISLIKE).any():
        events = events.filter(~disliked)
    is_return = events["kind"] == Kind.RETURN
    if not is_return.any():
        return events
    pair = _pair(events)
    order = [name for name in ("time", "kind", "row") if name in (*events.columns, "row")]
    quantity = pl.col("quantity").cast(pl.Float64) if "quantity" in events.columns else pl.lit(1.0)
    changes = (
        events.lazy()
        .with_row_index("row")
        .filter(pl.col("kind") >= int(Kind.PURCHASE))
        .join(events.filter(is_return).lazy().select(pair), on=pair, how="semi")
        .select(*pair, *order, change=pl.when(pl.col("kind") == int(Kind.RETURN)).then(-quantity).otherwise(quantity))
        .sort(*pair, *order)
    )
    # Returns are last in, first out, so a purchase keeps the units that lie below the lowest later balance.
    balance, change = pl.col("balance"), pl.col("change")
    share = (balance.cum_min(reverse=True).over(pair) - (balance - change)) / change
    left = (
        pl.when((change < 0) | (share < _TOLERANCE)).then(0.0).when(share > 1 - _TOLERANCE).then(1.0).otherwise(share)
    )
    shares = changes.with_columns(balance=change.cum_sum().over(pair)).select("row", left=left).collect()
    kept = pl.repeat(1.0, len(events), eager=True).scatter(shares["row"], shares["left"])
    amounts = (events[name] for name in ("quantity", "revenue", "cost") if name in events.columns)
    return events.with_columns((amount * kept).cast(amount.dtype) for amount in amounts).filter(kept > 0)


def rejected_pairs(events: pl.DataFrame) -> pl.DataFrame:
    """
    The pairs where the user returned the item and kept none, or disliked it and has not bought it since.

    Someone who returned one of three mugs has not rejected it. The result has the two id columns of `events`.
    """
    pair = _pair(events)
    returned = events.filter(pl.col("kind") == int(Kind.RETURN)).select(pair).unique()
    kept = net_events(events.join(returned, on=pair, how="semi")).filter(pl.col("kind") == int(Kind.PURCHASE))
    disliked = events.filter(pl.col("kind") == int(Kind.DISLIKE))
    if "time" in events.columns:
        later = events.filter(pl.col("kind") == int(Kind.PURCHASE)).join(disliked, on=pair, how="semi")
        bought = later.group_by(pair).agg(bought=pl.col("time").max())
        disliked = disliked.join(bought, on=pair, how="left").filter(
            ~(pl.col("bought") > pl.col("time")).fill_null(False)
        )
    return pl.concat([returned.join(kept, on=pair, how="anti"), disliked.select(pair)]).unique().sort(pair)


def _pair(events: pl.DataFrame) -> list[str]:
    return ["user", "item"] if "user" in events.columns else ["user_id", "item_id"]
