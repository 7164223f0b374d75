"""Guessing the roles of columns from their headers and values, since no list of known headers is complete."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NoReturn

import polars as pl

from purerec.data.exports import MISSING, NEVER_IDS, compiled, pattern, plain_words
from purerec.data.parse.cells import CellError, by_distinct, to_text, trimmed
from purerec.data.parse.numbers import CURRENCY, NOT_A_NUMBER, parse_numbers
from purerec.data.parse.roles import column_option
from purerec.data.table import Table, header_of
from purerec.runtime.errors import InputError

MAX_WORDS = 40  # A column with more distinct values holds names or ids, and not statuses or types.
PRICE_ROLES = ("price", "line_price", "line_gross", "base_price", "base_line_price", "packed")
_MAX_CHARACTERS = 60
_SAMPLE_ROWS = 50_000
_MIN_EVIDENCE = 5  # the expected number of values that would have differed by chance
_MIN_NUMERIC_SHARE = 0.75
_MAX_RATING = 10
_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?.*|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}\b.*")


@dataclass(frozen=True)
class Header:
    """A header as plain words, such as "unit_price" for "UnitPrice (€)"."""

    words: str

    @classmethod
    def of_each(cls, headers: Sequence[str]) -> list["Header"]:
        return [cls(words) for words in _words(pl.Series(headers, dtype=pl.String))]

    def has(self, *lists: str) -> bool:
        """Whether some of its words are in these lists of hints.toml or words.toml."""
        return bool(compiled(f"(?:^|_){pattern(*lists)}(?:_|$)").search(self.words))

    def only_has(self, *lists: str) -> bool:
        """Whether it has such a word, and otherwise only fillers such as "is" and "product"."""
        word = pattern(*lists, "hints.fillers")
        return self.has(*lists) and bool(compiled(f"(?:{word}_)+").fullmatch(self.words + "_"))


@dataclass(frozen=True)
class Column:
    """One column of a table, under its key in `Table.cells`."""

    table: Table
    key: str
    header: Header

    @property
    def name(self) -> str:
        return self.table.headers[self.key]

    @cached_property
    def cells(self) -> pl.Series:
        """With words such as "n/a" as blanks, as in any column that has a role."""
        cells = self.table.cells[self.key]
        return trimmed(cells, (*NEVER_IDS, *MISSING)) if cells.dtype == pl.String else cells

    @cached_property
    def distinct(self) -> pl.Series:
        return to_text(self.cells.unique().drop_nulls())

    @cached_property
    def counts(self) -> dict[str, int]:
        """The rows of each value, as plain words. It is empty for a column of too many different ones."""
        if self.cells.head(_SAMPLE_ROWS).n_unique() > MAX_WORDS or len(self.distinct) > MAX_WORDS:
            return {}
        counted = self.cells.drop_nulls().alias("value").value_counts(name="rows")
        counts: dict[str, int] = {}
        for words, rows in zip(_words(counted["value"]), counted["rows"], strict=True):
            counts[words] = counts.get(words, 0) + rows
        return counts

    def share(self, *lists: str, beside: Sequence[str] = ()) -> float:
        """The share of filled cells that hold a word of `lists`, and otherwise only such words or those of `beside`."""
        wanted, whole = compiled(f"(?:^|_){pattern(*lists)}(?:_|$)"), compiled(f"(?:{pattern(*lists, *beside)}_)+")
        fitting = (rows for words, rows in self.counts.items() if wanted.search(words) and whole.fullmatch(words + "_"))
        return sum(fitting) / max(sum(self.counts.values()), 1)

    @cached_property
    def is_flag(self) -> bool:
        return self.share("answers.yes", "answers.no", beside=["answers.no"]) == 1

    @cached_property
    def numbers(self) -> pl.Series | None:
        """The first rows as numbers, or None if they are something else. A few stray cells are null."""
        head = self.cells.head(_SAMPLE_ROWS)
        if head.dtype == pl.Boolean or head.dtype.is_temporal() or head.null_count() == len(head):
            return None
        if head.dtype.is_numeric():
            return head.cast(pl.Float64)
        numbers = by_distinct(head, partial(_rough_numbers, separator=self.table.separator))
        return numbers if numbers.count() >= _MIN_NUMERIC_SHARE * head.count() else None

    def beside(self, role: str) -> pl.DataFrame:
        """The first rows that have a `value` here and a `key` in a role's column."""
        head = self.table.cells.head(_SAMPLE_ROWS)
        return pl.DataFrame({"key": head[role], "value": head[self.key]}).drop_nulls()

    def belongs_to(self, role: str) -> bool:
        """Whether each user, item or order keeps one value, over so many rows that this is no accident."""
        if role not in self.table or self.table.cells[role].dtype.is_nested():
            return False
        rows = self.beside(role)
        if rows.is_empty() or rows.n_unique() > rows["key"].n_unique():
            return False
        repeats = len(rows)
        order = next((name for name in ("order", "time", "date") if name in self.table), None)
        if role != "order" and order:  # The lines of one order agree in any case.
            repeats = self.table.cells.head(_SAMPLE_ROWS).drop_nulls([role, self.key]).n_unique([role, order])
        elif role == "user":
            return False
        chance_to_differ = 1 - float(((rows["value"].unique_counts() / len(rows)) ** 2).sum())
        return (repeats - rows["key"].n_unique()) * chance_to_differ >= _MIN_EVIDENCE

    def option(self, role: str) -> str:
        return column_option(self.table.prefix + role, re.sub(r"^column (\d+)$", r"\1", self.name))

    def refuse(self, effect: str, *roles: str) -> NoReturn:
        examples = ", ".join(repr(value[:30]) for value in self.distinct.sort().head(4))
        raise InputError(
            f"{self.table.name}: column {self.name!r} ({examples}) is not used, but could change {effect}. Say what it "
            f"is with {' or '.join(map(self.option, roles))}, or leave it out with "
            f"{column_option(self.table.prefix + roles[0], '')} (nothing after the sign)."
        )


def _rough_numbers(values: pl.Series, separator: str | None) -> pl.Series:
    """Parse numbers leniently, so that bad cells do not hide a column's role. They are refused once it has one."""
    text = to_text(values)
    text = text.set(~text.str.replace_all(CURRENCY, "").str.contains(r"^[\W\d]*\d[\W\d]*$|^[\d.]+[eE][-+]?\d+$"), None)
    while text.count():
        try:
            return parse_numbers(text, separator)
        except CellError as error:
            if error.problem != NOT_A_NUMBER[0]:  # Its marks or its currencies are in doubt.
                return text.str.replace_all(r"\D", "").cast(pl.Float64, strict=False)
            text = text.set(error.bad, None)
    return text.cast(pl.Float64)


def _words(texts: pl.Series) -> pl.Series:
    return plain_words(to_text(texts).str.head(_MAX_CHARACTERS).str.replace_all("([a-z])([A-Z])", "$1 $2"))


def columns_of(table: Table, keys: Sequence[str]) -> list[Column]:
    headers = Header.of_each([header_of(table.headers[key]) for key in keys])
    return [Column(table, key, header) for key, header in zip(keys, headers, strict=True)]


def unused_columns(table: Table) -> list[Column]:
    """Return the columns without a role that were loaded and hold plain values."""
    cells = table.cells
    keys = [key for key in table.unused if key in table and key not in table.declined]
    return (
        columns_of(table, [key for key in keys if cells[key].count() and not cells[key].dtype.is_nested()])
        if keys
        else []
    )


def apply_steps(table: Table, steps: Iterable[Callable[[Table, list[Column]], Table]]) -> Table:
    """Apply each step to the table and its unused columns, whose cached counts last until a step assigns a role."""
    columns = unused_columns(table)
    for step in steps:
        if (changed := step(table, columns)) is not table:
            table, columns = changed, unused_columns(changed)
    return table


def is_unassigned(table: Table, *roles: str) -> bool:
    """Whether none of these roles has a column with values, or has been settled by the user or a layout."""
    return not any(role in table.settled or has_values(table, role) for role in roles)


def has_values(table: Table, *roles: str) -> bool:
    return any(table.cells[key].null_count() < len(table) for role in roles for key in table.keys(role))


def with_column_as(table: Table, column: Column, role: str) -> Table:
    """Give an unused column a role: as a further column if the role has one with values, and else in its place."""
    if column.key not in table.unused:
        return table
    keys = table.keys(role)
    if keys and not has_values(table, role):
        table, keys = table.without(*keys), []
    key = f"{role} {len(keys) + 1}" if keys else role
    unused = {name: sample for name, sample in table.unused.items() if name != column.key}
    places = {**table.places, key: table.places[column.key]}
    return replace(table.with_columns(column.cells).renamed(column.key, key), unused=unused, places=places)


def only_one(columns: Sequence[Column], role: str) -> Column:
    """The first of equally likely columns, if they hold the same values. Otherwise the user is asked."""
    first = columns[0]
    if any(not to_text(column.cells).equals(to_text(first.cells)) for column in columns[1:]):
        names, options = zip(*((repr(column.name), column.option(role)) for column in columns), strict=True)
        raise InputError(
            f"{first.table.name}: which column is the {role}, {' or '.join(names)}? Say with {' or '.join(options)}."
        )
    return first


def holds_dates(sample: Sequence[str]) -> bool:
    return sum(bool(_DATE.fullmatch(value[:_MAX_CHARACTERS])) for value in sample) > len(sample) / 2


def may_be_sale_amount(header: Header) -> bool:
    """Whether nothing in a header speaks against a price or a line's total."""
    is_tax = header.has("hints.taxes") and not header.has("hints.price", "hints.tax_basis")
    others = ("hints.other_amounts", "hints.measures", "hints.discount", "hints.stock", "orders.refunded")
    return not is_tax and not header.has(*others) and (header.has("hints.price") or not header.has("hints.quantity"))


def likeliest_price(columns: Sequence[Column], *hints: str) -> Column | None:
    """The column of numbers whose header has the first of these hints, or else the one with a currency's sign."""
    numeric = [column for column in columns if may_be_sale_amount(column.header) and column.numbers is not None]
    numeric = [column for column in numeric if not column.is_flag]
    groups = [[column for column in numeric if column.header.has(hint)] for hint in hints]
    groups.append([column for column in numeric if column.distinct.head(100).str.contains(CURRENCY).all()])
    fitting = next(filter(None, groups), None)
    if fitting is None:
        return None

    def drawbacks(column: Column) -> list[bool]:
        return [column.header.has(f"hints.{hint}") for hint in ("total", "offer", "with_tax")]

    least = min(map(drawbacks, fitting))
    return only_one([column for column in fitting if drawbacks(column) == least], "price")


def refuse_unused_prices(table: Table) -> None:
    """Where no table has prices, stop at a column that has the look of them under an unknown header."""
    if not is_unassigned(table, *PRICE_ROLES):
        return
    is_log = "user" in table.headers or "order" in table.headers
    for column in unused_columns(table):
        if not may_be_sale_amount(column.header) or (numbers := column.numbers) is None:
            continue
        given = numbers.drop_nulls().abs()
        in_cents = ((given * 100).round(4) % 1 == 0).all() and (given % 1 != 0).mean() > 0.2  # type: ignore[operator]
        if in_cents and (given > _MAX_RATING).any() and (not is_log or _follows_item(column)):
            column.refuse("what a sale is worth", "price", *["line_price"] * is_log)


def price_spread(column: Column, per_unit: bool) -> float:
    """The share of the rows, beyond each item's first, that bring a new value. `per_unit` divides by the quantity."""
    assert column.numbers is not None
    values, table = column.numbers.abs(), column.table
    if per_unit and "quantity" in table and (quantities := columns_of(table, ["quantity"])[0].numbers) is not None:
        values = (values / quantities.abs()).round(2)
    rows = pl.DataFrame([to_text(table.cells["item"].head(len(values))), values.alias("value")]).drop_nulls()
    items = rows["item"].n_unique()
    return (rows.n_unique() - items) / (len(rows) - items) if len(rows) > items else 1.0


def _follows_item(column: Column) -> bool:
    return min(price_spread(column, per_unit) for per_unit in (False, True)) < 0.5
