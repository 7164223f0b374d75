import weakref

import numpy as np
import polars as pl
import pytest

from purerec.data import read_dataset
from purerec.recommender.storage.records import PLACEMENTS as RECORD
from purerec.response import Breadth, CandidatePool, RepeatFilter, Timeline, build_pools
from purerec.response.placements import CONTEXT_NAMES, Activity, find_tasks
from purerec.response.placements.table import count_pairs
from tests.response.placements.store import ITEMS, LINES, MODELS, Store, cover, ids, make_events, phone

CONTEXTS = [[phone(3, 1)], [], [5, 17, 5, 40], list(range(100)), [cover(2, 2), phone(7, 0)]]
USERS = [-1, 4, 9, -1, 30]


@pytest.fixture(scope="module")
def store():
    return Store(make_events(), pl.DataFrame({"item_id": ids(range(ITEMS)), "category": np.arange(ITEMS) // 20}))


def per_user(scored):
    return np.split(scored.lists.items, scored.lists.offsets[1:-1])


def test_next_follows_the_order_of_the_visit(store):
    for line in range(LINES):
        assert store.best("next", [phone(line, 3), phone(line, 1)], 1) == [phone(line, 2)]
        assert store.best("next", [phone(line, 1), phone(line, 3)], 1) == [phone(line, 4)]


def test_basket_offers_complements_and_similar_alternatives(store):
    for line in range(LINES):
        assert set(store.best("basket", [phone(line, 0)], 3)) < {cover(line, model) for model in range(MODELS)}
        assert set(store.best("similar", [phone(line, 0)], 4)) == {phone(line, model) for model in range(1, MODELS)}


def test_purchases_alone_tell_alternatives_from_complements():
    store = Store(make_events().filter(event="purchase"))
    for line in range(LINES):
        assert set(store.best("similar", [cover(line, 0)], 4)) == {cover(line, model) for model in range(1, MODELS)}


def test_a_users_earlier_orders_help_to_complete_this_one(store):
    histories, hits = store.snapshot.histories, []
    for user in range(100):
        had = histories.item[histories.offsets[user] : histories.offsets[user + 1]]
        line = had[0] // (2 * MODELS)
        hits.append(
            [store.best("basket", [phone(line, 0)], 1, who) == [cover(line, user % MODELS)] for who in (user, -1)]
        )
    known, stranger = np.mean(hits, axis=0)
    assert known > 2 * stranger


def test_an_item_with_no_events_has_alternatives_and_is_one():
    names = [f"{'phone' if item % 10 < MODELS else 'cover'} line{item // 10} model{item}" for item in range(ITEMS)]
    new = [
        "steel dog bowl",
        "ceramic cat bowl",
        "steel dog bowl",
        "dog bowl",
        "dog bowl",
        "gold dog bowl",
        "cover line2",
    ]
    items = pl.DataFrame(
        {
            "item_id": ids(range(ITEMS + len(new))),
            "name": names + new,
            "price": [10.0] * (ITEMS + 5) + [900.0, 10.0],
            "item_group_id": [None] * ITEMS + ["steel", None, "steel", "plain", "plain", None, None],
        }
    )
    store = Store(make_events(users=150), items)
    assert store.best("similar", [ITEMS], 2) == [ITEMS + 3, ITEMS + 1]  # No other size, and nothing far dearer.
    assert set(store.best("similar", [ITEMS + 6], MODELS)) == {cover(2, model) for model in range(MODELS)}
    assert ITEMS + 6 in store.best("similar", [cover(2, 0)], MODELS)


@pytest.mark.parametrize("name", CONTEXT_NAMES)
def test_shown_items_respond_as_predicted_in_another_log(store, name):
    later = Activity.of(Timeline.of(read_dataset(make_events(seed=1)), 0), 0)
    task = find_tasks(later)[0][name]
    cases = task.cases(later, task.cut, np.arange(len(task.cut.sizes)), 2000, np.random.default_rng(0))
    scored = store.score(name, np.split(cases.contexts.items, cases.contexts.offsets[1:-1]), k=5)
    user = scored.lists.user
    shown = np.lexsort((-scored.response, user))[np.arange(len(user)) - scored.lists.offsets[user] < 5]
    assert scored.response[shown].sum() == pytest.approx(cases.hits(scored.lists)[shown].sum(), rel=0.15)


def test_held_out_cases_are_new_to_their_table_and_to_their_users_histories():
    """Each order holds two items that occur nowhere else."""
    rows = np.arange(1200)
    times = 1_700_000_000 + rows // 2 * 7919 % 600 * 7200
    store = Store(pl.DataFrame({"user_id": rows // 24, "item_id": rows, "timestamp": times}))
    held = store.validation["basket"]
    states = held.states(store.snapshot, 0, len(held.users))
    assert not np.diff(held.placement.table.offsets)[held.targets.items].any()
    assert np.diff(store.placements.fitted["basket"].table.offsets)[held.targets.items].all()
    assert np.array_equal(states.cold, held.users < 0)
    assert 0 < states.cold.mean() < 1
    for case, target in zip(held.targets.user, held.targets.items, strict=True):
        assert target not in states.item[states.starts[case] : states.stops[case]]


@pytest.mark.parametrize("name", CONTEXT_NAMES)
def test_a_result_depends_on_its_own_rows_alone_and_survives_storing(store, name):
    together = store.score(name, CONTEXTS, USERS)
    stored = RECORD.read(RECORD.write(store.placements)).fitted[name]
    assert np.array_equal(
        stored.head.logit(together.features, 50), store.placements.fitted[name].head.logit(together.features, 50)
    )
    for user, (start, stop) in enumerate(zip(together.lists.offsets, together.lists.offsets[1:], strict=False)):
        alone = store.score(name, [CONTEXTS[user]], [USERS[user]])
        assert np.array_equal(alone.lists.items, together.lists.items[start:stop])
        assert np.array_equal(alone.response, together.response[start:stop])


def test_the_fit_does_not_depend_on_the_number_of_cores(monkeypatch):
    scores = []
    for threads in (1, 3):
        monkeypatch.setattr("purerec.runtime.threads.available_threads", lambda threads=threads: threads)
        scores.append(Store(make_events(users=200)).score("next", CONTEXTS, USERS).response)
    assert np.array_equal(*scores)


@pytest.mark.parametrize("name", CONTEXT_NAMES)
def test_a_context_unlike_any_in_training_gets_no_wild_probabilities(store, name):
    scored = store.score(name, [list(range(60)) * 50, [7] * 3000])
    assert np.bincount(scored.lists.user, scored.response).max() < 8


@pytest.mark.parametrize("name", CONTEXT_NAMES)
def test_the_context_and_the_history_are_barred_as_asked(store, name):
    histories = store.snapshot.histories
    had = set(histories.item[histories.offsets[9] : histories.offsets[10]].tolist())
    context, everything = [phone(3, 1), phone(3, 2)], [range(ITEMS)]
    free = store.score(name, [context], [9], included=everything, excluded=[[77]])
    barred = {77} if name == "next" else {77, *context}
    assert set(free.lists.items) == set(range(ITEMS)) - barred
    assert set(free.lists.items[free.seen]) == (had | set(context)) - barred
    events = np.append(histories.item[histories.offsets[9] : histories.offsets[10]], context)
    assert free.category_events.tolist() == [np.sum(events // 20 == item // 20) for item in free.lists.items]
    strict = store.score(name, [context], [9], included=everything, repeat_filter=RepeatFilter.SEEN)
    assert set(strict.lists.items) == set(range(ITEMS)) - had - set(context)


@pytest.mark.parametrize("name", CONTEXT_NAMES)
def test_narrow_rules_leave_enough_candidates(store, name):
    snapshot, rows, k = store.snapshot, np.arange(ITEMS), 6
    contexts, users = CONTEXTS[:1:-1], USERS[:1:-1]  # A lone item has only its partners, and none has nothing similar.
    allowed, favoured = (rows >= 100).astype(np.float32), (rows % 9 == 0).astype(np.float32)
    narrow = store.score(name, contexts, users, k, build_pools(snapshot, [CandidatePool(allowed, k)]))
    assert (narrow.lists.items >= 100).all()
    assert np.bincount(narrow.lists.user, ~narrow.seen).min() >= k
    everything = CandidatePool(np.ones(ITEMS, np.float32), k)
    exposed = store.score(
        name, contexts[::2], users[::2], k, build_pools(snapshot, [everything, CandidatePool(favoured, k)])
    )
    assert min(favoured[items].sum() for items in per_user(exposed)) >= k
    capped = store.score(
        name,
        contexts[::2],
        users[::2],
        k,
        build_pools(snapshot, [everything], Breadth(k, 1, k)),
        caps=[(snapshot.item_category, 1)],
    )
    assert min(len(set(items // 20)) for items in per_user(capped)) == k


def test_a_context_with_a_row_that_is_no_item_is_refused(store):
    with pytest.raises(ValueError, match="no item"):
        store.score("next", [[ITEMS]])


def test_a_fit_frees_each_held_out_table_before_it_counts_the_whole_log(monkeypatch):
    held_out, alive = [], []

    def counting(activity, sequences, items, until):
        if until == 1:
            alive.append(sum(table() is not None for table in held_out))
        return count_pairs(activity, sequences, items, until)

    monkeypatch.setattr("purerec.response.placements.fitting.count_pairs", counting)
    Store(make_events(users=100), validate=lambda cases: held_out.append(weakref.ref(cases.placement.table.item)))
    assert (len(held_out), alive) == (3, [0, 0])


def test_items_added_after_the_fit_change_nothing_for_the_others_and_are_similar():
    old = pl.DataFrame(
        {"item_id": ids(range(ITEMS)), "name": [f"kind{item // MODELS} no{item}" for item in range(ITEMS)]}
    )
    added = pl.DataFrame({"item_id": ["a", "x0050b"], "name": ["kind3", "other"]})
    events = make_events(users=100)
    before, after = Store(events, old), Store(events, pl.concat([old, added]))
    old_rows = np.array([-1, *range(51), -1, *range(51, ITEMS)])
    new_row = np.flatnonzero(old_rows >= 0)
    after.placements = before.placements.with_items(after.items, old_rows, after.snapshot, after.names)
    for name in CONTEXT_NAMES[:2]:
        was = before.score(name, [[5, 70]], pools=build_pools(before.snapshot, []), included=[range(ITEMS)])
        now = after.score(name, [new_row[[5, 70]]], pools=build_pools(after.snapshot, []), included=[new_row])
        was_order, now_order = np.argsort(was.lists.items), np.argsort(now.lists.items)
        assert now.response[now_order] == pytest.approx(was.response[was_order], rel=0.05)
    assert set(after.best("similar", [0], MODELS)) == set(new_row[15:20])
    assert 0 in after.best("similar", [new_row[15]], MODELS)


def test_among_items_that_are_equally_alike_those_that_sell_come_first():
    unsold = range(ITEMS, ITEMS + 300)
    items = pl.DataFrame({"item_id": ids([*range(ITEMS), *unsold]), "name": "cereal", "category": "cereal", "price": 3})
    assert max(Store(make_events(users=100), items).best("similar", [ITEMS + 150], 10)) < ITEMS


def test_visits_are_learnt_where_only_the_last_days_of_a_log_have_views():
    views = make_events(users=100).filter(event="view")
    years = pl.concat([make_events(users=100, visits=40, seed=1).filter(event="purchase")] * 2)
    store = Store(pl.concat([views, years.with_columns(pl.col("timestamp") - 200 * 86_400)]))
    scored = store.score("next", [[phone(3, 1)]])
    assert scored.lists.items[scored.response.argmax()] == phone(3, 2)
    assert 0.5 < scored.response.max() < 0.95  # 0.76 in truth


@pytest.mark.parametrize("seed", range(6))
def test_odd_little_logs_give_finite_probabilities(seed):
    rng = np.random.default_rng(seed)
    size, items = rng.integers(150, 400), rng.choice([2, 5, 300])
    events = {"user_id": rng.integers(40, size=size), "item_id": rng.integers(items, size=size)}
    if seed % 3:
        events["timestamp"] = 1_700_000_000 + rng.integers(rng.choice([2, 2000]), size=size) * rng.choice([1, 86_400])
    store = Store(pl.DataFrame(events))
    assert store.placements.fitted
    for name in store.placements.fitted:
        probability = store.score(name, [[0], []], [0, -1]).response
        assert len(probability)
        assert ((probability > 0) & (probability < 1)).all()


@pytest.mark.parametrize("name", CONTEXT_NAMES)
def test_excluding_most_items_leaves_the_others_and_the_next_user_as_they_were(store, name):
    whole = store.score(name, [[5, 6]], included=[range(ITEMS)])
    filtered = store.score(name, [[5, 6], [5, 6]], excluded=[[*range(ITEMS - 4), 3], []])
    few, others = per_user(filtered)
    assert sorted(few) == [*range(ITEMS - 4, ITEMS)]
    assert np.array_equal(others, store.score(name, [[5, 6]]).lists.items)
    chance = dict(zip(whole.lists.items, whole.response, strict=True))
    assert filtered.response.tolist() == [chance[item] for item in filtered.lists.items]
