"""Applying live changes to the items table. For each field the latest value wins, from a change or the export."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data.items.hidden import Hidden
from purerec.data.items.rereading import availability_columns, own_reasons, with_changed_families, with_changed_reasons
from purerec.data.items.spellings import folded_id
from purerec.data.items.table import FoundItems, ItemTable
from purerec.data.parse.cells import as_text
from purerec.data.parse.labels import further_categories, main_category
from purerec.data.parse.roles import header_key
from purerec.runtime.arrays import Flags

Cell = str | float | bool
ItemFields = dict[str, Cell]

DELETED = "hidden"
"""The field that takes an item off sale. No column of a shop's can have this name."""
_LATEST_TIME = 2**62


class FieldChange(NamedTuple):
    value: Cell
    time: int  # in microseconds since 1970


ItemChanges = Mapping[str, Mapping[str, FieldChange | Cell]]
"""By the id as it was sent, and by field. A bare value counts as the latest. "item_id" dates the first change."""

_AVAILABILITY = pl.Schema({"item_id": pl.String, "field": pl.String, "value": pl.Boolean, "time": pl.Int64})
_Cells = dict[str, dict[str, FieldChange]]  # by column, and then by the table's own id


def with_item_changes(table: ItemTable, changes: ItemChanges) -> ItemTable:
    """The table with new items and changed cells, still sorted by id. A column's name may differ in case."""
    if not changes:
        return table
    dated = {item_id: _dated(fields) for item_id, fields in changes.items()}
    own_ids = _own_ids(table, dated)
    cells = _cells_in_force(table, dated, own_ids)
    updates = _latest(table, availability(dated).with_columns(pl.col("item_id").replace(own_ids)))
    new = _new_rows(table, dated, own_ids, {*updates["item_id"], *(one for ids in cells.values() for one in ids)})
    before = items = pl.concat([table.rows, new], how="diagonal").sort("item_id")
    for name, changed in cells.items():
        items = _with_cells(items, name, changed)
    touched = {**cells, "item_id": new["item_id"].to_list()}
    items = with_changed_families(before, items, touched)
    for name, changed in _changes_to_variants(ItemTable(items), before, cells).items():
        items, touched[name] = _with_cells(items, name, changed), [*touched[name], *changed]
    # Stock comes last, since a change that has a stock column has `in_stock` too.
    items = _with_availability(with_changed_reasons(before, items, touched), updates).rechunk()
    return table if items.equals(table.rows) else replace(table, rows=items)


def with_unlisted_items(table: ItemTable, item_ids: pl.Series) -> ItemTable:
    """The table with a row for each of these ids that it lacks. The shop has not listed them, so they are off sale."""
    ids = table.own_ids(item_ids.unique()).unique()
    new = ids.filter(table.index.rows(ids) < 0).alias("item_id")
    is_product = pl.lit(pl.Series(table.find(new).whole))
    rows = new.to_frame().with_columns(
        family=pl.when(is_product).then("item_id"), hidden=pl.when(~is_product).then(pl.lit(Hidden.UNLISTED.value))
    )
    return replace(table, rows=pl.concat([table.rows, rows], how="diagonal").sort("item_id")) if len(new) else table


def availability(changes: ItemChanges) -> pl.DataFrame:
    """List the changes to being on sale, as `item_id`, `field` ("in_stock" or "listed"), `value` and `time`."""
    rows = []
    for item_id, given in changes.items():
        fields = _dated(given)
        if stock := fields.get("in_stock"):
            rows.append((item_id, "in_stock", bool(stock.value), stock.time))
        if deleted := fields.get(DELETED):
            rows.append((item_id, "listed", False, deleted.time))
        if (time := _time_listed(fields)) is not None:
            rows.append((item_id, "listed", True, time))
    return pl.DataFrame(rows, _AVAILABILITY, orient="row")


def still_available(table: ItemTable, updates: pl.DataFrame) -> Flags:
    """(rows,) False for what `availability` has sold out or deleted. Unlike a changed table, it needs no new plan."""
    gone = _latest(table, updates.with_columns(table.own_ids(updates["item_id"]))).filter(~pl.col("value"))
    return ~table.named(table.find(gone["item_id"]))


def _dated(fields: Mapping[str, FieldChange | Cell]) -> dict[str, FieldChange]:
    return {
        name: one if isinstance(one, FieldChange) else FieldChange(one, _LATEST_TIME) for name, one in fields.items()
    }


def _time_listed(fields: Mapping[str, FieldChange]) -> int | None:
    """When a change last offered the item for sale. A job that sends all prices must not undo a deletion."""
    times = [fields["name"].time] if "name" in fields else []
    if "in_stock" in fields and fields["in_stock"].value:
        times.append(fields["in_stock"].time)
    if "category" in fields and "price" in fields:
        times.append(min(fields["category"].time, fields["price"].time))
    return max(times, default=None)


def _own_ids(table: ItemTable, changes: Mapping[str, Mapping[str, FieldChange]]) -> dict[str, str]:
    """The table's spelling of each id. A new item keeps the spelling in which it first came."""
    sent = pl.Series(sorted(changes, key=lambda item_id: _first_time(changes[item_id].values())), dtype=pl.String)
    first: dict[str, str] = {}
    return {
        item_id: own if row >= 0 else first.setdefault(folded_id(item_id), item_id)
        for item_id, own, row in zip(sent, table.own_ids(sent), table.find(sent).rows.tolist(), strict=True)
    }


def _first_time(changes: Iterable[FieldChange]) -> int:
    return min((change.time for change in changes), default=_LATEST_TIME)


def _cells_in_force(
    table: ItemTable, changes: Mapping[str, Mapping[str, FieldChange]], own_ids: Mapping[str, str]
) -> _Cells:
    """The latest change to each cell, unless a later export fills that cell."""
    columns = {header_key(name): name for name in reversed(table.rows.columns)}
    column_of: dict[str, str] = {}
    cells: _Cells = {}
    for item_id, fields in changes.items():
        for name in fields.keys() - {"item_id", "in_stock", DELETED}:
            if name not in column_of:
                column_of[name] = columns.setdefault(header_key(name), name)
            column, change = cells.setdefault(column_of[name], {}), fields[name]
            if change.time >= column.get(own_ids[item_id], change).time:
                column[own_ids[item_id]] = change
    for name in cells.keys() & table.rows.columns:
        earlier = [item_id for item_id, change in cells[name].items() if change.time < (table.export.time or 0)]
        exported = _any_of(table, table.find(earlier), table.rows[name].is_not_null().to_numpy())
        for at in exported.nonzero()[0].tolist():
            del cells[name][earlier[at]]
    return {name: cells[name] for name in sorted(cells) if cells[name]}


def _any_of(table: ItemTable, found: FoundItems, flags: Flags) -> Flags:
    """For each id, whether its row is flagged, or for a product whether any of its variants is."""
    rows, whole = found
    own, of_product = (np.append(one, False)[rows] for one in (flags, table.any_variant(flags)))
    return own | (whole & of_product)


def _latest(table: ItemTable, updates: pl.DataFrame) -> pl.DataFrame:
    """Keep the last `availability` row of each item and field, unless a later export overrides it."""
    export = table.export
    updates = updates.sort("time", ~pl.col("value")).unique(["item_id", "field"], keep="last", maintain_order=True)
    has_row = table.rows["hidden"].ne_missing(Hidden.UNLISTED.value).to_numpy()
    exported = pl.lit(pl.Series(_any_of(table, table.find(updates["item_id"]), has_row)))
    overruled = pl.when(field="listed").then(export.is_catalogue).otherwise(exported & export.has_stock)
    return updates.filter((pl.col("time") >= (export.time or 0)) | ~overruled)


def _new_rows(
    table: ItemTable, changes: Mapping[str, Mapping[str, FieldChange]], own_ids: Mapping[str, str], changed: set[str]
) -> pl.DataFrame:
    """
    A row for each new item, which is off sale if a later export of the catalogue lacks it. A product that is `changed`
    gets a row of its own to hold that.
    """
    first: dict[str, int] = {}
    for item_id, fields in changes.items():
        first[own_ids[item_id]] = min(first.get(own_ids[item_id], _LATEST_TIME), _first_time(fields.values()))
    ids = pl.Series(list(first), dtype=pl.String)
    ids = ids.filter(table.index.rows(ids) < 0)
    deadline = (table.export.time or 0) if table.export.is_catalogue else 0
    rows = [
        (item_id, item_id, None) if is_product else (item_id, None, Hidden.UNLISTED.value if is_old else None)
        for item_id, is_product in zip(ids, table.find(ids).whole.tolist(), strict=True)
        for is_old in [first[item_id] < deadline]
        if item_id in changed or not (is_product or is_old)
    ]
    return pl.DataFrame(rows, dict.fromkeys(("item_id", "family", "hidden"), pl.String), orient="row")


def _changes_to_variants(table: ItemTable, before: pl.DataFrame, cells: _Cells) -> _Cells:
    """Pass changes to products on to their variants. A variant's own later change wins."""
    reached = _Cells()
    for name in cells.keys() - {"name", "family"}:
        changed = cells[name]
        rows = table.index.rows(list(changed))
        if table.is_product_row[rows].any():
            times = np.full(len(before), -1)
            times[rows] = [change.time for change in changed.values()]
            old = before.get_column(name, default=pl.repeat(None, len(before), eager=True))
            variants = np.flatnonzero(
                (times[table.product_row] > times) & _follows_product(table, name, old, times >= 0)
            )
            pairs = zip(table.index.ids(variants), table.index.ids(table.product_row[variants]), strict=True)
            reached[name] = {variant: changed[product] for variant, product in pairs}
    return {name: changed for name, changed in reached.items() if changed}


def _follows_product(table: ItemTable, name: str, old: pl.Series, is_changed: Flags) -> Flags:
    """(rows,) Whether a variant's cell in this column is its product's, given the column's `old` cells."""
    if name == "category":
        return np.ones(len(old), np.bool_)
    of_product = old.gather(table.product_row)
    if name not in availability_columns(table.rows):
        return (old.is_null() | of_product.is_null() | old.eq_missing(of_product)).to_numpy()
    # What hides a product hides its variants anyway. But an export with no row for a product writes the product's
    # status in all its variants' rows, and making the product live has to undo that.
    own = pl.DataFrame({"cell": old.cast(pl.String), "product": table.product})
    is_shared = own.select((pl.col("cell").min() == pl.col("cell").max()).over("product")).to_series().fill_null(False)
    is_live = own_reasons(table.rows).gather(table.product_row).is_null()
    return (is_shared & of_product.is_null() & is_live).to_numpy() & ~is_changed


def _with_availability(items: pl.DataFrame, updates: pl.DataFrame) -> pl.DataFrame:
    def is_set_to(field: str, value: bool) -> pl.Expr:
        return pl.col("item_id").is_in(updates.filter(field=field, value=value)["item_id"].implode())

    hidden, unlisted, sold_out = pl.col("hidden"), Hidden.UNLISTED.value, Hidden.OUT_OF_STOCK.value
    relisted = items.select(is_set_to("listed", True) & hidden.eq_missing(unlisted)).to_series()
    if relisted.any():
        items = items.with_columns(hidden=own_reasons(items).zip_with(relisted, items["hidden"]))
    return items.with_columns(
        hidden=pl.when(is_set_to("listed", False))
        .then(pl.lit(unlisted))
        .when(is_set_to("in_stock", False))
        .then(hidden.fill_null(sold_out))
        .when(is_set_to("in_stock", True))
        .then(hidden.replace(sold_out, None))
        .otherwise(hidden)
    )


def _with_cells(items: pl.DataFrame, name: str, changed: Mapping[str, FieldChange]) -> pl.DataFrame:
    rows = items["item_id"].search_sorted(pl.Series(list(changed)))
    for new in _parsed(items, name, [change.value for change in changed.values()]):
        old = items.get_column(new.name, default=new.clear(len(items)))
        items = items.with_columns(old.clone().scatter(rows, new))
    return items


def _parsed(items: pl.DataFrame, name: str, values: list[Cell]) -> list[pl.Series]:
    """The columns that one field sets."""
    if name in ("price", "cost"):
        return [pl.Series(name, values, pl.Float64, strict=False)]
    texts = pl.Series(name, [str(value).lower() if isinstance(value, bool) else as_text(value) for value in values])
    if name != "category":
        return [texts]
    spellings = {known.casefold(): known for known in items["category"].drop_nulls().unique()}
    main = [label and spellings.setdefault(label.casefold(), label) for label in main_category(name)(texts)]
    return [pl.Series(name, main, pl.String), further_categories(name)(texts).alias("categories")]
