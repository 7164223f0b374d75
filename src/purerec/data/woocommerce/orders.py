"""What is kept of an order: its customer's id and e-mail address, and what stands of each line after refunds."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypedDict

import polars as pl

from purerec.data.exports import mentions, says
from purerec.data.woocommerce.api import Json
from purerec.data.woocommerce.products import plain_text, shop_time

ORDER_FIELDS = (
    "id,number,status,currency,total,customer_id,billing,payment_method,line_items,refunds,date_created_gmt,"
    "date_modified_gmt,date_paid_gmt"
)
REFUND_FIELDS = "id,amount,line_items,shipping_lines,fee_lines,date_created_gmt"

_SOLD = ("processing", "completed")
_UNPAID = ("pending", "on-hold")
_ANONYMISED = "deleted@site.invalid"  # WooCommerce gives this address to every order whose personal data it removes.
_CENT = 0.011


class OrderLine(TypedDict):
    """
    product_id, variation_id: 0 for none, and for one that was deleted before we first read the order.
    quantity, revenue: what stands, without tax. A line that was sent back whole has them as they were ordered.
    returned_at: when it was sent back whole, in microseconds.
    """

    line_id: int
    product_id: int
    variation_id: int
    sku: str | None
    name: str
    quantity: float
    revenue: float
    returned_at: int | None


class Order(TypedDict):
    """`number` is what the customer and the shop's analytics see. An order that is no sale is unpaid or cancelled."""

    number: str
    customer_id: str | None
    email: str | None
    time: int
    currency: str | None
    is_sale: bool
    lines: list[OrderLine]


_LINE_TYPES = dict.fromkeys(("product_id", "variation_id", "returned_at"), pl.Int64())
_LINE = pl.Struct(_LINE_TYPES | {"sku": pl.String, "name": pl.String, "quantity": pl.Float64, "revenue": pl.Float64})
ORDER = pl.Struct(
    dict.fromkeys(("number", "customer_id", "email", "currency"), pl.String())
    | {"time": pl.Int64, "is_sale": pl.Boolean, "lines": pl.List(_LINE)}
)


def order_of(sent: Json, refunds: Sequence[Json]) -> Order:
    """Convert an order. `refunds` are its full refund records, since the order itself gives only their totals."""
    email = plain_text((sent.get("billing") or {}).get("email")).lower()
    outcome = _outcome(sent["status"], bool(sent.get("date_paid_gmt")) or sent.get("payment_method") == "cod")
    unassigned = _unassigned_share(sent, refunds)
    refunded_at = max((shop_time(refund["date_created_gmt"]) for refund in refunds), default=0)
    taken_back: dict[str, list[Json]] = {}
    for line in (line for refund in refunds for line in refund["line_items"]):
        taken_back.setdefault(_refunded_line(line), []).append(line)

    def line_of(line: Json) -> OrderLine:
        back = taken_back.get(str(line["id"]), ())
        quantity, revenue = float(line["quantity"]), max(float(line["total"]), 0)
        left = quantity - sum(abs(float(one["quantity"])) for one in back)
        is_returned = outcome == "refunded" or left < 1e-9
        if not is_returned:
            quantity, revenue = left, max(revenue - sum(abs(float(one["total"])) for one in back), 0) * (1 - unassigned)
        return OrderLine(
            line_id=int(line["id"]),
            product_id=int(line["product_id"] or 0),
            variation_id=int(line.get("variation_id") or 0),
            sku=plain_text(line.get("sku")) or None,
            name=plain_text(line["name"]),
            quantity=quantity,
            revenue=round(revenue, 6),
            returned_at=(refunded_at or shop_time(sent["date_modified_gmt"])) if is_returned else None,
        )

    return Order(
        number=plain_text(sent.get("number") or sent["id"]),
        customer_id=str(sent["customer_id"]) if sent["customer_id"] else None,
        email=email if "@" in email and email != _ANONYMISED else None,
        time=shop_time(sent["date_created_gmt"] or sent["date_modified_gmt"]),
        currency=sent.get("currency") or None,
        is_sale=outcome != "unsold",
        lines=[line_of(line) for line in sent["line_items"] if float(line["quantity"]) > 0],
    )


def with_known_products(order: Order, earlier: Order) -> Order:
    """Once a product is deleted, the shop gives 0 for it on the lines that ordered it."""
    known, lines = {line["line_id"]: line for line in earlier["lines"]}, []
    for line in order["lines"]:
        was = known.get(line["line_id"], line)
        if line["product_id"] in (0, was["product_id"]) and not line["variation_id"]:
            line = line | {"product_id": was["product_id"], "variation_id": was["variation_id"], "sku": was["sku"]}
        lines.append(line)
    return order | {"lines": lines}


@lru_cache(maxsize=256)
def _outcome(status: str, is_paid: bool) -> str:
    """Plugins add statuses such as "shipped" or "quote". Those count if the order is paid, or is paid on delivery."""
    if status in _SOLD:
        return "sold"
    words = pl.Series([status])
    if not mentions(words, "orders.partly_undone").item():
        if status in _UNPAID or (mentions(words, "orders.cancelled") | says(words, "orders.unplaced")).item():
            return "unsold"
        if mentions(words, "orders.refunded").item():
            return "refunded"
    return "sold" if is_paid else "unsold"


def _refunded_line(line: Json) -> str:
    return next((str(meta["value"]) for meta in line.get("meta_data") or () if meta["key"] == "_refunded_item_id"), "")


def _unassigned_share(sent: Json, refunds: Sequence[Json]) -> float:
    """Money that was paid back for no line in particular, as a share of what the order was still worth."""
    lines = [line for refund in refunds for line in refund["line_items"] if _refunded_line(line)]
    lines += [line for refund in refunds for kind in ("shipping_lines", "fee_lines") for line in refund.get(kind) or ()]
    assigned = -sum(float(line["total"]) + float(line.get("total_tax") or 0) for line in lines)
    unassigned, worth = (
        sum(abs(float(refund["amount"])) for refund in refunds) - assigned,
        float(sent["total"]) - assigned,
    )
    return min(unassigned / worth, 1) if unassigned > _CENT * (1 + len(lines)) and worth > 0 else 0
