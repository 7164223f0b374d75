"""The response of any pairs of user and item, whether or not a plan would consider them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from purerec.data import as_ids
from purerec.recommender.request import Id
from purerec.response import Bar, ItemLists, Search, audience_of, find_candidates
from purerec.runtime.arrays import Floats, Ints
from purerec.runtime.errors import InputError
from purerec.runtime.threads import map_in_order

if TYPE_CHECKING:
    from purerec.recommender.model import Model

_PAIRS_PER_TASK = 20_000


def predict_pairs(model: "Model", user_ids: Iterable[Id], item_ids: Iterable[Id]) -> pl.DataFrame:
    users, items = as_ids(user_ids, model.users["user_id"]), as_ids(item_ids, model.catalogue.items["item_id"])
    if len(users) != len(items):
        raise InputError(f"There are {len(users)} users and {len(items)} items. Give one of each for every pair.")
    item_rows = model.catalogue.item_rows(items)
    known = item_rows >= 0
    keys = model.catalogue.user_rows(users) * len(model.catalogue.items) + item_rows
    distinct, position = np.unique(keys[known], return_inverse=True)
    tasks = np.split(distinct, range(_PAIRS_PER_TASK, len(distinct), _PAIRS_PER_TASK))
    response = np.full(len(users), np.nan)
    response[known] = np.concatenate(list(map_in_order(lambda task: _responses(model, task), tasks)))[position]
    value = np.where(known, model.snapshot.item_value[item_rows], np.nan)
    return pl.DataFrame({"user_id": users, "item_id": items, "response": response, "value": value}, nan_to_null=True)


def _responses(model: "Model", keys: Ints) -> Floats:
    """`keys` are ascending, and each is user row × items + item row."""
    pair_users, pair_items = np.divmod(keys, len(model.catalogue.items))
    users, position = np.unique(pair_users, return_inverse=True)
    audience, wanted = audience_of(model.snapshot, users), ItemLists.from_pairs(position, pair_items, len(users))
    search = Search(model.no_pools, int(Bar.NOTHING), wanted, ItemLists.empty(len(users)))
    candidates = find_candidates(model.snapshot, audience, search)
    response = np.prod(model.responder.probabilities(audience, candidates), axis=0)
    return response[np.lexsort((candidates.lists.items, candidates.lists.user))]
