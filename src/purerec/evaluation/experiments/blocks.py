"""The clicks and sales that followed each block's slates. This is attribution, not incremental lift."""

from dataclasses import dataclass

import polars as pl

from purerec.data.ledger import Ledger


@dataclass(frozen=True)
class BlockResult:
    """`purchases` and `credited` are of the sales that the ledger credits to the block's slates."""

    name: str
    slates: int  # that showed anything
    clicks: int
    purchases: int
    credited: float


def block_results(rows: pl.DataFrame, ledger: Ledger) -> tuple[BlockResult, ...]:
    """For the slate log's `rows`, the busiest block first. It is empty unless some of them are of a block."""
    if "block" not in rows.columns or rows["block"].is_null().all() or ledger.feedback.is_empty():
        return ()
    slates = rows.drop_nulls("item_id").select("slate_id", name=pl.coalesce("block", "placement")).unique("slate_id")
    clicks = ledger.feedback.filter("shown", event="click").group_by("slate_id").agg(clicks=pl.len())
    sales = ledger.sales().group_by("slate_id").agg(purchases=pl.len(), credited=pl.col("revenue").sum())
    table = slates.join(clicks, on="slate_id", how="left").join(sales, on="slate_id", how="left")
    totals = table.group_by("name").agg(pl.len(), pl.col("clicks", "purchases", "credited").sum())
    return tuple(BlockResult(*row) for row in totals.sort("len", "name", descending=[True, False]).rows())
