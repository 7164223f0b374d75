"""Every feature against its definition in `reference.py`."""

import numpy as np
import polars as pl
import pytest

from purerec.data import Kind, read_dataset
from purerec.response import (
    ItemLists,
    RepeatFilter,
    Search,
    Timeline,
    build_pools,
    find_candidates,
    states_of,
    take_snapshot,
)
from purerec.response.embeddings.als import Als
from purerec.response.features.table import FEATURES, HISTORY, TABLE, Combined
from purerec.response.next_items import NextItemLearner
from tests.response import reference
from tests.shop import make_shop


def test_in_a_large_log_without_times_the_second_hop_follows_its_definition():
    events, items, _ = make_shop(users=900, items=900, events_per_user=16)
    log = read_dataset(events.drop("timestamp"), items.with_columns(name="category"))
    histories, items = Timeline.of(log, 0).histories(Timeline.of(log, 0).dataset, 0), np.arange(0, len(log.items), 30)
    snapshot = take_snapshot(log, histories, Als(0).fit(log, histories), np.ones(len(log.items)))
    search = Search(
        build_pools(snapshot, []),
        int(RepeatFilter.NOTHING),
        ItemLists.for_all(items.astype(np.int32), 1),
        ItemLists.empty(1),
    )
    found = find_candidates(snapshot, states_of(snapshot, np.array([7])), search)
    expected = [reference.taste_features(snapshot, 7, item)["near_hops"] for item in found.lists.items]
    assert np.ptp(expected) > 1
    assert found.feature(FEATURES.index("near_hops")) == pytest.approx(expected, abs=1e-3)


def test_every_feature_follows_its_definition():
    events, items, users = make_shop(users=60, items=32, events_per_user=60)
    items = items.with_columns(name=pl.format("{} size {}", "brand", pl.row_index() % 5), maker=pl.row_index() // 2)
    events = events.filter((pl.col("item_id") != "p001") | pl.struct("user_id", "item_id").is_first_distinct())
    events = events.filter(pl.col("item_id") != "p002")
    kinds = np.random.default_rng(0).choice(["impression", "click", "purchase"], len(events))
    log = read_dataset(events.with_columns(event=kinds), items, users)
    timeline = Timeline.of(log, 0)
    histories = timeline.histories(timeline.past(0), 0)
    snapshot = take_snapshot(
        timeline.past(0), histories, Als(0).fit(log, histories), log.items["price"].to_numpy(), year=4
    )
    snapshot = NextItemLearner(seed=0, active=True).added_to(snapshot)
    unclicked = np.bincount(log.events.filter(pl.col("kind") == Kind.IMPRESSION)["item"], minlength=len(items))
    rows, wanted = np.array([0, 7, 33]), np.arange(len(items))
    listed = ItemLists.from_pairs(np.repeat(np.arange(3), len(wanted)), np.tile(wanted, 3), 3)
    search = Search(build_pools(snapshot, []), int(RepeatFilter.NOTHING), listed, ItemLists.empty(3))
    found = find_candidates(snapshot, states_of(snapshot, rows), search)
    of_item = {item: reference.item_features(snapshot, item, unclicked) for item in wanted}
    for item, features in of_item.items():
        features["season"] = reference.season(snapshot, item, 4)
    for name, column in reference.repeat_features(snapshot).items():
        for item in wanted:
            of_item[item][name] = column[item]

    assert (np.ptp(found.features[:, : len(found.lists.items)], axis=1) > 0).sum() >= len(FEATURES) - 4
    for column, (user, item) in enumerate(zip(rows[found.lists.user], found.lists.items, strict=True)):
        expected = reference.user_features(snapshot, user) | reference.taste_features(snapshot, user, item)
        expected |= reference.next_item_features(snapshot, user, item)
        expected |= of_item[item] | {name: 0 for name, group, _ in TABLE if group is HISTORY}
        if item in histories.item[histories.user == user]:
            expected |= reference.history_features(snapshot, user, item)
        for name, _, transform in TABLE:
            if isinstance(transform, Combined):
                expected[name] = transform.function(expected[transform.first], expected[transform.second])
        assert dict(zip(FEATURES, found.features[:, column], strict=True)) == pytest.approx(expected, abs=1e-3)
