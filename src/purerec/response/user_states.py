"""A batch of users as the kernels read them: known or anonymous, and either kind with fresh events."""

from typing import NamedTuple

import numpy as np

from purerec.response.embeddings.fold_in import ItemSpace, add_fold_in
from purerec.response.histories import Histories, rows_of
from purerec.response.snapshot import Snapshot
from purerec.runtime.arrays import Flags, Floats32, Ints, Ints32
from purerec.runtime.jit import formula, kernel


class UserStates(NamedTuple):
    """User u's events are rows `starts[u]:stops[u]` of `item`, `time` and `kind`, oldest first."""

    starts: Ints
    stops: Ints
    item: Ints32
    time: Floats32
    kind: np.ndarray
    vectors: Floats32  # (users, d)
    group: Ints32
    unclicked: Ints32
    anonymous: Flags  # the fit saw no event of theirs, so a short history need not mean a light user

    @property
    def cold(self) -> Flags:
        return self.starts == self.stops

    def event_rows(self) -> tuple[Ints, Ints]:
        """The offsets and the rows of all the users' events, one user after another."""
        return rows_of(np.column_stack([self.starts, self.stops]).ravel(), 2 * np.arange(len(self.starts)))


def states_of(snapshot: Snapshot, users: np.ndarray) -> UserStates:
    """`users` are rows of the snapshot, or -1 for someone unknown. Those without history get their group's taste."""
    histories, all_known = snapshot.histories, min(users.tolist(), default=0) >= 0

    def of_known(by_user: np.ndarray, otherwise: int) -> np.ndarray:
        if all_known:
            return by_user.take(users, axis=0)
        values, known = np.full((len(users), *by_user.shape[1:]), otherwise, by_user.dtype), users >= 0
        values[known] = by_user[users[known]]
        return values

    starts, stops = of_known(histories.offsets[:-1], 0), of_known(histories.offsets[1:], 0)
    group, unclicked = of_known(snapshot.user_group, -1), of_known(snapshot.user_unclicked, 0)
    vectors = of_known(snapshot.embeddings.users, 0)
    if not vectors.all():
        vectors = np.where(vectors.any(axis=1, keepdims=True), vectors, snapshot.group_vectors.take(group, axis=0))
    return UserStates(starts, stops, *histories[1:], vectors, group, unclicked, anonymous=starts == stops)


def with_events(snapshot: Snapshot, states: UserStates, fresh: Histories) -> UserStates:
    """Add each user's `fresh` events to their history, and move their vector by what those events say."""
    users, room = len(states.starts), sum((states.stops - states.starts).tolist()) + len(fresh.item)
    events = np.empty(room, np.int32), np.empty(room, np.float32), np.empty(room, np.uint8)
    spans = np.empty(users, np.int64), np.empty(users, np.int64)
    merged = UserStates(*spans, *events, states.vectors.copy(), states.group, states.unclicked, states.anonymous)
    if (count := _merge(snapshot.embeddings.space, states, fresh, merged)) == room:
        return merged
    return merged._replace(item=merged.item[:count], time=merged.time[:count], kind=merged.kind[:count])


@kernel
def _merge(space: ItemSpace, states: UserStates, fresh: Histories, merged: UserStates) -> int:
    """Fill `merged`, and return its number of events. A fresh event goes after the earlier ones of the same time."""
    is_fresh, at = np.zeros(len(merged.item), np.bool_), 0
    for user in range(len(states.starts)):
        start, stop, added = states.starts[user], states.stops[user], 0
        merged.starts[user], old = at, start
        for new in range(fresh.offsets[user], fresh.offsets[user + 1] + 1):
            is_last = new == fresh.offsets[user + 1]
            while old < stop and (is_last or states.time[old] <= fresh.time[new]):
                _put(merged, at, states.item[old], states.time[old], states.kind[old])
                at, old = at + 1, old + 1
            if not (is_last or _is_among(states, start, old, fresh.item[new], fresh.time[new])):
                _put(merged, at, fresh.item[new], fresh.time[new], fresh.kind[new])
                is_fresh[at], at, added = True, at + 1, added + 1
        merged.stops[user], own = at, slice(merged.starts[user], at)
        if added:
            if start == stop:
                merged.vectors[user] = 0  # It was their group's.
            add_fold_in(space, merged.item[own], merged.time[own], is_fresh[own], merged.vectors[user])
    return at


@formula
def _put(states: UserStates, row: int, item: int, time: float, kind: int) -> None:
    at = np.uint64(row)
    states.item[at], states.time[at], states.kind[at] = item, time, kind


@formula
def _is_among(states: UserStates, start: int, stop: int, item: int, time: float) -> bool:
    """A caller's export may overlap the fitted log. An event with no time of its own is always fresh."""
    while time != 0 and stop > start and states.time[stop - 1] == time:
        stop -= 1
        if states.item[stop] == item:
            return True
    return False
