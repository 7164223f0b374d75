"""The table and the features against plain NumPy, on dense matrices."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse

from purerec.data import read_dataset
from purerec.response import Timeline
from purerec.response.placements import Activity, table
from purerec.response.placements.features import FEATURES, FLOORS
from purerec.response.placements.scratch import CLOSEST, CONTEXT_ITEMS, HISTORY_EVENTS, HOP_ITEMS
from purerec.response.placements.spreading import DECAY
from purerec.response.placements.table import ITEM_FEATURES, MEASURES, STEPS, count_pairs
from tests.response.placements.store import ITEMS, Store, ids, make_events

EVENTS = make_events(users=200)


def dense(pairs):
    """(MEASURES, items, items)"""
    matrices = np.zeros((len(MEASURES), ITEMS, ITEMS))
    owner = np.repeat(np.arange(ITEMS), np.diff(pairs.offsets))
    matrices[:, owner, pairs.item] = (pairs.strengths.reshape(-1, len(MEASURES)).T / STEPS) ** 2
    return matrices


def counted(activity, sequences, until):
    sums = np.zeros((6, ITEMS, ITEMS))
    for rows in np.split(sequences.rows, sequences.offsets[1:-1]):
        rows = rows[activity.progress[rows] < until]
        for here, row in enumerate(rows):
            fresh = 0.5 ** ((until - activity.progress[row]) / np.array([0.15, 0.03]))
            for there, other in enumerate(activity.item[rows]):
                if step := there - here:
                    near = 1 / abs(step) if sequences.ordered else (len(rows) - 1) ** -0.5
                    after, adjacent = (
                        (near * (step > 0), step == 1)
                        if sequences.ordered
                        else (4 * near**2 * fresh[0] ** 0.5, near**2)
                    )
                    sums[:, activity.item[row], other] += [near, after, adjacent, *near * fresh, 0]
    totals, tastes = 1 + sums.sum(axis=2, keepdims=True), np.zeros((activity.user.max() + 1, ITEMS))
    rows = sequences.rows[activity.progress[sequences.rows] < until]
    np.add.at(tastes, (activity.user[rows], activity.item[rows]), 0.25 ** (until - activity.progress[rows]))
    tastes = np.sqrt(tastes[tastes.any(axis=1)])
    sums[5] = tastes.T @ (tastes / tastes.sum(axis=1, keepdims=True)) * (1 - np.eye(ITEMS))
    totals[5, :, 0] += tastes.sum(axis=0)
    return np.array([*sums / totals, sums[0] / np.sqrt(totals[0] * totals[0].T), sums[0] / totals[0].T])


@pytest.mark.parametrize("found", [Activity.visits, Activity.orders])
def test_the_table_holds_the_weighted_pairs_before_a_moment(found, monkeypatch):
    activity = Activity.of(Timeline.of(read_dataset(EVENTS, pl.DataFrame({"item_id": ids(range(ITEMS))})), 0), 0)
    sequences = found(activity)
    pairs, expected = count_pairs(activity, sequences, ITEMS, 0.8), counted(activity, sequences, 0.8)
    assert dense(pairs) == pytest.approx(expected, abs=1e-4)
    early = activity.item[sequences.rows][activity.progress[sequences.rows] < 0.8]
    counts, features = (
        np.bincount(early, minlength=ITEMS),
        dict(zip(ITEM_FEATURES, pairs.item_features[:-1].T, strict=True)),
    )
    assert np.expm1(features["item_events"]) == pytest.approx(counts / 0.8, abs=1e-3)
    assert np.exp(features["popularity"]) == pytest.approx((counts + 0.1) / (len(early) + 1), rel=1e-4)

    monkeypatch.setattr(table, "_widths", lambda pairs, budget: np.full(ITEMS, 3))
    narrow, strength = count_pairs(activity, sequences, ITEMS, 0.8), expected[0] + expected[3] + expected[5]
    for item in np.flatnonzero(counts):
        kept = narrow.item[narrow.offsets[item] : narrow.offsets[item + 1]]
        assert strength[item, kept] == pytest.approx(-np.sort(-strength[item])[: len(kept)], abs=1e-5)


def borrowed(placement, category, near, context):
    """For a small catalogue, in which every search by content meets all the items that it could."""
    if len(context) > 1 or placement.name != "basket":
        return 0
    content, (item,), events = placement.content, context, np.expm1(placement.table.item_features[:-1, -1])
    terms = sparse.csr_matrix(content.terms[::-1], (ITEMS, len(content.named.offsets) - 1))
    alike = (terms[item] @ sparse.csr_matrix(content.named[::-1], terms.shape[::-1])).toarray()[0]
    alike += (category == category[item]) * (0.4 - 0.002 * abs(content.price_rank - content.price_rank[item]))
    scores = alike**2 * events / (events + 10) * (np.arange(ITEMS) != item)
    scores[np.argsort(scores)[:-8]] = 0
    return scores / (scores.sum() + 0.01) * 10 / (10 + events[item]) @ near


def twin(placement, category, context, history, times):
    """Every item's features before their logarithms."""
    pairs, content, rows = placement.table, placement.content, np.arange(ITEMS)
    strengths = dense(pairs)
    near, recent, cosine = (strengths[MEASURES.index(name)] for name in ("near", "recent", "cosine"))
    closest = np.zeros((ITEMS, ITEMS), bool)
    for item in rows:
        closest[item, pairs.item[pairs.offsets[item] : pairs.offsets[item + 1]][:CLOSEST]] = True
    back = np.array(context[::-1])
    distinct = list(dict.fromkeys(back))
    lenders, count = distinct[:CONTEXT_ITEMS], np.bincount(back, minlength=ITEMS)
    floor = 0.02 / (1 - DECAY)
    weight = np.bincount(back, floor + (1 - floor) * DECAY ** np.arange(len(back)), ITEMS) if pairs.ordered else 1.0
    weight = weight * np.isin(rows, lenders) / np.sum(weight * np.isin(rows, lenders))
    mean, lead = weight @ strengths, strengths[:, lenders[:1] if pairs.ordered else lenders].max(axis=1)
    events, size = np.expm1(pairs.item_features[:-1, -1]), np.exp(pairs.item_features[:-1, -2])
    outside = mean[0] * (count == 0)
    lengths = np.linalg.norm(cosine * closest, axis=1)
    past, times = history[count[history] == 0][::-1], times[count[history] == 0][::-1]
    # Among equals, the second hop starts from the items that were met last.
    lists = np.split(pairs.item, pairs.offsets[1:-1])
    met = [past, *(lists[item][:CLOSEST] for item in past[:HISTORY_EVENTS]), *(lists[item] for item in lenders)]
    hops = np.isin(rows, sorted(dict.fromkeys(np.concatenate(met)), key=outside.__getitem__)[-HOP_ITEMS:]) & (
        outside > 0
    )
    two_hops = (mean[0] * hops) @ (near * closest)
    share = np.bincount(past, 1 / (11 + np.arange(len(past))), ITEMS)
    history_near = 1 / (4 + np.arange(len(past[:HISTORY_EVENTS]))) @ (near * closest)[past[:HISTORY_EVENTS]]
    terms = sparse.csr_matrix(content.terms[::-1], (ITEMS, len(content.named.offsets) - 1)).toarray()
    alike = category[:, None] == category
    gap = content.log_price - weight @ content.log_price
    return {
        **{f"context_{name}": values for name, values in zip(MEASURES, mean, strict=True)},
        **{f"lead_{name}": values for name, values in zip(MEASURES, lead, strict=True)},
        "previous_near": near[distinct[1]] if pairs.ordered and len(distinct) > 1 else 0,
        "coverage": weight @ strengths.any(axis=0),
        "support": events[lenders] @ near[lenders],
        "two_hops": two_hops,
        "two_hops_recent": (mean[6] * hops) @ (recent * closest),
        "company": (cosine * closest) @ mean[6] / (lengths * np.linalg.norm(mean[6]) + 1e-9),
        "lead_company": (cosine * closest) @ lead[6] / (lengths + 1e-9),
        "hops_back": (near * closest) @ mean[0],
        "three_hops": (near * closest) @ two_hops,
        "borrowed": borrowed(placement, category, near * closest, distinct),
        "context_count": count,
        "context_weight": weight,
        "context_recency": (count > 0) / (1 + (back[:, None] == rows).argmax(axis=0) * pairs.ordered),
        "context_first": (rows == context[0]) * pairs.ordered,
        "name_match": terms @ (weight @ terms),
        "category_match": alike @ weight * (category >= 0),
        "price_ratio": np.exp(gap),
        "price_gap": np.exp(abs(gap)),
        "had": np.bincount(past, minlength=ITEMS),
        "had_lately": np.bincount(past, 2.0 ** (times - times[:1]), ITEMS),
        "had_share": share / (share.sum() or 1),
        "history_near": history_near,
        "category_events": alike @ (count + np.bincount(past, minlength=ITEMS)),
        "context_length": len(context) if pairs.ordered else len(distinct),
        "context_variety": len(distinct) / len(context) if pairs.ordered else 1,
        "context_events": weight @ events,
        "lead_events": events[back[0]] if pairs.ordered else weight @ events,
        "context_company": weight @ size,
        "context_focus": outside.max(),
        "context_cohesion": mean[0][distinct].sum(),
        "context_familiar": history_near[distinct].sum(),
        "user_events": len(past),
        "user_variety": (1 + len(set(past))) / (1 + len(past)),
    }


@pytest.fixture(scope="module")
def store():
    rng = np.random.default_rng(0)
    items = {
        "item_id": ids(range(ITEMS)),
        "category": [None if item % 7 == 0 else f"c{item // 30}" for item in range(ITEMS)],
        "name": [" ".join(rng.choice(["red", "blue", "slim", "max", "pro", "mini"], 3)) for _ in range(ITEMS)],
        "price": rng.lognormal(2, 1, ITEMS),
    }
    return Store(EVENTS, pl.DataFrame(items))


@pytest.mark.parametrize("name", ["next", "basket"])
@pytest.mark.parametrize(("context", "user"), [([31], -1), ([2, 5, 2, 61, 3], 7), ([*range(0, 90, 3), 6], 11)])
def test_every_feature_equals_its_formula(store, name, context, user):
    placement, histories = store.placements.fitted[name], store.snapshot.histories
    rows = slice(*histories.offsets[user : user + 2]) if user >= 0 else slice(0)
    expected = twin(placement, store.snapshot.item_category, context, histories.item[rows], histories.time[rows])
    scored = store.score(name, [[9, 8], context], [3, user], included=[[], range(ITEMS)])
    items, features = scored.lists.items[scored.lists.user == 1], scored.features[:, scored.lists.user == 1]
    assert (*expected, *ITEM_FEATURES) == FEATURES
    for (feature, values), floor, found in zip(expected.items(), FLOORS, features, strict=False):
        assert found == pytest.approx(np.log(floor + np.broadcast_to(values, ITEMS)[items]), abs=1e-3), feature
    assert np.array_equal(features[len(expected) :], placement.table.item_features[items].T)
