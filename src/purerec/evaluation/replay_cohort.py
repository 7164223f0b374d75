"""The users who are scored, and what they did after the split."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from purerec.data import Kind
from purerec.evaluation.baselines_log import Contest, Log
from purerec.metrics import Truth, entries
from purerec.recommender import Plan
from purerec.runtime.arrays import Floats

MOST_USERS = 20_000


@dataclass(frozen=True)
class Cohort:
    """Users with a held-out hit to find. Arrays have a row for each of `user_ids`."""

    user_ids: pl.Series
    population: int  # of which `user_ids` may be a sample
    contest: Contest
    truth: Truth


def cohorts(plan: Plan, log: Log, held_out: pl.DataFrame, values: Floats, seed: int) -> tuple[Cohort, Cohort]:
    """Those with a history, and the cold ones. `held_out` is netted, with text ids, and `values` is (items,)."""
    purchase = pl.col("kind") == Kind.PURCHASE
    pairs = (
        held_out.filter(pl.col("kind") != Kind.IMPRESSION)
        .group_by("user_id", "item_id")
        .agg(purchased=purchase.any())
        .filter(pl.col("purchased") | (not log.signal.funnel))
        .with_columns(earns=pl.col("purchased") | (not log.purchase.any()))
    )
    user_ids = pairs["user_id"].unique().sort()
    has_history = np.isin(plan.model.catalogue.user_rows(user_ids), log.user)
    warm, cold = (
        _cohort(plan, log, pairs.filter(pl.col("user_id").is_in(user_ids.filter(kept).implode())), values, seed)
        for kept in (has_history, ~has_history)
    )
    return warm, cold


def sample(user_ids: pl.Series, most: int, seed: int) -> pl.Series:
    return user_ids.gather(np.sort(np.random.default_rng(seed).permutation(len(user_ids))[:most]))


def _cohort(plan: Plan, log: Log, pairs: pl.DataFrame, values: Floats, seed: int) -> Cohort:
    everyone, catalogue = pairs["user_id"].unique().sort(), plan.model.catalogue
    user_ids = sample(everyone, MOST_USERS, seed)
    rows = catalogue.user_rows(user_ids)
    past = log.of_users(rows)
    contest = Contest(rows, past.barred()[rows], plan.scope.eligible, plan.settings.k)

    pairs = pairs.join(user_ids.to_frame().with_row_index("user"), on="user_id")
    user, item = pairs["user"].to_numpy().astype(np.int64), catalogue.item_rows(pairs["item_id"])
    known = item >= 0
    possible = ~known | ~entries(contest.barred, user, np.maximum(item, 0))

    def matrix(amounts: np.ndarray) -> csr_array:
        kept = known & possible
        return csr_array((amounts[kept], (user[kept], item[kept])), contest.barred.shape)

    relevant = np.bincount(user[possible], minlength=len(rows))
    truth = Truth(matrix(possible), matrix(values[item] * pairs["earns"].to_numpy()), past.pairs()[rows], relevant)
    return Cohort(user_ids, len(everyone), contest, truth)
