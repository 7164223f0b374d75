"""Reading a log of what was shown: purerec's own, or anyone's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from purerec.data.io.sources import Source
from purerec.data.logs.folder import is_log_folder, read_log_folder
from purerec.data.parse.names import EVENT_NAMES
from purerec.data.parse.roles import Choices, Names, Roles
from purerec.data.table import Table, read_table
from purerec.runtime.errors import InputError

_CHANCES = ("propensity", "slot_propensity", "pooled_propensity", "pooled_slot_propensity")
_OWN_NUMBERS = ("arm_share", "response", "display_effect", "usual_display_effect", "usual_log_slot")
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
    **{role: (role,) for role in ("experiment", "holdout", *_CHANCES[1:], *_OWN_NUMBERS)},
}


@dataclass(frozen=True)
class SlateLog:
    """
    rows: one for each item shown, and one with no item for a holdout or an empty slate. It has those of the columns of
        `data.logs` that the source has, and `click` and `reward` where the source records them. Slots count from 1.
        `propensity` is always the chance of being anywhere in the slate, and `slot_propensity` that of the slot.
    feedback: the service's feedback, or None for a table.
    notes: what was left out, and why.
    """

    name: str
    rows: pl.DataFrame
    feedback: pl.DataFrame | None
    notes: tuple[str, ...]

    def __contains__(self, column: str) -> bool:
        return column in self.rows.columns


def read_log(
    source: Source, required: Sequence[str], columns: Choices | None = None, time_format: str | None = None
) -> SlateLog:
    """Read a file, a frame or the service's folder. Each `required` role must have a column, with a value in each row.

    An item may be blank, as a holdout's is, and then the row needs no propensity.
    """
    feedback, notes, name = None, [], None
    if is_log_folder(source):
        name = str(source)
        source, feedback, torn = read_log_folder(Path(source))
        notes += [f"{torn:,} unfinished last lines were left out."] if torn else []
    table = read_table(
        source, Roles(LOG_NAMES, [role for role in required if role != "propensity"], columns or {}), what="log"
    )
    table = replace(table, name=name or table.name)
    if not len(table):
        raise InputError(f"{table.name} has no rows. Serve some slates first.")
    _require_values(table, required)
    rows = pl.DataFrame(_columns(table, time_format, with_chances="propensity" in required))
    distinct = _distinct_slates(table, rows) if "slate" in table else rows
    notes += [f"{len(rows) - len(distinct):,} rows repeat a slate and count once."] if len(distinct) < len(rows) else []
    notes += [f"{count:,} rows were skipped: {reason}." for reason, count in table.skipped.items()]
    return SlateLog(table.name, distinct, feedback, tuple(notes))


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


def _distinct_slates(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """A slate that is logged again counts once, at its first time. One id on two different slates is refused."""
    contents = pl.struct(pl.exclude("time"))
    distinct = rows.filter(contents.is_first_distinct())
    if "time" in rows.columns:
        distinct = distinct.drop("time").join(
            rows.group_by("slate_id").agg(pl.col("time").min()), on="slate_id", maintain_order="left"
        )
    places = [name for name in ("slot", "item_id") if name in rows.columns]
    clashes = [pl.col(name).n_unique() > 1 for name in ("user_id", "arm") if name in rows.columns]
    clashes += [(pl.len() > 1) & (pl.col(name).drop_nulls().n_unique() < pl.len()) for name in places[:1]]
    if clashes:
        clashing = distinct.group_by("slate_id").agg(clash=pl.any_horizontal(clashes)).filter("clash")["slate_id"]
        table.require(
            "slate",
            rows["slate_id"].is_in(clashing.implode()),
            "repeats a slate's id with different contents",
            "Feedback could not be told apart. Give each slate its own id, or read without ids: --column slate=",
        )
    return distinct
