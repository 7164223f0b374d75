"""Feedback on slates, from the log and the store, which each may hold some that the other lacks."""

from collections.abc import Iterable

import polars as pl

from purerec.data.ledger.events import Products
from purerec.data.ledger.people import People
from purerec.data.logs import FEEDBACK_FIELDS, SlateLog, without_retries
from purerec.data.store import FEEDBACK_SCHEMA

_LINE = ["slate_id", "item_id", "event", "time", "feedback_id"]
_LINES_AT_A_TIME = 20_000


def feedback_lines(stored: Iterable[pl.DataFrame], log: SlateLog | None, people: People) -> pl.DataFrame:
    """Each piece of feedback once, with what is known of its slate. `stored` are `Store.feedback_chunks`."""
    lines = pl.concat([FEEDBACK_SCHEMA.to_frame(), *stored]).with_columns(sent_as="user_id")
    if log is not None and log.feedback is not None and len(log.feedback):
        logged = log.feedback.with_columns(pl.col("time").dt.epoch("us"))
        lines = pl.concat([lines, logged.join(lines, on=_LINE, how="anti", nulls_equal=True)], how="diagonal_relaxed")
        slates = (
            log.rows.join(lines, on="slate_id", how="semi")
            .group_by("slate_id")
            .agg(
                pl.col("^(experiment|unit_id)$").first(),
                placement=pl.coalesce("^block$", "^placement$", pl.lit(None, pl.String)).first(),
                sent_as=pl.col("user_id").first(),
                shown_at=pl.col("time").first().dt.epoch("us"),
                items=pl.col("item_id").drop_nulls(),
            )
        )
        slates = slates.with_columns(people.accounts(slates["sent_as"], slates["shown_at"]))
        lines = lines.update(slates.drop_nulls("user_id").drop("shown_at"), on="slate_id")
    timed = lines.cast({"time": FEEDBACK_FIELDS["time"]})
    return without_retries(timed).with_columns(pl.col("time").dt.epoch("us"))


def with_shown_items(lines: pl.DataFrame, products: Products) -> pl.DataFrame:
    """Whether each line's slate has `shown` its product, and as which `shown_item`."""
    lines = products.added_to(lines)
    # A row for each slot of all the slates at once would take twenty times the memory of the lines.
    starts = range(0, max(len(lines), 1), _LINES_AT_A_TIME)
    return pl.concat(_with_shown_items(lines.slice(start, _LINES_AT_A_TIME), products) for start in starts)


def _with_shown_items(lines: pl.DataFrame, products: Products) -> pl.DataFrame:
    slots = lines.select("slate_id", item_id="items").unique("slate_id").explode("item_id", empty_as_null=False)
    slots = products.added_to(slots.drop_nulls().with_columns(shown_item="item_id"))
    # A slate may hold two variants of one product, and then the very item comes first.
    for key in ("item_id", "product_id"):
        found = slots.select("slate_id", key, pl.col("shown_item").alias(f"by_{key}")).unique(["slate_id", key])
        lines = lines.join(found, on=["slate_id", key], how="left", maintain_order="left")
    lines = lines.with_columns(shown_item=pl.coalesce("by_item_id", "by_product_id"))
    return lines.with_columns(shown=pl.col("shown_item").is_not_null()).drop("items", "by_item_id", "by_product_id")
