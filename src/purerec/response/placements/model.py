"""The fitted placements, and how one scores a batch of contexts."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
import polars as pl

from purerec.response.features.text import NameTerms
from purerec.response.heads.inference import Head
from purerec.response.histories import ItemLists
from purerec.response.placements.candidates import Sources, find_candidates
from purerec.response.placements.content import Content
from purerec.response.placements.features import DRIVERS, FEATURES
from purerec.response.placements.similar import (
    SIMILAR_DRIVERS,
    SIMILAR_FEATURES,
    log_likeness,
    most_alike,
    similar_features,
    without_variants,
)
from purerec.response.placements.spreading import Queries
from purerec.response.placements.table import PairTable
from purerec.response.scores import Scores
from purerec.response.search import Search
from purerec.response.snapshot import Snapshot
from purerec.response.user_states import UserStates
from purerec.runtime.arrays import Ints, Ints32

ContextName = Literal["next", "basket", "similar"]
CONTEXT_NAMES: tuple[ContextName, ...] = get_args(ContextName)

_HAD, _IN_CONTEXT, _CATEGORY_EVENTS = (FEATURES.index(name) for name in ("had", "context_count", "category_events"))


def features_of(name: ContextName) -> tuple[str, ...]:
    return SIMILAR_FEATURES if name == "similar" else FEATURES


@dataclass(frozen=True)
class ContextModel:
    """Predicts responses in one placement that has a context."""

    name: ContextName
    meaning: str  # what `response` is the chance of
    repeats: bool  # whether the log shows people going back to their own items here
    head: Head
    table: PairTable
    content: Content

    @property
    def features(self) -> tuple[str, ...]:
        return features_of(self.name)

    @property
    def drivers(self) -> dict[str, list[int]]:
        """Each reason that an item may be shown for, and its rows of the features."""
        groups = SIMILAR_DRIVERS if self.name == "similar" else DRIVERS
        return {reason: [self.features.index(name) for name in names] for reason, names in groups.items()}

    def score(self, snapshot: Snapshot, states: UserStates, contexts: ItemLists, search: Search, k: int) -> Scores:
        """Candidates for slates of `k`, and their probabilities. Each user's context lists item rows, oldest first."""
        if len(contexts.offsets) != len(states.starts) + 1:
            raise ValueError("Each user needs one context.")
        if len(contexts.items) and not 0 <= contexts.items.min() <= contexts.items.max() < len(snapshot.item_category):
            raise ValueError("A context holds a row that is no item's.")
        sources = Sources(*(getattr(search.pools.tables, name) for name in Sources._fields))
        history = states.starts, states.stops, states.item, states.time, states.kind
        queries = Queries(*history, contexts, search.included, search.excluded, search.repeat_filter)
        found = describe(
            self.name, self.table, self.content, snapshot.item_category, sources, queries, k, among=search.among
        )
        return found._replace(stages=[self.head.probability(found.features, len(found.seen))])


def describe(
    name: ContextName,
    table: PairTable,
    content: Content,
    category: Ints32,
    sources: Sources,
    queries: Queries,
    k: int,
    among: ItemLists | None = None,
) -> Scores:
    """Candidates and their features, with no probabilities yet. Training shares this, which avoids train/serve skew."""
    content_share = 2.0 if name == "similar" else 0.25
    searched = (sources, queries) if among is None else (sources.emptied(), queries._replace(included=among))
    lists, features = find_candidates(table, content, category, *searched, name != "next", content_share)
    seen = (features[_HAD] > 0) | (features[_IN_CONTEXT] > 0)
    category_events = np.rint(np.expm1(features[_CATEGORY_EVENTS]))
    if name != "similar":
        return Scores(lists, [], seen, category_events, features)
    features = similar_features(features, table)
    likeness = without_variants(lists, log_likeness(features), queries.contexts, content.family)
    kept = most_alike(lists, likeness, seen, category, sources, k)
    if len(queries.included.items):
        kept |= lists.among(queries.included)
    columns = np.flatnonzero(kept)
    lists = ItemLists(np.searchsorted(columns, lists.offsets), lists.items[columns])
    return Scores(lists, [], seen[columns], category_events[columns], features.take(columns, axis=1))


@dataclass(frozen=True)
class LearntPlacement:
    """A `ContextModel` without the arrays that it may share with another."""

    meaning: str
    repeats: bool
    head: Head
    table: str


@dataclass(frozen=True)
class Placements:
    """The placements that a log supports, and why it does not support the others."""

    learnt: dict[ContextName, LearntPlacement]
    unsupported: dict[ContextName, str]
    tables: dict[str, PairTable]
    content: Content | None

    @classmethod
    def none(cls, reason: str) -> "Placements":
        return cls({}, dict.fromkeys(CONTEXT_NAMES, reason), {}, None)

    @classmethod
    def of(cls, one: ContextModel) -> "Placements":
        learnt = LearntPlacement(one.meaning, one.repeats, one.head, one.name)
        return cls({one.name: learnt}, {}, {one.name: one.table}, one.content)

    def with_items(
        self, items: pl.DataFrame, old_rows: Ints, snapshot: Snapshot, names: NameTerms | None
    ) -> "Placements":
        """For the result of `response.with_items`. A new item is as one with no events."""
        if self.content is None:
            return self
        grown = (old_rows < 0).any()
        tables = {name: table.with_rows(old_rows) if grown else table for name, table in self.tables.items()}
        return replace(self, tables=tables, content=self.content.with_items(items, old_rows, snapshot, names))

    @property
    def fitted(self) -> dict[ContextName, ContextModel]:
        if self.content is None:
            return {}
        return {
            name: ContextModel(name, one.meaning, one.repeats, one.head, self.tables[one.table], self.content)
            for name, one in self.learnt.items()
        }
