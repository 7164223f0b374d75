"""Events that the shop's own slates caused. They are in a user's history, but say nothing of their taste."""

import numpy as np

from purerec.data import Kind
from purerec.response.histories import ItemLists, rows_of
from purerec.response.search import RepeatFilter
from purerec.response.snapshot import Snapshot
from purerec.response.user_states import UserStates
from purerec.runtime.arrays import Ints


def without_prompted(
    snapshot: Snapshot, states: UserStates, users: Ints, repeat_filter: RepeatFilter = RepeatFilter.NOTHING
) -> tuple[UserStates, ItemLists, ItemLists]:
    """The users without their prompted events, those events' items, and the ones that `repeat_filter` bars.

    `users` are their rows in the snapshot, or -1.
    """
    prompted, count = snapshot.prompted, len(users)
    if prompted is None or not len((own_rows := rows_of(prompted.offsets, users))[1]):
        return states, ItemLists.empty(count), ItemLists.empty(count)
    items, time, kind = prompted.item[own_rows[1]], prompted.time[own_rows[1]], prompted.kind[own_rows[1]]
    left_out = ItemLists(own_rows[0], items)
    offsets, rows = states.event_rows()
    user = np.repeat(np.arange(count), np.diff(offsets))
    events = (user << 32 | states.item[rows]) + 1j * states.time[rows]
    kept = ~np.isin(events, (left_out.user << 32 | items) + 1j * time)
    offsets, rows = np.searchsorted(user[kept], np.arange(count + 1)), rows[kept]
    own = states._replace(
        starts=offsets[:-1],
        stops=offsets[1:],
        item=states.item[rows],
        time=states.time[rows],
        kind=states.kind[rows],
        anonymous=states.anonymous | (np.diff(offsets) == 0),
    )
    barred = (repeat_filter == RepeatFilter.SEEN) | (repeat_filter == RepeatFilter.PURCHASED) & (kind == Kind.PURCHASE)
    return own, left_out, ItemLists.from_pairs(left_out.user[barred], items[barred], count)
