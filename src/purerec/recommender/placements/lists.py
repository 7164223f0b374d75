"""Lists whose titles state a fact, such as "Best sellers". The fact orders them, and `response` is that of home."""

from abc import abstractmethod
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np
import polars as pl

from purerec.data import Kind
from purerec.recommender.placements.base import ItemArrays, Users
from purerec.recommender.placements.home import Home
from purerec.response import Buyers, ItemLists, RepeatFilter, Scores, Search, Timeline, launch_times, rises
from purerec.runtime.arrays import Floats, Ints

_NEW_DAYS, _NEWNESS_HALF_LIFE = 90, 14
_FEW_UNSOLD, _UNSOLD_DAYS = 0.05, 14
_DAY = timedelta(days=1)
_MAX_OWN_ITEMS = 200  # of a user's, the latest


class FactualList(Home):
    assumes_lift = False
    is_factual = True


class ItemChart(FactualList):
    """One order of the items for everyone."""

    @property
    def unsupported(self) -> str | None:
        return super(Home, self).unsupported

    @property
    @abstractmethod
    def item_order(self) -> Floats: ...

    def score(self, users: Users, search: Search, k: int) -> Scores:
        # The search passes over most of a user's own items, which must not lose their place at the top.
        top = ItemLists.for_all(search.pools.tables.popular_items[: 2 * k], len(users.rows))
        scores = super().score(users, search._replace(included=search.included.joined(top)), k)
        priority = self.item_order[scores.lists.items]
        listed = (priority > 0) | scores.lists.among(search.included) if len(search.included.items) else priority > 0
        return scores._replace(priority=priority).where(listed)


class BestSellers(ItemChart):
    name = "best-sellers"
    title = "Best sellers"

    @classmethod
    def fit(cls, timeline: Timeline) -> ItemArrays:
        return {"buyers": Buyers.of(timeline).fading}

    def with_buyers(self, buyers: Ints) -> ItemArrays:
        return {"buyers": self.arrays["buyers"] + buyers}

    @cached_property
    def item_order(self) -> Floats:
        return self.arrays["buyers"]


class Trending(ItemChart):
    name = "trending"
    title = "Trending"

    @classmethod
    def fit(cls, timeline: Timeline) -> ItemArrays:
        buyers = Buyers.of(timeline)
        return {"recent": buyers.recent, "before": buyers.before}

    def with_buyers(self, buyers: Ints) -> ItemArrays:
        return self.arrays | {"recent": self.arrays["recent"] + buyers}

    @cached_property
    def item_order(self) -> Floats:
        return rises(self.arrays["recent"], self.arrays["before"])


class NewIn(ItemChart):
    name = "new-in"
    title = "New in"

    @classmethod
    def fit(cls, timeline: Timeline) -> ItemArrays:
        """An item that is added after the fit has an age of 0."""
        days = (timeline.horizon or _DAY) / _DAY
        age = np.nan_to_num(-days * launch_times(timeline), nan=np.inf)
        unsold = np.bincount(timeline.dataset.with_guests()["item"], minlength=len(age)) == 0
        # Where nearly everything has sold, what has not is most likely new. Elsewhere it is most likely a slow seller.
        return {"age_days": np.where(unsold & (unsold.mean() < _FEW_UNSOLD), _UNSOLD_DAYS, age)}

    @cached_property
    def item_order(self) -> Floats:
        age = self.arrays["age_days"]
        if (created := self.model.catalogue.created) is not None:
            stated = (pl.lit(self.model.end or datetime.now(UTC)) - pl.lit(created)) / _DAY
            age = pl.select(stated.fill_null(pl.Series(age))).to_series().to_numpy()
        return np.exp2(-(age - age.min(initial=0)) / _NEWNESS_HALF_LIFE) * (age <= _NEW_DAYS)


class OwnItems(FactualList):
    """Items from the user's own history."""

    @abstractmethod
    def counts(self, kind: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Which of a user's events put their item on the list."""

    def own_items(self, users: Users, search: Search) -> ItemLists:
        """Those that the plan may show, the latest first."""
        states, eligible, lists = users.states, search.pools.tables.weights, []
        for start, stop in zip(states.starts.tolist(), states.stops.tolist(), strict=True):
            items = states.item[start:stop][self.counts(states.kind[start:stop], states.time[start:stop])][::-1]
            items = items[np.sort(np.unique(items, return_index=True)[1])]
            lists.append(items[eligible[0, items] > 0][:_MAX_OWN_ITEMS])
        own = ItemLists(np.cumsum([0, *map(len, lists)]), np.concatenate([np.empty(0, np.int32), *lists]))
        return own.joined(search.included) if search.among is None else own.where(own.among(search.among))

    def score(self, users: Users, search: Search, k: int) -> Scores:
        if not len(search.pools.tables.weights):  # The caller asks about the included items alone.
            return super().score(users, search, k)
        own = self.own_items(users, search)
        excluded = search.excluded.joined(users.context) if self.beside_context else search.excluded
        return self.ordered(super().score(users, search._replace(among=own, excluded=excluded), k), own)

    def ordered(self, scores: Scores, own: ItemLists) -> Scores:
        return scores


class BuyAgain(OwnItems):
    """Ordered as home is, so what is due comes first. It is empty in a shop whose goods are bought once."""

    name = "buy-again"
    title = "Buy again"

    def counts(self, kind: np.ndarray, time: np.ndarray) -> np.ndarray:
        return kind == Kind.PURCHASE


class RecentlyViewed(OwnItems):
    name = "recently-viewed"
    title = "Recently viewed"
    beside_context = True

    @property
    def repeat_filter(self) -> RepeatFilter:
        return RepeatFilter.NOTHING if self.model.repeats else RepeatFilter.PURCHASED

    def counts(self, kind: np.ndarray, time: np.ndarray) -> np.ndarray:
        return ((kind == Kind.CLICK) | (kind == Kind.CART)) & (time > -1)

    def ordered(self, scores: Scores, own: ItemLists) -> Scores:
        pairs, first = np.unique(own.user << 32 | own.items, return_index=True)
        place = first[pairs.searchsorted(scores.lists.user << 32 | scores.lists.items)] - own.offsets[scores.lists.user]
        return scores._replace(priority=1 / (1 + place))
