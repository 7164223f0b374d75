"""The fitted placements, and how one scores a batch of contexts."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
import polars as pl

from purerec.response.features.text import NameTerms
from purerec.response.heads.inference import Head
from purerec.response.histories import ItemLists
from purerec.response.placements.candidates import Options, Sources, find_candidates
from purerec.response.placements.content import Content
from purerec.response.placements.features import DRIVERS, FEATURES
from purerec.response.placements.similar import (
    SIMILAR_DRIVERS,
    SIMILAR_FEATURES,
    log_likeness,
    similar_features,
    without_variants,
)
from purerec.response.placements.spreading import Queries
from purerec.response.placements.table import PairTable
from purerec.response.placements.together import goes_with
from purerec.response.placements.trimming import SlateShape, best_few
from purerec.response.scores import Scores
from purerec.response.search import Search
from purerec.response.snapshot import Snapshot
from purerec.response.user_states import UserStates
from purerec.runtime.arrays import Flags, Ints, Ints32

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
    min_affinity: float  # that an item needs to be shown beside a lone other, as in `together.py`; or 0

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
        if (rows := contexts.items.tolist()) and not 0 <= min(rows) <= max(rows) < len(snapshot.item_category):
            raise ValueError("A context holds a row that is no item's.")
        sources = Sources(*(getattr(search.pools.tables, name) for name in Sources._fields))
        history = states.starts, states.stops, states.item, states.time, states.kind
        queries = Queries(*history, contexts, search.included, search.excluded, search.repeat_filter)
        listed = queries if search.among is None else queries._replace(included=search.among)
        finder = Finder(self.name, self.table, self.content, snapshot.item_category, borrows=self.min_affinity > 0)
        found = finder.describe(sources if search.among is None else sources.emptied(), listed)
        shape = SlateShape(k, search.caps)
        if self.name == "similar":
            found = finder.most_alike(found, sources, queries, shape)
        found = found._replace(stages=[self.head.probability(found.features, len(found.seen))])
        if self.min_affinity and search.among is None:
            return _kept(found, goes_with(found, self.min_affinity, sources, shape), queries)
        return found


@dataclass(frozen=True)
class Finder:
    """Finds a placement's candidates and their features. Training shares it, which avoids train/serve skew."""

    name: ContextName
    table: PairTable
    content: Content
    category: Ints32
    borrows: bool

    def describe(self, sources: Sources, queries: Queries) -> Scores:
        """With no probabilities yet."""
        options = Options(self.name != "next", 2.0 if self.name == "similar" else 0.25, self.borrows)
        lists, features = find_candidates(self.table, self.content, self.category, sources, queries, options)
        seen = (features[_HAD] > 0) | (features[_IN_CONTEXT] > 0)
        category_events = np.rint(np.expm1(features[_CATEGORY_EVENTS]))
        if self.name == "similar":
            features = similar_features(features, self.table, self.content.dormant[lists.items])
        return Scores(lists, [], seen, category_events, features)

    def most_alike(self, found: Scores, sources: Sources, queries: Queries, shape: SlateShape) -> Scores:
        """Of the candidates of `similar`. A context that nothing is known of has none."""
        contexts, items = queries.contexts, queries.contexts.items
        known = (self.category[items] >= 0) | (self.table.offsets[items + 1] > self.table.offsets[items])
        known |= self.content.terms.offsets[items + 1] > self.content.terms.offsets[items]
        has_any = (contexts.where(known).lengths > 0).repeat(found.lists.lengths)
        likeness = without_variants(found.lists, log_likeness(found.features), contexts, self.content.family)
        return _kept(found, best_few(found, likeness, sources, shape, among=has_any), queries)


def _kept(found: Scores, kept: Flags, queries: Queries) -> Scores:
    """The flagged candidates, and those that the queries include by name."""
    if len(queries.included.items):
        kept = kept | found.lists.among(queries.included)
    return found.where(kept)


@dataclass(frozen=True)
class LearntPlacement:
    """A `ContextModel` without the arrays that it may share with another."""

    meaning: str
    repeats: bool
    head: Head
    table: str
    min_affinity: float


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
        learnt = LearntPlacement(one.meaning, one.repeats, one.head, one.name, one.min_affinity)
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
            name: ContextModel(
                name, one.meaning, one.repeats, one.head, self.tables[one.table], self.content, one.min_affinity
            )
            for name, one in self.learnt.items()
        }
