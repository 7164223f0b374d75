"""The features of a user and a candidate, from which a response is predicted. Nearly all are logarithms."""

import numpy as np

from purerec.policy import row_dot
from purerec.response.audience import Audience
from purerec.response.features.items import ITEM_FEATURES, OLD, VISIT_GAP
from purerec.response.retrieval.profile import (
    FIRST_TIME,
    FIRST_VISIT,
    HISTORY_ROWS,
    LAST_TIME,
    LAST_VISIT,
    LASTING,
    NEAR,
    NEAR_LATEST,
    PURCHASES,
    RECENT,
    VISITS,
    Profile,
)
from purerec.response.snapshot import ItemFacts
from purerec.runtime.arrays import Floats32, Ints32
from purerec.runtime.jit import formula, leaf

HISTORY_FEATURES = ("visits", "recent", "lasting", "idle", "visits_missed", "visit_share", "overdue", "purchases")
TASTE_FEATURES = ("near", "near_latest", "category_events", "category_lift", "category_share")
USER_FEATURES = (
    "user_visits",
    "user_recent",
    "user_items",
    "user_repeat_rate",
    "user_idle",
    "user_age",
    "user_unclicked",
    "stranger",
    "newness",
)
# Each is a feature times the user's newness: with little history, popularity says more and affinity less.
NEWCOMER_FEATURES = {
    "newcomer_popularity": "popularity_now",
    "newcomer_first_time": "popularity_first_time",
    "newcomer_affinity": "affinity",
}
_LOGGED = (*HISTORY_FEATURES, *TASTE_FEATURES)
FEATURES = (*_LOGGED, "seen", "affinity", *ITEM_FEATURES, *NEWCOMER_FEATURES, *USER_FEATURES)
SEEN, AFFINITY, CATEGORY_EVENTS = (FEATURES.index(name) for name in ("seen", "affinity", "category_events"))
_TASTE_START, _ITEM_START, _USER_START = len(HISTORY_FEATURES), AFFINITY + 1, len(FEATURES) - len(USER_FEATURES)
_CATEGORY_PRIOR_EVENTS = 5.0
_NEW_ITEMS = 3.0  # a user with this many items is half new
_NEWCOMER_ROWS = [(FEATURES.index(name), FEATURES.index(source)) for name, source in NEWCOMER_FEATURES.items()]
_NEWNESS = FEATURES.index("newness")


def finish_features(features: Floats32) -> None:
    """The steps that NumPy takes after the kernels, a whole row at a time."""
    np.log(features[: len(_LOGGED)], out=features[: len(_LOGGED)])
    for row, source in _NEWCOMER_ROWS:
        np.multiply(features[source], features[_NEWNESS], out=features[row])


@leaf
def write_user_features(profile: Profile, audience: Audience, user: int, out: Floats32) -> None:
    totals, events = profile.totals, audience.stops[user] - audience.starts[user]
    out[0] = np.log(1.0 + totals[VISITS])
    out[1] = np.log(0.1 + totals[RECENT])
    out[2] = np.log(1.0 + profile.sizes[HISTORY_ROWS])
    out[3] = np.log((1.0 + events) / (1.0 + profile.sizes[HISTORY_ROWS]))
    out[4] = np.log(VISIT_GAP - totals[LAST_TIME])
    out[5] = np.log(VISIT_GAP + min(-totals[FIRST_TIME], OLD))
    out[6] = np.log(1.0 + audience.unclicked[user])
    out[7] = audience.stranger[user]
    out[8] = _NEW_ITEMS / (_NEW_ITEMS + profile.sizes[HISTORY_ROWS])


@formula
def write_history_features(profile: Profile, row: int, out: Floats32, column: int) -> None:
    seen = row <= profile.sizes[HISTORY_ROWS]
    out[SEEN, column] = seen
    if not seen:
        for feature in range(_TASTE_START):
            out[feature, column] = 1
        return
    pair, user_visits = profile.pairs[row], profile.totals[VISITS]
    idle = VISIT_GAP - pair[LAST_TIME]
    out[0, column] = pair[VISITS]
    out[1, column] = 0.01 + pair[RECENT]
    out[2, column] = 0.01 + pair[LASTING]
    out[3, column] = idle
    out[4, column] = 1 + user_visits - pair[LAST_VISIT]
    out[5, column] = pair[VISITS] / (3 + user_visits - pair[FIRST_VISIT])
    out[6, column] = idle * pair[VISITS] / (VISIT_GAP - pair[FIRST_TIME])
    out[7, column] = 1 + pair[PURCHASES]


@formula
def write_taste_features(profile: Profile, facts: ItemFacts, group: int, row: int, out: Floats32, column: int) -> None:
    category = facts.category[profile.item[row]]
    expected = _CATEGORY_PRIOR_EVENTS * facts.category_shares[group, category]
    share = (profile.category_events[category, 1] + expected) / (profile.totals[LASTING] + _CATEGORY_PRIOR_EVENTS)
    out[_TASTE_START, column] = 1 + 3000 * profile.near[row, NEAR]
    out[_TASTE_START + 1, column] = 1 + 3000 * profile.near[row, NEAR_LATEST]
    out[_TASTE_START + 2, column] = 1 + profile.category_events[category, 0]
    out[_TASTE_START + 3, column] = share / facts.category_shares[-1, category]
    out[_TASTE_START + 4, column] = share


@leaf
def write_item_features(
    facts: ItemFacts, items: Ints32, vectors: Floats32, user: int, out: Floats32, start: int
) -> None:
    """In short loops, so that the processor waits for several items' rows at once."""
    for place in range(len(items)):
        out[AFFINITY, start + place] = row_dot(facts.vectors, items[place], vectors, user)
    for feature in range(facts.features.shape[1]):
        columns = out[_ITEM_START + feature, start:]
        for place in range(len(items)):
            columns[place] = facts.features[np.uint32(items[place]), feature]


@leaf
def repeat_user_features(user_features: Floats32, out: Floats32, start: int, stop: int) -> None:
    for feature in range(len(user_features)):
        columns = out[_USER_START + feature, start:stop]
        for column in range(len(columns)):
            columns[column] = user_features[feature]
