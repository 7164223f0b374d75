"""Reading added or changed rows as the items reader would: their family, and what hides them."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import polars as pl

from purerec.data.columns import read_table
from purerec.data.items.families import family_labels, names_families
from purerec.data.items.hidden import AVAILABILITY_ROLES, Hidden, listed_reasons, with_non_products
from purerec.data.items.listings import ITEM_COLUMNS, LISTING_ROLES
from purerec.data.table import header_of

Touched = Mapping[str, Collection[str]]
"""For each column, the ids of the items whose cell was set. New items are listed under "item_id"."""

_LABELS = ("category", "categories", "name")
_ROLES = LISTING_ROLES["item"]
_AVAILABILITY_READER = replace(
    _ROLES, names={role: _ROLES.names[role] for role in ("item", *AVAILABILITY_ROLES)}, layouts=()
)


def with_changed_families(before: pl.DataFrame, items: pl.DataFrame, touched: Touched) -> pl.DataFrame:
    """Move changed rows to their new families, and fill their blanks from there. `before` has the rows of `items`."""
    family, moved = items["family"], _rows(items, touched, ["family"])
    if moved.any():
        family = _as_families(family).zip_with(moved, family)
    for name in _family_columns(before, items):
        if (rows := _rows(items, touched, [name]) & ~moved).any():
            # The column may hold a product's key while its family goes by its id, so copy what other rows did.
            known = pl.DataFrame({"cell": items[name], "family": before["family"]}).filter(~rows).drop_nulls()
            known = known.filter(pl.col("family").n_unique().over("cell") == 1).unique()
            labels = items[name].replace_strict(known["cell"], known["family"], default=None, return_dtype=pl.String)
            family, moved = labels.fill_null(_as_families(items[name])).zip_with(rows, family), moved | rows
    if not moved.any():
        return items
    is_parent = items["item_id"].is_in(family.filter(moved).implode()) & family.is_null()
    items = items.with_columns(family=items["item_id"].zip_with(is_parent, family))
    return _with_blanks_filled(items, moved)


def _as_families(cells: pl.Series) -> pl.Series:
    """A blank or a placeholder names no family."""
    return family_labels(cells.str.strip_chars().replace(["", *_ROLES.never_ids, *_ROLES.missing], None))


def _with_blanks_filled(items: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    parent, numbered = _parents(items), items.select("family", changed=rows).with_row_index()
    sibling = numbered.select(pl.col("index").sort_by("changed", "index").first().over("family")).to_series()
    labels = [pl.col(name).fill_null(pl.col(name).gather(parent.fill_null(sibling))) for name in _LABELS]
    amounts = [
        pl.coalesce(own, own.gather(parent), pl.when(own.min() == own.max()).then(own.min()).over("family"))
        for own in (pl.col("price"), pl.col("cost"))
    ]
    rows &= items["family"].is_not_null()
    skipped = {*ITEM_COLUMNS, *availability_columns(items)}
    others = [pl.col(name).fill_null(pl.col(name).gather(parent)) for name in items.columns if name not in skipped]
    filled = items.select(*labels, *amounts, *others)
    return items.with_columns(column.zip_with(rows, items[column.name]) for column in filled)


def with_changed_reasons(before: pl.DataFrame, items: pl.DataFrame, touched: Touched) -> pl.DataFrame:
    """Update `hidden` only where a change alters the row's reason, since the reader saw columns that are gone."""
    rows = _rows(items, touched, ["item_id", "name", "category", *availability_columns(items)])
    if not rows.any():
        return items
    old = own_reasons(before).set(_rows(items, touched, ["item_id"]), None)
    new, hidden = own_reasons(items), items["hidden"]
    weaker = new.is_null() | new.eq_missing(Hidden.OUT_OF_STOCK.value) | hidden.eq_missing(Hidden.UNLISTED.value)
    keeps_old = weaker & hidden.is_not_null() & hidden.ne_missing(old)
    return items.with_columns(hidden=new.zip_with(rows & new.ne_missing(old) & ~keeps_old, hidden))


def availability_columns(items: pl.DataFrame) -> list[str]:
    """The shop's own columns that say whether an item can be sold."""
    return _columns(items, *AVAILABILITY_ROLES)


def _rows(items: pl.DataFrame, touched: Touched, columns: Collection[str]) -> pl.Series:
    ids = pl.Series([item_id for name in columns for item_id in touched.get(name, ())], dtype=pl.String)
    return items["item_id"].is_in(ids.implode())


def _columns(items: pl.DataFrame, *roles: str) -> list[str]:
    """The shop's own columns whose headers fit these roles, the best first."""
    own = [name for name in items.columns if name not in ITEM_COLUMNS]
    candidates = _ROLES.candidates(own)
    return list(dict.fromkeys(own[index] for role in roles for rank in candidates[role] for index in rank))


def _family_columns(before: pl.DataFrame, items: pl.DataFrame) -> list[str]:
    """The column that the table's families came from, and any that the reader would prefer to it."""
    fitting = [name for name in _columns(items, "family") if names_families(header_of(name), items[name])]
    if before["family"].is_null().all():  # The reader passed over any column that had values.
        return [name for name in fitting if name not in before.columns or before[name].is_null().all()]
    own = (name for name in before.columns if name not in ITEM_COLUMNS)
    listed = [name for name in fitting if name in before.columns]
    listed = [name for name in own if before[name].equals(before["family"])] + listed  # as after a --column
    if listed and listed[0] in fitting:
        return fitting[: fitting.index(listed[0]) + 1]
    return listed[:1] + [name for name in fitting if name not in before.columns]


def _parents(items: pl.DataFrame) -> pl.Series:
    """The row that stands for each item's whole product, if there is one."""
    own = items.select("item_id", "family").with_row_index().filter(pl.col("item_id") == pl.col("family"))
    return items["family"].replace_strict(own["item_id"], own["index"], default=None, return_dtype=pl.UInt32)


def own_reasons(items: pl.DataFrame) -> pl.Series:
    """Why each row's own cells would hide it."""
    reasons = items["hidden"].clear(len(items))
    if signals := availability_columns(items):
        # Row numbers stand in for the ids, so that the reader skips no row.
        reasons = listed_reasons(read_table(items.select(signals).with_row_index("item_id"), _AVAILABILITY_READER))
    return with_non_products(items.with_columns(hidden=reasons))["hidden"]
