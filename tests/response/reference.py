"""Every feature's definition in plain NumPy, for one user and item. The tests hold the fast code to it."""

import numpy as np
from scipy import sparse

from purerec.data import Kind
from purerec.data.windows import VISIT_GAP
from purerec.response.features.items import OLD
from purerec.response.snapshot import Snapshot


def user_features(snapshot: Snapshot, user: int) -> dict[str, float]:
    items, times, _, _, visit_times = _events(snapshot, user)
    distinct = len(set(items))
    return {
        "user_visits": np.log1p(len(set(visit_times))),
        "user_recent": np.log(0.1 + np.exp2(visit_times).sum()),
        "user_items": np.log1p(distinct),
        "user_repeat_rate": np.log((1 + len(items)) / (1 + distinct)),
        "user_idle": np.log(VISIT_GAP - times[-1]),
        "user_age": np.log(VISIT_GAP + min(-times[0], OLD)),
        "user_unclicked": np.log1p(snapshot.user_unclicked[user]),
        "stranger": 0,
        "newness": 3 / (3 + distinct),
    }


def history_features(snapshot: Snapshot, user: int, item: int) -> dict[str, float]:
    """Those of an item in the user's history. For any other they are all 0."""
    items, times, kinds, visits, visit_times = _events(snapshot, user)
    own = items == item
    count, idle = len(set(visits[own])), VISIT_GAP - times[own][-1]
    return {
        "seen": 1,
        "visits": np.log(count),
        "recent": np.log(0.01 + np.exp2(visit_times[own]).sum()),
        "lasting": np.log(0.01 + np.exp2(visit_times[own] / 4).sum()),
        "idle": np.log(idle),
        "visits_missed": np.log1p(visits[-1] - visits[own][-1]),
        "visit_share": np.log(count / (3 + visits[-1] - visits[own][0])),
        "overdue": np.log(idle * count / (VISIT_GAP - times[own][0])),
        "purchases": np.log1p(np.sum(kinds[own] == Kind.PURCHASE)),
    }


def taste_features(snapshot: Snapshot, user: int, item: int) -> dict[str, float]:
    """For a user with few enough items that all of them lend their neighbours and terms."""
    items, _, _, visits, visit_times = _events(snapshot, user)
    lasting, (offsets, others, similarities) = np.exp2(visit_times / 4), snapshot.neighbours
    sources = np.unique(items)
    weights = np.sqrt([lasting[items == source].sum() + 1e-3 for source in sources])
    fading = 0.5 ** np.array([visits[-1] - visits[items == source][-1] for source in sources])
    table = sparse.csr_matrix((similarities, others, offsets), (len(offsets) - 1,) * 2).toarray()
    near, closest = table[sources, item], others[offsets[item] : offsets[item + 1]][:32]
    hops = table[item, closest] @ np.average(table[sources], axis=0, weights=weights)[closest]
    category = snapshot.item_category[item]
    alike = snapshot.item_category[items] == category
    usual = snapshot.category_shares[:, category]
    share = (lasting[alike].sum() + 5 * usual[snapshot.user_group[user]]) / (lasting.sum() + 5)
    terms = snapshot.content.terms
    vectors = sparse.csr_matrix((terms.weight, terms.column, terms.offsets))
    own, other = vectors[sources].toarray(), vectors[item].toarray()[0]
    return {
        "content_match": np.log(0.003 + np.mean(own @ other)),
        "content_match_latest": np.log(0.003 + np.average(own @ other * fading, weights=weights)),
        "content_cover": np.log(0.03 + own.max(axis=0) @ other),
        "near": np.log1p(3000 * np.average(near, weights=weights)),
        "near_hops": np.log1p(3000 * hops) if np.diff(offsets).max() > 32 else 0,
        "near_latest": np.log1p(3000 * np.average(near * fading, weights=weights)),
        "category_events": np.log1p(alike.sum()),
        "category_lift": np.log(share / usual[-1]),
        "category_share": np.log(share),
        "affinity": snapshot.embeddings.users[user] @ snapshot.embeddings.items[item],
    }


def next_item_features(snapshot: Snapshot, user: int, item: int) -> dict[str, float]:
    """For a user with at most 128 events."""
    (vectors, _, bias, successors), (items, times, *_) = snapshot.next_items, _events(snapshot, user)
    ages = np.unique(-times, return_inverse=True)[1]
    weights = (ages < 12) / (1 + ages)
    follows = sparse.csr_matrix(successors[::-1], (len(bias), len(bias)))[:, item].toarray().ravel()

    def cosine(context: np.ndarray) -> float:
        return context @ vectors[item] / np.linalg.norm(context) / max(np.linalg.norm(vectors[item]), 0.1)

    return {
        "follows": np.log1p(10 * weights[-12:] @ follows[items[-12:]]),
        "next_match": cosine(weights @ vectors[items]),
        "next_match_latest": cosine((ages == 0) @ vectors[items]),
        "next_logit": 9 * cosine(weights @ vectors[items]) + bias[item],
    }


def item_features(snapshot: Snapshot, item: int, unclicked: np.ndarray) -> dict[str, float]:
    """`unclicked` counts each item's impressions without a click."""
    histories, values = snapshot.histories, snapshot.item_value
    own, time, bought = histories.item == item, histories.time, histories.kind == Kind.PURCHASE
    first, everything = np.zeros(len(time), bool), np.ones(len(time))
    first[np.unique(histories.user.astype(np.int64) * len(values) + histories.item, return_index=True)[1]] = True
    period = (-2 * time).astype(int)
    shares = np.array([own[period == number].mean() for number in range(min(period.max() + 1, 12))])

    def share(weights: np.ndarray) -> float:
        return np.log((weights[own].sum() + 0.1) / (weights.sum() + 1))

    def rate(successes: np.ndarray, more_trials: np.ndarray = 0 * unclicked) -> float:
        usual = (successes.sum() + 1) / (len(time) + more_trials.sum() + 2)
        return np.log((successes[own].sum() + 20 * usual) / (own.sum() + more_trials[item] + 20))

    return {
        "popularity_now": share(np.exp2(4 * time)),
        "popularity_recent": share(np.exp2(time)),
        "popularity_lasting": share(np.exp2(time / 3)),
        "popularity_median": np.log(np.median(shares) + 4 / (len(time) + 1)),
        "popularity_steady": np.log(np.sqrt(shares).mean() ** 2 + 4 / (len(time) + 1)),
        "popularity_first_time": share(first * np.exp2(2 * time)),
        "popularity_ever": share(first),
        "trend": share(np.exp2(4 * time)) - share(np.exp2(time / 3)),
        "item_repeat_rate": rate(~first),
        "item_new": float(not own.any()),
        "item_novelty": 1 / (1 + first[own].sum()),
        "item_idle": np.log(VISIT_GAP - time[own].max(initial=time.min())),
        "item_age": np.log(VISIT_GAP + min(-time[own].min(initial=0), OLD)),
        "item_click_rate": rate(everything, unclicked) if unclicked.any() else 0,
        "item_conversion_rate": 0 if bought.all() else rate(bought),
        "item_value": np.log(max(values[item] / np.median(np.abs(values)), 0.01)),
    }


def repeat_features(snapshot: Snapshot) -> dict[str, np.ndarray]:
    """For every item, in a log with purchases."""
    category, bought = snapshot.item_category, snapshot.histories.kind == Kind.PURCHASE
    pairs, gaps = [], []
    for user in np.unique(snapshot.histories.user[bought]):
        items, _, _, visits, starts = _events(snapshot, user, bought)
        for item in np.unique(items):
            between = np.diff(np.unique(starts[items == item]))
            pairs.append((item, int(2 * np.log2(1 + visits[-1] - visits[items == item][0])), len(between) > 0))
            gaps += [(item, np.log(gap)) for gap in between]
    (pair_item, band, repeated), (gap_item, log_gap) = np.array(pairs).T, np.array(gaps).T
    chance = np.array([repeated[band == own].mean() for own in band])

    def shrunk(item: int, owner: np.ndarray, sums: np.ndarray, counts: np.ndarray, estimate: float) -> float:
        for rows in (category[owner.astype(int)] == category[item], owner == item):
            estimate = (sums[rows].sum() + 2 * estimate) / (counts[rows].sum() + 2)
        return estimate

    def recurs(rows: np.ndarray) -> float:
        return 1.0 if repeated[rows].any() else min((2 / (2 + chance[rows].sum())) ** 2 / 0.2, 1.0) ** 2

    every, ones = range(len(category)), np.ones(len(gaps))
    return {
        "item_repeat_lift": np.log([shrunk(item, pair_item, repeated, chance, 1) for item in every]),
        "item_recurs": np.log(
            [min(recurs(pair_item == item), recurs(category[pair_item] == category[item])) for item in every]
        ),
        "item_interval": np.array([shrunk(item, gap_item, log_gap, ones, log_gap.mean()) for item in every]),
    }


def season(snapshot: Snapshot, item: int, year: float) -> float:
    """For a log longer than a `year` of horizons."""
    items, period = snapshot.histories.item, np.ceil(snapshot.histories.time + year)
    growth, rise = (np.sum(period == 1) + 1) / (np.sum(period == 0) + 1), 1.0
    for rows, prior in ((snapshot.item_category[items] == snapshot.item_category[item], 20), (items == item, 5)):
        rise = (np.sum(period[rows] == 1) + prior * rise) / (growth * np.sum(period[rows] == 0) + prior)
    return np.log(rise)


def _events(snapshot: Snapshot, user: int, among: np.ndarray | bool = True) -> tuple[np.ndarray, ...]:
    """Each event's item, time and kind, and its visit's number and start."""
    items, times, kinds = (column[(snapshot.histories.user == user) & among] for column in snapshot.histories[1:])
    starts = [times[0]]
    for time in times[1:]:
        starts.append(time if time - starts[-1] > VISIT_GAP else starts[-1])
    return items, times, kinds, np.unique(starts, return_inverse=True)[1] + 1, np.array(starts)
