"""Reading statuses and stock levels, whether they are words, flags or numbers."""

from functools import partial

import polars as pl

from purerec.data.exports import REGION_HEADERS, mentions, plain_words, says
from purerec.data.meanings import MAX_UNKNOWN_SHARE, is_uniform, listed_values, refuse_unknown, with_meanings
from purerec.data.parse.cells import Parser, to_text
from purerec.data.parse.roles import header_key
from purerec.data.table import Table
from purerec.data.unused import columns_of

LIVE, ARCHIVED, SOLD_OUT = "active", "archived", "sold_out"
# Only the sign of a count matters, so its separators do not. It may have a unit.
_UNIT = r"(\s?\pL{1,8}\.?)?$"
_NONE_LEFT = rf"^(0+([.,]0*)?|-\d[\d.,]*){_UNIT}"
_COUNT = rf"^[+<>~≥]?\s?\d[\d.,' \xa0-]*\+?{_UNIT}"
_DATE = r"\d[/.-]\d+[/.-]\d|\b(1[5-9]|20)\d\d\b"


def is_no(cells: pl.Series) -> pl.Series:
    """Whether each cell says no. "N" counts only if the column also has a yes, since it may stand for "new"."""
    text = to_text(cells)
    no = says(text, "answers.no")
    return no if says(text, "answers.yes").any() else no & ~text.str.contains(r"^[A-Za-z]$")


def state_parser(table: Table, key: str) -> Parser:
    """The parser of a column of the role status, in_stock or stock. It gives LIVE, ARCHIVED, SOLD_OUT, or null."""
    if not key.startswith("status"):
        return stock_states
    # WooCommerce writes -1 for a draft, and 2 for a product that awaits review.
    return partial(_status_states, columns_of(table, [key])[0].header.has("hints.published"))


def _status_states(two_is_pending: bool, cells: pl.Series) -> pl.Series:
    text = _with_plain_numbers(cells)
    return _states(text, ARCHIVED).set(text.is_in(["-1", "2"] if two_is_pending else ["-1"]), ARCHIVED)


def _with_plain_numbers(cells: pl.Series) -> pl.Series:
    """Undo what spreadsheets make of small numbers, such as "(1)", "1-" and "1.0E+00"."""
    text = to_text(cells).str.replace(r"^(?:[−–](\d.*)|\((\d[\d.,]*)\)|(\d[\d.,]*)-)$", "-$1$2$3")
    return to_text(text.cast(pl.Float64, strict=False).fill_nan(None)).fill_null(text)


def stock_states(cells: pl.Series) -> pl.Series:
    """Read counts, flags and words about stock as LIVE, SOLD_OUT or ARCHIVED. An unknown word gives null."""
    text = _with_plain_numbers(cells)
    states = text.clear(len(text)).set(text.str.contains(_COUNT), LIVE).set(text.str.contains(_NONE_LEFT), SOLD_OUT)
    if states.has_nulls():
        states = states.fill_null(_states(text, SOLD_OUT))
    return states


def _states(text: pl.Series, if_no: str) -> pl.Series:
    """`if_no` is the state that "no" or "not available" means in this column."""
    is_live, is_archived = mentions(text, "items.live", "items.in_stock"), mentions(text, "items.archived")
    is_negated = mentions(text, "items.negations")
    cases = (
        (is_no(text), if_no),
        (says(text, "answers.yes", "items.live_phrases"), LIVE),
        (says(text, "items.archived") | (is_archived & ~is_live & ~is_negated), ARCHIVED),
        (mentions(text, "items.out_of_stock") & ~mentions(text, "items.backorder_phrases"), SOLD_OUT),
        (is_live & is_negated, if_no),
        ((is_live & ~is_archived) | (is_archived & is_negated), LIVE),
        (text.str.contains(_DATE), LIVE),  # It was published, or will be in stock, on that date.
    )
    return pl.select(pl.coalesce(pl.when(flags).then(pl.lit(state)) for flags, state in cases)).to_series()


def with_known_statuses(table: Table) -> Table:
    """An unknown status or stock word may mean that an item is not on sale. Hide a few such, and ask about more."""
    for role in ("status", "in_stock", "stock"):
        if role in table:
            table = with_meanings(table, role, partial(_is_known, state_parser(table, role)))
        for key in table.keys(role):
            cells, header = table.cells[key], table.headers[key]
            unknown = ~table.convert(key, partial(_is_known, state_parser(table, key))).fill_null(True)
            is_region = header_key(header) in REGION_HEADERS and unknown.sum() == cells.count()
            # A word that every row has must be the shop's word for live.
            if not unknown.any() or is_region or is_uniform(cells):
                continue
            if unknown.sum() > MAX_UNKNOWN_SHARE * len(table):
                refuse_unknown(table, key, unknown, (LIVE, ARCHIVED, SOLD_OUT))
            note = f"rows kept out of slates for an unknown {header} ({listed_values(cells.filter(unknown))})"
            hidden = to_text(cells).set(unknown, ARCHIVED if role == "status" else SOLD_OUT)
            table = table.with_columns(hidden.alias(key)).note(note, int(unknown.sum()))
    return table


def _is_known(parse: Parser, cells: pl.Series) -> pl.Series:
    """A dash or "n/a" counts as known, although it gives no state."""
    return parse(cells).is_not_null() | says(cells, "placeholders.missing") | (plain_words(cells) == "")
