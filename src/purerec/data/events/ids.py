"""Whose a row is and what it is of, where its id is a placeholder or is missing."""

from typing import cast

import polars as pl

from purerec.data.exports import says
from purerec.data.parse.cells import is_text, to_text
from purerec.data.parse.ids import EMAIL
from purerec.data.table import Table

_NUMBER = r"^\d+(\.\d+)?$"
_GENERATED = rf"{_NUMBER}|{EMAIL}|^[\da-fA-F-]{{16,}}$"
_SUSPECT = r"^[-0.]+$|^-1(\.0)?$|^[^\d@]{1,24}$|(?i)^(guest|no.?e?mail|none)@"
_MIN_OTHERS = 3


def holds_ids(header: str, cells: pl.Series) -> bool:
    """A column that says NULL on every row is an empty one."""
    if cells.dtype.is_nested() or cells.head(50).drop_nulls().n_unique() > 1:
        return True
    distinct = cells.unique().drop_nulls()
    return len(distinct) > 1 or not says(distinct, "placeholders.missing").all()


def with_users(table: Table) -> Table:
    """
    Leave the user blank on guests' rows. A row with no user id but an e-mail address or a visitor's id belongs to the
    one user who has that elsewhere, or else to a user of its own.
    """
    table = _without_placeholders(table, "user")
    for role in ("email", "visitor"):
        if role not in table:
            continue
        if table.headers[role] == table.headers["user"] or not table.blank("user").any():
            table = table.without(role)
            continue
        table = _without_placeholders(table, role)
        if role == "visitor":  # What several customers have is a till or a shared computer, and no one's id.
            shared = table.cells.select("user", role).drop_nulls().unique().filter(pl.col(role).is_duplicated())[role]
            table = table.with_columns(pl.when(~pl.col(role).is_in(shared.implode())).then(pl.col(role)))
        table = _with_ids_from(table, "user", table.ids(role), f"rows whose user is known by {table.headers[role]}")
    return table


def with_items(table: Table) -> Table:
    """A line with a name and no id is of the one item that has this name elsewhere, or else goes by its name."""
    table = _without_placeholders(table, "item")
    if "name" in table and table.headers["name"].lower() == "name" and not _names_items(table):
        table = table.without("name")
    if "name" in table and table.blank("item").any():
        names = table.texts("name")
        if table.headers["name"].lower() in ("title", "description"):  # A page has a title too, and a remark a text.
            sold = [pl.col(role).is_not_null() for role in ("quantity", "price", "line_price") if role in table]
            names = table.cells.select(pl.when(pl.any_horizontal(False, *sold)).then(names)).to_series()
        table = _with_ids_from(table, "item", names, "rows whose item is known by its name")
    return table.skip(table.blank("item"), "no item")


def _names_items(table: Table) -> bool:
    """A bare "name" may be the customer's, and then an item has many, or each user one."""
    named = table.cells.select({"user", "item", "name"} & {*table.cells.columns}).drop_nulls()
    of_users = "user" in table and named.n_unique(["user", "name"]) == named["user"].n_unique()
    return named.n_unique(["item", "name"]) <= 1.2 * named["item"].n_unique() and not of_users


def _with_ids_from(table: Table, role: str, spare: pl.Series, note: str) -> Table:
    missing = table.blank(role) & spare.is_not_null()
    if not missing.any():
        return table
    ids = table.ids(role)
    pairs = pl.DataFrame({"spare": spare, "id": ids}).drop_nulls().unique().unique("spare", keep="none")
    own = spare.filter(missing)
    if role == "user":  # Visitor 17 is not customer 17.
        clashes = own.is_in(ids.unique().implode()) & own.str.contains(r"^\d+$")
        own = ("visitor " + own).zip_with(clashes, own)
    found = spare.filter(missing).replace_strict(pairs["spare"], pairs["id"], default=None).fill_null(own)
    return table.with_columns(ids.scatter(missing.arg_true(), found)).note(note, int(missing.sum()))


def _without_placeholders(table: Table, role: str) -> Table:
    cells = table.cells[role]
    if not is_text(cells) and not (cells.dtype.is_numeric() and (cells <= 0).any()):
        return table
    distinct = cells.unique().drop_nulls()
    ids = to_text(distinct)
    suspects = ids.filter(ids.str.contains(_SUSPECT))
    if not len(suspects):
        return table
    of_guests = says(suspects, "placeholders.guests") & (role != "item")
    of_nothing = says(suspects, "placeholders.missing") | suspects.str.contains(r"^[-0.]+$|^-1(\.0)?$")
    found, doubtful = suspects.filter(of_guests).to_list(), suspects.filter(of_nothing).to_list()
    others = ids.filter(~ids.is_in(found + doubtful))
    if role in ("email", "visitor") or (len(others) < _MIN_OTHERS and role == "user" and _has_spare(table)):
        found += doubtful
    elif doubtful and len(others) >= _MIN_OTHERS:
        counts = cells.drop_nulls().alias("id").value_counts(name="n")
        counts = counts.with_columns(id=to_text(counts["id"]))
        usual = counts.filter(pl.col("id").is_in(others.implode()))["n"]
        for name, count in counts.filter(pl.col("id").is_in(doubtful)).rows():
            if _looks_apart(name, others) or _is_crowd(name, count, usual, role) or _is_shared(name, table, role):
                found.append(name)
    if not found:
        return table
    marked = cells.is_in(distinct.filter(ids.is_in(found)).implode())
    note = f"rows whose {table.headers[role]} is {' or '.join(map(repr, sorted(found)[:5]))}, which is no id"
    return table.with_columns(pl.when(~marked).then(pl.col(role))).note(note, int(marked.sum()))


def _has_spare(table: Table) -> bool:
    return any(table.headers.get(role, table.headers["user"]) != table.headers["user"] for role in ("email", "visitor"))


def _is_shared(name: str, table: Table, role: str) -> bool:
    """Whether several e-mail addresses have this user id."""
    if role != "user" or "email" not in table:
        return False
    return to_text(table.cells["email"].filter(to_text(table.cells[role]) == name)).str.to_lowercase().n_unique() > 1


def _looks_apart(name: str, others: pl.Series) -> bool:
    """Whether an id is of another make than the rest: a word among numbers, or a 0 far below them."""
    numbers = others.filter(others.str.contains(_NUMBER)).cast(pl.Float64)
    if name.strip("0.") or len(numbers) <= len(others) / 2:
        return not any(map(str.isalpha, name)) or others.str.contains(_GENERATED).all()
    lowest, highest = cast(tuple[float, float], (numbers.min(), numbers.max()))
    return lowest > 20 * (1 + (highest - lowest) / len(numbers))


def _is_crowd(name: str, count: int, usual: pl.Series, role: str) -> bool:
    """Ids that count from 0 may have their busiest first, so a 0 must stand out further. An item's always may."""
    median, high, highest = (usual.quantile(share) or 0 for share in (0.5, 0.99, 1.0))
    if name.strip("0."):
        return count > 3 * median and count > high
    return role != "item" and count > 3 * median and count > 1.5 * highest
