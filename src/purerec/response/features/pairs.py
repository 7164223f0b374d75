"""The kernels that write the features of a user and a candidate. tests/response/reference.py defines them."""

import numpy as np

from purerec.data.windows import VISIT_GAP
from purerec.policy import prefetch_row, row_dot
from purerec.response.features.items import OLD
from purerec.response.features.profile import (
    FIRST_TIME,
    FIRST_VISIT,
    HISTORY_ROWS,
    LARGEST,
    LAST_TIME,
    LAST_VISIT,
    LASTING,
    MEAN,
    MEAN_LATEST,
    NEAR,
    NEAR_LATEST,
    PURCHASES,
    RECENT,
    TERMS,
    VISITS,
    Profile,
)
from purerec.response.features.table import (
    FEATURES,
    HISTORY,
    ITEM_FEATURES,
    ROW,
    TABLE,
    USER_COLUMN,
    USER_FEATURES,
    Log,
    feature_rows,
)
from purerec.response.snapshot import NEIGHBOURS, ItemFacts, Neighbours
from purerec.response.user_states import UserStates
from purerec.runtime.arrays import Floats32, Ints32
from purerec.runtime.jit import formula, leaf

_CATEGORY_PRIOR_EVENTS = 5.0
_MIN_MATCH = 0.003
_NEW_ITEMS = 3.0  # a user with this many items is half new
_LOGGED_HISTORY_ROWS = tuple(row for row in feature_rows(HISTORY) if TABLE[row].transform == Log())
_ITEM_ROWS, _USER_ROWS = (np.array(list(map(FEATURES.index, names))) for names in (ITEM_FEATURES, USER_FEATURES))


@leaf
def write_user_features(profile: Profile, states: UserStates, user: int, out: Floats32) -> None:
    totals, events = profile.totals, states.stops[user] - states.starts[user]
    out[USER_COLUMN.user_visits] = np.log(1.0 + totals[VISITS])
    out[USER_COLUMN.user_recent] = np.log(0.1 + totals[RECENT])
    out[USER_COLUMN.user_items] = np.log(1.0 + profile.sizes[HISTORY_ROWS])
    out[USER_COLUMN.user_repeat_rate] = np.log((1.0 + events) / (1.0 + profile.sizes[HISTORY_ROWS]))
    out[USER_COLUMN.user_idle] = np.log(VISIT_GAP - totals[LAST_TIME])
    out[USER_COLUMN.user_age] = np.log(VISIT_GAP + min(-totals[FIRST_TIME], OLD))
    out[USER_COLUMN.user_unclicked] = np.log(1.0 + states.unclicked[user])
    out[USER_COLUMN.stranger] = states.anonymous[user]
    out[USER_COLUMN.newness] = _NEW_ITEMS / (_NEW_ITEMS + profile.sizes[HISTORY_ROWS])


@formula
def write_history_features(profile: Profile, row: int, out: Floats32, column: int) -> None:
    seen = row <= profile.sizes[HISTORY_ROWS]
    out[ROW.seen, column] = seen
    if not seen:
        for feature in _LOGGED_HISTORY_ROWS:
            out[feature, column] = 1
        return
    pair, user_visits = profile.pairs[row], profile.totals[VISITS]
    idle = VISIT_GAP - pair[LAST_TIME]
    out[ROW.visits, column] = pair[VISITS]
    out[ROW.recent, column] = 0.01 + pair[RECENT]
    out[ROW.lasting, column] = 0.01 + pair[LASTING]
    out[ROW.idle, column] = idle
    out[ROW.visits_missed, column] = 1 + user_visits - pair[LAST_VISIT]
    out[ROW.visit_share, column] = pair[VISITS] / (3 + user_visits - pair[FIRST_VISIT])
    out[ROW.overdue, column] = idle * pair[VISITS] / (VISIT_GAP - pair[FIRST_TIME])
    out[ROW.purchases, column] = 1 + pair[PURCHASES]


@formula
def write_taste_features(profile: Profile, facts: ItemFacts, group: int, row: int, out: Floats32, column: int) -> None:
    category = facts.category[profile.item[row]]
    expected = _CATEGORY_PRIOR_EVENTS * facts.category_shares[group, category]
    share = (profile.category_events[category, 1] + expected) / (profile.totals[LASTING] + _CATEGORY_PRIOR_EVENTS)
    out[ROW.near, column] = 1 + 3000 * profile.near[row, NEAR]
    out[ROW.near_latest, column] = 1 + 3000 * profile.near[row, NEAR_LATEST]
    hops = _near_hops(profile, facts.neighbours, profile.item[row]) if facts.second_hop else np.float32(0)
    out[ROW.near_hops, column] = 1 + 3000 * hops
    out[ROW.category_events, column] = 1 + profile.category_events[category, 0]
    out[ROW.category_lift, column] = share / facts.category_shares[-1, category]
    out[ROW.category_share, column] = share
    match = latest = cover = np.float32(0)
    if profile.sizes[TERMS]:
        terms, item = facts.content.terms, profile.item[row]
        for entry in range(terms.offsets[item], terms.offsets[item + 1]):
            term, weight = np.uint32(terms.column[entry]), terms.weight[entry]
            match += weight * profile.term_weights[term, MEAN]
            latest += weight * profile.term_weights[term, MEAN_LATEST]
            cover += weight * profile.term_weights[term, LARGEST]
    out[ROW.content_match, column], out[ROW.content_match_latest, column] = _MIN_MATCH + match, _MIN_MATCH + latest
    out[ROW.content_cover, column] = 10 * _MIN_MATCH + cover


@leaf
def _near_hops(profile: Profile, neighbours: Neighbours, item: int) -> np.float32:
    """How near the item's own neighbours are. Beside `near`, it tells a direct link from one of the same crowd."""
    start, total = neighbours.offsets[item], np.float32(0)
    for link in range(np.uint64(start), np.uint64(min(neighbours.offsets[item + 1], start + NEIGHBOURS))):
        row = np.uint32(profile.row_of[np.uint32(neighbours.item[link])])
        total += neighbours.similarity[link] * profile.near[row, NEAR]
    return total


@leaf
def write_item_features(
    facts: ItemFacts, items: Ints32, vectors: Floats32, user: int, out: Floats32, start: int
) -> None:
    """In short loops, so that the processor waits for several items' rows at once."""
    for item in items:
        prefetch_row(facts.vectors, item)
        prefetch_row(facts.features, item)
    for place in range(len(items)):
        out[ROW.affinity, start + place] = row_dot(facts.vectors, items[place], vectors, user)
    for feature in range(facts.features.shape[1]):
        columns = out[_ITEM_ROWS[feature], start:]
        for place in range(len(items)):
            columns[place] = facts.features[np.uint32(items[place]), feature]


@leaf
def repeat_user_features(user_features: Floats32, out: Floats32, start: int, stop: int) -> None:
    for feature in range(len(user_features)):
        columns = out[_USER_ROWS[feature], start:stop]
        for column in range(len(columns)):
            columns[column] = user_features[feature]
