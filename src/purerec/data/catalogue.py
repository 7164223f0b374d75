"""Reading the items table again with no log, for a model that is in service."""

import polars as pl

from purerec.data.io.sources import Source, fetch, open_source, with_encoding
from purerec.data.items.hidden import Hidden
from purerec.data.items.listings import LISTING_ROLES
from purerec.data.items.table import ItemTable
from purerec.data.parse.roles import Choices, find_header, position_of
from purerec.data.read import read_dataset
from purerec.data.woocommerce import shop_url

_ROLES = LISTING_ROLES["item"]
_ALSO_FROM_EVENTS = ("category", "name")


def read_catalogue(source: Source, known: ItemTable, columns: Choices, encoding: str | None = None) -> ItemTable:
    """Read the table that replaces `known`. Rows that the catalogue now lacks stay, but are off sale.

    columns: as for `read_dataset`. Choices for the events are ignored.
    """
    own = {role: name for role, name in columns.items() if role.startswith(_ROLES.prefix)}
    if not shop_url(source):
        source = fetch(with_encoding(source, encoding), "items")
        own = _shared_choices(source, columns) | own
    # The known ids stand in for the log, and so pick the same column of ids as it did.
    dataset = read_dataset(known.rows.select(user=pl.lit("u"), item="item_id"), source, columns=own)
    listed = _with_known_cells(dataset.items.filter(dataset.origins["item"].listed), known.rows)
    export = dataset.export._replace(is_catalogue=known.export.is_catalogue or dataset.export.has_stock)
    others = known.rows.join(listed, on="item_id", how="anti")
    if export.is_catalogue:
        is_charge = pl.col("hidden") == Hidden.NOT_A_PRODUCT.value
        others = others.with_columns(hidden=pl.when(is_charge).then("hidden").otherwise(pl.lit(Hidden.UNLISTED.value)))
    rows = pl.concat([known.rows.clear(), listed, others], how="diagonal").sort("item_id").rechunk()
    aliases = pl.concat([dataset.aliases, known.aliases]).unique("alias", keep="first", maintain_order=True)
    return ItemTable(rows, aliases.filter(~pl.col("alias").is_in(rows["item_id"].implode())), export)


def _shared_choices(source: Source, columns: Choices) -> dict[str, str | int]:
    """A header with no table's name before its role counts in every table that has it."""
    shared = {role: str(name) for role, name in columns.items() if role in _ROLES.names and position_of(name) is None}
    headers = open_source(source, "", _ROLES).headers if shared else []
    return {_ROLES.prefix + role: name for role, name in shared.items() if not name or find_header(headers, name)}


def _with_known_cells(listed: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """Keep what the log or live changes gave: names, categories, and any column that the table leaves empty."""
    before = listed.select("item_id").join(known, on="item_id", how="left", maintain_order="left").drop("hidden")
    unfilled = [name for name in before.columns if name not in listed.columns or listed[name].is_null().all()]
    listed = listed.with_columns(before.select(unfilled))
    return listed.with_columns(listed[name].fill_null(before[name]) for name in _ALSO_FROM_EVENTS)
