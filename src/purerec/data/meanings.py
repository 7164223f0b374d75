"""Statuses and event types in words or codes that are not known, and the meanings that the user gives them."""

from collections.abc import Sequence
from typing import NoReturn

import polars as pl

from purerec.data.exports import plain_words
from purerec.data.parse.cells import Parser, to_text
from purerec.data.parse.roles import column_option
from purerec.data.table import Table
from purerec.runtime.errors import InputError

# Leaving out this share of the sales or the items does no harm, so unknown statuses on so few need no question.
MAX_UNKNOWN_SHARE = 0.01
_MAX_VALUES_LISTED = 8


def with_meanings(table: Table, role: str, is_known: Parser) -> Table:
    """Apply `--column ROLE:VALUE=MEANING` to a role's columns. The value * stands for all other unknown ones."""
    if not (meanings := table.meanings.get(role)):
        return table

    def translated(values: pl.Series) -> pl.Series:
        text = to_text(values)
        others = text.set(~is_known(text), meanings["*"]) if "*" in meanings else text
        return text.str.to_lowercase().str.strip_suffix(".0").replace_strict(meanings, default=others)

    return table.with_columns(*(table.convert(key, translated) for key in table.keys(role)))


def is_uniform(cells: pl.Series) -> bool:
    """Whether all rows have the same value, however it is spelt."""
    return plain_words(cells.unique()).n_unique() == 1


def listed_values(cells: pl.Series) -> str:
    """The commonest of some cells, for a message."""
    values = _commonest(cells)
    return ", ".join(repr(value[:40]) for value in values[:_MAX_VALUES_LISTED]) + (
        ", …" * (len(values) > _MAX_VALUES_LISTED)
    )


def refuse_unknown(table: Table, key: str, unknown: pl.Series, meanings: Sequence[str]) -> NoReturn:
    """`unknown` flags the rows, and `meanings` are the words that the user may choose from."""
    role, cells = table.prefix + key.partition(" ")[0], table.cells[key].filter(unknown)
    example = column_option(f"{role}:{_commonest(cells)[0][:40]}", meanings[0])
    # Turning the role off would drop its other columns too.
    is_only = len(table.keys(key.partition(" ")[0])) == 1
    otherwise = f" Or leave the column out with {column_option(role, '')} (nothing after the sign)." * is_only
    raise InputError(
        f"{table.name}: column {table.headers[key]!r} holds values that are not known, on {len(cells):,} of "
        f"{len(table):,} rows: {listed_values(cells)}. Say for each whether it means {', '.join(meanings[:-1])} or "
        f"{meanings[-1]}, as in {example}. A * in place of the value stands for all the others.{otherwise}"
    )


def _commonest(cells: pl.Series) -> list[str]:
    counts = cells.drop_nulls().alias("value").value_counts(name="rows")
    return (
        counts.with_columns(value=to_text(counts["value"]))
        .sort(-pl.col("rows").cast(pl.Int64), "value")["value"]
        .to_list()
    )
