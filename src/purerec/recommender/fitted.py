"""All that a fit learns, which is what is stored. `Model` adds the ways to use it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from purerec.data import UserSample, as_ids
from purerec.data.ledger import RecentOrders
from purerec.data.store import StorePosition
from purerec.policy import Display
from purerec.recommender.catalogue import Catalogue
from purerec.recommender.lift import ItemTraits, Lift, LiftPredictor, LiftPrior
from purerec.response import (
    Clock,
    ItemLists,
    Pools,
    RepeatFilter,
    Responder,
    Search,
    Snapshot,
    build_pools,
    find_candidates,
    states_of,
    without_prompted,
)
from purerec.response.placements import Placements
from purerec.runtime.arrays import Floats, Floats32, Ints
from purerec.runtime.errors import InputError
from purerec.runtime.threads import map_in_order
from purerec.uncertainty import Gaussians

Id = str | int
Objective = Literal["engagement", "revenue", "margin"]

_PAIRS_PER_TASK = 20_000


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    objective: Objective
    end: datetime | None  # of the log
    horizon: timedelta | None  # within which `response` predicts an event; None for a log without usable times
    closures: Floats  # the periods in which the shop was closed, as `Clock` takes them
    catalogue: Catalogue
    responder: Responder
    gaussians: Gaussians
    display: Display
    placement_models: Placements  # of the placements that have a context
    placement_arrays: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)  # from each `Placement.fit`
    # by placement, how much the value of unlikely items is discounted
    cautions: dict[str, float] = field(default_factory=dict)
    lift_priors: dict[str, LiftPrior] = field(default_factory=dict)  # by placement, where a lift is assumed
    influences: dict[str, float] = field(default_factory=dict)  # by placement. Only fits before version 3 chose any
    lift: dict[str, Lift] = field(default_factory=dict)  # by placement, where a slate log has measured it
    log_problems: list[str] = field(default_factory=list)  # why the slate log could not be used to measure lift
    store_positions: list[StorePosition] = field(default_factory=list)  # how far the fit read the service's stores
    recent_orders: RecentOrders | None = None
    sample: UserSample | None = None  # where the log was too large for memory
    erased: frozenset[str] = frozenset()  # the digests of the users whom its folder lists as erased. It is not stored
    fingerprint: str = ""  # of all that was fitted

    @property
    def influence(self) -> float:
        """What `influence="auto"` means in home."""
        return self.influences.get("home", 0.0)

    @property
    def sampled_share(self) -> float:
        """The share of the log's users that it holds."""
        return self.sample.share if self.sample else 1.0

    @property
    def users(self) -> pl.DataFrame:
        return self.catalogue.users

    @property
    def items(self) -> pl.DataFrame:
        """The items table, with the `value` of one purchase of each row's product."""
        table = self.catalogue.table
        items = self.catalogue.items_of(np.arange(len(table.rows)))
        return table.rows.with_columns(hidden=table.hidden, value=self.snapshot.item_value[items])

    @property
    def snapshot(self) -> Snapshot:
        return self.responder.snapshot

    @property
    def repeats(self) -> bool:
        """Whether users may be shown their own items again."""
        return self.responder.signal.repeats

    @property
    def repeat_filter(self) -> RepeatFilter:
        return self.responder.signal.repeat_filter

    @property
    def funnel(self) -> bool:
        """Whether a response is a purchase that follows a view or click."""
        return self.responder.signal.funnel

    @property
    def per_impression(self) -> bool:
        """Whether a response is to one impression, and not within the horizon."""
        return self.responder.signal.per_impression

    @cached_property
    def no_pools(self) -> Pools:
        """Empty candidate pools, for scoring given items without a search."""
        return build_pools(self.snapshot, [])

    @cached_property
    def lift_predictors(self) -> dict[str, LiftPredictor]:
        if not self.lift:
            return {}
        traits = ItemTraits.of(self.catalogue.items, self.snapshot.item_value, self.snapshot.item_buyers)
        return {name: LiftPredictor(lift, traits) for name, lift in self.lift.items()}

    def measured_lift(self, placement: str) -> LiftPredictor | None:
        """The measured lift, if the logs have settled whether there is any."""
        predictor = self.lift_predictors.get(placement)
        return predictor if predictor and predictor.lift.verdict != "unclear" else None

    def lift_to_maximise(self, placement: str, may_assume: bool = True) -> LiftPredictor | LiftPrior | None:
        """The measured lift, or until then the assumed one as any log has updated it. None if there is neither."""
        if measured := self.measured_lift(placement):
            return None if measured.lift.verdict == "none" else measured
        if not may_assume or placement not in self.lift_priors:
            return None
        updated = self.lift_predictors.get(placement)
        return updated if updated and updated.lift.basis.prior else self.lift_priors[placement]

    def clock(self, microseconds: Ints) -> Floats32:
        """Times since 1970 as the model counts them: in horizons after the end of its log, or 0 if it has no times."""
        return clock(microseconds) if (clock := self.timeline_clock) else np.zeros(len(microseconds), np.float32)

    @property
    def timeline_clock(self) -> Clock | None:
        return None if self.end is None or self.horizon is None else Clock(self.end, self.horizon, self.closures)

    def predict(self, user_ids: Iterable[Id], item_ids: Iterable[Id]) -> pl.DataFrame:
        """Predict any pairs of user and item, whether or not a plan would consider them.

            model.predict(["u1", "u1"], ["p3", "p9"])

        Returns `user_id`, `item_id`, `response` and `value`, in the order given. The last two are null for an
        unknown item.
        """
        users, items = as_ids(user_ids, self.users["user_id"]), as_ids(item_ids, self.catalogue.table.ids)
        if len(users) != len(items):
            raise InputError(f"There are {len(users)} users and {len(items)} items. Give one of each for every pair.")
        item_rows = self.catalogue.item_rows(items)
        known = item_rows >= 0
        user_rows = self.catalogue.user_rows(users)
        keys = user_rows * len(self.catalogue.items) + item_rows
        distinct, position = np.unique(keys[known], return_inverse=True)
        tasks = np.split(distinct, range(_PAIRS_PER_TASK, len(distinct), _PAIRS_PER_TASK))
        response = np.full(len(users), np.nan)
        response[known] = np.concatenate(list(map_in_order(self._responses, tasks)))[position]
        pairs = ItemLists(np.arange(len(users) + 1), np.maximum(item_rows, 0))
        value = np.where(known, self.snapshot.values(user_rows, pairs), np.nan)
        return pl.DataFrame(
            {"user_id": users, "item_id": items, "response": response, "value": value}, nan_to_null=True
        )

    def _responses(self, keys: Ints) -> Floats:
        """Predict the pairs in `keys`, which ascend. Each key is user row × number of items + item row."""
        pair_users, pair_items = np.divmod(keys, len(self.catalogue.items))
        users, position = np.unique(pair_users, return_inverse=True)
        states = without_prompted(self.snapshot, states_of(self.snapshot, users), users)[0]
        wanted = ItemLists.from_pairs(position, pair_items, len(users))
        search = Search(self.no_pools, int(RepeatFilter.NOTHING), wanted, ItemLists.empty(len(users)))
        candidates = find_candidates(self.snapshot, states, search)
        response = np.prod(self.responder.probabilities(states, candidates), axis=0)
        return response[np.lexsort((candidates.lists.items, candidates.lists.user))]
