"""Setting the model's `response` against what followed the split, over the users and the period that it speaks of."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from purerec.data import Kind
from purerec.evaluation.replay_cohort import MOST_USERS, sample
from purerec.metrics import Rate, Trials, reliability
from purerec.recommender import Model, Plan
from purerec.response import Outcomes

_MOST_CANDIDATE_USERS = 5_000


@dataclass(frozen=True)
class Calibration:
    users: int
    overall: Rate  # per slot of the default policy's slates, or per logged impression
    bins: list[Rate]  # over all candidates, or all logged impressions

    def to_dict(self) -> dict[str, Any]:
        return {"users": self.users, **self.overall.to_dict(), "bins": [rate.to_dict() for rate in self.bins]}


def calibrate(plan: Plan, held_out: pl.DataFrame, seed: int) -> Calibration | None:
    """`held_out` is netted, with text ids. None where there is nothing to check."""
    if plan.model.responder.signal.per_impression:
        shown = everything = _impressions(plan.model, held_out, seed)
    else:
        shown, everything = _candidates(plan, held_out, seed)
    if not shown.weight.any():
        return None
    return Calibration(len(np.unique(shown.user)), Rate.of(shown), reliability(everything))


def _candidates(plan: Plan, held_out: pl.DataFrame, seed: int) -> tuple[Trials, Trials]:
    """`response` allows for users who stay away, so they count too."""
    model = plan.model
    with_history = model.users["user_id"].filter(np.diff(model.snapshot.histories.offsets) > 0)
    if model.end and model.horizon:
        held_out = held_out.filter(pl.col("time") <= model.end + model.horizon)
    if model.responder.signal.funnel:
        held_out = held_out.filter(pl.col("kind") == Kind.PURCHASE)
    responded = held_out.filter(pl.col("kind") != Kind.IMPRESSION).select("user_id", "item_id", success=1.0).unique()
    candidates = plan.policies(sample(with_history, _MOST_CANDIDATE_USERS, seed)).join(
        responded, on=["user_id", "item_id"], how="left", maintain_order="left"
    )
    user, predicted, propensity, success = (
        column.to_numpy()
        for column in candidates.select(
            pl.col("user_id").rle_id(), "response", "propensity", pl.col("success").fill_null(0.0)
        )
    )
    shown = Trials(user, predicted, propensity, propensity * success)
    return shown, Trials(user, predicted, np.ones(len(user)), success)


def _impressions(model: Model, held_out: pl.DataFrame, seed: int) -> Trials:
    user_ids = sample(held_out["user_id"].unique().sort(), MOST_USERS, seed)
    events = held_out.join(user_ids.to_frame().with_row_index("user"), on="user_id")
    events = events.with_columns(item=pl.Series(model.catalogue.item_rows(events["item_id"])))
    outcomes = Outcomes.of(events.filter(pl.col("item") >= 0))
    item_ids = model.catalogue.items["item_id"].gather(outcomes.item)
    predicted = model.predict(user_ids.gather(outcomes.user), item_ids)["response"].to_numpy()
    successes = outcomes.purchased if model.responder.signal.funnel else outcomes.clicks
    impressions = outcomes.clicks + outcomes.unclicked
    return Trials(outcomes.user, predicted, impressions.astype(float), successes.astype(float))
