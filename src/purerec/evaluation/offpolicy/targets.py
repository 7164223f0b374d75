"""Setting a target policy beside a log's rows, with like probabilities on both sides of each weight."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from purerec.data import SlateLog
from purerec.evaluation.offpolicy.estimators import Impressions
from purerec.evaluation.outcomes import Metric
from purerec.recommender import FittedModel, Plan, ResolvedQuery, Solved
from purerec.runtime.errors import InputError

_REQUESTS_AT_ONCE = 10_000


@dataclass(frozen=True)
class ModelTarget:
    """A model as a target. `plan` takes a logged slate's size, its placement and any block."""

    model: FittedModel
    plan: Callable[[int, str, str | None], Plan]


@dataclass(frozen=True)
class Matched:
    """by_slot: whether the weights compare chances of an item in a slot, or of an item anywhere in the slate."""

    impressions: Impressions
    by_slot: bool
    unit: str
    notes: list[str]


def match_target(log: SlateLog, shown: pl.DataFrame, target: ModelTarget | pl.DataFrame, metric: Metric) -> Matched:
    """`shown` is the log's rows that have an item, with their `reward`. `target` may come from `read_target`."""
    personal = isinstance(target, ModelTarget) or "user_id" in target.columns
    if personal and "user_id" not in log:
        raise InputError(f"The target is personal, and {log.name} has no users. Name them with --column user=NAME.")
    # A model's order of slots is rarely logged, so its items count wherever they stood. A table's order is meant.
    ordered = isinstance(target, pl.DataFrame) and "slot" in target.columns and "slate_id" not in target.columns
    by_slot = "propensity" not in log or (ordered and "slot_propensity" in log and "slot" in log)
    if by_slot and "slot" not in log:
        raise InputError(
            f"{log.name} has propensities per slot and no positions. Name them with --column position=NAME."
        )
    items = shown["item_id"].unique()
    if isinstance(target, ModelTarget):
        parts = _plan_parts(shown, target, by_slot, metric)
    else:
        parts = iter([(shown, _table_policy(target.drop("slate_id", strict=False), by_slot))])
    rows = pl.concat(_beside(part, policy, items) for part, policy in parts)
    covered = rows.filter(pl.col("slots") > 0)
    if covered.is_empty() or covered.select((pl.col("absent") >= pl.col("slots")).all()).item():
        raise InputError(f"The target has no user, position and item in common with {log.name}. Check their ids.")
    notes = []
    if len(covered) < len(rows):
        notes.append(f"{len(rows) - len(covered):,} rows are left out: the target shows nothing to that user or there.")
    if by_slot and isinstance(target, pl.DataFrame) and "slot" not in target.columns:
        notes.append("The target has no positions, so its items are taken to come in random order.")
    unit = next((name for name in ("user", "slate") if f"{name}_id" in log and covered[f"{name}_id"].count()), "row")
    return Matched(_impressions(covered, by_slot), by_slot, unit, notes)


def _table_policy(target: pl.DataFrame, by_slot: bool) -> pl.DataFrame:
    users = ["user_id"] if "user_id" in target.columns else []
    slots = ["slot"] if by_slot and "slot" in target.columns else []
    totals = pl.col("probability").sum(), pl.col("^predicted$").mean()
    target = target.group_by(*users, *slots, "item_id", maintain_order=True).agg(totals)
    if slots or not by_slot:
        return target
    return target.with_columns(pl.col("probability") / pl.col("probability").sum().over(users or pl.lit(0)))


def _plan_parts(
    shown: pl.DataFrame, target: ModelTarget, by_slot: bool, metric: Metric
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Some requests' rows with their policies, so that all the policies are never held at once. A `query` is a user
    with a context."""
    predicted = pl.col("response") if metric == "clicks" else pl.col("response") * pl.col("value")

    def policy(solved: Solved) -> tuple[pl.DataFrame, int]:
        # A user may have several requests, so each goes by its place in the batch.
        places = pl.int_range(len(solved.batch.user_ids), eager=True)
        solved = replace(solved, batch=solved.batch._replace(ids=places))
        table = solved.policies().select("user_id", "item_id", probability="propensity", predicted=predicted)
        if by_slot:
            slots = solved.slot_probabilities().rename({"slot_propensity": "probability"})
            table = slots.join(table.drop("probability"), on=["user_id", "item_id"], maintain_order="left")
        table = table.with_columns(solved.catalogue.product_ids(table["item_id"]))
        return table.filter(pl.col("probability") > 0).rename({"user_id": "query"}), len(places)

    context = pl.col("context") if "context" in shown.columns else pl.lit(None, pl.List(pl.String))
    sized = shown.with_columns(context=context.fill_null([]), size=_slate_size(shown))
    query = pl.struct("user_id", pl.col("context").list.join("\0")).rank("dense").cast(pl.Int64) - 1
    block = pl.col("block") if "block" in shown.columns else pl.lit(None, pl.String).alias("block")
    for kind, rows in sized.group_by("size", "placement", block, maintain_order=True):
        plan = target.plan(*kind)
        rows = rows.with_columns(query=pl.when(pl.col("user_id").is_not_null()).then(query))
        # A rule that looks back gives one request other slates on other days.
        timed = "time" in rows.columns and plan.rules.days_remembered > 0
        days = [pl.col("time").dt.date()] if timed else []
        for _, part in rows.group_by(pl.col("query") // _REQUESTS_AT_ONCE, *days, maintain_order=True):
            asked = part.drop_nulls("query").unique("query").sort("query")
            time = part["time"].sort()[0] if timed else None
            cases = ResolvedQuery.of_cases(plan.model, asked["user_id"], asked["context"].to_list(), time)
            tables, numbers = [], asked["query"]
            for table, count in plan.map_solved(policy, cases):
                tables.append(table.with_columns(query=numbers.gather(table["query"])))
                numbers = numbers[count:]
            yield part, pl.concat(tables)


def _slate_size(shown: pl.DataFrame) -> pl.Expr:
    """The service's requests each choose their k. Another log may lack rows, so its longest slate gives the size."""
    if "slot" not in shown.columns:
        return pl.len().over("slate_id").max() if "slate_id" in shown.columns else pl.lit(1)
    return (
        pl.col("slot").max().over("slate_id")
        if {"experiment", "slate_id"} <= set(shown.columns)
        else pl.col("slot").max()
    )


def _beside(rows: pl.DataFrame, policy: pl.DataFrame, logged_items: pl.Series) -> pl.DataFrame:
    """Add the target's `probability` of each row, and its totals for the row's request or user, and slot."""
    context = [name for name in ("query", "user_id", "slot") if name in policy.columns]
    chance = pl.col("probability")
    totals = {"slots": chance.sum(), "absent": chance.filter(~pl.col("item_id").is_in(logged_items.implode())).sum()}
    totals |= {"expected": (chance * pl.col("predicted")).sum()} if "predicted" in policy.columns else {}
    rows = rows.join(policy, on=[*context, "item_id"], how="left", maintain_order="left")
    if context:
        rows = rows.join(policy.group_by(context).agg(**totals), on=context, how="left", maintain_order="left")
    else:
        rows = rows.join(policy.select(**totals), how="cross", maintain_order="left")
    return rows.with_columns(pl.col("^(probability|predicted)$", *totals).fill_null(0.0))


def _impressions(rows: pl.DataFrame, by_slot: bool) -> Impressions:
    totals = pl.col("^(slots|absent|expected)$")
    if not by_slot:
        # The totals are a whole slate's. Without slate ids, the log's slates are taken to be as long as the target's.
        rows = rows.with_columns(
            totals / (pl.len().over("slate_id") if "slate_id" in rows.columns else pl.col("slots"))
        )
    rows = rows.with_columns(each / pl.col("slots").mean() for each in (totals, pl.col("probability")))
    own = "slot_propensity" if by_slot else "propensity"
    # A row with no user, such as a guest's, is resampled with its slate or alone.
    keys = [pl.format(f"{name}{{}}", f"{name}_id") for name in ("user", "slate") if f"{name}_id" in rows.columns]
    rows = rows.with_columns(
        unit=pl.coalesce(*keys, pl.int_range(pl.len()).cast(pl.String)).rank("dense") - 1,
        logged=pl.coalesce(f"^pooled_{own}$", own),
    )
    return Impressions(
        unit=rows["unit"].to_numpy().astype(np.int64),
        target=rows["probability"].to_numpy(),
        propensity=rows["logged"].to_numpy(),
        lone=rows.select(pl.col("unit").n_unique().over("item_id") == 1).to_series().to_numpy(),
        **{
            name: rows[name].to_numpy()
            for name in ("reward", "slots", "absent", "predicted", "expected", "direct")
            if name in rows
        },
    )
