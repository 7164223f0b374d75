"""Reading a log of what was shown: purerec's own, or anyone's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from purerec.data.columns import read_table
from purerec.data.exports import EVENT_NAMES
from purerec.data.io.sources import Source
from purerec.data.logs.candidates import unpack_candidates
from purerec.data.logs.folder import log_folders, read_log_folder
from purerec.data.logs.schema import LISTING, PAGE_FIELDS
from purerec.data.parse.roles import Choices, Names, Roles
from purerec.data.parse.times import names_zone
from purerec.data.table import Table
from purerec.runtime.errors import InputError

_CHANCES = ("propensity", "slot_propensity", "pooled_propensity", "pooled_slot_propensity")
_OWN_NUMBERS = ("arm_share", "horizon_days", "response")
# A probability that was summed or stored as float32 can exceed 1 by this much.
_ROUNDING = 1e-6

LOG_NAMES: Names = {
    "slate": ("slate_id slate", "request_id recommendation_id"),
    "user": EVENT_NAMES["user"],
    "item": (*EVENT_NAMES["item"], "action action_id"),
    "position": ("position slot pos", "rank slot_id position_id"),
    "propensity": (
        "propensity propensity_score pscore logging_propensity logging_probability logging_prob",
        "probability prob action_probability action_prob",
    ),
    "click": EVENT_NAMES["click"],
    "reward": ("reward", "revenue"),
    "time": (*EVENT_NAMES["time"], "assigned_at date"),
    "arm": ("arm arm_name", "variant variation treatment bucket"),
    **{
        role: (role,)
        for role in (
            "experiment",
            "holdout",
            "placement",
            "context",
            "candidates",
            *PAGE_FIELDS,
            *_CHANCES[1:],
            *_OWN_NUMBERS,
        )
    },
}


class EmptyLogError(InputError):
    """The log holds no slate."""


@dataclass(frozen=True)
class SlateLog:
    """
    rows: one for each item shown, and one with no item for a holdout or an empty slate. It has those of the columns of
        `data.logs` that the source has, and `click` and `reward` where the source records them. Slots count from 1.
        `propensity` is always the chance of being anywhere in the slate, and `slot_propensity` that of the slot.
        purerec's own logs have `placement`, and `context` as a list of item ids, oldest first. Beside `user_id`
        is `unit_id`, the id that chose the arm, which differs for an account that took the arm of its visitor.
    feedback: the service's feedback, or None for a table.
    notes: what was left out, and why.
    """

    name: str
    rows: pl.DataFrame
    feedback: pl.DataFrame | None
    notes: tuple[str, ...]
    zoned_times: bool = True

    def __contains__(self, column: str) -> bool:
        return column in self.rows.columns

    def without_listings(self) -> "SlateLog":
        """A sorted listing shows its items to everyone, so it is no showing by us."""
        return replace(self, rows=self.rows.filter(pl.col("block").ne_missing(LISTING))) if "block" in self else self

    def candidates(self) -> pl.DataFrame:
        """Each `slate_id` with the `CANDIDATE_FIELDS` of every item that it could have held. Version 1 logged none."""
        blank = pl.lit(None, pl.String)
        packed = self.rows.select(**{name: name if name in self else blank for name in ("slate_id", "candidates")})
        return unpack_candidates(packed.drop_nulls().unique("slate_id", maintain_order=True), self.name)


def read_log(
    source: Source, required: Sequence[str], columns: Choices | None = None, time_format: str | None = None
) -> SlateLog:
    """Read a file, a frame or the service's folder. Each `required` role must have a column, with a value in each row.

    An item may be blank, as a holdout's is, and then the row needs no propensity.
    """
    if folders := log_folders(source):
        if isinstance(source, list | tuple):
            raise InputError(f"{folders[0]} is the service's folder, not a part of a log. Give it alone.")
        return _read_folder(folders[0], [role for role, header in (columns or {}).items() if not header])
    table = read_table(
        source, Roles(LOG_NAMES, [role for role in required if role != "propensity"], columns or {}), what="log"
    )
    _require_values(table, required)
    rows = pl.DataFrame(_columns(table, time_format, with_chances="propensity" in required))
    notes = [f"{count:,} rows were skipped: {reason}." for reason, count in table.skipped.items()]
    zoned = "time" not in rows or names_zone(table.cells["time"], time_format)
    return replace(_slate_log(table.name, rows, None, notes), zoned_times=zoned)


def joined_logs(served: SlateLog, batch: SlateLog) -> SlateLog:
    """The slates of the service's folder and of batch logs, oldest first."""
    rows = pl.concat([served.rows, batch.rows], how="diagonal_relaxed").sort("time", maintain_order=True)
    joined = _slate_log(f"{served.name} and {batch.name}", rows, served.feedback, [*served.notes, *batch.notes])
    return replace(joined, zoned_times=batch.zoned_times)


def _read_folder(folder: Path, unwanted: list[str]) -> SlateLog:
    """The service checked these values, so they are taken as they are. No id that it accepted can be refused here."""
    rows, feedback, notes = read_log_folder(folder)
    if "context" in rows.columns:
        rows = rows.with_columns(_context(rows["context"]))
    dropped = {"value", "cold", "lift"} | set(unwanted) & {"time", "experiment", "placement", "context"}
    return _slate_log(str(folder), rows.drop(dropped, strict=False), feedback, notes)


def _slate_log(name: str, rows: pl.DataFrame, feedback: pl.DataFrame | None, notes: list[str]) -> SlateLog:
    if rows.is_empty():
        raise EmptyLogError(f"{name} has no rows. Serve some slates first.")
    distinct = _distinct_slates(name, rows) if "slate_id" in rows.columns else rows
    repeats = [f"{len(rows) - len(distinct):,} rows repeat a slate and count once."] * (len(distinct) < len(rows))
    if "arm_share" in rows.columns:  # Version 1 knew one placement.
        placement = pl.col("placement") if "placement" in rows.columns else pl.lit(None, pl.String)
        distinct = distinct.with_columns(placement=placement.fill_null("home"))
    if "user_id" in rows.columns:
        distinct = distinct.with_columns(unit_id=pl.coalesce("^unit_id$", "user_id"))
    return SlateLog(name, distinct, feedback, (*notes, *repeats))


def _context(cells: pl.Series) -> pl.Series:
    try:
        return cells.cast(pl.String).str.json_decode(pl.List(pl.String))
    except pl.exceptions.PolarsError:
        raise InputError("A context must be a JSON list of item ids. Read without it: --column context=") from None


def read_slots(table: Table, rows: pl.Series) -> pl.Series:
    """Positions as slots from 1. They count from 0 if a 0 occurs. `rows` marks those that need one."""
    positions = table.numbers("position")
    bad = ~(positions.is_between(0, 2**30) & (positions % 1 == 0)).fill_null(False)
    table.require("position", bad & rows, "holds values that are not positions", "Count them from 0 or from 1.")
    return (positions + int((positions == 0).any())).cast(pl.Int32, strict=False).alias("slot")


def _require_values(table: Table, required: Sequence[str]) -> None:
    if "propensity" in required and not any(role in table for role in _CHANCES):
        raise InputError(
            f"{table.name} has no column that is known as the propensity: the chance that the logging policy had of "
            "showing the item. Say which it is with --column propensity=NAME."
        )
    for role in set(required) - {"item", "propensity"}:
        table.require(role, table.blank(role), "is blank", "Fill it in, or delete those rows.")
    if "slate" in table:
        table.require("slate", table.blank("slate"), "is blank", "Fill it in, or read without it: --column slate=")


def _columns(table: Table, time_format: str | None, with_chances: bool) -> Iterator[pl.Series]:
    shown = ~table.blank("item") if "item" in table else pl.repeat(False, len(table), eager=True)
    yield from (table.ids(role).alias(f"{role}_id") for role in ("slate", "user", "item") if role in table)
    yield from (table.texts(role) for role in ("experiment", "arm") if role in table)
    yield from (table.flags(role).fill_null(False) for role in ("holdout", "click") if role in table)
    yield from (table.numbers(role) for role in _OWN_NUMBERS if role in table)
    if "arm_share" in table:  # Others' logs use these words for other things.
        yield from (table.texts(role) for role in ["placement", "candidates", "block", "page_id"] if role in table)
        yield from (table.numbers(role).cast(pl.Int32, strict=False) for role in ["page_position"] if role in table)
        yield from (_context(table.texts(role)) for role in ["context"] if role in table)
    if "reward" in table:
        yield table.numbers("reward").fill_null(0.0)
    if "position" in table:
        yield read_slots(table, shown)
    if "time" in table and not table.blank("time").all():
        table.require("time", table.blank("time"), "is blank", "Fill it in, or read without it: --column time=")
        yield _times(table, time_format)
    if with_chances:
        yield from _chances(table, shown)


def _times(table: Table, time_format: str | None) -> pl.Series:
    """The format may be meant for the outcomes alone, so ISO times need not fit it."""
    try:
        return table.times("time", time_format)
    except InputError:
        if time_format is None or not table.texts("time").str.contains(r"^\d{4}-\d\d-\d\d").all():
            raise
        return table.times("time")


def _chances(table: Table, shown: pl.Series) -> Iterator[pl.Series]:
    per_slot = "position" in table and "slot_propensity" not in table
    for role in filter(table.__contains__, _CHANCES):
        chances = table.numbers(role)
        valid = ((chances > 0) & (chances <= 1 + _ROUNDING)).fill_null(role.startswith("pooled"))
        remedy = "A propensity is a probability above 0 and at most 1, not a percentage. Correct those rows."
        table.require(role, shown & ~valid, "holds values that cannot be a propensity", remedy)
        if role == "propensity":
            table.require("item", ~shown & chances.is_not_null(), "is blank", "Fill it in, or delete those rows.")
        yield chances.alias("slot_propensity" if role == "propensity" and per_slot else role)


def _distinct_slates(name: str, rows: pl.DataFrame) -> pl.DataFrame:
    """A slate that is logged again counts once, at its first time. One id on two different slates is refused."""
    contents = pl.struct(pl.exclude("time", "candidates"))
    distinct = rows.filter(contents.is_first_distinct())
    if "time" in rows.columns:
        distinct = distinct.drop("time").join(
            rows.group_by("slate_id").agg(pl.col("time").min()), on="slate_id", maintain_order="left"
        )
    places = [pl.col(place) for place in ("slot", "item_id") if place in rows.columns]
    clashes = [pl.col(fact).n_unique() > 1 for fact in ("user_id", "arm") if fact in rows.columns]
    clashes += [(pl.len() > 1) & (place.drop_nulls().n_unique() < pl.len()) for place in places[:1]]
    if clashes:
        clashing = distinct.group_by("slate_id").agg(clash=pl.any_horizontal(clashes)).filter("clash")["slate_id"]
        if len(clashing):
            raise InputError(
                f"{name} repeats {len(clashing):,} slate ids with different contents, such as {clashing.min()!r}. "
                "Feedback could not be told apart. Give each slate its own id, or read without ids: --column slate="
            )
    return distinct
