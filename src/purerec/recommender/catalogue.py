"""The users and products that a model knows, and the lookup from any of their ids to their rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from purerec.data import (
    NO_ALIASES,
    Dataset,
    Export,
    ItemChanges,
    ItemTable,
    SortedIds,
    changed_product_table,
    created_times,
    product_ids,
    typed_column,
    variant_options,
    with_item_changes,
)
from purerec.recommender.variants import VariantIndex, Variants, VariantValues
from purerec.response import ItemLists
from purerec.runtime.arrays import Flags, Ints, Ints32
from purerec.slates import user_uniforms


@dataclass(frozen=True, eq=False)
class Catalogue:
    """
    users: those of the fitted `Dataset`, sorted by id.
    items: a row for each item that the model ranks, sorted by id. An item is a product, with all its variants.
    variants: None if every row of the items table is one of `items`.
    aliases, export: as in `table`.
    """

    users: pl.DataFrame
    items: pl.DataFrame
    variants: Variants | None = None
    aliases: pl.DataFrame = field(default_factory=lambda: NO_ALIASES)
    export: Export = field(default_factory=Export)

    @classmethod
    def of(cls, dataset: Dataset, by_product: Dataset) -> "Catalogue":
        """`by_product` is `dataset.by_product()`, perhaps with more users."""
        variants = None
        if by_product.items is not dataset.items:
            variants = Variants.of(dataset, _rows_of(product_ids(dataset.item_table), by_product.items))
            if len(by_product.users) > len(dataset.users):
                users = SortedIds(dataset.users["user_id"]).rows(by_product.users["user_id"])
                variants = replace(variants, chosen=variants.chosen.of_users(users))
        return cls(by_product.users, by_product.items, variants, dataset.aliases, dataset.export)

    @cached_property
    def table(self) -> ItemTable:
        """The shop's own rows, one for each variant. Rules, filters and stock are matched with these."""
        return ItemTable(self.variants.rows if self.variants else self.items, self.aliases, self.export)

    @cached_property
    def item_half(self) -> np.ndarray:
        """(items,) 1 or 2, by a hash that no refit changes. A product's sizes and colours stay together."""
        names = self.items["family"].fill_null(self.item_ids)
        return (1 + 2 * user_uniforms(0, names.to_list())).astype(np.uint8)

    @cached_property
    def variant_revenues(self) -> VariantValues | None:
        return self._variant_values(by_margin=False)

    @cached_property
    def variant_margins(self) -> VariantValues | None:
        return self._variant_values(by_margin=True)

    def _variant_values(self, by_margin: bool) -> VariantValues | None:
        """Where orders name products, so do slates, and no variant is shown."""
        if self.variants is None or self._orders_name_products:
            return None
        return VariantValues.of(self.variants, self.items, by_margin)

    def user_rows(self, ids: pl.Series | list[str]) -> Ints:
        """Each id's row, or -1."""
        return self._user_index.rows(ids)

    def item_rows(self, ids: pl.Series | list[str]) -> Ints:
        """The row of `items` for each id of a product or a variant, in any spelling. An unknown id has -1."""
        return self.items_of(self.table.find(ids).rows)

    def items_of(self, rows: Ints) -> Ints:
        """From rows of `table` to rows of `items`. -1 stays."""
        return np.where(rows < 0, rows, self.variants.item[rows]) if self.variants else rows

    def product_ids(self, ids: pl.Series) -> pl.Series:
        """The id in `items` for each id, so that a product's variants are equal. An unknown id stays as it is."""
        distinct = ids.drop_nulls().unique()
        rows = self.item_rows(distinct)
        return (
            ids.replace(distinct.filter(rows >= 0), self.item_ids.gather(rows[rows >= 0])) if (rows >= 0).any() else ids
        )

    def listed_item_ids(self, rows: np.ndarray) -> list[str]:
        return self.item_index.ids(rows)

    def showable(self, allowed: Flags) -> Flags:
        """Flag the `allowed` rows of `table` whose id a slate may show. A product needs an allowed variant."""
        table = self.table
        if not self._orders_name_products:
            return allowed & ~table.is_product_row if self.variants else allowed
        has_own_row = table.is_product_row[table.product_row]
        return np.where(has_own_row, table.is_product_row & table.any_variant(allowed), allowed)

    def items_with(self, allowed: Flags) -> Flags:
        """(items,) Whether each has any of the `allowed` rows of `table` to show."""
        if not self.variants:
            return allowed
        found = np.zeros(len(self.items), np.bool_)
        found[self.variants.item[self.showable(allowed)]] = True
        return found

    def column(self, name: str) -> pl.Series:
        """A column of `table` as callers get it, with numbers as numbers."""
        if name not in self._typed_columns:
            self._typed_columns[name] = typed_column(self.table.hidden if name == "hidden" else self.table.rows[name])
        return self._typed_columns[name]

    def cells(self, ids: pl.Series, names: list[str]) -> pl.DataFrame:
        """Some columns for each id, blank for an unknown one. A product with no row of its own has those of `items`."""
        rows, whole = self.table.find(ids)
        own, merged = pl.Series(rows).replace(-1, None), pl.Series(whole & ~self.table.is_product_row[rows])
        columns = [self.column(name).gather(own) for name in names]
        if merged.any():
            products = self.items[pl.Series(self.items_of(rows)).replace(-1, None)]
            columns = [_cast_like(products[one.name], one).zip_with(merged, one) for one in columns]
        return pl.DataFrame(columns)

    def with_changes(self, changes: ItemChanges) -> "Catalogue":
        return self.with_table(with_item_changes(self.table, changes))

    def with_table(self, table: ItemTable) -> "Catalogue":
        """Return the catalogue with a later table, which has all the ids of this one.

        No item is removed, since the model has learnt it. One that has no variant left is hidden.
        """
        before, updated = self.table, partial(replace, self, aliases=table.aliases, export=table.export)
        if table is before:
            return self
        if not self.variants and not table.has_siblings.any():
            return updated(items=table.rows)
        old_variants = self.variants or Variants(
            before.rows,
            np.arange(len(self.items), dtype=np.int32),
            np.zeros(len(self.items), np.int32),
            ItemLists.empty(len(self.users)),
        )
        earlier = before.rows.select("item_id", "family", product=self.item_ids.gather(old_variants.item))
        products = product_ids(table, earlier)
        items = changed_product_table(self.items, before, earlier["product"], table, products)
        moved, sales = _rows_of(before.ids, table.rows), np.zeros(len(table.rows), np.int32)
        sales[moved] = old_variants.sales
        chosen = old_variants.chosen._replace(items=moved[old_variants.chosen.items])
        return updated(items=items, variants=Variants(table.rows, _rows_of(products, items), sales, chosen))

    def with_users(self, kept: Flags) -> "Catalogue":
        """With only these users."""
        variants = self.variants and replace(self.variants, chosen=self.variants.chosen.of_users(kept.nonzero()[0]))
        return replace(self, users=self.users.filter(kept), variants=variants)

    @cached_property
    def variant_index(self) -> VariantIndex:
        assert self.variants
        item, count = self.variants.item, len(self.variants.item)
        order, options = np.argsort(-self.variants.sales, kind="stable"), variant_options(self.table)
        codes = options["option"].to_numpy()
        return VariantIndex(
            of_item=ItemLists.from_pairs(item[order], order, len(self.items)),
            options=ItemLists.from_pairs(options["row"].to_numpy(), codes, count),
            option_count=int(codes.max(initial=-1)) + 1,
            # These are copied because a stored array is read-only, and Numba would compile the kernel again for that
            # type.
            chosen=ItemLists(*map(np.array, self.variants.chosen)),
        )

    @cached_property
    def item_family(self) -> Ints32 | None:
        """
        (items,) A number for each family that has several items, or -1. None if there is no such family.

        A fit makes one item of a family. In a model from before that, each variant is an item of its own.
        """
        family = self.items["family"]
        codes = family.rank("dense").cast(pl.Int32).zip_with(family.is_duplicated(), pl.Series([-1], dtype=pl.Int32))
        return codes.fill_null(-1).to_numpy() if (codes >= 0).any() else None

    def with_families(self, lists: ItemLists) -> ItemLists:
        """Add the other variants of each item, where those are items of their own."""
        if self.item_family is None:
            return lists
        members = self._family_members.of_users(self.item_family[lists.items])
        return lists.joined(ItemLists(members.offsets[lists.offsets], members.items))

    @cached_property
    def created(self) -> pl.Series | None:
        """(items,) When each old_variants first listed, where the table says."""
        return created_times(self.items)

    @cached_property
    def _family_members(self) -> ItemLists:
        assert self.item_family is not None
        (items,) = (self.item_family >= 0).nonzero()
        return ItemLists.from_pairs(self.item_family[items], items, self.item_family.max() + 1)

    @cached_property
    def user_ids(self) -> pl.Series:
        return self.users["user_id"]

    @cached_property
    def item_ids(self) -> pl.Series:
        return self.items["item_id"]

    @cached_property
    def item_index(self) -> SortedIds:
        """An index of the ids in `items`, exactly as they are spelt."""
        return SortedIds(self.item_ids) if self.variants else self.table.index

    @cached_property
    def _user_index(self) -> SortedIds:
        return SortedIds(self.user_ids)

    @cached_property
    def _orders_name_products(self) -> bool:
        """Whether the log names products by their own ids rather than their variants'. If so, slates do too."""
        if not self.variants:
            return False
        table, sales = self.table, self.variants.sales
        return bool(2 * sales[table.is_product_row].sum() > sales[table.is_product_row[table.product_row]].sum())

    @cached_property
    def _typed_columns(self) -> dict[str, pl.Series]:
        return {}


def _cast_like(cells: pl.Series, typed: pl.Series) -> pl.Series:
    return cells.str.to_lowercase() == "true" if typed.dtype == pl.Boolean else cells.cast(typed.dtype)


def _rows_of(ids: pl.Series, table: pl.DataFrame) -> Ints32:
    """Return the row of each id. The table must have them all."""
    return table["item_id"].search_sorted(ids).cast(pl.Int32).to_numpy(writable=True)
