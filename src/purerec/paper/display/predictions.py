"""What a model says of every household and product, before it has seen any display."""

from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.policy.batch import posterior_batch
from purerec.recommender import PROBABILITY_RANGE, Batch, Model, Plan, Shortlist
from purerec.response import ItemLists, RepeatFilter, Search
from purerec.runtime.arrays import Floats32, Ints

_USERS_AT_ONCE = 200


class Predictions(NamedTuple):
    """(users, products)"""

    rate: Floats32  # of purchases within the model's horizon
    log_factor: Floats32  # of that rate on display, by the paper's formula
    times_had: Floats32


def predict_pairs(model: Model, products: Ints, history: pl.DataFrame | None) -> Predictions:
    """Predict for all the model's users, given their `history` since its fit. `products` are rows of its catalogue."""
    plan = model.plan(influence=0)
    query = plan.resolve(model.users["user_id"], history=history)
    batches = (query.batch(start, start + _USERS_AT_ONCE) for start in range(0, len(model.users), _USERS_AT_ONCE))
    return Predictions(*np.concatenate([_of_batch(plan, batch, products) for batch in batches], axis=1))


def _of_batch(plan: Plan, batch: Batch, products: Ints) -> Floats32:
    """The formula needs what the user is usually shown, so the items of their own policy are scored too."""
    solved, users = plan.solve(batch), len(batch.rows)
    usual, shown = solved.shortlist.lists, solved.solution.policy > 0
    studied, policy_keys = (np.arange(users)[:, None] << 32 | products).ravel(), (usual.user << 32 | usual.items)[shown]
    keys = np.union1d(studied, policy_keys)
    wanted = ItemLists.from_pairs(keys >> 32, keys & 0xFFFFFFFF, users)
    scores = plan.scores(batch, Search(plan.model.no_pools, int(RepeatFilter.NOTHING), wanted, ItemLists.empty(users)))
    place = np.argsort(scores.lists.user << 32 | scores.lists.items)
    policy = np.zeros(len(keys))
    policy[place[keys.searchsorted(policy_keys)]] = solved.solution.policy[shown]
    listed = Shortlist(
        lists=scores.lists,
        stages=scores.stages,
        value=np.ones(len(keys)),
        counted_value=np.ones(len(keys)),
        times_had=scores.times_had,
        category_events=scores.category_events,
        gain=scores.response,
    )
    posterior = posterior_batch(plan.problems(batch, listed), policy)
    rate, on_display = (-np.log1p(-np.clip(chance, *PROBABILITY_RANGE)) for chance in (scores.response, posterior))
    columns = np.array([rate, np.log(on_display / rate), scores.times_had], np.float32)
    return columns[:, place[keys.searchsorted(studied)]].reshape(len(columns), users, len(products))
