"""The users to tell about some products ("Audiences" in docs/method.md)."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from purerec.data import as_listed_ids
from purerec.data.logs import AUDIENCE
from purerec.recommender.experiments import Arm, Arms, Experiment
from purerec.recommender.fitted import FittedModel, Id
from purerec.recommender.plan import Plan
from purerec.recommender.planning import PlanMaker
from purerec.recommender.queries import Batch, Query, ResolvedQuery, split_keywords
from purerec.recommender.rules import Rules, rules_in_listing
from purerec.recommender.settings import MAX_SLOTS, draw_seed, fingerprint_of
from purerec.response import launch_appeal
from purerec.runtime.arrays import Floats, Ints, positions_in
from purerec.runtime.errors import InputError

MAX_ITEMS = 20
# Only the users whom cheap signals put first are scored: so many, or this many times the audience.
_MIN_SCORED, _SCORED_PER_USER = 30_000, 5
_HALF_TRUST_BUYERS = 50  # With this many buyers, an item's own sales count for half of what they can.


def find_audience(
    model: PlanMaker, items: Id | Iterable[Id], n: int, holdout: float, seed: int | None, keywords: dict[str, Any]
) -> pl.DataFrame:
    """See `Model.audience`."""
    if not isinstance(n, int) or n < 1:
        raise InputError(f"n is {n!r}. Give the size of the audience, at least 1.")
    if not 0 <= holdout < 1:
        raise InputError(f"holdout is {holdout!r}. Give a share of the audience below 1, such as 0.1.")
    keywords, asked = split_keywords(keywords)
    item_ids = _checked_items(model, items)
    shop = Rules.load(keywords.pop("rules", None)).in_placement("home")
    looking_back = Rules(max_shows=shop.max_shows, not_bought_within_days=shop.not_bought_within_days)
    rules = replace(rules_in_listing(shop, MAX_SLOTS), pin=(), boost=()).narrowed(looking_back)
    # Every product is sent to each user who may be shown it, however alike the products are.
    settings: dict[str, Any] = keywords | {"rules": replace(rules, max_per_family=MAX_ITEMS), "explore": 0.0}
    plan = model.plan(len(item_ids), **settings)
    if not (on_sale := plan.can_show(model.catalogue.table.find(item_ids))).all():
        raise InputError(f"{item_ids[on_sale.argmin()]!r} is not on sale, or the rules bar it. Leave it out.")
    users = plan.resolve(None, segment=asked.pop("segment", None), time=asked.get("time")).rows
    scores = _scores(plan, users, item_ids, n, Query.of(None, **asked))
    seed = draw_seed(seed)
    held_out = [Arm("holdout", holdout, holdout=True)] if holdout else []
    arms = Arms(f"audience-{fingerprint_of(item_ids, seed)[:8]}", (Arm("told", 1 - holdout), *held_out))
    ranked = scores.group_by("user_id").agg(pl.col("added").sum()).sort("added", "user_id", descending=[True, False])
    chosen = _first_told(ranked["user_id"], arms, n)
    offers = scores.select("user_id", "item_id", "probability").filter(pl.col("user_id").is_in(chosen))
    log = Experiment(model, arms, len(item_ids), **settings).recommend(chosen, seed, items=offers, **asked)
    return log.with_columns(block=pl.lit(AUDIENCE))


def _checked_items(model: FittedModel, items: Id | Iterable[Id]) -> list[str]:
    item_ids = list(dict.fromkeys(as_listed_ids(items, model.catalogue.item_ids)))
    if not 1 <= len(item_ids) <= MAX_ITEMS:
        raise InputError(f"Give from 1 to {MAX_ITEMS} items, not {len(item_ids):,}.")
    if (rows := model.catalogue.item_rows(item_ids)).min() < 0:
        raise InputError(
            f"The model has no item {item_ids[rows.argmin()]!r}. Add it to the items table, and fit again."
        )
    return [item_ids[first] for first in np.sort(np.unique(rows, return_index=True)[1])]


def _scores(plan: Plan, users: Ints, item_ids: list[str], n: int, query: Query) -> pl.DataFrame:
    """A row for each likely user and item that they may be shown, with its `probability` and the value `added`."""
    model, items = plan.model, plan.model.catalogue.item_rows(item_ids)
    appeal = launch_appeal(model.snapshot, items)
    users = _likeliest(model, users, items, appeal, max(_MIN_SCORED, _SCORED_PER_USER * n))
    resolved = ResolvedQuery.of(model, query._replace(user=model.catalogue.user_ids.gather(users), items=item_ids))

    def scored(batch: Batch) -> tuple[np.ndarray, ...]:
        listed = plan.shortlist(batch)
        return batch.rows[listed.lists.user], listed.lists.items, listed.response, listed.gain * listed.value

    user, item, response, added = map(np.concatenate, zip(*resolved.job(scored).run(), strict=True))
    place, factor = positions_in(items, item), np.ones(len(item))
    for number, row in enumerate(items.tolist()):
        if (own := place == number).any():
            # The model knows little of an item with few sales, so the users' taste for launches counts for up to half.
            weight = 0.5 / (1 + model.snapshot.item_buyers[row] / _HALF_TRUST_BUYERS)
            blend = (appeal[number, user[own]] / response[own]) ** weight
            factor[own] = blend * response[own].sum() / (blend @ response[own])
    return pl.DataFrame(
        {
            "user_id": model.catalogue.user_ids.gather(user),
            "item_id": pl.Series(item_ids).gather(place),
            "probability": np.minimum(response * factor, 1),
            "added": added * factor,
        }
    )


def _likeliest(model: FittedModel, users: Ints, items: Ints, appeal: Floats, count: int) -> Ints:
    """Those first by their appeal or their affinity, and the items' earlier buyers."""
    if len(users) <= count:
        return users
    embeddings, histories = model.snapshot.embeddings, model.snapshot.histories
    affinity = embeddings.users @ embeddings.items[items].sum(axis=0)
    latest = np.full(len(affinity), -np.inf)
    events = np.flatnonzero(np.isin(histories.item, items))
    latest[histories.offsets.searchsorted(events, "right") - 1] = histories.time[events]
    signals = appeal.sum(axis=0)[users], affinity[users], latest[users]
    firsts = [np.argpartition(-signal, count // 2)[: count // 2] for signal in signals]
    return users[
        np.unique(np.concatenate([own[signal[own] > -np.inf] for own, signal in zip(firsts, signals, strict=True)]))
    ]


def _first_told(user_ids: pl.Series, arms: Arms, n: int) -> list[str]:
    """The first users, up to the nth who is not held out."""
    chosen = []
    for user_id in user_ids:
        chosen.append(user_id)
        if not (n := n - (not arms.arm_of(user_id).holdout)):
            break
    return chosen
