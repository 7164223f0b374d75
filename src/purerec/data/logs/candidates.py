"""The `candidates` field of a slate log: every item that any arm could have shown, packed as one JSON object.

It is one cell of its slate, so a log's rows stay the slates to send, and it survives every format.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import polars as pl
from pydantic_core import to_json

from purerec.runtime.errors import InputError

CANDIDATE_FIELDS = pl.Schema(
    {
        "item_id": pl.String(),
        "slot": pl.Int32(),
        "propensity": pl.Float64(),
        "pooled_propensity": pl.Float64(),
        "log_slot": pl.Float64(),
        "response": pl.Float64(),
        "new": pl.Boolean(),
        "category_events": pl.Int32(),
    }
)
_PACKED = pl.Struct({name: pl.List(kind) for name, kind in CANDIDATE_FIELDS.items()})
# The decimals to which they are logged. Parquet holds such numbers as integers, in less room than their text.
_DECIMALS = {"propensity": 6, "pooled_propensity": 6, "log_slot": 3, "response": 7}
_COMPACT = pl.Struct(
    {
        name: pl.List(pl.Decimal(9, _DECIMALS[name]) if name in _DECIMALS else kind)
        for name, kind in CANDIDATE_FIELDS.items()
    }
)


def pack_candidates(columns: Mapping[str, Sequence[object]], offsets: Sequence[int]) -> list[str]:
    """Slate s has rows `offsets[s]:offsets[s + 1]` of each of the `CANDIDATE_FIELDS`."""
    spans = map(slice, offsets, offsets[1:])
    return [to_json({name: columns[name][span] for name in CANDIDATE_FIELDS}).decode() for span in spans]


def compacted_candidates(packed: pl.Series) -> pl.Series:
    """As a record of lists, or as they are if that would change any number."""
    with suppress(pl.exceptions.PolarsError):
        lists = packed.str.json_decode(_PACKED)
        if (compact := lists.cast(_COMPACT)).cast(_PACKED).equals(lists):
            return compact
    return packed


def repacked_candidates(cells: pl.Series) -> pl.Series:
    """Undo `compacted_candidates`."""
    return cells if cells.dtype == pl.String else cells.cast(_PACKED).struct.json_encode().set(cells.is_null(), None)


def unpack_candidates(slates: pl.DataFrame, log_name: str) -> pl.DataFrame:
    """A row for each entry of the slates' `candidates`, with the slates' other columns."""
    try:
        lists = slates.drop_nulls("candidates").with_columns(pl.col("candidates").str.json_decode(_PACKED))
        lists = lists.unnest("candidates").filter((pl.col("item_id").list.len() != 0).fill_null(True))
        rows = lists.explode(CANDIDATE_FIELDS.names(), empty_as_null=True)
        chances = (pl.col(name).is_between(0, 1) for name in ("propensity", "pooled_propensity", "response"))
        whole = pl.col(CANDIDATE_FIELDS.names()).is_not_null(), pl.col("slot", "log_slot", "category_events") >= 0
        if rows.select(pl.all_horizontal(*chances, *whole).all()).item():
            return rows
    except pl.exceptions.PolarsError:
        pass
    raise InputError(
        f"{log_name}: the column 'candidates' is not as purerec wrote it. A spreadsheet may have cut its cells short. "
        "Use the original file, or delete the column."
    )
