"""How readily each user takes up a product that has just been launched."""

import numpy as np
from scipy import sparse

from purerec.response.features.items import first_meetings
from purerec.response.snapshot import Snapshot
from purerec.runtime.arrays import Floats, Ints

_HALF_LIFE = 3.0  # of an event, in horizons
_OLD_ITEM_WEIGHT, _PRIOR_LAUNCHES, _PRIOR_ITEMS = 0.05, 0.1, 30.0


def launch_appeal(snapshot: Snapshot, items: Ints) -> Floats:
    """(items, users) In proportion to the chance that each user buys each item soon after its launch.

    It is how many products the user took up in their first horizon, times how much more than other users they choose
    products whose name and attributes are like this one's.
    """
    histories, count = snapshot.histories, len(snapshot.item_value)
    first = first_meetings(histories, count)
    offsets = np.append(0, np.cumsum(first))[histories.offsets]
    item, time = histories.item[first], histories.time[first]
    weight, launched = np.exp2(time / np.float32(_HALF_LIFE)), np.zeros(count, np.float32)
    np.minimum.at(launched, item, time)
    # What sold in the log's first weeks was not launched then.
    early = (time - launched[item] < 1) & (launched[item] > launched.min() + 0.5)
    shape = len(offsets) - 1, count
    chosen = sparse.csr_array((weight, item, offsets), shape)
    tried, launches = chosen.sum(axis=1), sparse.csr_array((weight * early, item, offsets), shape).sum(axis=1)
    content = snapshot.content.terms
    terms = sparse.csr_array(
        (content.weight, content.column, content.offsets), (count, content.column.max(initial=0) + 1)
    )
    alike = (chosen @ (terms @ terms[items].T).power(2).toarray()).T
    usual = alike.sum(axis=1, keepdims=True) / max(tried.sum(), 1e-9)
    taste = (np.where(usual > 0, alike / np.maximum(usual, 1e-30), tried) + _PRIOR_ITEMS) / (tried + _PRIOR_ITEMS)
    return (launches + _OLD_ITEM_WEIGHT * tried + _PRIOR_LAUNCHES) * taste
