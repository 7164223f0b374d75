"""A shop as the tables that `read_dataset` reads."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from tempfile import TemporaryDirectory

import polars as pl

from purerec.data.dataset import Dataset
from purerec.data.io.sources import Fetched, Source, fetch
from purerec.data.items.table import ItemTable
from purerec.data.parse.times import TIME
from purerec.data.store import STORE_FILE, Store, now
from purerec.data.woocommerce.api import ShopApi
from purerec.data.woocommerce.copy import ShopCopy, ShopSource
from purerec.data.woocommerce.orders import ORDER
from purerec.data.woocommerce.products import item_rows
from purerec.data.woocommerce.sync import sync
from purerec.runtime.errors import InputError
from purerec.runtime.progress import step

Read = Callable[[Source | None, Source | None, dict[str, str]], Dataset]
"""Reads events and items, with some more choices of columns."""

_ITEM_CHOICES = {"items.item": "item_id", "items.family": "family", "items.variant": ""}
_FIRST_COLUMNS = ("item_id", "name", "category", "price", "cost")
_MAX_ATTRIBUTES = 50
_kept: ContextVar[tuple[str, str | os.PathLike[str]] | None] = ContextVar("kept", default=None)


@contextmanager
def kept_in(store: str | os.PathLike[str], shop: ShopSource) -> Iterator[None]:
    """Inside it, this shop's copy is kept in a store, so that each reading downloads only what has changed."""
    token = _kept.set((shop.url, store))
    try:
        yield
    finally:
        _kept.reset(token)


def read_shop(shop: ShopSource, events: Source | None, items: Source | None, read: Read) -> Dataset:
    """`events` and `items` are used where the shop does not give them. Its ids or its SKUs join those, as fits best."""
    with closing(ShopApi(shop.url)) as api, _copy_of(shop) as copy:
        with step(f"Reading {shop.url}"):
            sync(api, copy)
        if shop.gives_orders and shop.gives_items:
            copy.update_state(by_sku=False)
        elif shop.gives_orders and items is not None:
            items, (ids, skus) = fetch(items, "items"), _ids_and_skus(copy)
            other = read(pl.DataFrame({"user": "u", "item": [*ids, *skus]}), items, {})
            listed = ItemTable(other.items.filter(other.origins["item"].listed))
            copy.update_state(
                by_sku=_count(listed, skus) > _count(listed, ids), items_have_stock=other.export.has_stock
            )
        elif events is not None:
            events, (ids, skus) = fetch(events, "events"), _ids_and_skus(copy)
            logged = read(events, None, {}).item_table
            copy.update_state(by_sku=_count(logged, skus) > _count(logged, ids))
        if shop.gives_orders:
            events = Fetched(f"the orders of {shop.url}", _orders_frame(copy), now())
        if not shop.gives_items:
            return read(events, items, {})
        exported, products = now(), _products_frame(copy)  # The time comes first, so that no later change is lost.
    dataset = read(events, Fetched(f"the products of {shop.url}", products, exported), _ITEM_CHOICES)
    return replace(dataset, aliases=pl.concat([dataset.aliases, _sku_aliases(products)]))


@contextmanager
def _copy_of(shop: ShopSource) -> Iterator[ShopCopy]:
    """Open the shop's stored copy, or else a temporary one."""
    if (kept := _kept.get()) and kept[0] == shop.url:
        yield ShopCopy(Store(kept[1]), shop)
        return
    with TemporaryDirectory(prefix="purerec-", ignore_cleanup_errors=True) as folder:
        yield ShopCopy(Store(f"{folder}/{STORE_FILE}"), shop)


def _ids_and_skus(copy: ShopCopy) -> tuple[list[str], list[str]]:
    settings = copy.row_settings()._replace(by_sku=False)
    rows = {item_id: row for product in copy.products() for item_id, row in item_rows(product, settings).items()}
    return list(rows), [str(row["sku"]) for row in rows.values() if row["sku"]]


def _count(table: ItemTable, ids: list[str]) -> int:
    return int((table.find(ids).rows >= 0).sum())


def _products_frame(copy: ShopCopy) -> pl.DataFrame:
    settings = copy.row_settings()
    rows = [{"item_id": key, **row} for product in copy.products() for key, row in item_rows(product, settings).items()]
    if not rows:
        raise InputError(f"{copy.shop.url} lists no products.")
    frame = pl.DataFrame(rows, infer_schema_length=None)
    # Of a shop's attributes, the commonest are kept.
    attributes = sorted(frame.select("^attribute_.*$"), key=lambda cells: (cells.null_count(), cells.name))
    frame = frame.drop(cells.name for cells in attributes[_MAX_ATTRIBUTES:])
    return frame.select(*_FIRST_COLUMNS, pl.exclude(_FIRST_COLUMNS))


def _sku_aliases(products: pl.DataFrame) -> pl.DataFrame:
    """A product's page and its analytics often name it by its SKU."""
    aliases = products.select(alias=pl.col("sku").cast(pl.String), item_id="item_id").drop_nulls()
    return (
        aliases.filter(~pl.col("alias").is_in(products["item_id"].implode())).unique("alias", keep="none").sort("alias")
    )


def _orders_frame(copy: ShopCopy) -> pl.DataFrame:
    """A row for each line. The reader takes a guest for the account that has the same address."""
    number = pl.when(pl.col("variation_id") > 0).then("variation_id").otherwise("product_id")
    item_id = pl.when(number > 0).then(number.cast(pl.String))
    status = (
        pl.when(~pl.col("is_sale"))
        .then(pl.lit("cancelled"))
        .when(pl.col("returned_at").is_not_null())
        .then(pl.lit("refunded"))
        .otherwise(pl.lit("paid"))
    )
    columns = {
        "order_id": pl.col("number"),
        "customer_id": pl.col("customer_id"),
        "email": pl.col("email"),
        "item_id": pl.coalesce("sku", item_id) if copy.row_settings().by_sku else item_id,
        "item_name": pl.col("name"),
        "time": pl.col("time").cast(TIME),
        "status": status,
        "quantity": pl.col("quantity"),
        "price": pl.col("revenue") / pl.col("quantity"),
        "currency": pl.col("currency"),
    }
    orders = (bodies.str.json_decode(ORDER).struct.unnest() for bodies in copy.store.shop_bodies("order"))
    lines = pl.concat(chunk.explode("lines", empty_as_null=False).unnest("lines").select(**columns) for chunk in orders)
    return lines if (lines["status"] != "cancelled").any() else lines.clear()
