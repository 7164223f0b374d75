"""Whether a new catalogue has lost its items or its columns, or has its prices in another unit."""

import numpy as np
import polars as pl

from purerec.data import Hidden, ItemTable
from purerec.recommender.fitted import FittedModel

_MIN_KEPT = 1 / 2
_MIN_ITEMS = 3
_MIN_REVIVED, _MIN_REVIVED_SHARE = 20, 0.1
# A whole shop at 80% off is a factor of 5, and one category at 90% off a factor of 10. Pence for pounds are 100.
_MAX_SHOP_FACTOR, _MAX_ITEM_FACTOR = 6, 25
_MAX_SHARE_MOVED = 0.02


def catalogue_problems(old: ItemTable, new: ItemTable) -> list[str]:
    """What suggests that `new` comes from a bad export. Empty if it may replace `old`."""
    before, after = (table.rows.with_columns(hidden=table.hidden) for table in (old, new))
    rows = new.find(old.ids).rows
    now = after[pl.Series(rows).replace(-1, None)]
    now = now.with_columns(hidden=pl.when(pl.Series(rows < 0)).then(pl.lit(Hidden.UNLISTED.value)).otherwise("hidden"))
    if new.export.is_catalogue and not old.export.is_catalogue:
        # The old model also offered items that only its log knew, which a catalogue is right to drop.
        was_listed = before["price"].is_not_null() | now["hidden"].ne_missing(Hidden.UNLISTED.value)
        before, now = before.filter(was_listed), now.filter(was_listed)
    if problems := _on_sale_problems(before["hidden"], now["hidden"], after["hidden"]):
        return problems
    on_sale = before["hidden"].is_null() & now["hidden"].is_null()
    before, now = before.filter(on_sale), now.filter(on_sale)
    if lost := [column for column in ("price", "cost", "category", "name") if _is_lost(before[column], now[column])]:
        return [f"Most items have lost their {', '.join(lost)}. Is the items table, or a part of it, missing?"]
    return [problem for name in ("price", "cost") for problem in _unit_problems(before, before[name], now[name], name)]


def value_problems(old: FittedModel, new: FittedModel, objective_given: bool) -> list[str]:
    """The same for prices and quantities that come from the log."""
    if new.objective == "engagement" != old.objective and not objective_given:
        return [f"There are no prices, so slates would maximise engagement, where they maximised {old.objective}."]
    # A margin near zero can change by any factor, so the prices and costs behind it are compared in its place.
    if old.snapshot.prices is None or new.snapshot.prices is None:
        return []
    rows = new.catalogue.item_rows(old.catalogue.items["item_id"])
    items = old.catalogue.items.filter((rows >= 0) & old.catalogue.items["hidden"].is_null().to_numpy())
    kept = old.catalogue.item_rows(items["item_id"])
    amounts = {"price": (old.snapshot.prices.current, new.snapshot.prices.current)}
    if old.objective == new.objective == "revenue":
        amounts["usual order value"] = old.snapshot.item_value, new.snapshot.item_value
    for noun, (before, after) in amounts.items():
        if problems := _unit_problems(items, pl.Series(before[kept]), pl.Series(after[rows[kept]]), noun):
            return problems
    return []


def _on_sale_problems(before: pl.Series, now: pl.Series, after: pl.Series) -> list[str]:
    """Each is why items are off sale: the old ones before and `now`, and all the new table's `after`."""
    had, has = before.null_count(), after.null_count()
    # A new season takes as many items off sale, but it brings others.
    if has < _MIN_KEPT * had and had - has >= _MIN_ITEMS:
        reason = _commonest(now.filter(before.is_null()))
        return [f"Only {has:,} items are on sale, where {had:,} were. The others are mostly marked '{reason}'."]
    revived = before.filter(now.is_null()).drop_nulls()
    if len(revived) >= max(_MIN_REVIVED, _MIN_REVIVED_SHARE * had):
        reason = _commonest(revived)
        if not (after == reason).any():
            return [
                f"{len(revived):,} items are back on sale, and none is marked '{reason}' any more. "
                "Is the items table or its column missing, or the same in every row?"
            ]
    return []


def _commonest(reasons: pl.Series) -> str:
    return min(reasons.drop_nulls().mode(), default=Hidden.UNLISTED.value)


def _is_lost(before: pl.Series, now: pl.Series) -> bool:
    """Whether most items had a value, and most of those have none now. An amount of zero is none."""
    had, has = (cells.fill_null(0) > 0 if cells.dtype.is_numeric() else cells.is_not_null() for cells in (before, now))
    count = int(had.sum())
    return count >= max(_MIN_ITEMS, _MIN_KEPT * len(had)) and int((had & has).sum()) < _MIN_KEPT * count


def _unit_problems(items: pl.DataFrame, before: pl.Series, after: pl.Series, noun: str) -> list[str]:
    """`items` gives the `item_id` and `category` of each amount."""
    change = pl.col("change")
    pairs = items.select("item_id", "category", before=before, after=after, change=(after / before).log())
    pairs = pairs.filter(change.is_finite()).with_columns(moved=change.abs() > np.log(_MAX_ITEM_FACTOR))
    if len(pairs) < _MIN_ITEMS:
        return []
    if abs(pairs.select(change.median()).item()) > np.log(_MAX_SHOP_FACTOR):
        return [_unit_message(pairs, f"Items' {noun}s")]
    size, share = pl.len().over("category"), pl.col("moved").mean().over("category")
    in_categories = pairs.filter("moved", pl.col("category").is_not_null(), size >= 2, share > 1 / 2)
    if names := in_categories["category"].unique().sort().to_list():
        others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        return [_unit_message(in_categories.filter(category=names[0]), f"In category '{names[0]}'{others}, {noun}s")]
    if len(moved := pairs.filter("moved")) >= max(_MIN_ITEMS, _MAX_SHARE_MOVED * len(pairs)):
        return [_unit_message(moved, f"The {noun}s of {len(moved):,} items")]
    return []


def _unit_message(pairs: pl.DataFrame, subject: str) -> str:
    middle = pairs.sort("change", "item_id").row(len(pairs) // 2, named=True)
    factor = np.exp(abs(middle["change"]))
    return (
        f"{subject} are about {factor:,.0f} times {'higher' if middle['change'] > 0 else 'lower'}: {middle['item_id']} "
        f"went from {middle['before']:,.2f} to {middle['after']:,.2f}. Has the unit or the currency changed?"
    )
