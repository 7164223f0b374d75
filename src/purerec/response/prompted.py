"""Events that the shop's own slates caused. They are in a user's history, but say nothing of their taste."""

import numpy as np

from purerec.data import Kind
from purerec.response.audience import Audience
from purerec.response.histories import ItemLists, rows_of
from purerec.response.search import Bar
from purerec.response.snapshot import Snapshot
from purerec.runtime.arrays import Ints


def without_prompted(
    snapshot: Snapshot, audience: Audience, users: Ints, bar: Bar = Bar.NOTHING
) -> tuple[Audience, ItemLists, ItemLists]:
    """The audience as the heads learnt to see it, the items of the events left out, and those that `bar` keeps out.

    `users` are its rows in the snapshot, or -1.
    """
    prompted, count = snapshot.prompted, len(users)
    if prompted is None or not len((own_rows := rows_of(prompted.offsets, users))[1]):
        return audience, ItemLists.empty(count), ItemLists.empty(count)
    items, time, kind = prompted.item[own_rows[1]], prompted.time[own_rows[1]], prompted.kind[own_rows[1]]
    left_out = ItemLists(own_rows[0], items)
    offsets, rows = rows_of(np.column_stack([audience.starts, audience.stops]).ravel(), 2 * np.arange(count))
    user = np.repeat(np.arange(count), np.diff(offsets))
    events = (user << 32 | audience.item[rows]) + 1j * audience.time[rows]
    kept = ~np.isin(events, (left_out.user << 32 | items) + 1j * time)
    offsets, rows = np.searchsorted(user[kept], np.arange(count + 1)), rows[kept]
    own = audience._replace(
        starts=offsets[:-1],
        stops=offsets[1:],
        item=audience.item[rows],
        time=audience.time[rows],
        kind=audience.kind[rows],
        stranger=audience.stranger | (np.diff(offsets) == 0),
    )
    barred = (bar == Bar.SEEN) | (bar == Bar.PURCHASED) & (kind == Kind.PURCHASE)
    return own, left_out, ItemLists.from_pairs(left_out.user[barred], items[barred], count)
