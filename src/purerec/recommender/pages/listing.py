"""Sorting a category page or the results of a search for one user. No item is dropped or added."""

import os
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from purerec.data import Hidden, as_listed_ids
from purerec.data.logs import LISTING
from purerec.recommender.experiments import Arms, ByModel, Experiment, LogRows
from purerec.recommender.fitted import FittedModel, Id
from purerec.recommender.placements import PLACEMENTS
from purerec.recommender.plan import Plan
from purerec.recommender.plan_cache import cached_plan
from purerec.recommender.planning import PlanMaker
from purerec.recommender.queries import MAX_CANDIDATES, Batch, ItemFilter, Query, moment_of, split_keywords
from purerec.recommender.rules import HIDDEN, Where, items_where
from purerec.recommender.settings import MAX_SLOTS, fingerprint_of
from purerec.response import ItemLists, Scores, Search
from purerec.runtime.arrays import Flags, Floats, Ints, positions_in
from purerec.runtime.errors import InputError
from purerec.slates import slate_id, user_uniforms

FIRST_PAGE = 24  # slots, where the caller does not say
# In a ranked list, an item is worth 1 / its rank, times up to this much for being the user's likeliest.
_MAX_RISE = 8.0
_MIN_SHORTLIST = 32


class Sorted(NamedTuple):
    """Each array has an entry for each slot."""

    order: Ints  # the place of the slot's item in the list that was given
    on_sale: Flags  # False for an item that is sold out or barred. An unknown one counts as on sale
    response: Floats  # NaN where the model gives none
    log: LogRows  # the first page


def listing_placement(model: FittedModel, has_visit: bool) -> str:
    return "next" if has_visit and not PLACEMENTS["next"](model).unsupported else "home"


def listed_ids(plan: Plan, where: Where) -> list[str]:
    """The products that a category page for `where` lists: those that are for sale, or merely sold out."""
    catalogue, barred_by = plan.model.catalogue, plan.scope.barred_by
    matching = ItemFilter.of(catalogue, items_where(catalogue.table, where)).allowed
    sold_out = catalogue.items["hidden"].eq_missing(Hidden.OUT_OF_STOCK.value).to_numpy()
    for rule, barred in barred_by.items():
        if rule.keys != ("stock",):
            matching = matching & ~(barred & ~sold_out if rule == HIDDEN else barred)
    if (count := np.count_nonzero(matching)) > MAX_CANDIDATES:
        raise InputError(f"where: {count:,} products match, and a listing holds at most {MAX_CANDIDATES:,}. Narrow it.")
    return catalogue.listed_item_ids(matching.nonzero()[0])


def sort_items(
    experiment: Experiment,
    query: ByModel,
    item_ids: list[str],
    *,
    ranked: bool,
    first_page: int,
    time: datetime,
    unit_id: str | None = None,
) -> Sorted:
    """`experiment` has the block `LISTING`, and `query` is of one user. `ranked`: the ids are in order of relevance."""
    own = query[experiment.model]
    user_id, seed = own.ids[0], own.seed
    assert isinstance(seed, int)
    arm = experiment.arms.arm_of(unit_id or user_id)
    plan = experiment.plans[experiment.arms.showing_arm_of(unit_id or user_id).name]
    batch, found = query[plan.model].batch(), plan.model.catalogue.table.find(item_ids)
    items = plan.model.catalogue.items_of(found.rows)
    on_sale = plan.can_show(found, query[plan.model].filters) | (items < 0)
    request = fingerprint_of(batch.request_digests, "\0".join(item_ids), ranked, first_page)
    ids = [slate_id(seed, experiment.fingerprint, user_id, request)]
    fields = experiment.assignment(seed, time).user_fields(ids, [user_id], [arm], own.logged_contexts(0, 1))
    fields |= {"candidates": [None], "block": [LISTING]}
    if arm.holdout:
        return Sorted(np.arange(len(items)), on_sale, np.full(len(items), np.nan), LogRows(fields, [], []))
    listing = _Listing(plan, batch, items, on_sale & (items >= 0), ranked)
    order, chances = listing.draw(min(first_page, MAX_SLOTS, len(items)), user_uniforms(seed, [user_id]))
    shown, response = order[: len(chances)], listing.response[order]
    logged = (listing.response[shown] >= 0).nonzero()[0]  # The log holds only what the model can speak of.
    part = {
        "user": np.zeros(len(logged), np.int64),
        "slot": logged + 1,
        "item_id": [item_ids[place] for place in shown[logged].tolist()],
        "propensity": chances[logged, 0],
        "slot_propensity": chances[logged, 1],
        "response": response[logged],
        "value": plan.model.snapshot.item_value[items[shown[logged]]],
        "cold": batch.cold.repeat(len(logged)),
        "pooled_propensity": chances[logged, 0],
        "pooled_slot_propensity": chances[logged, 1],
    }
    return Sorted(order, on_sale[order], response, LogRows(fields, [part] if len(logged) else [], []))


class _Listing:
    """One user's list, scored. Arrays have an entry for each place in the list that was given."""

    def __init__(self, plan: Plan, batch: Batch, items: Ints, live: Flags, ranked: bool) -> None:
        self._plan, self._batch, self._items, self._live = plan, batch, items, live
        # A product that is listed twice, or in several variants, competes once. Its other entries follow the rest.
        products, first = np.unique(items[live], return_index=True)
        lists = ItemLists(np.array([0, len(products)]), products.astype(np.int32))
        search = Search(plan.model.no_pools, int(plan.repeat_filter), lists, batch.excluded)
        self._scores = scores = plan.scores(batch, search)
        self._places = live.nonzero()[0][first][products.searchsorted(scores.lists.items)]
        self.response, self._worth = np.full(len(items), np.nan), np.zeros(len(items))
        self.response[self._places] = scores.response
        self._priority = scores.response
        if ranked:
            percentile = scores.response.argsort().argsort() / max(len(self._places) - 1, 1)
            self._priority = _MAX_RISE**percentile / (1 + self._places)
        boost = plan.scope.config.boost
        self._worth[self._places] = self._priority * (1 if boost is None else boost[scores.lists.items])
        self._fixed = self._fixed_slots(ranked)

    def draw(self, first_page: int, uniform: Floats) -> tuple[Ints, Floats]:
        """The places by slot, and for each slot of the first page its item's chances: on the page, and in the slot."""
        count, fixed = len(self._items), self._fixed
        order, chances = np.full(count, -1), np.ones((first_page, 2))
        order[list(fixed)] = list(fixed.values())
        free, placed = (order < 0).nonzero()[0], np.zeros(count, np.bool_)
        placed[list(fixed.values())] = True
        competing = ~placed[self._places]
        if k := min(int(free.searchsorted(first_page)), int(competing.sum())):
            drawn = self._drawn(self._scores._replace(priority=self._priority).where(competing), k, uniform)
            places = self._places[positions_in(self._scores.lists.items, drawn[0])]
            order[free[:k]], chances[free[:k]], placed[places] = places, drawn[1], True
        rest = (~placed).nonzero()[0]
        order[free[k:]] = rest[np.lexsort((-self._worth[rest], ~self._live[rest]))]
        return order, chances

    def _drawn(self, scores: Scores, k: int, uniform: Floats) -> tuple[np.ndarray, Floats]:
        plan = self._plan
        config = replace(
            plan.scope.config, k=k, size=max(2 * k, _MIN_SHORTLIST), pinned=None, family=None, near_copies=None
        )
        plan = replace(plan, settings=replace(plan.settings, k=k), scope=replace(plan.scope, config=config))
        solved = plan.solve(self._batch, plan.shortlist_of(self._batch, scores))
        drawn = solved.draw_with_chances(uniform)[0]
        return solved.shortlist.lists.items[drawn.row], np.column_stack([drawn.propensity, drawn.slot_propensity])

    def _fixed_slots(self, ranked: bool) -> dict[int, int]:
        """The place of the item in each slot that no score decides: pins, a search's best match, and unknown items."""
        count, wanted = len(self._items), dict[int, int]()
        if (pinned := self._plan.scope.config.pinned) is not None:
            slots = pinned[self._items[self._places]]
            last = max(int((self._live | (self._items < 0)).sum()) - 1, 0)
            wanted = {int(self._places[at]): min(int(slots[at]) - 1, last) for at in slots.nonzero()[0]}
        for place in [0] * bool(ranked and self._live[0]) + (self._items < 0).nonzero()[0].tolist():
            wanted.setdefault(place, place)
        fixed: dict[int, int] = {}
        for place, slot in wanted.items():
            while slot in fixed:
                slot = (slot + 1) % count
            fixed[slot] = place
        return fixed


def sort_for_user(
    model: PlanMaker,
    user: Id,
    items: Iterable[Id] | None,
    *,
    ranked: bool,
    k: int,
    seed: int,
    arms: Arms | str | os.PathLike[str] | None,
    keywords: dict[str, Any],
) -> pl.DataFrame:
    """See `Model.sort`."""
    keywords, asked = split_keywords(keywords)
    if (items is None) == (not asked.get("where")):
        raise InputError("Give either the items to sort, or a `where` that picks them.")
    if not isinstance(k, int) or k < 1:
        raise InputError(f"k is {k!r}. Give the slots of the first page, at least 1.")
    placement = listing_placement(model, asked.get("context") is not None)
    experiment = cached_plan(Experiment, model, arms=arms, k=MAX_SLOTS, placement=placement, block=LISTING, **keywords)
    if items is None:
        item_ids = listed_ids(next(iter(experiment.plans.values())), asked.pop("where"))
    elif not 1 <= len(item_ids := as_listed_ids(items, model.catalogue.item_ids)) <= MAX_CANDIDATES:
        raise InputError(f"Give from 1 to {MAX_CANDIDATES:,} items to sort, not {len(item_ids):,}.")
    query = Query.of([user], seed, **asked)
    result = sort_items(
        experiment, experiment.resolve(query), item_ids, ranked=ranked, first_page=k, time=moment_of(query.time)
    )
    return _table(result, item_ids, as_log=arms is not None)


def _table(result: Sorted, item_ids: list[str], as_log: bool) -> pl.DataFrame:
    log = result.log.frame()
    slots = pl.DataFrame(
        {"item_id": pl.Series(item_ids, dtype=pl.String).gather(result.order), "response": result.response},
        nan_to_null=True,
    ).with_columns(slot=pl.int_range(1, pl.len() + 1, dtype=pl.Int32), on_sale=result.on_sale)
    slots = slots.join(
        log.select("slot", "propensity", "slot_propensity"), on="slot", how="left", maintain_order="left"
    )
    about = log.head(1).select("slate_id", "user_id", *(["arm", "holdout"] if as_log else []))
    return about.join(slots, how="cross", maintain_order="right").select(
        "slate_id",
        "user_id",
        "slot",
        "item_id",
        "propensity",
        "slot_propensity",
        "response",
        "on_sale",
        *about.columns[2:],
    )
