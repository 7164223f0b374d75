"""The shop's items as it lists them: which id means what, which rows are one product, and what is on sale."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data.items.hidden import with_inherited
from purerec.data.items.spellings import NO_ALIASES, folded_id, folded_ids
from purerec.data.sorted_ids import SortedIds
from purerec.runtime.arrays import Flags, Ints, Ints32


class Export(NamedTuple):
    """
    What is known of the file that the items came from.

    time: when it was written, in microseconds since 1970. Without one, every live change counts as later.
    is_catalogue: whether it lists all that is on sale, and not just some items' attributes.
    has_stock: whether it says what is in stock.
    """

    time: int | None = None
    is_catalogue: bool = False
    has_stock: bool = False


class FoundItems(NamedTuple):
    """What some ids name. A product that has no row of its own is found at the row of its first variant."""

    rows: Ints  # -1 for an unknown id
    whole: Flags  # the id is that of a product, and so stands for all its variants


@dataclass(frozen=True, eq=False)
class ItemTable:
    """
    rows: `Dataset.items`. Those of one `family` are one product's variants. If one of them has the family as its id,
        it is the product's own row, and no variant. An item with no family is a product, and its only variant.
    aliases: each `alias` by which the log knew an `item_id`.
    """

    rows: pl.DataFrame
    aliases: pl.DataFrame = field(default_factory=lambda: NO_ALIASES)
    export: Export = field(default_factory=Export)

    @cached_property
    def ids(self) -> pl.Series:
        return self.rows["item_id"]

    @cached_property
    def index(self) -> SortedIds:
        """Of the rows' ids, exactly as they are spelt."""
        return SortedIds(self.ids)

    def find(self, ids: pl.Series | list[str]) -> FoundItems:
        """Look up items and products under any spelling. An item's own id comes first, and a product's next."""
        rows = self.index.rows(ids)
        whole = self.is_product_row[rows] if self.has_families else np.zeros(len(rows), np.bool_)
        if len(missed := (rows < 0).nonzero()[0]):
            names = ids if isinstance(ids, list) else ids.to_list()
            texts = [names[at] or "" for at in missed.tolist()]
            exact, folded = self._other_spellings
            rows[missed], whole[missed] = exact.find(texts)
            if len(left := (rows[missed] < 0).nonzero()[0]):
                texts = [texts[at] and folded_id(texts[at]) for at in left.tolist()]
                rows[missed[left]], whole[missed[left]] = folded.find(texts)
        return FoundItems(rows, whole)

    def own_ids(self, ids: pl.Series) -> pl.Series:
        """Each id in this table's spelling. An unknown id stays as it is."""
        others = ids.drop_nulls().unique()
        others = others.filter(self.index.rows(others) < 0)
        rows, whole = self.find(others)
        known = rows >= 0
        spelt = self.rows["family"].gather(rows[known]).zip_with(pl.Series(whole[known]), self.ids.gather(rows[known]))
        return ids.replace(others.filter(known), spelt) if known.any() else ids

    def product_ids(self, ids: pl.Series) -> pl.Series:
        """Each id's family, or else the id in this table's spelling. An unknown id stays as it is."""
        distinct = ids.drop_nulls().unique()
        rows = self.find(distinct).rows
        products = self.rows["family"].fill_null(self.ids).gather(rows[rows >= 0])
        return ids.replace(distinct.filter(rows >= 0), products) if len(products) else ids

    def named(self, found: FoundItems) -> Flags:
        """(rows,) The rows that were found, and all the variants of the products that were."""
        flags, (rows, whole) = np.zeros(len(self.rows), np.bool_), found
        flags[rows[rows >= 0]] = True
        if whole.any():
            products = np.zeros(len(self.rows), np.bool_)
            products[self.product[rows[whole]]] = True
            flags |= products[self.product]
        return flags

    @cached_property
    def product(self) -> Ints32:
        """(rows,) The same number for the rows of one product, which is that of its first row."""
        row = pl.int_range(pl.len(), dtype=pl.Int32)
        if not self.has_families:
            return np.arange(len(self.rows), dtype=np.int32)
        first = pl.when(pl.col("family").is_not_null()).then(pl.col("row").first().over("family")).otherwise("row")
        return self.rows.select("family", row=row).select(first).to_series().to_numpy()

    @cached_property
    def has_families(self) -> bool:
        family = self.rows.get_column("family", default=pl.Series())
        return family.null_count() < len(family)

    @cached_property
    def has_siblings(self) -> Flags:
        """(rows,) Whether the row's product has further rows."""
        return np.bincount(self.product)[self.product] > 1

    @cached_property
    def is_product_row(self) -> Flags:
        """(rows,) Whether the row describes a product that has variants, and is none of them."""
        if not self.has_families:
            return np.zeros(len(self.rows), np.bool_)
        return self.ids.eq_missing(self.rows["family"]).to_numpy() & self.has_siblings

    @cached_property
    def product_row(self) -> Ints:
        """(rows,) The row of each row's product, or the row itself if the product has none."""
        own = np.full(len(self.rows), -1)
        own[self.product[self.is_product_row]] = self.is_product_row.nonzero()[0]
        return np.where(own[self.product] < 0, np.arange(len(own)), own[self.product])

    @cached_property
    def hidden(self) -> pl.Series:
        """Why each row is off sale, or null. What hides a product hides its variants."""
        own = self.rows["hidden"]
        return with_inherited(own, own.gather(self.product_row)) if self.is_product_row.any() else own

    def any_variant(self, flags: Flags) -> Flags:
        """(rows,) Whether any variant of the row's product is flagged."""
        products = np.zeros(len(self.rows), np.bool_)
        products[self.product[flags & ~self.is_product_row]] = True
        return products[self.product]

    @cached_property
    def _other_spellings(self) -> tuple["_Spellings", "_Spellings"]:
        """Index the exact and the case-folded spellings. A folded id that fits two products names neither."""
        rows = pl.DataFrame(
            {"text": self.ids, "row": np.arange(len(self.rows)), "whole": self.is_product_row, "product": self.product}
        )
        families = rows.clear()
        if self.has_families:
            families = rows.with_columns(text=self.rows["family"], whole=pl.Series(self.has_siblings))
            families = families.drop_nulls("text").unique("text", keep="first", maintain_order=True)
        own = pl.concat([rows, families]).unique("text", keep="first", maintain_order=True)
        aliases = self.aliases.join(own, left_on="item_id", right_on="text").rename({"alias": "text"})
        aliases = aliases.select(rows.columns)
        folded = pl.concat([own, aliases])
        folded = folded.with_columns(text=folded_ids(folded["text"]))
        clashes = folded.filter(pl.col("text").is_duplicated())
        # Two variants whose ids differ only in case are as ambiguous as two such products.
        unclear = (pl.col("product").n_unique() > 1) | (pl.col("row").filter(~pl.col("whole")).n_unique() > 1)
        folded = folded.join(clashes.filter(unclear.over("text")), on="text", how="anti", maintain_order="left")
        return _Spellings(pl.concat([aliases, families])), _Spellings(folded)


class _Spellings:
    """Finds the `row` and `whole` that go with a `text`. Of equal texts the first counts."""

    def __init__(self, table: pl.DataFrame) -> None:
        table = table.unique("text", keep="first", maintain_order=True).sort("text")
        self._index = SortedIds(table["text"])
        # The last entry is what an unknown text, at place -1, gets.
        self._rows, self._whole = np.append(table["row"].to_numpy(), -1), np.append(table["whole"].to_numpy(), False)

    def find(self, texts: list[str]) -> FoundItems:
        places = self._index.rows(texts)
        return FoundItems(self._rows[places], self._whole[places])
