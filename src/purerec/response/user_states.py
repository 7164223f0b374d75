"""A batch of users as the kernels read them: known or anonymous, and either kind with fresh events."""

from typing import NamedTuple

import numpy as np

from purerec.response.histories import Histories
from purerec.response.snapshot import Snapshot
from purerec.runtime.arrays import Flags, Floats32, Ints, Ints32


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


def states_of(snapshot: Snapshot, users: np.ndarray) -> UserStates:
    """`users` are rows of the snapshot, or -1 for someone unknown. Those without history get their group's taste."""
    histories, all_known = snapshot.histories, min(users.tolist(), default=0) >= 0

    def of_known(by_user: np.ndarray, otherwise: int) -> np.ndarray:
        if all_known:
            return by_user[users]
        values, known = np.full((len(users), *by_user.shape[1:]), otherwise, by_user.dtype), users >= 0
        values[known] = by_user[users[known]]
        return values

    starts, stops = of_known(histories.offsets[:-1], 0), of_known(histories.offsets[1:], 0)
    group, unclicked = of_known(snapshot.user_group, -1), of_known(snapshot.user_unclicked, 0)
    own = of_known(snapshot.embeddings.users, 0)
    vectors = np.where(own.any(axis=1, keepdims=True), own, snapshot.group_vectors.take(group, axis=0))
    return UserStates(starts, stops, *histories[1:], vectors, group, unclicked, anonymous=starts == stops)


def with_events(snapshot: Snapshot, states: UserStates, fresh: Histories) -> UserStates:
    """Add each user's `fresh` events to their history, and move their vector by what those events say."""
    embeddings, vectors, merged = snapshot.embeddings, states.vectors.copy(), []
    for user, (start, stop) in enumerate(zip(states.starts.tolist(), states.stops.tolist(), strict=True)):
        old: list[np.ndarray] = [column[start:stop] for column in (states.item, states.time, states.kind)]
        new: list[np.ndarray] = [column[fresh.offsets[user] : fresh.offsets[user + 1]] for column in fresh[1:]]
        if not len(new[0]):
            merged.append(old)
            continue
        if stop > start and new[1].min() <= old[1][-1] and new[1].any():
            # A caller's export may overlap the fitted log. An event with no time of its own is always fresh.
            is_fresh = (new[1] == 0) | ~np.isin(new[0] + 1j * new[1], old[0] + 1j * old[1])
            new = [column[is_fresh] for column in new]
        item, time, kind = (np.concatenate(both) for both in zip(old, new, strict=True))
        order = time.argsort(kind="stable")
        merged.append([item[order], time[order], kind[order]])
        if stop == start:
            vectors[user] = embeddings.fold_in(item, time)
        elif len(new[0]):
            vectors[user] += embeddings.fold_in_change(item, time, stop - start)
    stops = np.cumsum([len(item) for item, _, _ in merged])
    item, time, kind = (np.concatenate(column) for column in zip(*merged, strict=True))
    starts = np.concatenate(([0], stops[:-1]))
    return states._replace(starts=starts, stops=stops, item=item, time=time, kind=kind, vectors=vectors)
