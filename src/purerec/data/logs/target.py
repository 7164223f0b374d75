"""Reading a target policy from a table of probabilities."""

import polars as pl

from purerec.data.columns import read_table
from purerec.data.exports import ITEM_NAMES
from purerec.data.io.sources import Source
from purerec.data.logs.reader import LOG_NAMES, read_slots
from purerec.data.parse.roles import Choices, Names, Roles, header_key, list_columns
from purerec.data.table import Table
from purerec.runtime.errors import InputError

_NAMES: Names = {
    "slate": ("slate_id",),
    "user": LOG_NAMES["user"],
    "item": (*ITEM_NAMES["item"], "action action_id"),
    "position": LOG_NAMES["position"],
    "probability": (
        "probability prob target_probability target_prob action_probability action_prob",
        "slot_propensity",
        "propensity propensity_score pscore p pi",
    ),
    "prediction": ("prediction predicted predicted_reward expected_reward", "response"),
}
# How far rounded probabilities may add up from a whole number, as a share of it.
_ROUNDING = 0.05


def read_target(source: Source, columns: Choices | None = None) -> pl.DataFrame:
    """`item_id` and `probability`, with `user_id`, `slot` and `predicted` where the table has them.

    The probabilities add up to 1 in each slot or, without slots, to the number of items shown at once. A table of
    drawn slates, which keeps its `slate_id`, or of bare items, stands for showing just those.
    """
    table = read_table(source, Roles(_NAMES, ("item",), columns or {}, prefix="target."), what="target")
    if not len(table):
        raise InputError(f"{table.name} has no rows. List the target's items and their probabilities.")
    roles = [role for role in ("user", "item") if role in table]
    for role in roles:
        table.require(role, table.blank(role), "is blank", "Fill it in, or delete those rows.")
    rows = pl.DataFrame([table.ids(role).alias(f"{role}_id") for role in roles])
    if "position" in table:
        rows = rows.with_columns(read_slots(table, ~table.blank("item")))
    repeated = rows.is_duplicated()
    table.require("item", repeated, "lists an item twice for the same user and position", "Keep one row for each.")
    drawn = "slate" in table and header_key(table.headers.get("probability", "")).endswith("propensity")
    rows = rows.with_columns(probability=1.0 if drawn else _probabilities(table, columns or {}))
    rows = _with_whole_totals(table, rows)
    if "prediction" in table:
        table.require("prediction", table.blank("prediction"), "is blank", "Fill it in, or drop the column.")
        rows = rows.with_columns(predicted=table.numbers("prediction"))
    return rows.with_columns(slate_id=table.ids("slate")) if drawn else rows


def _probabilities(table: Table, columns: Choices) -> pl.Series | float:
    if "probability" not in table:
        if table.unused and "probability" not in columns:
            raise InputError(
                f"{table.name} has no column that is known as the probability. Its other columns are "
                f"{list_columns(list(table.unused))}. Say which it is with --column target.probability=NAME, or that "
                "every listed item is always shown with --column target.probability= (nothing after the sign)."
            )
        return 1.0
    chances = table.numbers("probability")
    bad = ~chances.is_between(0, 1 + 1e-6).fill_null(False)
    table.require("probability", bad, "holds values that are not probabilities", "Give numbers from 0 to 1.")
    return chances


def _with_whole_totals(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    context = [name for name in ("user_id", "slot") if name in rows.columns]
    total = pl.col("probability").sum().over(context or pl.lit(0))
    whole = pl.lit(1.0) if "slot" in context else total.round().clip(1)
    checked = rows.with_columns(total=total, whole=whole).with_columns(scale=pl.col("total") / pl.col("whole"))
    bad = (checked["scale"] - 1).abs() > _ROUNDING
    if bad.any():
        table.require(
            "probability" if "probability" in table else "item",
            bad,
            f"gives a policy whose probabilities add up to {checked['total'].filter(bad)[0]:.4g}",
            "A user's must add up to 1 in each position or, without positions, to the number of items shown at once. "
            "List all of the policy, and probabilities rather than scores.",
        )
    return rows.with_columns(pl.col("probability") / checked["scale"])
