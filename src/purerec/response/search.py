"""From a batch of users to their candidates and those candidates' features, in one kernel call."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from purerec.response.features.pairs import (
    repeat_user_features,
    write_history_features,
    write_item_features,
    write_taste_features,
    write_user_features,
)
from purerec.response.features.profile import (
    BARRED,
    CHOSEN,
    HISTORY_ROWS,
    PURCHASES,
    Profile,
    blank_profile,
    clear,
    list_chosen,
    read_history,
    row_for,
    spread_to_content,
    spread_to_neighbours,
)
from purerec.response.features.sequence import read_sequence, write_sequence_features
from purerec.response.features.table import FEATURES, ROW, USER_FEATURES, apply_transforms
from purerec.response.histories import ItemLists
from purerec.response.retrieval.candidates import blocks_suffice, choose_candidates
from purerec.response.retrieval.pools import BLOCK, SCANNED_PER_QUOTA, Pools, PoolTables
from purerec.response.snapshot import ItemFacts, Snapshot
from purerec.response.user_states import UserStates
from purerec.runtime.arrays import Floats32, Ints, Ints32
from purerec.runtime.jit import kernel, leaf


class RepeatFilter(IntEnum):
    """Which items of a user's own history may not be shown to them again."""

    NOTHING = 0
    PURCHASED = 1
    SEEN = 2


_FILTER_PURCHASED, _FILTER_SEEN = int(RepeatFilter.PURCHASED), int(RepeatFilter.SEEN)


class Search(NamedTuple):
    pools: Pools
    repeat_filter: int
    included: ItemLists  # candidates whatever the pools find, unless barred or excluded
    excluded: ItemLists
    among: ItemLists | None = None  # for a placement: the only possible candidates, in place of the pools' own
    caps: Sequence[tuple[Ints32, int]] = ()  # for each, every item's group or -1, and the most that a slate has of one


class _Asked(NamedTuple):
    """A `Search` in arrays alone, with what its indexes found among the included items."""

    pools: PoolTables
    repeat_filter: int
    included: ItemLists
    excluded: ItemLists


@dataclass(frozen=True)
class Candidates:
    lists: ItemLists
    features: Floats32  # (FEATURES, at least as many columns as there are candidates)
    user_features: Floats32  # (USER_FEATURES, users)

    def feature(self, row: int) -> Floats32:
        return self.features[row, : len(self.lists.items)]


def find_candidates(snapshot: Snapshot, states: UserStates, search: Search) -> Candidates:
    facts, users, pools = snapshot.item_facts, len(states.starts), search.pools.tables
    asked = _Asked(pools, search.repeat_filter, _with_indexed(search, states), search.excluded)
    longest_history = max((states.stops - states.starts).tolist(), default=0)
    most_listed = max((asked.included.lengths + asked.excluded.lengths).tolist(), default=0)
    most_found = pools.most_candidates
    scanned = SCANNED_PER_QUOTA * sum(pools.quota.tolist()) if len(facts.content.terms.column) else 0
    profile = blank_profile(facts, longest_history, most_found + most_listed + scanned, BLOCK)
    offsets, user_features = np.zeros(users + 1, np.int64), np.empty((users, len(USER_FEATURES)), np.float32)
    room = users * most_found + len(asked.included.items)
    # Only a popularity list that runs out of new items can overfill the room, so the first pass nearly always fits.
    while True:
        # An odd number of cache lines a row keeps the rows from competing for the same cache sets.
        room = (room // 32 + 1) * 32 + 16
        items, features = np.empty(room, np.int32), np.empty((len(FEATURES), room), np.float32)
        _search(facts, states, asked, profile, (offsets, items, features, user_features))
        if (count := int(offsets[-1])) <= room:
            break
        room = count
    if head := snapshot.embeddings.head:
        features[ROW.affinity, :count] = head.affinities(states.vectors, facts.vectors, offsets, items)
    apply_transforms(features[:, :count])
    return Candidates(ItemLists(offsets, items[:count]), features, np.ascontiguousarray(user_features.T))


def _with_indexed(search: Search, states: UserStates) -> ItemLists:
    """An index is asked only for the users whose best items may lie beyond the blocks."""
    included, (tables, overflows, _) = search.included, search.pools
    if not overflows:
        return included
    passed_over = states.stops - states.starts + search.excluded.lengths
    users, items = [included.user], [included.items]
    for pool, longest, index in overflows:
        for user in np.flatnonzero(~blocks_suffice(tables, pool, longest, states.vectors, passed_over)):
            items.append(index.search(states.vectors[user]))
            users.append(np.full(len(items[-1]), user))
    return ItemLists.from_pairs(np.concatenate(users), np.concatenate(items), len(passed_over))


@kernel
def _search(
    facts: ItemFacts, states: UserStates, search: _Asked, profile: Profile, out: tuple[Ints, Ints32, Floats32, Floats32]
) -> None:
    offsets, items, features, user_features = out
    for user in range(len(states.starts)):
        read_history(profile, states, user, facts.category)
        spread_to_neighbours(profile, facts)
        if len(facts.content.terms.column):
            spread_to_content(profile, facts.content)
        if len(facts.next_items.bias):
            read_sequence(profile, states, user, facts.next_items)
        _mark_listed(profile, search, user)
        choose_candidates(profile, search.pools, facts, states.vectors[user])
        write_user_features(profile, states, user, user_features[user])
        start = offsets[user]
        stop = offsets[user + 1] = start + list_chosen(profile)
        if stop <= len(items):
            for column in range(start, stop):
                row = profile.places[column - start]
                items[column] = profile.item[row]
                write_history_features(profile, row, features, column)
                write_taste_features(profile, facts, states.group[user], row, features, column)
            write_item_features(facts, items[start:stop], states.vectors, user, features, start)
            write_sequence_features(profile, facts.next_items, items[start:stop], features, start)
            repeat_user_features(user_features[user], features, start, stop)
        clear(profile, facts.category)


@leaf
def _mark_listed(profile: Profile, search: _Asked, user: int) -> None:
    for item in search.included.items[search.included.offsets[user] : search.included.offsets[user + 1]]:
        profile.state[row_for(profile, item)] = CHOSEN
    for item in search.excluded.items[search.excluded.offsets[user] : search.excluded.offsets[user + 1]]:
        profile.state[row_for(profile, item)] = BARRED
    for row in range(1, profile.sizes[HISTORY_ROWS] + 1):
        if search.repeat_filter == _FILTER_SEEN or (
            search.repeat_filter == _FILTER_PURCHASED and profile.pairs[row, PURCHASES] > 0
        ):
            profile.state[row] = BARRED
