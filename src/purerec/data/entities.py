"""The users, or the items, of a dataset: those in the events and those in their table, with their attributes."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from purerec.data.items.hidden import with_non_products
from purerec.data.items.listings import ITEM_COLUMNS, Listing
from purerec.data.items.spellings import NO_ALIASES, find_aliases
from purerec.data.parse.cells import Parser
from purerec.data.parse.ids import parse_ids
from purerec.data.parse.labels import PARSERS, further_categories, main_category
from purerec.data.table import Table
from purerec.runtime.arrays import Flags

_LISTED = "\0listed"  # No column of a user's has this name.
ATTRIBUTES = {"item": ("category", "name", "family", "categories"), "user": ("group", "gender", "age")}
_COLUMNS = {"item": ITEM_COLUMNS, "user": pl.Schema({"user_id": pl.String, "group": pl.String})}


@dataclass(frozen=True)
class Origins:
    """
    Where each fact about a user or an item came from, so that a split can forget what came later.

    listed: whether the users or items table has the row.
    facts: the attributes that a split may have to forget, and for users all that a group is made of.
    since: for the attributes that events gave, when each was first given. Null where a table gave it.
    """

    listed: pl.Series
    facts: tuple[pl.Series, ...] = ()
    since: tuple[pl.Series, ...] = ()

    @classmethod
    def listing(cls, table: pl.DataFrame) -> "Origins":
        return cls(pl.repeat(True, len(table), eager=True))

    def filter(self, rows: Flags) -> "Origins":
        facts, since = (tuple(column.filter(rows) for column in columns) for columns in (self.facts, self.since))
        return Origins(self.listed.filter(rows), facts, since)


@dataclass(frozen=True)
class Entities:
    """`table` is `Dataset.users` or `Dataset.items`, and `numbers` each event's row in it. Items have `aliases`."""

    table: pl.DataFrame
    numbers: pl.Series
    origins: Origins
    aliases: pl.DataFrame


def gather_entities(role: str, events: Table, listing: Listing | None) -> Entities:
    table, numbers, aliases = _numbered(role, events, listing)
    listed = table.drop_in_place(_LISTED).fill_null(False).alias("listed")
    facts, since = {name: table[name] for name in ATTRIBUTES[role] if name in table.columns}, []
    for name, (key, parse) in _logged_attributes(role, events).items():
        fact = facts.get(name, pl.Series(name, dtype=pl.String).clear(len(table)))
        first = _first_given(events, key, parse, numbers, len(table))
        facts[name] = fact.fill_null(first["label"])
        if "time" in events:
            since.append(first.select(pl.when(fact.is_null()).then("time").alias(name)).to_series())
    if (family := facts.get("family")) is not None:
        # An id of the log that is a family's, as a product page's is, stands for that product.
        is_product = table["item_id"].is_in(family.implode()) & ~listed & family.is_null()
        listed |= is_product & table["item_id"].is_in(family.filter(listed).implode())
        facts["family"] = table["item_id"].zip_with(is_product, family).alias("family")
    origins = Origins(listed, tuple(facts.values()), tuple(since))
    completed = _with_attributes(
        pl.concat([_COLUMNS[role].to_frame(), table.drop(*facts, strict=False)], how="diagonal"), origins.facts
    )
    return Entities(with_non_products(completed) if role == "item" else completed, numbers, origins, aliases)


def upgrade_items(items: pl.DataFrame) -> pl.DataFrame:
    """The items of a version 1 model, with the later columns left empty. Its own of those names are renamed."""
    own: dict[str, str] = {
        name: f"{name} (own)" for name in ("family", "hidden", "categories") if name in items.columns
    }
    return pl.concat([ITEM_COLUMNS.to_frame(), items.rename(own)], how="diagonal")


def _logged_attributes(role: str, events: Table) -> dict[str, tuple[str, Parser]]:
    """The facts that the events give, each with its column and its parser."""
    facts = {
        name: (name, PARSERS[name]) for name in ATTRIBUTES[role] if name in events and not name.startswith("categor")
    }
    if role == "item":
        if "category" in events:
            facts["category"] = "category", main_category(events.headers["category"])
            facts["categories 0"] = "category", further_categories(events.headers["category"])
        for number, key in enumerate(events.keys("categories"), 1):
            facts[f"categories {number}"] = key, PARSERS["categories"]
    return facts


def _numbered(role: str, events: Table, listing: Listing | None) -> tuple[pl.DataFrame, pl.Series, pl.DataFrame]:
    """
    The listing with a row for every logged id too, sorted; each event's row; and the log's other spellings of items.
    Only distinct ids become text.
    """
    key, aliases = f"{role}_id", NO_ALIASES
    table = listing.frame if listing else pl.DataFrame(schema={key: pl.String})

    def number(distinct: pl.Series) -> pl.Series:
        nonlocal table, aliases
        ids = parse_ids(distinct).to_frame(key)
        if listing and len(ids):
            listing.require_match(ids[key], events.name)
            if role == "item":
                aliases = find_aliases(table, key, ids[key])
                ids = ids.select(pl.col(key).replace(aliases["alias"], aliases[key]))
            else:
                table = listing.under_ids(ids[key])
        table = table.with_columns(pl.lit(True).alias(_LISTED)).join(ids.unique(), on=key, how="full", coalesce=True)
        table = table.sort(key)
        rows = table.select(key, number=pl.int_range(pl.len(), dtype=pl.Int32))
        return ids.join(rows, on=key, how="left", maintain_order="left")["number"]

    numbers = events.convert(role, number)
    return table, numbers, aliases


def _first_given(events: Table, key: str, parse: Parser, numbers: pl.Series, count: int) -> pl.DataFrame:
    """For each user or item, the earliest `label` that events give, which no later row can change, and its `time`."""
    labels = events.convert(key, lambda values: _as_sorted_enum(parse(values))).alias("label")
    times = [events.cells["time"]] if "time" in events else []
    rows = pl.LazyFrame([numbers.alias("number"), labels, *times]).drop_nulls("label")
    if times:
        earliest = rows.group_by("number").agg(pl.col("time").min())
        rows = rows.join(earliest, on=["number", "time"], how="semi")
    first = rows.group_by("number").agg(pl.all().min()).with_columns(pl.col("label").cast(pl.String))
    everyone = pl.LazyFrame({"number": pl.int_range(count, dtype=pl.Int32, eager=True)})
    return everyone.join(first, on="number", how="left", maintain_order="left").collect()


def _as_sorted_enum(labels: pl.Series) -> pl.Series:
    return labels.cast(pl.Enum(labels.drop_nulls().unique().sort()))


def _with_attributes(table: pl.DataFrame, facts: tuple[pl.Series, ...]) -> pl.DataFrame:
    """Set the table's attributes. A user's group is the one given, or else their gender and age band."""
    named = {fact.name: fact for fact in facts}
    if "item_id" in table.columns:
        further = [pl.lit(named.pop(name)) for name in list(named) if name.startswith("categories")]
        joined = pl.concat_str(pl.lit(None, pl.String), *further, separator="|", ignore_nulls=True)
        return table.with_columns(*named.values(), categories=joined.replace("", None))
    if not facts:
        return table
    parts = [pl.lit(named[name]) for name in ("gender", "age") if name in named]
    made = [pl.concat_str(parts, separator=" ", ignore_nulls=True).replace("", None)] if parts else []
    given = [pl.lit(named["group"])] if "group" in named else []
    return table.with_columns(group=pl.coalesce(*given, *made))


def known_before(table: pl.DataFrame, origins: Origins, moment: datetime | None) -> tuple[pl.DataFrame, Origins]:
    if moment is None or not origins.since:
        return table, origins
    later = {since.name: (since >= moment).fill_null(False) for since in origins.since}

    def forget(column: pl.Series) -> pl.Series:
        return column.clear(len(column)).zip_with(later[column.name], column) if column.name in later else column

    facts = tuple(map(forget, origins.facts))
    return _with_attributes(table, facts), Origins(origins.listed, facts, tuple(map(forget, origins.since)))
