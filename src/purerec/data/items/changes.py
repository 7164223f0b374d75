"""What the items reader would make of rows that were added or changed later: their family, and what hides them."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import polars as pl

from purerec.data.items.families import family_labels, names_families
from purerec.data.items.hidden import SIGNALS, Hidden, listed_reasons, with_non_products
from purerec.data.items.listings import ITEM_COLUMNS, LISTING_ROLES
from purerec.data.table import header_of, read_table

Touched = Mapping[str, Collection[str]]
"""For each column, the ids of the items whose cell was set. New items are listed under "item_id"."""

_LABELS = ("category", "categories", "name")
_ROLES = LISTING_ROLES["item"]
_SIGNAL_ROLES = replace(_ROLES, names={role: _ROLES.names[role] for role in ("item", *SIGNALS)}, layouts=())


def with_changed_families(before: pl.DataFrame, items: pl.DataFrame, touched: Touched) -> pl.DataFrame:
    """`before` has the same rows as `items`. A variant fills its blanks from its product's row, or from a sibling."""
    family, moved = items["family"], _rows(items, touched, ["family"])
    if moved.any():
        family = _as_families(family).zip_with(moved, family)
    for name in _family_columns(before, items):
        if (rows := _rows(items, touched, [name]) & ~moved).any():
            # The column may hold a product's key, where its listed variants go by the product's id.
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
    """Items that all send a blank or a placeholder are no family."""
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
    return items.with_columns(filled.zip_with(rows, items[filled.name]) for filled in items.select(*labels, *amounts))


def with_changed_reasons(before: pl.DataFrame, items: pl.DataFrame, touched: Touched) -> pl.DataFrame:
    """Only what a change itself says moves `hidden`, since some of a row's reasons were in columns that are gone."""
    signals = _columns(items, *SIGNALS)
    rows = _rows(items, touched, ["item_id", "name", "category", *signals])
    rows |= rows.gather(_parents(items)).fill_null(False) | items["family"].ne_missing(before["family"])
    if not rows.any():
        return items
    was, now, hidden = _reasons(before).set(_rows(items, touched, ["item_id"]), None), _reasons(items), items["hidden"]
    weaker = now.is_null() | now.eq_missing(Hidden.OUT_OF_STOCK.value)
    stands = weaker & hidden.is_not_null() & hidden.ne_missing(was)
    return items.with_columns(hidden=now.zip_with(rows & now.ne_missing(was) & ~stands, hidden))


def _rows(items: pl.DataFrame, touched: Touched, columns: Collection[str]) -> pl.Series:
    ids = pl.Series([item_id for name in columns for item_id in touched.get(name, ())], dtype=pl.String)
    return items["item_id"].is_in(ids.implode())


def _columns(items: pl.DataFrame, *roles: str) -> list[str]:
    """The shop's own columns whose headers fit these roles, the best first."""
    own = [name for name in items.columns if name not in ITEM_COLUMNS]
    contenders = _ROLES.contenders(own)
    return list(dict.fromkeys(own[index] for role in roles for rank in contenders[role] for index in rank))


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
    rows = pl.int_range(len(items), dtype=pl.UInt32, eager=True)
    return items["family"].replace_strict(items["item_id"], rows, default=None, return_dtype=pl.UInt32)


def _reasons(items: pl.DataFrame) -> pl.Series:
    """Why each row's own cells, or its product's, would hide it."""
    reasons = items["hidden"].clear(len(items))
    if signals := _columns(items, *SIGNALS):
        # Row numbers stand in for the ids, so that the reader skips no row.
        reasons = listed_reasons(read_table(items.select(signals).with_row_index("item_id"), _SIGNAL_ROLES))
        reasons = reasons.gather(_parents(items)).replace(Hidden.OUT_OF_STOCK.value, None).fill_null(reasons)
    return with_non_products(items.with_columns(hidden=reasons))["hidden"]
