"""Taking returns off their purchases, and crediting purchases to slates."""

import polars as pl

from purerec.data.ledger.events import IS_PURCHASE, IS_RETURN
from purerec.data.store import DAY

# A purchase is credited to a slate if it follows a click on that product there within this many days.
CREDIT_DAYS = 7
SHOWN_DAYS = 60  # The console sets up to 30 days against as many before them.
SLOT_COLUMNS = ("shown_item", "placement", "experiment", "unit_id")


def with_tied_returns(events: pl.DataFrame) -> pl.DataFrame:
    """Give each of the service's returns what `net_events` needs to take it off the right purchase.

    One that names its order takes that purchase's time, and never exceeds it. One of money alone, or of a purchase
    whose quantity is unknown, takes off its share of the revenue.
    """
    returns = events.filter(IS_RETURN, pl.col("source") != "export")
    if returns.is_empty():
        return events
    bought = events.filter(IS_PURCHASE).select(
        "user_id", "product_id", "item_id", "order_id", "time", "quantity", "revenue"
    )
    options = returns.join(bought, on=["user_id", "product_id"], suffix="_bought")
    in_order = (pl.col("order_id") == pl.col("order_id_bought")).fill_null(False)
    is_earlier = (pl.col("time_bought") <= pl.col("time")).fill_null(True)
    options = options.filter(in_order | is_earlier).with_columns(in_order=in_order)
    ordered = pl.col("quantity_bought").fill_null(1)
    options = options.with_columns(ordered=(ordered * pl.col("in_order")).sum().over("row", "item_id_bought"))
    best = options.sort("in_order", pl.col("item_id") == pl.col("item_id_bought"), "time_bought").unique(
        "row", keep="last"
    )

    by_money = (pl.col("quantity_bought").is_null() | (pl.col("source") == "feedback")) & (pl.col("revenue") > 0)
    share = (pl.col("revenue") / pl.col("revenue_bought")).clip(upper_bound=1)
    units = pl.coalesce(pl.when(by_money).then(share * ordered), "quantity", 1.0)
    best = best.sort("time", "row").with_columns(item_id="item_id_bought", quantity=units)
    before = (pl.col("quantity").cum_sum() - pl.col("quantity")).over("user_id", "order_id", "item_id")
    tied = best.select(
        "row",
        "item_id",
        time=pl.when("in_order").then("time_bought").otherwise("time"),
        quantity=pl.when("in_order")
        .then(pl.min_horizontal("quantity", pl.col("ordered") - before))
        .otherwise("quantity"),
    )
    return events.update(tied, on="row").filter(~IS_RETURN | (pl.col("quantity") > 1e-9).fill_null(True))


def credit(purchases: pl.DataFrame, feedback: pl.DataFrame, slack: int) -> pl.DataFrame:
    """`purchases` with the `slate_id` that each is credited to, if any, and the `SLOT_COLUMNS` there.

    That is the slate which its feedback named, or else the one on which the buyer last clicked the product or put it
    in the cart. The slate must have shown the product. `slack` is by how much the export's times may be early.
    """
    shown = feedback.filter("shown").select("user_id", "sent_as", "product_id", "slate_id", "time", "event")
    clicks = shown.filter(pl.col("event") != "purchase")
    # A buyer may be in the export under one id, and have clicked under another.
    clicks = pl.concat([clicks, clicks.with_columns(user_id="sent_as")]).sort("time")
    asked = pl.concat(
        purchases.select(
            "row",
            "product_id",
            user_id=name,
            earliest=pl.coalesce("service_time", "time") - CREDIT_DAYS * DAY,
            latest=pl.coalesce("service_time", pl.col("time") + slack),
        )
        for name in ("user_id", "sent_as")
    )
    found = (
        asked.drop_nulls("latest")
        .sort("latest")
        .join_asof(clicks, left_on="latest", right_on="time", by=["user_id", "product_id"], check_sortedness=False)
    )
    found = found.filter(pl.col("time") >= pl.col("earliest")).sort("time").unique("row", keep="last")
    named = purchases.select("row", "slate_id")
    purchases = purchases.update(found.select("row", "slate_id"), on="row").update(named, on="row")
    slots = feedback.filter("shown").select("slate_id", "product_id", *SLOT_COLUMNS)
    return purchases.join(
        slots.unique(["slate_id", "product_id"]), on=["slate_id", "product_id"], how="left", maintain_order="left"
    )
