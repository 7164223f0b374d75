"""An export's orders under their own ids, cancelled ones too, to set beside those that the service is sent."""

from dataclasses import dataclass, field

import polars as pl

from purerec.data.events.kinds import Kind
from purerec.data.parse.cells import by_distinct, to_text
from purerec.data.parse.ids import parse_ids
from purerec.data.table import Table

_ROLES = ("order", "user", "item", "time", "kind", "quantity")
LINE_SCHEMA = pl.Schema(
    dict.fromkeys(("order_id", "user_id", "item_id"), pl.String)
    | {"time": pl.Int64, "kind": pl.UInt8, "quantity": pl.Float64, "cancelled": pl.Boolean, "refunded": pl.Boolean}
)


@dataclass(frozen=True)
class OrderLines:
    """The cells are parsed only when they are asked for, which takes a fit with a store."""

    cells: pl.DataFrame = field(default_factory=pl.DataFrame)

    @classmethod
    def of(cls, table: Table) -> "OrderLines":
        """From `parse_events`: the purchases and returns that have an order's id, and the cancelled lines."""
        roles = [role for role in _ROLES if role in table]
        parts = [] if table.cancelled is None else [table.cancelled.select(*roles, cancelled=True, refunded=False)]
        if "order" in table:
            traded = pl.col("kind").is_in([Kind.PURCHASE.value, Kind.RETURN.value]) & pl.col("order").is_not_null()
            refunded = table.amounts("refund").fill_null(0) != 0 if "refund" in table else False
            parts.append(table.cells.select(*roles, cancelled=False, refunded=refunded).filter(traded))
        return cls(pl.concat(parts)) if parts else cls()

    def frame(self) -> pl.DataFrame:
        """As `LINE_SCHEMA`. A guest has no `user_id`. `refunded` says that some of the order's money was paid back."""
        cells = self.cells
        if cells.is_empty():
            return LINE_SCHEMA.to_frame()
        ids = [by_distinct(cells[role], parse_ids).alias(f"{role}_id") for role in ("user", "item") if role in cells]
        ids += [to_text(cells["order"]).alias("order_id")] if "order" in cells else []
        lines = cells.select(*ids, pl.col("^time$").dt.epoch("us"), "kind", "^quantity$", "cancelled", "refunded")
        return pl.concat([LINE_SCHEMA.to_frame(), lines], how="diagonal_relaxed").cast(LINE_SCHEMA)
