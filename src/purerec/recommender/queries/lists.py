"""Reading a query's lists of items into arrays of one model's rows."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data import Ids, Kind
from purerec.recommender.fitted import FittedModel
from purerec.recommender.item_lists import (
    ItemsByUser,
    ListedItems,
    entries,
    is_table,
    listed_for,
    listed_in_rows,
    read_pairs,
)
from purerec.recommender.queries.candidates import GivenCandidates, check_candidates, with_probabilities
from purerec.recommender.queries.filters import ItemFilter, split_where
from purerec.recommender.queries.query import Query
from purerec.response import Histories, ItemLists
from purerec.runtime.errors import InputError

_PURCHASE = int(Kind.PURCHASE)  # NumPy takes five times as long to compare with an enum's member.
_MAX_CONTEXT_ITEMS = 200  # the latest are kept


class UserLists(NamedTuple):
    """What a query says of each of its users."""

    history: Histories | None = None
    context: ItemLists | None = None  # an unknown item is -1
    context_ids: Sequence[str] = ()  # as given, for the log
    excluded: ItemLists | None = None
    variants: Histories | None = None  # as in `Batch`


@dataclass(frozen=True)
class ListReader:
    model: FittedModel
    user_ids: Ids
    unknown: dict[str, ListedItems] = field(default_factory=dict)  # the entries read that the model lacks, by keyword

    def narrowing(self, query: Query, items: ItemsByUser) -> tuple[tuple[ItemFilter, ...], GivenCandidates | None]:
        """The query's filters, and its only candidates if it gives any."""
        model, has_variants = self.model, self.model.catalogue.variants is not None
        ids, matching = (
            (None, None) if not query.where else split_where(model, query.where, items is None or not has_variants)
        )
        filters = tuple(filter(None, (matching, query.in_stock and query.in_stock(model))))
        given = self._candidates(items, query.probabilities, ids)
        if given and filters:  # They then cost the candidates, and not the catalogue.
            given = given.where(np.all([one.allowed[given.items] for one in filters], axis=0))
            filters = filters if has_variants else ()
        return filters, given

    def exclusions(self, given: ItemsByUser) -> list[ListedItems]:
        """A list may hold paths beside ids. Text in a list is always an id, as it may come from a client."""
        sources: list[ItemsByUser] = [] if given is None else [given]
        if is_table(self.model, given):
            sources = [read_pairs(given, "items to exclude")]
        elif given is not None and not isinstance(given, Mapping):
            mixed = entries(given)
            sources = [read_pairs(entry, "items to exclude") for entry in mixed if isinstance(entry, os.PathLike)]
            sources.append([entry for entry in mixed if not isinstance(entry, os.PathLike)])
        return [listed_for(self.model, source, self.user_ids) for source in sources]

    def user_lists(
        self, history: ListedItems | None, context: ListedItems | None, exclusions: list[ListedItems]
    ) -> UserLists:
        """An item that the history says was sent back is excluded too."""
        users, excluded = len(self.user_ids), None
        if parts := [self._known(part, "exclude") for part in exclusions]:
            user, item = np.concatenate([part.user for part in parts]), np.concatenate([part.item for part in parts])
            order = item.argsort()
            excluded = ItemLists.from_pairs(user[order], item[order], users)
        if history is not None:
            history = self._known(history, "history")
            if (sent_back := history.kind > _PURCHASE).any():
                rejected = ItemLists.from_pairs(history.user[sent_back], history.item[sent_back], users)
                history = history.take(np.flatnonzero(~sent_back))
                excluded = (excluded or ItemLists.empty(users)).joined(rejected)
        context = context and self._latest(context)
        return UserLists(
            history=history and _in_order(history, users),
            context=context and ItemLists.from_pairs(context.user, context.item, users),
            context_ids=list(context.item_id) if context else (),
            excluded=excluded,
            variants=_variants(history, context, users) if self.model.catalogue.variants else None,
        )

    def _known(self, listed: ListedItems, keyword: str) -> ListedItems:
        if listed.item.min(initial=0) >= 0:
            return listed
        self.unknown[keyword] = listed.take(np.flatnonzero(listed.item < 0))
        return listed.take(np.flatnonzero(listed.item >= 0))

    def _latest(self, context: ListedItems) -> ListedItems:
        """Unknown items stay in it, since the log keeps the context as it was given."""
        self._known(context, "context")
        if len(self.user_ids) == 1 and len(context.user) <= _MAX_CONTEXT_ITEMS and (context.kind <= _PURCHASE).all():
            return context
        order = np.flatnonzero(context.kind <= _PURCHASE)  # not what was sent back
        order = order[np.argsort(context.user[order], kind="stable")]
        later = np.searchsorted(context.user[order], context.user[order], "right") - np.arange(len(order))
        return context.take(order[later <= _MAX_CONTEXT_ITEMS])

    def _candidates(
        self, items: ItemsByUser, probabilities: Iterable[float] | None, where_ids: list[str] | None
    ) -> GivenCandidates | None:
        """Those of `items` that are among `where_ids`. Either may be missing."""
        by_user = isinstance(items, Mapping | pl.DataFrame)
        if probabilities is not None and (items is None or by_user):
            raise InputError("probabilities go with one list of items. For each user's own, give a frame of items.")
        allowed = None if where_ids is None else self._known(listed_in_rows(self.model, [where_ids]), "where")
        if items is None:
            return allowed and GivenCandidates.of(allowed, 1)
        listed = listed_for(self.model, items, self.user_ids) if by_user else listed_in_rows(self.model, [items])
        listed = listed if probabilities is None else with_probabilities(listed, probabilities)
        check_candidates(listed)
        listed = self._known(listed, "items" if listed.probability is None else "rerank")
        given = GivenCandidates.of(listed, len(self.user_ids) if by_user else 1)
        return given.where(np.isin(given.items, allowed.item)) if allowed else given


def _in_order(history: ListedItems, users: int) -> Histories:
    """Views at one time keep the order given. An order's lines have none, so it must not matter how they came."""
    place = np.where(history.kind == _PURCHASE, history.item, np.arange(-len(history.item), 0))
    order = np.lexsort((place, history.time, history.user))
    events = ItemLists.from_pairs(history.user[order], history.item[order], users)
    return Histories(*events, history.time[order], history.kind[order])


def _variants(history: ListedItems | None, context: ListedItems | None, users: int) -> Histories | None:
    """The context counts as views that were just made."""
    views = context and context._replace(time=np.zeros_like(context.time), kind=np.full_like(context.kind, Kind.CLICK))
    if not (columns := [(one.user, one.variant, one.time, one.kind) for one in (history, views) if one]):
        return None
    user, variant, time, kind = map(np.concatenate, zip(*columns, strict=True))
    order = np.lexsort((time, user))
    order = order[variant[order] >= 0]
    return Histories(*ItemLists.from_pairs(user[order], variant[order], users), time[order], kind[order])
