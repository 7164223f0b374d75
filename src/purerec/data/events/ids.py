"""Resolve missing and placeholder ids."""

from typing import cast

import polars as pl

from purerec.data.events.refunds import order_refunds
from purerec.data.exports import says
from purerec.data.parse.cells import is_text, to_text
from purerec.data.parse.ids import EMAIL
from purerec.data.table import Table

VISITOR_PREFIX = "visitor "
_NUMBER = r"^\d+(\.\d+)?$"
_MACHINE_ID = rf"{_NUMBER}|{EMAIL}|^[\da-fA-F-]{{16,}}$"
_POSSIBLE_PLACEHOLDER = r"^[-0.]+$|^-1(\.0)?$|^[^\d@]{1,24}$|(?i)^(guest|no.?e?mail|none)@"
_MIN_REAL_IDS = 3
_CODE_AND_NAME = r"^\[([^\]]+)\] (.+)$"
_SAMPLE_ROWS = 200


def holds_ids(header: str, cells: pl.Series) -> bool:
    """Whether a column holds ids. One that says "NULL" on every row counts as empty."""
    if cells.dtype.is_nested() or cells.head(50).drop_nulls().n_unique() > 1:
        return True
    distinct = cells.unique().drop_nulls()
    return len(distinct) > 1 or not says(distinct, "placeholders.missing").all()


def with_users(table: Table) -> Table:
    """
    Fill missing user ids from e-mail addresses and visitor ids. Guests' rows stay blank.

    A row goes to the one user who has the same address or visitor id on other rows, or else to a new user.
    """
    table = without_placeholders(table, "user")
    for role in ("email", "visitor"):
        if role not in table:
            continue
        if table.headers[role] == table.headers["user"] or not table.blank("user").any():
            table = table.without(role)
            continue
        table = without_placeholders(table, role)
        if role == "visitor":  # An id that several customers share belongs to a till or a shared computer.
            shared = table.cells.select("user", role).drop_nulls().unique().filter(pl.col(role).is_duplicated())[role]
            table = table.with_columns(pl.when(~pl.col(role).is_in(shared.implode())).then(pl.col(role)))
        table = _with_fallback_ids(table, "user", table.ids(role), f"rows whose user is known by {table.headers[role]}")
    return table


def with_items(table: Table) -> Table:
    """Fill missing item ids from names: with the one id that the name has on other rows, or else with the name."""
    table = _with_codes_apart(without_placeholders(table, "item"))
    if "name" in table and table.headers["name"].lower() == "name" and not _holds_item_names(table):
        table = table.without("name")
    if "name" in table and table.blank("item").any():
        names = table.texts("name")
        if table.headers["name"].lower() in ("title", "description"):  # These may also be a page's or a note's.
            sold = [pl.col(role).is_not_null() for role in ("quantity", "price", "line_price") if role in table]
            names = table.cells.select(pl.when(pl.any_horizontal(False, *sold)).then(names)).to_series()
        table = _with_fallback_ids(table, "item", names, "rows whose item is known by its name")
    return table.skip(table.blank("item") & ~order_refunds(table), "no item")


def _with_codes_apart(table: Table) -> Table:
    """Odoo writes a product as "[CODE] Name"."""
    first = table.cells["item"].head(_SAMPLE_ROWS).drop_nulls()
    if not is_text(first) or to_text(first).str.contains(_CODE_AND_NAME).sum() * 2 <= len(first):
        return table
    names = table.convert("item", lambda ids: ids.str.replace(_CODE_AND_NAME, "$2"))
    table = table if "name" in table else table.with_role("name", names, "item")
    return table.with_columns(table.convert("item", lambda ids: ids.str.replace(_CODE_AND_NAME, "$1")))


def _holds_item_names(table: Table) -> bool:
    """Whether a column headed just "name" names the item. If it names the customer, each item has many names."""
    named = table.cells.select({"user", "item", "name"} & {*table.cells.columns}).drop_nulls()
    one_per_user = "user" in table and named.n_unique(["user", "name"]) == named["user"].n_unique()
    return named.n_unique(["item", "name"]) <= 1.2 * named["item"].n_unique() and not one_per_user


def _with_fallback_ids(table: Table, role: str, fallback: pl.Series, note: str) -> Table:
    """Fill a role's blanks with the one id that `fallback` maps to on other rows, or else with `fallback` itself."""
    missing = table.blank(role) & fallback.is_not_null()
    if not missing.any():
        return table
    ids = table.ids(role)
    pairs = pl.DataFrame({"spare": fallback, "id": ids}).drop_nulls().unique().unique("spare", keep="none")
    own = fallback.filter(missing)
    if role == "user":  # Visitor 17 is not customer 17.
        clashes = own.is_in(ids.unique().implode()) & own.str.contains(r"^\d+$")
        own = (VISITOR_PREFIX + own).zip_with(clashes, own)
    matched = fallback.filter(missing).replace_strict(pairs["spare"], pairs["id"], default=None).fill_null(own)
    return table.with_columns(ids.scatter(missing.arg_true(), matched)).note(note, int(missing.sum()))


def without_placeholders(table: Table, role: str) -> Table:
    """Blank the ids that stand for no one, such as "guest". A "0" or "NA" goes only if it differs from the real ids."""
    cells = table.cells[role]
    if not is_text(cells) and not (cells.dtype.is_numeric() and (cells <= 0).any()):
        return table
    distinct = cells.unique().drop_nulls()
    ids = to_text(distinct)
    candidates = ids.filter(ids.str.contains(_POSSIBLE_PLACEHOLDER))
    if not len(candidates):
        return table
    means_guest = says(candidates, "placeholders.guests") & (role != "item")
    means_missing = says(candidates, "placeholders.missing") | candidates.str.contains(r"^[-0.]+$|^-1(\.0)?$")
    matched, ambiguous = candidates.filter(means_guest).to_list(), candidates.filter(means_missing).to_list()
    real_ids = ids.filter(~ids.is_in(matched + ambiguous))
    if role in ("email", "visitor") or (len(real_ids) < _MIN_REAL_IDS and role == "user" and _has_fallback_id(table)):
        matched += ambiguous
    elif ambiguous and len(real_ids) >= _MIN_REAL_IDS:
        counts = cells.drop_nulls().alias("id").value_counts(name="n")
        counts = counts.with_columns(id=to_text(counts["id"]))
        usual = counts.filter(pl.col("id").is_in(real_ids.implode()))["n"]
        for name, count in counts.filter(pl.col("id").is_in(ambiguous)).rows():
            if (
                _has_other_format(name, real_ids)
                or _has_too_many_rows(name, count, usual, role)
                or _has_several_emails(name, table, role)
            ):
                matched.append(name)
    if not matched:
        return table
    marked = cells.is_in(distinct.filter(ids.is_in(matched)).implode())
    note = placeholder_note(table, role, matched)
    return table.with_columns(pl.when(~marked).then(pl.col(role))).note(note, int(marked.sum()))


def placeholder_note(table: Table, role: str, ids: list[str]) -> str:
    return f"rows whose {table.headers[role]} is {' or '.join(map(repr, sorted(ids)[:5]))}, which is no id"


def _has_fallback_id(table: Table) -> bool:
    return any(table.headers.get(role, table.headers["user"]) != table.headers["user"] for role in ("email", "visitor"))


def _has_several_emails(name: str, table: Table, role: str) -> bool:
    """Whether several e-mail addresses have this user id."""
    if role != "user" or "email" not in table:
        return False
    return to_text(table.cells["email"].filter(to_text(table.cells[role]) == name)).str.to_lowercase().n_unique() > 1


def _has_other_format(name: str, real_ids: pl.Series) -> bool:
    """Whether an id's format differs from the others', as with a word among numbers or a 0 far below them."""
    numbers = real_ids.filter(real_ids.str.contains(_NUMBER)).cast(pl.Float64)
    if name.strip("0.") or len(numbers) <= len(real_ids) / 2:
        return not any(map(str.isalpha, name)) or real_ids.str.contains(_MACHINE_ID).all()
    lowest, highest = cast(tuple[float, float], (numbers.min(), numbers.max()))
    return lowest > 20 * (1 + (highest - lowest) / len(numbers))


def _has_too_many_rows(name: str, count: int, usual: pl.Series, role: str) -> bool:
    """
    Whether an id has far more rows than real ones do. Ids may count from 0 with the busiest first, so a user 0 needs a
    wider margin, and an item 0 is always accepted.
    """
    median, high, highest = (usual.quantile(share) or 0 for share in (0.5, 0.99, 1.0))
    if name.strip("0."):
        return count > 3 * median and count > high
    return role != "item" and count > 3 * median and count > 1.5 * highest
