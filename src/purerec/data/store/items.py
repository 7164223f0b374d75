"""Applying the changes that the service was sent to a table of items."""

from collections.abc import Mapping

import polars as pl

from purerec.data.items.changes import with_changed_families, with_changed_reasons
from purerec.data.items.hidden import Hidden
from purerec.data.parse.cells import as_text
from purerec.data.parse.labels import further_categories, main_category
from purerec.data.parse.roles import header_key
from purerec.data.store.store import ItemFields


def with_item_changes(items: pl.DataFrame, changes: Mapping[str, ItemFields]) -> pl.DataFrame:
    """`Dataset.items` with new items and changed cells, still sorted by id. A column's name may differ in case."""
    if not changes:
        return items
    columns = {header_key(name): name for name in reversed(items.columns)}
    cells: dict[str, dict[str, object]] = {}
    for item_id, fields in changes.items():
        for field, value in fields.items():
            name = field if field == "in_stock" else columns.setdefault(header_key(field), field)
            cells.setdefault(name, {})[item_id] = value
    new = pl.DataFrame({"item_id": list(changes)}).join(items, on="item_id", how="anti")
    before = items = pl.concat([items, new], how="diagonal").sort("item_id")
    in_stock = cells.pop("in_stock", None)
    for name, values in cells.items():
        items = _with_cells(items, name, values)
    touched = {**cells, "item_id": new["item_id"].to_list()}
    items = with_changed_reasons(before, with_changed_families(before, items, touched), touched)
    # It comes last, since it is newer than any stock column.
    return (_with_cells(items, "in_stock", in_stock) if in_stock else items).rechunk()


def _with_cells(items: pl.DataFrame, name: str, values: Mapping[str, object]) -> pl.DataFrame:
    rows = items["item_id"].search_sorted(pl.Series(list(values)))
    for new in _columns(items, name, rows, list(values.values())):
        old = items.get_column(new.name, default=new.clear(len(items)))
        items = items.with_columns(old.clone().scatter(rows, new))
    return items


def _columns(items: pl.DataFrame, name: str, rows: pl.Series, values: list[object]) -> list[pl.Series]:
    """What one field sets in those rows."""
    if name in ("price", "cost"):
        return [pl.Series(name, values, pl.Float64, strict=False)]
    if name == "in_stock":
        others = items["hidden"].gather(rows).replace(Hidden.OUT_OF_STOCK.value, None)
        reasons = [
            other or (None if has else Hidden.OUT_OF_STOCK.value) for other, has in zip(others, values, strict=True)
        ]
        return [pl.Series("hidden", reasons, pl.String)]
    texts = pl.Series(name, [str(value).lower() if isinstance(value, bool) else as_text(value) for value in values])
    if name != "category":
        return [texts]
    spellings = {known.casefold(): known for known in items["category"].drop_nulls().unique()}
    main = [label and spellings.setdefault(label.casefold(), label) for label in main_category(name)(texts)]
    return [pl.Series(name, main, pl.String), further_categories(name)(texts).alias("categories")]
