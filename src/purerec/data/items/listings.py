"""Reading the items table and the users table."""

from dataclasses import dataclass

import polars as pl

from purerec.data.currencies import in_one_currency
from purerec.data.exports import ITEM_NAMES, LAYOUTS, MISSING, NEVER_IDS, USER_NAMES, says
from purerec.data.items.families import names_families, with_families
from purerec.data.items.hidden import AVAILABILITY_ROLES, Hidden, listed_reasons, with_inherited
from purerec.data.items.scopes import with_stock_as_tracked, without_store_views
from purerec.data.items.spellings import find_aliases
from purerec.data.items.statuses import with_known_statuses
from purerec.data.parse.cells import to_text
from purerec.data.parse.labels import PARSERS, further_categories, main_category, with_usual_spelling, without_entities
from purerec.data.parse.roles import Roles
from purerec.data.table import Table
from purerec.runtime.errors import InputError

ITEM_COLUMNS = pl.Schema(
    dict.fromkeys(("item_id", "category", "name"), pl.String())
    | dict.fromkeys(("price", "cost"), pl.Float64())
    | dict.fromkeys(("family", "hidden", "categories"), pl.String())
)
_ATTRIBUTES = ("category", "name", "price", "cost", "group", "age", "gender")


def names_categories(header: str, cells: pl.Series) -> bool:
    """
    Whether a column holds categories, and not storage types such as Magento's "simple" or WooCommerce's "variation".
    """
    kinds = to_text(cells.drop_nulls().unique().head(100)).str.split(",").explode(empty_as_null=True).drop_nulls()
    return "type" not in header.lower() or not says(kinds, "items.kinds").all()


LISTING_ROLES = {
    "item": Roles(
        {**ITEM_NAMES, "item": [*ITEM_NAMES["item"], "name item_name product_name title"]},
        ("item",),
        prefix="items.",
        layouts=LAYOUTS["items"],
        several=("categories", "option", *AVAILABILITY_ROLES),
        sharing=("name", "key"),
        unasked=("category", "name", "family", "variant", "key", "currency"),
        checks={"family": names_families, "category": names_categories, "categories": names_categories},
        never_ids=NEVER_IDS,
        missing=MISSING,
    ),
    "user": Roles(USER_NAMES, ("user",), prefix="users.", never_ids=NEVER_IDS, missing=MISSING),
}


@dataclass(frozen=True)
class Listing:
    """`frame` has one row for each id: `user_id` or `item_id`, the attributes found, and an item's other columns."""

    role: str
    table: Table
    frame: pl.DataFrame

    def require_match(self, logged: pl.Series, events_name: str) -> None:
        listed = self.frame[f"{self.role}_id"]
        if pl.concat([listed, self.frame.get_column("family", default=listed.clear())]).is_in(logged.implode()).any():
            return
        ours, theirs = (", ".join(repr(one[:40]) for one in ids.sort().head(3)) for ids in (listed, logged))
        raise InputError(
            f"{self.table.name} matches no {self.role} of {events_name}. Its column {self.table.headers[self.role]!r} "
            f"has ids like {ours}, and the events have ids like {theirs}. Write the ids alike in both, leading zeros "
            f"included, or name the right column with --column {self.role}s.{self.role}=NAME."
        )

    def under_ids(self, logged: pl.Series) -> pl.DataFrame:
        """The rows under the log's spellings of their ids, which is how users are known."""
        key = f"{self.role}_id"
        aliases, ours = find_aliases(self.frame, key, logged), self.frame[key]
        replaced = ours.is_in(aliases[key].implode()) & ~ours.is_in(logged.implode())
        respelt = aliases.join(self.frame, on=key).drop(key).rename({"alias": key})
        return pl.concat([self.frame.filter(~replaced), respelt.select(self.frame.columns)])


def listing_of(role: str, table: Table, events: Table) -> Listing:
    """The "item" or "user" table, with one row for each id."""
    if role == "item":
        table = with_stock_as_tracked(with_known_statuses(without_store_views(in_one_currency(table))))
        table = _with_logged_names(_with_named_items(with_families(table)), events)
        table = _with_hidden(table)
    table = table.skip(table.blank(role), f"no {role}")
    if not len(table):
        raise InputError(f"{table.name} lists no {role}s. Export it again, or leave it out.")
    columns = [table.ids(role).alias(f"{role}_id"), *(_attribute(table, name) for name in _ATTRIBUTES if name in table)]
    if role == "item":
        columns += [table.cells[name] for name in ("family", "hidden") if name in table]
        columns += [_further_categories(table), *_columns_for_rules(table)]
    return _with_repeats_merged(Listing(role, table, pl.DataFrame(columns)))


def _with_named_items(table: Table) -> Table:
    """Give a variant without an id the name that order lines use for it, such as "Mug - Blue / Large"."""
    if "name" not in table or "option" not in table:
        return table
    options = (pl.lit(table.texts(key).replace("Default Title", None)) for key in table.keys("option"))
    suffix = pl.concat_str(options, separator=" / ", ignore_nulls=True).replace("", None)
    named = pl.lit(table.texts("name")) + (" - " + suffix).fill_null("")
    named = pl.when(pl.col("option").is_not_null()).then(named)  # The other rows hold pictures.
    if table.headers["item"] != table.headers["name"]:
        named = pl.lit(table.ids("item")).fill_null(named)
    return table.with_columns(item=named)


def _with_logged_names(table: Table, events: Table) -> Table:
    """Give any other row without an id its name as the id, if the log also has that name with no id."""
    if "name" not in table or "name" not in events or not table.blank("item").any():
        return table
    logged = to_text(events.cells["name"].filter(events.blank("item")).unique())
    names = table.texts("name")
    return table.with_columns(
        item=table.ids("item").fill_null(names.set(~names.is_in(logged.implode()).fill_null(False), None))
    )


def _with_hidden(table: Table) -> Table:
    """A product's row that has no id is dropped, so its variants take over whatever hides it."""
    reasons = listed_reasons(table)
    if "parent" in table:
        reasons = with_inherited(reasons, reasons.set(~table.blank("item"), None).gather(table.cells["parent"]))
    return table.with_columns(reasons)


def _attribute(table: Table, role: str) -> pl.Series:
    if role in ("price", "cost"):
        amounts = table.amounts(role)
        table.require(role, amounts < 0, "holds negative amounts", "Correct them, or leave the cells empty.")
        return amounts.replace(0.0, None) if role == "cost" else amounts  # A cost that was never entered is 0.
    labels = table.convert(role, main_category(table.headers[role]) if role == "category" else PARSERS[role])
    return with_usual_spelling(labels) if role in ("category", "group") else labels


def _further_categories(table: Table) -> pl.Series:
    columns = [table.convert(key, PARSERS["categories"]) for key in table.keys("categories")]
    if "category" in table:
        columns.insert(0, table.convert("category", further_categories(table.headers["category"])))
    joined = pl.concat_str(pl.lit(None, pl.String), *map(pl.lit, columns), separator="|", ignore_nulls=True)
    return table.cells.with_columns(categories=joined.replace("", None))["categories"]


def _columns_for_rules(table: Table) -> list[pl.Series]:
    """The columns that rules may name: all but those of the id, the main category, the name, the price and the cost."""
    taken = {table.headers[role] for role in ("item", *_ATTRIBUTES) if role in table}
    columns = {}
    for key, header in table.headers.items():
        if key in table.unused or (header not in taken and (key, header) != ("family", "family")):
            clashes = (
                header in columns
                or header in ITEM_COLUMNS
                or header in (*_ATTRIBUTES, "user_id", "*")
                or header[0] == "^"
            )
            name = f"{header} (column {table.places[key]})" if clashes else header
            columns[name] = without_entities(to_text(table.cells[key])).alias(name)
            taken.add(header)
    return list(columns.values())


def _with_repeats_merged(listing: Listing) -> Listing:
    """Merge the rows of one id, such as one per category, variant or warehouse. Refuse rows that contradict.

    The item is hidden only if all its rows are.
    """
    role, table, frame = listing.role, listing.table, listing.frame
    key = f"{role}_id"
    if frame[key].n_unique() == len(frame):
        return listing
    # Shopify lets variants share a SKU, and products a title. The log cannot tell them apart, so they are one item.
    variants = table.lines if "option" in table else table.cells.get_column("variant", default=None)
    rows = frame if variants is None else frame.with_columns(variants.alias("\0"))
    own = [] if "stock" in table or "in_stock" in table else [name for name in table.unused if name in frame.columns]
    for name in (*(name for name in _ATTRIBUTES[2:] if name in table), *own):
        differs = rows.select(pl.col(name).drop_nulls().n_unique().over(key, *{"\0"} & {*rows.columns}) > 1).to_series()
        problem = f"repeats ids with different values of {table.headers[name]!r}"
        table.require(role, differs, problem, f"Keep one row for each {role}.")
    merged = {name: pl.nth(index).drop_nulls().first() for index, name in enumerate(frame.columns) if name != key}
    if role == "item":
        filled = [
            pl.col(name).is_not_null()
            for availability_role in AVAILABILITY_ROLES
            for name in table.keys(availability_role)
        ]
        states_availability = table.cells.with_columns(any=pl.any_horizontal(False, *filled))["any"]
        # A row with no availability, such as one for a further category, does not override a row that has it.
        is_on_sale = frame[key].is_in(frame[key].filter(states_availability & frame["hidden"].is_null()).implode())
        is_old_copy = is_on_sale & frame["hidden"].eq_missing(Hidden.ARCHIVED.value)
        frame = frame.with_columns(frame["hidden"].set(is_on_sale, None)).filter(~is_old_copy)
        merged |= {"price": pl.col("price").min()} if "price" in merged else {}
        all_categories = pl.concat_list("categories", *{"category"} & {*frame.columns}).explode(empty_as_null=True)
        merged["categories"] = all_categories.drop_nulls().unique().sort().str.join("|").replace("", None)
    merged_frame = frame.sort(pl.all(), nulls_last=True).group_by(key).agg(**merged)
    return Listing(role, table.skip(~listing.frame[key].is_first_distinct(), f"a repeated {role}"), merged_frame)
