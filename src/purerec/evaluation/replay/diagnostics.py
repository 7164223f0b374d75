"""A replay's diagnostics: the calibration of `response`, and which items get the slots."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from purerec.data import Kind
from purerec.evaluation.replay.split import MAX_USERS, TestSet, sample
from purerec.metrics import Rate, Trials, entries, reliability
from purerec.recommender import FittedModel, Plan, Query, ResolvedQuery, Solved
from purerec.response import Outcomes
from purerec.runtime.arrays import Floats

DEMAND = "held-out responses"
_RANKS, _CATEGORIES = 40, 12
_MAX_CANDIDATE_USERS = 5_000


@dataclass(frozen=True)
class Calibration(Rate):
    """The rate is per slot of the default policy's slates, and the bins are over all candidates. For a log of
    impressions, both are over those."""

    users: int
    bins: list[Rate]


def calibrate(plan: Plan, held_out: pl.DataFrame, seed: int) -> Calibration | None:
    """`held_out` is netted, with text ids. None where there is nothing to check."""
    if plan.model.per_impression:
        shown = everything = _impressions(plan.model, held_out, seed)
    else:
        shown, everything = _candidates(plan, held_out, seed)
    return _calibration(shown, everything)


def calibrate_cases(plan: Plan, test: TestSet) -> Calibration | None:
    """Check the calibration of a placement that has a context."""

    def candidates(solved: Solved) -> tuple[np.ndarray, ...]:
        lists = solved.shortlist.lists
        return np.diff(lists.offsets), lists.items, solved.shortlist.response, solved.chances().propensity

    sizes, item, predicted, propensity = map(np.concatenate, zip(*plan.map_solved(candidates, test.query), strict=True))
    case = np.repeat(np.arange(len(sizes)), sizes)
    return _calibration(*_trials(test.truth.units[case], predicted, propensity, entries(test.truth.hits, case, item)))


def _trials(user: np.ndarray, predicted: Floats, propensity: Floats, success: np.ndarray) -> tuple[Trials, Trials]:
    """Return the trials of the slots, and those of all the candidates."""
    shown = Trials(user, predicted, propensity, propensity * success)
    return shown, Trials(user, predicted, np.ones(len(user)), 1.0 * success)


def _calibration(shown: Trials, everything: Trials) -> Calibration | None:
    if not shown.weight.any():
        return None
    return Calibration(**vars(Rate.of(shown)), users=len(np.unique(shown.user)), bins=reliability(everything))


def _candidates(plan: Plan, held_out: pl.DataFrame, seed: int) -> tuple[Trials, Trials]:
    """Include the users who did not come back, since `response` allows for them."""
    model = plan.model
    with_history = model.users["user_id"].filter(np.diff(model.snapshot.histories.offsets) > 0)
    if model.end and model.horizon:
        held_out = held_out.filter(pl.col("time") <= model.end + model.horizon)
    if model.funnel:
        held_out = held_out.filter(pl.col("kind") == Kind.PURCHASE)
    responded = held_out.filter(pl.col("kind") != Kind.IMPRESSION).select("user_id", "item_id", success=1.0).unique()
    query = ResolvedQuery.of(model, Query(sample(with_history, _MAX_CANDIDATE_USERS, seed), time=model.end))
    candidates = pl.concat(plan.map_solved(Solved.policies, query))
    candidates = candidates.with_columns(model.catalogue.product_ids(candidates["item_id"])).join(
        responded, on=["user_id", "item_id"], how="left", maintain_order="left"
    )
    columns = candidates.select(pl.col("user_id").rle_id(), "response", "propensity", pl.col("success").fill_null(0.0))
    return _trials(*(column.to_numpy() for column in columns))


def _impressions(model: FittedModel, held_out: pl.DataFrame, seed: int) -> Trials:
    user_ids = sample(held_out["user_id"].unique().sort(), MAX_USERS, seed)
    events = held_out.join(user_ids.to_frame().with_row_index("user"), on="user_id")
    events = events.with_columns(item=pl.Series(model.catalogue.item_rows(events["item_id"])))
    outcomes = Outcomes.of(events.filter(pl.col("item") >= 0))
    item_ids = model.catalogue.items["item_id"].gather(outcomes.item)
    predicted = model.predict(user_ids.gather(outcomes.user), item_ids)["response"].to_numpy()
    successes = outcomes.purchased if model.funnel else outcomes.clicks
    impressions = outcomes.clicks + outcomes.unclicked
    return Trials(outcomes.user, predicted, impressions.astype(float), successes.astype(float))


@dataclass(frozen=True)
class ExposureShares:
    """Each mapping has the policies' shares of slots, and under `DEMAND` the shares of what users responded to."""

    ranks: list[int]
    by_rank: dict[str, list[float]]  # the share of the `ranks` items that had the most users before the split
    categories: list[str]  # those with the largest share under the first policy or in demand
    by_category: dict[str, list[float]]

    @classmethod
    def of(cls, model: FittedModel, amounts: Mapping[str, Floats]) -> "ExposureShares":
        """Each of `amounts` is (items,)."""
        shares = {name: amount / (amount.sum() or 1.0) for name, amount in amounts.items()}
        order = np.argsort(-model.snapshot.item_buyers, kind="stable")
        ranks = np.unique(np.geomspace(1, len(order), _RANKS).round().astype(int))
        by_rank = {name: share[order].cumsum()[ranks - 1].tolist() for name, share in shares.items()}
        categories = (
            pl.DataFrame({"category": model.catalogue.items["category"], **shares})
            .drop_nulls("category")
            .group_by("category")
            .sum()
            .sort(-pl.max_horizontal(next(iter(shares)), DEMAND).round(9), "category")
            .head(_CATEGORIES)
        )
        by_category = {name: categories[name].to_list() for name in shares}
        return cls(ranks.tolist(), by_rank, categories["category"].to_list(), by_category)
